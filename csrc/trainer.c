#include "trainer.h"

#include <stdlib.h>

enum { PAGE = 4096 };

/* AddressSanitizer would not see one piece of an allocation run into the next, so it gets gaps to watch. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GAP = 4 * MLP_LINE };
#else
#define ASAN_POISON_MEMORY_REGION(place, bytes) ((void)(place))
enum { GAP = 0 };
#endif

static void emit(mlp_trainer *t, mlp_operation operation, int layer, bool waits) {
    t->program[t->n_instructions++] = (mlp_instruction){operation, layer, waits};
}

static void write_program(mlp_trainer *t) {
    const int n_layers = t->net->n_layers;
    if (!t->compressed) emit(t, MLP_OP_GATHER, 0, false);
    for (int l = 0; l < n_layers; l++) {
        const mlp_grid grid = t->stages[l].grid;
        if (mlp_is_sliced(grid)) {
            if (l > 0) emit(t, MLP_OP_SEND_INPUTS, l, false);
            emit(t, MLP_OP_FORWARD_SLICE, l, l > 0);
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
    const mlp_trainer *trainer;
} arena;

static void *take_bytes(arena *from, size_t bytes) {
    void *piece = from->base ? from->base + from->used : NULL;
    from->used += (bytes + MLP_LINE - 1) / MLP_LINE * MLP_LINE + GAP;
    for (int task = 0; piece && task < from->trainer->n_tasks; task++)
        ASAN_POISON_MEMORY_REGION(mlp_of_task(from->trainer, from->base + from->used - GAP, task), GAP);
    return piece;
}

static void *take(arena *from, ptrdiff_t elements) { return take_bytes(from, (size_t)elements * from->item); }

static mlp_matrix take_rows(arena *from, int rows, int columns) {
    const ptrdiff_t stride = mlp_padded(columns, (int)from->item);
    return (mlp_matrix){take(from, rows * stride), stride};
}

static void start_page(arena *from) { from->used = (from->used / PAGE + 2) * PAGE; }

static int widest_share(int columns, int parts) {
    return mlp_min(columns, mlp_ceil_div(mlp_ceil_div(columns, MLP_GRANULE), parts) * MLP_GRANULE);
}

/* What other tasks read and write comes first, and the task's private memory some pages later. */
static void lay_out_region(arena *from, mlp_trainer *t) {
    const mlp_network *net = t->net;
    const int own_rows = mlp_ceil_div(t->round_rows, t->n_tasks),
              outputs = net->layers[net->n_layers - 1].outputs;
    for (int l = 0; l < net->n_layers; l++) {
        const mlp_layer *layer = &net->layers[l];
        if (t->stages[l].weight_copies && !(l == 0 && t->compressed))
            t->stages[l].weight_gradient = take(from, layer->biases - layer->weights);
        t->stages[l].bias_gradient = take_rows(from, 1, layer->outputs).data;
    }
    for (int l = 0; l < net->n_layers; l++) {
        mlp_stage *stage = &t->stages[l];
        if (!mlp_is_sliced(stage->grid)) continue;
        const int inputs = widest_share(net->layers[l].inputs, stage->grid.input_parts);
        start_page(from);
        stage->sums =
            take_rows(from, t->round_rows, widest_share(net->layers[l].outputs, stage->grid.output_parts));
        start_page(from);
        stage->inputs = take_rows(from, t->round_rows, inputs);
        stage->backward_sums = take_rows(from, l ? t->round_rows : 0, inputs);
    }
    start_page(from);
    t->state = take_bytes(from, sizeof *t->state);
    t->wish_room = take_bytes(from, 2 * sizeof *t->wish_room * (size_t)t->round_rows);
    t->factors = take_bytes(from, sizeof *t->factors * (size_t)own_rows);
    t->loss_parameters = take_rows(from, 1, outputs).data;
    t->targets = take_rows(from, own_rows, outputs);
    t->x = take_rows(from, t->compressed || mlp_is_sliced(t->stages[0].grid) ? 0 : own_rows,
                     net->layers[0].inputs);
    for (int l = 0; l < net->n_layers; l++) {
        t->stages[l].a = take_rows(from, own_rows, net->layers[l].outputs);
        t->stages[l].dz = take_rows(from, own_rows, net->layers[l].outputs);
    }
    t->scratch = take_bytes(from, mlp_network_scratch(net, t->round_rows));
    start_page(from);
}

static bool allocate(mlp_trainer *t) {
    const mlp_kernels *kernels = mlp_kernels_for(t->net->isa, t->net->type);
    arena sizes = {.item = (size_t)kernels->item};
    lay_out_region(&sizes, t);
    t->region_bytes = sizes.used;
    const size_t shared_bytes = t->compressed ? (size_t)t->net->layers[0].biases * sizes.item : 0;
    t->memory = calloc(1, PAGE + t->region_bytes * (size_t)t->n_tasks + shared_bytes);
    if (!t->memory) return false;
    char *base = (char *)t->memory + (-(uintptr_t)t->memory & (PAGE - 1));
    lay_out_region(&(arena){base, 0, sizes.item, t}, t);
    if (t->compressed) t->stages[0].weight_gradient = mlp_of_task(t, base, t->n_tasks);
    for (int task = 0; task < t->n_tasks; task++) {
        mlp_task_state *state = mlp_of_task(t, t->state, task);
        state->context = (mlp_context){t->net, kernels, mlp_of_task(t, t->scratch, task), &state->wishes};
    }
    return true;
}

static void follow_plan(mlp_trainer *t, const mlp_grid *grids) {
    bool any_sliced = false;
    for (int l = 0; l < t->net->n_layers; l++) any_sliced |= mlp_is_sliced(grids[l]);
    const int64_t rounds = any_sliced ? 1 : (t->batch - 1) / (t->n_tasks * MLP_CHUNK_ROWS) + 1;
    t->round_rows = (int)((t->batch - 1) / rounds + 1);
    t->mails_parameters = t->n_tasks > 1 && rounds == 1;
    for (int l = 0; l < t->net->n_layers; l++) {
        const bool direct = mlp_is_sliced(grids[l]) || (t->n_tasks == 1 && rounds == 1),
                   shared = l == 0 && t->compressed;
        t->stages[l] = (mlp_stage){.grid = grids[l],
                                   .weight_copies = shared   ? 1
                                                    : direct ? 0
                                                             : t->n_tasks,
                                   .copied_before = t->copied_weights};
        if (!direct && !shared) t->copied_weights += t->net->layers[l].biases - t->net->layers[l].weights;
    }
    write_program(t);
}

mlp_trainer *mlp_trainer_new(const mlp_network *net, const mlp_table *x, int64_t batch, int moments) {
    const size_t layers = (size_t)net->n_layers;
    mlp_trainer *t = malloc(sizeof *t);
    if (!t) return NULL;
    *t = (mlp_trainer){.net = net,
                       .batch = batch,
                       .compressed = mlp_stays_compressed(net, x),
                       .program = calloc(6 * layers + 3, sizeof *t->program),
                       .stages = calloc(layers, sizeof *t->stages)};
    mlp_grid *grids = calloc(layers, sizeof *grids);
    const bool planned = t->program && t->stages && grids;
    if (planned) {
        t->n_tasks = mlp_plan(grids, net, (mlp_job){batch, moments, t->compressed});
        follow_plan(t, grids);
    }
    free(grids);
    if (planned && allocate(t)) return t;
    mlp_trainer_free(t);
    return NULL;
}

void mlp_trainer_free(mlp_trainer *t) {
    if (!t) return;
    free(t->program);
    free(t->stages);
    free(t->memory);
    free(t);
}

double mlp_trainer_take_loss(mlp_trainer *t) {
    double loss = 0;
    for (int task = 0; task < t->n_tasks; task++) {
        mlp_task_state *state = mlp_of_task(t, t->state, task);
        loss += state->loss;
        state->loss = 0;
    }
    return loss;
}

int mlp_trainer_tasks(const mlp_trainer *t) { return t->n_tasks; }

void mlp_trainer_slices(int parts[2], const mlp_trainer *t, int layer) {
    parts[0] = t->stages[layer].grid.input_parts;
    parts[1] = t->stages[layer].grid.output_parts;
}
