/* A GEMM of one or two rows spends its time waiting for B, which a tile would read in short runs. Here a few
 * steps of A stay in registers instead, and the sums in the L1 cache, so that each row of a wide B comes in
 * one long run. It skips the steps at which all of A is zero, and adds in order of p, as tiles do. */
#pragma once
#include "blocks.h"
#include "epilogue.h"

enum {
    MOST_STREAMS = 8, /* rows of B at once */
    LEAST_STREAMED_COLUMNS = 256,
    STREAMED_BAND = (8 << 10) / sizeof(real), /* two rows of sums fill half of the L1 cache */
};

INLINE int streams_for(int rows) { return mlp_min(MOST_STREAMS, MOST_SUMS / rows); }

/* Adds the products of `count` steps. Any further streams repeat the last step, against zeros. */
INLINE void stream_steps(const int rows, const mlp_block *sums, const mlp_gemm *p, const int *steps,
                         int count) {
    const int streams = streams_for(rows);
    const mlp_matrix values = sums->values;
    vec a[MOST_SUMS];
    const real *b[MOST_STREAMS];
    UNROLL
    for (int t = 0; t < streams; t++) {
        const int step = steps[mlp_min(t, count - 1)];
        b[t] = at(p->b, step, sums->column);
        UNROLL
        for (int r = 0; r < rows; r++)
            a[t * rows + r] = t < count ? vbroadcast(at(p->a, sums->row + r, step)) : vzero();
    }
    for (ptrdiff_t j = 0, columns = sums->columns; j < columns; j += LANES) {
        vec c[2];
        UNROLL
        for (int r = 0; r < rows; r++) c[r] = vload_once(at(values, r, j));
        UNROLL
        for (int t = 0; t < streams; t++) {
            const vec w = rows > 1 ? vload_once(b[t] + j) : vload(b[t] + j);
            UNROLL
            for (int r = 0; r < rows; r++) c[r] = vfma(a[t * rows + r], w, c[r]);
        }
        UNROLL
        for (int r = 0; r < rows; r++) vstore(at(values, r, j), c[r]);
    }
}

INLINE void stream_band(const int rows, const mlp_block *sums, const mlp_gemm *p) {
    for (int r = 0; r < rows; r++)
        memset(at(sums->values, r, 0), 0, (size_t)whole_vectors(sums->columns) * sizeof(real));
    int steps[MOST_STREAMS], count = 0;
    for (int from = 0; from < p->k; from += 64) {
        mlp_prefetch_queued(p->prefetch, MOST_PREFETCHES);
        uint64_t bits = 0;
        for (int r = 0; r < rows; r++)
            bits |= nonzero_bits(at(p->a, sums->row + r, from), mlp_min(64, p->k - from));
        for (; bits; bits &= bits - 1) {
            steps[count++] = from + __builtin_ctzll(bits);
            if (count < streams_for(rows)) continue;
            stream_steps(rows, sums, p, steps, streams_for(rows));
            count = 0;
        }
    }
    if (count) stream_steps(rows, sums, p, steps, count);
}

NOINLINE void streaming_gemm(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    const mlp_matrix values = {scratch, STREAMED_BAND + LINE_ELEMENTS};
    const int rows = p->m == 2 ? 2 : 1;
    for (int row = 0; row < p->m; row += rows)
        for (int column = 0; column < p->n; column += STREAMED_BAND) {
            const mlp_block sums = {values, row, column, rows, mlp_min(STREAMED_BAND, p->n - column), 1, 0};
            rows == 1 ? stream_band(1, &sums, p) : stream_band(2, &sums, p);
            apply_epilogue(e, &sums);
        }
}

/* More rows go one by one, if they are so sparse that together they need less than all of B. */
INLINE bool streaming_pays(const mlp_gemm *p) {
    if (p->n < LEAST_STREAMED_COLUMNS || p->a_transposed || p->b_transposed) return false;
    return p->m <= 2 || (is_memory_bound(p) && (float)p->m * density_of_a(p) < 0.8f);
}
