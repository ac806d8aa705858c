/* What a GEMM's tiles multiply. A *word* is the contents of one lane: GROUP consecutive values along k.
 *
 *   MLP_PRECISION  MLP_DOT_PRODUCTS  A word holds                  Weights are stored as
 *   undefined                        one float or double           the same
 *   16             undefined         one float                     bfloat16, half a word
 *   16             defined           two bfloat16                  the same
 *   8              undefined         two int16 (on Arm, as below)  int8, half a word
 *   8              defined           four bytes                    the same
 *
 * With MLP_PRECISION, an instruction set's header adds the type `words`, of int32 lanes, and:
 *   vround(a)                              to the nearest integers, ties to even
 *   vpack_shorts(a, b), vpack_bytes(a, b)  the int32 or int16 of a, then those of b, at half the width
 *   vload_bytes(p)                         half a vector of int8 as int16
 *   vdot_shorts(a, b, c)                   c + the two products in each lane; or else
 *   vdot_bytes(a, b, c), LEAST_BYTE        c + the four. The bytes of a run from LEAST_BYTE; b's are signed
 *   vdot_bfloat16(a, b, c)                 c + the two, where MLP_DOT_PRODUCTS has an instruction for it
 *   vpack_bfloat16(a, b)                   there too: a, then b, as the nearest bfloat16; NaN stays NaN
 *   vzip_bfloat16(a, b)                    the same, with one of each in each lane
 * Beside vdot_shorts it may define HAS_BYTE_PAIRS, and:
 *   vbyte_pairs(a, b)                      each two products as a saturated int16; a's bytes are unsigned
 *   vswap_middles(pair)                    exchanges the second and third quarter of two vectors
 *   vzip_shorts(pair, a, b)                an int16 of a and one of b in each lane, with the middles swapped
 *   vpack_unsigned_bytes(a, b)             as vpack_bytes, for values from 0 to 255
 *   vtrue_lanes(mask)                      a bit for each lane of a comparison that is true */
#ifndef MLP_WORDS_H
#define MLP_WORDS_H

#include "vector.h"

typedef uint32_t uwords __attribute__((vector_size(VECTOR_BYTES)));

#ifndef MLP_PRECISION
#define WORDS_ARE_FLOATS 1
enum { GROUP = 1, HALF_WORDS = 0 };
#elif MLP_PRECISION == 16 && !defined(MLP_DOT_PRODUCTS)
#define WORDS_ARE_FLOATS 1
enum { GROUP = 1, HALF_WORDS = 1 };
#elif MLP_PRECISION == 16
enum { GROUP = 2, HALF_WORDS = 0 };
#define vdot vdot_bfloat16
#elif defined(LEAST_BYTE)
enum { GROUP = 4, HALF_WORDS = 0 };
#define vdot vdot_bytes
#else
enum { GROUP = 2, HALF_WORDS = 1 };
#define vdot vdot_shorts
#endif

/* A vector of words, or of the sums of their products. In memory both have the type `real`.
 * vload_half_words widens vector v of a row of weights. */
#if defined(MLP_PRECISION) && MLP_PRECISION == 8
#define SUMS_ARE_INTEGERS 1
typedef words wvec;
INLINE wvec vload_half_words(const real *row, const int v) { return vload_bytes(row + v * LANES / 2); }
#elif defined(MLP_PRECISION)
typedef vec wvec;
/* Each two vectors share their lanes, so that both take one load and no shuffle. */
INLINE wvec vload_half_words(const real *row, const int v) {
    const uwords both = (uwords)vload(row + v / 2 * LANES);
    return (vec)(v % 2 ? both & 0xffff0000u : both << 16);
}
#else
typedef vec wvec;
/* Never called. */
INLINE wvec vload_half_words(const real *row, const int v) { return vload(row + v * LANES); }
#endif

#ifdef HAS_BYTE_PAIRS
/* c + the two int16 in each lane of a. */
INLINE words vadd_shorts(words a, words c) { return vdot_shorts(a, 0x00010001 + (words){0}, c); }
#endif

#ifdef WORDS_ARE_FLOATS
#define vdot vfma
INLINE wvec vbroadcast(const real *word) {
    real value = *word;
#ifdef KEEP_SCALAR
    KEEP_SCALAR(value);
#endif
    return vsplat(value);
}
INLINE uint64_t vnonzero_words(vec a) { return vnonzero(a); }
#else
/* As floats, many words would be denormals or NaN. */
INLINE wvec vbroadcast(const real *word) {
    int32_t bits;
    memcpy(&bits, word, sizeof bits);
    return (wvec)(bits + (words){0});
}
INLINE uint64_t vnonzero_words(vec a) { return vnonzero((vec)((words)a != 0)); }
#endif

#endif
