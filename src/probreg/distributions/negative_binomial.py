"""The negative binomial distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._typing import DataLike, FloatArray
from probreg.distributions.numerics.special import ComplexArray, PanjerParameters, compute_panjer_log_pgf
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.poisson import draw_counts
from probreg.distributions.univariate import CompiledDistribution


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class NegativeBinomial(CompiledDistribution):
    """Negative binomial distributions, with the variance mean + dispersion * mean^2.

    Parameters
    ----------
    mean : float or array_like
        The mean, which is not negative. It is stored as `mu`.
    dispersion : float or array_like
        The reciprocal of R's theta. 0 gives the Poisson distribution.
    """

    mu: FloatArray
    dispersion: FloatArray

    _is_discrete = True
    _row_fields: ClassVar = {"mu": 0, "dispersion": 0}
    _kernel_name = "negative_binomial"

    def __init__(self, mean: DataLike, dispersion: DataLike) -> None:
        self._set_fields(
            mu=as_parameter(mean, "mean", 0, closed="left"),
            dispersion=as_parameter(dispersion, "dispersion", 0, closed="left"),
        )

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(self.mu)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self.mu + self.dispersion * self.mu**2)

    @override
    def _get_panjer_parameters(self) -> PanjerParameters | None:
        return PanjerParameters(self.mu, self.dispersion)

    @override
    def _has_closed_form_pgf(self) -> bool:
        return True

    @override
    def _compute_log_pgf(self, w: ComplexArray) -> ComplexArray:
        return compute_panjer_log_pgf(self.mu, self.dispersion, w)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        dispersion = np.maximum(self.dispersion, 1e-100)
        return draw_counts(rng, rng.gamma(1 / dispersion, self.mu * dispersion, size), size)
