/* AVX-512 (F, DQ, BW, VL). See vector.h. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define REGISTERS 32
#ifdef __AVX512F__ /* an emulation has no such registers */
#define KEEP_VECTOR(a) __asm__("" : "+v"(a))
#define KEEP_MASK(a) __asm__("" : "+k"(a))
#endif
#define OP(name) BY_TYPE(_mm512_##name##_ps, _mm512_##name##_pd)
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));

INLINE vec vfma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec vmin(vec a, vec b) { return OP(min)(a, b); }
INLINE vec vmax(vec a, vec b) { return OP(max)(a, b); }
INLINE vec vsqrt(vec a) { return OP(sqrt)(a); }
INLINE vec vload_first(const real *p, int n) { return OP(maskz_loadu)((1u << n) - 1, p); }
INLINE void vstore_first(real *p, vec a, int n) { OP(mask_storeu)(p, (1u << n) - 1, a); }

INLINE uint64_t vnonzero(vec a) {
    __auto_type mask = BY_TYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, (vec){0}, _CMP_NEQ_UQ);
#ifdef KEEP_MASK
    /* GCC would merge the widening into the comparison, and may then spill just the low bits (bug 117159). */
    KEEP_MASK(mask);
#endif
    return mask;
}

INLINE __m512i every_other(int from) {
    return BY_TYPE(_mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30) |
                       _mm512_set1_epi32(from),
                   _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14) | _mm512_set1_epi64(from));
}

INLINE vec vevens(vec a, vec b) { return OP(permutex2var)(a, every_other(0), b); }
INLINE vec vodds(vec a, vec b) { return OP(permutex2var)(a, every_other(1), b); }

#ifdef MLP_PRECISION /* see words.h */
typedef int32_t words __attribute__((vector_size(VECTOR_BYTES)));
#define INTEGER(name, a, b) ((words)_mm512_##name((__m512i)(a), (__m512i)(b)))

/* Packing works within 128-bit quarters; this puts their 64-bit pieces back in order. */
INLINE words across_quarters(words a) {
    return INTEGER(permutexvar_epi64, _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), a);
}

INLINE words vround(vec a) { return (words)_mm512_cvtps_epi32(a); }
INLINE words vpack_shorts(words a, words b) { return across_quarters(INTEGER(packs_epi32, a, b)); }
INLINE words vpack_bytes(words a, words b) { return across_quarters(INTEGER(packs_epi16, a, b)); }
INLINE words vload_bytes(const void *p) { return (words)_mm512_cvtepi8_epi16(_mm256_loadu_si256(p)); }
INLINE words vdot_shorts(words a, words b, words c) {
    return INTEGER(add_epi32, c, INTEGER(madd_epi16, a, b));
}

#if defined(MLP_DOT_PRODUCTS) && MLP_PRECISION == 8 /* VNNI */
#define LEAST_BYTE 0
INLINE words vdot_bytes(words a, words b, words c) {
    return (words)_mm512_dpbusd_epi32((__m512i)c, (__m512i)a, (__m512i)b);
}
#elif defined(MLP_DOT_PRODUCTS) /* BF16 */
INLINE vec vdot_bfloat16(vec a, vec b, vec c) { return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b); }
INLINE vec vpack_bfloat16(vec a, vec b) { return (vec)_mm512_cvtne2ps_pbh(b, a); }
INLINE vec vzip_bfloat16(vec a, vec b) {
    const words lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec)INTEGER(permutexvar_epi16, lanes | (lanes + 16) << 16, vpack_bfloat16(a, b));
}
#endif
#endif
