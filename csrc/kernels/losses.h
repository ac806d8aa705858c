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

/* A loss's cap would hide an infinite logit. */
INLINE vec nan_unless_finite(vec logit, vec value) { return value + (logit - logit); }

enum { LOSS_ROWS = LANES < 4 ? LANES : 4 }; /* of a tile, whose sums share the shuffles of one fold */

/* The arguments of the kernel `loss`. */
typedef struct {
    mlp_matrix dz, z, targets;
    real *losses;
    const real *parameters;
    const double *factors; /* for each row or, with a step of zero, for each row of a tile */
    int factor_step, columns;
    vec cap;
} loss_job;

/* A vector of each of `height` rows from `row` on, which is row `in_group` of the softmax. */
INLINE void add_losses(vec *sums, const mlp_loss kind, const loss_job *job, const softmax_rows *s,
                       const double *factors, int row, int in_group, const int height, int j,
                       int columns_left) {
    const real *z = at(job->z, row, j), *targets = at(job->targets, row, j);
    real *dz = at(job->dz, row, j);
    UNROLL
    for (int i = 0; i < height;
         i++, z += job->z.stride, targets += job->targets.stride, dz += job->dz.stride) {
        const vec logit = vload(z), t = vload(targets);
        vec derivative, value;
        if (kind == MLP_CROSS_ENTROPY) {
            derivative = vload(dz) * s->inverse[in_group + i] - t;
            value = t * vmin(job->cap, -log_softmax(s, in_group + i, logit));
        } else {
            value = elementwise_loss(&derivative, kind, logit, t, vload(job->parameters + j), job->cap);
        }
        derivative *= (real)factors[i];
        value = nan_unless_finite(logit, value);
        vstore(dz, columns_left < LANES ? vwhere(vfirst(columns_left), derivative) : derivative);
        sums[i] += columns_left < LANES ? vwhere(vfirst(columns_left), value) : value;
    }
}

INLINE void loss_tile(double *total, const mlp_loss kind, const loss_job *job, const softmax_rows *s, int row,
                      int in_group, const int height) {
    vec sums[LOSS_ROWS] = {0};
    const double *const factors = job->factors + row * job->factor_step;
    int j = 0;
    for (; j + LANES <= job->columns; j += LANES)
        add_losses(sums, kind, job, s, factors, row, in_group, height, j, LANES);
    if (j < job->columns)
        add_losses(sums, kind, job, s, factors, row, in_group, height, j, (unsigned)job->columns % LANES);
    real each[LANES];
    vstore(each, vfold(sums, height, false));
    UNROLL
    for (int i = 0; i < height; i++) *total += each[i] * factors[i];
    if (job->losses) memcpy(job->losses + row, each, (size_t)height * sizeof(real));
}

INLINE double loss_of_kind(const mlp_loss kind, const int height, const loss_job *job, int rows) {
    double total = 0;
    softmax_rows s;
    const int group = kind == MLP_CROSS_ENTROPY && rows > LANES ? softmax_group(job->columns) : rows;
    for (int first = 0; first < rows; first += group) {
        const int count = mlp_min(group, rows - first);
        if (kind == MLP_CROSS_ENTROPY)
            prepare_softmax(&s, window(job->dz, first, 0), window(job->z, first, 0), count, job->columns,
                            true, NULL);
        int i = 0;
        for (; height > 1 && i + height <= count; i += height)
            loss_tile(&total, kind, job, &s, first + i, i, height);
        for (; i < count; i++) loss_tile(&total, kind, job, &s, first + i, i, 1);
    }
    return total;
}

enum { PACKED_ROWS = 64 };

/* The rows of a single output would leave all lanes but one idle, so they are packed side by side. */
NOINLINE double single_output_loss(mlp_loss kind, const loss_job *given, int rows) {
    const loss_job job = *given;
    double total = 0;
    for (int first = 0; first < rows; first += PACKED_ROWS) {
        const int count = mlp_min(PACKED_ROWS, rows - first), last = (count - 1) / LANES * LANES;
        real z[PACKED_ROWS], t[PACKED_ROWS], values[PACKED_ROWS], derivatives[PACKED_ROWS];
        vstore(z + last, vzero()), vstore(t + last, vzero());
        for (int i = 0; i < count; i++)
            z[i] = *at(job.z, first + i, 0), t[i] = *at(job.targets, first + i, 0);
        for (int i = 0; i < count; i += LANES) {
            vec derivative;
            const vec logit = vload(z + i), parameter = vsplat(*job.parameters);
            const vec value = elementwise_loss(&derivative, kind, logit, vload(t + i), parameter, job.cap);
            vstore(values + i, nan_unless_finite(logit, value));
            vstore(derivatives + i, derivative);
        }
        for (int i = 0; i < count; i++) {
            const double factor = job.factors[(first + i) * job.factor_step];
            vstore(at(job.dz, first + i, 0), (vec){derivatives[i] * (real)factor});
            total += values[i] * factor;
        }
        if (job.losses) memcpy(job.losses + first, values, (size_t)count * sizeof(real));
    }
    return total;
}

/* The usual losses get loops of their own. */
static double loss(mlp_matrix dz, void *losses, mlp_matrix z, mlp_matrix targets, const void *parameters,
                   const mlp_objective *objective, const double *factors, double factor, int rows,
                   int columns) {
    const vec cap = vsplat(objective->cap < REAL_MAX ? (real)objective->cap : REAL_MAX);
    double same[LOSS_ROWS];
    for (int i = 0; i < LOSS_ROWS; i++) same[i] = factor;
    const loss_job job = {.dz = dz,
                          .z = z,
                          .targets = targets,
                          .losses = losses,
                          .parameters = parameters,
                          .factors = factors ? factors : same,
                          .factor_step = factors != NULL,
                          .columns = columns,
                          .cap = cap};
    const int few_rows = objective->loss == MLP_SQUARED ? 6 : 2; /* for which packing does not pay */
    if (columns == 1 && rows > few_rows && objective->loss != MLP_CROSS_ENTROPY)
        return single_output_loss(objective->loss, &job, rows);
    switch (objective->loss) {
    case MLP_CROSS_ENTROPY:
        return rows == 1 ? loss_of_kind(MLP_CROSS_ENTROPY, 1, &job, 1)
                         : loss_of_kind(MLP_CROSS_ENTROPY, LOSS_ROWS, &job, rows);
    case MLP_SQUARED: return loss_of_kind(MLP_SQUARED, LOSS_ROWS, &job, rows);
    default: return loss_of_kind(objective->loss, 1, &job, rows);
    }
}
