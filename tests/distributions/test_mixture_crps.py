"""The CRPS of mixtures, against sums and integrals of the squared difference between the cdf and a step."""

import numpy as np
import pytest
from scipy import integrate

from probreg import distributions
from probreg.distributions import Mixture, NegativeBinomial, Poisson, Tweedie

WEIGHTS = [0.5, 0.3, 0.2]


@pytest.mark.parametrize(
    "components",
    [
        [Poisson(mean) for mean in means]
        for means in ([1e-6, 2e-6, 5e-6], [0, 2, 3], [1e4, 1.02e4, 1.1e4], [3, 5e3, 4e4])
    ]
    + [
        [NegativeBinomial(mean, 3) for mean in (200, 300, 500)],
        [distributions.Binomial(probability, 500) for probability in (0.9, 0.95, 1)],
        [distributions.BetaBinomial(probability, 40, 0.2) for probability in (0.1, 0.3, 0.6)],
        [distributions.ZeroInflated(Poisson(mean), 0.4) for mean in (900, 1000, 1050)],
        [distributions.Hurdle(NegativeBinomial(mean, 1), 0.1) for mean in (1e-5, 1, 20)],
    ],
    ids=repr,
)
def test_crps_of_count_mixture_matches_sum(components):
    mixture = Mixture(components, WEIGHTS)
    counts, y = np.arange(mixture.isf(1e-12) + 2), mixture.median()
    expected = (np.where(counts < y, mixture.cdf(counts), mixture.sf(counts)) ** 2).sum()
    assert mixture.crps(y) == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize(
    "create",
    [
        Poisson,
        lambda mean: NegativeBinomial(mean, 0.7),
        lambda mean: distributions.Binomial(mean / (mean + 5), 30),
        lambda mean: distributions.ZeroInflated(Poisson(mean), 0.3),
    ],
)
def test_crps_of_count_mixture_with_small_and_large_rows_matches_sum(create):
    rng = np.random.default_rng(0)
    means = np.array([[1e-9, 0.1, 4], [60, 590, 800]])
    components = [create(means * rng.uniform(0.8, 1.2, means.shape)) for _ in range(3)]
    mixture = Mixture(components, rng.dirichlet(np.ones(3), means.shape))
    counts, y = np.arange(mixture.isf(1e-7).max() + 2)[:, None, None], mixture.median()
    expected = (np.where(counts < y, mixture.cdf(counts), mixture.sf(counts)) ** 2).sum(axis=0)
    assert mixture.crps(y) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    "create",
    [
        lambda k: Tweedie(100 * k, 300, 1.6),
        lambda k: Tweedie(1000 + 50 * k, 1, 1.3),
        lambda k: Tweedie(3 * k, 1, 1.08),
        lambda k: Tweedie(k, 5, 1.7 + 0.1 * k),
        lambda k: distributions.LogNormal(k, k),
        lambda k: distributions.LogNormal(5 * k, 0.01),
        lambda k: distributions.Weibull(0, k * k / 3),
        lambda k: distributions.LogLogistic(k, 0.6 * k),
        lambda k: distributions.GeneralizedPareto(k, k - 1.5),
        lambda k: distributions.GB2(k, 0.5, k, 1 / k),
        lambda k: distributions.SkewT(0.7 * k, k, 1, k / 2),
        lambda k: distributions.BoxCoxT(k, 0.2, k - 2.9 if k < 3 else 1, 5),
        lambda k: distributions.Beta(k / 4, k * k / 4),
    ],
)
def test_crps_of_continuous_mixture_matches_integral(create):
    mixture = Mixture([create(k) for k in (1, 2, 3)], WEIGHTS)
    y, levels = mixture.ppf(0.7), [0, 1e-9, 0.01, 0.2, 0.5, 0.8, 0.99, 1 - 1e-9, 1]
    modes = [1, 2, 3] if isinstance(mixture.components[0], distributions.SkewT) else []
    points = np.unique(np.concatenate([[y, *modes], *(component.ppf(levels) for component in mixture.components)]))
    points = np.arcsinh(np.clip(points, -1e200, 1e200))
    expected = integrate.tanhsinh(
        lambda u: np.where(np.sinh(u) < y, mixture.cdf(np.sinh(u)), mixture.sf(np.sinh(u))) ** 2 * np.cosh(u),
        points[:-1],
        points[1:],
        minlevel=3,
        maxlevel=6,
    ).integral.sum()
    assert mixture.crps(y) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("y", [-2.5, 0, 0.25, 3, 7.5, 40, 900.5])
def test_crps_of_count_mixture_at_any_outcome_matches_sum(y):
    mixture, counts = Mixture([NegativeBinomial(mean, 0.4) for mean in (2, 3, 6)], WEIGHTS), np.arange(1000)
    fractions = np.clip(y - counts, 0, 1)
    expected = max(-y, 0) + fractions @ mixture.cdf(counts) ** 2 + (1 - fractions) @ mixture.sf(counts) ** 2
    assert mixture.crps(y) == pytest.approx(expected, rel=1e-11)
    assert mixture.crps([y, np.inf, np.nan]) == pytest.approx([expected, np.inf, np.nan], rel=1e-9, nan_ok=True)
