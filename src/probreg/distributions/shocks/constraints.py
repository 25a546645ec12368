"""The density of linear combinations of shocks, and draws of the shocks given those combinations."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack, solve_triangular

from probreg._typing import FloatArray
from probreg.distributions.shocks.gibbs import GibbsSampler
from probreg.distributions.shocks.integration import (
    COMMON_INFORMATION,
    SPECIFIC_INFORMATION,
    Integrator,
    compute_log_sums,
)
from probreg.distributions.shocks.shocks import Shocks
from probreg.errors import SingularScatterError

# A common shock becomes a pivot only where the specific ones cannot meet a constraint.
_COMMON_PIVOT_WEIGHT = 1e-3
_MIN_PIVOT = 1e-11
# A free shock is weak if the constraints carry less information about it than this, or if enough others carry more.
_MIN_ACTIVE_INFORMATION, _MAX_ACTIVE_COUNT = 0.02, 48
# Importance sampling has degenerated below this effective number of draws.
_MIN_EFFECTIVE_COUNT = 12
# With fewer constraints it degenerates only between distant modes, which Gibbs sampling does not cross either.
_MIN_GIBBS_CONSTRAINTS = 10
_BLOCK_DRAW_COUNT, _MIN_EFFECTIVE_BLOCK_DRAWS = 4096, 400
# The cost of an explanation is roughly its negative log density, relative to the best one.
_MIN_OUTLIER, _MAX_EXPLANATION_COUNT, _MAX_EXPLANATION_COST = 4.0, 16, 12.0
_CHAIN_COUNT, _BURN_IN_SWEEPS = 128, 60


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Unmixing:
    """A right inverse of loadings that have at most one more shock than outputs. It saves their factorization.

    The shocks (I - left @ right) @ matrix @ (y / output_scales) / shock_scales give the outputs y.
    """

    matrix: FloatArray
    left: FloatArray
    right: FloatArray
    output_scales: FloatArray
    shock_scales: FloatArray
    null_vectors: FloatArray  # none or one, before the division by shock_scales
    log_determinant: float

    def compute_log_density(self, shocks: Shocks, residuals: FloatArray) -> FloatArray:
        points = residuals / self.output_scales @ self.matrix.T
        points -= points @ self.right.T @ self.left.T
        directions = self.null_vectors / self.shock_scales
        lengths = np.sqrt(SPECIFIC_INFORMATION * np.vecdot(directions, directions))
        integrator = Integrator(
            shocks=shocks,
            active=np.arange(shocks.count),
            basis=directions / lengths[:, None],
            log_jacobian=-self.log_determinant - float(np.log(lengths).sum()),
        )
        return integrator.integrate_points(points / self.shock_scales)[0]


class Constraints:
    """The equations `loadings @ shocks = residuals`, solved for one pivot shock each."""

    def __init__(self, shocks: Shocks, loadings: FloatArray) -> None:
        self._shocks, count = shocks, len(loadings)
        self._norms = np.linalg.norm(loadings, axis=1)
        weights = np.where(np.arange(shocks.count) < len(shocks.common), _COMMON_PIVOT_WEIGHT, 1)
        factors, swaps = np.empty((shocks.count, 0)), np.empty(0, np.intp)
        if count:
            scaled = loadings * weights
            scaled /= np.where(self._norms > 0, self._norms, 1)[:, None]
            factors, swaps, _ = lapack.dgetrf(scaled.T, overwrite_a=True)
        if count > shocks.count or not (np.abs(factors.diagonal()) > _MIN_PIVOT).all():
            raise SingularScatterError(
                "Some of these outputs are determined by the others, so they have no joint density. Remove one of them."
            )
        order = np.arange(shocks.count)
        for index, other in enumerate(swaps):
            order[index], order[other] = order[other], order[index]
        self._factors, self._pivot_order = np.asfortranarray(factors[:count]), np.argsort(order[:count])
        self._pivots, self._free = np.sort(order[:count]), np.sort(order[count:])
        self._pivot_weights = weights[self._pivots]
        slopes = self._solve_lower(factors[count:][np.argsort(order[count:])].T)
        self._slopes = np.ascontiguousarray(slopes / weights[self._free, None])
        self._log_determinant = float(np.log(np.abs(factors.diagonal()) * self._norms / self._pivot_weights).sum())

    def _solve_lower(self, columns: FloatArray) -> FloatArray:
        solution = solve_triangular(self._factors, columns, "T", lower=True, unit_diagonal=True, check_finite=False)
        return solution[self._pivot_order].T * self._pivot_weights

    def _solve_points(self, residuals: FloatArray) -> FloatArray:
        """Return the active shocks that give each row of `residuals` when the free ones are 0."""
        active = self._integrator.active
        points = np.zeros((len(residuals), len(active)))
        upper_solution = solve_triangular(self._factors, (residuals / self._norms).T, "T", check_finite=False)
        points[:, np.searchsorted(active, self._pivots)] = self._solve_lower(upper_solution)
        return points

    def _select_active_shocks(self) -> np.ndarray:
        """Return a mask of the free shocks: the common ones, and those that the constraints inform beyond them."""
        is_active = self._free < len(self._shocks.common)
        common = self._slopes[is_active]
        products = common @ self._slopes.T
        explained = np.linalg.solve(products[:, is_active] + 2 * np.eye(len(common)), products) * products
        information = np.vecdot(self._slopes, self._slopes) - explained.sum(axis=0)
        strongest = np.argsort(-information, kind="stable")[:_MAX_ACTIVE_COUNT]
        is_active[strongest] |= (information[strongest] > _MIN_ACTIVE_INFORMATION) | (len(is_active) == 1)
        return is_active

    @functools.cached_property
    def _integrator(self) -> Integrator:
        is_active = self._select_active_shocks()
        active = np.union1d(self._pivots, self._free[is_active])
        directions = np.zeros((len(self._free), len(active)))
        directions[:, np.searchsorted(active, self._pivots)] = -self._slopes
        directions[is_active, np.searchsorted(active, self._free[is_active])] = 1
        information = np.where(np.isin(active, self._pivots), SPECIFIC_INFORMATION, 1)
        information[: len(self._shocks.common)] = COMMON_INFORMATION
        strong, weak = directions[is_active], directions[~is_active]
        lower = np.linalg.cholesky(strong * information @ strong.T)
        basis = np.ascontiguousarray(solve_triangular(lower, strong, lower=True))
        return Integrator(
            shocks=self._shocks,
            active=active,
            basis=basis,
            log_jacobian=-self._log_determinant - float(np.log(lower.diagonal()).sum()),
            weak=self._free[~is_active],
            weak_effects=(weak - weak * information @ basis.T @ basis).T,
        )

    def _create_sampler(self, rng: np.random.Generator) -> GibbsSampler:
        return GibbsSampler(shocks=self._shocks, pivots=self._pivots, free=self._free, slopes=self._slopes, rng=rng)

    def compute_log_density(self, residuals: FloatArray) -> FloatArray:
        """Return the log density of each row of `residuals`."""
        integrator, points = self._integrator, self._solve_points(residuals)
        log_densities, effective_counts = integrator.integrate_points(points)
        if integrator.is_quadrature or len(self._pivots) < _MIN_GIBBS_CONSTRAINTS:
            return log_densities
        for row in np.flatnonzero(effective_counts < _MIN_EFFECTIVE_COUNT):
            (active_mode,), (log_scale,) = integrator.find_modes(points[row : row + 1])
            mode, sampler = np.zeros(self._shocks.count), self._create_sampler(np.random.default_rng(0))
            mode[integrator.active] = active_mode
            log_integral = sampler.integrate_by_annealing(mode, log_scale, integrator.log_scale_deviation)
            log_densities[row] = log_integral - self._log_determinant
        return log_densities

    def _list_explanations(self, point: FloatArray) -> FloatArray | None:
        """Return solutions in which the pivots, or one free shock alone, cause an outlier. Each may be near a mode."""
        active = self._integrator.active
        is_active, pivot_columns = np.isin(self._free, active), np.searchsorted(active, self._pivots)
        if not (
            0 < len(self._pivots) < _MIN_GIBBS_CONSTRAINTS and is_active.any() and np.abs(point).max() > _MIN_OUTLIER
        ):
            return None
        slopes, solutions = self._slopes[is_active], np.tile(point, (int(is_active.sum()) + 1, 1))
        values = slopes @ point[pivot_columns] / (np.vecdot(slopes, slopes) + _MIN_ACTIVE_INFORMATION**2)
        solutions[1:, pivot_columns] -= values[:, None] * slopes
        solutions[1 + np.arange(len(values)), np.searchsorted(active, self._free[is_active])] = values
        costs = 2 * np.log1p(solutions**2 / 4).sum(axis=1)
        order = np.argsort(costs, kind="stable")[:_MAX_EXPLANATION_COUNT]
        return solutions[order[costs[order] < costs.min() + _MAX_EXPLANATION_COST]]

    def _iterate_blocks(
        self, residuals: FloatArray, rng: np.random.Generator
    ) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
        """Yield shocks x draws, their log-scales and their normalized weights, without end."""
        integrator = self._integrator
        points = self._solve_points(residuals[None])
        modes, log_scales = integrator.find_modes(points)
        explanations = self._list_explanations(points[0])
        other_modes = None if explanations is None else explanations - modes
        for block in itertools.count():
            nodes = integrator.draw_nodes(rng, _BLOCK_DRAW_COUNT, other_modes, log_scales[0])
            (terms,) = integrator.compute_log_terms(modes, log_scales, nodes)
            log_sum, effective_count = compute_log_sums(terms)
            values, weights = integrator.assemble_shocks(modes[0], log_scales[0], nodes), np.exp(terms - log_sum)
            is_degenerate = effective_count < _MIN_EFFECTIVE_BLOCK_DRAWS and len(self._pivots) >= _MIN_GIBBS_CONSTRAINTS
            if block == 0 and is_degenerate:
                break
            yield values, log_scales[0] + nodes.scale_offsets, weights
        starts, sampler = rng.choice(len(weights), _CHAIN_COUNT, p=weights), self._create_sampler(rng)
        chains, chain_scales = values.T[starts], log_scales[0] + nodes.scale_offsets[starts]
        for _ in range(_BURN_IN_SWEEPS):
            sampler.run_sweep(chains, chain_scales)
        while True:
            values, scales = np.empty((self._shocks.count, _BLOCK_DRAW_COUNT)), np.empty(_BLOCK_DRAW_COUNT)
            for start in range(0, _BLOCK_DRAW_COUNT, _CHAIN_COUNT):
                sampler.run_sweep(chains, chain_scales)
                values[:, start : start + _CHAIN_COUNT], scales[start : start + _CHAIN_COUNT] = chains.T, chain_scales
            yield values, scales, np.full(_BLOCK_DRAW_COUNT, 1 / _BLOCK_DRAW_COUNT)

    def iterate_weighted_draws(self, residuals: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield reproducible blocks of shocks x draws given `residuals`, with weights that sum to 1 over all blocks."""
        block_count = min(max(8000 // self._shocks.count, 16), 64)
        for values, _, weights in itertools.islice(
            self._iterate_blocks(residuals, np.random.default_rng(0)), block_count
        ):
            yield values, weights / block_count

    def iterate_draws(self, residuals: FloatArray, count: int, rng: np.random.Generator) -> Iterator[FloatArray]:
        """Yield blocks of equally likely draws x shocks given `residuals`, `count` draws in all."""
        sampler = self._create_sampler(rng)
        for values, log_scales, weights in self._iterate_blocks(residuals, rng):
            indices = rng.choice(len(weights), min(count, math.ceil(0.5 / (weights @ weights))), p=weights)
            draws = values.T[indices]
            # Resampling repeats draws, and a sweep separates the copies.
            sampler.run_sweep(draws, log_scales[indices])
            yield draws
            if (count := count - len(draws)) == 0:
                return
