/* The loop over steps. */
#include "denormals.h"
#include "pool.h"
#include "step.h"

#include <math.h>

static const double WORK_BETWEEN_ASKING = 1e9; /* rows times parameters */

static mlp_update update_for(const mlp_optimizer *o, double rate) {
    mlp_update u = {.rate = rate,
                    .keep = 1 - rate * o->decoupled_decay,
                    .decay = o->coupled_decay,
                    .beta1 = o->beta1,
                    .beta2 = o->beta2,
                    .epsilon = o->epsilon,
                    .nesterov = o->nesterov};
    if (o->rule == MLP_ADAM) {
        /* Correcting the moments' bias here spares the kernel two products for each parameter. */
        const double step = (double)(o->steps + 1), root = sqrt(1 - pow(o->beta2, step));
        u.rate *= root / (1 - pow(o->beta1, step));
        if (!o->epsilon_before_correction) u.epsilon *= root;
    }
    return u;
}

/* One over what the batch's sums are divided by; zero for a batch that weighs nothing. */
static double batch_share(const mlp_lesson *lesson, const int64_t *rows, int64_t count) {
    if (!lesson->row_weights || !lesson->divide_by_batch_weight) return 1 / (double)count;
    double weight = 0;
    for (int64_t i = 0; i < count; i++) weight += lesson->row_weights[rows[i]];
    return weight > 0 ? 1 / weight : 0;
}

/* Returns the round's part of the loss, times gradient_scale. */
static double run_round(mlp_step *step) {
    const mlp_trainer *t = step->trainer;
    for (int begin = 0, end = 1; begin < t->n_instructions; begin = end++) {
        while (end < t->n_instructions && !t->program[end].waits) end++;
        step->instructions = (mlp_range){begin, end};
        mlp_parallel(t->n_tasks, mlp_run_instructions, step);
    }
    double loss = 0;
    for (int task = 0; task < t->n_tasks; task++) loss += t->tasks[task].loss;
    return loss;
}

/* Finds the batch's loss. If the rows' part is not finite, or on an interruption, the network is left alone.
 */
static mlp_status run_step(double *batch_loss, mlp_step *step, const int64_t *rows, int64_t count,
                           double rate) {
    const mlp_trainer *t = step->trainer;
    const mlp_lesson *lesson = step->lesson;
    const double share = batch_share(lesson, rows, count), penalty = step->optimizer->penalty * share;
    step->factor = lesson->gradient_scale * share;
    step->weight_update = step->bias_update = update_for(step->optimizer, rate);
    step->weight_update.decay += penalty;

    double loss = 0, squares = 0, work = 0;
    for (step->rows_before = 0; step->rows_before < count; step->rows_before += t->round_rows) {
        const int64_t left = count - step->rows_before;
        step->rows =
            (mlp_rows){rows + step->rows_before, 0, left < t->round_rows ? (int)left : t->round_rows};
        if (work > WORK_BETWEEN_ASKING) {
            if (lesson->interrupted && lesson->interrupted(lesson->context)) return MLP_INTERRUPTED;
            work = 0;
        }
        loss += run_round(step);
        work += (double)t->net->length * t->round_rows;
    }
    if (!isfinite(loss)) return MLP_NOT_FINITE;
    mlp_parallel(t->n_tasks, mlp_run_update, step);
    for (int task = 0; penalty > 0 && task < t->n_tasks; task++) squares += t->tasks[task].squares;
    *batch_loss = loss * lesson->loss_scale / lesson->gradient_scale + penalty / 2 * squares;
    return isfinite(*batch_loss) ? MLP_OK : MLP_NOT_FINITE;
}

mlp_status mlp_train(mlp_progress *progress, mlp_trainer *trainer, mlp_optimizer *optimizer,
                     const mlp_lesson *lesson) {
    const mlp_float_mode mode = mlp_flush_denormals();
    mlp_step step = {.trainer = trainer, .lesson = lesson, .optimizer = optimizer};
    mlp_status status = MLP_OK;
    progress->steps = 0;
    for (int64_t first = 0; first < lesson->count; first += trainer->batch) {
        const int64_t count = lesson->count - first < trainer->batch ? lesson->count - first : trainer->batch;
        step.dropout_key =
            mlp_hash(mlp_hash(~lesson->seed) + (uint64_t)(lesson->first_step + progress->steps));
        double loss = 0;
        status = run_step(&loss, &step, lesson->order + first, count, lesson->rates[progress->steps]);
        if (status != MLP_OK) break;
        progress->loss += loss * (double)count;
        progress->steps++;
        optimizer->steps++;
    }
    mlp_set_float_mode(mode);
    return status;
}
