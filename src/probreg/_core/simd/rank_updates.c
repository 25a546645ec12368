#include "rank_updates.h"

#include "simd.h"

static void add_two_outer_products(ptrdiff_t size, const double *restrict matrix, double matrix_factor,
                                   const double *restrict a, double a_factor, const double *restrict b, double b_factor,
                                   double *restrict out) {
    for (ptrdiff_t i = 0; i < size; i++)
        for (ptrdiff_t j = 0; j < size; j++)
            out[i * size + j] =
                matrix_factor * matrix[i * size + j] + a_factor * (a[i] * a[j]) + b_factor * (b[i] * b[j]);
}

const RankUpdateKernels VARIANT(rank_update_kernels) = {add_two_outer_products};
