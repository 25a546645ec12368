"""Fit a GLM to a small design with cached options. Validating them anew would take as long as the solver does."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from probreg._core.glm.linear_predictors import CONVERGED, solve_predictors
from probreg._core.glm.row_source import RowSource
from probreg._core.runtime.blocks import ELEMENT_TYPES
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design
from probreg._data.observations import ObservationData
from probreg._linalg.information import Information
from probreg._results.construction import create_result
from probreg.families import get_family
from probreg.families.class_totals import build_label_sample
from probreg.families.null_shrinkage import may_overfit_labels
from probreg.linear.glm.fit_warnings import emit_fit_warnings
from probreg.linear.glm.label_sample import add_label_sample, may_shrink_labels
from probreg.linear.glm.problem import GLMProblem, describe_statistics, make_problem
from probreg.linear.glm.result import GLMFit
from probreg.linear.glm.separation import add_finite_estimates

# Within these limits a fit is below `MIN_THREADED_WORK`, and so runs on one thread.
_MAX_ROWS, _MAX_COLUMNS, _MAX_ELEMENTS = 1000, 30, 8000
_OPTION_NAMES = ("family", "link", "dispersion", "power", "weight_type", "parameter_uncertainty", "tol", "max_iter")


class _Plan(NamedTuple):
    problem: GLMProblem  # of one synthetic row
    solver_options: dict[str, Any]
    fields: dict[str, object]  # those of the result that do not depend on the rows
    is_shape_fixed: bool
    may_shrink: bool


@functools.lru_cache(maxsize=64, typed=True)
def _create_plan(*options: Any) -> _Plan | None:
    arguments = dict(zip(_OPTION_NAMES, options, strict=True))
    if get_family(arguments["family"]).is_categorical:
        return None
    problem = make_problem(None, np.ones(1), **arguments)
    fields = problem.describe_options() | {"intercept_separated": False}
    return _Plan(
        problem, problem.create_solver_options(), fields, not problem.family.estimate, may_shrink_labels(problem)
    )


def fit_small_design(X: object, y: np.ndarray, options: tuple[object, ...]) -> GLMFit | None:
    """Return the unpenalized fit with an intercept, or None if it needs the general path.

    `options` has the values of `_OPTION_NAMES`.
    """
    if not isinstance(X, (np.ndarray, Design)) or len(X.shape) != 2 or y.dtype not in ELEMENT_TYPES:
        return None
    row_count, column_count = X.shape
    is_small = column_count < row_count <= _MAX_ROWS and column_count <= _MAX_COLUMNS
    if not is_small or y.shape != (row_count,):
        return None
    design = X if isinstance(X, Design) else Design([X]) if X.dtype in ELEMENT_TYPES else None
    if design is None or design.has_terms or design.cells > _MAX_ELEMENTS:
        return None
    try:
        plan = _create_plan(*options)
    except TypeError:  # an option is not hashable
        return None
    if plan is None:
        return None
    problem, solver_options, fixed_fields, is_shape_fixed, may_shrink = plan
    family, team = problem.family, ThreadTeam(1)
    kernel = family.kernel()
    source = RowSource(kernel, [design], y)
    solutions = solve_predictors(team, source, kernel, **solver_options)
    statistics, flags = solutions.get_statistics(), solutions.flags
    if statistics.status != CONVERGED or solutions.lower is None:
        return None
    if any(flags.tobytes()) or not statistics.outcome_sum:
        problem = dataclasses.replace(problem, design=design, observations=ObservationData(y=y))
        fit = add_finite_estimates(problem.build_result(solutions), problem, team, source)
        return emit_fit_warnings(add_label_sample(fit, problem, team))
    parameters, no_flags = solutions.coef[0], flags.view(bool)[0]
    fields = fixed_fields | describe_statistics(statistics, family)
    if not is_shape_fixed:
        fields["family"] = family.fitted(statistics.dispersion, statistics.power)
    scale = solutions.scale[0] / math.sqrt(row_count)
    fields.update(
        coef=parameters[1:],
        intercept=parameters.item(0),
        feature_names=design.names,
        n_obs=statistics.weight_sum,
        information=Information(solutions.lower[0], scale, no_flags, solutions.centre[0, 1:], True),
        aliased=np.zeros(column_count, bool),
        separated=np.zeros(column_count, bool),
    )
    if may_shrink and may_overfit_labels(column_count + 1, row_count, statistics.null_deviance / row_count, 2):
        predictors = design.to_dense() @ parameters[1:, None] + parameters[0]
        fields["label_sample"] = build_label_sample(y == 0, predictors, None, None)
    return create_result(GLMFit, fields)
