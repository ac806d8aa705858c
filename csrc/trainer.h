/* A trainer's working memory, and a step written out as a program of operations (see plan.h). */
#ifndef MLP_TRAINER_H
#define MLP_TRAINER_H

#include "plan.h"

typedef enum {
    /* On a task's own rows. In a sliced layer, forward and backward add up what the slices found. */
    MLP_OP_GATHER,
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
    mlp_matrix a,
        dz; /* the layer's outputs and the gradient by its pre-activations, a row for each example */
    /* Gradient sums laid out like the layer's parameters, `gap` elements apart. With no copies, the weights
     * are updated straight from the product. Biases have a copy for each task. */
    int weight_copies;
    void *weight_gradients, *bias_gradients;
    ptrdiff_t weight_gap, bias_gap;
    /* Sliced layers: a matrix like `a` for each part of the inputs. It carries that part's sums to the tasks
     * that own the rows, and dz back. */
    void *parts;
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
    _Alignas(128) mlp_context context;
    mlp_wishes wishes;
    mlp_span *wish_room;
    void *loss_parameters;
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
    mlp_task_state *tasks;
    mlp_instruction *program; /* one round; the update follows the last */
    mlp_stage *stages;
    mlp_matrix x, targets;
    double *factors;
    void *backward_parts; /* of a sliced layer's dA: a matrix for each part of the outputs */
    void *memory;
};

#endif
