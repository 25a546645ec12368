/* A hurdle count: 0 with the probability that the logit gives, and otherwise a positive draw from the base. */
#include "zero_modified_inline.h"

#define is_zero_truncated 1

static const FamilyProperties properties = {
    .name = "hurdle",
    .default_link = LINK_LOG,
    .canonical_link = LINK_NONE,
    .has_mass_at_zero = 1,
};

INLINE ModifiedTerms modify_terms(ModifierInput in) {
    Outcome zero = in.zero.success, positive = in.zero.failure;
    vector_double odds = 1 / expm1_vector(in.zero_loss); /* of 0 under the base */
    vector_double positive_odds = select_or(~in.is_zero, odds, 0);
    return (ModifiedTerms){
        .loss = select_double(in.is_zero, -zero.log, in.loss - positive.log - log1p_vector(odds)),
        .base_weight = select_or(~in.is_zero, splat_double(1), 0),
        .zero_weight = positive_odds,
        .product_weight = -(1 + odds) * (in.is_expected ? positive.probability * odds : positive_odds),
        .expected_weight = positive.probability * (1 + odds),
        .logit_score = select_double(in.is_zero, positive.probability, -zero.probability),
        .logit_information = zero.curvature,
    };
}

#include "zero_modified_body.h"

const FamilyKernel VARIANT(hurdle_kernel) = {
    &properties, is_in_domain, evaluate, .evaluate_intervals = evaluate_intervals,
};
