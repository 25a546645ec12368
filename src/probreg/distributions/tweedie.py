"""Tweedie's compound Poisson-gamma distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._core.distributions.special import expm1, log1p
from probreg._typing import DataLike, FloatArray
from probreg.distributions.base import FunctionName
from probreg.distributions.numerics.special import ComplexArray
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.poisson import draw_counts
from probreg.distributions.univariate import CompiledDistribution, run_kernel


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Tweedie(CompiledDistribution):
    """Tweedie distributions, with the variance dispersion * mean^power.

    Between the powers 1 and 2 the outcome is the sum of a Poisson number of gamma claims: it has an atom at 0, where
    `log_score` is the log mass, and a density above it.

    Parameters
    ----------
    mean : float or array_like
        The mean, which is not negative. It is stored as `mu`.
    dispersion : float or array_like
        The dispersion, which is positive.
    power : float or array_like
        From 1, where the outcome is the dispersion times a Poisson count, to 2, which gives the gamma distribution.
    """

    mu: FloatArray
    dispersion: FloatArray
    power: FloatArray

    _row_fields: ClassVar = {"mu": 0, "dispersion": 0, "power": 0}
    _bounded_fields = ("power",)
    _kernel_name = "tweedie"

    def __init__(self, mean: DataLike, dispersion: DataLike, power: DataLike) -> None:
        self._set_fields(
            mu=as_parameter(mean, "mean", 0, closed="left"),
            dispersion=as_parameter(dispersion, "dispersion", 0),
            power=as_parameter(power, "power", 1, 2, "both"),
        )

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(self.mu)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self.dispersion * self.mu**self.power)

    @override
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        values = super()._evaluate_function(function, x)
        if (is_gamma := self.power == 2).any():
            values = np.where(is_gamma, run_kernel("gamma", function, x, self.mu, self.dispersion), values)[()]
        if function != "log_score":
            return values
        # The density's series is also undefined at power 1 and mean 0.
        if (is_poisson := self.power == 1).any():
            counts = x / self.dispersion
            counts = np.where(np.isclose(counts, np.rint(counts), rtol=1e-15, atol=0), np.rint(counts), counts)
            values = np.where(is_poisson, run_kernel("poisson", function, counts, self.mu / self.dispersion), values)
        if not self.mu.all():
            values = np.where(self.mu == 0, np.where(abs(x) > 0, -np.inf, abs(x)), values)
        return values[()]

    @override
    def _has_atoms(self) -> bool:
        return True

    def _compute_log_characteristic(self, t: FloatArray) -> ComplexArray:
        """Return log E exp(i t Y), for a power above 1."""
        above_one, below_two = self.power - 1, np.maximum(2 - self.power, 1e-100)
        u, shape = self.dispersion * above_one * self.mu**above_one * t, below_two / above_one
        rate = self.mu**below_two / (self.dispersion * below_two)
        # This is exp(a + i b) - 1 through tan(b / 2), which needs one trigonometric call instead of three.
        modulus, tangent = expm1(-0.5 * shape * log1p(u * u)), np.tan(0.5 * shape * np.arctan(u))
        sine = 2 * (1 + modulus) * tangent / (1 + tangent * tangent)
        return rate * (modulus - sine * tangent) + 1j * (rate * sine)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        # These bounds avoid a division by 0, and change no digit of a draw.
        above_one, below_two = np.maximum(self.power - 1, 1e-100), np.maximum(2 - self.power, 1e-100)
        claim_counts = draw_counts(rng, self.mu**below_two / (self.dispersion * below_two), size)
        draws = rng.gamma(
            claim_counts * (below_two / above_one), self.dispersion * above_one * self.mu**above_one, size
        )
        return np.where(self.power == 1, claim_counts * self.dispersion, draws)
