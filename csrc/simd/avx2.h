/* AVX2 with FMA. See vector.h. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define REGISTERS 16
#define OP(name) BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));

INLINE __m256i first_lanes(int n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n * BY_TYPE(1, 2)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* Shuffles work within 128-bit halves; this puts their 64-bit pieces back in order. */
INLINE vec across_halves(vec a) { return (vec)_mm256_permute4x64_pd((__m256d)a, 0xd8); }

INLINE vec vfma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec vmin(vec a, vec b) { return OP(min)(a, b); }
INLINE vec vmax(vec a, vec b) { return OP(max)(a, b); }
INLINE vec vsqrt(vec a) { return OP(sqrt)(a); }
INLINE vec vload_first(const real *p, int n) { return OP(maskload)(p, first_lanes(n)); }
INLINE void vstore_first(real *p, vec a, int n) { OP(maskstore)(p, first_lanes(n), a); }
INLINE uint64_t vnonzero(vec a) { return (uint64_t)OP(movemask)((vec)(a != 0)); }
INLINE vec vevens(vec a, vec b) { return across_halves(OP(shuffle)(a, b, BY_TYPE(0x88, 0x0))); }
INLINE vec vodds(vec a, vec b) { return across_halves(OP(shuffle)(a, b, BY_TYPE(0xdd, 0xf))); }
