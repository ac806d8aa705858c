/* Blocking a GEMM for the caches, and the choice between dense and sparse tiles, for any kind of word. */
#pragma once
#include "panels.h"
#include "zeros.h"

enum {
    L2_WEIGHTS = 1 << 18, /* about as many as an L2 cache holds */
    SMALL_BATCH = 32,
    MOST_ROWS_ACROSS = 128, /* for dense tiles; with more, carrying their sums costs more than it saves */
    SMALL_BATCH_CHUNK_ROWS = 64,
    /* The scratch holds a block of B, the carried sums and the waiting ones. */
    B_ROOM = 128 * PANEL,
    CARRIED_ROOM = (256 << 10) / sizeof(real), /* for a band of panels, within the L2 cache */
    WAITING_ROOM = MLP_CHUNK_ROWS * PANEL,
};
_Static_assert(CARRIED_ROOM >= MLP_CHUNK_ROWS * PANEL, "a band has at least one panel");
_Static_assert((B_ROOM + CARRIED_ROOM + WAITING_ROOM) * sizeof(real) + 2 * MLP_CHUNK_ROWS * MLP_LINE <=
                   MLP_BLOCK_BYTES,
               "each waiting row has up to two lines of padding");

INLINE uint64_t *nonzero_room(void *scratch) { return (uint64_t *)((char *)scratch + MLP_BLOCK_BYTES); }

/* The including file defines this. It sets s->b to the block of B for s->column and for words
 * [from, from + s->depth), which it may put in `room`, and calls prefetch_next_block. For a GEMM of one
 * row whose B is not transposed, the block is too deep for `room` and must be read where it is stored. */
INLINE void load_b(panel *s, const mlp_gemm *p, int from, real *room);

INLINE bool b_exceeds_l2(const mlp_gemm *p) { return (ptrdiff_t)p->k * p->n >= L2_WEIGHTS; }

/* Too few rows share a large B to hide the wait for it. */
INLINE bool is_memory_bound(const mlp_gemm *p) { return p->m <= SMALL_BATCH && b_exceeds_l2(p); }

/* Has the tiles prefetch the block after a stored one, below which B has `left` more rows. */
INLINE void prefetch_next_block(panel *s, const mlp_gemm *p, mlp_matrix block, int left) {
    if (!b_exceeds_l2(p)) return;
    if (s->goes_across && s->column + s->columns < s->band.end) {
        s->next_depth = s->depth;
        s->next_b = window(block, 0, s->columns);
        return;
    }
    s->next_depth = mlp_min(s->depth, left);
    if (left) s->next_b = window(block, s->depth, s->goes_across ? s->band.begin - s->column : 0);
}

/* Compares measured cycles for one row against one block of B. */
static bool skipping_pays(const mlp_gemm *p) {
    if (p->k == 0) return false;
    if (p->m <= 1 + HALF_WORDS) return true; /* a dense tile would have too few sums */
    const int vectors = mlp_ceil_div(p->n, LANES), panels = mlp_ceil_div(vectors, SPARSE_VECTORS);
    const float steps = (float)p->k / (float)mlp_ceil_div(p->k, SPARSE_DEPTH);
    const float dense = steps * (HALF_WORDS && GROUP > 1 ? 0.6f : 0.53f) * (float)vectors;
    const float overhead = 14.f * (float)panels + 2.5f * (float)vectors + (p->a_transposed ? 12 : 6);
    /* A step loads its vectors and one element, but cannot be quicker than its sums allow. */
    const float loading = 0.55f * (float)vectors + 0.4f * (float)panels,
                step = loading > 2.9f ? loading : 2.9f;
    if (dense <= overhead) return false;
    /* Steps on 512-bit vectors take longer, above all with the slow sums of pairs of bfloat16. So do those
     * that wait for B, where a dense tile of four rows or more would hide some of that. */
    const bool is_slow = VECTOR_BYTES == 64 || (GROUP == 1 && p->m >= 4 && is_memory_bound(p));
    const float slowness = !is_slow ? 1 : GROUP == 2 && !HALF_WORDS ? 1.4f : 1.12f;
    return density_of_a(p) * steps * step * slowness + overhead < dense;
}

/* With each row in a page of its own, a block of B has more pages than the TLB holds. Tiles of 32
 * registers have enough work on each row to hide that. */
INLINE bool copying_b_pays(const panel *s, const mlp_gemm *p) {
    return REGISTERS == 16 && !p->packed && s->rows >= 128 && p->b.stride * sizeof(real) >= 4096;
}

/* A block of floats fills most of the L1 cache. Narrow words gain more from carrying fewer sums, though they
 * then come from the L2 cache. A block that is copied must fit B_ROOM. */
INLINE int dense_depth(const panel *s, const mlp_gemm *p) {
    if (HALF_WORDS ? s->b_has_half_words : GROUP > 1 && p->packed) return 1024;
    if (GROUP > 1 || DENSE_VECTORS == 2 || (DENSE_VECTORS == 3 && copying_b_pays(s, p))) return 256;
    /* With rows a multiple of four lines apart, three vectors of each reach only half of the cache's sets. */
    const bool is_crowded = DENSE_VECTORS == 3 && !p->b_transposed && p->k > 128 &&
                            p->b.stride * sizeof(real) % (4 * MLP_LINE) == 0;
    return is_crowded ? 80 : 128;
}

/* Packed weights may end in a panel so narrow that skipping zeros pays in all but that one. */
INLINE bool panel_skips_zeros(const panel *s, const mlp_gemm *chunk) {
    if (!chunk->packed || s->columns > DENSE_VECTORS * LANES) return true;
    mlp_gemm alone = *chunk;
    alone.n = s->columns;
    return skipping_pays(&alone);
}

/* The way along the columns of rows [s->row, s->row + s->rows) of a result. */
typedef struct {
    int widest; /* vectors in a panel */
    /* An epilogue that waits takes several panels at once, since the CPU prefetches long runs best. */
    mlp_block waiting;
    int most_waiting;
} panel_walk;

INLINE panel_walk begin_panels(panel *s, const mlp_gemm *p, int widest, real *scratch) {
    s->carried = scratch + B_ROOM;
    s->prefetch = p->prefetch;
    s->column = s->band.begin, s->columns = 0;
    const int most_waiting = waits_for_panels(s->epilogue) ? WAITING_ROOM / s->rows : 0;
    const mlp_matrix sums = {s->carried + CARRIED_ROOM,
                             mlp_padded(mlp_min(p->n, most_waiting), sizeof(real))};
    return (panel_walk){widest, {sums, s->row, s->column, s->rows, 0, 1, 0}, most_waiting};
}

/* In vectors, with `left` to go. The last two share evenly: a narrow one would run far below the peak. */
INLINE int panel_width(int left, int widest) {
    return left <= widest ? left : mlp_min(widest, (left + 1) / 2);
}

/* How many panels follow the one that s is at, short of those last two. */
INLINE int whole_panels_after(const panel *s, int widest) {
    const int left = mlp_ceil_div(s->band.end - s->column, LANES);
    return left > 3 * widest ? mlp_ceil_div(left, widest) - 3 : 0;
}

/* Ends the panel that s is at, and moves on. Returns false after the last. */
INLINE bool next_panel(panel *s, panel_walk *w, const mlp_gemm *p) {
    mlp_block *const waiting = &w->waiting;
    if (s->goes_across && s->columns) s->carried += s->rows * PANEL;
    s->column += s->columns;
    waiting->columns += s->columns;
    const int left = mlp_ceil_div(s->band.end - s->column, LANES);
    if (!left || waiting->columns + w->widest * LANES > w->most_waiting) {
        if (w->most_waiting && waiting->columns) s->apply_epilogue(s->epilogue, waiting);
        waiting->column = s->column, waiting->columns = 0;
    }
    if (!left) return false;
    /* Packed panels are not side by side, and their half words come in pairs of vectors. */
    const int in_reach = p->packed ? mlp_min(left, (PANEL - place_in_panel(p, s->column)) / LANES) : left;
    const int width = panel_width(in_reach, w->widest);
    s->columns = mlp_min((HALF_WORDS ? width + width % 2 : width) * LANES, s->band.end - s->column);
    s->waiting = window(waiting->values, 0, waiting->columns);
    return true;
}

/* Moves s to the block of at most `depth` words that begins at word `from` of the chunk's A. */
INLINE void begin_block(panel *s, const mlp_gemm *p, const mlp_gemm *chunk, int from, int depth, real *room) {
    s->depth = mlp_min(depth, chunk->k - from);
    s->first = from == 0;
    s->last = from + depth >= chunk->k;
    set_a(s, chunk, from);
    load_b(s, p, from, room);
}

INLINE bool takes_deep_tiles(const mlp_gemm *p, bool sparse) {
    return sparse && p->m == 1 && !p->b_transposed;
}

INLINE tile_kind sparse_kind(const panel *s) {
    return pairing_pays(s) ? PAIRED_TILES : s->next_depth ? PREFETCHING_SPARSE_TILES : SPARSE_TILES;
}

INLINE bool is_one_tile_across(const panel *s) {
    return DENSE_TILES_GO_ACROSS && s->goes_across && s->rows <= ONE_TILE_ROWS;
}

INLINE tile_kind dense_kind(const panel *s) {
    return is_one_tile_across(s) && !s->last && s->more_panels ? CARRYING_TILES : DENSE_TILES;
}

/* In vectors. */
INLINE int widest_panel(const panel *s, bool sparse) {
    if (sparse) return SPARSE_VECTORS;
    return is_one_tile_across(s) ? one_tile_vectors(s->rows) : DENSE_VECTORS;
}

/* Takes each panel of s->band through the blocks of some of A's words. */
INLINE void multiply_band(panel *s, const mlp_gemm *p, const mlp_gemm *chunk, mlp_range steps, bool sparse,
                          void *scratch) {
    const bool deep = takes_deep_tiles(p, sparse);
    const int depth = deep             ? chunk->k
                      : s->goes_across ? ACROSS_DEPTH
                      : sparse         ? SPARSE_DEPTH
                                       : dense_depth(s, p);
    panel_walk walk = begin_panels(s, p, widest_panel(s, sparse), scratch);
    if (steps.end < chunk->k) walk.most_waiting = 0; /* no sum will be finished */
    /* With few rows a call costs a good part of its one block, so it takes many if they lie side by side. */
    const bool joins_panels =
        (s->goes_across || (!sparse && chunk->k <= depth && !p->packed)) && !walk.most_waiting;
    while (next_panel(s, &walk, p)) {
        const bool skips = sparse && panel_skips_zeros(s, chunk);
        for (int from = steps.begin; from == 0 || from < steps.end; from += depth) {
            begin_block(s, p, chunk, from, depth, scratch);
            s->nonzero = nonzero_room(scratch) + from / 64 * MLP_CHUNK_ROWS;
            s->more_panels = joins_panels && s->b.data != scratch ? whole_panels_after(s, walk.widest) : 0;
            multiply_panel(s, deep ? DEEP_TILE : skips ? sparse_kind(s) : dense_kind(s));
        }
    }
}

/* Rows [s->row, s->row + s->rows) of p's result. `chunk` has just those rows of A, as words. */
INLINE void multiply_chunk(panel *s, const mlp_gemm *p, const mlp_gemm *chunk, bool sparse, void *scratch) {
    const int k = chunk->k;
    if (sparse) mark_nonzeros(nonzero_room(scratch), chunk);
    /* Where tiles soon finish a block, a large B had better come in the order in which it is stored. */
    const bool waits_for_b =
        sparse ? !takes_deep_tiles(p, sparse) && b_exceeds_l2(p)
               : DENSE_TILES_GO_ACROSS && chunk->m <= MOST_ROWS_ACROSS && b_exceeds_l2(chunk);
    s->goes_across = waits_for_b && k > ACROSS_DEPTH && !p->packed && !p->b_transposed;
    const int width =
                  s->goes_across ? CARRIED_ROOM / PANEL / s->rows * widest_panel(s, sparse) * LANES : p->n,
              span = s->goes_across ? ACROSS_DEPTH : mlp_max(k, 1);
    for (int column = 0; column < p->n; column += width) {
        s->band = (mlp_range){column, mlp_min(p->n, column + width)};
        for (int from = 0; from == 0 || from < k; from += span)
            multiply_band(s, p, chunk, (mlp_range){from, mlp_min(k, from + span)}, sparse, scratch);
    }
}

/* The GEMM of some of A's rows. A small batch's gradient has little of B to reuse, so it takes fewer rows,
 * and reaches the weights in longer runs. */
INLINE mlp_gemm chunk_of(const mlp_gemm *p, int row) {
    mlp_gemm chunk = *p;
    chunk.m =
        mlp_min(p->a_transposed && p->k <= SMALL_BATCH ? SMALL_BATCH_CHUNK_ROWS : MLP_CHUNK_ROWS, p->m - row);
    chunk.a = p->a_transposed ? window(p->a, 0, row) : window(p->a, row, 0);
    return chunk;
}
