/* AVX-512 (F, DQ, BW, VL). See vector.h. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define REGISTERS 32
#define OP(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));

INLINE vec vfma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec vmin(vec a, vec b) { return OP(min)(a, b); }
INLINE vec vmax(vec a, vec b) { return OP(max)(a, b); }
INLINE vec vsqrt(vec a) { return OP(sqrt)(a); }
INLINE vec vload_first(const real *p, int n) { return OP(maskz_loadu)((1u << n) - 1, p); }
INLINE void vstore_first(real *p, vec a, int n) { OP(mask_storeu)(p, (1u << n) - 1, a); }

INLINE uint64_t vnonzero(vec a) {
    return BY_TYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, (vec){0}, _CMP_NEQ_UQ);
}

INLINE __m512i every_other(int from) {
    return BY_TYPE(_mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30) |
                       _mm512_set1_epi32(from),
                   _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14) | _mm512_set1_epi64(from));
}

INLINE vec vevens(vec a, vec b) { return OP(permutex2var)(a, every_other(0), b); }
INLINE vec vodds(vec a, vec b) { return OP(permutex2var)(a, every_other(1), b); }
