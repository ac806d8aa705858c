#include "op_list.h"

const mlp_op_methods *mlp_methods(const mlp_op *op) {
    static const mlp_op_methods *const by_kind[] = {[MLP_DENSE] = &mlp_dense};
    return by_kind[op->kind];
}

/* ---- Running it ---- */

mlp_progress mlp_forward(mlp_pass *p, int last_tensor) {
    for (; p->position < last_tensor; p->position++, p->phase = 0) {
        const mlp_op *op = &p->net->ops[p->position];
        if (mlp_methods(op)->forward(p, op) == MLP_BARRIER) {
            p->phase++;
            return MLP_BARRIER;
        }
    }
    return MLP_DONE;
}

/* Sums the worker's rows into its own gradients. Weights without one wait for the optimizer to ask. */
static void accumulate_gradients(const mlp_pass *p, const mlp_op *op) {
    const mlp_op_state *state = mlp_state(p, op);
    mlp_epilogue sink = {.kind = p->rows_before ? MLP_ADD : MLP_STORE, .out = {state->bias_gradient, 0}};
    p->kernels->sum_rows(&sink, mlp_result(p, op)->gradient, p->rows, op->outputs);
    sink.out = (mlp_matrix){state->weight_gradient, op->stride};
    if (state->weight_gradient) mlp_methods(op)->weight_gradient(p, op, &sink);
}

mlp_progress mlp_backward(mlp_pass *p) {
    for (; p->position > 0; p->position--, p->phase = 0) {
        const mlp_op *op = &p->net->ops[p->position - 1];
        if (mlp_methods(op)->backward(p, op) == MLP_BARRIER) {
            p->phase++;
            return MLP_BARRIER;
        }
        if (p->states) accumulate_gradients(p, op);
    }
    return MLP_DONE;
}

/* ---- Laying it out ---- */

/* Whether op `from`, or a later one, reads a tensor that is already in that buffer. */
static bool is_in_use(const mlp_network *net, int buffer, int from) {
    for (const mlp_op *op = net->ops + from; op < net->ops + net->n_ops; op++)
        if (op->source <= from && buffer == (op->source ? net->ops[op->source - 1].buffer : 0)) return true;
    return false;
}

void mlp_lay_out(mlp_network *net) {
    const int item = mlp_kernels_for(net->isa, net->type)->item;
    net->length = net->n_buffers = net->widest = 0;
    for (int i = 0; i < net->n_ops; i++) {
        mlp_op *op = &net->ops[i];
        const int stored_rows = mlp_methods(op)->lay_out(op, net);
        op->weights = net->length;
        op->biases = op->weights + stored_rows * op->stride;
        net->length = op->biases + mlp_padded(op->outputs, item);
        for (op->buffer = 0; is_in_use(net, op->buffer, i);) op->buffer++;
        net->n_buffers = mlp_max(net->n_buffers, op->buffer + 1);
        net->widest = mlp_max(net->widest, op->outputs);
    }
}
