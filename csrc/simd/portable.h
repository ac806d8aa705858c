/* 128-bit vectors on the compiler's extensions: NEON, SSE2 or anything else. See vector.h. */
#include <math.h>

#define VECTOR_BYTES 16
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits lane_mask __attribute__((vector_size(VECTOR_BYTES)));

#ifdef __aarch64__
#include <arm_neon.h>
#define REGISTERS 32
INLINE vec vfma(vec a, vec b, vec c) { return BY_TYPE(vfmaq_f32, vfmaq_f64)(c, a, b); }
#else
#define REGISTERS 16
INLINE vec vfma(vec a, vec b, vec c) { return a * b + c; }
#endif

INLINE vec pick(lane_mask mask, vec a, vec b) {
    return (vec)((mask & (lane_mask)a) | (~mask & (lane_mask)b));
}
INLINE vec vmin(vec a, vec b) { return pick(a < b, a, b); }
INLINE vec vmax(vec a, vec b) { return pick(a > b, a, b); }

INLINE vec vsqrt(vec a) {
    for (int i = 0; i < BY_TYPE(4, 2); i++) a[i] = BY_TYPE(sqrtf, sqrt)(a[i]);
    return a;
}

INLINE vec vload_first(const real *p, int n) {
    vec a = {0};
    for (int i = 0; i < BY_TYPE(4, 2); i++) a[i] = i < n ? p[i] : 0;
    return a;
}

INLINE void vstore_first(real *p, vec a, int n) {
    for (int i = 0; i < BY_TYPE(4, 2); i++)
        if (i < n) p[i] = a[i];
}

INLINE uint64_t vnonzero(vec a) {
    lane_mask bits = (a != 0) & BY_TYPE(((lane_mask){1, 2, 4, 8}), ((lane_mask){1, 2}));
    return (uint64_t)BY_TYPE(bits[0] | bits[1] | bits[2] | bits[3], bits[0] | bits[1]);
}

INLINE vec vevens(vec a, vec b) { return BY_TYPE(((vec){a[0], a[2], b[0], b[2]}), ((vec){a[0], b[0]})); }
INLINE vec vodds(vec a, vec b) { return BY_TYPE(((vec){a[1], a[3], b[1], b[3]}), ((vec){a[1], b[1]})); }
