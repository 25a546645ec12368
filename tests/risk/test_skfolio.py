import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose

import probreg as pr

skfolio = pytest.importorskip("skfolio")
from skfolio.optimization import MeanRisk  # noqa: E402

from probreg.integrations.skfolio import DynamicPrior, StudentTPrior  # noqa: E402


@pytest.fixture
def market():
    rng = np.random.default_rng(0)
    factors = pd.DataFrame(rng.standard_t(6, (400, 2)) / 100, columns=["market", "oil"])
    returns = factors @ rng.uniform(0, 1, (2, 5)) + rng.standard_t(6, (400, 5)) / 100
    return factors, returns.set_axis(list("abcde"), axis=1)


@pytest.mark.parametrize("with_factors", [False, True])
def test_prior_with_infinite_df_gives_sample_minimum_variance_portfolio(market, with_factors):
    factors, returns = market
    model = MeanRisk(prior_estimator=StudentTPrior(np.inf, shrinkage=0, parameter_uncertainty=False), min_weights=-1)
    model.fit(returns, factors if with_factors else None)
    expected = np.linalg.solve(returns.cov(), np.ones(5))
    assert_allclose(model.weights_, expected / expected.sum(), atol=1e-4)
    assert_allclose(model.prior_estimator_.return_distribution_.mu, returns.mean())


def test_prior_scenarios_match_moments_under_cvar(market):
    factors, returns = market
    prior = StudentTPrior(half_life=200, n_scenarios=3000, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = MeanRisk(risk_measure=skfolio.RiskMeasure.CVAR, prior_estimator=prior).fit(returns, factors=factors)
    actual = model.prior_estimator_.return_distribution_
    assert model.prior_estimator_.result_.coef.shape == (5, 2)
    assert_allclose(np.cov(actual.returns.T), actual.covariance, atol=0.1 * actual.covariance.max())
    assert_allclose(model.weights_, MeanRisk(prior_estimator=prior).fit(returns, factors).weights_, atol=0.1)


def test_prior_excludes_only_assets_with_trailing_missing_values(market):
    _, returns = market
    returns.iloc[:200, 0] = returns.iloc[-5:, 1] = np.nan
    model = MeanRisk(prior_estimator=StudentTPrior(random_state=0), min_weights=0.01).fit(returns)
    assert model.weights_[0] > 0
    assert model.weights_[1] == 0


def test_prior_with_shrinkage_preserves_market_variance():
    rng = np.random.default_rng(0)
    returns = (rng.normal(size=(100, 1)) + rng.normal(size=(100, 120))) / 100
    actual = StudentTPrior(random_state=0).fit(returns).return_distribution_
    assert_allclose(actual.covariance.mean(), returns.mean(axis=1).var(), rtol=0.1)


def test_prior_with_cauchy_returns_has_finite_covariance():
    returns = np.random.default_rng(0).standard_cauchy((300, 3)) / 100
    prior = StudentTPrior(random_state=0).fit(returns)
    assert prior.result_.df == 4
    assert np.isfinite(prior.return_distribution_.covariance).all()
    with pytest.raises(ValueError, match=r"df must be a number in \(2, inf\]"):
        StudentTPrior(2).fit(returns)


@pytest.mark.parametrize("shrinkage", ["auto", 0.5, 0])
@pytest.mark.parametrize(("asset_count", "correlation"), [(2, 0), (2, 0.8), (5, 0), (8, 0.3), (30, 0)])
def test_prior_recovers_covariance_of_long_sample(asset_count, correlation, shrinkage):
    expected = correlation + (1 - correlation) * np.eye(asset_count)
    returns = np.random.default_rng(0).multivariate_normal(np.zeros(asset_count), expected, 4000)
    actual = StudentTPrior(shrinkage=shrinkage, random_state=0).fit(returns).return_distribution_
    assert_allclose(actual.covariance, expected, atol=0.08)
    assert_allclose(actual.covariance.mean(), expected.mean(), rtol=0.1)
    assert_allclose(actual.returns.mean(axis=1).var(), expected.mean(), rtol=0.12)


def test_prior_variance_equals_posterior_predictive_variance():
    rng = np.random.default_rng(0)
    factors, returns = rng.normal(size=(25, 6)), rng.normal(size=(25, 1))
    prior = StudentTPrior(np.inf, shrinkage=0, n_scenarios=2)
    assert_allclose(prior.fit(returns).return_distribution_.covariance, 25 * returns.var() * (1 + 1 / 25) / 22)

    actual = prior.fit(returns, factors).return_distribution_.covariance
    centered, factor_covariance = factors - factors.mean(axis=0), prior.factor_distribution_.cov()
    slopes, residual_sum = np.linalg.lstsq(centered, returns - returns.mean())[:2]
    mean_leverage = 1 / 25 + np.trace(np.linalg.solve(centered.T @ centered, factor_covariance))
    assert_allclose(actual, slopes.T @ factor_covariance @ slopes + residual_sum * (1 + mean_leverage) / (25 - 7 - 2))


def test_prior_sorts_by_date_index(market):
    factors, returns = (frame.set_index(pd.bdate_range("2020-01-01", periods=400)) for frame in market)
    returns.iloc[:50, 0] = np.nan
    prior = StudentTPrior(half_life=50, n_scenarios=10, random_state=0)
    expected = prior.fit(returns, factors).return_distribution_.covariance
    assert_allclose(prior.fit(returns[::-1], factors[::-1]).return_distribution_.covariance, expected)


@pytest.mark.parametrize("with_factors", [False, True])
def test_dynamic_prior_gives_minimum_variance_portfolio_of_forecast(market, with_factors):
    factors, returns = market[0] if with_factors else None, market[1]
    returns.iloc[-3:, 1] = returns.iloc[:-5, 4] = np.nan
    model = MeanRisk(prior_estimator=DynamicPrior(random_state=0), min_weights=-1).fit(returns, factors)
    forecast = pr.fit_dynamic(factors, returns).predict_dist(None)[0].marginal(["a", "c", "d"])
    expected = np.linalg.solve(forecast.cov(), np.ones(3))
    assert_allclose(forecast.project(model.weights_[[0, 2, 3]]).var(), 1 / expected.sum(), rtol=1e-6)
    assert_allclose(model.weights_[[1, 4]], 0)
    draws = model.prior_estimator_.return_distribution_.returns[:, [0, 2, 3]]
    assert_allclose(draws.mean(axis=0), forecast.mean())
    assert_allclose(draws.std(axis=0), forecast.std(), rtol=0.1)


def test_dynamic_prior_partial_fit_equals_update(market):
    returns = market[1]
    prior = DynamicPrior(horizon=3, n_scenarios=10).partial_fit(returns[:390]).partial_fit(returns[390:])
    expected = pr.fit_dynamic(None, returns[:390]).update(None, returns[390:]).predict_dist(None, horizon=3)[0]
    assert_allclose(prior.return_distribution_.covariance, expected.cov())
