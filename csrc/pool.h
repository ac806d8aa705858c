#ifndef MLP_POOL_H
#define MLP_POOL_H

enum { MLP_MOST_THREADS = 256 };

typedef void mlp_task(void *context, int task);

/* Equals `for (int task = 0; task < tasks; task++) run(context, task);` for tasks that do not depend on each
 * other. A task goes to the same thread call after call, so what it touched is still in that core's cache.
 * The caller runs whatever no worker has picked up: all of it, if another caller has the pool. */
void mlp_parallel(int tasks, mlp_task *run, void *context);

#endif
