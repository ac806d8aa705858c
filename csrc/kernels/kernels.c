/* Compiled once for each instruction set and float type, with MLP_ISA_HEADER, MLP_BITS and MLP_KERNELS set.
 */
#include "gemm.h"
#include "losses.h"
#include "naive.h"
#include "outputs.h"
#include "rowwise.h"
#include "statistics.h"

static double multiply_add_loop(int64_t iterations) {
    static volatile real opaque = 1;
    const vec factor = vsplat(opaque), step = vsplat(opaque);
    vec sums[12];
    UNROLL
    for (int i = 0; i < 12; i++) sums[i] = vsplat(opaque);
    for (int64_t n = 0; n < iterations; n++) {
        UNROLL
        for (int i = 0; i < 12; i++) sums[i] = vfma(sums[i], factor, step);
    }
    UNROLL
    for (int i = 1; i < 12; i++) sums[0] += sums[i];
    /* Using the sums keeps the loop alive. */
    return vsum(sums[0]) > 0 ? (double)iterations * 12 * 2 * LANES : 0;
}

const mlp_kernels MLP_KERNELS = {
    .item = sizeof(real),
    .gemm = gemm,
    .gemm_for = gemm_for,
    .skips_zeros = skipping_pays,
    .gemm_naive = gemm_naive,
    .single_output = single_output,
    .apply_epilogue = apply_epilogue,
    .sum_rows = sum_rows,
    .gather = gather,
    .csr_forward = csr_forward,
    .csr_gradient = csr_gradient,
    .sparse_step = sparse_step,
    .norm_forward = norm_forward,
    .norm_derivative = norm_derivative,
    .norm_gradient = norm_gradient,
    .scale_columns = scale_columns,
    .sum_squares = sum_squares,
    .find_bad_row = find_bad_row,
    .outputs = outputs,
    .labels = labels,
    .widen = widen,
    .write_row = write_row,
    .unit_rows = unit_rows,
    .output_derivatives = output_derivatives,
    .targets = targets,
    .loss = loss,
    .summarize_columns = summarize_columns,
    .row_peaks = row_peaks,
    .multiply_add_loop = multiply_add_loop,
};
