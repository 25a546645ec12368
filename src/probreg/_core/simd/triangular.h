/* The inner loops of the blocked Cholesky factor and triangular inverse. A panel is row-major, PANEL elements wide. */
#ifndef PROBREG_TRIANGULAR_H
#define PROBREG_TRIANGULAR_H

#include "variant.h"

#define PANEL 32

typedef struct {
    /* out = initial + factor a panel, where a is rows x inner. `initial` may be NULL, or `out` itself. */
    void (*multiply_panel)(ptrdiff_t rows, ptrdiff_t inner, double factor, const double *a, ptrdiff_t a_stride,
                        const double *panel, ptrdiff_t panel_stride, const double *initial, ptrdiff_t initial_stride,
                        double *out, ptrdiff_t out_stride);
    /* Writes the transpose of up to PANEL rows to a panel, with zeros for the rest. `length` is a multiple of PANEL. */
    void (*pack_panel)(ptrdiff_t rows, ptrdiff_t length, const double *from, ptrdiff_t stride, double *panel);
    /* Overwrites a symmetric square panel, of which it reads the upper triangle, with the transpose of its Cholesky
     * factor. Returns 0, with undefined contents, if a squared pivot is not above `min_pivot`. */
    int (*factor_square)(double *square, double min_pivot);
    /* Writes the inverse of a lower triangle, of up to PANEL rows, to as many rows of a panel. */
    void (*invert_square)(ptrdiff_t rows, const double *lower, ptrdiff_t stride, double *inverse);
    /* Overwrite x with its product with the inverse of a lower triangle, or of its transpose. */
    void (*substitute_forward)(ptrdiff_t size, const double *lower, ptrdiff_t stride, double *x);
    void (*substitute_backward)(ptrdiff_t size, const double *lower, ptrdiff_t stride, double *x);
    /* to[j] = from[j] factor scales[j], where `scales` may be NULL and `to` may be `from`. */
    void (*scale_row)(ptrdiff_t count, const double *from, double factor, const double *scales, double *to);
    /* Copies rows [first, end) of a square's lower triangle to the upper one. `first` is a multiple of PANEL. */
    void (*mirror_rows)(ptrdiff_t first, ptrdiff_t end, double *square, ptrdiff_t stride);
} TriangularKernels;

DECLARE_VARIANTS(TriangularKernels, triangular_kernels)

#endif
