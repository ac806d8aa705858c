/* The epilogues that are cheap enough to be compiled into every tile. */
#pragma once
#include "activations.h"

#define SIMPLE_KINDS(CASE)                                                                                   \
    CASE(MLP_STORE)                                                                                          \
    CASE(MLP_ADD) CASE(MLP_BIAS) CASE(MLP_BIAS_RELU) CASE(MLP_GATE) CASE(MLP_DESCEND) CASE(MLP_MULTIPLY)

/* `extra` points to this vector's bias or gate. */
INLINE void simple_epilogue(const mlp_epilogue_kind kind, real *out, const real *extra, vec minus_rate,
                            vec c) {
    switch (kind) {
    case MLP_ADD: c += vload(out); break;
    case MLP_BIAS: c += vload(extra); break;
    case MLP_BIAS_RELU: c = relu(c + vload(extra)); break;
    case MLP_GATE: c = vwhere(vload(extra) > 0, c); break;
    case MLP_DESCEND: c = vfma(minus_rate, c, vload(out)); break;
    case MLP_MULTIPLY: c *= vload(out); break;
    default: break;
    }
    vstore(out, c);
}

INLINE mlp_matrix extras_of(const mlp_epilogue_kind kind, const mlp_epilogue *e) {
    if (kind == MLP_BIAS || kind == MLP_BIAS_RELU) return (mlp_matrix){(void *)e->bias, 0};
    return kind == MLP_GATE ? (mlp_matrix){e->first, e->out.stride} : e->out;
}

INLINE vec minus_rate_of(const mlp_epilogue_kind kind, const mlp_epilogue *e) {
    return kind == MLP_DESCEND ? vsplat((real)-e->update->rate) : vzero();
}
