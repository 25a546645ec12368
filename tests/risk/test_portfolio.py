import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probreg as pr
from probreg import risk
from probreg.distributions import MultivariateNormal, MultivariateStudentT
from probreg.risk.draws import name_draws

MATRIX, LOC = np.array([[2, 1, 0.5], [1, 3, -1], [0.5, -1, 4]]), np.array([0.1, 0.2, -0.1])
HOLDINGS = np.array([0.5, 0.7, -0.2])


def test_risk_of_distribution_and_scenarios_matches_scipy():
    distribution, exact = (
        MultivariateStudentT(5, LOC, MATRIX),
        stats.t(5, LOC @ HOLDINGS, np.sqrt(HOLDINGS @ MATRIX @ HOLDINGS)),
    )
    threshold, shortfall = -exact.ppf(0.05), -exact.expect(ub=exact.ppf(0.05), conditional=True)
    for source, tolerance in ((distribution, 1e-8), (distribution.sample(200_000, rng=0), 0.02)):
        assert_allclose(risk.value_at_risk(source, HOLDINGS, 0.95), threshold, rtol=tolerance)
        assert_allclose(risk.expected_shortfall(source, HOLDINGS, 0.95), shortfall, rtol=tolerance)
        assert_allclose(
            risk.value_at_risk(source, [HOLDINGS, 2 * HOLDINGS], 0.95), [threshold, 2 * threshold], rtol=tolerance
        )
        assert_allclose(risk.value_at_risk(source, HOLDINGS, 0.95, tail="upper"), exact.ppf(0.95), rtol=tolerance)


def test_expected_shortfall_weights_boundary_scenario_fractionally():
    outcomes = -np.arange(1.0, 11)
    assert risk.value_at_risk(outcomes, level=0.85) == 9
    assert_allclose(risk.expected_shortfall(outcomes, level=0.85), (10 + 9 / 2) / 1.5)


def test_stress_test_includes_shocked_holding():
    stressed = risk.stress_test(MultivariateNormal(LOC, MATRIX, names=list("abc")), {"b": [-3, 0]}, HOLDINGS)
    exposure = HOLDINGS @ MATRIX[1]
    assert_allclose(stressed.mean(), LOC @ HOLDINGS + exposure / 3 * (np.array([-3, 0]) - 0.2))
    assert_allclose(stressed.var(), HOLDINGS @ MATRIX @ HOLDINGS - exposure**2 / 3)


@pytest.fixture(scope="module")
def market():
    rng = np.random.default_rng(0)
    factors = pd.DataFrame(rng.normal(size=(500, 2)) * [1, 3], columns=["market", "oil"])
    returns = factors @ rng.normal(size=(2, 3)) + rng.multivariate_normal(LOC, MATRIX, 500)
    return factors, returns


@pytest.mark.parametrize("as_estimator", [False, True])
def test_scenarios_include_factor_and_residual_risk(market, as_estimator):
    factors, returns = market
    options = {"parameter_uncertainty": False}
    model = (
        pr.NormalRegressor(**options).fit(factors, returns)
        if as_estimator
        else pr.fit_normal(factors, returns, **options)
    )
    swapped = factors[["oil", "market"]]
    for factor_forecast in (swapped, pr.fit_normal(None, swapped, **options).predict_dist(None)):
        draws = risk.scenarios(model, factor_forecast, 100_000, rng=0)
        standard_deviation = returns.std().to_numpy()
        assert_allclose(
            np.cov((draws / standard_deviation).T),
            (returns / standard_deviation).cov(ddof=0),
            atol=4 * np.sqrt(2 / len(draws)),
        )


def test_scenarios_follow_flexible_probabilities(market):
    factors, returns = market
    fit, crash = pr.fit_normal(factors, returns), factors.oil < -3
    draws = risk.scenarios(fit, factors, 50_000, probabilities=crash, rng=0)
    assert_allclose(draws.mean(axis=0), fit.predict(factors[crash]).mean(axis=0), atol=0.05)


def test_scenarios_match_holdings_by_name():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(200, 1))
    returns = pd.DataFrame((factors + rng.normal(size=(200, 3))) * [1, 10, 100], columns=["a", "b", "c"])
    draws = risk.scenarios(pr.fit_normal(factors, returns), factors, 500, rng=0)
    for table in (draws, draws[:100], draws[:100, :], 2 * draws, draws.copy(), pickle.loads(pickle.dumps(draws))):
        expected = np.quantile(-np.asarray(table)[:, 0], 0.99, method="inverted_cdf")
        for holdings in ({"a": 1}, pd.Series({"c": 0, "b": 0, "a": 1})):
            assert risk.value_at_risk(table, holdings) == expected
    for mixed in (draws[:, ::-1], draws @ np.eye(3), draws.T, draws.mean(axis=0), draws.sum()):
        assert getattr(mixed, "columns", None) is None


def test_value_at_risk_accepts_draws_from_one_row_prediction():
    draws = pr.fit_normal(None, np.random.default_rng(0).normal(size=(50, 3))).predict_dist(None).sample(200, rng=0)
    assert risk.value_at_risk(draws) == np.quantile(-draws[:, 0] @ np.full(3, 1 / 3), 0.99, method="inverted_cdf")


def test_value_at_risk_with_rounded_level_selects_exact_scenario():
    assert [risk.value_at_risk(-np.arange(1.0, 101), level=k / 100) for k in range(50, 100)] == list(range(50, 100))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table])
def test_scenarios_apply_formulas_levels_exposures_and_pipelines(form):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.uniform(1, 3, 300), "area": rng.choice(["a", "b"], 300), "years": 2.0})
    claims, in_b = rng.poisson(frame["size"] * np.where(frame["area"] == "b", 5, 1)), frame["area"] == "b"
    model = pr.GLMRegressor("poisson", formula="log(size) + area", exposure="years")
    for fitted in (model.fit(frame, claims), make_pipeline("passthrough", model).fit(frame, claims)):
        draws = risk.scenarios(fitted, form(frame), 50_000, probabilities=in_b, rng=0)
        assert_allclose(draws.mean(), claims[in_b].mean(), rtol=0.01)


def test_scenarios_reject_misaligned_probabilities(market):
    factors, returns = market
    for model in (pr.fit_normal(factors, returns), pr.NormalRegressor().fit(factors, returns)):
        with pytest.raises(ValueError, match="indexes of factors and probabilities disagree"):
            risk.scenarios(model, factors, probabilities=(factors.oil < 0)[::-1])


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_scenarios_match_named_factors_to_estimators_and_pipelines(market):
    factors, returns = market[0] + [10, -10], market[1]
    swapped = pr.fit_normal(None, factors[["oil", "market"]]).predict_dist(None)[0]
    named_draws = name_draws(swapped.sample(20_000, rng=1), swapped.names)
    for model in (pr.NormalRegressor(), make_pipeline(StandardScaler(), pr.NormalRegressor())):
        for factor_forecast in (swapped, named_draws):
            draws = risk.scenarios(model.fit(factors, returns), factor_forecast, 20_000, rng=0)
            assert_allclose(draws.mean(axis=0), returns.mean(), atol=0.2)


def test_scenarios_match_named_factors_to_distributional_fit(market):
    factors, returns = market[0] + [10, -10], market[1]
    swapped = factors[["oil", "market"]]
    estimator = pr.DistributionalRegressor().fit(factors, returns)
    for model in (estimator, estimator.result_):
        for factor_forecast in (swapped, pr.fit_normal(None, swapped).predict_dist(None)):
            draws = risk.scenarios(model, factor_forecast, 20_000, rng=0)
            assert_allclose(draws.mean(axis=0), returns.mean(), atol=0.2)
