"""Normal and t fits with shrinkage, a diagonal or factor scatter, or missing outputs, in any combination."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._linalg.scatter import DiagonalScatter, FactorScatter, FullScatter, Scatter
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._typing import FloatOrAuto
from probreg._validation import as_count, as_number, check_matrix_order, require_finite
from probreg._validation.weight_types import count_observations, require_observations
from probreg.errors import SingularScatterError, SingularScatterWarning, emit_warning
from probreg.linear.elliptical.panel.complete_block import CompleteBlock, impute_missing_values, list_complete_blocks
from probreg.linear.elliptical.panel.df_estimation import compute_model_size, fit_with_df_grid
from probreg.linear.elliptical.panel.diagonal import DiagonalEstimator
from probreg.linear.elliptical.panel.held_out import ShrinkageChoice
from probreg.linear.elliptical.panel.regression import build_incomplete_systems
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, WeightedProblem
from probreg.linear.elliptical.panel.solver import PanelOptions, PanelResult, select_panel_shrinkage, solve_panel
from probreg.linear.elliptical.panel.workspace import PanelWorkspace
from probreg.linear.elliptical.problem import EllipticalProblem
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.solver import raise_invalid_input, solve_full_scatter, warn_aliased, warn_not_converged
lazy from probreg.linear.elliptical.panel.chunked.student_t import solve_chunked_student_t

# Residuals below this fraction of the fitted values are rounding error.
_EXACT_FIT_TOLERANCE = 3e-14
_MIN_BLOCK_ROWS_PER_COEF = 5
# Imputation errors act as shrinkage of about their fraction, which would hide a smaller optimum.
_MIN_SHRINKAGE_PER_IMPUTED_FRACTION = 5
# Shrinkage limits the overfit of a shorter history.
_MIN_HISTORY_FRACTION = 0.2


class _LeastSquaresFit(NamedTuple):
    workspace: PanelWorkspace
    estimate: Estimate
    is_exact: np.ndarray  # the outputs that the features determine


def fit_panel(
    problem: EllipticalProblem, *, shrinkage: FloatOrAuto, structure: str, n_factors: int | None, missing: str
) -> EllipticalFit:
    row_count, output_count = problem.outputs.shape
    options = _parse_options(shrinkage, structure, n_factors, output_count)
    column_count = problem.features.shape[1] + 1
    check_matrix_order(column_count, "features", "Use fewer features.")
    check_matrix_order(column_count + (options.n_factors or 0), "features and factors", "Lower n_factors.")
    if structure == "full":
        check_matrix_order(output_count, "outputs", 'Pass structure="factor" or structure="diagonal".')
    work = (
        20 * row_count * (output_count + column_count) * (column_count + (output_count if structure == "full" else 20))
    )
    with create_thread_team(problem.n_threads, work) as thread_team:
        problem, observed = _find_missing_values(problem) if missing == "marginalize" else (problem, None)
        if observed is None and options.shrinkage == 0 and structure == "full":
            return solve_full_scatter(problem, thread_team)
        return _fit_structured(problem, thread_team, observed, options)


def _parse_options(shrinkage: FloatOrAuto, structure: str, n_factors: int | None, output_count: int) -> PanelOptions:
    if isinstance(shrinkage, str) and shrinkage != "auto":
        raise ValueError(f'shrinkage must be a number from 0 to 1, or "auto", not {shrinkage!r}.')
    intensity = None if isinstance(shrinkage, str) else as_number("shrinkage", shrinkage, 0, 1, closed="both")
    if n_factors is not None:
        n_factors = as_count("n_factors", n_factors, int(structure == "factor"))
        if n_factors and (structure == "diagonal" or (structure == "full" and intensity == 0)):
            raise ValueError(
                f'n_factors={n_factors} would have no effect. Pass structure="factor" with it, or shrinkage= to '
                "shrink a full scatter toward that many factors."
            )
        if n_factors >= output_count:
            raise ValueError(f"n_factors must be less than the number of outputs, {output_count}, not {n_factors}.")
    return PanelOptions(intensity, structure, n_factors)


def _find_missing_values(problem: EllipticalProblem) -> tuple[EllipticalProblem, np.ndarray | None]:
    """Return the problem with weight 0 for all-NaN rows, and the mask of observed values or None if all are."""
    observed = problem.outputs == problem.outputs
    has_weight = np.ones(len(observed), bool) if problem.weights is None else problem.weights > 0
    is_used = has_weight & observed.any(axis=1)
    if not is_used.any():
        raise ValueError("y is NaN in every row with sample_weight > 0. There is nothing to fit.")
    if not np.array_equal(is_used, has_weight):
        weights = is_used * (1.0 if problem.weights is None else problem.weights)
        n_obs = count_observations(weights, len(is_used), problem.weight_type)
        problem = dataclasses.replace(problem, weights=weights, n_obs=n_obs)
    return problem, None if observed.all(axis=1)[is_used].all() else observed


def _fit_structured(
    problem: EllipticalProblem, thread_team: ThreadTeam, observed: np.ndarray | None, options: PanelOptions
) -> EllipticalFit:
    output_count = problem.outputs.shape[1]
    matrix_order = problem.features.shape[1] + (output_count if options.structure == "full" else options.n_factors or 0)
    work = matrix_order**3

    def solve_least_squares(variant: EllipticalProblem) -> _LeastSquaresFit:
        return run_interruptible_call(
            lambda: _fit_least_squares(variant, thread_team, observed, np.arange(output_count)), work, thread_team
        )

    least_squares = solve_least_squares(problem)
    workspace = least_squares.workspace
    if options.shrinkage is None or (options.shrinkage and problem.df is None):
        required_count = workspace.coef_count * (problem.alpha == 0) + 1
        has_frequency_weights = problem.weights is not None and problem.weight_type == "frequency"
        require_observations(problem.n_obs, required_count, "holding some out", has_frequency_weights)
    warn_aliased(workspace.information.aliased, problem)

    def fit_variant(variant: EllipticalProblem) -> EllipticalFit:
        # A fit overwrites its workspace, so only the first can reuse `least_squares`.
        start = least_squares if variant is problem else solve_least_squares(variant)
        return _fit_from_least_squares(problem, start, observed, options, work)

    if problem.df is None and options.shrinkage == 0 and problem.alpha == 0:
        factor_count = {"full": None, "diagonal": 0, "factor": options.n_factors or 1}[options.structure]
        model_size = compute_model_size(workspace, factor_count)
        fit = fit_with_df_grid(problem, len(workspace.row_indices), model_size, fit_variant)
    else:
        fit = fit_variant(problem)
    if not fit.converged:
        warn_not_converged(fit.n_iter)
    return fit


def _fit_from_least_squares(
    problem: EllipticalProblem,
    least_squares: _LeastSquaresFit,
    observed: np.ndarray | None,
    options: PanelOptions,
    work: float,
) -> EllipticalFit:
    """Fit the workspace's problem, which may fix the df, and report the result as that of `problem`."""
    workspace, estimate, is_exact = least_squares
    output_count, intercept, thread_team = workspace.output_count, int(problem.fit_intercept), workspace.thread_team
    coef = np.empty((output_count, workspace.coef_count))
    coef[workspace.column_indices] = estimate.coef
    result = PanelResult(
        coef=coef[:0],
        scatter=DiagonalScatter(np.empty(0)),
        df=math.inf,
        mean_log_density=math.inf,
        n_iter=1,
        converged=True,
        shrinkage=options.shrinkage or 0.0,
    )
    varying_outputs = np.sort(workspace.column_indices[~is_exact])
    if is_exact.any():
        _report_exact_outputs(workspace, is_exact)
        if (
            observed is not None
            and len(varying_outputs)
            and not observed[np.ix_(workspace.row_indices, varying_outputs)].any(axis=1).all()
        ):
            raise SingularScatterError(
                f"Some rows observe only {workspace.describe_outputs(is_exact)}. Leave such outputs out."
            )
        if len(varying_outputs):
            workspace, estimate, _ = run_interruptible_call(
                lambda: _fit_least_squares(problem, thread_team, observed, varying_outputs), work, thread_team
            )
    if problem.row_passes is not None and problem.df != math.inf:
        result = solve_chunked_student_t(workspace, estimate, options.shrinkage)
        coef = result.coef
    elif len(varying_outputs):
        result = run_interruptible_call(
            lambda: solve_panel(workspace, estimate, options, _select_on_complete_block(workspace, observed, options)),
            work,
            thread_team,
        )
        coef[varying_outputs] = result.coef
    coef = coef @ workspace.whitening_matrix.T
    target_variances = None
    if result.target_variances is not None:
        target_variances = np.zeros(output_count)
        target_variances[varying_outputs] = result.target_variances
    return problem.build_result(
        coef=np.ascontiguousarray(coef[:, intercept:]),
        centre=workspace.centre,
        level=coef[:, 0].copy() if intercept else np.zeros(output_count),
        scatter_model=_embed_scatter(result.scatter, varying_outputs, output_count),
        df=result.df,
        loglik=math.inf if is_exact.any() else result.mean_log_density * problem.weight_sum,
        n_iter=result.n_iter,
        converged=result.converged,
        # With missing values, the information matrix differs between outputs.
        information=workspace.information if observed is None else None,
        shrinkage=result.shrinkage,
        shrinkage_estimated=options.shrinkage is None,
        observed_fractions=None if observed is None else _compute_observed_fractions(observed, problem.weights),
        design_information=None if observed is None else workspace.information,
        target_variances=target_variances,
        minimum_variance=result.minimum_variance,
    )


def _select_on_complete_block(
    workspace: PanelWorkspace, observed: np.ndarray | None, options: PanelOptions
) -> ShrinkageChoice | None:
    """Return the choice for an incomplete panel, from a block that has closed-form leave-one-out distances."""
    problem = workspace.problem
    holds_out_rows = options.shrinkage is None or (options.shrinkage and problem.df is None)
    if observed is None or not holds_out_rows or options.structure != "full" or options.n_factors:
        return None
    for block in list_complete_blocks(observed, problem.weights, workspace.column_indices):
        choice = _select_on_block(workspace, observed, options, block)
        if choice is not None and choice.shrinkage >= _MIN_SHRINKAGE_PER_IMPUTED_FRACTION * block.missing_fraction:
            return choice
    return None


def _select_on_block(
    workspace: PanelWorkspace, observed: np.ndarray, options: PanelOptions, block: CompleteBlock
) -> ShrinkageChoice | None:
    problem, thread_team = workspace.problem, workspace.thread_team
    n_obs = count_observations(block.weights, len(observed), problem.weight_type)
    if n_obs < _MIN_BLOCK_ROWS_PER_COEF * (workspace.coef_count + 1):
        return None
    block_problem = dataclasses.replace(problem, weights=block.weights, n_obs=n_obs)
    if block.missing_fraction:
        block_problem.outputs = impute_missing_values(
            PanelWorkspace(block_problem, thread_team, observed, block.columns)
        )
    block_workspace, estimate, is_exact = _fit_least_squares(block_problem, thread_team, None, block.columns)
    if is_exact.any():
        return None
    # The penalty equals the same number of pseudo-observations in the block as in the panel.
    size_ratio = problem.n_obs / n_obs
    block_options = options._replace(
        shrinkage=options.shrinkage and _rescale_odds(options.shrinkage, size_ratio), is_block=True
    )
    shrinkage, shape = select_panel_shrinkage(block_workspace, estimate, block_options)
    # A held-out scale exceeds 1 by the overfit, which is larger for an output with fewer rows.
    fractions = _compute_observed_fractions(observed, problem.weights)[workspace.column_indices]
    overfit_ratio = np.mean(1 / np.maximum(fractions * size_ratio, _MIN_HISTORY_FRACTION))
    shape = shape._replace(scale=shape.scale + max(shape.scale - 1, 0) * float(overfit_ratio - 1))
    return ShrinkageChoice(options.shrinkage or _rescale_odds(shrinkage, 1 / size_ratio), shape)


def _rescale_odds(probability: float, factor: float) -> float:
    return probability * factor / (probability * factor + 1 - probability)


def _compute_observed_fractions(observed: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return the fraction of the weight that observes each output, without a float copy of the mask."""
    return observed.mean(axis=0) if weights is None else np.einsum("i,ij->j", weights, observed) / weights.sum()


def _fit_least_squares(
    problem: EllipticalProblem, thread_team: ThreadTeam, observed: np.ndarray | None, columns: np.ndarray
) -> _LeastSquaresFit:
    workspace = PanelWorkspace(problem, thread_team, observed, columns)
    subproblem = WeightedProblem(workspace.probabilities, workspace.probabilities)
    _check_identifiability(workspace, subproblem)
    with np.errstate(all="ignore"):
        estimate = DiagonalEstimator(workspace).update_estimate(subproblem, None)
    if not (is_finite := np.isfinite(estimate.scatter_parameters[0])).all():
        if observed is None:
            raise_invalid_input(problem)
        require_finite(problem.outputs, "y", problem.weights, problem.output_names, allow_nan=True)
        raise ValueError(f"The squares of {workspace.describe_outputs(~is_finite)} overflow. Rescale y.")
    is_exact = estimate.scatter_parameters[0] <= np.square(_EXACT_FIT_TOLERANCE * estimate.coef).sum(axis=1)
    return _LeastSquaresFit(workspace, estimate, is_exact)


def _check_identifiability(workspace: PanelWorkspace, subproblem: WeightedProblem) -> None:
    """Raise unless each output's observed rows determine its coefficients and leave a residual."""
    problem = workspace.problem
    required_count = workspace.coef_count if problem.alpha == 0 else int(problem.fit_intercept)
    if workspace.observed is None:
        if len(workspace.row_indices) <= required_count:
            raise ValueError(
                f"{len(workspace.row_indices)} sample(s) with weight are too few to fit "
                f"{len(workspace.whitening_matrix)} coefficients and a variance. "
                "Add rows, drop features, or pass alpha=."
            )
        return
    if (is_short := workspace.observation_counts <= required_count).any():
        raise ValueError(
            f"Too few rows observe {workspace.describe_outputs(is_short)}: as few as "
            f"{workspace.observation_counts.min()}, where the coefficients and a variance need {required_count + 1}. "
            "Leave such outputs out, as fit_rolling does with min_history=."
        )
    for outputs, systems in (
        build_incomplete_systems(workspace, [workspace.design], subproblem) if workspace.coef_count else ()
    ):
        # In a monotone pattern, every output has all the rows of the last output.
        if not workspace.has_interior_missing and not _is_singular(systems[-1] + workspace.ridge):
            return
        if len(singular_outputs := np.flatnonzero(_is_singular(systems + workspace.ridge))):
            names = workspace.describe_outputs(outputs.start + singular_outputs)
            raise ValueError(
                f"The features are collinear on the rows that observe {names}, "
                "so its coefficients are not determined. Drop the feature that is constant there, or pass alpha=."
            )


def _is_singular(systems: np.ndarray) -> np.ndarray:
    values = np.linalg.eigvalsh(systems)
    return values[..., 0] <= 1e-13 * values[..., -1]


def _report_exact_outputs(workspace: PanelWorkspace, is_exact: np.ndarray) -> None:
    cause = f"The scatter is singular: {workspace.describe_outputs(is_exact)} has a residual variance of 0."
    if workspace.problem.df != math.inf:
        raise SingularScatterError(f"{cause} No t fit exists. Leave out such constant or exactly fitted outputs.")
    emit_warning(
        f"{cause} The coefficients are valid, but log_score raises. Leave such outputs out.", SingularScatterWarning
    )


def _embed_scatter(scatter: Scatter, columns: np.ndarray, output_count: int) -> Scatter:
    """Return the scatter of all outputs, in which those that are not among `columns` are constant."""
    if len(columns) == output_count:
        return scatter

    def pad_rows(values: np.ndarray) -> np.ndarray:
        result = np.zeros((output_count, *values.shape[1:]))
        result[columns] = values
        return result

    if isinstance(scatter, FactorScatter):
        return FactorScatter(pad_rows(scatter.loadings), pad_rows(scatter.variances))
    if isinstance(scatter, DiagonalScatter):
        return DiagonalScatter(pad_rows(scatter.variances))
    return FullScatter(pad_rows(pad_rows(scatter.to_dense()).T))
