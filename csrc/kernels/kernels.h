/* The contract between the ops and the kernels.
 *
 * Kernels never allocate or fail. All that they write, and every B operand, is a padded matrix: each row
 * starts on a 64-byte line and is followed by zeros up to the next line, so edges need no special code.
 * Kernels keep those zeros. Only a GEMM's A operand may be unpadded, and nothing past its end is read. */
#ifndef MLP_KERNELS_H
#define MLP_KERNELS_H

#include "../mlp.h"

enum {
    MLP_LINE = 64,
    MLP_CHUNK_ROWS = 256,             /* rows of a GEMM that are in flight at once */
    MLP_BLOCK_BYTES = 512 * 1024,     /* the part of a kernel's scratch that does not depend on k */
    MLP_MOST_NARROW_INPUTS = 1 << 16, /* so that sums of 255 * 127 fit int32 */
};

/* Scratch for GEMMs whose inner dimension is at most k: a block, then a bit for each element of A, and a line
 * for reading ahead of those. */
static inline size_t mlp_scratch_bytes(size_t k) {
    return MLP_BLOCK_BYTES + MLP_CHUNK_ROWS * (k / 64 + 1) * 8 + MLP_LINE;
}

/* The words of a chunk of A, stored either way round. */
static inline size_t mlp_words_bytes(size_t k) {
    return (MLP_CHUNK_ROWS + 16) * ((k < MLP_MOST_NARROW_INPUTS ? k : MLP_MOST_NARROW_INPUTS) / 32 + 2) *
           MLP_LINE;
}

/* What a narrow GEMM needs besides: those words, and as much again for them as bytes. */
static inline size_t mlp_narrow_scratch_bytes(size_t k) { return 2 * mlp_words_bytes(k); }

/* A matrix of the network's float type, or a window into one. */
typedef struct {
    void *data;
    ptrdiff_t stride; /* in elements */
} mlp_matrix;

/* One step of an update rule, with its constants worked out. */
typedef struct {
    double rate, keep;   /* parameter = keep * parameter - rate * direction */
    double scale, decay; /* gradient = scale * gradient + decay * parameter */
    double beta1, beta2, epsilon;
    bool nesterov;
} mlp_update;

/* What happens to each element c of a GEMM, in registers or while its block is in cache. */
typedef enum {
    MLP_STORE,     /* out = c */
    MLP_ADD,       /* out += c */
    MLP_BIAS,      /* out = c + bias */
    MLP_BIAS_RELU, /* out = relu(c + bias) */
    MLP_GATE,      /* out = c where first > 0, else 0: back through a ReLU whose outputs are `first` */
    MLP_DESCEND,   /* out -= rate * c */
    MLP_ACTIVATE,  /* out = dropout(f(c + bias)); first, unless NULL, gets the derivative */
    MLP_MULTIPLY,  /* out *= c: back through a layer whose derivative is in `out` */
    MLP_SGD_STEP,  /* c is the gradient of out; first, unless NULL, is the momentum */
    MLP_ADAM_STEP, /* c is the gradient of out; first and second are the moments */
} mlp_epilogue_kind;

typedef struct {
    mlp_epilogue_kind kind;
    mlp_matrix out;
    void *first, *second; /* shaped like out */
    const void *bias;
    const mlp_op *op; /* MLP_ACTIVATE: the activation, and the dropout if `drops` */
    bool drops;
    uint64_t dropout_key; /* of row 0; row i has key + i */
    const mlp_update *update;
    double *squares; /* unless NULL, the steps add the squares of out as it was before */
} mlp_epilogue;

/* Memory that is needed soon: a span, then a run of bytes from each listed row. Tiles prefetch a few lines of
 * it as they go, which hides the latency. */
typedef struct {
    const char *begin, *end;
    const int64_t *rows, *rows_end;
    const char *first_row;
    ptrdiff_t row_stride, row_bytes;
} mlp_prefetch_queue;

static inline __attribute__((always_inline)) void mlp_queue_span(mlp_prefetch_queue *w, const char *begin,
                                                                 ptrdiff_t length) {
    w->begin = (const char *)((uintptr_t)begin & -(uintptr_t)MLP_LINE);
    w->end = begin + length;
}

static inline __attribute__((always_inline)) void mlp_prefetch_queued(mlp_prefetch_queue *w, int lines) {
    for (; lines > 0; lines -= 2, w->begin += 2 * MLP_LINE) {
        if (w->begin >= w->end) {
            if (w->rows == w->rows_end) return;
            mlp_queue_span(w, w->first_row + *w->rows++ * w->row_stride, w->row_bytes);
        }
        __builtin_prefetch(w->begin);
        __builtin_prefetch(w->begin + MLP_LINE);
    }
}

/* A GEMM on packed weights starts at a multiple of so many outputs, which is two of the widest vectors. */
enum { MLP_PACKED_GRANULE = 32 };

/* A quantized dense op's weights, as its narrow kernels read them. All rows are padded to 128 elements. */
struct mlp_packed_weights {
    const struct mlp_narrow_kernels *kernels;
    const void *words;
    const float *input_scales, *output_scales;
    const int32_t *output_sums; /* of each output's integer weights */
};

/* C (m, n) = A (m, k) B (k, n), handed to the epilogue. Either operand may be stored transposed. */
typedef struct {
    int m, n, k;
    mlp_matrix a, b;
    bool a_transposed, b_transposed;
    const mlp_packed_weights *packed; /* unless NULL, B is its outputs from first_packed on */
    int first_packed;                 /* a multiple of 16 */
    mlp_prefetch_queue *prefetch;
} mlp_gemm;

/* The sum of `copies` blocks that lie `gap` elements apart, for row and column onwards of a result. */
typedef struct {
    mlp_matrix values;
    int row, column, rows, columns;
    int copies;
    ptrdiff_t gap;
} mlp_block;

/* The rows list[0..count) of an input matrix or, without a list, first..first + count. */
typedef struct {
    const int64_t *list;
    int64_t first;
    int count;
} mlp_rows;

static inline bool mlp_has_contiguous_rows(const mlp_input_matrix *x) {
    return !x->row_starts && !x->column_offsets && (x->column_stride == x->item || x->columns == 1);
}

/* Then prefetching its rows would cost more than it saves. */
static inline bool mlp_stays_in_cache(const mlp_input_matrix *x) {
    return x->rows * __builtin_llabs(x->row_stride) <= 256 << 10;
}

/* Whether each row starts at a multiple of the element's size. */
static inline bool mlp_is_aligned(const mlp_input_matrix *x) {
    return (((uintptr_t)x->data | (uintptr_t)x->row_stride) & (uintptr_t)(x->item - 1)) == 0;
}

/* Whether kernels of that type can read x where it lies. */
static inline bool mlp_is_matrix_of(const mlp_input_matrix *x, mlp_type type) {
    return x->type == type && !x->swapped && mlp_has_contiguous_rows(x) && mlp_is_aligned(x) &&
           x->row_stride >= (ptrdiff_t)x->columns * x->item && x->row_stride <= INT32_MAX;
}

static inline mlp_matrix mlp_rows_in_place(const mlp_input_matrix *x, int64_t first) {
    return (mlp_matrix){(char *)x->data + first * x->row_stride, x->row_stride / x->item};
}

/* Entries before that row of a CSR matrix. */
static inline int64_t mlp_csr_start(const mlp_input_matrix *x, int64_t row) {
    return x->wide_indices ? ((const int64_t *)x->row_starts)[row] : ((const int32_t *)x->row_starts)[row];
}

static inline int64_t mlp_row(mlp_rows rows, int i) { return rows.list ? rows.list[i] : rows.first + i; }

typedef struct {
    int begin, end;
} mlp_range;

static inline int mlp_length(mlp_range range) { return range.end - range.begin; }

/* Rows to be normalised. */
typedef struct {
    mlp_matrix x;
    int rows, columns;
    const void *gain;
    double epsilon;
} mlp_norm;

/* Every `step`-th element of an array of doubles, if `wide`, or else of the network's type. */
typedef struct {
    void *data;
    ptrdiff_t step;
    bool wide;
} mlp_strided;

/* The gradient of a CSR op, for only the inputs that a batch holds: a padded row for each. */
typedef struct {
    mlp_matrix rows;
    int32_t *inputs; /* of each row */
    int32_t *places; /* for each input, 1 + its row; 0 if it has none */
    int count;
} mlp_sparse_gradient;

typedef void mlp_block_kernel(const mlp_epilogue *, const mlp_block *);
typedef void mlp_gemm_kernel(const mlp_epilogue *, const mlp_gemm *, void *scratch);

typedef struct {
    int item; /* bytes an element */

    mlp_gemm_kernel *gemm;
    /* What gemm would call. It depends on the shapes and the epilogue's kind, not on the data. */
    mlp_gemm_kernel *(*gemm_for)(const mlp_epilogue *, const mlp_gemm *);
    bool (*skips_zeros)(const mlp_gemm *); /* whether gemm would */
    mlp_gemm_kernel *gemm_naive;
    /* z = A w + bias for a layer of one output, as one padded row rather than a padded row each. */
    void (*single_output)(void *z, mlp_matrix a, int rows, int k, const void *weights, const void *bias);
    mlp_block_kernel *apply_epilogue;
    /* Stores or adds the sums of a block's columns, as one row. */
    mlp_block_kernel *sum_rows;

    /* Copies `columns` of the rows to the start of out, scaled and converted. Unless x's rows are
     * contiguous, out may be unpadded. */
    void (*gather)(mlp_matrix out, const mlp_input_matrix *, const mlp_scaling *, mlp_rows,
                   mlp_range columns);
    /* z = X W' and dW += dZ' X for the inputs in a range, straight from CSR rows. */
    void (*csr_forward)(mlp_matrix z, const mlp_input_matrix *, const mlp_scaling *, mlp_rows, const mlp_op *,
                        const void *weights);
    void (*csr_gradient)(void *gradient, mlp_sparse_gradient *or_sparse, const mlp_input_matrix *,
                         const mlp_scaling *, mlp_rows, const mlp_op *, mlp_matrix dz, mlp_range inputs);
    /* Steps those inputs' weights, and empties the gradient. The sink starts at the op's first weight. */
    void (*sparse_step)(const mlp_epilogue *sink, const mlp_op *, mlp_sparse_gradient *);

    void (*norm_forward)(const mlp_epilogue *, mlp_norm);
    /* Takes a gradient `d` backward through the norm, or a tangent forward. */
    void (*norm_derivative)(const mlp_epilogue *, mlp_norm, mlp_matrix d, bool backward, void *scratch);
    void (*norm_gradient)(const mlp_epilogue *sink, mlp_norm, mlp_matrix dz, void *scratch);
    void (*scale_columns)(const mlp_epilogue *, mlp_matrix x, const void *factor, int rows, int columns,
                          void *scratch);
    double (*sum_squares)(const void *values, ptrdiff_t count); /* of whole cache lines */

    /* Returns the first row with a NaN or an infinity, or -1. This, `outputs` and `widen` also take the row
     * of single_output, as a column with stride 1. */
    int (*find_bad_row)(mlp_matrix z, int rows, int columns);
    /* Outputs, or their logarithms, from logits. These three write unpadded matrices too, if no other
     * data lies between their rows. */
    void (*outputs)(mlp_matrix out, mlp_matrix z, int rows, int columns, mlp_output_function, bool logarithm);
    void (*labels)(int64_t *out, mlp_matrix z, int rows, int columns);
    /* out = in * factor + offset in doubles, with factor = scale or 1 / scale; either array may be NULL. */
    void (*widen)(double *out, mlp_matrix in, int rows, int columns, const double *scale, bool divide,
                  const double *offset);
    /* The same for one row, times `factor`. Unless `to` is wide, there is no factor or scale. */
    void (*write_row)(mlp_strided to, const void *row, int columns, double factor, const double *scale,
                      bool divide);
    /* Row i becomes zeros, with a one in column (first + i) % columns. */
    void (*unit_rows)(mlp_matrix d, int rows, int columns, int64_t first);
    /* Multiplies each row of d by the output function's Jacobian, which is symmetric, at the outputs y. */
    void (*output_derivatives)(mlp_matrix d, mlp_matrix y, int rows, int columns, mlp_output_function);

    /* Fills `targets` for the rows; `parameters` gets a padded row of the objective's. */
    void (*targets)(mlp_matrix targets, void *parameters, const mlp_objective *, const mlp_scaling *,
                    mlp_rows, int columns);
    /* dz = factors[i] * d loss / d z. Returns the sum of factors[i] * loss; `losses` gets the bare ones.
     * A logit that is not finite makes its row's loss NaN. Either array may be NULL; no factors means
     * `factor` for every row. */
    double (*loss)(mlp_matrix dz, void *losses, mlp_matrix z, mlp_matrix targets, const void *parameters,
                   const mlp_objective *, const double *factors, double factor, int rows, int columns);

    /* Adds x, which may be unpadded, to five padded rows of doubles: minimum, maximum, sum and sum of squares
     * about `origin`, non-zeros. Meanwhile it prefetches as much again from `next`. */
    void (*summarize_columns)(double *summary, ptrdiff_t stride, const void *origin, mlp_matrix x, int rows,
                              int columns, const char *next);
    /* Each row's largest magnitude, leaving out NaN. */
    void (*row_peaks)(double *out, mlp_matrix x, int rows, int columns);

    double (*multiply_add_loop)(int64_t iterations);
} mlp_kernels;

const mlp_kernels *mlp_kernels_for(mlp_isa isa, mlp_type type);

/* Products of bfloat16 or int8 in a float32 network. */
typedef struct mlp_narrow_kernels {
    bool narrows_inputs; /* otherwise only the weights are narrow, and only memory traffic is saved */
    bool has_dot_products;
    size_t (*packed_bytes)(int inputs, int outputs);
    void (*pack)(void *zeros, const void *values, int inputs, int outputs);
    void (*gemm)(const mlp_kernels *floats, const mlp_epilogue *, const mlp_gemm *, void *scratch);
    /* Whether to narrow a float B as well as A. NULL if gemm takes packed weights only. */
    bool (*pays)(const mlp_gemm *);
} mlp_narrow_kernels;

const mlp_narrow_kernels *mlp_narrow_kernels_for(const mlp_network *net, mlp_precision precision);

/* The finaliser of SplitMix64: consecutive keys give independent-looking bits. */
static inline uint64_t mlp_hash(uint64_t key) {
    key = (key + 1) * 0x9e3779b97f4a7c15u;
    key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9u;
    key = (key ^ (key >> 27)) * 0x94d049bb133111ebu;
    return key ^ (key >> 31);
}

static inline int mlp_min(int a, int b) { return a < b ? a : b; }
static inline int64_t mlp_min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int mlp_max(int a, int b) { return a > b ? a : b; }
static inline int mlp_ceil_div(int a, int b) { return (a + b - 1) / b; }

/* For row k of a summary of columns. */
static inline void mlp_merge_statistic(double *total, int k, double part) {
    *total = k == 0   ? (part < *total ? part : *total)
             : k == 1 ? (part > *total ? part : *total)
                      : *total + part;
}

/* The row stride of a padded matrix. */
static inline ptrdiff_t mlp_padded(int columns, int item) {
    const ptrdiff_t lines = ((ptrdiff_t)columns * item + MLP_LINE - 1) / MLP_LINE;
    /* Rows a large power of two apart would crowd into a few sets of the cache. */
    return (lines + (lines % 8 == 0)) * (item == 4 ? MLP_LINE / 4 : MLP_LINE / 8);
}

#endif
