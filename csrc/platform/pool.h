#ifndef MLP_POOL_H
#define MLP_POOL_H

#include <stdbool.h>
#include <stddef.h>

enum { MLP_MOST_THREADS = 256, MLP_MESSAGE_BYTES = 40 };

/* Multiply-adds, a few microseconds, below which a task is not worth another thread. */
enum { MLP_LEAST_TASK_WORK = 200000 };
/* And below which sleeping threads are not worth waking. */
enum { MLP_WAKING_WORK = 2000000 };

static inline int mlp_workers_for(double work, int most) {
    const double tasks = work / MLP_LEAST_TASK_WORK;
    return tasks < 2 ? 1 : tasks < most ? (int)tasks : most;
}

typedef void mlp_task(const void *message, int task);

/* Equals `for (int task = 0; task < tasks; task++) run(message, task);` for tasks that do not depend on each
 * other. A task goes to the same thread call after call, so what it touched is still in that core's cache.
 * The caller runs whatever no thread has picked up: all of it, if another caller has the pool.
 * The message, of at most MLP_MESSAGE_BYTES, travels in the cache line that wakes a thread. */
void mlp_parallel(int tasks, mlp_task *run, const void *message, size_t size);

/* Whether a job of a few microseconds gains from the pool. Waking threads costs more than that, so it does
 * only in a run of such jobs. The answer must not change a result. */
bool mlp_pool_is_warm(void);

#endif
