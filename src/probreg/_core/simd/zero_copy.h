/* A linear predictor and its sums, from rows of a caller's matrix that are read without copying.
 *
 * As in pack.h, an element x represents (x - shift) * scale. Vectors by column begin with the intercept, if there is
 * one.
 */
#ifndef PROBREG_ZERO_COPY_H
#define PROBREG_ZERO_COPY_H

#include "gram.h"
#include "prefetch.h"
#include "pack.h"

#define ZERO_COPY_ROW_MULTIPLE 64
#define ZERO_COPY_MARGIN_ROWS 8
#define ZERO_COPY_MAX_WIDTH 512

enum { GRAM_NONE, GRAM_DOUBLE, GRAM_FLOAT };

/* At most GRAM_MAX_ROWS rows of floats that are contiguous along the rows or along the columns. In the first case,
 * loads run into the row before and ZERO_COPY_MARGIN_ROWS after, which must exist. */
typedef struct {
    const Matrix *matrix;
    ptrdiff_t first, rows;
    int intercept, gram;
    const double *shift, *scale;
    Strip strip;           /* the part of the Gram matrix that `add_sums` writes */
    PrefetchPlan prefetch; /* the next rows, which both kernels prefetch */
} Window;

typedef struct {
    double information, squared_score;
    int has_negative_information; /* or a NaN */
} RowTotals;

typedef struct {
    PrefetchPlan (*plan_prefetch)(const Matrix *matrix, ptrdiff_t first, ptrdiff_t rows);
    /* Returns true if every predictor is far from overflow. Otherwise the rows must be packed, because the cause may be
     * an element outside the window. */
    int (*predict)(Window *window, const double *coef, double *out);
    /* Adds the rows times their scores to `gradient`, and what gram.h describes to `gram`. The elements must be finite
     * and the weights not negative. `scratch` is as large as the block of gram.h. */
    void (*add_sums)(Window *window, const double *score, double *gradient, const double *weights, void *scratch,
                     ptrdiff_t stride, double *gram);
    /* `rows` is the padded count. */
    RowTotals (*sum_totals)(ptrdiff_t rows, const double *score, const double *information);
} ZeroCopyKernels;

DECLARE_VARIANTS(ZeroCopyKernels, zero_copy_kernels)

#endif
