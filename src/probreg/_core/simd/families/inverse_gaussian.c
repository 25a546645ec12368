/* The inverse Gaussian family. */
#define JET_SIZE 2
#include "family_scalar_inline.h"
#include "tail_inline.h"

#define HAS_DISPERSION
#define is_in_domain is_positive_response

static const FamilyProperties properties = {
    .name = "inverse_gaussian",
    .default_link = LINK_LOG,
    .canonical_link = LINK_NONE,
    .has_scale_dispersion = 1,
    .has_bounded_loss = 1,
};

INLINE Deviance compute_deviance(DevianceInput in, RowFit *fit) {
    TaylorTerms rate = set_positive_mean(in, fit);
    return apply_chain_rule(in.link, rate, compute_inverse_gaussian_deviance(fit->y, fit->mean));
}

INLINE vector_double compute_saturated_base(const RowFit *fit) { return -1.5 * log_vector(fit->y); }

/* The log of Mills's ratio: the standard normal's tail above z >= 0 over its density. */
INLINE Jet compute_log_mills_ratio(Jet z) {
    vector_double excess = compute_hazard_excess(z.value), hazard = z.value + excess;
    return apply_function((TaylorTerms){-log_vector(hazard), -excess, 1 - hazard * excess}, z);
}

/* With Mills's ratio M and the normal density f, a tail is f(near) (M(near) +- M(far)), where `near` and `far` are
 * |y / mean -+ 1| over the root of y times the dispersion. */
INLINE Tail compute_tail(const TailInput *in) {
    Jet ratio = scale_jet(exp_jet(negate_jet(compute_log_mean_jet(in))), in->bound);
    Jet factor = scale_jet(create_exponential(in->predictors, 1, -0.5), in->size / sqrt_vector(in->bound));
    mask_double is_upper = ratio.value > 1;
    Jet near = scale_jet(multiply_jets(shift_jet(ratio, -1), factor), select_or(is_upper, splat_double(1), -1));
    Jet far = multiply_jets(shift_jet(ratio, 1), factor);
    Jet gap = subtract_jets(compute_log_mills_ratio(far), compute_log_mills_ratio(near));
    Jet correction = select_jet(is_upper, log_complement_jet(gap), softplus_jet(gap));
    return restrict_to_positive((Tail){add_jets(compute_normal_log_tail(near), correction), is_upper}, in->bound);
}

#include "normal_dispersion_body.h"
#include "family_scalar_body.h"
#include "tail_body.h"

const FamilyKernel VARIANT(inverse_gaussian_kernel) = {
    &properties, is_in_domain, evaluate, add_summary, compute_dispersion_terms,
    .evaluate_intervals = evaluate_intervals,
};
