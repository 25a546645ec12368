/* The Tweedie family. The series for its density is in tweedie.c. */
#include "family_regular_inline.h"
#include "tweedie.h"

#define HAS_REGULAR_ROWS
#define HAS_REGULAR_SUMMARY
#define HAS_DISPERSION
#define HAS_WORKSPACE
#define is_in_domain is_nonnegative_response

static const FamilyProperties properties = {
    .name = "tweedie",
    .default_link = LINK_LOG,
    .canonical_link = LINK_NONE,
    .has_scale_dispersion = 1,
    .has_power = 1,
    .has_mass_at_zero = 1,
};

struct Workspace {
    TweedieTable tables[3]; /* for the power, in the middle, and for a finite-difference step to each side of it */
};

INLINE void init_workspace(const Family *family, Workspace *workspace) {
    double power = family->power;
    for (int k = 0; k < 3; k++) reset_tweedie_table(workspace->tables + k, power + (k - 1) * 1e-4 * (power - 1));
}

INLINE Deviance compute_deviance(DevianceInput in, RowFit *fit) {
    TaylorTerms rate = set_positive_mean(in, fit);
    fit->log_mean = in.link == LINK_LOG ? in.predictor : compute_log_mean(fit->mean);
    Deviance d = compute_tweedie_deviance(fit->y, fit->mean, fit->log_mean, splat_double(in.power));
    return apply_chain_rule(in.link, rate, d);
}

INLINE vector_double compute_saturated_base(const RowFit *fit) { return splat_double(0); }

/* The mass at 0 has no Jacobian. */
INLINE vector_double compute_log_jacobian(const RowFit *fit, vector_double log_exposure) {
    return select_or(fit->y != 0, log_exposure, 0);
}

/* The log-likelihood, with its derivatives in the log of the dispersion. */
OUTLINE TaylorTerms compute_loglik(const RowFit *fit, vector_double log_dispersion, TweedieTable *table) {
    vector_double power = splat_double(table->power);
    vector_double loss =
        compute_tweedie_deviance(fit->y, fit->mean, fit->log_mean, power).loss * exp_vector(-log_dispersion);
    TaylorTerms saturated = VARIANT(compute_tweedie_saturated)(fit->y, log_dispersion, power, table);
    return (TaylorTerms){saturated.value - loss, saturated.slope + loss, saturated.curvature - loss};
}

OUTLINE void add_series_terms(const RowFit *fit, double dispersion, vector_double row_log_dispersion, int estimate,
                              TweedieTable *tables, vector_double *totals) {
    vector_double loss = fit->deviance.loss / dispersion;
    TaylorTerms saturated =
        VARIANT(compute_tweedie_saturated)(fit->y, row_log_dispersion, splat_double(tables[1].power), tables + 1);
    vector_double slope = saturated.slope + loss, curvature = saturated.curvature - loss;
    ADD_TO_SUM(SUM_SATURATED, saturated.value), ADD_TO_SUM(SUM_SLOPE, slope), ADD_TO_SUM(SUM_CURVATURE, curvature);
    if (!(estimate & ESTIMATE_POWER)) return;
    /* The differences keep the row's variance constant, so that their error does not depend on the units of y. */
    double step = tables[2].power - tables[1].power;
    vector_double log_mean = select_or(fit->log_mean > -INFINITY, fit->log_mean, 0);
    TaylorTerms below = compute_loglik(fit, row_log_dispersion + step * log_mean, tables);
    TaylorTerms above = compute_loglik(fit, row_log_dispersion - step * log_mean, tables + 2);
    vector_double cross = (above.slope - below.slope) * (0.5 / step);
    vector_double power_curvature = (above.value + below.value - 2 * (saturated.value - loss)) * (1 / (step * step));
    ADD_TO_SUM(SUM_POWER_SLOPE, (above.value - below.value) * (0.5 / step) + log_mean * slope);
    ADD_TO_SUM(SUM_POWER_CURVATURE, power_curvature + log_mean * (2 * cross + log_mean * curvature));
    ADD_TO_SUM(SUM_CROSS_CURVATURE, cross + log_mean * curvature);
}

INLINE void add_loglik_terms(SummaryInput in, RowFit *fit, vector_double *totals) {
    vector_double log_exposure = compute_log_exposure(in, fit);
    vector_double log_dispersion = in.log_dispersion - compute_log_precision(in, log_exposure);
    if (in.dispersion > 0)
        add_series_terms(fit, in.dispersion, log_dispersion, in.estimate, in.workspace->tables, totals);
    ADD_TO_SUM(SUM_SATURATED, -compute_log_jacobian(fit, log_exposure));
}

/* The expected information in the log of the dispersion has no closed form. This is exact at small and large Poisson
 * rates, and close between them. */
INLINE vector_double approximate_information(vector_double log_mean, vector_double log_dispersion, double power) {
    vector_double rate = clamp_vector(exp_vector((2 - power) * log_mean - log_dispersion) / (2 - power), 0, 1e6);
    vector_double zero_probability = exp_vector(-rate);
    return 0.5 * (1 - zero_probability) + (1 / (power - 1) - 0.5) * rate * zero_probability;
}

INLINE DispersionDerivatives differentiate_dispersion(DispersionInput in, const RowFit *fit) {
    double power = in.family->power;
    TweedieTable *table = in.workspace->tables + 1;
    TaylorTerms saturated = VARIANT(compute_tweedie_saturated)(fit->y, in.log_dispersion, splat_double(power), table);
    vector_double log_jacobian = compute_log_jacobian(fit, in.log_exposure);
    DispersionDerivatives terms = combine_scale_terms(in, fit, saturated, splat_double(0), log_jacobian);
    if (in.is_expected)
        terms.information = in.family->empirical ? terms.score * terms.score
                                                 : approximate_information(fit->log_mean, in.log_dispersion, power);
    return terms;
}

INLINE mask_double is_regular_response(const Family *family, vector_double y) { return is_zero_or_regular(y); }

INLINE LossTerms differentiate_regular(const Family *family, RegularRows *rows) {
    const double power = family->power, q = 2 - power;
    vector_double mean_total = {0}, ratio_total = {0};
    exponentiate_predictors(rows, q, 0, rows->factor);
    exponentiate_predictors(rows, -1, 0, rows->exponential);
    EACH_REGULAR_VECTOR(rows) {
        vector_double ratio = load_double(rows->y + i) * load_double(rows->exponential + i);
        vector_double expected = load_double(rows->weight + i) * load_double(rows->factor + i);
        mean_total += expected, ratio_total += expected * ratio;
        write_derivatives(rows, i, expected * (ratio - 1),
                          rows->is_expected ? expected : expected * (q + (power - 1) * ratio));
    }
    return add_loss_terms(mean_total / q, ratio_total / (power - 1));
}

/* With r = y / mean, q = 2 - power and R(r) = r - 1 - ln r, the loss is mean^q (R(r) - R(r^q) / q) / (power - 1). */
INLINE double sum_regular_loss(const Family *family, RegularRows *rows) {
    const double power = family->power, q = 2 - power, inverse_q = 1 / q;
    vector_double zero_total = {0}, total = {0};
    EACH_REGULAR_VECTOR(rows) {
        vector_double y = load_double(rows->y + i), ratio = y * load_double(rows->exponential + i);
        vector_double expected = load_double(rows->weight + i) * load_double(rows->factor + i);
        store_double(rows->ratio + i, select_or(y != 0, ratio, 1)), store_double(rows->factor + i, expected);
        zero_total += select_or(y == 0, expected, 0);
    }
    EACH_REGULAR_VECTOR(rows) {
        vector_double value = load_double(rows->ratio + i);
        Ratio ratio = create_finite_ratio(value, value - 1);
        total += load_double(rows->factor + i) * ratio.log_remainder;
        store_double(rows->excess + i, q * ratio.log);
    }
    EACH_REGULAR_VECTOR(rows)
        total -= load_double(rows->factor + i) * inverse_q * compute_exp_remainder(load_double(rows->excess + i));
    return sum_lanes_double(zero_total) * inverse_q + sum_lanes_double(total) / (power - 1);
}

INLINE int has_regular_summary(const Family *family, const FamilyBlock *rows, int estimate) {
    return !(estimate & ESTIMATE_POWER) || family->dispersion == 0;
}

INLINE void add_regular_loglik_terms(const Family *family, const FamilyBlock *block, RegularRows *rows, double loss,
                                     double *sums) {
    double y[REGULAR_ROWS + TWEEDIE_ROW_MULTIPLE], weight[REGULAR_ROWS + TWEEDIE_ROW_MULTIPLE];
    double exposure[REGULAR_ROWS + TWEEDIE_ROW_MULTIPLE], terms[3];
    const double *all_weights = get_regular_weights(block);
    const double *all_exposures = block->size ? block->size : REGULAR_ONES;
    ptrdiff_t count = 0;
    if (!(family->dispersion > 0)) return;
    for (ptrdiff_t i = 0; i < rows->count; i++) {
        y[count] = rows->y[i], weight[count] = all_weights[i];
        exposure[count] = all_exposures[i];
        count += rows->y[i] > 0;
    }
    for (; count % TWEEDIE_ROW_MULTIPLE; count++) y[count] = y[0], exposure[count] = exposure[0], weight[count] = 0;
    VARIANT(sum_tweedie_saturated)(count, y, block->size ? exposure : NULL, weight, family->dispersion, family->power,
                                   terms);
    sums[SUM_SATURATED] += terms[0];
    sums[SUM_SLOPE] += terms[1] + loss / family->dispersion;
    sums[SUM_CURVATURE] += terms[2] - loss / family->dispersion;
}

#include "family_scalar_body.h"

const FamilyKernel VARIANT(tweedie_kernel) = {
    &properties, is_in_domain, evaluate, add_summary,
};
