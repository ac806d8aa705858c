#include "op_list.h"

const mlp_op_methods *mlp_methods(const mlp_op *op) {
    static const mlp_op_methods *const by_kind[] = {[MLP_DENSE] = &mlp_dense,
                                                    [MLP_NORM] = &mlp_layer_norm,
                                                    [MLP_ELEMENTWISE] = &mlp_elementwise,
                                                    [MLP_CONCAT] = &mlp_concat};
    return by_kind[op->kind];
}

/* ---- Running it ---- */

static bool adds_skip(const mlp_op *op) { return op->skip >= 0 && op->kind != MLP_CONCAT; }

static void add(const mlp_pass *p, const mlp_op *op, mlp_matrix to, mlp_matrix skipped) {
    mlp_emit(p, &(mlp_epilogue){.kind = MLP_ADD, .out = to}, skipped, op->outputs);
}

mlp_progress mlp_forward(mlp_pass *p, int last_tensor) {
    for (; p->position < last_tensor; p->position++, p->phase = 0) {
        const mlp_op *op = &p->net->ops[p->position];
        if (mlp_methods(op)->forward(p, op) == MLP_BARRIER) {
            p->phase++;
            return MLP_BARRIER;
        }
        if (adds_skip(op)) add(p, op, mlp_result(p, op)->value, p->tensors[op->skip].value);
    }
    return MLP_DONE;
}

void mlp_tangents(const mlp_pass *p) {
    for (const mlp_op *op = p->net->ops; op < p->net->ops + p->net->n_ops; op++) {
        mlp_methods(op)->tangent(p, op);
        if (adds_skip(op)) add(p, op, mlp_result(p, op)->gradient, p->tensors[op->skip].gradient);
    }
}

/* The skipped tensor's columns are the op's last ones: all of them in a sum, and some in a concat. */
static void back_to_skip(const mlp_pass *p, const mlp_op *op) {
    const mlp_epilogue e = mlp_through_activation(p, op->skip, op->adds_to_skip);
    const int width = mlp_width(p->net, op->skip);
    if (e.out.data)
        mlp_emit(p, &e, mlp_window(p, mlp_result(p, op)->gradient, 0, op->outputs - width), width);
}

/* Sums the worker's rows into its own gradients. Weights without one wait for the optimizer to ask. */
static void accumulate_gradients(const mlp_pass *p, const mlp_op *op) {
    const mlp_op_state *state = mlp_state(p, op);
    mlp_epilogue sink = {.kind = p->rows_before ? MLP_ADD : MLP_STORE, .out = {state->bias_gradient, 0}};
    p->kernels->sum_rows(&sink, &(mlp_block){mlp_result(p, op)->gradient, 0, 0, p->rows, op->outputs, 1, 0});
    sink.out = (mlp_matrix){state->weight_gradient, op->stride};
    if (state->weight_gradient) mlp_methods(op)->weight_gradient(p, op, &sink);
}

mlp_progress mlp_backward(mlp_pass *p) {
    for (; p->position > 0; p->position--, p->phase = 0) {
        const mlp_op *op = &p->net->ops[p->position - 1];
        if (op->skip >= 0 && p->phase == 0) back_to_skip(p, op);
        if (mlp_methods(op)->backward(p, op) == MLP_BARRIER) {
            p->phase++;
            return MLP_BARRIER;
        }
        if (p->states && op->has_parameters) accumulate_gradients(p, op);
    }
    return MLP_DONE;
}

/* ---- Laying it out ---- */

static bool reads(const mlp_op *op, int tensor) { return op->source == tensor || op->skip == tensor; }

static bool is_read_from(const mlp_network *net, int tensor, int from) {
    for (const mlp_op *op = net->ops + from; op < net->ops + net->n_ops; op++)
        if (reads(op, tensor)) return true;
    return false;
}

/* Whether op `from`, or a later one, reads a tensor that is already in that buffer. */
static bool is_in_use(const mlp_network *net, int buffer, int from) {
    int tensor = from;
    while (tensor >= 0 && buffer != (tensor ? net->ops[tensor - 1].buffer : 0)) tensor--;
    return tensor >= 0 && is_read_from(net, tensor, from);
}

void mlp_lay_out(mlp_network *net) {
    const int item = mlp_kernels_for(net->isa, net->type)->item;
    net->length = net->n_buffers = net->widest = 0;
    for (int i = 0; i < net->n_ops; i++) {
        mlp_op *op = &net->ops[i];
        op->has_parameters = mlp_methods(op)->lay_out != NULL;
        op->weights = op->biases = net->length;
        if (op->has_parameters) {
            const int stored_rows = mlp_methods(op)->lay_out(op, net);
            op->biases += stored_rows * op->stride;
            net->length = op->biases + mlp_padded(op->outputs, item);
        }
        for (op->buffer = 0; is_in_use(net, op->buffer, i);) op->buffer++;
        net->n_buffers = mlp_max(net->n_buffers, op->buffer + 1);
        net->widest = mlp_max(net->widest, op->outputs);
        op->adds_to_skip = op->skip >= 0 && is_read_from(net, op->skip, i + 1);
        op->adds_to_source = op->skip == op->source || is_read_from(net, op->source, i + 1);
    }
    net->starts_dense = net->ops[0].kind == MLP_DENSE && !net->ops[0].adds_to_source;
}
