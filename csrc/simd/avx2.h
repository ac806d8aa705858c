/* AVX2 with FMA. See vector.h. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define REGISTERS 16
#define KEEP_VECTOR(a) __asm__("" : "+x"(a))
#define OP(name) BY_TYPE(_mm256_##name##_ps, _mm256_##name##_pd)
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));

INLINE __m256i first_lanes(int n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n * BY_TYPE(1, 2)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec vfma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec vmin(vec a, vec b) { return OP(min)(a, b); }
INLINE vec vmax(vec a, vec b) { return OP(max)(a, b); }
INLINE vec vsqrt(vec a) { return OP(sqrt)(a); }
INLINE vec vload_first(const real *p, int n) { return OP(maskload)(p, first_lanes(n)); }
INLINE void vstore_first(real *p, vec a, int n) { OP(maskstore)(p, first_lanes(n), a); }
INLINE uint64_t vnonzero(vec a) { return (uint64_t)OP(movemask)((vec)(a != 0)); }

/* Shuffles are quick within the 128-bit halves, so only the last level crosses them. */
#define HAS_VUNZIP 1
INLINE vec vunzip(vec a, vec b, const int odd, const int last_level) {
    if (last_level) return odd ? OP(permute2f128)(a, b, 0x31) : OP(permute2f128)(a, b, 0x20);
    return odd ? OP(shuffle)(a, b, BY_TYPE(0xdd, 0xf)) : OP(shuffle)(a, b, BY_TYPE(0x88, 0x0));
}

#ifdef MLP_PRECISION /* see words.h */
typedef int32_t words __attribute__((vector_size(VECTOR_BYTES)));
#define INTEGER(name, a, b) ((words)_mm256_##name((__m256i)(a), (__m256i)(b)))

/* Packing works within 128-bit halves; this puts their 64-bit pieces back in order. */
INLINE words across_halves(words a) { return (words)_mm256_permute4x64_epi64((__m256i)a, 0xd8); }

INLINE words vround(vec a) { return (words)_mm256_cvtps_epi32(a); }
INLINE words vpack_shorts(words a, words b) { return across_halves(INTEGER(packs_epi32, a, b)); }
INLINE words vpack_bytes(words a, words b) { return across_halves(INTEGER(packs_epi16, a, b)); }
INLINE words vload_bytes(const void *p) { return (words)_mm256_cvtepi8_epi16(_mm_loadu_si128(p)); }
INLINE words vdot_shorts(words a, words b, words c) {
    return INTEGER(add_epi32, c, INTEGER(madd_epi16, a, b));
}

#ifdef MLP_DOT_PRODUCTS /* AVX-VNNI */
#define LEAST_BYTE 0
INLINE words vdot_bytes(words a, words b, words c) {
    return (words)_mm256_dpbusd_avx_epi32((__m256i)c, (__m256i)a, (__m256i)b);
}
#elif MLP_PRECISION == 8
#define HAS_BYTE_PAIRS 1
INLINE words vbyte_pairs(words a, words b) { return INTEGER(maddubs_epi16, a, b); }
INLINE words vpack_unsigned_bytes(words a, words b) { return across_halves(INTEGER(packus_epi16, a, b)); }
INLINE uint64_t vtrue_lanes(words mask) { return (uint64_t)_mm256_movemask_ps((vec)mask); }
INLINE void vzip_shorts(words pair[2], words a, words b) {
    pair[0] = INTEGER(unpacklo_epi16, a, b), pair[1] = INTEGER(unpackhi_epi16, a, b);
}
INLINE void vswap_middles(words pair[2]) {
    const __m256i a = (__m256i)pair[0], b = (__m256i)pair[1];
    pair[0] = (words)_mm256_permute2x128_si256(a, b, 0x20);
    pair[1] = (words)_mm256_permute2x128_si256(a, b, 0x31);
}
#endif
#endif
