/* The functions that take tiles down a panel, by its width and the kind of tile. */
#pragma once
#include "dense_tiles.h"
#include "sparse_tiles.h"

typedef enum {
    DENSE_TILES,
    SPARSE_TILES,
    PREFETCHING_SPARSE_TILES,
    PAIRED_TILES,
    DEEP_TILE,
    CARRYING_TILES, /* their rows set their width */
    TILE_KINDS
} tile_kind;

/* Moves on to the next of a call's panels. Returns false after the last. */
INLINE bool move_right(panel *s, const int vectors) {
    if (s->more_panels-- == 0) return false;
    s->column += vectors * LANES;
    s->b = window(s->b, 0, vectors * LANES);
    if (s->goes_across) {
        s->next_b = window(s->next_b, 0, vectors * LANES);
        s->carried += s->rows * PANEL;
    }
    return true;
}

/* Leaves the walk at the last panel that a call has taken. */
INLINE void hand_back(panel *walk, const panel *copy) {
    walk->column = copy->column, walk->carried = copy->carried;
}

/* A function for each kind and width, since in one for them all GCC spills inside the inner loops. Most work
 * on a copy, which the compiler knows that no store can change. Narrow panels of single rows are too rare in
 * a large B to prefetch. */
#define WIDTHS(EACH) EACH(1) EACH(2) EACH(3) EACH(4) EACH(5) EACH(6) EACH(7) EACH(8)
#define DEFINE(vectors)                                                                                      \
    NOINLINE void dense_panel_##vectors(panel *given) {                                                      \
        panel copy = *given;                                                                                 \
        if (vectors > DENSE_VECTORS) return;                                                                 \
        do dense_rows(vectors, &copy);                                                                       \
        while (vectors > 1 && move_right(&copy, vectors));                                                   \
        hand_back(given, &copy);                                                                             \
    }                                                                                                        \
    NOINLINE void sparse_panel_##vectors(panel *given) {                                                     \
        const panel copy = *given;                                                                           \
        sparse_rows(vectors, false, &copy);                                                                  \
    }                                                                                                        \
    NOINLINE void prefetching_panel_##vectors(panel *given) {                                                \
        panel copy = *given;                                                                                 \
        do vectors > SPARSE_VECTORS / 2 ? sparse_rows(vectors, true, &copy) : sparse_panel_##vectors(given); \
        while (vectors == SPARSE_VECTORS && move_right(&copy, vectors));                                     \
        hand_back(given, &copy);                                                                             \
    }                                                                                                        \
    NOINLINE void paired_panel_##vectors(panel *given) {                                                     \
        panel copy = *given;                                                                                 \
        copy.a_step = 1; /* as it is, but now the compiler knows */                                          \
        if (can_pair(vectors)) paired_rows(vectors, &copy);                                                  \
    }                                                                                                        \
    NOINLINE void deep_panel_##vectors(panel *s) { deep_tile(vectors, s); }
WIDTHS(DEFINE)
#undef DEFINE

/* Whether this build's dense tiles ever go across B. With 32 registers they hide the wait for it anyway. */
enum { DENSE_TILES_GO_ACROSS = REGISTERS == 16 && GROUP == 1 && !HALF_WORDS };

/* Going across, so few rows make one narrower tile, since a second would leave memory idle. */
enum { ONE_TILE_ROWS = 6 };

INLINE int one_tile_vectors(int rows) { return mlp_min(DENSE_VECTORS, MOST_SUMS / rows); }

INLINE void carry_tiles(const int rows, panel *given) {
    panel s = *given;
    s.depth = ACROSS_DEPTH, s.last = false, s.goes_across = true, s.prefetch = &(mlp_prefetch_queue){0};
    do dense_tiles(rows, one_tile_vectors(rows), false, &s, 0, rows);
    while (move_right(&s, one_tile_vectors(rows)));
    hand_back(given, &s);
}

/* Whole panels of one dense tile each, going across any block but the last. Choosing a tile and its end anew
 * for each would cost a tenth of its time. */
NOINLINE void carry_panels(panel *s) {
    switch (s->rows) {
    case 1: carry_tiles(1, s); break;
    case 2: carry_tiles(2, s); break;
    case 3: carry_tiles(3, s); break;
    case 4: carry_tiles(4, s); break;
    case 5: carry_tiles(5, s); break;
    default: carry_tiles(ONE_TILE_ROWS, s);
    }
}

/* Dense and prefetching tiles may go on through s->more_panels, and move s with them. */
INLINE void multiply_panel(panel *s, tile_kind kind) {
#define KINDS(vectors)                                                                                       \
    {[DENSE_TILES] = dense_panel_##vectors,                                                                  \
     [SPARSE_TILES] = sparse_panel_##vectors,                                                                \
     [PREFETCHING_SPARSE_TILES] = prefetching_panel_##vectors,                                               \
     [PAIRED_TILES] = paired_panel_##vectors,                                                                \
     [DEEP_TILE] = deep_panel_##vectors,                                                                     \
     [CARRYING_TILES] = carry_panels},
    static void (*const by_width[SPARSE_VECTORS][TILE_KINDS])(panel *) = {WIDTHS(KINDS)};
#undef KINDS
    by_width[(s->columns - 1) / LANES][kind](s);
}
