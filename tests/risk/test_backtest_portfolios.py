"""Backtests of several portfolios and levels, of holdings that follow the fit, and of the dynamic model."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg import risk
from tests.risk.samples import simulate_returns

FACTORS, RETURNS = simulate_returns()
PORTFOLIOS = {
    "equal": "equal",
    "pair": {"b": 1, "a": -1},
    "schedule": RETURNS.shift().fillna(1)[["d", "c"]],
    "optimized": "minimum_variance",
    "inverse": lambda fit, forecast: 1 / forecast.std(),
}


def solve_minimum_variance(covariance):
    direction = np.linalg.solve(covariance, np.ones(len(covariance)))
    return direction / direction.sum()


@pytest.mark.parametrize(("fit_function", "step"), [(pr.fit_student_t, 1), (pr.fit_normal, 3), (pr.fit_dynamic, 1)])
def test_backtest_grid_equals_separate_backtests(fit_function, step):
    options = {"window": 256, "step": step}
    grid = risk.backtest(fit_function, FACTORS, RETURNS, portfolios=PORTFOLIOS, level=[0.6, 0.99], **options)
    assert list(grid) == [(name, level) for name in PORTFOLIOS for level in (0.6, 0.99)]
    for name, level in zip(PORTFOLIOS, [0.6, 0.99, 0.6, 0.99, 0.6], strict=True):
        expected = risk.backtest(fit_function, FACTORS, RETURNS, weights=PORTFOLIOS[name], level=level, **options)
        pd.testing.assert_frame_equal(
            grid.to_pandas().sort_index(axis=1)[name, level], expected.to_pandas(), check_like=True, atol=0
        )
        row = grid.summary().to_pandas().loc[name, level]
        assert_allclose(row[["breaches", "christoffersen_p"]], [expected.n_breaches, expected.christoffersen.p_value])
    with pytest.raises(KeyError, match="'equal', 'pair'"):
        grid["equal"]


@pytest.mark.parametrize("factors", [None, FACTORS])
@pytest.mark.parametrize("fit_function", [pr.fit_dynamic, lambda X, y: pr.fit_dynamic(X, y)])
def test_backtest_dynamic_equals_loop_of_updates(fit_function, factors):
    returns = RETURNS.copy()
    returns.iloc[:255, 0] = returns.iloc[257, 2] = np.nan
    result = risk.backtest(fit_function, factors, returns, window=253, step=4, weights="minimum_variance")
    fit, expected = pr.fit_dynamic(None if factors is None else factors[:253], returns[:253]), []
    for date, row in returns[253:].iterrows():
        new_factors = None if factors is None else factors.loc[[date]]
        forecast = fit.predict_dist(None, date=date)[0].marginal(row.dropna().index)
        holdings = solve_minimum_variance(forecast.cov())
        measures = [measure(forecast, holdings) for measure in (risk.value_at_risk, risk.expected_shortfall)]
        expected.append(
            [fit.predict_dist(new_factors, date=date)[0].log_score(row), -row.dropna() @ holdings, *measures]
        )
        fit = fit.update(new_factors, returns.loc[[date]])
    assert_allclose(result.to_pandas().iloc[:, :4], expected, rtol=1e-7)


def test_backtest_dynamic_of_vector_takes_dates_option():
    expected = risk.backtest(pr.fit_dynamic, None, RETURNS["a"], window=255).to_pandas()
    actual = risk.backtest(pr.fit_dynamic, None, RETURNS["a"].to_numpy(), window=255, dates=RETURNS.index).to_pandas()
    pd.testing.assert_frame_equal(actual, expected)
    assert_array_equal(actual["loss"], -RETURNS["a"][255:])


def test_backtest_dynamic_releases_earlier_fits_and_propagates_interrupt():
    references = []

    def record_fit(fit, forecast):
        references.extend([weakref.ref(fit), weakref.ref(forecast)])
        if len(references) < 20:
            return np.ones(4)
        gc.collect()
        assert sum(reference() is not None for reference in references) <= 4
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        risk.backtest(pr.fit_dynamic, None, RETURNS, window=200, weights=record_fit)


def test_backtest_minimum_variance_with_factor_model_includes_factor_risk():
    options = {"window": 250, "step": 10, "parameter_uncertainty": False, "weights": "minimum_variance"}
    result = risk.backtest(pr.fit_normal, FACTORS, RETURNS, factor_model=pr.fit_normal, n_scenarios=100_000, **options)
    expected = risk.backtest(pr.fit_normal, None, RETURNS, **options)
    assert_allclose(expected.losses, -RETURNS[250:] @ solve_minimum_variance(RETURNS[:250].cov()))
    assert_allclose(result.losses, expected.losses, atol=2e-4)
    assert_allclose(result.value_at_risk, expected.value_at_risk, rtol=0.02)


def test_backtest_function_of_fit_ignores_missing_outputs():
    returns = RETURNS.copy()
    returns.iloc[-1, 1] = np.nan
    portfolios = {
        "array": lambda fit, _: fit.coef[:, 0],
        "named": lambda fit, _: pd.Series(fit.coef[:, 0], fit.output_names)[::-1],
    }
    grid = risk.backtest(pr.fit_normal, FACTORS, returns, window=250, step=20, portfolios=portfolios)
    betas = np.polyfit(FACTORS["index"][:250], RETURNS[:250], 1)[0]
    for name in portfolios:
        assert_allclose(grid[name].losses, -returns[250:].fillna(0) @ betas)


def test_backtest_minimum_variance_with_numeric_names_and_missing_output_keeps_columns():
    returns = RETURNS.set_axis([3, 2, 1, 0], axis=1)
    returns.iloc[-1, 0] = np.nan
    result = risk.backtest(
        pr.fit_normal, None, returns, window=250, step=20, weights="minimum_variance", parameter_uncertainty=False
    )
    assert_allclose(result.losses[-1], -RETURNS.iloc[-1, 1:] @ solve_minimum_variance(RETURNS.iloc[:250, 1:].cov()))


@pytest.mark.parametrize(
    "index", [RETURNS.index.astype(str), RETURNS.index.date, RETURNS.index.strftime("%Y%m%d").astype(int)]
)
def test_backtest_frame_has_parsed_dates(index):
    result = risk.backtest(pr.fit_dynamic, None, RETURNS.set_axis(index), window=258)
    assert result.to_pandas().index.tolist() == RETURNS.index[258:].tolist()


def test_backtest_grid_save_and_load_round_trip(tmp_path):
    grid = risk.backtest(pr.fit_normal, None, RETURNS, window=250, step=10, level=[0.9, 0.99])
    pr.save(grid, tmp_path / "grid")
    pd.testing.assert_frame_equal(pr.load(tmp_path / "grid").to_pandas(), grid.to_pandas(), check_exact=True)


def test_backtest_wide_panel_does_not_depend_on_thread_count():
    returns = np.random.default_rng(0).normal(size=(306, 120))
    serial, parallel = (risk.backtest(pr.fit_normal, None, returns, window=300, n_threads=count) for count in (1, 2))
    pd.testing.assert_frame_equal(serial.to_pandas(), parallel.to_pandas(), check_exact=True)


@pytest.mark.parametrize(
    "index",
    [
        RETURNS.index,
        RETURNS.index.tz_localize("Asia/Tokyo"),
        RETURNS.index.tz_localize("+02:00"),
        pd.period_range("1990-01", periods=260, freq="M"),
        RETURNS.index - RETURNS.index[0],
    ],
    ids=lambda index: str(index.dtype),
)
def test_backtest_frame_has_index_of_data_after_save_and_load(index, tmp_path):
    result = risk.backtest(pr.fit_normal, None, RETURNS.set_axis(index)[::-1], window=250, step=10)
    pr.save(result, tmp_path / "result")
    frame = pr.load(tmp_path / "result").to_pandas()
    assert frame.index.equals(index[250:])
    assert_allclose(frame["loss"], -RETURNS[250:].mean(axis=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "equal", "portfolios": {"a": None}}, "not both"),
        ({"portfolios": [[1, 0, 0, 0]]}, "non-empty dict"),
        ({"weights": {"long": [1, 0, 0, 0]}}, "portfolios="),
        ({"portfolios": {"a": "best"}}, r"portfolios\['a'\].*minimum_variance"),
        ({"level": [0.99, 0.99]}, "distinct"),
        ({"weights": lambda fit: None}, r"function\(fit, forecast\)"),
        ({"weights": lambda *_: [1, 2]}, "invalid holdings for row 250"),
        ({"weights": lambda *_: np.full(4, np.nan)}, "invalid holdings for row 250"),
        ({"factor_model": "historical"}, "its own factors"),
        ({"half_life": 100}, "correlation_half_life"),
    ],
)
def test_backtest_invalid_portfolio_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        risk.backtest(pr.fit_dynamic, FACTORS, RETURNS, window=250, **options)
