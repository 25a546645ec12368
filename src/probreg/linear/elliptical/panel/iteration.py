"""Maximize a panel likelihood: by iterative reweighting if the estimator is direct, and otherwise by EM."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from probreg._core.panel.factor_steps import MomentSteps
from probreg.errors import SingularScatterError
from probreg.linear.elliptical.panel.acceleration import FixedPointStep, find_fixed_point
from probreg.linear.elliptical.panel.df_estimation import compute_model_size, create_df_penalty
from probreg.linear.elliptical.panel.likelihood import Likelihood, Weighting, create_unbounded_error
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, Evaluation, ScatterEstimator

_MAX_SELF_INFLUENCE = 0.95
# A start within the tolerance still takes one step, or a search over coarse fits would see a constant loss.
_MIN_EM_ITERATIONS = 2
# The relative rounding error of the objective.
_OBJECTIVE_TOLERANCE = 1e-12
# The rate of convergence is estimated from this many steps.
_RATE_STEP_COUNT = 4
# On a plateau, this many iterations gain less than `tol`, and the last step is within this multiple of it.
_PLATEAU_ITERATIONS, _PLATEAU_STEP_RATIO = 100, 100


type _EvaluatedStep = FixedPointStep[tuple[Evaluation, Weighting]]


class Solution(NamedTuple):
    """The fitted scatter is the evaluated one times `weighting.shape.scale`."""

    evaluation: Evaluation
    weighting: Weighting
    n_iter: int
    converged: bool


def maximize_likelihood(
    estimator: ScatterEstimator,
    likelihood: Likelihood,
    weights: np.ndarray,
    start: Estimate | None,
    tol: float,
    max_iter: int,
) -> Solution:
    """Start from the row `weights`, or from `start` if it is given and the estimator is not direct."""
    if likelihood.fixed_weights is not None:
        subproblem = likelihood.build_weighted_problem(likelihood.fixed_weights)
        if estimator.is_direct:
            evaluation = estimator.apply_estimate(estimator.update_estimate(subproblem, None), likelihood.target)
            return Solution(evaluation, likelihood.update_weighting(evaluation), 1, True)
        if moment_steps := estimator.create_moment_steps(subproblem, start):
            return _maximize_moments(estimator, likelihood, *moment_steps, tol, max_iter)
    if likelihood.estimate_df:
        model_size = compute_model_size(estimator.workspace, estimator.factor_count)
        likelihood.df_penalty = create_df_penalty(estimator.workspace.problem, model_size)
    steps = _StepEvaluator(estimator, likelihood, tol)
    if estimator.is_direct:
        point = np.log(weights)
    else:
        point = estimator.pack_estimate(
            start or estimator.create_initial_estimate(likelihood.build_weighted_problem(weights))
        )
    min_iter = 1 if estimator.is_direct else _MIN_EM_ITERATIONS
    step, n_iter = find_fixed_point(steps.advance, point, tol, max_iter, min_iter, estimator.workspace.thread_team)
    evaluation, weighting = step.result
    return Solution(evaluation, weighting, n_iter, step.step_norm <= tol)


def _maximize_moments(
    estimator: ScatterEstimator, likelihood: Likelihood, steps: MomentSteps, start: Estimate, tol: float, max_iter: int
) -> Solution:
    """Run EM on the scatter alone, one compiled call for each iteration. The coefficients of `start` are final."""
    coef, history = start.coef, _ObjectiveHistory(estimator, tol)
    start = start._replace(coef=coef[:, :0])

    def advance(point: np.ndarray, is_trial: bool) -> FixedPointStep[np.ndarray] | None:
        try:
            objective, rounding, step_norm, accelerated_point, fallback_point = steps.advance(point)
        except np.linalg.LinAlgError:
            if is_trial:
                return None
            raise
        if is_trial and not history.accepts_objective(objective):
            return None
        return history.record_step(
            FixedPointStep(step_norm, accelerated_point, fallback_point, point), objective, rounding
        )

    step, n_iter = find_fixed_point(
        advance, estimator.pack_estimate(start), tol, max_iter, _MIN_EM_ITERATIONS, estimator.workspace.thread_team
    )
    evaluation = estimator.apply_estimate(estimator.unpack_estimate(np.append(coef, step.result)), likelihood.target)
    return Solution(evaluation, likelihood.update_weighting(evaluation), n_iter, step.step_norm <= tol)


def compute_weight_step(
    estimator: ScatterEstimator,
    likelihood: Likelihood,
    weights: np.ndarray,
    evaluation: Evaluation,
    weighting: Weighting,
) -> _EvaluatedStep:
    """Return the step in log weights from a direct estimator's fit at `weights`, whose mean is 1."""
    probabilities = likelihood.sample.probabilities
    row_weights, sample_distances = probabilities * weights, (1 - likelihood.shrinkage) * evaluation.squared_distances
    leverages = 2 * estimator.workspace.compute_leverages(row_weights) + (sample_distances if estimator.is_full else 0)
    influences = row_weights * leverages * sample_distances
    return accelerate_log_weights(probabilities, weights, weighting, influences, (evaluation, weighting))


def accelerate_log_weights[Result](
    probabilities: np.ndarray, weights: np.ndarray, weighting: Weighting, influences: np.ndarray, result: Result
) -> FixedPointStep[Result]:
    """Return the step from `weights`. `influences` is the decrease of each row's distance with its log weight."""
    fallback_point = np.log(weighting.weights)
    step = fallback_point - np.log(weights)
    # A larger weight reduces a row's own distance, which raises its weight. Newton's step allows for that.
    denominators = weighting.shape.df * weighting.shape.scale + weighting.squared_distances
    self_influence = np.minimum(influences / denominators, _MAX_SELF_INFLUENCE)
    accelerated_point = fallback_point + np.clip(step / (1 - self_influence) - step, -1, 1)
    accelerated_point -= np.log(probabilities @ np.exp(accelerated_point))
    return FixedPointStep(float(np.abs(step).max()), accelerated_point, fallback_point, result)


class _ObjectiveHistory:
    """The objective values and the norms of the accepted steps."""

    def __init__(self, estimator: ScatterEstimator, tol: float) -> None:
        self.estimator, self.tol = estimator, tol
        self.objectives, self.step_norms, self.rounding = list[float](), list[float](), 0.0

    def accepts_objective(self, objective: float) -> bool:
        previous = self.objectives[-1]
        relative_error = _OBJECTIVE_TOLERANCE * (self.estimator.workspace.output_count + abs(previous))
        return objective - previous >= -relative_error - self.rounding

    def record_step[Result](
        self, step: FixedPointStep[Result], objective: float, rounding: float
    ) -> FixedPointStep[Result]:
        self.objectives.append(objective)
        self.step_norms.append(step.step_norm)
        self.rounding = rounding
        return step._replace(step_norm=0.0) if self._is_on_plateau(step.step_norm) else step

    def predict_step_norm(self) -> float:
        """Return the norm of the next step at twice the slowest recent rate, or inf after too few steps."""
        if len(norms := self.step_norms[-_RATE_STEP_COUNT:]) < _RATE_STEP_COUNT or not min(norms) > 0:
            return math.inf
        return 2 * max(later / earlier for earlier, later in itertools.pairwise(norms)) * norms[-1]

    def _is_on_plateau(self, step_norm: float) -> bool:
        """A factor that loads on one output trades off against its specific variance, so EM converges slowly."""
        if len(self.objectives) <= _PLATEAU_ITERATIONS or step_norm > _PLATEAU_STEP_RATIO * self.tol:
            return False
        return (
            bool(self.estimator.factor_count) and self.objectives[-1] - self.objectives[-_PLATEAU_ITERATIONS] < self.tol
        )


class _StepEvaluator:
    """The fixed-point map of one fit. A point is the log row weights for a direct estimator, else the estimate."""

    def __init__(self, estimator: ScatterEstimator, likelihood: Likelihood, tol: float) -> None:
        self.estimator, self.likelihood, self.workspace = estimator, likelihood, estimator.workspace
        self.history = _ObjectiveHistory(estimator, tol)
        self.previous: tuple[Evaluation, Weighting] | None = None

    def advance(self, point: np.ndarray, is_trial: bool) -> _EvaluatedStep | None:
        """Return None for a rejected trial. A singular scatter at a fallback point means that the fit degenerates."""
        likelihood = self.likelihood
        compute_step = self._compute_weight_step if self.estimator.is_direct else self._compute_em_step
        try:
            with np.errstate(all="ignore"):
                step = compute_step(point, is_trial)
        except (SingularScatterError, np.linalg.LinAlgError) as error:
            if is_trial:
                return None
            if self.previous is not None and likelihood.fixed_weights is None and likelihood.penalty is None:
                cause = "most of the weight lies on rows that some outputs fit exactly"
                raise create_unbounded_error(cause, likelihood.shape.df, likelihood.sample.dimensions.max()) from error
            raise
        if step is None:
            return None
        evaluation, weighting = self.previous = step.result
        if likelihood.penalty is None:
            likelihood.check_boundedness(weighting)
            self.estimator.check_boundedness(evaluation.estimate)
        return self.history.record_step(step, weighting.objective, evaluation.rounding)

    def _compute_weighting(self, evaluation: Evaluation, is_trial: bool) -> Weighting | None:
        """Return None for a trial that is worse than the last step."""
        if not np.isfinite(evaluation.squared_distances + evaluation.log_dets).all():
            raise SingularScatterError('The scatter is singular. Pass shrinkage="auto", or leave out repeated outputs.')
        weighting = self.likelihood.update_weighting(evaluation)
        if not is_trial or self.previous is None:
            return weighting
        previous_evaluation, previous_weighting = self.previous
        objective = weighting.objective
        if self.workspace.problem.alpha:
            # The objective excludes the ridge penalty, so its increase is computed under the previous scatter.
            previous_coef, coef = previous_evaluation.estimate.coef, evaluation.estimate.coef
            solved_step = self.estimator.solve_scatter(previous_evaluation, coef - previous_coef)
            penalty_increase = np.vdot(solved_step, (coef + previous_coef) @ self.workspace.ridge) / 2
            total = self.likelihood.sample.probabilities @ previous_weighting.weights
            objective -= penalty_increase * total * (1 - self.likelihood.shrinkage) / previous_weighting.shape.scale
        return weighting if self.history.accepts_objective(objective) else None

    def _compute_weight_step(self, log_weights: np.ndarray, is_trial: bool) -> _EvaluatedStep | None:
        estimator, likelihood, probabilities = self.estimator, self.likelihood, self.likelihood.sample.probabilities
        weights = np.exp(log_weights - log_weights.max())
        weights /= probabilities @ weights
        evaluation = estimator.apply_estimate(
            estimator.update_estimate(likelihood.build_weighted_problem(weights), None), likelihood.target
        )
        if (weighting := self._compute_weighting(evaluation, is_trial)) is None:
            return None
        return compute_weight_step(estimator, likelihood, weights, evaluation, weighting)

    def _compute_em_step(self, point: np.ndarray, is_trial: bool) -> _EvaluatedStep | None:
        estimator, likelihood = self.estimator, self.likelihood
        evaluation = estimator.apply_estimate(estimator.unpack_estimate(point), likelihood.target)
        if (weighting := self._compute_weighting(evaluation, is_trial)) is None:
            return None
        if is_trial and (step_norm := self.history.predict_step_norm()) <= self.history.tol:
            # The last update only confirms the convergence, and is most of an iteration.
            return FixedPointStep(step_norm, point, point, (evaluation, weighting))
        em_estimate = estimator.update_estimate(
            likelihood.build_weighted_problem(weighting.weights / weighting.shape.scale), evaluation
        )
        proposal = estimator.propose_steps(evaluation, em_estimate, likelihood.fixed_weights is None)
        fallback_point = estimator.pack_estimate(proposal.fallback)
        is_accelerated = proposal.accelerated is not proposal.fallback
        accelerated_point = estimator.pack_estimate(proposal.accelerated) if is_accelerated else fallback_point
        return FixedPointStep(proposal.step_norm, accelerated_point, fallback_point, (evaluation, weighting))
