/* The log-density of every univariate distribution, over arrays of any length. */
#ifndef PROBREG_DENSITIES_H
#define PROBREG_DENSITIES_H

#include "variant.h"

enum {
    DISTRIBUTION_NORMAL, DISTRIBUTION_STUDENT_T, DISTRIBUTION_POISSON, DISTRIBUTION_BINOMIAL, DISTRIBUTION_GAMMA,
    DISTRIBUTION_INVERSE_GAUSSIAN, DISTRIBUTION_NEGATIVE_BINOMIAL, DISTRIBUTION_TWEEDIE, DISTRIBUTION_COUNT
};

/* Contiguous values, or with `stride` 0 one value that all rows share. */
typedef struct {
    const double *values;
    ptrdiff_t stride;
} Argument;

/* The arguments are y and then the parameters. */
typedef void (*Density)(ptrdiff_t count, const Argument *arguments, double *out);
typedef struct {
    Density by_distribution[DISTRIBUTION_COUNT];
} DensityKernels;

DECLARE_VARIANTS(DensityKernels, density_kernels)

#endif
