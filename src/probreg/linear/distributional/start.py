"""The starting point of a distributional regression: fitted locations, with constant scale and shape parameters."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probreg._core.families.family import DISPERSION_FLAG
from probreg._core.glm.linear_predictors import Solutions
from probreg._data.penalties import compile_terms, select_terms
from probreg._typing import FloatArray
from probreg.errors import SingularScatterError
from probreg.families import Family, Normal
from probreg.families.distributional import LocationScale, MeanDispersion
from probreg.families.links import invert_link
from probreg.linear.distributional.problem import DistributionalProblem, LocationModel

# A residual deviance below this fraction of the null deviance is rounding error.
_EXACT_FIT_TOLERANCE = 1e-24
# The logits of doubles below 1 are smaller than this.
_MAX_LOGIT = 36.0
_LOG_VANISHING_SCALE = -100.0


class InitialFit(NamedTuple):
    """The fit with constant scale and shape parameters."""

    coef: FloatArray
    flags: NDArray[np.uint8]  # the solver's, for each coefficient
    is_exact: bool = False  # the residuals are 0, so there is no scale


def fit_start(problem: DistributionalProblem) -> InitialFit:
    """Return the start that suits the family. It treats censored and truncated outcomes as exact ones."""
    family = problem.data.family
    if isinstance(family, MeanDispersion):
        start = _fit_glm(problem, family)
    elif isinstance(family, LocationScale):
        start = _fit_outputs(problem, family)
    else:
        start = _fit_linked_response(problem) if family.has_least_squares_start else fit_constants(problem)
    return fit_constants(problem) if start.is_exact and problem.data.is_incomplete else start


def fit_constants(problem: DistributionalProblem) -> InitialFit:
    coef, offset = np.zeros(problem.bounds[-1]), problem.data.offset
    coef[problem.bounds[:-1]] = problem.null_predictors
    coef[0] -= 0 if offset is None else np.median(offset[np.isfinite(offset)])
    return InitialFit(coef, np.zeros(len(coef), np.uint8))


def _fit_locations(
    problem: DistributionalProblem, base: Family, response_link: str | None = None
) -> tuple[InitialFit, Solutions]:
    """Fit each output as a GLM. Return all coefficients, and the last GLM."""
    family, coef, is_exact = problem.data.family, np.zeros(problem.bounds[-1]), False
    flags = np.zeros(len(coef), np.uint8)
    for k in range(family.n_outputs):
        location, span = LocationModel(base, k, response_link), slice(*problem.bounds[k : k + 2])
        # The penalties are on the likelihood, and these fits minimize a deviance.
        dispersion = _compute_null_dispersion(problem, k) if problem.penalty_terms else 1.0
        penalty = compile_terms(select_terms(problem.penalty_terms, span, dispersion), span.stop - span.start)
        fit = problem.run_solver(base.kernel(), penalty, location, estimate=DISPERSION_FLAG)
        problem.check_status(fit)
        statistics, coef[span], flags[span] = fit.get_statistics(), fit.coef[0], fit.flags[0]
        if not family.has_shape_dispersion:
            has_zero_deviance = statistics.deviance <= _EXACT_FIT_TOLERANCE * statistics.null_deviance
            is_exact |= has_zero_deviance or _is_constant(problem, location.read_response(problem.data))
    return InitialFit(coef, flags, is_exact), fit


def _compute_null_dispersion(problem: DistributionalProblem, index: int) -> float:
    family, predictors = problem.data.family, problem.null_predictors
    if family.has_least_squares_start:
        return 1 / family.compute_information_diagonal(predictors[None], None)[0, 0]
    return np.exp(
        predictors[family.n_outputs + index] * (2 if family.location_scale else not family.has_shape_dispersion)
    )


def _is_constant(problem: DistributionalProblem, y: FloatArray) -> bool:
    data = problem.data
    values = y if data.sample_weight is None else y[data.sample_weight > 0]
    return data.offset is None and data.exposure_or_trials is None and bool(values.min() == values.max())


def _fit_glm(problem: DistributionalProblem, family: MeanDispersion) -> InitialFit:
    start, fit = _fit_locations(problem, family.base)
    if not start.is_exact:
        dispersion = fit.get_statistics().dispersion or math.exp(problem.null_predictors[1])
        start.coef[problem.bounds[1]] = math.log(dispersion)
    return start


def _fit_outputs(problem: DistributionalProblem, family: LocationScale) -> InitialFit:
    data, intercepts, scale_index = problem.data, problem.bounds[:-1], family.n_outputs
    start = _fit_locations(problem, Normal())[0]
    if start.is_exact:
        return start
    outputs = data.y.reshape(len(data.y), -1).T
    offset, parts = 0 if data.offset is None else data.offset, np.split(start.coef, problem.bounds[1:-1])
    residuals = [
        y - design.product(part[1:], problem.thread_team.size) - (part[0] + offset)
        for y, design, part in zip(outputs, problem.designs, parts, strict=False)
    ]
    try:
        constants = family.fit_constant(np.transpose(residuals), data.sample_weight, None, problem.thread_team)
    except SingularScatterError:
        return start._replace(is_exact=True)
    if not family.is_gaussian and constants[scale_index] > problem.null_predictors[scale_index] + 1:
        # Because of outliers, least squares fits the other rows worse than a constant does.
        return fit_constants(problem)._replace(flags=start.flags)
    start.coef[intercepts] += constants
    return start


def _fit_linked_response(problem: DistributionalProblem) -> InitialFit:
    """Take the first predictor's slopes from least squares on `link(y)`."""
    data, family = problem.data, problem.data.family
    start = _fit_locations(problem, Normal(), family.link)[0]
    if start.is_exact:
        # The mean of y depends on the scale, which must vanish.
        start.coef[problem.bounds[1]] = _LOG_VANISHING_SCALE * np.sign(family.parameters[1].spread_exponent)
        return start
    rows = slice(None) if data.sample_weight is None else data.sample_weight > 0
    weights = None if data.sample_weight is None else data.sample_weight[rows]
    linked = LocationModel(Normal(), 0, family.link).read_response(data)[rows]
    fitted = problem.compute_predictor(0, start.coef)[rows]
    # Outliers can make least squares fit the other rows worse than a constant does.
    if _measure_spread(linked - fitted) > math.e * _measure_spread(linked) > 0:
        start.coef[:] = 0
        fitted = problem.compute_predictor(0, start.coef)[rows]
    center = np.median(fitted)
    adjusted = linked - (fitted - center)
    adjusted = invert_link(family.link, adjusted.clip(max=_MAX_LOGIT) if family.link == "logit" else adjusted)
    start.coef[problem.bounds[:-1]] += family.estimate_start(adjusted, weights, None)
    start.coef[0] -= center
    return start


def _measure_spread(values: FloatArray) -> float:
    """Return the median absolute deviation, with upper medians. `np.median` takes several times as long."""
    middle = len(values) // 2
    return float(np.partition(np.abs(values - np.partition(values, middle)[middle]), middle)[middle])
