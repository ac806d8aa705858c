/* C = A B' as dot products along k, for a stored B' with few rows, or an A with few.
 * No lane is wasted on a narrow result and nothing is transposed. */
#pragma once
#include "epilogue.h"
#include "tiles.h"

enum { DOT_SUMS = REGISTERS == 32 ? 16 : 8, DOT_ROWS = 64, DOT_COLUMNS = 64 };

INLINE void dot_step(vec *c, const int rows, const int columns, const real *const *a, const real *const *b,
                     int p, int count) {
    UNROLL
    for (int r = 0; r < rows; r++) {
        const vec x = vload_upto(a[r] + p, count);
        UNROLL
        for (int q = 0; q < columns; q++) c[r * columns + q] = vfma(x, vload(b[q] + p), c[r * columns + q]);
    }
}

/* Fills `columns` columns of a block from j on. A tile that overhangs an edge repeats the last row or column.
 */
INLINE void dot_tiles(const int rows, const int columns, const mlp_block *block, const mlp_gemm *p, int j) {
    const int k = p->k, sums = rows * columns, group = sums < LANES ? sums : LANES;
    const real *a[8], *b[8];
    UNROLL
    for (int q = 0; q < columns; q++) b[q] = at(p->b, block->column + mlp_min(j + q, block->columns - 1), 0);
    for (int i = 0; i < block->rows; i += rows) {
        mlp_prefetch_queued(p->prefetch, mlp_min(MOST_PREFETCHES, 1 + k * sums / LANES / FMAS_PER_PREFETCH));
        vec c[DOT_SUMS];
        real totals[DOT_SUMS + LANES];
        UNROLL
        for (int r = 0; r < rows; r++) a[r] = at(p->a, block->row + mlp_min(i + r, block->rows - 1), 0);
        UNROLL
        for (int t = 0; t < sums; t++) c[t] = vzero();
        int step = 0;
        for (; step + LANES <= k; step += LANES) dot_step(c, rows, columns, a, b, step, LANES);
        if (step < k) dot_step(c, rows, columns, a, b, step, (unsigned)k % LANES);
        UNROLL
        for (int t = 0; t < sums; t += group) vstore(totals + t, vfold(c + t, group, false));
        UNROLL
        for (int r = 0; r < rows; r++) {
            real *out = at(block->values, i + r, j);
            /* GCC would copy a whole vector in pieces, and the epilogue's load of it would stall. */
            if (columns == LANES)
                vstore(out, vload(totals + r * columns));
            else
                memcpy(out, totals + r * columns, columns * sizeof(real));
        }
    }
}

NOINLINE void gemm_by_dots(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    for (int column = 0; column < p->n; column += DOT_COLUMNS)
        for (int row = 0; row < p->m; row += DOT_ROWS) {
            const int rows = mlp_min(DOT_ROWS, p->m - row), columns = mlp_min(DOT_COLUMNS, p->n - column);
            const mlp_block block = {
                {scratch, columns <= 16 ? 16 : DOT_COLUMNS}, row, column, rows, columns, 1, 0};
            int j = 0;
            if (rows == 1)
                for (; columns - j > 4; j += 8) dot_tiles(1, 8, &block, p, j);
            for (; columns - j > 2; j += 4) dot_tiles(DOT_SUMS / 4, 4, &block, p, j);
            if (columns - j == 2) dot_tiles(DOT_SUMS / 2, 2, &block, p, j);
            if (columns - j == 1) dot_tiles(8, 1, &block, p, j);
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
