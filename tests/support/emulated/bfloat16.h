/* The portable vocabulary with a dot product of bfloat16, so that its kernels are tested on any CPU. */
#include "../../../csrc/simd/portable.h"

INLINE vec vdot_bfloat16(vec a, vec b, vec c) {
    typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES)));
    c += (vec)((bits)a & 0xffff0000u) * (vec)((bits)b & 0xffff0000u);
    return c + (vec)((bits)a << 16) * (vec)((bits)b << 16);
}
