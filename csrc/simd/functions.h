/* Elementary functions on vectors, accurate to a few units in the last place. NaN stays NaN in vexp. */
#ifndef MLP_FUNCTIONS_H
#define MLP_FUNCTIONS_H

#include "vector.h"

#define MANTISSA_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)
/* Adding this leaves a small number's nearest integer in the low bits of the mantissa. */
#define ROUNDER ((real)BY_TYPE(0x1.8p23, 0x1.8p52))
#define LN2 ((real)0.6931471805599453)

enum { MOST_EXPS = 4 };

INLINE vec vpolynomial(vec x, const double *highest_first, const int count) {
    vec sum = vsplat((real)highest_first[0]);
    UNROLL
    for (int i = 1; i < count; i++) sum = vfma(sum, x, vsplat((real)highest_first[i]));
    return sum;
}

/* exp(x[i]) = power[i] * (1 + result), where power is a power of two, zero or infinity; x gets the results.
 * Each step is taken on all the vectors, since one alone is a chain too long for the CPU to overlap.
 * Unless `may_be_positive`, a lane that would overflow gets any value. */
INLINE void vexp_parts(vec *power, vec *x, const int count, const int may_be_positive) {
    static const double taylor[] = {
        1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320, 1. / 5040,
        1. / 720,        1. / 120,       1. / 24,       1. / 6,       1. / 2,      1.};
    enum { FIRST = 13 - BY_TYPE(7, 13) };
    vec n[MOST_EXPS], sum[MOST_EXPS];
#define EACH                                                                                                 \
    UNROLL                                                                                                   \
    for (int i = 0; i < count; i++)
    EACH x[i] = vmax(vsplat(BY_TYPE(-88, -709)), x[i]);
    EACH x[i] = may_be_positive ? vmin(vsplat(BY_TYPE(89, 710)), x[i]) : x[i];
    EACH n[i] = vfma(x[i], vsplat((real)1.4426950408889634), vsplat(ROUNDER + EXPONENT_BIAS));
    EACH power[i] = (vec)((ivec)n[i] << MANTISSA_BITS), n[i] -= ROUNDER + EXPONENT_BIAS;
    /* ln 2 in two parts, the first so short that its product with n is exact. */
    EACH x[i] = vfma(n[i], vsplat((real)-0.693359375), x[i]);
    EACH x[i] = vfma(n[i], vsplat((real)2.1219444005469058e-4), x[i]), sum[i] = vsplat((real)taylor[FIRST]);
    UNROLL
    for (int term = FIRST + 1; term < 13; term++)
        EACH sum[i] = vfma(sum[i], x[i], vsplat((real)taylor[term]));
    EACH x[i] *= sum[i];
#undef EACH
}

INLINE void vexp_each(vec *x, const int count, const int may_be_positive) {
    vec power[MOST_EXPS];
    vexp_parts(power, x, count, may_be_positive);
    UNROLL
    for (int i = 0; i < count; i++) x[i] = power[i] * (x[i] + 1);
}

INLINE vec vexp(vec x) {
    vexp_each(&x, 1, 1);
    return x;
}

/* For x <= 0. */
INLINE vec vexpm1(vec x) {
    vec power;
    vexp_parts(&power, &x, 1, 0);
    return vfma(power, x, power - 1);
}

/* log((1 + s) / (1 - s)), from the series of atanh. */
INLINE vec vlog_ratio(vec s, const int terms) {
    vec sum = vsplat((real)2 / (2 * terms - 1));
    UNROLL
    for (int i = terms - 2; i >= 0; i--) sum = vfma(sum, s * s, vsplat((real)2 / (2 * i + 1)));
    return s * sum;
}

/* For positive, normal x. */
INLINE vec vlog(vec x) {
    ivec exponent = ((ivec)x - (ivec)vsplat((real)0.7071067811865476)) >> MANTISSA_BITS;
    vec m = (vec)((ivec)x - (exponent << MANTISSA_BITS));
    vec n = (vec)(exponent + (ivec)vsplat(ROUNDER)) - ROUNDER;
    return vfma(n, vsplat(LN2), vlog_ratio((m - 1) / (m + 1), BY_TYPE(5, 11)));
}

/* For x in [0, 1]. */
INLINE vec vlog1p(vec x) { return vlog_ratio(x / (x + 2), BY_TYPE(7, 16)); }

INLINE vec vsigmoid(vec x) {
    vec small = vexp(-vabs(x));
    return vselect(x < 0, small, vsplat(1)) / (small + 1);
}

/* log(1 + exp(x)) */
INLINE vec vsoftplus(vec x) { return vmax(vzero(), x) + vlog1p(vexp(-vabs(x))); }

INLINE vec vtanh(vec x) {
    vec e = vexpm1(vabs(x) * -2), minus = e / (e + 2);
    return vselect(x < 0, minus, -minus);
}

/* Returns sin(x). Beyond |x| = 10^4 the error grows, but stays within that of rounding x itself. */
INLINE vec vsincos(vec *cosine, vec x) {
    static const double sine[] = {1. / 51090942171709440000.,
                                  -1. / 121645100408832000,
                                  1. / 355687428096000,
                                  -1. / 1307674368000,
                                  1. / 6227020800,
                                  -1. / 39916800,
                                  1. / 362880,
                                  -1. / 5040,
                                  1. / 120,
                                  -1. / 6,
                                  1};
    static const double cosines[] = {1. / 2432902008176640000,
                                     -1. / 6402373705728000,
                                     1. / 20922789888000,
                                     -1. / 87178291200,
                                     1. / 479001600,
                                     -1. / 3628800,
                                     1. / 40320,
                                     -1. / 720,
                                     1. / 24,
                                     -1. / 2,
                                     1};
    enum { TERMS = BY_TYPE(7, 11) };
    /* x = n pi + r, with pi in three parts, the first two so short that their products with n are exact. */
    vec rounded = vfma(x, vsplat((real)0.3183098861837907), vsplat(ROUNDER)), n = rounded - ROUNDER;
    vec r = vfma(n, vsplat((real)-BY_TYPE(3.140625, 3.1415926218032837)), x);
    r = vfma(n, vsplat((real)-BY_TYPE(9.670257568359375e-4, 3.178650942459171e-8)), r);
    r = vfma(n, vsplat((real)-BY_TYPE(6.278329573009626e-7, 1.2246467991473532e-16)), r);
    r = vmin(vsplat(2), vmax(vsplat(-2), r)); /* for an x so large that it has no phase */
    const ivec sign = -((ivec)rounded & 1) & (ivec)vsplat(-(real)0);
    *cosine = (vec)((ivec)vpolynomial(r * r, cosines + 11 - TERMS, TERMS) ^ sign);
    return (vec)((ivec)(r * vpolynomial(r * r, sine + 11 - TERMS, TERMS)) ^ sign);
}

/* The standard normal distribution at x; *bell gets exp(-x^2 / 2). The tail beyond |x| is bell * t * P(2t -
 * 1) with t = 1 / (1 + p|x|), where P is a Chebyshev fit with error 6e-8 (p = 0.3) or 2e-16 (p = 0.2). */
INLINE vec vnormal_cdf(vec *bell, vec x) {
#if MLP_BITS == 32
    static const double fit[] = {0.00029233189, -0.0005211536, -0.00244353322, 0.00180786009,
                                 0.027764728,   0.0865499069,  0.164579272,    0.221970621};
#else
    static const double fit[] = {
        2.6684178782098484e-9,  -9.8310549608954925e-9, -1.2202144958457463e-8,  8.3936014029727899e-8,
        7.223229986108328e-8,   -5.5318071578101855e-7, -7.9945420317272964e-7,  3.3365465589997057e-6,
        9.9538261280665976e-6,  -1.1875405452910917e-5, -0.00010898010382954349, -0.00015957380404120707,
        0.00059867539320482669, 0.0041590133492524247,  0.013823727738417186,    0.03300407323479327,
        0.062706631334355462,   0.099061123193977438,   0.13307650057801041,     0.15383860995001267};
#endif
    vec t = 1 / vfma(vabs(x), vsplat((real)BY_TYPE(0.3, 0.2)), vsplat(1));
    *bell = vexp(x * x * (real)-0.5);
    vec tail = *bell * t * vpolynomial(t + t - 1, fit, sizeof fit / sizeof *fit);
    return vselect(x < 0, tail, 1 - tail);
}

#endif
