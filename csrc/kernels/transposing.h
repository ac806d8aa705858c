/* Copying a B operand that is stored transposed. */
#pragma once
#include "common.h"

/* out(p, j) = stored(j, p), with zeros up to the end of the last vector of j. */
static void pack_transposed(real *out, ptrdiff_t stride, mlp_matrix stored, int depth, int columns) {
    for (int j = 0; j < columns; j += LANES)
        for (int p = 0; p < depth; p += LANES) {
            vec square[LANES];
            UNROLL
            for (int r = 0; r < LANES; r++) {
                square[r] = j + r < columns ? vload(at(stored, j + r, p)) : vzero();
                __builtin_prefetch(at(stored, j + r + LANES, p));
            }
            vtranspose(square);
            UNROLL
            for (int r = 0; r < LANES; r++) vstore(out + (p + r) * stride + j, square[r]);
        }
}
