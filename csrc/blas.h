#ifndef MLP_BLAS_H
#define MLP_BLAS_H

#include "kernels.h"

/* The product through sgemm or dgemm, block by block, each finished while it is in cache. */
void mlp_blas_multiply(const mlp_kernels *kernels, const mlp_epilogue *, const mlp_product *, void *scratch);

#endif
