/* The probability of an interval, under the distribution whose cdf is the inverse of a probability link. */
#ifndef PROBREG_INTERVAL_INLINE_H
#define PROBREG_INTERVAL_INLINE_H

#include "links_inline.h"

/* ln P(lower < Z <= upper), with its first and second derivatives in the bounds. */
typedef struct {
    vector_double log, lower_slope, upper_slope, lower_curvature, upper_curvature, cross_curvature;
} Interval;

INLINE Trial compute_bound_trial(int link, vector_double bound) {
    if (link == LINK_LOGIT) return compute_logit_trial(bound, compute_smaller_odds(bound));
    return link == LINK_PROBIT ? compute_probit_trial(bound) : compute_cloglog_trial(bound);
}

INLINE Outcome keep_outcome(mask_double is_kept, Outcome outcome) {
    return select_outcome(is_kept, outcome, (Outcome){splat_double(1)});
}

/* A bound whose mask is false is infinite, and must be passed as a finite number.
 *
 * With the cdf F and S = 1 - F, the probability is F(upper) S(lower) (1 - exp(-d)), where d is the difference of the
 * log odds F / S at the bounds. No factor cancels in either tail. */
INLINE Interval compute_interval(int link, vector_double lower, vector_double upper, mask_double has_lower,
                                 mask_double has_upper) {
    if (!any_lane(has_upper)) {
        Outcome above = keep_outcome(has_lower, compute_bound_trial(link, lower).failure);
        return (Interval){.log = above.log, .lower_slope = -above.rate, .lower_curvature = -above.curvature};
    }
    Trial high = compute_bound_trial(link, upper);
    Outcome below = keep_outcome(has_upper, high.success);
    if (!any_lane(has_lower))
        return (Interval){.log = below.log, .upper_slope = below.rate, .upper_curvature = -below.curvature};
    Trial low = compute_bound_trial(link, lower);
    Outcome above = keep_outcome(has_lower, low.failure);
    vector_double difference = (high.success.log - low.success.log) + (low.failure.log - high.failure.log);
    /* Beyond this difference the last factor is 1, and the derivatives of d may overflow. */
    mask_double is_narrow = has_lower & has_upper & ~(difference > 700);
    vector_double odds = select_or(is_narrow, 1 / expm1_vector(difference), 0), variance = odds * (1 + odds);
    vector_double low_rate = select_or(is_narrow, low.success.rate + low.failure.rate, 0);
    vector_double high_rate = select_or(is_narrow, high.success.rate + high.failure.rate, 0);
    vector_double low_curvature = select_or(is_narrow, low.failure.curvature - low.success.curvature, 0);
    vector_double high_curvature = select_or(is_narrow, high.failure.curvature - high.success.curvature, 0);
    return (Interval){
        .log = below.log + above.log - log1p_vector(odds),
        .lower_slope = -above.rate - odds * low_rate,
        .upper_slope = below.rate + odds * high_rate,
        .lower_curvature = -above.curvature - odds * low_curvature - variance * low_rate * low_rate,
        .upper_curvature = -below.curvature + odds * high_curvature - variance * high_rate * high_rate,
        .cross_curvature = variance * low_rate * high_rate,
    };
}

#endif
