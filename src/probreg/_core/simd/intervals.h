/* Minus the log probability of an interval, for the families whose kernel states its tails. See tail_body.h. */
#ifndef PROBREG_INTERVALS_H
#define PROBREG_INTERVALS_H

#include "family.h"

typedef struct {
    int (*has_tails)(int kind);
    double (*evaluate_intervals)(const Family *family, const FamilyBlock *rows, const Derivatives *out);
} IntervalKernels;

DECLARE_VARIANTS(IntervalKernels, interval_kernels)

#endif
