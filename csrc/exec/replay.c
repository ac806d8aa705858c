#include "replay.h"
#include "../ops/dense.h"

/* Three GEMMs, the biases' gradient and update, and a residual sum each way. */
enum { CALLS_PER_OP = 7 };

int mlp_replay_length(const mlp_network *net) {
    for (const mlp_op *op = net->ops; op < net->ops + net->n_ops; op++)
        if (op->kind != MLP_DENSE || op->dropout > 0 || mlp_dense_uses_blas(net, op)) return 0;
    return net->backend == MLP_NAIVE ? 0 : CALLS_PER_OP * net->n_ops + 2;
}

static _Thread_local mlp_call *next_call;

static void record_gemm(const mlp_epilogue *e, const mlp_gemm *gemm, void *scratch) {
    (void)scratch;
    *next_call++ = (mlp_call){MLP_CALL_GEMM, *e, .gemm = *gemm};
}

static void record_apply_epilogue(const mlp_epilogue *e, const mlp_block *block) {
    *next_call++ = (mlp_call){MLP_CALL_APPLY_EPILOGUE, *e, .block = *block};
}

static void record_sum_rows(const mlp_epilogue *e, mlp_matrix b, int rows, int columns) {
    *next_call++ =
        (mlp_call){MLP_CALL_SUM_ROWS, *e, .block = {.values = b, .rows = rows, .columns = columns}};
}

mlp_kernels mlp_begin_recording(mlp_call *list, const mlp_kernels *kernels) {
    next_call = list;
    return (mlp_kernels){.item = kernels->item,
                         .gemm = record_gemm,
                         .apply_epilogue = record_apply_epilogue,
                         .sum_rows = record_sum_rows};
}

mlp_call *mlp_end_list(void) {
    next_call->kernel = MLP_END_OF_CALLS;
    return ++next_call;
}

void mlp_replay(const mlp_call *call, const mlp_pass *p) {
    const mlp_kernels *const kernels = p->kernels;
    for (;; call++) {
        const mlp_block *const block = &call->block;
        if (call->kernel == MLP_CALL_GEMM)
            kernels->gemm(&call->epilogue, &call->gemm, p->scratch);
        else if (call->kernel == MLP_CALL_APPLY_EPILOGUE)
            kernels->apply_epilogue(&call->epilogue, block);
        else if (call->kernel == MLP_CALL_SUM_ROWS)
            kernels->sum_rows(&call->epilogue, block->values, block->rows, block->columns);
        else
            return;
    }
}
