"""Distributions of shocks with known parameters, and draws of them that do not use the library's sampler."""

import numpy as np

from probreg.distributions.shocks.multivariate import MultivariateShockSum
from probreg.distributions.shocks.shocks import CommonShock, Shocks


def create_distribution(output_count, common_count=1, seed=0, **options):
    """Return outputs with common shocks, their own shocks, and a weaker dependence between neighbors."""
    rng = np.random.default_rng(seed)
    common = tuple(CommonShock.from_noncentral_t(6 + k, -0.6) for k in range(common_count))
    shocks = Shocks(common=common, df=rng.uniform(4.5, 9, output_count), mixing_scale=0.1, jump_probability=0.002)
    distances = np.abs(np.subtract.outer(np.arange(output_count), np.arange(output_count)))
    loadings = np.hstack([rng.uniform(0.5, 1.2, (output_count, common_count)), 0.8 * 0.25**distances]) / 100
    names = tuple(f"y{index}" for index in range(output_count))
    return MultivariateShockSum._from_loadings(
        rng.normal(0, 1e-3, output_count), loadings, shocks, names=names, **options
    )


def draw_outputs(distribution, count, seed=1):
    rng, shocks = np.random.default_rng(seed), distribution.shocks
    components = [rng.choice(len(shock.weights), count, p=shock.weights) for shock in shocks.common]
    common = [rng.normal(shock.means[k], shock.scales[k]) for shock, k in zip(shocks.common, components, strict=True)]
    specific = rng.standard_t(shocks.df, (count, len(shocks.df))) * np.exp(
        rng.logistic(0, shocks.mixing_scale, (count, 1))
    )
    specific *= np.where(rng.random(specific.shape) < shocks.jump_probability, 6, 1)
    return distribution.loc + np.column_stack([*common, specific]) @ distribution.loadings.T


def build_grid(scale, count=61):
    """Return the nodes and weights of a quadrature over the real line."""
    grid, step = np.linspace(-4.5, 4.5, count, retstep=True)
    return scale * np.sinh(grid), scale * step * np.cosh(grid)
