"""A source of passes in which the effects are at their optimum, so that the GLM solver sees only the coefficients."""

import dataclasses
import math
from typing import Any

import numpy as np

from probreg._core.glm.pass_source import CallbackSource, PassSource
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.linear.effects.loss import EffectLoss, ReducedModel
from probreg.linear.effects.reduction import factor_hessian
from probreg.linear.effects.rows import UNIT_FREE_LINKS

_MAX_HALVINGS = 30
_LOSS_ROUNDING_ERROR = 1e-13
# The squared step of the effects at which they have converged: its fraction of the loss, over the square of `tol`.
_TOLERANCE_FACTOR, _MIN_TOLERANCE = 1e4, 1e-16
_MAX_STEP = 1e5  # of a predictor without units
_ROOT_THRESHOLD = 1e-14


class EffectProfile:
    """Minimizes the loss over the effects, at the variance parameters of `start`."""

    def __init__(
        self,
        loss: EffectLoss,
        start: ReducedModel,
        *,
        location_count: int,
        weight_sum: float,
        excluded_weight: float,
        tol: float,
        max_iter: int,
    ) -> None:
        self.loss, self._weight_sum, self._excluded_weight, self._max_iter = loss, weight_sum, excluded_weight, max_iter
        self._tolerance = max(_TOLERANCE_FACTOR * tol**2, _MIN_TOLERANCE)
        # The solver also probes far away, so the next minimization starts from the nearer of these.
        self._last = self._best = start
        self._last_key: tuple[object, ...] = ()
        self._mode_shift: tuple[ReducedModel, FloatArray] | None = None
        self.is_converged = True
        self._is_shifted = np.zeros(len(start.effects), bool)
        for term in loss.layout.terms:
            self._is_shifted[term.span] = (
                term.predictor < location_count and loss.layout.links[term.predictor] != "identity"
            )
        self._is_unit_free = loss.layout.links[0] in UNIT_FREE_LINKS
        loss.is_precise = True

    def create_source(self) -> PassSource:
        source = self.loss.source
        # Every pass yields a Hessian, and none reads a subsample.
        traits: dict[str, Any] = source.traits | {"gradient_cost": 1e4, "hessian_cost": 0.0, "prefers_float32": False}
        return CallbackSource(self._run_request, source.rows, source.scaling, sample_rows=1, **traits)

    def get_nearest_model(self, coef: FloatArray) -> ReducedModel:
        return min(self._last, self._best, key=lambda model: float(np.abs(coef - model.coef).sum()))

    def find_modes(self, coef: FloatArray) -> FloatArray:
        """Return the final effects. Those in a nonlinear mean move from their posterior mean to their mode."""
        model, loss = self.get_nearest_model(coef), self.loss
        effects = model.solve_effects(coef - model.coef)
        if (posterior := loss.posterior) is None or not self._is_shifted.any():
            return effects
        if self._mode_shift is None or self._mode_shift[0] is not model:
            loss.posterior = None
            mode = self._minimize(coef, effects, is_expected=False, is_free=self._is_shifted)
            loss.posterior = posterior
            modes = effects if mode is None else mode.solve_effects(np.zeros(len(coef)))
            self._mode_shift = model, (modes - effects) * self._is_shifted
        return effects + self._mode_shift[1]

    def compute_mean_shifts(self, coef: FloatArray) -> FloatArray:
        """Return the posterior means of the effects minus the result of `find_modes`."""
        model = self.get_nearest_model(coef)
        return model.solve_effects(coef - model.coef) - self.find_modes(coef)

    def _minimize(
        self,
        coef: FloatArray,
        effects: FloatArray,
        *,
        is_expected: bool,
        is_free: BoolArray | None = None,
        is_probe: bool = False,
    ) -> ReducedModel | None:
        """Return the model at the best effects, or None if the loss is not finite at the start."""
        loss, parameters = self.loss, self._last.parameters
        expansion = loss.expand(coef, effects)
        if not math.isfinite(expansion.loss):
            return None
        # The model of a quadratic loss is exact, so its step needs no check unless digits cancel.
        is_converged, tolerance = False, math.sqrt(self._tolerance) if loss.is_quadratic else self._tolerance
        for _ in range(self._max_iter):
            model = expansion.eliminate_effects(parameters)
            step = model.solve_effects(np.zeros(len(coef))) - effects
            if is_converged := model.decrement <= tolerance * self._estimate_loss_unit(model):
                break
            if is_probe:
                break
            for halving in range(_MAX_HALVINGS if is_free is None else 3):
                trial_effects = effects + (step if is_free is None else step * is_free) / 2**halving
                trial = loss.expand(coef, trial_effects)
                objective = trial.loss + loss.compute_effect_penalty(trial_effects, parameters)
                if objective <= model.objective + _LOSS_ROUNDING_ERROR * abs(model.objective):
                    break
            else:
                is_converged = model.decrement <= math.sqrt(self._tolerance) * self._estimate_loss_unit(model)
                break
            unit = self._estimate_loss_unit(model)
            if model.objective - objective <= self._tolerance * unit / 8:
                is_converged = is_free is not None or model.decrement <= math.sqrt(self._tolerance) * unit
                break
            expansion, effects = trial, trial_effects
        if is_free is None:
            self.is_converged = is_converged
        if not is_expected:
            return model
        return loss.expand(coef, effects + step * is_converged, is_expected=True).eliminate_effects(parameters)

    def _estimate_loss_unit(self, model: ReducedModel) -> float:
        """Return the loss that the rows' noise amounts to, and at least the square of the effects' rounding errors."""
        information = float(model.totals[2::2].sum())
        noise = abs(model.objective) if self.loss.search.has_scale_dispersion else self.loss.observation_count
        magnitude = np.abs(model.effects).max() + np.abs(model.coef).max(initial=0)
        return noise + (information * magnitude**2 * 1e-28 / self._tolerance if len(model.totals) == 4 else 0)

    def _run_request(
        self, kind: str, coef: FloatArray, *, working_set: IndexArray | None, **options: Any
    ) -> FloatArray:
        loss = self.loss
        if options["constant"] or options["smoothing"]:
            return loss.source.run(loss.team, loss.search.kernel, kind, coef, working_set=working_set, **options)
        if kind == "summary":
            point = loss.create_point(coef, self.find_modes(coef))._replace(shape=options["shape"], posterior=None)
            sums = loss.summarize(point, options["estimate"])
            sums[0] += self._excluded_weight
            return sums
        order = len(coef if working_set is None else working_set)
        size = {"gradient": 0, "diagonal": 2 * order}.get(kind, order * order)
        is_expected = options["expected"] and kind != "gradient" and not loss.layout.has_canonical_link
        if (model := self._evaluate(coef, options["shape"], is_expected)) is None:
            return np.full(loss.source.total_count + len(coef) + size, np.nan)
        totals, hessian = model.totals / loss.weight_scale, model.hessian / loss.weight_scale
        totals[0], totals[1] = (
            max(model.loss, 0 if loss.search.has_scale_dispersion else -np.inf) / loss.weight_scale,
            self._weight_sum,
        )
        match kind:
            case "diagonal":
                second_order = np.r_[hessian.diagonal(), np.zeros(order)]
            case "root":
                second_order = factor_hessian(loss.team, hessian, _ROOT_THRESHOLD * hessian.diagonal()).lower
            case _:
                second_order = hessian if working_set is None else hessian[np.ix_(working_set, working_set)]
        return np.concatenate([totals, model.gradient / loss.weight_scale, second_order.ravel()[:size]])

    def _evaluate(self, coef: FloatArray, shape: tuple[float, float], is_expected: bool) -> ReducedModel | None:
        key = coef.tobytes(), shape, is_expected
        if key == self._last_key:
            return self._last
        nearest, self.loss.shape = self.get_nearest_model(coef), shape
        step = coef - nearest.coef
        # The solver tests a direction for aliasing by a very long step, after which the effects need no iteration.
        is_probe = np.abs(step * self.loss.source.scaling[2]).max(initial=0) > _MAX_STEP and self._is_unit_free
        model = self._minimize(coef, nearest.solve_effects(step), is_expected=is_expected, is_probe=is_probe)
        if (model is None or not self.is_converged) and self._last_key and not is_probe:
            # After a long step, the linear prediction of the effects can be worse than none.
            model = self._minimize(coef, np.zeros(len(nearest.effects)), is_expected=is_expected)
        if model is None or (self._last_key and not self.is_converged):
            return model and dataclasses.replace(model, decrement=0.0)
        if not self._last_key or model.loss < self._best.loss:
            self._best = model
        self._last, self._last_key = model, key
        return model
