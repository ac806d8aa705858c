/* Compressed sparse rows: spread out as dense rows, or multiplied directly when almost all is zero. */
#pragma once
#include "elements.h"

INLINE int64_t csr_index(const mlp_table *x, const void *indices, int64_t i) {
    return x->wide_indices ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
}

#define FOR_EACH_ENTRY(entry, x, row)                                                                        \
    for (int64_t entry = csr_index(x, (x)->row_starts, row), end = csr_index(x, (x)->row_starts, (row) + 1); \
         entry < end; entry++)

INLINE real csr_value(const mlp_table *x, const mlp_scaling *scaling, int64_t entry, int64_t column) {
    return scaled(table_element(x, x->data + entry * x->item), scaling, column);
}

static void csr_spread(real *out, const mlp_table *x, const mlp_scaling *scaling, int64_t row,
                       mlp_range columns) {
    for (int j = columns.begin; j < columns.end; j++) out[j - columns.begin] = scaled(0, scaling, j);
    FOR_EACH_ENTRY(entry, x, row) {
        const int64_t j = csr_index(x, x->column_indices, entry);
        if (j >= columns.begin && j < columns.end) out[j - columns.begin] = csr_value(x, scaling, entry, j);
    }
}

/* y += factor * x, where contiguous rows are padded. */
INLINE void add_multiple(real *y, ptrdiff_t y_step, const real *x, ptrdiff_t x_step, real factor, int count) {
    if (y_step == 1 && x_step == 1)
        for (int j = 0; j < count; j += LANES)
            vstore(y + j, vfma(vsplat(factor), vload(x + j), vload(y + j)));
    else
        for (int j = 0; j < count; j++) y[j * y_step] += factor * x[j * x_step];
}

/* Distances in the stored weights from one input, or one output, to the next. */
INLINE ptrdiff_t input_step(const mlp_layer *layer) { return layer->output_major ? 1 : layer->stride; }
INLINE ptrdiff_t output_step(const mlp_layer *layer) { return layer->output_major ? layer->stride : 1; }

static void csr_forward(mlp_matrix z, const mlp_table *x, const mlp_scaling *scaling, mlp_rows rows,
                        const mlp_layer *layer, const void *weights) {
    for (int i = 0; i < rows.count; i++) {
        for (int j = 0; j < layer->outputs; j += LANES) vstore(at(z, i, j), vzero());
        FOR_EACH_ENTRY(entry, x, mlp_row(rows, i)) {
            const int64_t input = csr_index(x, x->column_indices, entry);
            add_multiple(at(z, i, 0), 1, (const real *)weights + input * input_step(layer),
                         output_step(layer), csr_value(x, scaling, entry, input), layer->outputs);
        }
    }
}

static void csr_gradient(void *gradient, const mlp_table *x, const mlp_scaling *scaling, mlp_rows rows,
                         const mlp_layer *layer, mlp_matrix dz, mlp_range inputs) {
    for (int i = 0; i < rows.count; i++) FOR_EACH_ENTRY(entry, x, mlp_row(rows, i)) {
            const int64_t input = csr_index(x, x->column_indices, entry);
            if (input >= inputs.begin && input < inputs.end)
                add_multiple((real *)gradient + input * input_step(layer), output_step(layer), at(dz, i, 0),
                             1, csr_value(x, scaling, entry, input), layer->outputs);
        }
}
