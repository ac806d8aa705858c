/* From logits to outputs. Softmax takes LANES rows at a time, so that their reductions share shuffles. */
#pragma once
#include "common.h"

static int find_bad_row(mlp_matrix z, int rows, int columns) {
    for (int i = 0; z.stride == 1 && i < rows; i += LANES) {
        const vec value = vload_upto(at(z, i, 0), rows - i);
        if (vnonzero(value - value)) return i + __builtin_ctzll(vnonzero(value - value));
    }
    for (int i = 0; z.stride > 1 && i < rows; i++) {
        ivec nan_unless_finite = {0};
        for (int j = 0; j < columns; j += LANES) {
            const vec value = vload_upto(at(z, i, j), columns - j);
            nan_unless_finite |= (ivec)(value - value);
        }
        if (vnonzero((vec)nan_unless_finite)) return i;
    }
    return -1;
}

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

/* softmax = exps * inverse, and log softmax = (z - maximum) - log_sum. */
typedef struct {
    real maximum[LANES], inverse[LANES], log_sum[LANES];
} softmax_rows;

/* Rows i to i + count. */
INLINE void sum_exps(vec *sums, mlp_matrix exps, mlp_matrix z, const real *maxima, int i, const int count,
                     int columns) {
    vec e[MOST_EXPS], sum[MOST_EXPS] = {0};
    for (int j = 0; j < columns; j += LANES) {
        UNROLL
        for (int r = 0; r < count; r++) e[r] = vload(at(z, i + r, j)) - maxima[i + r];
        vexp_each(e, count);
        UNROLL
        for (int r = 0; r < count; r++) {
            if (j + LANES > columns) e[r] = vwhere(vfirst(columns - j), e[r]);
            if (exps.data) vstore(at(exps, i + r, j), e[r]);
            sum[r] += e[r];
        }
    }
    memcpy(sums + i, sum, (size_t)count * sizeof(vec));
}

/* For up to LANES rows. `exps` is padded and may be z itself; without data, none are kept. */
INLINE void prepare_softmax(softmax_rows *s, mlp_matrix exps, mlp_matrix z, int rows, int columns) {
    vec sums[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) sums[i] = vsplat(1);
    row_maxima(s->maximum, z, rows, columns);
    int i = 0;
    for (; (int)LANES >= MOST_EXPS && i + MOST_EXPS <= rows; i += MOST_EXPS)
        sum_exps(sums, exps, z, s->maximum, i, MOST_EXPS, columns);
    for (; i < rows; i++) sum_exps(sums, exps, z, s->maximum, i, 1, columns);
    const vec totals = vfold(sums, LANES, false);
    vstore(s->inverse, 1 / totals);
    vstore(s->log_sum, vlog(totals));
}

INLINE vec log_softmax(const softmax_rows *s, int i, vec z) {
    return vmax(vsplat(-REAL_MAX), (z - s->maximum[i]) - s->log_sum[i]);
}

/* Rows of one vector are turned on their side, so that each lane takes a row and none is idle. */
INLINE void narrow_softmax(mlp_matrix out, mlp_matrix z, int rows, int columns) {
    vec square[LANES], maximum = vsplat(-REAL_MAX), sum = vzero();
    UNROLL
    for (int i = 0; i < LANES; i++) square[i] = vload(at(z, mlp_min(i, rows - 1), 0));
    vtranspose(square);
    for (int j = 0; j < columns; j++) maximum = vmax(maximum, square[j]);
    for (int j = 0; j < columns; j++) sum += square[j] = vexp(square[j] - maximum);
    const vec inverse = 1 / sum;
    for (int j = 0; j < columns; j++) square[j] *= inverse;
    vtranspose(square);
    for (int i = 0; i < rows; i++) vstore_first(at(out, i, 0), square[i], columns);
}

static void softmax(mlp_matrix out, mlp_matrix z, int rows, int columns, bool logarithm) {
    for (int first = 0; first < rows; first += LANES) {
        const int count = mlp_min(LANES, rows - first);
        const mlp_matrix group = window(z, first, 0);
        if (columns < LANES && !logarithm) {
            narrow_softmax(window(out, first, 0), group, count, columns);
            continue;
        }
        softmax_rows s;
        prepare_softmax(&s, logarithm ? (mlp_matrix){0} : group, group, count, columns);
        for (int i = 0; i < count; i++)
            for (int j = 0; j < columns; j += LANES) {
                const vec value = vload(at(group, i, j));
                vstore_upto(at(out, first + i, j),
                            logarithm ? log_softmax(&s, i, value) : value * s.inverse[i], columns - j);
            }
    }
}

/* May overwrite z. */
static void outputs(mlp_matrix out, mlp_matrix z, int rows, int columns, mlp_output_function output,
                    bool logarithm) {
    if (output == MLP_SOFTMAX_OUT) {
        softmax(out, z, rows, columns, logarithm);
        return;
    }
    if (z.stride == 1) {
        columns = rows;
        rows = 1;
    }
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j += LANES) {
            vec y = vload(at(z, i, j));
            if (output == MLP_SIGMOID_OUT) y = logarithm ? -vsoftplus(-y) : vsigmoid(y);
            if (output == MLP_EXP_OUT) y = vexp(y);
            vstore_upto(at(out, i, j), y, columns - j);
        }
}

/* The first of the largest logits, which must be finite. */
static void labels(int64_t *out, mlp_matrix z, int rows, int columns) {
    const uint64_t all_lanes = ((uint64_t)1 << LANES) - 1;
    for (int first = 0; first < rows; first += LANES) {
        real maxima[LANES];
        row_maxima(maxima, window(z, first, 0), rows - first, columns);
        for (int i = first; i < mlp_min(rows, first + LANES); i++)
            for (int j = 0; j < columns; j += LANES) {
                const uint64_t equal = vnonzero((vec)(vload(at(z, i, j)) != maxima[i - first])) ^ all_lanes;
                if (!equal) continue;
                out[i] = j + __builtin_ctzll(equal);
                break;
            }
    }
}

static void widen(double *out, mlp_matrix in, int rows, int columns, const double *scale, bool divide,
                  const double *offset) {
    for (int i = 0; i < rows; i++, out += columns)
        for (int j = 0; j < columns; j++) {
            const double value = *at(in, i, j), factor = scale ? scale[j] : 1;
            out[j] = (divide ? value / factor : value * factor) + (offset ? offset[j] : 0);
        }
}

static void write_row(mlp_strided to, const void *row, int columns, double factor, const double *scale,
                      bool divide) {
    const real *values = row;
    for (ptrdiff_t j = 0; !to.wide && j < columns; j++) ((real *)to.data)[j * to.step] = values[j];
    for (ptrdiff_t j = 0; to.wide && j < columns; j++)
        ((double *)to.data)[j * to.step] = values[j] * (!scale   ? factor
                                                        : divide ? factor / scale[j]
                                                                 : factor * scale[j]);
}

static void unit_rows(mlp_matrix d, int rows, int columns, int64_t first) {
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < columns; j += LANES) vstore(at(d, i, j), vzero());
        *at(d, i, (first + i) % columns) = 1;
    }
}

static void output_derivatives(mlp_matrix d, mlp_matrix y, int rows, int columns,
                               mlp_output_function output) {
    for (int i = 0; output != MLP_IDENTITY_OUT && i < rows; i++) {
        vec products = vzero();
        for (int j = 0; output == MLP_SOFTMAX_OUT && j < columns; j += LANES)
            products += vload(at(d, i, j)) * vload_upto(at(y, i, j), columns - j);
        const real mean = vsum(products);
        for (int j = 0; j < columns; j += LANES) {
            const vec given = vload(at(d, i, j)), value = vload_upto(at(y, i, j), columns - j);
            vstore(at(d, i, j), value * (output == MLP_SIGMOID_OUT ? given * (1 - value) : given - mean));
        }
    }
}
