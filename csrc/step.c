/* One round of training, as a task sees it: gather, forward, loss, backward. */
#include "site.h"

#include <math.h>
#include <string.h>

static mlp_matrix own(const mlp_site *s, mlp_matrix matrix) { return mlp_window(s->c, matrix, s->first, 0); }
static mlp_rows some_of(mlp_rows rows, mlp_range range) {
    return (mlp_rows){rows.list + range.begin, 0, mlp_length(range)};
}
static mlp_rows own_examples(const mlp_site *s) {
    return (mlp_rows){s->round->rows.list + s->first, 0, s->rows};
}

/* The whole layer, with the parameters that the task was mailed, if any. */
static mlp_slice whole_layer(const mlp_site *s) {
    mlp_slice slice = mlp_whole(s->c, s->layer);
    if (mails_weights(s)) slice.weights = weight_copy(s, s->task);
    if (s->trainer->mails_parameters) slice.biases = bias_copy(s, s->task);
    return slice;
}

static void fetch_mail(mlp_site s) {
    for (int l = 0; s.trainer->mails_parameters && l < s.c->net->n_layers; l++) {
        move_to_layer(&s, l);
        fetch_now(&s, bias_copy(&s, s.task), s.layer->outputs);
        if (mails_weights(&s)) fetch_now(&s, weight_copy(&s, s.task), s.stage->weight_gap);
    }
}

static void add_up_parts(const mlp_site *s, const mlp_epilogue *e, void *parts, int count, int columns) {
    const mlp_matrix sums = own(s, (mlp_matrix){parts, e->out.stride});
    s->c->kernels->finish(
        e, &(mlp_block){sums, 0, 0, s->rows, columns, count, s->trainer->round_rows * sums.stride});
}

/* ---- Forward ---- */

static void wish_for_rows(const mlp_site *s, const mlp_table *x, mlp_rows rows, mlp_range columns) {
    for (int i = 0; mlp_has_contiguous_rows(x) && i < rows.count; i++)
        mlp_wish(s->c, x->data + rows.list[i] * x->row_stride + (ptrdiff_t)columns.begin * x->item,
                 (ptrdiff_t)mlp_length(columns) * x->item);
}

/* Shuffled rows defeat the hardware's prefetcher, so the next round's are fetched during this one. */
static void gather(const mlp_site *s) {
    const mlp_lesson *lesson = &s->call->lesson;
    const mlp_rows now = s->round->rows, next = s->round->next_rows;
    const bool sliced = is_sliced(s);
    const int part = sliced ? output_part(s) : s->task,
              parts = sliced ? s->stage->grid.output_parts : s->trainer->n_tasks;
    s->state->wishes = (mlp_wishes){s->state->wish_room, s->state->wish_room};
    if (part < parts) {
        const mlp_range rows = mlp_share(now.count, 1, part, parts);
        const mlp_range columns = sliced ? own_slice(s).inputs : (mlp_range){0, s->layer->inputs};
        s->c->kernels->gather(mlp_window(s->c, s->inputs, rows.begin, 0), lesson->x,
                              &s->c->net->input_scaling, some_of(now, rows), columns);
        wish_for_rows(s, lesson->x, some_of(next, mlp_share(next.count, 1, part, parts)), columns);
    }
    const mlp_objective *objective = lesson->objective;
    const mlp_rows mine = some_of(next, mlp_share(next.count, 1, s->task, s->trainer->n_tasks));
    for (int i = 0; objective->labels && i < mine.count; i++)
        __builtin_prefetch(objective->labels + mine.list[i], 0, 2);
    if (!objective->labels)
        wish_for_rows(s, &objective->targets, mine, (mlp_range){0, objective->targets.columns});
}

static void forward(const mlp_site *s) {
    if (s->l == 0) fetch_mail(*s);
    const mlp_slice layer = whole_layer(s);
    mlp_epilogue e =
        mlp_activating(s->c, layer, own(s, s->stage->a), own(s, s->stage->dz).data, s->call->lesson.dropout);
    e.dropout_key =
        mlp_hash(s->round->dropout_key + (uint64_t)s->l) + (uint64_t)(s->round->rows_before + s->first);
    if (is_sliced(s))
        add_up_parts(s, &e, s->stage->parts, s->stage->grid.input_parts, s->layer->outputs);
    else if (is_compressed(s))
        mlp_forward_compressed(s->c, &e, s->call->lesson.x, own_examples(s));
    else
        mlp_forward(s->c, &e, layer, own(s, s->inputs), s->rows);
}

static void forward_slice(const mlp_site *s) {
    if (!has_slice(s)) return;
    const mlp_slice slice = own_slice(s);
    const mlp_epilogue e = {.kind = MLP_STORE, .out = mlp_window(s->c, own_part(s), 0, slice.outputs.begin)};
    mlp_forward(s->c, &e, slice, s->inputs, s->round->rows.count);
}

static void loss(const mlp_site *s) {
    const mlp_lesson *lesson = &s->call->lesson;
    const mlp_kernels *kernels = s->c->kernels;
    const mlp_matrix z = own(s, s->stage->a), targets = own(s, s->trainer->targets);
    const mlp_rows examples = own_examples(s);
    const int outputs = s->layer->outputs;
    double *factors = lesson->row_weights ? s->trainer->factors + s->first : NULL;
    for (int i = 0; factors && i < s->rows; i++)
        factors[i] = lesson->row_weights[examples.list[i]] * s->round->factor;
    kernels->targets(targets, s->state->loss_parameters, lesson->objective, &s->c->net->target_scaling,
                     examples, outputs);
    const double sum = kernels->loss(own(s, s->stage->dz), NULL, z, targets, s->state->loss_parameters,
                                     lesson->objective, factors, s->round->factor, s->rows, outputs);
    report_loss(s, kernels->find_bad_row(z, s->rows, outputs) < 0 ? sum * s->round->loss_factor : NAN);
}

/* ---- Backward ---- */

static void backward(const mlp_site *s) {
    const mlp_stage *below = s->stage - 1;
    const mlp_epilogue e =
        mlp_differentiating(s->layer - 1, own(s, below->dz), own(s, below->a), s->call->lesson.dropout);
    if (is_sliced(s))
        add_up_parts(s, &e, s->trainer->backward_parts, s->stage->grid.output_parts, s->layer->inputs);
    else
        mlp_backward(s->c, &e, whole_layer(s), own(s, s->stage->dz), s->rows);
}

static void backward_slice(const mlp_site *s) {
    if (!has_slice(s)) return;
    const mlp_slice slice = own_slice(s);
    const mlp_matrix sums = part_of(s, s->trainer->backward_parts, s->inputs.stride, output_part(s));
    const mlp_epilogue e = {.kind = MLP_STORE, .out = mlp_window(s->c, sums, 0, slice.inputs.begin)};
    mlp_backward(s->c, &e, slice, own_part(s), s->round->rows.count);
}

/* Adds the task's rows to its own copy of the layer's gradient, or hands their dz to the slices. */
static void gradients(const mlp_site *s) {
    const mlp_matrix dz = own(s, s->stage->dz);
    mlp_epilogue e = {.kind = s->round->rows_before ? MLP_ADD : MLP_STORE, .out = {bias_copy(s, s->task), 0}};
    s->c->kernels->sum_rows(&e, dz, s->rows, s->layer->outputs);
    for (int part = 0; is_sliced(s) && part < s->stage->grid.input_parts; part++)
        memcpy(own(s, part_of(s, s->stage->parts, dz.stride, part)).data, dz.data,
               (size_t)(s->rows * dz.stride * s->c->kernels->item));
    if (!s->stage->weight_copies || is_compressed(s)) return;
    e.out = (mlp_matrix){weight_copy(s, s->task), s->layer->stride};
    mlp_weight_gradient(s->c, &e, whole_layer(s), own(s, s->inputs), dz, s->rows);
}

static void compressed_gradient(const mlp_site *s) {
    const mlp_slice share = own_share(s);
    const mlp_block block = gradient_block(s, share);
    for (int i = 0; !s->round->rows_before && i < block.rows; i++)
        memset(mlp_window(s->c, block.values, i, 0).data, 0,
               (size_t)block.columns * (size_t)s->c->kernels->item);
    s->c->kernels->csr_gradient(weight_copy(s, 0), s->call->lesson.x, &s->c->net->input_scaling,
                                s->round->rows, s->layer, s->stage->dz, share.inputs);
}

void mlp_run_instructions(mlp_call *call, int task, mlp_range instructions) {
    mlp_site s = mlp_site_of(call, task);
    for (int i = instructions.begin; i < instructions.end; i++) {
        move_to_layer(&s, s.trainer->program[i].layer);
        switch (s.trainer->program[i].operation) {
        case MLP_OP_GATHER: gather(&s); break;
        case MLP_OP_FORWARD_SLICE: forward_slice(&s); break;
        case MLP_OP_FORWARD: forward(&s); break;
        case MLP_OP_LOSS: loss(&s); break;
        case MLP_OP_GRADIENTS: gradients(&s); break;
        case MLP_OP_BACKWARD_SLICE: backward_slice(&s); break;
        case MLP_OP_BACKWARD: backward(&s); break;
        case MLP_OP_COMPRESSED_GRADIENT: compressed_gradient(&s); break;
        }
    }
}
