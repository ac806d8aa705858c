/* The forward pass: A = f(A W' + 1 b') layer by layer, on one block of rows at a time. */
#include "sweep.h"

#include <limits.h>
#include <string.h>

static bool readable_in_place(const mlp_request *request, const mlp_network *net, const mlp_table *x) {
    return !request->rows && x->type == net->type && !x->swapped && mlp_has_contiguous_rows(x) &&
           !net->input_scaling.scale &&
           (((uintptr_t)x->data | (uintptr_t)x->row_stride) & (uintptr_t)(x->item - 1)) == 0 &&
           x->row_stride >= (ptrdiff_t)x->columns * x->item && x->row_stride <= INT_MAX;
}

static void copy_out(const mlp_context *c, void *array, mlp_matrix block, mlp_rows rows, int columns) {
    for (int i = 0; i < rows.count; i++)
        memcpy(mlp_advance(c, array, (rows.first + i) * columns), mlp_window(c, block, i, 0).data,
               (size_t)columns * (size_t)c->kernels->item);
}

/* `spare` has room for two blocks like z and one row. */
static void measure_losses(const mlp_context *c, const mlp_request *request, mlp_matrix z, mlp_rows rows,
                           void *spare) {
    const int outputs = c->net->layers[c->net->n_layers - 1].outputs;
    const mlp_matrix targets = {spare, z.stride}, dz = mlp_window(c, targets, rows.count, 0);
    void *parameters = mlp_window(c, dz, rows.count, 0).data;
    c->kernels->targets(targets, parameters, request->objective, &c->net->target_scaling, rows, outputs);
    c->kernels->loss(dz, mlp_advance(c, request->losses, rows.first), z, targets, parameters,
                     request->objective, NULL, 1, rows.count, outputs);
}

static int answer(const mlp_context *c, const mlp_request *request, mlp_matrix z, mlp_rows rows) {
    const mlp_network *net = c->net;
    const mlp_scaling *scaling = &net->target_scaling;
    const int outputs = net->layers[net->n_layers - 1].outputs;
    if (request->answer == MLP_LABELS) {
        c->kernels->labels((int64_t *)request->out + rows.first, z, rows.count, outputs);
    } else if (request->answer == MLP_OUTPUTS && scaling->scale) {
        c->kernels->widen((double *)request->out + rows.first * outputs, z, rows.count, outputs,
                          scaling->scale, true, scaling->offset);
    } else {
        const mlp_matrix out = {mlp_advance(c, request->out, rows.first * outputs), outputs};
        const mlp_output output = request->answer == MLP_LOGITS ? MLP_IDENTITY_OUT : net->output;
        c->kernels->outputs(out, z, rows.count, outputs, output, request->answer == MLP_LOG_OUTPUTS);
        if (output == MLP_EXP_OUT) return c->kernels->find_bad_row(out, rows.count, outputs);
    }
    return -1;
}

/* With one output, the block's logits can lie side by side and fill the vectors of every pass that follows.
 */
static bool answers_as_one_row(const mlp_network *net, const mlp_request *request, int count) {
    return net->layers[net->n_layers - 1].outputs == 1 && count >= 8 && !request->objective &&
           request->answer != MLP_LABELS && (net->backend == MLP_AUTO || net->backend == MLP_FUSED);
}

static int predict_block(const mlp_sweep *s, const mlp_context *c, char *memory, int64_t first, int count) {
    const mlp_network *net = s->net;
    const mlp_request *request = s->request;
    const mlp_table *x = s->x;
    const mlp_rows rows = {request->rows ? request->rows + first : NULL, first, count};
    const int item = c->kernels->item, outputs = net->layers[net->n_layers - 1].outputs;
    const bool compressed = mlp_stays_compressed(net, x);
    /* Layers write to the two halves in turn. */
    char *const halves[2] = {memory, memory + s->row_bytes / 2 * (size_t)count};

    /* The next block is most likely this task's too. */
    if (!rows.list && mlp_has_contiguous_rows(x) && x->row_stride == (ptrdiff_t)x->columns * x->item &&
        first + 2 * count <= s->end)
        mlp_wish(c, x->data + (first + count) * x->row_stride, count * x->row_stride);

    mlp_matrix a = {halves[1], mlp_padded(x->columns, item)};
    if (readable_in_place(request, net, x))
        a = (mlp_matrix){(char *)x->data + first * x->row_stride, x->row_stride / item};
    else if (!compressed)
        c->kernels->gather(a, x, &net->input_scaling, rows, (mlp_range){0, x->columns});

    for (int l = 0; l < net->n_layers; l++) {
        const mlp_layer *layer = &net->layers[l];
        mlp_matrix next = {halves[l % 2], mlp_padded(layer->outputs, item)};
        if (l == 0 && compressed) {
            const mlp_epilogue e = mlp_activating(c, mlp_whole(c, layer), next, NULL, false);
            mlp_forward_compressed(c, &e, x, rows);
        } else if (l + 1 == net->n_layers && answers_as_one_row(net, request, count)) {
            const mlp_slice last = mlp_whole(c, layer);
            c->kernels->single_output(next.data, a, count, layer->inputs, last.weights, last.biases);
            next.stride = 1;
        } else {
            mlp_sweep_forward(s, c, layer, next, NULL, a, count);
        }
        a = next;
        if (request->hidden && l + 1 < net->n_layers)
            copy_out(c, request->hidden[l], a, rows, layer->outputs);
    }

    const int bad = c->kernels->find_bad_row(a, count, outputs);
    if (bad >= 0) return bad;
    if (request->objective) measure_losses(c, request, a, rows, halves[net->n_layers % 2]);
    return answer(c, request, a, rows);
}

mlp_status mlp_predict(const mlp_request *request, int64_t *bad_row, const mlp_network *net,
                       const mlp_table *x) {
    if (request->answer == MLP_JACOBIAN) return mlp_jacobian(request, bad_row, net, x);
    const int item = mlp_kernels_for(net->isa, net->type)->item;
    ptrdiff_t widest =
        readable_in_place(request, net, x) || mlp_stays_compressed(net, x) ? 0 : mlp_padded(x->columns, item);
    for (int l = 0; l < net->n_layers; l++) {
        const bool holds_losses = request->objective && l + 1 == net->n_layers;
        const ptrdiff_t width = mlp_padded(net->layers[l].outputs, item) * (holds_losses ? 3 : 1);
        if (width > widest) widest = width;
    }
    mlp_sweep sweep = {.net = net,
                       .x = x,
                       .request = request,
                       .run = predict_block,
                       .begin = request->begin,
                       .end = request->end,
                       .row_bytes = 2 * (size_t)widest * (size_t)item};
    return mlp_run_sweep(bad_row, &sweep);
}
