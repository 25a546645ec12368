/* Special functions over arrays of any length. */
#ifndef PROBREG_SPECIAL_H
#define PROBREG_SPECIAL_H

#include "elementary.h"

typedef void (*PairFunction)(ptrdiff_t count, const double *x, const double *y, double *out);
typedef struct {
    ArrayFunction log_gamma, digamma, trigamma, stirling_error, log1pmx, normal_log_cdf;
    PairFunction half_deviance, log_gamma_ratio;
} SpecialKernels;

DECLARE_VARIANTS(SpecialKernels, special_kernels)

#endif
