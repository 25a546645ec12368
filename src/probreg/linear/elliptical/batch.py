"""Fit a normal or t regression to each group of rows, to each column, or to both."""

import math
import warnings
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from probreg._core.elliptical import solver_calls as calls
from probreg._core.elliptical.batch_solver import fit_batch
from probreg._core.runtime.value_sums import CHECKSUM_WORK, sum_values
from probreg._results.batch import check_result_size
from probreg._results.batch_driver import BatchLayout, BatchSolution, run_batch
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._typing import FloatArray, LabelsLike
from probreg._validation import as_contiguous, check_matrix_order, require_same_index
from probreg._validation.weight_types import count_observations
from probreg.errors import FitWarning
from probreg.linear.elliptical.batch_result import EllipticalFits
from probreg.linear.elliptical.dispatch import ScatterOptions, fit_weighted_problem
from probreg.linear.elliptical.precision import (
    INTERCEPT_FEATURE,
    restore_information_scale,
    scale_rows,
    split_intercept,
)
from probreg.linear.elliptical.problem import EllipticalProblem, is_unregularized_full_fit
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.solver import SLOW_ITER_COUNT, build_solver_options, diagnose_solution, estimate_work

# A fit with more operations gets all threads, which also makes it interruptible.
_MAX_SERIAL_WORK = 2e9
# The cost of one fit's setup, in operations.
_SETUP_WORK = 1e4
_SOLUTION_ARRAYS = ("coef", "centre", "level", "scatter", "root", "information", "information_scale", "aliased")
_RESULT_NAMES = {"scatter": "scatters", "root": "roots", "information": "information_lower"}


def fit_groups_or_columns(
    problem: EllipticalProblem, options: ScatterOptions, groups: LabelsLike | None, joint: bool, y: object
) -> EllipticalFit | EllipticalFits:
    """Return a fit for each group or column, or the only fit if there is one column and there are no groups."""
    row_count, output_count = problem.outputs.shape
    is_separate, is_compiled = not joint and not problem.is_univariate, is_unregularized_full_fit(*options)
    if not is_separate and groups is None:
        return fit_weighted_problem(problem, options)
    is_regularized = not is_unregularized_full_fit(options.shrinkage, "full", options.n_factors, "raise")
    if is_separate and (options.structure == "factor" or is_regularized):
        raise ValueError("With joint=False the columns share no scatter, so drop shrinkage, structure and n_factors.")
    require_same_index(y=y, groups=groups)
    layout = BatchLayout.from_groups(groups, row_count, output_count if is_separate else None)
    if problem.weights is not None:
        problem = replace(problem, weights=layout.arrange_rows(problem.weights))
    has_precisions = problem.weight_type == "precision" and problem.weights is not None
    if is_separate or (has_precisions and is_compiled):
        # Rows that serve many fits, or that are scaled, are gathered once.
        features, outputs = layout.arrange_rows(problem.features), layout.arrange_rows(problem.outputs)
        problem, layout = replace(problem, features=features, outputs=outputs), replace(layout, order=None)
    if is_separate and output_count > 2:
        # Every pass of every fit reads the features, and contiguous columns need no transposing.
        problem = replace(problem, features=np.asfortranarray(problem.features))
    if not (is_compiled or is_separate):
        return run_batch(layout, _SequentialSolver(problem, layout, options=options))
    solver_type = _PrecisionSolver if has_precisions else _CompiledSolver
    return run_batch(layout, solver_type(problem, layout, is_separate and options.missing == "marginalize"))


@dataclass
class _EllipticalBatchSolver:
    """The problem's weights are arranged by group. Its features and outputs are read in `layout.order`."""

    problem: EllipticalProblem
    layout: BatchLayout
    skips_missing: bool = False  # whether the fit of each column leaves out the rows where it is NaN

    def select_problem(self, fit_index: int) -> EllipticalProblem:
        problem, (span, column) = self.problem, self.layout.locate_fit(fit_index)
        rows = span if self.layout.order is None else self.layout.order[span]
        outputs, names = problem.outputs[rows], problem.output_names
        weights = None if problem.weights is None else problem.weights[span]
        if column is not None:
            outputs, names = outputs[:, column : column + 1], names and names[column : column + 1]
        if self.skips_missing:
            weights = np.where(np.isnan(outputs[:, 0]), 0.0, 1.0 if weights is None else weights)
        if weights is not None and not weights.any():
            raise ValueError("No row has both a weight and an observed output. Exclude this group or column.")
        return replace(
            problem,
            features=problem.features[rows],
            outputs=outputs,
            weights=weights,
            n_obs=count_observations(weights, len(outputs), problem.weight_type),
            is_univariate=problem.is_univariate or column is not None,
            output_names=names,
            start=None,
        )

    def find_start(self) -> EllipticalFits | None:
        """Return the problem's start if it has the same groups. Groups change between calls, so that is no error."""
        problem, layout, start = self.problem, self.layout, self.problem.start
        if start is None:
            return None
        if not isinstance(start, EllipticalFits) or start.separate != (layout.column_count is not None):
            raise ValueError(
                "start must be an earlier result of the same kind of call, with the same joint and groups."
            )
        output_count = start.logliks.shape[-1] if start.separate else start.level.shape[-1]
        if (output_count, start.centre.shape[-1]) != (problem.outputs.shape[1], problem.features.shape[1]):
            raise ValueError("start was fitted to other columns. Pass a fit to the same columns, or start=None.")
        has_same_shape = start.logliks.shape == layout.shape
        return start if has_same_shape and np.array_equal(np.asarray(start.groups), np.asarray(layout.labels)) else None

    def build_result(self, **fields: Any) -> EllipticalFits:
        problem, coef = self.problem, fields.pop("coef")
        intercept = fields["level"] - np.vecdot(coef, fields["centre"][..., None, :])
        is_univariate = problem.is_univariate or fields["separate"]
        if problem.df != math.inf and not self.skips_missing and "members" not in fields:
            layout, outputs = self.layout, self.layout.arrange_rows(problem.outputs)
            with create_thread_team(problem.n_threads, CHECKSUM_WORK * outputs.size) as team:
                sums = sum_values(team, outputs, problem.weights, layout.bounds, fields["separate"])
            fields["outcome_sums"] = sums.reshape(*layout.shape, 2, 3)
        return EllipticalFits(
            coef=coef[..., 0, :] if is_univariate else coef,
            intercept=intercept[..., 0] if is_univariate else intercept,
            feature_names=problem.feature_names,
            output_names=problem.output_names,
            fit_intercept=problem.fit_intercept,
            alpha=problem.alpha,
            df_estimated=problem.df is None,
            df_method=problem.df_method,
            weight_type=problem.weight_type,
            parameter_uncertainty=problem.parameter_uncertainty,
            **fields,
        )


@dataclass
class _CompiledSolver(_EllipticalBatchSolver):
    """Solves all fits in one compiled call."""

    solution_arrays: dict[str, Any] = field(init=False)

    def solve_fits(self) -> BatchSolution:
        return self.run_kernel(self.stack_start())

    def stack_start(self) -> calls.WarmStart | None:
        start = self.find_start()
        if start is None or start.roots is None:
            return None
        is_regular = (start.roots.diagonal(axis1=-2, axis2=-1) > 0).all(axis=-1)
        arrays = (start.coef, start.centre, start.level, start.roots, np.where(is_regular, start.df, np.nan))
        return calls.WarmStart(*map(as_contiguous, arrays))

    def mask_missing(self, values: FloatArray) -> FloatArray:
        """Return a value for each arranged row as columns, with 0 where a column's fit leaves the row out."""
        return np.where(np.isnan(self.problem.outputs), 0, values[:, None]) if self.skips_missing else values[:, None]

    def run_kernel(self, start: calls.WarmStart | None) -> BatchSolution:
        problem, layout, is_separate = self.problem, self.layout, self.layout.column_count is not None
        output_count = 1 if is_separate else problem.outputs.shape[1]
        column_count = problem.features.shape[1] + output_count
        check_matrix_order(column_count, "features and outputs", "Use fewer.")
        check_result_size(layout.fit_count, 2 * (column_count + 2) ** 2)
        work = estimate_work(replace(problem, outputs=problem.outputs[:, :output_count]))
        max_work = work * np.diff(layout.bounds).max() / len(problem.outputs)
        total_work = layout.fit_count * (work / layout.group_count + _SETUP_WORK)
        with create_thread_team(problem.n_threads, total_work) as team:
            is_sequential = max_work > _MAX_SERIAL_WORK or layout.fit_count < team.size
            data, options = (problem.features, problem.outputs, problem.weights), build_solver_options(problem)
            solution, statistics = run_interruptible_call(
                lambda: fit_batch(
                    team,
                    data,
                    options,
                    start,
                    bounds=layout.bounds,
                    order=layout.order,
                    is_separate=is_separate,
                    skips_missing=self.skips_missing,
                    is_sequential=is_sequential,
                ),
                column_count**3,
                team,
            )
        status, n_iter, weight_sum = statistics["status"], statistics["n_iter"].astype(int), statistics["weight_sum"]
        arrays = {name: getattr(solution, name) for name in _SOLUTION_ARRAYS}
        arrays |= {"df": statistics["df"], "n_iter": n_iter}
        self.solution_arrays = arrays | {"status": status}
        arrays = {_RESULT_NAMES.get(name, name): array for name, array in arrays.items()}
        arrays |= {
            "logliks": statistics["loglik"],
            "weight_sum": weight_sum,
            "converged": status != calls.NOT_CONVERGED,
        }
        weights = None if problem.weights is None else self.mask_missing(problem.weights)
        arrays |= layout.count_observations(weights, problem.weight_type, weight_sum)
        arrays["information_scale"] = arrays["information_scale"] / np.sqrt(arrays["n_obs"])[:, None]
        return BatchSolution(arrays, (status != calls.OK) | (n_iter >= SLOW_ITER_COUNT) | arrays["aliased"].any(axis=1))

    def diagnose_fit(self, fit_index: int) -> list[FitWarning]:
        solution = SimpleNamespace(**{name: array[fit_index] for name, array in self.solution_arrays.items()})
        return diagnose_solution(self.select_problem(fit_index), cast(calls.Solution, solution))


@dataclass
class _PrecisionSolver(_CompiledSolver):
    """Fits rows that are scaled by their group's normalized precision weights, and restores the results' units."""

    scaled_solver: _CompiledSolver = field(init=False)

    def solve_fits(self) -> BatchSolution:
        problem, layout, weights = self.problem, self.layout, self.problem.weights
        assert weights is not None
        counts = np.add.reduceat(np.sign(weights), layout.bounds[:-1])
        means = np.where(counts > 0, np.add.reduceat(weights, layout.bounds[:-1]) / np.maximum(counts, 1), 1)
        row_means, fit_means = np.repeat(means, np.diff(layout.bounds)), np.repeat(means, layout.column_count or 1)
        scaled_problem = scale_rows(problem, row_means)
        self.scaled_solver = _CompiledSolver(scaled_problem, layout, self.skips_missing)
        arrays, needs_diagnosis = self.scaled_solver.run_kernel(self._scale_start(fit_means))
        arrays["coef"], arrays["level"] = split_intercept(arrays["coef"], problem.fit_intercept)
        arrays["centre"] = arrays["centre"][:, int(problem.fit_intercept) :]
        arrays["scatters"] = arrays["scatters"] * fit_means[:, None, None]
        arrays["roots"] = arrays["roots"] * np.sqrt(fit_means)[:, None, None]
        arrays["weight_sum"] = layout.sum_by_fit(self.mask_missing(weights))
        log_ratios = np.log(np.where(weights > 0, weights / row_means, 1))
        arrays["logliks"] += arrays["level"].shape[1] / 2 * layout.sum_by_fit(self.mask_missing(log_ratios))
        weight_ratios = (arrays["weight_sum"] / arrays["n_obs"] / fit_means)[:, None]
        scale = restore_information_scale(arrays["information_scale"], problem.fit_intercept, weight_ratios)
        return BatchSolution(arrays | {"information_scale": scale}, needs_diagnosis)

    def _scale_start(self, fit_means: FloatArray) -> calls.WarmStart | None:
        if (start := self.stack_start()) is None:
            return None
        coef, center, location, roots, df = start
        coef = coef.reshape(*location.shape, center.shape[-1])
        if self.problem.fit_intercept:
            intercept = location - np.vecdot(coef, center[..., None, :])
            coef = np.concatenate([intercept[..., None] / INTERCEPT_FEATURE, coef], axis=-1)
        roots = roots / np.sqrt(fit_means).reshape(*np.shape(df), 1, 1)
        center = np.zeros((*np.shape(df), coef.shape[-1]))
        return calls.WarmStart(coef=coef, centre=center, level=np.zeros(location.shape), root=roots, df=df)

    def diagnose_fit(self, fit_index: int) -> list[FitWarning]:
        return self.scaled_solver.diagnose_fit(fit_index)


@dataclass
class _SequentialSolver(_EllipticalBatchSolver):
    """Fits the groups one after another, by a method that threads within each."""

    options: ScatterOptions = field(kw_only=True)
    members: list[EllipticalFit | None] = field(default_factory=list)
    diagnostics: list[list[FitWarning] | ValueError] = field(default_factory=list)

    def solve_fits(self) -> BatchSolution:
        start = self.find_start()
        for index in range(self.layout.fit_count):
            self._fit_member(index, start.members[index] if start is not None and start.members else None)
        feature_count, output_count = self.problem.features.shape[1], self.problem.outputs.shape[1]
        shapes = {"coef": (output_count, feature_count), "centre": (feature_count,), "level": (output_count,)}
        arrays = {
            name: np.array([np.broadcast_to(getattr(fit, name, np.nan), shapes.get(name, ())) for fit in self.members])
            for name in (*shapes, "df", "loglik", "n_obs", "weight_sum")
        }
        arrays["logliks"] = arrays.pop("loglik")
        arrays["n_iter"] = np.array([fit.n_iter if fit else 0 for fit in self.members])
        arrays["converged"] = np.array([fit is not None and fit.converged for fit in self.members])
        return BatchSolution(arrays, np.ones(len(self.members), bool))

    def _fit_member(self, fit_index: int, start: EllipticalFit | None) -> None:
        with warnings.catch_warnings(record=True, action="always", category=FitWarning) as records:
            try:
                self.members.append(
                    fit_weighted_problem(replace(self.select_problem(fit_index), start=start), self.options)
                )
                self.diagnostics.append(
                    [record.message for record in records if isinstance(record.message, FitWarning)]
                )
            except ValueError as error:
                self.members.append(None)
                self.diagnostics.append(error)

    def diagnose_fit(self, fit_index: int) -> list[FitWarning]:
        if isinstance(diagnostic := self.diagnostics[fit_index], ValueError):
            raise diagnostic
        return diagnostic

    def build_result(self, **fields: Any) -> EllipticalFits:
        return super().build_result(members=tuple(self.members), **fields)
