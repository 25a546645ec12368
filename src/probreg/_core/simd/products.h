/* Register-blocked products of blocks (see pack.h). `rows` is the padded count. Small matrices are row-major. */
#ifndef PROBREG_PRODUCTS_H
#define PROBREG_PRODUCTS_H

#include "variant.h"

enum {
    PRODUCT_ADD = 1,   /* add to the output block instead of overwriting it */
    PRODUCT_LOWER = 2, /* the coefficients are lower trapezoidal: output c ignores inputs past c + inputs - outputs */
};

/* sums[i][j] += sum over rows of weight * a_i * b_j. The weight may be NULL. With `lower`, only j <= i is written. */
#define CROSS_SIGNATURE(name, real)                                                                          \
    void name(ptrdiff_t rows, ptrdiff_t stride, const real *a, ptrdiff_t a_columns, const real *b,           \
              ptrdiff_t b_columns, const real *weight, int lower, double *sums, ptrdiff_t sums_stride)

/* out_c = sum over j of coef[c][j] * in_j. With PRODUCT_LOWER the ignored coefficients must be zero, and `out` may
 * be the last columns of `in`. */
#define PRODUCT_SIGNATURE(name, real)                                                                        \
    void name(ptrdiff_t rows, ptrdiff_t stride, const real *in, ptrdiff_t inputs, const real *coef,          \
              ptrdiff_t coef_stride, real *out, ptrdiff_t outputs, int options)

typedef struct {
    CROSS_SIGNATURE((*cross_double), double);
    CROSS_SIGNATURE((*cross_float), float);
    PRODUCT_SIGNATURE((*product_double), double);
    PRODUCT_SIGNATURE((*product_float), float);
} ProductKernels;

DECLARE_VARIANTS(ProductKernels, product_kernels)

#endif
