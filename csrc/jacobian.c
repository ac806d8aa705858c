/* d outputs / d inputs: a forward and a backward pass with one row for each pair of example and output. */
#include "sweep.h"

/* A block's memory holds the inputs, then for each layer its activations and its dz. */
static mlp_matrix take(char **memory, int rows, int columns, int item) {
    const mlp_matrix taken = {*memory, mlp_padded(columns, item)};
    *memory += taken.stride * rows * item;
    return taken;
}

static mlp_matrix give_back(char **memory, int rows, int columns, int item) {
    const ptrdiff_t stride = mlp_padded(columns, item);
    *memory -= stride * rows * item;
    return (mlp_matrix){*memory, stride};
}

static void write_in_user_units(const mlp_context *c, void *out, mlp_matrix slopes, int64_t first,
                                int count) {
    const mlp_network *net = c->net;
    const int inputs = net->layers[0].inputs, outputs = net->layers[net->n_layers - 1].outputs;
    const double *input_scale = net->input_scaling.scale, *target_scale = net->target_scaling.scale;
    if (!input_scale && !target_scale) {
        const mlp_matrix rows = {mlp_advance(c, out, first * inputs), inputs};
        c->kernels->outputs(rows, slopes, count, inputs, MLP_IDENTITY_OUT, false);
        return;
    }
    double *rows = (double *)out + first * inputs;
    c->kernels->widen(rows, slopes, count, inputs, input_scale, false, NULL);
    for (ptrdiff_t i = 0; target_scale && i < count; i++)
        for (int j = 0; j < inputs; j++) rows[i * inputs + j] /= target_scale[(first + i) % outputs];
}

static int jacobian_block(const mlp_sweep *s, const mlp_context *c, char *memory, int64_t first, int count) {
    const mlp_network *net = s->net;
    const int item = c->kernels->item, inputs = s->x->columns,
              outputs = net->layers[net->n_layers - 1].outputs;
    int64_t examples[MLP_CHUNK_ROWS];
    for (int i = 0; i < count; i++) examples[i] = (first + i) / outputs;

    const mlp_matrix x = take(&memory, count, inputs, item);
    c->kernels->gather(x, s->x, &net->input_scaling, (mlp_rows){examples, 0, count}, (mlp_range){0, inputs});
    mlp_matrix a = x, dz = x;
    for (const mlp_layer *layer = net->layers; layer < net->layers + net->n_layers; layer++) {
        const mlp_matrix next = take(&memory, count, layer->outputs, item);
        dz = take(&memory, count, layer->outputs, item);
        mlp_sweep_forward(s, c, layer, next, dz.data, a, count);
        a = next;
    }
    const int bad = c->kernels->find_bad_row(a, count, outputs);
    if (bad >= 0) return bad;
    c->kernels->outputs(dz, a, count, outputs, net->output, false);
    c->kernels->output_slopes(dz, count, outputs, net->output, first);

    memory = a.data;
    for (int l = net->n_layers - 1; l >= 0; l--) {
        mlp_epilogue e = {.kind = MLP_STORE, .out = x};
        if (l > 0) {
            const mlp_matrix below = give_back(&memory, count, net->layers[l].inputs, item);
            e = mlp_differentiating(&net->layers[l - 1], below,
                                    give_back(&memory, count, net->layers[l].inputs, item), false);
        }
        mlp_backward(c, &e, mlp_whole(c, &net->layers[l]), dz, count);
        dz = e.out;
    }
    write_in_user_units(c, s->request->out, x, first, count);
    return c->kernels->find_bad_row(x, count, inputs);
}

mlp_status mlp_jacobian(const mlp_request *request, int64_t *bad_row, const mlp_network *net,
                        const mlp_table *x) {
    const int item = mlp_kernels_for(net->isa, net->type)->item,
              outputs = net->layers[net->n_layers - 1].outputs;
    ptrdiff_t width = mlp_padded(x->columns, item);
    for (int l = 0; l < net->n_layers; l++) width += 2 * mlp_padded(net->layers[l].outputs, item);
    mlp_sweep sweep = {.net = net,
                       .x = x,
                       .request = request,
                       .run = jacobian_block,
                       .begin = request->begin * outputs,
                       .end = request->end * outputs,
                       .row_bytes = (size_t)width * (size_t)item};
    const mlp_status status = mlp_run_sweep(bad_row, &sweep);
    if (status == MLP_NOT_FINITE) *bad_row /= outputs;
    return status;
}
