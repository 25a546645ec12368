"""What the gradient at a fit says about the penalties that are worth trying."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg._core.glm.row_source import RowSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design
from probreg._data.observations import ObservationData
from probreg._data.term_blocks import TermBlock
from probreg._typing import FloatArray
from probreg.families import Family, get_family
from probreg.linear.glm.problem import GLMProblem

# A column is constant if centering leaves less than this fraction of its sum of squares.
_MIN_CENTERED_FRACTION = 1e-10
# The largest ridge leaves 0.01 effective parameters. The smallest penalties are relative to the narrowest column.
_MAX_RIDGE_RATIO, _MIN_RIDGE_RATIO, _MIN_LASSO_RATIO = 100.0, 1e-9, 1e-7
# Keeps rounding from admitting a coefficient at the largest lasso penalty.
_LASSO_MARGIN = 1.001
_MAX_JOINT_COLUMNS, _JITTER = 2000, 1e-9


class RowDerivatives(NamedTuple):
    """Each row's score and expected information, times its weight, as rows x predictors."""

    scores: FloatArray
    information: FloatArray

    @property
    def dispersion(self) -> float:
        """The ratio of the scores' variance to the information, which includes the units of the weights."""
        return float(np.square(self.scores).sum() / self.information.sum())


class RemainingGain(NamedTuple):
    """Score statistics for removing the penalty, as increases of the log-likelihood."""

    total: float  # in the training rows
    significant: float  # beyond what noise explains


def compute_derivatives(
    family: Family, data: ObservationData, predictors: FloatArray, team: ThreadTeam
) -> RowDerivatives:
    _, scores, information = family.derivatives(
        data.y, predictors, data.sample_weight, size=data.exposure_or_trials, expected=True, diagonal=True, team=team
    )
    return RowDerivatives(scores.reshape(len(scores), -1), information.reshape(len(scores), -1))


class _ColumnSums(NamedTuple):
    """The penalized columns' products with one predictor's scores, and their centered squares, in the units of X."""

    gradient: FloatArray
    squares: FloatArray
    source: RowSource  # the least-squares problem that has these sums


def _sum_columns(problem: GLMProblem, rows: RowDerivatives, team: ThreadTeam) -> Iterator[_ColumnSums]:
    blocks = [block for block in problem.design.blocks if not isinstance(block, TermBlock)]
    design = Design(blocks or [np.empty((len(problem.design), 0))])
    kernel, first = get_family("normal").kernel(), problem.fit_intercept
    for scores, weights in zip(rows.scores.T, np.ascontiguousarray(rows.information.T), strict=True):
        residuals = np.divide(scores, weights, out=np.zeros(len(scores)), where=weights > 0)
        source = RowSource(kernel, [design], residuals, weights, intercept=first)
        sums = source.run(team, kernel, "diagonal", np.zeros(source.size))
        gradient, squares, totals = sums[source.total_count :].reshape(3, -1)
        centered = squares - totals**2 / squares[0] if first else squares
        is_varying = (centered > _MIN_CENTERED_FRACTION * squares) & (np.arange(source.size) >= first)
        scale = source.scaling[1][is_varying]
        yield _ColumnSums(gradient[is_varying] / scale, centered[is_varying] / scale**2, source)


def find_alpha_range(problem: GLMProblem, null_rows: RowDerivatives, team: ThreadTeam) -> tuple[float, float] | None:
    """Return penalties that give the null and the unpenalized model, or None if the two are the same."""
    weight_sum, columns = problem.compute_weight_sum(), list(_sum_columns(problem, null_rows, team))
    gradient = np.concatenate([item.gradient for item in columns]) / weight_sum
    curvature = np.concatenate([item.squares for item in columns]) / weight_sum
    if not gradient.any():
        return None
    bounds = []
    if lasso := problem.l1_ratio:
        noise = math.sqrt(curvature.min() * null_rows.dispersion * len(problem.design) / weight_sum)
        bounds.append((_LASSO_MARGIN * np.abs(gradient).max() / lasso, _MIN_LASSO_RATIO * noise / lasso))
    if ridge := 1 - problem.l1_ratio:
        bounds.append((_MAX_RIDGE_RATIO * curvature.sum() / ridge, _MIN_RIDGE_RATIO * curvature.min() / ridge))
    largest, smallest = np.min(bounds, axis=0).tolist()
    return (largest, smallest) if largest > smallest > 0 else None


def estimate_remaining_gain(
    problem: GLMProblem, rows: RowDerivatives, dispersion: float, team: ThreadTeam
) -> RemainingGain:
    """Test for signal that the penalty still hides, as in a narrow column or in a difference of similar columns."""
    # In a rare level, either estimate of the scores' variance alone can be far too small.
    variances = (dispersion * rows.information + np.square(rows.scores)) / 2
    total = significant = 0.0
    for gradient, squares, source in _sum_columns(problem, RowDerivatives(rows.scores, variances), team):
        statistics, count = gradient**2 / squares, len(squares)
        joint = float(statistics.sum())
        if source.size <= min(_MAX_JOINT_COLUMNS, source.rows // 2):
            joint = _compute_joint_statistic(source, team)
        marginal = statistics[statistics > 2 * math.log(count + 1) + 4].sum()
        total, significant = total + joint / 2, significant + max(marginal, joint - count) / 2
    return RemainingGain(total, significant)


def _compute_joint_statistic(source: RowSource, team: ThreadTeam) -> float:
    size = source.size
    sums = source.run(team, get_family("normal").kernel(), "hessian", np.zeros(size))[source.total_count :]
    gradient, matrix = sums[:size], sums[size:].reshape(size, size)
    np.fill_diagonal(matrix, np.where(matrix.diagonal() > 0, matrix.diagonal() * (1 + _JITTER), 1))
    return float(gradient @ linalg.cho_solve(linalg.cho_factor(matrix, lower=True, check_finite=False), gradient))
