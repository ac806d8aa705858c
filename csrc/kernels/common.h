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

#endif
