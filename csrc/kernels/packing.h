/* Packed weights: panels of PANEL outputs, each with a row of words for every GROUP inputs. */
#pragma once
#include "tiles.h"

enum { ITEM = MLP_PRECISION / 8, PACKED_ROW = PANEL / (1 + HALF_WORDS) /* in lanes */ };

enum { FEW_ROWS = 5 * GROUP }; /* too few to repay a pass that widens a block of half words */

static size_t packed_bytes(int inputs, int outputs) {
    return (size_t)mlp_ceil_div(outputs, PANEL) * (size_t)mlp_ceil_div(inputs, GROUP) * PANEL * GROUP * ITEM;
}

static void pack(void *zeros, const void *values, int inputs, int outputs) {
    for (ptrdiff_t j = 0; j < outputs; j++) {
        char *column =
            (char *)zeros + packed_bytes(inputs, (int)(j / PANEL * PANEL)) + j % PANEL * GROUP * ITEM;
        for (ptrdiff_t p = 0; p < inputs; p++)
            memcpy(column + (p / GROUP * PANEL * GROUP + p % GROUP) * ITEM,
                   (const char *)values + (j * inputs + p) * ITEM, ITEM);
    }
}

/* B's words from one of its columns to the end of that panel. */
INLINE mlp_matrix packed_panel(const mlp_gemm *p, int column) {
    column += p->first_packed;
    const ptrdiff_t rows_before = (ptrdiff_t)(column / PANEL) * mlp_ceil_div(p->k, GROUP);
    return (mlp_matrix){
        (real *)p->packed->words + rows_before * PACKED_ROW + column % PANEL / (1 + HALF_WORDS), PACKED_ROW};
}
