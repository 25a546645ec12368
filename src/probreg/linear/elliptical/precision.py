"""Normal and Student t fits under precision weights, which divide each row's scatter.

A row that is multiplied by the root of its weight has the model's own scatter, so every solver fits such rows as they
are. The weights are first divided by their mean, which keeps the meaning of `alpha` and `information`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from probreg._linalg.information import Information
from probreg._typing import FloatArray
from probreg.linear.elliptical.problem import EllipticalProblem
from probreg.linear.elliptical.result import EllipticalFit

# The intercept becomes the slope of a constant feature, which is so large that a ridge penalty on it is rounding error.
INTERCEPT_FEATURE = 2.0**40


def convert_weighted_fit(fit: EllipticalFit, log_jacobian: float) -> EllipticalFit:
    """Return the normal fit under precision weights, given the one whose log-likelihood the weights multiplied.

    `log_jacobian` is half the sum, over rows and outputs, of the logarithm of each weight over the mean weight.
    """
    mean_weight = fit.weight_sum / fit.n_obs
    scatter = fit.scatter_model.scale_by(mean_weight)
    return replace(fit, scatter_model=scatter, loglik=fit.loglik / mean_weight + log_jacobian)


def scale_rows(problem: EllipticalProblem, mean_weight: float | FloatArray) -> EllipticalProblem:
    """Return the unweighted problem without an intercept. `mean_weight` is one number, or one for each row.

    A start is kept only if it is one number.
    """
    weights = np.ones(len(problem.outputs)) if problem.weights is None else problem.weights
    roots, first = np.sqrt(weights / mean_weight)[:, None], int(problem.fit_intercept)
    features = np.empty((len(roots), first + problem.features.shape[1]))
    features[:, :first] = INTERCEPT_FEATURE * roots
    # Rows with weight 0 may hold invalid values.
    with np.errstate(invalid="ignore"):
        np.multiply(problem.features, roots, out=features[:, first:])
        outputs = problem.outputs * roots
    # Messages print the repr of a name, so indices as names keep the caller's column numbers.
    names: Any = (*["intercept"] * first, *(problem.feature_names or range(problem.features.shape[1])))
    return replace(
        problem,
        features=features,
        outputs=outputs,
        weights=None if weights.all() else np.sign(weights),
        weight_type="frequency",
        fit_intercept=False,
        feature_names=names,
        start=None if isinstance(mean_weight, np.ndarray) else _scale_start(problem, mean_weight),
    )


def _scale_start(problem: EllipticalProblem, mean_weight: float) -> object:
    start = problem.start
    if not isinstance(start, EllipticalFit):
        return start
    coef = start.coef.reshape(len(start.level), -1)
    if problem.fit_intercept:
        coef = np.column_stack([np.divide(start.intercept, INTERCEPT_FEATURE), coef])
    scatter = start.scatter_model.scale_by(1 / mean_weight)
    return replace(start, coef=coef, centre=np.zeros(coef.shape[1]), level=np.zeros(len(coef)), scatter_model=scatter)


def split_intercept(coef: FloatArray, fit_intercept: bool) -> tuple[FloatArray, FloatArray]:
    """Return the slopes and the intercepts, given the coefficients of scaled rows along the last axis."""
    if not fit_intercept:
        return coef, np.zeros(coef.shape[:-1])
    return np.ascontiguousarray(coef[..., 1:]), coef[..., 0] * INTERCEPT_FEATURE


def restore_information_scale(scale: FloatArray, fit_intercept: bool, weight_ratio: float | FloatArray) -> FloatArray:
    """`weight_ratio` is the mean weight of the rows that were used, over the mean that scaled them."""
    scale = scale * np.sqrt(weight_ratio)
    scale[..., : int(fit_intercept)] *= INTERCEPT_FEATURE
    return scale


def restore_fit(
    fit: EllipticalFit, problem: EllipticalProblem, mean_weight: float, weight_sum: float, log_jacobian: float
) -> EllipticalFit:
    """Return the fit to the problem's own rows, given the fit to `scale_rows(problem, mean_weight)`."""
    coef, intercept = split_intercept(fit.coef.reshape(len(fit.level), -1), problem.fit_intercept)
    centre, weight_ratio = np.zeros(coef.shape[1]), weight_sum / fit.n_obs / mean_weight

    def restore_information(information: Information | None) -> Information | None:
        if information is None:
            return None
        scale = restore_information_scale(information.scale, problem.fit_intercept, weight_ratio)
        return Information(information.lower, scale, information.aliased, centre, problem.fit_intercept)

    return replace(
        fit,
        coef=coef[0] if problem.is_univariate else coef,
        intercept=float(intercept[0]) if problem.is_univariate else intercept,
        level=intercept.copy(),
        centre=centre,
        scatter_model=fit.scatter_model.scale_by(mean_weight),
        target_variances=None if fit.target_variances is None else fit.target_variances * mean_weight,
        minimum_variance=None if fit.minimum_variance is None else fit.minimum_variance * mean_weight,
        loglik=fit.loglik + log_jacobian,
        weight_sum=weight_sum,
        weight_type="precision",
        fit_intercept=problem.fit_intercept,
        feature_names=problem.feature_names,
        information=restore_information(fit.information),
        design_information=restore_information(fit.design_information),
    )
