/* The dense op: A (rows, inputs) to f(A W' + 1 b') (rows, outputs). */
#include "dense.h"
#include "../platform/blas.h"

#include <string.h>

/* ---- Which GEMM ---- */

/* Own kernels lead OpenBLAS wherever they are tuned. The portable ones are not, so large ops go to BLAS. */
bool mlp_dense_uses_blas(const mlp_network *net, const mlp_op *op) {
    const bool large = op->inputs >= 32 && op->outputs >= 32;
    return net->backend == MLP_BLAS || (net->backend == MLP_AUTO && net->isa == MLP_PORTABLE && large);
}

static bool is_huge(const mlp_network *net, const mlp_op *op) {
    return net->backend == MLP_AUTO && (double)op->inputs * op->outputs >= MLP_HUGE_WEIGHTS;
}

/* Weights that come from memory cost least when sgemm packs them once for more rows than our tiles take. */
static bool blas_is_faster(const mlp_pass *p, const mlp_op *op, const mlp_gemm *g) {
    return is_huge(p->net, op) && !p->states && g->m > MLP_CHUNK_ROWS && !p->kernels->skips_zeros(g);
}

bool mlp_uses_blas(const mlp_network *net) {
    for (const mlp_op *op = net->ops; op < net->ops + net->n_ops; op++)
        if (op->kind == MLP_DENSE && (mlp_dense_uses_blas(net, op) || is_huge(net, op))) return true;
    return false;
}

bool mlp_multiplies_csr(const mlp_network *net, const mlp_input_matrix *x, bool lazy) {
    if (!x->row_starts || !net->starts_dense || (net->input_scaling.scale && !net->input_scaling.keeps_zeros))
        return false;
    return lazy || (double)mlp_csr_start(x, x->rows) * 50 < (double)x->rows * x->columns;
}

static void gemm(const mlp_pass *p, const mlp_op *op, const mlp_epilogue *e, mlp_gemm *g) {
    if (g->m == 0 || g->n == 0) return;
    g->prefetch = p->prefetch;
    if (g->packed)
        g->packed->kernels->gemm(p->kernels, e, g, p->scratch);
    else if (p->bfloat16 && p->bfloat16->pays(g))
        p->bfloat16->gemm(p->kernels, e, g, p->scratch);
    else if (p->net->backend == MLP_NAIVE)
        p->kernels->gemm_naive(e, g, p->scratch);
    else if (mlp_dense_uses_blas(p->net, op) || blas_is_faster(p, op, g))
        mlp_blas_gemm(p->kernels, e, g, p->scratch);
    else
        p->kernels->gemm(e, g, p->scratch);
}

/* ---- The three GEMMs ---- */

static mlp_matrix weights_of(const mlp_pass *p, const mlp_op *op, mlp_shard s) {
    return mlp_window(p, mlp_weights(p, op), s.rows.begin, s.columns.begin);
}

/* Z (rows, outputs) = A W' */
void mlp_dense_forward(const mlp_pass *p, const mlp_op *op, mlp_shard s, const mlp_epilogue *e, mlp_matrix a,
                       int rows) {
    gemm(p, op, e,
         &(mlp_gemm){.m = rows,
                     .n = mlp_length(mlp_shard_outputs(op, s)),
                     .k = mlp_length(mlp_shard_inputs(op, s)),
                     .a = a,
                     .b = weights_of(p, op, s),
                     .b_transposed = op->output_major,
                     .packed = p->uses_packed_weights ? op->packed : NULL,
                     .first_packed = mlp_shard_outputs(op, s).begin});
}

/* dA (rows, inputs) = dZ W */
void mlp_dense_backward(const mlp_pass *p, const mlp_op *op, mlp_shard s, const mlp_epilogue *e,
                        mlp_matrix dz, int rows) {
    gemm(p, op, e,
         &(mlp_gemm){.m = rows,
                     .n = mlp_length(mlp_shard_inputs(op, s)),
                     .k = mlp_length(mlp_shard_outputs(op, s)),
                     .a = dz,
                     .b = weights_of(p, op, s),
                     .b_transposed = !op->output_major});
}

/* dW (outputs, inputs) = dZ' A, or its transpose A' dZ if that is how the weights are stored */
void mlp_dense_gradient(const mlp_pass *p, const mlp_op *op, mlp_shard s, const mlp_epilogue *e, mlp_matrix a,
                        mlp_matrix dz, int rows) {
    gemm(p, op, e,
         &(mlp_gemm){.m = mlp_length(s.rows),
                     .n = mlp_length(s.columns),
                     .k = rows,
                     .a = op->output_major ? dz : a,
                     .b = op->output_major ? a : dz,
                     .a_transposed = true});
}

/* ---- CSR input: a row of weights for each entry ---- */

static void csr_forward(const mlp_pass *p, const mlp_op *op, const mlp_epilogue *e) {
    p->kernels->csr_forward(e->out, p->csr, &p->net->input_scaling, mlp_own_rows(p), op,
                            mlp_weights(p, op).data);
    mlp_emit(p, e, e->out, op->outputs);
}

/* All workers share one gradient. Each adds every worker's rows to its own range of inputs. */
static void csr_gradient(const mlp_pass *p, const mlp_op *op, const mlp_epilogue *sink) {
    const mlp_shard s = mlp_state(p, op)->shard;
    const mlp_matrix dz = mlp_result(p, op)->gradient;
    mlp_sparse_gradient *sparse = mlp_state(p, op)->sparse;
    /* A step that failed has left its rows behind. */
    while (sparse && sink->kind == MLP_STORE && sparse->count)
        sparse->places[sparse->inputs[--sparse->count]] = 0;
    for (int i = s.rows.begin; !sparse && sink->kind == MLP_STORE && i < s.rows.end; i++)
        memset(mlp_window(p, sink->out, i, s.columns.begin).data, 0,
               (size_t)mlp_length(s.columns) * (size_t)p->kernels->item);
    for (int worker = 0; worker < p->workers; worker++)
        p->kernels->csr_gradient(
            sink->out.data, sparse, p->csr, &p->net->input_scaling, mlp_rows_of(p, p->batch, worker), op,
            (mlp_matrix){mlp_of_worker(p, dz.data, worker), dz.stride}, mlp_shard_inputs(op, s));
}

/* ---- The op ---- */

static bool reads_csr(const mlp_pass *p, const mlp_op *op) { return p->csr && op->source == 0; }

static bool is_tensor_parallel(const mlp_pass *p, const mlp_op *op) {
    return p->states && mlp_is_tensor_parallel(mlp_state(p, op)->grid);
}

static mlp_shard whole(const mlp_op *op) {
    return mlp_dense_shard(op, (mlp_range){0, op->inputs}, (mlp_range){0, op->outputs});
}

static int lay_out(mlp_op *op, const mlp_network *net) {
    /* Vectors run along stored rows, so a narrow op is stored with its inputs along them. */
    const bool narrow = op->outputs == 1 || (op->outputs <= 12 && op->inputs >= 4 * op->outputs);
    op->output_major = narrow || net->backend == MLP_NAIVE;
    op->stride = mlp_padded(whole(op).columns.end, mlp_kernels_for(net->isa, net->type)->item);
    return whole(op).rows.end;
}

static void multiply(const mlp_pass *p, const mlp_op *op, const mlp_epilogue *e, mlp_matrix a) {
    if (!(p->lends_workers && mlp_forward_on_lent_workers(p, op, e, a)))
        mlp_dense_forward(p, op, whole(op), e, a, p->rows);
}

static mlp_progress forward(const mlp_pass *p, const mlp_op *op) {
    if (is_tensor_parallel(p, op)) return mlp_tensor_parallel_forward(p, op);
    const mlp_epilogue e = mlp_forward_epilogue(p, op);
    const mlp_matrix a = mlp_source(p, op)->value;
    if (reads_csr(p, op))
        csr_forward(p, op, &e);
    else if (e.out.stride == 1)
        p->kernels->single_output(e.out.data, a, p->rows, op->inputs, mlp_weights(p, op).data, e.bias);
    else
        multiply(p, op, &e, a);
    return MLP_DONE;
}

static void tangent(const mlp_pass *p, const mlp_op *op) {
    const mlp_epilogue e = mlp_tangent_epilogue(p, op);
    multiply(p, op, &e, mlp_source(p, op)->gradient);
}

static mlp_progress backward(const mlp_pass *p, const mlp_op *op) {
    if (is_tensor_parallel(p, op)) return mlp_tensor_parallel_backward(p, op);
    if (reads_csr(p, op)) return p->phase == 0 ? MLP_BARRIER : MLP_DONE; /* csr_gradient needs every dZ */
    const mlp_epilogue e = mlp_backward_epilogue(p, op);
    if (e.out.data) mlp_dense_backward(p, op, whole(op), &e, mlp_result(p, op)->gradient, p->rows);
    return MLP_DONE;
}

static void weight_gradient(const mlp_pass *p, const mlp_op *op, const mlp_epilogue *sink) {
    const mlp_op_state *state = mlp_state(p, op);
    if (reads_csr(p, op))
        csr_gradient(p, op, sink);
    else if (is_tensor_parallel(p, op))
        mlp_dense_gradient(p, op, state->shard, sink, state->inputs, state->sums, p->batch.count);
    else
        mlp_dense_gradient(p, op, whole(op), sink, mlp_source(p, op)->value, mlp_result(p, op)->gradient,
                           p->rows);
}

const mlp_op_methods mlp_dense = {lay_out, forward, tangent, backward, weight_gradient};
