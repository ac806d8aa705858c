/* The one walk over a network's ops. Prediction, Jacobians and training differ only in the pass they give it.
 */
#ifndef MLP_OP_LIST_H
#define MLP_OP_LIST_H

#include "../ops/op.h"

const mlp_op_methods *mlp_methods(const mlp_op *op);

/* Both go on from pass->position. After MLP_BARRIER, wait for the other workers and call again. */
mlp_progress mlp_forward(mlp_pass *pass, int last_tensor);
mlp_progress mlp_backward(mlp_pass *pass);

/* After mlp_forward: takes tangents from the input to the logits. */
void mlp_tangents(const mlp_pass *pass);

static inline void mlp_set_dropout(mlp_pass *pass, mlp_dropout dropout, int64_t steps_on) {
    pass->dropout = dropout.on;
    pass->dropout_key = mlp_hash(mlp_hash(~dropout.seed) + (uint64_t)(dropout.step + steps_on));
}

static inline int mlp_width(const mlp_network *net, int tensor) {
    return tensor ? net->ops[tensor - 1].outputs : net->ops[0].inputs;
}

/* Kernel scratch for any GEMM of the network on up to `rows` rows, as a whole number of cache lines. */
static inline size_t mlp_network_scratch(const mlp_network *net, int rows, bool narrow) {
    const size_t k = (size_t)mlp_max(rows, mlp_max(mlp_width(net, 0), net->widest));
    return mlp_scratch_bytes(k) + (narrow ? mlp_narrow_scratch_bytes(k) : 0);
}

#endif
