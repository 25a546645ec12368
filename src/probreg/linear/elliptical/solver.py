"""Run a normal or t fit with a full scatter, and turn the solver's status into a result, a warning or an error."""

import math

import numpy as np

from probreg._core.elliptical import solver_calls as calls
from probreg._core.elliptical.chunk_pass import ChunkedRows
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._linalg.information import Information
from probreg._linalg.scatter import FullScatter
from probreg._runtime.threads import run_interruptible_call
from probreg._validation import (
    as_contiguous,
    check_matrix_order,
    describe_collinear,
    describe_columns,
    describe_nonconvergence,
    require_finite,
)
from probreg.errors import (
    ConvergenceWarning,
    FitWarning,
    RankWarning,
    SingularScatterError,
    SingularScatterWarning,
    UnboundedLikelihoodError,
    emit_warning,
)
from probreg.linear.elliptical.degeneracy import describe_degeneracy_cause, has_degenerate_scale
from probreg.linear.elliptical.problem import EllipticalProblem
from probreg.linear.elliptical.result import EllipticalFit

MAX_ITER = 500
# A fit that takes this many iterations may be degenerating slowly.
SLOW_ITER_COUNT = 30
# The approximate cost of a t fit in passes, and of reading one element in operations.
_T_PASSES = 15
_ELEMENT_WORK = 16


def estimate_work(problem: EllipticalProblem) -> float:
    """Estimate the floating-point operations of a fit."""
    column_count = problem.features.shape[1] + problem.outputs.shape[1]
    return estimate_shape_work(len(problem.outputs), column_count, is_normal=problem.df == math.inf)


def estimate_shape_work(row_count: int, column_count: int, *, is_normal: bool) -> float:
    """Estimate the floating-point operations of a fit whose features and outputs number `column_count`."""
    work = (row_count + column_count) * column_count * (column_count + _ELEMENT_WORK)
    return work if is_normal else _T_PASSES * work


def solve_full_scatter(problem: EllipticalProblem, team: ThreadTeam) -> EllipticalFit:
    """Return the maximum-likelihood fit with a full scatter."""
    return finalize_fit(problem, run_solver(problem, team))


def build_solver_options(problem: EllipticalProblem) -> calls.SolverOptions:
    adjusts_df, concentration = problem.df is None and problem.df_method == "auto", 0.0
    if adjusts_df and problem.weight_type == "relative" and problem.weights is not None:
        concentration = 1 - problem.n_obs / (problem.row_count or np.count_nonzero(problem.weights))
    return calls.SolverOptions(
        fit_intercept=problem.fit_intercept,
        alpha=problem.alpha,
        df=problem.df,
        tol=problem.tol,
        max_iter=problem.max_iter or MAX_ITER,
        adjusts_df=adjusts_df,
        observation_count=problem.n_obs,
        concentration=concentration,
        has_relative_weights=problem.weight_type != "frequency",
    )


def run_solver(
    problem: EllipticalProblem,
    team: ThreadTeam,
    chunked_rows: ChunkedRows | None = None,
    rolling_state: calls.RollingState | None = None,
) -> calls.Solution:
    """Run the solver on the problem's arrays, or on `chunked_rows`, of which they are a sample."""
    check_matrix_order(problem.features.shape[1], "features", "Use fewer.")
    check_matrix_order(problem.outputs.shape[1], "outputs", 'Pass structure="factor" or structure="diagonal".')
    data, start = chunked_rows or (problem.features, problem.outputs, problem.weights), _read_start(problem)
    column_count = problem.features.shape[1] + problem.outputs.shape[1]
    return run_interruptible_call(
        lambda: calls.fit_source(team, data, build_solver_options(problem), start, rolling_state), column_count**3, team
    )


def _read_start(problem: EllipticalProblem) -> calls.WarmStart | None:
    """Return the earlier fit as the solver reads it, or None if there is nothing to start from."""
    if (start := problem.start) is None:
        return None
    shape = (problem.outputs.shape[1], problem.features.shape[1])
    if not isinstance(start, EllipticalFit):
        raise ValueError(f"start must be a result of fit_normal or fit_student_t, not {type(start).__name__}.")
    if (len(start.level), len(start.centre)) != shape:
        raise ValueError(
            f"start has {len(start.level)} outputs and {len(start.centre)} features, but the data has {shape[0]} and "
            f"{shape[1]}. Pass a fit to the same columns, or start=None."
        )
    scatter = start.scatter_model
    root = (scatter if isinstance(scatter, FullScatter) else FullScatter(scatter.to_dense())).cholesky
    if not root.diagonal().min() > 0:
        return None
    coef, center, location, root = map(as_contiguous, (start.coef, start.centre, start.level, root))
    return calls.WarmStart(coef=coef, centre=center, level=location, root=root, df=start.df)


def diagnose_solution(problem: EllipticalProblem, solution: calls.Solution) -> list[FitWarning]:
    """Return the warnings for a solution, or raise its error."""
    status = solution.status
    if status == calls.BAD_INPUT:
        raise_invalid_input(problem)
    is_slow = status in (calls.OK, calls.NOT_CONVERGED) and solution.n_iter >= SLOW_ITER_COUNT
    if status == calls.UNBOUNDED or (is_slow and has_degenerate_scale(problem, solution)):
        raise UnboundedLikelihoodError(_describe_degeneracy(problem, solution.df, solution.aliased))
    if status == calls.SINGULAR and problem.df != math.inf:
        raise SingularScatterError(f"No Student t fit exists. {_describe_singular(problem, solution)}")
    warnings: list[FitWarning] = []
    if np.count_nonzero(solution.aliased):
        warnings.append(RankWarning(_describe_aliased(solution.aliased, problem)))
    if status == calls.SINGULAR:
        consequence = "The coefficients are valid, but log_score will raise."
        warnings.append(SingularScatterWarning(f"{_describe_singular(problem, solution)} {consequence}"))
    elif status == calls.NOT_CONVERGED:
        warnings.append(ConvergenceWarning(_describe_nonconvergence(solution.n_iter)))
    return warnings


def finalize_fit(problem: EllipticalProblem, solution: calls.Solution) -> EllipticalFit:
    """Return the result, after emitting the solution's warnings or raising its error."""
    for warning in diagnose_solution(problem, solution):
        emit_warning(str(warning), type(warning))
    scale = solution.information_scale / math.sqrt(problem.n_obs)
    return problem.build_result(
        coef=solution.coef,
        centre=solution.centre,
        level=solution.level,
        scatter_model=FullScatter(solution.scatter, solution.root),
        df=solution.df,
        loglik=solution.loglik,
        n_iter=solution.n_iter,
        converged=solution.status != calls.NOT_CONVERGED,
        information=Information(solution.information, scale, solution.aliased, solution.centre, problem.fit_intercept),
    )


def warn_aliased(aliased: np.ndarray, problem: EllipticalProblem) -> None:
    """Warn about collinear features, given the flags of [intercept, slopes]."""
    if np.count_nonzero(aliased):
        emit_warning(_describe_aliased(aliased, problem), RankWarning)


def warn_not_converged(n_iter: int) -> None:
    emit_warning(_describe_nonconvergence(n_iter), ConvergenceWarning)


def _describe_aliased(aliased: np.ndarray, problem: EllipticalProblem) -> str:
    columns = describe_columns(np.flatnonzero(aliased) - problem.fit_intercept, problem.feature_names)
    return describe_collinear(columns, problem.fit_intercept)


def _describe_nonconvergence(n_iter: int) -> str:
    return describe_nonconvergence(n_iter, "pass shrinkage=")


def raise_invalid_input(problem: EllipticalProblem, *, can_marginalize: bool = True) -> None:
    """Name the value that made a pass's sums NaN or infinite."""
    require_finite(problem.features, "X", problem.weights, problem.feature_names)
    outputs = problem.outputs[:, 0] if problem.is_univariate else problem.outputs
    require_finite(outputs, "y", problem.weights, problem.output_names, allow_nan=can_marginalize)
    hint = 'Fill it in, drop the row, or pass missing="marginalize".'
    require_finite(outputs, "y", problem.weights, problem.output_names, hint=hint)
    raise ValueError("X or y holds values too far apart for float64. Rescale the data, or drop placeholder values.")


def _count_rows(problem: EllipticalProblem) -> int:
    return len(problem.outputs) if problem.weights is None else int(np.count_nonzero(problem.weights))


def _describe_singular(problem: EllipticalProblem, solution: calls.Solution) -> str:
    rows, rank, outputs = _count_rows(problem), np.count_nonzero(~solution.aliased), len(solution.level)
    if rows < rank + outputs and not problem.alpha:
        return (
            f"The residual covariance is singular: {rows} rows (n_samples={rows}) are too few for {outputs} outputs "
            f"with {rank} coefficients each, which need {rank + outputs}. Add rows, or pass shrinkage= or structure=."
        )
    columns = describe_columns(np.flatnonzero(solution.root.diagonal() == 0), problem.output_names)
    return (
        f"The residual covariance is singular: the features and earlier outputs determine output {columns} exactly. "
        "Drop constant or repeated outputs, or pass shrinkage=."
    )


def _describe_degeneracy(problem: EllipticalProblem, df: float, aliased: np.ndarray) -> str:
    """Return the message for a scatter that tends to a singular matrix, with its likely cause."""
    cause = describe_degeneracy_cause(problem, df, int(np.count_nonzero(~aliased)))
    df_hint = "a fixed, larger df" if problem.df is None else "a larger df"
    return (
        f"The Student t likelihood is unbounded at df={df:.3g}, and the scatter degenerates: {cause} "
        f'Pass shrinkage= (such as "auto") or {df_hint}.'
    )
