#include "row_blocks.h"
#include "../ops/dense.h"
#include "../platform/float_mode.h"
#include "../platform/pool.h"
#include "../platform/thread_memory.h"

enum {
    OP_WORK = 100,           /* what a row costs in each op besides its GEMM, in multiply-adds, */
    VALUE_WORK = 4,          /* and for each value that is read or written */
    FUNCTION_WORK = 30,      /* an exponential, or an activation that needs one */
    CACHED_ROWS = 256 << 10, /* bytes */
    BLOCK_BYTES = 4 << 20,
    WORKER_GAP = 8 << 10, /* bytes, or a core's prefetcher would take lines that the next worker writes */
    LONG_BLOCK_BYTES = 40 << 20,
    BALANCED_BLOCKS = 8,        /* for each worker */
    LEAST_BLOCK_ROWS = 32,      /* to share each read of the weights, */
    LEAST_BLOCK_WORK = 1000000, /* and to repay a block's start */
};

/* Returns false at a bad row. */
static bool run_stretch(mlp_row_blocks *s, int worker, int64_t first, int64_t rows) {
    char *const memory = s->memory + (size_t)worker * s->worker_bytes;
    for (const int64_t end = rows < s->end - first ? first + rows : s->end; first < end;
         first += s->block_rows) {
        const int count = end - first < s->block_rows ? (int)(end - first) : s->block_rows;
        mlp_pass pass = {.net = s->net,
                         .kernels = mlp_kernels_for(s->net->isa, s->net->type),
                         .scratch = memory,
                         .prefetch = &(mlp_prefetch_queue){0},
                         .tensors = (mlp_tensor *)(memory + s->scratch_bytes),
                         .batch = {s->request->rows ? s->request->rows + first : NULL, first, count},
                         .rows = count,
                         .worker = worker,
                         .workers = s->workers,
                         .worker_bytes = s->worker_bytes,
                         .lends_workers = s->splits_ops};
        const int bad = s->run(s, &pass, memory + s->scratch_bytes + s->tensor_bytes);
        if (bad < 0) continue;
        int64_t earliest = s->bad_row;
        while (first + bad < earliest && !atomic_compare_exchange_weak(&s->bad_row, &earliest, first + bad))
            continue;
        return false;
    }
    return true;
}

/* Half of a worker's even share of what is left, in whole blocks. */
static int64_t stretch_from(const mlp_row_blocks *s, int64_t first) {
    return ((s->end - first - 1) / (2 * (int64_t)s->workers * s->block_rows) + 1) * s->block_rows;
}

/* Rows do not depend on each other, so whichever worker is free takes the next stretch of them. */
static void run_stretches(const void *message, int worker) {
    mlp_row_blocks *s = *(mlp_row_blocks *const *)message;
    int64_t rows = stretch_from(s, s->begin), first = s->begin + worker * rows;
    if (!run_stretch(s, worker, first, rows) || s->begin + s->workers * rows >= s->end) return;
    for (first = s->next_row; first < s->end;) {
        rows = stretch_from(s, first);
        if (!atomic_compare_exchange_weak(&s->next_row, &first, first + rows)) continue;
        if (!run_stretch(s, worker, first, rows)) return;
        first += rows;
    }
}

static int64_t row_work(const mlp_network *net) {
    int64_t functions = net->output == MLP_IDENTITY_OUT ? 0 : mlp_width(net, net->n_ops), values = 0;
    for (const mlp_op *op = net->ops; op < net->ops + net->n_ops; op++) {
        if (op->activation > MLP_LEAKY_RELU && op->activation != MLP_CLIP) functions += op->outputs;
        values += op->inputs + op->outputs;
    }
    return net->length + OP_WORK * net->n_ops + VALUE_WORK * values + FUNCTION_WORK * functions;
}

/* Sharing out the rows instead would have every worker read all weights. */
static bool splitting_ops_pays(const mlp_network *net, int rows) {
    double saved = 0;
    for (const mlp_op *op = net->ops; op < net->ops + net->n_ops; op++)
        if (op->kind == MLP_DENSE) saved += mlp_saved_by_splitting(net, op, rows);
    return saved > 0;
}

/* How many blocks a worker's share of the rows makes. With several, a fast core can take some over from a
 * slow one. But sgemm would pack the weights anew for each. */
static int64_t blocks_for_each(const mlp_row_blocks *s, int64_t share, int most_rows, int64_t per_row) {
    const int64_t fewest = (share - 1) / most_rows + 1;
    if (s->workers == 1 || mlp_uses_blas(s->net)) return fewest;
    const int64_t least_rows = LEAST_BLOCK_ROWS + LEAST_BLOCK_WORK / per_row;
    const int64_t wanted = mlp_min64(BALANCED_BLOCKS, share / least_rows);
    return wanted > fewest ? wanted : fewest;
}

static void plan(mlp_row_blocks *s) {
    const mlp_network *net = s->net;
    const int64_t rows = s->end - s->begin, per_row = row_work(net);
    const bool large = mlp_is_large(net);
    /* Reading a weight costs about as much as using it on four more rows. */
    const double work = (double)per_row * (double)rows + 4. * (double)net->length;
    s->workers = mlp_workers_for(work, net->threads);
    /* Large weights pass through the cache once for each block, so their blocks may be long. Otherwise a
     * block's inputs and activations should leave room in it for the weights. */
    const size_t fitting = CACHED_ROWS / (s->row_bytes + (size_t)s->x->columns * (size_t)s->x->item);
    int most_rows = large ? MLP_CHUNK_ROWS : fitting < 96 ? 48 : fitting < 192 ? 96 : 192;
    if (s->row_bytes * most_rows > BLOCK_BYTES) most_rows = mlp_max(1, (int)(BLOCK_BYTES / s->row_bytes));
    if (net->length >= MLP_HUGE_WEIGHTS && !net->has_packed_weights)
        most_rows = mlp_max(most_rows, mlp_min(MLP_LONG_BLOCK_ROWS, (int)(LONG_BLOCK_BYTES / s->row_bytes)));
    s->is_brief = work < MLP_WAKING_WORK;
    /* A Jacobian's rounding depends on the length of a block, so few rows of one stay together. */
    const bool keeps_rows = rows < s->workers || s->request->kind == MLP_JACOBIAN;
    s->splits_ops =
        large && s->workers > 1 && rows <= most_rows && (keeps_rows || splitting_ops_pays(net, (int)rows));
    if (s->splits_ops || (s->workers == 1 && rows <= most_rows)) {
        s->block_rows = (int)rows;
        return;
    }
    if (s->workers > rows) s->workers = (int)rows;
    const int64_t share = (rows - 1) / s->workers + 1;
    s->block_rows = (int)((share - 1) / blocks_for_each(s, share, most_rows, per_row) + 1);
}

mlp_status mlp_run_row_blocks(int64_t *bad_row, mlp_row_blocks *s) {
    if (s->begin == s->end) return MLP_OK;
    plan(s);
    s->scratch_bytes = mlp_network_scratch(s->net, 0, s->net->has_packed_weights);
    s->tensor_bytes =
        (size_t)mlp_ceil_div((s->net->n_ops + 1) * (int)sizeof(mlp_tensor), MLP_LINE) * MLP_LINE;
    s->worker_bytes = s->scratch_bytes + s->tensor_bytes + s->row_bytes * (size_t)s->block_rows + WORKER_GAP;
    s->memory = mlp_thread_memory(s->worker_bytes * (size_t)s->workers);
    if (!s->memory) return MLP_NO_MEMORY;

    atomic_init(&s->bad_row, INT64_MAX);

    const mlp_float_mode mode = mlp_flush_denormals();
    const bool works_alone = s->workers == 1 || (s->is_brief && !mlp_pool_is_warm());
    /* Timing must not change a bit, and sgemm's rounding depends on how an op is split. */
    if (works_alone && !mlp_uses_blas(s->net)) s->splits_ops = false;
    if (works_alone || s->splits_ops) {
        run_stretch(s, 0, s->begin, s->end - s->begin);
    } else {
        atomic_init(&s->next_row, s->begin + s->workers * stretch_from(s, s->begin));
        mlp_parallel(s->workers, run_stretches, &s, sizeof s);
    }
    mlp_set_float_mode(mode);
    *bad_row = s->bad_row;
    return *bad_row == INT64_MAX ? MLP_OK : MLP_NOT_FINITE;
}
