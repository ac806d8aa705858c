/* Passes over the user's data, of any type and layout: statistics for scaling it, and a row-major copy. */
#include "../kernels/kernels.h"
#include "../platform/pool.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCK_BYTES = 256 << 10, LEAST_TASK_VALUES = 1 << 16 };

/* Each task gathers a block of rows at a time into memory of its own, with a spare row after it. */
typedef struct {
    const mlp_kernels *kernels;
    const mlp_input_matrix *x;
    const mlp_scaling *scaling;
    const int64_t *rows;
    int64_t count;
    void *out;
    int tasks, block_rows;
    ptrdiff_t stride;
    char *memory;
} scan;

static mlp_matrix block_of(const scan *s, int task) {
    const ptrdiff_t elements = (s->block_rows + 1) * s->stride;
    return (mlp_matrix){s->memory + task * elements * s->kernels->item, s->stride};
}

/* Returns how many of rows [first, end) it took. */
static int gather(const scan *s, mlp_matrix to, int64_t first, int64_t end, mlp_range columns) {
    const int count = end - first < s->block_rows ? (int)(end - first) : s->block_rows;
    s->kernels->gather(to, s->x, s->scaling, (mlp_rows){s->rows ? s->rows + first : NULL, first, count},
                       columns);
    return count;
}

static mlp_status run(scan *s, mlp_task *task, int threads) {
    const int64_t worth = s->count * s->x->columns / LEAST_TASK_VALUES + 1;
    s->tasks = worth < threads ? (int)worth : threads;
    s->stride = mlp_padded(s->x->columns, s->kernels->item);
    const ptrdiff_t fitting = BLOCK_BYTES / s->kernels->item / s->stride;
    s->block_rows = (int)(s->count < fitting ? s->count : fitting) + 1;
    s->memory = calloc((size_t)(s->tasks * (s->block_rows + 1) * s->stride), (size_t)s->kernels->item);
    if (!s->memory) return MLP_NO_MEMORY;
    mlp_parallel(s->tasks, task, &s, sizeof s);
    free(s->memory);
    return MLP_OK;
}

/* Tasks share the columns, not the rows, so their number changes no sum. */
static void summarize_columns(const void *message, int task) {
    const scan *s = *(const scan *const *)message;
    const ptrdiff_t all = s->x->columns;
    const mlp_range columns = {(int)(all * task / s->tasks), (int)(all * (task + 1) / s->tasks)};
    const int width = columns.end - columns.begin, item = s->kernels->item;
    const mlp_matrix block = block_of(s, task),
                     origin = {(char *)block.data + s->block_rows * s->stride * item, s->stride};
    double *const summary = (double *)s->out + columns.begin;
    for (int j = 0; j < width; j++)
        for (int k = 0; k < 5; k++) summary[k * all + j] = k == 0 ? INFINITY : k == 1 ? -INFINITY : 0;
    gather(s, origin, 0, 1, columns);
    for (int64_t first = 0, taken; first < s->count; first += taken) {
        taken = gather(s, block, first, s->count, columns);
        s->kernels->summarize_columns(summary, all, origin.data, block, (int)taken, width);
    }
    for (int j = 0; j < width; j++) {
        const double shift = summary[2 * all + j] / (double)s->count;
        summary[2 * all + j] = shift + (item == 4 ? ((float *)origin.data)[j] : ((double *)origin.data)[j]);
        summary[3 * all + j] = summary[3 * all + j] / (double)s->count - shift * shift;
    }
}

static void find_row_peaks(const void *message, int task) {
    const scan *s = *(const scan *const *)message;
    const int64_t end = s->count * (task + 1) / s->tasks;
    for (int64_t first = s->count * task / s->tasks, taken; first < end; first += taken) {
        taken = gather(s, block_of(s, task), first, end, (mlp_range){0, s->x->columns});
        s->kernels->row_peaks((double *)s->out + first, block_of(s, task), (int)taken, s->x->columns);
    }
}

static void copy_rows(const void *message, int task) {
    const scan *s = *(const scan *const *)message;
    const int64_t end = s->count * (task + 1) / s->tasks;
    for (int64_t first = s->count * task / s->tasks; first < end;) {
        const mlp_matrix out = {(char *)s->out + first * s->x->columns * s->kernels->item, s->x->columns};
        first += gather(s, out, first, end, (mlp_range){0, s->x->columns});
    }
}

mlp_status mlp_scan(void *out, mlp_scan_kind kind, const mlp_network *net, const mlp_input_matrix *x,
                    const mlp_scaling *scaling, const int64_t *rows, int64_t count) {
    const bool fits_float = x->type == MLP_F32 || x->item <= 2;
    const mlp_type type =
        kind == MLP_COPY_AS_F64 || (kind == MLP_COLUMN_STATISTICS && !fits_float) ? MLP_F64 : MLP_F32;
    scan s = {.kernels = mlp_kernels_for(net->isa, type),
              .x = x,
              .scaling = scaling,
              .rows = rows,
              .count = count,
              .out = out};
    return run(&s,
               kind == MLP_COLUMN_STATISTICS ? summarize_columns
               : kind == MLP_ROW_PEAKS       ? find_row_peaks
                                             : copy_rows,
               net->threads);
}
