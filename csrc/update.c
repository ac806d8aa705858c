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
    const mlp_slice slice = is_sliced(s) ? own_slice(s) : own_share(s);
    const mlp_epilogue e =
        updating(s, &s->round->weight_update, s->layer->weights + mlp_slice_start(slice), squares);
    if (s->stage->weight_copies) {
        const mlp_block block = gradient_block(s, slice);
        s->c->kernels->finish(&e, &block);
    } else {
        mlp_weight_gradient(s->c, &e, slice, s->inputs, is_sliced(s) ? own_part(s) : s->stage->dz,
                            s->round->rows.count);
    }
}

static bool owns_biases(const mlp_site *s) { return s->l % s->trainer->n_tasks == s->task; }

static void update_biases(const mlp_site *s) {
    const mlp_epilogue e = updating(s, &s->round->bias_update, s->layer->biases, NULL);
    s->c->kernels->finish(
        &e, &(mlp_block){
                {bias_copy(s, 0), 0}, 0, 0, 1, s->layer->outputs, s->trainer->n_tasks, s->stage->bias_gap});
}

/* The task's share of the weights, as `count` runs of `length` elements that lie a stored row apart. */
typedef struct {
    ptrdiff_t start, length;
    int count;
} runs;

static runs own_runs(const mlp_site *s) {
    const mlp_slice share = own_share(s);
    const int inputs = mlp_length(share.inputs);
    if (s->layer->output_major) return (runs){mlp_slice_start(share), inputs, s->layer->outputs};
    return (runs){mlp_slice_start(share), inputs * s->layer->stride, 1};
}

static void fetch_gradients(const mlp_site *s) {
    if (is_sliced(s) && has_slice(s) && s->l == 0 && s->stage->grid.output_parts == 1)
        fetch_now(s, own_part(s).data, s->round->rows.count * s->stage->a.stride);
    const runs r = own_runs(s);
    for (int task = 0; task < s->trainer->n_tasks; task++) {
        if (task == s->task) continue;
        if (owns_biases(s)) fetch_now(s, bias_copy(s, task), s->layer->outputs);
        for (int i = 0; mails_weights(s) && i < r.count; i++)
            fetch_now(s, mlp_advance(s->c, weight_copy(s, task), r.start + i * s->layer->stride), r.length);
    }
}

static void mail(const mlp_site *s) {
    const mlp_slice layer = mlp_whole(s->c, s->layer);
    const size_t item = (size_t)s->c->kernels->item;
    const runs r = own_runs(s);
    for (int task = 0; task < s->trainer->n_tasks; task++) {
        if (owns_biases(s)) memcpy(bias_copy(s, task), layer.biases, (size_t)s->layer->outputs * item);
        for (int i = 0; mails_weights(s) && i < r.count; i++) {
            const ptrdiff_t start = r.start + i * s->layer->stride;
            memcpy(mlp_advance(s->c, weight_copy(s, task), start), mlp_advance(s->c, layer.weights, start),
                   (size_t)r.length * item);
        }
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
    for (int l = s.c->net->n_layers - 1; s.trainer->n_tasks > 1 && l >= 0; l--) {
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
