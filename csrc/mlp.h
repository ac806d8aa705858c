/* The engine's whole interface. Nothing behind it prints, exits or knows about Python. */
#ifndef MLP_H
#define MLP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    MLP_OK,
    MLP_NO_MEMORY,
    MLP_NOT_FINITE,
    MLP_BAD_ARGUMENT,
    MLP_BUSY,
    MLP_INTERRUPTED
} mlp_status;
typedef enum { MLP_PORTABLE, MLP_AVX2, MLP_AVX512, MLP_NEON, MLP_ISAS } mlp_isa;
typedef enum { MLP_FULL_PRECISION, MLP_BFLOAT16, MLP_INT8 } mlp_precision;
typedef enum { MLP_AUTO, MLP_BLAS, MLP_FUSED, MLP_NAIVE } mlp_backend;
typedef enum { MLP_SOFTMAX_OUT, MLP_SIGMOID_OUT, MLP_IDENTITY_OUT, MLP_EXP_OUT } mlp_output_function;

// clang-format off
#define MLP_ACTIVATIONS(EACH)                                                                               \
    EACH(MLP_IDENTITY) EACH(MLP_RELU) EACH(MLP_LEAKY_RELU) EACH(MLP_TANH) EACH(MLP_SIGMOID) EACH(MLP_GELU)  \
    EACH(MLP_SILU) EACH(MLP_ELU) EACH(MLP_SOFTPLUS) EACH(MLP_MISH) EACH(MLP_SINE) EACH(MLP_GELU_TANH)       \
    EACH(MLP_CLIP)
// clang-format on
#define MLP_ENUMERATOR(name) name,
#define MLP_SPELLING(name) #name " "
typedef enum { MLP_ACTIVATIONS(MLP_ENUMERATOR) } mlp_activation;
#define MLP_ACTIVATION_NAMES MLP_ACTIVATIONS(MLP_SPELLING)

typedef enum {
    MLP_CROSS_ENTROPY,
    MLP_BINARY_CROSS_ENTROPY,
    MLP_SQUARED,
    MLP_ABSOLUTE,
    MLP_HUBER,
    MLP_QUANTILE,
    MLP_POISSON,
    MLP_GIVEN_GRADIENT /* row i of `targets` is the gradient by the logits of the i-th row visited */
} mlp_loss;

/* A network computes in one of the first two; data may come in any. */
typedef enum {
    MLP_F32,
    MLP_F64,
    MLP_F16,
    MLP_LONG_DOUBLE,
    MLP_U8,
    MLP_U16,
    MLP_U32,
    MLP_U64,
    MLP_I8,
    MLP_I16,
    MLP_I32,
    MLP_I64
} mlp_type;

/* ---- The machine ---- */

bool mlp_isa_supported(mlp_isa isa);
/* Whether this CPU extends that instruction set with a fast dot product of such numbers. */
bool mlp_has_dot_products(mlp_isa isa, mlp_precision precision);
/* The most threads that ever run at once. It changes no result: work is split by mlp_network.threads. */
void mlp_set_cores(int cores);
/* Returns NULL, or why the library did not load. Must precede any call on a network that mlp_uses_blas. */
const char *mlp_load_blas(const char *path);
const char *mlp_blas_version(void);
const char *mlp_blas_kernel(void);
/* Float32 multiply-adds that touch no memory, for measuring the peak. Returns the FLOPs done. */
double mlp_multiply_add_loop(mlp_isa isa, int64_t iterations);

/* ---- The network: a list of ops over numbered tensors ---- */

typedef enum { MLP_DENSE, MLP_NORM, MLP_ELEMENTWISE, MLP_CONCAT } mlp_op_kind;

typedef struct mlp_packed_weights mlp_packed_weights;

/* Tensor 0 is the network's input, op i writes tensor i + 1, and the last tensor holds the logits.
 * An op has MLP_IDENTITY and no dropout if it is the last, if it has a skip, or if several read its tensor.
 */
typedef struct {
    mlp_op_kind kind;
    int source;          /* the tensor that it reads */
    int inputs, outputs; /* the widths of that tensor and of its own */
    int skip;            /* -1, or a tensor that is added to the result; MLP_CONCAT appends it instead */
    mlp_activation activation;
    double numbers[2];           /* MLP_LEAKY_RELU's slope, MLP_ELU's alpha, or MLP_CLIP's bounds */
    double dropout;              /* share of the outputs dropped in training */
    double epsilon;              /* MLP_NORM */
    const void *factor, *offset; /* MLP_ELEMENTWISE: padded rows of the network's type; factor may be NULL */
    mlp_packed_weights *packed;  /* see mlp_quantize */
    /* Filled by mlp_lay_out. Offsets and strides count elements of the parameter buffer. */
    bool has_parameters;
    bool output_major; /* stored as (outputs, inputs) rather than (inputs, outputs) */
    ptrdiff_t stride, weights, biases;
    int buffer; /* which of prediction's buffers holds its tensor; the input is in buffer 0 */
    bool adds_to_source, adds_to_skip; /* the backward pass has already begun that tensor's gradient */
} mlp_op;

/* scaled = (raw - offset) * scale, column by column. Both NULL for none. */
typedef struct {
    const double *offset, *scale;
    bool keeps_zeros; /* every offset is zero */
} mlp_scaling;

typedef struct {
    int n_ops;
    mlp_op *ops;
    mlp_output_function output;
    mlp_type type;
    mlp_isa isa;
    bool dot_products; /* it may use those that the CPU has */
    mlp_backend backend;
    int threads;
    mlp_scaling input_scaling, target_scaling;
    void *parameters; /* aligned to 64 bytes, with zeros in all padding */
    /* Filled by mlp_lay_out. */
    ptrdiff_t length;        /* of the parameter buffer */
    int n_buffers;           /* that prediction needs for the tensors */
    bool starts_dense;       /* only a dense op reads the input, so that may be unpadded, CSR or sharded */
    int widest;              /* of the tensors after the input */
    bool has_packed_weights; /* set by mlp_quantize */
} mlp_network;

void mlp_lay_out(mlp_network *net);
bool mlp_uses_blas(const mlp_network *net);

/* A dense op's weights (outputs, inputs), in C order. A weight is a bfloat16, or else an int8 other than -128
 * times its input's and its output's scale. */
typedef struct {
    mlp_precision precision;
    const void *values;
    const float *input_scales, *output_scales;
} mlp_narrow_weights;

/* For a float32 network that will not change again, and whose parameters already hold the same weights. Where
 * that is faster, predictions then multiply narrow numbers. The caller frees op->packed. */
mlp_status mlp_quantize(mlp_network *net, int op, mlp_narrow_weights weights);

/* ---- The user's data, read in place ---- */

typedef struct {
    const char *data;
    mlp_type type;
    int item;     /* bytes an element */
    bool swapped; /* in the other byte order */
    int64_t rows;
    int columns;
    ptrdiff_t row_stride, column_stride; /* in bytes */
    const int64_t *column_offsets;       /* in bytes; replaces column_stride unless NULL */
    /* CSR unless NULL: `data` then holds the values, with no column twice in a row. */
    const void *row_starts, *column_indices;
    bool wide_indices; /* int64, not int32 */
} mlp_input_matrix;

/* Whether x is CSR that the first op multiplies as it is, rather than as dense rows. A lazy optimizer needs
 * that however full x is. */
bool mlp_multiplies_csr(const mlp_network *net, const mlp_input_matrix *x, bool lazy);

typedef enum {
    MLP_COLUMN_STATISTICS, /* (5, columns) doubles: minimum, maximum, mean, variance, count of non-zeros */
    MLP_ROW_PEAKS,         /* (rows) doubles: the largest magnitude, as a float32 network would see it */
    MLP_COPY_AS_F32,       /* (rows, columns), of a matrix whose rows are not contiguous */
    MLP_COPY_AS_F64
} mlp_scan_kind;

/* One pass over the scaled values of the listed rows (NULL: the first `count`), with the network's kernels
 * and threads. */
mlp_status mlp_scan(void *out, mlp_scan_kind kind, const mlp_network *net, const mlp_input_matrix *x,
                    const mlp_scaling *scaling, const int64_t *rows, int64_t count);

/* What the outputs are compared with. A row's loss is the sum over its outputs. */
typedef struct {
    mlp_loss loss;
    const double *parameters; /* for each output: Huber's delta, or the quantile */
    double cap;               /* upper limit on each -log(probability) */
    const int32_t *labels;    /* an output index for each row, or NULL to read `targets` */
    mlp_input_matrix targets;
    double smoothing;
} mlp_objective;

/* ---- Prediction: reads the network only, so any number of threads may share one ---- */

typedef enum {
    MLP_LOGITS,
    MLP_OUTPUTS,
    MLP_WIDE_OUTPUTS,
    MLP_LOG_OUTPUTS,
    MLP_LABELS,
    MLP_JACOBIAN
} mlp_output_kind;

/* What is dropped depends on these, the op, and the row's place in its batch. */
typedef struct {
    bool on;
    uint64_t seed;
    int64_t step;
} mlp_dropout;

typedef struct {
    mlp_output_kind kind;
    mlp_dropout dropout;
    const int64_t *rows; /* the row of x for each row of `out`; NULL (always, for MLP_JACOBIAN) for all */
    int64_t begin, end;  /* the rows of `out` that this call fills */
    /* (rows, outputs) of the network's type; (rows) of int64 for MLP_LABELS; (rows, outputs, inputs) for
     * MLP_JACOBIAN. MLP_WIDE_OUTPUTS, and outputs and Jacobians that a scaling takes part in, are doubles. */
    void *out;
    void *const *hidden; /* NULL, or for each tensor but the last, NULL or an array (rows, width) */
    const mlp_objective *objective; /* NULL, or fill `losses` (rows) too */
    void *losses;
} mlp_request;

/* With MLP_NOT_FINITE, *bad_row is the first row that met a NaN or an infinity in any op. */
mlp_status mlp_predict(const mlp_request *request, int64_t *bad_row, const mlp_network *net,
                       const mlp_input_matrix *x);

/* A network of an ensemble, and its inputs. All members have equally many rows and outputs. */
typedef struct {
    const mlp_network *net;
    const mlp_input_matrix *x;
} mlp_member;

/* Fills out (count, rows, outputs) with MLP_WIDE_OUTPUTS. */
mlp_status mlp_predict_members(double *out, const mlp_member *members, int count, int threads);

/* ---- Sharing a network: one thread may change it, and others are refused meanwhile ---- */

typedef struct {
    mlp_network net;
    uint64_t writer,
        writes;   /* the thread that is changing it (a number other than 0), and how often one began */
    char gap[64]; /* so that counting the borrowers leaves the above in every core's cache */
    uint64_t borrowers;
} mlp_shared_network;

bool mlp_begin_writing(mlp_shared_network *shared, uint64_t thread);
void mlp_end_writing(mlp_shared_network *shared);
bool mlp_is_writer(const mlp_shared_network *shared, uint64_t thread);
/* What was read between these two is whole if both return true. */
bool mlp_begin_reading(uint64_t *token, const mlp_shared_network *shared, uint64_t thread);
bool mlp_end_reading(const mlp_shared_network *shared, uint64_t token);
/* Begins reading, with a copy to compute on. A writer must keep the scalings that it replaces for as long as
 * the network is borrowed. */
bool mlp_borrow(mlp_network *copy, uint64_t *token, mlp_shared_network *shared, uint64_t thread);
void mlp_give_back(mlp_shared_network *shared);
bool mlp_is_borrowed(const mlp_shared_network *shared);

/* From C-order x (rows, inputs) to MLP_WIDE_OUTPUTS. Returns an mlp_status. */
typedef int mlp_entry_point(const double *x, int64_t rows, double *out);
/* NULL if all are in use. */
mlp_entry_point *mlp_claim_entry_point(mlp_shared_network *shared);
void mlp_release_entry_point(const mlp_shared_network *shared);

/* ---- Training ---- */

typedef enum { MLP_STORE_GRADIENT, MLP_SGD, MLP_ADAM } mlp_optimizer_kind;

typedef struct {
    mlp_optimizer_kind kind;
    double beta1, beta2; /* beta1 is SGD's momentum */
    bool nesterov;
    double epsilon;
    bool epsilon_before_correction; /* added to the root of the raw second moment, as in scikit-learn */
    double coupled_decay;           /* gradient += coupled_decay * parameter */
    double decoupled_decay;         /* parameter *= 1 - rate * decoupled_decay */
    double penalty;                 /* loss += penalty / 2 * |weights|^2 / the batch's weight */
    double clip_norm;               /* unless 0, the gradient is scaled down to at most this length */
    /* Laid out like the parameters. Plain SGD needs no moment. */
    void *first, *second;
    void *gradient; /* what MLP_STORE_GRADIENT writes, and where clipping keeps it */
    int64_t steps;  /* taken so far with these moments */
} mlp_optimizer;

typedef struct {
    mlp_input_matrix x;
    mlp_objective objective;
    const double *row_weights;         /* NULL for ones */
    bool divide_by_batch_weight;       /* rather than by the batch's rows */
    double loss_scale, gradient_scale; /* factors on the reported loss and on its gradient */
} mlp_dataset;

/* A run of training steps. */
typedef struct {
    const int64_t *order; /* the rows to visit, batch after batch */
    int64_t count;
    const double *rates;    /* one for each batch */
    mlp_dropout dropout;    /* of the first */
    double *input_gradient; /* for a job that wants it: (count, inputs), in the units of x */
    bool follows_forward;   /* it is one step, whose forward pass mlp_begin_step has just run */
    /* Unless NULL, asked now and then inside a very large batch whether to give it up. */
    bool (*interrupted)(void *context);
    void *context;
} mlp_steps;

typedef struct {
    int64_t batch; /* the most rows in a step */
    int moments;   /* that the optimizer keeps for each parameter */
    bool csr;      /* see mlp_multiplies_csr */
    bool lazy;     /* with csr: only the weights of inputs that a batch holds are updated */
    bool input_gradient;
    bool lone_steps; /* the caller does other work between any two */
    bool bfloat16;   /* products may be of that type, where it is faster */
} mlp_job;

/* The thread plan and all working memory for that job. */
typedef struct mlp_workspace mlp_workspace;
mlp_workspace *mlp_workspace_new(const mlp_network *net, mlp_job job);
void mlp_workspace_free(mlp_workspace *workspace);
/* How many workers share a step, and how many ways they split an op's inputs and its outputs. */
int mlp_planned_workers(const mlp_workspace *workspace);
void mlp_planned_grid(int parts[2], const mlp_workspace *workspace, int op);

/* Runs the steps without allocating. optimizer->steps counts those completed. */
mlp_status mlp_train(mlp_workspace *workspace, mlp_optimizer *optimizer, const mlp_dataset *data,
                     const mlp_steps *steps);
/* The forward pass of a step on all of x, for a gradient that depends on the logits (rows, outputs). Returns
 * false if they are not finite, or might differ in a bit from a prediction's. */
bool mlp_begin_step(void *logits, mlp_workspace *workspace, const mlp_input_matrix *x, mlp_dropout dropout);
/* One step by a gradient that is laid out like the parameters. If it could overflow, nothing changes. */
mlp_status mlp_apply(const mlp_network *net, mlp_optimizer *optimizer, const void *gradient, double rate);
/* The sum of each batch's loss times its rows, over the steps since this was last asked. */
double mlp_take_loss(mlp_workspace *workspace);
/* For buffers laid out like the parameters. Each worker takes the part that it updates, which is in its
 * cache. With `to`, copies `from`; without, returns whether `from` is all finite. */
bool mlp_scan_parameters(const mlp_workspace *workspace, void *to, const void *from);

/* Permutes `items` in a way that depends on `seed` and `draw` alone. */
void mlp_shuffle(int64_t *items, int64_t count, uint64_t seed, uint64_t draw);

#endif
