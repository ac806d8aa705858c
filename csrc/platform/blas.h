#ifndef MLP_BLAS_H
#define MLP_BLAS_H

#include "../kernels/kernels.h"

/* Through sgemm or dgemm, followed by the epilogue. */
void mlp_blas_gemm(const mlp_kernels *kernels, const mlp_epilogue *, const mlp_gemm *, void *scratch);

#endif
