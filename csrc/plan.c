/* Picks the cheapest plan under a rough model, in cycles of a core that does two lines of FMAs a cycle. */
#include "plan.h"

#include <math.h>

static const double LINE_MOVED = 8; /* from one core's cache to another's */

static const double LINE_UPDATED = 2;  /* by the optimizer */
static const double LINE_STREAMED = 4; /* from beyond the L2 cache */
static const double CACHED_LINES = 8192;
/* Beyond two tasks, each needs this much of a step, or a core that is short or far costs more than it gives.
 */
static const double LEAST_TASK_CYCLES = 8000;
/* Sliced layers need the whole batch in memory at once. */
enum { MOST_SLICED_ROWS = 4096 };

static double meeting(int tasks) { return tasks > 1 ? 1800 + 60. * tasks : 0; }

typedef struct {
    double batch, input_lines, output_lines, weight_lines, products;
    double arrays; /* that an update rewrites: the weights and their moments */
    bool first;
} shape;

static shape shape_of(const mlp_network *net, int l, mlp_job job) {
    const mlp_layer *layer = &net->layers[l];
    const int per_line = net->type == MLP_F32 ? 16 : 8;
    const double inputs = mlp_ceil_div(layer->inputs, per_line),
                 outputs = mlp_ceil_div(layer->outputs, per_line);
    return (shape){.batch = (double)job.batch,
                   .arrays = 1 + job.moments,
                   .input_lines = inputs,
                   .output_lines = outputs,
                   .weight_lines = layer->output_major ? inputs * layer->outputs : outputs * layer->inputs,
                   .products = l ? 3 : 2,
                   .first = l == 0};
}

/* Cycles for each row: the products, and the passes that gather or finish it. */
static double row_cycles(shape s) {
    return s.weight_lines * s.products / 2 + 4 * s.output_lines + (s.first ? 8 * s.input_lines + 60 : 0);
}

static double by_rows(shape s, int tasks) {
    const double moved = 2 * s.weight_lines * (tasks - 1) / tasks;
    const double streamed = tasks > 1 && s.weight_lines > CACHED_LINES / 4 ? s.weight_lines * s.products : 0;
    return ceil(s.batch / tasks) * row_cycles(s) +
           s.weight_lines * (LINE_UPDATED * s.arrays / tasks + s.products) + moved * LINE_MOVED +
           streamed * LINE_STREAMED;
}

static double sliced(shape s, const mlp_layer *layer, mlp_grid grid, int tasks) {
    const int inputs = mlp_ceil_div(layer->inputs, MLP_GRANULE),
              outputs = mlp_ceil_div(layer->outputs, MLP_GRANULE);
    if (grid.input_parts > inputs || grid.output_parts > outputs) return INFINITY;
    const double input_share = (double)mlp_ceil_div(inputs, grid.input_parts) / inputs;
    const double output_share = (double)mlp_ceil_div(outputs, grid.output_parts) / outputs;
    const int input_moves = !s.first ? 2 : grid.output_parts > 1, meetings = !s.first ? 4 : 0;
    const double moved =
        s.batch * (2 * s.output_lines * output_share + input_moves * s.input_lines * input_share);
    /* Where slices meet, within each stored row or between two, the cores' prefetchers take each other's
     * lines. */
    const int across = layer->output_major ? grid.input_parts : grid.output_parts;
    const double rows = layer->output_major ? layer->outputs * output_share : layer->inputs * input_share;
    const double contested =
        across > 1
            ? s.arrays * rows * fmin(32, (layer->output_major ? s.input_lines : s.output_lines) / across)
            : 0;
    const double border =
        grid.input_parts > 1 && !layer->output_major ? 24 * s.arrays * s.output_lines * output_share : 0;
    /* Narrow slices make poor tiles. */
    const double waste = grid.output_parts > 1 && outputs < 8 * grid.output_parts ? 1.15 : 1;
    return input_share * output_share *
               (s.batch * row_cycles(s) * waste + s.weight_lines * (LINE_UPDATED * s.arrays + s.products)) +
           (moved + contested + border) * LINE_MOVED + meetings * meeting(tasks);
}

static double plan_for(mlp_grid *grids, const mlp_network *net, mlp_job job, int tasks) {
    double total = 2 * meeting(tasks);
    for (int l = 0; l < net->n_layers; l++) {
        const shape s = shape_of(net, l, job);
        double best = by_rows(s, tasks);
        grids[l] = (mlp_grid){1, 1};
        if (l == 0 && job.compressed) {
            total += s.weight_lines * LINE_UPDATED * s.arrays / tasks;
            continue;
        }
        for (int parts = tasks; parts >= 1 && tasks > 1 && job.batch <= MOST_SLICED_ROWS; parts--) {
            const mlp_grid grid = {parts, tasks / parts};
            const double cycles = mlp_is_sliced(grid) ? sliced(s, &net->layers[l], grid, tasks) : INFINITY;
            if (cycles < best) {
                best = cycles;
                grids[l] = grid;
            }
        }
        total += best;
    }
    return total;
}

int mlp_plan(mlp_grid *grids, const mlp_network *net, mlp_job job) {
    int best_tasks = 1;
    double best = plan_for(grids, net, job, 1);
    const double most_tasks = fmin(net->threads, fmax(2, best / LEAST_TASK_CYCLES));
    for (int tasks = 2; tasks <= most_tasks; tasks++) {
        const double cycles = plan_for(grids, net, job, tasks);
        /* Another core has to earn its keep, above all the second, in case it is a distant one. */
        if (cycles < best * (best_tasks == 1 ? 0.8 : 0.95)) {
            best = cycles;
            best_tasks = tasks;
        }
    }
    plan_for(grids, net, job, best_tasks);
    return best_tasks;
}
