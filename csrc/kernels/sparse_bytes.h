/* Exact products of int8 for an A that is not negative, through vbyte_pairs.
 *
 * That instruction does twice the work of the one for int16 and needs no widened B, but it adds in only 16
 * bits, which large inputs would saturate. A row's greatest input sets its scale, so few are large. This
 * sparse tile classifies A's words by size: small ones share their 16 bits in twos, medium ones go alone, and
 * large ones are multiplied as int16. */
#pragma once
#include "blocks.h"
#include "packing.h"

typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t ushorts __attribute__((vector_size(VECTOR_BYTES)));

enum {
    MOST_MEDIUM = INT16_MAX / 127,  /* the greatest sum of a word's two values; no weight is -128 */
    PAIRS_DEPTH = 2 * SPARSE_DEPTH, /* a block of B fills half of the L1 cache */
    /* Every panel takes the same branches, and the branch predictor holds those of about so many words of A.
     */
    PREDICTABLE_WORDS = 1 << 14,
};

/* ---- Classifying A's words ---- */

/* SPARSE_DEPTH words of a row. */
typedef struct {
    uint64_t small, medium, large; /* a bit for each that is not zero; an even number are small */
    int16_t pairs[SPARSE_DEPTH];   /* each as two bytes */
} classed_words;

INLINE void classify_words(classed_words *out, const real *row, int count) {
    uint64_t nonzero = 0, over_small = 0, large = 0;
    for (int j = 0; j < count; j += 2 * LANES) {
        words a[2];
        UNROLL
        for (int v = 0; v < 2; v++) {
            const int place = j + v * LANES;
            a[v] = (words)(place < count ? vload(row + place) : vzero());
            const words sum = vadd_shorts(a[v], (words){0});
            nonzero |= vtrue_lanes(sum > 0) << place;
            over_small |= vtrue_lanes(sum > MOST_MEDIUM / 2) << place;
            large |= vtrue_lanes(sum > MOST_MEDIUM) << place;
        }
        const words bytes = vpack_unsigned_bytes(a[0], a[1]);
        memcpy(out->pairs + j, &bytes, sizeof bytes);
    }
    uint64_t small = nonzero & ~over_small;
    small &= small - (uint64_t)(__builtin_popcountll(small) & 1); /* an odd one out goes alone */
    out->small = small, out->medium = nonzero & ~small & ~large, out->large = large;
}

NOINLINE void classify_rows(classed_words *out, mlp_matrix a, int rows, int k) {
    for (int i = 0; i < rows; i++)
        for (int from = 0; from < k; from += SPARSE_DEPTH)
            classify_words(out++, at(a, i, from), mlp_min(SPARSE_DEPTH, k - from));
}

/* Compares a panel's cycles on a Zen 3 with those of the tiles of int16, on a few runs spread over A. */
INLINE bool classifying_pays(const mlp_gemm *chunk) {
    if (chunk->m == 1 || chunk->n < 48) return false;
    const int samples = mlp_min(6, chunk->m / 2), run = mlp_min(SPARSE_DEPTH, chunk->k);
    int small = 0, medium = 0, large = 0;
    for (int s = 0; s < samples; s++) {
        const int from = (chunk->k - run) * (2 * s + 1) / (2 * samples) / LANES * LANES;
        classed_words w;
        classify_rows(&w, window(chunk->a, chunk->m * s / samples, from), 1, run);
        small += __builtin_popcountll(w.small);
        medium += __builtin_popcountll(w.medium);
        large += __builtin_popcountll(w.large);
    }
    const float bytes = 3.5f * (float)small + 4.7f * (float)medium + 7.5f * (float)large,
                sparse = (chunk->m <= FEW_ROWS ? 7.5f : 4.9f) * (float)(small + medium + large),
                dense = (5.4f * (float)run - 45) * (float)samples;
    return bytes < sparse && bytes < dense;
}

/* ---- The tile ---- */

/* Sums of up to 128 int16, with no widening. `wrapped` is exact modulo 2^16, and `coarse`, the sum of their
 * high bytes, is near enough to tell how often it has wrapped. */
typedef struct {
    ushorts wrapped[SPARSE_VECTORS / 2];
    shorts coarse[SPARSE_VECTORS / 2];
} short_sums;

_Static_assert(PAIRS_DEPTH * 255 <= INT16_MAX, "the sum of the low bytes is an int16 too");

/* Adds the products of the words in `bits`, `together` at a time. */
INLINE void multiply_pairs(short_sums *c, const int vectors, const int16_t *pairs, const real *b,
                           uint64_t bits, const int together) {
    while (bits) {
        shorts sums[SPARSE_VECTORS / 2] = {0};
        UNROLL
        for (int term = 0; term < together; term++, bits &= bits - 1) {
            ptrdiff_t p = __builtin_ctzll(bits);
            const words a = (words)(pairs[p] + (shorts){0});
            __asm__("" : "+r"(p) : "x"(a)); /* load first, or GCC shifts a copy of p */
            const real *row = b + p * PACKED_ROW;
            __asm__("" : "+r"(row)); /* as in deep_tile */
            UNROLL
            for (int v = 0; v < vectors / 2; v++)
                sums[v] += (shorts)vbyte_pairs(a, (words)vload(row + v * LANES));
        }
        UNROLL
        for (int v = 0; v < vectors / 2; v++) c->wrapped[v] += (ushorts)sums[v], c->coarse[v] += sums[v] >> 8;
    }
}

INLINE void add_short_sums(wvec *c, const int vectors, const short_sums *sums) {
    const words one_and_256 = (1 | 256 << 16) + (words){0};
    UNROLL
    for (int v = 0; v < vectors; v += 2) {
        const ushorts high = (ushorts)sums->coarse[v / 2], low = sums->wrapped[v / 2] - (high << 8);
        words pair[2];
        vzip_shorts(pair, (words)low, (words)high);
        vswap_middles(pair);
        c[v] = vdot_shorts(pair[0], one_and_256, c[v]);
        c[v + 1] = vdot_shorts(pair[1], one_and_256, c[v + 1]);
    }
}

/* `classed` has the first row's words for this block, and each later row's `stride` further on. */
INLINE void classed_tiles(const int vectors, const panel *s, const classed_words *classed, int stride) {
    const int share = mlp_min(MOST_PREFETCHES / 2, mlp_ceil_div(s->next_depth, s->rows)),
              runs = mlp_ceil_div(s->depth, SPARSE_DEPTH);
    const real *const b = s->b.data;
    for (int i = 0, next = 0; i < s->rows; i++, classed += stride) {
        mlp_prefetch_queued(s->prefetch, 4 * GROUP);
        for (const int end = mlp_min(next + share, s->next_depth); next < end; next++)
            prefetch_vectors(at(s->next_b, next, 0), vectors / 2, true);
        short_sums sums = {0};
        for (int run = 0; run < runs; run++) {
            const real *const rows_of_b = b + run * SPARSE_DEPTH * PACKED_ROW;
            multiply_pairs(&sums, vectors, classed[run].pairs, rows_of_b, classed[run].small, 2);
            multiply_pairs(&sums, vectors, classed[run].pairs, rows_of_b, classed[run].medium, 1);
        }
        wvec c[SPARSE_VECTORS];
        begin_tile(c, 1, vectors, s, i);
        add_short_sums(c, vectors, &sums);
        for (int run = 0; run < runs; run++)
            for (uint64_t large = classed[run].large; large; large &= large - 1) {
                const ptrdiff_t p = run * SPARSE_DEPTH + __builtin_ctzll(large);
                multiply_step(c, 1, vectors, true, s->a + i * s->a_row + p, 0, b + p * PACKED_ROW);
            }
        end_tile(c, 1, vectors, s, i);
    }
}

/* Rows are padded to a line, which is an even number of vectors. */
NOINLINE void classed_panel(panel *given, const classed_words *classed, int stride) {
    const panel copy = *given;
    switch (mlp_ceil_div(copy.columns, 2 * LANES)) {
    case 1: multiply_panel(given, DENSE_TILES); break; /* too narrow to gain from skipping */
    case 2: classed_tiles(4, &copy, classed, stride); break;
    case 3: classed_tiles(6, &copy, classed, stride); break;
    default: classed_tiles(8, &copy, classed, stride);
    }
}

/* ---- The chunk ---- */

/* Multiplies the rows that s names, whose words `chunk` has. */
INLINE void multiply_classed(panel *s, const mlp_gemm *p, const mlp_gemm *chunk, classed_words *classed,
                             void *scratch) {
    classify_rows(classed, chunk->a, chunk->m, chunk->k);
    s->b_has_half_words = true;
    s->band = (mlp_range){0, p->n};
    panel_walk walk = begin_panels(s, p, SPARSE_VECTORS, scratch);
    while (next_panel(s, &walk, p))
        for (int from = 0; from < chunk->k; from += PAIRS_DEPTH) {
            begin_block(s, p, chunk, from, PAIRS_DEPTH, scratch);
            classed_panel(s, classed + from / SPARSE_DEPTH, mlp_ceil_div(chunk->k, SPARSE_DEPTH));
        }
}

/* Takes the place of multiply_chunk, or does nothing and returns false where that would be faster. */
NOINLINE bool multiply_sparse_bytes(const panel *s, const mlp_gemm *p, const mlp_gemm *chunk, void *room,
                                    void *scratch) {
    if (!classifying_pays(chunk)) return false;
    const int groups = mlp_ceil_div(s->rows, mlp_max(32, PREDICTABLE_WORDS / chunk->k)),
              most = mlp_ceil_div(s->rows, groups);
    for (int first = 0; first < s->rows; first += most) {
        panel group = *s;
        group.row += first, group.rows = mlp_min(most, s->rows - first);
        group.scales.row_scales += first;
        mlp_gemm rows = *chunk;
        rows.m = group.rows, rows.a = window(chunk->a, first, 0);
        multiply_classed(&group, p, &rows, room, scratch);
    }
    return true;
}
