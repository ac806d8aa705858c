/* The loop over steps. */
#include "denormals.h"
#include "pool.h"
#include "site.h"

#include <math.h>

static const double WORK_BETWEEN_ASKING = 1e9; /* rows times parameters */

/* What all tasks do between two meetings. */
typedef struct {
    mlp_call *call;
    int64_t step, rows_before;
    mlp_range instructions;
    bool mails, updates; /* before the instructions */
} turn;

_Static_assert(sizeof(turn) <= MLP_MESSAGE_BYTES, "a turn is a message to the pool");

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static mlp_update update_for(const mlp_optimizer *o, double rate, int64_t steps_before) {
    mlp_update u = {.rate = rate,
                    .keep = 1 - rate * o->decoupled_decay,
                    .decay = o->coupled_decay,
                    .beta1 = o->beta1,
                    .beta2 = o->beta2,
                    .epsilon = o->epsilon,
                    .nesterov = o->nesterov};
    if (o->rule == MLP_ADAM) {
        /* Correcting the moments' bias here spares the kernel two products for each parameter. */
        const double step = (double)(steps_before + 1), root = sqrt(1 - pow(o->beta2, step));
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

static void begin_round(mlp_round *round, const mlp_call *call, int64_t step, int64_t rows_before) {
    const mlp_trainer *t = call->trainer;
    const mlp_lesson *lesson = &call->lesson;
    const int64_t first = step * t->batch, count = least(t->batch, lesson->count - first);
    const int64_t rows = least(t->round_rows, count - rows_before), next = first + rows_before + rows;
    round->rows_before = rows_before;
    round->rows = (mlp_rows){lesson->order + first + rows_before, 0, (int)rows};
    round->next_rows = (mlp_rows){lesson->order + next, 0, (int)least(t->round_rows, lesson->count - next)};
    /* The order was written on the caller's core. */
    for (int64_t ahead = next + rows; ahead < least(next + 2 * rows, lesson->count); ahead += 8)
        __builtin_prefetch(lesson->order + ahead);
    if (rows_before) return;

    const double share = batch_share(lesson, lesson->order + first, count),
                 penalty = call->optimizer.penalty * share;
    round->factor = lesson->gradient_scale * share;
    round->loss_factor = (double)count * lesson->loss_scale / lesson->gradient_scale;
    round->squares_factor = (double)count * penalty / 2;
    round->dropout_key = mlp_hash(mlp_hash(~lesson->seed) + (uint64_t)(lesson->first_step + step));
    round->weight_update = round->bias_update =
        update_for(&call->optimizer, lesson->rates[step], call->optimizer.steps + step);
    round->weight_update.decay += penalty;
}

static void take_turn(const void *message, int task) {
    const turn t = *(const turn *)message;
    if (t.mails) mlp_mail_parameters(t.call, task);
    if (t.updates) mlp_run_update(t.call, task);
    if (t.instructions.end == 0) return;
    mlp_task_state *state = mlp_of_task(t.call->trainer, t.call->trainer->state, task);
    if (t.instructions.begin == 0) begin_round(&state->round, t.call, t.step, t.rows_before);
    mlp_run_instructions(t.call, task, t.instructions);
}

static void run_turn(turn *next) {
    mlp_parallel(next->call->trainer->n_tasks, take_turn, next, sizeof *next);
    next->mails = next->updates = false;
}

static void finish_pending_work(turn *next) {
    next->instructions = (mlp_range){0, 0};
    if (next->mails || next->updates) run_turn(next);
}

static void run_round(turn *next) {
    const mlp_trainer *t = next->call->trainer;
    /* Under a sliced first layer a task starts on its own weights, so the update needs no meeting. */
    if (!mlp_is_sliced(t->stages[0].grid)) finish_pending_work(next);
    for (int begin = 0, end = 1; begin < t->n_instructions; begin = end++) {
        while (end < t->n_instructions && !t->program[end].waits) end++;
        next->instructions = (mlp_range){begin, end};
        run_turn(next);
    }
}

/* Leaves the update pending, unless the loss is not finite or the step is interrupted. */
static mlp_status run_step(turn *next) {
    const mlp_trainer *t = next->call->trainer;
    const mlp_lesson *lesson = &next->call->lesson;
    const int64_t count = least(t->batch, lesson->count - next->step * t->batch);
    double work = 0;
    for (next->rows_before = 0; next->rows_before < count; next->rows_before += t->round_rows) {
        if (work > WORK_BETWEEN_ASKING) {
            if (lesson->interrupted && lesson->interrupted(lesson->context)) return MLP_INTERRUPTED;
            work = 0;
        }
        run_round(next);
        work += (double)t->net->length * t->round_rows;
    }
    if (next->call->failed) return MLP_NOT_FINITE;
    next->updates = true;
    next->step++;
    return MLP_OK;
}

mlp_status mlp_train(mlp_trainer *trainer, mlp_optimizer *optimizer, const mlp_lesson *lesson) {
    const mlp_float_mode mode = mlp_flush_denormals();
    mlp_call call = {.trainer = trainer, .lesson = *lesson, .optimizer = *optimizer};
    turn next = {.call = &call, .mails = trainer->mails_parameters};
    mlp_status status = MLP_OK;
    while (status == MLP_OK && next.step * trainer->batch < lesson->count) status = run_step(&next);
    finish_pending_work(&next);
    optimizer->steps += next.step;
    mlp_set_float_mode(mode);
    return call.failed ? MLP_NOT_FINITE : status;
}
