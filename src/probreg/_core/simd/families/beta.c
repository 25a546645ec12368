/* The beta family. The predictors are the logit of the mean and the log of the precision. */
#define JET_SIZE 2
#include "density_inline.h"
#include "links_inline.h"
#include "tail_inline.h"

INLINE mask_double is_in_domain(const Family *family, vector_double y, vector_double size) { return (y > 0) & (y < 1); }

#define FIRST_SHAPE 0
struct ShapeTerms {
    Outcome mean, complement;
    vector_double precision;
    /* The Stirling errors of the shapes mean * precision and (1 - mean) * precision, and of their sum. */
    TaylorTerms first, second, sum;
};

INLINE void compute_shape_terms(const vector_double *predictors, int is_expected, ShapeTerms *shape) {
    Trial trial = compute_logit_trial(predictors[0], compute_smaller_odds(predictors[0]));
    vector_double inverse = exp_vector(-predictors[1]);
    shape->mean = trial.success, shape->complement = trial.failure, shape->precision = 1 / inverse;
    shape->first = compute_stirling_in_log(inverse / trial.success.probability);
    shape->second = compute_stirling_in_log(inverse / trial.failure.probability);
    shape->sum = compute_stirling_in_log(inverse);
}

/* Stirling's formula splits the density into a divergence and small terms, so that no precision makes it cancel. */
INLINE Jet compute_log_density(const Family *family, vector_double y, const vector_double *predictors,
                               const ShapeTerms *shape) {
    vector_double mean = shape->mean.probability, complement = shape->complement.probability;
    vector_double variance = mean * complement;
    vector_double residual = select_double(mean < 0.5, y - mean, complement - (1 - y));
    Ratio lower = create_ratio(y / mean, residual / mean);
    Ratio upper = create_ratio((1 - y) / complement, -residual / complement);
    vector_double logit_gap = upper.log - lower.log;
    TaylorTerms divergence = {mean * lower.log_remainder + complement * upper.log_remainder, variance * logit_gap,
                              variance * (1 + (complement - mean) * logit_gap)};
    Jet log_first = {shape->mean.log + predictors[1], {complement, splat_double(1)}, {-variance}};
    Jet log_second = {shape->complement.log + predictors[1], {-mean, splat_double(1)}, {-variance}};
    Jet result = subtract_jets(add_jets(log_first, log_second), create_variable(predictors[1], 1));
    result = add_scaled_jet(create_univariate(shape->sum, 1), 0.5, result);
    result = subtract_jets(result, apply_function(shape->first, log_first));
    result = subtract_jets(result, apply_function(shape->second, log_second));
    Jet precision = create_univariate((TaylorTerms){shape->precision, shape->precision, shape->precision}, 1);
    result = subtract_jets(result, multiply_jets(precision, create_univariate(divergence, 0)));
    result.value -= HALF_LOG_2PI + (lower.log + shape->mean.log) + (upper.log + shape->complement.log);
    return result;
}

INLINE void compute_expected_information(const Family *family, vector_double y, const vector_double *predictors,
                                         const ShapeTerms *shape, vector_double *information) {
    vector_double mean = shape->mean.probability, complement = shape->complement.probability;
    vector_double first = 0.5 + get_trigamma_remainder(shape->first);
    vector_double second = 0.5 + get_trigamma_remainder(shape->second);
    information[0] = shape->precision * mean * complement + first * complement * complement + second * mean * mean;
    information[1] = first * complement - second * mean;
    information[2] = first + second - 0.5 - get_trigamma_remainder(shape->sum);
}

INLINE Tail compute_tail(const TailInput *in) {
    Jet logit = create_variable(in->predictors[0], 0), log_precision = create_variable(in->predictors[1], 1);
    Jet w = subtract_jets(create_constant(log_vector(in->bound / (1 - in->bound))), logit);
    Tail tail = compute_logit_beta_tail(w, subtract_jets(log_precision, softplus_jet(negate_jet(logit))),
                                        subtract_jets(log_precision, softplus_jet(logit)));
    return restrict_support(tail, in->bound <= 0, in->bound >= 1);
}

#include "density_body.h"
#include "tail_body.h"

static const FamilyProperties properties = {.name = "beta", .default_link = LINK_LOGIT, .canonical_link = LINK_NONE};

const FamilyKernel VARIANT(beta_kernel) = {
    &properties, is_in_domain, evaluate, .evaluate_intervals = evaluate_intervals,
};
