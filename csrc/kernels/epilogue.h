/* Epilogues: what turns a GEMM's sums into activations, deltas or new weights (see mlp_epilogue_kind). */
#pragma once
#include "simple_epilogue.h"
#include "updates.h"

/* Lanes past the last column read as zero: not every producer of a block writes them, or has them. */
INLINE vec block_sum(const mlp_block *block, ptrdiff_t i, int j) {
    const real *values = at(block->values, i, j);
    const int count = block->columns - j;
    vec sum = vload_upto(values, count);
    for (int copy = 1; copy < block->copies; copy++) sum += vload_upto(values + copy * block->gap, count);
    return sum;
}

enum { MOST_FACTORS = 4 };

/* For shallow.h. There each of a block's copies is one row of B, repeated by a stride of zero, and row i of
 * the result is the sum of A(i, copy) times that row. */
typedef struct {
    bool given, all_zero;
    vec of_copy[MOST_FACTORS];
} row_factors;

INLINE row_factors factors_of(const mlp_block *block, const mlp_matrix *a_transposed, ptrdiff_t i) {
    row_factors f = {.given = a_transposed != NULL, .all_zero = true};
    for (int copy = 0; f.given && copy < block->copies; copy++) {
        const real factor = *at(*a_transposed, copy, i);
        f.of_copy[copy] = vsplat(factor);
        f.all_zero &= factor == 0;
    }
    return f;
}

INLINE vec weighted_sum(const mlp_block *block, const row_factors *f, ptrdiff_t i, int j) {
    if (!f->given) return block_sum(block, i, j);
    vec sum = vzero();
    for (int copy = 0; copy < block->copies; copy++)
        sum = vfma(f->of_copy[copy], vload(at(block->values, i, j) + copy * block->gap), sum);
    return sum;
}

INLINE void simple_epilogue_block(const mlp_epilogue_kind kind, const mlp_epilogue *e, const mlp_block b,
                                  const mlp_matrix *a_transposed, const bool skips_zeros) {
    const mlp_matrix out = window(e->out, b.row, b.column),
                     extras = window(extras_of(kind, e), b.row, b.column);
    const vec minus_rate = minus_rate_of(kind, e);
    for (ptrdiff_t i = 0; i < b.rows; i++) {
        const row_factors f = factors_of(&b, a_transposed, i);
        if (skips_zeros && f.all_zero) continue;
        for (int j = 0; j < b.columns; j += LANES)
            simple_epilogue(kind, at(out, i, j), at(extras, i, j), minus_rate, weighted_sum(&b, &f, i, j));
    }
}

INLINE void activate_block(const mlp_activation activation, const mlp_epilogue *epilogue, const mlp_block b) {
    const mlp_epilogue e = *epilogue;
    const real dropout = (real)e.op->dropout;
    const vec first = vsplat((real)e.op->numbers[0]), second = vsplat((real)e.op->numbers[1]);
    const vec boost = vsplat(e.drops ? 1 / (1 - dropout) : 1);
    for (int i = 0; i < b.rows; i++) {
        const uint32_t row_key = e.drops ? (uint32_t)mlp_hash(e.dropout_key + (uint64_t)(b.row + i)) : 0;
        for (int j = 0; j < b.columns; j += LANES) {
            const ptrdiff_t place = (b.row + i) * e.out.stride + b.column + j;
            vec derivative = vzero(), z = block_sum(&b, i, j) + vload((const real *)e.bias + b.column + j);
            vec a = activate(&derivative, z, activation, first, second);
            if (e.drops) {
                vec kept = vwhere(uniform(row_key, b.column + j) >= dropout, boost);
                a *= kept;
                derivative *= kept;
            }
            vstore((real *)e.out.data + place, j + LANES <= b.columns ? a : vwhere(vfirst(b.columns - j), a));
            if (e.first) vstore((real *)e.first + place, derivative);
        }
    }
}

enum { UPDATE_ROWS_AHEAD = 6 }; /* a panel's rows are too short for the CPU's own prefetcher */

typedef struct {
    update_constants rule;
    real *parameters, *first, *second; /* at the block's start */
    ptrdiff_t stride;
    vec squares;
} block_update;

/* One or two vectors from (i, j) on. With two, the divider has work while a square root is on its way. */
INLINE void update_vectors(const mlp_epilogue_kind kind, block_update *u, const mlp_block *b,
                           const row_factors *f, ptrdiff_t i, int j, const int count) {
    const ptrdiff_t start = i * u->stride + j, ahead = start + UPDATE_ROWS_AHEAD * u->stride;
    adam_terms terms[2];
    if (kind == MLP_ADAM_STEP && !f->given && i + UPDATE_ROWS_AHEAD < b->rows) {
        prefetch_vectors(u->parameters + ahead, count, false);
        prefetch_vectors(u->first + ahead, count, false);
        prefetch_vectors(u->second + ahead, count, false);
    }
    UNROLL
    for (int v = 0; v < count; v++) {
        const ptrdiff_t place = start + v * LANES;
        const vec w = vload(u->parameters + place), gradient = weighted_sum(b, f, i, j + v * LANES);
        u->squares = vfma(w, w, u->squares);
        if (kind == MLP_ADAM_STEP)
            terms[v] = begin_adam_step(u->first + place, u->second + place, &u->rule, w, gradient);
        else
            vstore(u->parameters + place,
                   sgd_step(u->first ? u->first + place : NULL, &u->rule, w, gradient));
    }
    UNROLL
    for (int v = 0; v < count; v++)
        if (kind == MLP_ADAM_STEP)
            vstore(u->parameters + start + v * LANES, end_adam_step(&u->rule, terms[v]));
}

INLINE void update_block(const mlp_epilogue_kind kind, const mlp_epilogue *e, const mlp_block b,
                         const mlp_matrix *a_transposed) {
    const ptrdiff_t start = b.row * e->out.stride + b.column;
    double *const squares = e->squares;
    block_update u = {constants_of(e->update),
                      (real *)e->out.data + start,
                      e->first ? (real *)e->first + start : NULL,
                      e->second ? (real *)e->second + start : NULL,
                      e->out.stride,
                      vzero()};
    for (ptrdiff_t i = 0; i < b.rows; i++) {
        const row_factors f = factors_of(&b, a_transposed, i);
        int j = 0;
        for (; b.columns - j >= 2 * LANES; j += 2 * LANES) update_vectors(kind, &u, &b, &f, i, j, 2);
        for (; j < b.columns; j += LANES) update_vectors(kind, &u, &b, &f, i, j, 1);
        if (squares) *squares += vsum(u.squares); /* a float would lose the small terms of a whole matrix */
        u.squares = vzero();
    }
}

/* Narrow or short blocks would spend their time on entering loops, so the compiler is told of them. A
 * worker's shard may have no columns, and must then write nothing. */
INLINE bool is_column(const mlp_block *b) { return b->copies == 1 && b->columns > 0 && b->columns <= LANES; }

INLINE mlp_block one_copy(mlp_block b) { return b.copies = 1, b; }
INLINE mlp_block as_row(mlp_block b) { return b.rows = 1, one_copy(b); }

INLINE mlp_block as_column(const mlp_block *b) {
    if (!is_column(b)) __builtin_unreachable();
    return one_copy(*b);
}

/* A function for each kind, since entering one for them all would cost a small block more than its work. */
#define DEFINE(kind)                                                                                         \
    NOINLINE void block_##kind(const mlp_epilogue *e, const mlp_block *b) {                                  \
        simple_epilogue_block(kind, e, *b, NULL, false);                                                     \
    }                                                                                                        \
    NOINLINE void column_##kind(const mlp_epilogue *e, const mlp_block *b) {                                 \
        simple_epilogue_block(kind, e, as_column(b), NULL, false);                                           \
    }
SIMPLE_KINDS(DEFINE)
#undef DEFINE

NOINLINE void sgd_block(const mlp_epilogue *e, const mlp_block *b) {
    update_block(MLP_SGD_STEP, e, *b, NULL);
}

NOINLINE void adam_block(const mlp_epilogue *e, const mlp_block *b) {
    update_block(MLP_ADAM_STEP, e, one_copy(*b), NULL);
}

NOINLINE void adam_row(const mlp_epilogue *e, const mlp_block *b) {
    update_block(MLP_ADAM_STEP, e, as_row(*b), NULL);
}

NOINLINE void adam_block_of_copies(const mlp_epilogue *e, const mlp_block *b) {
    update_block(MLP_ADAM_STEP, e, *b, NULL);
}

NOINLINE void activation_block(const mlp_epilogue *e, const mlp_block *b) {
    switch (e->op->activation) {
#define CASE(activation)                                                                                     \
    case activation: activate_block(activation, e, *b); break;
        MLP_ACTIVATIONS(CASE)
#undef CASE
    }
}

NOINLINE void apply_epilogue(const mlp_epilogue *e, const mlp_block *b) {
    switch (e->kind) {
#define CASE(kind)                                                                                           \
    case kind: is_column(b) ? column_##kind(e, b) : block_##kind(e, b); break;
        SIMPLE_KINDS(CASE)
#undef CASE
    case MLP_SGD_STEP: sgd_block(e, b); break;
    case MLP_ADAM_STEP:
        (b->copies != 1 ? adam_block_of_copies : b->rows == 1 ? adam_row : adam_block)(e, b);
        break;
    case MLP_ACTIVATE: activation_block(e, b);
    }
}
