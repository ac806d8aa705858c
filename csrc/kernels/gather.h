/* Copying rows of the user's data into a batch: one pass that picks, scales and converts. */
#pragma once
#include "csr.h"

/* Rows of the network's own type are just copied. A short one takes so short a loop that many are on their
 * way without a prefetch. */
typedef enum { CONVERT, COPY, COPY_SHORT } row_method;
enum { SHORT_ROW = 256 }; /* bytes */

INLINE void convert_run(real *restrict out, const char *restrict in, const row_method method,
                        const mlp_type type, const int item, const mlp_scaling scaling, mlp_range columns) {
    const ptrdiff_t count = mlp_length(columns), whole = count / LANES * LANES;
    if (method == CONVERT) {
        for (ptrdiff_t j = 0; j < count; j++)
            out[j] = scaled(element(in + j * item, type), &scaling, columns.begin + j);
        return;
    }
    /* With plain loads GCC would call memmove, which is slow on short rows. */
    for (ptrdiff_t j = 0; j < whole; j += LANES) vstore(out + j, vload_once((const real *)in + j));
    if (whole < count) vstore(out + whole, vload_first((const real *)in + whole, (int)(count - whole)));
}

/* Consecutive rows of a column-major matrix: runs down the columns, transposed a square at a time. */
INLINE void convert_columns(mlp_matrix out, const mlp_input_matrix *x, const mlp_type type, const int item,
                            const mlp_scaling scaling, mlp_rows rows, mlp_range columns) {
    for (int j = columns.begin; j < columns.end; j += LANES)
        for (int first = 0; first < rows.count; first += LANES) {
            const int i = mlp_min(first, rows.count - LANES); /* the last square overlaps the one before */
            vec square[LANES];
            for (int c = 0; c < LANES; c++) {
                const ptrdiff_t column = mlp_min(j + c, columns.end - 1);
                const char *in = x->data + column * x->column_stride + (rows.first + i) * item;
                real run[LANES];
#pragma GCC unroll 1
                for (int r = 0; r < LANES; r++)
                    run[r] = scaled(element(in + r * item, type), &scaling, column);
                square[c] = vload(run);
            }
            vtranspose(square);
            for (int r = 0; r < LANES; r++)
                vstore_upto(at(out, i + r, j - columns.begin), square[r], columns.end - j);
        }
}

enum { BYTES_AHEAD = 2048 }; /* how far ahead to prefetch listed rows, which the CPU cannot foresee */

INLINE void convert_runs(mlp_matrix out, const mlp_input_matrix *x, const row_method method,
                         const mlp_type type, const int item, const mlp_scaling scaling, mlp_rows rows,
                         mlp_range columns) {
    const char *const data = x->data + (ptrdiff_t)columns.begin * item;
    const ptrdiff_t stride = x->row_stride, bytes = (ptrdiff_t)mlp_length(columns) * item;
    const bool prefetches = method != COPY_SHORT && rows.list && !mlp_stays_in_cache(x);
    const int ahead = prefetches ? 1 + (int)(BYTES_AHEAD / (bytes + MLP_LINE)) : 0;
    for (int i = 0; i < rows.count; i++) {
        if (prefetches && i + ahead < rows.count) {
            const char *later = data + rows.list[i + ahead] * stride;
            for (ptrdiff_t done = 0; done < bytes + MLP_LINE; done += MLP_LINE)
                __builtin_prefetch(later + done);
        }
        convert_run(at(out, i, 0), data + mlp_row(rows, i) * stride, method, type, item, scaling, columns);
    }
}

INLINE void convert_rows(mlp_matrix out, const mlp_input_matrix *x, const mlp_type type, const int item,
                         const mlp_scaling scaling, mlp_rows rows, mlp_range columns) {
    if (!mlp_has_contiguous_rows(x))
        convert_columns(out, x, type, item, scaling, rows, columns);
    else if (scaling.scale)
        convert_runs(out, x, CONVERT, type, item, scaling, rows, columns);
    else if (type != BY_TYPE(MLP_F32, MLP_F64) || !mlp_is_aligned(x)) /* compiled without the scaling */
        convert_runs(out, x, CONVERT, type, item, (mlp_scaling){0}, rows, columns);
    else if (mlp_length(columns) <= SHORT_ROW / item)
        convert_runs(out, x, COPY_SHORT, type, item, scaling, rows, columns);
    else
        convert_runs(out, x, COPY, type, item, scaling, rows, columns);
}

static void gather(mlp_matrix out, const mlp_input_matrix *x, const mlp_scaling *scaling, mlp_rows rows,
                   mlp_range columns) {
    const bool down_columns =
        x->row_stride == x->item && !x->row_starts && !x->column_offsets && !rows.list && rows.count >= LANES;
    if ((mlp_has_contiguous_rows(x) || down_columns) && !x->swapped) switch (x->type) {
        case MLP_F32: convert_rows(out, x, MLP_F32, 4, *scaling, rows, columns); return;
        case MLP_F64: convert_rows(out, x, MLP_F64, 8, *scaling, rows, columns); return;
        case MLP_U8: convert_rows(out, x, MLP_U8, 1, *scaling, rows, columns); return;
        case MLP_I32: convert_rows(out, x, MLP_I32, 4, *scaling, rows, columns); return;
        case MLP_I64: convert_rows(out, x, MLP_I64, 8, *scaling, rows, columns); return;
        default: break;
        }
    for (int i = 0; i < rows.count; i++) {
        if (x->row_starts) {
            csr_spread(at(out, i, 0), x, scaling, mlp_row(rows, i), columns);
            continue;
        }
        const char *in = x->data + mlp_row(rows, i) * x->row_stride;
        for (int j = columns.begin; j < columns.end; j++) {
            const ptrdiff_t offset = x->column_offsets ? x->column_offsets[j] : j * x->column_stride;
            *at(out, i, j - columns.begin) = scaled(input_element(x, in + offset), scaling, j);
        }
    }
}
