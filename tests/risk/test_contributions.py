import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg import risk
from tests.risk.samples import simulate_returns

HOLDINGS = np.array([0.5, 0.4, -0.2, 0.3])
MEASURES = {"value_at_risk": risk.value_at_risk, "expected_shortfall": risk.expected_shortfall}
FACTORS, RETURNS = simulate_returns()


def assert_sums_match(table, source, weights, level=0.99, tail="lower"):
    for name, measure in MEASURES.items():
        assert_allclose(table[name].sum(), measure(source, weights, level, tail=tail), rtol=1e-6, atol=1e-15)


@pytest.mark.parametrize("tail", ["lower", "upper"])
@pytest.mark.parametrize("fit_function", [pr.fit_normal, pr.fit_student_t, pr.fit_dynamic])
def test_asset_contributions_equal_derivatives_and_simulation(fit_function, tail):
    forecast = fit_function(None, RETURNS).predict_dist(None)
    table = risk.compute_asset_contributions(forecast, dict(zip("dcba", HOLDINGS[::-1], strict=True)), 0.975, tail=tail)
    assert table.to_pandas().index.tolist() == list("abcd")
    assert_sums_match(table, forecast, HOLDINGS, 0.975, tail)
    draws = forecast[0].sample(200_000, rng=0)
    simulated = risk.compute_asset_contributions(draws, HOLDINGS, 0.975, tail=tail)
    assert_sums_match(simulated, draws, HOLDINGS, 0.975, tail)
    for name, measure in MEASURES.items():
        upper, lower = (
            measure(forecast[0], HOLDINGS * (1 + step * np.eye(4)), 0.975, tail=tail) for step in (0.02, -0.02)
        )
        assert_allclose(table[name], (upper - lower) / 0.04, atol=0.005 * table[name].sum())
        assert_allclose(table[name], simulated[name], atol=0.02 * table[name].sum())


@pytest.mark.parametrize("draw_count", [1, 7, 100, 1234])
def test_asset_contributions_of_tied_scenarios_add_up(draw_count):
    draws = np.random.default_rng(0).integers(-3, 3, (draw_count, 4)).astype(float)
    for level in (0.5, 0.9, 0.999):
        assert_sums_match(risk.compute_asset_contributions(draws, [1, 2, -1, 0], level), draws, [1, 2, -1, 0], level)


def test_asset_contributions_of_dynamic_horizon_and_condition_add_up():
    fit = pr.fit_dynamic(None, RETURNS)
    for forecast in (fit.predict_dist(None, horizon=5), fit.predict_dist(None).condition({"a": -0.05})):
        assert_sums_match(risk.compute_asset_contributions(forecast), forecast, None)


def test_factor_contributions_of_normal_model_are_shares_of_variance():
    betas, variances = np.array([[1.0, 0], [0.5, 1], [0, 2]]), np.array([1.0, 2, 3])
    root = np.block([[np.diag([2.0, 1]), np.zeros((2, 3))], [betas * [2, 1], np.diag(np.sqrt(variances))]])
    joint = pr.distributions.MultivariateNormal(np.zeros(5), root @ root.T, names=list("fgabc"))
    table = risk.compute_factor_contributions(joint, factors=["f", "g"])
    parts = np.append(betas.mean(axis=0) ** 2 * [4, 1], variances.sum() / 9)
    assert table["factor"] == ["f", "g", "specific"]
    assert_allclose(table["exposure"], [0.5, 1, 1])
    assert_allclose(table["value_at_risk"], 2.3263478740 * parts / np.sqrt(parts.sum()))

    draws = joint.sample(50_000, rng=0)
    factors, fit = draws[:, :2], pr.fit_normal(draws[:, :2], draws[:, 2:])
    for source in (factors, pr.fit_normal(None, factors).predict_dist(None)):
        simulated = risk.compute_factor_contributions(fit, factors=source, n_scenarios=100_000)
        assert_sums_match(simulated, risk.scenarios(fit, source, 100_000, rng=0), None)
        for name in (*MEASURES, "exposure"):
            assert_allclose(simulated[name], table[name], rtol=0.08)


def test_factor_contributions_of_estimator_with_probabilities_add_up():
    model, probabilities = pr.StudentTRegressor().fit(FACTORS, RETURNS), np.arange(260) // 50
    table = risk.compute_factor_contributions(model, {"a": 1}, factors=FACTORS, probabilities=probabilities)
    assert table["factor"] == ["index", "specific"]
    assert_allclose(table["exposure"][0], model.coef_[0, 0])
    assert_sums_match(table, risk.scenarios(model, FACTORS, 20_000, probabilities=probabilities, rng=0), {"a": 1})


@pytest.mark.parametrize("fit_function", [pr.fit_student_t, pr.fit_dynamic])
def test_factor_contributions_of_spanning_portfolios_have_no_remainder(fit_function):
    fit, sectors = fit_function(None, RETURNS), {"first": {"a": 1, "b": 1}, "second": {"c": 1}}
    table = risk.compute_factor_contributions(fit, [2, 2, -1, 0], factors=sectors)
    assets = risk.compute_asset_contributions(fit.predict_dist(None), [2, 2, -1, 0])["expected_shortfall"]
    assert_allclose(table["exposure"], [2, -1, 1])
    assert_allclose(table["expected_shortfall"], [assets[0] + assets[1], assets[2], 0], atol=1e-12)
    selected = risk.compute_factor_contributions(fit, [2, 1, 0, 0], factors=RETURNS.columns[:2])
    assert_allclose(selected["exposure"], [2, 1, 1])
    default = risk.compute_factor_contributions(fit, HOLDINGS)
    assert default["factor"] == ["market", "specific"]
    assert_sums_match(default, fit.predict_dist(None), HOLDINGS)


@pytest.mark.parametrize("returns", [RETURNS, RETURNS["a"]], ids=["panel", "vector"])
def test_factor_contributions_of_dynamic_fit_match_simulation(returns):
    fit, holdings = pr.fit_dynamic(FACTORS, returns), HOLDINGS if returns.ndim == 2 else None
    table = risk.compute_factor_contributions(fit, holdings, 0.95)
    assert table["factor"] == ["index", *["residual market"] * (returns.ndim - 1), "specific"]
    assert_sums_match(table, fit.predict_dist(None), holdings, 0.95)
    vector = [1.0] if holdings is None else holdings
    exposure = np.diff(fit.predict([[0.0], [1.0]]).reshape(2, -1) @ vector).item()
    draws = fit.predict_dist(None, include_factors=True)[0].sample(200_000, rng=0)
    is_beyond = -draws[:, 1:] @ vector > table["value_at_risk"].sum()
    assert_allclose(table["exposure"][0], exposure)
    assert_allclose(table["expected_shortfall"][0], -exposure * draws[is_beyond, 0].mean(), rtol=0.04)


def test_stress_test_and_scenarios_accept_dynamic_fit():
    fit = pr.fit_dynamic(FACTORS, RETURNS)
    forecast = fit.predict_dist(None)[0]
    stressed = risk.stress_test(forecast, {"a": [-0.05, 0.02]}, HOLDINGS)
    expected = [0.5 * shock + forecast.condition({"a": shock}).mean() @ HOLDINGS[1:] for shock in (-0.05, 0.02)]
    assert_allclose(stressed.mean(), expected, rtol=1e-6)
    for factors in (None, fit.predict_dist(None, include_factors=True)):
        draws = risk.scenarios(fit, factors, 50_000, rng=0)
        assert_allclose(risk.value_at_risk(draws, {"b": 1}), risk.value_at_risk(forecast, {"b": 1}), rtol=0.04)


def test_contributions_invalid_input_is_named():
    fit = pr.fit_normal(FACTORS, RETURNS)
    forecast = fit.predict_dist(FACTORS[:3])
    with pytest.raises(ValueError, match="Select one element"):
        risk.compute_asset_contributions(forecast)
    with pytest.raises(ValueError, match="one portfolio"):
        risk.compute_asset_contributions(forecast[0], np.eye(4))
    with pytest.raises(ValueError, match="their past values"):
        risk.compute_factor_contributions(fit)
    with pytest.raises(ValueError, match="a list of its outputs"):
        risk.compute_factor_contributions(forecast[0], factors=FACTORS)
