/* The training step (load the batch, forward, loss, backward, optimizer), and the loop over steps. */
#include "../ops/dense.h"
#include "../platform/float_mode.h"
#include "../platform/pool.h"
#include "workspace.h"

#include <math.h>
#include <stdatomic.h>

static const double WORK_BETWEEN_ASKING = 1e9; /* rows times parameters */

/* What stays the same through a call of mlp_train, on lines that no one writes while all goes well. */
typedef struct {
    _Alignas(128) const mlp_workspace *space;
    mlp_dataset data;
    mlp_steps steps;
    mlp_optimizer optimizer;
    mlp_float_mode callers_mode;
    atomic_bool failed;
} training;

/* What all workers do between two barriers, in this order. */
typedef struct {
    training *run;
    int64_t step, rows_before;
    bool broadcasts, updates;
    int number; /* within the micro-batch, from 1; 0 for no work on one */
} phase;

_Static_assert(sizeof(phase) <= MLP_MESSAGE_BYTES, "a phase is a message to the pool");

/* ---- One worker's part of a step ---- */

/* One over what the batch's sums are divided by; zero for a batch that weighs nothing. */
static double batch_share(const mlp_dataset *data, const int64_t *rows, int64_t count) {
    if (!data->row_weights || !data->divide_by_batch_weight) return 1 / (double)count;
    double weight = 0;
    for (int64_t i = 0; i < count; i++) weight += data->row_weights[rows[i]];
    return weight > 0 ? 1 / weight : 0;
}

static void begin_step(mlp_worker *w, const training *run, int64_t step) {
    const mlp_dataset *data = &run->data;
    const int64_t first = step * run->space->job.batch,
                  count = mlp_min64(run->space->job.batch, run->steps.count - first);
    const double share = batch_share(data, run->steps.order + first, count),
                 penalty = run->optimizer.penalty * share;
    w->factor = data->gradient_scale * share;
    w->loss_factor = (double)count * data->loss_scale / data->gradient_scale;
    w->squares_factor = (double)count * penalty / 2;
    w->weight_update = w->bias_update =
        mlp_update_for(&run->optimizer, run->steps.rates[step], run->optimizer.steps + step);
    w->weight_update.decay += penalty;
    w->pass.csr = run->space->job.csr ? &data->x : NULL;
    mlp_set_dropout(&w->pass, run->steps.dropout, step);
}

static mlp_prefetch_queue queue_of(const mlp_input_matrix *x, mlp_rows rows, mlp_range columns) {
    /* The masked load of a row's last vector waits for the lanes that it leaves out, too. */
    const ptrdiff_t bytes = ((ptrdiff_t)mlp_length(columns) * x->item + MLP_LINE - 1) & -MLP_LINE;
    if (!mlp_has_contiguous_rows(x) || !bytes) return (mlp_prefetch_queue){0};
    return (mlp_prefetch_queue){.rows = rows.list,
                                .rows_end = rows.list + rows.count,
                                .first_row = x->data + (ptrdiff_t)columns.begin * x->item,
                                .row_stride = x->row_stride,
                                .row_bytes = bytes};
}

/* Just where each row begins: gather looks ahead along wide ones. */
static void prefetch_targets(const mlp_objective *objective, mlp_rows rows) {
    if (objective->loss == MLP_GIVEN_GRADIENT) return;
    const char *const first = objective->labels ? (const char *)objective->labels : objective->targets.data;
    const ptrdiff_t stride =
        objective->labels ? (ptrdiff_t)sizeof *objective->labels : objective->targets.row_stride;
    for (int i = 0; i < rows.count; i++) __builtin_prefetch(first + rows.list[i] * stride);
    __asm__ volatile(""); /* as in mlp_prefetch_now */
}

/* Shuffled rows defeat the hardware's prefetcher, so the `next` ones are fetched during this micro-batch. */
static void load_inputs(mlp_worker *w, const training *run, mlp_rows next) {
    const mlp_pass *p = &w->pass;
    const mlp_input_matrix *x = &run->data.x;
    const mlp_rows own_next = mlp_rows_of(p, next, p->worker);
    if (run->space->starts_tensor_parallel) {
        const mlp_range columns = mlp_shard_inputs(p->net->ops, p->states[0].shard);
        p->kernels->gather(p->states[0].inputs, x, &p->net->input_scaling, p->batch, columns);
        w->prefetch = queue_of(x, next, columns);
    } else {
        const mlp_range columns = {0, x->columns};
        p->kernels->gather(p->tensors[0].value, x, &p->net->input_scaling, mlp_own_rows(p), columns);
        w->prefetch = queue_of(x, own_next, columns);
    }
    prefetch_targets(&run->data.objective, own_next);
}

static void begin_micro_batch(mlp_worker *w, const training *run, int64_t step, int64_t rows_before) {
    const mlp_workspace *space = run->space;
    const int64_t *order = run->steps.order, total = run->steps.count,
                  first = step * space->job.batch + rows_before;
    const int64_t rows =
                      mlp_min64(mlp_min64(space->micro_batch, space->job.batch - rows_before), total - first),
                  next = first + rows;
    /* The order was written on the caller's core. */
    for (int64_t ahead = next + rows; ahead < mlp_min64(next + 2 * rows, total); ahead += 8)
        __builtin_prefetch(order + ahead);
    if (rows_before == 0) begin_step(w, run, step);

    mlp_pass *p = &w->pass;
    const mlp_range own = mlp_share((int)rows, 1, p->worker, p->workers);
    p->batch = (mlp_rows){order + first, 0, (int)rows};
    p->first = own.begin;
    p->rows = mlp_length(own);
    p->rows_before = rows_before;
    w->has_loss = false;
    p->position = run->steps.follows_forward ? space->net->n_ops : 0;
    if (!space->job.csr && !run->steps.follows_forward)
        load_inputs(w, run, (mlp_rows){order + next, 0, (int)mlp_min64(space->micro_batch, total - next)});
}

/* Fills the logits' gradient, and returns the worker's part of the batch's loss. */
static double compute_loss(const mlp_worker *w, const training *run) {
    const mlp_pass *p = &w->pass;
    const mlp_dataset *data = &run->data;
    const mlp_tensor logits = p->tensors[p->net->n_ops];
    const mlp_rows rows = mlp_own_rows(p);
    const int outputs = mlp_width(p->net, p->net->n_ops);
    double *factors = data->row_weights ? w->row_factors : NULL;
    for (int i = 0; factors && i < p->rows; i++) factors[i] = data->row_weights[rows.list[i]] * w->factor;
    const bool given = data->objective.loss == MLP_GIVEN_GRADIENT;
    p->kernels->targets(w->targets, w->loss_parameters, &data->objective,
                        given ? &(mlp_scaling){0} : &p->net->target_scaling,
                        given ? (mlp_rows){NULL, rows.list - run->steps.order, rows.count} : rows, outputs);
    const double sum = p->kernels->loss(logits.gradient, NULL, logits.value, w->targets, w->loss_parameters,
                                        &data->objective, factors, w->factor, p->rows, outputs);
    return p->kernels->find_bad_row(logits.value, p->rows, outputs) < 0 ? sum * w->loss_factor : NAN;
}

static void write_input_gradient(const mlp_pass *p, const mlp_steps *steps) {
    const int inputs = mlp_width(p->net, 0);
    double *rows = steps->input_gradient + (mlp_own_rows(p).list - steps->order) * inputs;
    p->kernels->widen(rows, p->tensors[0].gradient, p->rows, inputs, p->net->input_scaling.scale, false,
                      NULL);
}

static void add_loss(mlp_worker *w, training *run, double part) {
    w->loss += part;
    if (!isfinite(part)) run->failed = true;
}

/* Goes on with the step from where the last barrier stopped it. */
static void run_phase(const void *message, int worker) {
    const phase now = *(const phase *)message;
    training *run = now.run;
    const mlp_workspace *space = run->space;
    mlp_worker *w = mlp_worker_at(space, worker);
    if (now.broadcasts) mlp_broadcast_parameters(&w->pass);
    if (now.updates) add_loss(w, run, mlp_optimizer_step(space, w, &run->optimizer) * w->squares_factor);
    if (now.number == 0) return;

    if (now.number == 1) begin_micro_batch(w, run, now.step, now.rows_before);
    if (space->broadcasts && now.number == 1 + space->starts_tensor_parallel)
        mlp_prefetch_broadcast(&w->pass);
    if (!w->has_loss) {
        if (mlp_forward(&w->pass, space->net->n_ops) == MLP_BARRIER) return;
        add_loss(w, run, compute_loss(w, run));
        w->has_loss = true;
    }
    if (mlp_backward(&w->pass) == MLP_DONE && space->job.input_gradient)
        write_input_gradient(&w->pass, &run->steps);
}

/* ---- The caller's loop. The pool's return is the barrier. ---- */

static void run_on_all_workers(phase *next) {
    mlp_parallel(next->run->space->n_workers, run_phase, next, sizeof *next);
    next->broadcasts = next->updates = false;
}

static void run_pending_update(phase *next) {
    next->number = 0;
    if (next->broadcasts || next->updates) run_on_all_workers(next);
}

static void run_micro_batch(phase *next) {
    const mlp_workspace *space = next->run->space;
    /* Under a tensor-parallel first op a worker starts on its own weights, so the update needs no barrier. */
    if (!space->starts_tensor_parallel) run_pending_update(next);
    next->number = 0;
    do {
        next->number++;
        run_on_all_workers(next);
    } while (space->first_worker->pass.phase);
}

/* Leaves the update pending, unless the loss is not finite or the step is interrupted. */
static mlp_status run_step(phase *next) {
    const mlp_workspace *space = next->run->space;
    const mlp_steps *steps = &next->run->steps;
    const int64_t count = mlp_min64(space->job.batch, steps->count - next->step * space->job.batch);
    double work = 0;
    for (next->rows_before = 0; next->rows_before < count; next->rows_before += space->micro_batch) {
        if (work > WORK_BETWEEN_ASKING) {
            mlp_set_float_mode(next->run->callers_mode); /* the callback runs the caller's code */
            const bool stops = steps->interrupted && steps->interrupted(steps->context);
            mlp_flush_denormals();
            if (stops) return MLP_INTERRUPTED;
            work = 0;
        }
        run_micro_batch(next);
        work += (double)space->net->length * space->micro_batch;
    }
    if (next->run->failed) return MLP_NOT_FINITE;
    next->updates = true;
    next->step++;
    return MLP_OK;
}

/* Clipping needs the whole gradient before any update, so each step stores it and then applies it. */
static mlp_status train_clipped(mlp_workspace *space, mlp_optimizer *optimizer, const mlp_dataset *data,
                                mlp_steps step) {
    mlp_optimizer store = {.kind = MLP_STORE_GRADIENT, .gradient = optimizer->gradient};
    mlp_status status = MLP_OK;
    for (int64_t left = step.count; status == MLP_OK && left > 0; left -= step.count) {
        step.count = mlp_min64(space->job.batch, left);
        status = mlp_train(space, &store, data, &step);
        if (status == MLP_OK) status = mlp_apply(space->net, optimizer, store.gradient, *step.rates++);
        step.order += step.count;
        step.dropout.step++;
    }
    return status;
}

mlp_status mlp_train(mlp_workspace *space, mlp_optimizer *optimizer, const mlp_dataset *data,
                     const mlp_steps *steps) {
    if (optimizer->clip_norm > 0) return train_clipped(space, optimizer, data, *steps);
    const mlp_float_mode mode = mlp_flush_denormals();
    training run = {
        .space = space, .data = *data, .steps = *steps, .optimizer = *optimizer, .callers_mode = mode};
    phase next = {.run = &run, .broadcasts = space->broadcasts};
    mlp_status status = MLP_OK;
    while (status == MLP_OK && next.step * space->job.batch < steps->count) status = run_step(&next);
    run_pending_update(&next);
    optimizer->steps += next.step;
    mlp_set_float_mode(mode);
    return run.failed ? MLP_NOT_FINITE : status;
}

bool mlp_begin_step(void *logits, mlp_workspace *space, const mlp_input_matrix *x, mlp_dropout dropout) {
    const mlp_network *net = space->net;
    const int last = net->n_ops, outputs = mlp_width(net, last);
    if (space->n_workers > 1 || space->job.csr || x->rows != space->micro_batch || outputs == 1 ||
        mlp_uses_blas(net))
        return false;
    const mlp_float_mode mode = mlp_flush_denormals();
    mlp_pass *p = &space->first_worker->pass;
    *p->prefetch = (mlp_prefetch_queue){0};
    p->batch = (mlp_rows){NULL, 0, p->rows = space->micro_batch};
    p->position = p->first = p->rows_before = 0;
    mlp_set_dropout(p, dropout, 0);
    p->kernels->gather(p->tensors[0].value, x, &net->input_scaling, p->batch, (mlp_range){0, x->columns});
    mlp_forward(p, last);
    const mlp_matrix z = p->tensors[last].value;
    p->kernels->outputs((mlp_matrix){logits, outputs}, z, p->rows, outputs, MLP_IDENTITY_OUT, false);
    mlp_set_float_mode(mode);
    return p->kernels->find_bad_row(z, p->rows, outputs) < 0;
}

double mlp_take_loss(mlp_workspace *space) {
    double loss = 0;
    for (int worker = 0; worker < space->n_workers; worker++) {
        loss += mlp_worker_at(space, worker)->loss;
        mlp_worker_at(space, worker)->loss = 0;
    }
    return loss;
}
