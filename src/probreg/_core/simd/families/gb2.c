/* The generalized beta family of the second kind: ln y = loc + scale (logit B - ln(p / q)) / spread.
 *
 * B is a beta variable with the shapes p and q, and spread^2 = 1 / p + 1 / p^2 + 1 / q + 1 / q^2 is close to the
 * variance of its logit. The predictors are loc, ln scale, ln p and ln q. The first two stay finite at every limit.
 */
#define JET_SIZE 4
#include "density_inline.h"
#include "tail_inline.h"

#define HAS_LOG_RESPONSE
#define is_in_domain is_positive_response
#define P_INDEX 2
#define Q_INDEX 3
/* The information is a trapezoidal sum over z = sinh(k NODE_SPACING), for |k| <= MAX_NODE. */
#define MAX_NODE 6
#define NODE_SPACING 0.5

/* The density is symmetric under exchanging p with q and z with -z. It cancels least in terms of the smaller shape. */
#define FIRST_SHAPE P_INDEX
struct ShapeTerms {
    Jet signed_spread, smaller, total, log_odds, constant; /* log_odds is ln(smaller / larger) */
    TaylorTerms softplus;                                  /* of log_odds */
    vector_double information[HESSIAN_SIZE];               /* at the scale 1 */
};

/* It is inlined so that the quadrature, which reads no Hessian, computes none. */
INLINE Jet compute_standard_log_density(Jet z, const ShapeTerms *shape) {
    Jet v = multiply_jets(z, shape->signed_spread), logit = add_jets(v, shape->log_odds);
    Jet increase = subtract_jets(softplus_jet(logit), apply_function(shape->softplus, shape->log_odds));
    vector_double accurate_increase = log1p_vector(shape->softplus.slope * expm1_vector(v.value));
    increase.value = select_double(v.value < 30, accurate_increase, increase.value);
    Jet kernel = subtract_jets(multiply_jets(shape->smaller, v), multiply_jets(shape->total, increase));
    return add_jets(shape->constant, kernel);
}

INLINE void integrate_information(ShapeTerms *shape) {
    EACH_PAIR(a, b) shape->information[TRIANGLE_INDEX(a, b)] = splat_double(0);
    vector_double mass = {0};
    double growth = exp(-MAX_NODE * NODE_SPACING);
    for (int k = -MAX_NODE; k <= MAX_NODE; k++, growth *= exp(NODE_SPACING)) {
        vector_double z = splat_double(0.5 * (growth - 1 / growth));
        Jet f = compute_standard_log_density((Jet){z, {splat_double(-1), -z}}, shape);
        f.gradient[1] -= 1;
        vector_double weight = exp_vector(f.value) * (growth + 1 / growth);
        EACH_PAIR(a, b) shape->information[TRIANGLE_INDEX(a, b)] += weight * f.gradient[a] * f.gradient[b];
        mass += weight;
    }
    EACH_PAIR(a, b) shape->information[TRIANGLE_INDEX(a, b)] /= mass;
}

INLINE Jet compute_log_spread(const vector_double *predictors) {
    Jet variance = {0};
    UNROLL for (int k = P_INDEX; k <= Q_INDEX; k++) {
        vector_double u = exp_vector(-predictors[k]);
        variance = add_jets(variance, create_univariate((TaylorTerms){u + u * u, -u - 2 * u * u, u + 4 * u * u}, k));
    }
    return scale_jet(log_jet(variance), splat_double(0.5));
}

OUTLINE void compute_shape_terms(const vector_double *predictors, int is_expected, ShapeTerms *shape) {
    mask_double is_p_smaller = predictors[P_INDEX] <= predictors[Q_INDEX];
    vector_double sign = select_or(is_p_smaller, splat_double(1), -1);
    Jet log_p = create_variable(predictors[P_INDEX], P_INDEX), log_q = create_variable(predictors[Q_INDEX], Q_INDEX);
    Jet log_smaller = select_jet(is_p_smaller, log_p, log_q), log_spread = compute_log_spread(predictors);
    Jet stirling = {0};
    UNROLL for (int k = P_INDEX; k <= Q_INDEX; k++)
        stirling = add_jets(stirling, create_univariate(compute_stirling_in_log(exp_vector(-predictors[k])), k));
    shape->signed_spread = scale_jet(exp_jet(log_spread), sign);
    shape->log_odds = scale_jet(subtract_jets(log_p, log_q), sign);
    shape->softplus = compute_softplus(shape->log_odds.value);
    shape->smaller = exp_jet(log_smaller);
    Jet softplus = apply_function(shape->softplus, shape->log_odds);
    Jet log_total = add_jets(subtract_jets(log_smaller, shape->log_odds), softplus);
    shape->total = exp_jet(log_total);
    stirling = subtract_jets(apply_function(compute_stirling_in_log(1 / shape->total.value), log_total), stirling);
    Jet constant = add_scaled_jet(add_jets(log_spread, stirling), 0.5, subtract_jets(log_smaller, softplus));
    shape->constant = shift_jet(constant, -HALF_LOG_2PI);
    if (is_expected) integrate_information(shape);
}

INLINE Jet compute_log_density(const Family *family, vector_double log_y, const vector_double *predictors,
                               const ShapeTerms *shape) {
    return subtract_log_scale(compute_standard_log_density(standardize_response(log_y, predictors), shape), predictors);
}

INLINE void compute_expected_information(const Family *family, vector_double y, const vector_double *predictors,
                                         const ShapeTerms *shape, vector_double *information) {
    memcpy(information, shape->information, sizeof shape->information);
    scale_location_information(predictors, information);
}

INLINE Tail compute_tail(const TailInput *in) {
    Jet z = standardize_response(log_vector(in->bound), in->predictors);
    Tail tail = compute_logit_beta_tail(multiply_jets(z, exp_jet(compute_log_spread(in->predictors))),
                                        create_variable(in->predictors[P_INDEX], P_INDEX),
                                        create_variable(in->predictors[Q_INDEX], Q_INDEX));
    return restrict_to_positive(tail, in->bound);
}

#include "density_body.h"
#include "tail_body.h"

static const FamilyProperties properties = {.name = "gb2", .default_link = LINK_LOG, .canonical_link = LINK_NONE};

const FamilyKernel VARIANT(gb2_kernel) = {
    &properties, is_in_domain, evaluate, .evaluate_intervals = evaluate_intervals,
};
