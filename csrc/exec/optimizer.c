/* The end of a training step: each worker applies the batch's gradient to its share of the parameters. */
#include "../platform/float_mode.h"
#include "../platform/pool.h"
#include "workspace.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

enum { STEPS_PER_POW = 16 };

/* One below exp(-38) would round away. */
static double power(double beta, double step) { return step * (1 - beta) > 38 ? 0 : pow(beta, step); }

/* pow is slow, so most steps multiply on from the one before. All start afresh at the same steps, which makes
 * the result the same wherever a call began. */
static inline void raise_betas(mlp_beta_powers *p, const mlp_optimizer *o, int64_t step) {
    const int64_t start = step & -STEPS_PER_POW;
    if (p->step < start)
        *p = (mlp_beta_powers){start, power(o->beta1, (double)start), power(o->beta2, (double)start)};
    for (; p->step < step; p->step++) p->first *= o->beta1, p->second *= o->beta2;
}

static const mlp_beta_powers NO_STEPS = {0, 1, 1};

static inline mlp_update update_for(const mlp_optimizer *o, double rate, int64_t steps_before,
                                    mlp_beta_powers *powers) {
    mlp_update u = {.rate = rate,
                    .keep = 1 - rate * o->decoupled_decay,
                    .scale = 1,
                    .decay = o->coupled_decay,
                    .beta1 = o->beta1,
                    .beta2 = o->beta2,
                    .epsilon = o->epsilon,
                    .nesterov = o->nesterov};
    if (o->kind == MLP_ADAM) {
        /* Correcting the moments' bias here spares the kernel two multiplications for each parameter. */
        raise_betas(powers, o, steps_before + 1);
        const double root = sqrt(1 - powers->second);
        u.rate *= root / (1 - powers->first);
        if (!o->epsilon_before_correction) u.epsilon *= root;
    }
    return u;
}

void mlp_set_updates(mlp_worker *w, const mlp_optimizer *o, double rate, int64_t step) {
    if (step == 0) w->powers = NO_STEPS;
    const mlp_update update = update_for(o, rate, o->steps + step, &w->powers);
    w->bias_update = update;
    w->weight_update = update;
    w->weight_update.decay += w->penalty;
}

/* ---- The broadcast (see workspace.h) ---- */

static bool broadcasts_weights(const mlp_op_state *s) {
    return s->weights && s->weights == s->weight_gradient;
}

/* A data-parallel shard is whole stored rows, and so one run of elements. */
static ptrdiff_t broadcast_length(const mlp_op *op, const mlp_op_state *s) {
    return broadcasts_weights(s) ? mlp_length(s->shard.rows) * op->stride : 0;
}

static void broadcast(const mlp_pass *p, const mlp_op *op) {
    const mlp_op_state *s = mlp_state(p, op);
    const ptrdiff_t start = mlp_shard_start(op, s->shard);
    const size_t item = (size_t)p->kernels->item, bytes = (size_t)broadcast_length(op, s) * item;
    for (int worker = 0; worker < p->workers; worker++) {
        if (bytes)
            memcpy(mlp_advance(p, mlp_of_worker(p, s->weight_gradient, worker), start),
                   mlp_advance(p, p->net->parameters, op->weights + start), bytes);
        if (s->updates_biases)
            memcpy(mlp_of_worker(p, s->bias_gradient, worker), mlp_advance(p, p->net->parameters, op->biases),
                   (size_t)op->outputs * item);
    }
}

void mlp_broadcast_parameters(const mlp_pass *p) {
    for (const mlp_op *op = p->net->ops; op < p->net->ops + p->net->n_ops; op++) broadcast(p, op);
}

void mlp_prefetch_broadcast(const mlp_pass *p) {
    for (const mlp_op *op = p->net->ops; op < p->net->ops + p->net->n_ops; op++) {
        const mlp_op_state *s = mlp_state(p, op);
        if (broadcasts_weights(s)) mlp_prefetch_now(p, s->weights, op->biases - op->weights);
        if (op->has_parameters) mlp_prefetch_now(p, s->biases, op->outputs);
    }
}

/* ---- The step ---- */

/* The sink that applies a gradient to the parameters from `start` on. */
static mlp_epilogue sink_for(const mlp_pass *p, const mlp_op *op, const mlp_optimizer *o,
                             const mlp_update *update, ptrdiff_t start, double *squares) {
    mlp_epilogue e = {.out = {mlp_advance(p, p->net->parameters, start), op->stride},
                      .first = mlp_advance(p, o->first, start),
                      .second = mlp_advance(p, o->second, start),
                      .update = update,
                      .squares = o->penalty > 0 ? squares : NULL};
    /* Not by the rate, since a replayed sink serves steps at other rates. */
    const bool plain =
        !e.first && !e.squares && update->scale == 1 && !o->coupled_decay && !o->decoupled_decay;
    e.kind = o->kind == MLP_STORE_GRADIENT ? MLP_STORE
             : o->kind == MLP_ADAM         ? MLP_ADAM_STEP
             : plain                       ? MLP_DESCEND
                                           : MLP_SGD_STEP;
    if (e.kind == MLP_STORE) e.out.data = mlp_advance(p, o->gradient, start);
    return e;
}

static void update_weights(mlp_worker *w, const mlp_op *op, const mlp_optimizer *o) {
    const mlp_pass *p = &w->pass;
    const mlp_op_state *s = mlp_state(p, op);
    const ptrdiff_t start = s->sparse ? 0 : mlp_shard_start(op, s->shard);
    const mlp_epilogue sink = sink_for(p, op, o, &w->weight_update, op->weights + start, &w->squares);
    if (s->sparse) p->kernels->sparse_step(&sink, op, s->sparse);
    if (!s->weight_gradient) mlp_methods(op)->weight_gradient(p, op, &sink);
    if (s->sparse || !s->weight_gradient) return;
    const void *first =
        s->weight_gradients > 1 ? mlp_of_worker(p, s->weight_gradient, 0) : s->weight_gradient;
    p->kernels->apply_epilogue(&sink, &(mlp_block){.values = {mlp_advance(p, first, start), op->stride},
                                                   .rows = mlp_length(s->shard.rows),
                                                   .columns = mlp_length(s->shard.columns),
                                                   .copies = s->weight_gradients,
                                                   .gap = mlp_worker_gap(p)});
}

static void update_biases(const mlp_worker *w, const mlp_op *op, const mlp_optimizer *o) {
    const mlp_pass *p = &w->pass;
    const mlp_epilogue sink = sink_for(p, op, o, &w->bias_update, op->biases, NULL);
    const mlp_matrix first = {mlp_of_worker(p, mlp_state(p, op)->bias_gradient, 0), 0};
    p->kernels->apply_epilogue(&sink,
                               &(mlp_block){first, 0, 0, 1, op->outputs, p->workers, mlp_worker_gap(p)});
}

static void prefetch_gradients(const mlp_pass *p, const mlp_op *op) {
    const mlp_op_state *s = mlp_state(p, op);
    if (mlp_is_tensor_parallel(s->grid) && op->source == 0)
        mlp_prefetch_now(p, s->sums.data, p->batch.count * s->sums.stride);
    const ptrdiff_t start = mlp_shard_start(op, s->shard), length = broadcast_length(op, s);
    for (int worker = 0; worker < p->workers; worker++) {
        if (worker == p->worker) continue;
        if (length)
            mlp_prefetch_now(p, mlp_advance(p, mlp_of_worker(p, s->weight_gradient, worker), start), length);
        if (s->updates_biases) mlp_prefetch_now(p, mlp_of_worker(p, s->bias_gradient, worker), op->outputs);
    }
}

void mlp_optimizer_step(const mlp_workspace *space, mlp_worker *w, const mlp_optimizer *o) {
    const mlp_pass *p = &w->pass;
    for (int i = 0; p->workers > 1 && i < p->net->n_ops; i++) prefetch_gradients(p, &p->net->ops[i]);
    /* The first op goes last, since the next step starts with it. */
    for (int i = p->net->n_ops - 1; i >= 0; i--) {
        const mlp_op *op = &p->net->ops[i];
        if (!op->has_parameters) continue;
        update_weights(w, op, o);
        if (p->states[i].updates_biases) update_biases(w, op, o);
        if (space->broadcasts) broadcast(p, op);
    }
}

/* ---- A step by a stored gradient ---- */

enum { APPLY_RUN = 1 << 14 }; /* elements, a whole number of cache lines */

typedef struct {
    const mlp_pass *pass;
    const mlp_optimizer *optimizer;
    const mlp_update *update;
    const void *gradient;
} apply_job;

/* The padding is zeros and stays so, which lets the whole buffer pass as one row. */
static void apply_share(const void *message, int task) {
    const apply_job *job = message;
    const mlp_pass *p = job->pass;
    const ptrdiff_t length = p->net->length, runs = (length + APPLY_RUN - 1) / APPLY_RUN;
    for (ptrdiff_t run = runs * task / p->workers; run < runs * (task + 1) / p->workers; run++) {
        const ptrdiff_t start = run * APPLY_RUN;
        const mlp_epilogue sink = sink_for(p, p->net->ops, job->optimizer, job->update, start, NULL);
        const int count = length - start < APPLY_RUN ? (int)(length - start) : APPLY_RUN;
        p->kernels->apply_epilogue(
            &sink, &(mlp_block){{mlp_advance(p, job->gradient, start), 0}, 0, 0, 1, count, 1, 0});
    }
}

mlp_status mlp_apply(const mlp_network *net, mlp_optimizer *o, const void *gradient, double rate) {
    const mlp_pass p = {.net = net,
                        .kernels = mlp_kernels_for(net->isa, net->type),
                        .workers = net->length / APPLY_RUN / 4 < net->threads
                                       ? (int)(net->length / APPLY_RUN / 4 + 1)
                                       : net->threads};
    const mlp_float_mode mode = mlp_flush_denormals();
    const double norm = sqrt(p.kernels->sum_squares(gradient, net->length));
    const double scale = o->clip_norm > 0 ? fmin(1, o->clip_norm / (norm + 1e-6)) : 1; /* as PyTorch clips */
    /* There is no copy to go back to, so a step that could overflow is not begun. */
    const bool safe = isfinite(norm) && rate * fmax(1, norm * scale) < 1e30;
    if (safe) {
        mlp_beta_powers powers = NO_STEPS;
        mlp_update update = update_for(o, rate, o->steps++, &powers);
        update.scale = scale;
        mlp_parallel(p.workers, apply_share, &(apply_job){&p, o, &update, gradient}, sizeof(apply_job));
    }
    mlp_set_float_mode(mode);
    return safe ? MLP_OK : MLP_NOT_FINITE;
}

/* ---- Copying and checking parameters between epochs, without moving them from their cores ---- */

typedef struct {
    const mlp_workspace *space;
    void *to;
    const void *from;
    atomic_bool *finite;
} scan;

static void scan_block(const mlp_pass *p, const scan *job, ptrdiff_t start, ptrdiff_t stride, int rows,
                       int columns) {
    const mlp_matrix from = {mlp_advance(p, job->from, start), stride};
    const mlp_epilogue e = {.kind = MLP_STORE, .out = {mlp_advance(p, job->to, start), stride}};
    if (job->to)
        p->kernels->apply_epilogue(&e, &(mlp_block){from, 0, 0, rows, columns, 1, 0});
    else if (p->kernels->find_bad_row(from, rows, columns) >= 0)
        *job->finite = false;
}

static void scan_own_share(const void *message, int worker) {
    const scan *job = message;
    const mlp_pass *p = &mlp_worker_at(job->space, worker)->pass;
    for (const mlp_op *op = p->net->ops; op < p->net->ops + p->net->n_ops; op++) {
        const mlp_op_state *s = mlp_state(p, op);
        if (s->updates_biases) scan_block(p, job, op->biases, op->stride, 1, op->outputs);
        scan_block(p, job, op->weights + mlp_shard_start(op, s->shard), op->stride, mlp_length(s->shard.rows),
                   mlp_length(s->shard.columns));
    }
}

bool mlp_scan_parameters(const mlp_workspace *space, void *to, const void *from) {
    const mlp_pass *p = &space->first_worker->pass;
    if (space->n_workers == 1 && to) return memcpy(to, from, (size_t)(p->net->length * p->kernels->item));
    /* Squares may overflow, so only a finite sum settles it. */
    if (space->n_workers == 1 && isfinite(p->kernels->sum_squares(from, p->net->length))) return true;
    atomic_bool finite = true;
    mlp_parallel(space->n_workers, scan_own_share, &(scan){space, to, from, &finite}, sizeof(scan));
    return finite;
}
