/* Preloaded by test_no_memory.py. Refuses one request: any from the engine, or a large one from anywhere. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);

long requests_until_refusal; /* zero for never */
long engine_refusals;

static bool refuses(size_t size, void *caller) {
    if (!requests_until_refusal) return false;
    Dl_info place;
    const bool engine = dladdr(caller, &place) && strstr(place.dli_fname, "_mlpfast/_core");
    if ((!engine && size < 4096) || --requests_until_refusal) return false;
    engine_refusals += engine;
    return true;
}

#define REFUSES(size) refuses(size, __builtin_return_address(0))

void *malloc(size_t size) { return REFUSES(size) ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return REFUSES(count * size) ? NULL : __libc_calloc(count, size); }

int posix_memalign(void **out, size_t alignment, size_t size) {
    return !REFUSES(size) && (*out = __libc_memalign(alignment, size)) ? 0 : ENOMEM;
}

/* Nor is there ever room for a thread's stack. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    return EAGAIN;
}
