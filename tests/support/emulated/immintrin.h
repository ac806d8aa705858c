/* Stands in for the compiler's header, so that the AVX-512 and AVX-VNNI kernels run on any CPU. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>

#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

/* SIMDe lacks this one. */
#include "rounding.h"
static inline simde__m512 _mm512_cvtne2ps_pbh(simde__m512 high, simde__m512 low) {
    unsigned short halves[32];
    for (int i = 0; i < 16; i++) halves[i] = to_bfloat16(low[i]), halves[16 + i] = to_bfloat16(high[i]);
    __builtin_memcpy(&low, halves, sizeof low);
    return low;
}

/* SIMDe's masked loads and stores touch all lanes. The kernels' masks are always of the first few. */
#define FIRST_LANES(suffix, type, item)                                                                      \
    static inline type load_first_##suffix(unsigned mask, const void *p) {                                   \
        type a = {0};                                                                                        \
        __builtin_memcpy(&a, p, (size_t)__builtin_popcount(mask) * sizeof(item));                            \
        return a;                                                                                            \
    }                                                                                                        \
    static inline void store_first_##suffix(void *p, unsigned mask, type a) {                                \
        __builtin_memcpy(p, &a, (size_t)__builtin_popcount(mask) * sizeof(item));                            \
    }
FIRST_LANES(ps, simde__m512, float)
FIRST_LANES(pd, simde__m512d, double)
#undef _mm512_maskz_loadu_ps
#undef _mm512_maskz_loadu_pd
#undef _mm512_mask_storeu_ps
#undef _mm512_mask_storeu_pd
#define _mm512_maskz_loadu_ps load_first_ps
#define _mm512_maskz_loadu_pd load_first_pd
#define _mm512_mask_storeu_ps store_first_ps
#define _mm512_mask_storeu_pd store_first_pd
