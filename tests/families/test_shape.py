"""Maximum-likelihood dispersion and power, against a direct search on the log-likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from probreg import families
from probreg._core.families.family_arrays import FamilyRows
from probreg.distributions.univariate import run_kernel

LOG_DENSITY = {
    "normal": lambda y, mean, phi: stats.norm.logpdf(y, mean, np.sqrt(phi)),
    "gamma": lambda y, mean, phi: stats.gamma.logpdf(y, 1 / phi, scale=mean * phi),
    "inverse_gaussian": lambda y, mean, phi: stats.invgauss.logpdf(y, mean * phi, scale=1 / phi),
    "negative_binomial": lambda y, mean, phi: stats.nbinom.logpmf(y, 1 / phi, 1 / (1 + phi * mean)),
    "tweedie": lambda y, mean, phi: run_kernel("tweedie", "log_score", y, mean, phi, 1.3),
}


def fit_shape(family, y, predictors, weights=None):
    return FamilyRows(None, family.kernel(), y, weights).fit_shape(predictors, family.estimate)


def draw_tweedie(rng, mean, phi, power):
    counts = rng.poisson(mean ** (2 - power) / ((2 - power) * phi))
    return rng.gamma(counts * (2 - power) / (power - 1), phi * (power - 1) * mean ** (power - 1))


@pytest.mark.parametrize("name", LOG_DENSITY)
@pytest.mark.parametrize("true_dispersion", [0.02, 0.8, 30])
def test_fit_shape_dispersion_maximizes_likelihood(name, true_dispersion):
    rng = np.random.default_rng(1)
    predictors, weights = rng.normal(3, 1, 400), rng.uniform(0, 2, 400)
    family = families.get_family(name, "log", **({"power": 1.3} if name == "tweedie" else {}))
    y = family.fitted(true_dispersion, 1.3).distribution(predictors).sample(1, rng=rng)[0].astype(float)
    dispersion, _, loglik, _, _ = fit_shape(family, y, predictors, weights)

    def loss(log):
        return -weights @ LOG_DENSITY[name](y, np.exp(predictors), np.exp(log))

    best = optimize.minimize_scalar(loss, (np.log(true_dispersion) - 0.1, np.log(true_dispersion)), tol=1e-10)
    assert_allclose(dispersion, np.exp(best.x), 2e-6)
    assert_allclose(loglik, -best.fun, 1e-11)


@pytest.mark.parametrize(("power", "phi", "unit"), [(1.1, 2, 1), (1.5, 40, 1e18), (1.6, 0.3, 1e-18), (1.9, 1, 1)])
def test_fit_shape_power_maximizes_likelihood(power, phi, unit):
    rng = np.random.default_rng(2)
    mean = np.exp(rng.normal(1, 1, 1000))
    y = draw_tweedie(rng, mean, phi, power)
    dispersion, actual_values, loglik, _, _ = fit_shape(families.Tweedie(), y * unit, np.log(mean * unit))
    best = optimize.minimize(
        lambda x: -run_kernel("tweedie", "log_score", y, mean, np.exp(x[0]), x[1]).sum(),
        [np.log(phi), power],
        method="Nelder-Mead",
        options={"xatol": 1e-8, "fatol": 1e-11},
    )
    assert_allclose([dispersion / unit ** (2 - actual_values), actual_values], [np.exp(best.x[0]), best.x[1]], 2e-6)
    assert_allclose(loglik + np.log(unit) * (y > 0).sum(), -best.fun, 1e-10)


def test_fit_shape_power_stays_within_bounds():
    rng = np.random.default_rng(3)
    predictors = rng.normal(1, 1, 500)
    assert fit_shape(families.Tweedie(), rng.poisson(np.exp(predictors)), predictors)[1] == pytest.approx(1.01)
    assert fit_shape(families.Tweedie(), rng.wald(np.exp(predictors), 3), predictors)[1] == pytest.approx(1.999)


@pytest.mark.parametrize("mean", [0.1, 5, 1e14])
def test_fit_shape_without_excess_variance_gives_poisson(mean):
    y = np.random.default_rng(4).binomial(int(2 * mean) or 1, min(mean, 0.5), 500)
    dispersion, _, loglik, _, _ = fit_shape(families.NegativeBinomial(), y, np.full(500, np.log(mean)))
    assert dispersion == 0
    assert_allclose(loglik, run_kernel("poisson", "log_score", y, np.exp(np.log(mean))).sum(), 1e-9)


def test_fit_shape_with_exactly_fitted_large_count_finds_positive_dispersion():
    y = np.append(np.random.default_rng(5).negative_binomial(2, 0.4, 300), 1e6)
    assert 0.3 < fit_shape(families.NegativeBinomial(), y, np.log(np.append(np.full(300, 3), 1e6)))[0] < 0.7


def test_fit_shape_with_tiny_gamma_dispersion_is_accurate():
    y = 1 + 1e-9 * np.random.default_rng(6).normal(size=100)
    assert_allclose(fit_shape(families.Gamma(), y, np.zeros(100))[0], np.mean((y - 1) ** 2), 1e-7)
