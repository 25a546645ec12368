"""A GLM family whose dispersion also comes from a predictor."""

import dataclasses
import functools
import math
import operator
from collections.abc import Hashable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from probreg._core.families.family import DISPERSION_FLAG, Kernel
from probreg._core.families.family_arrays import FamilyRows
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray, LabelsLike
from probreg.distributions.base import Distribution
from probreg.errors import SingularScatterError
from probreg.families.base import Family
from probreg.families.distributional.base import Distributional, exponentiate_scale, refine_constants
from probreg.families.distributional.parameters import Parameter
from probreg.families.normal import Normal
from probreg.families.predictive import MIN_PREDICTIVE_DF, RowUncertainty, Uncertainty, build_distribution

# Where a shape dispersion starts when its best constant is 0, so that a fit can still move it.
_START_EXCESS_VARIANCE = 0.01


@functools.cache
def _list_parameters(link: str, has_dispersion: bool) -> tuple[Parameter, ...]:
    return Parameter("mean", link), *[Parameter("dispersion", "log", spread_exponent=0.5)] * has_dispersion


@dataclasses.dataclass(frozen=True)
class MeanDispersion(Distributional):
    """A GLM family with a last predictor for the log of its dispersion, if it has one.

    Parameters
    ----------
    link : str
        Taken from `base`.
    base : Family
        The GLM family. A Tweedie's power must be set.
    """

    base: Family = dataclasses.field(default_factory=Normal)

    def __post_init__(self) -> None:
        object.__setattr__(self, "link", self.base.link)

    @property
    def has_dispersion(self) -> bool:
        return "dispersion" in self.shape_parameters

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        if self.is_categorical:
            return tuple(Parameter(f"logit[{label}]") for label in (self.base.get_classes() or ())[: self.n_location])
        return _list_parameters(self.link, self.has_dispersion)

    @property
    def n_predictors(self) -> int:
        return self.n_location + self.has_dispersion

    @property
    def n_location(self) -> int:
        return self.base.n_predictors

    @property
    def n_mean_predictors(self) -> int:
        return self.n_location

    def kernel(self, *, start: ArrayLike | None = None, empirical: bool = False) -> Kernel:
        classes, power = len(self.base.get_classes() or ()), self.base.get_shape().get("power") or 1.5
        return Kernel(
            self.name,
            self.link,
            self.n_predictors,
            classes=classes,
            distributional=True,
            power=power,
            start=start,
            empirical=empirical,
        )

    def encode(self, y: LabelsLike, weights: np.ndarray | None = None) -> tuple[Self, np.ndarray]:
        base, values = self.base.encode(y, weights)
        return self if base is self.base else dataclasses.replace(self, base=base), values

    def require_domain(
        self, y: np.ndarray, weights: np.ndarray | None = None, size: np.ndarray | None = None, first_row: int = 0
    ) -> None:
        self.base.require_domain(y, weights, size, first_row)

    def get_shape(self) -> dict[str, float | None]:
        return self.base.get_shape()

    def get_classes(self) -> tuple[Hashable, ...] | None:
        return self.base.get_classes()

    def _get_location(self, predictors: ArrayLike) -> np.ndarray:
        values = np.asarray(predictors, dtype=float)
        return values[..., 0] if self.has_dispersion else values

    def mean(self, predictors: ArrayLike, size: ArrayLike | None = None) -> FloatArray:
        return self.base.mean(self._get_location(predictors), size)

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        dispersion = exponentiate_scale(np.asarray(predictors, dtype=float)[..., -1]) if self.has_dispersion else 1.0
        return self.base.law(self._get_location(predictors), size, dispersion)

    def build_row_predictive(
        self,
        predictors: FloatArray,
        size: FloatArray | None,
        precisions: FloatArray | None,
        uncertainty: RowUncertainty | None,
    ) -> Distribution:
        if uncertainty is None and precisions is None:
            return self.distribution(predictors, size)
        dispersion = np.exp(predictors[:, -1].clip(-600, 600)) if self.has_dispersion else 1.0
        inputs = self.base, predictors[:, 0], size, precisions, dispersion
        if uncertainty is None:
            return build_distribution(*inputs, None, None)
        residual_df = np.maximum(uncertainty.residual_df, MIN_PREDICTIVE_DF if self.is_gaussian else 0)
        inflation = 1 / uncertainty.residual_fraction
        return build_distribution(
            *inputs,
            Uncertainty(inflation, inflation, inflation, residual_df),
            uncertainty.location_variance[:, 0],
            uncertainty.group_variance,
        )

    def fit_constant(
        self,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        size: np.ndarray | None = None,
        team: ThreadTeam | None = None,
    ) -> np.ndarray:
        rows = FamilyRows(team, self.base.kernel(), y, weights, size)
        start = rows.start()
        if self.has_dispersion:
            dispersion = rows.fit_shape(np.broadcast_to(start, (len(y), 1)), DISPERSION_FLAG)[0]
            if self.has_shape_dispersion and dispersion == 0:
                return np.append(start, math.log(_START_EXCESS_VARIANCE / max(self.base.mean(start)[0], 1)))
            if dispersion == 0:
                raise SingularScatterError(
                    "y has one value in every row (or 1 sample), so there is no spread to model."
                )
            start = np.append(start, math.log(dispersion))
        if size is None and self.link != "probit":
            return start
        return refine_constants(FamilyRows(team, self.kernel(), y, weights, size), len(y), start)


# MeanDispersion forwards each declared property to its base.
for _name in Family.__annotations__.keys() - {"link"}:
    setattr(MeanDispersion, _name, property(operator.attrgetter(f"base.{_name}")))
