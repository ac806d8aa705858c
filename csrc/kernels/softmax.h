/* Softmax and its logarithm. The maxima and sums of LANES rows are folded together, and share shuffles. */
#pragma once
#include "common.h"

INLINE void row_maxima(real maxima[LANES], mlp_matrix z, int rows, int columns) {
    const int last = (columns - 1) / LANES * LANES;
    const ivec in_last = vfirst(columns - last);
    vec each[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) {
        each[i] = vselect(in_last, vload(at(z, mlp_min(i, rows - 1), last)), vsplat(-REAL_MAX));
    }
    for (int j = 0; j < last; j += LANES) {
        UNROLL
        for (int i = 0; i < LANES; i++) each[i] = vmax(each[i], vload(at(z, mlp_min(i, rows - 1), j)));
    }
    vstore(maxima, vfold(each, LANES, true));
}

enum { SOFTMAX_ROWS = 64, SOFTMAX_ELEMENTS = 2048 };

/* Each step waits for the one before, so it is taken on as many rows as stay in the L1 cache. */
INLINE int softmax_group(int columns) {
    return mlp_min(SOFTMAX_ROWS, mlp_max(1, SOFTMAX_ELEMENTS / LANES / columns) * LANES);
}

/* softmax = exps * inverse, and log softmax = (z - maximum) - log_sum. */
typedef struct {
    real maximum[SOFTMAX_ROWS], inverse[SOFTMAX_ROWS], log_sum[SOFTMAX_ROWS];
} softmax_rows;

/* A vector of each of rows i to i + count. */
INLINE void add_exps(vec *sums, mlp_matrix exps, mlp_matrix z, const real *maxima, int i, const int count,
                     int j, int columns_left) {
    vec e[MOST_EXPS];
    UNROLL
    for (int r = 0; r < count; r++) e[r] = vload(at(z, i + r, j)) - maxima[i + r];
    vexp_each(e, count, false);
    UNROLL
    for (int r = 0; r < count; r++) {
        if (columns_left < LANES) e[r] = vwhere(vfirst(columns_left), e[r]);
        if (exps.data) vstore(at(exps, i + r, j), e[r]);
        sums[r] += e[r];
    }
}

INLINE void sum_exps(vec *sums, mlp_matrix exps, mlp_matrix z, const real *maxima, int i, const int count,
                     int columns, const real *out) {
    vec own[MOST_EXPS] = {0};
    int j = 0;
    for (; j + LANES <= columns; j += LANES) {
        if (out) prefetch_vectors(out + i * columns + j * count, count, false);
        add_exps(own, exps, z, maxima, i, count, j, LANES);
    }
    if (j < columns) add_exps(own, exps, z, maxima, i, count, j, (unsigned)columns % LANES);
    UNROLL
    for (int r = 0; r < count; r++) sums[i + r] = own[r];
}

/* For up to SOFTMAX_ROWS rows. `exps` is padded and may be z itself; without data, none are kept. `out`, if
 * given, is where the rows will go. It is prefetched now, while memory is idle. */
INLINE void prepare_softmax(softmax_rows *s, mlp_matrix exps, mlp_matrix z, int rows, int columns,
                            const bool logarithm, const real *out) {
    vec sums[SOFTMAX_ROWS];
    for (int i = 0; i < rows; i += LANES) row_maxima(s->maximum + i, window(z, i, 0), rows - i, columns);
    UNROLL
    for (int r = 0; r < LANES; r++) sums[(rows - 1) / LANES * LANES + r] = vsplat(1);
    int i = 0;
    for (; i + MOST_EXPS <= rows; i += MOST_EXPS)
        sum_exps(sums, exps, z, s->maximum, i, MOST_EXPS, columns, out);
    for (; i < rows; i++) sum_exps(sums, exps, z, s->maximum, i, 1, columns, out);
    for (i = 0; i < rows; i += LANES) {
        vec some[LANES];
        UNROLL
        for (int r = 0; r < LANES; r++) some[r] = sums[i + r];
        const vec totals = vfold(some, LANES, false);
        vstore(s->inverse + i, 1 / totals);
        if (logarithm) vstore(s->log_sum + i, vlog(totals));
    }
}

INLINE vec log_softmax(const softmax_rows *s, int i, vec z) {
    return vmax(vsplat(-REAL_MAX), (z - s->maximum[i]) - s->log_sum[i]);
}

/* Rows of one vector are turned on their side, so that each lane takes a row and none is idle. */
INLINE void narrow_softmax(mlp_matrix out, mlp_matrix z, int rows, int columns, const real *end) {
    enum { SQUARES = SOFTMAX_ROWS / LANES };
    vec squares[SQUARES][LANES], inverses[SQUARES];
    const int count = mlp_ceil_div(rows, LANES);
    for (int s = 0; s < count; s++) {
        vec square[LANES], maximum = vsplat(-REAL_MAX);
        UNROLL
        for (int i = 0; i < LANES; i++) square[i] = vload(at(z, mlp_min(s * LANES + i, rows - 1), 0));
        vtranspose(square);
        UNROLL
        for (int j = 0; j < LANES - 1; j++) maximum = j < columns ? vmax(maximum, square[j]) : maximum;
        UNROLL
        for (int j = 0; j < LANES; j++) squares[s][j] = j < columns ? square[j] - maximum : vzero();
    }
    for (int s = 0; s < count; s++) {
        vec sum = vzero();
        for (int j = 0; j < columns; j++) {
            vexp_each(&squares[s][j], 1, false);
            sum += squares[s][j];
        }
        inverses[s] = 1 / sum;
    }
    for (int s = 0; s < count; s++) {
        vec square[LANES];
        UNROLL
        for (int j = 0; j < LANES; j++) square[j] = squares[s][j] * inverses[s];
        vtranspose(square);
        UNROLL
        for (int i = 0; i < LANES; i++)
            if (s * LANES + i < rows) store_in_order(at(out, s * LANES + i, 0), square[i], columns, end);
    }
}

INLINE vec softmax_at(const softmax_rows *s, mlp_matrix values, int i, int j, const bool logarithm) {
    const vec value = vload(at(values, i, j));
    return logarithm ? log_softmax(s, i, value) : value * s->inverse[i];
}

INLINE void wide_softmax(mlp_matrix out, mlp_matrix z, int rows, int columns, const real *end,
                         const bool logarithm) {
    softmax_rows s;
    prepare_softmax(&s, logarithm ? (mlp_matrix){0} : z, z, rows, columns, logarithm, out.data);
    const int last = (columns - 1) / LANES * LANES;
    const ivec in_last = vfirst(columns - last);
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < last; j += LANES) vstore(at(out, i, j), softmax_at(&s, z, i, j, logarithm));
        store_in_order(at(out, i, last), vwhere(in_last, softmax_at(&s, z, i, last, logarithm)),
                       columns - last, end);
    }
}

static void softmax(mlp_matrix out, mlp_matrix z, int rows, int columns, bool logarithm) {
    const real *end = at(out, rows - 1, columns);
    for (int first = 0, most = softmax_group(columns); first < rows; first += most) {
        const int count = mlp_min(most, rows - first);
        const mlp_matrix to = window(out, first, 0), from = window(z, first, 0);
        if (logarithm)
            wide_softmax(to, from, count, columns, end, true);
        else if (columns >= LANES)
            wide_softmax(to, from, count, columns, end, false);
        else
            narrow_softmax(to, from, count, columns, end);
    }
}
