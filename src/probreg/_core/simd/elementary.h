/* Elementary functions over arrays of any length. The output may be the input. */
#ifndef PROBREG_ELEMENTARY_H
#define PROBREG_ELEMENTARY_H

#include "variant.h"

typedef void (*ArrayFunction)(ptrdiff_t count, const double *x, double *out);
typedef struct {
    ArrayFunction exp, expm1, log, log1p;
} ElementaryKernels;

DECLARE_VARIANTS(ElementaryKernels, elementary_kernels)

#endif
