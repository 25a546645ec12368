/* Types and shared formulas for the families whose mean comes from one predictor. See family_scalar_body.h. */
#ifndef PROBREG_FAMILY_SCALAR_INLINE_H
#define PROBREG_FAMILY_SCALAR_INLINE_H

#include "family_inline.h"
#include "links_inline.h"

/* One vector of rows at their predictor. The derivatives in `deviance` are with respect to the predictor. */
typedef struct {
    Lanes lanes;
    vector_double y, size, log_mean;
    vector_double exponential; /* the exponential that a log or logit link needs */
    Mean mean;
    Deviance deviance;
    Ratio variance_ratio; /* under a shape dispersion, (1 + dispersion y) / (1 + dispersion mean) */
} RowFit;

typedef struct {
    int link, has_exposure;
    vector_double predictor, dispersion;
    double power;
} DevianceInput;

/* What a family computes once for each block. */
typedef struct Workspace Workspace;

typedef struct {
    int estimate, has_size;
    int is_average;              /* whether the weights are precisions */
    vector_double outcome_count; /* the number of outcomes that each row is the average of */
    double dispersion, log_dispersion;
    Workspace *workspace;
} SummaryInput;

/* The dispersion of each row. A scale dispersion is divided by the exposure, and `precision` is its inverse before. */
typedef struct {
    const Family *family;
    int is_expected;
    vector_double dispersion, log_dispersion, precision, log_exposure;
    Workspace *workspace;
} DispersionInput;

/* The negative log-likelihood, its score and information in the log dispersion, and the mixed second derivative. */
typedef struct {
    vector_double loss, score, cross, information;
} DispersionDerivatives;

#define ADD_TO_SUM(index, x) totals[index] += apply_weight(fit->lanes, x)

INLINE Deviance scale_deviance(Deviance d, vector_double factor) {
    return (Deviance){factor * d.loss, factor * d.score, factor * d.observed, factor * d.expected};
}

/* Sets a positive mean, and returns the mean of a unit exposure with two derivatives of its log. */
INLINE TaylorTerms set_positive_mean(DevianceInput in, RowFit *fit) {
    TaylorTerms rate =
        in.link == LINK_LOG ? (TaylorTerms){fit->exponential} : compute_positive_mean(in.link, in.predictor);
    vector_double value = in.has_exposure ? select_or(fit->size != 0, rate.value * fit->size, 0) : rate.value;
    vector_double factor = in.has_exposure ? fit->size : splat_double(1);
    fit->mean = in.link == LINK_LOG ? (Mean){value, in.predictor, factor} : create_mean(value);
    return rate;
}

/* Converts derivatives in the log of the mean to derivatives in the predictor. */
INLINE Deviance apply_chain_rule(int link, TaylorTerms rate, Deviance d) {
    if (link == LINK_LOG) return d;
    d.observed = d.observed * rate.slope * rate.slope - d.score * rate.curvature;
    d.expected = d.expected * rate.slope * rate.slope;
    d.score *= rate.slope;
    return d;
}

INLINE vector_double compute_log_exposure(SummaryInput in, const RowFit *fit) {
    return in.has_size ? log_vector(fit->size) : splat_double(0);
}

/* The log of the factor that divides a row's scale dispersion. */
INLINE vector_double compute_log_precision(SummaryInput in, vector_double log_exposure) {
    return in.is_average ? log_exposure + log_vector(in.outcome_count) : log_exposure;
}

/* For a scale dispersion. `saturated` and `base` are the parts of the saturated log-likelihood with and without the
 * dispersion. `log_jacobian` is the log-likelihood of the rate y / exposure less that of y. */
INLINE DispersionDerivatives combine_scale_terms(DispersionInput in, const RowFit *fit, TaylorTerms saturated,
                                                 vector_double base, vector_double log_jacobian) {
    Deviance d = fit->deviance;
    return (DispersionDerivatives){
        .loss = d.loss * in.precision - saturated.value - base + log_jacobian,
        .score = d.loss * in.precision + saturated.slope,
        .cross = d.score * in.precision,
        .information = (in.is_expected ? -saturated.slope : d.loss * in.precision) - saturated.curvature,
    };
}

#endif
