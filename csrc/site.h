/* One task's view of one layer in a training step: its own rows, and its own weights. */
#ifndef MLP_SITE_H
#define MLP_SITE_H

#include "trainer.h"

#include <stdatomic.h>

/* What stays the same through a call of mlp_train, on lines that no one writes while all goes well. */
typedef struct {
    _Alignas(128) mlp_trainer *trainer;
    mlp_lesson lesson;
    mlp_optimizer optimizer;
    atomic_bool failed;
} mlp_call;

typedef struct {
    mlp_call *call;
    const mlp_trainer *trainer;
    mlp_task_state *state;
    const mlp_round *round;
    const mlp_context *c;
    int task, l;
    const mlp_layer *layer;
    const mlp_stage *stage;
    int first, rows; /* the task's own rows of the round */
} mlp_site;

/* step.c: the instructions in a range of the trainer's program. */
void mlp_run_instructions(mlp_call *, int task, mlp_range instructions);
/* update.c: apply the gradient of the task's last round; fill the copies that carry the parameters. */
void mlp_run_update(mlp_call *, int task);
void mlp_mail_parameters(mlp_call *, int task);

static inline mlp_site mlp_site_of(mlp_call *call, int task) {
    const mlp_trainer *t = call->trainer;
    mlp_task_state *state = mlp_of_task(t, t->state, task);
    const mlp_range own = mlp_share(state->round.rows.count, 1, task, t->n_tasks);
    return (mlp_site){.call = call,
                      .trainer = t,
                      .state = state,
                      .round = &state->round,
                      .c = &state->context,
                      .task = task,
                      .first = own.begin,
                      .rows = mlp_length(own)};
}

static inline void move_to_layer(mlp_site *s, int l) {
    s->l = l;
    s->layer = &s->c->net->layers[l];
    s->stage = &s->trainer->stages[l];
}

static inline mlp_matrix of_task(const mlp_site *s, mlp_matrix matrix, int task) {
    return (mlp_matrix){mlp_of_task(s->trainer, matrix.data, task), matrix.stride};
}

static inline mlp_matrix own(const mlp_site *s, mlp_matrix matrix) { return of_task(s, matrix, s->task); }
static inline mlp_matrix own_inputs(const mlp_site *s) {
    return own(s, s->l ? s->stage[-1].a : s->trainer->x);
}

/* Elements from one task's region to the next. */
static inline ptrdiff_t region_gap(const mlp_site *s) {
    return (ptrdiff_t)s->trainer->region_bytes / s->c->kernels->item;
}

static inline void report_loss(const mlp_site *s, double part) {
    s->state->loss += part;
    if (!__builtin_isfinite(part)) s->call->failed = true;
}

/* ---- Sliced layers. A grid may have fewer cells than there are tasks. ---- */

static inline bool is_sliced(const mlp_site *s) { return mlp_is_sliced(s->stage->grid); }
static inline int slice_count(const mlp_site *s) {
    return s->stage->grid.input_parts * s->stage->grid.output_parts;
}
static inline bool has_slice(const mlp_site *s) { return s->task < slice_count(s); }

static inline mlp_slice slice_of(const mlp_site *s, int task) {
    const mlp_grid grid = s->stage->grid;
    mlp_slice slice = mlp_whole(s->c, s->layer);
    slice.inputs = mlp_share(s->layer->inputs, MLP_GRANULE, task % grid.input_parts, grid.input_parts);
    slice.outputs = mlp_share(s->layer->outputs, MLP_GRANULE, task / grid.input_parts, grid.output_parts);
    return slice;
}

/* Lines from another core come several times faster in one sweep than one by one, as tiles would ask. */
static inline void fetch_now(const mlp_site *s, const void *begin, ptrdiff_t elements) {
    const ptrdiff_t bytes = elements * s->c->kernels->item, cached = 256 << 10;
    for (ptrdiff_t done = 0; bytes <= cached && done < bytes; done += MLP_LINE)
        __builtin_prefetch((const char *)begin + done, 0, 2);
    /* GCC drops a function that does nothing but prefetch. */
    __asm__ volatile("");
}

/* ---- Layers split by rows ---- */

static inline bool is_compressed(const mlp_site *s) { return s->l == 0 && s->trainer->compressed; }
static inline bool mails_weights(const mlp_site *s) {
    return s->trainer->mails_parameters && !is_sliced(s) && !is_compressed(s);
}

static inline void *weight_copy(const mlp_site *s, int task) {
    return mlp_of_task(s->trainer, s->stage->weight_gradient, task);
}

static inline void *bias_copy(const mlp_site *s, int task) {
    return mlp_of_task(s->trainer, s->stage->bias_gradient, task);
}

/* The part of the layer that a task updates. The layers are cut as one long run of stored rows, since each
 * border between two tasks' lines costs time, mostly for the one above it. The caller, which starts first,
 * goes last. */
static inline mlp_slice own_share(const mlp_site *s) {
    const int tasks = s->trainer->n_tasks;
    mlp_slice slice = mlp_whole(s->c, s->layer);
    if (is_compressed(s)) {
        slice.inputs = mlp_share(s->layer->inputs, MLP_GRANULE, s->task, tasks);
    } else if (tasks > 1) {
        mlp_range *rows = s->layer->output_major ? &slice.outputs : &slice.inputs;
        int ends[2];
        for (int side = 0; side < 2; side++) {
            const ptrdiff_t row = (s->trainer->copied_weights * (tasks - 1 - s->task + side) / tasks -
                                   s->stage->copied_before) /
                                  s->layer->stride;
            ends[side] = row < 0 ? 0 : row > rows->end ? rows->end : (int)row;
        }
        *rows = (mlp_range){ends[0], ends[1]};
    }
    return slice;
}

static inline mlp_slice own_weights(const mlp_site *s) {
    return is_sliced(s) ? slice_of(s, s->task) : own_share(s);
}

/* The task whose share of the weights lies next to them. */
static inline bool owns_biases(const mlp_site *s) {
    const ptrdiff_t end =
        s->stage->copied_before +
        (s->stage->weight_copies && !is_compressed(s) ? s->layer->biases - s->layer->weights : 0);
    return s->trainer->n_tasks - 1 - s->task == end * s->trainer->n_tasks / (s->trainer->copied_weights + 1);
}

/* A slice of all copies of the weight gradient. */
static inline mlp_block gradient_block(const mlp_site *s, mlp_slice slice) {
    return (mlp_block){
        .values = {mlp_advance(s->c, weight_copy(s, 0), mlp_slice_start(slice)), s->layer->stride},
        .rows = mlp_stored_rows(slice),
        .columns = mlp_stored_columns(slice),
        .copies = s->stage->weight_copies,
        .gap = region_gap(s)};
}

#endif
