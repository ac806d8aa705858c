#define _GNU_SOURCE
#include "library.h"

#ifdef _WIN32
#include <stdio.h>
#include <windows.h>

void *mlp_open_library(const char *path, const char **problem) {
    static wchar_t wide[32768];
    static char message[32];
    const int search = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    void *library =
        MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, 32768) ? LoadLibraryExW(wide, NULL, search) : NULL;
    snprintf(message, sizeof message, "Windows error %lu", GetLastError());
    *problem = message;
    return library;
}

void *mlp_find_symbol(void *library, const char *name) { return (void *)GetProcAddress(library, name); }
#else
#include <dlfcn.h>

/* RTLD_LOCAL hides the library's symbols from others, but its own calls would still go to a global OpenBLAS
 * first: on Arm, the kernels' names have no prefix. A sanitizer's runtime aborts at RTLD_DEEPBIND. */
static int own_symbols_first(void) {
#ifdef RTLD_DEEPBIND
    if (!dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path")) return RTLD_DEEPBIND;
#endif
    return 0;
}

void *mlp_open_library(const char *path, const char **problem) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | own_symbols_first());
    if (!library) *problem = dlerror();
    return library;
}

void *mlp_find_symbol(void *library, const char *name) { return dlsym(library, name); }
#endif
