/* Training's working memory.
 *
 * Each worker has a region of its own, pages apart from the next, or one core's prefetcher would keep pulling
 * in lines that another is writing. All regions are laid out alike. */
#ifndef MLP_WORKSPACE_H
#define MLP_WORKSPACE_H

#include "op_list.h"
#include "replay.h"

/* Adam's betas to the power of `step`. */
typedef struct {
    int64_t step;
    double first, second;
} mlp_beta_powers;

typedef struct {
    mlp_pass pass;
    mlp_prefetch_queue prefetch;
    mlp_sparse_gradient sparse;
    mlp_matrix targets;
    double *row_factors;
    void *loss_parameters;
    /* The present step. Each worker works it out for itself, so only a short message crosses cores. */
    double factor;                      /* on each row's gradient */
    double penalty;                     /* on each weight, added to its gradient */
    double loss_factor, squares_factor; /* on the worker's sums, to make its part of the reported loss */
    mlp_update weight_update, bias_update;
    mlp_beta_powers powers;
    bool has_loss; /* the micro-batch is past its forward pass */
    double loss;
    double squares;  /* of the weights, from the optimizer's step if it has a penalty */
    mlp_call *calls; /* unless NULL, steps of a whole batch can be replayed from here */
} mlp_worker;

struct mlp_workspace {
    const mlp_network *net;
    mlp_job job;
    int micro_batch; /* a larger batch passes in several parts, so memory does not grow with it */
    /* After its optimizer step, each worker broadcasts the new parameters into every worker's gradient
     * buffers, where the next step reads them until its gradients overwrite them. A line that travels to and
     * fro moves far faster than one that a core keeps rewriting while another reads it. */
    bool broadcasts;
    bool starts_tensor_parallel;
    int batches_per_load; /* replayed steps gather the rows of several small batches at once */
    int n_workers;
    size_t worker_bytes;
    mlp_worker *first_worker;
    void *memory, *scratch;
};

static inline mlp_worker *mlp_worker_at(const mlp_workspace *space, int worker) {
    return (mlp_worker *)((char *)space->first_worker + (size_t)worker * space->worker_bytes);
}

/* optimizer.c */
void mlp_set_updates(mlp_worker *, const mlp_optimizer *, double rate, int64_t step);
void mlp_optimizer_step(const mlp_workspace *, mlp_worker *, const mlp_optimizer *);
void mlp_broadcast_parameters(const mlp_pass *);
void mlp_prefetch_broadcast(const mlp_pass *);

#endif
