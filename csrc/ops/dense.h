/* The dense op's three GEMMs, on a rectangle of its weights, and its ways of spreading over workers. */
#ifndef MLP_DENSE_H
#define MLP_DENSE_H

#include "op.h"

/* The weights that connect some inputs to some outputs. */
static inline mlp_shard mlp_dense_shard(const mlp_op *op, mlp_range inputs, mlp_range outputs) {
    return op->output_major ? (mlp_shard){outputs, inputs} : (mlp_shard){inputs, outputs};
}
static inline mlp_range mlp_shard_inputs(const mlp_op *op, mlp_shard s) {
    return op->output_major ? s.columns : s.rows;
}
static inline mlp_range mlp_shard_outputs(const mlp_op *op, mlp_shard s) {
    return op->output_major ? s.rows : s.columns;
}

bool mlp_dense_uses_blas(const mlp_network *, const mlp_op *);

/* Every matrix, the epilogue's too, starts at the shard's first input or output. */
void mlp_dense_forward(const mlp_pass *, const mlp_op *, mlp_shard, const mlp_epilogue *, mlp_matrix a,
                       int rows);
void mlp_dense_backward(const mlp_pass *, const mlp_op *, mlp_shard, const mlp_epilogue *, mlp_matrix dz,
                        int rows);
void mlp_dense_gradient(const mlp_pass *, const mlp_op *, mlp_shard, const mlp_epilogue *, mlp_matrix a,
                        mlp_matrix dz, int rows);

/* dense_parallel.c. A grid may have fewer cells than there are workers; the others get empty shards. */
mlp_shard mlp_grid_shard(const mlp_op *, mlp_grid, int worker);
mlp_progress mlp_tensor_parallel_forward(const mlp_pass *, const mlp_op *);
mlp_progress mlp_tensor_parallel_backward(const mlp_pass *, const mlp_op *);
/* The forward pass on the workers that the pass lends. Returns false, undone, if it is too small for that. */
bool mlp_forward_on_lent_workers(const mlp_pass *, const mlp_op *, const mlp_epilogue *, mlp_matrix a);
/* What is saved, in bytes read, if each worker takes some outputs of all rows. It then reads only its share
 * of the weights, but the rows move between cores and the op ends with a barrier. */
double mlp_saved_by_splitting(const mlp_network *net, const mlp_op *op, int rows);

#endif
