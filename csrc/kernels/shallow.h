/* An update by the gradient of a few examples. Tiles would spend their time on beginning and ending, so the
 * epilogue works out each product itself, in one pass along the rows. It adds in order of p, as they do. */
#pragma once
#include "epilogue.h"

INLINE bool is_shallow_update(const mlp_epilogue *e, const mlp_gemm *p) {
    const bool updates = e->kind == MLP_DESCEND || e->kind == MLP_SGD_STEP || e->kind == MLP_ADAM_STEP;
    return updates && p->a_transposed && !p->b_transposed && p->k >= 1 && p->k <= MOST_FACTORS;
}

/* B's padding lets a narrow result pass for a whole vector. */
INLINE void shallow_update(const mlp_epilogue_kind kind, const int k, const bool is_narrow,
                           const mlp_epilogue *e, const mlp_gemm *p) {
    const mlp_block rows_of_b = {{p->b.data, 0}, 0, 0, p->m, is_narrow ? LANES : p->n, k, p->b.stride};
    const mlp_matrix a = p->a;
    if (kind != MLP_DESCEND)
        update_block(kind, e, rows_of_b, &a);
    else if (rows_of_b.columns < 8 * LANES) /* a short row costs less than a branch that is hard to predict */
        simple_epilogue_block(kind, e, rows_of_b, &a, false);
    else
        simple_epilogue_block(kind, e, rows_of_b, &a, true);
}

#define WIDE_AND_NARROW(EACH, kind, k) EACH(kind, k, 0) EACH(kind, k, 1)
#define RULES(EACH, k)                                                                                       \
    WIDE_AND_NARROW(EACH, MLP_DESCEND, k)                                                                    \
    WIDE_AND_NARROW(EACH, MLP_SGD_STEP, k) WIDE_AND_NARROW(EACH, MLP_ADAM_STEP, k)
#define SHALLOW_CASES(EACH) RULES(EACH, 1) RULES(EACH, 2) RULES(EACH, 3) RULES(EACH, 4)
#define DEFINE(kind, k, is_narrow)                                                                           \
    static void shallow_##kind##_##k##_##is_narrow(const mlp_epilogue *e, const mlp_gemm *p,                 \
                                                   void *scratch) {                                          \
        (void)scratch;                                                                                       \
        shallow_update(kind, k, is_narrow, e, p);                                                            \
    }
SHALLOW_CASES(DEFINE)
#undef DEFINE

INLINE mlp_gemm_kernel *shallow_kernel(const mlp_epilogue *e, const mlp_gemm *p) {
#define ENTRY(kind, k, is_narrow) [kind][k - 1][is_narrow] = shallow_##kind##_##k##_##is_narrow,
    static mlp_gemm_kernel *const kernels[][MOST_FACTORS][2] = {SHALLOW_CASES(ENTRY)};
#undef ENTRY
    return kernels[e->kind][p->k - 1][p->n <= LANES];
}
