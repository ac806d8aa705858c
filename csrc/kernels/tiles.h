/* Register tiles: c[r][v] += A(i + r, p) * B(p, v-th vector), one word of A broadcast against rows of B.
 *
 * The dense tile takes every p. The sparse tile takes one row of A and only the p where it is not zero. Both
 * add in order of p, so on finite weights they give the same bits and the choice between them is invisible.
 */
#pragma once
#include "simple_epilogue.h"

enum {
    /* Narrow words need a spare register, and their tiles must divide a packed panel. */
    DENSE_VECTORS = REGISTERS == 32 ? 4
    : GROUP > 1 || HALF_WORDS       ? 2
                                    : 3,
    SPARSE_VECTORS = 8,     /* enough independent sums to hide the latency of two FMA units */
    SPARSE_DEPTH = 64,      /* a bit for each step */
    FMAS_PER_PREFETCH = 32, /* about the pace at which memory delivers lines */
    MOST_PREFETCHES = 16,   /* at once; more would stall the core until the first ones arrive */
    STEPS_AHEAD =
        12, /* the first dense tile meets B cold, in rows too far apart for the CPU's own prefetcher */
    STEPS_PER_PREFETCH = 8, /* of a row of B's next block; a burst of them would stall on the TLB */
    MOST_SUMS = REGISTERS == 32 ? 24 : 12,
    PANEL = SPARSE_VECTORS * LANES, /* row stride of packed B and of carried sums */
};

/* What turns integer sums into floats: (sum - row_offset * column_sum) * (row_scale * column_scale). */
typedef struct {
    const real *row_scales, *column_scales;
    const int32_t *row_offsets, *column_sums; /* no offsets if all are zero */
} sum_scales;

/* Some rows of A against a block of B. A block that rows share is small enough to stay in the cache. */
typedef struct {
    const mlp_epilogue *epilogue;
    void (*apply_epilogue)(const mlp_epilogue *, const mlp_block *);
    int row, rows, column, columns; /* where the result belongs */
    int depth;
    const real *a;
    ptrdiff_t a_row, a_step; /* A(i, p) = a[i * a_row + p * a_step] */
    mlp_matrix b;
    bool b_has_half_words;
    mlp_matrix next_b; /* the block after this one, where it is stored */
    int next_depth;    /* how many of its rows to prefetch */
    sum_scales scales;
    const uint64_t *nonzero; /* sparse tiles: a word for each row, with bit p set where A(i, p) != 0 */
    real *carried;           /* sums between the blocks of a long inner dimension */
    mlp_matrix waiting;      /* finished sums, for an epilogue that waits */
    bool first, last;        /* among the blocks of the inner dimension */
    mlp_prefetch_queue *prefetch;
} panel;

INLINE void begin_tile(wvec *c, const int rows, const int vectors, const panel *s, int i) {
    UNROLL
    for (int t = 0; t < rows * vectors; t++) c[t] = (wvec){0};
    if (s->first) return;
    UNROLL
    for (int t = 0; t < rows * vectors; t++)
        c[t] = (wvec)vload(s->carried + i * PANEL + t / vectors * PANEL + t % vectors * LANES);
}

INLINE void emit_tile(const mlp_epilogue_kind kind, const vec *c, const int rows, const int vectors,
                      mlp_matrix out, mlp_matrix extras, vec minus_rate) {
    UNROLL
    for (int t = 0; t < rows * vectors; t++)
        simple_epilogue(kind, at(out, t / vectors, t % vectors * LANES),
                        at(extras, t / vectors, t % vectors * LANES), minus_rate, c[t]);
}

/* Sums that are carried on keep their bits. */
INLINE void to_floats(vec *c, const wvec *sums, const int rows, const int vectors, const panel *s, int i) {
    UNROLL
    for (int t = 0; t < rows * vectors; t++) c[t] = (vec)sums[t];
#ifdef SUMS_ARE_INTEGERS
    const sum_scales *by = &s->scales;
    if (!s->last) return;
    if (by->row_offsets) {
        UNROLL
        for (int t = 0; t < rows * vectors; t++) {
            const words column_sums = *(const words *)(by->column_sums + s->column + t % vectors * LANES);
            c[t] = (vec)((words)c[t] - by->row_offsets[i + t / vectors] * column_sums);
        }
    }
    UNROLL
    for (int t = 0; t < rows * vectors; t++)
        c[t] = __builtin_convertvector((words)c[t], vec) *
               (by->row_scales[i + t / vectors] * vload(by->column_scales + s->column + t % vectors * LANES));
#else
    (void)s, (void)i;
#endif
}

/* An activation or an update rule is a long chain of steps, and needs more vectors in flight than one tile
 * has. */
INLINE bool waits_for_panels(const mlp_epilogue *e) {
    return e->kind == MLP_ACTIVATE || e->kind == MLP_SGD_STEP || e->kind == MLP_ADAM_STEP;
}

INLINE void end_tile(const wvec *given, const int rows, const int vectors, const panel *s, int i) {
    const mlp_epilogue *e = s->epilogue;
    vec c[MOST_SUMS + SPARSE_VECTORS]; /* enough for any tile */
    to_floats(c, given, rows, vectors, s, i);
    if (s->last) switch (e->kind) {
#define CASE(kind)                                                                                           \
    case kind:                                                                                               \
        emit_tile(kind, c, rows, vectors, window(e->out, s->row + i, s->column),                             \
                  window(extras_of(kind, e), s->row + i, s->column), minus_rate_of(kind, e));                \
        return;
#if defined(SUMS_ARE_INTEGERS) || (defined(MLP_PRECISION) && defined(WORDS_ARE_FLOATS))
            CASE(MLP_BIAS)
            CASE(MLP_BIAS_RELU) /* these words never train */
#else
            SIMPLE_KINDS(CASE)
#endif
#undef CASE
        default: break;
        }
    if (s->last && waits_for_panels(e)) {
        emit_tile(MLP_STORE, c, rows, vectors, window(s->waiting, i, 0), s->waiting, vzero());
        return;
    }
    /* A GEMM of one block carries nothing, so its tiles can all pass through the same few lines. */
    const mlp_matrix sums = {s->carried + (s->first && s->last ? 0 : i * PANEL), PANEL};
    emit_tile(MLP_STORE, c, rows, vectors, sums, sums, vzero());
    if (s->last) s->apply_epilogue(e, &(mlp_block){sums, s->row + i, s->column, rows, s->columns, 1, 0});
}

/* One p of a tile. */
INLINE void multiply_step(wvec *c, const int rows, const int vectors, const bool half_words, const real *a,
                          ptrdiff_t a_row, const real *b) {
    UNROLL
    for (int r = 0; r < rows; r++) {
        const wvec broadcast = vbroadcast(a + r * a_row);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            const wvec part = half_words ? vload_half_words(b + v * LANES / 2) : (wvec)vload(b + v * LANES);
            c[r * vectors + v] = vdot(broadcast, part, c[r * vectors + v]);
        }
    }
}

/* Runs whole tiles on rows [i, end), and returns the first row left over. */
INLINE int dense_tiles(const int rows, const int vectors, const bool half_words, const panel *s, int i,
                       int end) {
    const ptrdiff_t a_row = s->a_row, a_step = s->a_step, b_step = s->b.stride;
    const bool is_full = rows * vectors >= MOST_SUMS / 2;
    const real *next = s->next_b.data;
    int next_left = is_full && !half_words && i == 0 ? s->next_depth : 0;
    for (; i + rows <= end; i += rows) {
        mlp_prefetch_queued(s->prefetch,
                            mlp_min(MOST_PREFETCHES, 1 + s->depth * rows * vectors / FMAS_PER_PREFETCH));
        wvec c[MOST_SUMS];
        begin_tile(c, rows, vectors, s, i);
        const real *a = s->a + i * a_row, *b = s->b.data;
        int left = s->depth;
        const bool prefetches_b = i == 0 && is_full;
        for (; prefetches_b && left > STEPS_AHEAD; left--, a += a_step, b += b_step) {
            prefetch_vectors(b + STEPS_AHEAD * b_step, half_words ? vectors / 2 : vectors, false);
            multiply_step(c, rows, vectors, half_words, a, a_row, b);
        }
        for (; next_left > 0 && left > 0; left--, a += a_step, b += b_step) {
            if (left % STEPS_PER_PREFETCH == 0) {
                prefetch_vectors(next, vectors, true);
                next += s->next_b.stride, next_left--;
            }
            multiply_step(c, rows, vectors, half_words, a, a_row, b);
        }
        for (; left > 0; left--, a += a_step, b += b_step)
            multiply_step(c, rows, vectors, half_words, a, a_row, b);
        end_tile(c, rows, vectors, s, i);
    }
    return i;
}

INLINE void dense_heights(const int vectors, const bool half_words, const panel *s) {
    const int most = MOST_SUMS / vectors < 8 ? MOST_SUMS / vectors : 8;
    /* A tile of one or two rows waits on its own sums, so those rows share out the last full tile's. */
    const int over = s->rows % most, shared = most <= 6 && (over == 1 || over == 2) ? most : 0;
    int i = dense_tiles(most, vectors, half_words, s, 0, s->rows - shared);
    if (most > 4) i = dense_tiles(4, vectors, half_words, s, i, s->rows);
    i = dense_tiles(3, vectors, half_words, s, i, s->rows);
    i = dense_tiles(2, vectors, half_words, s, i, s->rows);
    dense_tiles(1, vectors, half_words, s, i, s->rows);
}

INLINE void dense_rows(const int vectors, const panel *s) {
    HALF_WORDS && s->b_has_half_words ? dense_heights(vectors, true, s) : dense_heights(vectors, false, s);
}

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
    /* A tile ends in a mispredicted branch, after which the next should not have to wait for its bits. */
    uint64_t coming[2] = {s->nonzero[i], s->nonzero[i + 1]};
    for (int next = i * share; i + rows <= s->rows; i += rows) {
        mlp_prefetch_queued(&prefetch, 4 * GROUP * rows);
        uint64_t nonzero[2] = {coming[0], coming[rows - 1]};
        coming[0] = s->nonzero[i + rows], coming[1] = s->nonzero[i + rows + 1];
        if (!(nonzero[0] | nonzero[1]) && zeros_change_nothing) continue;
        const real *a = s->a + i * s->a_row, *b = s->b.data;
        wvec c[2 * SPARSE_VECTORS];
        begin_tile(c, rows, vectors, s, i);
        for (const int end = mlp_min((i + rows) * share, s->next_depth);
             prefetches_b && next < end && nonzero[0] && nonzero[rows - 1]; next++) {
            prefetch_vectors(at(s->next_b, next, 0), vectors / (1 + HALF_WORDS), true);
            nonzero_step(c, rows, vectors, half_words, s, a, b, nonzero);
        }
        for (int both = mlp_min(__builtin_popcountll(nonzero[0]), __builtin_popcountll(nonzero[1]));
             rows == 2 && both; both--)
            nonzero_step(c, rows, vectors, half_words, s, a, b, nonzero);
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

/* One row of a narrow panel has too few sums to hide their latency, so two rows take turns. */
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

typedef enum { DENSE_TILES, SPARSE_TILES, PREFETCHING_SPARSE_TILES, PAIRED_TILES, DEEP_TILE } tile_kind;

/* A function for each kind and width, since in one for them all GCC spills inside the inner loops. Most work
 * on a copy, which the compiler knows that no store can change. Narrow panels are too rare in a large B to
 * prefetch. */
#define WIDTHS(EACH) EACH(1) EACH(2) EACH(3) EACH(4) EACH(5) EACH(6) EACH(7) EACH(8)
#define DEFINE(vectors)                                                                                      \
    NOINLINE void dense_panel_##vectors(const panel *given) {                                                \
        const panel copy = *given;                                                                           \
        if (vectors <= DENSE_VECTORS) dense_rows(vectors, &copy);                                            \
    }                                                                                                        \
    NOINLINE void sparse_panel_##vectors(const panel *given) {                                               \
        const panel copy = *given;                                                                           \
        sparse_rows(vectors, false, &copy);                                                                  \
    }                                                                                                        \
    NOINLINE void prefetching_panel_##vectors(const panel *given) {                                          \
        const panel copy = *given;                                                                           \
        vectors > SPARSE_VECTORS / 2 ? sparse_rows(vectors, true, &copy) : sparse_panel_##vectors(given);    \
    }                                                                                                        \
    NOINLINE void paired_panel_##vectors(const panel *given) {                                               \
        panel copy = *given;                                                                                 \
        copy.a_step = 1; /* as it is, but now the compiler knows */                                          \
        if (can_pair(vectors)) paired_rows(vectors, &copy);                                                  \
    }                                                                                                        \
    NOINLINE void deep_panel_##vectors(const panel *s) { deep_tile(vectors, s); }
WIDTHS(DEFINE)
#undef DEFINE

INLINE void multiply_panel(const panel *s, tile_kind kind) {
#define KINDS(vectors)                                                                                       \
    {dense_panel_##vectors, sparse_panel_##vectors, prefetching_panel_##vectors, paired_panel_##vectors,     \
     deep_panel_##vectors},
    static void (*const by_width[SPARSE_VECTORS][5])(const panel *) = {WIDTHS(KINDS)};
#undef KINDS
    by_width[(s->columns - 1) / LANES][kind](s);
}
