/* Which kernels this CPU can run. */
#include "../kernels/kernels.h"

extern const mlp_kernels mlp_portable_32, mlp_portable_64;
#ifdef __x86_64__
extern const mlp_kernels mlp_avx2_32, mlp_avx2_64, mlp_avx512_32, mlp_avx512_64;
#endif

static const mlp_kernels *const compiled[][2] = {
    [MLP_PORTABLE] = {&mlp_portable_32, &mlp_portable_64},
#ifdef __x86_64__
    [MLP_AVX2] = {&mlp_avx2_32, &mlp_avx2_64},
    [MLP_AVX512] = {&mlp_avx512_32, &mlp_avx512_64},
#endif
};

bool mlp_isa_supported(mlp_isa isa) {
#ifdef __x86_64__
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
    if (isa == MLP_AVX2) return avx2;
    if (isa == MLP_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#endif
    return isa == MLP_PORTABLE;
}

const mlp_kernels *mlp_kernels_for(mlp_isa isa, mlp_type type) { return compiled[isa][type == MLP_F64]; }

double mlp_multiply_add_loop(mlp_isa isa, int64_t iterations) {
    return mlp_kernels_for(isa, MLP_F32)->multiply_add_loop(iterations);
}
