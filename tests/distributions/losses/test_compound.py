"""Compound distributions and their sums, against closed forms, Panjer's recursion and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from probreg import distributions
from probreg.distributions import (
    GB2,
    Binomial,
    Categorical,
    Compound,
    Gamma,
    GeneralizedPareto,
    Hurdle,
    LogNormal,
    Mixture,
    NegativeBinomial,
    Poisson,
    ZeroInflated,
)
from probreg.distributions.losses import pooling

LEVELS = np.array([0.01, 0.3, 0.7, 0.95, 0.995, 0.9999])


def compute_risk(distribution, level=0.995):
    return [distribution.value_at_risk(level, tail="upper"), distribution.expected_shortfall(level, tail="upper")]


def compute_panjer_masses(mean, dispersion, claim_masses):
    """Return the masses of a compound negative binomial distribution on the integers."""
    a = dispersion * mean / (1 + dispersion * mean)
    b, masses = mean / (1 + dispersion * mean) - a, np.zeros(len(claim_masses))
    masses[0] = (1 + dispersion * mean * (1 - claim_masses[0])) ** (-1 / dispersion)
    for k in range(1, len(masses)):
        terms = (a + b * np.arange(1, k + 1) / k) * claim_masses[1 : k + 1] * masses[k - 1 :: -1]
        masses[k] = terms.sum() / (1 - a * claim_masses[0])
    return masses


def create_levy_claims(scale):
    """Return Lévy distributions, which have no mean. The root of a sum's scale is the sum of the scales' roots."""
    return GB2(np.log(scale / 2e12), 1, 1e12, 0.5)


@pytest.mark.parametrize(("rate", "shape"), [(0.02, 2), (1, 0.3), (3, 2), (100, 1), (3000, 1.5), (20, 400)])
@pytest.mark.parametrize("policy_count", [None, 3, 1000])
def test_poisson_gamma_total_matches_tweedie(rate, shape, policy_count):
    power, mean = (shape + 2) / (shape + 1), 100 * rate * shape
    expected, claims = (
        distributions.Tweedie(mean, mean ** (2 - power) / (rate * (2 - power)), power),
        Gamma(100 * shape, 1 / shape),
    )
    total, y = Compound(Poisson(rate), claims), expected.ppf(LEVELS)
    if policy_count:
        total = Compound(Poisson(np.full(policy_count, rate / policy_count)), claims).sum()
        grid = expected.ppf(np.linspace(0.001, 0.999, 100))
        assert abs(total.cdf(grid) - expected.cdf(grid)).max() <= total.error_bound < 1e-3
        assert abs(total.sf(y[4:]) - expected.sf(y[4:])).max() <= total.tail_error_bound(y[4]) < 1e-4
    assert_allclose([total.mean(), total.var()], [expected.mean(), expected.var()], rtol=1e-11)
    assert_allclose(total.sf(y), expected.sf(y), rtol=3e-3)
    assert_allclose(total.pdf(y), expected.pdf(y), rtol=1e-2)
    for compute in (
        compute_risk,
        lambda distribution: distribution.crps(y),
        lambda distribution: distribution.ppf(LEVELS),
    ):
        assert_allclose(compute(total), compute(expected), rtol=0, atol=2e-3 * expected.std())


@pytest.mark.parametrize("severity", [Poisson(3), Categorical([0.1, 0.6, 0.3], [0, 2, 7])], ids=repr)
def test_integer_claims_match_panjer_recursion(severity):
    total, y = Compound(NegativeBinomial(4, 0.5), severity), np.arange(600)
    masses = compute_panjer_masses(4, 0.5, severity.pmf(y))
    for candidate in (total, total.sum()):
        assert_allclose(
            [candidate.pmf(y[:80]), candidate.cdf(y[:80] + 0.5)], [masses[:80], masses.cumsum()[:80]], atol=1e-8
        )
        assert_array_equal(candidate.ppf(LEVELS), np.searchsorted(masses.cumsum(), LEVELS))
        assert candidate.crps(9) == pytest.approx(((masses.cumsum() - (y >= 9)) ** 2).sum(), rel=1e-6)


@pytest.mark.parametrize(
    "severity",
    [
        LogNormal(0, 2),
        GeneralizedPareto(1, 0.8),
        GeneralizedPareto(1, 1.4),
        GeneralizedPareto(1, 1.4).layer(2, 50),
        Mixture([LogNormal(0, 1), LogNormal(1, 2)], [0.9, 0.1]).layer(1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("mean", [0.1, 3])
def test_heavy_tailed_risk_lies_between_panjer_bounds(severity, mean):
    # Claims that are rounded down and up give a smaller and a larger total.
    value_at_risk, shortfall = compute_risk(Compound(NegativeBinomial(mean, 0.5), severity))
    grid = np.linspace(0, 1.05 * value_at_risk, 2000)
    bounds = []
    for claim_cdf in (severity.cdf(grid + grid[1]), severity.cdf(grid)):
        cdf = compute_panjer_masses(mean, 0.5, np.diff(claim_cdf, prepend=0)).cumsum()
        index = np.searchsorted(cdf, 0.995)
        bounds.append((grid[index], grid[1] * (1 - cdf[:index]).sum()))
    assert bounds[0][0] <= value_at_risk <= bounds[1][0] < 1.01 * bounds[0][0]
    limits = [quantile + (mean * severity.mean() - limited_mean) / 0.005 for quantile, limited_mean in bounds]
    assert min(limits) <= shortfall <= max(limits)


@pytest.mark.parametrize("xi", [0.4, 0.9])
def test_pooled_heavy_tailed_risk_matches_panjer_recursion(xi):
    rng = np.random.default_rng(0)
    rates, scales = rng.gamma(2, 0.02, 300), rng.lognormal(0, 0.7, 300)
    risk = compute_risk(Compound(Poisson(rates), GeneralizedPareto(scales, xi)).sum())
    grid = np.linspace(0, 1.05 * risk[0], 3001)
    # The mean of the survival function over each cell gives lattice claims with the exact mean.
    limited_means = (rates * scales / (1 - xi)) @ (1 - (1 + xi * grid / scales[:, None]) ** (1 - 1 / xi))
    tails = np.diff(limited_means) / (grid[1] * rates.sum())
    survival = 1 - compute_panjer_masses(rates.sum(), 1e-9, -np.diff(tails, prepend=1)).cumsum()
    index = np.searchsorted(-survival, -0.005)
    shortfall = grid[index] + (rates @ scales / (1 - xi) - grid[1] * survival[:index].sum()) / 0.005
    assert_allclose(risk, [grid[index], shortfall], rtol=5e-4)


def test_pooled_integer_claims_match_panjer_recursion():
    rates, means = np.random.default_rng(0).gamma(2, [[0.02], [2]], (2, 500))
    total, y = Compound(Poisson(rates), Poisson(means)).sum(), np.arange(300)
    masses = compute_panjer_masses(rates.sum(), 1e-8, Poisson(means).pmf(y[:, None]) @ rates / rates.sum())
    assert_allclose([total.pmf(y), total.cdf(y)], [masses, masses.cumsum()], atol=1e-6)
    assert_array_equal(total.ppf(LEVELS), np.searchsorted(masses.cumsum(), LEVELS))


def test_quantiles_of_bounded_total_stay_in_support():
    assert Compound(Binomial(0.5, 2), distributions.Beta(0.5, 0.5)).isf([1e-9, 0]).tolist() == [2, 2]


def test_pareto_shortfall_matches_integral_of_quantiles():
    total = Compound(Poisson(2), GeneralizedPareto(1, 0.6))
    u = np.linspace(0, 45, 181)
    expected = integrate.simpson(total.isf(0.005 * np.exp(-u)) * np.exp(-u), x=u)
    assert compute_risk(total)[1] == pytest.approx(expected, rel=1e-4)


def test_layer_total_has_atoms_at_multiples_of_limit():
    claims = LogNormal(0, 2).layer(0.3, 1.7)
    total, (zero, full) = Compound(Poisson(0.4), claims), claims.pmf([0, 1.7])
    expected = np.exp(-0.4 * (1 - zero - full)) * stats.poisson.pmf(np.arange(4), 0.4 * full)
    for candidate in (total, total.sum(), Compound(Poisson(np.full(100, 0.004)), claims).sum()):
        assert_allclose(candidate.pmf(1.7 * np.arange(4)), expected, rtol=1e-6)
        assert_allclose(candidate.ppf([0.95, 0.995]), [1.7, 3.4], rtol=1e-14)


@pytest.mark.parametrize(
    "frequency",
    [
        Binomial(0.9, 5),
        Binomial(1, 60),
        distributions.BetaBinomial(0.3, 12, 0.4),
        ZeroInflated(Poisson(200), 0.6),
        Hurdle(NegativeBinomial(0.5, 2), 0.2),
        Hurdle(Poisson(900), 0),
        Mixture([Poisson(1), Poisson(6)]),
        Categorical([0.5, 0.3, 0.2]),
    ],
    ids=repr,
)
def test_any_frequency_matches_mixture_of_gamma_sums(frequency):
    total, counts = Compound(frequency, Gamma(3, 0.5)), np.arange(1, 1500)[:, None]
    y = total.ppf(LEVELS[2:])
    expected = (frequency.pmf(counts) * special.gammaincc(2 * counts, y / 1.5)).sum(axis=0)
    assert_allclose(expected, 1 - LEVELS[2:], rtol=3e-3)


@pytest.mark.parametrize("policy_count", [1, 5, 3000])
def test_sum_of_different_infinite_mean_claims_matches_levy(policy_count):
    scales = np.random.default_rng(0).lognormal(0, 1, policy_count)
    total, expected = (
        Compound(Binomial(np.ones(policy_count)), create_levy_claims(scales)).sum(),
        stats.levy(0, np.sqrt(scales).sum() ** 2),
    )
    assert_allclose(total.ppf(LEVELS), expected.ppf(LEVELS), rtol=2e-4)
    assert abs(total.cdf(expected.ppf(LEVELS)) - LEVELS).max() <= total.error_bound < 2e-3
    assert total.mean() == total.var() == compute_risk(total)[1] == np.inf


def test_large_heterogeneous_portfolio_matches_fourier_inversion():
    rng = np.random.default_rng(0)
    rates, means, dispersions = rng.lognormal([[-2], [7], [0]], [[0.7], [0.8], [0.3]], (3, 20_000))
    total = Compound(NegativeBinomial(rates, 1.5), Gamma(means, dispersions)).sum()
    t, y = (np.arange(32) + 0.5)[:, None] * 0.25 / total.std(), total.ppf(LEVELS)
    claim_transforms = (1 - 1j * t * means * dispersions) ** (-1 / dispersions)
    logs = -np.log(1 + 1.5 * rates * (1 - claim_transforms)).sum(axis=1, keepdims=True) / 1.5
    errors = abs(0.5 - 2 * t[0] / np.pi * (np.exp(logs - 1j * t * y).imag / t).sum(axis=0) - LEVELS)
    assert errors.max() <= total.error_bound < 2e-3
    assert errors[4] <= total.tail_error_bound(y[4]) < 2e-4


def test_sum_of_nearly_lognormal_gb2_claims_matches_lognormal():
    # With large shapes, the differences between the rows in loc, scale, p and q nearly offset each other.
    loc, log_scale, log_p, log_q = np.random.default_rng(0).normal(
        [[7], [0], [18], [18]], [[0.4], [0.1], [1], [1]], (4, 5000)
    )
    scale, frequency = np.exp(log_scale) / np.sqrt(np.exp(-log_p) + np.exp(-log_q)), Poisson(0.1)
    total = Compound(frequency, GB2(loc - scale * (log_p - log_q), scale, np.exp(log_p), np.exp(log_q))).sum()
    assert_allclose(
        compute_risk(total), compute_risk(Compound(frequency, LogNormal(loc, np.exp(log_scale))).sum()), rtol=3e-4
    )


def create_portfolios(count):
    rng = np.random.default_rng(1)
    rates, loc, scale = rng.lognormal(-2, 1, count), rng.normal(7, 1, count), rng.uniform(0.3, 0.9, count)
    return {
        "pareto": Compound(Poisson(rates), GeneralizedPareto(np.exp(loc), scale)),
        "limits": Compound(
            NegativeBinomial(rates, 2),
            LogNormal(loc, 2 * scale).layer(rng.choice([0, 500], count), rng.choice([1e4, 25e3, np.inf], count)),
        ),
        "rare": Compound(Poisson(rates / 20), LogNormal(loc, 2 * scale).layer(0, rng.uniform(1e3, 1e4, count))),
        "mixtures": Compound(
            Mixture([Poisson(rates), Poisson(2 * rates)]),
            Mixture([LogNormal(loc, scale), LogNormal(loc + 1, 2 * scale)], np.c_[scale, 1 - scale]),
        ),
        "two_families": Compound(
            Poisson(rates),
            Mixture([LogNormal(loc, 1).layer(), GeneralizedPareto(np.exp(loc), 0.6).layer()], [0.8, 0.2]),
        ),
        "zero_inflated": Compound(ZeroInflated(Poisson(30 * rates), 0.8), Gamma(np.exp(loc / 4), scale)),
        "sums_insured": Compound(Binomial(scale / 5), Categorical([1], [1]).layer(1 - np.exp(loc))),
        "dominant": Compound(NegativeBinomial(np.append(40, rates[1:]), 1), Gamma(np.exp(loc), 1)),
    }


@pytest.mark.parametrize("name", create_portfolios(2))
def test_pooled_sum_matches_unpooled_sum_and_simulation(name, monkeypatch):
    policies = create_portfolios(150)[name]
    total = policies.sum()
    risk = compute_risk(total)
    bound = total.tail_error_bound(risk[0])
    monkeypatch.setattr(pooling, "_MAX_UNPOOLED_COUNT", 150)
    monkeypatch.setattr(pooling, "_MIN_POINT_COUNT", 2048)
    exact = policies.sum()
    # The reference has a coarser lattice, whose own error is about 1e-6.
    assert abs(exact.cdf(risk[0]) - total.cdf(risk[0])) - 2e-6 <= bound < 5e-3
    assert_allclose(risk, compute_risk(exact), rtol=2e-3)
    assert stats.kstest(total.pit(policies.sample(2000, rng=0).sum(axis=1), rng=0), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_total_does_not_depend_on_units(unit):
    rng = np.random.default_rng(0)
    rates, loc = rng.gamma(2, 0.1, 500), rng.normal(size=500)
    base, scaled = (Compound(Poisson(rates), LogNormal(loc + np.log(factor), 1)) for factor in (1, unit))
    assert_allclose(compute_risk(scaled[:3]), unit * np.array(compute_risk(base[:3])), rtol=1e-9)
    assert_allclose(compute_risk(scaled.sum()), unit * np.array(compute_risk(base.sum())), rtol=1e-8)


@pytest.mark.parametrize("policy_count", [2, 100])
@pytest.mark.parametrize(("rate", "severity"), [(0, GeneralizedPareto(1, 3)), (2, GeneralizedPareto(1, -1).layer(5))])
def test_total_without_payments_is_zero(policy_count, rate, severity):
    policies = Compound(Poisson(np.full(policy_count, rate)), severity)
    for total in (policies[0], policies.sum()):
        assert_allclose(
            [total.mean(), total.var(), *compute_risk(total), total.sf(1), total.crps(2)], [0, 0, 0, 0, 0, 2]
        )


def test_stop_loss_layer_of_total_matches_tweedie():
    total, expected = Compound(Poisson([1, 3]), Gamma(1, 1)).sum(), distributions.Tweedie(4, 1, 1.5)
    actual, expected = total.layer([2, 8], 5), expected.layer([2, 8], 5)
    assert_allclose(
        [actual.mean(), actual.var(), actual.crps(1)], [expected.mean(), expected.var(), expected.crps(1)], rtol=1e-5
    )
    assert stats.kstest(total.pit(total.sample(3000, rng=0), rng=0), "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Compound(Gamma(1, 1), Poisson(1)), "frequency must be a distribution of counts"),
        (lambda: Compound(Poisson(1), 100), "severity must be a probreg distribution"),
        (lambda: Compound(Poisson(1), distributions.Normal([1, 2])), r"-inf in row 0. Use severity.layer\(0\)"),
        (lambda: Compound(Poisson([1, 2]), Gamma([1, 2, 3], 1)), "do not broadcast"),
        (lambda: Compound(Poisson([]), Gamma(1, 1)).sum(), "no rows"),
        (lambda: Compound(Poisson(1e12), Gamma(1, 1)).median(), "limit"),
        (lambda: Compound(Poisson(1e10), Gamma(1, 1)).sample(), "limit"),
    ],
)
def test_compound_rejects_invalid_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
