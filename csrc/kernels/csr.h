/* CSR input: spread out as dense rows, or multiplied directly when almost all is zero. */
#pragma once
#include "elements.h"
#include "updates.h"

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

/* The weights of rare inputs come from memory, so they are asked for this many inputs ahead. */
enum { INPUTS_AHEAD = 8 };

INLINE void prefetch_input(const void *weights, const mlp_op *op, int64_t input) {
    const int step = op->output_major ? 1 : LINE_ELEMENTS;
    for (int j = 0; weights && j < mlp_min(op->outputs, 16 * step); j += step)
        __builtin_prefetch((const real *)weights + input * input_step(op) + j * output_step(op));
}

static void csr_forward(mlp_matrix z, const mlp_input_matrix *x, const mlp_scaling *scaling, mlp_rows rows,
                        const mlp_op *op, const void *weights) {
    for (int i = 0; i < rows.count; i++) {
        for (int j = 0; j < op->outputs; j += LANES) vstore(at(z, i, j), vzero());
        FOR_EACH_ENTRY(entry, x, mlp_row(rows, i)) {
            if (entry + INPUTS_AHEAD < end) prefetch_input(weights, op, csr_column(x, entry + INPUTS_AHEAD));
            const int64_t input = csr_column(x, entry);
            add_multiple(at(z, i, 0), 1, (const real *)weights + input * input_step(op), output_step(op),
                         csr_value(x, scaling, entry, input), op->outputs);
        }
    }
}

INLINE real *sparse_row(mlp_sparse_gradient *g, int64_t input, int outputs) {
    if (!g->places[input]) {
        for (int j = 0; j < outputs; j += LANES) vstore(at(g->rows, g->count, j), vzero());
        g->inputs[g->count] = (int32_t)input;
        g->places[input] = ++g->count;
    }
    return at(g->rows, g->places[input] - 1, 0);
}

static void csr_gradient(void *gradient, mlp_sparse_gradient *sparse, const mlp_input_matrix *x,
                         const mlp_scaling *scaling, mlp_rows rows, const mlp_op *op, mlp_matrix dz,
                         mlp_range inputs) {
    for (int i = 0; i < rows.count; i++) FOR_EACH_ENTRY(entry, x, mlp_row(rows, i)) {
            const int64_t input = csr_column(x, entry);
            if (input >= inputs.begin && input < inputs.end)
                add_multiple(sparse ? sparse_row(sparse, input, op->outputs)
                                    : (real *)gradient + input * input_step(op),
                             sparse ? 1 : output_step(op), at(dz, i, 0), 1,
                             csr_value(x, scaling, entry, input), op->outputs);
        }
}

static void sparse_step(const mlp_epilogue *sink, const mlp_op *op, mlp_sparse_gradient *g) {
    const update_constants constants = constants_of(sink->update);
    real *const arrays[] = {sink->out.data, sink->first, sink->second};
    const int used = sink->kind == MLP_ADAM_STEP ? 3 : 1;
    for (int i = 0; i < g->count; i++) {
        for (int k = 0; k < used && i + INPUTS_AHEAD < g->count; k++)
            prefetch_input(arrays[k], op, g->inputs[i + INPUTS_AHEAD]);
        for (int j = 0; j < op->outputs; j += LANES) {
            /* An input's weights that are not side by side pass through a copy. */
            const ptrdiff_t start = g->inputs[i] * input_step(op) + j * output_step(op),
                            step = output_step(op);
            const int copied = step == 1 ? 0 : mlp_min(LANES, op->outputs - j);
            real copies[3][LANES], *own[3] = {0};
            for (int k = 0; k < used; k++) {
                own[k] = copied ? memset(copies[k], 0, sizeof copies[k]) : arrays[k] + start;
                for (int n = 0; n < copied; n++) own[k][n] = arrays[k][start + n * step];
            }
            const vec w = vload(own[0]), gradient = vload(at(g->rows, i, j));
            vstore(own[0], used == 3 ? end_adam_step(&constants,
                                                     begin_adam_step(own[1], own[2], &constants, w, gradient))
                                     : sgd_step(NULL, &constants, w, gradient));
            for (int k = 0; k < used; k++)
                for (int n = 0; n < copied; n++) arrays[k][start + n * step] = own[k][n];
        }
        g->places[g->inputs[i]] = 0;
    }
    g->count = 0;
}
