/* The Poisson family. */
#define JET_SIZE 1
#include "family_regular_inline.h"
#include "tail_inline.h"

#define HAS_REGULAR_ROWS
#define HAS_REGULAR_SUMMARY
#define is_in_domain is_nonnegative_response

static const FamilyProperties properties = {
    .name = "poisson",
    .default_link = LINK_LOG,
    .canonical_link = LINK_LOG,
    .has_mass_at_zero = 1,
    .has_infinite_boundary_information = 1,
};

INLINE Deviance compute_deviance(DevianceInput in, RowFit *fit) {
    TaylorTerms rate = set_positive_mean(in, fit);
    return apply_chain_rule(in.link, rate, compute_poisson_deviance(fit->y, fit->mean));
}

INLINE vector_double compute_saturated_base(const RowFit *fit) { return compute_poisson_saturated(fit->y); }

INLINE void add_loglik_terms(SummaryInput in, RowFit *fit, vector_double *totals) {
    if (in.is_average) fit->y *= in.outcome_count;
    ADD_TO_SUM(SUM_SATURATED, compute_saturated_base(fit));
}

INLINE Tail compute_tail(const TailInput *in) { return compute_count_tail(in, in->bound, 0); }

INLINE mask_double is_regular_response(const Family *family, vector_double y) { return is_zero_or_regular(y); }

INLINE LossTerms differentiate_regular(const Family *family, RegularRows *rows) {
    vector_double mean_total = {0}, linear_total = {0};
    exponentiate_predictors(rows, 1, 0, rows->exponential);
    EACH_REGULAR_VECTOR(rows) {
        vector_double y = load_double(rows->y + i), weight = load_double(rows->weight + i);
        vector_double mean = load_regular_mean(rows, i);
        mean_total += weight * mean, linear_total -= weight * y * load_double(rows->predictor + i);
        write_derivatives(rows, i, weight * (y - mean), weight * mean);
    }
    return add_loss_terms(mean_total, linear_total);
}

INLINE double sum_regular_loss(const Family *family, RegularRows *rows) {
    vector_double total = {0};
    EACH_REGULAR_VECTOR(rows) total += write_count_ratio(rows, i, load_double(rows->y + i), load_regular_mean(rows, i));
    return sum_lanes_double(total) + sum_log_remainders(rows);
}

INLINE int has_regular_summary(const Family *family, const FamilyBlock *rows, int estimate) { return 1; }

INLINE void add_regular_loglik_terms(const Family *family, const FamilyBlock *block, RegularRows *rows, double loss,
                                     double *sums) {
    sums[SUM_SATURATED] += sum_poisson_saturated(rows, rows->y, rows->weight);
}

#include "family_scalar_body.h"
#include "tail_body.h"

const FamilyKernel VARIANT(poisson_kernel) = {
    &properties, is_in_domain, evaluate, add_summary, .evaluate_intervals = evaluate_intervals,
};
