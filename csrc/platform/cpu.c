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
DECLARE(neon)

static const struct {
    const mlp_kernels *floats[2];
    const mlp_narrow_kernels *narrow[3], *with_dot_products[3]; /* by mlp_precision */
} compiled[MLP_ISAS] = {
    [MLP_PORTABLE] = {KERNELS(portable)},
#if defined(__x86_64__)
    [MLP_AVX2] = {KERNELS(avx2), .with_dot_products = {NULL, NULL, &mlp_avx2_8_dot}},
    [MLP_AVX512] = {KERNELS(avx512), .with_dot_products = {NULL, &mlp_avx512_16_dot, &mlp_avx512_8_dot}},
#else
    [MLP_NEON] = {KERNELS(neon), .with_dot_products = {NULL, NULL, &mlp_neon_8_dot}},
#endif
};

static bool is_supported[MLP_ISAS] = {[MLP_PORTABLE] = true}, has_dot_products[MLP_ISAS][3];

#if defined(__x86_64__)
static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* Once, since a virtual machine takes microseconds over each CPUID. Not __builtin_cpu_supports: under Zig's
 * runtime it finds no feature at all. */
__attribute__((constructor)) static void examine_cpu(void) {
    struct {
        unsigned a, b, c, d;
    } vendor = {0}, basic = {0}, extended = {0}, more = {0};
    __get_cpuid(0, &vendor.a, &vendor.b, &vendor.c, &vendor.d);
    __get_cpuid(1, &basic.a, &basic.b, &basic.c, &basic.d);
    __get_cpuid_count(7, 0, &extended.a, &extended.b, &extended.c, &extended.d);
    if (extended.a >= 1) __get_cpuid_count(7, 1, &more.a, &more.b, &more.c, &more.d);
    /* Which registers the system saves when it switches threads. */
    unsigned saved = 0;
    if (basic.c & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    enum { YMM = 0x6, ZMM = 0xe6, AVX_VNNI = 1 << 4, AVX512_BF16 = 1 << 5 };

    is_supported[MLP_AVX2] = has_all(saved, YMM) && has_all(basic.c, bit_AVX | bit_FMA | bit_POPCNT) &&
                             has_all(extended.b, bit_AVX2 | bit_BMI | bit_BMI2);
    is_supported[MLP_AVX512] = is_supported[MLP_AVX2] && has_all(saved, ZMM) &&
                               has_all(extended.b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
    has_dot_products[MLP_AVX2][MLP_INT8] = more.a & AVX_VNNI;
    has_dot_products[MLP_AVX512][MLP_INT8] = extended.c & bit_AVX512VNNI;
    /* Intel's cores issue it at half the rate of a multiply-add or less, so it gains nothing there. */
    has_dot_products[MLP_AVX512][MLP_BFLOAT16] = (more.a & AVX512_BF16) && vendor.b == signature_AMD_ebx;
}
#else
__attribute__((constructor)) static void examine_cpu(void) {
    is_supported[MLP_NEON] = true;
#if defined(__linux__)
    has_dot_products[MLP_NEON][MLP_INT8] = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__ARM_FEATURE_DOTPROD)
    has_dot_products[MLP_NEON][MLP_INT8] = true;
#endif
}
#endif

bool mlp_isa_supported(mlp_isa isa) { return is_supported[isa]; }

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
