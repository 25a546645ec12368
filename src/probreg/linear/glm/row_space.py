"""A ridge fit with more features than rows. Its slopes lie in the span of the rows, so it is solved in that basis."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg.lapack import dpstrf, dtrtrs

from probreg._core.glm.linear_predictors import solve_predictors
from probreg._core.runtime.python_tasks import run_python_tasks
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design
from probreg._typing import FloatArray
from probreg.linear.glm.label_sample import add_label_sample
from probreg.linear.glm.problem import MAX_RIDGE_INFORMATION, GLMProblem
from probreg.linear.glm.result import GLMFit
from probreg.linear.glm.separation import add_finite_estimates
from probreg.linear.glm.uncertainty import count_parameters

_MAX_ROWS = 2000
# Beyond this, the fit in the row space is slower than passes over the design under a strong penalty.
_MAX_GRAM_ELEMENTS_PER_FEATURE = 300
_TASK_COUNT = 16
_MIN_CHUNK_COLUMNS, _CHUNK_ELEMENTS = 256, 1 << 16
# The Gram matrix is accurate enough if its rounding error is below this fraction of its last pivot or of the ridge.
_MAX_RELATIVE_ROUNDING = 1e-8
_EPSILON = np.finfo(float).eps


class RowSpaceFit(NamedTuple):
    fit: GLMFit
    is_accurate: bool  # otherwise it is only a start


def is_wide_ridge(problem: GLMProblem) -> bool:
    """Return True if the rows' Gram matrix costs less than passes over the design, and no information is kept."""
    row_count, feature_count = problem.design.shape
    return (
        problem.alpha > 0
        and problem.l1_ratio == 0
        and row_count <= min(_MAX_ROWS, feature_count / 2)
        and row_count**2 <= _MAX_GRAM_ELEMENTS_PER_FEATURE * feature_count
        and problem.family.n_predictors * (feature_count + problem.fit_intercept) > MAX_RIDGE_INFORMATION
        and problem.get_chunk_passes() is None
        and all(isinstance(block, np.ndarray) for block in problem.design.blocks)
    )


class _CenteredColumns:
    """Products with the centered design, which is formed one cache-sized chunk of columns at a time."""

    def __init__(self, problem: GLMProblem, team: ThreadTeam) -> None:
        self._team, self._should_center = team, problem.fit_intercept
        self._row_count, feature_count = problem.design.shape
        width = max(_CHUNK_ELEMENTS // self._row_count, _MIN_CHUNK_COLUMNS)
        self._chunks = [
            (slice(first + start, first + min(start + width, block.shape[1])), block[:, start : start + width])
            for first, block in problem.design._enumerate_blocks()
            for start in range(0, block.shape[1], width)
        ]
        self.means, self.variances = np.zeros(feature_count), np.empty(feature_count)

    def compute_row_gram(self) -> FloatArray:
        """Return the inner products of the rows, and set `means` and `variances`."""
        parts = np.zeros((min(_TASK_COUNT, len(self._chunks)), self._row_count, self._row_count))
        probabilities = np.full(self._row_count, 1 / self._row_count)

        def add_chunks(task_index: int) -> None:
            for columns, chunk in itertools.islice(self._chunks, task_index, None, len(parts)):
                with np.errstate(invalid="ignore", over="ignore"):
                    if self._should_center:
                        self.means[columns] = probabilities @ chunk
                    centered = chunk - self.means[columns]
                    self.variances[columns] = np.einsum("ij,ij->j", centered, centered) / self._row_count
                    parts[task_index] += centered @ centered.T

        run_python_tasks(self._team, add_chunks, len(parts))
        return parts.sum(axis=0)

    def combine_rows(self, row_coef: FloatArray) -> FloatArray:
        """Return `row_coef` times the centered design."""
        result = np.empty((*row_coef.shape[:-1], len(self.means)))

        def multiply_chunk(index: int) -> None:
            columns, chunk = self._chunks[index]
            result[..., columns] = row_coef @ (chunk - self.means[columns])

        run_python_tasks(self._team, multiply_chunk, len(self._chunks))
        return result


def solve_in_row_space(problem: GLMProblem, team: ThreadTeam) -> RowSpaceFit | None:
    """Return the fit, or None if the rows' Gram matrix is 0 or not finite.

    The Cholesky factor of that matrix holds the rows' coordinates in an orthonormal basis, which keeps the penalty.
    """
    weights = problem.observations.sample_weight
    rows = problem if weights is None or weights.all() else problem.select_rows(np.flatnonzero(weights))
    columns = _CenteredColumns(rows, team)
    gram = columns.compute_row_gram()
    if not 0 < (trace := gram.trace()) < np.inf:
        return None
    factor, pivots, rank, _ = dpstrf(gram, lower=True)
    factor, pivots = np.tril(factor[:, :rank]), pivots - 1
    # Rows of weight 0 keep their indices, which errors report.
    coordinates = np.zeros((len(problem.design), rank))
    coordinates[pivots if weights is None else np.flatnonzero(weights)[pivots]] = factor
    reduced = dataclasses.replace(problem, design=Design([coordinates]))
    kernel = reduced.create_kernel()
    source = reduced.create_source(kernel)
    fit = reduced.build_result(solve_predictors(team, source, kernel, **reduced.create_solver_options()))
    fit = add_label_sample(add_finite_estimates(fit, reduced, team, source), reduced, team)

    def convert_to_features(coef: FloatArray, intercept: FloatArray | float) -> tuple[FloatArray, FloatArray | float]:
        row_coef = np.zeros((*coef.shape[:-1], len(gram)))
        row_coef[..., pivots[:rank]] = dtrtrs(factor[:rank], coef.T, lower=True, trans=True)[0].T
        coef = columns.combine_rows(row_coef)
        intercept = intercept - coef @ columns.means
        return coef, float(intercept) if coef.ndim == 1 else intercept

    coef, intercept = convert_to_features(fit.coef, fit.intercept)
    finite = (None, None) if fit.finite_coef is None else convert_to_features(fit.finite_coef, fit.finite_intercept)
    information = max(abs(fit.mean_information), 1e-300)
    with np.errstate(divide="ignore", over="ignore"):
        ridge_ratios = np.minimum(problem.alpha / (information * columns.variances), 1 / _EPSILON)
    parameter_count = np.nan
    if fit.information is not None and (coef.ndim == 1 or fit.family.is_categorical):
        parameter_count = float(count_parameters(fit, fit.information.whitening_matrix))
    result = dataclasses.replace(
        fit,
        coef=coef,
        intercept=intercept,
        finite_coef=finite[0],
        finite_intercept=finite[1],
        feature_names=problem.design.names,
        information=None,
        aliased=np.zeros(coef.shape, bool),
        separated=np.zeros(coef.shape, bool),
        ridge_ratios=np.broadcast_to(ridge_ratios, coef.shape).copy(),
        parameter_count=parameter_count,
    )
    independent_count = len(gram) - problem.fit_intercept
    last_pivot = factor[independent_count - 1, independent_count - 1] ** 2 if rank >= independent_count else 0
    resolution = max(last_pivot, problem.alpha * len(gram) / information)
    is_regular = not (fit.on_boundary or fit.aliased.any() or fit.separated.any())
    return RowSpaceFit(result, is_regular and _EPSILON * trace < _MAX_RELATIVE_ROUNDING * resolution)
