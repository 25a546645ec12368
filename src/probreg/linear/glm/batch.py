"""Fit a GLM to each group of rows and each column of y, threaded across the fits."""

import dataclasses
from typing import Any

import numpy as np

from probreg._core.glm import linear_predictors as solver
from probreg._core.glm.row_source import RowSource
from probreg._results.batch import check_result_size
from probreg._results.batch_driver import BatchLayout, BatchSolution, run_batch
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._typing import FloatArray, LabelsLike
from probreg.errors import FitWarning
from probreg.linear.glm.batch_result import GLMFits
from probreg.linear.glm.fit_warnings import find_warnings
from probreg.linear.glm.label_sample import add_label_samples
from probreg.linear.glm.problem import GLMProblem, split_parameters
from probreg.linear.glm.result import GLMFit
from probreg.linear.glm.separation import add_finite_estimates

# The approximate operations in the setup of one fit.
_SETUP_WORK = 1e5


def fit_batch(
    problem: GLMProblem, groups: LabelsLike | None, start: GLMFit | GLMFits | None, n_threads: int | None
) -> GLMFits:
    """Return a fit for each group and each column of y."""
    layout = BatchLayout.from_groups(groups, len(problem.observations.y), problem.response_count or None)
    arranged = problem if layout.order is None else problem.select_rows(layout.order)
    fits = run_batch(layout, _GLMBatchSolver(arranged, layout, start, n_threads))
    return add_label_samples(fits, arranged, layout, n_threads)


@dataclasses.dataclass
class _GLMBatchSolver:
    problem: GLMProblem  # with its rows arranged by group
    layout: BatchLayout
    start: GLMFit | GLMFits | None
    n_threads: int | None
    solutions: solver.Solutions = dataclasses.field(init=False)

    def solve_fits(self) -> BatchSolution:
        problem, bounds = self.problem, self.layout.bounds
        kernel, options = problem.create_kernel(), problem.create_solver_options()
        source = problem.create_source(kernel)
        assert isinstance(source, RowSource)
        keeps_information = options.get("information", True)
        check_result_size(self.layout.fit_count, source.size * (4 + keeps_information * source.size))
        if self.start is not None:
            options["start"] = self._stack_starts(self.start, source.size)
        with create_thread_team(self.n_threads, problem.work + _SETUP_WORK * len(bounds)) as team:
            self.solutions = run_interruptible_call(
                lambda: solver.solve_predictor_batch(team, source, kernel, bounds, **options), source.size**3, team
            )
        arrays = self._collect_arrays()
        if problem.parameter_uncertainty and (fit_indices := self._find_separation_candidates()):
            arrays |= self._estimate_finite_parameters(arrays, fit_indices)
        has_flags = (self.solutions.flags & (solver.ALIASED | solver.SEPARATED)).any(axis=1)
        return BatchSolution(arrays, ~arrays["converged"] | has_flags)

    def _stack_starts(self, start: GLMFit | GLMFits, parameter_count: int) -> FloatArray | None:
        """Return the initial parameters of all fits. A fit whose parameters are NaN starts cold."""
        problem, layout = self.problem, self.layout
        if not isinstance(start, GLMFits):
            shared = problem.read_start(start)
            return None if shared is None else np.tile(shared, layout.fit_count)
        parameters = np.concatenate([start.intercept[..., None], start.coef], axis=-1)[..., not problem.fit_intercept :]
        if start.logliks.shape != layout.shape or parameters.size != layout.fit_count * parameter_count:
            raise ValueError(
                "start has other groups, columns or features than the data. Pass fits of the same shape, or start=None."
            )
        parameters = parameters.reshape(layout.fit_count, parameter_count).copy()
        parameters[((start.status == "SeparationWarning") | start.on_boundary).ravel()] = np.nan
        return parameters.ravel()

    def _collect_arrays(self) -> dict[str, Any]:
        problem, solutions, flags = self.problem, self.solutions, self.solutions.flags
        statistics = solutions.statistics
        arrays: dict[str, Any] = {name: statistics[name].copy() for name in solver.FLOAT_STATISTICS}
        arrays["logliks"] = arrays.pop("loglik")
        arrays["has_fractional_response"] = statistics["has_fractional_response"].copy()
        arrays["boundary_parameters"] = flags & solver.ON_BOUNDARY != 0
        arrays |= {"n_iter": statistics["n_iter"].astype(int), "converged": statistics["status"] == solver.CONVERGED}
        weights = problem.observations.sample_weight
        weights = None if weights is None else weights[:, None]
        arrays |= self.layout.count_observations(weights, problem.weight_type, arrays["weight_sum"])
        parameters, center, scale = solutions.coef, solutions.centre, solutions.scale
        arrays["coef"], arrays["intercept"] = split_parameters(parameters, problem)
        arrays["aliased"], _ = split_parameters(flags & solver.ALIASED != 0, problem)
        arrays["separated"], arrays["intercept_separated"] = split_parameters(flags & solver.SEPARATED != 0, problem)
        if problem.needs_null_logits(arrays["n_obs"], arrays["null_deviance"], arrays["weight_sum"]):
            arrays["null_logits"] = problem.compute_null_logits(self.layout.bounds)
        if solutions.lower is not None:
            arrays["information_lower"], arrays["information_aliased"] = solutions.lower, flags >= solver.DROPPED
            arrays["information_scale"] = scale / np.sqrt(arrays["n_obs"])[:, None]
            arrays["centre"] = center[:, problem.fit_intercept :][:, : problem.design.shape[1]]
        else:
            arrays |= problem.describe_diagonal(scale, arrays["mean_information"])
        return arrays

    def _find_separation_candidates(self) -> list[int]:
        """Return the indices of the fits that may need finite estimates. A lasso does not flag every kind."""
        family, statistics = self.problem.family, self.solutions.statistics
        is_candidate = (self.solutions.flags & (solver.SEPARATED | solver.ON_BOUNDARY)).any(axis=1)
        if family.is_categorical:
            is_candidate |= ~self.problem.sum_classes(self.layout.bounds).all(axis=1)
        elif family.has_mass_at_zero:
            is_candidate |= (statistics["outcome_sum"] == 0) | (statistics["status"] != solver.CONVERGED)
        return list(np.flatnonzero(is_candidate & (statistics["status"] != solver.BAD_INPUT)).tolist())

    def _estimate_finite_parameters(self, arrays: dict[str, Any], fit_indices: list[int]) -> dict[str, FloatArray]:
        """Return the `finite_` fields, in which a fit that is not separated has its own estimates."""
        fields = {f"finite_{name}": arrays[name].copy() for name in ("coef", "intercept", "deviance", "dispersion")}
        fields["has_no_events"] = np.zeros(self.layout.fit_count, bool)
        if "feature_variances" not in arrays:
            fields["feature_variances"] = np.full((self.layout.fit_count, self.problem.design.shape[1]), np.nan)
        for index in fit_indices:
            problem = self.problem.select_rows(*self.layout.locate_fit(index))
            source = problem.create_source(problem.create_kernel())
            with create_thread_team(self.n_threads, problem.work) as team:
                fit = add_finite_estimates(problem.build_result(self.solutions, index), problem, team, source)
            for name, stack in fields.items():
                if (value := vars(fit)[name]) is not None:
                    stack[index] = value
        return fields

    def diagnose_fit(self, fit_index: int) -> list[FitWarning]:
        if self.solutions.statistics["status"][fit_index] == solver.BAD_INPUT:
            self.problem.select_rows(*self.layout.locate_fit(fit_index)).raise_bad_input()
        # The warnings need no count of observations, which would take a pass over all weights for each fit.
        fit = dataclasses.replace(self.problem, weight_type="frequency").build_result(self.solutions, fit_index)
        return [category(message) for message, category in find_warnings(fit)]

    def build_result(self, **fields: Any) -> GLMFits:
        problem = self.problem
        if "power" not in problem.family.shape_parameters:
            fields["power"] = None
        return GLMFits(
            feature_names=problem.design.names,
            output_names=problem.output_names,
            family=problem.family,
            fit_intercept=problem.fit_intercept,
            alpha=problem.alpha,
            l1_ratio=problem.l1_ratio,
            has_offset=problem.observations.offset is not None,
            has_exposure=problem.observations.exposure is not None,
            has_repeated_trials=problem.has_repeated_trials,
            weight_type=problem.weight_type,
            parameter_uncertainty=problem.parameter_uncertainty,
            **fields,
        )
