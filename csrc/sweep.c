#include "sweep.h"
#include "denormals.h"
#include "pool.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    TASK_WORK = 200000,    /* multiply-adds, a few microseconds, below which a thread is not worth asking */
    WAKING_WORK = 2000000, /* below which sleeping ones are not worth waking */
    ROW_WORK = 100,        /* what a row costs besides its products */
    CACHED_WEIGHTS = 768 << 10, /* bytes that a core's L2 cache keeps from block to block */
    CACHED_ROWS = 256 << 10,    /* bytes */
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

static mlp_context context_of(const mlp_sweep *s, int task, mlp_wishes *wishes) {
    return (mlp_context){s->net, mlp_kernels_for(s->net->isa, s->net->type), s->memory + task * s->task_bytes,
                         wishes};
}

/* Returns false at a bad row. */
static bool run_stretch(mlp_sweep *s, int task, int64_t first, int64_t rows) {
    for (const int64_t end = rows < s->end - first ? first + rows : s->end; first < end;
         first += s->block_rows) {
        mlp_span wish;
        const mlp_context c = context_of(s, task, &(mlp_wishes){.next = &wish, .end = &wish});
        const int count = end - first < s->block_rows ? (int)(end - first) : s->block_rows;
        const int bad = s->run(s, &c, (char *)c.scratch + s->scratch_bytes, first, count);
        if (bad < 0) continue;
        int64_t earliest = s->bad_row;
        while (first + bad < earliest && !atomic_compare_exchange_weak(&s->bad_row, &earliest, first + bad))
            continue;
        return false;
    }
    return true;
}

/* Half of a task's even share of what is left, in whole blocks. */
static int64_t stretch_from(const mlp_sweep *s, int64_t first) {
    return ((s->end - first) / (2 * (int64_t)s->tasks * s->block_rows) + 1) * s->block_rows;
}

/* Rows do not depend on each other, so whichever task is free takes the next stretch of them. */
static void run_stretches(const void *message, int task) {
    mlp_sweep *s = *(mlp_sweep *const *)message;
    int64_t rows = stretch_from(s, s->begin), first = s->begin + task * rows;
    if (!run_stretch(s, task, first, rows) || s->begin + s->tasks * rows >= s->end) return;
    for (first = s->next_row; first < s->end;) {
        rows = stretch_from(s, first);
        if (!atomic_compare_exchange_weak(&s->next_row, &first, first + rows)) continue;
        if (!run_stretch(s, task, first, rows)) return;
        first += rows;
    }
}

static void plan(mlp_sweep *s) {
    const mlp_network *net = s->net;
    const int64_t rows = s->end - s->begin;
    const bool large = net->length * (net->type == MLP_F32 ? 4 : 8) > CACHED_WEIGHTS;
    /* Reading a weight costs about as much as using it on four more rows. */
    const double work = (double)(net->length + ROW_WORK) * ((double)rows + (large ? 4 : 0));
    s->tasks = work < 2. * TASK_WORK             ? 1
               : work / TASK_WORK < net->threads ? (int)(work / TASK_WORK)
                                                 : net->threads;
    /* Large weights pass through the cache once for each block, so their blocks are long. Otherwise a block's
     * inputs and activations should leave room in it for the weights. */
    const size_t fitting = CACHED_ROWS / (s->row_bytes + (size_t)s->x->columns * (size_t)s->x->item);
    int most_rows = large ? MLP_CHUNK_ROWS : fitting < 96 ? 48 : fitting < 192 ? 96 : 192;
    if (s->row_bytes * most_rows > BLOCK_BYTES) most_rows = mlp_max(1, (int)(BLOCK_BYTES / s->row_bytes));
    s->is_brief = work < WAKING_WORK;
    s->splits_layers = large && s->tasks > 1 && rows <= most_rows;
    if (s->splits_layers || (s->tasks == 1 && rows <= most_rows)) {
        s->block_rows = (int)rows;
        return;
    }
    if (s->tasks > rows) s->tasks = (int)rows;
    const int64_t blocks = ((rows - 1) / ((int64_t)most_rows * s->tasks) + 1) * s->tasks;
    s->block_rows = blocks > 4 * s->tasks ? most_rows : (int)((rows - 1) / blocks + 1);
}

mlp_status mlp_run_sweep(int64_t *bad_row, mlp_sweep *s) {
    if (s->begin == s->end) return MLP_OK;
    plan(s);
    s->scratch_bytes = mlp_network_scratch(s->net, 0);
    s->task_bytes = s->scratch_bytes + s->row_bytes * (size_t)s->block_rows;
    s->memory = thread_memory(s->task_bytes * (size_t)s->tasks);
    if (!s->memory) return MLP_NO_MEMORY;

    atomic_init(&s->bad_row, INT64_MAX);

    const mlp_float_mode mode = mlp_flush_denormals();
    if (s->splits_layers || s->tasks == 1 || (s->is_brief && !mlp_pool_is_warm())) {
        run_stretch(s, 0, s->begin, s->end - s->begin);
    } else {
        atomic_init(&s->next_row, s->begin + s->tasks * stretch_from(s, s->begin));
        mlp_parallel(s->tasks, run_stretches, &s, sizeof s);
    }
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

static void forward_part(const void *message, int part) {
    const forward_call *f = *(const forward_call *const *)message;
    const mlp_context c = context_of(f->sweep, part, &(mlp_wishes){0});
    mlp_slice slice = mlp_whole(&c, f->layer);
    slice.outputs = mlp_share(f->layer->outputs, MLP_GRANULE, part, f->parts);
    const mlp_epilogue e = mlp_activating(&c, slice, f->a, f->slopes, false);
    mlp_forward(&c, &e, slice, f->inputs, f->rows);
}

void mlp_sweep_forward(const mlp_sweep *s, const mlp_context *c, const mlp_layer *layer, mlp_matrix a,
                       void *slopes, mlp_matrix inputs, int rows) {
    if (s->splits_layers && (double)layer->inputs * layer->outputs * (rows + 4) >= TASK_WORK) {
        const forward_call *call = &(forward_call){
            s, layer, a, inputs, slopes, rows, mlp_min(s->tasks, mlp_ceil_div(layer->outputs, 64))};
        mlp_parallel(call->parts, forward_part, &call, sizeof call);
        return;
    }
    const mlp_slice whole = mlp_whole(c, layer);
    const mlp_epilogue e = mlp_activating(c, whole, a, slopes, false);
    mlp_forward(c, &e, whole, inputs, rows);
}
