"""Log-densities, tails and quantiles over extreme parameters."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from probreg.distributions import Binomial, Gamma, InverseGaussian, NegativeBinomial, Normal, Poisson, StudentT, Tweedie
from tests.distributions import exact

CONTINUOUS = [
    Normal(3, 1e-3),
    *(StudentT(df, 0, 2) for df in (1e-3, 0.3, 1, 2.5, 4, 30, 250, 1e4, 1e9, 1e18, np.inf)),
    *(Gamma(mean, phi) for mean, phi in [(1e-9, 1e7), (2, 30), (2, 4), (5, 1), (1e9, 0.2), (3, 0.011), (3, 0.009)]),
    Gamma(7, 1e-6),
    *(InverseGaussian(mean, phi) for mean, phi in [(1, 1e-7), (50, 1e-4), (2, 0.5), (1e3, 1), (1e-3, 1e12)]),
]
COUNTS = [
    *(Poisson(mean) for mean in (1e-200, 1e-9, 0.3, 7, 45, 130, 1200, 3e6)),
    *(NegativeBinomial(*pair) for pair in itertools.product((1e-7, 2.5, 300, 1e6), (1e-14, 1e-5, 0.004, 0.6, 30, 1e6))),
    *(Binomial(p, n) for p, n in itertools.product((1e-12, 0.02, 0.5, 0.93), (1, 12, 700, 10**6))),
    Binomial(1.0, 40, complement=1e-30),
]
COMPOUND = [
    Tweedie(*triple)
    for triple in [
        (1e-6, 50, 1.5),
        (150, 400, 1.6),
        (2, 1, 1.5),
        (3, 0.7, 1.02),
        (4, 2, 1.2),
        (5, 3, 1.95),
        (90, 0.2, 1.4),
        (1, 20, 1.998),
    ]
]
LEVELS = np.array([1e-250, 1e-30, 1e-7, 0.004, 0.12, 0.43])


def assert_exact(distribution, points, rtol=2e-11):
    points = np.unique(points[np.isfinite(points)])
    expected = np.array([exact.compute_logs(distribution, y) for y in points]).T
    assert_allclose(distribution.log_score(points), expected[0], rtol=rtol, atol=rtol)
    for actual, expected_logs in zip(
        (distribution.logcdf(points), distribution.logsf(points)), expected[1:], strict=True
    ):
        assert_allclose(actual, expected_logs, rtol=10 * rtol, atol=1e-300)
    assert_allclose(distribution.cdf(points), np.exp(expected[1]), rtol=20 * rtol, atol=1e-300)
    assert_allclose(distribution.sf(points), np.exp(expected[2]), rtol=20 * rtol, atol=1e-300)


@pytest.mark.parametrize("distribution", CONTINUOUS, ids=repr)
def test_continuous_log_functions_match_mpmath(distribution):
    points = np.r_[distribution.ppf(LEVELS), distribution.isf(LEVELS), 1e-30, 1e9, 1e40]
    assert_exact(distribution, points[abs(points) > 1e-290])


@pytest.mark.parametrize("distribution", COUNTS, ids=repr)
def test_count_log_functions_match_mpmath(distribution):
    assert_exact(
        distribution,
        np.minimum(np.r_[distribution.ppf(LEVELS), distribution.isf(LEVELS), 0, 1, 3, 1e12], distribution.support()[1]),
    )


@pytest.mark.parametrize("distribution", COMPOUND, ids=repr)
def test_tweedie_log_functions_match_mpmath(distribution):
    points = np.r_[0, 1e-8, distribution.ppf([1e-9, 0.4]), distribution.isf([1e-40, 1e-8, 0.03])]
    assert_exact(distribution, points[(points == 0) | (points > 1e-290)])


@pytest.mark.parametrize(
    "distribution", CONTINUOUS + COMPOUND + [Tweedie(1e6, 1e-3, 1.3), Tweedie(2, 1, 2 - 1e-9)], ids=repr
)
def test_quantiles_invert_tails(distribution):
    levels = np.r_[10.0 ** -np.arange(300, 1, -7), np.linspace(0.01, 0.99, 57), 1 - 1e-9]
    for quantiles, tail, sign in (
        (distribution.ppf(levels), distribution.cdf, 1),
        (distribution.isf(levels), distribution.sf, -1),
    ):
        assert not np.isnan(quantiles).any()
        finite = np.isfinite(quantiles)
        x, q = quantiles[finite], levels[finite]
        margin = sign * (1e-11 * abs(x) + 1e-290)
        assert (tail(x - margin) <= q * (1 + 1e-12)).all()
        assert (tail(x + margin) >= q * (1 - 1e-12)).all()
        assert (sign * (tail(np.copysign(1e300, quantiles[~finite])) - levels[~finite]) * quantiles[~finite] < 0).all()


@pytest.mark.parametrize("distribution", [*COUNTS, Poisson(1e14), Tweedie(3, 0.1, 1)], ids=repr)
def test_count_quantiles_are_exact(distribution):
    unit = 0.1 if isinstance(distribution, Tweedie) else 1
    levels = np.r_[LEVELS, np.linspace(0.01, 0.99, 57), 1 - 1e-9, 1 - 2**-53]
    k = distribution.ppf(levels)
    assert (distribution.cdf(k) >= levels).all()
    assert (distribution.cdf(np.where(k < 2**52, k - unit, -1)) < levels).all()
    assert_array_equal(
        distribution.ppf(distribution.cdf(k[:-2][distribution.cdf(k[:-2]) < 1])), k[:-2][distribution.cdf(k[:-2]) < 1]
    )
    k = distribution.isf(levels)
    assert ((distribution.sf(k) <= levels) & (distribution.sf(np.where(k < 2**52, k - unit, -1)) > levels)).all()


def test_extreme_tails_match_reference_values(instruction_set):
    assert Poisson(1200).logcdf(3) == pytest.approx(-1180.51902792, abs=1e-8)
    assert_exact(Gamma(3, 1e-4), np.array([1.0, 2.99, 3.02, 9.0]))
    assert_exact(Binomial(0.3, 5000), np.array([2.0, 1490, 1530, 4000]))


def test_tails_are_accurate_when_square_overflows():
    assert_exact(StudentT(3), np.array([-1e250, 1e170]))
    assert Normal().logsf(1e100) == pytest.approx(-5e199)


def test_tweedie_converges_to_poisson_and_gamma():
    y = np.array([0.25, 1.75, 2.25, 6.25, 30.25])
    assert_allclose(Tweedie(2, 0.5, 1).logsf(y), Poisson(4).logsf(2 * y), rtol=1e-14)
    assert_allclose(Tweedie(2, 0.5, 1 + 1e-9).logsf(y), Poisson(4).logsf(2 * y), rtol=1e-6)
    assert_allclose(Tweedie(2, 0.5, 1 + 1e-6).crps(y), Poisson(4).crps(2 * y) / 2, rtol=1e-3)
    for method in ("logcdf", "logsf", "crps", "log_score"):
        for power in (2, 2 - 1e-10):
            assert_allclose(getattr(Tweedie(2, 0.5, power), method)(y), getattr(Gamma(2, 0.5), method)(y), rtol=1e-7)


def test_tweedie_extreme_tail_matches_log_density():
    distribution = Tweedie(2, 1, 1.5)
    y = np.array([1e6, 1e13, 1e20, 1e100])
    assert_allclose(distribution.logsf(y), distribution.log_score(y), rtol=1e-6)


@pytest.mark.parametrize(("dispersion", "power"), [(1, 1.55), (0.02, 1.55), (1e-3, 1.3), (0.05, 1.02), (0.3, 1.99)])
def test_tweedie_tails_and_quantiles_match_direct_sum(instruction_set, dispersion, power):
    distribution, levels = Tweedie(3, dispersion, power), np.array([0.03, 0.2, 0.5, 0.9, 0.999])
    rate, scale = 3 ** (2 - power) / (dispersion * (2 - power)), dispersion * (power - 1) * 3 ** (power - 1)
    claims = np.arange(1, 60 + 2 * rate)[:, None]
    masses = stats.poisson.pmf(claims, rate)
    masses /= masses.sum() + np.exp(-rate)
    x = np.r_[distribution.isf(1 - levels), distribution.isf(1e-12)]
    upper_tails = (masses * stats.gamma.sf(x, claims * (2 - power) / (power - 1), scale=scale)).sum(axis=0)
    assert_allclose(distribution.sf(x), upper_tails, rtol=1e-11)
    assert_allclose(upper_tails, np.r_[1 - levels, 1e-12], rtol=1e-11)


def test_tweedie_quantiles_invert_tails_for_random_parameters():
    rng = np.random.default_rng(0)
    distribution, q = Tweedie(1, 10 ** rng.uniform(-4, 0, 3000), rng.uniform(1.005, 1.995, 3000)), rng.random(3000) ** 8
    for quantiles, tail in ((distribution.ppf(q), distribution.cdf), (distribution.isf(q), distribution.sf)):
        assert_allclose(tail(quantiles)[quantiles > 0], q[quantiles > 0], rtol=2e-12)


@pytest.mark.parametrize(
    "distribution",
    [
        Tweedie(1, 5, 1.99),
        Tweedie(1, 20, 1.999),
        Tweedie(1, 1, 1.95),
        InverseGaussian(1e6, 1e6),
        InverseGaussian(1, 50),
    ],
    ids=repr,
)
def test_extreme_lower_shortfall_matches_quantile_integral(distribution):
    mean = integrate.quad(distribution.ppf, 0, 0.01, epsabs=0, epsrel=1e-11, limit=200)[0] / 0.01
    assert_allclose(-distribution.expected_shortfall(0.99, tail="lower"), mean, rtol=1e-9)


def test_extreme_lower_shortfall_of_counts_matches_sum():
    distribution, cdf = NegativeBinomial(1e14, 8), stats.nbinom(1 / 8, 1 / (1 + 8e14)).cdf
    quantile = distribution.ppf(0.02)
    assert_allclose(
        -distribution.expected_shortfall(0.98, tail="lower"),
        quantile - cdf(np.arange(quantile)).sum() / 0.02,
        rtol=1e-11,
    )


def test_normal_quantiles_match_mpmath(instruction_set):
    levels = np.r_[10.0 ** -np.arange(320, 0, -11), np.geomspace(2e-4, 0.49, 30), 0.5 - 2**-53]
    quantiles = Normal().ppf(levels)
    with mp.workdps(40):
        errors = [float((mp.ncdf(z) - q) / mp.npdf(z) / z) for q, z in zip(levels, quantiles, strict=True)]
    assert_allclose(errors, 0, atol=1e-15)


@pytest.mark.parametrize("method", ["logcdf", "sf", "ppf", "isf", "crps"])
@pytest.mark.parametrize("family", [StudentT, Gamma, InverseGaussian])
def test_vector_kernels_with_mixed_methods_match_single_rows(instruction_set, family, method):
    """Adjacent rows need different series, fractions and quadratures."""
    rng = np.random.default_rng(0)
    shapes, levels = 10 ** rng.uniform(-2, 6, 41), rng.random(41) ** 6
    distribution = StudentT(np.r_[np.inf, shapes[1:]]) if family is StudentT else family(2, 1 / shapes)
    x = levels if method in ("ppf", "isf") else np.where(shapes > 3, distribution.isf(levels), levels)
    expected = [getattr(row, method)(value) for row, value in zip(distribution, x, strict=True)]
    assert_allclose(getattr(distribution, method)(x), expected, rtol=1e-13)


@pytest.mark.parametrize("power", [1.05, 1.3, 1.6, 1.95])
def test_tweedie_central_tails_match_direct_sum(instruction_set, power):
    rng, shape = np.random.default_rng(0), (2 - power) / (power - 1)
    rates, claims = 10 ** rng.uniform(-3, 1.9, 60), np.arange(1, 200)[:, None]
    means, x = rates * shape, rng.gamma(shape * np.maximum(rng.poisson(rates), 1))
    distribution = Tweedie(means, means ** (1 - power) / (power - 1), power)
    masses = stats.poisson.pmf(claims, rates)
    masses /= masses.sum(axis=0) + np.exp(-rates)
    assert_allclose(distribution.sf(x), (masses * stats.gamma.sf(x, claims * shape)).sum(axis=0), rtol=1e-11)
    upper_means = (masses * claims * shape * stats.gamma.sf(x, claims * shape + 1)).sum(axis=0)
    assert_allclose(distribution.layer(x).mean(), upper_means - x * distribution.sf(x), rtol=1e-9)
