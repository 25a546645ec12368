/* The inner loops of the reduction to tridiagonal form, and of the search for that form's eigenvalues. */
#ifndef PROBREG_TRIDIAGONAL_H
#define PROBREG_TRIDIAGONAL_H

#include "variant.h"

typedef struct {
    /* out += s x, where s is the symmetric matrix whose lower triangle is `lower` in rows [first, end), and else 0. */
    void (*add_symmetric_product)(ptrdiff_t first, ptrdiff_t end, const double *lower, ptrdiff_t stride,
                                  const double *x, double *out);
    /* Writes `count` ascending eigenvalues, from number `first` on, of a matrix whose norm is at most 1. `squares[i]`
     * is the square of the element to the left of `diagonal[i]`, and is at least 1e-34. */
    void (*bisect_eigenvalues)(ptrdiff_t size, const double *diagonal, const double *squares, ptrdiff_t first,
                               ptrdiff_t count, double *values);
} TridiagonalKernels;

DECLARE_VARIANTS(TridiagonalKernels, tridiagonal_kernels)

#endif
