"""The warnings of a distributional regression."""

import numpy as np

from probreg._core.glm.linear_predictors import ALIASED
from probreg._typing import BoolArray
from probreg._validation import (
    describe_collinear,
    describe_columns,
    describe_nonconvergence,
)
from probreg.errors import (
    ConvergenceWarning,
    RankWarning,
    SeparationWarning,
    SingularScatterWarning,
    emit_warning,
)
from probreg.linear.distributional.limits import describe_limits
from probreg.linear.distributional.problem import DistributionalProblem
from probreg.linear.distributional.result import (
    DistributionalFit,
)
from probreg.linear.distributional.solver import SolverResult


def _describe_coefficients(mask: BoolArray, problem: DistributionalProblem) -> str:
    """Return text such as "column 'age' of scale"."""
    descriptions = []
    parts = np.split(mask, problem.bounds[1:-1])
    for name, design, part in zip(problem.data.family.parameter_names, problem.designs, parts, strict=True):
        if part.any():
            terms = ["the intercept"] if part[0] else []
            if part[1:].any():
                terms.append(describe_columns(np.flatnonzero(part[1:]), design.names))
            descriptions.append(f"{' and '.join(terms)} of {name}")
    return " and ".join(descriptions) or "the scale"


def emit_fit_warnings(result: SolverResult, fit: DistributionalFit) -> None:
    problem = result.problem
    if result.solutions is None:
        emit_warning(
            "The features fit y exactly, so there is no spread to model. Add rows, or drop features. `predict` is "
            "valid, and `predict_dist` raises.",
            SingularScatterWarning,
        )
        return
    if np.count_nonzero(aliased := result.solutions.flags[0] & ALIASED):
        emit_warning(describe_collinear(_describe_coefficients(aliased != 0, problem), intercept=True), RankWarning)
    if np.count_nonzero(fit.separated):
        example = "only zeros or only censored rows"
        if problem.data.bounds is not None and problem.data.bounds.shape[1] > 2:
            example += ", or truncation leaves only a tail"
        emit_warning(
            f"The coefficients of {_describe_coefficients(fit.separated, problem)} are infinite, as when a level has "
            f"{example}. The result is the limiting fit. Merge such levels, or pass alpha=.",
            SeparationWarning,
        )
    if result.prior is not None and result.diverging is not None:
        emit_warning(
            f"The likelihood has no maximum in {_describe_coefficients(result.diverging, problem)}: some rows are "
            "fitted exactly, as a level with one row is, or have reached a boundary such as the normal or Poisson "
            "limit. A weak prior keeps those coefficients finite. Merge rare levels, give that parameter fewer "
            "features, or pass alpha=.",
            SeparationWarning,
        )
    if result.fallback_df is not None:
        emit_warning(
            "The likelihood is unbounded as df tends to 0, because there are few rows for each coefficient or many "
            f"tied outcomes. The result fixes df at {result.fallback_df:g}. Pass df= to choose another value.",
            SeparationWarning,
        )
    for message in describe_limits(problem, result.coef, fit.information, fit.separated):
        emit_warning(message, SeparationWarning)
    if not fit.converged:
        emit_warning(describe_nonconvergence(fit.n_iter, "pass alpha="), ConvergenceWarning)
