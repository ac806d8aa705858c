from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint64_t


cdef extern from "<stdbool.h>":
    ctypedef bint c_bool "bool"

cdef extern from "mlp.h" nogil:
    ctypedef enum mlp_status:
        MLP_OK, MLP_NO_MEMORY, MLP_NOT_FINITE
    ctypedef enum mlp_isa:
        MLP_PORTABLE, MLP_AVX2, MLP_AVX512, MLP_NEON
    ctypedef enum mlp_precision:
        MLP_BFLOAT16, MLP_INT8
    ctypedef enum mlp_backend:
        MLP_AUTO, MLP_BLAS, MLP_FUSED, MLP_NAIVE
    ctypedef enum mlp_output_function:
        MLP_SOFTMAX_OUT, MLP_SIGMOID_OUT, MLP_IDENTITY_OUT, MLP_EXP_OUT
    ctypedef enum mlp_op_kind:
        MLP_DENSE, MLP_NORM, MLP_ELEMENTWISE, MLP_CONCAT
    ctypedef enum mlp_activation:
        pass
    const char *MLP_ACTIVATION_NAMES
    ctypedef enum mlp_loss:
        MLP_CROSS_ENTROPY, MLP_BINARY_CROSS_ENTROPY, MLP_SQUARED, MLP_ABSOLUTE, MLP_HUBER, MLP_QUANTILE
        MLP_POISSON, MLP_GIVEN_GRADIENT
    ctypedef enum mlp_type:
        MLP_F32, MLP_F64, MLP_F16, MLP_LONG_DOUBLE, MLP_U8, MLP_U16, MLP_U32, MLP_U64
        MLP_I8, MLP_I16, MLP_I32, MLP_I64
    ctypedef enum mlp_scan_kind:
        MLP_COLUMN_STATISTICS, MLP_ROW_PEAKS, MLP_COPY_AS_F32, MLP_COPY_AS_F64
    ctypedef enum mlp_output_kind:
        MLP_LOGITS, MLP_OUTPUTS, MLP_WIDE_OUTPUTS, MLP_LOG_OUTPUTS, MLP_LABELS, MLP_JACOBIAN
    ctypedef enum mlp_optimizer_kind:
        MLP_STORE_GRADIENT, MLP_SGD, MLP_ADAM

    ctypedef struct mlp_op:
        mlp_op_kind kind
        int source, inputs, outputs, skip
        mlp_activation activation
        double numbers[2]
        double dropout, epsilon
        const void *factor
        const void *offset
        void *packed
        bint output_major
        ptrdiff_t stride, weights, biases

    ctypedef struct mlp_scaling:
        const double *offset
        const double *scale
        bint keeps_zeros

    ctypedef struct mlp_network:
        int n_ops
        mlp_op *ops
        mlp_output_function output
        mlp_type type
        mlp_isa isa
        bint dot_products
        mlp_backend backend
        int threads
        mlp_scaling input_scaling, target_scaling
        ptrdiff_t length
        void *parameters

    ctypedef struct mlp_narrow_weights:
        mlp_precision precision
        const void *values
        const float *input_scales
        const float *output_scales

    ctypedef struct mlp_shared_network:
        mlp_network net
        uint64_t writes

    ctypedef struct mlp_dropout:
        bint on
        uint64_t seed
        int64_t step

    ctypedef struct mlp_input_matrix:
        const char *data
        mlp_type type
        int item
        bint swapped
        int64_t rows
        int columns
        ptrdiff_t row_stride, column_stride
        const int64_t *column_offsets
        const void *row_starts
        const void *column_indices
        bint wide_indices

    ctypedef struct mlp_objective:
        mlp_loss loss
        const double *parameters
        double cap
        const int32_t *labels
        mlp_input_matrix targets
        double smoothing

    ctypedef struct mlp_request:
        mlp_output_kind kind
        mlp_dropout dropout
        const int64_t *rows
        int64_t begin, end
        void *out
        void **hidden
        const mlp_objective *objective
        void *losses

    ctypedef struct mlp_optimizer:
        mlp_optimizer_kind kind
        double beta1, beta2, epsilon, coupled_decay, decoupled_decay, penalty, clip_norm
        bint nesterov, epsilon_before_correction
        void *first
        void *second
        void *gradient
        int64_t steps

    ctypedef struct mlp_dataset:
        mlp_input_matrix x
        mlp_objective objective
        const double *row_weights
        bint divide_by_batch_weight
        double loss_scale, gradient_scale

    ctypedef struct mlp_steps:
        const int64_t *order
        int64_t count
        const double *rates
        mlp_dropout dropout
        double *input_gradient
        bint follows_forward
        c_bool (*interrupted)(void *context) noexcept nogil
        void *context

    ctypedef struct mlp_job:
        int64_t batch
        int moments
        bint csr, lazy, input_gradient, lone_steps, bfloat16

    ctypedef struct mlp_workspace:
        pass

    bint mlp_isa_supported(mlp_isa isa)
    bint mlp_has_dot_products(mlp_isa isa, mlp_precision precision)
    ctypedef struct mlp_member:
        const mlp_network *net
        const mlp_input_matrix *x

    void mlp_set_cores(int cores)
    const char *mlp_load_blas(const char *path)
    const char *mlp_blas_version()
    const char *mlp_blas_kernel()
    double mlp_multiply_add_loop(mlp_isa isa, int64_t iterations)
    void mlp_lay_out(mlp_network *net)
    mlp_status mlp_quantize(mlp_network *net, int op, mlp_narrow_weights weights)
    bint mlp_uses_blas(const mlp_network *net)
    bint mlp_multiplies_csr(const mlp_network *net, const mlp_input_matrix *x, bint lazy)
    mlp_status mlp_scan(void *out, mlp_scan_kind, const mlp_network *, const mlp_input_matrix *,
                        const mlp_scaling *, const int64_t *rows, int64_t count)
    mlp_status mlp_predict(const mlp_request *, int64_t *bad_row, const mlp_network *, const mlp_input_matrix *)
    mlp_status mlp_predict_members(double *out, const mlp_member *, int count, int threads)
    mlp_workspace *mlp_workspace_new(const mlp_network *, mlp_job)
    void mlp_workspace_free(mlp_workspace *)
    int mlp_planned_workers(const mlp_workspace *)
    void mlp_planned_grid(int *parts, const mlp_workspace *, int op)
    mlp_status mlp_train(mlp_workspace *, mlp_optimizer *, const mlp_dataset *, const mlp_steps *)
    bint mlp_begin_step(void *logits, mlp_workspace *, const mlp_input_matrix *, mlp_dropout)
    mlp_status mlp_apply(const mlp_network *, mlp_optimizer *, const void *gradient, double rate)
    bint mlp_begin_writing(mlp_shared_network *, uint64_t thread)
    void mlp_end_writing(mlp_shared_network *)
    bint mlp_is_writer(const mlp_shared_network *, uint64_t thread)
    bint mlp_begin_reading(uint64_t *token, const mlp_shared_network *, uint64_t thread)
    bint mlp_end_reading(const mlp_shared_network *, uint64_t token)
    bint mlp_borrow(mlp_network *copy, uint64_t *token, mlp_shared_network *, uint64_t thread)
    void mlp_give_back(mlp_shared_network *)
    bint mlp_is_borrowed(const mlp_shared_network *)
    void *mlp_claim_entry_point(mlp_shared_network *)
    void mlp_release_entry_point(const mlp_shared_network *)
    bint mlp_scan_parameters(const mlp_workspace *, void *to, const void *source)
    double mlp_take_loss(mlp_workspace *)
    void mlp_shuffle(int64_t *items, int64_t count, uint64_t seed, uint64_t draw)
