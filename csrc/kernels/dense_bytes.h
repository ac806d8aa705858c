/* Exact products of int8 for a dense A of both signs, through vbyte_pairs.
 *
 * That instruction is faster than the one for int16, but it adds in only 16 bits, which large inputs would
 * saturate. A row's extremes set its scale, so few are large. A chunk of A is therefore split: its small
 * words become bytes, and the large ones are listed and multiplied as int16.
 *
 * One operand must be unsigned, so the weights get 128 added, and each row's sums begin that much lower. */
#pragma once
#include "blocks.h"
#include "packing.h"

enum {
    BYTE_ROWS = 4,
    BYTE_COLUMNS = 2 * LANES, /* a vector of half words */
    BYTE_DEPTH = 256,         /* words of four bytes; a block of B fills half of the L1 cache */
    LARGE_SHARE = 10,         /* with more than one large word in so many, nothing is gained */
};
_Static_assert(LARGE_SHARE >= 5, "the bytes and the list together must be no larger than the words");

typedef struct {
    int32_t place;
    real word;
} large_word;

typedef struct {
    mlp_matrix bytes; /* with zeros for the large words */
    large_word *large;
    int starts[MLP_CHUNK_ROWS + 1]; /* of each row's large words */
    int32_t byte_sums[MLP_CHUNK_ROWS];
} split_rows;

/* ---- Splitting A ---- */

/* True unless both values fit a signed byte, as their squares show, and 255 times their sum fits int16. */
INLINE words are_large(words a) {
    const words zeros = {0}, sums = vadd_shorts(a, zeros);
    return (vdot_shorts(a, a, zeros) > 127 * 127) | (sums > 128) | (sums < -128);
}

INLINE void split_row(split_rows *a, int i, const real *row, int k) {
    large_word *large = a->large + a->starts[i];
    real *const bytes = at(a->bytes, i, 0);
    words total = {0};
    for (int from = 0; from < k; from += 64) {
        uint64_t bits = 0;
        for (int j = from; j < mlp_min(k, from + 64); j += 2 * LANES) {
            words small[2];
            UNROLL
            for (int v = 0; v < 2; v++) {
                const int place = j + v * LANES;
                const words both = (words)(place < k ? vload(row + place) : vzero()),
                            is_large = are_large(both);
                bits |= vtrue_lanes(is_large) << (place - from);
                small[v] = both & ~is_large;
                total = vadd_shorts(small[v], total);
            }
            vstore(bytes + j / 2, (vec)vpack_bytes(small[0], small[1]));
        }
        for (; bits; bits &= bits - 1, large++) {
            large->place = from + __builtin_ctzll(bits);
            memcpy(&large->word, row + large->place, sizeof(real));
        }
    }
    a->starts[i + 1] = (int)(large - a->large);
    a->byte_sums[i] = 0;
    for (int lane = 0; lane < LANES; lane++) a->byte_sums[i] += total[lane];
}

/* Gives up once the rows so far have too many large words, which also bounds what it writes to `room`. */
NOINLINE bool split_chunk(split_rows *a, const mlp_gemm *chunk, void *room) {
    a->bytes = (mlp_matrix){room, mlp_padded(mlp_ceil_div(chunk->k, 2), sizeof(real))};
    a->large = (large_word *)at(a->bytes, chunk->m, 0);
    a->starts[0] = 0;
    for (int i = 0; i < chunk->m; i++) {
        split_row(a, i, at(chunk->a, i, 0), chunk->k);
        if (a->starts[i + 1] > (i + 4) * (chunk->k / LARGE_SHARE)) return false;
    }
    return true;
}

/* ---- Multiplying ---- */

/* Begins the carried sums of a whole packed panel. */
NOINLINE void multiply_large_words(const panel *given, const split_rows *a, mlp_matrix b) {
    panel s = *given;
    s.last = false; /* so that each tile ends in the carried sums */
    for (int i = 0; i < s.rows; i++) {
        wvec c[SPARSE_VECTORS];
        UNROLL
        for (int v = 0; v < SPARSE_VECTORS; v++) c[v] = (wvec){0} - 128 * a->byte_sums[i];
        for (const large_word *w = a->large + a->starts[i]; w < a->large + a->starts[i + 1]; w++)
            multiply_step(c, 1, SPARSE_VECTORS, true, &w->word, 0, at(b, w->place, 0));
        end_tile(c, 1, SPARSE_VECTORS, &s, i);
    }
}

/* The packed weights of a block, and those to prefetch. */
typedef struct {
    const real *first_row, *last_row;
    const char *next;
} byte_source;

/* Two rows of half words become one of unsigned bytes. An odd last row is repeated, against zeros in A. */
INLINE void join_half_words(words weights[2], real *out, const real *row, const real *last_row) {
    __builtin_prefetch(row + STEPS_AHEAD * PACKED_ROW);
    __builtin_prefetch(row + (STEPS_AHEAD + 1) * PACKED_ROW);
    vzip_shorts(weights, (words)vload(row), (words)vload(row < last_row ? row + PACKED_ROW : row));
    UNROLL
    for (int v = 0; v < 2; v++) vstore(out + v * LANES, (vec)(weights[v] ^= (int32_t)0x80808080u));
}

/* Joining leaves B's columns out of order. It is cheaper to have the sums follow them. */
INLINE void swap_columns(wvec *c, const int rows) {
    UNROLL
    for (int r = 0; r < rows; r++) vswap_middles(c + 2 * r);
}

/* As dense_tiles. With `joins`, one tile fills s->b for the others, in the pipes that its products leave
 * idle. Between them, a packed panel's tiles prefetch all of the next one. */
INLINE int byte_tiles(const int rows, const bool joins, const panel *s, int i, byte_source *source) {
    const ptrdiff_t pace = mlp_ceil_div(BYTE_COLUMNS * (int)sizeof(real) * rows, s->rows);
    for (const int end = joins ? rows : s->rows; i + rows <= end; i += rows) {
        mlp_prefetch_queued(s->prefetch, MOST_PREFETCHES);
        wvec c[MOST_SUMS];
        begin_tile(c, rows, 2, s, i);
        swap_columns(c, rows);
        const real *a = s->a + i * s->a_row, *packed = source->first_row;
        real *b = s->b.data;
        for (int left = s->depth; left > 0; left--, a++, b += BYTE_COLUMNS, packed += 2 * PACKED_ROW) {
            __builtin_prefetch(source->next += pace, 0, 2);
            words weights[2];
            if (joins)
                join_half_words(weights, b, packed, source->last_row);
            else
                weights[0] = (words)vload(b), weights[1] = (words)vload(b + LANES);
            UNROLL
            for (int t = 0; t < rows * 2; t++)
                c[t] = vadd_shorts(vbyte_pairs(weights[t % 2], vbroadcast(a + t / 2 * s->a_row)), c[t]);
        }
        swap_columns(c, rows);
        end_tile(c, rows, 2, s, i);
    }
    return i;
}

NOINLINE const char *byte_panel(const panel *given, byte_source source) {
    const panel copy = *given;
    int i = byte_tiles(BYTE_ROWS, true, &copy, 0, &source);
    i = byte_tiles(BYTE_ROWS, false, &copy, i, &source);
    byte_tiles(1, false, &copy, i, &source);
    return source.next;
}

/* Adds the small words' products to the carried sums of a panel, and ends its tiles. */
INLINE void multiply_small_words(const panel *s, const split_rows *a, const mlp_gemm *p, int k,
                                 const char *next, real *room) {
    const mlp_matrix b = packed_panel(p, s->column);
    panel part = *s;
    part.first = false;
    part.a_row = a->bytes.stride;
    part.b.data = room;
    for (int j = 0; j < s->columns; j += BYTE_COLUMNS) {
        part.column = s->column + j;
        part.columns = mlp_min(BYTE_COLUMNS, s->columns - j);
        part.carried = s->carried + place_in_panel(p, s->column) + j;
        part.waiting = window(s->waiting, 0, j);
        for (int from = 0; from < k; from += 2 * BYTE_DEPTH) {
            const int half_words = mlp_min(2 * BYTE_DEPTH, k - from);
            part.depth = mlp_ceil_div(half_words, 2);
            part.last = from + half_words == k;
            part.a = at(a->bytes, 0, from / 2);
            next = byte_panel(&part, (byte_source){at(b, from, j / 2), at(b, k - 1, j / 2), next});
        }
    }
}

/* Splitting A takes a pass that the columns share, and joining B takes a whole tile of rows.
 * With many zero words, sparse tiles of int16 are faster. */
INLINE bool splitting_may_pay(const mlp_gemm *chunk) {
    return chunk->m >= BYTE_ROWS && chunk->k >= 256 / GROUP && chunk->n >= 128 && density_of_a(chunk) > 0.72f;
}

/* Takes the place of multiply_chunk, or does nothing and returns false where that would be faster. */
NOINLINE bool multiply_dense_bytes(panel *s, const mlp_gemm *p, const mlp_gemm *chunk, void *room,
                                   void *scratch) {
    split_rows a;
    if (!splitting_may_pay(chunk) || !split_chunk(&a, chunk, room)) return false;
    s->band = (mlp_range){0, p->n};
    panel_walk walk = begin_panels(s, p, SPARSE_VECTORS, scratch);
    while (next_panel(s, &walk, p)) {
        const int end = s->column + s->columns;
        multiply_large_words(s, &a, packed_panel(p, s->column - place_in_panel(p, s->column)));
        multiply_small_words(s, &a, p, chunk->k, packed_panel(p, end < p->n ? end : 0).data, scratch);
    }
    return true;
}
