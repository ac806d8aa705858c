/* The update rules, on one vector of parameters. Zero padding stays zero under each. */
#pragma once
#include "common.h"

typedef struct {
    vec minus_rate, keep, scale, decay, beta1, beta2, rest1, rest2, epsilon;
    bool nesterov;
} update_constants;

INLINE update_constants constants_of(const mlp_update *u) {
    return (update_constants){.minus_rate = vsplat((real)-u->rate),
                              .keep = vsplat((real)u->keep),
                              .scale = vsplat((real)u->scale),
                              .decay = vsplat((real)u->decay),
                              .beta1 = vsplat((real)u->beta1),
                              .beta2 = vsplat((real)u->beta2),
                              .rest1 = vsplat((real)(1 - u->beta1)),
                              .rest2 = vsplat((real)(1 - u->beta2)),
                              .epsilon = vmax(vsplat((real)u->epsilon), vsplat(REAL_MIN)),
                              .nesterov = u->nesterov};
}

INLINE vec sgd_step(real *momentum, const update_constants *r, vec w, vec gradient) {
    vec direction = vfma(r->decay, w, r->scale * gradient);
    if (momentum) {
        vec velocity = vfma(r->beta1, vload(momentum), direction);
        vstore(momentum, velocity);
        direction = r->nesterov ? vfma(r->beta1, velocity, direction) : velocity;
    }
    return vfma(r->minus_rate, direction, r->keep * w);
}

typedef struct {
    vec kept, mean, denominator;
} adam_terms;

/* The rate and epsilon already hold the bias correction. */
INLINE adam_terms begin_adam_step(real *first, real *second, const update_constants *r, vec w, vec gradient) {
    gradient = vfma(r->decay, w, r->scale * gradient);
    vec mean = vfma(r->beta1, vload(first), r->rest1 * gradient);
    vec square = vfma(r->beta2, vload(second), r->rest2 * gradient * gradient);
    vstore(first, mean);
    vstore(second, square);
    return (adam_terms){r->keep * w, mean, vsqrt(square) + r->epsilon};
}

INLINE vec end_adam_step(const update_constants *r, adam_terms t) {
    return vfma(r->minus_rate, t.mean / t.denominator, t.kept);
}

static double sum_squares(const void *values, ptrdiff_t count) {
    double total = 0;
    for (ptrdiff_t first = 0; first < count; first += 1024) {
        vec sums[LINE_ELEMENTS / LANES] = {0};
        for (ptrdiff_t i = first; i < count && i < first + 1024; i += LINE_ELEMENTS)
            for (int v = 0; v < LINE_ELEMENTS / LANES; v++) {
                const vec value = vload((const real *)values + i + v * LANES);
                sums[v] = vfma(value, value, sums[v]);
            }
        for (int v = 0; v < LINE_ELEMENTS / LANES; v++) total += vsum(sums[v]);
    }
    return total;
}
