/* The fused GEMM: picks dense tiles, sparse tiles or dot products, and blocks the work for the caches. */
#pragma once
#include "dots.h"
#include "tiles.h"
#include "zeros.h"

enum { DENSE_DEPTH = 128, SPARSE_DEPTH = 64, CACHED_WEIGHTS = 256 << 10 /* bytes, beside two moments */ };

/* out(p, j) = stored(j, p), with zeros up to the end of the last vector of j. */
static void pack_transposed(real *out, ptrdiff_t stride, mlp_matrix stored, int depth, int columns) {
    for (int j = 0; j < columns; j += LANES)
        for (int p = 0; p < depth; p += LANES) {
            vec square[LANES];
            UNROLL
            for (int r = 0; r < LANES; r++)
                square[r] = j + r < columns ? vload(at(stored, j + r, p)) : vzero();
            vtranspose(square);
            UNROLL
            for (int r = 0; r < LANES; r++) vstore(out + (p + r) * stride + j, square[r]);
        }
}

/* Compares measured cycles for one row against one block of B. */
static bool skipping_pays(const mlp_gemm *p) {
    if (p->k == 0) return false;

    if (p->m == 1) return true;
    const int vectors = mlp_ceil_div(p->n, LANES), panels = mlp_ceil_div(vectors, SPARSE_VECTORS);
    const float steps = (float)p->k / (float)mlp_ceil_div(p->k, SPARSE_DEPTH);
    const float dense = steps * 0.53f * (float)vectors;
    const float overhead = 14.f * (float)panels + 2.5f * (float)vectors + (p->a_transposed ? 12 : 6);
    /* A step loads its vectors and one element, but cannot be quicker than its sums allow. */
    const float loading = 0.55f * (float)vectors + 0.4f * (float)panels,
                step = loading > 2.9f ? loading : 2.9f;
    if (dense <= overhead) return false;
    const float density =
        p->a_transposed ? sampled_density(p->a, p->k, p->m) : sampled_density(p->a, p->m, p->k);
    return density * steps * step + overhead < dense;
}

/* Dot products spare transposing B, but each ends in a sum across lanes. */
static bool dots_pay(const mlp_gemm *p) {
    const bool few_rows = p->m <= 4 || (p->m <= 12 && p->k >= 128);
    return p->b_transposed && (p->n <= 12 || few_rows) && p->k >= 4 * mlp_min(p->n, 12);
}

static void gemm(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    if (dots_pay(p)) {
        gemm_by_dots(e, p, scratch);
        return;
    }
    real *const packed = scratch, *const carried = packed + DENSE_DEPTH * PANEL;
    uint64_t *const nonzero = (uint64_t *)((char *)scratch + MLP_BLOCK_BYTES);
    const bool sparse = skipping_pays(p);
    const int depth = sparse ? SPARSE_DEPTH : DENSE_DEPTH, widest = sparse ? SPARSE_VECTORS : DENSE_VECTORS;
    const int vectors = mlp_ceil_div(p->n, LANES);
    panel s = {.epilogue = e, .carried = carried, .prefetch = p->prefetch};
    s.prefetches_for_update =
        e->kind == MLP_ADAM_STEP && p->k >= 16 && (ptrdiff_t)p->m * vectors * VECTOR_BYTES > CACHED_WEIGHTS;
    s.a_row = p->a_transposed ? 1 : p->a.stride;
    s.a_step = p->a_transposed ? p->a.stride : 1;

    for (s.row = 0; s.row < p->m; s.row += MLP_CHUNK_ROWS) {
        s.rows = mlp_min(MLP_CHUNK_ROWS, p->m - s.row);
        if (sparse) mark_nonzeros(nonzero, p, s.row, s.rows);
        /* Panels of even width: a narrow last one would run far below the peak. */
        for (int done = 0, panels = mlp_ceil_div(vectors, widest); panels; panels--) {
            const int width = mlp_ceil_div(vectors - done, panels);
            s.column = done * LANES;
            s.columns = mlp_min(width * LANES, p->n - s.column);
            done += width;
            for (int from = 0; from == 0 || from < p->k; from += depth) {
                s.depth = mlp_min(depth, p->k - from);
                s.first = from == 0;
                s.last = from + depth >= p->k;
                s.a = (const real *)p->a.data + s.row * s.a_row + from * s.a_step;
                s.nonzero = nonzero + from / 64 * MLP_CHUNK_ROWS;
                s.b = p->b_transposed ? (mlp_matrix){packed, width * LANES} : window(p->b, from, s.column);
                if (p->b_transposed)
                    pack_transposed(packed, s.b.stride, window(p->b, s.column, from), s.depth, s.columns);
                sparse ? sparse_panel(&s) : dense_panel(&s);
            }
        }
    }
}

static void sum_rows(const mlp_epilogue *e, mlp_matrix b, int rows, int columns) {
    for (int j = 0; j < columns; j += LANES) {
        vec sums[4] = {0};
        int i = 0;
        for (; i + 4 <= rows; i += 4) {
            UNROLL
            for (int r = 0; r < 4; r++) sums[r] += vload(at(b, i + r, j));
        }
        for (; i < rows; i++) sums[0] += vload(at(b, i, j));
        real *out = at(e->out, 0, j);
        const vec total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        vstore(out, e->kind == MLP_ADD ? vload(out) + total : total);
    }
}
