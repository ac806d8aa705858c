/* Predicts and trains with the C layer alone, with no Python. See test_c_driver.py.
 *
 * Reads doubles: the settings, the sizes, the parameters, X and the targets. Writes doubles: the outputs, the
 * Jacobian, the loss of one epoch and the parameters after it. With the argument "quantized" it reads narrow
 * weights after the parameters, and writes the logits of X alone. With "bfloat16" it trains in that type. */
#include "../../csrc/mlp.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static mlp_network net;

static double next(void) {
    double value;
    if (fread(&value, sizeof value, 1, stdin) != 1) exit(1);
    return value;
}

static void put(double value) { fwrite(&value, sizeof value, 1, stdout); }
static int item(void) { return net.type == MLP_F32 ? 4 : 8; }

static void *zeros(size_t count) {
    const size_t bytes = (count / 8 + 1) * 64;
    return memset(aligned_alloc(64, bytes), 0, bytes);
}

static void read_element(void *array, ptrdiff_t i) {
    if (net.type == MLP_F32)
        ((float *)array)[i] = (float)next();
    else
        ((double *)array)[i] = next();
}

static void write_element(void *array, ptrdiff_t i) {
    put(net.type == MLP_F32 ? ((float *)array)[i] : ((double *)array)[i]);
}

static void for_each_parameter(void (*visit)(void *, ptrdiff_t)) {
    for (const mlp_op *l = net.ops; l < net.ops + net.n_ops; l++)
        for (int o = 0; o < l->outputs; o++)
            for (int i = 0; i < l->inputs; i++)
                visit(net.parameters, l->weights + (l->output_major ? o * l->stride + i : i * l->stride + o));
    for (const mlp_op *l = net.ops; l < net.ops + net.n_ops; l++)
        for (int o = 0; o < l->outputs; o++) visit(net.parameters, l->biases + o);
}

static void read_network(void) {
    net.type = next() == 4 ? MLP_F32 : MLP_F64;
    net.backend = MLP_FUSED;
    net.dot_products = true;
    net.threads = next();
    net.output = next();
    net.n_ops = next();
    net.ops = calloc(net.n_ops, sizeof *net.ops);
    for (mlp_op *l = net.ops; l < net.ops + net.n_ops; l++) {
        l->source = (int)(l - net.ops);
        l->inputs = next();
        l->outputs = next();
        l->activation = next();
        l->numbers[0] = next();
        l->numbers[1] = next();
        l->skip = -1;
    }
    mlp_lay_out(&net);
    net.parameters = zeros(net.length);
    for_each_parameter(read_element);
}

static const float *read_scales(int count) {
    float *scales = zeros(count);
    for (int i = 0; i < count; i++) scales[i] = (float)next();
    return scales;
}

static void read_narrow_weights(int op) {
    const int inputs = net.ops[op].inputs, outputs = net.ops[op].outputs;
    void *values = zeros(inputs * outputs);
    mlp_narrow_weights weights = {.precision = next(), .values = values};
    for (int i = 0; i < inputs * outputs; i++)
        if (weights.precision == MLP_INT8)
            ((int8_t *)values)[i] = (int8_t)next();
        else
            ((uint16_t *)values)[i] = (uint16_t)next();
    if (weights.precision == MLP_INT8) {
        weights.input_scales = read_scales(inputs);
        weights.output_scales = read_scales(outputs);
    }
    if (mlp_quantize(&net, op, weights) != MLP_OK) exit(4);
}

static mlp_input_matrix read_matrix(int rows, int columns) {
    void *data = zeros(rows * columns);
    for (int i = 0; i < rows * columns; i++) read_element(data, i);
    return (mlp_input_matrix){.data = data,
                              .type = net.type,
                              .item = item(),
                              .rows = rows,
                              .columns = columns,
                              .row_stride = columns * item(),
                              .column_stride = item()};
}

static void predict(mlp_output_kind kind, const mlp_input_matrix *x, int rows, int width) {
    const mlp_request request = {.kind = kind, .end = rows, .out = zeros(rows * width)};
    int64_t bad_row;
    if (mlp_predict(&request, &bad_row, &net, x) != MLP_OK) exit(2);
    for (int i = 0; i < rows * width; i++) write_element(request.out, i);
}

static void train(const mlp_input_matrix *x, mlp_input_matrix targets, bool bfloat16) {
    const int batch = next();
    const double rate = next(), parameter = next();
    mlp_objective objective = {.loss = next(), .cap = 1e300, .targets = targets};
    mlp_optimizer optimizer = {.kind = next(), .first = zeros(net.length), .second = zeros(net.length)};
    optimizer.beta1 = next();
    optimizer.beta2 = next();
    optimizer.epsilon = next();

    int64_t *order = zeros(x->rows);
    double *rates = zeros(x->rows), *parameters = zeros(targets.columns);
    for (int i = 0; i < x->rows; i++) order[i] = i, rates[i] = rate;
    for (int j = 0; j < targets.columns; j++) parameters[j] = parameter;
    objective.parameters = parameters;
    const double scale = net.output == MLP_SOFTMAX_OUT ? 1 : 1. / targets.columns;
    const mlp_dataset data = {.x = *x, .objective = objective, .loss_scale = scale, .gradient_scale = scale};
    const mlp_steps steps = {.order = order, .count = x->rows, .rates = rates};
    mlp_workspace *workspace = mlp_workspace_new(&net, (mlp_job){.batch = batch, .moments = 2, .bfloat16 = bfloat16});
    if (!workspace || mlp_train(workspace, &optimizer, &data, &steps) != MLP_OK) exit(3);
    put(mlp_take_loss(workspace) / x->rows);
    for_each_parameter(write_element);
}

int main(int count, char **arguments) {
    const bool quantized = count > 1 && !strcmp(arguments[1], "quantized");
    read_network();
    for (int op = 0; quantized && op < net.n_ops; op++) read_narrow_weights(op);
    mlp_set_cores(net.threads);
    const int rows = next(), inputs = net.ops[0].inputs, outputs = net.ops[net.n_ops - 1].outputs;
    const mlp_input_matrix x = read_matrix(rows, inputs);
    predict(quantized ? MLP_LOGITS : MLP_OUTPUTS, &x, rows, outputs);
    if (quantized) return 0;
    predict(MLP_JACOBIAN, &x, 1, outputs * inputs);
    train(&x, read_matrix(rows, outputs), count > 1 && !strcmp(arguments[1], "bfloat16"));
}
