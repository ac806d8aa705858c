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
    const int k = p->k, sums = rows * columns;
    const real *a[8], *b[8];
    UNROLL
    for (int q = 0; q < columns; q++) b[q] = at(p->b, block->column + mlp_min(j + q, block->columns - 1), 0);
    for (int i = 0; i < block->rows; i += rows) {
        mlp_prefetch_queued(p->prefetch, mlp_min(MOST_PREFETCHES, 1 + k * sums / LANES / FMAS_PER_PREFETCH));
        vec c[MOST_SUMS];
        UNROLL
        for (int r = 0; r < rows; r++) a[r] = at(p->a, block->row + mlp_min(i + r, block->rows - 1), 0);
        UNROLL
        for (int t = 0; t < sums; t++) c[t] = vzero();
        int step = 0;
        for (; step + LANES <= k; step += LANES) dot_step(c, rows, columns, a, b, step, LANES);
        if (step < k) dot_step(c, rows, columns, a, b, step, (unsigned)k % LANES);
        end_dot_tile(window(block->values, i, j), c, rows, columns);
    }
}

NOINLINE void gemm_by_dots(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    for (int column = 0; column < p->n; column += DOT_COLUMNS)
        for (int row = 0; row < p->m; row += DOT_ROWS) {
            const int rows = mlp_min(DOT_ROWS, p->m - row), columns = mlp_min(DOT_COLUMNS, p->n - column);
            const mlp_matrix sums = {scratch, whole_vectors(columns) + LANES}; /* see store_totals */
            const mlp_block block = {sums, row, column, rows, columns, 1, 0};
            for (int j = 0, width; j < columns; j += width) {
                const int left = columns - j; /* to be cut into tiles of nearly equal width */
                width = rows == 1 ? 8 : mlp_ceil_div(left, mlp_ceil_div(left, WIDEST_DOTS));
                switch (width) {
                case 1: dot_tiles(8, 1, &block, p, j); break;
                case 2: dot_tiles(2 * DOT_HEIGHT, 2, &block, p, j); break;
                case 3: dot_tiles(2 * DOT_HEIGHT, 3, &block, p, j); break;
                case 4: dot_tiles(DOT_HEIGHT, 4, &block, p, j); break;
                case 5: dot_tiles(DOT_HEIGHT, 5, &block, p, j); break;
                case 6: dot_tiles(DOT_HEIGHT, 6, &block, p, j); break;
                case 8: dot_tiles(1, 8, &block, p, j);
                }
            }
            apply_epilogue(e, &block);
        }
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
