/* What the tasks do in one training step. */
#ifndef MLP_STEP_H
#define MLP_STEP_H

#include "trainer.h"

/* Read by every task, and written only between their runs. */
typedef struct {
    mlp_trainer *trainer;
    const mlp_lesson *lesson;
    const mlp_optimizer *optimizer;
    mlp_rows rows;       /* of this round */
    int64_t rows_before; /* in this batch */
    mlp_range instructions;
    double factor; /* on each row's gradient */
    uint64_t dropout_key;
    mlp_update weight_update, bias_update;
} mlp_step;

/* Tasks for mlp_parallel: run step->instructions; apply the batch's gradient. */
void mlp_run_instructions(void *step, int task);
void mlp_run_update(void *step, int task);

#endif
