"""The CRPS and the expected shortfall, against their definitions as integrals."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from probreg.distributions import (
    BetaBinomial,
    Binomial,
    Categorical,
    Gamma,
    InverseGaussian,
    Mixture,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    Tweedie,
)

CONTINUOUS = [
    Normal(3, 0.2),
    *(StudentT(df, 1, 2) for df in (0.7, 0.9997, 1, 1.0006, 1.5, 4, 300, 1e12, np.inf)),
    *(Gamma(2, phi) for phi in (1e-8, 0.01, 0.6, 12, 1e3)),
    *(InverseGaussian(2, phi) for phi in (1e-9, 1e-3, 0.6, 12, 1e4)),
    *(Tweedie(2, phi, power) for phi in (1e-3, 0.7, 30, 1e7) for power in (1.03, 1.3, 1.6, 1.97)),
]
COUNTS = [
    *(Poisson(mean) for mean in (1e-10, 0.05, 3, 25, 27, 800, 1e7)),
    *(NegativeBinomial(mean, phi) for mean in (1e-6, 0.4, 12, 200) for phi in (0, 1e-13, 0.01, 1.3, 25)),
    *(Binomial(p, n) for p in (1e-9, 0.1, 0.5, 0.9, 1 - 1e-9) for n in (1, 2, 30, 61, 5000)),
    Categorical([0.2, 0, 0.5, 0.3]),
    Mixture([Poisson(0.5), Poisson(30)], [0.3, 0.7]),
    Mixture([Categorical([0.2, 0.8, 0]), Categorical([0.1, 0.3, 0.6])]),
]
MIXTURES = [
    Mixture([Normal(0, 1), Normal(5, 0.1), Normal(-1, 3)], [0.2, 0.3, 0.5]),
    Mixture([StudentT(2, 0, 1), StudentT(9, 7, 0.2)]),
    Mixture([Gamma(1, 4), Gamma(3, 0.1)]),
    Mixture([Tweedie(1, 4, 1.5), Tweedie(3, 1, 1.5)]),
    Mixture([InverseGaussian(1, 4), InverseGaussian(3, 0.1)]),
]
NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)


def integrate_function(function, distribution, y):
    """Integrate over the line, in subintervals between y and many quantiles. The tails are checked against mpmath."""
    levels = np.r_[10.0 ** -np.arange(60, 2, -0.25), np.linspace(0.01, 0.5, 150)]
    quantiles = np.r_[distribution.ppf(levels), distribution.isf(levels)]
    near_zero = quantiles.max() * 2.0 ** -np.arange(150) if distribution.support()[0] == 0 else []
    edges = np.unique(np.r_[quantiles, near_zero, y, 0])
    half_widths = np.diff(edges) / 2
    return (function(edges[:-1] + half_widths * (1 + NODES[:, None])) * half_widths * WEIGHTS[:, None]).sum()


@pytest.mark.parametrize("distribution", CONTINUOUS + MIXTURES, ids=repr)
def test_continuous_crps_matches_integral(distribution):
    for y in [-1.0, 0.0, *distribution.ppf([0.02, 0.6]), distribution.isf(1e-9)]:
        expected = integrate_function(
            lambda x, y=y: np.where(x < y, distribution.cdf(x), distribution.sf(x)) ** 2, distribution, y
        )
        assert_allclose(distribution.crps(y), expected, rtol=2e-6 if isinstance(distribution, Mixture) else 2e-9)


@pytest.mark.parametrize("distribution", COUNTS, ids=repr)
def test_count_crps_matches_sum(distribution):
    k = np.arange(distribution.ppf(1e-12) - 1, distribution.isf(1e-20) + 1)
    lower, upper = distribution.cdf(k), distribution.sf(k)
    for y in [-2.5, 0, 0.3, 1, distribution.median(), distribution.isf(0.01) + 0.75, 9000]:
        fraction = np.clip(y - k, 0, 1)
        expected = (fraction * lower**2 + (1 - fraction) * upper**2).sum() + max(k[0] - y, y - k[-1] - 1, 0)
        assert_allclose(distribution.crps(y), expected, rtol=1e-10)


def test_crps_of_wide_count_mixture_matches_sum():
    distribution = Mixture([NegativeBinomial(900, 1.5), NegativeBinomial(2000, 0.2)])
    k = np.arange(40_000)
    assert_allclose(distribution.crps(1000), ((distribution.cdf(k) - (k >= 1000)) ** 2).sum(), rtol=1e-7)


def test_crps_matches_mpmath(instruction_set):
    assert Poisson(800).crps(900) == pytest.approx(84.0474201071, abs=1e-9)
    assert StudentT(1).crps(0) == pytest.approx(2 * np.log(2) / np.pi, rel=1e-13)
    with mp.workdps(40):
        for mean in map(mp.mpf, (1e-8, 40, 1e12)):
            mean_minimum = mean * (1 - mp.exp(-2 * mean) * (mp.besseli(0, 2 * mean) + mp.besseli(1, 2 * mean)))
            assert Poisson(float(mean)).crps(0) == pytest.approx(float(mean_minimum), rel=1e-12, abs=0)
        for mean, phi in [(1e8, 50), (1e4, 1e4), (5, 0.5)]:
            odds = mp.mpf(mean) * phi
            mean_minimum = mean * (1 - (1 + odds) * mp.hyp2f1(1 / mp.mpf(phi) + 1, 0.5, 2, -4 * odds * (1 + odds)))
            assert NegativeBinomial(mean, phi).crps(0) == pytest.approx(float(mean_minimum), rel=1e-10)
        for shape in map(mp.mpf, (1e-9, 0.3, 1e10)):
            mean_minimum = 1 - 1 / (shape * mp.beta(0.5, shape))
            assert Gamma(1, float(1 / shape)).crps(0) == pytest.approx(float(mean_minimum), rel=1e-12, abs=0)


def test_divergent_crps_is_infinite():
    assert StudentT([0.5, 0.1]).crps(0).tolist() == [np.inf, np.inf]
    assert Gamma(1, 1).crps([-np.inf, np.inf]).tolist() == [np.inf, np.inf]


@pytest.mark.parametrize(
    "distribution",
    [distribution for distribution in CONTINUOUS + MIXTURES if getattr(distribution, "df", 2) > 1.1],
    ids=repr,
)
def test_continuous_shortfall_matches_integral(distribution):
    for level in (0.5, 0.99):
        upper_quantile, lower_quantile = distribution.ppf([level, 1 - level])
        excess = integrate_function(
            lambda x, upper_quantile=upper_quantile: distribution.sf(x) * (x > upper_quantile),
            distribution,
            upper_quantile,
        )
        deficit = integrate_function(
            lambda x, lower_quantile=lower_quantile: distribution.cdf(x) * (x < lower_quantile),
            distribution,
            lower_quantile,
        )
        assert_allclose(
            distribution.expected_shortfall(level, tail="upper"), upper_quantile + excess / (1 - level), rtol=1e-9
        )
        assert_allclose(
            distribution.expected_shortfall(level, tail="lower"),
            deficit / (1 - level) - lower_quantile,
            rtol=1e-9,
            atol=1e-13,
        )


@pytest.mark.parametrize("distribution", COUNTS, ids=repr)
def test_count_shortfall_splits_boundary_atom(distribution):
    k = np.arange(distribution.ppf(1e-20), distribution.isf(1e-30) + 1)
    for level in (0.6, 0.995):
        upper_mean = -np.diff(np.minimum(distribution.sf(np.r_[k[0] - 1, k]), 1 - level)) @ k / (1 - level)
        lower_mean = np.diff(np.minimum(distribution.cdf(np.r_[k[0] - 1, k]), 1 - level)) @ k / (1 - level)
        assert_allclose(distribution.expected_shortfall(level, tail="upper"), upper_mean, rtol=1e-8)
        assert_allclose(distribution.expected_shortfall(level, tail="lower"), -lower_mean, rtol=1e-8, atol=1e-13)


def test_risk_measures_return_positive_losses():
    returns = Normal(0.001, 0.02)
    assert returns.value_at_risk(0.99, tail="lower") == pytest.approx(0.02 * 2.3263478740408408 - 0.001)
    assert returns.expected_shortfall(0.975, tail="right") == pytest.approx(0.02 * 2.337802792201415 + 0.001)
    assert StudentT(1).expected_shortfall(0.9, tail="lower") == np.inf
    with pytest.raises(TypeError, match="tail"):
        returns.value_at_risk(0.99)
    for measure in (returns.value_at_risk, returns.expected_shortfall):
        with pytest.raises(ValueError, match=r"level=0.01 is below 0.5.*level=0.99"):
            measure([0.99, 0.01], tail="lower")
    with pytest.raises(ValueError, match="tail must be one of"):
        returns.expected_shortfall(0.99, tail="both")
    with pytest.raises(ValueError, match=r"level must lie in \(0, 1\)"):
        returns.value_at_risk(99, tail="upper")


def test_beta_binomial_crps_of_rare_successes_has_relative_accuracy():
    distribution = BetaBinomial(1e-14, 9, 3)
    tails = distribution.pmf(np.arange(9, 0, -1)).cumsum()
    assert_allclose(distribution.crps(0), np.sum(tails**2), rtol=1e-12)
