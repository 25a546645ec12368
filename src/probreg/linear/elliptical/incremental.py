"""Add rows to a normal regression, with the result that one fit on all the rows gives."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probreg._linalg.scatter import FullScatter
from probreg._runtime.threads import create_thread_team
from probreg.linear.elliptical.moments import Moments, fit_moments
from probreg.linear.elliptical.problem import EllipticalProblem
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.solver import estimate_work


def add_rows(
    previous: Moments | None, problem: EllipticalProblem, weight_type: str = "auto"
) -> tuple[Moments, EllipticalFit]:
    """Return the moments of the earlier rows and the problem's together, and the fit to them."""
    with create_thread_team(problem.n_threads, estimate_work(problem)) as team:
        moments = Moments.from_problem(problem, team)
    moments = moments if previous is None else previous.merge(moments)
    return moments, fit_moments(moments, replace(problem, weight_type=moments.resolve_weight_type(weight_type)))


def recover_moments(fit: EllipticalFit) -> Moments:
    """Return the moments of the rows of an unpenalized least-squares fit, whose parameters determine them."""
    information, scatter = fit.information, fit.scatter_model
    if fit.alpha or fit.shrinkage or information is None or not isinstance(scatter, FullScatter):
        raise ValueError(
            "Rows cannot be added to a penalized or structured fit. Call partial_fit from the first chunk."
        )
    design = information.lower / (information.scale[:, None] * math.sqrt(fit.n_obs))
    design[information.aliased, information.aliased] = 0
    features = design[int(fit.fit_intercept) :]
    fitted = np.vstack([features, np.atleast_2d(fit.coef) @ features])
    row_count, log_weight_sum, mean_weight = fit.row_count or fit.n_obs, 0.0, 1.0
    if fit.weight_type == "precision":
        mean_weight = fit.weight_sum / fit.n_obs
        # The weights' logarithms are the only other term of the log-likelihood.
        constant = fit.n_obs * (scatter.log_det / scatter.size + 1 + math.log(2 * math.pi))
        log_weight_sum = 2 * fit.loglik / scatter.size + constant
    residual = np.vstack([np.zeros((len(features), scatter.size)), scatter.cholesky / math.sqrt(mean_weight)])
    # Without an intercept only the moments about zero matter, so the mean may be taken as zero.
    offset = fitted[:, 0].copy() if fit.fit_intercept else np.zeros(len(fitted))
    root = np.hstack([fitted[:, int(fit.fit_intercept) :], residual])
    origin = np.concatenate([fit.centre, fit.level])
    histogram = fit.weight_histogram
    if histogram is None:
        histogram = np.array([[fit.weight_sum / row_count], [row_count]])
    is_integer = fit.weight_type == "frequency"
    return Moments(fit.weight_sum, fit.n_obs, origin, offset, root, is_integer, row_count, log_weight_sum, histogram)


def insert_zero_features(moments: Moments, old_names: Sequence[str], new_names: Sequence[str]) -> Moments:
    """Return the moments with added features that were 0 so far. `new_names` keeps the order of `old_names`."""
    if len(new_names) == len(old_names):
        return moments
    known = set(old_names)
    is_existing = np.array([name in known for name in new_names] + [True] * (len(moments.origin) - len(old_names)))
    origin, offset, root = (
        np.zeros(len(is_existing)),
        np.zeros(len(is_existing)),
        np.zeros((len(is_existing), len(is_existing))),
    )
    origin[is_existing], offset[is_existing], root[np.ix_(is_existing, is_existing)] = (
        moments.origin,
        moments.offset,
        moments.root,
    )
    return replace(moments, origin=origin, offset=offset, root=root)
