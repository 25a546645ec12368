"""Choose the solver of one normal or Student t fit in memory."""

import math
from typing import NamedTuple

import numpy as np

from probreg._runtime.threads import create_thread_team
from probreg._typing import FloatOrAuto, MissingPolicy, Structure
from probreg._validation import require_finite
from probreg.linear.elliptical.precision import convert_weighted_fit, restore_fit, scale_rows
from probreg.linear.elliptical.problem import EllipticalProblem, is_unregularized_full_fit
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.solver import estimate_work, solve_full_scatter
lazy from probreg.linear.elliptical.panel.api import fit_panel


class ScatterOptions(NamedTuple):
    """The options that select the panel solver if any is not at its default."""

    shrinkage: FloatOrAuto
    structure: Structure
    n_factors: int | None
    missing: MissingPolicy


def fit_weighted_problem(problem: EllipticalProblem, options: ScatterOptions) -> EllipticalFit:
    """Fit one model under any type of weights."""
    if problem.weight_type != "precision" or problem.weights is None:
        return _fit_problem(problem, options)
    weights, mean_weight = problem.weights, problem.weight_sum / problem.n_obs
    missing_counts = 0 if options.missing == "raise" else np.isnan(problem.outputs).sum(axis=1)
    observed_counts = problem.outputs.shape[1] - missing_counts
    log_weights = np.log(np.where(weights > 0, weights / mean_weight, 1))
    log_jacobian = float(np.sum(log_weights * observed_counts)) / 2
    if problem.df == math.inf and is_unregularized_full_fit(*options):
        return convert_weighted_fit(_fit_problem(problem, options), log_jacobian)
    require_finite(problem.features, "X", weights, problem.feature_names)
    fit = _fit_problem(scale_rows(problem, mean_weight), options)
    return restore_fit(fit, problem, mean_weight, float(np.sum(weights * (observed_counts > 0))), log_jacobian)


def _fit_problem(problem: EllipticalProblem, options: ScatterOptions) -> EllipticalFit:
    if not is_unregularized_full_fit(*options):
        return fit_panel(problem, **options._asdict())
    with create_thread_team(problem.n_threads, estimate_work(problem)) as team:
        return solve_full_scatter(problem, team)
