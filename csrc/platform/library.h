/* Loading a shared library by its path, apart from all others in the process. */
#ifndef MLP_LIBRARY_H
#define MLP_LIBRARY_H

/* The path is in the file system's encoding; on Windows, UTF-8. With NULL, *problem says why. */
void *mlp_open_library(const char *path, const char **problem);
void *mlp_find_symbol(void *library, const char *name);

#endif
