/* exp and log for regular arguments, which are far from overflow and underflow, and so need no special cases. */
#ifndef PROBREG_REGULAR_INLINE_H
#define PROBREG_REGULAR_INLINE_H

#include "elementary_inline.h"

/* A product of a few regular factors and the exponential of a regular predictor is a normal number. */
#define MAX_REGULAR_PREDICTOR 150
#define MAX_REGULAR_FACTOR 1e30

INLINE mask_double is_regular_factor(vector_double x) {
    return (x > 1 / MAX_REGULAR_FACTOR) & (x < MAX_REGULAR_FACTOR);
}

/* For |x| < 700. */
INLINE vector_double exp_regular(vector_double x) {
    vector_double k, p = compute_reduced_expm1(x, &k);
    vector_double power = compute_power_of_two(k);
    return power + power * p;
}

/* exp(x) - 1 - x for |x| < 700, without cancellation near 0. */
INLINE vector_double compute_exp_remainder(vector_double x) {
    vector_double k, r = reduce_exponent(x, &k), power = compute_power_of_two(k);
    return power * compute_reduced_exp_remainder(r) + ((power * r - x) + (power - 1));
}

INLINE vector_double log_regular(vector_double x) {
    vector_double k, f = split_exponent(x, &k);
    return join_log(k, f, compute_log_remainder(f));
}

/* Writes exp(factor x). `count` is a multiple of the lanes. */
INLINE void write_exponentials(ptrdiff_t count, const double *x, double factor, double *restrict out) {
    for (ptrdiff_t i = 0; i < count; i += LANES_double) store_double(out + i, exp_regular(factor * load_double(x + i)));
}

#endif
