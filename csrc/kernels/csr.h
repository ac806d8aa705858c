/* CSR input: spread out as dense rows, or multiplied directly when almost all is zero. */
#pragma once
#include "elements.h"

INLINE int64_t csr_column(const mlp_input_matrix *x, int64_t entry) {
    const void *indices = x->column_indices;
    return x->wide_indices ? ((const int64_t *)indices)[entry] : ((const int32_t *)indices)[entry];
}

#define FOR_EACH_ENTRY(entry, x, row)                                                                        \
    for (int64_t entry = mlp_csr_start(x, row), end = mlp_csr_start(x, (row) + 1); entry < end; entry++)

INLINE real csr_value(const mlp_input_matrix *x, const mlp_scaling *scaling, int64_t entry, int64_t column) {
    return scaled(input_element(x, x->data + entry * x->item), scaling, column);
}

static void csr_spread(real *out, const mlp_input_matrix *x, const mlp_scaling *scaling, int64_t row,
                       mlp_range columns) {
    for (int j = columns.begin; j < columns.end; j++) out[j - columns.begin] = scaled(0, scaling, j);
    FOR_EACH_ENTRY(entry, x, row) {
        const int64_t j = csr_column(x, entry);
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
INLINE ptrdiff_t input_step(const mlp_op *op) { return op->output_major ? 1 : op->stride; }
INLINE ptrdiff_t output_step(const mlp_op *op) { return op->output_major ? op->stride : 1; }

static void csr_forward(mlp_matrix z, const mlp_input_matrix *x, const mlp_scaling *scaling, mlp_rows rows,
                        const mlp_op *op, const void *weights) {
    for (int i = 0; i < rows.count; i++) {
        for (int j = 0; j < op->outputs; j += LANES) vstore(at(z, i, j), vzero());
        FOR_EACH_ENTRY(entry, x, mlp_row(rows, i)) {
            const int64_t input = csr_column(x, entry);
            add_multiple(at(z, i, 0), 1, (const real *)weights + input * input_step(op), output_step(op),
                         csr_value(x, scaling, entry, input), op->outputs);
        }
    }
}

static void csr_gradient(void *gradient, const mlp_input_matrix *x, const mlp_scaling *scaling, mlp_rows rows,
                         const mlp_op *op, mlp_matrix dz, mlp_range inputs) {
    for (int i = 0; i < rows.count; i++) FOR_EACH_ENTRY(entry, x, mlp_row(rows, i)) {
            const int64_t input = csr_column(x, entry);
            if (input >= inputs.begin && input < inputs.end)
                add_multiple((real *)gradient + input * input_step(op), output_step(op), at(dz, i, 0), 1,
                             csr_value(x, scaling, entry, input), op->outputs);
        }
}
