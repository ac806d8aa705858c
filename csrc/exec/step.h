/* A worker's part of a training step: load the batch, forward, loss, backward, optimizer. */
#ifndef MLP_STEP_H
#define MLP_STEP_H

#include "../platform/float_mode.h"
#include "../platform/pool.h"
#include "workspace.h"

#include <stdatomic.h>

/* What stays the same through a call of mlp_train, on lines that no one writes while all goes well. */
typedef struct {
    _Alignas(128) const mlp_workspace *space;
    mlp_dataset data;
    mlp_steps steps;
    mlp_optimizer optimizer;
    mlp_float_mode callers_mode;
    atomic_bool failed;
} mlp_training;

/* What all workers do between two barriers, in this order. */
typedef struct {
    mlp_training *run;
    int64_t step, rows_before;
    bool broadcasts, updates;
    int number; /* within the micro-batch, from 1; 0 for no work on one */
} mlp_phase;

_Static_assert(sizeof(mlp_phase) <= MLP_MESSAGE_BYTES, "a phase is a message to the pool");

/* Goes on with the step from where the last barrier stopped it. The message is an mlp_phase. */
void mlp_run_phase(const void *message, int worker);

/* Where the workspace allows, takes the steps of whole batches by replaying the calls of one. Returns how
 * many it took. */
int64_t mlp_replay_steps(mlp_training *run);

#endif
