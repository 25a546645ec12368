"""The degrees of freedom, variances and tests of fitted terms."""

import math
from collections.abc import Sequence

import numpy as np
lazy from scipy import special

from probreg._data.term_blocks import Smooth
from probreg._typing import FloatArray
from probreg.linear.mixed.reml import RemlFit
from probreg.linear.mixed.result import AdditiveFit, TermFit
from probreg.linear.mixed.terms import PenalizedTerm

# A random effect with fewer degrees of freedom has the limiting variance, 0.
_MIN_EDF = 1e-7
# A direction with a smaller fraction of a term's largest variance is aliased.
_MIN_VARIANCE_RATIO = 1e-12


def summarize_terms(
    fit: RemlFit, terms: Sequence[PenalizedTerm], widths: Sequence[int], precision: FloatArray, residual_df: float
) -> AdditiveFit:
    """Return the terms' results. `widths` counts each predictor's coefficients.

    `residual_df` is that of the dispersion, and is infinite if the dispersion is known.
    """
    evaluation, results, first = fit.evaluation, [], 0
    for term in terms:
        span, count = term.columns, len(term.penalties)
        edf = max(float(fit.edf[span].sum()), 0.0)
        smoothing_parameters = np.exp(evaluation.parameters.prior[first : first + count])
        covariance, test_matrix, test_weights, information_ratio = None, None, None, 0.0
        if isinstance(term.block, Smooth):
            test_matrix, test_weights = _select_test_directions(fit, span)
            statistic, test_df = combine_squares(test_matrix @ fit.coef[span], test_weights)
        else:
            covariance = np.full((1, 1), (edf > _MIN_EDF) * evaluation.dispersion / evaluation.precision[span.start])
            statistic, test_df = _test_random_effect(fit, span)
            information_ratio = evaluation.reduced.hessian.diagonal()[span].max() / evaluation.precision[span.start]
        results.append(
            TermFit(
                name=term.name,
                kind="smooth" if covariance is None else "random",
                predictor=term.predictor,
                start=term.start,
                stop=term.start + term.width,
                edf=edf,
                smoothing_parameters=smoothing_parameters,
                covariance=covariance,
                statistic=statistic,
                test_df=test_df,
                p_value=compute_p_value(statistic, test_df, residual_df),
                test_matrix=test_matrix,
                test_weights=test_weights,
                information_ratio=float(information_ratio),
            )
        )
        first += count
    edf_by_predictor = [part.sum() for part in np.split(fit.edf, np.cumsum(widths)[:-1])]
    return AdditiveFit(
        terms=tuple(results),
        edf=np.array(edf_by_predictor),
        dispersion=float(evaluation.dispersion),
        prior_precision=precision,
    )


def compute_p_value(statistic: float, test_df: float, residual_df: float) -> float:
    if not (statistic > 0 and test_df > 0):
        return 1.0
    if math.isinf(residual_df):
        return float(special.chdtrc(test_df, statistic))
    return float(special.fdtrc(test_df, residual_df, statistic / test_df))


def _select_test_directions(fit: RemlFit, span: slice) -> tuple[FloatArray, FloatArray]:
    """Return the leading directions of the fitted values' covariance, scaled to the variance 1, and their weights.

    Their number is trace(2 F - F F) for the matrix F of effective degrees of freedom (Wood 2013). The last direction
    counts in part.
    """
    hessian, covariance = fit.evaluation.reduced.hessian, fit.evaluation.covariance
    edf_rows, edf_columns = covariance[span] @ hessian, covariance @ hessian[:, span]
    rank = float(2 * np.trace(edf_rows[:, span]) - np.sum(edf_rows * edf_columns.T))
    values, vectors = np.linalg.eigh(hessian[span, span])
    root = (vectors * np.sqrt(values.clip(min=0))).T
    variances, directions = np.linalg.eigh(root @ covariance[span, span] @ root.T)
    is_determined = variances > _MIN_VARIANCE_RATIO * variances[-1]
    deviations = np.sqrt(variances[is_determined]) * math.sqrt(fit.evaluation.dispersion)
    matrix = (directions[:, is_determined] / deviations).T[::-1] @ root
    weights = np.clip(max(rank, 1) - np.arange(len(matrix)), 0, 1)
    return matrix[weights > 0], weights[weights > 0]


def combine_squares(values: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """Return the chi-squared statistic and degrees of freedom of values that are standard normal under the null."""
    return match_moments(float(weights @ np.square(values)), weights.sum(), float(weights @ weights))


def _test_random_effect(fit: RemlFit, span: slice) -> tuple[float, float]:
    """Return the decrease of the penalized loss by the term, scaled to the chi-squared with its null moments."""
    evaluation = fit.evaluation
    covariance, coef = evaluation.covariance[span, span], fit.coef[span]
    edf_matrix = evaluation.covariance[span] @ evaluation.reduced.hessian[:, span]
    variances, directions = np.linalg.eigh(covariance)
    is_determined = variances > _MIN_VARIANCE_RATIO * variances[-1]
    statistic = float(np.sum(np.square(coef @ directions[:, is_determined]) / variances[is_determined]))
    return match_moments(statistic / evaluation.dispersion, np.trace(edf_matrix), np.sum(edf_matrix * edf_matrix.T))


def match_moments(statistic: float, weight_sum: float, square_sum: float) -> tuple[float, float]:
    """Approximate a weighted sum of squared normals by a multiple of a chi-squared variable (Satterthwaite)."""
    if not (weight_sum > 0 and square_sum > 0):
        return 0.0, 0.0
    return float(statistic * weight_sum / square_sum), float(weight_sum**2 / square_sum)
