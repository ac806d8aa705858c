#ifndef MLP_BLAS_H
#define MLP_BLAS_H

#include "../kernels/kernels.h"

/* Through sgemm or dgemm, block by block. Each block gets its epilogue while it is in cache. */
void mlp_blas_gemm(const mlp_kernels *kernels, const mlp_epilogue *, const mlp_gemm *, void *scratch);

#endif
