/* The products of every pair of rows, as the lower triangle of a row-major float matrix.
 * Rows and vectors have capacity for `size` rounded up to ROW_MULTIPLE. Elements above the diagonal are undefined. */
#ifndef PROBREG_ROW_GRAM_H
#define PROBREG_ROW_GRAM_H

#include "variant.h"

typedef struct {
    /* lower = scale (lower - the sum of factors[c] v v'), over `count` vectors v that are `stride` apart. */
    void (*subtract_outer)(ptrdiff_t size, float *lower, ptrdiff_t stride, float scale, ptrdiff_t count,
                           const float *vectors, const float *factors);
    /* Writes the product of x with the symmetric matrix whose elements are the squares of those of `lower`. */
    void (*multiply_squared_matrix)(ptrdiff_t size, const float *lower, ptrdiff_t stride, const float *x, float *out);
} RowGramKernels;

DECLARE_VARIANTS(RowGramKernels, row_gram_kernels)

#endif
