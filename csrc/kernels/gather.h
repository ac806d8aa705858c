/* Copying rows of the user's data into a batch: one pass that picks, scales and converts. */
#pragma once
#include "csr.h"

INLINE void convert_run(real *restrict out, const char *restrict in, const mlp_type type, const int item,
                        const mlp_scaling scaling, mlp_range columns) {
    if (scaling.scale) {
        for (ptrdiff_t j = columns.begin; j < columns.end; j++)
            out[j] = scaled(element(in + j * item, type), &scaling, j);
    } else if (type == BY_TYPE(MLP_F32, MLP_F64) && (uintptr_t)in % sizeof(real) == 0) {
        for (int j = columns.begin; j < columns.end; j += LANES)
            vstore(out + j, vload_upto((const real *)in + j, columns.end - j));
    } else {
        for (ptrdiff_t j = columns.begin; j < columns.end; j++) out[j] = (real)element(in + j * item, type);
    }
}

INLINE bool has_contiguous_rows(const mlp_table *x) {
    return !x->row_starts && !x->column_offsets && !x->swapped &&
           (x->column_stride == x->item || x->columns == 1);
}

INLINE void gather_row(real *out, const mlp_table *x, const mlp_scaling *scaling, int64_t row,
                       mlp_range columns) {
    const char *in = x->data + row * x->row_stride;
    if (has_contiguous_rows(x)) switch (x->type) {
        case MLP_F32: convert_run(out, in, MLP_F32, 4, *scaling, columns); return;
        case MLP_F64: convert_run(out, in, MLP_F64, 8, *scaling, columns); return;
        case MLP_U8: convert_run(out, in, MLP_U8, 1, *scaling, columns); return;
        case MLP_I32: convert_run(out, in, MLP_I32, 4, *scaling, columns); return;
        case MLP_I64: convert_run(out, in, MLP_I64, 8, *scaling, columns); return;
        default: break;
        }
    for (int j = columns.begin; j < columns.end; j++) {
        const ptrdiff_t offset = x->column_offsets ? x->column_offsets[j] : j * x->column_stride;
        out[j] = scaled(table_element(x, in + offset), scaling, j);
    }
}

INLINE void prefetch_row(const mlp_table *x, int64_t row, mlp_range columns) {
    const char *in = x->data + row * x->row_stride, *last = in + (ptrdiff_t)columns.end * x->item - 1;
    for (in += (ptrdiff_t)columns.begin * x->item; in < last; in += MLP_LINE) __builtin_prefetch(in, 0, 2);
    __builtin_prefetch(last, 0, 2);
}

static void gather(mlp_matrix out, const mlp_table *table, const mlp_scaling *scaling, mlp_rows rows,
                   mlp_range columns) {
    const mlp_table x = *table;
    if (columns.begin >= columns.end) return;
    /* Shuffled rows defeat the hardware's prefetcher; ask for some 4 KB ahead. */
    const int ahead = rows.list && has_contiguous_rows(&x)
                          ? 1 + 4096 / mlp_max(128, mlp_min(4096, columns.end - columns.begin) * x.item)
                          : 0;
    for (int i = -ahead; i < rows.count; i++) {
        if (ahead && i + ahead < rows.count) prefetch_row(&x, rows.list[i + ahead], columns);
        if (i < 0) continue;
        if (x.row_starts)
            csr_spread(at(out, i, 0), table, scaling, mlp_row(rows, i), columns);
        else
            gather_row(at(out, i, 0), &x, scaling, mlp_row(rows, i), columns);
    }
}
