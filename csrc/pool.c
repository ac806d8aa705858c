/* A pthread pool, since OpenMP runtimes hang after fork or clash with each other. The caller is worker 0. */
#include "pool.h"
#include "denormals.h"
#include "mlp.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

/* A waiting thread spins, then yields its core to anyone who wants it; an idle worker then sleeps. */
enum { SPIN_NANOSECONDS = 50000, SLEEP_AFTER_NANOSECONDS = 1000000 };
enum { IDLE, POSTED, TAKEN };

typedef struct {
    mlp_task *run;
    void *context;
    int tasks, workers;
} job;

typedef struct {
    _Alignas(128) atomic_int state;
    atomic_bool asleep;
    job job;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} worker;

static worker workers[MLP_MOST_THREADS];
static int started = 1; /* guarded by in_use */
static atomic_bool in_use;
static atomic_int cores = 1;

void mlp_set_cores(int count) { cores = count < MLP_MOST_THREADS ? count : MLP_MOST_THREADS; }

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

static void relax(void) {
#ifdef __x86_64__
    _mm_pause();
#else
    __asm__ volatile("yield");
#endif
}

/* Returns false once `patience` nanoseconds have passed. */
static bool wait_for(worker *w, int state, int64_t patience) {
    for (int64_t start = 0;;) {
        for (int spin = 0; spin < 64; spin++, relax())
            if (atomic_load_explicit(&w->state, memory_order_acquire) == state) return true;
        const int64_t now = nanoseconds();
        if (!start) start = now;
        if (now - start > patience) return false;
        if (now - start > SPIN_NANOSECONDS) sched_yield();
    }
}

static void run_share(job j, int share) {
    for (int task = share; task < j.tasks; task += j.workers) j.run(j.context, task);
}

static bool claim(worker *w, int next_state) {
    int expected = POSTED;
    return atomic_compare_exchange_strong(&w->state, &expected, next_state);
}

static void sleep_until_posted(worker *w) {
    pthread_mutex_lock(&w->mutex);
    w->asleep = true;
    while (w->asleep && w->state != POSTED) pthread_cond_wait(&w->wake, &w->mutex);
    w->asleep = false;
    pthread_mutex_unlock(&w->mutex);
}

static void post(worker *w, job j) {
    w->job = j;
    w->state = POSTED;
    if (!w->asleep) return;
    pthread_mutex_lock(&w->mutex);
    w->asleep = false;
    pthread_mutex_unlock(&w->mutex);
    pthread_cond_signal(&w->wake);
}

static void *serve(void *argument) {
    worker *w = argument;
    mlp_flush_denormals();
    for (;;) {
        if (!wait_for(w, POSTED, SLEEP_AFTER_NANOSECONDS)) {
            sleep_until_posted(w);
        } else if (claim(w, TAKEN)) {
            run_share(w->job, (int)(w - workers));
            atomic_store_explicit(&w->state, IDLE, memory_order_release);
        }
    }
    return NULL;
}

/* Only the forking thread lives on in a child. */
static void forget_workers(void) {
    started = 1;
    in_use = false;
}

__attribute__((constructor)) static void watch_for_fork(void) { pthread_atfork(NULL, NULL, forget_workers); }

static bool start(worker *w) {
    w->state = IDLE;
    w->asleep = false;
    w->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    w->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    /* Signals are the host program's business; a new thread inherits this mask. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool running = pthread_create(&thread, NULL, serve, w) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (running) pthread_detach(thread);
    return running;
}

void mlp_parallel(int tasks, mlp_task *run, void *context) {
    const int most = cores;
    job j = {run, context, tasks, tasks < most ? tasks : most};
    if (j.workers <= 1 || atomic_exchange_explicit(&in_use, true, memory_order_acquire)) {
        j.workers = 1;
        run_share(j, 0);
        return;
    }
    while (started < j.workers && start(&workers[started])) started++;
    if (j.workers > started) j.workers = started;

    for (int i = 1; i < j.workers; i++) post(&workers[i], j);
    run_share(j, 0);
    /* A worker that is asleep or has lost its core must not hold up the rest. */
    for (int i = 1; i < j.workers; i++)
        if (atomic_load_explicit(&workers[i].state, memory_order_relaxed) == POSTED &&
            claim(&workers[i], IDLE))
            run_share(j, i);
    for (int i = 1; i < j.workers; i++) wait_for(&workers[i], IDLE, INT64_MAX);
    atomic_store_explicit(&in_use, false, memory_order_release);
}
