/* The source's columns, then those of the skipped tensor. */
#include "op.h"

#include <string.h>

static void join(const mlp_pass *p, const mlp_op *op, mlp_matrix out, mlp_matrix left, mlp_matrix right) {
    const size_t item = (size_t)p->kernels->item;
    for (int i = 0; i < p->rows; i++) {
        memcpy(mlp_window(p, out, i, 0).data, mlp_window(p, left, i, 0).data, (size_t)op->inputs * item);
        memcpy(mlp_window(p, out, i, op->inputs).data, mlp_window(p, right, i, 0).data,
               (size_t)(op->outputs - op->inputs) * item);
        memset(mlp_window(p, out, i, op->outputs).data, 0, (size_t)(out.stride - op->outputs) * item);
    }
}

static mlp_progress forward(const mlp_pass *p, const mlp_op *op) {
    join(p, op, mlp_result(p, op)->value, mlp_source(p, op)->value, p->tensors[op->skip].value);
    return MLP_DONE;
}

static void tangent(const mlp_pass *p, const mlp_op *op) {
    join(p, op, mlp_result(p, op)->gradient, mlp_source(p, op)->gradient, p->tensors[op->skip].gradient);
}

/* The walk has already sent the skipped tensor its columns. */
static mlp_progress backward(const mlp_pass *p, const mlp_op *op) {
    const mlp_epilogue e = mlp_backward_epilogue(p, op);
    if (e.out.data) mlp_emit(p, &e, mlp_result(p, op)->gradient, op->inputs);
    return MLP_DONE;
}

const mlp_op_methods mlp_concat = {.forward = forward, .tangent = tangent, .backward = backward};
