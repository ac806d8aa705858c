#include "workspace.h"
#include "../ops/dense.h"
#include "thread_plan.h"

#include <stdlib.h>

enum {
    PAGE = 4096,
    LOADED_BYTES = 8 << 10, /* of inputs and targets at once: a small part of the L1 cache */
};

/* AddressSanitizer would not see one piece of an allocation run into the next, so it gets gaps to watch. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GAP = 4 * MLP_LINE };
#else
#define ASAN_POISON_MEMORY_REGION(place, bytes) ((void)(place))
enum { GAP = 0 };
#endif

/* ---- Handing out pieces of one allocation ---- */

/* With no base it only adds up their sizes. */
typedef struct {
    char *base;
    size_t used, item;
} arena;

static void *take_bytes(arena *from, size_t bytes) {
    void *piece = from->base ? from->base + from->used : NULL;
    from->used += (bytes + MLP_LINE - 1) / MLP_LINE * MLP_LINE + GAP;
    if (piece) ASAN_POISON_MEMORY_REGION(from->base + from->used - GAP, GAP);
    return piece;
}

static mlp_matrix take_rows(arena *from, int rows, int columns) {
    const ptrdiff_t stride = mlp_padded(columns, (int)from->item);
    return (mlp_matrix){take_bytes(from, (size_t)(rows * stride) * from->item), stride};
}

static char *first_page(void *memory) { return (char *)memory + (-(uintptr_t)memory & (PAGE - 1)); }

static void start_page(arena *from) { from->used = (from->used / PAGE + 2) * PAGE; }

/* ---- A worker's region ---- */

static bool reads_csr(const mlp_workspace *space, const mlp_op *op) {
    return space->job.csr && op->source == 0;
}

static bool takes_whole_batch(const mlp_workspace *space) {
    return space->n_workers == 1 && space->micro_batch == space->job.batch;
}

/* Otherwise the gradient goes straight from its GEMM into the optimizer, or all workers share one. */
static bool has_own_gradient(const mlp_workspace *space, const mlp_op *op, mlp_grid grid) {
    return !(takes_whole_batch(space) || mlp_is_tensor_parallel(grid) || reads_csr(space, op));
}

static int calls_to_replay(const mlp_workspace *space) {
    const mlp_job *job = &space->job;
    const bool repeats = takes_whole_batch(space) && !job->csr && !job->bfloat16 && !job->input_gradient;
    return repeats ? mlp_replay_length(space->net) : 0;
}

static int widest_share(int columns, int parts) {
    return mlp_min(columns, mlp_ceil_div(mlp_ceil_div(columns, MLP_GRANULE), parts) * MLP_GRANULE);
}

/* What other workers read and write too. */
static void take_exchange_buffers(arena *from, mlp_op_state *states, const mlp_workspace *space) {
    const mlp_network *net = space->net;
    for (int i = 0; i < net->n_ops; i++) {
        const mlp_op *op = &net->ops[i];
        if (!op->has_parameters) continue;
        if (has_own_gradient(space, op, states[i].grid))
            states[i].weight_gradient = take_bytes(from, (size_t)(op->biases - op->weights) * from->item);
        states[i].bias_gradient = take_rows(from, 1, op->outputs).data;
    }
    for (int i = 0; i < net->n_ops; i++) {
        const mlp_op *op = &net->ops[i];
        mlp_op_state *s = &states[i];
        if (!mlp_is_tensor_parallel(s->grid)) continue;
        const int inputs = widest_share(op->inputs, s->grid.input_parts);
        start_page(from);
        s->sums = take_rows(from, space->micro_batch, widest_share(op->outputs, s->grid.output_parts));
        start_page(from);
        s->inputs = take_rows(from, space->micro_batch, inputs);
        s->backward_sums = take_rows(from, op->source ? space->micro_batch : 0, inputs);
    }
}

/* Fills the worker and the tensors and states that it points to. */
static void lay_out_region(arena *from, mlp_worker *w, const mlp_workspace *space) {
    const mlp_network *net = space->net;
    const int rows = mlp_ceil_div(space->micro_batch, space->n_workers), outputs = mlp_width(net, net->n_ops);
    take_exchange_buffers(from, w->pass.states, space);
    start_page(from);
    const int calls = calls_to_replay(space);
    w->calls = calls ? take_bytes(from, sizeof *w->calls * (size_t)calls) : NULL;
    w->row_factors = take_bytes(from, sizeof *w->row_factors * (size_t)rows);
    w->loss_parameters = take_rows(from, 1, outputs).data;
    const int loaded = rows * space->batches_per_load;
    w->targets = take_rows(from, loaded, outputs);
    w->pass.tensors[0].value =
        take_rows(from, space->job.csr || space->starts_tensor_parallel ? 0 : loaded, mlp_width(net, 0));
    if (space->job.input_gradient) w->pass.tensors[0].gradient = take_rows(from, rows, mlp_width(net, 0));
    if (space->job.lazy) {
        /* Only the pages that are used become memory. */
        const int inputs = widest_share(net->ops[0].inputs, space->n_workers);
        w->sparse.rows = take_rows(from, inputs, net->ops[0].outputs);
        w->sparse.inputs = take_bytes(from, sizeof(int32_t) * (size_t)inputs);
        w->sparse.places = take_bytes(from, sizeof(int32_t) * (size_t)net->ops[0].inputs);
        w->pass.states[0].sparse = &w->sparse;
    }
    for (int t = 1; t <= net->n_ops; t++) {
        w->pass.tensors[t].value = take_rows(from, rows, mlp_width(net, t));
        w->pass.tensors[t].gradient = take_rows(from, rows, mlp_width(net, t));
    }
}

/* ---- Which parameters a worker updates ---- */

/* The stored rows of an op that lie before that place in its weights. */
static int rows_before(const mlp_op *op, ptrdiff_t place) {
    return place < 0 ? 0 : place > op->biases - op->weights ? mlp_stored_rows(op) : (int)(place / op->stride);
}

/* Data-parallel weights are cut as one long run of stored rows, since each border between two workers' lines
 * costs time, mostly for the one above it. The caller, which starts first, gets the last share. */
static void assign_parameters(mlp_pass *p, const mlp_workspace *space, void *shared_gradient) {
    const mlp_network *net = p->net;
    const int share = p->workers - 1 - p->worker;
    ptrdiff_t total = 0, before = 0;
    for (const mlp_op *op = net->ops; op < net->ops + net->n_ops; op++)
        if (mlp_state(p, op)->weight_gradient) total += op->biases - op->weights;
    for (const mlp_op *op = net->ops; op < net->ops + net->n_ops; op++) {
        if (!op->has_parameters) continue;
        mlp_op_state *s = mlp_state(p, op);
        const bool broadcast = space->broadcasts && s->weight_gradient;
        s->weights = broadcast ? s->weight_gradient : mlp_advance(p, net->parameters, op->weights);
        s->biases = space->broadcasts ? s->bias_gradient : mlp_advance(p, net->parameters, op->biases);
        s->shard = (mlp_shard){{0, mlp_stored_rows(op)}, {0, op->output_major ? op->inputs : op->outputs}};
        if (s->weight_gradient) {
            s->weight_gradients = p->workers;
            s->shard.rows = (mlp_range){rows_before(op, total * share / p->workers - before),
                                        rows_before(op, total * (share + 1) / p->workers - before)};
            before += op->biases - op->weights;
        } else if (reads_csr(space, op)) {
            s->weight_gradient = shared_gradient;
            s->weight_gradients = 1;
            s->shard = mlp_grid_shard(op, (mlp_grid){p->workers, 1}, p->worker);
        } else if (mlp_is_tensor_parallel(s->grid)) {
            s->shard = mlp_grid_shard(op, s->grid, p->worker);
        }
        /* Biases go to the worker whose share of the weights lies next to them. */
        s->updates_biases = share == before * p->workers / (total + 1);
    }
}

/* ---- The whole ---- */

/* A worker, followed by its states and tensors. */
static size_t worker_struct_bytes(const mlp_network *net) {
    return sizeof(mlp_worker) + (size_t)(net->n_ops + 1) * (sizeof(mlp_op_state) + sizeof(mlp_tensor));
}

/* While sizes are only added up, the worker is put in `spare`. */
static mlp_worker *take_worker(arena *from, const mlp_network *net, const mlp_grid *grids, void *spare) {
    mlp_worker *w = take_bytes(from, worker_struct_bytes(net));
    if (!w) w = spare;
    w->pass.states = (mlp_op_state *)(w + 1);
    w->pass.tensors = (mlp_tensor *)(w->pass.states + net->n_ops);
    for (int i = 0; i < net->n_ops; i++) w->pass.states[i].grid = grids[i];
    start_page(from);
    return w;
}

static bool allocate(mlp_workspace *space, const mlp_grid *grids, void *spare) {
    const mlp_network *net = space->net;
    const mlp_kernels *kernels = mlp_kernels_for(net->isa, net->type);
    arena sizes = {.item = (size_t)kernels->item};
    lay_out_region(&sizes, take_worker(&sizes, net, grids, spare), space);
    start_page(&sizes);
    space->worker_bytes = sizes.used;
    const size_t all_workers = space->worker_bytes * (size_t)space->n_workers;
    space->memory =
        calloc(1, PAGE + all_workers +
                      (space->job.csr && !space->job.lazy ? (size_t)net->ops[0].biases * sizes.item : 0));
    if (!space->memory) return false;

    char *base = first_page(space->memory);
    space->first_worker = (mlp_worker *)base;
    for (int worker = 0; worker < space->n_workers; worker++) {
        arena region = {(char *)mlp_worker_at(space, worker), 0, sizes.item};
        mlp_worker *w = take_worker(&region, net, grids, NULL);
        lay_out_region(&region, w, space);
        w->pass.net = net;
        w->pass.kernels = kernels;
        w->pass.bfloat16 = space->job.bfloat16 ? mlp_narrow_kernels_for(net, MLP_BFLOAT16) : NULL;
        w->pass.prefetch = &w->prefetch;
        w->pass.worker = worker;
        w->pass.workers = space->n_workers;
        w->pass.worker_bytes = space->worker_bytes;
        assign_parameters(&w->pass, space, base + all_workers);
    }
    return true;
}

/* It needs no zeros, and is most of a small network's memory, so it is kept out of that calloc. */
static bool allocate_scratch(mlp_workspace *space) {
    const size_t bytes = mlp_network_scratch(space->net, space->micro_batch, space->job.bfloat16);
    space->scratch = malloc(PAGE + (bytes + GAP + 2 * PAGE) * (size_t)space->n_workers);
    if (!space->scratch) return false;
    arena from = {.base = first_page(space->scratch)};
    for (int worker = 0; worker < space->n_workers; worker++) {
        mlp_worker_at(space, worker)->pass.scratch = take_bytes(&from, bytes);
        start_page(&from);
    }
    return true;
}

static int batches_per_load(const mlp_workspace *space) {
    const mlp_network *net = space->net;
    const int item = mlp_kernels_for(net->isa, net->type)->item;
    const ptrdiff_t row = mlp_padded(mlp_width(net, 0), item) + mlp_padded(mlp_width(net, net->n_ops), item);
    return calls_to_replay(space) ? mlp_max(1, (int)(LOADED_BYTES / (row * item * space->micro_batch))) : 1;
}

static void plan(mlp_workspace *space, mlp_grid *grids) {
    space->n_workers = mlp_plan_threads(grids, space->net, space->job);
    bool needs_whole_batch = false;
    for (int i = 0; i < space->net->n_ops; i++) needs_whole_batch |= mlp_is_tensor_parallel(grids[i]);
    const int64_t parts =
        needs_whole_batch ? 1 : (space->job.batch - 1) / (space->n_workers * MLP_CHUNK_ROWS) + 1;
    space->micro_batch = (int)((space->job.batch - 1) / parts + 1);
    space->broadcasts = space->n_workers > 1 && parts == 1;
    space->starts_tensor_parallel = mlp_is_tensor_parallel(grids[0]);
    space->batches_per_load = batches_per_load(space);
}

mlp_workspace *mlp_workspace_new(const mlp_network *net, mlp_job job) {
    mlp_workspace *space = calloc(1, sizeof *space);
    mlp_grid *grids = calloc((size_t)net->n_ops, sizeof *grids);
    void *spare = calloc(1, worker_struct_bytes(net));
    bool ready = space && grids && spare;
    if (ready) {
        *space = (mlp_workspace){.net = net, .job = job};
        space->job.bfloat16 &= net->type == MLP_F32 &&
                               (net->backend == MLP_AUTO || net->backend == MLP_FUSED) &&
                               mlp_narrow_kernels_for(net, MLP_BFLOAT16)->pays != NULL;
        plan(space, grids);
        ready = allocate(space, grids, spare) && allocate_scratch(space);
    }
    free(grids);
    free(spare);
    if (!ready) mlp_workspace_free(space);
    return ready ? space : NULL;
}

void mlp_workspace_free(mlp_workspace *space) {
    if (!space) return;
    free(space->memory);
    free(space->scratch);
    free(space);
}

int mlp_planned_workers(const mlp_workspace *space) { return space->n_workers; }

void mlp_planned_grid(int parts[2], const mlp_workspace *space, int op) {
    const mlp_grid grid = space->first_worker->pass.states[op].grid;
    parts[0] = grid.input_parts;
    parts[1] = grid.output_parts;
}
