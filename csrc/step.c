#include "step.h"

#include <math.h>
#include <string.h>

/* One task's view of one layer. */
typedef struct {
    const mlp_step *step;
    const mlp_trainer *trainer;
    mlp_task_state *state;
    const mlp_context *c;
    int task, l;
    const mlp_layer *layer;
    const mlp_stage *stage;
    mlp_matrix inputs;
    int first, rows; /* the task's own rows of the round */
} site;

static site site_of(const mlp_step *step, int task, int l) {
    mlp_trainer *t = step->trainer;
    const mlp_range own = mlp_share(step->rows.count, 1, task, t->n_tasks);
    return (site){.step = step,
                  .trainer = t,
                  .state = &t->tasks[task],
                  .c = &t->tasks[task].context,
                  .task = task,
                  .l = l,
                  .layer = &t->net->layers[l],
                  .stage = &t->stages[l],
                  .inputs = l ? t->stages[l - 1].a : t->x,
                  .first = own.begin,
                  .rows = mlp_length(own)};
}

static mlp_matrix own(const site *s, mlp_matrix matrix) { return mlp_window(s->c, matrix, s->first, 0); }
static mlp_rows own_examples(const site *s) { return (mlp_rows){s->step->rows.list + s->first, 0, s->rows}; }

/* ---- Slices. A grid may have fewer cells than there are tasks. ---- */

static int input_part(const site *s) { return s->task % s->stage->grid.input_parts; }
static int output_part(const site *s) { return s->task / s->stage->grid.input_parts; }
static bool has_slice(const site *s) { return output_part(s) < s->stage->grid.output_parts; }

static mlp_slice own_slice(const site *s) {
    const mlp_grid grid = s->stage->grid;
    return (mlp_slice){s->layer, mlp_share(s->layer->inputs, MLP_GRANULE, input_part(s), grid.input_parts),
                       mlp_share(s->layer->outputs, MLP_GRANULE, output_part(s), grid.output_parts)};
}

static mlp_epilogue storing_partial_sums(const site *s, ptrdiff_t stride, int part, int column) {
    const mlp_matrix all = {s->trainer->partial_sums, stride};
    return (mlp_epilogue){.kind = MLP_STORE,
                          .out = mlp_window(s->c, all, (ptrdiff_t)part * s->trainer->round_rows, column)};
}

static void finish_partial_sums(const site *s, const mlp_epilogue *e, int columns, int parts) {
    const mlp_matrix sums = own(s, (mlp_matrix){s->trainer->partial_sums, e->out.stride});
    s->c->kernels->finish(
        e, &(mlp_block){sums, 0, 0, s->rows, columns, parts, s->trainer->round_rows * sums.stride});
}

/* ---- Forward ---- */

static void gather(const site *s) {
    mlp_range rows = {s->first, s->first + s->rows}, columns = {0, s->layer->inputs};
    if (mlp_is_sliced(s->stage->grid)) {
        if (!has_slice(s)) return;
        rows = mlp_share(s->step->rows.count, 1, output_part(s), s->stage->grid.output_parts);
        columns = own_slice(s).inputs;
    }
    s->c->kernels->gather(mlp_window(s->c, s->inputs, rows.begin, 0), s->step->lesson->x,
                          &s->c->net->input_scaling,
                          (mlp_rows){s->step->rows.list + rows.begin, 0, mlp_length(rows)}, columns);
}

static void forward(const site *s) {
    mlp_epilogue e = mlp_activating(s->c, s->layer, 0, own(s, s->stage->a), own(s, s->stage->dz).data,
                                    s->step->lesson->dropout);
    e.dropout_key =
        mlp_hash(s->step->dropout_key + (uint64_t)s->l) + (uint64_t)(s->step->rows_before + s->first);
    if (mlp_is_sliced(s->stage->grid))
        finish_partial_sums(s, &e, s->layer->outputs, s->stage->grid.input_parts);
    else if (s->l == 0 && s->trainer->compressed)
        mlp_forward_compressed(s->c, &e, s->step->lesson->x, own_examples(s));
    else
        mlp_forward(s->c, &e, mlp_whole(s->layer), own(s, s->inputs), s->rows);
}

static void forward_slice(const site *s) {
    if (!has_slice(s)) return;
    const mlp_slice slice = own_slice(s);
    const mlp_epilogue e = storing_partial_sums(s, s->stage->a.stride, input_part(s), slice.outputs.begin);
    mlp_forward(s->c, &e, slice, s->inputs, s->step->rows.count);
}

static void loss(const site *s) {
    const mlp_lesson *lesson = s->step->lesson;
    const mlp_kernels *kernels = s->c->kernels;
    const mlp_matrix z = own(s, s->stage->a), targets = own(s, s->trainer->targets);
    const mlp_rows examples = own_examples(s);
    const int outputs = s->layer->outputs;
    double *factors = lesson->row_weights ? s->trainer->factors + s->first : NULL;
    for (int i = 0; factors && i < s->rows; i++)
        factors[i] = lesson->row_weights[examples.list[i]] * s->step->factor;
    kernels->targets(targets, s->state->loss_parameters, lesson->objective, &s->c->net->target_scaling,
                     examples, outputs);
    const double sum = kernels->loss(own(s, s->stage->dz), NULL, z, targets, s->state->loss_parameters,
                                     lesson->objective, factors, s->step->factor, s->rows, outputs);
    s->state->loss = kernels->find_bad_row(z, s->rows, outputs) < 0 ? sum : NAN;
}

/* ---- Backward ---- */

static void backward(const site *s) {
    const mlp_stage *below = s->stage - 1;
    const mlp_epilogue e =
        mlp_differentiating(s->layer - 1, own(s, below->dz), own(s, below->a), s->step->lesson->dropout);
    if (mlp_is_sliced(s->stage->grid))
        finish_partial_sums(s, &e, s->layer->inputs, s->stage->grid.output_parts);
    else
        mlp_backward(s->c, &e, mlp_whole(s->layer), own(s, s->stage->dz), s->rows);
}

static void backward_slice(const site *s) {
    if (!has_slice(s)) return;
    const mlp_slice slice = own_slice(s);
    const mlp_epilogue e = storing_partial_sums(s, s->inputs.stride, output_part(s), slice.inputs.begin);
    mlp_backward(s->c, &e, slice, s->stage->dz, s->step->rows.count);
}

/* Adds the task's rows to its own copy of the layer's gradient. */
static void gradients(const site *s) {
    const mlp_stage *stage = s->stage;
    const mlp_matrix dz = own(s, stage->dz);
    mlp_epilogue e = {.kind = s->step->rows_before ? MLP_ADD : MLP_STORE};
    e.out = (mlp_matrix){mlp_advance(s->c, stage->bias_gradients, s->task * stage->bias_gap), 0};
    s->c->kernels->sum_rows(&e, dz, s->rows, s->layer->outputs);
    if (!stage->weight_copies || (s->l == 0 && s->trainer->compressed)) return;
    e.out = (mlp_matrix){mlp_advance(s->c, stage->weight_gradients, s->task * stage->weight_gap),
                         s->layer->stride};
    mlp_weight_gradient(s->c, &e, mlp_whole(s->layer), own(s, s->inputs), dz, s->rows);
}

/* The part of an unsliced layer that a task updates. */
static mlp_slice own_share(const site *s) {
    mlp_slice slice = mlp_whole(s->layer);
    slice.inputs =
        mlp_share(s->layer->inputs, s->layer->output_major ? MLP_GRANULE : 1, s->task, s->trainer->n_tasks);
    return slice;
}

static mlp_block gradient_block(const site *s, mlp_slice slice) {
    const int inputs = mlp_length(slice.inputs), outputs = mlp_length(slice.outputs);
    return (mlp_block){
        .values = {mlp_advance(s->c, s->stage->weight_gradients, mlp_slice_start(slice)), s->layer->stride},
        .rows = s->layer->output_major ? outputs : inputs,
        .columns = s->layer->output_major ? inputs : outputs,
        .copies = s->stage->weight_copies,
        .gap = s->stage->weight_gap};
}

static void compressed_gradient(const site *s) {
    const mlp_slice share = own_share(s);
    const mlp_block block = gradient_block(s, share);
    for (int i = 0; !s->step->rows_before && i < block.rows; i++)
        memset(mlp_window(s->c, block.values, i, 0).data, 0,
               (size_t)block.columns * (size_t)s->c->kernels->item);
    s->c->kernels->csr_gradient(s->stage->weight_gradients, s->step->lesson->x, &s->c->net->input_scaling,
                                s->step->rows, s->layer, s->stage->dz, share.inputs);
}

void mlp_run_instructions(void *context, int task) {
    const mlp_step *step = context;
    for (int i = step->instructions.begin; i < step->instructions.end; i++) {
        const mlp_instruction instruction = step->trainer->program[i];
        const site s = site_of(step, task, instruction.layer);
        switch (instruction.operation) {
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

/* ---- Update ---- */

/* The epilogue that applies a gradient to the parameters from `start` on. */
static mlp_epilogue updating(const site *s, const mlp_update *update, ptrdiff_t start, double *squares) {
    const mlp_optimizer *o = s->step->optimizer;
    mlp_epilogue e = {.out = {mlp_advance(s->c, s->c->net->parameters, start), s->layer->stride},
                      .first = mlp_advance(s->c, o->first, start),
                      .second = mlp_advance(s->c, o->second, start),
                      .update = update,
                      .squares = o->penalty > 0 ? squares : NULL};
    const bool plain = !e.first && !e.squares && update->decay == 0 && update->keep == 1;
    e.kind = o->rule == MLP_STORE_GRADIENT ? MLP_STORE
             : o->rule == MLP_ADAM         ? MLP_ADAM_STEP
             : plain                       ? MLP_DESCEND
                                           : MLP_SGD_STEP;
    if (e.kind == MLP_STORE) e.out.data = e.first;
    return e;
}

static void update_weights(const site *s) {
    const bool sliced = mlp_is_sliced(s->stage->grid);
    if (sliced && !has_slice(s)) return;
    const mlp_slice slice = sliced ? own_slice(s) : own_share(s);
    const mlp_epilogue e =
        updating(s, &s->step->weight_update, s->layer->weights + mlp_slice_start(slice), &s->state->squares);
    if (s->stage->weight_copies) {
        const mlp_block block = gradient_block(s, slice);
        s->c->kernels->finish(&e, &block);
    } else {
        mlp_weight_gradient(s->c, &e, slice, s->inputs, s->stage->dz, s->step->rows.count);
    }
}

static void update_biases(const site *s) {
    const mlp_epilogue e = updating(s, &s->step->bias_update, s->layer->biases, NULL);
    s->c->kernels->finish(&e, &(mlp_block){{s->stage->bias_gradients, 0},
                                           0,
                                           0,
                                           1,
                                           s->layer->outputs,
                                           s->trainer->n_tasks,
                                           s->stage->bias_gap});
}

void mlp_run_update(void *context, int task) {
    const mlp_step *step = context;
    step->trainer->tasks[task].squares = 0;
    /* The first layer goes last, since the next step starts with it. */
    for (int l = step->trainer->net->n_layers - 1; l >= 0; l--) {
        const site s = site_of(step, task, l);
        update_weights(&s);
        if (l % step->trainer->n_tasks == task) update_biases(&s);
    }
}
