/* The negative binomial family. */
#define JET_SIZE 2
#include "family_regular_inline.h"
#include "tail_inline.h"

#define HAS_REGULAR_ROWS
#define HAS_REGULAR_SUMMARY
#define HAS_DISPERSION
#define HAS_WORKSPACE
#define is_in_domain is_nonnegative_response

static const FamilyProperties properties = {
    .name = "negative_binomial",
    .default_link = LINK_LOG,
    .canonical_link = LINK_NONE,
    .has_shape_dispersion = 1,
    .has_mass_at_zero = 1,
};

struct Workspace {
    TaylorTerms stirling; /* at the family's dispersion */
};

INLINE void init_workspace(const Family *family, Workspace *workspace) {
    workspace->stirling = compute_stirling_terms(splat_double(family->dispersion));
}

INLINE Deviance compute_deviance(DevianceInput in, RowFit *fit) {
    TaylorTerms rate = set_positive_mean(in, fit);
    Deviance d = compute_negative_binomial_deviance(fit->y, fit->mean, in.dispersion, &fit->variance_ratio);
    return apply_chain_rule(in.link, rate, d);
}

INLINE vector_double compute_saturated_base(const RowFit *fit) { return splat_double(0); }

/* The log-likelihood less its saturated value, with its derivatives in the dispersion. */
INLINE TaylorTerms compute_relative_loglik(const RowFit *fit, vector_double dispersion) {
    vector_double shrink = 1 / (1 + dispersion * fit->mean.value), e = (fit->y - fit->mean.value) * shrink;
    /* q is (x - ln(1 + x)) / x^2. */
    vector_double x = fit->variance_ratio.excess, inverse = 1 / x;
    mask_double is_small = abs_vector(x) < 1e-4;
    vector_double q = fit->variance_ratio.log_remainder * inverse * inverse;
    vector_double q_slope = (1 / fit->variance_ratio.value - 2 * q) * inverse;
    q = select_double(is_small, 0.5 - x * (1.0 / 3 - x * (0.25 - 0.2 * x)), q);
    q_slope = select_double(is_small, x * (0.5 - 0.6 * x) - 1.0 / 3, q_slope);
    return (TaylorTerms){-fit->deviance.loss, e * e * q, e * e * shrink * (e * q_slope - 2 * fit->mean.value * q)};
}

INLINE TaylorTerms compute_loglik(const RowFit *fit, vector_double dispersion, const TaylorTerms *stirling) {
    return add_weighted_terms(compute_negative_binomial_saturated(fit->y, dispersion, *stirling), splat_double(1),
                              compute_relative_loglik(fit, dispersion));
}

/* The expected information in the log of the dispersion: an integral against e^-s, by quadrature good to 1%. */
OUTLINE vector_double compute_dispersion_information(vector_double mean, vector_double dispersion) {
    static const double nodes[][2] = {
        {0.0025245585, 0.006901976}, {0.024275642, 0.044049426}, {0.1166332, 0.13745968}, {0.36787944, 0.25464638},
        {0.89894749, 0.29389041}, {1.8815964, 0.19605475}, {3.5853993, 0.060794052}, {6.4537717, 0.0057685984},
    };
    vector_double complement = 1 / (1 + dispersion * mean), p = dispersion * mean * complement, total = {0};
    for (int k = 0; k < 8; k++) {
        vector_double decay = expm1_vector(-nodes[k][0] * dispersion), x = -p * decay;
        total += nodes[k][1] * select_or(x > 0, create_ratio(complement + p * (1 + decay), -x).log_remainder / x, 0);
    }
    return select_or(total > 0, total * p / dispersion, 0);
}

/* The sum of `count` negative binomial outcomes has `count` times the mean, and the dispersion over `count`. */
OUTLINE TaylorTerms compute_average_count_loglik(RowFit *fit, vector_double dispersion, vector_double count) {
    vector_double row_dispersion = dispersion / count;
    TaylorTerms stirling = compute_stirling_terms(row_dispersion);
    fit->y *= count, fit->mean.value *= count;
    TaylorTerms loglik = compute_loglik(fit, row_dispersion, &stirling);
    return (TaylorTerms){loglik.value, loglik.slope / count, loglik.curvature / count / count};
}

INLINE void add_loglik_terms(SummaryInput in, RowFit *fit, vector_double *totals) {
    vector_double dispersion = splat_double(in.dispersion);
    TaylorTerms loglik = in.is_average ? compute_average_count_loglik(fit, dispersion, in.outcome_count)
                                 : compute_loglik(fit, dispersion, &in.workspace->stirling);
    ADD_TO_SUM(SUM_SATURATED, loglik.value + fit->deviance.loss);
    ADD_TO_SUM(SUM_SLOPE, loglik.slope), ADD_TO_SUM(SUM_CURVATURE, loglik.curvature);
}

INLINE DispersionDerivatives differentiate_dispersion(DispersionInput in, const RowFit *fit) {
    vector_double dispersion = in.dispersion, mean = fit->mean.value;
    TaylorTerms stirling = compute_stirling_terms(dispersion), loglik = compute_loglik(fit, dispersion, &stirling);
    vector_double score = dispersion * loglik.slope;
    return (DispersionDerivatives){
        .loss = -loglik.value,
        .score = score,
        .cross = fit->deviance.score * dispersion * mean / (1 + dispersion * mean),
        .information = in.is_expected ? compute_dispersion_information(mean, dispersion)
                                      : -score - dispersion * dispersion * loglik.curvature,
    };
}

INLINE Tail compute_tail(const TailInput *in) { return compute_count_tail(in, in->bound, 1); }

INLINE mask_double is_regular_response(const Family *family, vector_double y) {
    return is_zero_or_regular(y) & is_regular_factor(splat_double(family->dispersion));
}

INLINE LossTerms differentiate_regular(const Family *family, RegularRows *rows) {
    const double dispersion = family->dispersion, shape = 1 / dispersion;
    exponentiate_predictors(rows, 1, 0, rows->exponential);
    EACH_REGULAR_VECTOR(rows) {
        vector_double y = load_double(rows->y + i), weight = load_double(rows->weight + i);
        vector_double mean = load_regular_mean(rows, i), damping = 1 / (1 + dispersion * mean);
        vector_double score = (y - mean) * damping, expected = mean * damping, ratio = (1 + dispersion * y) * damping;
        write_derivatives(rows, i, weight * score, weight * (rows->is_expected ? expected : expected * ratio));
        write_ratio(rows, i, weight * shape, ratio, dispersion * score);
    }
    return (LossTerms){0};
}

INLINE double sum_regular_loss(const Family *family, RegularRows *rows) {
    const double shape = 1 / family->dispersion;
    double count_ratio[REGULAR_ROWS], count_excess[REGULAR_ROWS];
    vector_double total = {0};
    EACH_REGULAR_VECTOR(rows) {
        vector_double y = load_double(rows->y + i), score = shape * load_double(rows->excess + i);
        vector_double adjusted_mean = load_regular_mean(rows, i) * load_double(rows->ratio + i);
        vector_double inverse = 1 / select_double(y != 0, y, adjusted_mean);
        store_double(count_ratio + i, adjusted_mean * inverse), store_double(count_excess + i, -score * inverse);
        total += select_or(y == 0, load_double(rows->weight + i) * adjusted_mean, 0);
    }
    double loss = sum_lanes_double(total) + sum_log_remainders(rows);
    EACH_REGULAR_VECTOR(rows)
        write_ratio(rows, i, load_double(rows->weight + i) * load_double(rows->y + i), load_double(count_ratio + i),
                    load_double(count_excess + i));
    return loss + sum_log_remainders(rows);
}

INLINE int has_regular_summary(const Family *family, const FamilyBlock *rows, int estimate) { return 1; }

INLINE void add_regular_loglik_terms(const Family *family, const FamilyBlock *block, RegularRows *rows, double loss,
                                     double *sums) {
    const vector_double dispersion = splat_double(family->dispersion);
    const TaylorTerms stirling = compute_stirling_terms(dispersion);
    TaylorTerms total = {0};
    CountGroups groups;
    group_counts(rows, rows->y, rows->weight, &groups);
    EACH_REGULAR_VECTOR(&groups) {
        const TaylorTerms terms = compute_negative_binomial_saturated(load_double(groups.y + i), dispersion, stirling);
        total = add_weighted_terms(total, load_double(groups.weight + i), terms);
    }
    /* The loss is 0 in `fit`, so these terms add only their derivatives. */
    EACH_REGULAR_VECTOR(rows) {
        RowFit fit = {.y = load_double(rows->y + i), .mean.value = load_regular_mean(rows, i)};
        const vector_double damping = 1 / (1 + dispersion * fit.mean.value);
        fit.variance_ratio =
            create_finite_ratio((1 + dispersion * fit.y) * damping, dispersion * ((fit.y - fit.mean.value) * damping));
        total = add_weighted_terms(total, load_double(rows->weight + i), compute_relative_loglik(&fit, dispersion));
    }
    add_saturated_sums(total, sums);
}

#include "family_scalar_body.h"
#include "tail_body.h"

const FamilyKernel VARIANT(negative_binomial_kernel) = {
    &properties, is_in_domain, evaluate, add_summary, .evaluate_intervals = evaluate_intervals,
};
