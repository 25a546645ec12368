/* The gamma family. */
#define JET_SIZE 2
#include "family_regular_inline.h"
#include "tail_inline.h"

#define HAS_REGULAR_ROWS
#define HAS_REGULAR_SUMMARY
#define HAS_DISPERSION
#define is_in_domain is_positive_response

static const FamilyProperties properties = {
    .name = "gamma",
    .default_link = LINK_LOG,
    .canonical_link = LINK_INVERSE,
    .has_scale_dispersion = 1,
    .has_nonlinear_dispersion_terms = 1,
};

INLINE Deviance compute_deviance(DevianceInput in, RowFit *fit) {
    TaylorTerms rate = set_positive_mean(in, fit);
    return apply_chain_rule(in.link, rate, compute_gamma_deviance(fit->y, fit->mean));
}

INLINE vector_double compute_saturated_base(const RowFit *fit) { return -log_vector(fit->y); }

INLINE void add_loglik_terms(SummaryInput in, RowFit *fit, vector_double *totals) {
    vector_double log_exposure = compute_log_exposure(in, fit), base = compute_saturated_base(fit) - log_exposure;
    if (in.has_size || in.is_average) {
        /* These terms are not linear in the log of a row's precision, so they are summed at the current dispersion. */
        vector_double log_dispersion = in.log_dispersion - compute_log_precision(in, log_exposure);
        TaylorTerms terms =
            compute_gamma_dispersion_terms(in.dispersion / (in.outcome_count * fit->size), log_dispersion);
        ADD_TO_SUM(SUM_SATURATED, terms.value), ADD_TO_SUM(SUM_SLOPE, terms.slope);
        ADD_TO_SUM(SUM_CURVATURE, terms.curvature);
    }
    ADD_TO_SUM(SUM_SATURATED, base);
}

INLINE DispersionDerivatives differentiate_dispersion(DispersionInput in, const RowFit *fit) {
    TaylorTerms saturated = compute_gamma_dispersion_terms(in.dispersion, in.log_dispersion);
    return combine_scale_terms(in, fit, saturated, compute_saturated_base(fit), in.log_exposure);
}

INLINE Tail compute_tail(const TailInput *in) {
    Jet w = subtract_jets(create_constant(log_vector(in->bound)), compute_log_mean_jet(in));
    Jet log_shape = subtract_jets(create_constant(log_vector(in->size)), create_variable(in->predictors[1], 1));
    return restrict_to_positive(compute_logit_beta_tail(w, log_shape, create_infinite_log_shape()), in->bound);
}

INLINE mask_double is_regular_response(const Family *family, vector_double y) { return is_regular_factor(y); }

INLINE LossTerms differentiate_regular(const Family *family, RegularRows *rows) {
    vector_double ratio_total = {0}, linear_total = {0};
    exponentiate_predictors(rows, -1, 0, rows->exponential);
    EACH_REGULAR_VECTOR(rows) {
        vector_double weight = load_double(rows->weight + i);
        vector_double ratio = load_double(rows->y + i) * load_double(rows->exponential + i);
        ratio_total += weight * ratio, linear_total += weight * load_double(rows->predictor + i);
        write_derivatives(rows, i, weight * (ratio - 1), rows->is_expected ? weight : weight * ratio);
    }
    return add_loss_terms(ratio_total, linear_total);
}

INLINE double sum_regular_loss(const Family *family, RegularRows *rows) {
    EACH_REGULAR_VECTOR(rows) {
        vector_double ratio = load_double(rows->y + i) * load_double(rows->exponential + i);
        write_ratio(rows, i, load_double(rows->weight + i), ratio, ratio - 1);
    }
    return sum_log_remainders(rows);
}

INLINE int has_regular_summary(const Family *family, const FamilyBlock *rows, int estimate) { return 1; }

INLINE void add_regular_loglik_terms(const Family *family, const FamilyBlock *block, RegularRows *rows, double loss,
                                     double *sums) {
    const double *weights = get_regular_weights(block);
    vector_double total = {0};
    EACH_REGULAR_VECTOR(rows) total += load_double(weights + i) * log_regular(load_double(block->y + i));
    sums[SUM_SATURATED] -= sum_lanes_double(total);
    if (!block->size) return;
    TaylorTerms terms = {0};
    CountGroups groups;
    group_counts(rows, block->size, weights, &groups);
    EACH_REGULAR_VECTOR(&groups) {
        const vector_double exposure = load_double(groups.y + i);
        const vector_double dispersion = family->dispersion / select_or(exposure != 0, exposure, 1);
        terms = add_weighted_terms(terms, load_double(groups.weight + i),
                                   compute_gamma_dispersion_terms(dispersion, log_vector(dispersion)));
    }
    add_saturated_sums(terms, sums);
}

#include "family_scalar_body.h"
#include "tail_body.h"

const FamilyKernel VARIANT(gamma_kernel) = {
    &properties, is_in_domain, evaluate, add_summary, compute_gamma_dispersion_terms,
    .evaluate_intervals = evaluate_intervals,
};
