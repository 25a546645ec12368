/* Special functions on one vector. Each returns the small difference itself, never two large terms to subtract. */
#ifndef PROBREG_SPECIAL_INLINE_H
#define PROBREG_SPECIAL_INLINE_H

#include "elementary_inline.h"

/* A function with its first two derivatives. */
typedef struct {
    vector_double value, slope, curvature;
} TaylorTerms;

/* A ratio r with r - 1, ln r and the remainder r - 1 - ln r, from which every deviance is built. */
typedef struct {
    vector_double value, excess, log, log_remainder;
} Ratio;

/* The log and the remainder are valid only where r is a positive normal number. */
INLINE Ratio create_finite_ratio(vector_double r, vector_double excess) {
    vector_double k, f = split_exponent(r, &k);
    f = select_double(k == 0, excess, f);
    vector_double log_remainder = compute_log_remainder(f), log = join_log(k, f, log_remainder);
    return (Ratio){r, excess, log, log_remainder + ((excess - f) - k * M_LN2)};
}

INLINE Ratio correct_ratio_underflow(Ratio ratio, vector_double log) {
    mask_double is_normal = is_positive_normal(ratio.value);
    ratio.log = select_double(is_normal, ratio.log, log);
    ratio.log_remainder =
        select_double(is_normal, ratio.log_remainder, select_or(ratio.value != INFINITY, ratio.excess - log, INFINITY));
    return ratio;
}

INLINE int needs_correction(Ratio ratio) { return __builtin_expect(any_lane(~is_positive_normal(ratio.value)), 0); }

INLINE Ratio create_ratio(vector_double r, vector_double excess) {
    Ratio ratio = create_finite_ratio(r, excess);
    return needs_correction(ratio) ? correct_ratio_underflow(ratio, log_any_vector(r)) : ratio;
}

/* x ln(x / mean) - x + mean, given x - mean. */
INLINE vector_double compute_half_deviance(vector_double x, vector_double mean, vector_double difference) {
    mask_double is_positive = x != 0;
    vector_double numerator = select_or(is_positive, mean, 1), denominator = select_or(is_positive, x, 1);
    Ratio ratio = create_finite_ratio(numerator / denominator, -difference / denominator);
    vector_double value = x * ratio.log_remainder;
    if (needs_correction(ratio)) {
        vector_double from_logs = x * (log_any_vector(denominator) - log_any_vector(numerator)) - difference;
        from_logs = select_or((x != INFINITY) & (mean != INFINITY), from_logs, INFINITY);
        value = select_double(is_positive_normal(ratio.value), value, from_logs);
    }
    return select_double(is_positive, value, mean);
}

INLINE vector_double half_deviance_vector(vector_double x, vector_double mean) {
    return compute_half_deviance(x, mean, x - mean);
}

/* Stirling's series is exact to rounding from this x up. */
#define STIRLING_MIN_X 10
static const double STIRLING_SERIES[] = {
    1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360, 1.0 / 156, -3617.0 / 122400,
    43867.0 / 244188,
};

/* The Stirling error of 1 / u, with its derivatives in u. */
INLINE TaylorTerms sum_stirling_series(vector_double u) {
    vector_double u2 = u * u, value = {0}, slope = {0}, curvature = {0};
    UNROLL for (int k = 8; k > 0; k--) {
        value = value * u2 + STIRLING_SERIES[k];
        slope = slope * u2 + STIRLING_SERIES[k] * (2 * k + 1);
        curvature = curvature * u2 + STIRLING_SERIES[k] * (2 * k + 1) * (2 * k);
    }
    return (TaylorTerms){u * (value * u2 + 1.0 / 12), slope * u2 + 1.0 / 12, u * curvature};
}

/* The same for a small x = 1 / u, by the recurrence up to x + STIRLING_MIN_X. */
OUTLINE TaylorTerms compute_shifted_stirling(vector_double x) {
    vector_double y = x + STIRLING_MIN_X, v = 1 / y, product = x + 1, first = splat_double(1), second = {0};
    UNROLL for (int i = 2; i < STIRLING_MIN_X; i++) {
        second = second * (x + (double)i) + 2 * first;
        first = first * (x + (double)i) + product;
        product *= x + (double)i;
    }
    TaylorTerms series = sum_stirling_series(v);
    vector_double inverse = 1 / product, y3 = y * y * y, x2 = x * x, v2 = v * v;
    vector_double log_ratio = -log_vector(x * v), harmonic = first * inverse;
    vector_double value = series.value + ((x + 0.5) * log_ratio + log_vector(y3 * y3 * y3 * inverse) - STIRLING_MIN_X);
    /* The derivatives in x, without their poles -1 / (2 x) and 1 / (2 x^2) - 1 / x. */
    vector_double slope = log_ratio - 0.5 * v - harmonic - v2 * series.slope;
    vector_double curvature =
        v + v2 * (0.5 + v * (2 * series.slope + v * series.curvature)) + (harmonic * harmonic - second * inverse);
    return (TaylorTerms){value, x * (0.5 - x * slope), x2 * (x * (2 * slope - 1 + x * curvature) - 0.5)};
}

/* ln x! - ln(sqrt(2 pi x) (x / e)^x) at x = 1 / u, with its derivatives in u. All are finite at u = 0. */
INLINE TaylorTerms compute_stirling_terms(vector_double u) {
    TaylorTerms curve = sum_stirling_series(u);
    mask_double is_small = u > 1.0 / STIRLING_MIN_X;
    if (!any_lane(is_small)) return curve;
    TaylorTerms shifted = compute_shifted_stirling(1 / select_or(is_small, u, 1));
    return (TaylorTerms){select_double(is_small, shifted.value, curve.value),
                   select_double(is_small, shifted.slope, curve.slope),
                   select_double(is_small, shifted.curvature, curve.curvature)};
}

INLINE vector_double stirling_error_vector(vector_double x) {
    static const double integer_errors[16] = {
        INFINITY, 0.08106146679532726, 0.0413406959554093, 0.02767792568499834, 0.020790672103765093,
        0.016644691189821193, 0.013876128823070748, 0.01189670994589177, 0.010411265261972096, 0.009255462182712733,
    };
    vector_double value = sum_stirling_series(1 / x).value;
    mask_double is_small = x < STIRLING_MIN_X;
    if (!any_lane(is_small)) return value;
    vector_double rounded = x + 0x1p52, tabulated;
    mask_double index = (mask_double)rounded & 15, is_fractional = is_small & (rounded - 0x1p52 != x);
#if defined(__AVX512F__) && !defined(__clang__)
    tabulated = __builtin_shuffle(load_double(integer_errors), load_double(integer_errors + 8), index);
#else
    UNROLL for (int l = 0; l < LANES_double; l++) tabulated[l] = integer_errors[index[l]];
#endif
    value = select_double(is_small, tabulated, value);
    if (!any_lane(is_fractional)) return value;
    return select_double(is_fractional, compute_shifted_stirling(select_or(is_fractional, x, 1)).value, value);
}

/* ln Gamma(x + a) - ln Gamma(x) - a ln x */
OUTLINE vector_double log_gamma_ratio_vector(vector_double x, vector_double a) {
    Ratio ratio = create_ratio((x + a) / x, a / x);
    vector_double stirling = stirling_error_vector(x + a) - stirling_error_vector(x);
    return select_or(x != INFINITY, stirling + (a - 0.5) * ratio.log - x * ratio.log_remainder, 0);
}

/* The standard normal's hazard at x >= 0, minus x. A Chebyshev fit, accurate to 6e-17. */
OUTLINE vector_double compute_hazard_excess(vector_double x) {
    static const double coefficients[28] = {
        1.6032788798072002e-08, -2.0720960328544894e-08, -1.4360935381819326e-07, 2.557559854903473e-07,
        5.856091601350985e-07, -1.6907513434955272e-06, -1.1708386947731808e-06, 8.1144915731986e-06,
        -1.406024743580627e-06, -3.170894333911883e-05, 2.55590155829749e-05, 0.00010488780723167315,
        -0.000150309941474673, -0.0002892919343451941, 0.0006654877420035016, 0.0005948560376953969,
        -0.0024857901680142517, -0.00037358598026897104, 0.007961410796076313, -0.004488589888986745,
        -0.020800454273858873, 0.0316565274896319, 0.0337036676512472, -0.13822449147914684,
        0.06751792792283014, 0.40195670380623516, -1.1822045015192797, 1.8048571559157687,
    };
    vector_double inverse = 1 / (x + 4), t = 1 - 8 * inverse, t2 = t * t, odd = {0}, even = {0};
    UNROLL for (int k = 0; k < 28; k += 2) odd = odd * t2 + coefficients[k], even = even * t2 + coefficients[k + 1];
    return (even + t * odd) * inverse;
}

#endif
