"""Quadrature and importance sampling over the shocks that linear constraints leave free."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from probreg._core.volatility.integration import compute_node_log_densities, find_modes
from probreg._typing import FloatArray, IndexArray
from probreg.distributions.shocks.shocks import Shocks, compute_t_log_constants, draw_t_values

# The Fisher information of a location, for a common shock and for a specific one.
COMMON_INFORMATION, SPECIFIC_INFORMATION = 1.5, 0.75
_BLOCK_ELEMENTS = 1 << 18
# With at most this many directions the proposal is t with df=2, which reaches a distant second mode. Otherwise df=4.
_MAX_WIDE_DIRECTIONS = 3


class Nodes(NamedTuple):
    offsets: FloatArray  # active shocks x nodes
    scale_offsets: FloatArray
    log_weights: FloatArray
    weak_draws: np.ndarray  # weak shocks x nodes


def _build_sinh_rule(count: int, stretch: float) -> tuple[FloatArray, FloatArray]:
    """Return the nodes and log weights of a trapezoidal rule whose spacing grows beyond `stretch` deviations."""
    grid, step = np.linspace(-6, 6, count, retstep=True)
    return stretch * np.sinh(grid / stretch), np.log(step * np.cosh(grid / stretch))


def _compute_t_log_density(draws: FloatArray, df: int) -> FloatArray:
    """Return the joint log density of each column of independent standard t values."""
    return (compute_t_log_constants(np.array(df)) - (df + 1) / 2 * np.log1p(draws**2 / df)).sum(axis=-2)


@functools.cache
def _compute_prime_roots() -> FloatArray:
    numbers = np.arange(2, 1000)
    return np.sqrt(numbers[np.count_nonzero(numbers[:, None] % numbers == 0, axis=1) == 1])


def _draw_quasi_uniforms(rng: np.random.Generator, dimension: int, count: int) -> FloatArray:
    """Return dimension x count points of a randomly shifted Kronecker sequence."""
    return (rng.random((dimension, 1)) + _compute_prime_roots()[:dimension, None] * np.arange(count)) % 1


def _compute_t_quantiles(uniforms: FloatArray, df: int) -> FloatArray:
    """Return the quantiles of the t distribution with df 2 or 4, which have closed forms."""
    root = np.sqrt(np.maximum(4 * uniforms * (1 - uniforms), 1e-16))
    if df == 2:
        return (2 * uniforms - 1) * math.sqrt(2) / root
    return np.sign(uniforms - 0.5) * 2 * np.sqrt(np.maximum(np.cos(np.arccos(root) / 3) / root - 1, 0))


def compute_log_sums(log_terms: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the log of each row's sum of exponentials, and its effective number of terms."""
    maximum = np.maximum(log_terms.max(axis=-1), -1e300)
    terms = np.exp(log_terms - maximum[..., None])
    total = terms.sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return maximum + np.log(total), total**2 / np.vecdot(terms, terms)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Integrator:
    """Integrates the density of the shocks over an affine subspace, and over their common log-scale.

    The weak shocks hardly affect the constraints, and are drawn from their own distribution. The active ones, which
    include every common shock, move around their mode along `basis`.
    """

    shocks: Shocks
    active: IndexArray
    basis: FloatArray  # directions x active shocks, with about unit posterior variance along each
    log_jacobian: float
    weak: IndexArray = dataclasses.field(default_factory=lambda: np.empty(0, np.intp))
    weak_effects: FloatArray = dataclasses.field(default_factory=lambda: np.empty((0, 0)))  # active x weak shocks

    @functools.cached_property
    def _df(self) -> FloatArray:
        common_count = len(self.shocks.common)
        return self.shocks.df[self.active[common_count:] - common_count]

    @property
    def log_scale_deviation(self) -> float:
        """The approximate posterior standard deviation of the common log-scale."""
        scale, count = self.shocks.mixing_scale, max(len(self._df) - len(self.basis), 0)
        return scale / math.sqrt(1.1 * count * scale**2 + 0.3)

    @functools.cached_property
    def _log_constant(self) -> float:
        return float(compute_t_log_constants(self._df).sum()) + self.log_jacobian

    def _build_grid(self) -> Nodes:
        count = len(self.active)
        single_node, stretch = (np.zeros(1), np.zeros(1)), max(math.sqrt(count) / 2, 1)
        shifts, shift_weights = (
            _build_sinh_rule(min(11 + 600 // count, 181), stretch) if len(self.basis) else single_node
        )
        scales, scale_weights = single_node
        if deviation := self.log_scale_deviation:
            scales, scale_weights = _build_sinh_rule(min(11 + 300 // count, 15), max(stretch, 2.5))
            scales, scale_weights = deviation * scales, scale_weights + math.log(deviation)
        offsets = self.basis.sum(axis=0)[:, None] * shifts.repeat(len(scales))
        log_weights = (shift_weights[:, None] + scale_weights).ravel()
        return Nodes(offsets, np.tile(scales, len(shifts)), log_weights, np.empty((0, len(log_weights))))

    def draw_nodes(
        self, rng: np.random.Generator, count: int, other_modes: FloatArray | None = None, log_scale: float = 0.0
    ) -> Nodes:
        """Draw around the mode, or half of the nodes around `other_modes`, which are differences from the mode."""
        uniforms = _draw_quasi_uniforms(rng, len(self.basis) + 1, count)
        scale_offsets, log_densities = np.zeros(count), np.zeros(count)
        if deviation := self.log_scale_deviation:
            scale_steps = _compute_t_quantiles(uniforms[-1:], 4)
            scale_offsets = deviation * scale_steps[0].clip(-50, 50)
            log_densities = _compute_t_log_density(scale_steps, 4) - math.log(deviation)
        df, centers = 2 if len(self.basis) <= _MAX_WIDE_DIRECTIONS else 4, np.zeros((1, len(self.basis)))
        if other_modes is not None:
            centers = np.vstack([centers, np.linalg.lstsq(self.basis.T, other_modes.T)[0].T])
        sizes = np.full(len(centers), count // max(2 * len(centers) - 2, 1))
        sizes[0] += count - sizes.sum()
        shifts = centers[..., None] * np.exp(-log_scale - scale_offsets)
        steps = _compute_t_quantiles(uniforms[:-1], df)
        steps += shifts[np.arange(len(sizes)).repeat(sizes), :, np.arange(count)].T
        log_densities += compute_log_sums(_compute_t_log_density(steps - shifts, df).T + np.log(sizes / count))[0]
        offsets = self.basis.T @ steps
        weak_draws = draw_t_values(
            rng, self.shocks.df[self.weak - len(self.shocks.common)], count, self.shocks.jump_probability
        )
        if len(self.weak):
            offsets += self.weak_effects @ weak_draws
        return Nodes(offsets, scale_offsets, -log_densities - math.log(count), weak_draws)

    @property
    def is_quadrature(self) -> bool:
        return len(self.basis) <= 1 and not len(self.weak)

    @functools.cached_property
    def _nodes(self) -> Nodes:
        if self.is_quadrature:
            return self._build_grid()
        nodes = self.draw_nodes(np.random.default_rng(0), min(max((1 << 20) // len(self.active), 1024), 8192))
        return nodes._replace(weak_draws=np.empty(0))

    def find_modes(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return find_modes(np.ascontiguousarray(points), self.basis, self._df, self.shocks.mixing_scale)

    def compute_log_terms(self, modes: FloatArray, log_scales: FloatArray, nodes: Nodes) -> FloatArray:
        shocks, offsets, scale_offsets = self.shocks, nodes.offsets, nodes.scale_offsets
        terms = compute_node_log_densities(
            modes,
            log_scales,
            offsets,
            scale_offsets,
            shocks.components,
            self._df,
            shocks.mixing_scale,
            shocks.jump_probability,
            len(self.basis),
        )
        return terms + (nodes.log_weights + self._log_constant)

    def integrate_points(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log integral through each row of `points`, and the effective number of its nodes."""
        result, block_length = np.empty((2, len(points))), max(_BLOCK_ELEMENTS // len(self._nodes.log_weights), 1)
        for start in range(0, len(points), block_length):
            modes, log_scales = self.find_modes(points[start : start + block_length])
            result[:, start : start + len(modes)] = compute_log_sums(
                self.compute_log_terms(modes, log_scales, self._nodes)
            )
        return result[0], result[1]

    def assemble_shocks(self, mode: FloatArray, log_scale: float, nodes: Nodes) -> FloatArray:
        """Return shocks x nodes."""
        values, scales = np.empty((self.shocks.count, len(nodes.log_weights))), np.exp(log_scale + nodes.scale_offsets)
        values[self.weak], values[self.active] = nodes.weak_draws, nodes.offsets
        values *= scales
        values[self.active] += mode[:, None]
        return values
