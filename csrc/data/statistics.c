/* Column statistics in one pass over data of any type, for deciding and fitting a scaling. */
#include "../kernels/kernels.h"

#include <math.h>
#include <stdlib.h>

/* Sums are taken about the first row, which keeps the variance accurate under a large mean. */
static void accumulate(double *restrict out, const double *restrict row, const double *restrict origin,
                       ptrdiff_t columns) {
    double *low = out, *high = low + columns, *sum = high + columns, *squares = sum + columns;
    double *nonzeros = squares + columns;
    for (ptrdiff_t j = 0; j < columns; j++) {
        const double value = row[j], distance = value - origin[j];
        low[j] = value < low[j] ? value : low[j];
        high[j] = value > high[j] ? value : high[j];
        sum[j] += distance;
        squares[j] += distance * distance;
        nonzeros[j] += value != 0 ? 1. : 0.;
    }
}

mlp_status mlp_column_statistics(double *out, mlp_isa isa, const mlp_input_matrix *x, const int64_t *rows,
                                 int64_t count) {
    const mlp_kernels *kernels = mlp_kernels_for(isa, MLP_F64);
    const ptrdiff_t columns = x->columns, stride = mlp_padded(x->columns, sizeof(double));
    double *origin = malloc(2 * (size_t)stride * sizeof(double));
    if (!origin) return MLP_NO_MEMORY;
    for (ptrdiff_t j = 0; j < 5 * columns; j++)
        out[j] = j < columns ? INFINITY : j < 2 * columns ? -INFINITY : 0;
    for (int64_t i = 0; i < count; i++) {
        double *row = i ? origin + stride : origin;
        kernels->gather((mlp_matrix){row, stride}, x, &(mlp_scaling){0},
                        (mlp_rows){NULL, rows ? rows[i] : i, 1}, (mlp_range){0, x->columns});
        accumulate(out, row, origin, columns);
    }
    for (ptrdiff_t j = 0; count && j < columns; j++) {
        const double shift = out[2 * columns + j] / (double)count;
        out[2 * columns + j] = origin[j] + shift;
        out[3 * columns + j] = out[3 * columns + j] / (double)count - shift * shift;
    }
    free(origin);
    return MLP_OK;
}
