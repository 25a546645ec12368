"""The gamma distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._typing import DataLike, FloatArray
from probreg.distributions.base import FunctionName
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.univariate import CompiledDistribution, run_kernel


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Gamma(CompiledDistribution):
    """Gamma distributions, with the shape 1 / dispersion and the scale mean * dispersion.

    Parameters
    ----------
    mean : float or array_like
        The mean, which is positive. It is stored as `mu`.
    dispersion : float or array_like
        The variance divided by mean^2, which is positive.
    """

    mu: FloatArray
    dispersion: FloatArray

    _row_fields: ClassVar = {"mu": 0, "dispersion": 0}
    _kernel_name = "gamma"

    def __init__(self, mean: DataLike, dispersion: DataLike) -> None:
        self._set_fields(mu=as_parameter(mean, "mean", 0), dispersion=as_parameter(dispersion, "dispersion", 0))

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(self.mu)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self.dispersion * self.mu**2)

    @override
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        if function in ("ppf", "isf") and self.dispersion.size == 1 and x.size == 1:
            # Rows that share a dispersion share their quantile's ratio to the mean.
            return self.mu * run_kernel(self._kernel_name, function, x, 1.0, self.dispersion)
        return super()._evaluate_function(function, x)

    @override
    def _compute_tail_square(self, x: FloatArray) -> FloatArray:
        growth = 1 + 2 * self.dispersion  # of the shape
        tail = run_kernel(self._kernel_name, "sf", x, self.mu * growth, self.dispersion / growth)
        return self.mu**2 * (1 + self.dispersion) * tail

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        draws = rng.standard_gamma(1 / self.dispersion, size)
        draws *= self.mu * self.dispersion
        return draws
