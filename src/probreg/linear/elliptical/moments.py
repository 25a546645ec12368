"""The sufficient statistics of a normal regression, in a form that merges exactly."""

import math
from dataclasses import dataclass, replace

import numpy as np

from probreg._core.elliptical.solver_calls import BAD_INPUT
from probreg._core.linalg.factorization import factorize
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.dask.sample import WeightTotals, resolve_summarized_weights
from probreg._linalg.weighted_leverage import merge_histograms
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._validation.weight_types import ResolvedWeightType
from probreg.linear.elliptical.precision import convert_weighted_fit
from probreg.linear.elliptical.problem import EllipticalProblem
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.solver import estimate_work, raise_invalid_input, run_solver, solve_full_scatter


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The weighted mean and covariance of the columns [X, y], with the accuracy of a QR factor.

    Attributes
    ----------
    weight_sum, effective_size : float
    origin, offset : ndarray of shape (columns,)
        The mean is their sum, which is not formed because it would round.
    root : ndarray of shape (columns, columns)
        Lower triangular. `root @ root.T` is the covariance, divided by the weights' sum.
    has_integer_weights : bool
    row_count, log_weight_sum : float
        The number of rows with positive weight and the sum of their weights' logarithms, for precision weights.
    weight_histogram : ndarray of shape (2, nodes), or None
        Representative weights and their row counts, or None if they are unknown.
    """

    weight_sum: float
    effective_size: float
    origin: np.ndarray
    offset: np.ndarray
    root: np.ndarray
    has_integer_weights: bool = True
    row_count: float = 0.0
    log_weight_sum: float = 0.0
    weight_histogram: np.ndarray | None = None

    @classmethod
    def from_problem(cls, problem: EllipticalProblem, team: ThreadTeam) -> Moments:
        """Return the moments of a problem's rows, however few they are."""
        solution = run_solver(replace(problem, fit_intercept=True, alpha=0.0, df=math.inf, start=None), team)
        if solution.status == BAD_INPUT:
            raise_invalid_input(problem)
        design = solution.information / solution.information_scale[:, None]
        design[solution.aliased, solution.aliased] = 0
        fitted = np.vstack([design[1:], solution.coef @ design[1:]])
        residual = np.vstack([np.zeros((len(design) - 1, len(solution.root))), solution.root])
        totals = WeightTotals.of(len(problem.outputs), problem.weights, problem.weight_type == "precision")
        return cls(
            totals.total,
            totals.effective_size,
            np.concatenate([solution.centre, solution.level]),
            fitted[:, 0].copy(),
            np.hstack([fitted[:, 1:], residual]),
            totals.has_integer_values,
            totals.positive_count,
            totals.log_sum,
            totals.histogram,
        )

    def merge(self, other: Moments) -> Moments:
        """Return the moments of both sets of rows."""
        if len(other.origin) != len(self.origin):
            raise ValueError(f"The new rows have {len(other.origin)} columns, and the earlier ones {len(self.origin)}.")
        if other.weight_sum > self.weight_sum:
            return other.merge(self)
        total = self.weight_sum + other.weight_sum
        self_fraction, other_fraction = self.weight_sum / total, other.weight_sum / total
        difference = (other.origin - self.origin) + (other.offset - self.offset)
        rows = np.vstack(
            [
                math.sqrt(self_fraction) * self.root.T,
                math.sqrt(other_fraction) * other.root.T,
                math.sqrt(self_fraction * other_fraction) * difference,
            ]
        )
        with create_thread_team(1, 4 * len(difference) ** 3):
            root = np.transpose(run_interruptible_call(lambda: np.linalg.qr(rows, mode="r"), 4 * len(difference) ** 3))
        size = 1 / (self_fraction**2 / self.effective_size + other_fraction**2 / other.effective_size)
        histogram = None
        if self.weight_histogram is not None and other.weight_histogram is not None:
            histogram = merge_histograms([self.weight_histogram, other.weight_histogram])
        return Moments(
            total,
            size,
            self.origin,
            self.offset + other_fraction * difference,
            root,
            self.has_integer_weights and other.has_integer_weights,
            self.row_count + other.row_count,
            self.log_weight_sum + other.log_weight_sum,
            histogram,
        )

    def resolve_weight_type(self, weight_type: str) -> ResolvedWeightType:
        """Return the weight type that one array of all the rows' weights would resolve to."""
        return resolve_summarized_weights(weight_type, self.has_integer_weights)

    def sum_normalized_log_weights(self) -> float:
        """Return the sum of the logarithms of the positive weights over their mean."""
        return self.log_weight_sum - self.row_count * math.log(self.weight_sum / self.row_count)

    def __repr__(self) -> str:
        return f"Moments(columns={len(self.origin)}, weight_sum={self.weight_sum:g})"


def build_pseudo_observations(
    moments: Moments, problem: EllipticalProblem, is_centered: bool = True
) -> tuple[EllipticalProblem, np.ndarray]:
    """Return the problem with a few rows that have the moments, and the origin that was subtracted from them."""
    features, columns = problem.features.shape[1], len(moments.origin)
    # Rows on either side of the mean along each column of the root have the same moments.
    rows = math.sqrt(columns) * np.vstack([moments.root.T, -moments.root.T]) + moments.offset
    origin = moments.origin if problem.fit_intercept and is_centered else np.zeros(columns)
    rows += moments.origin - origin
    counts = {"frequency": moments.weight_sum, "relative": moments.effective_size, "precision": moments.row_count}
    pseudo_problem = replace(
        problem,
        features=rows[:, :features],
        outputs=rows[:, features:],
        weights=np.full(len(rows), moments.weight_sum / len(rows)),
        n_obs=counts[problem.weight_type],
        row_count=moments.row_count or None,
        weight_histogram=moments.weight_histogram,
        df=math.inf,
    )
    return pseudo_problem, origin


def fit_moments(moments: Moments, problem: EllipticalProblem) -> EllipticalFit:
    """Return the normal fit to the rows that have the moments. `problem` gives the options and names, not the rows."""
    features = problem.features.shape[1]
    pseudo_problem, origin = run_interruptible_call(
        lambda: build_pseudo_observations(moments, problem), len(moments.origin) ** 3
    )
    with create_thread_team(problem.n_threads, estimate_work(pseudo_problem)) as team:
        if problem.fit_intercept and not problem.alpha:
            # A feature's rounding error depends on the origin, which the pseudo-observations do not include.
            root, offset = moments.root[:features, :features], np.abs(origin[:features])
            aliased = run_interruptible_call(lambda: factorize(team, root, True, offset), features**3, team)[2]
            pseudo_problem.features[:, aliased] = 0
        fit = solve_full_scatter(pseudo_problem, team)
    centre, level = origin[:features], origin[features:] + fit.level - np.vecdot(np.atleast_2d(fit.coef), fit.centre)
    fit = _shift_fit(fit, pseudo_problem, centre, level)
    if problem.weight_type != "precision":
        return fit
    return convert_weighted_fit(fit, len(level) * moments.sum_normalized_log_weights() / 2)


def _shift_fit(fit: EllipticalFit, problem: EllipticalProblem, centre: np.ndarray, level: np.ndarray) -> EllipticalFit:
    """Return a fit to rows from which `centre` had been subtracted, as a fit to the rows themselves."""
    information = fit.information
    assert information is not None
    lower = information.lower.copy()
    if problem.fit_intercept:
        lower[1:, 0] += fit.centre * information.scale[1:] * (lower[0, 0] / information.scale[0])
    information = replace(information, lower=lower, centre=centre)
    return problem.build_result(
        coef=np.atleast_2d(fit.coef),
        centre=centre,
        level=level,
        scatter_model=fit.scatter_model,
        df=math.inf,
        loglik=fit.loglik,
        n_iter=1,
        converged=True,
        information=information,
    )
