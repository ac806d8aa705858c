/* Recording a training step's kernel calls, to make them again without the walk over the ops. On a small
 * network that walk costs as much as the kernels. */
#ifndef MLP_REPLAY_H
#define MLP_REPLAY_H

#include "../ops/op.h"

typedef struct {
    enum { MLP_END_OF_CALLS, MLP_CALL_GEMM, MLP_CALL_APPLY_EPILOGUE, MLP_CALL_SUM_ROWS } kernel;
    mlp_epilogue epilogue;
    union {
        mlp_gemm gemm;
        mlp_block block;
    };
} mlp_call;

/* Room for the calls of a step, or 0 if its ops do more than make the same calls of those kernels. */
int mlp_replay_length(const mlp_network *net);

/* The result stands in for `kernels` on this thread. It computes nothing, and writes its calls to a list. */
mlp_kernels mlp_begin_recording(mlp_call *list, const mlp_kernels *kernels);
/* Ends the list, and returns the next one, to which further calls go. */
mlp_call *mlp_end_list(void);

void mlp_replay(const mlp_call *list, const mlp_pass *pass);

#endif
