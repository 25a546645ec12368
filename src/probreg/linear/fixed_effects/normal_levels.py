"""Normal regression on a design with many levels, which is too wide to expand."""

import dataclasses
from typing import Any

import numpy as np

from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._data.design import Design, Factor, as_new_design, square_design
from probreg._typing import DataLike, FloatArray
from probreg._validation import as_alpha, as_outputs, get_column_names, require_finite
from probreg._validation.weight_types import resolve_weight_type
from probreg.linear.elliptical.normal import fit_normal
from probreg.linear.elliptical.problem import make_problem
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.fixed_effects.level_elimination import (
    LevelInformation,
    LevelSolution,
    is_elimination_faster,
    solve_by_elimination,
)
from probreg.linear.glm.api import fit_glm
from probreg.linear.glm.result import compute_linear_predictors

# Fitting one output on the levels' codes costs about as much as expanding this many levels.
MIN_LEVELS_PER_OUTPUT = 16
# Residuals below this fraction of an output's magnitude are rounding error.
_EXACT_FIT_TOLERANCE = 1e-14
_BACKFITTING_STEPS = 12


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LevelsFit(EllipticalFit):
    """A normal fit that also predicts from a `Design`.

    A ridge fit with thousands of levels keeps no `information`. Its leverage is approximated from `slope_variances`,
    the unscaled variance of each slope on its own, and `coef_count` is the effective number of coefficients.
    """

    slope_variances: FloatArray | None = None
    coef_count: float = 0.0

    def _count_coefs(self) -> float:
        return super()._count_coefs() if self.slope_variances is None else self.coef_count

    def _compute_leverage(self, X: DataLike | None, n_threads: int | None) -> FloatArray | float:
        if isinstance(self.information, LevelInformation):
            return self.information.compute_leverage(as_new_design(X, len(self.centre), self.feature_names), n_threads)
        if self.slope_variances is None:
            return super()._compute_leverage(X, n_threads)
        squares = square_design(as_new_design(X, len(self.centre), self.feature_names))
        return self.fit_intercept / self.n_obs + squares.product(self.slope_variances, n_threads)

    @dispatch_dask_inputs
    def predict(self, X: DataLike | None = None, *, n_threads: int | None = None) -> np.ndarray:
        """Return the outputs' mean at each row of `X`."""
        design = as_new_design(X, len(self.centre), self.feature_names)
        return compute_linear_predictors(design, self.coef, self.intercept, n_threads)


def _approximate_slope_variances(
    design: Design, weights: FloatArray | None, fit: LevelsFit, n_threads: int | None
) -> LevelsFit:
    """Treat the columns as orthogonal, each with the fraction of its information that the other blocks leave."""
    weights = np.ones(len(design)) if weights is None else weights * (fit.n_obs / fit.weight_sum)
    information = square_design(design).transposed_product(weights, n_threads)
    widths, row_count = [block.shape[1] for block in design.blocks], fit.row_count or fit.n_obs
    blocks = np.repeat(np.arange(len(widths)), widths)
    # Only the levels of one factor are known to be orthogonal to each other.
    is_factor = np.array([isinstance(block, Factor) for block in design.blocks])
    fractions = np.ones(len(widths))
    for _ in range(_BACKFITTING_STEPS):
        remaining = information * fractions[blocks]
        variances = 1 / (remaining + fit.alpha * fit.n_obs)
        counts = np.bincount(blocks, remaining * variances, len(widths))
        fractions = (fractions + np.maximum(1 - (counts.sum() - counts * is_factor) / row_count, 0)) / 2
    coef_count = min(float(counts.sum()) + fit.fit_intercept, row_count - 1)
    return dataclasses.replace(fit, slope_variances=variances, coef_count=coef_count)


def has_many_levels(design: Design, y: DataLike) -> bool:
    """Return True if fitting the outputs one by one is faster than expanding the design."""
    levels = sum(block.shape[1] for block in design.blocks if not isinstance(block, np.ndarray))
    return levels >= MIN_LEVELS_PER_OUTPUT * as_outputs(y)[0].size


def _solve_each_output(design: Design, columns: FloatArray, **options: Any) -> LevelSolution:
    fits = [fit_glm(design, column, family="normal", dispersion=1.0, **options) for column in columns]
    coef, intercept = np.array([fit.coef for fit in fits]), np.array([fit.intercept for fit in fits])
    return LevelSolution(coef, intercept, fits[0].information, all(fit.converged for fit in fits))


def _find_magnitudes(columns: FloatArray) -> FloatArray:
    return np.maximum(columns.max(axis=1).astype(float), -columns.min(axis=1).astype(float))


def _compute_residuals(
    design: Design, columns: FloatArray, solution: LevelSolution, weights: FloatArray | None, n_threads: int | None
) -> FloatArray:
    """Return outputs x rows, with zeros where the weight is 0 and for an output that is fitted exactly."""
    if weights is not None and not weights.all():
        residuals, rows = np.zeros(columns.shape), np.flatnonzero(weights)
        residuals[:, rows] = _compute_residuals(design[rows], columns[:, rows], solution, None, n_threads)
        return residuals
    residuals = np.ascontiguousarray(compute_linear_predictors(design, solution.coef, solution.intercept, n_threads).T)
    np.subtract(columns, residuals, out=residuals)
    residuals[_find_magnitudes(residuals) <= _EXACT_FIT_TOLERANCE * _find_magnitudes(columns)] = 0
    return residuals


def fit_normal_levels(
    design: Design, y: DataLike, *, alpha: float, fit_intercept: bool, parameter_uncertainty: bool, **options: Any
) -> LevelsFit:
    """Return what `fit_normal` gives on the expanded design. `options` are the weights, their type and n_threads."""
    outputs, names, weights = as_outputs(y), get_column_names(y), options["sample_weight"]
    require_finite(outputs, "y", weights, names)
    options["weight_type"] = resolve_weight_type(options["weight_type"], weights)
    columns = outputs.reshape(len(outputs), -1).T
    solution = None
    if not as_alpha(alpha) and is_elimination_faster(design):
        solution = solve_by_elimination(design, make_problem(None, y, fit_intercept=fit_intercept, **options))
    solution = solution or _solve_each_output(design, columns, alpha=alpha, fit_intercept=fit_intercept, **options)
    coef, intercept, information, converged = solution
    residuals = _compute_residuals(design, columns, solution, weights, options["n_threads"])
    errors = fit_normal(None, residuals.T, fit_intercept=False, parameter_uncertainty=parameter_uncertainty, **options)

    is_univariate = outputs.ndim == 1
    centre = np.zeros(design.shape[1]) if information is None else information.centre
    result = dataclasses.replace(
        LevelsFit(**{field.name: getattr(errors, field.name) for field in dataclasses.fields(errors)}),
        coef=coef[0] if is_univariate else coef,
        intercept=float(intercept[0]) if is_univariate else intercept,
        fit_intercept=fit_intercept,
        feature_names=design.names,
        output_names=names,
        information=information,
        centre=centre,
        level=intercept + coef @ centre,
        alpha=as_alpha(alpha),
        converged=converged,
    )
    if information is None and parameter_uncertainty:
        return _approximate_slope_variances(design, weights, result, options["n_threads"])
    return result
