/* Packed weights: panels of PANEL outputs, each with a row of words for every GROUP inputs. */
#pragma once
#include "tiles.h"

enum { ITEM = MLP_PRECISION / 8, PACKED_ROW = PANEL / (1 + HALF_WORDS) /* in lanes */ };

enum { FEW_ROWS = 5 * GROUP }; /* too few to repay a pass that widens a block of half words */

_Static_assert(MLP_PACKED_GRANULE % (2 * LANES) == 0, "see vload_half_words");

static size_t packed_bytes(int inputs, int outputs) {
    return (size_t)mlp_ceil_div(outputs, PANEL) * (size_t)mlp_ceil_div(inputs, GROUP) * PANEL * GROUP * ITEM;
}

/* Of an output in its panel; see vload_half_words. */
INLINE ptrdiff_t place_in_row(ptrdiff_t j) {
    return HALF_WORDS && GROUP == 1 ? j / (2 * LANES) * 2 * LANES + j % LANES * 2 + j / LANES % 2 : j;
}

static void pack(void *zeros, const void *values, int inputs, int outputs) {
    for (ptrdiff_t j = 0; j < outputs; j++) {
        char *column = (char *)zeros + packed_bytes(inputs, (int)(j / PANEL * PANEL)) +
                       place_in_row(j % PANEL) * GROUP * ITEM;
        for (ptrdiff_t p = 0; p < inputs; p++)
            memcpy(column + (p / GROUP * PANEL * GROUP + p % GROUP) * ITEM,
                   (const char *)values + (j * inputs + p) * ITEM, ITEM);
    }
}

/* B's words from one of its columns to the end of that panel. */
INLINE mlp_matrix packed_panel(const mlp_gemm *p, int column) {
    const ptrdiff_t rows_before = (ptrdiff_t)((p->first_packed + column) / PANEL) * mlp_ceil_div(p->k, GROUP);
    real *const panel_start = (real *)p->packed->words + rows_before * PACKED_ROW;
    return (mlp_matrix){panel_start + place_in_panel(p, column) / (1 + HALF_WORDS), PACKED_ROW};
}
