/* Adam's moments decay into denormal numbers, which many CPUs handle a hundred times more slowly. Every
 * thread flushes them to zero while it computes, and callers get their own mode back. */
#ifndef MLP_FLOAT_MODE_H
#define MLP_FLOAT_MODE_H

#include <stdint.h>

typedef uint64_t mlp_float_mode;

#if defined(__x86_64__)
#include <xmmintrin.h>
#define MLP_FLUSH_BITS 0x8040u
static inline mlp_float_mode mlp_get_float_mode(void) { return _mm_getcsr(); }
static inline void mlp_set_float_mode(mlp_float_mode mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define MLP_FLUSH_BITS (1u << 24)
static inline mlp_float_mode mlp_get_float_mode(void) {
    mlp_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void mlp_set_float_mode(mlp_float_mode mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "mlpfast supports x86-64 and aarch64"
#endif

/* Returns the mode to restore. */
static inline mlp_float_mode mlp_flush_denormals(void) {
    const mlp_float_mode before = mlp_get_float_mode();
    mlp_set_float_mode(before | MLP_FLUSH_BITS);
    return before;
}

#endif
