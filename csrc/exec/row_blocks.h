/* Sharing the rows of a read-only job between workers, in blocks that pass through all ops in cache. */
#ifndef MLP_ROW_BLOCKS_H
#define MLP_ROW_BLOCKS_H

#include "op_list.h"

#include <stdatomic.h>

typedef struct mlp_row_blocks mlp_row_blocks;

/* Handles pass->batch. It places the pass's tensors in `memory`, and may queue one prefetch. Returns the
 * first bad row of the block, or -1. */
typedef int mlp_block_function(const mlp_row_blocks *, mlp_pass *pass, char *memory);

struct mlp_row_blocks {
    /* Set by the caller. */
    const mlp_network *net;
    const mlp_input_matrix *x;
    const mlp_request *request;
    mlp_block_function *run;
    int64_t begin, end;
    size_t row_bytes; /* of a block's memory */
    /* Set by mlp_run_row_blocks. */
    int block_rows, workers;
    bool is_brief;
    bool splits_ops; /* few rows and large ops: one block, and each worker computes some of the outputs */
    char *memory;
    size_t scratch_bytes, tensor_bytes, worker_bytes;
    _Alignas(128) _Atomic int64_t next_row, bad_row;
};

mlp_status mlp_run_row_blocks(int64_t *bad_row, mlp_row_blocks *blocks);
/* mlp_predict for MLP_JACOBIAN. */
mlp_status mlp_jacobian(const mlp_request *request, int64_t *bad_row, const mlp_network *net,
                        const mlp_input_matrix *x);

#endif
