/* Quantiles on one vector. Every function takes a tail probability 0 < q <= 1/2. */
#ifndef PROBREG_INVERSION_INLINE_H
#define PROBREG_INVERSION_INLINE_H

#include <float.h>

#include "incomplete_inline.h"

#define MAX_ITERATIONS 300
/* Halley's method triples the number of correct digits, so a step this small is the last. */
#define STEP_TOLERANCE 2e-5

typedef TailVector (*VectorTailFunction)(const void *context, vector_double x);

/* The z with P(Z > z) = q < 0.001, by Newton's method on the log tail. */
OUTLINE vector_double compute_extreme_normal_quantile(vector_double q) {
    vector_double log_q = log_vector(q), z = sqrt_vector(-2 * log_q - log_vector(-4 * M_PI * log_q));
    for (int iteration = 0; iteration < 3; iteration++) {
        vector_double hazard = z + compute_hazard_excess(z);
        z -= ((0.5 * z * z + log_q) + (HALF_LOG_2PI + log_vector(hazard))) / hazard;
    }
    return z;
}

INLINE vector_double compute_standard_normal_quantile(vector_double q, mask_double is_upper) {
    /* A Chebyshev fit of z / (1 - 2 q) in w - 3, for w = -ln(4 q (1 - q)) up to 6. It is accurate to 2e-17. */
    static const double coefficients[24] = {
        6.132752489702978e-21, -1.4437111134670953e-20, -5.538268791289832e-19, 2.88659229663533e-18,
        1.8207157364353655e-17, -2.298766358977981e-16, 3.8757848610227776e-16, 8.964703158085323e-15,
        -7.485392850906112e-14, 8.755087129864631e-15, 3.816913233925058e-12, -2.4506254490801235e-11,
        -4.4442440825155594e-11, 1.5709047809438021e-09, -7.73175866740353e-09, -3.350091795919779e-08,
        6.363754915517761e-07, -2.472048272214037e-06, -1.7983737360546913e-05, 0.0002758583704803522,
        -0.0011825396095143893, -0.008114948652277377, 0.34171699465347344, 2.2960351246249897,
    };
    vector_double w = -log_vector(4 * q * (1 - q)), z = (1 - 2 * q) * sum_polynomial(coefficients, 24, w - 3);
    if (any_lane(w > 6)) z = select_double(w > 6, compute_extreme_normal_quantile(select_or(w > 6, q, 1e-4)), z);
    return negate_where(~is_upper, z);
}

/* The x > 0 whose tail is q, by Halley's method on the log tail, with steps in ln x inside a bracket. */
OUTLINE vector_double invert_tail(VectorTailFunction evaluate, const void *context, vector_double q,
                                  mask_double is_upper, vector_double x) {
    vector_double low = {0}, high = splat_double(INFINITY), bracket_factor = splat_double(2), log_q = log_vector(q);
    vector_double result = x = select_or(x > DBL_MIN, clamp_vector(x, DBL_MIN, DBL_MAX), DBL_MIN);
    mask_double is_active = splat_mask(1);
    for (int iteration = 0; iteration < MAX_ITERATIONS; iteration++) {
        TailVector tail = evaluate(context, x);
        vector_double log_tail = compute_log_probability(tail, is_upper), residual = log_tail - log_q;
        vector_double inverse_slope = negate_where(is_upper, exp_vector(log_tail - tail.log_prefactor));
        vector_double step = -residual * inverse_slope, correction = step * tail.elasticity + residual;
        step /= clamp_vector(1 + 0.5 * correction, 0.5, 2);
        vector_double next = x * exp_vector(step);
        mask_double is_above = (residual > 0) ^ is_upper, is_exact = abs_vector(residual) <= -DBL_EPSILON * log_q;
        mask_double is_converged = (abs_vector(residual) < STEP_TOLERANCE) & (abs_vector(step) < STEP_TOLERANCE) &
                                   (abs_vector(correction) < STEP_TOLERANCE);
        low = select_double(is_above, low, x), high = select_double(is_above, x, high);
        vector_double bound = select_or(low != DBL_MAX, select_or(high != DBL_MIN, high, 0), INFINITY);
        result = select_double(is_active, select_double(is_exact, x, select_double(is_converged, next, bound)), result);
        is_active &= ~is_exact & ~is_converged & (high != DBL_MIN) & (low != DBL_MAX) &
                     (high - low > 2 * DBL_EPSILON * low);
        if (!any_lane(is_active)) break;
        mask_double is_rejected = ~((low < next) & (next < high)) | splat_mask(iteration > 10 && iteration % 2);
        is_rejected &= is_active;
        if (any_lane(is_rejected)) {
            vector_double midpoint = sqrt_vector(low) * sqrt_vector(high);
            midpoint = select_double(low == 0, high / bracket_factor, midpoint);
            next = select_double(is_rejected, select_double(high == INFINITY, low * bracket_factor, midpoint), next);
            bracket_factor = select_double(is_rejected, bracket_factor * bracket_factor, bracket_factor);
        }
        x = select_double(is_active, clamp_vector(next, DBL_MIN, DBL_MAX), x);
    }
    return result;
}

/* `constant` is compute_gamma_constant(a). */
INLINE vector_double estimate_gamma_quantile(vector_double a, vector_double constant, vector_double q,
                                             mask_double is_upper) {
    /* Wilson and Hilferty's approximation, and otherwise the leading terms of either tail. */
    vector_double deviation = 1 / (3 * sqrt_vector(a));
    vector_double root = 1 + deviation * (compute_standard_normal_quantile(q, is_upper) - deviation);
    vector_double central = a * root * root * root;
    mask_double is_central = (a > 0.5) & (central > 0.3 * (1 + a));
    if (!any_lane(~is_central)) return central;
    vector_double log_a = log_vector(a), log_gamma = a * log_a - a - constant;
    vector_double log_q = log_vector(q), log_cdf = select_double(is_upper, log1p_vector(-q), log_q);
    vector_double leading = exp_vector((log_cdf + log_gamma + log_a) / a);
    vector_double x = leading / clamp_vector(1 - leading / (1 + a), 0.5, 1);
    mask_double is_high = ~is_central & is_upper & (leading >= 0.4 * (1 + a));
    if (any_lane(is_high)) {
        vector_double upper = clamp_vector(-log_q - log_gamma, 0.7, INFINITY);
        x = select_double(is_high, max_vector(upper - (1 - a) * log_vector(upper + 1 - a), leading), x);
    }
    return select_double(is_central, central, x);
}

#endif
