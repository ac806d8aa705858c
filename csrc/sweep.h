/* Sharing the rows of a read-only job between threads, in blocks that pass through all layers in cache. */
#ifndef MLP_SWEEP_H
#define MLP_SWEEP_H

#include "layer.h"

#include <stdatomic.h>

typedef struct mlp_sweep mlp_sweep;

/* Handles rows [first, first + count) with `memory` to itself and room for one wish. Returns the first bad
 * one of them, or -1. */
typedef int mlp_block_function(const mlp_sweep *, const mlp_context *, char *memory, int64_t first,
                               int count);

struct mlp_sweep {
    /* Set by the caller. */
    const mlp_network *net;
    const mlp_table *x;
    const mlp_request *request;
    mlp_block_function *run;
    int64_t begin, end;
    size_t row_bytes; /* of a block's memory */
    /* Set by mlp_run_sweep. */
    int block_rows;
    int tasks;
    bool is_brief;
    bool splits_layers; /* few rows and large layers: one block, and each task takes some of the outputs */
    char *memory;
    size_t scratch_bytes, task_bytes;
    _Alignas(128) _Atomic int64_t next_row, bad_row;
};

mlp_status mlp_run_sweep(int64_t *bad_row, mlp_sweep *sweep);
/* mlp_predict for MLP_JACOBIAN. */
mlp_status mlp_jacobian(const mlp_request *request, int64_t *bad_row, const mlp_network *net,
                        const mlp_table *x);

/* a = f(A W' + b) for a block, on all of the sweep's tasks if it splits layers. */
void mlp_sweep_forward(const mlp_sweep *, const mlp_context *, const mlp_layer *, mlp_matrix a, void *slopes,
                       mlp_matrix inputs, int rows);

#endif
