/* The vector vocabulary, for the float type MLP_BITS and the instruction set in MLP_ISA_HEADER.
 *
 * Arithmetic and comparisons are the compiler's own operators. An instruction set's header adds:
 *   VECTOR_BYTES, REGISTERS
 *   vfma(a, b, c)            a * b + c
 *   vmin(a, b), vmax(a, b)   b if either is NaN
 *   vsqrt(a)
 *   vload_first(p, n)        n <= LANES elements, then zeros; touches no others
 *   vstore_first(p, a, n)
 *   vnonzero(a)              a bit for each lane that is not zero; NaN is not zero
 *   vevens(a, b), vodds(a, b)   the even or odd lanes of a, then those of b
 * Where instructions take memory operands, it adds KEEP_VECTOR(a), which pins a to a register.
 * It may define its own vunzip, and HAS_VUNZIP. Then it needs no vevens and vodds. */
#ifndef MLP_VECTOR_H
#define MLP_VECTOR_H

#include <float.h>
#include <stdint.h>
#include <string.h>

#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline /* with no branch folded away, inlining makes a build many times as long */
#endif
#define NOINLINE static __attribute__((noinline))
/* Loops over registers must vanish, or their arrays would live in memory. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

#if MLP_BITS == 32
typedef float real;
typedef int32_t real_bits;
#define BY_TYPE(single, double_) single
#else
typedef double real;
typedef int64_t real_bits;
#define BY_TYPE(single, double_) double_
#endif
#define REAL_MAX BY_TYPE(FLT_MAX, DBL_MAX)
#define REAL_MIN BY_TYPE(FLT_MIN, DBL_MIN)

#include MLP_ISA_HEADER

enum { LANES = VECTOR_BYTES / sizeof(real) };
typedef real_bits ivec __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

INLINE vec vzero(void) { return (vec){0}; }
INLINE vec vsplat(real x) { return x - vzero(); }
INLINE vec vload(const real *p) { return *(const unaligned_vec *)p; }
INLINE void vstore(real *p, vec a) { *(unaligned_vec *)p = a; }
INLINE vec vwhere(ivec mask, vec a) { return (vec)(mask & (ivec)a); }
INLINE vec vselect(ivec mask, vec a, vec b) { return (vec)((mask & (ivec)a) | (~mask & (ivec)b)); }
INLINE vec vabs(vec a) { return vwhere(~(ivec)vsplat(-(real)0), a); }

/* GCC would fold a load into each instruction that uses it, and so load it again and again. */
INLINE vec vload_once(const real *p) {
    vec a = vload(p);
#ifdef KEEP_VECTOR
    KEEP_VECTOR(a);
#endif
    return a;
}

INLINE vec vlane_numbers(void) {
    static const real numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vload(numbers);
}

/* True in the first n lanes; n may exceed LANES. */
INLINE ivec vfirst(int n) { return vlane_numbers() < (real)n; }
INLINE vec vload_upto(const real *p, int n) { return n >= LANES ? vload(p) : vload_first(p, n); }
INLINE void vstore_upto(real *p, vec a, int n) { n >= LANES ? vstore(p, a) : vstore_first(p, a, n); }

#ifndef HAS_VUNZIP
/* One level of a fold or a transposition. Only the order of the lanes after the last level is fixed. */
INLINE vec vunzip(vec a, vec b, const int odd, const int last_level) {
    (void)last_level;
    return odd ? vodds(a, b) : vevens(a, b);
}
#endif

enum { LEVELS = __builtin_ctz(LANES) };

/* Lane i of the result is the sum, or the maximum, of all lanes of v[i], for i < count <= LANES.
 * Folding many vectors together costs one shuffle and one operation for each. Overwrites v. */
INLINE vec vfold(vec *v, const int count, const int maximum) {
    UNROLL
    for (int level = 1; level <= LEVELS; level++) {
        const int left = ((count - 1) >> (level - 1)) + 1;
        UNROLL
        for (int i = 0; 2 * i < left; i++) {
            vec a = v[2 * i], b = 2 * i + 1 < left ? v[2 * i + 1] : a;
            const vec evens = vunzip(a, b, 0, level == LEVELS), odds = vunzip(a, b, 1, level == LEVELS);
            v[i] = maximum ? vmax(evens, odds) : evens + odds;
        }
    }
    return v[0];
}

INLINE real vsum(vec a) { return vfold(&a, 1, 0)[0]; }

INLINE void vtranspose(vec v[LANES]) {
    UNROLL
    for (int level = 1; level <= LEVELS; level++) {
        vec next[LANES];
        UNROLL
        for (int i = 0; i < LANES / 2; i++) {
            next[i] = vunzip(v[2 * i], v[2 * i + 1], 0, level == LEVELS);
            next[i + LANES / 2] = vunzip(v[2 * i], v[2 * i + 1], 1, level == LEVELS);
        }
        UNROLL
        for (int i = 0; i < LANES; i++) v[i] = next[i];
    }
}

#endif
