/* Prediction by many small networks: each worker takes whole networks. */
#include "../mlp.h"
#include "../platform/pool.h"

#include <stdatomic.h>

typedef struct {
    const mlp_member *members;
    double *out;
    _Atomic mlp_status *status;
    int count, workers;
} job;

static void predict_share(const void *message, int worker) {
    const job j = *(const job *)message;
    for (int i = worker; i < j.count; i += j.workers) {
        const mlp_member *m = &j.members[i];
        const mlp_request request = {.kind = MLP_WIDE_OUTPUTS,
                                     .end = m->x->rows,
                                     .out = j.out + i * m->x->rows * m->net->ops[m->net->n_ops - 1].outputs};
        const mlp_status status = mlp_predict(&request, &(int64_t){0}, m->net, m->x);
        if (status != MLP_OK) *j.status = status;
    }
}

mlp_status mlp_predict_members(double *out, const mlp_member *members, int count, int threads) {
    double work = 0;
    for (int i = 0; i < count; i++) work += (double)members[i].net->length * (double)members[i].x->rows;
    const int workers = work < MLP_WAKING_WORK && !mlp_pool_is_warm()
                            ? 1
                            : mlp_workers_for(work, threads < count ? threads : count);
    _Atomic mlp_status status = MLP_OK;
    mlp_parallel(workers, predict_share, &(job){members, out, &status, count, workers}, sizeof(job));
    return status;
}
