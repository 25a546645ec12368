/* The weighted Gram matrix of a block (see pack.h), by whichever kernel is faster at its width. */
#ifndef PROBREG_GRAM_H
#define PROBREG_GRAM_H

#include "prefetch.h"
#include "variant.h"

#define GRAM_MAX_ROWS 256
#define GRAM_COLUMN_MULTIPLE 16

/* One of `count` interleaved sets of the result's rows. The result is bitwise independent of the count. */
typedef struct {
    int index, count;
} Strip;

/* Adds the weighted products of the columns to the lower triangle of `sums`, and may add to elements just above it.
 * `rows` is the padded count. The weights are NULL or not negative, and a zero hides whatever its row holds.
 * Only the strip's rows are written. A narrow block is all the first strip's.
 * The block is destroyed, and must have capacity for a multiple of GRAM_COLUMN_MULTIPLE columns. */
#define GRAM_SIGNATURE(name, real)                                                                      \
    void name(ptrdiff_t rows, ptrdiff_t stride, real *block, ptrdiff_t columns, const double *weights, \
              double *sums, ptrdiff_t sums_stride, Strip strip, PrefetchPlan prefetch)

/* The same from weighted panels: each vector's width of columns, from column j on, lies row by row at j * stride. */
#define OUTER_SIGNATURE(name, real)                                                                   \
    void name(ptrdiff_t rows, ptrdiff_t stride, const real *panels, ptrdiff_t columns, double *sums, \
              ptrdiff_t sums_stride, Strip strip, PrefetchPlan prefetch)

typedef struct {
    GRAM_SIGNATURE((*gram_double), double);
    GRAM_SIGNATURE((*gram_float), float);
    OUTER_SIGNATURE((*outer_products_double), double);
    OUTER_SIGNATURE((*outer_products_float), float);
} GramKernels;

DECLARE_VARIANTS(GramKernels, gram_kernels)

#endif
