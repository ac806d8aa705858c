/* Tiles of several rows, which share each load of B and take every step. */
#pragma once
#include "tiles.h"

enum { LEAST_UNROLLED_STEPS = 16 };

/* Runs whole tiles on rows [i, end), and returns the first row left over. */
INLINE int dense_tiles(const int rows, const int vectors, const bool half_words, const panel *s, int i,
                       int end) {
    const ptrdiff_t a_row = s->a_row, a_step = s->a_step, b_step = s->b.stride;
    const bool is_full = rows * vectors >= MOST_SUMS / 2;
    const real *next = s->next_b.data;
    /* The first tile prefetches further down its block or, going across, the same row of the next block. */
    const bool across = !half_words && s->goes_across;
    const ptrdiff_t ahead = across ? next - (const real *)s->b.data : STEPS_AHEAD * b_step;
    const int last_steps = across ? 0 : STEPS_AHEAD;
    int next_left = is_full && !half_words && !across && i == 0 ? s->next_depth : 0;
    for (; i + rows <= end; i += rows) {
        mlp_prefetch_queued(s->prefetch,
                            mlp_min(MOST_PREFETCHES, 1 + s->depth * rows * vectors / FMAS_PER_PREFETCH));
        wvec c[MOST_SUMS];
        begin_tile(c, rows, vectors, s, i);
        const real *a = s->a + i * a_row, *b = s->b.data;
        int left = s->depth;
        const bool prefetches_b = i == 0 && is_full;
        for (; prefetches_b && left > last_steps; left--, a += a_step, b += b_step) {
            prefetch_vectors(b + ahead, half_words ? vectors / 2 : vectors, false);
            multiply_step(c, rows, vectors, half_words, a, a_row, b);
        }
        for (; next_left > 0 && left > 0; left--, a += a_step, b += b_step) {
            if (left % STEPS_PER_PREFETCH == 0) {
                prefetch_vectors(next, vectors, true);
                next += s->next_b.stride, next_left--;
            }
            multiply_step(c, rows, vectors, half_words, a, a_row, b);
        }
        /* A core that runs two threads gives each half of its issue slots, so the loop's own instructions
         * count. */
        if (rows * vectors == MOST_SUMS && left >= LEAST_UNROLLED_STEPS) {
#pragma GCC unroll 4
            for (; left > 0; left--, a += a_step, b += b_step)
                multiply_step(c, rows, vectors, half_words, a, a_row, b);
        }
        multiply_steps(c, rows, vectors, half_words, a, a_row, a_step, b, b_step, left);
        end_tile(c, rows, vectors, s, i);
    }
    return i;
}

INLINE void dense_heights(const int vectors, const bool half_words, const panel *s) {
    const int most = MOST_SUMS / vectors < 8 ? MOST_SUMS / vectors : 8;
    /* A tile of one or two rows waits on its own sums, so those rows share out the last full tiles'. */
    const int over = s->rows % most, full_tiles = most == 4 && over == 1 ? 2 : 1,
              shared = most <= 6 && (over == 1 || over == 2) ? full_tiles * most : 0;
    int i = dense_tiles(most, vectors, half_words, s, 0, s->rows - shared);
    if (most == 6 && over == 5) i = dense_tiles(5, vectors, half_words, s, i, s->rows);
    if (most > 4) i = dense_tiles(4, vectors, half_words, s, i, s->rows);
    i = dense_tiles(3, vectors, half_words, s, i, s->rows);
    i = dense_tiles(2, vectors, half_words, s, i, s->rows);
    dense_tiles(1, vectors, half_words, s, i, s->rows);
}

INLINE void dense_rows(const int vectors, const panel *s) {
    HALF_WORDS && s->b_has_half_words ? dense_heights(vectors, true, s) : dense_heights(vectors, false, s);
}
