/* Epilogues: what turns a GEMM's sums into activations, deltas or new weights (see mlp_epilogue_kind). */
#pragma once
#include "simple_epilogue.h"
#include "updates.h"

/* Lanes past the last column read as zero: not every producer of a block writes them, or has them. */
INLINE vec block_sum(const mlp_block *block, int i, int j) {
    const real *values = at(block->values, i, j);
    const int count = block->columns - j;
    vec sum = vload_upto(values, count);
    for (int copy = 1; copy < block->copies; copy++) sum += vload_upto(values + copy * block->gap, count);
    return sum;
}

INLINE void simple_epilogue_block(const mlp_epilogue_kind kind, const mlp_epilogue *e, const mlp_block b) {
    const mlp_matrix out = e->out, extras = extras_of(kind, e);
    const vec minus_rate = minus_rate_of(kind, e);
    for (int i = 0; i < b.rows; i++)
        for (int j = 0; j < b.columns; j += LANES)
            simple_epilogue(kind, at(out, b.row + i, b.column + j), at(extras, b.row + i, b.column + j),
                            minus_rate, block_sum(&b, i, j));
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

INLINE void update_block(const mlp_epilogue_kind kind, const mlp_epilogue *e, const mlp_block b) {
    const update_constants r = constants_of(e->update);
    real *const parameters = e->out.data, *const first = e->first, *const second = e->second;
    const ptrdiff_t stride = e->out.stride;
    vec squares = vzero();
    for (int i = 0; i < b.rows; i++)
        for (int j = 0; j < b.columns; j += LANES) {
            const ptrdiff_t place = (b.row + i) * stride + b.column + j;
            if (kind == MLP_ADAM_STEP && i + UPDATE_ROWS_AHEAD < b.rows) {
                __builtin_prefetch(parameters + place + UPDATE_ROWS_AHEAD * stride);
                __builtin_prefetch(first + place + UPDATE_ROWS_AHEAD * stride);
                __builtin_prefetch(second + place + UPDATE_ROWS_AHEAD * stride);
            }
            const vec w = vload(parameters + place), gradient = block_sum(&b, i, j);
            squares = vfma(w, w, squares);
            vstore(parameters + place, kind == MLP_ADAM_STEP
                                           ? adam_step(first + place, second + place, &r, w, gradient)
                                           : sgd_step(first ? first + place : NULL, &r, w, gradient));
        }
    if (e->squares) *e->squares += vsum(squares);
}

/* The switches stand outside the loops, so that each loop is compiled for one case. */
NOINLINE void apply_epilogue(const mlp_epilogue *e, const mlp_block *block) {
    switch (e->kind) {
#define CASE(kind)                                                                                           \
    case kind: simple_epilogue_block(kind, e, *block); break;
        SIMPLE_KINDS(CASE)
#undef CASE
    case MLP_SGD_STEP: update_block(MLP_SGD_STEP, e, *block); break;
    case MLP_ADAM_STEP: update_block(MLP_ADAM_STEP, e, *block); break;
    case MLP_ACTIVATE:
        switch (e->op->activation) {
#define CASE(activation)                                                                                     \
    case activation: activate_block(activation, e, *block); break;
            MLP_ACTIVATIONS(CASE)
#undef CASE
        }
    }
}
