"""Search for the penalty with the best held-out log score: down a coarse grid, and then around its best point."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._typing import FloatArray
from probreg.linear.glm.cross_validation.fold_passes import MAX_CACHED_ELEMENTS, FoldMasks
from probreg.linear.glm.cross_validation.fold_paths import Evaluation, FoldPaths
from probreg.linear.glm.problem import GLMProblem

# Steps in log(alpha). A ridge's score changes more slowly.
_LASSO_STEP, _RIDGE_STEP, _MAX_GRID_SIZE = math.log(10) / 4, math.log(10) / 2, 200
# The predicted increase of the log-likelihood that each refinement needs. The first parabola is the least accurate.
_MIN_REFINEMENT_GAINS = (0.01, 0.1)
# The search ends this many steps past the best score, if the log-likelihood has fallen by a clear amount.
_STEPS_PAST_BEST, _CLEAR_DECREASE = 2, 3.0
# It also ends where no smaller penalty can change the log-likelihood by this much.
_NEGLIGIBLE_CHANGE = 0.02
_MAX_ROTATED_ROWS, _MIN_ROTATED_FRACTION = 1000, 1e-13


class ScoreCurve(NamedTuple):
    """The penalties that were tried, in decreasing order, with their results."""

    alpha: FloatArray
    mean_score: FloatArray
    std_error: FloatArray
    nonzero_count: FloatArray

    @property
    def best_alpha(self) -> float:
        """Of equal scores, that with the largest penalty."""
        return float(self.alpha[self.mean_score.argmax()])


class _Search:
    """The columns of a 2-D y share one penalty, and their scores add up."""

    def __init__(self, problem: GLMProblem, masks: FoldMasks, team: ThreadTeam) -> None:
        responses = [problem.select_rows(slice(None), index) for index in range(problem.response_count)] or [problem]
        self._paths = [FoldPaths(response, masks, team) for response in responses]
        self._step = _LASSO_STEP if problem.l1_ratio else _RIDGE_STEP
        self._evaluations: dict[float, list[Evaluation]] = {}  # by log(alpha)
        self._totals: dict[float, float] = {}
        # As in the likelihood, a row with a precision weight counts once.
        weights = None if problem.weight_type == "precision" else problem.observations.sample_weight
        self._fold_weights = np.array([mask.sum() if weights is None else weights @ mask for mask in masks.validation])
        self._repeat_count = masks.validation.sum() / masks.validation.any(axis=0).sum()

    def run(self) -> ScoreCurve:
        ranges = [bounds for path in self._paths if (bounds := path.find_alpha_range())] or [(1.0, 1.0)]
        first, last = math.log(np.max(ranges)), math.log(np.min(ranges))
        grid_size = min(math.ceil((first - last) / self._step) + 1, _MAX_GRID_SIZE)
        step = max(self._step, (first - last) / (_MAX_GRID_SIZE - 1))
        for index in range(grid_size):
            self._evaluate(first - index * step)
            if self._is_finished():
                break
        for min_gain in _MIN_REFINEMENT_GAINS:
            if (position := self._interpolate_maximum(min_gain)) is not None:
                self._evaluate(position)
        return self._build_curve()

    def _evaluate(self, position: float) -> None:
        evaluations = self._evaluations[position] = [path.evaluate(math.exp(position)) for path in self._paths]
        self._totals[position] = float(sum(item.logliks.sum() for item in evaluations))

    def _get_evidence_scale(self, position: float) -> float:
        return float(np.mean([item.evidence_scale for item in self._evaluations[position]]) / self._repeat_count)

    def _is_finished(self) -> bool:
        totals, last = np.array(list(self._totals.values())), next(reversed(self._evaluations.values()))
        best = int(totals.argmax())
        if len(totals) <= _STEPS_PAST_BEST:
            return False
        is_past_best = best < len(totals) - _STEPS_PAST_BEST
        if not np.isfinite(totals[-1]):
            return is_past_best
        scale = self._get_evidence_scale(min(self._totals))
        decrease = scale * (totals[best] - totals[-_STEPS_PAST_BEST:].max())
        is_worse = is_past_best and scale * (totals[best] - totals[-1]) > _CLEAR_DECREASE and totals[-1] < totals[-2]
        is_constant = scale * np.ptp(totals[-_STEPS_PAST_BEST - 1 :]) < _NEGLIGIBLE_CHANGE
        if not (is_worse or is_constant):
            return False
        gains = [path.estimate_remaining_gain(item.dispersion) for path, item in zip(self._paths, last, strict=True)]
        total, significant = np.sum(gains, axis=0)
        return bool((is_worse and significant <= decrease) or total < _NEGLIGIBLE_CHANGE)

    def _interpolate_maximum(self, min_gain: float) -> float | None:
        """Return the vertex of the parabola through the best point and its neighbors, unless it gains too little."""
        positions, totals = np.array(sorted(self._totals.items(), reverse=True)).T
        best = int(totals.argmax())
        if not 0 < best < len(totals) - 1 or not np.isfinite(totals[best - 1 : best + 2]).all():
            return None
        steps, changes = (values[[best - 1, best + 1]] - values[best] for values in (positions, totals))
        slopes = changes / steps
        step = (slopes[0] * steps[1] - slopes[1] * steps[0]) / (slopes[0] - slopes[1]) / 2
        gain = -(step**2) * (slopes[0] - slopes[1]) / (steps[0] - steps[1]) * self._get_evidence_scale(positions[best])
        return float(positions[best] + step) if gain > min_gain else None

    def _build_curve(self) -> ScoreCurve:
        positions, weights = sorted(self._totals, reverse=True), self._fold_weights
        rows = [self._evaluations[position] for position in positions]
        scores = np.array([sum(item.logliks for item in row) for row in rows]) / weights
        means = np.average(scores, axis=1, weights=weights)
        variances = np.average((scores - means[:, None]) ** 2, axis=1, weights=weights) / np.float64(len(weights) - 1)
        counts = np.array([sum(item.nonzero_count for item in row) for row in rows])
        return ScoreCurve(np.exp(positions), means, np.sqrt(variances), counts)


def _join_dense_blocks(design: Design) -> Design:
    """A frame has a block for each column, and each of the search's many passes would loop over them."""
    if design.cells > MAX_CACHED_ELEMENTS:
        return design
    blocks = []
    for is_dense, group in itertools.groupby(design.blocks, lambda block: isinstance(block, np.ndarray)):
        parts = list(group)
        blocks += [np.concatenate([part.T for part in parts]).T] if is_dense and len(parts) > 1 else parts
    return Design(blocks, design.names)


def _rotate_to_row_space(problem: GLMProblem) -> Design:
    """Return the coordinates of a wide ridge's rows in their own span, which leave every fold's fit unchanged."""
    design, (row_count, column_count) = problem.design, problem.design.shape
    is_dense = len(design.blocks) == 1 and isinstance(design.blocks[0], np.ndarray)
    if problem.l1_ratio or not is_dense or row_count > min(_MAX_ROTATED_ROWS, column_count / 2):
        return design
    matrix = np.asarray(design.blocks[0], float)
    if not np.isfinite(matrix).all():
        return design
    centered = matrix - problem.fit_intercept * matrix.mean(axis=0)
    rotated = np.asarray(np.linalg.qr(centered.T, mode="r")).T
    # Centering, and any repeated row, leave columns of rounding errors.
    norms = np.linalg.norm(rotated, axis=0)
    is_resolved = norms > _MIN_ROTATED_FRACTION * norms.max()
    return Design([rotated[:, is_resolved]]) if is_resolved.any() else design


def cross_validate_alpha(problem: GLMProblem, masks: FoldMasks, n_threads: int | None) -> ScoreCurve:
    """Return the held-out mean log score at each penalty that the search tried."""
    parameter_count = problem.design.shape[1] * problem.family.n_predictors
    # A score is -inf where a held-out mean is invalid, and one split has no standard error.
    with create_thread_team(n_threads, problem.work * len(masks.training)) as team, np.errstate(all="ignore"):
        return run_interruptible_call(lambda: _run_search(problem, masks, team), parameter_count**3, team)


def _run_search(problem: GLMProblem, masks: FoldMasks, team: ThreadTeam) -> ScoreCurve:
    problem = dataclasses.replace(problem, design=_join_dense_blocks(problem.design))
    design = _rotate_to_row_space(problem)
    curve = _Search(dataclasses.replace(problem, design=design), masks, team).run()
    if design is problem.design:
        return curve
    coefficient_count = problem.design.shape[1] * problem.family.n_predictors * max(problem.response_count, 1)
    return curve._replace(nonzero_count=np.full(len(curve.alpha), float(coefficient_count)))
