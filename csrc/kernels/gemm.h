/* The fused GEMM on floats: dot products, a shallow update, streamed rows of B, or tiles. */
#pragma once
#include "blocks.h"
#include "dots.h"
#include "shallow.h"
#include "small.h"
#include "streaming.h"

INLINE void load_b(panel *s, const mlp_gemm *p, int from, real *room) {
    const mlp_matrix block = window(p->b, from, s->column), copy = {room, whole_vectors(s->columns)};
    if (p->b_transposed)
        pack_transposed(room, copy.stride, window(p->b, s->column, from), s->depth, s->columns);
    else if (copying_b_pays(s, p))
        for (int step = 0, depth = s->depth; step < depth; step++)
            for (int j = 0; j < copy.stride; j += LANES) vstore(at(copy, step, j), vload(at(block, step, j)));
    if (!p->b_transposed) prefetch_next_block(s, p, block, p->k - from - s->depth);
    s->b = p->b_transposed || copying_b_pays(s, p) ? copy : block;
}

/* Dot products spare transposing B, but each ends in a sum across lanes. */
static bool dots_pay(const mlp_gemm *p) {
    const bool few_rows = p->m <= 4 || (p->m <= 12 && p->k >= 128);
    const bool is_deep = p->k >= 4 * mlp_min(p->n, p->m <= 4 ? 4 : 12);
    return p->b_transposed && (p->m == 1 || ((p->n <= 12 || few_rows) && is_deep));
}

NOINLINE void blocked_gemm(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    const bool sparse = skipping_pays(p);
    panel s = {.epilogue = e, .apply_epilogue = apply_epilogue};
    for (; s.row < p->m; s.row += s.rows) {
        const mlp_gemm chunk = chunk_of(p, s.row);
        s.rows = chunk.m;
        multiply_chunk(&s, p, &chunk, sparse, scratch);
    }
}

/* This choice looks at A's values, so a replayed step makes it anew. */
static void large_gemm(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    (streaming_pays(p) ? streaming_gemm : blocked_gemm)(e, p, scratch);
}

static mlp_gemm_kernel *gemm_for(const mlp_epilogue *e, const mlp_gemm *p) {
    if (is_shallow_update(e, p)) return shallow_kernel(e, p);
    if (dots_pay(p)) return dots_kernel(p);
    return is_small(p) ? small_kernel(p) : large_gemm;
}

static void gemm(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) { gemm_for(e, p)(e, p, scratch); }

static void sum_rows(const mlp_epilogue *e, const mlp_block *block) {
    const mlp_matrix b = block->values;
    const int rows = block->rows, columns = block->columns;
    for (int j = 0; j < columns; j += LANES) {
        vec sums[4] = {0};
        int i = 0;
        for (; i + 4 <= rows; i += 4) {
            UNROLL
            for (int r = 0; r < 4; r++) sums[r] += vload(at(b, i + r, j));
        }
#pragma GCC unroll 1
        for (; i < rows; i++) sums[0] += vload(at(b, i, j));
        real *out = at(e->out, 0, j);
        const vec total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        vstore(out, e->kind == MLP_ADD ? vload(out) + total : total);
    }
}
