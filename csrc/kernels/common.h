/* What every kernel file starts from. */
#ifndef MLP_KERNELS_COMMON_H
#define MLP_KERNELS_COMMON_H

#include "../simd/functions.h"
#include "../simd/words.h"
#include "kernels.h"

enum { LINE_ELEMENTS = MLP_LINE / sizeof(real) };

INLINE real *at(mlp_matrix matrix, ptrdiff_t row, ptrdiff_t column) {
    return (real *)matrix.data + row * matrix.stride + column;
}

INLINE mlp_matrix window(mlp_matrix matrix, int row, int column) {
    return (mlp_matrix){at(matrix, row, column), matrix.stride};
}

INLINE ptrdiff_t whole_vectors(int columns) { return mlp_ceil_div(columns, LANES) * LANES; }

/* For vectors of a matrix that are stored in order. A masked store is slow, so one that ends a row
 * spills onto the next, unless that would pass the matrix's end. Lanes past `count` must be zeros, in case
 * they land on padding. */
INLINE void store_in_order(real *place, vec a, int count, const real *end) {
    end - place >= LANES ? vstore(place, a) : vstore_first(place, a, mlp_min(count, LANES));
}

INLINE void prefetch_vectors(const real *start, const int vectors, const bool to_l2) {
    UNROLL
    for (int j = 0; j < vectors * LANES; j += LINE_ELEMENTS)
        if (to_l2) /* not `?:`, on which Clang 14 crashes at -O0 */
            __builtin_prefetch(start + j, 0, 2);
        else
            __builtin_prefetch(start + j);
}

#endif
