"""Held-out statistics of a fit whose own rows are pseudo-observations with the moments of a Dask input."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg._validation import find_weighted_rows, reject_dask_option
from probreg.linear.elliptical.panel.chunked.histogram import DistanceHistogram
from probreg.linear.elliptical.panel.chunked.row_weights import RowWeighting
from probreg.linear.elliptical.panel.initial_fit import InitialFit
from probreg.linear.elliptical.panel.leave_one_out import LeaveOneOutValidation
from probreg.linear.elliptical.panel.row_dependence import RowDependence, find_row_dependence
from probreg.linear.elliptical.panel.workspace import PanelWorkspace
from probreg.linear.elliptical.problem import EllipticalProblem

# With this factor on their weights, a chunk's rows change no sum of the pseudo-observations.
_NEGLIGIBLE_WEIGHT = 1e-20


def read_weighted_rows(chunk: EllipticalProblem) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the features, outputs and sample weights of the rows whose sample weight is positive."""
    rows = find_weighted_rows(chunk.weights, len(chunk.outputs))
    features, outputs = (values[rows].astype(float, copy=False) for values in (chunk.features, chunk.outputs))
    return features, outputs, np.ones(len(rows)) if chunk.weights is None else chunk.weights[rows]


class ChunkRows(NamedTuple):
    """The pseudo-observations, followed by the rows of one chunk."""

    workspace: PanelWorkspace
    probabilities: FloatArray  # among the rows of all chunks, and 0 for a pseudo-observation
    observation_probabilities: FloatArray
    weights: FloatArray  # of a t fit, with which the pseudo-observations' moments are already weighted
    exact_fit_mask: BoolArray

    def find_dependence(self, searches_rows: bool) -> RowDependence:
        """Return the rows that are held out together. Duplicates are found within the chunk."""
        is_excluded = self.exact_fit_mask | (self.probabilities == 0)
        dependence = find_row_dependence(self.workspace, is_excluded) if searches_rows else None
        if dependence is None or (indices := dependence.group_indices) is None:
            return RowDependence(None, self.observation_probabilities, is_serial=False)
        group_sums = np.bincount(indices, self.probabilities)[indices]
        return dependence._replace(
            group_probabilities=np.where(is_excluded, self.observation_probabilities, group_sums)
        )


def summarize_dependence(
    workspace: PanelWorkspace, weighting: RowWeighting | None = None, searches_rows: bool = True
) -> RowDependence:
    """Return the pseudo-observations' dependence, in which each has the mean held-out probability of the rows."""
    held_out_probability, serial_fraction = reduce_chunk_rows(
        workspace, weighting, functools.partial(_sum_dependence, searches_rows), functools.partial(np.sum, axis=0)
    )
    if serial_fraction > 0.5:
        reject_dask_option(
            'shrinkage="auto", or shrinkage with an estimated df, for serially dependent rows',
            "Pass a number as shrinkage, and in a t fit as df",
        )
    return RowDependence(None, np.full(len(workspace.row_indices), held_out_probability), is_serial=False)


def _sum_dependence(searches_rows: bool, rows: ChunkRows) -> FloatArray:
    dependence = rows.find_dependence(searches_rows)
    held_out_probability = rows.probabilities * rows.weights**2 @ dependence.group_probabilities
    return np.array([held_out_probability, rows.probabilities.sum() * dependence.is_serial])


def reduce_chunk_rows[Sums](
    workspace: PanelWorkspace,
    weighting: RowWeighting | None,
    function: Callable[[ChunkRows], Sums],
    merge: Callable[[list[Sums]], Sums],
) -> Sums:
    """Return the merged values of a picklable function of each chunk, at the workspace's coefficients and scales."""
    passes, problem = workspace.problem.row_passes, dataclasses.replace(workspace.problem, row_passes=None)
    assert passes is not None
    state = problem, weighting, workspace.column_indices, workspace.coef, workspace.output_scales
    return passes.run_pass(functools.partial(_apply_to_chunk, function, *state), merge)


def _apply_to_chunk[Sums](
    function: Callable[[ChunkRows], Sums],
    problem: EllipticalProblem,
    weighting: RowWeighting | None,
    columns: IndexArray,
    coef: FloatArray,
    scales: FloatArray,
    chunk: EllipticalProblem,
    team: ThreadTeam,
) -> Sums:
    assert problem.weights is not None
    features, outputs, sample_weights = read_weighted_rows(chunk)
    first_row, total = len(problem.weights), problem.weights.sum()
    weights, exact_fit_mask = np.ones(first_row + len(outputs)), np.zeros(first_row + len(outputs), bool)
    if weighting is not None:
        weights[first_row:], _, exact_fit_mask[first_row:] = weighting.weight_rows(features, outputs)
    extended = dataclasses.replace(
        problem,
        features=np.vstack([problem.features, features]),
        outputs=np.vstack([problem.outputs, outputs]),
        weights=np.append(problem.weights, _NEGLIGIBLE_WEIGHT * sample_weights),
    )
    workspace = PanelWorkspace(extended, team, None, columns)
    workspace.rescale_residuals(coef * scales[:, None], scales)
    sample_weights = np.append(np.zeros(first_row), sample_weights)
    observation_weights = np.minimum(sample_weights, 1) if problem.weight_type == "frequency" else sample_weights
    return function(ChunkRows(workspace, sample_weights / total, observation_weights / total, weights, exact_fit_mask))


type _HeldOutSums = tuple[DistanceHistogram, float]


class ChunkedValidation:
    """Leave-one-out validation with one pass for each intensity. `sample` is that of the latest evaluation."""

    log_odds_range, log_odds_tolerance = LeaveOneOutValidation.log_odds_range, LeaveOneOutValidation.log_odds_tolerance

    def __init__(
        self, workspace: PanelWorkspace, initial_fit: InitialFit, weighting: RowWeighting | None = None
    ) -> None:
        self._workspace, self._initial_fit, self._weighting = workspace, initial_fit, weighting

    def evaluate_held_out(self, shrinkage: float) -> tuple[FloatArray, FloatArray]:
        sum_rows = functools.partial(_sum_held_out, self._initial_fit, shrinkage)
        histogram, log_det_sum = reduce_chunk_rows(self._workspace, self._weighting, sum_rows, _merge_held_out)
        self.sample = histogram.create_sample(self._workspace.output_count)
        return histogram.distances, np.full(len(histogram.distances), log_det_sum / histogram.probabilities.sum())


def _sum_held_out(initial_fit: InitialFit, shrinkage: float, rows: ChunkRows) -> _HeldOutSums:
    """Return the held-out rows' distances, and the weighted sum of their log-determinants."""
    row_scales = np.full(len(rows.weights), initial_fit.row_scales[0])
    initial_fit = initial_fit._replace(row_scales=row_scales, exact_fit_mask=rows.exact_fit_mask)
    validation = LeaveOneOutValidation(rows.workspace, initial_fit, rows.weights, rows.find_dependence(True))
    probabilities = rows.probabilities[validation.retained_rows]
    is_chunk_row = probabilities > 0
    distances, log_dets = (values[is_chunk_row] for values in validation.evaluate_held_out(shrinkage))
    probabilities = probabilities[is_chunk_row]
    return DistanceHistogram.from_rows(probabilities, distances), float(probabilities @ log_dets)


def _merge_held_out(parts: list[_HeldOutSums]) -> _HeldOutSums:
    return DistanceHistogram.merge([histogram for histogram, _ in parts]), sum(total for _, total in parts)
