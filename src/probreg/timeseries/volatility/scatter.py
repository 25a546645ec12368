"""Robust, shrunken estimates of the dependence among scaled rows, which may have missing values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probreg._core.linalg.arrays import compute_gram
from probreg._core.linalg.eigen import decompose_symmetric
from probreg._core.linalg.inverse import compute_lower_inverse
from probreg._core.linalg.triangular_product import multiply_lower
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.volatility.cluster_tree import convert_to_cophenetic
from probreg._linalg.eigenvalue_shrinkage import shrink_eigenvalues
from probreg._runtime.tasks import map_tasks
from probreg._typing import FloatArray

_MAX_SCALED_VALUE = 12.0
# In standard deviations, for a deviation from the row's mean.
_MAX_DEVIATION = 3.0
# A column's mean is kept only beyond this squared t statistic. The common shocks have their own means.
_MIN_SQUARED_STATISTIC = 25.0
# Prior sample sizes: in outputs for a row's dispersion, and in rows for a column with few observed values.
_ROW_PRIOR_COUNT, _COLUMN_PRIOR_COUNT, _COVERAGE_PRIOR_COUNT = 10, 10, 60
_CLUSTER_WEIGHT = 0.9
_POWER_ITERATIONS = 8
MIN_VARIANCE = 1e-6


class Dependence(NamedTuple):
    """Rows are `means` + (factor_root @ g, slopes @ g + deviations * e), with white g and correlated e."""

    means: FloatArray
    factor_root: FloatArray
    slopes: FloatArray
    deviations: FloatArray
    correlation: FloatArray


class _Residuals(NamedTuple):
    """The outputs' robust residuals on the factors, and the fields of `Dependence` that define them."""

    means: FloatArray
    factor_root: FloatArray
    slopes: FloatArray
    rows: np.ndarray
    weights: np.ndarray  # which sum to the effective number of rows
    missing_variances: FloatArray | float  # to add to the diagonal of the rows' scatter


class _ShrinkageProblem(NamedTuple):
    deviations: FloatArray
    correlation: FloatArray
    target_root: FloatArray


def normalize_covariance(matrix: FloatArray) -> FloatArray:
    inverses = 1 / np.sqrt(np.maximum(matrix.diagonal(), MIN_VARIANCE))
    result = matrix * inverses
    result *= inverses[:, None]
    np.fill_diagonal(result, 1)
    return result


def _estimate_means(rows: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> FloatArray:
    totals = weights @ observed + 1e-20
    means = weights @ rows / totals
    variances = np.maximum(weights @ rows**2 / totals - means**2, MIN_VARIANCE)
    squared_errors = variances / np.maximum(totals, 1)
    return means * np.maximum(1 - _MIN_SQUARED_STATISTIC * squared_errors / (means**2 + 1e-20), 0) * (totals > 20)


def _compute_row_means(rows: np.ndarray, observed: np.ndarray) -> FloatArray:
    return rows.sum(axis=1, keepdims=True) / np.maximum(observed.sum(axis=1, keepdims=True), 1)


def _estimate_row_scales(rows: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> FloatArray:
    """Return each row's dispersion relative to the average one, shrunk toward 1 if the row has few outputs."""
    sums, counts = np.vecdot(np.abs(rows - _compute_row_means(rows, observed)), observed), observed.sum(axis=1)
    average = weights @ sums / (weights @ counts) + 1e-12
    return ((sums / average + _ROW_PRIOR_COUNT) / (counts + _ROW_PRIOR_COUNT))[:, None]


def _fit_factor_slopes(factors: FloatArray, rows: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> FloatArray:
    """Return outputs x factors slopes on white factors, under a normal prior that is estimated from all outputs."""
    count, weighted = factors.shape[1], factors * weights[:, None]
    grams = (observed.T @ (weighted[:, :, None] * factors[:, None]).reshape(len(rows), -1)).reshape(-1, count, count)
    products, totals = rows.T @ weighted, weights @ observed
    initial = np.linalg.solve(grams + 1e-3 * np.eye(count), products[..., None])[..., 0]
    squares = np.maximum(weights @ rows**2 - np.vecdot(initial, products), 0)
    variances = (squares + squares.sum() / totals.sum()) / (np.maximum(totals - count, 0) + 1) + MIN_VARIANCE
    center = totals @ initial / totals.sum()
    dispersion = totals @ (initial - center) ** 2 / totals.sum()
    noise = variances @ (totals > 0) / totals.sum()
    precisions = variances[:, None] / (np.maximum(dispersion - noise, noise / 10) + 1 / len(totals) ** 2)
    return np.linalg.solve(grams + precisions[:, None] * np.eye(count), (products + precisions * center)[..., None])[
        ..., 0
    ]


def _clip_and_impute_rows(
    rows: np.ndarray, observed: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, FloatArray | float]:
    """Return rows whose deviations from the row's mean are clipped, and the variances that their scatter lacks.

    A missing value is 0 in `rows`, and becomes its regression on the mean of the other outputs. The residuals of an
    incomplete column are enlarged, and its diagonal completed, so that its variance is unbiased.
    """
    totals, counts, prior_count = weights @ observed, observed.sum(axis=1, keepdims=True), _COLUMN_PRIOR_COUNT
    row_means = _compute_row_means(rows, observed)
    residuals = (rows - row_means) * observed
    bounds = 1.25 * _MAX_DEVIATION * (weights @ np.abs(residuals)) / (totals + 1e-20)
    rows = np.clip(residuals, -bounds, bounds, out=residuals)
    rows += row_means * observed
    missing_variances = 0.0
    if not observed.all():
        others = (rows.sum(axis=1, keepdims=True) - rows) / np.maximum(counts - observed, 1)
        products, squares = weights @ (rows * others), weights @ (observed * others**2)
        prior_squares = prior_count * squares.sum() / totals.sum() + 1e-12
        fitted = others * (
            (products + prior_squares * products.sum() / (squares.sum() + 1e-12)) / (squares + prior_squares)
        )
        residuals = (rows - fitted) * observed
        squares, coverage = weights @ residuals**2, totals / weights.sum()
        variances = (squares + prior_count * (1 - coverage) * squares.sum() / totals.sum()) / (
            totals + prior_count * (1 - coverage)
        )
        factors = 1 / (coverage + (1 - coverage) * _COVERAGE_PRIOR_COUNT / (weights.sum() + _COVERAGE_PRIOR_COUNT))
        rows = fitted + residuals * np.sqrt(factors)
        missing_variances = np.maximum(variances - factors * squares / weights.sum(), 0)
    return rows, missing_variances


def _build_target_root(correlation: FloatArray) -> FloatArray:
    """Return the Cholesky factor of one factor plus the cluster tree of the residual correlations."""
    if len(correlation) == 1:
        return np.ones((1, 1))
    portfolio = np.ones(len(correlation)) + 0.01 * np.arange(len(correlation)) / len(correlation)
    for _ in range(_POWER_ITERATIONS):
        portfolio = correlation @ portfolio
        portfolio /= np.linalg.norm(portfolio)
    loadings = correlation @ portfolio / np.sqrt(portfolio @ correlation @ portfolio)
    common = np.outer(loadings, loadings)
    distances = 1 - normalize_covariance(correlation - common)
    convert_to_cophenetic(distances)
    similarities = _CLUSTER_WEIGHT * (1 - distances)
    deviations = np.sqrt(np.maximum(1 - loadings**2, 1e-3))
    # Only a tree without negative correlations is sure to be positive definite.
    for lower_bound in (-1, 0):
        target = similarities.clip(lower_bound)
        np.fill_diagonal(target, 1)
        target *= np.outer(deviations, deviations)
        target += common
        upper, status = lapack.dpotrf(target.T, overwrite_a=True)
        if status == 0:
            break
    return upper.T


def _build_shrinkage_problem(residuals: _Residuals, scatter: FloatArray) -> _ShrinkageProblem:
    scatter[np.diag_indices_from(scatter)] += residuals.missing_variances + MIN_VARIANCE
    correlation = normalize_covariance(scatter)
    return _ShrinkageProblem(np.sqrt(scatter.diagonal()), correlation, _build_target_root(correlation))


def _shrink_correlation(team: ThreadTeam, problem: _ShrinkageProblem, effective_count: float) -> FloatArray:
    """Shrink the eigenvalues nonlinearly, in the coordinates in which the target is the identity."""
    if len(problem.correlation) == 1:
        return problem.correlation
    inverse_root = compute_lower_inverse(team, problem.target_root)
    whitened = multiply_lower(team, inverse_root, multiply_lower(team, inverse_root, problem.correlation))
    values, vectors = decompose_symmetric(team, whitened)
    values = np.maximum(values, MIN_VARIANCE)
    shrunk = shrink_eigenvalues(values, np.array([effective_count]))
    # With about as many outputs as rows, the smallest eigenvalues carry no information.
    shrunk = np.maximum(shrunk * values.sum() / shrunk.sum(), 0.6 * min(len(values) / effective_count, 1))
    return compute_gram(team, multiply_lower(team, problem.target_root, vectors.T).T, shrunk)


def _compute_residuals(history: np.ndarray, factor_count: int, half_life: float) -> _Residuals:
    weights = np.exp2(np.arange(1 - len(history), 1) / half_life).astype(np.float32)
    is_observed = ~np.isnan(history)
    if not (is_used := is_observed[:, factor_count:].any(axis=1)).all():
        history, is_observed, weights = history[is_used], is_observed[is_used], weights[is_used]
    # The weights then sum to the effective number of rows.
    weights *= weights.sum() / (weights @ weights)
    rows, observed = np.where(is_observed, history, 0), is_observed.astype(np.float32)
    means = _estimate_means(np.clip(rows, -_MAX_SCALED_VALUE, _MAX_SCALED_VALUE, out=rows), observed, weights)
    rows -= means * observed
    observed = observed[:, factor_count:]
    rows /= _estimate_row_scales(rows[:, factor_count:], observed, weights)
    factors, rows = rows[:, :factor_count].astype(float), rows[:, factor_count:]
    factor_root = np.linalg.cholesky(
        factors.T * (weights / weights.sum()) @ factors + MIN_VARIANCE * np.eye(factor_count)
    )
    slopes = np.empty((rows.shape[1], 0))
    if factor_count:
        factors = np.linalg.solve(factor_root, factors.T).T
        slopes = _fit_factor_slopes(factors, rows, observed, weights)
        rows = (rows - factors @ slopes.T).astype(np.float32) * observed
    rows, missing_variances = _clip_and_impute_rows(rows, observed, weights)
    return _Residuals(means.astype(float), factor_root, slopes, rows, weights, missing_variances)


def estimate_dependences(
    team: ThreadTeam, histories: Sequence[np.ndarray], factor_count: int, half_life: float
) -> list[Dependence]:
    """Return the dependence of each history: float32 rows x (factors, outputs), oldest first, with NaN if missing.

    The threads share each matrix product and eigendecomposition. In the other steps, each history is one task.
    """
    samples = map_tasks(team, lambda history: _compute_residuals(history, factor_count, half_life), histories)
    scatters = [compute_gram(team, x.rows, x.weights / x.weights.sum(), use_float32=True) for x in samples]
    problems = map_tasks(team, lambda k: _build_shrinkage_problem(samples[k], scatters[k]), range(len(samples)))
    return [
        Dependence(
            means=sample.means,
            factor_root=sample.factor_root,
            slopes=sample.slopes,
            deviations=problem.deviations,
            correlation=_shrink_correlation(team, problem, float(sample.weights.sum())),
        )
        for sample, problem in zip(samples, problems, strict=True)
    ]
