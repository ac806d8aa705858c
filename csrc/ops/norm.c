/* Layer normalisation: each row of A to f((A - mean) / deviation * gain + bias). The gains are its weights.
 */
#include "op.h"

static int lay_out(mlp_op *op, const mlp_network *net) {
    op->stride = mlp_padded(op->outputs, mlp_kernels_for(net->isa, net->type)->item);
    return 1;
}

static mlp_norm norm_of(const mlp_pass *p, const mlp_op *op) {
    return (mlp_norm){mlp_source(p, op)->value, p->rows, op->outputs, mlp_weights(p, op).data, op->epsilon};
}

static mlp_progress forward(const mlp_pass *p, const mlp_op *op) {
    const mlp_epilogue e = mlp_forward_epilogue(p, op);
    p->kernels->norm_forward(&e, norm_of(p, op));
    return MLP_DONE;
}

static void tangent(const mlp_pass *p, const mlp_op *op) {
    const mlp_epilogue e = mlp_tangent_epilogue(p, op);
    p->kernels->norm_derivative(&e, norm_of(p, op), mlp_source(p, op)->gradient, false, p->scratch);
}

static mlp_progress backward(const mlp_pass *p, const mlp_op *op) {
    const mlp_epilogue e = mlp_backward_epilogue(p, op);
    if (e.out.data)
        p->kernels->norm_derivative(&e, norm_of(p, op), mlp_result(p, op)->gradient, true, p->scratch);
    return MLP_DONE;
}

static void weight_gradient(const mlp_pass *p, const mlp_op *op, const mlp_epilogue *sink) {
    p->kernels->norm_gradient(sink, norm_of(p, op), mlp_result(p, op)->gradient, p->scratch);
}

const mlp_op_methods mlp_layer_norm = {lay_out, forward, tangent, backward, weight_gradient};
