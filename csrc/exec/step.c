#include "step.h"
#include "../ops/dense.h"

#include <math.h>

/* One over what the batch's sums are divided by; zero for a batch that weighs nothing. */
static double batch_share(const mlp_dataset *data, const int64_t *rows, int64_t count) {
    if (!data->row_weights || !data->divide_by_batch_weight) return 1 / (double)count;
    double weight = 0;
    for (int64_t i = 0; i < count; i++) weight += data->row_weights[rows[i]];
    return weight > 0 ? 1 / weight : 0;
}

static void weigh_batch(mlp_worker *w, const mlp_training *run, int64_t step) {
    const mlp_dataset *data = &run->data;
    const int64_t first = step * run->space->job.batch,
                  count = mlp_min64(run->space->job.batch, run->steps.count - first);
    const double share = batch_share(data, run->steps.order + first, count);
    w->factor = data->gradient_scale * share;
    w->penalty = run->optimizer.penalty * share;
    w->loss_factor = (double)count * data->loss_scale / data->gradient_scale;
    w->squares_factor = (double)count * w->penalty / 2;
}

static void begin_step(mlp_worker *w, const mlp_training *run, int64_t step) {
    weigh_batch(w, run, step);
    mlp_set_updates(w, &run->optimizer, run->steps.rates[step], step);
    w->pass.csr = run->space->job.csr ? &run->data.x : NULL;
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
static void load_inputs(mlp_worker *w, const mlp_training *run, mlp_rows next) {
    const mlp_pass *p = &w->pass;
    const mlp_input_matrix *x = &run->data.x;
    const bool sharded = run->space->starts_tensor_parallel;
    const mlp_range columns =
        sharded ? mlp_shard_inputs(p->net->ops, p->states[0].shard) : (mlp_range){0, x->columns};
    p->kernels->gather(sharded ? p->states[0].inputs : p->tensors[0].value, x, &p->net->input_scaling,
                       sharded ? p->batch : mlp_own_rows(p), columns);
    w->prefetch = (mlp_prefetch_queue){0};
    if (mlp_stays_in_cache(x) && mlp_stays_in_cache(&run->data.objective.targets)) return;
    const mlp_rows own_next = mlp_rows_of(p, next, p->worker);
    w->prefetch = queue_of(x, sharded ? next : own_next, columns);
    prefetch_targets(&run->data.objective, own_next);
}

/* Loads the worker's share of the order's `count` rows from `first` on. */
static void load_rows(mlp_worker *w, const mlp_training *run, int64_t first, int count) {
    const int64_t *order = run->steps.order, total = run->steps.count, next = first + count;
    /* The order was written on the caller's core. */
    for (int64_t ahead = next + count; ahead < mlp_min64(next + 2 * count, total); ahead += 8)
        __builtin_prefetch(order + ahead);
    mlp_pass *p = &w->pass;
    const mlp_range own = mlp_share(count, 1, p->worker, p->workers);
    p->batch = (mlp_rows){order + first, 0, count};
    p->first = own.begin;
    p->rows = mlp_length(own);
    if (!run->space->job.csr && !run->steps.follows_forward)
        load_inputs(w, run, (mlp_rows){order + next, 0, (int)mlp_min64(count, total - next)});
}

static void begin_micro_batch(mlp_worker *w, const mlp_training *run, int64_t step, int64_t rows_before) {
    const mlp_workspace *space = run->space;
    const int64_t first = step * space->job.batch + rows_before;
    const int64_t left = mlp_min64(space->job.batch - rows_before, run->steps.count - first);
    if (rows_before == 0) begin_step(w, run, step);
    w->has_loss = false;
    w->pass.rows_before = rows_before;
    w->pass.position = run->steps.follows_forward ? space->net->n_ops : 0;
    load_rows(w, run, first, (int)mlp_min64(space->micro_batch, left));
}

static void load_targets(const mlp_worker *w, const mlp_training *run) {
    const mlp_pass *p = &w->pass;
    const mlp_objective *objective = &run->data.objective;
    const mlp_rows rows = mlp_own_rows(p);
    const bool given = objective->loss == MLP_GIVEN_GRADIENT;
    p->kernels->targets(w->targets, w->loss_parameters, objective,
                        given ? &(mlp_scaling){0} : &p->net->target_scaling,
                        given ? (mlp_rows){NULL, rows.list - run->steps.order, rows.count} : rows,
                        mlp_width(p->net, p->net->n_ops));
}

/* Fills the logits' gradient, and returns those rows' part of the batch's loss. */
static inline double compute_loss(const mlp_worker *w, const mlp_training *run, mlp_rows rows,
                                  mlp_matrix targets) {
    const mlp_pass *p = &w->pass;
    const mlp_dataset *data = &run->data;
    const mlp_tensor logits = p->tensors[p->net->n_ops];
    double *factors = data->row_weights ? w->row_factors : NULL;
    for (int i = 0; factors && i < rows.count; i++) factors[i] = data->row_weights[rows.list[i]] * w->factor;
    return w->loss_factor * p->kernels->loss(logits.gradient, NULL, logits.value, targets, w->loss_parameters,
                                             &data->objective, factors, w->factor, rows.count,
                                             mlp_width(p->net, p->net->n_ops));
}

static void write_input_gradient(const mlp_pass *p, const mlp_steps *steps) {
    const int inputs = mlp_width(p->net, 0);
    double *rows = steps->input_gradient + (mlp_own_rows(p).list - steps->order) * inputs;
    p->kernels->widen(rows, p->tensors[0].gradient, p->rows, inputs, p->net->input_scaling.scale, false,
                      NULL);
}

static void add_loss(mlp_worker *w, mlp_training *run, double part) {
    w->loss += part;
    if (!isfinite(part)) run->failed = true;
}

static void add_penalty(mlp_worker *w, mlp_training *run) {
    add_loss(w, run, w->squares * w->squares_factor);
    w->squares = 0;
}

void mlp_run_phase(const void *message, int worker) {
    const mlp_phase now = *(const mlp_phase *)message;
    mlp_training *run = now.run;
    const mlp_workspace *space = run->space;
    mlp_worker *w = mlp_worker_at(space, worker);
    if (now.broadcasts) mlp_broadcast_parameters(&w->pass);
    if (now.updates) {
        mlp_optimizer_step(space, w, &run->optimizer);
        add_penalty(w, run);
    }
    if (now.number == 0) return;

    if (now.number == 1) begin_micro_batch(w, run, now.step, now.rows_before);
    if (space->broadcasts && now.number == 1 + space->starts_tensor_parallel)
        mlp_prefetch_broadcast(&w->pass);
    if (!w->has_loss) {
        if (mlp_forward(&w->pass, space->net->n_ops) == MLP_BARRIER) return;
        load_targets(w, run);
        add_loss(w, run, compute_loss(w, run, mlp_own_rows(&w->pass), w->targets));
        w->has_loss = true;
    }
    if (mlp_backward(&w->pass) == MLP_DONE && space->job.input_gradient)
        write_input_gradient(&w->pass, &run->steps);
}

/* ---- Steps that a lone worker replays ---- */

/* Writes two lists of calls, for before and after the loss, and returns the second. */
static mlp_call *record_step(mlp_worker *w, const mlp_training *run) {
    mlp_pass *p = &w->pass;
    const mlp_kernels *kernels = p->kernels, recorder = mlp_begin_recording(w->calls, p);
    p->kernels = &recorder;
    p->rows = run->space->micro_batch;
    p->position = p->rows_before = 0;
    mlp_forward(p, p->net->n_ops);
    mlp_call *after_loss = mlp_end_list();
    mlp_backward(p);
    mlp_optimizer_step(run->space, w, &run->optimizer);
    mlp_end_list();
    p->kernels = kernels;
    return after_loss;
}

int64_t mlp_replay_steps(mlp_training *run) {
    mlp_worker *w = run->space->first_worker;
    const mlp_pass *p = &w->pass;
    const int batch = run->space->micro_batch;
    const int64_t steps = w->calls ? run->steps.count / batch : 0;
    if (steps < 2) return 0;
    begin_step(w, run, 0);
    mlp_call *after_loss = record_step(w, run);
    for (int64_t step = 0; step < steps;) {
        load_rows(w, run, step * batch, batch * (int)mlp_min64(run->space->batches_per_load, steps - step));
        load_targets(w, run);
        for (int row = 0; row < p->rows; row += batch, step++) {
            if (run->data.row_weights) weigh_batch(w, run, step);
            mlp_set_updates(w, &run->optimizer, run->steps.rates[step], step);
            void *const inputs = mlp_window(p, p->tensors[0].value, row, 0).data;
            mlp_replay(w->calls, inputs, p->scratch);
            const mlp_rows rows = {p->batch.list + row, 0, batch};
            add_loss(w, run, compute_loss(w, run, rows, mlp_window(p, w->targets, row, 0)));
            if (run->failed) return step;
            mlp_replay(after_loss, inputs, p->scratch);
            add_penalty(w, run);
        }
    }
    return steps;
}
