"""Large samples are drawn in blocks, on several threads."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_limits

from probreg.distributions import Binomial, Gamma, InverseGaussian, NegativeBinomial, Normal, Poisson, StudentT, Tweedie

DISTRIBUTIONS = {
    "normal": lambda mean: Normal(mean, 2),
    "t": lambda mean: StudentT(3, mean, 2),
    "poisson": Poisson,
    "gamma": lambda mean: Gamma(mean, 0.5),
    "inverse gaussian": lambda mean: InverseGaussian(mean, 0.5),
    "negative binomial": lambda mean: NegativeBinomial(mean, 0.5),
    "tweedie": lambda mean: Tweedie(mean, 2, 1.5),
    "binomial": lambda mean: Binomial(mean / 10, 7),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize(("batch", "n"), [((), 140_000), ((3,), 50_000), ((50_000,), 3), ((400, 2), 200)])
def test_large_sample_matches_row_distributions(name, batch, n):
    distribution = DISTRIBUTIONS[name](np.random.default_rng(0).uniform(0.5, 9, batch))
    draws = distribution.sample(n, rng=1)
    assert draws.shape == (n, *batch)
    assert stats.kstest(distribution.pit(draws, rng=2).ravel(), "uniform").pvalue > 1e-3
    with threadpool_limits(1, user_api="openmp"):
        assert_array_equal(distribution.sample(n, rng=1), draws)


def test_large_sample_blocks_are_distinct():
    assert len(np.unique(Normal(0, 1).sample(400_000, rng=0))) == 400_000


@pytest.mark.parametrize("mean", [0, 1e-3, 2.5, 25, 26])
def test_poisson_large_sample_matches_masses(mean):
    draws = Poisson([mean, 1]).sample(30_000, rng=0)[:, 0]
    assert draws.dtype == np.int64
    expected = stats.poisson.cdf(np.arange(draws.max() + 1), mean)
    assert abs(np.bincount(draws).cumsum() / len(draws) - expected).max() < 1.63 / np.sqrt(len(draws))


def test_large_sample_with_one_huge_count_keeps_other_blocks():
    means = np.r_[np.full(120_000, 50.0), 1e20]
    draws = Poisson(means).sample(rng=0)
    assert draws[-1] == pytest.approx(1e20)
    assert draws[:-1].min() > 0
    assert draws[:-1].mean() == pytest.approx(50, abs=0.1)
