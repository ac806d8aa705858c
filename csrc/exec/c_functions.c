/* Plain C functions that predict, for callers that can pass no context. Each entry point is compiled in
 * advance and serves one network at a time. */
#include "op_list.h"

#include <stdatomic.h>

enum { ENTRY_POINTS = 1024 };

static _Atomic(mlp_shared_network *) served[ENTRY_POINTS];

static __attribute__((noinline)) int predict(const double *x, int64_t rows, double *out, int entry) {
    mlp_shared_network *shared = served[entry];
    if (!shared || rows < 0 || !x || !out) return MLP_BAD_ARGUMENT;
    mlp_network net;
    uint64_t token;
    if (!mlp_borrow(&net, &token, shared, 0)) return MLP_BUSY;
    const mlp_input_matrix matrix = {.data = (const char *)x,
                                     .type = MLP_F64,
                                     .item = sizeof *x,
                                     .rows = rows,
                                     .columns = mlp_width(&net, 0),
                                     .row_stride = mlp_width(&net, 0) * (ptrdiff_t)sizeof *x,
                                     .column_stride = sizeof *x};
    int64_t bad_row;
    const mlp_status status = mlp_predict(&(mlp_request){.kind = MLP_WIDE_OUTPUTS, .end = rows, .out = out},
                                          &bad_row, &net, &matrix);
    mlp_give_back(shared);
    return mlp_end_reading(shared, token) ? status : MLP_BUSY;
}

/* EACH(digits) for every five digits in base 4. */
// clang-format off
#define DIGIT_5(EACH, d) EACH(d##0) EACH(d##1) EACH(d##2) EACH(d##3)
#define DIGIT_4(EACH, d) DIGIT_5(EACH, d##0) DIGIT_5(EACH, d##1) DIGIT_5(EACH, d##2) DIGIT_5(EACH, d##3)
#define DIGIT_3(EACH, d) DIGIT_4(EACH, d##0) DIGIT_4(EACH, d##1) DIGIT_4(EACH, d##2) DIGIT_4(EACH, d##3)
#define DIGIT_2(EACH, d) DIGIT_3(EACH, d##0) DIGIT_3(EACH, d##1) DIGIT_3(EACH, d##2) DIGIT_3(EACH, d##3)
#define ALL(EACH) DIGIT_2(EACH, 0x0) DIGIT_2(EACH, 0x1) DIGIT_2(EACH, 0x2) DIGIT_2(EACH, 0x3)
#define NUMBER(d) (((d) >> 8 & 0x300) | ((d) >> 6 & 0xc0) | ((d) >> 4 & 0x30) | ((d) >> 2 & 0xc) | ((d) & 3))
#define DEFINE(d) static int entry_##d(const double *x, int64_t rows, double *out) { return predict(x, rows, out, NUMBER(d)); }
#define LIST(d) entry_##d,
ALL(DEFINE)
static mlp_entry_point *const entry_points[ENTRY_POINTS] = {ALL(LIST)};
// clang-format on

mlp_entry_point *mlp_claim_entry_point(mlp_shared_network *shared) {
    /* In turn, so that a stale pointer is refused for as long as possible before it serves another network.
     */
    static atomic_uint next;
    for (int tries = 0; tries < ENTRY_POINTS; tries++) {
        const unsigned entry = next++ % ENTRY_POINTS;
        if (atomic_compare_exchange_strong(&served[entry], &(mlp_shared_network *){NULL}, shared))
            return entry_points[entry];
    }
    return NULL;
}

void mlp_release_entry_point(const mlp_shared_network *shared) {
    for (int entry = 0; entry < ENTRY_POINTS; entry++)
        if (served[entry] == shared) served[entry] = NULL;
}
