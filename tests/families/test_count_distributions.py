"""The beta-binomial and scaled count distributions, against sums over SciPy's probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import betaln

from probreg.distributions import Binomial, Poisson
from probreg.distributions.discrete.beta_binomial import BetaBinomial
from probreg.distributions.discrete.scaled_count import ScaledCount
from probreg.estimators.rates import compute_extended_log_mass


def assert_matches_masses(distribution, support, masses):
    points = np.concatenate([support[::3], support[::4] + 0.3 * support[1], [-2, support[-1] + 5]])
    is_below, mean = support <= points[:, None], masses @ support
    assert_allclose(distribution.pmf(support), masses, rtol=1e-9, atol=1e-300)
    assert_allclose([distribution.mean(), distribution.var()], [mean, masses @ (support - mean) ** 2], rtol=1e-9)
    assert_allclose(distribution.cdf(points), is_below @ masses, rtol=1e-9, atol=1e-30)
    assert_allclose(distribution.sf(points), ~is_below @ masses, rtol=1e-9, atol=1e-30)
    half_mean_difference = masses @ np.abs(support - support[:, None]) @ masses / 2
    expected = np.abs(support - points[:, None]) @ masses - half_mean_difference
    assert_allclose(distribution.crps(points), expected, rtol=1e-8, atol=1e-11)
    levels = np.array([0.013, 0.4, 0.97])
    quantiles = support[np.searchsorted(masses.cumsum(), levels)]
    assert_allclose([distribution.ppf(levels), distribution.isf(1 - levels)], [quantiles, quantiles])
    shortfall = quantiles[-1] + masses @ np.maximum(support - quantiles[-1], 0) / 0.03
    assert_allclose(distribution.expected_shortfall(0.97, tail="upper"), shortfall, rtol=1e-8)
    pit_values = distribution.pit(distribution.sample(2000, rng=0), rng=1)
    assert stats.kstest(pit_values, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("trials", [1, 7, 300])
@pytest.mark.parametrize("probability", [1e-4, 0.3, 0.98])
@pytest.mark.parametrize("dispersion", [1e-3, 0.2, 30])
def test_beta_binomial_matches_scipy(trials, probability, dispersion):
    support = np.arange(trials + 1.0)
    masses = stats.betabinom.pmf(support, trials, probability / dispersion, (1 - probability) / dispersion)
    assert_matches_masses(BetaBinomial(probability, trials, dispersion), support, masses)


@pytest.mark.parametrize("method", ["log_score", "cdf", "logsf", "crps"])
def test_beta_binomial_without_dispersion_is_binomial(method):
    probability, trials = np.array([0, 1, 0.4, 0.4, 1e-30, 0.5]), np.array([5, 5, 0, 10**6, 5, 9])
    y = np.array([[0], [1], [5], [400_100], [np.nan], [np.inf], [-np.inf]])
    actual, expected = BetaBinomial(probability, trials, 0), Binomial(probability, trials)
    assert_allclose(getattr(actual, method)(y), getattr(expected, method)(y), rtol=1e-8, atol=1e-14)
    assert_array_equal(actual.ppf([[0], [0.3], [1]]), expected.ppf([[0], [0.3], [1]]))


def test_beta_binomial_tail_past_size_limit_raises():
    with pytest.raises(ValueError, match="Use fewer trials"):
        BetaBinomial(0.5, 10**12, 0.1).cdf(3)


def test_beta_binomial_extended_log_mass_matches_beta_function():

    y, a, b = np.array([0.4, 3.0, 6.5]), 3.0, 7.0
    expected = betaln(y + a, 7 - y + b) - betaln(a, b) - betaln(y + 1, 8 - y) - np.log(8)
    assert_allclose(compute_extended_log_mass(y, BetaBinomial(0.3, 7, 0.1)), expected, rtol=1e-10)


def test_scaled_count_matches_scipy():
    counts = np.arange(80)
    assert_matches_masses(ScaledCount(Poisson(6), 0.7), counts / 0.7, stats.poisson.pmf(counts, 6))
    assert_allclose(ScaledCount(Poisson([1, 2, 3]), [2, 4, 5])[1:].mean(), [0.5, 0.6])
