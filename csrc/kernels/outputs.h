/* From logits to outputs and their derivatives. */
#pragma once
#include "softmax.h"

/* For up to four rows. */
INLINE bool are_finite(mlp_matrix z, const int rows, int columns) {
    vec nan_unless_finite[4] = {0};
    for (int j = 0; j < columns; j += LANES) {
        UNROLL
        for (int i = 0; i < rows; i++)
            nan_unless_finite[i] = vfma(vload_upto(at(z, i, j), columns - j), vzero(), nan_unless_finite[i]);
    }
    UNROLL
    for (int i = 1; i < rows; i++) nan_unless_finite[0] += nan_unless_finite[i];
    return !vnonzero(nan_unless_finite[0]);
}

static int find_bad_row(mlp_matrix z, int rows, int columns) {
    int i = 0;
    if (z.stride == 1 && are_finite(z, 1, rows)) return -1; /* the column, read as one row */
    while (i + 4 <= rows && are_finite(window(z, i, 0), 4, columns)) i += 4;
    while (i < rows && are_finite(window(z, i, 0), 1, columns)) i++;
    return i < rows ? i : -1;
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
    const real *end = at(out, rows - 1, columns);
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j += LANES) {
            vec y = vload(at(z, i, j));
            if (output == MLP_SIGMOID_OUT) y = logarithm ? -vsoftplus(-y) : vsigmoid(y);
            if (output == MLP_EXP_OUT) y = vexp(y);
            store_in_order(at(out, i, j), vwhere(vfirst(columns - j), y), columns - j, end);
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
