/* A GEMM so small that choosing its tiles and walking its blocks would cost more than its products. It takes
 * narrow dense tiles, compiled for a single block and for each count of rows. */
#pragma once
#include "epilogue.h"
#include "tiles.h"
#include "transposing.h"

enum { SMALL_HEIGHT = 4 };

/* The most vector products of a small GEMM, measured against the blocked one. For a single row that has less
 * to decide, unless the row is a stored column, whose zeros are slow to find. */
enum { SMALL_WORK = 1400, SMALL_ROW_WORK = 300, SMALL_COLUMN_WORK = 10000 };

/* A tile's beginning and end cost about as much as eight steps, and a step's load of B as two rows. */
INLINE bool is_small(const mlp_gemm *p) {
    const double work = (p->m + 2.) * mlp_ceil_div(p->n, LANES) * (p->k + 8.);
    return work <= (p->m > 1 ? SMALL_WORK : p->a_transposed ? SMALL_COLUMN_WORK : SMALL_ROW_WORK);
}

/* Takes tiles of that size from (i, j) to the right, and returns the first column left over. */
INLINE int small_tiles(const int rows, const int vectors, panel *s, mlp_matrix b, mlp_matrix sums, int i,
                       int j) {
    for (const int end = s->columns - (vectors - 1) * LANES; j < end; j += vectors * LANES) {
        wvec c[MOST_SUMS];
        begin_tile(c, rows, vectors, s, i);
        multiply_steps(c, rows, vectors, false, s->a + i * s->a_row, s->a_row, s->a_step, at(b, 0, j),
                       b.stride, s->depth);
        s->column = j, s->waiting = window(sums, 0, j);
        end_tile(c, rows, vectors, s, i);
    }
    return j;
}

/* Rows [i, i + rows) of the result. Fewer rows take wider tiles. */
INLINE void small_rows(const int rows, const mlp_epilogue *e, const mlp_gemm *p, mlp_matrix sums, int i) {
    panel s = {.epilogue = e,
               .apply_epilogue = apply_epilogue,
               .carried = sums.data,
               .columns = p->n,
               .depth = p->k,
               .first = true,
               .last = true};
    set_a(&s, p, 0);
    int j = rows == 1 ? small_tiles(rows, 4, &s, p->b, sums, i, 0) : 0;
    if (rows <= 2) j = small_tiles(rows, 2, &s, p->b, sums, i, j);
    small_tiles(rows, 1, &s, p->b, sums, i, j);
}

/* `over` is what the rows leave beyond whole tiles, if there are any of those. */
INLINE void small_gemm(const bool has_whole_tiles, const int over, const mlp_epilogue *e, const mlp_gemm *p,
                       real *scratch) {
    mlp_prefetch_queued(p->prefetch, MOST_PREFETCHES);
    const mlp_matrix sums = {scratch, whole_vectors(p->n)};
    int i = 0;
    for (; has_whole_tiles && i + SMALL_HEIGHT <= p->m; i += SMALL_HEIGHT)
        small_rows(SMALL_HEIGHT, e, p, sums, i);
    if (over) small_rows(over, e, p, sums, i);
    if (waits_for_panels(e)) apply_epilogue(e, &(mlp_block){sums, 0, 0, p->m, p->n, 1, 0});
}

#define HEIGHTS(EACH) EACH(0, 1) EACH(0, 2) EACH(0, 3) EACH(1, 0) EACH(1, 1) EACH(1, 2) EACH(1, 3)
#define DEFINE(whole, over)                                                                                  \
    static void small_gemm_##whole##_##over(const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {       \
        small_gemm(whole, over, e, p, scratch);                                                              \
    }
HEIGHTS(DEFINE)
#undef DEFINE

INLINE mlp_gemm_kernel *by_height(int rows) {
#define ENTRY(whole, over) [whole][over] = small_gemm_##whole##_##over,
    static mlp_gemm_kernel *const kernels[2][SMALL_HEIGHT] = {HEIGHTS(ENTRY)};
#undef ENTRY
    return kernels[rows >= SMALL_HEIGHT][rows % SMALL_HEIGHT];
}

static void small_gemm_of_transposed(const mlp_epilogue *e, const mlp_gemm *given, void *scratch) {
    mlp_gemm p = *given;
    p.b = (mlp_matrix){scratch, whole_vectors(p.n)}, p.b_transposed = false;
    pack_transposed(p.b.data, p.b.stride, given->b, p.k, p.n);
    by_height(p.m)(e, &p, at(p.b, whole_vectors(p.k), 0));
}

INLINE mlp_gemm_kernel *small_kernel(const mlp_gemm *p) {
    return p->b_transposed ? small_gemm_of_transposed : by_height(p->m);
}
