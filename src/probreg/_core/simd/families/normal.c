/* The normal family. */
#define JET_SIZE 2
#include "family_scalar_inline.h"
#include "tail_inline.h"

#define HAS_DISPERSION

static const FamilyProperties properties = {
    .name = "normal",
    .default_link = LINK_IDENTITY,
    .canonical_link = LINK_IDENTITY,
    .has_scale_dispersion = 1,
    .is_gaussian = 1,
};

INLINE mask_double is_in_domain(const Family *family, vector_double y, vector_double exposure) {
    return is_finite_response(family, y, exposure) & ((y == 0) | (exposure > 0));
}

INLINE Deviance compute_deviance(DevianceInput in, RowFit *fit) {
    TaylorTerms mean = compute_signed_mean(in.link, in.predictor);
    vector_double residual = fit->y - mean.value, expected = mean.slope * mean.slope;
    return (Deviance){0.5 * residual * residual, residual * mean.slope, expected - residual * mean.curvature, expected};
}

INLINE vector_double compute_saturated_base(const RowFit *fit) { return splat_double(0); }

INLINE Tail compute_tail(const TailInput *in) {
    Jet mean = scale_jet(create_univariate(compute_signed_mean(in->family->link, in->predictors[0]), 0), in->size);
    Jet z = multiply_jets(subtract_jets(create_constant(in->bound), mean), create_exponential(in->predictors, 1, -0.5));
    mask_double is_upper = z.value > 0;
    z = scale_jet(z, select_or(is_upper, splat_double(1), -1) / sqrt_vector(in->size));
    return (Tail){compute_normal_log_tail(z), is_upper};
}

#include "normal_dispersion_body.h"
#include "family_scalar_body.h"
#include "tail_body.h"

const FamilyKernel VARIANT(normal_kernel) = {
    &properties, is_in_domain, evaluate, add_summary, compute_dispersion_terms,
    .evaluate_intervals = evaluate_intervals,
};
