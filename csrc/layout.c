/* Where things lie in memory. */
#include "layer.h"

ptrdiff_t mlp_padded(int columns, int item) {
    const ptrdiff_t lines = ((ptrdiff_t)columns * item + MLP_LINE - 1) / MLP_LINE;
    /* Rows a large power of two apart would crowd into a few sets of the cache. */
    return (lines + (lines % 8 == 0)) * (item == 4 ? MLP_LINE / 4 : MLP_LINE / 8);
}

void mlp_lay_out(mlp_network *net) {
    const int item = net->type == MLP_F32 ? 4 : 8;
    net->length = 0;
    for (mlp_layer *layer = net->layers; layer < net->layers + net->n_layers; layer++) {
        /* Vectors run along stored rows, so a narrow layer is stored with its inputs along them. */
        const bool narrow =
            layer->outputs == 1 || (layer->outputs <= 12 && layer->inputs >= 4 * layer->outputs);
        layer->output_major = narrow || net->backend == MLP_NAIVE;
        layer->stride = mlp_padded(layer->output_major ? layer->inputs : layer->outputs, item);
        layer->weights = net->length;
        layer->biases =
            layer->weights + layer->stride * (layer->output_major ? layer->outputs : layer->inputs);
        net->length = layer->biases + mlp_padded(layer->outputs, item);
    }
}

size_t mlp_network_scratch(const mlp_network *net, int rows) {
    int longest = mlp_max(rows, net->layers[0].inputs);
    for (int l = 0; l < net->n_layers; l++) longest = mlp_max(longest, net->layers[l].outputs);
    return mlp_scratch_bytes((size_t)longest);
}
