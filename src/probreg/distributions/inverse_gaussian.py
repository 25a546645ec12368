"""The inverse Gaussian distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._typing import DataLike, FloatArray
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.univariate import CompiledDistribution


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class InverseGaussian(CompiledDistribution):
    """Inverse Gaussian distributions, with the shape 1 / dispersion.

    Parameters
    ----------
    mean : float or array_like
        The mean, which is positive. It is stored as `mu`.
    dispersion : float or array_like
        The variance divided by mean^3, which is positive.
    """

    mu: FloatArray
    dispersion: FloatArray

    _row_fields: ClassVar = {"mu": 0, "dispersion": 0}
    _kernel_name = "inverse_gaussian"

    def __init__(self, mean: DataLike, dispersion: DataLike) -> None:
        self._set_fields(mu=as_parameter(mean, "mean", 0), dispersion=as_parameter(dispersion, "dispersion", 0))

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(self.mu)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self.dispersion * self.mu**3)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        # Michael, Schucany and Haas (1976), from the larger root, which has no cancellation at a large dispersion.
        half_square = rng.standard_normal(size) ** 2 * (self.mu * self.dispersion / 2)
        larger_root = 1 + half_square + np.sqrt(half_square) * np.sqrt(half_square + 2)
        return self.mu * np.where(rng.random(size) * (1 + larger_root) < 1, larger_root, 1 / larger_root)
