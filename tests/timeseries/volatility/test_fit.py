import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probreg as pr
from probreg.timeseries.volatility import advance, schedule
from probreg.timeseries.volatility.correlation import Correlation
from tests.distributions.shocks.models import build_grid
from tests.timeseries.volatility.panels import simulate_panel, take_rows


def insert_missing_values(y):
    y = y.mask(np.random.default_rng(0).random(y.shape) < 0.05)
    y.iloc[:170, 0], y.iloc[120:, 1], y.iloc[::37], y.iloc[5::50] = np.nan, np.nan, 0, np.nan
    return y


def summarize_forecast(fit):
    distribution = fit.predict_dist(None)[0]
    return np.r_[distribution.mean(), distribution.cov().ravel(), distribution.ppf(0.01)]


@pytest.mark.parametrize("factor_count", [0, 2])
@pytest.mark.parametrize("output_count", [1, 2, 7])
def test_update_in_any_batches_equals_one_fit(factor_count, output_count):
    X, y = simulate_panel(200, output_count, factor_count)
    y = insert_missing_values(y) if output_count > 2 else y
    first = fit = pr.fit_dynamic(take_rows(X, 0, 130), y.iloc[:130])
    expected_first = summarize_forecast(first)
    for start, stop in [(130, 131), (131, 185), (185, 186), (186, 200)]:
        fit = fit.update(take_rows(X, start, stop), y.iloc[start:stop])
    assert_allclose(summarize_forecast(fit), summarize_forecast(pr.fit_dynamic(X, y)), rtol=1e-4, atol=1e-9)
    # The later rows have not changed the earlier forecast.
    assert_array_equal(summarize_forecast(first), expected_first)


def test_rolling_forecasts_do_not_depend_on_later_rows():
    y = simulate_panel(160, 4)[1]
    changed = pd.concat([y.iloc[:140], -3 * y.iloc[140:]])
    expected, actual = (
        [summarize_forecast(fit) for fit in pr.fit_rolling(pr.fit_dynamic, None, panel, window=100, step=20)]
        for panel in (y, changed)
    )
    assert_array_equal(actual[:3], expected[:3])
    assert not np.allclose(actual[3], expected[3])
    assert_allclose(expected[3], summarize_forecast(pr.fit_dynamic(None, y)), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-12, 100])
def test_fit_in_other_units_gives_rescaled_distribution(unit):
    X, y = simulate_panel(220, 6, 1)
    y, row = insert_missing_values(y), y.iloc[-1].to_numpy()
    expected, actual = pr.fit_dynamic(X, y).predict_dist(None), pr.fit_dynamic(X / 7, y * unit).predict_dist(None)
    assert_allclose(actual.cov(), expected.cov() * unit**2, rtol=1e-6)
    assert_allclose(actual.log_score(row * unit), expected.log_score(row) - 6 * np.log(unit), atol=1e-6)


def test_fit_does_not_depend_on_thread_count_or_change_its_input():
    y = simulate_panel(300, 40)[1].to_numpy().copy()
    y[100:110, 0] = 0
    original = y.copy()
    assert_array_equal(*(summarize_forecast(pr.fit_dynamic(None, y, n_threads=count)) for count in (1, 2)))
    assert_array_equal(y, original)


def test_wide_panel_on_any_thread_count_is_bitwise_identical(monkeypatch):
    monkeypatch.setattr(schedule, "_MIN_THREADED_WORK", 0)
    X, y = simulate_panel(220, 104, 1)
    y = insert_missing_values(y)
    fits = [pr.fit_dynamic(X.iloc[:120], y.iloc[:120], n_threads=count) for count in (1, 3, 16)]
    expected, *others = (summarize_forecast(fit.update(X.iloc[120:], y.iloc[120:])) for fit in fits)
    assert_array_equal(others, [expected, expected])


def test_update_divided_into_spans_and_batches_equals_row_by_row(monkeypatch):
    y = simulate_panel(170, 5)[1]
    first = expected = pr.fit_dynamic(None, y.iloc[:100])
    for row in range(100, len(y)):
        expected = expected.update(None, y.iloc[row : row + 1])
    monkeypatch.setattr(schedule, "_MAX_BLOCK_ROWS", 3)
    monkeypatch.setattr(schedule, "_MAX_SPAN_ELEMENTS", 150)
    monkeypatch.setattr(advance, "_BATCH_BLOCK_COUNT", 3)
    assert_allclose(summarize_forecast(first.update(None, y.iloc[100:])), summarize_forecast(expected), rtol=1e-5)


@pytest.mark.parametrize("is_estimator", [False, True])
def test_saved_fit_continues_with_identical_results(tmp_path, is_estimator):
    X, y = simulate_panel(260, 5, 1)
    y = insert_missing_values(y)
    model = (pr.DynamicRegressor().fit if is_estimator else pr.fit_dynamic)(X.iloc[:180], y.iloc[:180])
    pr.save(model, tmp_path / "model")
    fits = [model, pr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    fits = [(fit.partial_fit if is_estimator else fit.update)(X.iloc[180:], y.iloc[180:]) for fit in fits]
    for fit in fits[1:]:
        assert_array_equal(summarize_forecast(fit), summarize_forecast(fits[0]))
    pr.save(distribution := fits[0].predict_dist(X.iloc[:2]), tmp_path / "distribution")
    assert_array_equal(pr.load(tmp_path / "distribution").log_score(np.zeros(5)), distribution.log_score(np.zeros(5)))


def test_state_size_does_not_grow_with_updates():
    y = np.random.default_rng(0).standard_t(5, (6300, 2))
    early = pr.fit_dynamic(None, y[:2300], refit_interval=500)
    assert len(pickle.dumps(early.update(None, y[2300:]))) < 1.15 * len(pickle.dumps(early))


def test_predicted_density_integrates_to_one_and_matches_the_sampler():
    distribution, (x, weights) = pr.fit_dynamic(*simulate_panel(300, 2)).predict_dist(None)[0], build_grid(0.01, 45)
    points = np.stack(np.meshgrid(x, x, indexing="ij"), axis=-1)
    masses, draws = distribution.pdf(points) * np.outer(weights, weights), distribution.sample(100_000, 0)
    assert_allclose(masses.sum(), 1, rtol=1e-3)
    assert_allclose(np.tensordot(masses, np.abs(points)), np.abs(draws).mean(axis=0), rtol=0.02)
    assert_allclose(np.cov(draws.T), distribution.cov(), rtol=0.05)
    assert stats.kstest(draws[:10_000] @ [1, -1], distribution.project([1, -1]).cdf).pvalue > 0.01


@pytest.mark.parametrize("output_count", [1, 20])
def test_predictions_with_factors_are_parts_of_one_joint_distribution(output_count):
    X, y = simulate_panel(400, output_count, 2)
    fit, factors, row = pr.fit_dynamic(X.iloc[:-1], y.iloc[:-1]), X.iloc[-1:], y.iloc[-1:]
    joint, given, integrated = fit.predict_dist(include_factors=True), fit.predict_dist(factors), fit.predict_dist(None)
    assert joint.names == (*X, *y)
    assert_allclose(joint.marginal(list(y)).cov(), integrated.cov())
    assert_allclose(joint.condition(factors).mean(), given.mean(), atol=3e-4)
    expected = joint.log_score(factors.join(row)) - joint.marginal(list(X)).log_score(factors)
    assert_allclose(given.log_score(row), expected, atol=0.02)
    assert_allclose(given._replace(unmixing=None).log_score(row), given.log_score(row), atol=1e-3)
    slopes = fit.predict(np.eye(2)) - fit.predict(np.zeros((1, 2)))
    expected_slopes = np.linalg.lstsq(X, y)[0]
    assert np.abs(slopes - expected_slopes).mean() < 0.2


def test_fit_with_more_outputs_than_rows_beats_independent_outputs():
    y = simulate_panel(130, 150)[1]
    fit = pr.fit_dynamic(None, y.iloc[:100])
    distribution, later = fit.predict_dist(None)[0], y.iloc[100:]
    assert np.linalg.eigvalsh(distribution.cov()).min() > 0
    assert distribution.log_score(later).mean() > distribution.marginals().log_score(later).sum(axis=1).mean() + 20


def test_outputs_without_history_get_typical_forecasts_and_are_inactive():
    y = simulate_panel(300, 12)[1]
    complete = pr.fit_dynamic(None, y).predict_dist(None)[0]
    y.iloc[:, 0], y.iloc[:297, 1], y.iloc[250:, 2], y.iloc[270:, 3], y.iloc[:200, 4] = np.nan, np.nan, np.nan, 0, np.nan
    fit = pr.fit_dynamic(None, y)
    assert fit.is_active.tolist() == [False] * 4 + [True] * 8
    assert_allclose(np.log(fit.predict_dist(None)[0].std() / complete.std()), 0, atol=0.6)


def test_late_listing_of_independent_output_gets_no_correlation():
    y = np.random.default_rng(0).standard_t(6, (900, 3))
    y[:600, 0] = np.nan
    covariance = pr.fit_dynamic(None, y).predict_dist(None)[0].cov()
    assert np.abs(covariance[0, 1:] / np.sqrt(covariance[0, 0] * covariance.diagonal()[1:])).max() < 0.25


def test_empty_rows_change_no_forecast():
    y = simulate_panel(150, 4)[1].to_numpy()
    padded = np.insert(y, [20, 20, 90, 150], [[0], [np.nan], [0], [0]], axis=0)
    fit = pr.fit_dynamic(None, padded).update(None, np.zeros(4))
    assert fit.n_obs == 150
    assert_array_equal(summarize_forecast(fit), summarize_forecast(pr.fit_dynamic(None, y)))


def test_calendar_widens_the_forecast_on_the_day_of_a_recurring_jump():
    y, rng = simulate_panel(900, 30)[1], np.random.default_rng(1)
    is_jump = (np.arange(900)[:, None] - 900 - 2 * np.arange(30)) % 65 == 0
    y += is_jump * rng.choice([-0.1, 0.1], y.shape)
    fit, next_days = pr.fit_dynamic(None, y), pd.bdate_range(y.index[-1], periods=12)[1:]
    on_day, off_day = (fit.predict_dist(None, date=day)[0].ppf(0.99)[0] for day in next_days[[0, 9]])
    assert on_day > 2 * off_day
    assert fit.predict_dist(None)[0].ppf(0.99)[0] == on_day
    for undated in (y.to_numpy(), y.set_axis(pd.period_range("1940-01", periods=900, freq="M"))):
        fit = pr.fit_dynamic(None, undated)
        assert_array_equal(*(fit.predict_dist(None, date=day).cov() for day in ("2030-01-01", "2030-02-11")))


def test_single_jump_moves_the_book_less_than_a_market_shock():
    distribution = pr.fit_dynamic(*simulate_panel(600, 30)).predict_dist(None)[0]
    shocks = -8 * distribution.std()
    jump = distribution.condition({0: 2 * shocks[0]}).project(np.full(29, 1 / 29)).median()
    crash = distribution.condition(dict(enumerate(shocks[:6] / 2))).project(np.full(24, 1 / 24)).median()
    assert abs(jump) < 0.1 * abs(shocks.mean())
    assert crash < 0.35 * shocks.mean()


@pytest.mark.parametrize("output_count", [4, 10])
def test_single_jump_leaves_other_outputs_of_a_small_panel_unchanged(output_count):
    distribution = pr.fit_dynamic(*simulate_panel(800, output_count)).predict_dist(None)[0]
    others = distribution.condition({0: -0.5}).project(np.full(output_count - 1, 1 / (output_count - 1)))
    assert -0.06 < others.median() < 0.2 * 0.5 / output_count


@pytest.mark.parametrize("output_count", [1, 20])
def test_volatility_after_a_market_move_grows_with_its_size(output_count):
    y = simulate_panel(500, output_count)[1].to_numpy()
    fit = pr.fit_dynamic(None, y)
    before = fit.predict_dist(None).std().mean()
    fits = [fit.update(None, y[-1:] + size * before) for size in (-4, -8, -20, 4, 10)]
    ratios = [updated.predict_dist(None).std().mean() / before for updated in fits]
    assert 1.1 < ratios[0] < ratios[1] / 1.1 < ratios[2] / 1.2
    assert ratios[4] > ratios[3]


@pytest.mark.parametrize("jump", [-0.9, 2.0, 50.0])
def test_single_jump_leaves_later_volatility_of_other_outputs_unchanged(jump):
    y = simulate_panel(501, 20)[1].to_numpy()
    fit, row = pr.fit_dynamic(None, y[:500]), np.append(jump, y[500, 1:])
    ratios = fit.update(None, row).predict_dist(None)[0].std() / fit.update(None, y[500]).predict_dist(None)[0].std()
    assert ratios[0] > 1.2
    assert np.median(ratios) == pytest.approx(1, abs=0.15)


def test_volatility_rises_after_a_history_in_which_it_was_constant():
    y = np.random.default_rng(0).standard_t(6, 820)
    fit = pr.fit_dynamic(None, y[:800])
    assert fit.update(None, 3 * y[800:]).predict_dist(None).std() > 1.5 * fit.predict_dist(None).std()


def test_horizon_matches_paths_of_updates():
    y = simulate_panel(700, 1)[1].to_numpy()[:, 0].copy()
    y[-4:] = [-0.05, 0.04, -0.06, -0.04]
    fit, rng, variances = pr.fit_dynamic(None, y, refit_interval=1000), np.random.default_rng(0), []
    for _ in range(60):
        path, variance = fit, 0
        for _ in range(8):
            variance += (distribution := path.predict_dist(None)).var()[0]
            path = path.update(None, distribution.sample(rng=rng))
        variances.append(variance)
    sums = fit.predict_dist(None, horizon=8, compound=False)
    assert_allclose(sums.var(), np.mean(variances), atol=3 * np.std(variances) / np.sqrt(60))
    assert sums.var() < 8 * fit.predict_dist(None).var()


def test_horizon_of_independent_rows_compounds_their_returns():
    rng = np.random.default_rng(0)
    y = 0.06 * (rng.normal(size=(1500, 1)) + rng.normal(size=(1500, 3))) + 0.03
    fit = pr.fit_dynamic(None, y)
    one_row, year = fit.predict_dist(None)[0], fit.predict_dist(None, horizon=12)[0]
    expected = np.prod(1 + one_row.sample(12 * 20_000, 0).reshape(12, -1, 3), axis=0) - 1
    assert_allclose(year.mean(), expected.mean(axis=0), rtol=0.1)
    assert_allclose(year.cov(), np.cov(expected.T), rtol=0.25)
    assert_allclose(
        1 + year.project([0.5, 0.5, 0]).ppf([0.01, 0.99]),
        1 + np.quantile(expected[:, :2].mean(axis=1), [0.01, 0.99]),
        rtol=0.08,
    )


def test_keyboard_interrupt_in_update_leaves_fit_usable(monkeypatch):
    y = simulate_panel(200, 3)[1]
    fit = pr.fit_dynamic(None, y.iloc[:100])
    expected = summarize_forecast(fit.update(None, y.iloc[100:]))

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Correlation, "from_spectrum", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            fit.update(None, y.iloc[100:])
    assert_array_equal(summarize_forecast(fit.update(None, y.iloc[100:])), expected)


def test_fit_dynamic_imports_no_heavy_library():
    code = """
import sys, numpy as np, probreg as pr
pr.fit_dynamic(None, np.random.default_rng(0).normal(size=(100, 3))).predict_dist(None, date="2020-01-02").ppf(0.1)
print([name for name in ("sklearn", "pandas", "scipy.stats") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
