/* Each distribution's formulas, shared by the densities and the fits.
 *
 * A log-density is its saturated value, taken with the mean at y, minus the half deviance over the dispersion.
 * Neither part cancels, however large the counts.
 */
#ifndef PROBREG_DISTRIBUTIONS_INLINE_H
#define PROBREG_DISTRIBUTIONS_INLINE_H

#include "special_inline.h"

/* The half deviance, with the score and the observed and expected information in the log of the mean. */
typedef struct {
    vector_double loss, score, observed, expected;
} Deviance;

/* A mean's log, which is known even where the mean has overflowed, is exponent + ln(factor). */
typedef struct {
    vector_double value, exponent, factor;
} Mean;

INLINE Mean create_mean(vector_double value) { return (Mean){value, splat_double(0), value}; }

INLINE vector_double compute_log_mean(Mean mean) { return mean.exponent + log_vector(mean.factor); }

INLINE Ratio compute_ratio_to_mean(vector_double y, Mean mean) {
    Ratio ratio = create_finite_ratio(y / mean.value, (y - mean.value) / mean.value);
    if (!needs_correction(ratio)) return ratio;
    ratio.excess = select_or(mean.value != INFINITY, ratio.excess, -1);
    return correct_ratio_underflow(ratio, log_any_vector(y) - log_any_vector(mean.factor) - mean.exponent);
}

/* Recomputes the half deviance of a count where the mean has underflowed. */
INLINE vector_double correct_loss_underflow(vector_double loss, vector_double y, Mean mean, vector_double extra_term) {
    mask_double has_underflow = (mean.value < 0x1p-1022) & (y > 0);
    if (__builtin_expect(!any_lane(has_underflow), 1)) return loss;
    vector_double log = log_any_vector(y) - log_any_vector(mean.factor) - mean.exponent;
    return select_double(has_underflow, y * (log - 1) + extra_term, loss);
}

INLINE Deviance compute_poisson_deviance(vector_double y, Mean mean) {
    vector_double loss = correct_loss_underflow(half_deviance_vector(y, mean.value), y, mean, splat_double(0));
    return (Deviance){loss, y - mean.value, mean.value, mean.value};
}

INLINE vector_double compute_poisson_saturated(vector_double y) {
    vector_double count = select_or(y != 0, y, 1);
    return select_or(y != 0, -stirling_error_vector(count) - 0.5 * log_vector(count) - HALF_LOG_2PI, 0);
}

OUTLINE vector_double compute_binomial_saturated(vector_double successes, vector_double failures) {
    vector_double value = compute_poisson_saturated(successes) + compute_poisson_saturated(failures);
    return value - compute_poisson_saturated(successes + failures);
}

INLINE Deviance compute_gamma_deviance(vector_double y, Mean mean) {
    Ratio ratio = compute_ratio_to_mean(y, mean);
    return (Deviance){ratio.log_remainder, ratio.excess, ratio.value, splat_double(1)};
}

/* The normal and inverse Gaussian saturated terms in the dispersion, with derivatives in its log. */
INLINE TaylorTerms compute_normal_dispersion_terms(vector_double log_dispersion) {
    return (TaylorTerms){-0.5 * log_dispersion - HALF_LOG_2PI, splat_double(-0.5), splat_double(0)};
}

INLINE TaylorTerms compute_gamma_dispersion_terms(vector_double dispersion, vector_double log_dispersion) {
    TaylorTerms stirling = compute_stirling_terms(dispersion), terms = compute_normal_dispersion_terms(log_dispersion);
    vector_double slope = dispersion * stirling.slope;
    return (TaylorTerms){terms.value - stirling.value, terms.slope - slope,
                   -slope - dispersion * (dispersion * stirling.curvature)};
}

INLINE Deviance compute_inverse_gaussian_deviance(vector_double y, Mean mean) {
    vector_double inverse = 1 / mean.value, excess = select_or(mean.value != INFINITY, (y - mean.value) * inverse, -1);
    return (Deviance){0.5 * excess * (excess / y), excess * inverse, (2 * excess + 1) * inverse, inverse};
}

/* Also writes the ratio (1 + dispersion y) / (1 + dispersion mean). */
INLINE Deviance compute_negative_binomial_deviance(vector_double y, Mean mean, vector_double dispersion, Ratio *ratio) {
    vector_double damping = 1 / (1 + dispersion * mean.value), score = (y - mean.value) * damping;
    *ratio = create_ratio((1 + dispersion * y) * damping, dispersion * score);
    vector_double expected = mean.value * damping, observed = expected * ratio->value;
    vector_double extra_term = select_or(dispersion != 0, ratio->log_remainder / dispersion, 0);
    vector_double loss = compute_half_deviance(y, mean.value * ratio->value, score) + extra_term;
    return (Deviance){correct_loss_underflow(loss, y, mean, extra_term - y * ratio->log), score, observed, expected};
}

/* `stirling` is compute_stirling_terms(dispersion). The derivatives are in the dispersion itself, and hold at 0. */
INLINE TaylorTerms compute_negative_binomial_saturated(vector_double y, vector_double dispersion,
                                                       TaylorTerms stirling) {
    vector_double scaled_y = dispersion * y, damping = 1 / (1 + scaled_y), square = damping * damping;
    vector_double damped_y = y * damping;
    TaylorTerms shifted = compute_stirling_terms(dispersion * damping);
    return (TaylorTerms){
        compute_poisson_saturated(y) + (shifted.value - stirling.value) -
            0.5 * create_ratio(1 + scaled_y, scaled_y).log,
        shifted.slope * square - stirling.slope - 0.5 * damped_y,
        (shifted.curvature * square - 2 * damped_y * shifted.slope) * square - stirling.curvature +
            0.5 * damped_y * damped_y,
    };
}

INLINE Deviance compute_tweedie_deviance(vector_double y, Mean mean, vector_double log_mean, vector_double power) {
    mask_double is_positive = y != 0;
    vector_double q = 2 - power, mean_power = exp_vector(q * log_mean), one = splat_double(1);
    Mean safe_mean = {select_double(is_positive, mean.value, one), select_or(is_positive, log_mean, 0), one};
    Ratio ratio = compute_ratio_to_mean(select_double(is_positive, y, one), safe_mean);
    vector_double unit = (ratio.excess - expm1_vector(q * ratio.log) / q) / (power - 1);
    /* Close to the mean that difference is dominated by rounding error, so use its series in the log of the ratio. */
    vector_double x = ratio.log, c3 = 1 + q, c4 = 1 + q * c3, c5 = 1 + q * c4, c6 = 1 + q * c5;
    vector_double series = x * x * (0.5 + x * (c3 / 6 + x * (c4 / 24 + x * (c5 / 120 + x * (c6 / 720)))));
    unit = select_double(is_positive, select_double(abs_vector(x) < 0.003, series, unit), 1 / q);
    vector_double loss = select_or(ratio.value != INFINITY, mean_power * unit, INFINITY);
    vector_double r = select_or(is_positive, ratio.value, 0);
    return (Deviance){loss, mean_power * select_or(is_positive, ratio.excess, -1),
                      mean_power * (q + (power - 1) * r), mean_power};
}

/* The ratios of successive terms in Tweedie's series for one power, filled as far as they are needed. */
#define TWEEDIE_TERMS 272
typedef struct {
    double power, first;
    int filled;
    double ratio[TWEEDIE_TERMS];
} TweedieTable;

INLINE void reset_tweedie_table(TweedieTable *table, double power) { table->power = power, table->filled = 0; }

/* The derivatives are in the log of the dispersion. Everything is 0 at y = 0. */
TaylorTerms VARIANT(compute_tweedie_saturated)(vector_double y, vector_double log_dispersion, vector_double power,
                                 TweedieTable *table);

/* The log-density of a standard multivariate t at its center. */
INLINE vector_double compute_t_constant(vector_double df, double output_count) {
    return log_gamma_ratio_vector(0.5 * df, splat_double(0.5 * output_count)) - output_count * HALF_LOG_2PI;
}

/* The decrease of that log-density at a squared distance. */
INLINE vector_double compute_t_log_kernel(vector_double distance, vector_double df, double output_count) {
    vector_double w = distance / df;
    return 0.5 * select_double(w > 0x1p-500, (df + output_count) * create_ratio(1 + w, w).log,
                               distance + output_count * w);
}

#endif
