/* Passes over the user's data, of any type and layout: statistics for scaling it, and a row-major copy. */
#include "../kernels/kernels.h"
#include "../platform/pool.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 128 << 10,
    LEAST_TASK_VALUES = 1 << 19, /* to be worth waking a thread */
    LEAST_STRIPE_VALUES = 1 << 16,
    LEAST_STRIPE_ROWS = 256,
    MOST_STRIPES = 32,
};

/* Each task gathers a block of rows at a time into memory of its own, with a spare row after it. */
typedef struct {
    const mlp_kernels *kernels;
    const mlp_input_matrix *x;
    const mlp_scaling *scaling;
    const int64_t *rows;
    int64_t count;
    void *out;
    int tasks, stripes, block_rows;
    ptrdiff_t stride;
    char *memory;
    double *summaries; /* five rows for each stripe */
} scan;

static mlp_matrix block_of(const scan *s, int task) {
    const ptrdiff_t elements = (s->block_rows + 1) * s->stride;
    return (mlp_matrix){s->memory + task * elements * s->kernels->item, s->stride};
}

static mlp_matrix origin_of(const scan *s, int task) {
    return (mlp_matrix){(char *)block_of(s, task).data + s->block_rows * s->stride * s->kernels->item,
                        s->stride};
}

static int rows_from(const scan *s, int64_t first, int64_t end) {
    return end - first < s->block_rows ? (int)(end - first) : s->block_rows;
}

/* Returns how many of rows [first, end) it took. */
static int gather(const scan *s, mlp_matrix to, int64_t first, int64_t end) {
    const int count = rows_from(s, first, end);
    s->kernels->gather(to, s->x, s->scaling, (mlp_rows){s->rows ? s->rows + first : NULL, first, count},
                       (mlp_range){0, s->x->columns});
    return count;
}

static double *summary_of(const scan *s, int stripe) { return s->summaries + stripe * 5 * s->stride; }

/* The stripes of rows depend on the data's shape alone, so the number of tasks changes no sum. */
static void summarize_stripes(const void *message, int task) {
    const scan *s = *(const scan *const *)message;
    const mlp_input_matrix *x = s->x;
    const bool in_place = !s->rows && mlp_is_matrix_of(x, s->kernels->item == 4 ? MLP_F32 : MLP_F64);
    gather(s, origin_of(s, task), 0, 1);
    for (int stripe = task; stripe < s->stripes; stripe += s->tasks) {
        double *const summary = summary_of(s, stripe);
        for (int j = 0; j < x->columns; j++) summary[j] = INFINITY, summary[s->stride + j] = -INFINITY;
        const int64_t end = s->count * (stripe + 1) / s->stripes;
        for (int64_t first = s->count * stripe / s->stripes; first < end; first += s->block_rows) {
            const int rows = rows_from(s, first, end);
            const mlp_matrix block = in_place ? mlp_rows_in_place(x, first) : block_of(s, task);
            if (!in_place) gather(s, block, first, end);
            const bool looks_ahead = in_place && first + 2 * rows < end;
            s->kernels->summarize_columns(summary, s->stride, origin_of(s, task).data, block, rows,
                                          x->columns,
                                          (char *)block.data + looks_ahead * rows * x->row_stride);
        }
    }
}

static void merge_stripes(const scan *s) {
    const ptrdiff_t width = s->x->columns;
    double *const out = s->out;
    for (int k = 0; k < 5; k++) {
        memcpy(out + k * width, summary_of(s, 0) + k * s->stride, (size_t)width * sizeof(double));
        for (int stripe = 1; stripe < s->stripes; stripe++)
            for (int j = 0; j < width; j++)
                mlp_merge_statistic(out + k * width + j, k, summary_of(s, stripe)[k * s->stride + j]);
    }
    const void *origin = origin_of(s, 0).data;
    for (int j = 0; j < width; j++) {
        const double shift = out[2 * width + j] / (double)s->count;
        out[2 * width + j] = shift + (s->kernels->item == 4 ? ((float *)origin)[j] : ((double *)origin)[j]);
        out[3 * width + j] = out[3 * width + j] / (double)s->count - shift * shift;
    }
}

static void find_row_peaks(const void *message, int task) {
    const scan *s = *(const scan *const *)message;
    const int64_t end = s->count * (task + 1) / s->tasks;
    for (int64_t first = s->count * task / s->tasks, taken; first < end; first += taken) {
        taken = gather(s, block_of(s, task), first, end);
        s->kernels->row_peaks((double *)s->out + first, block_of(s, task), (int)taken, s->x->columns);
    }
}

static void copy_rows(const void *message, int task) {
    const scan *s = *(const scan *const *)message;
    const int64_t end = s->count * (task + 1) / s->tasks;
    for (int64_t first = s->count * task / s->tasks; first < end;) {
        const mlp_matrix out = {(char *)s->out + first * s->x->columns * s->kernels->item, s->x->columns};
        first += gather(s, out, first, end);
    }
}

mlp_status mlp_scan(void *out, mlp_scan_kind kind, const mlp_network *net, const mlp_input_matrix *x,
                    const mlp_scaling *scaling, const int64_t *rows, int64_t count) {
    const bool summarizes = kind == MLP_COLUMN_STATISTICS, fits_float = x->type == MLP_F32 || x->item <= 2;
    const mlp_type type = kind == MLP_COPY_AS_F64 || (summarizes && !fits_float) ? MLP_F64 : MLP_F32;
    scan s = {.kernels = mlp_kernels_for(net->isa, type),
              .x = x,
              .scaling = scaling,
              .rows = rows,
              .count = count,
              .out = out};
    const int item = s.kernels->item;
    const int64_t values = count * x->columns;
    s.stride = mlp_padded(x->columns, item);
    s.block_rows = (int)mlp_min64(count, BLOCK_BYTES / item / s.stride) + 1;
    s.stripes =
        (int)mlp_min64(mlp_min64(values / LEAST_STRIPE_VALUES, count / LEAST_STRIPE_ROWS) + 1, MOST_STRIPES);
    s.tasks = (int)mlp_min64(values / LEAST_TASK_VALUES + 1,
                             summarizes ? mlp_min(s.stripes, net->threads) : net->threads);
    s.memory = calloc((size_t)(s.tasks * (s.block_rows + 1) * s.stride), (size_t)item);
    s.summaries = summarizes ? calloc((size_t)(s.stripes * 5 * s.stride), sizeof(double)) : NULL;
    const bool has_memory = s.memory && (s.summaries || !summarizes);
    if (has_memory) {
        mlp_task *const task = summarizes              ? summarize_stripes
                               : kind == MLP_ROW_PEAKS ? find_row_peaks
                                                       : copy_rows;
        mlp_parallel(s.tasks, task, &(scan *){&s}, sizeof(scan *));
        if (summarizes) merge_stripes(&s);
    }
    free(s.memory);
    free(s.summaries);
    return has_memory ? MLP_OK : MLP_NO_MEMORY;
}
