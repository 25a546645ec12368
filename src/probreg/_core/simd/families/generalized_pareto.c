/* The generalized Pareto family. The predictors are the log of the scale, and the shape under `shape_link`. */
#define JET_SIZE 2
#include "density_inline.h"
#include "tail_inline.h"

#define is_in_domain is_nonnegative_response
/* Fisher's information diverges at the shape -1/2, so lower shapes get the information of this one. */
#define MIN_REGULAR_SHAPE -0.45
#define SERIES_RADIUS 0.02

/* ln(1 + x) / x */
INLINE TaylorTerms compute_log1p_ratio(vector_double x, vector_double log) {
    vector_double inverse = 1 / x, damping = 1 / (1 + x), value = log * inverse, slope = (damping - value) * inverse;
    static const double series[] = {
        1, -1.0 / 2, 1.0 / 3, -1.0 / 4, 1.0 / 5, -1.0 / 6, 1.0 / 7, -1.0 / 8, 1.0 / 9, -1.0 / 10,
    };
    return select_taylor_terms(abs_vector(x) < SERIES_RADIUS, evaluate_polynomial(series, 10, x),
                               (TaylorTerms){value, slope, -(damping * damping + 2 * slope) * inverse});
}

INLINE Jet get_shape(const Family *family, const vector_double *predictors) {
    return family->shape_link == LINK_LOG ? create_exponential(predictors, 1, 1) : create_variable(predictors[1], 1);
}

/* Returns -ln P(Y > y), and writes ln(1 + shape y / scale). */
INLINE Jet compute_cumulative_hazard(const Family *family, vector_double y, const vector_double *predictors, Jet *log) {
    Jet ratio = scale_jet(create_exponential(predictors, 0, -1), y);
    Jet x = multiply_jets(get_shape(family, predictors), ratio);
    *log = log1p_jet(x);
    return multiply_jets(ratio, apply_function(compute_log1p_ratio(x.value, log->value), x));
}

INLINE mask_double is_beyond_support(const Family *family, vector_double y, const vector_double *predictors) {
    return get_shape(family, predictors).value * (exp_vector(-predictors[0]) * y) <= -1;
}

INLINE Jet compute_log_density(const Family *family, vector_double y, const vector_double *predictors,
                               const ShapeTerms *unused) {
    Jet log, loss = compute_cumulative_hazard(family, y, predictors, &log);
    loss = add_jets(add_jets(loss, log), create_variable(predictors[0], 0));
    loss.value = select_or(~is_beyond_support(family, y, predictors), loss.value, INFINITY);
    return negate_jet(loss);
}

INLINE void compute_expected_information(const Family *family, vector_double y, const vector_double *predictors,
                                         const ShapeTerms *unused, vector_double *information) {
    Jet shape = get_shape(family, predictors);
    vector_double value = clamp_vector(shape.value, MIN_REGULAR_SHAPE, INFINITY), slope = shape.gradient[1];
    information[0] = 1 / (1 + 2 * value);
    information[1] = information[0] * slope / (1 + value);
    information[2] = 2 * information[1] * slope;
    mask_double is_irregular = shape.value < MIN_REGULAR_SHAPE;
    if (!family->empirical || !any_lane(is_irregular)) return;
    /* The few rows near the upper bound then hold most information, and Newton's steps need it to be assigned to them.
     * These are the Gauss-Newton terms of the barrier at that bound. */
    vector_double ratio = y * exp_vector(-predictors[0]), by_shape = ratio / (1 + shape.value * ratio);
    vector_double by_scale = -shape.value * by_shape, margin = 1 + shape.value, weight = -margin / shape.value;
    information[0] = select_double(is_irregular, margin + weight * by_scale * by_scale, information[0]);
    information[1] = select_double(is_irregular, margin + weight * by_scale * by_shape, information[1]);
    information[2] = select_double(is_irregular, 2 * margin + weight * by_shape * by_shape, information[2]);
}

INLINE Tail compute_tail(const TailInput *in) {
    Jet log, hazard = compute_cumulative_hazard(in->family, in->bound, in->predictors, &log);
    mask_double is_positive = in->bound > 0, is_above = is_beyond_support(in->family, in->bound, in->predictors);
    return restrict_support((Tail){negate_jet(hazard), is_positive}, ~is_positive, is_positive & is_above);
}

#include "density_body.h"
#include "tail_body.h"

static const FamilyProperties properties = {
    .name = "generalized_pareto",
    .default_link = LINK_LOG,
    .canonical_link = LINK_NONE,
};

const FamilyKernel VARIANT(generalized_pareto_kernel) = {
    &properties, is_in_domain, evaluate, .evaluate_intervals = evaluate_intervals,
};
