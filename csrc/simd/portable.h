/* 128-bit vectors on the compiler's extensions: SSE2 or anything else. See vector.h. */
#include <math.h>

#define VECTOR_BYTES 16
#define REGISTERS 16
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits lane_mask __attribute__((vector_size(VECTOR_BYTES)));

INLINE vec vfma(vec a, vec b, vec c) { return a * b + c; }

INLINE vec pick(lane_mask mask, vec a, vec b) {
    return (vec)((mask & (lane_mask)a) | (~mask & (lane_mask)b));
}
INLINE vec vmin(vec a, vec b) { return pick(a < b, a, b); }
INLINE vec vmax(vec a, vec b) { return pick(a > b, a, b); }

INLINE vec vsqrt(vec a) {
    for (int i = 0; i < BY_TYPE(4, 2); i++) a[i] = BY_TYPE(sqrtf, sqrt)(a[i]);
    return a;
}

#include "by_lanes.h"

INLINE uint64_t vnonzero(vec a) {
    lane_mask bits = (a != 0) & BY_TYPE(((lane_mask){1, 2, 4, 8}), ((lane_mask){1, 2}));
    return (uint64_t)BY_TYPE(bits[0] | bits[1] | bits[2] | bits[3], bits[0] | bits[1]);
}

INLINE vec vevens(vec a, vec b) { return BY_TYPE(((vec){a[0], a[2], b[0], b[2]}), ((vec){a[0], b[0]})); }
INLINE vec vodds(vec a, vec b) { return BY_TYPE(((vec){a[1], a[3], b[1], b[3]}), ((vec){a[1], b[1]})); }

#ifdef MLP_PRECISION /* see words.h */
typedef int32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t bytes __attribute__((vector_size(VECTOR_BYTES)));

/* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
INLINE words vround(vec a) { return (words)(a + 0x1.8p23f) - 0x4b400000; }

INLINE words vpack_shorts(words a, words b) {
    return (words)(shorts){a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
}

INLINE words vpack_bytes(words a, words b) {
    bytes packed;
    for (int i = 0; i < 8; i++) packed[i] = ((shorts)a)[i], packed[8 + i] = ((shorts)b)[i];
    return (words)packed;
}

INLINE words vload_bytes(const void *p) {
    typedef int8_t half __attribute__((vector_size(8), aligned(1), may_alias));
    return (words) __builtin_convertvector(*(const half *)p, shorts);
}

#ifdef __SSE2__
#include <emmintrin.h>
INLINE words vdot_shorts(words a, words b, words c) {
    return (words)_mm_add_epi32((__m128i)c, _mm_madd_epi16((__m128i)a, (__m128i)b));
}
#else
INLINE words vdot_shorts(words a, words b, words c) {
    for (int i = 0; i < 8; i++) c[i / 2] += (uint32_t)(((shorts)a)[i] * ((shorts)b)[i]);
    return c;
}
#endif
#endif
