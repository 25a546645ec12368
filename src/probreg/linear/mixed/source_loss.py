"""The loss of a model without eliminated effects, from the passes of the GLM solver's source."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from probreg._core.families.family import DISPERSION_FLAG, POWER_FLAG
from probreg._core.glm.pass_source import PassSource
from probreg._core.glm.shape_search import ShapeSearch
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.mapped_source import read_hessian
from probreg._typing import FloatArray
from probreg.linear.mixed.interfaces import Dispersion, VarianceUpdate

NO_VALUES = np.zeros(0)


@dataclass(frozen=True)
class DenseExpansion:
    """An `Expansion` that is its own `ReducedExpansion`."""

    loss: float
    gradient: FloatArray
    hessian: FloatArray
    log_determinant: float = 0.0

    def initialize_parameters(self) -> FloatArray:
        return NO_VALUES

    def eliminate_effects(self, parameters: FloatArray) -> Self:
        return self

    def solve_effects(self, step: FloatArray) -> FloatArray:
        return NO_VALUES

    def compute_update(self, step: FloatArray, covariance: FloatArray, dispersion: float) -> VarianceUpdate:
        return VarianceUpdate(NO_VALUES, NO_VALUES)


class SourceLoss:
    """A `Loss` in the source's centered and scaled coefficients. `weight_scale` makes the weights observations."""

    absorbed_count = 0.0

    def __init__(self, team: ThreadTeam, source: PassSource, search: ShapeSearch, weight_scale: float) -> None:
        self.team, self.source, self.search, self.weight_scale = team, source, search, weight_scale
        self.is_quadratic = search.is_quadratic

    def expand(self, coef: FloatArray, effects: FloatArray) -> DenseExpansion:
        source, search = self.source, self.search
        sums = source.run(self.team, search.kernel, "hessian", coef, expected=True, shape=search.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            sums *= self.weight_scale
        gradient, hessian = sums[source.total_count :][: source.size], read_hessian(sums, source.size)
        is_finite = np.isfinite(gradient).all() and np.isfinite(hessian).all()
        return DenseExpansion(float(sums[0]) if is_finite else math.inf, gradient, hessian)

    def compute_effect_penalty(self, effects: FloatArray, parameters: FloatArray) -> float:
        return 0.0

    def fit_shape(self, coef: FloatArray, effects: FloatArray) -> Dispersion:
        return fit_dispersion(self.search, self.team, self.source, coef, self.weight_scale)


def fit_dispersion(
    search: ShapeSearch, team: ThreadTeam, source: PassSource, coef: FloatArray, weight_scale: float
) -> Dispersion:
    """Do the work of `Loss.fit_shape`. Later passes take `shape=search.shape`."""
    # The dispersion under precision weights is that of a row with the weight 1.
    unit = weight_scale if search.has_precision_weights else 1.0
    if not search.estimate:
        return Dispersion(search.loss_scale * unit)
    (old_dispersion, old_power), deviance = search.shape, search.fit(team, source, coef)
    dispersion, power = search.shape
    if not search.has_scale_dispersion:
        return Dispersion(unit, shape_change=abs(dispersion - old_dispersion) / (dispersion + old_dispersion + 1e-3))
    ratio = None
    if search.estimate & DISPERSION_FLAG:
        ratio = deviance * weight_scale / (dispersion * unit) if dispersion else source.rows
    return Dispersion(dispersion * unit, ratio, abs(power - old_power) if search.estimate & POWER_FLAG else 0.0)
