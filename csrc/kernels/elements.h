/* Reading single elements of the user's data, whatever their type, byte order and alignment. */
#pragma once
#include "common.h"

#include <math.h>

static double half_to_double(uint16_t half) {
    const int exponent = half >> 10 & 31, fraction = half & 1023;
    const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                        : exponent     ? (double)((int64_t)(fraction + 1024) << exponent) * 0x1p-25
                                       : fraction * 0x1p-24;
    return half >> 15 ? -size : size;
}

INLINE double element(const char *p, const mlp_type type) {
#define READ(kind, c_type, convert)                                                                          \
    case kind: {                                                                                             \
        c_type value;                                                                                        \
        memcpy(&value, p, sizeof value);                                                                     \
        return convert(value);                                                                               \
    }
    switch (type) {
        READ(MLP_F32, float, (double))
        READ(MLP_F64, double, (double))
        READ(MLP_F16, uint16_t, half_to_double)
        READ(MLP_LONG_DOUBLE, long double, (double))
        READ(MLP_U8, uint8_t, (double))
        READ(MLP_U16, uint16_t, (double))
        READ(MLP_U32, uint32_t, (double))
        READ(MLP_U64, uint64_t, (double))
        READ(MLP_I8, int8_t, (double))
        READ(MLP_I16, int16_t, (double))
        READ(MLP_I32, int32_t, (double))
        READ(MLP_I64, int64_t, (double))
    }
#undef READ
    return 0;
}

INLINE double input_element(const mlp_input_matrix *x, const char *p) {
    char reversed[sizeof(long double)];
    if (x->swapped)
        for (int i = 0; i < x->item; i++) reversed[i] = p[x->item - 1 - i];
    return element(x->swapped ? reversed : p, x->type);
}

/* In doubles, so that a large offset costs a float32 network no precision. */
INLINE real scaled(double raw, const mlp_scaling *scaling, ptrdiff_t column) {
    return (real)(scaling->scale ? (raw - scaling->offset[column]) * scaling->scale[column] : raw);
}
