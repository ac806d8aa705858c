/* Which quantized dense ops multiply narrow numbers, and the packed copy of their weights. */
#include "dense.h"

#include <stdlib.h>
#include <string.h>

/* Below these widths, narrowing the inputs or widening the weights costs what it saves. The first also leaves
 * out every op that is stored by outputs. */
enum { LEAST_NARROWING_WIDTH = 13, LEAST_WIDENING_WIDTH = 32 };

/* For int8 this depends on the shape alone, so that every CPU rounds the same values. */
static bool is_faster(const mlp_network *net, const mlp_op *op, const mlp_narrow_kernels *kernels) {
    if (net->backend == MLP_BLAS || net->backend == MLP_NAIVE) return false;
    if (op->inputs > MLP_MOST_NARROW_INPUTS) return false;
    const int width = mlp_min(op->inputs, op->outputs);
    if (kernels->narrows_inputs) return width >= LEAST_NARROWING_WIDTH;
    return width >= LEAST_WIDENING_WIDTH && !mlp_dense_uses_blas(net, op) && mlp_is_large(net);
}

static size_t padded_bytes(int floats) { return (size_t)mlp_ceil_div(floats, 128) * 128 * sizeof(float); }

mlp_status mlp_quantize(mlp_network *net, int index, mlp_narrow_weights w) {
    mlp_op *op = &net->ops[index];
    const mlp_narrow_kernels *kernels = mlp_narrow_kernels_for(net, w.precision);
    if (!is_faster(net, op, kernels)) return MLP_OK;
    const size_t inputs = padded_bytes(op->inputs), outputs = padded_bytes(op->outputs);
    op->packed = calloc(1, sizeof *op->packed + MLP_LINE + inputs + 2 * outputs +
                               kernels->packed_bytes(op->inputs, op->outputs));
    if (!op->packed) return MLP_NO_MEMORY;
    char *const start = (char *)(((uintptr_t)(op->packed + 1) + MLP_LINE - 1) & -(uintptr_t)MLP_LINE);
    float *const input_scales = (float *)start, *const output_scales = (float *)(start + inputs);
    int32_t *const sums = (int32_t *)(start + inputs + outputs);
    char *const words = start + inputs + 2 * outputs;
    kernels->pack(words, w.values, op->inputs, op->outputs);
    if (w.precision == MLP_INT8) {
        memcpy(input_scales, w.input_scales, (size_t)op->inputs * sizeof(float));
        memcpy(output_scales, w.output_scales, (size_t)op->outputs * sizeof(float));
        for (ptrdiff_t j = 0; j < op->outputs; j++)
            for (int p = 0; p < op->inputs; p++) sums[j] += ((const int8_t *)w.values)[j * op->inputs + p];
    }
    *op->packed = (mlp_packed_weights){kernels, words, input_scales, output_scales, sums};
    net->has_packed_weights = true;
    return MLP_OK;
}
