/* One round of training, as a task sees it: gather, forward, loss, backward. */
#include "site.h"

#include <math.h>
#include <string.h>

static mlp_rows rows_of(const mlp_site *s, mlp_rows all, int task) {
    const mlp_range range = mlp_share(all.count, 1, task, s->trainer->n_tasks);
    return (mlp_rows){all.list + range.begin, 0, mlp_length(range)};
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
        if (mails_weights(&s)) fetch_now(&s, weight_copy(&s, s.task), s.layer->biases - s.layer->weights);
        fetch_now(&s, bias_copy(&s, s.task), s.layer->outputs);
    }
}

/* ---- Between the task's own rows and the slices ---- */

/* Copies some columns of the task's rows to their place in another task's matrix of all rows. */
static void send(const mlp_site *s, mlp_matrix to, int task, mlp_matrix rows, mlp_range columns) {
    const mlp_epilogue e = {.kind = MLP_STORE, .out = mlp_window(s->c, of_task(s, to, task), s->first, 0)};
    s->c->kernels->finish(
        &e, &(mlp_block){mlp_window(s->c, rows, 0, columns.begin), 0, 0, s->rows, mlp_length(columns), 1, 0});
}

/* Finishes some columns of the task's rows from the sums of `count` slices, every `step`-th from `task` on.
 */
static void add_up(const mlp_site *s, const mlp_epilogue *e, mlp_range columns, mlp_matrix sums, int task,
                   int step, int count) {
    for (int other = task; other < task + step * count; other += step)
        if (other != s->task)
            fetch_now(s, mlp_window(s->c, of_task(s, sums, other), s->first, 0).data, s->rows * sums.stride);
    s->c->kernels->finish(e, &(mlp_block){mlp_window(s->c, of_task(s, sums, task), s->first, 0), 0,
                                          columns.begin, s->rows, mlp_length(columns), count,
                                          step * region_gap(s)});
}

/* ---- Forward ---- */

static void wish_for_rows(const mlp_site *s, const mlp_table *x, mlp_rows rows, mlp_range columns) {
    for (int i = 0; mlp_has_contiguous_rows(x) && i < rows.count; i++)
        mlp_wish(s->c, x->data + rows.list[i] * x->row_stride + (ptrdiff_t)columns.begin * x->item,
                 (ptrdiff_t)mlp_length(columns) * x->item);
}

/* Shuffled rows defeat the hardware's prefetcher, so the next round's are fetched during this one. */
static void gather(const mlp_site *s) {
    const mlp_table *x = s->call->lesson.x;
    const mlp_scaling *scaling = &s->c->net->input_scaling;
    const mlp_rows next = rows_of(s, s->round->next_rows, s->task);
    mlp_span *room = mlp_of_task(s->trainer, s->trainer->wish_room, s->task);
    s->state->wishes = (mlp_wishes){.next = room, .end = room};
    if (!is_sliced(s)) {
        s->c->kernels->gather(own_inputs(s), x, scaling, rows_of(s, s->round->rows, s->task),
                              (mlp_range){0, x->columns});
        wish_for_rows(s, x, next, (mlp_range){0, x->columns});
    } else if (has_slice(s)) {
        const mlp_range columns = slice_of(s, s->task).inputs;
        s->c->kernels->gather(own(s, s->stage->inputs), x, scaling, s->round->rows, columns);
        wish_for_rows(s, x, s->round->next_rows, columns);
    }
    const mlp_objective *objective = s->call->lesson.objective;
    for (int i = 0; objective->labels && i < next.count; i++)
        __builtin_prefetch(objective->labels + next.list[i]);
    if (!objective->labels)
        wish_for_rows(s, &objective->targets, next, (mlp_range){0, objective->targets.columns});
}

static void send_inputs(const mlp_site *s) {
    for (int task = 0; task < slice_count(s); task++)
        send(s, s->stage->inputs, task, own_inputs(s), slice_of(s, task).inputs);
}

static void forward_slice(const mlp_site *s) {
    if (!has_slice(s)) return;
    const mlp_matrix inputs = own(s, s->stage->inputs);
    if (s->l > 0) fetch_now(s, inputs.data, s->round->rows.count * inputs.stride);
    const mlp_epilogue e = {.kind = MLP_STORE, .out = own(s, s->stage->sums)};
    mlp_forward(s->c, &e, slice_of(s, s->task), inputs, s->round->rows.count);
}

static void forward(const mlp_site *s) {
    if (s->l == 0) fetch_mail(*s);
    const mlp_slice layer = whole_layer(s);
    mlp_epilogue e =
        mlp_activating(s->c, layer, own(s, s->stage->a), own(s, s->stage->dz).data, s->call->lesson.dropout);
    e.dropout_key =
        mlp_hash(s->round->dropout_key + (uint64_t)s->l) + (uint64_t)(s->round->rows_before + s->first);
    if (is_sliced(s)) {
        const int parts = s->stage->grid.input_parts;
        for (int task = 0; task < slice_count(s); task += parts)
            add_up(s, &e, slice_of(s, task).outputs, s->stage->sums, task, 1, parts);
    } else if (is_compressed(s)) {
        mlp_forward_compressed(s->c, &e, s->call->lesson.x, rows_of(s, s->round->rows, s->task));
    } else {
        mlp_forward(s->c, &e, layer, own_inputs(s), s->rows);
    }
}

static void loss(const mlp_site *s) {
    const mlp_lesson *lesson = &s->call->lesson;
    const mlp_kernels *kernels = s->c->kernels;
    const mlp_matrix z = own(s, s->stage->a), targets = own(s, s->trainer->targets);
    const mlp_rows examples = rows_of(s, s->round->rows, s->task);
    const int outputs = s->layer->outputs;
    void *parameters = mlp_of_task(s->trainer, s->trainer->loss_parameters, s->task);
    double *factors = lesson->row_weights ? mlp_of_task(s->trainer, s->trainer->factors, s->task) : NULL;
    for (int i = 0; factors && i < s->rows; i++)
        factors[i] = lesson->row_weights[examples.list[i]] * s->round->factor;
    kernels->targets(targets, parameters, lesson->objective, &s->c->net->target_scaling, examples, outputs);
    const double sum = kernels->loss(own(s, s->stage->dz), NULL, z, targets, parameters, lesson->objective,
                                     factors, s->round->factor, s->rows, outputs);
    report_loss(s, kernels->find_bad_row(z, s->rows, outputs) < 0 ? sum * s->round->loss_factor : NAN);
}

/* ---- Backward ---- */

/* Adds the task's rows to its own copy of the layer's gradient, or hands their dz to the slices. */
static void gradients(const mlp_site *s) {
    const mlp_matrix dz = own(s, s->stage->dz);
    mlp_epilogue e = {.kind = s->round->rows_before ? MLP_ADD : MLP_STORE, .out = {bias_copy(s, s->task), 0}};
    s->c->kernels->sum_rows(&e, dz, s->rows, s->layer->outputs);
    for (int task = 0; is_sliced(s) && task < slice_count(s); task++)
        send(s, s->stage->sums, task, dz, slice_of(s, task).outputs);
    if (!s->stage->weight_copies || is_compressed(s)) return;
    e.out = (mlp_matrix){weight_copy(s, s->task), s->layer->stride};
    mlp_weight_gradient(s->c, &e, whole_layer(s), own_inputs(s), dz, s->rows);
}

static void backward_slice(const mlp_site *s) {
    if (!has_slice(s)) return;
    const mlp_matrix dz = own(s, s->stage->sums);
    fetch_now(s, dz.data, s->round->rows.count * dz.stride);
    const mlp_epilogue e = {.kind = MLP_STORE, .out = own(s, s->stage->backward_sums)};
    mlp_backward(s->c, &e, slice_of(s, s->task), dz, s->round->rows.count);
}

static void backward(const mlp_site *s) {
    const mlp_stage *below = s->stage - 1;
    const mlp_grid grid = s->stage->grid;
    const mlp_epilogue e =
        mlp_differentiating(s->layer - 1, own(s, below->dz), own(s, below->a), s->call->lesson.dropout);
    if (!is_sliced(s)) mlp_backward(s->c, &e, whole_layer(s), own(s, s->stage->dz), s->rows);
    for (int task = 0; is_sliced(s) && task < grid.input_parts; task++)
        add_up(s, &e, slice_of(s, task).inputs, s->stage->backward_sums, task, grid.input_parts,
               grid.output_parts);
}

static void compressed_gradient(const mlp_site *s) {
    const mlp_slice share = own_share(s);
    const mlp_block block = gradient_block(s, share);
    for (int i = 0; !s->round->rows_before && i < block.rows; i++)
        memset(mlp_window(s->c, block.values, i, 0).data, 0,
               (size_t)block.columns * (size_t)s->c->kernels->item);
    for (int task = 0; task < s->trainer->n_tasks; task++)
        s->c->kernels->csr_gradient(weight_copy(s, 0), s->call->lesson.x, &s->c->net->input_scaling,
                                    rows_of(s, s->round->rows, task), s->layer,
                                    of_task(s, s->stage->dz, task), share.inputs);
}

void mlp_run_instructions(mlp_call *call, int task, mlp_range instructions) {
    mlp_site s = mlp_site_of(call, task);
    for (int i = instructions.begin; i < instructions.end; i++) {
        move_to_layer(&s, s.trainer->program[i].layer);
        switch (s.trainer->program[i].operation) {
        case MLP_OP_GATHER: gather(&s); break;
        case MLP_OP_SEND_INPUTS: send_inputs(&s); break;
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
