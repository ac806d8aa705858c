/* Which kernels this CPU can run. */
#include "../kernels/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

/* setup.py compiles each of these. */
#define DECLARE(isa)                                                                                         \
    extern const mlp_kernels mlp_##isa##_32, mlp_##isa##_64;                                                 \
    extern const mlp_narrow_kernels mlp_##isa##_16, mlp_##isa##_8, mlp_##isa##_16_dot, mlp_##isa##_8_dot;
#define KERNELS(isa)                                                                                         \
    .floats = {&mlp_##isa##_32, &mlp_##isa##_64}, .narrow = {NULL, &mlp_##isa##_16, &mlp_##isa##_8}
DECLARE(portable)
DECLARE(avx2)
DECLARE(avx512)

static const struct {
    const mlp_kernels *floats[2];
    const mlp_narrow_kernels *narrow[3], *with_dot_products[3]; /* by mlp_precision */
} compiled[3] = {
#if defined(__x86_64__)
    [MLP_PORTABLE] = {KERNELS(portable)},
    [MLP_AVX2] = {KERNELS(avx2), .with_dot_products = {NULL, NULL, &mlp_avx2_8_dot}},
    [MLP_AVX512] = {KERNELS(avx512), .with_dot_products = {NULL, &mlp_avx512_16_dot, &mlp_avx512_8_dot}},
#elif defined(__aarch64__)
    [MLP_PORTABLE] = {KERNELS(portable), .with_dot_products = {NULL, NULL, &mlp_portable_8_dot}},
#else
    [MLP_PORTABLE] = {KERNELS(portable)},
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

static bool has_dot_products[3][3];

/* Once, since a virtual machine takes microseconds over each CPUID. */
__attribute__((constructor)) static void find_dot_products(void) {
#if defined(__x86_64__)
    unsigned extensions = 0, unused;
    __builtin_cpu_init();
    __get_cpuid_count(7, 1, &extensions, &unused, &unused, &unused);
    has_dot_products[MLP_AVX2][MLP_INT8] = extensions >> 4 & 1;
    has_dot_products[MLP_AVX512][MLP_INT8] = __builtin_cpu_supports("avx512vnni");
    /* Intel's cores issue it at half the rate of a multiply-add or less, so it gains nothing there. */
    has_dot_products[MLP_AVX512][MLP_BFLOAT16] = (extensions >> 5 & 1) && __builtin_cpu_is("amd");
#elif defined(__aarch64__) && defined(__linux__)
    has_dot_products[MLP_PORTABLE][MLP_INT8] = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__ARM_FEATURE_DOTPROD)
    has_dot_products[MLP_PORTABLE][MLP_INT8] = true;
#endif
}

bool mlp_has_dot_products(mlp_isa isa, mlp_precision precision) {
    return has_dot_products[isa][precision] && compiled[isa].with_dot_products[precision]->has_dot_products;
}

const mlp_kernels *mlp_kernels_for(mlp_isa isa, mlp_type type) {
    return compiled[isa].floats[type == MLP_F64];
}

const mlp_narrow_kernels *mlp_narrow_kernels_for(const mlp_network *net, mlp_precision precision) {
    const bool dots = net->dot_products && mlp_has_dot_products(net->isa, precision);
    return (dots ? compiled[net->isa].with_dot_products : compiled[net->isa].narrow)[precision];
}

double mlp_multiply_add_loop(mlp_isa isa, int64_t iterations) {
    return mlp_kernels_for(isa, MLP_F32)->multiply_add_loop(iterations);
}
