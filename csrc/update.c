/* The end of a step: each task applies the batch's gradient to its own parameters. */
#include "site.h"

#include <string.h>

/* The epilogue that applies a gradient to the parameters from `start` on. */
static mlp_epilogue updating(const mlp_site *s, const mlp_update *update, ptrdiff_t start, double *squares) {
    const mlp_optimizer *o = &s->call->optimizer;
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

static void update_weights(const mlp_site *s, double *squares) {
    if (is_sliced(s) && !has_slice(s)) return;
    const mlp_slice slice = own_weights(s);
    const mlp_epilogue e =
        updating(s, &s->round->weight_update, s->layer->weights + mlp_slice_start(slice), squares);
    if (s->stage->weight_copies) {
        const mlp_block block = gradient_block(s, slice);
        s->c->kernels->finish(&e, &block);
    } else {
        const mlp_matrix inputs = is_sliced(s) ? own(s, s->stage->inputs) : own_inputs(s);
        mlp_weight_gradient(s->c, &e, slice, inputs, own(s, is_sliced(s) ? s->stage->sums : s->stage->dz),
                            s->round->rows.count);
    }
}

static void update_biases(const mlp_site *s) {
    const mlp_epilogue e = updating(s, &s->round->bias_update, s->layer->biases, NULL);
    s->c->kernels->finish(
        &e,
        &(mlp_block){{bias_copy(s, 0), 0}, 0, 0, 1, s->layer->outputs, s->trainer->n_tasks, region_gap(s)});
}

/* The task's share of the weights, as a run of elements. It is empty unless they are mailed. */
static ptrdiff_t own_run(ptrdiff_t *start, const mlp_site *s) {
    *start = 0;
    if (!mails_weights(s)) return 0;
    const mlp_slice share = own_share(s);
    *start = mlp_slice_start(share);
    return mlp_stored_rows(share) * s->layer->stride;
}

static void fetch_gradients(const mlp_site *s) {
    if (is_sliced(s) && has_slice(s) && s->l == 0)
        fetch_now(s, own(s, s->stage->sums).data, s->round->rows.count * s->stage->sums.stride);
    ptrdiff_t start;
    const ptrdiff_t length = own_run(&start, s);
    for (int task = 0; task < s->trainer->n_tasks; task++) {
        if (task != s->task && length) fetch_now(s, mlp_advance(s->c, weight_copy(s, task), start), length);
        if (task != s->task && owns_biases(s)) fetch_now(s, bias_copy(s, task), s->layer->outputs);
    }
}

static void mail(const mlp_site *s) {
    const mlp_slice layer = mlp_whole(s->c, s->layer);
    const size_t item = (size_t)s->c->kernels->item;
    ptrdiff_t start;
    const size_t bytes = (size_t)own_run(&start, s) * item;
    for (int task = 0; task < s->trainer->n_tasks; task++) {
        if (bytes)
            memcpy(mlp_advance(s->c, weight_copy(s, task), start), mlp_advance(s->c, layer.weights, start),
                   bytes);
        if (owns_biases(s)) memcpy(bias_copy(s, task), layer.biases, (size_t)s->layer->outputs * item);
    }
}

void mlp_mail_parameters(mlp_call *call, int task) {
    mlp_site s = mlp_site_of(call, task);
    for (int l = 0; l < s.c->net->n_layers; l++) {
        move_to_layer(&s, l);
        mail(&s);
    }
}

void mlp_run_update(mlp_call *call, int task) {
    mlp_site s = mlp_site_of(call, task);
    double squares = 0;
    for (int l = 0; s.trainer->n_tasks > 1 && l < s.c->net->n_layers; l++) {
        move_to_layer(&s, l);
        fetch_gradients(&s);
    }
    /* The first layer goes last, since the next step starts with it. */
    for (int l = s.c->net->n_layers - 1; l >= 0; l--) {
        move_to_layer(&s, l);
        update_weights(&s, &squares);
        if (owns_biases(&s)) update_biases(&s);
        if (s.trainer->mails_parameters) mail(&s);
    }
    report_loss(&s, squares * s.round->squares_factor);
}
