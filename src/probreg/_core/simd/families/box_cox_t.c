/* The Box-Cox t family: z = ((y / median)^power - 1) / (scale power) is a t variable, truncated so that y > 0.
 *
 * The predictors are ln median, ln scale, the power and ln df.
 */
#define JET_SIZE 4
#include "student_inline.h"
#include "tail_inline.h"

#define HAS_LOG_RESPONSE
#define is_in_domain is_positive_response
#define POWER_INDEX 2
#define SERIES_RADIUS 0.05
/* A truncated probability below exp(-MAX_TAIL_EXPONENT) is dropped. That bounds the number of terms in its series. */
#define MAX_TAIL_EXPONENT 40
#define MAX_TERMS 400
#define MIN_POWER 1e-30

/* (e^x - 1) / x */
INLINE TaylorTerms compute_expm1_ratio(vector_double x) {
    static const double series[] = {
        1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880, 1.0 / 3628800,
    };
    vector_double excess = expm1_vector(x), inverse = 1 / x, value = excess * inverse;
    vector_double slope = (1 + excess - value) * inverse;
    return select_taylor_terms(abs_vector(x) < SERIES_RADIUS, evaluate_polynomial(series, 10, x),
                               (TaylorTerms){value, slope, (1 + excess - 2 * slope) * inverse});
}

/* The sum over n of x^n (a + 1/2)_n / (b)_n, with a = df / 2, and b = a + 1 where `is_tail` and 3/2 elsewhere. */
INLINE Jet sum_beta_series(Jet log_x, vector_double a, mask_double is_tail, mask_double is_needed) {
    vector_double x = select_or(is_needed, exp_vector(log_x.value), 0), term = splat_double(1), sum = term;
    vector_double b = select_or(is_tail, a + 1, 1.5), b_slope = select_or(is_tail, a, 0);
    /* Two derivatives of ln(term) in ln df, and those of the sum in ln x and ln df. */
    vector_double slope = {0}, curvature = {0}, by_x = {0}, by_xx = {0}, by_df = {0}, by_df_df = {0}, by_x_df = {0};
    for (double n = 1; n < MAX_TERMS && any_lane(term > 0); n++) {
        vector_double numerator = a + (n - 0.5), denominator = b + (n - 1), inverse = 1 / (numerator * denominator);
        vector_double rising = a * denominator * inverse, falling = b_slope * numerator * inverse;
        term = select_or(term > 1e-17 * sum, term * x * numerator * numerator * inverse, 0);
        slope += rising - falling, curvature += rising * (1 - rising) - falling * (1 - falling);
        sum += term, by_x += n * term, by_xx += n * n * term;
        by_df += slope * term, by_df_df += (slope * slope + curvature) * term, by_x_df += n * slope * term;
    }
    Jet result = apply_function((TaylorTerms){sum, by_x, by_xx}, log_x);
    result.gradient[DF_INDEX] += by_df;
    EACH_VARIABLE(k) result.hessian[TRIANGLE_INDEX(DF_INDEX, k)] += by_x_df * log_x.gradient[k];
    result.hessian[HESSIAN_SIZE - 1] += by_df_df + by_x_df * log_x.gradient[DF_INDEX];
    return result;
}

/* ln P(T < c), where c = 1 / (scale |power|), from the incomplete beta function at x = df / (df + c^2) or 1 - x. */
OUTLINE Jet compute_log_normalizer(const vector_double *predictors, const StudentTerms *student) {
    vector_double power = predictors[POWER_INDEX], a = 0.5 * student->df;
    vector_double inverse = 1 / select_or(~(abs_vector(power) < MIN_POWER), power, MIN_POWER);
    Jet logit_x = {2 * (predictors[1] - log_vector(abs_vector(inverse))) + predictors[DF_INDEX],
                   {[1] = splat_double(2), [POWER_INDEX] = 2 * inverse, [DF_INDEX] = splat_double(1)},
                   {[TRIANGLE_INDEX(POWER_INDEX, POWER_INDEX)] = -2 * inverse * inverse}};
    Jet zero = {0}, log_x = subtract_jets(zero, softplus_jet(subtract_jets(zero, logit_x)));
    mask_double is_needed = a * log_x.value > -MAX_TAIL_EXPONENT, is_tail = logit_x.value < 0;
    if (!any_lane(is_needed)) return zero;
    Jet log_complement = subtract_jets(log_x, logit_x);
    /* c times the density at c, and over df for the tail. */
    Jet log_factor = multiply_jets(create_univariate((TaylorTerms){a, a, a}, DF_INDEX), log_x);
    log_factor = add_jets(log_factor, create_univariate(student->constant, DF_INDEX));
    log_factor = add_scaled_jet(log_factor, 0.5, log_complement);
    vector_double sign = select_or(is_tail, splat_double(-1), 1);
    log_factor.value += 0.5 * sign * predictors[DF_INDEX], log_factor.gradient[DF_INDEX] += 0.5 * sign;
    Jet series = sum_beta_series(select_jet(is_tail, log_x, log_complement), a, is_tail, is_needed);
    Jet excess = scale_jet(multiply_jets(exp_jet(log_factor), series), sign);
    excess.value -= select_or(~is_tail, splat_double(0.5), 0);
    return select_jet(is_needed, log1p_jet(excess), zero);
}

#define FIRST_SHAPE 1
struct ShapeTerms {
    StudentTerms student;
    vector_double log_df;
    Jet log_normalizer;
};

INLINE void compute_shape_terms(const vector_double *predictors, int is_expected, ShapeTerms *shape) {
    if (any_lane((predictors[DF_INDEX] != shape->log_df) | (shape->student.df == 0)))
        shape->log_df = predictors[DF_INDEX], shape->student = compute_student_terms(shape->log_df);
    shape->log_normalizer = compute_log_normalizer(predictors, &shape->student);
}

/* Returns z, and writes the power times ln(y / median). */
INLINE Jet transform_response(vector_double log_y, const vector_double *predictors, Jet *exponent) {
    Jet log_ratio = {log_y - predictors[0], {splat_double(-1)}};
    *exponent = multiply_jets(log_ratio, create_variable(predictors[POWER_INDEX], POWER_INDEX));
    Jet factor = apply_function(compute_expm1_ratio(exponent->value), *exponent);
    return multiply_jets(standardize_response(log_y, predictors), factor);
}

INLINE Jet compute_log_density(const Family *family, vector_double log_y, const vector_double *predictors,
                               const ShapeTerms *shape) {
    Jet exponent, z = transform_response(log_y, predictors, &exponent);
    Jet result = add_jets(compute_student_log_density(&shape->student, z), exponent);
    return subtract_log_scale(subtract_jets(result, shape->log_normalizer), predictors);
}

/* An approximation that ignores the truncation, and takes the information in the power at a small scale. */
INLINE void compute_expected_information(const Family *family, vector_double y, const vector_double *predictors,
                                         const ShapeTerms *shape, vector_double *information) {
    const StudentTerms *student = &shape->student;
    vector_double scale = exp_vector(predictors[1]), power = predictors[POWER_INDEX];
    information[TRIANGLE_INDEX(0, 0)] =
        student->location_information / (scale * scale) + power * power * student->scale_information;
    information[TRIANGLE_INDEX(1, 0)] = power * student->scale_information;
    information[TRIANGLE_INDEX(1, 1)] = student->scale_information;
    information[TRIANGLE_INDEX(POWER_INDEX, 0)] = 1 - 1.5 * student->location_information;
    information[TRIANGLE_INDEX(POWER_INDEX, POWER_INDEX)] = 1.75 * scale * scale;
    information[TRIANGLE_INDEX(DF_INDEX, 0)] = power * student->cross_information;
    information[TRIANGLE_INDEX(DF_INDEX, 1)] = student->cross_information;
    information[TRIANGLE_INDEX(DF_INDEX, DF_INDEX)] = student->df_information;
}

INLINE Tail compute_tail(const TailInput *in) {
    Jet exponent, z = transform_response(log_vector(in->bound), in->predictors, &exponent);
    Jet log_df = create_variable(in->predictors[DF_INDEX], DF_INDEX);
    vector_double power = in->predictors[POWER_INDEX];
    vector_double inverse = 1 / select_or(~(abs_vector(power) < MIN_POWER), power, MIN_POWER);
    /* The t variable is truncated at z = -1 / (scale power). */
    vector_double square = inverse * inverse;
    Jet edge = create_univariate((TaylorTerms){-inverse, square, -2 * square * inverse}, POWER_INDEX);
    Tail truncated = compute_student_tail(multiply_jets(edge, create_exponential(in->predictors, 1, -1)), log_df);
    Tail tail = compute_student_tail(z, log_df);
    Jet remaining = add_jets(tail.log, log_complement_jet(subtract_jets(truncated.log, tail.log)));
    tail.log = select_jet(tail.is_upper == truncated.is_upper, remaining, tail.log);
    tail.log = subtract_jets(tail.log, log_complement_jet(truncated.log));
    return restrict_to_positive(tail, in->bound);
}

#include "density_body.h"
#include "tail_body.h"

static const FamilyProperties properties = {.name = "box_cox_t", .default_link = LINK_LOG, .canonical_link = LINK_NONE};

const FamilyKernel VARIANT(box_cox_t_kernel) = {
    &properties, is_in_domain, evaluate, .evaluate_intervals = evaluate_intervals,
};
