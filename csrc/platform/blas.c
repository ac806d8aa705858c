/* Our own copy of OpenBLAS. It is loaded by path and kept local, so that it never binds to, or changes the
 * threads of, a copy that NumPy or SciPy uses. It runs on one thread, called from our pool: two spinning
 * pools would fight for the cores. */
#include "blas.h"
#include "library.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112 };

static void (*sgemm)(int, int, int, int, int, int, float, const float *, int, const float *, int, float,
                     float *, int);
static void (*dgemm)(int, int, int, int, int, int, double, const double *, int, const double *, int, double,
                     double *, int);
static const char *(*get_config)(void), *(*get_corename)(void);

/* A fork in mid-GEMM can leave OpenBLAS's allocator locked in the child, and an exit unmaps the buffers
 * that a GEMM is using. So both close a gate and wait for the GEMMs under way. */
static atomic_int running, closings;

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL); }

static void enter_gate(void) {
    for (running++; closings; running++)
        for (running--; closings;) nap();
}

#ifdef _WIN32
/* There is no fork, and an exit ends all other threads first, so waiting for them would hang. */
static void guard_fork_and_exit(void) {}
#else
static void close_gate(void) {
    for (closings++; running;) nap();
}

static void open_gate(void) { closings--; }
static void reset_gate(void) { running = closings = 0; }

static void guard_fork_and_exit(void) {
    pthread_atfork(close_gate, open_gate, reset_gate);
    atexit(close_gate);
}
#endif

const char *mlp_load_blas(const char *path) {
    if (sgemm) return NULL;
    const char *problem;
    void *library = mlp_open_library(path, &problem);
    if (!library) return problem;
    /* Not openblas_set_num_threads: it calls this one by name, and could reach another copy's. */
    void (*set_threads)(int) = mlp_find_symbol(library, "scipy_goto_set_num_threads");
    get_config = mlp_find_symbol(library, "scipy_openblas_get_config");
    get_corename = mlp_find_symbol(library, "scipy_openblas_get_corename");
    dgemm = mlp_find_symbol(library, "scipy_cblas_dgemm");
    if (set_threads && get_config && get_corename && dgemm) {
        set_threads(1);
        guard_fork_and_exit();
        sgemm = mlp_find_symbol(library, "scipy_cblas_sgemm");
    }
    return sgemm ? NULL : "the library lacks a function of scipy-openblas32";
}

const char *mlp_blas_version(void) { return get_config(); }
const char *mlp_blas_kernel(void) { return get_corename(); }

/* Rows [row, row + m) and columns [column, column + n) of the product go to c, and then to the epilogue. */
static void multiply(const mlp_kernels *kernels, const mlp_epilogue *e, const mlp_gemm *p, mlp_block c) {
    const int item = kernels->item, lda = (int)p->a.stride, ldb = (int)p->b.stride,
              ldc = (int)c.values.stride;
    const int a_form = p->a_transposed ? TRANSPOSED : AS_STORED,
              b_form = p->b_transposed ? TRANSPOSED : AS_STORED;
    const void *a = (char *)p->a.data + c.row * (p->a_transposed ? 1 : p->a.stride) * item;
    const void *b = (char *)p->b.data + c.column * (p->b_transposed ? p->b.stride : 1) * item;
    enter_gate();
    if (item == sizeof(float))
        sgemm(ROW_MAJOR, a_form, b_form, c.rows, c.columns, p->k, 1, a, lda, b, ldb, 0, c.values.data, ldc);
    else
        dgemm(ROW_MAJOR, a_form, b_form, c.rows, c.columns, p->k, 1, a, lda, b, ldb, 0, c.values.data, ldc);
    running--;
    kernels->apply_epilogue(e, &c);
}

void mlp_blas_gemm(const mlp_kernels *kernels, const mlp_epilogue *e, const mlp_gemm *p, void *scratch) {
    /* Each call packs its operands anew, so an epilogue that does not read its output gets one call, in
     * place. */
    if (e->kind == MLP_BIAS || e->kind == MLP_BIAS_RELU || e->kind == MLP_ACTIVATE) {
        multiply(kernels, e, p, (mlp_block){e->out, 0, 0, p->m, p->n, 1, 0});
        return;
    }
    const int most_columns = MLP_BLOCK_BYTES / MLP_CHUNK_ROWS / kernels->item;
    for (int row = 0; row < p->m; row += MLP_CHUNK_ROWS)
        for (int column = 0; column < p->n; column += most_columns) {
            const int m = mlp_min(MLP_CHUNK_ROWS, p->m - row), n = mlp_min(most_columns, p->n - column);
            multiply(kernels, e, p,
                     (mlp_block){{scratch, mlp_ceil_div(n, 16) * 16}, row, column, m, n, 1, 0});
        }
}
