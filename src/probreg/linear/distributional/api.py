"""Distributional regression: every parameter of a family is linear in its own features."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from probreg._core.glm.linear_predictors import CONVERGED, SEPARATED
from probreg._data.checksums import Checksums, merge_checksums, sum_observations
from probreg._data.design import Design
from probreg._data.observations import ObservationData
from probreg._data.penalties import Term, create_elastic_net
from probreg._data.responses import has_free_power
from probreg._results.construction import create_result
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._typing import DataLike, FloatOrAuto, LabelsLike, WeightType
from probreg._validation import (
    as_alpha,
    as_count,
    as_flag,
    as_number,
    check_matrix_order,
    get_column_names,
    has_dask_input,
)
from probreg.families import Family
from probreg.families.distributional import Distributional
from probreg.linear.distributional.calibration import add_calibration
from probreg.linear.distributional.estimates import split_coefficients
from probreg.linear.distributional.fit_warnings import emit_fit_warnings
from probreg.linear.distributional.information import build_information, compute_scale_information_fraction
from probreg.linear.distributional.inputs import ModelOptions, has_df_features
from probreg.linear.distributional.pooling import add_pooling
from probreg.linear.distributional.problem import DistributionalProblem, compute_coefficient_bounds
from probreg.linear.distributional.result import (
    DistributionalFit,
    ParameterFeatures,
    find_parameter_key,
)
from probreg.linear.distributional.solver import SolverResult, fit_power, solve_problem
lazy from probreg._data.dask.chunks import Chunks
lazy from probreg.linear.distributional.additive import solve_additive_problem, solve_effect_problem
lazy from probreg.linear.distributional.chunked import ChunkedProblem, summarize_chunks
lazy from probreg.linear.effects.terms import has_eliminated_terms

__all__ = ["DistributionalFit", "fit_distributional"]

# Below this mean loss every class is predicted with certainty, so the classes are completely separated.
_SEPARATED_LOSS = 1e-9


def fit_distributional(
    X: ParameterFeatures,
    y: LabelsLike,
    *,
    family: str | Family = "normal",
    link: str | None = None,
    df: float | Literal["auto", "varying"] = "auto",
    power: FloatOrAuto = "auto",
    alpha: float | Mapping[str, float] = 0.0,
    l1_ratio: float = 0.0,
    offset: DataLike | None = None,
    exposure: DataLike | None = None,
    trials: DataLike | None = None,
    sample_weight: DataLike | None = None,
    right_censored: DataLike | None = None,
    left_censored: DataLike | None = None,
    y_upper: DataLike | None = None,
    truncated_below: DataLike | None = None,
    truncated_above: DataLike | None = None,
    weight_type: WeightType = "auto",
    parameter_uncertainty: bool = True,
    tol: float = 1e-8,
    max_iter: int = 100,
    n_threads: int | None = None,
) -> DistributionalFit:
    """Fit a distributional regression. The options are `DistributionalRegressor`'s.

    X holds the features of every parameter, or maps parameter names to their features.
    """
    observations = ObservationData(
        y=y,
        sample_weight=sample_weight,
        offset=offset,
        exposure=exposure,
        trials=trials,
        right_censored=right_censored,
        left_censored=left_censored,
        y_upper=y_upper,
        truncated_below=truncated_below,
        truncated_above=truncated_above,
    )
    parameter_uncertainty = as_flag("parameter_uncertainty", parameter_uncertainty)
    options = ModelOptions(family=family, link=link, df=df, power=power, weight_type=weight_type)
    create_problem: Callable[..., DistributionalProblem] = DistributionalProblem
    if has_dask_input(X, *observations.get_arguments().values()):
        chunked = summarize_chunks(Chunks.of(n_threads, X=X, **observations.get_arguments()), options)
        rows, create_problem = chunked.sample, functools.partial(ChunkedProblem, rows=chunked)
        has_df, output_names = chunked.has_df_features, chunked.output_names
    else:
        rows = options.read_rows(X, observations, n_threads)
        has_df, output_names = has_df_features(X), get_column_names(y)
    (designs, data), has_constant_df = rows, options.is_df_free and not has_df
    coefficient_count = sum(design.expanded.shape[1] + 1 for design in designs)
    check_matrix_order(coefficient_count, "coefficients", "Use fewer columns or levels.")
    penalty_terms = _build_penalty_terms(alpha, l1_ratio, data.family, designs)
    tol, max_iter = as_number("tol", tol), min(as_count("max_iter", max_iter), 10**9)

    with create_thread_team(n_threads, rows.estimate_work()) as thread_team:
        problem = create_problem(
            thread_team=thread_team, designs=designs, data=data, penalty_terms=penalty_terms, tol=tol, max_iter=max_iter
        )

        def solve(problem: DistributionalProblem) -> SolverResult:
            result = solve_problem(problem, has_constant_df and "df" in problem.data.family.parameter_names)
            return fit_power(result) if has_free_power(family, power) and result.solutions is not None else result

        def run_solver() -> tuple[SolverResult, DistributionalFit]:
            has_terms = any(design.has_terms for design in designs)
            if has_terms and has_eliminated_terms(designs):
                result = solve_effect_problem(problem, has_free_power(family, power))
            else:
                result = solve_additive_problem(problem, solve) if has_terms else solve(problem)
            return result, _build_fit(result, output_names, parameter_uncertainty, bool(penalty_terms))

        result, fit = run_interruptible_call(run_solver, coefficient_count**3, thread_team)
        fit = add_pooling(add_calibration(fit, result), result)
    emit_fit_warnings(result, fit)
    return fit


def _build_penalty_terms(
    alpha: float | Mapping[str, float], l1_ratio: float, family: Distributional, designs: list[Design]
) -> list[Term]:
    """Return an elastic net on each parameter's slopes. Those that a mapping omits are unpenalized."""
    l1_ratio = as_number("l1_ratio", l1_ratio, 0, 1, closed="both")
    if not isinstance(alpha, Mapping) and not as_alpha(alpha):
        return []
    names, bounds = family.parameter_names, compute_coefficient_bounds(designs).tolist()
    alphas = alpha if isinstance(alpha, Mapping) else dict.fromkeys(names, alpha)
    if unknown := [key for key in alphas if not any(find_parameter_key(name, [key]) for name in names)]:
        raise ValueError(f"alpha names {unknown[0]!r}, but the model's parameters are {', '.join(names)}.")
    terms = []
    for name, start, design in zip(names, bounds, designs, strict=False):
        strength = as_alpha(alphas.get(find_parameter_key(name, alphas) or name, 0))
        for span in design.find_linear_columns(start + 1):
            terms += create_elastic_net(span, strength, l1_ratio) if span.stop > span.start else []
    return terms


def _sum_rows(problem: DistributionalProblem) -> Checksums:
    return sum_observations(problem.thread_team, problem.data)


def _build_fit(
    result: SolverResult, output_names: tuple[str, ...] | None, parameter_uncertainty: bool, has_alpha: bool
) -> DistributionalFit:
    problem, data, solutions, coef = result.problem, result.problem.data, result.solutions, result.coef.copy()
    names, n_obs = data.family.parameter_names, problem.observation_count
    if data.has_precisions:
        coef[problem.bounds[:-1]] += data.compute_predictor_shift()
    information, pearson, has_fractional_response = None, None, None
    if solutions is None:
        center, separated = np.zeros(len(coef)), np.zeros(len(coef), bool)
        loglik, n_iter, converged = math.inf, 1, True
    else:
        center, statistics = solutions.centre[0].copy(), solutions.get_statistics()
        loglik, n_iter, converged = statistics.loglik, statistics.n_iter, statistics.status == CONVERGED
        separated = np.logical_or(result.separated, solutions.flags[0] & SEPARATED)
        if data.family.is_categorical and -loglik < _SEPARATED_LOSS * problem.weight_sum and not separated.any():
            separated, converged = np.ones(len(coef), bool), True
        if not (problem.has_kernel_start or data.family.is_categorical) and result.additive is None:
            pearson = statistics.pearson  # the kernel is a GLM's
            has_fractional_response = statistics.has_fractional_response and data.trials is None
        information = build_information(problem, solutions, result.prior, n_obs, has_effects=result.effects is not None)
    penalty = problem.compile_penalty(result.prior)
    row_count, weight_histogram = problem.describe_relative_weights()
    fields: dict[str, object] = {
        "family": data.family,
        **split_coefficients(coef, data.family, problem.bounds),
        "loglik": loglik,
        "n_iter": n_iter,
        "converged": converged,
        "n_obs": n_obs,
        "information": information,
        "centre": center,
        "separated": separated,
        "penalised": has_alpha or result.prior is not None,
        "exact": solutions is None,
        "row_inputs": data.row_input_names,
        "feature_names": {name: design.names for name, design in zip(names, problem.designs, strict=True)},
        "output_names": output_names,
        "weight_type": data.weight_type,
        "parameter_uncertainty": parameter_uncertainty,
        "weight_sum": problem.weight_sum,
        "ridge": penalty.hessian_diagonal if penalty is not None and penalty.hessian_diagonal.any() else None,
        "has_fractional_response": problem.has_fractional_response
        if has_fractional_response is None
        else has_fractional_response,
        "at_limit": tuple(names[index] for index in sorted(problem.limits)),
        "additive": result.additive,
        "effects": result.effects,
        "pearson": pearson,
        "is_incomplete": data.is_incomplete,
        "is_truncated": data.bounds is not None and data.bounds.shape[1] > 2,
        "row_count": row_count,
        "weight_histogram": weight_histogram,
        "scale_information_fraction": compute_scale_information_fraction(problem, information, coef, n_obs),
        "observation_checksums": {
            name: sums / problem.weight_sum for name, sums in problem.reduce_rows(_sum_rows, merge_checksums).items()
        },
    }
    return create_result(DistributionalFit, fields)
