/* A dense op with its weights split between workers (see exec/thread_plan.h). */
#include "../platform/pool.h"
#include "dense.h"

static int cells(mlp_grid grid) { return grid.input_parts * grid.output_parts; }

mlp_shard mlp_grid_shard(const mlp_op *op, mlp_grid grid, int worker) {
    if (worker >= cells(grid)) return (mlp_shard){0};
    return mlp_dense_shard(op,
                           mlp_share(op->inputs, MLP_GRANULE, worker % grid.input_parts, grid.input_parts),
                           mlp_share(op->outputs, MLP_GRANULE, worker / grid.input_parts, grid.output_parts));
}

static mlp_range inputs_of(const mlp_op *op, mlp_grid grid, int worker) {
    return mlp_shard_inputs(op, mlp_grid_shard(op, grid, worker));
}

static mlp_range outputs_of(const mlp_op *op, mlp_grid grid, int worker) {
    return mlp_shard_outputs(op, mlp_grid_shard(op, grid, worker));
}

/* ---- Training: each worker owns some rows of the tensors, and a shard of the weights ---- */

/* This worker's rows in another's matrix of all rows. */
static mlp_matrix own_rows_at(const mlp_pass *p, mlp_matrix all, int worker) {
    return mlp_window(p, (mlp_matrix){mlp_of_worker(p, all.data, worker), all.stride}, p->first, 0);
}

static void send(const mlp_pass *p, mlp_matrix to, int worker, mlp_matrix rows, mlp_range columns) {
    const mlp_epilogue e = {.kind = MLP_STORE, .out = own_rows_at(p, to, worker)};
    p->kernels->apply_epilogue(
        &e, &(mlp_block){mlp_window(p, rows, 0, columns.begin), 0, 0, p->rows, mlp_length(columns), 1, 0});
}

/* Adds up `count` workers' partial sums, every `step`-th from `worker` on, and applies the epilogue. */
static void reduce(const mlp_pass *p, const mlp_epilogue *e, mlp_range columns, mlp_matrix sums, int worker,
                   int step, int count) {
    for (int other = worker; other < worker + step * count; other += step)
        if (other != p->worker) mlp_prefetch_now(p, own_rows_at(p, sums, other).data, p->rows * sums.stride);
    p->kernels->apply_epilogue(e, &(mlp_block){own_rows_at(p, sums, worker), 0, columns.begin, p->rows,
                                               mlp_length(columns), count, step * mlp_worker_gap(p)});
}

mlp_progress mlp_tensor_parallel_forward(const mlp_pass *p, const mlp_op *op) {
    const mlp_op_state *s = mlp_state(p, op);
    /* Each shard has gathered its own columns of the network's input, so those need no sending. */
    switch (p->phase + (op->source == 0)) {
    case 0:
        for (int worker = 0; worker < cells(s->grid); worker++)
            send(p, s->inputs, worker, mlp_source(p, op)->value, inputs_of(op, s->grid, worker));
        return MLP_BARRIER;
    case 1:
        if (op->source) mlp_prefetch_now(p, s->inputs.data, p->batch.count * s->inputs.stride);
        mlp_dense_forward(p, op, s->shard, &(mlp_epilogue){.kind = MLP_STORE, .out = s->sums}, s->inputs,
                          p->batch.count);
        return MLP_BARRIER;
    }
    const mlp_epilogue e = mlp_forward_epilogue(p, op);
    for (int worker = 0; worker < cells(s->grid); worker += s->grid.input_parts)
        reduce(p, &e, outputs_of(op, s->grid, worker), s->sums, worker, 1, s->grid.input_parts);
    return MLP_DONE;
}

mlp_progress mlp_tensor_parallel_backward(const mlp_pass *p, const mlp_op *op) {
    const mlp_op_state *s = mlp_state(p, op);
    switch (p->phase) {
    case 0:
        for (int worker = 0; worker < cells(s->grid); worker++)
            send(p, s->sums, worker, mlp_result(p, op)->gradient, outputs_of(op, s->grid, worker));
        return op->source ? MLP_BARRIER : MLP_DONE;
    case 1:
        mlp_prefetch_now(p, s->sums.data, p->batch.count * s->sums.stride);
        mlp_dense_backward(p, op, s->shard, &(mlp_epilogue){.kind = MLP_STORE, .out = s->backward_sums},
                           s->sums, p->batch.count);
        return MLP_BARRIER;
    }
    const mlp_epilogue e = mlp_backward_epilogue(p, op);
    for (int worker = 0; worker < s->grid.input_parts; worker++)
        reduce(p, &e, inputs_of(op, s->grid, worker), s->backward_sums, worker, s->grid.input_parts,
               s->grid.output_parts);
    return MLP_DONE;
}

/* ---- Prediction on few rows: each worker computes some outputs of all of them ---- */

enum { MOVED_BYTE = 16, BARRIER_BYTES = 150000 }; /* costs, in bytes of weights read */

double mlp_saved_by_splitting(const mlp_network *net, const mlp_op *op, int rows) {
    const double row_bytes = (double)op->outputs * mlp_kernels_for(net->isa, net->type)->item;
    const double weight_bytes = op->packed
                                    ? (double)op->packed->kernels->packed_bytes(op->inputs, op->outputs)
                                    : op->inputs * row_bytes;
    return weight_bytes - rows * row_bytes * MOVED_BYTE - BARRIER_BYTES;
}

typedef struct {
    const mlp_pass *pass;
    const mlp_op *op;
    const mlp_epilogue *epilogue;
    const mlp_matrix *a;
    int parts;
} forward_job;

static void forward_part(const void *message, int part) {
    const forward_job job = *(const forward_job *)message;
    mlp_pass p = *job.pass;
    p.scratch = mlp_of_worker(&p, p.scratch, part);
    p.prefetch = &(mlp_prefetch_queue){0};
    const int granule = job.op->packed ? MLP_PACKED_GRANULE : MLP_GRANULE;
    const mlp_range outputs = mlp_share(job.op->outputs, granule, part, job.parts);
    const mlp_shard shard = mlp_dense_shard(job.op, (mlp_range){0, job.op->inputs}, outputs);
    const int column = outputs.begin;
    mlp_epilogue e = *job.epilogue;
    e.out = mlp_window(&p, e.out, 0, column);
    e.first = mlp_advance(&p, e.first, column);
    e.bias = mlp_advance(&p, e.bias, column);
    mlp_dense_forward(&p, job.op, shard, &e, *job.a, p.rows);
}

bool mlp_forward_on_lent_workers(const mlp_pass *p, const mlp_op *op, const mlp_epilogue *e, mlp_matrix a) {
    /* What is dropped depends on the column, which a shard counts from its own start. */
    if (e->drops) return false;
    /* The products are shared out too. Each costs about as much as reading a byte. */
    const double products = (double)op->inputs * op->outputs * p->rows;
    if (mlp_saved_by_splitting(p->net, op, p->rows) + products < 0) return false;
    const forward_job job = {p, op, e, &a, mlp_min(p->workers, mlp_ceil_div(op->outputs, 64))};
    mlp_parallel(job.parts, forward_part, &job, sizeof job);
    return true;
}
