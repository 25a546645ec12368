"""Blocks of regular rows have their own loops. One invalid row of weight 0 sends a block to the general ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr
from tests.linear.glm.problems import assert_same_fit, simulate_glm

pytestmark = pytest.mark.usefixtures("instruction_set")


def assert_same_as_general_loops(X, y, columns, **options):
    indices = np.arange(0, len(y), 10)
    padded = {name: np.insert(values, indices, 1) for name, values in columns.items()}
    padded["sample_weight"] = np.insert(columns.get("sample_weight", np.ones(len(y))), indices, 0)
    options["weight_type"] = "frequency"
    actual = pr.fit_glm(X, y, **columns, **options)
    expected = pr.fit_glm(np.insert(X, indices, 0, axis=0), np.insert(y, indices, np.nan), **padded, **options)
    assert_same_fit(actual, expected)
    assert_allclose([actual.loglik, actual.deviance], [expected.loglik, expected.deviance], rtol=1e-10)
    assert_allclose(actual.pearson, expected.pearson, rtol=1e-7)
    assert_allclose(actual.information.std_errors(), expected.information.std_errors(), rtol=2e-6)


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma", "tweedie", "negative_binomial"])
@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("has_size", [False, True])
def test_regular_rows_match_general_loops(family, has_weights, has_size):
    X, y = simulate_glm(family, 700)
    rng, columns = np.random.default_rng(1), {}
    if has_weights:
        columns["sample_weight"] = rng.integers(0, 4, len(y)).astype(float)
    if has_size and family == "binomial":
        columns["trials"] = rng.integers(1, 4, len(y)).astype(float)
    elif has_size:
        columns["exposure"] = rng.uniform(0.2, 2, len(y))
    assert_same_as_general_loops(X, y, columns, family=family, **({"power": 1.4} if family == "tweedie" else {}))


@pytest.mark.parametrize("power", [1.02, 1.5, 1.98])
@pytest.mark.parametrize("noise", [1e-4, 0.1, 2])
def test_regular_tweedie_rows_match_general_loops_at_any_rate(power, noise):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(512, 2))
    y = np.exp(X[:, 0] + noise * rng.normal(size=512))
    assert_same_as_general_loops(X, y, {}, family="tweedie", power=power)


@pytest.mark.parametrize("mean", [3, 30, 1e6])
def test_regular_poisson_loglik_matches_scipy(mean):
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(1024, 2)), rng.poisson(mean, 1024)
    fit = pr.fit_glm(X, y, family="poisson", parameter_uncertainty=False)
    assert_allclose(fit.loglik, stats.poisson.logpmf(y, fit.predict(X)).sum(), rtol=1e-9 if mean > 100 else 1e-13)


# With less noise, the rounding of a predictor near log(1e8) alone changes the deviance by more than the tolerance.
@pytest.mark.parametrize("family", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("noise", [1e-5, 0.03, 0.1, 0.3])
@pytest.mark.parametrize("mean", [1, 20, 1e8])
def test_cached_loss_constant_under_cancellation_matches_general_loops(family, noise, mean):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(512, 2))
    y = mean * np.exp(0.3 * X[:, 0] + noise * rng.normal(size=512))
    assert_same_as_general_loops(X, y, {}, family=family, tol=1e-12, **({"power": 1.4} if family == "tweedie" else {}))


@pytest.mark.parametrize("margin", [1, 5, 8, 40])
def test_regular_binomial_deviance_with_small_odds_matches_logaddexp(margin):
    y = np.arange(512) % 2.0
    offset = (2 * y - 1) * margin
    fit = pr.fit_glm(None, y, family="binomial", offset=offset, fit_intercept=False)
    assert_allclose(fit.deviance, 2 * len(y) * np.logaddexp(0, -margin), rtol=1e-13)


@pytest.mark.parametrize("max_trials", [3, 40, 10**6])
@pytest.mark.parametrize("intercept", [0, -9, 9])
def test_regular_binomial_proportions_match_scipy(max_trials, intercept):
    rng = np.random.default_rng(5)
    X, trials = rng.normal(size=(1024, 2)), rng.integers(1, max_trials, 1024)
    successes = rng.binomial(trials, special.expit(X[:, 0] + intercept * (max_trials > 40)))
    weights = rng.integers(0, 3, 1024)
    fit = pr.fit_glm(X, successes / trials, family="binomial", trials=trials, sample_weight=weights)
    loglik = weights @ stats.binom.logpmf(successes, trials, fit.predict(X))
    saturated = weights @ stats.binom.logpmf(successes, trials, successes / trials)
    assert_allclose([fit.loglik, fit.deviance], [loglik, 2 * (saturated - loglik)], rtol=1e-8)


@pytest.mark.parametrize("trials", [None, 1, 2.5, 7])
@pytest.mark.parametrize("noise", [1e-4, 0.1, 3])
def test_regular_binomial_fractional_successes_match_general_loops(trials, noise):
    rng = np.random.default_rng(6)
    X = rng.normal(size=(512, 2))
    y = special.expit(X[:, 0] + noise * rng.normal(size=512))
    columns = {} if trials is None else {"trials": np.full(512, float(trials))}
    assert_same_as_general_loops(X, y, columns, family="binomial", tol=1e-12)


@pytest.mark.parametrize("mean", [0.1, 20, 1e4])
def test_regular_negative_binomial_loglik_matches_scipy_at_its_maximum(mean):
    rng = np.random.default_rng(7)
    X, y = rng.normal(size=(1024, 2)), rng.poisson(rng.gamma(0.5, 2 * mean, 1024))
    fit = pr.fit_glm(X, y, family="negative_binomial")
    shapes = np.array([[1], [0.9999], [1.0001]]) / fit.dispersion
    logliks = stats.nbinom.logpmf(y, shapes, shapes / (shapes + fit.predict(X))).sum(axis=1)
    assert_allclose(fit.loglik, logliks[0], rtol=1e-10)
    assert logliks.argmax() == 0


@pytest.mark.parametrize("max_exposure", [4, 50])
def test_regular_gamma_loglik_with_integer_exposure_matches_scipy(max_exposure):
    rng = np.random.default_rng(8)
    X, exposure = rng.normal(size=(1024, 2)), rng.integers(1, max_exposure, 1024)
    y = rng.gamma(2 * exposure)
    fit = pr.fit_glm(X, y, family="gamma", exposure=exposure)
    scale = np.exp(fit.intercept + X @ fit.coef) * fit.dispersion
    assert_allclose(fit.loglik, stats.gamma.logpdf(y, exposure / fit.dispersion, scale=scale).sum(), rtol=1e-11)
