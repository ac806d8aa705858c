#include "thread_memory.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
    _Alignas(64) size_t size;
} header;

static pthread_key_t key;

__attribute__((constructor)) static void create_key(void) { pthread_key_create(&key, free); }

char *mlp_thread_memory(size_t size) {
    header *held = pthread_getspecific(key);
    if (!held || held->size < size) {
        void *larger;
        if (posix_memalign(&larger, _Alignof(header), sizeof *held + size)) return NULL;
        if (pthread_setspecific(key, larger)) {
            free(larger);
            return NULL;
        }
        free(held);
        held = larger;
        held->size = size;
    }
    return (char *)(held + 1);
}
