/* What a kind of op provides, and what it is given to work on. */
#ifndef MLP_OP_H
#define MLP_OP_H

#include "../kernels/kernels.h"

/* A worker's rows of one tensor. */
typedef struct {
    mlp_matrix value;
    /* By the values before the activation. Until the backward pass it holds the activation's derivatives.
     * Without data, no gradient is wanted. */
    mlp_matrix gradient;
} mlp_tensor;

/* A rectangle of an op's weights, as they are stored. */
typedef struct {
    mlp_range rows, columns;
} mlp_shard;

/* How many ways workers split an op's weights. */
typedef struct {
    int input_parts, output_parts;
} mlp_grid;

/* What one worker holds for one op in training. */
typedef struct {
    const void *weights, *biases; /* that it computes with: the network's own, or its copy of them */
    /* Its sums, laid out like the op's parameters. Without one for the weights, the optimizer is the sink. */
    void *weight_gradient, *bias_gradient;
    int weight_gradients;        /* how many workers' sums the optimizer adds up */
    mlp_sparse_gradient *sparse; /* unless NULL, it takes the place of weight_gradient */
    mlp_shard shard;             /* the weights that it updates */
    bool updates_biases;
    /* For a tensor-parallel op, all rows of the shard's columns. `sums` carries the shard's part of Z to the
     * workers that own the rows, and dZ back; `backward_sums` carries its part of dA. */
    mlp_grid grid;
    mlp_matrix inputs, sums, backward_sums;
} mlp_op_state;

/* One worker's way through the op list, with some rows. */
typedef struct {
    const mlp_network *net;
    const mlp_kernels *kernels;
    bool uses_packed_weights;           /* of quantized ops; derivatives never do */
    const mlp_narrow_kernels *bfloat16; /* unless NULL, for the GEMMs that gain from it */
    void *scratch;
    mlp_prefetch_queue *prefetch;
    mlp_tensor *tensors;
    mlp_op_state *states;        /* one for each op; NULL where no parameter gradient is wanted */
    const mlp_input_matrix *csr; /* unless NULL, it stands for tensor 0 */
    mlp_rows batch;              /* the input rows of all workers together */
    int first, rows;             /* this worker's among them */
    int64_t rows_before;         /* in earlier micro-batches, whose gradients this one adds to */
    bool dropout;
    uint64_t dropout_key;
    /* Each worker's memory lies `worker_bytes` after that of the one before, and is laid out alike. */
    int worker, workers;
    size_t worker_bytes;
    bool lends_workers; /* the others are idle, and an op may share its work with them */
    int position;       /* the tensor that the pass has reached */
    int phase;          /* barriers passed within the present op */
} mlp_pass;

/* An op that needs what other workers compute returns MLP_BARRIER, and is called again in the next phase. */
typedef enum { MLP_DONE, MLP_BARRIER } mlp_progress;

typedef struct {
    /* Sets output_major and stride, and returns the number of stored rows of weights. An op without
     * parameters has neither this nor weight_gradient. */
    int (*lay_out)(mlp_op *, const mlp_network *);
    /* From the source's value to its own. */
    mlp_progress (*forward)(const mlp_pass *, const mlp_op *);
    /* From the source's tangent to its own. Tangents are kept where gradients would be. */
    void (*tangent)(const mlp_pass *, const mlp_op *);
    /* From its own gradient to the source's. */
    mlp_progress (*backward)(const mlp_pass *, const mlp_op *);
    /* Hands the weights' gradient to a sink, which stores it or applies the optimizer. */
    void (*weight_gradient)(const mlp_pass *, const mlp_op *, const mlp_epilogue *sink);
} mlp_op_methods;

extern const mlp_op_methods mlp_dense, mlp_layer_norm, mlp_elementwise, mlp_concat;

/* ---- An op's tensors and parameters ---- */

static inline int mlp_index(const mlp_pass *p, const mlp_op *op) { return (int)(op - p->net->ops); }
static inline mlp_tensor *mlp_source(const mlp_pass *p, const mlp_op *op) { return &p->tensors[op->source]; }
static inline mlp_tensor *mlp_result(const mlp_pass *p, const mlp_op *op) {
    return &p->tensors[mlp_index(p, op) + 1];
}
static inline mlp_op_state *mlp_state(const mlp_pass *p, const mlp_op *op) {
    return &p->states[mlp_index(p, op)];
}

/* NULL stays NULL. */
static inline void *mlp_advance(const mlp_pass *p, const void *data, ptrdiff_t elements) {
    return data ? (char *)data + elements * p->kernels->item : NULL;
}

static inline mlp_matrix mlp_window(const mlp_pass *p, mlp_matrix matrix, ptrdiff_t row, int column) {
    return (mlp_matrix){mlp_advance(p, matrix.data, row * matrix.stride + column), matrix.stride};
}

static inline mlp_matrix mlp_weights(const mlp_pass *p, const mlp_op *op) {
    const void *data =
        p->states ? mlp_state(p, op)->weights : mlp_advance(p, p->net->parameters, op->weights);
    return (mlp_matrix){(void *)data, op->stride};
}

static inline const void *mlp_biases(const mlp_pass *p, const mlp_op *op) {
    return p->states ? mlp_state(p, op)->biases : mlp_advance(p, p->net->parameters, op->biases);
}

static inline int mlp_stored_rows(const mlp_op *op) {
    return op->has_parameters ? (int)((op->biases - op->weights) / op->stride) : 0;
}

static inline ptrdiff_t mlp_shard_start(const mlp_op *op, mlp_shard shard) {
    return shard.rows.begin * op->stride + shard.columns.begin;
}

/* ---- Epilogues that join one op to the next ---- */

/* Without dropout, ReLU and the identity need no stored derivative. */
static inline mlp_epilogue_kind mlp_epilogue_for(const mlp_pass *p, const mlp_op *op, mlp_epilogue_kind relu,
                                                 mlp_epilogue_kind identity, mlp_epilogue_kind other) {
    if (p->dropout && op->dropout > 0) return other;
    return op->activation == MLP_RELU ? relu : op->activation == MLP_IDENTITY ? identity : other;
}

/* Adds the bias, applies the activation and dropout, and writes the op's tensor. */
static inline mlp_epilogue mlp_forward_epilogue(const mlp_pass *p, const mlp_op *op) {
    const bool drops = p->dropout && op->dropout > 0;
    const uint64_t key = drops ? mlp_hash(p->dropout_key + (uint64_t)mlp_index(p, op)) : 0;
    return (mlp_epilogue){.kind = mlp_epilogue_for(p, op, MLP_BIAS_RELU, MLP_BIAS, MLP_ACTIVATE),
                          .out = mlp_result(p, op)->value,
                          .first = mlp_result(p, op)->gradient.data,
                          .bias = mlp_biases(p, op),
                          .op = op,
                          .drops = drops,
                          .dropout_key = key + (uint64_t)(p->rows_before + p->first)};
}

/* Multiplies by the derivative of a tensor's activation, and writes the tensor's gradient. */
static inline mlp_epilogue mlp_through_activation(const mlp_pass *p, int tensor, bool adds) {
    mlp_epilogue e = {.kind = adds ? MLP_ADD : MLP_STORE,
                      .out = p->tensors[tensor].gradient,
                      .first = p->tensors[tensor].value.data};
    if (tensor) e.kind = mlp_epilogue_for(p, &p->net->ops[tensor - 1], MLP_GATE, e.kind, MLP_MULTIPLY);
    return e;
}

static inline mlp_epilogue mlp_backward_epilogue(const mlp_pass *p, const mlp_op *op) {
    return mlp_through_activation(p, op->source, op->adds_to_source);
}

static inline mlp_epilogue mlp_tangent_epilogue(const mlp_pass *p, const mlp_op *op) {
    return mlp_through_activation(p, mlp_index(p, op) + 1, false);
}

/* Hands the pass's rows of a matrix to an epilogue. */
static inline void mlp_emit(const mlp_pass *p, const mlp_epilogue *e, mlp_matrix values, int columns) {
    p->kernels->apply_epilogue(e, &(mlp_block){values, 0, 0, p->rows, columns, 1, 0});
}

/* ---- Sharing work between workers ---- */

/* So many weights do not stay in a last-level cache. Predictions then take up to this many rows at once. */
enum { MLP_HUGE_WEIGHTS = 1 << 22, MLP_LONG_BLOCK_ROWS = 1024 };

/* Weights are split at multiples of this, which is a whole number of cache lines. */
enum { MLP_GRANULE = 16 };

/* Part `part` of [0, count), cut evenly at multiples of `granule`. */
static inline mlp_range mlp_share(int count, int granule, int part, int parts) {
    if (parts == 1) return (mlp_range){0, count}; /* without dividing */
    const int64_t granules = mlp_ceil_div(count, granule);
    return (mlp_range){mlp_min(count, (int)(granules * part / parts) * granule),
                       mlp_min(count, (int)(granules * (part + 1) / parts) * granule)};
}

/* One worker's share of some rows. */
static inline mlp_rows mlp_rows_of(const mlp_pass *p, mlp_rows all, int worker) {
    const mlp_range range = mlp_share(all.count, 1, worker, p->workers);
    return (mlp_rows){all.list + range.begin, 0, mlp_length(range)};
}

static inline mlp_rows mlp_own_rows(const mlp_pass *p) {
    return (mlp_rows){p->batch.list ? p->batch.list + p->first : NULL, p->batch.first + p->first, p->rows};
}

static inline bool mlp_is_tensor_parallel(mlp_grid grid) { return grid.input_parts * grid.output_parts > 1; }

/* The same place in another worker's memory. */
static inline void *mlp_of_worker(const mlp_pass *p, const void *place, int worker) {
    return (char *)place + (worker - p->worker) * (ptrdiff_t)p->worker_bytes;
}

/* Elements from one worker's memory to the next. */
static inline ptrdiff_t mlp_worker_gap(const mlp_pass *p) {
    return (ptrdiff_t)p->worker_bytes / p->kernels->item;
}

/* Lines from another core come several times faster all at once than one by one, as tiles would ask. */
static inline void mlp_prefetch_now(const mlp_pass *p, const void *begin, ptrdiff_t elements) {
    const ptrdiff_t bytes = elements * p->kernels->item, cached = 256 << 10;
    for (ptrdiff_t done = 0; bytes <= cached && done < bytes; done += MLP_LINE)
        __builtin_prefetch((const char *)begin + done, 0, 2);
    /* GCC drops a function that does nothing but prefetch. */
    __asm__ volatile("");
}

/* Its weights do not stay in a small L2 cache from one block of rows to the next. */
static inline bool mlp_is_large(const mlp_network *net) {
    return net->length * (net->type == MLP_F32 ? 4 : 8) > 512 << 10;
}

#endif
