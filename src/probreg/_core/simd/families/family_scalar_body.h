/* The loops of a family whose mean comes from one predictor: `evaluate` and `add_summary`.
 *
 * A family's file includes this after it has defined:
 *   properties                 its FamilyProperties
 *   is_in_domain               whether y is a valid response
 *   compute_deviance           the half deviance and its derivatives in the predictor
 *   compute_saturated_base     the part of the saturated log-likelihood that does not depend on the dispersion
 *   add_loglik_terms           adds to SUM_SATURATED and the sums after it, as family_shape.pyx needs them
 *   differentiate_dispersion   with HAS_DISPERSION: for models in which a second predictor is the log dispersion
 *   init_workspace             with HAS_WORKSPACE, and struct Workspace
 *   the functions that family_regular_body.h lists, with HAS_REGULAR_ROWS
 */
#ifndef HAS_WORKSPACE
struct Workspace {
    char unused;
};
INLINE void init_workspace(const Family *family, Workspace *workspace) {}
#endif

INLINE RowFit read_response(const FamilyBlock *rows, ptrdiff_t i) {
    RowFit fit = {get_lanes(rows, i)};
    fit.size = read_size(&properties, rows, &fit.lanes);
    fit.y = read_column(fit.lanes, rows->y, 0, 1);
    return fit;
}

INLINE void fit_mean(int link, const Family *family, const FamilyBlock *rows, vector_double dispersion, RowFit *fit) {
    vector_double predictor = read_column(fit->lanes, rows->predictor, 0, 0.5);
    mask_double is_valid = is_in_domain(family, fit->y, fit->size);
    /* A total y over the exposure e is fitted as the rate y / e, whose dispersion is the family's divided by e. */
    int is_rate = rows->size && properties.has_scale_dispersion;
    if (is_rate) {
        /* A total over the exposure 0 is 0 with certainty, so it is no observation. */
        fit->lanes.is_active &= ~(is_valid & (fit->size == 0));
        fit->size = select_or(fit->size != 0, fit->size, 1);
        fit->y /= fit->size;
    }
    DevianceInput in = {link, rows->size && !is_rate, predictor, dispersion, family->power};
    fit->deviance = compute_deviance(in, fit);
    if (is_rate) fit->deviance = scale_deviance(fit->deviance, fit->size);
    fit->deviance.loss = select_or(is_valid, fit->deviance.loss, NAN);
}

INLINE vector_double compute_exponential(const FamilyBlock *rows, ptrdiff_t i) {
    vector_double predictor = read_column(get_lanes(rows, i), rows->predictor, 0, 0.5);
    return properties.default_link == LINK_LOGIT ? compute_smaller_odds(predictor) : exp_vector(predictor);
}

/* A row's chain of dependent operations is too long for the processor to overlap with the next rows'. So the
 * exponentials are taken in a separate loop, STAGE_ROWS rows at a time. */
#define STAGE_ROWS 128
INLINE RowFit fit_default_link(const Family *family, const FamilyBlock *rows, ptrdiff_t i, vector_double dispersion,
                               double *stage) {
    RowFit fit = read_response(rows, i);
    if (properties.default_link != LINK_IDENTITY) {
        if (i % STAGE_ROWS == 0)
            for (ptrdiff_t k = 0; k < STAGE_ROWS && i + k < get_padded_count(rows); k += LANES_double)
                store_double(stage + k, compute_exponential(rows, i + k));
        fit.exponential = load_double(stage + i % STAGE_ROWS);
    }
    fit_mean(properties.default_link, family, rows, dispersion, &fit);
    return fit;
}

/* One copy serves every loop but those that a GLM spends its time in. */
OUTLINE void fit_any_link(const Family *family, const FamilyBlock *rows, ptrdiff_t i, vector_double dispersion,
                          RowFit *out) {
    RowFit fit = read_response(rows, i);
    fit.exponential = compute_exponential(rows, i);
    fit_mean(family->link, family, rows, dispersion, &fit);
    *out = fit;
}

INLINE vector_double write_deviance(const RowFit *fit, const Derivatives *out) {
    Deviance d = fit->deviance;
    write_column(fit->lanes, out->loss, 0, d.loss);
    write_column(fit->lanes, out->score, 0, d.score);
    write_column(fit->lanes, out->information, 0, out->options & INFORMATION_EXPECTED ? d.expected : d.observed);
    return apply_weight(fit->lanes, d.loss);
}

#define ROWS_PER_FETCH 4
OUTLINE double evaluate_default_link(Family family, FamilyBlock rows, Derivatives out) {
    vector_double total = {0};
    double stage[STAGE_ROWS] = {0};
    PrefetchPlan prefetch = out.ahead ? *out.ahead : (PrefetchPlan){0};
    EACH_VECTOR(&rows) {
        for (int l = 0; l < LANES_double; l += ROWS_PER_FETCH) prefetch_next_lines(&prefetch);
        RowFit fit = fit_default_link(&family, &rows, i, splat_double(family.dispersion), stage);
        total += write_deviance(&fit, &out);
    }
    if (out.ahead) *out.ahead = prefetch;
    return sum_lanes_double(total);
}

static double evaluate_any_link(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    vector_double total = {0};
    EACH_VECTOR(rows) {
        RowFit fit;
        fit_any_link(family, rows, i, splat_double(family->dispersion), &fit);
        if (family->distributional) fit.deviance.loss -= compute_saturated_base(&fit);
        total += write_deviance(&fit, out);
    }
    return sum_lanes_double(total);
}

#ifdef HAS_DISPERSION
/* The negative log-likelihood, where a second predictor is the log of the dispersion. */
INLINE double evaluate_with_dispersion(int is_default, const Family *family, const FamilyBlock *rows,
                                       const Derivatives *out) {
    double stage[STAGE_ROWS] = {0};
    int is_expected = out->information && out->options & INFORMATION_EXPECTED;
    vector_double total = {0};
    Workspace workspace;
    init_workspace(family, &workspace);
    EACH_VECTOR(rows) {
        Lanes lanes = get_lanes(rows, i);
        vector_double log_precision = extract_log_precision(family, &lanes);
        DispersionInput in = {family, is_expected, .precision = splat_double(1), .workspace = &workspace};
        in.log_dispersion = read_column(lanes, rows->predictor, 1, 0) - log_precision;
        in.dispersion = exp_vector(in.log_dispersion);
        RowFit fit;
        if (is_default) {
            fit = fit_default_link(family, rows, i, in.dispersion, stage);
        } else if (properties.has_shape_dispersion && family->has_precision_weights) {
            /* As in the summary, the row is the average of as many counts as its weight. */
            vector_double count = select_or(lanes.is_active, get_lanes(rows, i).weight, 1);
            fit_any_link(family, rows, i, in.dispersion * count, &fit);
            fit.deviance = scale_deviance(fit.deviance, count), fit.y *= count, fit.mean.value *= count;
        } else {
            fit_any_link(family, rows, i, in.dispersion, &fit);
        }
        fit.lanes.weight = lanes.weight;
        if (properties.has_scale_dispersion) in.precision = 1 / in.dispersion;
        if (properties.has_scale_dispersion && rows->size)
            in.log_exposure = log_vector(fit.size), in.log_dispersion -= in.log_exposure, in.dispersion /= fit.size;
        Deviance d = fit.deviance;
        DispersionDerivatives terms = differentiate_dispersion(in, &fit);
        write_column(fit.lanes, out->loss, 0, terms.loss);
        write_column(fit.lanes, out->score, 0, d.score * in.precision);
        write_column(fit.lanes, out->score, 1, terms.score);
        write_information(fit.lanes, out, 0, 0, (is_expected ? d.expected : d.observed) * in.precision);
        write_information(fit.lanes, out, 1, 0, is_expected ? splat_double(0) : terms.cross);
        write_information(fit.lanes, out, 1, 1, terms.information);
        total += apply_weight(fit.lanes, terms.loss);
    }
    return sum_lanes_double(total);
}
#endif

#ifdef HAS_REGULAR_ROWS
#include "family_regular_body.h"
#endif

static double evaluate(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
#ifdef HAS_DISPERSION
    int is_default = family->link == properties.default_link && !family->has_precision_weights;
    if (family->predictors == 2 && is_default) return evaluate_with_dispersion(1, family, rows, out);
    if (family->predictors == 2) return evaluate_with_dispersion(0, family, rows, out);
#endif
    if (family->distributional || family->link != properties.default_link) return evaluate_any_link(family, rows, out);
#ifdef HAS_REGULAR_ROWS
    if (!out->loss) return evaluate_in_chunks(family, rows, out);
#endif
    return evaluate_default_link(*family, *rows, *out);
}

INLINE void add_summary_rows(int is_default, const Family *family, const FamilyBlock *rows, int estimate,
                             double *sums) {
    double stage[STAGE_ROWS] = {0};
    vector_double totals[SUMMARY_SIZE] = {{0}};
    Workspace workspace;
    init_workspace(family, &workspace);
    SummaryInput in = {
        .estimate = estimate,
        .has_size = rows->size != NULL,
        .is_average = !is_default && family->has_precision_weights && rows->weight,
        .outcome_count = splat_double(1),
        .dispersion = family->dispersion,
        .log_dispersion = log(family->dispersion),
        .workspace = &workspace,
    };
    EACH_VECTOR(rows) {
        RowFit row, *fit = &row;
        if (is_default)
            row = fit_default_link(family, rows, i, splat_double(in.dispersion), stage);
        else
            fit_any_link(family, rows, i, splat_double(in.dispersion), fit);
        Deviance d = fit->deviance;
        ADD_TO_SUM(SUM_WEIGHT, splat_double(1));
        ADD_TO_SUM(SUM_DEVIANCE, 2 * d.loss);
        vector_double pearson = select_or(d.expected != 0, d.score / d.expected * d.score, 0);
        ADD_TO_SUM(SUM_PEARSON, properties.is_gaussian ? 2 * d.loss : pearson);
        if (in.is_average) {
            in.outcome_count = select_or(fit->lanes.is_active, fit->lanes.weight, 1),
            fit->lanes.weight = splat_double(1);
            fit->deviance.loss *= in.outcome_count;
        }
        ADD_TO_SUM(SUM_OBSERVATIONS, splat_double(1));
        add_loglik_terms(in, fit, totals);
    }
    for (int k = 0; k < SUMMARY_SIZE; k++) sums[k] += sum_lanes_double(totals[k]);
}

static void add_summary(const Family *family, const FamilyBlock *rows, int estimate, double *sums) {
#ifdef HAS_REGULAR_SUMMARY
    if (add_regular_summary(family, rows, estimate, sums)) return;
#endif
    if (family->link == properties.default_link && !family->has_precision_weights)
        add_summary_rows(1, family, rows, estimate, sums);
    else
        add_summary_rows(0, family, rows, estimate, sums);
}
