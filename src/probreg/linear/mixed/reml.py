"""Alternate Newton steps on a penalized loss with REML for its quadratic model (Wood, Goude and Shaw 2015)."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.linear.mixed.interfaces import Dispersion, Expansion, Loss
from probreg.linear.mixed.monotone import project_coefficients
from probreg.linear.mixed.prior import DiagonalPrior
from probreg.linear.mixed.working_model import MIN_DISPERSION, Evaluation, Parameters, WorkingModel

_MAX_HALVINGS = 25
# After this many steps that leave the valid means, the optimum is taken to lie on their boundary.
_MAX_BOUNDARY_HITS = 12
# After a step with a smaller gain, a change of the shape parameters does not earn a pass to check the next step.
_MIN_CHECKED_GAIN = 1.0
_LOSS_ROUNDING_ERROR = 1e-12
_SHAPE_TOLERANCE = 1e-5
# The relative change of the loss is at most this multiple of that of the shape parameters.
_MAX_SHAPE_ELASTICITY = 50
# A quadratic loss is expanded again if its minimum is a smaller fraction of it, because digits have cancelled.
_MIN_QUADRATIC_FRACTION, _MAX_QUADRATIC_ITERATIONS = 1e-4, 4
# The criterion's tolerance is this fraction of the last step's gain in log-likelihood, within the limits.
_CRITERION_FRACTION, _MIN_CRITERION_TOLERANCE, _MAX_CRITERION_TOLERANCE = 1e-4, 1e-10, 1e-2
# After a step with a larger gain, a term that vanished in the old quadratic model may be needed in the new one.
_RESTART_GAIN, _MAX_RESTARTS = 10.0, 6
# Anderson acceleration combines this many steps. It starts below this gain, or after this many steps, and its point may
# lose this multiple of the gain, because it anticipates the change of the penalties.
_HISTORY_LENGTH, _MAX_ACCELERATED_GAIN, _MAX_PLAIN_ITERATIONS, _MAX_ACCELERATED_LOSS = 5, 0.03, 10, 4.0
# Below this ratio of successive gains, plain steps are faster.
_MIN_ACCELERATED_RATIO = 0.01
# Where coefficients diverge, successive steps are equal and the weights would be infinite.
_MAX_ANDERSON_WEIGHT = 20.0
# Where the likelihood is flat the quadratic models can contradict each other. After this many, no precision falls.
_MAX_FREE_ITERATIONS = 30
# Fisher scoring is slow where the expected information is far from the observed one. After this many iterations, the
# penalties are final once the degrees of freedom change by less than this.
_MAX_SCORING_ITERATIONS, _MAX_FINAL_EDF_CHANGE = 50, 0.01
# The ratio of successive gains predicts the next one, unless it is below this.
_MIN_GAIN_RATIO = 1e-3


class RemlFit(NamedTuple):
    coef: FloatArray
    effects: FloatArray
    evaluation: Evaluation  # of the last quadratic model, with the variance parameters
    edf: FloatArray  # of each coefficient, given the active constraints
    iteration_count: int
    is_converged: bool


class _Point(NamedTuple):
    coef: FloatArray
    effects: FloatArray
    expansion: Expansion


class _Step(NamedTuple):
    target: RemlFit
    change: FloatArray  # of the coefficients
    metric: FloatArray  # H + S
    gain: float  # the expected increase of the penalized log-likelihood
    min_decrease: float  # of the penalized loss by the whole step


@dataclass(frozen=True, kw_only=True)
class RemlProblem:
    """A loss with its prior. `ridge` is a fixed precision for each coefficient, and `constraints @ coef >= 0`."""

    team: ThreadTeam
    loss: Loss
    prior: DiagonalPrior
    ridge: FloatArray
    constraints: FloatArray
    tolerance: float  # on the log-likelihood that another step is expected to gain
    max_iter: int
    max_steps: FloatArray | float = math.inf  # the largest change of each coefficient in one iteration
    min_damping: FloatArray | float = 0.0  # a very large value holds a coefficient at its start

    @property
    def _is_quadratic(self) -> bool:
        """Whether REML for one quadratic model is exact."""
        return self.loss.is_quadratic and not len(self.constraints)

    def solve(self, coef: FloatArray, effects: FloatArray, parameters: Parameters | None = None) -> RemlFit | None:
        """Return the fit from a start that satisfies the constraints, or None if the loss is not finite there."""
        point = self._expand_loss(coef, effects)
        if not math.isfinite(point.expansion.loss):
            return None
        if parameters is None:
            parameters = Parameters(np.full(len(self.prior.penalties), np.inf), point.expansion.initialize_parameters())
        parameters = self._restart_parameters(point, parameters)
        gain, boundary_hits, last_edf = math.inf, 0, math.inf
        history: collections.deque[_Step] = collections.deque(maxlen=_HISTORY_LENGTH)
        for iteration in range(1, self.max_iter + 1):
            dispersion = self.loss.fit_shape(point.coef, point.effects)
            if dispersion.has_new_loss or (dispersion.shape_change and gain > _MIN_CHECKED_GAIN):
                point = self._expand_loss(point.coef, point.effects)
                dispersion = dispersion._replace(has_new_loss=True)
            fit = self._solve_model(point, parameters, dispersion, gain, iteration)
            step = self._measure_step(point, fit, parameters)
            if self._has_converged(point, fit, step.gain, gain, dispersion):
                return fit._replace(is_converged=True)
            if self._has_final_penalties(fit, last_edf):
                break
            objective = self._compute_objective(point, fit.evaluation)
            if not dispersion.has_new_loss:
                # The point's loss is that at the previous shape parameters, so it only bounds the line search.
                objective += _MAX_SHAPE_ELASTICITY * dispersion.shape_change * abs(objective)
            is_slow = _MIN_ACCELERATED_RATIO * gain < step.gain < 2 * gain
            if not is_slow or (step.gain > _MAX_ACCELERATED_GAIN and iteration <= _MAX_PLAIN_ITERATIONS):
                history.clear()
            history.append(step)
            if (trial := self._extrapolate_steps(point, history, objective)) is None:
                trial, has_left_domain = self._search_line(point, step, objective)
                boundary_hits += has_left_domain
            if trial is None or boundary_hits > _MAX_BOUNDARY_HITS:
                break
            point, parameters, gain, last_edf = trial, fit.evaluation.parameters, step.gain, fit.edf.sum()
        return fit._replace(coef=point.coef, effects=point.effects)

    def _has_final_penalties(self, fit: RemlFit, last_edf: float) -> bool:
        """Return whether only the coefficients still change, and the GLM solver can fit them at these penalties."""
        if len(fit.effects) or len(self.constraints) or fit.iteration_count <= _MAX_SCORING_ITERATIONS:
            return False
        return bool(abs(fit.edf.sum() - last_edf) < _MAX_FINAL_EDF_CHANGE)

    def _restart_parameters(self, point: _Point, parameters: Parameters) -> Parameters:
        """Lower each precision to its initial value, if it is higher."""
        if not len(parameters.prior):
            return parameters
        initial = self.prior.initialize_parameters(point.expansion.eliminate_effects(parameters.effects).hessian)
        return parameters._replace(prior=np.minimum(parameters.prior, initial))

    def _solve_model(
        self, point: _Point, parameters: Parameters, dispersion: Dispersion, last_gain: float, iteration: int
    ) -> RemlFit:
        """Return the REML fit of the quadratic model, projected onto the constraints."""
        model = self._build_model(point, parameters, dispersion)
        if 1 < iteration <= _MAX_RESTARTS and last_gain > _RESTART_GAIN:
            parameters = self._restart_parameters(point, parameters)
        tolerance = 0 if self._is_quadratic else min(_CRITERION_FRACTION * last_gain, _MAX_CRITERION_TOLERANCE)
        evaluation = model.minimize_criterion(parameters, max(tolerance, _MIN_CRITERION_TOLERANCE))
        if iteration > _MAX_FREE_ITERATIONS and (evaluation.parameters.prior < parameters.prior).any():
            prior = np.maximum(evaluation.parameters.prior, parameters.prior)
            evaluation = model.evaluate(evaluation.parameters._replace(prior=prior))
        unconstrained = point.coef + evaluation.step
        coef, removed_root = project_coefficients(unconstrained, evaluation.covariance_root, self.constraints)
        edf = evaluation.edf - np.vecdot(removed_root, evaluation.reduced.hessian @ removed_root)
        return RemlFit(coef, evaluation.reduced.solve_effects(coef - point.coef), evaluation, edf, iteration, False)

    def _measure_step(self, point: _Point, fit: RemlFit, old_parameters: Parameters) -> _Step:
        evaluation, step = fit.evaluation, fit.coef - point.coef
        # An increase of a penalty is no progress, and must not make up for an error of the quadratic model.
        precision = np.minimum(evaluation.precision, self.prior.compute_precision(old_parameters.prior)[0] + self.ridge)
        metric = evaluation.reduced.hessian + np.diag(precision)
        loss = point.expansion.loss + self.loss.compute_effect_penalty(point.effects, evaluation.parameters.effects)
        effect_decrease = max(loss - evaluation.reduced.loss - _LOSS_ROUNDING_ERROR * abs(loss), 0)
        return _Step(
            target=fit,
            change=step,
            metric=metric,
            gain=(step @ metric @ step / 2 + effect_decrease) / evaluation.dispersion,
            min_decrease=(evaluation.precision - precision) @ np.square(step) / 2,
        )

    def _has_converged(
        self, point: _Point, fit: RemlFit, gain: float, last_gain: float, dispersion: Dispersion
    ) -> bool:
        if self._is_quadratic:
            has_digits = fit.evaluation.loss >= _MIN_QUADRATIC_FRACTION * point.expansion.loss
            if has_digits or fit.iteration_count >= _MAX_QUADRATIC_ITERATIONS:
                return True
        # The step will be taken, so what remains is the gain of the next one.
        ratio = min(max(gain / last_gain, _MIN_GAIN_RATIO), 1) if 0 < last_gain < math.inf else 1
        return gain * ratio < self.tolerance and dispersion.shape_change < max(_SHAPE_TOLERANCE, self.tolerance)

    def _expand_loss(self, coef: FloatArray, effects: FloatArray) -> _Point:
        return _Point(coef, effects, self.loss.expand(coef, effects))

    def _build_model(self, point: _Point, parameters: Parameters, dispersion: Dispersion) -> WorkingModel:
        value, residual_count = dispersion.value, None
        if dispersion.deviance_ratio is not None:
            precision = self.prior.compute_precision(parameters.prior)[0]
            # A coefficient with a fixed ridge counts by the part that the data determine.
            fixed_count = float(np.count_nonzero(precision == 0))
            if self.ridge.any():
                diagonal = point.expansion.eliminate_effects(parameters.effects).hessian.diagonal()
                fixed_count -= (self.ridge / (self.ridge + diagonal).clip(min=1e-300))[precision == 0].sum()
            residual_count = dispersion.deviance_ratio - fixed_count - self.loss.absorbed_count
            residual_count = max(residual_count, min(dispersion.deviance_ratio, 1))
            penalty = precision @ np.square(point.coef) / 2
            penalty += self.loss.compute_effect_penalty(point.effects, parameters.effects)
            value = max(2 * (point.expansion.loss + penalty) / residual_count, MIN_DISPERSION)
        return WorkingModel(
            team=self.team,
            expansion=point.expansion,
            coef=point.coef,
            prior=self.prior,
            ridge=self.ridge,
            max_steps=self.max_steps,
            min_damping=self.min_damping,
            dispersion=value,
            residual_count=residual_count,
            is_profiled=self._is_quadratic,  # the minimum of the quadratic model of another loss can be negative
        )

    def _compute_objective(self, point: _Point, evaluation: Evaluation) -> float:
        penalty = self.loss.compute_effect_penalty(point.effects, evaluation.parameters.effects)
        return float(point.expansion.loss + penalty + evaluation.precision @ np.square(point.coef) / 2)

    def _extrapolate_steps(self, point: _Point, history: collections.deque[_Step], objective: float) -> _Point | None:
        """Return Anderson's point, or None if there is none or it is worse. A rejected one clears the history."""
        last = history[-1]
        if len(history) < 2:
            return None
        weights, evaluation = _compute_anderson_weights(history), last.target.evaluation
        coef = weights @ [step.target.coef for step in history]
        coef = project_coefficients(coef, evaluation.covariance_root, self.constraints).coef
        if (np.abs(coef - point.coef) <= self.max_steps).all():
            trial = self._expand_loss(coef, weights @ [step.target.effects for step in history])
            may_lose = last.target.iteration_count <= _MAX_FREE_ITERATIONS
            limit = objective + may_lose * _MAX_ACCELERATED_LOSS * last.gain * evaluation.dispersion
            if self._compute_objective(trial, evaluation) < limit + _LOSS_ROUNDING_ERROR * abs(objective):
                return trial
        history.clear()
        return None

    def _search_line(self, point: _Point, step: _Step, objective: float) -> tuple[_Point | None, bool]:
        """Return a point along the step whose penalized loss is below `objective`, and whether a trial was invalid."""
        length, has_left_domain = 1 / np.max(np.abs(step.change) / (2 * self.max_steps), initial=1), False
        for _ in range(_MAX_HALVINGS):
            effects = point.effects + length * (step.target.effects - point.effects)
            trial = self._expand_loss(point.coef + length * step.change, effects)
            limit = objective - length * (2 - length) * step.min_decrease + _LOSS_ROUNDING_ERROR * abs(objective)
            if not math.isfinite(trial.expansion.loss):
                has_left_domain = True
            elif self._compute_objective(trial, step.target.evaluation) <= limit:
                return trial, has_left_domain
            length /= 2
        return None, has_left_domain


def _compute_anderson_weights(history: Sequence[_Step]) -> FloatArray:
    """Return the weights, with the sum 1, of the shortest combination of the steps."""
    changes = np.array([step.change for step in history])
    differences = changes[:-1] - changes[-1]
    weighted = differences @ history[-1].metric
    norms = np.sqrt(np.vecdot(weighted, differences).clip(min=1e-300))
    correlations = weighted @ differences.T / norms / norms[:, None]
    weights = np.linalg.lstsq(correlations, -weighted @ changes[-1] / norms, rcond=1e-8)[0] / norms
    weights /= max(np.abs(weights).sum() / _MAX_ANDERSON_WEIGHT, 1)
    return np.append(weights, 1 - weights.sum())
