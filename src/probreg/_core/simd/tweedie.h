/* Tweedie's series, summed over rows. The series of one vector is declared in distributions_inline.h. */
#ifndef PROBREG_TWEEDIE_H
#define PROBREG_TWEEDIE_H

#include "simd.h"

#define TWEEDIE_ROW_MULTIPLE (2 * LANES_double)
#define TWEEDIE_MAX_ROWS 256

/* Writes the weighted sum of the saturated log-likelihoods of y times the exposure, and its two derivatives in the log
 * of the dispersion. `count` is a multiple of TWEEDIE_ROW_MULTIPLE. `y` and `exposure`, which may be NULL, are positive
 * normal numbers. */
void VARIANT(sum_tweedie_saturated)(ptrdiff_t count, const double *y, const double *exposure, const double *weight,
                                    double dispersion, double power, double *sums);

#endif
