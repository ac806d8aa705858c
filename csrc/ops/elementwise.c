/* A to f(A * factor + offset), with constants that are not trained. It is also the op for an activation,
 * dropout or a residual sum that no other op can take as its epilogue. */
#include "op.h"

static void scale(const mlp_pass *p, const mlp_op *op, const mlp_epilogue *e, mlp_matrix in) {
    if (op->factor)
        p->kernels->scale_columns(e, in, op->factor, p->rows, op->outputs, p->scratch);
    else
        mlp_emit(p, e, in, op->outputs);
}

static mlp_progress forward(const mlp_pass *p, const mlp_op *op) {
    mlp_epilogue e = mlp_forward_epilogue(p, op);
    e.bias = op->offset;
    scale(p, op, &e, mlp_source(p, op)->value);
    return MLP_DONE;
}

static void tangent(const mlp_pass *p, const mlp_op *op) {
    const mlp_epilogue e = mlp_tangent_epilogue(p, op);
    scale(p, op, &e, mlp_source(p, op)->gradient);
}

static mlp_progress backward(const mlp_pass *p, const mlp_op *op) {
    const mlp_epilogue e = mlp_backward_epilogue(p, op);
    if (e.out.data) scale(p, op, &e, mlp_result(p, op)->gradient);
    return MLP_DONE;
}

const mlp_op_methods mlp_elementwise = {.forward = forward, .tangent = tangent, .backward = backward};
