/* 64-bit Arm. See vector.h. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define REGISTERS 32
#define OP(name) BY_TYPE(v##name##q_f32, v##name##q_f64)
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits lane_mask __attribute__((vector_size(VECTOR_BYTES)));

/* With a splat for `a`, this becomes a multiply-add by lane, and the splat costs nothing. */
INLINE vec vfma(vec a, vec b, vec c) { return OP(fma)(c, b, a); }
/* Otherwise compilers load a splat with ld1r, which takes a turn in the multiply-add pipes. */
#define KEEP_SCALAR(x) __asm__("" : "+w"(x))
/* Not fmin and fmax, which treat NaN otherwise. */
INLINE vec vmin(vec a, vec b) { return OP(bsl)(OP(clt)(a, b), a, b); }
INLINE vec vmax(vec a, vec b) { return OP(bsl)(OP(cgt)(a, b), a, b); }
INLINE vec vsqrt(vec a) { return OP(sqrt)(a); }
INLINE vec vevens(vec a, vec b) { return OP(uzp1)(a, b); }
INLINE vec vodds(vec a, vec b) { return OP(uzp2)(a, b); }

INLINE uint64_t vnonzero(vec a) {
    const lane_mask bits = (a != 0) & BY_TYPE(((lane_mask){1, 2, 4, 8}), ((lane_mask){1, 2}));
    return (uint64_t)BY_TYPE(vaddvq_s32((int32x4_t)bits), vaddvq_s64((int64x2_t)bits));
}

#include "by_lanes.h"

#ifdef MLP_PRECISION /* see words.h */
typedef int32_t words __attribute__((vector_size(VECTOR_BYTES)));

INLINE words vround(vec a) { return vcvtnq_s32_f32(a); }
INLINE words vpack_shorts(words a, words b) { return (words)vuzp1q_s16((int16x8_t)a, (int16x8_t)b); }
INLINE words vpack_bytes(words a, words b) { return (words)vuzp1q_s8((int8x16_t)a, (int8x16_t)b); }
INLINE words vload_bytes(const void *p) { return (words)vmovl_s8(vld1_s8(p)); }

#define LEAST_BYTE (-128)
INLINE words vdot_bytes(words a, words b, words c) {
    const int8x16_t x = (int8x16_t)a, w = (int8x16_t)b;
#ifdef MLP_DOT_PRODUCTS
    return vdotq_s32(c, w, x);
#else
    /* No weight is -128, so two products fit 16 bits. */
    return vpadalq_s16(c, vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w)), vmull_high_s8(x, w)));
#endif
}
#endif
