"""Proven bounds on the cdf of a portfolio, against closed forms and Panjer's recursion."""

import numpy as np
import pytest
from scipy import special, stats

from probreg.distributions import Binomial, Compound, Gamma, GeneralizedPareto, LogNormal, NegativeBinomial, Poisson
from probreg.distributions.losses import enclosure
from tests.distributions.losses.test_compound import compute_panjer_masses, create_levy_claims


@pytest.fixture(autouse=True)
def use_small_lattices(monkeypatch):
    monkeypatch.setattr(enclosure, "_TOTAL_POINT_COUNT", 1 << 16)


@pytest.mark.parametrize(("level", "max_width"), [(0.5, 0.05), (0.995, 0.002)])
@pytest.mark.parametrize("rate", [1, 100])
def test_cdf_bounds_poisson_gamma_enclose_series(rate, level, max_width):
    total = Compound(Poisson(np.full(100_000, rate / 100_000)), Gamma(2, 0.5)).sum()
    y, counts = total.ppf(level), np.arange(1, 400)
    lower, upper = total.compute_cdf_bounds(y)
    assert lower < 1 - stats.poisson.pmf(counts, rate) @ special.gammaincc(2 * counts, y) < upper < lower + max_width


def test_cdf_bounds_infinite_mean_claims_enclose_levy():
    scales = np.array([0.5, 1, 3, 9])
    total = Compound(Binomial(np.ones(4)), create_levy_claims(scales)).sum()
    lower, upper = total.compute_cdf_bounds(stats.levy(0, np.sqrt(scales).sum() ** 2).ppf(0.995))
    assert lower < 0.995 < upper < lower + 1e-5


@pytest.mark.parametrize("y", [0, 0.5, 7, 20.5])
def test_cdf_bounds_integer_claims_enclose_panjer_recursion(y):
    total = Compound(NegativeBinomial([2, 2], 1), Poisson(3)).sum()
    expected = compute_panjer_masses(4, 0.5, stats.poisson.pmf(np.arange(30), 3)).cumsum()[int(y)]
    lower, upper = total.compute_cdf_bounds(y)
    assert lower - 1e-15 <= expected <= upper + 1e-15
    assert upper - lower < (0.05 if y == 7 else 1e-4)
    assert total.compute_cdf_bounds(-1) == (0, 0)


@pytest.mark.parametrize(
    "severity", [GeneralizedPareto(np.linspace(1, 3, 4), 0.9), LogNormal(np.arange(4) / 2, 2.5)], ids=repr
)
def test_cdf_bounds_heavy_tails_bracket_value_at_risk_within_two_percent(severity):
    total = Compound(NegativeBinomial([0.1, 0.5, 1, 2], 0.7), severity).sum()
    value_at_risk = total.value_at_risk(0.995, tail="upper")
    assert total.compute_cdf_bounds(0.98 * value_at_risk)[1] < 0.995 < total.compute_cdf_bounds(1.02 * value_at_risk)[0]


@pytest.mark.parametrize(("level", "max_width"), [(0.5, 0.3), (0.995, 0.01)])
def test_cdf_bounds_many_different_policies_enclose_series(level, max_width, monkeypatch):
    monkeypatch.setattr(enclosure, "_TOTAL_POINT_COUNT", 1 << 21)
    # With one ratio of the variance to the mean, the total count is negative binomial.
    means, counts = np.linspace(0.1, 0.9, 4000), np.arange(1, 4000)
    total = Compound(NegativeBinomial(means, 0.5 / means), Gamma(np.full(4000, 2.0), 0.5)).sum()
    y, masses = total.ppf(level), stats.nbinom.pmf(counts, 2 * means.sum(), 1 / 1.5)
    lower, upper = total.compute_cdf_bounds(y)
    assert lower < 1 - masses @ special.gammaincc(2 * counts, y) < upper < lower + max_width


def test_cdf_bounds_geometric_knots_enclose_levy():
    scales = np.linspace(0.5, 9, 200)
    total = Compound(Binomial(np.ones(200)), create_levy_claims(scales)).sum()
    lower, upper = total.compute_cdf_bounds(stats.levy(0, np.sqrt(scales).sum() ** 2).ppf(0.995))
    assert lower < 0.995 < upper < lower + 0.003


def test_cdf_bounds_too_many_policies_raises():
    with pytest.raises(ValueError, match="200,000 policies"):
        Compound(Poisson(0.1), Gamma(np.linspace(1, 2, 200_000), 1)).sum().compute_cdf_bounds(100)
