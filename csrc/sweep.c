#include "sweep.h"
#include "denormals.h"
#include "pool.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    TASK_WORK = 250000, /* multiply-adds, a few microseconds, below which a thread is not worth asking */
    CACHED_WEIGHTS = 768 << 10, /* bytes that a core's L2 cache keeps from block to block */
    BLOCK_BYTES = 4 << 20,
};

/* Each calling thread keeps its working memory, so a call neither allocates nor faults pages in. */
typedef struct {
    _Alignas(MLP_LINE) size_t size;
} memory_header;

static pthread_key_t memory_key;

__attribute__((constructor)) static void create_memory_key(void) { pthread_key_create(&memory_key, free); }

static char *thread_memory(size_t size) {
    memory_header *held = pthread_getspecific(memory_key);
    if (!held || held->size < size) {
        void *larger;
        if (posix_memalign(&larger, MLP_LINE, sizeof *held + size)) return NULL;
        if (pthread_setspecific(memory_key, larger)) {
            free(larger);
            return NULL;
        }
        free(held);
        held = larger;
        held->size = size;
    }
    return (char *)(held + 1);
}

static mlp_context context_of(const mlp_sweep *s, int task) {
    return (mlp_context){s->net, mlp_kernels_for(s->net->isa, s->net->type),
                         s->memory + task * s->task_bytes};
}

/* Rows do not depend on each other, so whichever task is free takes the next block. */
static void run_blocks(void *sweep, int task) {
    mlp_sweep *s = sweep;
    const mlp_context c = context_of(s, task);
    const int takers = s->splits_layers ? 1 : s->tasks;
    for (int64_t first = s->begin + (int64_t)task * s->block_rows; first < s->end && first < s->bad_row;) {
        const int count = s->end - first < s->block_rows ? (int)(s->end - first) : s->block_rows;
        const int bad = s->run(s, &c, (char *)c.scratch + s->scratch_bytes, first, count);
        int64_t earliest = s->bad_row;
        while (bad >= 0 && first + bad < earliest &&
               !atomic_compare_exchange_weak(&s->bad_row, &earliest, first + bad));
        if (s->end <= s->begin + (int64_t)takers * s->block_rows) break;
        first = atomic_fetch_add(&s->next_row, s->block_rows);
    }
}

static void plan(mlp_sweep *s) {
    const mlp_network *net = s->net;
    const int64_t rows = s->end - s->begin;
    const bool large = net->length * (net->type == MLP_F32 ? 4 : 8) > CACHED_WEIGHTS;
    /* Reading a weight costs about as much as using it on four more rows. */
    const double work = (double)net->length * ((double)rows + (large ? 4 : 0));
    s->tasks = work < 2. * TASK_WORK             ? 1
               : work / TASK_WORK < net->threads ? (int)(work / TASK_WORK)
                                                 : net->threads;
    int most_rows = large ? MLP_CHUNK_ROWS : 96;
    if (s->row_bytes * most_rows > BLOCK_BYTES) most_rows = mlp_max(1, (int)(BLOCK_BYTES / s->row_bytes));
    s->splits_layers = large && s->tasks > 1 && rows <= most_rows;
    if (s->splits_layers || (s->tasks == 1 && rows <= most_rows)) {
        s->block_rows = (int)rows;
        return;
    }
    if (s->tasks > rows) s->tasks = (int)rows;
    const int64_t blocks = ((rows - 1) / ((int64_t)most_rows * s->tasks) + 1) * s->tasks;
    s->block_rows = (int)((rows - 1) / blocks + 1);
}

mlp_status mlp_run_sweep(int64_t *bad_row, mlp_sweep *s) {
    if (s->begin == s->end) return MLP_OK;
    plan(s);
    s->scratch_bytes = mlp_network_scratch(s->net, 0);
    s->task_bytes = s->scratch_bytes + s->row_bytes * (size_t)s->block_rows;
    s->memory = thread_memory(s->task_bytes * (size_t)s->tasks);
    if (!s->memory) return MLP_NO_MEMORY;
    const int takers = s->splits_layers ? 1 : s->tasks;
    atomic_init(&s->next_row, s->begin + (int64_t)takers * s->block_rows);
    atomic_init(&s->bad_row, INT64_MAX);

    const mlp_float_mode mode = mlp_flush_denormals();
    mlp_parallel(takers, run_blocks, s);
    mlp_set_float_mode(mode);
    *bad_row = s->bad_row;
    return *bad_row == INT64_MAX ? MLP_OK : MLP_NOT_FINITE;
}

typedef struct {
    const mlp_sweep *sweep;
    const mlp_layer *layer;
    mlp_matrix a, inputs;
    void *slopes;
    int rows, parts;
} forward_call;

static void forward_part(void *call, int part) {
    const forward_call *f = call;
    const mlp_context c = context_of(f->sweep, part);
    mlp_slice slice = mlp_whole(f->layer);
    slice.outputs = mlp_share(f->layer->outputs, MLP_GRANULE, part, f->parts);
    const mlp_epilogue e = mlp_activating(&c, f->layer, slice.outputs.begin, f->a, f->slopes, false);
    mlp_forward(&c, &e, slice, f->inputs, f->rows);
}

void mlp_sweep_forward(const mlp_sweep *s, const mlp_context *c, const mlp_layer *layer, mlp_matrix a,
                       void *slopes, mlp_matrix inputs, int rows) {
    if (s->splits_layers && (double)layer->inputs * layer->outputs * (rows + 4) >= TASK_WORK) {
        forward_call call = {
            s, layer, a, inputs, slopes, rows, mlp_min(s->tasks, mlp_ceil_div(layer->outputs, 64))};
        mlp_parallel(call.parts, forward_part, &call);
        return;
    }
    const mlp_epilogue e = mlp_activating(c, layer, 0, a, slopes, false);
    mlp_forward(c, &e, mlp_whole(layer), inputs, rows);
}
