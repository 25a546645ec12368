/* The two ends of a prediction that memory bandwidth limits: reading the features, and writing the outputs. */
#ifndef PROBREG_AFFINE_H
#define PROBREG_AFFINE_H

#include "pack.h"

#define AFFINE_MAX_ROWS 2048

typedef struct {
    /* sums[i] += (matrix(first + i, j) - shift[j]) * coef[j] for each j in order, so it rounds as the product of a
     * packed block does. `sums` is a padded column of at most AFFINE_MAX_ROWS rows. `shift` may be NULL. */
    void (*add_product)(const Matrix *matrix, ptrdiff_t first, ptrdiff_t rows, const double *shift, const double *coef,
                        double *sums);
    /* out[i * columns + j] = block(i, j) + intercept[j] */
    void (*write_rows)(ptrdiff_t rows, ptrdiff_t stride, const double *block, ptrdiff_t columns,
                       const double *intercept, double *out);
    int (*is_finite)(ptrdiff_t count, const double *values);
} AffineKernels;

DECLARE_VARIANTS(AffineKernels, affine_kernels)

#endif
