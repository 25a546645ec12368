/* The row-by-row arithmetic of normal and Student t fits. Blocks are as in pack.h, and `rows` is the padded count. */
#ifndef PROBREG_ROW_WEIGHTS_H
#define PROBREG_ROW_WEIGHTS_H

#include "prefetch.h"
#include "variant.h"

/* Overwrites each row with the product of a row-major lower triangle and that row. */
#define WHITEN_SIGNATURE(name, real) \
    void name(ptrdiff_t rows, ptrdiff_t stride, real *block, ptrdiff_t columns, const real *lower, PrefetchPlan prefetch)

/* Writes each row's sum of squares, and returns how many of them are NaN or above `limit`. */
#define SQUARED_NORMS_SIGNATURE(name, real) \
    ptrdiff_t name(ptrdiff_t rows, ptrdiff_t stride, const real *block, ptrdiff_t columns, double limit, double *out)

typedef struct {
    WHITEN_SIGNATURE((*whiten_double), double);
    WHITEN_SIGNATURE((*whiten_float), float);
    SQUARED_NORMS_SIGNATURE((*compute_squared_norms_double), double);
    SQUARED_NORMS_SIGNATURE((*compute_squared_norms_float), float);
    double (*sum_values)(ptrdiff_t rows, const double *values);
    /* With m = distances / scale and a = m / (df + m), adds the weighted sums of log(1 + m / df), a and a^2 to `sums`,
     * and writes weights (df + outputs) / (df + m) to `out` unless it is NULL. At df = inf, a is m. */
    void (*add_student_sums)(ptrdiff_t rows, const double *distances, const double *weights, double df,
                             double outputs, double scale, double *sums, double *out);
    /* Writes the factor by which each row's weight w must change to equal (df + outputs) / (df + m), if that row alone
     * moved. `self_influences` is each row's fraction of the fit in its own direction. */
    void (*compute_weight_factors)(ptrdiff_t rows, const double *distances, const double *w,
                                   const double *self_influences, double df, double outputs, double *out);
} RowWeightKernels;

DECLARE_VARIANTS(RowWeightKernels, row_weight_kernels)

#endif
