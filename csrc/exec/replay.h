/* Recording a training step's kernel calls, to make them again without the walk over the ops. On a small
 * network that walk costs as much as the kernels. */
#ifndef MLP_REPLAY_H
#define MLP_REPLAY_H

#include "../ops/op.h"

/* Without a kernel of either type, it ends a list. */
typedef struct {
    mlp_gemm_kernel *gemm_kernel;
    mlp_block_kernel *block_kernel;
    void **inputs, *unread; /* the operand that is the batch's inputs, or else `unread` */
    mlp_epilogue epilogue;
    union {
        mlp_gemm gemm;
        mlp_block block;
    };
} mlp_call;

/* Room for the calls of a step, or 0 if its ops do more than make the same calls of those kernels. */
int mlp_replay_length(const mlp_network *net);

/* The result stands in for the pass's kernels on this thread. It computes nothing, and writes its calls to a
 * list. */
mlp_kernels mlp_begin_recording(mlp_call *list, const mlp_pass *pass);
/* Ends the list, and returns the next one, to which further calls go. */
mlp_call *mlp_end_list(void);

/* Makes the calls, on a batch whose inputs lie at `inputs`. */
static inline void mlp_replay(mlp_call *call, void *inputs, void *scratch) {
    for (;; call++) {
        *call->inputs = inputs;
        if (call->gemm_kernel)
            call->gemm_kernel(&call->epilogue, &call->gemm, scratch);
        else if (call->block_kernel)
            call->block_kernel(&call->epilogue, &call->block);
        else
            return;
    }
}

#endif
