/* Continuous distributions in standard form, on one vector. The outcome is loc + scale x. */
#ifndef PROBREG_CONTINUOUS_INLINE_H
#define PROBREG_CONTINUOUS_INLINE_H

#include "inversion_inline.h"

/* From here up, the t equals the normal to rounding error, even in the extreme tails. */
#define NORMAL_DF 1e100
/* Beyond this logit, a log tail of a beta variable is linear to rounding error. */
#define LINEAR_LOGIT 600

typedef struct {
    vector_double loc, scale; /* the scale 0 gives a point mass, and a scale that is not finite gives NaN */
    /* df; the gamma shape; mean * dispersion of an inverse Gaussian; the two shapes of a beta variable */
    vector_double shape, second_shape;
    vector_double constant;             /* of the tail's prefactor */
    vector_double half_mean_difference; /* E |X - X'| / 2 of an inverse Gaussian */
} Form;

/* The functions take a finite x, which for the tail must be above `lower_bound`, or a probability 0 < q <= 1/2. */
typedef struct {
    double lower_bound;
    /* `form` holds zeros or the previous vector, whose constant is reused if the shapes are the same. */
    void (*set_parameters)(Form *form, const vector_double *parameters);
    VectorTailFunction evaluate_tail; /* of a Form */
    vector_double (*compute_quantile)(const Form *form, vector_double q, mask_double is_upper);
    vector_double (*compute_partial_moment)(const Form *form, vector_double x, int is_upper);
    vector_double (*compute_crps)(const Form *form, vector_double x);
    /* A tail probability that is faster than its log, or NULL. */
    vector_double (*compute_probability)(vector_double x, mask_double is_upper);
} Continuous;

INLINE vector_double compute_positive_part(vector_double x) { return select_or(x > 0, x, 0); }

/* The normal distribution */

INLINE void set_normal(Form *form, const vector_double *parameters) {
    form->loc = parameters[0], form->scale = parameters[1];
}

INLINE vector_double compute_normal_log_density(vector_double z) { return -0.5 * z * z - HALF_LOG_2PI; }

INLINE TailVector evaluate_normal_tail(const void *form, vector_double z) {
    vector_double hazard = abs_vector(z) + compute_hazard_excess(abs_vector(z));
    return (TailVector){compute_normal_log_density(z) - log_vector(hazard), z > 0};
}

INLINE vector_double compute_normal_probability(vector_double z, mask_double is_upper) {
    vector_double hazard = abs_vector(z) + compute_hazard_excess(abs_vector(z));
    vector_double outer = select_or(z != 0, exp_vector(compute_normal_log_density(z)) / hazard, 0.5);
    return select_double((z > 0) ^ is_upper, 1 - outer, outer);
}

INLINE vector_double compute_normal_quantile(const Form *form, vector_double q, mask_double is_upper) {
    return compute_standard_normal_quantile(q, is_upper);
}

INLINE vector_double compute_normal_partial_moment(const Form *form, vector_double z, int is_upper) {
    vector_double excess = compute_hazard_excess(abs_vector(z));
    vector_double outer = exp_vector(compute_normal_log_density(z)) * (excess / (abs_vector(z) + excess));
    return outer + compute_positive_part(is_upper ? -z : z);
}

INLINE vector_double compute_normal_crps(const Form *form, vector_double z) {
    return 2 * compute_normal_partial_moment(form, abs_vector(z), 1) + (abs_vector(z) - M_2_SQRTPI / 2);
}

static const Continuous NORMAL = {
    -INFINITY, set_normal, evaluate_normal_tail, compute_normal_quantile, compute_normal_partial_moment,
    compute_normal_crps, compute_normal_probability,
};

/* Student's t, whose constant is the log-density at 0 */

static void set_student_t(Form *form, const vector_double *parameters) {
    vector_double df = clamp_vector(parameters[0], 0, NORMAL_DF);
    if (any_lane(df != form->shape)) form->constant = compute_log_half_ratio(0.5 * df) - HALF_LOG_2PI;
    form->shape = df, form->loc = parameters[1], form->scale = parameters[2];
}

/* ln(1 + z^2 / df), also where the square overflows. */
INLINE vector_double compute_t_log_base(vector_double df, vector_double z) {
    vector_double odds = z * z / df, log = create_finite_ratio(1 + odds, odds).log;
    if (!any_lane(odds > 1e100)) return log;
    return select_double(odds > 1e100, 2 * log_any_vector(abs_vector(z)) - log_any_vector(df), log);
}

static TailVector evaluate_t_tail(const void *context, vector_double z) {
    const Form *form = context;
    vector_double df = form->shape, odds = clamp_vector(z * z / df, 0, 1e101), complement = 1 / (1 + odds);
    vector_double log_prefactor =
        form->constant + log_vector(abs_vector(z)) - 0.5 * (df + 1) * compute_t_log_base(df, z);
    TailVector two_sided = compute_beta_tail(splat_double(0.5), 0.5 * df, odds * complement, complement, log_prefactor,
                                             VECTOR_QUADRATURE_SHAPE);
    vector_double log = compute_log_probability(two_sided, splat_mask(1)) - M_LN2;
    /* Only the leading power matters. */
    if (any_lane(odds > 1e100)) log = select_double(odds > 1e100, log_prefactor - log_any_vector(df), log);
    return (TailVector){log, z > 0, log_prefactor, 2 * two_sided.elasticity};
}

INLINE vector_double estimate_upper_t_quantile(const Form *form, vector_double q) {
    vector_double df = form->shape, z = compute_standard_normal_quantile(q, splat_mask(1)), square = z * z;
    /* df ln(1 + t^2 / df) is close to a multiple of z^2, with the correction of Hill (1970). */
    vector_double inverse = 1 / (df - 0.5), corrected = 1 - (square + 3) * inverse * inverse * (1.0 / 48);
    vector_double small_df_root = (8 * df + 3) / (8 * df + 1);
    vector_double factor = select_double(df > 1.5, corrected * corrected * inverse, small_df_root * small_df_root / df);
    vector_double t = sqrt_vector(df * expm1_vector(square * factor));
    mask_double is_far = square > 1.5 * df;
    if (!any_lane(is_far)) return t;
    vector_double log_inverse = (log_vector(q * df) - form->constant - 0.5 * (df + 1) * log_vector(df)) / df;
    vector_double far = exp_vector(-log_inverse), far_square = 1 - df * (df + 1) / ((df + 2) * far * far);
    return select_double(is_far, far * sqrt_vector(clamp_vector(far_square, 0.25, 1)), t);
}

static vector_double compute_t_quantile(const Form *form, vector_double q, mask_double is_upper) {
    vector_double level = select_or(q != 0.5, q, 0.25);
    vector_double t = invert_tail(evaluate_t_tail, form, level, splat_mask(1), estimate_upper_t_quantile(form, level));
    return select_or(q != 0.5, negate_where(~is_upper, t), 0);
}

static vector_double compute_t_partial_moment(const Form *form, vector_double z, int is_upper) {
    vector_double df = form->shape, outer = exp_vector(form->constant - 0.5 * (df - 1) * compute_t_log_base(df, z));
    outer = outer * (df / (df - 1)) - abs_vector(z) * exp_vector(evaluate_t_tail(form, z).log);
    return select_or(df > 1, outer + compute_positive_part(is_upper ? -z : z), INFINITY);
}

/* The closed form holds for df > 1/2, although the mean needs df > 1. */
static vector_double compute_t_crps(const Form *form, vector_double z) {
    vector_double df = form->shape, u = select_or(df != 1, df - 1, 1e-30);
    /* The log of B(1/2, df - 1/2) / B(1/2, df / 2), by its Taylor series where it vanishes. */
    vector_double log_ratio =
        (form->constant + HALF_LOG_2PI) + 0.5 * log_vector(df / (2 * df - 1)) - compute_log_half_ratio(df - 0.5);
    vector_double series = u * (-M_LN2 + u * (M_PI * M_PI / 8 + u * (-2.10359958052929 + u * 3.55137311061467)));
    vector_double difference = expm1_vector(-0.5 * u * compute_t_log_base(df, z)) -
                               expm1_vector(select_double(abs_vector(u) < 5e-4, series, log_ratio));
    vector_double spread = 2 * exp_vector(form->constant) * (df / u) * difference;
    return select_or(df > 0.5, abs_vector(z) * (1 - 2 * exp_vector(evaluate_t_tail(form, z).log)) + spread, INFINITY);
}

static const Continuous STUDENT_T = {
    -INFINITY, set_student_t, evaluate_t_tail, compute_t_quantile, compute_t_partial_moment, compute_t_crps,
};

/* Positive outcomes */

typedef struct {
    VectorTailFunction evaluate_tail;
    /* E X [X <= x], which replaces the general formula below this fraction of the mean, where that would cancel. */
    vector_double (*compute_lower_mean)(const Form *form, vector_double x);
    double lower_fraction;
} Positive;

/* A deficit has full relative accuracy only in the lanes of `is_relative`. */
INLINE vector_double compute_positive_partial_moment(Positive distribution, const Form *form, vector_double mean,
                                                     vector_double point, int is_upper, mask_double is_relative) {
    vector_double x = select_double(point > 0, point, mean);
    TailVector tail = distribution.evaluate_tail(form, x);
    vector_double probability = compute_probability(tail, splat_mask(is_upper));
    vector_double moment = exp_vector(tail.log_prefactor) * tail.moment_factor;
    if (is_upper)
        return select_double(point > 0, clamp_vector((mean - x) * probability + moment, 0, INFINITY), mean - point);
    vector_double deficit = (x - mean) * probability + moment;
    mask_double is_low = is_relative & (x < distribution.lower_fraction * mean);
    if (any_lane(is_low))
        deficit = select_double(is_low, x * probability - distribution.compute_lower_mean(form, x), deficit);
    return select_or(point > 0, min_vector(clamp_vector(deficit, 0, INFINITY), x * probability), 0);
}

/* For two independent draws, E |X - X'| / 2 and E min(X, X') sum to the mean. The smaller must be accurate. */
INLINE vector_double compute_positive_crps(Positive distribution, const Form *form, vector_double mean, vector_double x,
                                           vector_double half_mean_difference, vector_double mean_minimum) {
    mask_double is_skewed = 2 * mean_minimum < half_mean_difference;
    vector_double crps = select_double(is_skewed, mean_minimum - x, (mean - x) - half_mean_difference);
    crps += 2 * compute_positive_partial_moment(distribution, form, mean, x, 0, is_skewed);
    return clamp_vector(crps, 0, INFINITY);
}

/* The gamma distribution */

static void set_gamma(Form *form, const vector_double *parameters) {
    vector_double mean = parameters[0], dispersion = parameters[1], shape = 1 / dispersion;
    if (any_lane(shape != form->shape)) form->constant = compute_gamma_constant(shape);
    form->shape = shape, form->scale = select_or(mean != 0, select_or(shape < INFINITY, mean * dispersion, NAN), 0);
}

INLINE TailVector evaluate_gamma_tail(const void *context, vector_double x) {
    const Form *form = context;
    return compute_gamma_tail(form->shape, x, form->constant, VECTOR_QUADRATURE_SHAPE);
}

static vector_double compute_gamma_quantile(const Form *form, vector_double q, mask_double is_upper) {
    vector_double estimate = estimate_gamma_quantile(form->shape, form->constant, q, is_upper);
    return invert_tail(evaluate_gamma_tail, form, q, is_upper, estimate);
}

static vector_double compute_gamma_lower_mean(const Form *form, vector_double x) {
    vector_double shape = form->shape + 1;
    TailVector tail = compute_gamma_tail(shape, x, compute_gamma_constant(shape), VECTOR_QUADRATURE_SHAPE);
    return form->shape * compute_probability(tail, splat_mask(0));
}

static const Positive POSITIVE_GAMMA = {evaluate_gamma_tail, compute_gamma_lower_mean, 0.5};

static vector_double compute_gamma_partial_moment(const Form *form, vector_double x, int is_upper) {
    return compute_positive_partial_moment(POSITIVE_GAMMA, form, form->shape, x, is_upper, splat_mask(1));
}

static vector_double compute_gamma_crps(const Form *form, vector_double x) {
    vector_double a = form->shape, half_mean_difference = exp_vector(compute_log_half_ratio(a)) * sqrt_vector(a / M_PI);
    vector_double mean_minimum = a - half_mean_difference;
    if (any_lane(a <= SMALL_SHAPE / 2)) {
        vector_double log = compute_small_log_factorial(2 * a) - 2 * compute_small_log_factorial(a) - 2 * M_LN2 * a;
        mean_minimum = select_double(a <= SMALL_SHAPE / 2, -a * expm1_vector(log), mean_minimum);
    }
    return compute_positive_crps(POSITIVE_GAMMA, form, a, x, half_mean_difference, mean_minimum);
}

static const Continuous GAMMA = {
    0, set_gamma, evaluate_gamma_tail, compute_gamma_quantile, compute_gamma_partial_moment, compute_gamma_crps,
};

/* The inverse Gaussian distribution, with the mean 1 */

/* Returns Mills's ratio M(z) = P(Z > z) / f(z) for z > -1, and writes its negated derivative 1 - z M(z). */
INLINE vector_double compute_mills_ratio(vector_double z, vector_double *slope) {
    vector_double excess = compute_hazard_excess(abs_vector(z)), ratio = 1 / (abs_vector(z) + excess);
    *slope = select_or(z != INFINITY, excess * ratio, 0);
    if (!any_lane(z < 0)) return ratio;
    ratio = select_double(z < 0, exp_vector(-compute_normal_log_density(z)) - ratio, ratio);
    *slope = select_double(z < 0, 1 - z * ratio, *slope);
    return ratio;
}

/* Returns `difference`, which is M(z) - M(z + increment), or where it has cancelled the integral of the slope. */
INLINE vector_double refine_mills_difference(mask_double is_needed, vector_double difference, vector_double z,
                                             vector_double increment) {
    mask_double is_close = is_needed & (increment <= 0.02 * clamp_vector(z, 1, INFINITY));
    if (!any_lane(is_close)) return difference;
    vector_double slopes[3];
    for (int k = 0; k < 3; k++) compute_mills_ratio(z + increment * (0.5 + (k - 1) * sqrt(0.15)), slopes + k);
    return select_double(is_close, increment * (8 * slopes[1] + 5 * (slopes[0] + slopes[2])) / 18, difference);
}

INLINE void set_inverse_gaussian(Form *form, const vector_double *parameters) {
    form->scale = parameters[0], form->shape = parameters[0] * parameters[1];
    form->half_mean_difference = parameters[2];
}

static TailVector evaluate_inverse_gaussian_tail(const void *context, vector_double x) {
    const Form *form = context;
    vector_double root = sqrt_vector(form->shape) * sqrt_vector(x), z = (x - 1) / root, reflected_z = (x + 1) / root;
    mask_double is_upper = z > -0.5;
    vector_double slope, first = compute_mills_ratio(negate_where(~is_upper, z), &slope);
    vector_double second = compute_mills_ratio(reflected_z, &slope), log_density = compute_normal_log_density(z);
    vector_double ratio = refine_mills_difference(is_upper, first + negate_where(is_upper, second), z, 2 / root);
    return (TailVector){log_density + log_vector(ratio), is_upper, log_density - log_vector(root),
                        -0.5 - 0.5 * z * reflected_z, 2 * root * second};
}

static vector_double compute_inverse_gaussian_quantile(const Form *form, vector_double q, mask_double is_upper) {
    vector_double root = sqrt_vector(form->shape);
    mask_double is_wide = root >= 1.5;
    vector_double z = compute_standard_normal_quantile(select_double(is_wide & ~is_upper, 0.5 * q, q), is_upper);
    z -= select_or(~is_wide, 0.5 * root, 0);
    vector_double u = 0.5 * abs_vector(z) * root, sum = u + sqrt_vector(u * u + 1), x = sum * sum;
    /* At a large dispersion the distribution is Levy's, up to where its exponential tail starts. */
    vector_double upper = select_double(is_wide, min_vector(x, M_2_PI / (form->shape * q * q)), x);
    return invert_tail(evaluate_inverse_gaussian_tail, form, q, is_upper, select_double(z < 0, 1 / x, upper));
}

static vector_double compute_inverse_gaussian_lower_mean(const Form *form, vector_double x) {
    vector_double root = sqrt_vector(form->shape) * sqrt_vector(x), z = (1 - x) / root, increment = 2 * x / root;
    vector_double slope, difference = compute_mills_ratio(z, &slope);
    difference -= compute_mills_ratio(z + increment, &slope);
    return exp_vector(compute_normal_log_density(z)) * refine_mills_difference(splat_mask(1), difference, z, increment);
}

static const Positive POSITIVE_INVERSE_GAUSSIAN = {
    evaluate_inverse_gaussian_tail, compute_inverse_gaussian_lower_mean, 0.01,
};

static vector_double compute_inverse_gaussian_partial_moment(const Form *form, vector_double x, int is_upper) {
    vector_double mean = splat_double(1);
    return compute_positive_partial_moment(POSITIVE_INVERSE_GAUSSIAN, form, mean, x, is_upper, splat_mask(1));
}

static vector_double compute_inverse_gaussian_crps(const Form *form, vector_double x) {
    return compute_positive_crps(POSITIVE_INVERSE_GAUSSIAN, form, splat_double(1), x, form->half_mean_difference,
                                 1 - form->half_mean_difference);
}

static const Continuous INVERSE_GAUSSIAN = {
    0, set_inverse_gaussian, evaluate_inverse_gaussian_tail, compute_inverse_gaussian_quantile,
    compute_inverse_gaussian_partial_moment, compute_inverse_gaussian_crps,
};

/* The logit z of a beta variable, which stays accurate where the variable rounds to 0 or 1 */

static void set_logit_beta(Form *form, const vector_double *parameters) {
    vector_double a = parameters[0], b = parameters[1];
    if (any_lane((a != form->shape) | (b != form->second_shape))) form->constant = compute_beta_constant(a, b);
    form->shape = a, form->second_shape = b;
    form->scale = select_or((a > 0) & (a < INFINITY) & (b > 0) & (b < INFINITY), splat_double(1), NAN);
}

static TailVector evaluate_odds_tail(const void *context, vector_double odds) {
    const Form *form = context;
    vector_double a = form->shape, b = form->second_shape, y = 1 / (1 + odds), x = odds * y;
    return compute_beta_tail(a, b, x, y, form->constant - compute_beta_deviance(a, b, x, y), VECTOR_QUADRATURE_SHAPE);
}

/* The intercept of a log tail's asymptote, whose slope in |z| is -a or -b. */
OUTLINE vector_double compute_tail_intercept(const Form *form, mask_double is_upper) {
    vector_double a = form->shape, b = form->second_shape;
    vector_double log_slope = log_vector(select_double(is_upper, b, a));
    return form->constant + a * log1p_vector(b / a) + b * log1p_vector(a / b) - log_slope;
}

static TailVector evaluate_logit_tail(const void *context, vector_double z) {
    const Form *form = context;
    mask_double is_linear = abs_vector(z) >= LINEAR_LOGIT;
    TailVector tail = evaluate_odds_tail(form, exp_vector(select_or(~is_linear, z, 0)));
    if (!any_lane(is_linear)) return tail;
    vector_double decrease = abs_vector(z) * select_double(z > 0, form->second_shape, form->shape);
    tail.log = select_double(is_linear, compute_tail_intercept(form, z > 0) - decrease, tail.log);
    tail.is_upper = (is_linear & (z > 0)) | (~is_linear & tail.is_upper);
    return tail;
}

INLINE vector_double compute_logit_log_density(const Form *form, vector_double z) {
    vector_double a = form->shape, b = form->second_shape, clipped = clamp_vector(z, -LINEAR_LOGIT, LINEAR_LOGIT);
    vector_double odds = exp_vector(clipped), y = 1 / (1 + odds), deviance = compute_beta_deviance(a, b, odds * y, y);
    return form->constant - deviance - select_double(z > 0, b, a) * abs_vector(z - clipped);
}

static vector_double compute_logit_quantile(const Form *form, vector_double q, mask_double is_upper) {
    vector_double a = form->shape, b = form->second_shape, z = compute_standard_normal_quantile(q, is_upper);
    /* The Cornish-Fisher expansion, with the leading terms of the cumulants. */
    vector_double asymmetry = 1 / clamp_vector(b, 0.5, INFINITY) - 1 / clamp_vector(a, 0.5, INFINITY);
    vector_double estimate = a / b * exp_vector(z * sqrt_vector(1 / a + 1 / b) + (z * z + 2) * asymmetry / 6);
    z = log_vector(invert_tail(evaluate_odds_tail, form, q, is_upper, estimate));
    if (!any_lane(abs_vector(z) > LINEAR_LOGIT)) return z;
    vector_double log_tail = select_double((z > 0) ^ is_upper, log1p_vector(-q), log_vector(q));
    vector_double linear = (compute_tail_intercept(form, z > 0) - log_tail) / select_double(z > 0, b, -a);
    return select_double(abs_vector(z) > LINEAR_LOGIT, linear, z);
}

static const Continuous LOGIT_BETA = {-INFINITY, set_logit_beta, evaluate_logit_tail, compute_logit_quantile};

#endif
