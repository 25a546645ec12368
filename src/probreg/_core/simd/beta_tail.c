/* A continued fraction for the hazard, on jets in the logs of the two shapes. The derivatives in w follow from it. */
#define JET_SIZE 2
#include "beta_tail.h"
#include "distributions_inline.h"
#include "jet_inline.h"

/* At the mean, the fraction needs about 8 min(a, b)^(1/3) terms. Elsewhere it needs fewer than 100. */
#define MAX_TERMS 100000
#define TOLERANCE 2e-15
/* The derivatives in the shapes need fewer digits than the value. */
#define DERIVATIVE_WEIGHT 1e-5
/* Below this a, the lower tail is so close to 1 that its complement needs a series of its own. */
#define SMALL_SHAPE 0.01
#define MAX_ARGUMENT 1e100

/* The beta variable is x = 1 - y. */
typedef struct {
    vector_double a, b, w;
    Jet u, v;           /* 1 / a and 1 / b */
    Jet x, scaled_x;    /* x and b x */
    Jet slope;          /* a y - b x, the derivative of the log-density in w */
    Jet log_total;      /* ln(a + b) */
    Jet log_share;      /* ln((a + b) / b) */
    Ratio lower, upper; /* x and y over their means */
} BetaPoint;

INLINE Jet invert_jet(Jet x) {
    vector_double inverse = 1 / x.value, slope = -inverse * inverse;
    return apply_function((TaylorTerms){inverse, slope, -2 * slope * inverse}, x);
}

INLINE vector_double measure_derivatives(Jet x) {
    vector_double sum = {0};
    EACH_VARIABLE(a) sum += abs_vector(x.gradient[a]);
    EACH_PAIR(a, b) sum += abs_vector(x.hessian[TRIANGLE_INDEX(a, b)]);
    return sum;
}

INLINE BetaPoint create_point(vector_double w, const vector_double *log_shapes) {
    BetaPoint p = {.w = w, .u = create_exponential(log_shapes, 0, -1), .v = create_exponential(log_shapes, 1, -1)};
    vector_double ratio = exp_vector(w);
    p.a = 1 / p.u.value, p.b = 1 / p.v.value;
    Jet inverse = invert_jet(add_jets(p.u, scale_jet(p.v, ratio)));
    p.scaled_x = scale_jet(inverse, ratio), p.x = multiply_jets(p.v, p.scaled_x);
    p.slope = scale_jet(inverse, -expm1_vector(w));
    p.log_share = log1p_jet(multiply_jets(p.v, create_univariate((TaylorTerms){p.a, p.a, p.a}, 0)));
    p.log_total = add_jets(p.log_share, create_variable(log_shapes[1], 1));
    p.upper = create_finite_ratio((p.u.value + p.v.value) * inverse.value, p.v.value * p.slope.value);
    p.lower = create_finite_ratio(ratio * p.upper.value, -p.u.value * p.slope.value);
    p.lower = correct_ratio_underflow(p.lower, w + p.upper.log);
    return p;
}

/* The log-density of W. Stirling's formula splits it into a divergence and small terms, so it does not cancel. */
INLINE Jet compute_log_density(const BetaPoint *p) {
    vector_double first = p->a * p->lower.log_remainder, second = p->b * p->upper.log_remainder;
    vector_double inverse_total = 1 / (p->a + p->b), square = p->slope.value * p->slope.value * inverse_total;
    Jet result = {-first - second - HALF_LOG_2PI, {-first, -second}, {square - first, -square, square - second}};
    result = add_scaled_jet(result, -0.5, log_jet(add_jets(p->u, p->v)));
    result = add_jets(result, apply_function(compute_stirling_in_log(inverse_total), p->log_total));
    result = subtract_jets(result, create_univariate(compute_stirling_in_log(p->u.value), 0));
    return subtract_jets(result, create_univariate(compute_stirling_in_log(p->v.value), 1));
}

/* 1 / (a + 2 n - 1) and (a + n - 1) / (a + 2 n - 1), as functions of ln a. */
INLINE void compute_term_factors(vector_double a, double n, Jet *inverse, Jet *fraction) {
    vector_double value = 1 / (a + (2 * n - 1)), slope = -a * value * value, curvature = slope * (1 - 2 * a * value);
    *inverse = create_univariate((TaylorTerms){value, slope, curvature}, 0);
    *fraction = create_univariate((TaylorTerms){(a + (n - 1)) * value, -n * slope, -n * curvature}, 0);
}

/* The density of W over its lower tail: the continued fraction of DiDonato and Morris (1992), summed as the series of
 * the differences between its convergents. */
INLINE Jet compute_hazard(const BetaPoint *p) {
    Jet inverse_sum, fraction, inverse = {0}, term = {0};
    compute_term_factors(p->a, 1, &inverse_sum, &fraction);
    Jet total = multiply_jets(fraction, shift_jet(p->slope, 1));
    for (double n = 1; n < MAX_TERMS; n++) {
        Jet excess = add_scaled_jet(p->scaled_x, -n, p->x), share = multiply_jets(inverse_sum, excess);
        Jet numerator = multiply_jets(multiply_jets(fraction, excess), add_jets(p->x, share));
        numerator = scale_jet(numerator, splat_double(n));
        compute_term_factors(p->a, n + 1, &inverse_sum, &fraction);
        Jet denominator = multiply_jets(fraction, shift_jet(add_scaled_jet(p->slope, -n, p->x), 1 + 2 * n));
        Jet remainder = multiply_jets(numerator, inverse);
        inverse = invert_jet(add_jets(shift_jet(add_scaled_jet(denominator, n, share), n), remainder));
        if (n > 1) numerator = scale_jet(multiply_jets(term, remainder), splat_double(-1));
        term = multiply_jets(numerator, inverse), total = add_jets(total, term);
        vector_double error = abs_vector(term.value) + DERIVATIVE_WEIGHT * measure_derivatives(term);
        if (!any_lane(error > TOLERANCE * abs_vector(total.value))) break;
    }
    return total;
}

/* The log of the lower tail, in terms that are each proportional to a. */
OUTLINE Jet compute_small_shape_tail(const BetaPoint *p, mask_double is_needed) {
    /* ln Gamma(1 + a) is the sum of these times the powers of a. */
    static const double factorial_series[] = {
        0, -0.5772156649015329, 0.8224670334241132, -0.40068563438653143, 0.27058080842778454, -0.20738555102867398,
        0.1695571769974082, -0.1440498967688461, 0.12550966952474304,
    };
    Jet a = create_univariate((TaylorTerms){p->a, p->a, p->a}, 0), term = create_constant(splat_double(1)), sum = {0};
    Jet b = create_univariate((TaylorTerms){p->b, p->b, p->b}, 1);
    for (double n = 1; any_lane(is_needed & (abs_vector(term.value) + measure_derivatives(term) > 1e-17)); n++) {
        term = multiply_jets(term, add_scaled_jet(p->x, -1 / n, p->scaled_x));
        sum = add_jets(sum, multiply_jets(term, invert_jet(shift_jet(a, n))));
    }
    /* The difference of the Stirling errors of a + b and b. */
    TaylorTerms stirling = compute_stirling_in_log(p->v.value);
    vector_double distance = p->log_share.value;
    Jet result = apply_function(compute_stirling_in_log(1 / (p->a + p->b)), p->log_total);
    result = subtract_jets(result, create_univariate(stirling, 1));
    vector_double expansion = distance * (stirling.slope + 0.5 * distance * stirling.curvature);
    result.value = select_double(distance < 1e-5, expansion, result.value);
    /* With these, it is ln Gamma(a + b) - ln Gamma(b) - a ln b. */
    result = add_jets(result, subtract_jets(multiply_jets(shift_jet(add_jets(a, b), -0.5), p->log_share), a));
    Jet log_scaled_x = log_jet(scale_jet(p->scaled_x, 1 / p->scaled_x.value));
    log_scaled_x.value = p->lower.log - log_vector(p->u.value + p->v.value);
    result = add_jets(result, add_jets(multiply_jets(a, log_scaled_x), log1p_jet(multiply_jets(a, sum))));
    return subtract_jets(result, apply_function(evaluate_polynomial(factorial_series, 9, p->a), a));
}

void VARIANT(compute_beta_tail)(const vector_double *arguments, BetaTail *out) {
    vector_double w = clamp_vector(arguments[0], -MAX_ARGUMENT, MAX_ARGUMENT), shapes[2];
    EACH_VARIABLE(k) shapes[k] = clamp_vector(select_or(arguments[1 + k] > -LOG_INFINITE_SHAPE, arguments[1 + k], NAN),
                                              -INFINITY, LOG_INFINITE_SHAPE);
    /* The fraction converges fast where x < (a + 1) / (a + b + 2). Elsewhere the lower tail of -W is taken. */
    mask_double is_upper = exp_vector(w) * (1 + exp_vector(-shapes[1])) > 1 + exp_vector(-shapes[0]);
    vector_double sign = select_or(is_upper, splat_double(-1), 1);
    vector_double log_shapes[2] = {select_double(is_upper, shapes[1], shapes[0]),
                                   select_double(is_upper, shapes[0], shapes[1])};
    BetaPoint point = create_point(sign * w, log_shapes);
    Jet hazard = compute_hazard(&point), tail = subtract_jets(compute_log_density(&point), log_jet(hazard));
    mask_double is_small = (point.a < SMALL_SHAPE) & (tail.value > -1) & (point.scaled_x.value > 1e-300);
    if (any_lane(is_small)) tail = select_jet(is_small, compute_small_shape_tail(&point, is_small), tail);
    out->log = tail.value, out->is_upper = is_upper;
    out->gradient[0] = sign * hazard.value, out->hessian[0] = hazard.value * (point.slope.value - hazard.value);
    out->hessian[TRIANGLE_INDEX(2, 1)] = tail.hessian[TRIANGLE_INDEX(1, 0)];
    EACH_VARIABLE(k) {
        out->gradient[1 + k] = select_double(is_upper, tail.gradient[1 - k], tail.gradient[k]);
        out->hessian[TRIANGLE_INDEX(1 + k, 0)] = select_double(is_upper, -hazard.gradient[1 - k], hazard.gradient[k]);
        out->hessian[TRIANGLE_INDEX(1 + k, 1 + k)] =
            select_double(is_upper, tail.hessian[TRIANGLE_INDEX(1 - k, 1 - k)], tail.hessian[TRIANGLE_INDEX(k, k)]);
    }
}
