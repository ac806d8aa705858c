/* Prediction: the forward pass on one block of rows at a time, then the outputs that were asked for. */
#include "row_blocks.h"

#include <string.h>

static bool readable_in_place(const mlp_request *request, const mlp_network *net, const mlp_input_matrix *x) {
    return net->starts_dense && !request->rows && !net->input_scaling.scale && mlp_is_matrix_of(x, net->type);
}

static void load_inputs(const mlp_row_blocks *blocks, mlp_pass *p, char *buffer) {
    const mlp_input_matrix *x = blocks->x;
    const int64_t first = p->batch.first;
    /* The next block is most likely this worker's too. */
    if (!p->batch.list && mlp_has_contiguous_rows(x) && x->row_stride == (ptrdiff_t)x->columns * x->item &&
        first + 2 * p->rows <= blocks->end)
        mlp_queue_span(p->prefetch, x->data + (first + p->rows) * x->row_stride, p->rows * x->row_stride);

    mlp_matrix a = {buffer, mlp_padded(x->columns, p->kernels->item)};
    if (readable_in_place(blocks->request, p->net, x))
        a = mlp_rows_in_place(x, first);
    else if (mlp_multiplies_csr(p->net, x, false))
        p->csr = x;
    else
        p->kernels->gather(a, x, &p->net->input_scaling, p->batch, (mlp_range){0, x->columns});
    p->tensors[0] = (mlp_tensor){.value = a};
}

static void copy_out(const mlp_pass *p, void *array, int tensor) {
    const int columns = mlp_width(p->net, tensor);
    for (int i = 0; i < p->rows; i++)
        memcpy(mlp_advance(p, array, (p->batch.first + i) * columns),
               mlp_window(p, p->tensors[tensor].value, i, 0).data,
               (size_t)columns * (size_t)p->kernels->item);
}

/* `spare` has room for two blocks like z and one row. */
static void measure_losses(const mlp_pass *p, const mlp_request *request, mlp_matrix z, void *spare) {
    const int outputs = mlp_width(p->net, p->net->n_ops);
    const mlp_matrix targets = {spare, z.stride}, dz = mlp_window(p, targets, p->rows, 0);
    void *parameters = mlp_window(p, dz, p->rows, 0).data;
    p->kernels->targets(targets, parameters, request->objective, &p->net->target_scaling, p->batch, outputs);
    p->kernels->loss(dz, mlp_advance(p, request->losses, p->batch.first), z, targets, parameters,
                     request->objective, NULL, 1, p->rows, outputs);
}

/* Returns the first row that overflows, or -1. */
static int write_outputs(const mlp_pass *p, const mlp_request *request, mlp_matrix z) {
    const mlp_scaling *scaling = &p->net->target_scaling;
    const int outputs = mlp_width(p->net, p->net->n_ops);
    const int64_t first = p->batch.first;
    if (request->kind == MLP_LABELS) {
        p->kernels->labels((int64_t *)request->out + first, z, p->rows, outputs);
    } else if (request->kind == MLP_WIDE_OUTPUTS || (request->kind == MLP_OUTPUTS && scaling->scale)) {
        if (p->net->output != MLP_IDENTITY_OUT)
            p->kernels->outputs(z, z, p->rows, outputs, p->net->output, false);
        p->kernels->widen((double *)request->out + first * outputs, z, p->rows, outputs, scaling->scale, true,
                          scaling->offset);
        if (p->net->output == MLP_EXP_OUT) return p->kernels->find_bad_row(z, p->rows, outputs);
    } else {
        const mlp_matrix out = {mlp_advance(p, request->out, first * outputs), outputs};
        const mlp_output_function output = request->kind == MLP_LOGITS ? MLP_IDENTITY_OUT : p->net->output;
        p->kernels->outputs(out, z, p->rows, outputs, output, request->kind == MLP_LOG_OUTPUTS);
        if (output == MLP_EXP_OUT) return p->kernels->find_bad_row(out, p->rows, outputs);
    }
    return -1;
}

/* With one output, the block's logits can lie side by side and fill the vectors of every pass that follows.
 */
static bool packs_logits(const mlp_pass *p, const mlp_request *request) {
    const mlp_network *net = p->net;
    const mlp_op *last = &net->ops[net->n_ops - 1];
    return last->outputs == 1 && p->rows >= 8 && last->kind == MLP_DENSE && last->skip < 0 &&
           !(p->csr && last->source == 0) && !request->objective && request->kind != MLP_LABELS &&
           (net->backend == MLP_AUTO || net->backend == MLP_FUSED);
}

static int predict_block(const mlp_row_blocks *blocks, mlp_pass *p, char *memory) {
    const mlp_network *net = p->net;
    const mlp_request *request = blocks->request;
    const int last = net->n_ops;
    const size_t buffer_bytes = blocks->row_bytes / (size_t)net->n_buffers * (size_t)p->rows;
    if (request->dropout.on) mlp_set_dropout(p, request->dropout, 0);
    p->rows_before = p->batch.first;
    p->uses_packed_weights = true;
    load_inputs(blocks, p, memory);
    for (const mlp_op *op = net->ops; op < net->ops + last; op++)
        *mlp_result(p, op) = (mlp_tensor){
            .value = {memory + (size_t)op->buffer * buffer_bytes, mlp_padded(op->outputs, p->kernels->item)}};
    if (packs_logits(p, request)) p->tensors[last].value.stride = 1;

    for (int tensor = 1; request->hidden && tensor < last; tensor++) {
        mlp_forward(p, tensor);
        if (request->hidden[tensor]) copy_out(p, request->hidden[tensor], tensor);
    }
    mlp_forward(p, last);

    const mlp_matrix z = p->tensors[last].value;
    const int bad = p->kernels->find_bad_row(z, p->rows, mlp_width(net, last));
    if (bad >= 0) return bad;
    if (request->objective) measure_losses(p, request, z, z.data == memory ? memory + buffer_bytes : memory);
    return write_outputs(p, request, z);
}

mlp_status mlp_predict(const mlp_request *request, int64_t *bad_row, const mlp_network *net,
                       const mlp_input_matrix *x) {
    if (request->kind == MLP_JACOBIAN) return mlp_jacobian(request, bad_row, net, x);
    const int item = mlp_kernels_for(net->isa, net->type)->item;
    const bool gathers = !readable_in_place(request, net, x) && !mlp_multiplies_csr(net, x, false);
    const ptrdiff_t tensors = mlp_padded(mlp_max(net->widest, gathers ? x->columns : 0), item),
                    losses = request->objective ? 3 * mlp_padded(mlp_width(net, net->n_ops), item) : 0;
    mlp_row_blocks blocks = {.net = net,
                             .x = x,
                             .request = request,
                             .run = predict_block,
                             .begin = request->begin,
                             .end = request->end,
                             .row_bytes =
                                 (size_t)((losses > tensors ? losses : tensors) * item * net->n_buffers)};
    return mlp_run_row_blocks(bad_row, &blocks);
}
