#include "thread_memory.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

enum { ALIGNMENT = 64 };

/* An allocation begins with its size. */
static pthread_key_t key;

__attribute__((constructor)) static void create_key(void) { pthread_key_create(&key, free); }

char *mlp_thread_memory(size_t size) {
    size_t *held = pthread_getspecific(key);
    if (!held || *held < size) {
        size_t *larger = malloc(sizeof size + ALIGNMENT + size);
        if (!larger || pthread_setspecific(key, larger)) {
            free(larger);
            return NULL;
        }
        free(held);
        held = larger;
        *held = size;
    }
    return (char *)(held + 1) + (-(uintptr_t)(held + 1) & (ALIGNMENT - 1));
}
