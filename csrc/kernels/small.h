/* A GEMM so small that choosing its tiles and walking its blocks would cost more than its products. It takes
 * dense tiles of one vector, compiled for a single block. */
#pragma once
#include "dense_tiles.h"
#include "epilogue.h"
#include "transposing.h"

/* Measured against the blocked GEMM, which has less to decide for a single row. */
enum { SMALL_WORK = 1400, SMALL_ROW_WORK = 300 };

/* A tile's beginning and end cost about as much as eight steps, and a step's load of B as two rows. */
INLINE bool is_small(const mlp_gemm *p) {
    const double work = (p->m + 2.) * mlp_ceil_div(p->n, LANES) * (p->k + 8.);
    return work <= (p->m == 1 ? SMALL_ROW_WORK : SMALL_WORK);
}

/* Takes tiles of that height from row i on, and returns the first row left over. */
INLINE int small_tiles(const int height, const mlp_epilogue *e, const mlp_gemm *p, mlp_matrix b,
                       mlp_matrix sums, int i) {
    const int end = p->m - (p->m - i) % height, columns = p->n;
    if (i == end) return i;
    panel s = {.epilogue = e,
               .apply_epilogue = apply_epilogue,
               .carried = sums.data,
               .depth = p->k,
               .first = true,
               .last = true,
               .prefetch = &(mlp_prefetch_queue){0}};
    set_a(&s, p, 0);
    for (; s.column < columns; s.column += LANES) {
        s.b = window(b, 0, s.column), s.waiting = window(sums, 0, s.column);
        dense_tiles(height, 1, false, &s, i, end);
    }
    return end;
}

NOINLINE void small_gemm(const mlp_epilogue *e, const mlp_gemm *p, real *scratch) {
    mlp_prefetch_queued(p->prefetch, MOST_PREFETCHES);
    const mlp_matrix sums = {scratch, whole_vectors(p->n)};
    const mlp_matrix b = p->b_transposed ? window(sums, p->m, 0) : p->b;
    if (p->b_transposed) pack_transposed(b.data, b.stride, p->b, p->k, p->n);
    int i = small_tiles(4, e, p, b, sums, 0);
    i = small_tiles(2, e, p, b, sums, i);
    small_tiles(1, e, p, b, sums, i);
    if (waits_for_panels(e)) apply_epilogue(e, &(mlp_block){sums, 0, 0, p->m, p->n, 1, 0});
}
