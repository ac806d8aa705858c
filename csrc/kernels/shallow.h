/* An update by the gradient of a few examples. Tiles would spend their time on beginning and ending, so the
 * epilogue works out each product itself, in one pass along the rows. It adds in order of p, as they do. */
#pragma once
#include "epilogue.h"

INLINE bool is_shallow_update(const mlp_epilogue *e, const mlp_gemm *p) {
    const bool updates = e->kind == MLP_DESCEND || e->kind == MLP_SGD_STEP || e->kind == MLP_ADAM_STEP;
    return updates && p->a_transposed && !p->b_transposed && p->k >= 1 && p->k <= MOST_FACTORS;
}

INLINE void update_at_depth(const mlp_epilogue *e, const mlp_gemm *p, const int k) {
    const mlp_block rows_of_b = {{p->b.data, 0}, 0, 0, p->m, p->n, k, p->b.stride};
    const mlp_matrix a = p->a;
    if (e->kind == MLP_ADAM_STEP)
        update_block(MLP_ADAM_STEP, e, rows_of_b, &a);
    else if (e->kind == MLP_SGD_STEP)
        update_block(MLP_SGD_STEP, e, rows_of_b, &a);
    else if (p->n < 8 * LANES) /* a short row costs less than a branch that is hard to predict */
        simple_epilogue_block(MLP_DESCEND, e, rows_of_b, &a, false);
    else
        simple_epilogue_block(MLP_DESCEND, e, rows_of_b, &a, true);
}

NOINLINE void shallow_update(const mlp_epilogue *e, const mlp_gemm *p) {
    switch (p->k) {
    case 1: update_at_depth(e, p, 1); break;
    case 2: update_at_depth(e, p, 2); break;
    case 3: update_at_depth(e, p, 3); break;
    default: update_at_depth(e, p, 4);
    }
}
