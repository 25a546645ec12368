/* The sums of which a checksum of outcomes consists. */
#ifndef PROBREG_CHECKSUMS_H
#define PROBREG_CHECKSUMS_H

#include "variant.h"

typedef struct {
    /* Adds the weighted sums of x, sqrt(|x|), 1 and |x| to `sums`. `rows` is padded, as in pack.h.
     * A weight of zero hides whatever its row holds. */
    void (*add_column)(ptrdiff_t rows, const double *values, const double *weights, double *sums);
} ChecksumKernels;

DECLARE_VARIANTS(ChecksumKernels, checksum_kernels)

#endif
