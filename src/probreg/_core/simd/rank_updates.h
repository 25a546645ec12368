/* Low-rank updates of a square, row-major matrix. */
#ifndef PROBREG_RANK_UPDATES_H
#define PROBREG_RANK_UPDATES_H

#include "variant.h"

typedef struct {
    /* out = keep * matrix + a_factor * a a' + b_factor * b b', which is exactly symmetric if the matrix is. */
    void (*add_two_outer_products)(ptrdiff_t size, const double *matrix, double matrix_factor, const double *a,
                                   double a_factor, const double *b, double b_factor, double *out);
} RankUpdateKernels;

DECLARE_VARIANTS(RankUpdateKernels, rank_update_kernels)

#endif
