#include "replay.h"
#include "../ops/dense.h"

/* Three GEMMs, the biases' gradient and update, and a residual sum each way. */
enum { CALLS_PER_OP = 7 };

int mlp_replay_length(const mlp_network *net) {
    for (const mlp_op *op = net->ops; op < net->ops + net->n_ops; op++)
        if (op->kind != MLP_DENSE || op->dropout > 0 || mlp_dense_uses_blas(net, op)) return 0;
    return net->backend == MLP_NAIVE ? 0 : CALLS_PER_OP * net->n_ops + 2;
}

static _Thread_local struct {
    const mlp_kernels *kernels;
    const void *inputs;
    mlp_call *next;
} recording;

static mlp_call *record(mlp_call call) {
    mlp_call *const place = recording.next++;
    *place = call;
    place->inputs = &place->unread;
    return place;
}

static void note_operand(mlp_call *call, mlp_matrix *operand) {
    if (operand->data == recording.inputs) call->inputs = &operand->data;
}

static void record_gemm(const mlp_epilogue *e, const mlp_gemm *gemm, void *scratch) {
    (void)scratch;
    mlp_call *call = record(
        (mlp_call){.gemm_kernel = recording.kernels->gemm_for(e, gemm), .epilogue = *e, .gemm = *gemm});
    note_operand(call, &call->gemm.a);
    note_operand(call, &call->gemm.b);
}

static void record_block(mlp_block_kernel *kernel, const mlp_epilogue *e, const mlp_block *block) {
    mlp_call *call = record((mlp_call){.block_kernel = kernel, .epilogue = *e, .block = *block});
    note_operand(call, &call->block.values);
}

static void record_apply_epilogue(const mlp_epilogue *e, const mlp_block *block) {
    record_block(recording.kernels->apply_epilogue, e, block);
}

static void record_sum_rows(const mlp_epilogue *e, const mlp_block *block) {
    record_block(recording.kernels->sum_rows, e, block);
}

mlp_kernels mlp_begin_recording(mlp_call *list, const mlp_pass *p) {
    recording.kernels = p->kernels, recording.inputs = p->tensors[0].value.data, recording.next = list;
    return (mlp_kernels){.item = p->kernels->item,
                         .gemm = record_gemm,
                         .apply_epilogue = record_apply_epilogue,
                         .sum_rows = record_sum_rows};
}

mlp_call *mlp_end_list(void) {
    record((mlp_call){0});
    return recording.next;
}
