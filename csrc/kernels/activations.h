/* Hidden activations, each beside its derivative, and dropout.
 *
 * None of them turns a NaN or an infinity into a finite number. A bad input or an overflow in any layer
 * therefore reaches the logits, where one cheap check finds it. */
#pragma once
#include "common.h"

/* max(z, 0), but NaN for minus infinity. */
INLINE vec relu(vec z) { return z - vmin(z, vzero()); }

/* `first` and `second` are the activation's numbers. */
INLINE vec activate(vec *derivative, vec z, const mlp_activation activation, vec first, vec second) {
    const vec one = vsplat(1), nan_unless_finite = z - z;
    vec a = z, bell;
    switch (activation) {
    case MLP_IDENTITY: *derivative = one; break;
    case MLP_RELU:
        a = relu(z);
        *derivative = vwhere(z > 0, one);
        break;
    case MLP_LEAKY_RELU:
        *derivative = vselect(z > 0, one, first);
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
    case MLP_ELU: {
        vec below = first * vexpm1(vmin(vzero(), z));
        a = vselect(z > 0, z, below) + nan_unless_finite;
        *derivative = vselect(z > 0, one, below + first);
        break;
    }
    case MLP_SOFTPLUS:
        a = vsoftplus(z) + nan_unless_finite;
        *derivative = vsigmoid(z);
        break;
    case MLP_MISH: {
        /* tanh(softplus(z)) = n / (n + 2), where n = e (e + 2) and e = exp(z). It is 1 long before 20. */
        vec capped = vmin(vsplat(20), z), e = vexp(capped), n = e * (e + 2), inverse = 1 / (n + 2);
        a = z * (n * inverse);
        *derivative = vfma(4 * capped * e * inverse, (e + 1) * inverse, n * inverse);
        break;
    }
    case MLP_SINE: a = vsincos(derivative, z) + nan_unless_finite; break;
    case MLP_GELU_TANH: {
        /* (1 + tanh(u)) / 2 = sigmoid(2 u), which is 0 or 1 long before 30. */
        vec x = vmin(vsplat(30), vmax(vsplat(-30), z)), cubic = x * x * (real)0.07135481627260025;
        vec gate = vsigmoid(x * (cubic + (real)1.5957691216057308));
        a = z * gate;
        *derivative = vfma(x * gate * (1 - gate), 3 * cubic + (real)1.5957691216057308, gate);
        break;
    }
    case MLP_CLIP:
        a = vmin(second, vmax(first, z)) + nan_unless_finite;
        *derivative = vwhere((z >= first) & (z <= second), one);
        break;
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
