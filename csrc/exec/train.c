/* The caller's loop over training steps. The pool's return is the barrier between two phases. */
#include "../ops/dense.h"
#include "step.h"

static const double WORK_BETWEEN_ASKING = 1e9; /* rows times parameters */

static void run_on_all_workers(mlp_phase *next) {
    mlp_parallel(next->run->space->n_workers, mlp_run_phase, next, sizeof *next);
    next->broadcasts = next->updates = false;
}

static void run_pending_update(mlp_phase *next) {
    next->number = 0;
    if (next->broadcasts || next->updates) run_on_all_workers(next);
}

static void run_micro_batch(mlp_phase *next) {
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
static mlp_status run_step(mlp_phase *next) {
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
    mlp_training run = {
        .space = space, .data = *data, .steps = *steps, .optimizer = *optimizer, .callers_mode = mode};
    mlp_phase next = {.run = &run, .step = mlp_replay_steps(&run), .broadcasts = space->broadcasts};
    mlp_status status = run.failed ? MLP_NOT_FINITE : MLP_OK;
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
