/* A trainer's working memory, and a step written out as a program of operations (see plan.h).
 *
 * Each task has a region of its own, pages apart from the next, or one core's prefetcher would keep pulling
 * in lines that another is writing. All regions are laid out alike; the pointers here are into task 0's. */
#ifndef MLP_TRAINER_H
#define MLP_TRAINER_H

#include "plan.h"

typedef enum {
    /* On a task's own rows. In a sliced layer, forward and backward add up what the slices found. */
    MLP_OP_GATHER,
    MLP_OP_SEND_INPUTS,
    MLP_OP_FORWARD,
    MLP_OP_LOSS,
    MLP_OP_GRADIENTS,
    MLP_OP_BACKWARD,
    /* On a task's own weights, for all rows. */
    MLP_OP_FORWARD_SLICE,
    MLP_OP_BACKWARD_SLICE,
    MLP_OP_COMPRESSED_GRADIENT,
} mlp_operation;

typedef struct {
    mlp_operation operation;
    int layer;
    bool waits; /* for all tasks to finish what comes before */
} mlp_instruction;

typedef struct {
    mlp_grid grid;
    /* The layer's outputs, and the gradient by its pre-activations, for the task's own rows. */
    mlp_matrix a, dz;
    /* The task's gradient sums, laid out like the layer's parameters. With no weight copies, the weights are
     * updated straight from the product; a compressed layer has one, which all tasks share. */
    int weight_copies;
    void *weight_gradient, *bias_gradient;
    ptrdiff_t copied_before; /* weights in the layers below that have a copy for each task */
    /* Sliced layers, for all rows and the slice's columns. `sums` carries the slice's part of Z to the tasks
     * that own the rows, and dz back; `backward_sums` carries its part of dA. */
    mlp_matrix inputs, sums, backward_sums;
} mlp_stage;

/* One round of a step. Each task works it out for itself, so nothing but a short message crosses cores. */
typedef struct {
    mlp_rows rows;
    mlp_rows next_rows;
    int64_t rows_before;                /* in this batch */
    double factor;                      /* on each row's gradient */
    double loss_factor, squares_factor; /* on the task's sums, to make its part of the reported loss */
    uint64_t dropout_key;
    mlp_update weight_update, bias_update;
} mlp_round;

typedef struct {
    mlp_context context;
    mlp_wishes wishes;
    mlp_round round;
    double loss;
} mlp_task_state;

struct mlp_trainer {
    const mlp_network *net;
    int64_t batch;
    int round_rows; /* a larger batch passes in several rounds, so memory does not grow with it */
    bool compressed;
    /* A task's gradient copy holds the parameters until the gradient overwrites them, and the update sends
     * the new ones back in it. Lines that travel to and fro move far faster than lines that one core keeps
     * rewriting while another reads them. */
    bool mails_parameters;
    int n_tasks, n_instructions;
    mlp_instruction *program; /* one round; the update follows the last */
    mlp_stage *stages;
    ptrdiff_t copied_weights;
    size_t region_bytes;
    mlp_task_state *state;
    mlp_matrix x, targets;
    double *factors;
    void *loss_parameters, *scratch;
    mlp_span *wish_room;
    void *memory;
};

/* The same place in another task's region. */
static inline void *mlp_of_task(const mlp_trainer *t, void *place, int task) {
    return (char *)place + (size_t)task * t->region_bytes;
}

#endif
