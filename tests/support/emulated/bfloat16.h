/* The portable vocabulary with a dot product of bfloat16, so that its kernels are tested on any CPU. */
#include "../../../csrc/simd/portable.h"
#include "rounding.h"

typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES)));

INLINE vec vzip_bfloat16(vec a, vec b) {
    bits pairs;
    for (int i = 0; i < 4; i++) pairs[i] = to_bfloat16(a[i]) | (uint32_t)to_bfloat16(b[i]) << 16;
    return (vec)pairs;
}

INLINE vec vpack_bfloat16(vec a, vec b) { return vzip_bfloat16(vevens(a, b), vodds(a, b)); }

INLINE vec vdot_bfloat16(vec a, vec b, vec c) {
    c += (vec)((bits)a & 0xffff0000u) * (vec)((bits)b & 0xffff0000u);
    return c + (vec)((bits)a << 16) * (vec)((bits)b << 16);
}
