/* The sums from which the statistics of `sample_weight` follow. */
#ifndef PROBREG_WEIGHT_SUMS_H
#define PROBREG_WEIGHT_SUMS_H

#include "variant.h"

typedef struct {
    double total; /* NaN if a weight is negative or NaN */
    double squares, positive_count, fractional_count;
} WeightSums;

typedef struct {
    /* The squares are those of the weights times `scale`. `weights` needs no padding. */
    WeightSums (*sum_block)(const double *weights, ptrdiff_t count, double scale);
} WeightSumKernels;

DECLARE_VARIANTS(WeightSumKernels, weight_sum_kernels)

#endif
