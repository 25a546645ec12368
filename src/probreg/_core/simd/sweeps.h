/* Products of a row-major tile with a few vectors, on which BLAS spends more time packing than multiplying. */
#ifndef PROBREG_SWEEPS_H
#define PROBREG_SWEEPS_H

#include "variant.h"

#define SWEEP_MULTIPLE 8

typedef struct {
    /* out += a b, where a is rows x inner and b is inner x width. The rows of b are read, and the rest ignored, up to
     * a multiple of SWEEP_MULTIPLE. */
    void (*add_product)(ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t width, const double *a, ptrdiff_t a_stride,
                        const double *b, ptrdiff_t b_stride, double *out, ptrdiff_t out_stride);
    /* Add the tile's squares to `out`: along each row with a weight for each column, or the other way. */
    void (*add_row_squares)(ptrdiff_t rows, ptrdiff_t width, const double *tile, ptrdiff_t stride,
                            const double *weights, double *out);
    void (*add_column_squares)(ptrdiff_t rows, ptrdiff_t width, const double *tile, ptrdiff_t stride,
                               const double *weights, double *out);
} SweepKernels;

DECLARE_VARIANTS(SweepKernels, sweep_kernels)

#endif
