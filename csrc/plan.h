/* The thread plan: how a training step is shared between tasks. It depends on shapes, the optimizer and the
 * thread count alone, never on timing, so the same settings give the same bits.
 *
 * Most layers are split by rows: each task takes its rows of the batch through them, sums a gradient of its
 * own, and then updates a share of the weights from all of those. Activations never leave their core.
 *
 * A layer whose weights outweigh its activations is sliced instead: each task owns a rectangle of the weights
 * for good and applies it to the whole batch. Weights never leave their core, and no gradient is stored. */
#ifndef MLP_PLAN_H
#define MLP_PLAN_H

#include "layer.h"

/* A layer is sliced if this grid has more than one cell. */
typedef struct {
    int input_parts, output_parts;
} mlp_grid;

static inline bool mlp_is_sliced(mlp_grid grid) { return grid.input_parts * grid.output_parts > 1; }

typedef struct {
    int64_t batch;
    int moments;     /* that the optimizer keeps for each parameter */
    bool compressed; /* see mlp_stays_compressed */
} mlp_job;

/* Fills a grid for each layer and returns the number of tasks. */
int mlp_plan(mlp_grid *grids, const mlp_network *net, mlp_job job);

#endif
