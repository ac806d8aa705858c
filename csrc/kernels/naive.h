/* The baseline: one scalar dot product for each element of the result, over contiguous memory. */
#pragma once
#include "epilogue.h"

enum { NAIVE_SIDE = 16, NAIVE_DEPTH = 1024 };

/* Rows first.. of an operand with k along each row: as stored if it already lies that way, else a copy. */
static mlp_matrix along_k(real *copy, mlp_matrix stored, bool lies_along_k, int first, int count, int from,
                          int depth) {
    if (lies_along_k) return (mlp_matrix){at(stored, first, from), stored.stride};
    for (int p = 0; p < depth; p++)
        for (int i = 0; i < count; i++) copy[i * depth + p] = *at(stored, from + p, first + i);
    return (mlp_matrix){copy, depth};
}

static void gemm_naive(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    real *const c = scratch, *const a_copy = c + NAIVE_SIDE * NAIVE_SIDE;
    real *const b_copy = a_copy + NAIVE_SIDE * NAIVE_DEPTH;
    for (int row = 0; row < p->m; row += NAIVE_SIDE)
        for (int column = 0; column < p->n; column += NAIVE_SIDE) {
            const int rows = mlp_min(NAIVE_SIDE, p->m - row), columns = mlp_min(NAIVE_SIDE, p->n - column);
            memset(c, 0, (size_t)rows * NAIVE_SIDE * sizeof(real));
            for (int from = 0; from < p->k; from += NAIVE_DEPTH) {
                const int depth = mlp_min(NAIVE_DEPTH, p->k - from);
                const mlp_matrix a = along_k(a_copy, p->a, !p->a_transposed, row, rows, from, depth);
                const mlp_matrix b = along_k(b_copy, p->b, p->b_transposed, column, columns, from, depth);
                for (int i = 0; i < rows; i++)
                    for (int j = 0; j < columns; j++) {
                        real sum = 0;
                        for (int step = 0; step < depth; step++) sum += *at(a, i, step) * *at(b, j, step);
                        c[i * NAIVE_SIDE + j] += sum;
                    }
            }
            apply_epilogue(e, &(mlp_block){{c, NAIVE_SIDE}, row, column, rows, columns, 1, 0});
        }
}
