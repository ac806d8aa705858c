/* Picks the cheapest plan under a rough model, in cycles of a core that does two lines of FMAs a cycle. */
#include "thread_plan.h"

#include <math.h>

static const double LINE_MOVED = 8; /* from one core's cache to another's */

static const double LINE_UPDATED = 2;  /* by the optimizer */
static const double LINE_DIVIDED = 12; /* Adam's square roots and divisions, besides */
static const double LINE_STREAMED = 4; /* from beyond the L2 cache */
static const double CACHED_LINES = 8192;
/* Beyond two workers, each needs this much of a step, or a core that is short or far costs more than it
 * gives.
 */
static const double LEAST_WORKER_CYCLES = 8000;
static const double LONE_STEP_CYCLES = 30000;
/* Tensor-parallel ops need the whole batch in memory at once. */
enum { MOST_TENSOR_PARALLEL_ROWS = 4096 };

static double barrier(int workers) { return workers > 1 ? 1800 + 60. * workers : 0; }

typedef struct {
    double batch, input_lines, output_lines, weight_lines, gemms;
    double arrays; /* that an update rewrites: the weights and their moments */
    bool first;
} shape;

static shape shape_of(const mlp_network *net, int i, mlp_job job) {
    const mlp_op *op = &net->ops[i];
    const int per_line = net->type == MLP_F32 ? 16 : 8;
    const double inputs = mlp_ceil_div(op->inputs, per_line), outputs = mlp_ceil_div(op->outputs, per_line);
    return (shape){.batch = (double)job.batch,
                   .arrays = 1 + job.moments,
                   .input_lines = inputs,
                   .output_lines = outputs,
                   .weight_lines = (op->output_major ? inputs : outputs) *
                                   (op->kind == MLP_DENSE ? mlp_stored_rows(op) : 8),
                   .gemms = op->source ? 3 : 2,
                   .first = op->source == 0};
}

/* Cycles for each row: the GEMMs, the gather and the epilogue. */
static double row_cycles(shape s) {
    return s.weight_lines * s.gemms / 2 + 4 * s.output_lines + (s.first ? 8 * s.input_lines + 60 : 0);
}

/* Cycles for each line of weights. Only Adam has two moments. */
static double update_cycles(shape s) { return LINE_UPDATED * s.arrays + (s.arrays == 3 ? LINE_DIVIDED : 0); }

static double data_parallel(shape s, int workers) {
    const double moved = 2 * s.weight_lines * (workers - 1) / workers;
    const double streamed = workers > 1 && s.weight_lines > CACHED_LINES / 4 ? s.weight_lines * s.gemms : 0;
    return ceil(s.batch / workers) * row_cycles(s) + s.weight_lines * (update_cycles(s) / workers + s.gemms) +
           moved * LINE_MOVED + streamed * LINE_STREAMED;
}

static double tensor_parallel(shape s, const mlp_op *op, mlp_grid grid, int workers) {
    const int inputs = mlp_ceil_div(op->inputs, MLP_GRANULE),
              outputs = mlp_ceil_div(op->outputs, MLP_GRANULE);
    if (grid.input_parts > inputs || grid.output_parts > outputs) return INFINITY;
    const double input_share = (double)mlp_ceil_div(inputs, grid.input_parts) / inputs;
    const double output_share = (double)mlp_ceil_div(outputs, grid.output_parts) / outputs;
    const int input_moves = !s.first ? 2 : grid.output_parts > 1, barriers = !s.first ? 4 : 0;
    const double moved =
        s.batch * (2 * s.output_lines * output_share + input_moves * s.input_lines * input_share);
    /* Where shards meet, within each stored row or between two, the cores' prefetchers take each other's
     * lines. */
    const int across = op->output_major ? grid.input_parts : grid.output_parts;
    const double rows = op->output_major ? op->outputs * output_share : op->inputs * input_share;
    const double contested =
        across > 1 ? s.arrays * rows * fmin(32, (op->output_major ? s.input_lines : s.output_lines) / across)
                   : 0;
    const double border =
        grid.input_parts > 1 && !op->output_major ? 24 * s.arrays * s.output_lines * output_share : 0;
    /* Narrow shards make poor tiles. */
    const double waste = grid.output_parts > 1 && outputs < 8 * grid.output_parts ? 1.15 : 1;
    return input_share * output_share *
               (s.batch * row_cycles(s) * waste + s.weight_lines * (update_cycles(s) + s.gemms)) +
           (moved + contested + border) * LINE_MOVED + barriers * barrier(workers);
}

static double plan_for(mlp_grid *grids, const mlp_network *net, mlp_job job, int workers) {
    double total = 2 * barrier(workers);
    /* The weights must first reach the other cores, and the gradient come back. */
    if (job.lone_steps && workers > 1) total += LONE_STEP_CYCLES;
    for (int i = 0; i < net->n_ops; i++) {
        const shape s = shape_of(net, i, job);
        double best = data_parallel(s, workers);
        grids[i] = (mlp_grid){1, 1};
        if (i == 0 && job.csr) {
            /* A lazy step waits on memory for each entry, of which a row has some tens. */
            total += (job.lazy ? s.batch * 32 * s.output_lines * LINE_STREAMED : s.weight_lines) *
                     LINE_UPDATED * s.arrays / workers;
            continue;
        }
        const bool may_split = net->ops[i].kind == MLP_DENSE &&
                               (!s.first || (net->starts_dense && !job.input_gradient)) &&
                               job.batch <= MOST_TENSOR_PARALLEL_ROWS;
        for (int parts = workers; may_split && parts >= 1; parts--) {
            const mlp_grid grid = {parts, workers / parts};
            const double cycles =
                mlp_is_tensor_parallel(grid) ? tensor_parallel(s, &net->ops[i], grid, workers) : INFINITY;
            if (cycles < best) {
                best = cycles;
                grids[i] = grid;
            }
        }
        total += best;
    }
    return total;
}

int mlp_plan_threads(mlp_grid *grids, const mlp_network *net, mlp_job job) {
    int best_workers = 1;
    double best = plan_for(grids, net, job, 1);
    const double most_workers = fmin(net->threads, fmax(2, best / LEAST_WORKER_CYCLES));
    for (int workers = 2; workers <= most_workers; workers++) {
        const double cycles = plan_for(grids, net, job, workers);
        /* Another core has to earn its keep, above all the second, in case it is a distant one. */
        if (cycles < best * (best_workers == 1 ? 0.8 : 0.95)) {
            best = cycles;
            best_workers = workers;
        }
    }
    plan_for(grids, net, job, best_workers);
    return best_workers;
}
