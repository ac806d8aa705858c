/* From float operands to words. narrow_a replaces a chunk's A by its words, which it writes to `room`. */
#pragma once
#include "tiles.h"

#include <math.h>

typedef struct {
    real scales[MLP_CHUNK_ROWS];
    int32_t offsets[MLP_CHUNK_ROWS];
    bool any_negative;
} row_scales;

/* A row's values from j on, with zeros past its end. */
INLINE vec load_or_zero(const real *row, int j, int count) {
    return j < count ? vload_upto(row + j, count - j) : vzero();
}

#ifdef SUMS_ARE_INTEGERS

/* Each value is multiplied by its input's scale. Each row's range, which includes zero, is then cut into this
 * many steps: one fewer than a byte has, since both ends may round outwards. So nothing is ever clipped. */
static const real STEPS = 254;

typedef struct {
    vec least, most, sum; /* only the sum keeps a NaN */
} lane_ranges;

INLINE void extend_ranges(lane_ranges *r, vec x, vec y, const real *scales) {
    x *= vload(scales), y *= vload(scales + LANES);
    r->least = vmin(vmin(x, y), r->least), r->most = vmax(vmax(x, y), r->most), r->sum += x - y;
}

/* Lane i of the result is the greatest of v[i], for i < count. A whole fold would delay a lone row. */
INLINE vec greatest_lanes(vec v[LANES], int count) {
    if (count == 1) return vfold(v, 1, true);
    for (int i = count; i < LANES; i++) v[i] = vzero();
    return vfold(v, LANES, true);
}

/* The ranges of up to LANES rows. A row with a NaN or an infinity gets no finite span. */
INLINE void find_ranges(vec *low, vec *span, mlp_matrix a, int rows, int k, const real *scales) {
    vec below[LANES], above[LANES];
    const int whole = k / (2 * LANES) * (2 * LANES);
    for (int i = 0; i < rows; i++) {
        const real *row = at(a, i, 0);
        lane_ranges r = {0};
        for (ptrdiff_t j = 0; j < whole; j += 2 * LANES)
            extend_ranges(&r, vload(row + j), vload(row + j + LANES), scales + j);
        if (whole < k)
            extend_ranges(&r, load_or_zero(row, whole, k), load_or_zero(row, whole + LANES, k),
                          scales + whole);
        below[i] = -r.least;
        above[i] = vselect(r.sum == r.sum, r.most, vsplat(INFINITY));
    }
    *low = -greatest_lanes(below, rows);
    *span = greatest_lanes(above, rows) - *low;
}

/* GROUP vectors of a row from j on, as one vector of words. */
INLINE words to_words(const real *row, const real *scales, int j, int k, const bool whole, vec steps_per_unit,
                      int32_t zero) {
    words q[4];
    UNROLL
    for (int v = 0; v < GROUP; v++) {
        const int place = j + v * LANES;
        const vec x = whole ? vload(row + place) : load_or_zero(row, place, k);
        q[v] = vround(x * vload(scales + place) * steps_per_unit);
    }
#ifdef LEAST_BYTE
    /* Packing takes signed bytes; flipping their top bits adds 128. */
    UNROLL
    for (int v = 0; v < GROUP; v++) q[v] = (words)((uwords)q[v] + (uint32_t)(zero - 128));
    const words packed = vpack_bytes(vpack_shorts(q[0], q[1]), vpack_shorts(q[2], q[3]));
    return LEAST_BYTE ? packed : packed ^ (int32_t)0x80808080u;
#else
    (void)zero;
    return vpack_shorts(q[0], q[1]);
#endif
}

INLINE sum_scales narrow_a(mlp_gemm *chunk, row_scales *rows, void *room) {
    const mlp_packed_weights *w = chunk->packed;
    const int k = chunk->k, run = GROUP * LANES;
    const mlp_matrix a = chunk->a, out = {room, mlp_padded(mlp_ceil_div(k, GROUP), sizeof(real))};
    int32_t any_offset = 0;
    rows->any_negative = false;
    for (int first = 0; first < chunk->m; first += LANES) {
        const int count = mlp_min(LANES, chunk->m - first);
        vec low, span;
        find_ranges(&low, &span, window(a, first, 0), count, k, w->input_scales);
        const vec steps_per_unit = vwhere(span > (real)1e-30, STEPS / span);
        const words zeros = vround(vwhere(span <= REAL_MAX, -low * steps_per_unit));
        vstore(rows->scales + first, span / STEPS);
        rows->any_negative |= vnonzero(low) != 0;
        for (int i = 0; i < count; i++) {
            const real *row = at(a, first + i, 0);
            const vec factor = vsplat(steps_per_unit[i]);
            real *to = at(out, first + i, 0);
            int j = 0;
            for (; j + run <= k; j += run, to += LANES)
                vstore(to, (vec)to_words(row, w->input_scales, j, k, true, factor, zeros[i]));
            if (j < k) vstore(to, (vec)to_words(row, w->input_scales, j, k, false, factor, zeros[i]));
#ifdef LEAST_BYTE
            any_offset |= rows->offsets[first + i] = zeros[i] + LEAST_BYTE;
#endif
        }
    }
    chunk->a = out;
    chunk->k = mlp_ceil_div(k, GROUP);
    return (sum_scales){rows->scales, w->output_scales + chunk->first_packed,
                        any_offset ? rows->offsets : NULL, w->output_sums + chunk->first_packed};
}

#elif defined(WORDS_ARE_FLOATS)

INLINE sum_scales narrow_a(mlp_gemm *chunk, row_scales *rows, void *room) {
    (void)chunk, (void)rows, (void)room;
    return (sum_scales){0};
}

#else /* pairs of bfloat16 */
#define NARROWS_WEIGHTS 1

/* Words j to j + LANES of a row of `count` values. */
INLINE vec pairs_along(const real *row, int j, int count) {
    return vpack_bfloat16(load_or_zero(row, 2 * j, count), load_or_zero(row, 2 * j + LANES, count));
}

/* Row p of `out` gets the pairs from rows 2 p and 2 p + 1 of `in`. */
static void pair_rows(mlp_matrix out, mlp_matrix in, int rows, int columns) {
    for (int p = 0; p < rows; p += 2)
        for (int j = 0; j < columns; j += LANES)
            vstore(at(out, p / 2, j),
                   vzip_bfloat16(vload_upto(at(in, p, j), columns - j),
                                 p + 1 < rows ? vload_upto(at(in, p + 1, j), columns - j) : vzero()));
}

INLINE sum_scales narrow_a(mlp_gemm *chunk, row_scales *rows, void *room) {
    (void)rows;
    const int m = chunk->m, k = chunk->k, depth = mlp_ceil_div(k, 2);
    const mlp_matrix a = chunk->a, out = {room, mlp_padded(chunk->a_transposed ? m : depth, sizeof(real))};
    if (chunk->a_transposed) pair_rows(out, a, k, m);
    for (int i = 0; !chunk->a_transposed && i < m; i++) {
        const real *row = at(a, i, 0);
        real *to = at(out, i, 0);
        int j = 0;
        for (; 2 * (j + LANES) <= k; j += LANES)
            vstore(to + j, vpack_bfloat16(vload(row + 2 * j), vload(row + 2 * j + LANES)));
        if (j < depth) vstore(to + j, pairs_along(row, j, k));
    }
    chunk->a = out;
    chunk->k = depth;
    return (sum_scales){0};
}

/* Some columns of B's words [from, from + depth), for training, where the weights change at every step. */
static void narrow_b(mlp_matrix out, const mlp_gemm *p, int from, int depth, int column, int columns) {
    if (!p->b_transposed)
        pair_rows(out, window(p->b, 2 * from, column), mlp_min(2 * depth, p->k - 2 * from), columns);
    for (int j = 0; p->b_transposed && j < columns; j += LANES)
        for (int step = 0; step < depth; step += LANES) {
            vec square[LANES];
            UNROLL
            for (int r = 0; r < LANES; r++)
                square[r] =
                    j + r < columns ? pairs_along(at(p->b, column + j + r, 0), from + step, p->k) : vzero();
            vtranspose(square);
            UNROLL
            for (int r = 0; r < LANES; r++) vstore(at(out, step + r, j), square[r]);
        }
}

#endif
