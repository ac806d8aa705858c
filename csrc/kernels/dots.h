/* C = A B' as dot products along k, for a stored B' with few rows, or an A with few.
 * No lane is wasted on a narrow result and nothing is transposed. */
#pragma once
#include "epilogue.h"
#include "tiles.h"

enum { WIDEST_DOTS = 6, DOT_HEIGHT = MOST_SUMS / WIDEST_DOTS, DOT_ROWS = 64, DOT_COLUMNS = 64 };

INLINE void dot_step(vec *c, const int rows, const int columns, const real *const *a, const real *const *b,
                     int p, int count) {
    UNROLL
    for (int q = 0; q < columns; q++) {
        const vec w = rows > 1 ? vload_once(b[q] + p) : vload(b[q] + p);
        UNROLL
        for (int r = 0; r < rows; r++)
            c[r * columns + q] = vfma(vload_upto(a[r] + p, count), w, c[r * columns + q]);
    }
}

/* out[t] gets the sum of c[t]'s lanes, for t < count. The rest of the last vector is overwritten too. */
INLINE void store_totals(real *out, vec *c, const int count) {
    UNROLL
    for (int t = 0; t < count; t += LANES) vstore(out + t, vfold(c + t, mlp_min(LANES, count - t), false));
}

INLINE void end_dot_tile(mlp_matrix out, vec *c, const int rows, const int columns) {
    if (columns > 2) {
        UNROLL
        for (int r = 0; r < rows; r++) store_totals(at(out, r, 0), c + r * columns, columns);
        return;
    }
    real totals[MOST_SUMS + LANES]; /* such short rows share the shuffles of one fold */
    store_totals(totals, c, rows * columns);
    UNROLL
    for (int r = 0; r < rows; r++) memcpy(at(out, r, 0), totals + r * columns, columns * sizeof(real));
}

/* Fills `columns` columns of a block from j on. A tile that overhangs an edge repeats the last row or column.
 */
INLINE void dot_tiles(const int rows, const int columns, const mlp_block *block, const mlp_gemm *p, int j) {
    const int k = p->k, height = rows == 1 ? 1 : block->rows, sums = rows * columns;
    const real *a[8], *b[8];
    UNROLL
    for (int q = 0; q < columns; q++) b[q] = at(p->b, block->column + mlp_min(j + q, block->columns - 1), 0);
    for (int i = 0; i < height; i += rows) {
        mlp_prefetch_queued(p->prefetch, mlp_min(MOST_PREFETCHES, 1 + k * sums / LANES / FMAS_PER_PREFETCH));
        vec c[MOST_SUMS];
        UNROLL
        for (int r = 0; r < rows; r++) a[r] = at(p->a, block->row + mlp_min(i + r, height - 1), 0);
        UNROLL
        for (int t = 0; t < sums; t++) c[t] = vzero();
        int step = 0;
        for (; step + LANES <= k; step += LANES) dot_step(c, rows, columns, a, b, step, LANES);
        if (step < k) dot_step(c, rows, columns, a, b, step, (unsigned)k % LANES);
        end_dot_tile(window(block->values, i, j), c, rows, columns);
    }
}

/* A function for each size of tile, since entering one for them all costs as much as a short tile. */
#define DEFINE(name, rows, columns)                                                                          \
    NOINLINE void name(const mlp_block *block, const mlp_gemm *p, int j) {                                   \
        dot_tiles(rows, columns, block, p, j);                                                               \
    }
DEFINE(dots_1, 8, 1)
DEFINE(dots_2, 2 * DOT_HEIGHT, 2)
DEFINE(dots_3, 2 * DOT_HEIGHT, 3)
DEFINE(dots_4, DOT_HEIGHT, 4)
DEFINE(dots_5, DOT_HEIGHT, 5)
DEFINE(dots_6, DOT_HEIGHT, 6)
DEFINE(row_dots_1, 1, 1)
DEFINE(row_dots_2, 1, 2)
DEFINE(row_dots_4, 1, 4)
DEFINE(row_dots_8, 1, 8)
#undef DEFINE

/* Fills up to `width` of a block's columns from j on. */
INLINE void dots(const mlp_block *block, const mlp_gemm *p, int j, int width) {
    static void (*const by_width[2][8])(const mlp_block *, const mlp_gemm *, int) = {
        {dots_1, dots_2, dots_3, dots_4, dots_5, dots_6},
        {row_dots_1, row_dots_2, row_dots_4, row_dots_4, row_dots_8, row_dots_8, row_dots_8, row_dots_8}};
    by_width[block->rows == 1][width - 1](block, p, j);
}

INLINE mlp_block block_of_dots(void *scratch, int row, int column, int rows, int columns) {
    const mlp_matrix sums = {scratch, whole_vectors(columns) + LANES}; /* see store_totals */
    return (mlp_block){sums, row, column, rows, columns, 1, 0};
}

static void gemm_by_dots(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    for (int column = 0; column < p->n; column += DOT_COLUMNS)
        for (int row = 0; row < p->m; row += DOT_ROWS) {
            const int rows = mlp_min(DOT_ROWS, p->m - row), columns = mlp_min(DOT_COLUMNS, p->n - column);
            const mlp_block block = block_of_dots(scratch, row, column, rows, columns);
            for (int j = 0, width; j < columns; j += width) {
                const int left = columns - j; /* to be cut into tiles of nearly equal width */
                width = rows == 1 ? mlp_min(left, 8) : mlp_ceil_div(left, mlp_ceil_div(left, WIDEST_DOTS));
                dots(&block, p, j, width);
            }
            apply_epilogue(e, &block);
        }
}

/* The same where each of those loops would run once. */
static void narrow_gemm_by_dots(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    const mlp_block block = block_of_dots(scratch, 0, 0, p->m, p->n);
    dots(&block, p, 0, p->n);
    apply_epilogue(e, &block);
}

INLINE mlp_gemm_kernel *dots_kernel(const mlp_gemm *p) {
    return p->m <= DOT_ROWS && p->n <= WIDEST_DOTS ? narrow_gemm_by_dots : gemm_by_dots;
}

INLINE void single_output_step(vec c[LANES], mlp_matrix a, int rows, const real *w, int p, int count) {
    const real *row = at(a, 0, p);
    UNROLL
    for (int r = 0; r < LANES; r++) {
        c[r] = vfma(vload_upto(row, count), vload(w + p), c[r]);
        if (r + 1 < rows) row += a.stride;
    }
}

INLINE vec single_output_tile(mlp_matrix a, int rows, const real *w, int k) {
    vec c[LANES] = {0};
    int p = 0;
    for (; p + LANES <= k; p += LANES) single_output_step(c, a, rows, w, p, LANES);
    if (p < k) single_output_step(c, a, rows, w, p, (unsigned)k % LANES);
    return vfold(c, LANES, false);
}

static void single_output(void *z, mlp_matrix a, int rows, int k, const void *weights, const void *bias) {
    for (int i = 0; i < rows; i += LANES) {
        const mlp_matrix group = {at(a, i, 0), a.stride};
        const vec sums = i + LANES <= rows ? single_output_tile(group, LANES, weights, k)
                                           : single_output_tile(group, rows - i, weights, k);
        vstore((real *)z + i, sums + *(const real *)bias);
    }
}
