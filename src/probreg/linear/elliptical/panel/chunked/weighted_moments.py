"""The passes of a t fit: its rows' distances, their weighted moments, and a sample of them."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.dask.sample import select_spaced_rows
from probreg._typing import FloatArray
from probreg.linear.elliptical.moments import Moments, build_pseudo_observations
from probreg.linear.elliptical.panel.chunked.histogram import DistanceHistogram
from probreg.linear.elliptical.panel.chunked.row_weights import (
    NormalizedWeighting,
    RowModel,
    RowWeighting,
    find_zero_rows,
)
from probreg.linear.elliptical.panel.chunked.rows import read_weighted_rows
from probreg.linear.elliptical.panel.diagonal import DiagonalEstimator
from probreg.linear.elliptical.panel.scatter_estimator import WeightedProblem
from probreg.linear.elliptical.panel.workspace import PanelWorkspace
from probreg.linear.elliptical.problem import EllipticalProblem

_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN = 4096, 8

type _Rows = tuple[FloatArray, ...]


class WeightedRegression(NamedTuple):
    """The least-squares fit under the row weights of a t fit."""

    workspace: PanelWorkspace  # of pseudo-observations with the weighted moments, at the fit's residuals
    variances: FloatArray
    weighting: NormalizedWeighting
    mean_row_scale: float


def choose_sample_size(problem: EllipticalProblem) -> int:
    return max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN * (problem.features.shape[1] + problem.outputs.shape[1]))


def draw_sample(problem: EllipticalProblem) -> EllipticalProblem:
    """Return the problem with about `choose_sample_size` of the chunks' rows, or with all if they are no more."""
    assert problem.row_passes is not None and problem.row_count is not None
    select_rows = functools.partial(_select_rows, choose_sample_size(problem) / problem.row_count)
    features, outputs, weights = problem.row_passes.run_pass(select_rows, _concatenate_rows)
    return dataclasses.replace(problem, features=features, outputs=outputs, weights=weights, row_passes=None)


def _select_rows(fraction: float, chunk: EllipticalProblem, team: ThreadTeam) -> _Rows:
    arrays = read_weighted_rows(chunk)
    rows = select_spaced_rows(len(arrays[0]), None, math.ceil(fraction * len(arrays[0])))
    return tuple(values[rows] for values in arrays)


def _concatenate_rows(parts: list[_Rows]) -> _Rows:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def summarize_distances(problem: EllipticalProblem, model: RowModel) -> DistanceHistogram:
    """Return the distances of all chunks' rows, in which the all-zero rows are flagged."""
    assert problem.row_passes is not None
    summarize_chunk = functools.partial(_summarize_chunk_distances, model, problem.weight_sum)
    return problem.row_passes.run_pass(summarize_chunk, DistanceHistogram.merge)


def _summarize_chunk_distances(
    model: RowModel, weight_sum: float, chunk: EllipticalProblem, team: ThreadTeam
) -> DistanceHistogram:
    features, outputs, weights = read_weighted_rows(chunk)
    distances = model.compute_distances(features, outputs)
    return DistanceHistogram.from_rows(weights / weight_sum, distances, find_zero_rows(outputs))


def fit_weighted_regression(unweighted: PanelWorkspace, weighting: RowWeighting) -> WeightedRegression:
    problem = unweighted.problem
    assert problem.row_passes is not None
    moments, scale_sum = problem.row_passes.run_pass(functools.partial(_sum_moments, weighting), _merge_moments)
    pseudo_problem = build_pseudo_observations(moments, problem, is_centered=False)[0]
    workspace = PanelWorkspace(
        dataclasses.replace(problem, features=pseudo_problem.features, outputs=pseudo_problem.outputs),
        unweighted.thread_team,
        None,
        unweighted.column_indices,
    )
    subproblem = WeightedProblem(workspace.probabilities, workspace.probabilities)
    coef, (variances,) = DiagonalEstimator(workspace).update_estimate(subproblem, None)
    workspace.update_residuals(coef)
    normalized = NormalizedWeighting(weighting, moments.weight_sum / problem.weight_sum)
    return WeightedRegression(workspace, variances, normalized, scale_sum / moments.weight_sum)


def _sum_moments(weighting: RowWeighting, chunk: EllipticalProblem, team: ThreadTeam) -> tuple[Moments, float]:
    features, outputs, sample_weights = read_weighted_rows(chunk)
    rows = weighting.weight_rows(features, outputs)
    weights = sample_weights * rows.weights
    weighted = dataclasses.replace(chunk, features=features, outputs=outputs, weights=weights)
    return Moments.from_problem(weighted, team), float(weights @ rows.row_scales)


def _merge_moments(parts: list[tuple[Moments, float]]) -> tuple[Moments, float]:
    return functools.reduce(Moments.merge, [moments for moments, _ in parts]), sum(total for _, total in parts)
