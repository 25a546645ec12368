/* Second-order forward-mode differentiation on one vector of rows.
 *
 * A jet is a value with its gradient and Hessian in JET_SIZE variables. Define JET_SIZE before including this file.
 */
#ifndef PROBREG_JET_INLINE_H
#define PROBREG_JET_INLINE_H

#include "special_inline.h"

/* The Hessian is the lower triangle by rows, as the information in family.pxd is. */
#define TRIANGLE_INDEX(a, b) ((a) * ((a) + 1) / 2 + (b))
#define HESSIAN_SIZE TRIANGLE_INDEX(JET_SIZE, 0)
#define EACH_VARIABLE(a) UNROLL for (int a = 0; a < JET_SIZE; a++)
#define EACH_PAIR(a, b) EACH_VARIABLE(a) UNROLL for (int b = 0; b <= a; b++)

typedef struct {
    vector_double value, gradient[JET_SIZE], hessian[HESSIAN_SIZE];
} Jet;

INLINE Jet create_constant(vector_double value) { return (Jet){value}; }

INLINE Jet create_variable(vector_double value, int index) {
    Jet x = {value};
    x.gradient[index] = splat_double(1);
    return x;
}

/* A function of one variable, given with its derivatives. This is cheaper than apply_function on that variable. */
INLINE Jet create_univariate(TaylorTerms f, int index) {
    Jet x = {f.value};
    x.gradient[index] = f.slope, x.hessian[TRIANGLE_INDEX(index, index)] = f.curvature;
    return x;
}

/* exp(factor * predictors[index]) */
INLINE Jet create_exponential(const vector_double *predictors, int index, double factor) {
    vector_double value = exp_vector(factor * predictors[index]);
    return create_univariate((TaylorTerms){value, factor * value, factor * factor * value}, index);
}

/* x + factor * y */
INLINE Jet add_scaled_jet(Jet x, double factor, Jet y) {
    x.value += factor * y.value;
    EACH_VARIABLE(a) x.gradient[a] += factor * y.gradient[a];
    EACH_PAIR(a, b) x.hessian[TRIANGLE_INDEX(a, b)] += factor * y.hessian[TRIANGLE_INDEX(a, b)];
    return x;
}

INLINE Jet add_jets(Jet x, Jet y) { return add_scaled_jet(x, 1, y); }

INLINE Jet subtract_jets(Jet x, Jet y) { return add_scaled_jet(x, -1, y); }

INLINE Jet shift_jet(Jet x, double constant) {
    x.value += constant;
    return x;
}

INLINE Jet scale_jet(Jet x, vector_double factor) {
    x.value *= factor;
    EACH_VARIABLE(a) x.gradient[a] *= factor;
    EACH_PAIR(a, b) x.hessian[TRIANGLE_INDEX(a, b)] *= factor;
    return x;
}

INLINE Jet multiply_jets(Jet x, Jet y) {
    Jet product = {x.value * y.value};
    EACH_VARIABLE(a) product.gradient[a] = x.gradient[a] * y.value + x.value * y.gradient[a];
    EACH_PAIR(a, b) {
        int k = TRIANGLE_INDEX(a, b);
        product.hessian[k] = x.hessian[k] * y.value + x.value * y.hessian[k] + x.gradient[a] * y.gradient[b] +
                             x.gradient[b] * y.gradient[a];
    }
    return product;
}

/* The chain rule. `f` holds the function and its derivatives at x.value. */
INLINE Jet apply_function(TaylorTerms f, Jet x) {
    Jet result = scale_jet(x, f.slope);
    result.value = f.value;
    EACH_PAIR(a, b) result.hessian[TRIANGLE_INDEX(a, b)] += f.curvature * x.gradient[a] * x.gradient[b];
    return result;
}

INLINE Jet select_jet(mask_double m, Jet if_true, Jet if_false) {
    Jet result = {select_double(m, if_true.value, if_false.value)};
    EACH_VARIABLE(a) result.gradient[a] = select_double(m, if_true.gradient[a], if_false.gradient[a]);
    EACH_PAIR(a, b) {
        int k = TRIANGLE_INDEX(a, b);
        result.hessian[k] = select_double(m, if_true.hessian[k], if_false.hessian[k]);
    }
    return result;
}

INLINE Jet exp_jet(Jet x) {
    vector_double value = exp_vector(x.value);
    return apply_function((TaylorTerms){value, value, value}, x);
}

INLINE Jet log_jet(Jet x) {
    vector_double inverse = 1 / x.value;
    return apply_function((TaylorTerms){log_vector(x.value), inverse, -inverse * inverse}, x);
}

INLINE Jet log1p_jet(Jet x) {
    vector_double inverse = 1 / (1 + x.value);
    return apply_function((TaylorTerms){log1p_vector(x.value), inverse, -inverse * inverse}, x);
}

INLINE TaylorTerms select_taylor_terms(mask_double m, TaylorTerms if_true, TaylorTerms if_false) {
    return (TaylorTerms){select_double(m, if_true.value, if_false.value),
                         select_double(m, if_true.slope, if_false.slope),
                         select_double(m, if_true.curvature, if_false.curvature)};
}

/* The coefficients start with the constant. */
INLINE TaylorTerms evaluate_polynomial(const double *coefficients, int count, vector_double x) {
    TaylorTerms sum = {0};
    UNROLL for (int k = count - 1; k >= 0; k--)
        sum = (TaylorTerms){sum.value * x + coefficients[k], sum.slope * x + sum.value,
                            sum.curvature * x + 2 * sum.slope};
    return sum;
}

/* ln(1 + e^x), whose slope is the logistic function. */
INLINE TaylorTerms compute_softplus(vector_double x) {
    vector_double odds = exp_vector(-abs_vector(x)), likely = 1 / (1 + odds), rare = odds * likely;
    vector_double value = select_or(~(x < 0), x, 0) + create_finite_ratio(1 + odds, odds).log;
    return (TaylorTerms){value, select_double(x < 0, rare, likely), likely * rare};
}

INLINE Jet softplus_jet(Jet x) { return apply_function(compute_softplus(x.value), x); }

/* The Stirling error of x = 1 / u, with its derivatives in ln x. */
OUTLINE TaylorTerms compute_stirling_in_log(vector_double u) {
    TaylorTerms terms = compute_stirling_terms(u);
    return (TaylorTerms){terms.value, -u * terms.slope, u * (terms.slope + u * terms.curvature)};
}

/* x^2 trigamma(x) - x - 1/2, given compute_stirling_in_log(1 / x). */
INLINE vector_double get_trigamma_remainder(TaylorTerms stirling) { return stirling.curvature - stirling.slope; }

#endif
