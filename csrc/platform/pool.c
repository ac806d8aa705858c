/* A pthread pool, since OpenMP runtimes hang after fork or clash with each other. The caller is thread 0.
 * On Windows the compiler links in a pthreads of its own. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "pool.h"
#include "../mlp.h"
#include "float_mode.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

/* In nanoseconds. A waiting thread spins, then yields its core to anyone who wants it; an idle one then
 * sleeps. A thread that has not begun some moments after the caller is done is taken to be absent. */
enum { SPIN_FOR = 50000, SLEEP_AFTER = 1000000, ABSENT_AFTER = 1000 };

typedef struct {
    mlp_task *run;
    short tasks, threads;

    _Alignas(8) char message[MLP_MESSAGE_BYTES];
} job;

/* Jobs are numbered. Each counter has a line to itself and, as a rule, one writer: between distant cores
 * every move of a line costs as much as ten thousand multiply-adds. */
typedef struct {
    _Alignas(128) atomic_uint posted;
    atomic_int caller_cpu;
    job job;
    _Alignas(128) atomic_uint claimed;  /* by the thread or, in its absence, by the caller */
    _Alignas(128) atomic_uint finished; /* by the thread */
    _Alignas(128) atomic_bool asleep;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    _Alignas(128) unsigned latest; /* the rest is the caller's own */
    unsigned absences;             /* in a row */
} thread;

static thread threads[MLP_MOST_THREADS];
static int started = 1; /* guarded by in_use */
static struct {
    _Alignas(128) atomic_bool in_use;
} pool;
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

#ifdef __linux__
static int current_cpu(void) { return sched_getcpu(); }

/* A woken thread may land on the caller's core, and the scheduler can take many milliseconds to part them. */
static void move_off(int cpu) {
    cpu_set_t allowed, others;
    if (cpu < 0 || cpu != current_cpu() || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static int current_cpu(void) { return -1; }
static void move_off(int cpu) { (void)cpu; }
#endif

/* Waits until the counter equals `value`, or differs from it. Returns false once `patience` has run out. */
static bool wait_until(atomic_uint *counter, bool equals, unsigned value, int64_t patience) {
    for (int64_t start = 0;;) {
        for (int spin = 0; spin < 32; spin++, relax())
            if ((atomic_load_explicit(counter, memory_order_acquire) == value) == equals) return true;
        const int64_t now = nanoseconds();
        if (!start) start = now;
        if (now - start > patience) return false;
        if (now - start > SPIN_FOR) sched_yield();
    }
}

static void run_share(const job *j, int share) {
    for (int task = share; task < j->tasks; task += j->threads) j->run(j->message, task);
}

static bool claim(thread *t, unsigned number) {
    unsigned previous = number - 1;
    return atomic_compare_exchange_strong(&t->claimed, &previous, number);
}

static void sleep_until_woken(thread *t) {
    pthread_mutex_lock(&t->mutex);
    for (t->asleep = true; t->asleep;) pthread_cond_wait(&t->wake, &t->mutex);
    pthread_mutex_unlock(&t->mutex);
}

/* A thread that falls asleep just now misses this job, which the caller then runs, and wakes for the next. */
static void post(thread *t, const job *j) {
    t->job = *j;
    atomic_store_explicit(&t->caller_cpu, current_cpu(), memory_order_relaxed);
    atomic_store_explicit(&t->posted, ++t->latest, memory_order_release);
    if (!atomic_load_explicit(&t->asleep, memory_order_relaxed)) return;
    pthread_mutex_lock(&t->mutex);
    t->asleep = false;
    pthread_mutex_unlock(&t->mutex);
    pthread_cond_signal(&t->wake);
}

static void *serve(void *argument) {
    thread *t = argument;
    mlp_flush_denormals();
    for (unsigned seen = 0;;) {
        if (!wait_until(&t->posted, false, seen, SLEEP_AFTER)) {
            sleep_until_woken(t);
            continue;
        }
        move_off(atomic_load_explicit(&t->caller_cpu, memory_order_relaxed));
        if (claim(t, seen = t->posted)) {
            run_share(&t->job, (int)(t - threads));
            atomic_store_explicit(&t->finished, seen, memory_order_release);
        }
    }
    return NULL;
}

#ifdef _WIN32
static int start_thread(pthread_t *id, thread *t) { return pthread_create(id, NULL, serve, t); }
#else
/* Signals are the host program's business; a new thread inherits this mask. */
static int start_thread(pthread_t *id, thread *t) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(id, NULL, serve, t);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* Only the forking thread lives on in a child. */
static void forget_threads(void) {
    started = 1;
    pool.in_use = false;
}

__attribute__((constructor)) static void watch_for_fork(void) { pthread_atfork(NULL, NULL, forget_threads); }
#endif

static bool start(thread *t) {
    t->posted = t->claimed = t->finished = t->latest = t->absences = 0;
    t->asleep = false;
    t->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    t->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pthread_t id;
    const bool running = start_thread(&id, t) == 0;
    if (running) pthread_detach(id);
    return running;
}

bool mlp_pool_is_warm(void) {
    static _Thread_local int64_t last_asked;
    const int64_t before = last_asked;
    last_asked = nanoseconds();
    return last_asked - before < SLEEP_AFTER / 4;
}

void mlp_parallel(int tasks, mlp_task *run, const void *message, size_t size) {
    const int most = cores;
    if (tasks <= 1 || most <= 1 || atomic_exchange_explicit(&pool.in_use, true, memory_order_acquire)) {
        for (int task = 0; task < tasks; task++) run(message, task);
        return;
    }
    job j = {.run = run, .tasks = (short)tasks, .threads = (short)(tasks < most ? tasks : most)};
    memcpy(j.message, message, size);
    while (started < j.threads && start(&threads[started])) started++;
    if (j.threads > started) j.threads = (short)started;

    for (int i = 1; i < j.threads; i++) post(&threads[i], &j);
    run_share(&j, 0);
    /* A thread that is asleep or has lost its core must not hold up the rest. */
    for (thread *t = threads + 1; t < threads + j.threads; t++) {
        const bool done = !t->absences && wait_until(&t->finished, true, t->latest, ABSENT_AFTER);
        t->absences = !done && claim(t, t->latest) ? t->absences % (1u << 30) + 1 : 0;
        if (!t->absences) continue;
        /* It may be waiting for this very core. Ever more seldom, let it have it for long enough to move. */
        if (t->absences > 1 && (t->absences & (t->absences - 1)) == 0) sched_yield();
        run_share(&j, (int)(t - threads));
    }
    for (thread *t = threads + 1; t < threads + j.threads; t++)
        if (!t->absences) wait_until(&t->finished, true, t->latest, INT64_MAX);
    atomic_store_explicit(&pool.in_use, false, memory_order_release);
}
