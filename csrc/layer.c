#include "layer.h"
#include "blas.h"

/* Own kernels lead OpenBLAS wherever they are tuned. The portable ones are not, so large layers go to BLAS.
 */
static bool layer_uses_blas(const mlp_network *net, const mlp_layer *layer) {
    const bool large = layer->inputs >= 32 && layer->outputs >= 32;
    return net->backend == MLP_BLAS || (net->backend == MLP_AUTO && net->isa == MLP_PORTABLE && large);
}

bool mlp_uses_blas(const mlp_network *net) {
    for (int l = 0; l < net->n_layers; l++)
        if (layer_uses_blas(net, &net->layers[l])) return true;
    return false;
}

static void multiply(const mlp_context *c, const mlp_epilogue *e, const mlp_layer *layer, mlp_product *p) {
    if (p->m == 0 || p->n == 0) return;
    p->wishes = c->wishes;
    if (c->net->backend == MLP_NAIVE)
        c->kernels->multiply_naive(e, p, c->scratch);
    else if (layer_uses_blas(c->net, layer))
        mlp_blas_multiply(c->kernels, e, p, c->scratch);
    else
        c->kernels->multiply(e, p, c->scratch);
}

static mlp_matrix weights_of(const mlp_context *c, mlp_slice s) {
    return (mlp_matrix){mlp_advance(c, s.weights, mlp_slice_start(s)), s.layer->stride};
}

/* Z (rows, outputs) = A W' */
void mlp_forward(const mlp_context *c, const mlp_epilogue *e, mlp_slice s, mlp_matrix a, int rows) {
    multiply(c, e, s.layer,
             &(mlp_product){.m = rows,
                            .n = mlp_length(s.outputs),
                            .k = mlp_length(s.inputs),
                            .a = a,
                            .b = weights_of(c, s),
                            .b_transposed = s.layer->output_major});
}

/* dA (rows, inputs) = dZ W */
void mlp_backward(const mlp_context *c, const mlp_epilogue *e, mlp_slice s, mlp_matrix dz, int rows) {
    multiply(c, e, s.layer,
             &(mlp_product){.m = rows,
                            .n = mlp_length(s.inputs),
                            .k = mlp_length(s.outputs),
                            .a = dz,
                            .b = weights_of(c, s),
                            .b_transposed = !s.layer->output_major});
}

/* dW (outputs, inputs) = dZ' A, or its transpose A' dZ if that is how the weights are stored */
void mlp_weight_gradient(const mlp_context *c, const mlp_epilogue *e, mlp_slice s, mlp_matrix a,
                         mlp_matrix dz, int rows) {
    const bool by_output = s.layer->output_major;

    multiply(c, e, s.layer,
             &(mlp_product){.m = mlp_stored_rows(s),
                            .n = mlp_stored_columns(s),
                            .k = rows,
                            .a = by_output ? dz : a,
                            .b = by_output ? a : dz,
                            .a_transposed = true});
}

bool mlp_stays_compressed(const mlp_network *net, const mlp_table *x) {
    if (!x->row_starts || (net->input_scaling.scale && !net->input_scaling.keeps_zeros)) return false;
    const double entries = (double)(x->wide_indices ? ((const int64_t *)x->row_starts)[x->rows]
                                                    : ((const int32_t *)x->row_starts)[x->rows]);
    return entries * 50 < (double)x->rows * x->columns;
}

void mlp_forward_compressed(const mlp_context *c, const mlp_epilogue *e, const mlp_table *x, mlp_rows rows) {
    const mlp_layer *layer = c->net->layers;
    c->kernels->csr_forward(e->out, x, &c->net->input_scaling, rows, layer, mlp_whole(c, layer).weights);
    c->kernels->finish(e, &(mlp_block){e->out, 0, 0, rows.count, layer->outputs, 1, 0});
}

/* Without dropout, ReLU and the identity need no stored derivative. */
static mlp_finish pick(const mlp_layer *layer, bool drops, mlp_finish relu, mlp_finish identity,
                       mlp_finish other) {
    if (drops && layer->dropout > 0) return other;
    return layer->activation == MLP_RELU ? relu : layer->activation == MLP_IDENTITY ? identity : other;
}

mlp_epilogue mlp_activating(const mlp_context *c, mlp_slice s, mlp_matrix a, void *slopes, bool drops) {
    const mlp_layer *layer = s.layer;
    const int column = s.outputs.begin;
    return (mlp_epilogue){.kind = pick(layer, drops, MLP_BIAS_RELU, MLP_BIAS, MLP_ACTIVATE),
                          .out = mlp_window(c, a, 0, column),
                          .first = mlp_advance(c, slopes, column),
                          .bias = mlp_advance(c, s.biases, column),
                          .layer = layer,
                          .drops = drops && layer->dropout > 0};
}

mlp_epilogue mlp_differentiating(const mlp_layer *layer, mlp_matrix dz, mlp_matrix a, bool drops) {
    return (mlp_epilogue){
        .kind = pick(layer, drops, MLP_GATE, MLP_STORE, MLP_MULTIPLY), .out = dz, .first = a.data};
}
