/* One network among threads. No one ever waits, so a fork in mid-call cannot leave a child stuck. */
#include "../mlp.h"

#define LOAD(field) __atomic_load_n(&shared->field, __ATOMIC_SEQ_CST)
#define ADD(field, amount) __atomic_add_fetch(&shared->field, (uint64_t)(amount), __ATOMIC_SEQ_CST)

bool mlp_begin_writing(mlp_shared_network *shared, uint64_t thread) {
    if (!__atomic_compare_exchange_n(&shared->writer, &(uint64_t){0}, thread, false, __ATOMIC_SEQ_CST,
                                     __ATOMIC_SEQ_CST))
        return false;
    ADD(writes, 1);
    __atomic_thread_fence(__ATOMIC_RELEASE); /* the count changes before anything else does */
    return true;
}

void mlp_end_writing(mlp_shared_network *shared) { __atomic_store_n(&shared->writer, 0, __ATOMIC_RELEASE); }

bool mlp_is_writer(const mlp_shared_network *shared, uint64_t thread) { return LOAD(writer) == thread; }

bool mlp_begin_reading(uint64_t *token, const mlp_shared_network *shared, uint64_t thread) {
    /* In this order, a writer that the second look misses has not yet counted itself, or has finished. */
    *token = LOAD(writes);
    const uint64_t writer = LOAD(writer);
    return !writer || writer == thread;
}

bool mlp_end_reading(const mlp_shared_network *shared, uint64_t token) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return LOAD(writes) == token;
}

bool mlp_borrow(mlp_network *copy, uint64_t *token, mlp_shared_network *shared, uint64_t thread) {
    ADD(borrowers, 1);
    if (mlp_begin_reading(token, shared, thread)) {
        *copy = shared->net;
        if (mlp_end_reading(shared, *token)) return true;
    }
    mlp_give_back(shared);
    return false;
}

void mlp_give_back(mlp_shared_network *shared) { ADD(borrowers, -1); }

bool mlp_is_borrowed(const mlp_shared_network *shared) { return LOAD(borrowers) > 0; }
