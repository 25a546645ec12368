"""The estimate of df in a panel fit without shrinkage: its penalty, and the grid that small samples need."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probreg._core.panel.shape_estimation import GRID_MAX_ITER, DfGrid, DfPenalty, needs_df_grid
from probreg.errors import SingularScatterError, UnboundedLikelihoodError
from probreg.linear.elliptical.panel.workspace import PanelWorkspace
from probreg.linear.elliptical.problem import EllipticalProblem
from probreg.linear.elliptical.result import EllipticalFit


class ModelSize(NamedTuple):
    """The counts that bias the estimate of df."""

    output_count: float  # that a row observes, on average
    coefficient_count: float  # for each of those outputs
    scatter_parameter_count: float


def compute_model_size(workspace: PanelWorkspace, factor_count: int | None) -> ModelSize:
    """`factor_count` is 0 for a diagonal scatter, and None for a full one."""
    total_output_count, output_count = workspace.output_count, float(workspace.probabilities @ workspace.dimensions)
    scatter_parameter_count = math.comb(total_output_count + 1, 2)
    if factor_count is not None:
        scatter_parameter_count = min(
            total_output_count * (factor_count + 1) - math.comb(factor_count, 2), scatter_parameter_count
        )
    # The design is whitened together with the ridge, so this is the trace of the hat matrix.
    coefficient_count = workspace.coef_count - float(np.trace(workspace.ridge))
    return ModelSize(
        output_count, max(coefficient_count, 0) * total_output_count / output_count, scatter_parameter_count
    )


def create_df_penalty(problem: EllipticalProblem, model_size: ModelSize) -> DfPenalty | None:
    """Return the penalty of df="auto", or None for df="mle"."""
    return DfPenalty(problem.n_obs, *model_size) if problem.df_method == "auto" else None


def fit_with_df_grid(
    problem: EllipticalProblem,
    row_count: int,
    model_size: ModelSize,
    fit_problem: Callable[[EllipticalProblem], EllipticalFit],
) -> EllipticalFit:
    """Return `fit_problem(problem)` or, in a small sample, the best of it and the fits on a grid of df.

    Where the objective rises until the fit degenerates there is no maximum, and the grid's df is the estimate.
    """
    penalty = create_df_penalty(problem, model_size)
    try:
        first_fit = fit_problem(problem)
    except UnboundedLikelihoodError:
        if needs_df_grid(math.nan, True, penalty is not None, row_count, *model_size) and (
            best_fit := _search_df_grid(problem, model_size, penalty, fit_problem, None)
        ):
            return best_fit
        raise
    if not needs_df_grid(first_fit.df, not first_fit.converged, penalty is not None, row_count, *model_size):
        return first_fit
    return _search_df_grid(problem, model_size, penalty, fit_problem, first_fit) or first_fit


def _search_df_grid(
    problem: EllipticalProblem,
    model_size: ModelSize,
    penalty: DfPenalty | None,
    fit_problem: Callable[[EllipticalProblem], EllipticalFit],
    first_fit: EllipticalFit | None,
) -> EllipticalFit | None:
    """Return the best of `first_fit`, the grid's fits and a refit from their best, or None if none converged."""

    def try_fit(**changes: object) -> EllipticalFit | None:
        try:
            return fit_problem(dataclasses.replace(problem, **changes))  # type: ignore[arg-type]
        except UnboundedLikelihoodError, SingularScatterError:
            return None

    def compute_objective(fit: EllipticalFit | None) -> float:
        if fit is None or not fit.converged:
            return -math.inf
        return fit.loglik / fit.weight_sum + (0 if penalty is None else penalty.evaluate(fit.df))

    grid, best_fit = DfGrid(model_size.output_count, penalty), None
    while grid.df:
        fit = try_fit(df=grid.df, start=None, max_iter=min(problem.max_iter or GRID_MAX_ITER, GRID_MAX_ITER))
        grid.advance(compute_objective(fit))
        if fit is not None and fit.df == grid.best_df:
            best_fit = fit
    return best_fit and max(first_fit, best_fit, try_fit(start=best_fit), key=compute_objective)
