/* The tails that several families have, as jets in their predictors. Define JET_SIZE before including this file. */
#ifndef PROBREG_TAIL_INLINE_H
#define PROBREG_TAIL_INLINE_H

#include "beta_tail.h"
#include "density_inline.h"
#include "links_inline.h"

/* The complement of a smaller probability is 1. */
#define MIN_LOG_PROBABILITY -700
/* The derivatives of ln |z| cancel below this z, where the log of a t distribution's tail is linear. */
#define MIN_STUDENT_ARGUMENT 1e-8

/* ln P(Y > bound) in the lanes of `is_upper`, and ln P(Y <= bound) in the others. The complement must be accurate. */
typedef struct {
    Jet log;
    mask_double is_upper;
} Tail;

typedef struct {
    const Family *family;
    vector_double bound, size; /* `size` is the exposure or the trials */
    vector_double predictors[JET_SIZE];
} TailInput;

INLINE Jet negate_jet(Jet x) { return scale_jet(x, splat_double(-1)); }

/* ln |x|, whose derivatives do not overflow. */
INLINE Jet log_abs_jet(Jet x) {
    Jet result = scale_jet(x, 1 / x.value);
    result.value = log_vector(abs_vector(x.value));
    EACH_PAIR(a, b) result.hessian[TRIANGLE_INDEX(a, b)] -= result.gradient[a] * result.gradient[b];
    return result;
}

/* ln(1 - e^x) */
OUTLINE Jet log_complement_jet(Jet x) {
    x.value = clamp_vector(x.value, -INFINITY, 0);
    vector_double probability = exp_vector(x.value), complement = -expm1_vector(x.value);
    Jet result = scale_jet(x, -probability / complement);
    result.value = create_ratio(complement, -probability).log;
    EACH_PAIR(a, b) result.hessian[TRIANGLE_INDEX(a, b)] += result.gradient[a] * (x.gradient[b] - result.gradient[b]);
    return select_jet(x.value < MIN_LOG_PROBABILITY, (Jet){0}, result);
}

/* The log of the upper tail in the lanes of `is_upper`, and of the lower one in the others. */
INLINE Jet select_side(Tail tail, mask_double is_upper) {
    mask_double is_other = tail.is_upper ^ is_upper;
    return any_lane(is_other) ? select_jet(is_other, log_complement_jet(tail.log), tail.log) : tail.log;
}

INLINE Jet select_upper_side(Tail tail) { return select_side(tail, ~(mask_double){0}); }

/* Gives the probability 0 to the lower side in the lanes of `is_below`, and to the upper one in those of `is_above`. */
INLINE Tail restrict_support(Tail tail, mask_double is_below, mask_double is_above) {
    tail.log = select_jet(is_below | is_above, create_constant(splat_double(-INFINITY)), tail.log);
    tail.is_upper = (tail.is_upper | is_above) & ~is_below;
    return tail;
}

INLINE Tail restrict_to_positive(Tail tail, vector_double bound) {
    return restrict_support(tail, bound <= 0, (mask_double){0});
}

/* The tail of the variable W of beta_tail.h. */
OUTLINE Tail compute_logit_beta_tail(Jet w, Jet log_a, Jet log_b) {
    const Jet *inner[] = {&w, &log_a, &log_b};
    BetaTail outer;
    VARIANT(compute_beta_tail)((vector_double[]){w.value, log_a.value, log_b.value}, &outer);
    Jet result = {0};
    UNROLL for (int j = 0; j < 3; j++) {
        vector_double product[JET_SIZE] = {{0}};
        UNROLL for (int k = 0; k < 3; k++) EACH_VARIABLE(a)
            product[a] += outer.hessian[j > k ? TRIANGLE_INDEX(j, k) : TRIANGLE_INDEX(k, j)] * inner[k]->gradient[a];
        result = add_jets(result, scale_jet(*inner[j], outer.gradient[j]));
        EACH_PAIR(a, b) result.hessian[TRIANGLE_INDEX(a, b)] += product[a] * inner[j]->gradient[b];
    }
    result.value = outer.log;
    return (Tail){result, outer.is_upper};
}

INLINE Jet create_infinite_log_shape(void) { return create_constant(splat_double(LOG_INFINITE_SHAPE)); }

/* The log of the mean that the first predictor and the exposure give. */
INLINE Jet compute_log_mean_jet(const TailInput *in) {
    TaylorTerms mean = {in->predictors[0], splat_double(1)};
    if (in->family->link != LINK_LOG) {
        mean = compute_positive_mean(in->family->link, in->predictors[0]);
        mean.value = log_vector(mean.value);
    }
    mean.value += log_vector(in->size);
    return create_univariate(mean, 0);
}

/* The smallest count above `bound`, or 1 if the bound is negative. */
INLINE vector_double compute_next_count(vector_double bound) {
    vector_double rounded = round_vector(clamp_vector(bound, 0, INFINITY));
    return select_double((rounded > bound) & (bound > 0), rounded, rounded + 1);
}

/* The tail of a negative binomial count whose second predictor is its log dispersion, or of a Poisson count. */
INLINE Tail compute_count_tail(const TailInput *in, vector_double bound, int has_dispersion) {
    Jet log_count = create_constant(log_vector(compute_next_count(bound))), log_shape = create_infinite_log_shape();
#if JET_SIZE > 1
    if (has_dispersion) log_shape = negate_jet(create_variable(in->predictors[1], 1));
#endif
    Tail tail = compute_logit_beta_tail(subtract_jets(compute_log_mean_jet(in), log_count), log_count, log_shape);
    tail.is_upper = ~tail.is_upper;
    return restrict_support(tail, bound < 0, (mask_double){0});
}

/* The tail of a t distribution on the side of z, over the probability of that side: P(|T| > |z|). */
OUTLINE Tail compute_two_sided_tail(Jet z, Jet log_df) {
    mask_double is_upper = ~(z.value < 0), is_tiny = abs_vector(z.value) < MIN_STUDENT_ARGUMENT;
    z = scale_jet(z, select_or(is_upper, splat_double(1), -1));
    vector_double factor = select_or(is_tiny, z.value / MIN_STUDENT_ARGUMENT, 1);
    z.value = select_or(~is_tiny, z.value, MIN_STUDENT_ARGUMENT);
    Jet w = scale_jet(log_abs_jet(z), splat_double(2)), log_half = create_constant(splat_double(-M_LN2));
    Jet result = select_upper_side(compute_logit_beta_tail(w, log_half, add_jets(log_df, log_half)));
    result.value *= factor;
    return (Tail){result, is_upper};
}

INLINE Tail compute_student_tail(Jet z, Jet log_df) {
    Tail tail = compute_two_sided_tail(z, log_df);
    tail.log.value -= M_LN2;
    return tail;
}

/* The log of the standard normal's tail above z >= 0. */
INLINE Jet compute_normal_log_tail(Jet z) {
    Outcome tail = compute_probit_trial(z.value).failure;
    return apply_function((TaylorTerms){tail.log, -tail.rate, -tail.curvature}, z);
}

#endif
