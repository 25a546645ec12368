"""Gibbs sampling of shocks under many linear constraints, where importance sampling degenerates."""

import dataclasses
import math

import numpy as np

from probreg._core.volatility.integration import JUMP_SCALE, run_gibbs_sweep
from probreg._typing import FloatArray, IndexArray
from probreg.distributions.shocks.integration import compute_log_sums
from probreg.distributions.shocks.shocks import Shocks, compute_t_log_constants, compute_t_log_kernels

_ANNEALING_CHAIN_COUNT, _ANNEALING_STEP_COUNT = 8, 400


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GibbsSampler:
    """Updates chains x shocks values and their log-scales in place.

    The constraints determine the pivots from the free shocks: a unit of free shock j lowers them by `slopes[j]`. With a
    `coupling` below 1 the slopes are reduced by that factor, around a solution of the constraints.
    """

    shocks: Shocks
    pivots: IndexArray  # ascending
    free: IndexArray  # ascending
    slopes: FloatArray
    rng: np.random.Generator

    def _compute_log_density(self, pivot_values: FloatArray, log_scales: FloatArray) -> FloatArray:
        """Return the log density of the pivots and the log-scale, without the t densities' constants."""
        common, scale = self.shocks.common, self.shocks.mixing_scale
        count = np.count_nonzero(self.pivots < len(common))
        df, distances = self.shocks.df[self.pivots[count:] - len(common)], np.abs(log_scales) / (scale or 1)
        squares = (pivot_values[:, count:] * np.exp(-log_scales)[:, None]) ** 2
        total = compute_t_log_kernels(squares, df, self.shocks.jump_probability)[0].sum(axis=1)
        for position, index in enumerate(self.pivots[:count]):
            total += common[index].compute_log_density(pivot_values[:, position])
        prior = -distances - 2 * np.log1p(np.exp(-distances)) - math.log(scale) if scale else 0
        return total - len(df) * log_scales + prior

    def _draw_components(self, values: FloatArray, log_scales: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the precision of the normal component that each shock comes from."""
        means, precisions = np.zeros(values.shape), np.empty(values.shape)
        for index, shock in enumerate(self.shocks.common):
            terms = shock.compute_log_terms(values[:, index]).T
            components = (terms + self.rng.gumbel(size=terms.shape)).argmax(axis=1)
            means[:, index], precisions[:, index] = shock.means[components], shock.scales[components] ** -2.0
        df, specific = self.shocks.df, np.s_[:, len(self.shocks.common) :]
        squares, variances = values[specific] ** 2, np.exp(2 * log_scales)[:, None]
        odds = compute_t_log_kernels(squares / variances, df, self.shocks.jump_probability)[1]
        is_jump = self.rng.random(odds.shape) * (1 + odds) < odds
        rates = (df * variances * np.where(is_jump, JUMP_SCALE**2, 1) + squares) / 2
        precisions[specific] = self.rng.standard_gamma((df + 1) / 2, rates.shape) / rates
        return means, precisions

    def run_sweep(self, values: FloatArray, log_scales: FloatArray, coupling: float = 1.0) -> None:
        means, precisions = self._draw_components(values, log_scales)
        slopes, deviations = coupling * self.slopes, values - means
        free, free_precisions = deviations.take(self.free, 1), precisions.take(self.free, 1)
        pivot_precisions = precisions.take(self.pivots, 1)
        scores = deviations.take(self.pivots, 1) * pivot_precisions
        curvatures = free_precisions + pivot_precisions @ (slopes**2).T
        normals = self.rng.standard_normal(free.shape)
        run_gibbs_sweep(free, free_precisions, curvatures, scores, pivot_precisions, slopes, normals)
        free += means[:, self.free]
        pivots = scores / pivot_precisions + means[:, self.pivots]
        if scale := self.shocks.mixing_scale:
            # A Metropolis step of the log-scale. The free specific shocks scale with it, so their density cancels.
            steps = self.rng.normal(0, 2 * scale / math.sqrt(len(self.pivots) * scale**2 + 0.3), len(values))
            changes = np.expm1(steps)[:, None] * free * (self.free >= len(self.shocks.common))
            proposed = pivots - changes @ slopes
            gains = self._compute_log_density(proposed, log_scales + steps) - self._compute_log_density(
                pivots, log_scales
            )
            is_accepted = gains > -self.rng.standard_exponential(len(values))
            log_scales += is_accepted * steps
            free += is_accepted[:, None] * changes
            pivots[is_accepted] = proposed[is_accepted]
        values[:, self.free], values[:, self.pivots] = free, pivots

    def integrate_by_annealing(self, mode: FloatArray, log_scale: float, deviation: float) -> float:
        """Return the log integral over the free shocks, by annealed importance sampling (Neal 2001).

        The coupling rises from 0, where the pivots stay at `mode` and only the log-scale needs integration.
        """
        common_count, chain_count, rng = len(self.shocks.common), _ANNEALING_CHAIN_COUNT, self.rng
        grid = log_scale + deviation * np.linspace(-12, 12, 241)
        terms = self._compute_log_density(mode[None, self.pivots].repeat(len(grid), 0), grid)
        log_sum = compute_log_sums(terms)[0]
        log_scales = rng.choice(grid, chain_count, p=np.exp(terms - log_sum))
        values = dataclasses.replace(self.shocks, mixing_scale=0.0).draw_values(rng, chain_count).T.copy()
        values[:, common_count:] *= np.exp(log_scales)[:, None]
        values[:, self.pivots] = mode[self.pivots]
        log_weights = np.full(chain_count, log_sum + math.log(deviation / 10 or 1 / len(grid)) - math.log(chain_count))
        for coupling in np.linspace(0, 1, _ANNEALING_STEP_COUNT + 1)[1:] ** 2:
            pivots = mode[self.pivots] - coupling * ((values - mode)[:, self.free] @ self.slopes)
            log_weights += self._compute_log_density(pivots, log_scales)
            log_weights -= self._compute_log_density(values[:, self.pivots], log_scales)
            values[:, self.pivots] = pivots
            self.run_sweep(values, log_scales, coupling)
        df = self.shocks.df[self.pivots[self.pivots >= common_count] - common_count]
        return float(compute_log_sums(log_weights)[0] + compute_t_log_constants(df).sum())
