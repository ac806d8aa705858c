/* Finding the zeros of a GEMM's A operand. */
#pragma once
#include "common.h"

/* Bit j is set where x[j] != 0, for j < count <= 64. */
INLINE uint64_t nonzero_bits(const real *x, int count) {
    uint64_t bits = 0;
    if (count == 64) {
        UNROLL
        for (int j = 0; j < 64; j += LANES) bits |= vnonzero_words(vload(x + j)) << j;
    } else {
        for (int j = 0; j < count; j += LANES) bits |= vnonzero_words(vload_upto(x + j, count - j)) << j;
    }
    return bits;
}

/* The same for the first column of x. */
INLINE uint64_t nonzeros_down(mlp_matrix x, int count) {
    uint64_t bits = 0;
    for (int p = 0; p < count; p++) bits |= (vnonzero_words((vec)vbroadcast(at(x, p, 0))) & 1) << p;
    return bits;
}

/* Swaps the off-diagonal quarters of a 64 x 64 bit matrix, then those of each quarter, and so on. */
INLINE void transpose_bits(uint64_t bits[64]) {
    uint64_t low = 0xffffffffu;
    UNROLL
    for (int half = 32; half; half >>= 1, low ^= low << half)
        for (int base = 0; base < 64; base += 2 * half)
            for (int i = base; i < base + half; i++) {
                const uint64_t differing = ((bits[i] >> half) ^ bits[i + half]) & low;
                bits[i] ^= differing << half;
                bits[i + half] ^= differing;
            }
}

enum { FEW_BITS = 256 }; /* which are found one by one sooner than a bit matrix is transposed */

/* nonzero[block * MLP_CHUNK_ROWS + i] gets the bits of A(i, 64 * block ...), for a chunk of rows. */
static void mark_nonzeros(uint64_t *nonzero, const mlp_gemm *p) {
    const mlp_matrix a = p->a;
    const int rows = p->m, k = p->k;
    if (!p->a_transposed) {
        for (int i = 0; i < rows; i++)
            for (int from = 0; from < k; from += 64)
                nonzero[from / 64 * MLP_CHUNK_ROWS + i] = nonzero_bits(at(a, i, from), mlp_min(64, k - from));
        return;
    }
    for (int from = 0; from < k; from += 64)
        for (int i = 0; i < rows; i += 64) {
            uint64_t *bits = nonzero + from / 64 * MLP_CHUNK_ROWS + i;
            const int count = mlp_min(64, rows - i), steps = mlp_min(64, k - from);
            if (count * steps <= FEW_BITS) {
                for (int r = 0; r < count; r++) bits[r] = nonzeros_down(window(a, from, i + r), steps);
                continue;
            }
            for (int step = 0; step < 64; step++)
                bits[step] = step < steps ? nonzero_bits(at(a, from + step, i), count) : 0;
            transpose_bits(bits);
        }
}

/* The share of non-zeros in a few runs spread over a stored matrix. It only steers speed. */
static float sampled_density(mlp_matrix a, int rows, int columns) {
    const int samples = mlp_min(8, rows * mlp_ceil_div(columns, 64)), run = mlp_min(64, columns);
    int found = 0;
    for (int s = 0; s < samples; s++) {
        const ptrdiff_t column = (ptrdiff_t)(columns - run) * (2 * s + 1) / (2 * samples);
        found += __builtin_popcountll(nonzero_bits(at(a, (ptrdiff_t)rows * s / samples, column), run));
    }
    return samples ? (float)found / (float)(samples * run) : 1;
}

INLINE float density_of_a(const mlp_gemm *p) {
    return p->a_transposed ? sampled_density(p->a, p->k, p->m) : sampled_density(p->a, p->m, p->k);
}
