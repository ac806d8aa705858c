/* The GEMM on narrow numbers. Compiled for each instruction set, MLP_PRECISION and MLP_DOT_PRODUCTS (see
 * simd/words.h), with MLP_KERNELS set. It narrows a chunk of A to words, and hands it to the usual tiles. */
#include "blocks.h"
#include "narrowing.h"
#include "packing.h"
#ifdef HAS_BYTE_PAIRS
#include "dense_bytes.h"
#include "sparse_bytes.h"
#endif

INLINE void packed_block(panel *s, const mlp_gemm *p, int from, real *room) {
    s->b = window(packed_panel(p, s->column), from, 0);
    /* What follows a whole panel is the one that lies below it. */
    const int panels = s->columns == PANEL && s->column + PANEL < p->n ? 2 : 1;
    prefetch_next_block(s, p, s->b, panels * mlp_ceil_div(p->k, GROUP) - from - s->depth);
    if (!HALF_WORDS || s->b_has_half_words) return;
    const ptrdiff_t width = whole_vectors(s->columns);
    for (ptrdiff_t step = 0, depth = s->depth; step < depth; step++) {
        const real *row = at(s->b, step, 0);
        prefetch_vectors(row + STEPS_AHEAD * PACKED_ROW, PACKED_ROW / LANES, false);
        UNROLL
        for (int j = 0; j < PANEL; j += LANES)
            if (j < width) vstore(room + step * width + j, (vec)vload_half_words(row, j / LANES));
    }
    s->b = (mlp_matrix){room, width};
}

INLINE void load_b(panel *s, const mlp_gemm *p, int from, real *room) {
#ifdef NARROWS_WEIGHTS
    if (!p->packed) {
        s->b = (mlp_matrix){room, whole_vectors(s->columns)};
        narrow_b(s->b, p, from, s->depth, s->column, s->columns);
        return;
    }
#endif
    packed_block(s, p, from, room);
}

/* Whether widening a half word each time that a tile loads it costs less than a pass of its own. A dense tile
 * shares the load between its rows. That hides it among products of int16, and in AVX2's spare pipes. */
INLINE bool widens_in_tiles(const mlp_gemm *chunk, bool sparse) {
    if (!sparse) return GROUP > 1 || VECTOR_BYTES == 32 || chunk->m <= 48;
    return chunk->m <= FEW_ROWS || (float)chunk->m * density_of_a(chunk) <= FEW_ROWS;
}

static void gemm(const mlp_kernels *floats, const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
#ifdef WORDS_ARE_FLOATS
    /* The float weights hold the same values. Unless they are very many, reading those beats a pass that
     * widens. */
    if ((ptrdiff_t)p->k * p->n < 2 * L2_WEIGHTS && !widens_in_tiles(p, skipping_pays(p))) {
        mlp_gemm plain = *p;
        plain.packed = NULL;
        floats->gemm(e, &plain, scratch);
        return;
    }
#endif
    row_scales rows;
    panel s = {.epilogue = e, .apply_epilogue = floats->apply_epilogue};
    for (; s.row < p->m; s.row += s.rows) {
        mlp_gemm chunk = chunk_of(p, s.row);
        s.rows = chunk.m;
        s.scales = narrow_a(&chunk, &rows, (char *)scratch + mlp_scratch_bytes((size_t)p->k));
#ifdef HAS_BYTE_PAIRS
        void *const room = (char *)chunk.a.data + mlp_words_bytes((size_t)p->k);
        if (rows.any_negative ? multiply_dense_bytes(&s, p, &chunk, room, scratch)
                              : multiply_sparse_bytes(&s, p, &chunk, room, scratch))
            continue;
#endif
        const bool sparse = skipping_pays(&chunk);
        s.b_has_half_words = HALF_WORDS && widens_in_tiles(&chunk, sparse);
        multiply_chunk(&s, p, &chunk, sparse, scratch);
    }
}

#ifdef NARROWS_WEIGHTS
/* Narrowing both operands pays only in a large GEMM, and where skipping zeros would not save as much. */
static bool pays(const mlp_gemm *p) {
    return p->m >= 32 && p->n >= 32 && p->k >= 32 && p->k <= MLP_MOST_NARROW_INPUTS && density_of_a(p) > 0.3f;
}
#else
#define pays NULL
#endif

#ifndef MLP_DOT_PRODUCTS
#define MLP_DOT_PRODUCTS 0
#endif

const mlp_narrow_kernels MLP_KERNELS = {GROUP > 1, MLP_DOT_PRODUCTS, packed_bytes, pack, gemm, pays};
