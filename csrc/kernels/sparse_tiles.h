/* Tiles that take only the steps at which a row of A is not zero. */
#pragma once
#include "tiles.h"

/* For each row, the step at the lowest bit of its word in `nonzero`, which is then cleared. */
INLINE void nonzero_step(wvec *c, const int rows, const int vectors, const bool half_words, const panel *s,
                         const real *a, const real *b, uint64_t *nonzero) {
    UNROLL
    for (int r = 0; r < rows; r++) {
        const ptrdiff_t p = __builtin_ctzll(nonzero[r]);
        multiply_step(c + r * vectors, 1, vectors, half_words, a + r * s->a_row + p * s->a_step, 0,
                      b + p * s->b.stride);
        nonzero[r] &= nonzero[r] - 1;
    }
}

/* Runs tiles of one row or two from row i on, and returns the first row left over. With `prefetches_b`, each
 * tile's first steps prefetch its share of the rows of B's next block. */
INLINE int sparse_tiles(const int rows, const int vectors, const bool half_words, const bool prefetches_b,
                        const panel *s, int i) {
    mlp_prefetch_queue prefetch = *s->prefetch;
    const mlp_epilogue_kind kind = s->epilogue->kind;
    const bool zeros_change_nothing =
        s->first == s->last && (!s->last || kind == MLP_DESCEND || kind == MLP_ADD);
    const int share = prefetches_b ? mlp_ceil_div(s->next_depth, s->rows) : 0;
    /* A tile ends in a mispredicted branch, after which the next should not have to wait for its bits.
     * mlp_scratch_bytes has room for reading past the last row's. */
    uint64_t coming[2] = {s->nonzero[i], s->nonzero[i + 1]};
    for (int next = i * share; i + rows <= s->rows; i += rows) {
        mlp_prefetch_queued(&prefetch, 4 * GROUP * rows);
        uint64_t nonzero[2] = {coming[0], coming[rows - 1]};
        coming[0] = s->nonzero[i + rows], coming[1] = s->nonzero[i + rows + 1];
        if (!(nonzero[0] | nonzero[1]) && zeros_change_nothing) continue;
        const real *a = s->a + i * s->a_row, *b = s->b.data;
        __asm__("" : "+r"(a)); /* or GCC adds the row's offset at each step */
        wvec c[2 * SPARSE_VECTORS];
        begin_tile(c, rows, vectors, s, i);
        for (const int end = mlp_min((i + rows) * share, s->next_depth);
             prefetches_b && next < end && nonzero[0] && nonzero[rows - 1]; next++) {
            prefetch_vectors(at(s->next_b, next, 0), vectors / (1 + HALF_WORDS), true);
            nonzero_step(c, rows, vectors, half_words, s, a, b, nonzero);
        }
        if (rows == 2) {
            const int both = mlp_min(__builtin_popcountll(nonzero[0]), __builtin_popcountll(nonzero[1]));
            for (int left = both; left; left--) nonzero_step(c, 2, vectors, half_words, s, a, b, nonzero);
        }
        UNROLL
        for (int r = 0; r < rows; r++)
            while (nonzero[r])
                nonzero_step(c + r * vectors, 1, vectors, half_words, s, a + r * s->a_row, b, nonzero + r);
        end_tile(c, rows, vectors, s, i);
    }
    *s->prefetch = prefetch;
    return i;
}

INLINE void sparse_rows(const int vectors, const bool prefetches_b, const panel *s) {
    HALF_WORDS && s->b_has_half_words ? sparse_tiles(1, vectors, true, prefetches_b, s, 0)
                                      : sparse_tiles(1, vectors, false, prefetches_b, s, 0);
}

/* One row of a narrow panel has too few sums to hide their latency, so two rows interleave their steps. */
INLINE bool can_pair(int vectors) { return GROUP == 1 && !HALF_WORDS && vectors < SPARSE_VECTORS; }

/* That gains nothing where rows have few steps, or as unequal numbers of them as those of a transposed A. */
INLINE bool pairing_pays(const panel *s) {
    const int vectors = mlp_ceil_div(s->columns, LANES);
    return can_pair(vectors) && s->a_step == 1 &&
           __builtin_popcountll(s->nonzero[0]) + __builtin_popcountll(s->nonzero[s->rows - 1]) >= 5 * vectors;
}

INLINE void paired_rows(const int vectors, const panel *s) {
    const int i = s->next_depth ? sparse_tiles(2, vectors, false, true, s, 0)
                                : sparse_tiles(2, vectors, false, false, s, 0);
    sparse_tiles(1, vectors, false, false, s, i);
}

/* A GEMM of one row shares no block of B, so its sparse tile runs the whole depth and carries nothing. */
INLINE void deep_tile(const int vectors, const panel *s) {
    wvec c[SPARSE_VECTORS] = {0};
    for (ptrdiff_t from = 0; from < s->depth; from += SPARSE_DEPTH) {
        mlp_prefetch_queued(s->prefetch, 4 * GROUP);
        uint64_t nonzero = s->nonzero[from / SPARSE_DEPTH * MLP_CHUNK_ROWS];
        const real *a = s->a + from * s->a_step, *b = at(s->b, from, 0);
        __asm__("" : "+r"(a), "+r"(b)); /* or GCC keeps a pointer for each vector, and spills them */
        while (nonzero) nonzero_step(c, 1, vectors, HALF_WORDS, s, a, b, &nonzero);
    }
    end_tile(c, 1, vectors, s, 0);
}
