/* Register tiles: c[r][v] += A(i + r, p) * B(p, v-th vector), one word of A broadcast against rows of B.
 *
 * A dense tile takes every p, and a sparse one only those where a row of A is not zero. Both add in order of
 * p, so on finite weights they give the same bits and the choice between them is invisible. */
#pragma once
#include "simple_epilogue.h"

enum {
    /* Narrow words need a spare register, and their tiles must divide a packed panel. */
    DENSE_VECTORS = REGISTERS == 32 ? 4
    : GROUP > 1 || HALF_WORDS       ? 2
                                    : 3,
    SPARSE_VECTORS = 8,          /* enough independent sums to hide the latency of two FMA units */
    SPARSE_DEPTH = 64,           /* a bit for each step */
    ACROSS_DEPTH = SPARSE_DEPTH, /* rows of B on each way across it, for tiles of any kind */
    FMAS_PER_PREFETCH = 32,      /* about the pace at which memory delivers lines */
    MOST_PREFETCHES = 16,        /* at once; more would stall the core until the first ones arrive */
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
    mlp_block_kernel *apply_epilogue;
    int row, rows, column, columns; /* where the result belongs */
    mlp_range band;                 /* the columns of this walk along the panels */
    bool goes_across;               /* to the next panel after each block, rather than down B */
    int more_panels;                /* that the same call may take */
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

/* Of a column, among its panel of packed weights. A worker's first column may lie within one. */
INLINE int place_in_panel(const mlp_gemm *p, int column) { return (p->first_packed + column) % PANEL; }

/* Points s to word `from` of the first row of p's A. */
INLINE void set_a(panel *s, const mlp_gemm *p, int from) {
    s->a_row = p->a_transposed ? 1 : p->a.stride;
    s->a_step = p->a_transposed ? p->a.stride : 1;
    s->a = (const real *)p->a.data + from * s->a_step;
}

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
            const wvec part = half_words ? vload_half_words(b, v) : (wvec)vload(b + v * LANES);
            c[r * vectors + v] = vdot(broadcast, part, c[r * vectors + v]);
        }
    }
}

INLINE void multiply_steps(wvec *c, const int rows, const int vectors, const bool half_words, const real *a,
                           ptrdiff_t a_row, ptrdiff_t a_step, const real *b, ptrdiff_t b_step, int steps) {
    for (; steps > 0; steps--, a += a_step, b += b_step)
        multiply_step(c, rows, vectors, half_words, a, a_row, b);
}
