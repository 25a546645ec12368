/* A zero-inflated count: 0 with the probability that the logit gives, and otherwise a draw from the base. */
#include "zero_modified_inline.h"

#define is_zero_truncated 0

static const FamilyProperties properties = {
    .name = "zero_inflated",
    .default_link = LINK_LOG,
    .canonical_link = LINK_NONE,
    .has_mass_at_zero = 1,
};

INLINE ModifiedTerms modify_terms(ModifierInput in) {
    Outcome extra = in.zero.success, base = in.zero.failure;
    /* The posterior probabilities that a 0 is an extra one, and that it comes from the base. */
    vector_double posterior_logit = in.logit + in.zero_loss;
    Trial posterior = compute_logit_trial(posterior_logit, compute_smaller_odds(posterior_logit));
    vector_double zero_loss = select_double(posterior_logit > 0, posterior.success.log - extra.log,
                                            in.zero_loss + posterior.failure.log - base.log);
    vector_double zero_score = select_double(in.logit > 0, base.probability - posterior.failure.probability,
                                             posterior.success.probability - extra.probability);
    vector_double variance = posterior.success.curvature;
    ModifiedTerms terms = {
        .loss = select_double(in.is_zero, zero_loss, in.loss - base.log),
        .base_weight = select_or(in.is_zero, posterior.failure.probability, 1),
        .logit_score = select_double(in.is_zero, zero_score, -extra.probability),
    };
    if (in.is_expected) {
        vector_double zero_mass = exp_vector(-zero_loss);
        vector_double positive_mass = -base.probability * expm1_vector(-in.zero_loss);
        terms.expected_weight = base.probability, terms.cross_weight = zero_mass * variance;
        terms.logit_information =
            zero_mass * zero_score * zero_score + positive_mass * extra.probability * extra.probability;
        mask_double is_too_small = (in.logit < MIN_SCORING_PREDICTOR) & (terms.logit_information < extra.curvature);
        terms.logit_information = select_double(is_too_small, extra.curvature, terms.logit_information);
    } else {
        terms.cross_weight = select_or(in.is_zero, variance, 0);
        terms.logit_information = extra.curvature - terms.cross_weight;
    }
    terms.product_weight = -terms.cross_weight;
    return terms;
}

#include "zero_modified_body.h"

const FamilyKernel VARIANT(zero_inflated_kernel) = {
    &properties, is_in_domain, evaluate, .evaluate_intervals = evaluate_intervals,
};
