/* Inverse links on one vector. An invalid predictor gives NaN. */
#ifndef PROBREG_LINKS_INLINE_H
#define PROBREG_LINKS_INLINE_H

#include "family.h"
#include "special_inline.h"

/* One outcome of a trial: its probability, the log of that, and the absolute values of the log's two derivatives. */
typedef struct {
    vector_double probability, log, rate, curvature;
} Outcome;

typedef struct {
    Outcome success, failure;
} Trial;

INLINE Outcome select_outcome(mask_double m, Outcome if_true, Outcome if_false) {
    return (Outcome){select_double(m, if_true.probability, if_false.probability),
                     select_double(m, if_true.log, if_false.log),
                     select_double(m, if_true.rate, if_false.rate),
                     select_double(m, if_true.curvature, if_false.curvature)};
}

INLINE Trial build_symmetric_trial(vector_double predictor, Outcome likely, Outcome rare) {
    return (Trial){select_outcome(predictor > 0, likely, rare), select_outcome(predictor > 0, rare, likely)};
}

INLINE vector_double compute_smaller_odds(vector_double predictor) { return exp_vector(-abs_vector(predictor)); }

INLINE Trial compute_logit_trial(vector_double predictor, vector_double odds) {
    vector_double magnitude = abs_vector(predictor), likely = 1 / (1 + odds), rare = odds * likely;
    vector_double log = -create_finite_ratio(1 + odds, odds).log, curvature = likely * rare;
    log += 0 * magnitude;
    return build_symmetric_trial(predictor, (Outcome){likely, log, rare, curvature},
                                 (Outcome){rare, log - magnitude, likely, curvature});
}

INLINE Trial compute_probit_trial(vector_double predictor) {
    vector_double magnitude = abs_vector(predictor), excess = compute_hazard_excess(magnitude);
    vector_double hazard = magnitude + excess;
    vector_double log_density = -0.5 * magnitude * magnitude - HALF_LOG_2PI, density = exp_vector(log_density);
    vector_double rare = select_or(magnitude != INFINITY, density / hazard, 0), rate = density / (1 - rare);
    return build_symmetric_trial(predictor, (Outcome){1 - rare, log1p_vector(-rare), rate, rate * (rate + magnitude)},
                           (Outcome){rare, log_density - log_vector(hazard), hazard, hazard * excess});
}

INLINE Trial compute_cloglog_trial(vector_double predictor) {
    vector_double t = exp_vector(predictor), q = exp_vector(-t), p = -expm1_vector(-t);
    mask_double is_tiny = t < 0x1p-1000, can_fail = q > 0;
    vector_double log = select_double(is_tiny, predictor, create_finite_ratio(p, -q).log);
    vector_double rate = select_or(can_fail, select_or(~is_tiny, t * q / p, 1), 0);
    vector_double excess = select_double(t < 0.01, t * (0.5 + t * (1.0 / 12 - t * t / 720)), rate + t - 1);
    return (Trial){{p, log + 0 * predictor, rate, select_or(can_fail, rate * excess, 0)}, {q, -t, t, t}};
}

/* A mean with two derivatives of its log. */
OUTLINE TaylorTerms compute_positive_mean(int link, vector_double predictor);

OUTLINE Trial compute_trial(int link, vector_double predictor) {
    if (link == LINK_LOGIT) return compute_logit_trial(predictor, compute_smaller_odds(predictor));
    if (link == LINK_PROBIT) return compute_probit_trial(predictor);
    if (link == LINK_CLOGLOG) return compute_cloglog_trial(predictor);
    TaylorTerms mean = compute_positive_mean(link, predictor);
    vector_double p = mean.value, q = link == LINK_LOG ? -expm1_vector(predictor) : 1 - p;
    q = select_or(q > 0, q, NAN);
    vector_double log = link == LINK_LOG ? predictor : log_vector(p), rate = p * mean.slope / q;
    vector_double curvature = p * (mean.slope * mean.slope + mean.curvature) / q + rate * rate;
    return (Trial){{p, log + 0 * q, mean.slope, -mean.curvature}, {q, create_ratio(q, -p).log, rate, curvature}};
}

OUTLINE TaylorTerms compute_positive_mean(int link, vector_double predictor) {
    vector_double valid = select_or(predictor > 0, predictor, NAN), inverse = 1 / valid;
    if (link == LINK_LOG) return (TaylorTerms){exp_vector(predictor), splat_double(1), splat_double(0)};
    if (link == LINK_IDENTITY) return (TaylorTerms){valid, inverse, -inverse * inverse};
    if (link == LINK_INVERSE) return (TaylorTerms){inverse, -inverse, inverse * inverse};
    if (link == LINK_SQRT) return (TaylorTerms){valid * valid, 2 * inverse, -2 * inverse * inverse};
    Outcome success = compute_trial(link, predictor).success;
    return (TaylorTerms){success.probability, success.rate, -success.curvature};
}

/* A mean of either sign, with its own two derivatives. */
INLINE TaylorTerms compute_signed_mean(int link, vector_double predictor) {
    if (link == LINK_IDENTITY) return (TaylorTerms){predictor, splat_double(1), splat_double(0)};
    if (link == LINK_INVERSE) {
        vector_double mean = 1 / predictor;
        return (TaylorTerms){mean, -mean * mean, 2 * mean * mean * mean};
    }
    TaylorTerms mean = compute_positive_mean(link, predictor);
    return (TaylorTerms){mean.value, mean.value * mean.slope, mean.value * (mean.slope * mean.slope + mean.curvature)};
}

#endif
