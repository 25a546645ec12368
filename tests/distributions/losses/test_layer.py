"""Layers, against sums over the outcomes of the severity and against quadrature."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate

from probreg import distributions
from probreg.distributions import GeneralizedPareto, LogNormal, Mixture, Poisson

SEVERITIES = [
    LogNormal(1, 1.5),
    GeneralizedPareto(2, 1.3),
    distributions.LogLogistic(0, 2.5),
    distributions.Weibull(1, 2),
    distributions.BoxCoxT(3, 0.4, -0.3, 5),
    distributions.StudentT(1, 2, 1),
    distributions.Tweedie(3, 2, 1.5),
    Mixture([GeneralizedPareto(2, 0.2), GeneralizedPareto(1, 1.1)], [0.9, 0.1]),
    LogNormal(1, 1.5).layer(0.5, 8),
]


def integrate_payments(function, low, high):
    points = np.unique(np.clip([low, 0.1, 1, 7, 8, 100, 1e4, high], low, high))
    return integrate.tanhsinh(function, points[:-1], points[1:], minlevel=4, atol=1e-300).integral.sum()


@pytest.mark.parametrize("severity", SEVERITIES, ids=repr)
@pytest.mark.parametrize(("deductible", "limit"), [(0, 5), (1, 1e6), (7, 1e-3)])
def test_layer_matches_integrals_of_severity(severity, deductible, limit):
    layer, y = severity.layer(deductible, limit), min(limit / 3, 2)
    mean = integrate_payments(lambda x: severity.sf(deductible + x), 0, limit)
    variance = integrate_payments(lambda x: 2 * x * severity.sf(deductible + x), 0, limit) - mean**2
    crps = integrate_payments(lambda x: severity.cdf(deductible + x) ** 2, 0, y)
    crps += integrate_payments(lambda x: severity.sf(deductible + x) ** 2, y, limit)
    assert_allclose([layer.mean(), layer.var(), layer.crps(y)], [mean, variance, crps], rtol=1e-7)
    quantile = np.clip(severity.ppf(0.9) - deductible, 0, limit)
    shortfall = quantile + 10 * integrate_payments(lambda x: severity.sf(deductible + x), quantile, limit)
    assert layer.value_at_risk(0.9, tail="upper") == quantile
    assert layer.expected_shortfall(0.9, tail="upper") == pytest.approx(shortfall, rel=1e-7)
    expected = [0, severity.cdf(deductible), severity.pdf(deductible + y), severity.sf(deductible + limit), 0]
    assert_allclose(layer.pdf([-1, 0, y, limit, 2 * limit]), expected)


@pytest.mark.parametrize(("deductible", "limit"), list(itertools.product([0, 2, 0.3], [3, 4.1, np.inf])))
def test_layer_of_counts_matches_sums(deductible, limit):
    counts = np.arange(60)
    masses, payments = Poisson(4).pmf(counts), np.clip(counts - deductible, 0, limit)
    layer, y = Poisson(4).layer(deductible, limit), np.unique(payments)[:8]
    assert_allclose(layer.pmf(y), (payments == y[:, None]) @ masses)
    assert_allclose(layer.cdf(y), (payments <= y[:, None]) @ masses)
    assert_array_equal(layer.ppf(layer.cdf(y)), y)
    crps = abs(payments - 1.5) @ masses - masses @ abs(payments - payments[:, None]) @ masses / 2
    mean = payments @ masses
    assert_allclose([layer.mean(), layer.var(), layer.crps(1.5)], [mean, (payments - mean) ** 2 @ masses, crps])


@pytest.mark.parametrize("xi", [0, 0.45, 0.7, 1.5, 2])
@pytest.mark.parametrize("deductible", [0, 20])
def test_unlimited_pareto_layer_matches_threshold_stability(xi, deductible):
    severity, excess = GeneralizedPareto(2, xi), GeneralizedPareto(2 + xi * deductible, xi)
    layer, probability = severity.layer(deductible), severity.sf(deductible)
    variance = probability * (excess.var() + (1 - probability) * excess.mean() ** 2) if xi < 0.5 else np.inf
    expected = [probability * excess.mean(), variance, probability**2 * excess.crps(0)]
    assert_allclose([layer.mean(), layer.var(), layer.crps(0)], expected, rtol=1e-7)


def test_remote_layer_of_infinite_mean_keeps_relative_accuracy():
    assert GeneralizedPareto(1, 1).layer(1e15, 1e15).mean() == pytest.approx(np.log(2), rel=1e-8)


def test_mixture_of_layers_equals_layer_of_mixture():
    components, q = [LogNormal([0, 1], 1), LogNormal(2, 0.5)], [[0.01], [0.6], [0.99]]
    outer, inner = Mixture(components).layer(1, 9), Mixture([component.layer(1, 9) for component in components])
    assert_allclose([*outer.ppf(q), outer.crps(3), outer.var()], [*inner.ppf(q), inner.crps(3), inner.var()])
    assert_array_equal(outer.ppf(q)[::2], [[0, 0], [9, 9]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LogNormal().layer(1, [1, 0]), r"limit must lie in \(0, inf\], but it is 0.0 in row 1"),
        (lambda: LogNormal().layer(np.nan), "deductible must lie in"),
        (lambda: LogNormal([0, 1]).layer([1, 2, 3]), "do not broadcast"),
        (lambda: distributions.MultivariateNormal([0, 0], np.eye(2)).layer(1), "must have one output"),
        (lambda: distributions.Categorical([0.5, 0.5], ["a", "b"]).layer(1), "must be increasing numbers"),
    ],
)
def test_layer_rejects_invalid_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "severity",
    [
        distributions.Gamma([2, 300], [0.1, 3]),
        distributions.LogNormal([0, 4], [0.05, 2]),
        distributions.Weibull([0, 3], [0.3, 2]),
        distributions.LogLogistic(1, [0.2, 0.8]),
        distributions.GB2(1, 0.5, [0.7, 2], [3, 0.9]),
        distributions.GeneralizedPareto(2, [[-0.3, 0.3], [0, 0.7]]),
    ],
)
@pytest.mark.parametrize(("deductible", "limit"), [(0, 50), (-1, 3), (1.5, 1e-4), (2, np.inf), (30, 1e6)])
def test_layer_var_closed_form_matches_quadrature(severity, deductible, limit):
    layer = severity.layer(deductible, limit)
    with np.errstate(all="ignore"):
        assert_allclose(layer.var(), layer._integrate_variance(layer.mean()), rtol=1e-6)
