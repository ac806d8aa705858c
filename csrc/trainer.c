#include "trainer.h"

#include <stdlib.h>

static void emit(mlp_trainer *t, mlp_operation operation, int layer, bool waits) {
    t->program[t->n_instructions++] = (mlp_instruction){operation, layer, waits};
}

static void write_program(mlp_trainer *t) {
    const int n_layers = t->net->n_layers;
    if (!t->compressed) emit(t, MLP_OP_GATHER, 0, false);
    for (int l = 0; l < n_layers; l++) {
        const mlp_grid grid = t->stages[l].grid;
        if (mlp_is_sliced(grid)) {
            /* A first layer sliced only by inputs reads just what its own task gathered. */
            emit(t, MLP_OP_FORWARD_SLICE, l, l > 0 || grid.output_parts > 1);
            emit(t, MLP_OP_FORWARD, l, true);
        } else {
            emit(t, MLP_OP_FORWARD, l, false);
        }
    }
    emit(t, MLP_OP_LOSS, n_layers - 1, false);
    for (int l = n_layers - 1; l >= 0; l--) {
        const bool sliced = mlp_is_sliced(t->stages[l].grid);
        if (l > 0 && !sliced) emit(t, MLP_OP_BACKWARD, l, false);
        emit(t, MLP_OP_GRADIENTS, l, false);
        if (l > 0 && sliced) {
            emit(t, MLP_OP_BACKWARD_SLICE, l, true);
            emit(t, MLP_OP_BACKWARD, l, true);
        }
    }
    if (t->compressed) emit(t, MLP_OP_COMPRESSED_GRADIENT, 0, true);
}

/* Hands out pieces of one allocation. With no base it only adds up their sizes. */
typedef struct {
    char *base;
    size_t used, item;
} arena;

static void *take_bytes(arena *from, size_t bytes) {
    void *piece = from->base ? from->base + from->used : NULL;
    from->used += (bytes + 127) / 128 * 128;
    return piece;
}

static void *take(arena *from, ptrdiff_t elements) { return take_bytes(from, (size_t)elements * from->item); }

static mlp_matrix take_rows(arena *from, int rows, int columns) {
    const ptrdiff_t stride = mlp_padded(columns, (int)from->item);
    return (mlp_matrix){take(from, rows * stride), stride};
}

static mlp_stage stage_for(arena *from, const mlp_trainer *t, int l, mlp_grid grid) {
    const mlp_layer *layer = &t->net->layers[l];
    const bool direct = mlp_is_sliced(grid) || (t->n_tasks == 1 && t->batch <= t->round_rows);
    mlp_stage stage = {.grid = grid,
                       .weight_copies = l == 0 && t->compressed ? 1
                                        : direct                ? 0
                                                                : t->n_tasks,
                       .weight_gap = layer->biases - layer->weights,
                       .bias_gap = mlp_padded(layer->outputs, (int)from->item)};
    stage.a = take_rows(from, t->round_rows, layer->outputs);
    stage.dz = take_rows(from, t->round_rows, layer->outputs);
    stage.weight_gradients = take(from, stage.weight_copies * stage.weight_gap);
    stage.bias_gradients = take(from, t->n_tasks * stage.bias_gap);
    if (mlp_is_sliced(grid)) stage.parts = take(from, stage.a.stride * t->round_rows * grid.input_parts);
    return stage;
}

static void lay_out(arena *from, mlp_trainer *t, const mlp_grid *grids) {
    const mlp_network *net = t->net;
    const int rows = t->round_rows, outputs = net->layers[net->n_layers - 1].outputs, item = (int)from->item;
    t->tasks = take_bytes(from, sizeof *t->tasks * (size_t)t->n_tasks);
    t->stages = take_bytes(from, sizeof *t->stages * (size_t)net->n_layers);
    t->program = take_bytes(from, sizeof *t->program * (5 * (size_t)net->n_layers + 3));
    t->factors = take_bytes(from, sizeof *t->factors * (size_t)rows);
    t->x = take_rows(from, t->compressed ? 0 : rows, net->layers[0].inputs);
    t->targets = take_rows(from, rows, outputs);
    ptrdiff_t partial_width = 0;
    for (int l = 0; l < net->n_layers; l++) {
        const mlp_stage stage = stage_for(from, t, l, grids[l]);
        if (from->base) t->stages[l] = stage;
        const ptrdiff_t width = grids[l].output_parts * mlp_padded(net->layers[l].inputs, item);
        if (l > 0 && mlp_is_sliced(grids[l]) && width > partial_width) partial_width = width;
    }
    t->backward_parts = take(from, rows * partial_width);
    for (int task = 0; task < t->n_tasks; task++) {
        mlp_task_state state = {.context = {net, mlp_kernels_for(net->isa, net->type), NULL,
                                            from->base ? &t->tasks[task].wishes : NULL}};
        state.wish_room = take_bytes(from, 2 * sizeof(mlp_span) * (size_t)rows);
        state.context.scratch = take_bytes(from, mlp_network_scratch(net, rows));
        state.loss_parameters = take_rows(from, 1, outputs).data;
        if (from->base) t->tasks[task] = state;
    }
}

mlp_trainer *mlp_trainer_new(const mlp_network *net, const mlp_table *x, int64_t batch) {
    mlp_trainer *t = calloc(1, sizeof *t);
    mlp_grid *grids = calloc((size_t)net->n_layers, sizeof *grids);
    if (t && grids) {
        *t = (mlp_trainer){.net = net, .batch = batch, .compressed = mlp_stays_compressed(net, x)};
        t->n_tasks = mlp_plan(grids, net, batch, t->compressed);
        bool any_sliced = false;
        for (int l = 0; l < net->n_layers; l++) any_sliced |= mlp_is_sliced(grids[l]);
        const int64_t rounds = any_sliced ? 1 : (batch - 1) / (t->n_tasks * MLP_CHUNK_ROWS) + 1;
        t->round_rows = (int)((batch - 1) / rounds + 1);
        t->mails_parameters = t->n_tasks > 1 && rounds == 1;

        arena sizes = {.item = (size_t)mlp_kernels_for(net->isa, net->type)->item};
        lay_out(&sizes, t, grids);
        t->memory = calloc(1, sizes.used + 128);
        if (t->memory) {
            lay_out(&(arena){(char *)t->memory + (-(uintptr_t)t->memory & 127), 0, sizes.item}, t, grids);
            write_program(t);
        }
    }
    free(grids);
    if (t && t->memory) return t;
    free(t);
    return NULL;
}

void mlp_trainer_free(mlp_trainer *t) {
    if (t) free(t->memory);
    free(t);
}

double mlp_trainer_take_loss(mlp_trainer *t) {
    double loss = 0;
    for (int task = 0; task < t->n_tasks; task++) {
        loss += t->tasks[task].loss;
        t->tasks[task].loss = 0;
    }
    return loss;
}

int mlp_trainer_tasks(const mlp_trainer *t) { return t->n_tasks; }

void mlp_trainer_slices(int parts[2], const mlp_trainer *t, int layer) {
    parts[0] = t->stages[layer].grid.input_parts;
    parts[1] = t->stages[layer].grid.output_parts;
}
