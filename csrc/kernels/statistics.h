/* Summaries of gathered rows, for deciding how to scale them. */
#pragma once
#include "common.h"

/* Sums are taken about an origin, which keeps the variance accurate under a large mean. */
static void summarize_columns(double *summary, ptrdiff_t stride, const void *origin, mlp_matrix x, int rows,
                              int columns, const char *next) {
    for (int j = 0; j < columns; j += LANES) {
        const vec centre = vload((const real *)origin + j);
        vec low = centre, high = centre, sum = vzero(), squares = vzero(), nonzeros = vzero();
        for (int i = 0; i < rows; i++, next += VECTOR_BYTES) {
            __builtin_prefetch(next, 0, 2);
            const vec value = vload_upto(at(x, i, j), columns - j), distance = value - centre;
            low = vmin(value, low);
            high = vmax(value, high);
            sum += distance;
            squares = vfma(distance, distance, squares);
            nonzeros += vwhere(value != 0, vsplat(1));
        }
        real found[5][LANES];
        memcpy(found, (vec[]){low, high, sum, squares, nonzeros}, sizeof found);
        UNROLL
        for (int k = 0; k < 5; k++)
            for (int lane = 0; lane < LANES; lane++)
                mlp_merge_statistic(summary + k * stride + j + lane, k, found[k][lane]);
    }
}

static void row_peaks(double *out, mlp_matrix x, int rows, int columns) {
    for (int first = 0; first < rows; first += LANES) {
        vec peaks[LANES] = {0};
        const int count = mlp_min(LANES, rows - first);
        for (int i = 0; i < count; i++)
            for (int j = 0; j < columns; j += LANES)
                peaks[i] = vmax(vabs(vload(at(x, first + i, j))), peaks[i]);
        const vec folded = vfold(peaks, LANES, true);
        for (int i = 0; i < count; i++) out[first + i] = folded[i];
    }
}
