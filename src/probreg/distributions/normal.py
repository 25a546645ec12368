"""The normal distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._typing import DataLike, FloatArray, LabelsLike
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.univariate import CompiledDistribution
from probreg.errors import SingularScatterError


def require_density(scale: np.ndarray) -> None:
    """Raise if a scale is 0, which only a fit without any residual produces."""
    if not (scale.all() if scale.ndim else scale):
        raise SingularScatterError(
            "The output is fitted exactly, so its scale is 0 and it has no density. Drop the features that "
            "determine it, or add rows."
        )


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Normal(CompiledDistribution):
    """Normal distributions.

    Parameters
    ----------
    loc : float or array_like
        The mean.
    scale : float or array_like
        The standard deviation, which is positive.
    """

    loc: FloatArray
    scale: FloatArray

    _row_fields: ClassVar = {"loc": 0, "scale": 0}
    _kernel_name = "normal"

    def __init__(self, loc: DataLike = 0.0, scale: DataLike = 1.0) -> None:
        self._set_fields(loc=as_parameter(loc, "loc"), scale=as_parameter(scale, "scale", 0))

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(self.loc)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self.scale**2)

    @override
    def std(self) -> FloatArray:
        return self._broadcast_to_rows(self.scale)

    @override
    def log_score(self, y: LabelsLike) -> FloatArray:
        require_density(self.scale)
        return super().log_score(y)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        draws = rng.standard_normal(size)
        draws *= self.scale
        draws += self.loc
        return draws
