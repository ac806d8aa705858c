/* One layer's three products, for the drivers that predict and train. */
#ifndef MLP_LAYER_H
#define MLP_LAYER_H

#include "kernels.h"

/* Layers are split between threads at multiples of this, which is a whole number of lines. */
enum { MLP_GRANULE = 16 };

/* What one thread computes with. */
typedef struct {
    const mlp_network *net;
    const mlp_kernels *kernels;
    void *scratch; /* mlp_network_scratch bytes */
    mlp_wishes *wishes;
} mlp_context;

/* A rectangle of one layer's weights. */
typedef struct {
    const mlp_layer *layer;
    mlp_range inputs, outputs;
    const void *weights, *biases; /* the whole layer's: the network's own, or a copy */
} mlp_slice;

static inline int mlp_length(mlp_range range) { return range.end - range.begin; }

/* Part `part` of [0, count), cut evenly at multiples of `granule`. */
static inline mlp_range mlp_share(int count, int granule, int part, int parts) {
    const int64_t granules = mlp_ceil_div(count, granule);
    return (mlp_range){mlp_min(count, (int)(granules * part / parts) * granule),
                       mlp_min(count, (int)(granules * (part + 1) / parts) * granule)};
}

/* NULL stays NULL. */
static inline void *mlp_advance(const mlp_context *c, const void *data, ptrdiff_t elements) {
    return data ? (char *)data + elements * c->kernels->item : NULL;
}

static inline mlp_matrix mlp_window(const mlp_context *c, mlp_matrix matrix, ptrdiff_t row, int column) {
    return (mlp_matrix){mlp_advance(c, matrix.data, row * matrix.stride + column), matrix.stride};
}

static inline mlp_slice mlp_whole(const mlp_context *c, const mlp_layer *layer) {
    return (mlp_slice){layer,
                       {0, layer->inputs},
                       {0, layer->outputs},
                       mlp_advance(c, c->net->parameters, layer->weights),
                       mlp_advance(c, c->net->parameters, layer->biases)};
}

/* Queues memory for prefetching. The queue must have room. */
static inline void mlp_wish(const mlp_context *c, const void *begin, ptrdiff_t bytes) {
    *c->wishes->end++ =
        (mlp_span){(const char *)((uintptr_t)begin & -(uintptr_t)MLP_LINE), (const char *)begin + bytes};
}

/* A slice's shape as it is stored. */
static inline int mlp_stored_rows(mlp_slice s) {
    return mlp_length(s.layer->output_major ? s.outputs : s.inputs);
}
static inline int mlp_stored_columns(mlp_slice s) {
    return mlp_length(s.layer->output_major ? s.inputs : s.outputs);
}

/* Where a slice starts among its layer's stored weights. */
static inline ptrdiff_t mlp_slice_start(mlp_slice s) {
    return s.layer->output_major ? s.outputs.begin * s.layer->stride + s.inputs.begin
                                 : s.inputs.begin * s.layer->stride + s.outputs.begin;
}

/* The row stride of a padded matrix. */
ptrdiff_t mlp_padded(int columns, int item);
/* Kernel scratch for any product of the network on up to `rows` rows, as a whole number of lines. */
size_t mlp_network_scratch(const mlp_network *net, int rows);

/* Every matrix, the epilogue's too, starts at the slice's first input or output. */
void mlp_forward(const mlp_context *, const mlp_epilogue *, mlp_slice, mlp_matrix a, int rows);
void mlp_backward(const mlp_context *, const mlp_epilogue *, mlp_slice, mlp_matrix dz, int rows);
void mlp_weight_gradient(const mlp_context *, const mlp_epilogue *, mlp_slice, mlp_matrix a, mlp_matrix dz,
                         int rows);
/* The whole first layer, on compressed rows. */
void mlp_forward_compressed(const mlp_context *, const mlp_epilogue *, const mlp_table *x, mlp_rows rows);

/* The epilogue of mlp_forward. `slopes`, if not NULL, is where the layer's dz will go; it keeps the
 * derivatives until then. */
mlp_epilogue mlp_activating(const mlp_context *, mlp_slice, mlp_matrix a, void *slopes, bool drops);
/* The epilogue of the next layer's mlp_backward, which makes this layer's dz. */
mlp_epilogue mlp_differentiating(const mlp_layer *, mlp_matrix dz, mlp_matrix a, bool drops);

#endif
