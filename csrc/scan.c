/* Copying and checking the parameters or moments between epochs, without moving them from their cores. */
#include "pool.h"
#include "site.h"

typedef struct {
    mlp_call *call;
    void *to;
    const void *from;
} scan;

static void scan_block(const mlp_site *s, const scan *job, ptrdiff_t start, int rows, int columns) {
    const mlp_matrix from = {mlp_advance(s->c, job->from, start), s->layer->stride};
    const mlp_epilogue e = {.kind = MLP_STORE, .out = {mlp_advance(s->c, job->to, start), from.stride}};
    if (job->to)
        s->c->kernels->finish(&e, &(mlp_block){from, 0, 0, rows, columns, 1, 0});
    else if (s->c->kernels->find_bad_row(from, rows, columns) >= 0)
        s->call->failed = true;
}

static void scan_own_part(const void *message, int task) {
    const scan *job = message;
    mlp_site s = mlp_site_of(job->call, task);
    for (int l = 0; l < s.c->net->n_layers; l++) {
        move_to_layer(&s, l);
        if (owns_biases(&s)) scan_block(&s, job, s.layer->biases, 1, s.layer->outputs);
        if (is_sliced(&s) && !has_slice(&s)) continue;
        const mlp_slice slice = own_weights(&s);
        scan_block(&s, job, s.layer->weights + mlp_slice_start(slice), mlp_stored_rows(slice),
                   mlp_stored_columns(slice));
    }
}

bool mlp_trainer_scan(mlp_trainer *trainer, void *to, const void *from) {
    mlp_call call = {.trainer = trainer};
    mlp_parallel(trainer->n_tasks, scan_own_part, &(scan){&call, to, from}, sizeof(scan));
    return !call.failed;
}
