/* Layer normalisation, and scaling by constants. Rows go LANES at a time, so that their sums share shuffles.
 */
#pragma once
#include "epilogue.h"

typedef struct {
    real mean[LANES], inverse[LANES]; /* the second is one over the deviation */
} row_moments;

/* x minus its mean, and zero in the padding. */
INLINE vec centred(mlp_norm n, int row, int j, real mean) {
    return vwhere(vfirst(n.columns - j), vload(at(n.x, row, j)) - mean);
}

INLINE void find_moments(row_moments *m, mlp_norm n, int first, int count) {
    vec sums[LANES] = {0}, squares[LANES] = {0};
    for (int i = 0; i < count; i++)
        for (int j = 0; j < n.columns; j += LANES) sums[i] += centred(n, first + i, j, 0);
    vstore(m->mean, vfold(sums, LANES, false) / (real)n.columns);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < n.columns; j += LANES) {
            const vec distance = centred(n, first + i, j, m->mean[i]);
            squares[i] = vfma(distance, distance, squares[i]);
        }
    const vec variance = vfold(squares, LANES, false) / (real)n.columns;
    /* An overflow must not turn into zeros. */
    vstore(m->inverse,
           1 / vsqrt(variance + vmax(vsplat((real)n.epsilon), vsplat(REAL_MIN))) + (variance - variance));
}

INLINE vec normalised(const row_moments *m, mlp_norm n, int first, int i, int j) {
    return centred(n, first + i, j, m->mean[i]) * m->inverse[i];
}

static void norm_forward(const mlp_epilogue *e, mlp_norm n) {
    for (int first = 0; first < n.rows; first += LANES) {
        const int count = mlp_min(LANES, n.rows - first);
        row_moments m;
        find_moments(&m, n, first, count);
        for (int i = 0; i < count; i++)
            for (int j = 0; j < n.columns; j += LANES)
                vstore(at(e->out, first + i, j),
                       normalised(&m, n, first, i, j) * vload((const real *)n.gain + j));
        apply_epilogue(e, &(mlp_block){window(e->out, first, 0), first, 0, count, n.columns, 1, 0});
    }
}

/* With h the normalised row, both directions are (d - mean(d) - h * mean(d * h)) / deviation. The gain
 * multiplies d before that on the way back, and the result after it on the way forward. */
static void norm_derivative(const mlp_epilogue *e, mlp_norm n, mlp_matrix d, bool backward, void *scratch) {
    for (int first = 0; first < n.rows; first += LANES) {
        const int count = mlp_min(LANES, n.rows - first);
        row_moments m;
        find_moments(&m, n, first, count);
        vec sums[LANES] = {0}, products[LANES] = {0};
        for (int i = 0; i < count; i++)
            for (int j = 0; j < n.columns; j += LANES) {
                const vec given = vload_upto(at(d, first + i, j), n.columns - j);
                const vec value = backward ? given * vload((const real *)n.gain + j) : given;
                sums[i] += value;
                products[i] = vfma(value, normalised(&m, n, first, i, j), products[i]);
            }
        const vec mean = vfold(sums, LANES, false) / (real)n.columns,
                  along = vfold(products, LANES, false) / (real)n.columns;
        for (int i = 0; i < count; i++) {
            for (int j = 0; j < n.columns; j += LANES) {
                const vec gain = vload((const real *)n.gain + j), given = vload(at(d, first + i, j));
                const vec rest =
                    (backward ? given * gain : given) - mean[i] - normalised(&m, n, first, i, j) * along[i];
                vstore((real *)scratch + j, (backward ? rest : rest * gain) * m.inverse[i]);
            }
            apply_epilogue(e, &(mlp_block){{scratch, 0}, first + i, 0, 1, n.columns, 1, 0});
        }
    }
}

static void norm_gradient(const mlp_epilogue *sink, mlp_norm n, mlp_matrix dz, void *scratch) {
    real *const sums = scratch;
    for (int j = 0; j < n.columns; j += LANES) vstore(sums + j, vzero());
    for (int first = 0; first < n.rows; first += LANES) {
        const int count = mlp_min(LANES, n.rows - first);
        row_moments m;
        find_moments(&m, n, first, count);
        for (int i = 0; i < count; i++)
            for (int j = 0; j < n.columns; j += LANES)
                vstore(sums + j,
                       vfma(vload(at(dz, first + i, j)), normalised(&m, n, first, i, j), vload(sums + j)));
    }
    apply_epilogue(sink, &(mlp_block){{sums, 0}, 0, 0, 1, n.columns, 1, 0});
}

static void scale_columns(const mlp_epilogue *e, mlp_matrix x, const void *factor, int rows, int columns,
                          void *scratch) {
    const mlp_matrix scaled = {scratch, whole_vectors(columns)};
    const int most = mlp_max(1, 4096 / (int)scaled.stride);
    for (int first = 0; first < rows; first += most) {
        const int count = mlp_min(most, rows - first);
        for (int i = 0; i < count; i++)
            for (int j = 0; j < columns; j += LANES)
                vstore(at(scaled, i, j), vload(at(x, first + i, j)) * vload((const real *)factor + j));
        apply_epilogue(e, &(mlp_block){scaled, first, 0, count, columns, 1, 0});
    }
}
