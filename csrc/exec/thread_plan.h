/* The thread plan: how workers share a training step. It depends on shapes, the optimizer and the thread
 * count alone, never on timing, so the same settings give the same bits.
 *
 * Most ops are data-parallel: each worker takes its rows of the batch through them, sums a gradient of its
 * own, and then updates a share of the weights from all of those. Activations never leave their core.
 *
 * A dense op whose weights outweigh its activations is tensor-parallel instead: each worker owns a shard of
 * the weights and applies it to the whole batch. Weights never leave their core, and no gradient is stored.
 */
#ifndef MLP_THREAD_PLAN_H
#define MLP_THREAD_PLAN_H

#include "../ops/op.h"

/* Fills a grid for each op and returns the number of workers. */
int mlp_plan_threads(mlp_grid *grids, const mlp_network *net, mlp_job job);

#endif
