/* d outputs / d inputs: a forward and a backward pass with one row for each pair of example and output. */
#include "row_blocks.h"

static mlp_matrix take(const mlp_pass *p, char **memory, int columns) {
    const mlp_matrix taken = {*memory, mlp_padded(columns, p->kernels->item)};
    *memory += taken.stride * p->rows * p->kernels->item;
    return taken;
}

static void write_in_user_units(const mlp_pass *p, void *out, mlp_matrix derivatives) {
    const mlp_network *net = p->net;
    const int inputs = mlp_width(net, 0), outputs = mlp_width(net, net->n_ops);
    const int64_t first = p->batch.first;
    const double *input_scale = net->input_scaling.scale, *target_scale = net->target_scaling.scale;
    if (!input_scale && !target_scale) {
        const mlp_matrix rows = {mlp_advance(p, out, first * inputs), inputs};
        p->kernels->outputs(rows, derivatives, p->rows, inputs, MLP_IDENTITY_OUT, false);
        return;
    }
    double *rows = (double *)out + first * inputs;
    p->kernels->widen(rows, derivatives, p->rows, inputs, input_scale, false, NULL);
    for (ptrdiff_t i = 0; target_scale && i < p->rows; i++)
        for (int j = 0; j < inputs; j++) rows[i * inputs + j] /= target_scale[(first + i) % outputs];
}

static int jacobian_block(const mlp_row_blocks *blocks, mlp_pass *p, char *memory) {
    const mlp_network *net = p->net;
    const int last = net->n_ops, inputs = mlp_width(net, 0), outputs = mlp_width(net, last);
    /* The gradient by the inputs may take their place, since no weight gradient needs them. */
    const mlp_matrix x = take(p, &memory, inputs);
    p->tensors[0] = (mlp_tensor){x, x};
    for (int t = 1; t <= last; t++) {
        p->tensors[t].value = take(p, &memory, mlp_width(net, t));
        p->tensors[t].gradient = take(p, &memory, mlp_width(net, t));
    }
    int64_t examples[MLP_CHUNK_ROWS];
    for (int i = 0; i < p->rows; i++) examples[i] = (p->batch.first + i) / outputs;
    p->kernels->gather(x, blocks->x, &net->input_scaling, (mlp_rows){examples, 0, p->rows},
                       (mlp_range){0, inputs});

    mlp_forward(p, last);
    const mlp_tensor logits = p->tensors[last];
    const int bad = p->kernels->find_bad_row(logits.value, p->rows, outputs);
    if (bad >= 0) return bad;
    p->kernels->outputs(logits.gradient, logits.value, p->rows, outputs, net->output, false);
    p->kernels->output_derivatives(logits.gradient, p->rows, outputs, net->output, p->batch.first);
    mlp_backward(p);
    write_in_user_units(p, blocks->request->out, x);
    return p->kernels->find_bad_row(x, p->rows, inputs);
}

mlp_status mlp_jacobian(const mlp_request *request, int64_t *bad_row, const mlp_network *net,
                        const mlp_input_matrix *x) {
    const int item = mlp_kernels_for(net->isa, net->type)->item, outputs = mlp_width(net, net->n_ops);
    ptrdiff_t width = mlp_padded(x->columns, item);
    for (int t = 1; t <= net->n_ops; t++) width += 2 * mlp_padded(mlp_width(net, t), item);
    mlp_row_blocks blocks = {.net = net,
                             .x = x,
                             .request = request,
                             .run = jacobian_block,
                             .begin = request->begin * outputs,
                             .end = request->end * outputs,
                             .row_bytes = (size_t)width * (size_t)item};
    const mlp_status status = mlp_run_row_blocks(bad_row, &blocks);
    if (status == MLP_NOT_FINITE) *bad_row /= outputs;
    return status;
}
