#ifndef MLP_THREAD_MEMORY_H
#define MLP_THREAD_MEMORY_H

#include <stddef.h>

/* At least `size` bytes, aligned to a cache line, or NULL. Each calling thread keeps its block until it ends,
 * so a later call neither allocates nor faults pages in. */
char *mlp_thread_memory(size_t size);

#endif
