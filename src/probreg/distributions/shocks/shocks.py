"""The joint distribution of the shocks: skewed common ones, and specific t ones that share a random scale."""

import dataclasses
import functools
import math
from typing import Self

import numpy as np
from numpy.typing import NDArray

from probreg._core.distributions.special import exp, log_gamma_ratio
from probreg._core.volatility.integration import JUMP_SCALE
from probreg._core.volatility.inversion import multiply_transforms
from probreg._typing import FloatArray
from probreg.distributions.shocks.transforms import (
    NORMAL_TRANSFORM,
    build_mixing_matrix,
    build_mixture_table,
    build_t_table,
    compute_jump_variance,
    find_df_positions,
)

_COMPONENT_SCALES = np.exp(np.arange(-1.0, 4.6, 0.25))


def draw_t_values(rng: np.random.Generator, df: FloatArray, count: int, jump_probability: float) -> NDArray[np.float32]:
    """Return len(df) x count standard t draws, by the polar method of Bailey (1994), of which some jump."""
    column = df.astype(np.float32)[:, None]
    radii = rng.standard_exponential((len(df), count), np.float32)
    radii *= 2 / column
    np.expm1(radii, out=radii)
    radii *= column
    angles = rng.random(radii.shape, np.float32)
    angles *= math.pi
    draws = np.multiply(np.sqrt(radii, out=radii), np.cos(angles, out=angles), out=radii)
    draws.reshape(-1)[rng.choice(draws.size, rng.binomial(draws.size, jump_probability), replace=False)] *= JUMP_SCALE
    return draws


def compute_t_log_kernels(
    squares: FloatArray, df: FloatArray, jump_probability: float
) -> tuple[FloatArray, FloatArray]:
    """Return the log densities, without their constants, of t variables that may jump; and their odds of a jump."""
    logs, exponents = np.log1p(squares / df), (df + 1) / 2
    ratios = np.exp(exponents * (logs - np.log1p(squares / (df * JUMP_SCALE**2))))
    odds = jump_probability / (1 - jump_probability) / JUMP_SCALE * ratios
    return np.log1p(odds) + math.log1p(-jump_probability) - exponents * logs, odds


def compute_specific_variances(df: FloatArray, jump_probability: float, mixing_scale: float = 0.0) -> FloatArray:
    return df / (df - 2) * (compute_jump_variance(jump_probability) / np.sinc(2 * mixing_scale))


def compute_t_log_constants(df: FloatArray) -> FloatArray:
    """Return the log density of each standard t distribution at 0."""
    return log_gamma_ratio(df / 2, 0.5) - 0.5 * math.log(2 * math.pi)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class CommonShock:
    """A normal mixture with mean 0 and variance 1."""

    weights: FloatArray
    means: FloatArray
    scales: FloatArray

    @classmethod
    def from_noncentral_t(cls, df: float, skew: float, component_count: int = len(_COMPONENT_SCALES)) -> Self:
        """Return a standardized noncentral t distribution, with its mixing distribution on a geometric grid."""
        scales = _COMPONENT_SCALES[:component_count]
        weights = np.exp(-df * np.log(scales) - df / (2 * scales**2))
        weights /= weights.sum()
        means = skew * (scales - weights @ scales)
        deviation = math.sqrt(weights @ (means**2 + scales**2))
        return cls(weights=weights, means=means / deviation, scales=scales / deviation)

    @functools.cached_property
    def components(self) -> FloatArray:
        """The logs of the components' peak densities, their means and their inverse scales."""
        return np.array([np.log(self.weights / self.scales / math.sqrt(2 * math.pi)), self.means, 1 / self.scales])

    @functools.cached_property
    def table(self) -> FloatArray:
        return build_mixture_table(self.weights, self.means, self.scales)

    def compute_log_terms(self, x: FloatArray) -> FloatArray:
        """Return the log of each component's weighted density at the vector `x`, with a row for each component."""
        peaks, means, inverse_scales = self.components[..., None]
        return peaks - 0.5 * ((x - means) * inverse_scales) ** 2

    def compute_log_density(self, x: FloatArray) -> FloatArray:
        terms = self.compute_log_terms(x.ravel())
        maximum = terms.max(axis=0)
        return (maximum + np.log(exp(terms - maximum).sum(axis=0))).reshape(x.shape)

    def draw_values(self, rng: np.random.Generator, count: int) -> FloatArray:
        indices = rng.choice(len(self.weights), count, p=self.weights)
        return self.means[indices] + self.scales[indices] * rng.standard_normal(count)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Shocks:
    """Independent common shocks, followed by exp(l) times independent standard t shocks, where l is logistic.

    Attributes
    ----------
    common : tuple of CommonShock
    df : ndarray
        Of each specific shock, from `MIN_DF` to `MAX_DF`.
    mixing_scale : float
        The scale of l, at most 0.2. It is 0 if and only if there is no specific shock.
    jump_probability : float
        The probability that a specific shock is multiplied by `JUMP_SCALE`, independently of the others.
    """

    common: tuple[CommonShock, ...]
    df: FloatArray
    mixing_scale: float
    jump_probability: float = 0.0

    @property
    def count(self) -> int:
        return len(self.common) + len(self.df)

    @functools.cached_property
    def deviations(self) -> FloatArray:
        """The standard deviation of each shock."""
        specific = np.sqrt(compute_specific_variances(self.df, self.jump_probability, self.mixing_scale))
        return np.concatenate([np.ones(len(self.common)), specific])

    @functools.cached_property
    def components(self) -> FloatArray:
        return np.array([shock.components for shock in self.common])

    def draw_values(self, rng: np.random.Generator, count: int) -> FloatArray:
        """Return shocks x count draws."""
        common = [shock.draw_values(rng, count) for shock in self.common]
        scales = np.exp(rng.logistic(0, self.mixing_scale, count))
        return np.vstack([*common, draw_t_values(rng, self.df, count, self.jump_probability) * scales])

    def compute_transforms(self, exposures: FloatArray) -> FloatArray:
        """Return the input of `invert_transforms` for sums x shocks exposures to the unit-variance shocks."""
        common_count = len(self.common)
        signed = np.stack([exposures[:, :common_count], -exposures[:, :common_count]], axis=1)
        table = np.concatenate([shock.table for shock in self.common])
        parts = multiply_transforms(table, 2.0 * np.arange(common_count), signed.reshape(-1, common_count), True)
        transforms = (parts[:, 0] + 1j * parts[:, 1]).reshape(len(exposures), 2, parts.shape[-1])
        if len(self.df):
            matrix, mixing_variance = build_mixing_matrix(self.mixing_scale)
            specific_exposures = np.ascontiguousarray(exposures[:, common_count:]) / math.sqrt(mixing_variance)
            table = build_t_table(self.jump_probability)
            parts = multiply_transforms(table, find_df_positions(self.df), specific_exposures, False)
            parts = (parts.reshape(-1, len(matrix)) @ matrix).reshape(parts.shape)
            specific = parts[:, :1] + 1j * parts[:, 1:]
            transforms += specific + specific * transforms
        transforms -= NORMAL_TRANSFORM
        return np.stack([transforms.real, transforms.imag], axis=2)
