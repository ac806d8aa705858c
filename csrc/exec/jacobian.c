/* d outputs / d inputs, with one row for each pair of an example and an output (a backward pass) or, where
 * those are fewer, an input (a pass of tangents). */
#include "row_blocks.h"

#include <string.h>

static bool goes_forward(const mlp_network *net) { return mlp_width(net, 0) < mlp_width(net, net->n_ops); }
static int rows_an_example(const mlp_network *net) {
    return mlp_width(net, goes_forward(net) ? 0 : net->n_ops);
}

static mlp_matrix take(const mlp_pass *p, char **memory, int columns) {
    const mlp_matrix taken = {*memory, mlp_padded(columns, p->kernels->item)};
    *memory += taken.stride * p->rows * p->kernels->item;
    return taken;
}

/* The forward pass has one row for each example. This gives each row of the block its example's, in place. */
static void repeat_examples(const mlp_pass *p, mlp_matrix matrix) {
    const int each = rows_an_example(p->net), before = (int)(p->batch.first % each);
    for (int i = p->rows - 1; i > (before + i) / each; i--)
        memcpy(mlp_window(p, matrix, i, 0).data, mlp_window(p, matrix, (before + i) / each, 0).data,
               (size_t)(matrix.stride * p->kernels->item));
}

/* Each row of `derivatives` is a row of its example's Jacobian, or a column. */
static void write_in_user_units(const mlp_pass *p, void *out, mlp_matrix derivatives) {
    const mlp_network *net = p->net;
    const int inputs = mlp_width(net, 0), outputs = mlp_width(net, net->n_ops), each = rows_an_example(net);
    const double *input_scale = net->input_scaling.scale, *target_scale = net->target_scaling.scale;
    const bool columns = goes_forward(net), wide = input_scale || target_scale;
    for (int i = 0; i < p->rows; i++) {
        const int64_t example = (p->batch.first + i) / each, own = (p->batch.first + i) % each;
        const int64_t start = example * inputs * outputs + own * (columns ? 1 : inputs);
        const mlp_strided to = {wide ? (double *)out + start : mlp_advance(p, out, start),
                                columns ? inputs : 1, wide};
        const double factor =
            columns ? (input_scale ? input_scale[own] : 1) : (target_scale ? 1 / target_scale[own] : 1);
        p->kernels->write_row(to, mlp_window(p, derivatives, i, 0).data, columns ? outputs : inputs, factor,
                              columns ? target_scale : input_scale, columns);
    }
}

static int jacobian_block(const mlp_row_blocks *blocks, mlp_pass *p, char *memory) {
    const mlp_network *net = p->net;
    const int last = net->n_ops, inputs = mlp_width(net, 0), outputs = mlp_width(net, last);
    for (int t = 0; t <= last; t++) {
        p->tensors[t].value = take(p, &memory, mlp_width(net, t));
        p->tensors[t].gradient = take(p, &memory, mlp_width(net, t));
    }
    const mlp_tensor x = p->tensors[0], logits = p->tensors[last];
    const int rows = p->rows, each = rows_an_example(net);
    const int64_t first_example = p->batch.first / each;
    p->rows = (int)((p->batch.first + rows - 1) / each - first_example) + 1;
    p->kernels->gather(x.value, blocks->x, &net->input_scaling, (mlp_rows){NULL, first_example, p->rows},
                       (mlp_range){0, inputs});

    /* The derivative of a network that ends in a bare product does not depend on that product's value. */
    const bool ends_linear = net->output == MLP_IDENTITY_OUT && net->ops[last - 1].kind == MLP_DENSE;
    const int needed = last - ends_linear;
    mlp_forward(p, needed);
    p->position = last;
    p->rows = rows;
    for (int t = 0; t <= needed; t++) {
        repeat_examples(p, p->tensors[t].value);
        if (t > 0) repeat_examples(p, p->tensors[t].gradient);
    }
    const int bad = p->kernels->find_bad_row(p->tensors[needed].value, p->rows, mlp_width(net, needed));
    if (bad >= 0) return bad;
    const bool forward = goes_forward(net);
    if (!ends_linear) p->kernels->outputs(logits.value, logits.value, p->rows, outputs, net->output, false);
    p->kernels->unit_rows(forward ? x.gradient : logits.gradient, p->rows, each, p->batch.first);
    if (forward) mlp_tangents(p);
    if (!ends_linear)
        p->kernels->output_derivatives(logits.gradient, logits.value, p->rows, outputs, net->output);
    if (!forward) mlp_backward(p);

    const mlp_matrix result = forward ? logits.gradient : x.gradient;
    write_in_user_units(p, blocks->request->out, result);
    return p->kernels->find_bad_row(result, p->rows, forward ? outputs : inputs);
}

mlp_status mlp_jacobian(const mlp_request *request, int64_t *bad_row, const mlp_network *net,
                        const mlp_input_matrix *x) {
    const int item = mlp_kernels_for(net->isa, net->type)->item, each = rows_an_example(net);
    ptrdiff_t width = 0;
    for (int t = 0; t <= net->n_ops; t++) width += 2 * mlp_padded(mlp_width(net, t), item);
    mlp_row_blocks blocks = {.net = net,
                             .x = x,
                             .request = request,
                             .run = jacobian_block,
                             .begin = request->begin * each,
                             .end = request->end * each,
                             .row_bytes = (size_t)width * (size_t)item};
    const mlp_status status = mlp_run_row_blocks(bad_row, &blocks);
    if (status == MLP_NOT_FINITE) *bad_row /= each;
    return status;
}
