"""The leave-one-out variance of a panel fit's minimum-variance portfolio."""

import functools
from typing import NamedTuple

import numpy as np

from probreg._core.panel.portfolio_returns import compute_portfolio_weights, leave_out_rows
from probreg._core.panel.shape_estimation import DistanceSample, ShapeParameters
from probreg._linalg.minimum_variance import MIN_OUTPUT_COUNT
from probreg._linalg.scatter import Scatter
from probreg.linear.elliptical.panel.chunked.histogram import DistanceHistogram
from probreg.linear.elliptical.panel.chunked.row_weights import RowWeighting
from probreg.linear.elliptical.panel.chunked.rows import ChunkRows, reduce_chunk_rows
from probreg.linear.elliptical.panel.iteration import Solution
from probreg.linear.elliptical.panel.scatter_estimator import ScatterEstimator
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

_MIN_ROW_COUNT = 10
# With this many effective complete rows, the incomplete ones are not worth imputing.
_SUFFICIENT_ROW_COUNT = 400
_MIN_OBSERVED_FRACTION = 0.3


class _Portfolio(NamedTuple):
    weights: np.ndarray  # outputs x 2: those of the portfolio, and their part that the factors explain
    factor_fraction: float
    factor_count: int
    includes_leverage: bool
    scale: float  # of the scatter

    def compute_held_out_returns(
        self,
        workspace: PanelWorkspace,
        projections: np.ndarray,
        group_probabilities: np.ndarray,
        weights: np.ndarray,
        squared_distances: np.ndarray,
    ) -> np.ndarray:
        weight_ratios = None
        if workspace.observed is not None:
            # A row has a larger fraction of the weight of an output with a short history.
            fractions = np.asarray(workspace.sum_observed_rows(workspace.probabilities))
            ratios = 1 / np.column_stack([fractions, self.factor_fraction + (1 - self.factor_fraction) * fractions])
            weight_ratios = workspace.sum_observed_outputs(ratios) / workspace.dimensions[:, None]
        leverages = workspace.compute_leverages(workspace.probabilities * weights)
        row_weights = group_probabilities * weights
        return leave_out_rows(projections, row_weights, leverages, squared_distances, weight_ratios, self)


def _summarize_returns(portfolio: _Portfolio, scatter: Scatter, chunk: ChunkRows) -> DistanceHistogram:
    workspace, rows = chunk.workspace, np.flatnonzero((chunk.probabilities > 0) & ~chunk.exact_fit_mask)
    dependence = chunk.find_dependence(portfolio.includes_leverage or workspace.problem.df is None)
    distances = scatter.compute_distances(workspace.residuals).squared
    projections = workspace.project_residuals(portfolio.weights)
    returns = portfolio.compute_held_out_returns(
        workspace, projections, dependence.group_probabilities, chunk.weights, distances
    )
    return DistanceHistogram.from_rows(chunk.probabilities[rows], np.square(returns[rows]))


def estimate_minimum_variance(
    estimator: ScatterEstimator,
    solution: Solution,
    loadings: np.ndarray,
    *,
    factor_fraction: float,
    group_probabilities: np.ndarray,
    excluded_rows: np.ndarray,
    includes_leverage: bool,
    chunk_weighting: RowWeighting | None = None,
) -> float | None:
    """Return the squared scale of the portfolio's return on new rows, or None if too few rows or outputs measure it.

    The scatter is taken as a mixture of the sample scatter and a factor model with `loadings`, whose weight is
    `factor_fraction`. Leaving out a row at fixed row weights then changes its return in closed form. The result
    includes the mean error of the coefficients if `includes_leverage`. A t fit to chunks gives its `chunk_weighting`.
    """
    workspace, evaluation, weighting = estimator.workspace, solution.evaluation, solution.weighting
    if workspace.output_count < MIN_OUTPUT_COUNT:
        return None
    unit, vectors = workspace.output_scales.min(), np.empty((workspace.output_count, 1 + loadings.shape[1]))
    vectors[:, 0], vectors[:, 1:] = unit / workspace.output_scales, loadings
    solved = estimator.solve_scatter(evaluation, vectors)
    weights = compute_portfolio_weights(solved, vectors)
    portfolio = _Portfolio(weights, factor_fraction, loadings.shape[1], includes_leverage, weighting.shape.scale)
    # The fraction of the portfolio's variance that each row's observed outputs explain.
    fractions = (workspace.dimensions == workspace.output_count).astype(float)
    uses_incomplete_rows = (
        workspace.observed is not None
        and workspace.probabilities @ fractions * workspace.problem.n_obs < _SUFFICIENT_ROW_COUNT
    )
    if uses_incomplete_rows:
        terms = solved[:, 0] * weights[:, 0] * estimator.compute_specific_variances(evaluation.estimate)
        fractions = 1 - terms.sum() + workspace.sum_observed_outputs(terms[:, None])[:, 0]
    (rows,) = ((fractions > _MIN_OBSERVED_FRACTION) & ~excluded_rows).nonzero()
    if (workspace.problem.row_count or len(rows)) < _MIN_ROW_COUNT:
        return None
    if workspace.problem.row_passes is not None:
        scatter = estimator.build_scatter(
            evaluation.estimate, np.arange(workspace.output_count), np.ones(workspace.output_count)
        )
        summarize_chunk = functools.partial(_summarize_returns, portfolio, scatter)
        probabilities, squares, _ = reduce_chunk_rows(
            workspace, chunk_weighting, summarize_chunk, DistanceHistogram.merge
        )
        returns = np.sqrt(squares)
    else:
        projections = (
            estimator.project_imputed_residuals(evaluation, weights)
            if uses_incomplete_rows
            else workspace.project_residuals(weights)
        )
        returns = portfolio.compute_held_out_returns(
            workspace, projections, group_probabilities, weighting.weights, evaluation.squared_distances
        )
        probabilities = (workspace.probabilities * fractions)[rows]
        returns = np.abs(returns[rows]) / np.sqrt(fractions[rows])
    if not (mean_return := returns.sum() / len(returns)) > 0:
        return None
    sample = DistanceSample(probabilities, np.ones(len(returns)))
    shape = sample.fit_shape(np.square(returns / mean_return), ShapeParameters(weighting.shape.df), False)
    return float(shape.scale * (unit * mean_return) ** 2)
