"""REML for the quadratic model of a loss, which reads no data."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg._core.linalg.factorization import factorize
from probreg._core.linalg.inverse import compute_lower_inverse
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.linear.mixed.interfaces import Expansion, ReducedExpansion
from probreg.linear.mixed.prior import DiagonalPrior

_MAX_ITERATIONS, _MAX_HALVINGS = 100, 8
# The rounding error of the criterion, relative to its terms.
_ROUNDING_ERROR = 1e-14
# The smallest penalized loss that the model resolves, as a fraction of the loss at which it was expanded.
_MIN_RESOLVED_LOSS = 1e-12
MIN_DISPERSION = 1e-280


class Parameters(NamedTuple):
    """The variance parameters."""

    prior: FloatArray  # the log smoothing parameters
    effects: FloatArray  # those of the eliminated effects


class Evaluation(NamedTuple):
    """The minimum of the quadratic model at some variance parameters."""

    parameters: Parameters
    reduced: ReducedExpansion
    precision: FloatArray  # the diagonal of S, with the fixed ridge
    step: FloatArray
    covariance_root: FloatArray  # `covariance` is its transpose times itself
    covariance: FloatArray  # inverse(H + S), with 0 for aliased coefficients
    edf: FloatArray
    loss: float  # with the penalties
    dispersion: float
    criterion: float
    rounding_error: float  # of `criterion`


@dataclass(frozen=True, kw_only=True)
class WorkingModel:
    """The expansion of a loss at `coef`, with its prior."""

    team: ThreadTeam
    expansion: Expansion
    coef: FloatArray
    prior: DiagonalPrior
    ridge: FloatArray  # a fixed precision for each coefficient
    max_steps: FloatArray | float
    min_damping: FloatArray | float
    dispersion: float
    # An estimated dispersion is twice the penalized loss over this count, to which aliased coefficients are added.
    residual_count: float | None
    is_profiled: bool  # that loss is the model's minimum, and not the one that `dispersion` is for

    def evaluate(self, parameters: Parameters) -> Evaluation:
        reduced = self.expansion.eliminate_effects(parameters.effects)
        precision, prior_log_determinant = self.prior.compute_precision(parameters.prior)
        precision += self.ridge
        gradient = reduced.gradient + precision * self.coef
        # Damping shortens the step of a coefficient that has almost no information, and leaves the others' steps.
        damping = np.maximum(
            np.abs(reduced.gradient + self.ridge * self.coef) / self.max_steps - reduced.hessian.diagonal() - precision,
            self.min_damping,
        )
        lower, scale, is_aliased, condition = factorize(self.team, reduced.hessian + np.diag(precision + damping))
        root = compute_lower_inverse(self.team, lower) * scale
        root[is_aliased] = 0
        covariance = root.T @ root
        step = -(root @ gradient) @ root
        change = (
            step @ (reduced.gradient + (reduced.hessian @ step + damping * step) / 2)
            + precision @ np.square(self.coef + step) / 2
        )
        log_determinant = 2 * np.log(lower.diagonal() / scale)[~is_aliased].sum() - prior_log_determinant
        log_determinant += reduced.log_determinant
        loss, dispersion = reduced.loss + change, self.dispersion
        fit_term = loss / dispersion
        if self.residual_count is not None:
            count = self.residual_count + np.count_nonzero(is_aliased & (precision == 0))
            dispersion *= self.residual_count / count
            fit_term = loss / dispersion
            if self.is_profiled:
                loss = max(loss, _MIN_RESOLVED_LOSS * self.expansion.loss, MIN_DISPERSION)
                dispersion, fit_term = 2 * loss / count, count / 2 * math.log(loss)
        magnitude = abs(self.expansion.loss) / dispersion + abs(fit_term) + abs(prior_log_determinant) + condition**2
        return Evaluation(
            parameters=parameters,
            reduced=reduced,
            precision=precision,
            step=step,
            covariance_root=root,
            covariance=covariance,
            edf=np.vecdot(covariance, reduced.hessian),
            loss=loss,
            dispersion=dispersion,
            criterion=fit_term + log_determinant / 2,
            rounding_error=_ROUNDING_ERROR * (magnitude + abs(log_determinant)),
        )

    def minimize_criterion(self, parameters: Parameters, tolerance: float) -> Evaluation:
        """Update the parameters until the criterion is expected to fall by less than `tolerance`."""
        point = self.evaluate(parameters)
        for _ in range(_MAX_ITERATIONS):
            # For the prior's parameters, the fixed ridge is part of the data.
            mean, edf = self.coef + point.step, point.edf + self.ridge * point.covariance.diagonal()
            updates = (
                self.prior.compute_update(point.parameters.prior, mean, point.covariance, edf, point.dispersion),
                point.reduced.compute_update(point.step, point.covariance, point.dispersion),
            )
            # The criterion is linear in a small variance, and so exponential in its log precision.
            changes = np.maximum(updates[0].step, np.expm1(-updates[0].step)), np.abs(updates[1].step)
            if np.abs(updates[0].gradient) @ changes[0] + np.abs(updates[1].gradient) @ changes[1] < tolerance:
                break
            for halving in range(_MAX_HALVINGS):
                pairs = zip(point.parameters, updates, strict=True)
                trial = self.evaluate(Parameters(*(values + update.step / 2**halving for values, update in pairs)))
                if trial.criterion <= point.criterion + point.rounding_error:
                    break
            else:
                break
            is_stalled = halving > 0 and trial.criterion > point.criterion - point.rounding_error
            point = trial
            if is_stalled:
                break
        return point
