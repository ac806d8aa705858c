/* Hidden activations, each beside its derivative, and dropout.
 *
 * None of them turns a NaN or an infinity into a finite number. A bad input or an overflow in any layer
 * therefore reaches the logits, where one cheap check finds it. */
#pragma once
#include "common.h"

/* max(z, 0), but NaN for minus infinity. */
INLINE vec relu(vec z) { return z - vmin(z, vzero()); }

INLINE vec activate(vec *derivative, vec z, const mlp_activation activation, real leak) {
    const vec one = vsplat(1), nan_unless_finite = z - z;
    vec a = z, bell;
    switch (activation) {
    case MLP_IDENTITY: *derivative = one; break;
    case MLP_RELU:
        a = relu(z);
        *derivative = vwhere(z > 0, one);
        break;
    case MLP_LEAKY_RELU:
        *derivative = vselect(z > 0, one, vsplat(leak));
        a = z * *derivative;
        break;
    case MLP_TANH:
        a = vtanh(z) + nan_unless_finite;
        *derivative = vfma(-a, a, one);
        break;
    case MLP_SIGMOID:
        a = vsigmoid(z) + nan_unless_finite;
        *derivative = a * (1 - a);
        break;
    case MLP_GELU: {
        vec below = vnormal_cdf(&bell, z);
        a = z * below;
        *derivative = vfma(z * bell, vsplat((real)0.3989422804014327), below);
        break;
    }
    case MLP_SILU: {
        vec gate = vsigmoid(z);
        a = z * gate;
        *derivative = vfma(a, 1 - gate, gate);
        break;
    }
    }
    return a;
}

typedef uint32_t unsigned_words __attribute__((vector_size(LANES * 4)));
typedef int32_t signed_words __attribute__((vector_size(LANES * 4)));

/* Uniform in [0, 1) and a function of the key and the column alone, so that dropout does not depend on the
 * threads, the instruction set or the float type. */
INLINE vec uniform(uint32_t row_key, int column) {
    unsigned_words x =
        (unsigned_words) __builtin_convertvector(vlane_numbers(), signed_words) + (uint32_t)column;
    x = x * 0x9e3779b9u + row_key;
    x = (x ^ (x >> 16)) * 0x7feb352du;
    x = (x ^ (x >> 15)) * 0x846ca68bu;
    return __builtin_convertvector((signed_words)(x >> 8), vec) * (real)0x1p-24;
}
