/* Targets, and each loss beside its derivative by the logits. */
#pragma once
#include "gather.h"
#include "softmax.h"

static void targets(mlp_matrix out, void *parameters, const mlp_objective *objective,
                    const mlp_scaling *scaling, mlp_rows rows, int columns) {
    const int32_t *const labels = objective->labels;
    const real smoothing = (real)objective->smoothing;
    const real share = smoothing / (real)(objective->loss == MLP_CROSS_ENTROPY ? columns : 2);
    if (!labels) gather(out, &objective->targets, scaling, rows, (mlp_range){0, columns});
    for (int i = 0; (labels || smoothing > 0) && i < rows.count; i++) {
        const vec label = vsplat(labels ? (real)labels[mlp_row(rows, i)] : 0);
        vec places = vlane_numbers();
        for (int j = 0; j < columns; j += LANES, places += (real)LANES) {
            const vec t = labels ? vwhere(places == label, vsplat(1)) : vload(at(out, i, j));
            vstore(at(out, i, j), vwhere(places < (real)columns, t * (1 - smoothing) + share));
        }
    }
    for (int j = 0; objective->parameters && j < columns; j++)
        ((real *)parameters)[j] = (real)objective->parameters[j];
}

INLINE vec elementwise_loss(vec *derivative, const mlp_loss loss, vec z, vec t, vec parameter, vec cap) {
    const vec error = z - t, one = vsplat(1);
    switch (loss) {
    case MLP_BINARY_CROSS_ENTROPY: {
        const vec shared = vsoftplus(-vabs(z));
        *derivative = vsigmoid(z) - t;
        return t * vmin(cap, vmax(vzero(), -z) + shared) + (1 - t) * vmin(cap, vmax(vzero(), z) + shared);
    }
    case MLP_ABSOLUTE: *derivative = vwhere(error > 0, one) - vwhere(error < 0, one); return vabs(error);
    case MLP_HUBER:
        *derivative = vmin(parameter, vmax(-parameter, error));
        return *derivative * (error - *derivative * (real)0.5);
    case MLP_QUANTILE:
        *derivative = vwhere(error > 0, 1 - parameter) - vwhere(error < 0, parameter);
        return *derivative * error;
    case MLP_POISSON: {
        /* Half the deviance, so that a perfect fit scores zero. */
        const vec mean = vexp(z);
        *derivative = mean - t;
        return vfma(t, vlog(vmax(vsplat(REAL_MIN), t)) - z, *derivative);
    }
    case MLP_GIVEN_GRADIENT: *derivative = t; return t - t;
    default: *derivative = error + error; return error * error;
    }
}

INLINE double loss_of_kind(const mlp_loss kind, mlp_matrix dz, void *losses, mlp_matrix z, mlp_matrix targets,
                           const void *parameters, const mlp_objective *objective, const double *factors,
                           double factor, int rows, int columns) {
    const vec cap = vsplat(objective->cap < REAL_MAX ? (real)objective->cap : REAL_MAX);
    double total = 0;
    softmax_rows s;
    const int group = softmax_group(columns);
    for (int first = 0; first < rows; first += LANES) {
        const int count = mlp_min(LANES, rows - first), in_group = first % group;
        vec sums[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++) sums[i] = vzero();
        if (kind == MLP_CROSS_ENTROPY && in_group == 0)
            prepare_softmax(&s, window(dz, first, 0), window(z, first, 0), mlp_min(group, rows - first),
                            columns, true);
        for (int i = 0; i < count; i++) {
            vec sum = vzero(), derivative, value;
            const real weight = (real)(factors ? factors[first + i] : factor);
            for (int j = 0, row = first + i; j < columns; j += LANES) {
                const vec logit = vload(at(z, row, j)), t = vload(at(targets, row, j));
                if (kind == MLP_CROSS_ENTROPY) {
                    derivative = vload(at(dz, row, j)) * s.inverse[in_group + i] - t;
                    value = t * vmin(cap, -log_softmax(&s, in_group + i, logit));
                } else {
                    value = elementwise_loss(&derivative, kind, logit, t, vload((const real *)parameters + j),
                                             cap);
                }
                derivative *= weight;
                if (j + LANES > columns) {
                    derivative = vwhere(vfirst(columns - j), derivative);
                    value = vwhere(vfirst(columns - j), value);
                }
                vstore(at(dz, row, j), derivative);
                sum += value;
            }
            sums[i] = sum;
        }
        real each[LANES];
        vstore(each, vfold(sums, LANES, false));
        for (int i = 0; i < count; i++) total += each[i] * (factors ? factors[first + i] : factor);
        if (losses) memcpy((real *)losses + first, each, (size_t)count * sizeof(real));
    }
    return total;
}

/* The usual losses get loops of their own. */
static double loss(mlp_matrix dz, void *losses, mlp_matrix z, mlp_matrix targets, const void *parameters,
                   const mlp_objective *objective, const double *factors, double factor, int rows,
                   int columns) {
#define OF_KIND(kind)                                                                                        \
    loss_of_kind(kind, dz, losses, z, targets, parameters, objective, factors, factor, rows, columns)
    switch (objective->loss) {
    case MLP_CROSS_ENTROPY: return OF_KIND(MLP_CROSS_ENTROPY);
    case MLP_SQUARED: return OF_KIND(MLP_SQUARED);
    default: return OF_KIND(objective->loss);
    }
#undef OF_KIND
}
