import numpy as np
import pytest
from scipy import stats

import probreg as pr
from tests.real_data import read_table
from tests.timeseries.volatility.panels import simulate_garch, simulate_panel


def iterate_forecasts(y, start, step):
    """Yield the forecast of every `step`-th row, and that row."""
    fits = pr.fit_rolling(pr.fit_dynamic, None, y[:-1], window=start, step=step)
    for window, fit in zip(fits.windows, fits, strict=True):
        yield fit.predict_dist(None)[0], y[window.stop]


@pytest.mark.parametrize(("output_count", "is_static"), [(2, False), (3, True), (25, False)])
def test_portfolio_forecasts_are_calibrated(output_count, is_static):
    y, rng = simulate_panel(1300, output_count)[1].to_numpy(), np.random.default_rng(0)
    y, probabilities = rng.normal(size=y.shape) if is_static else y, []
    weights = np.vstack([np.ones(output_count), rng.normal(size=(6, output_count))])
    for distribution, row in iterate_forecasts(y, 100, 4):
        portfolios = np.vstack([weights, np.linalg.solve(distribution.cov(), weights[0])])
        probabilities.append(distribution.project(portfolios).cdf(portfolios @ row))
    scores = stats.norm.ppf(probabilities)
    assert np.abs(scores.std(axis=0) - 1).max() < 0.13
    assert 0.035 < np.mean(np.abs(scores) > 1.96) < 0.065


def test_one_output_scores_close_to_the_true_garch_model():
    y, deviations = (values[:, 0] for values in simulate_garch(np.random.default_rng(0), 2600, 1))
    actual = [distribution.log_score(row) for distribution, row in iterate_forecasts(y, 1000, 4)]
    expected = stats.t.logpdf(y, 6, scale=deviations * np.sqrt(2 / 3))[1000::4]
    assert np.mean(actual) > expected.mean() - 0.02


def test_monthly_industries_score_above_static_fit():
    y = read_table("fama_french/industry49_monthly.csv.gz").drop(columns="date").to_numpy(float)
    start = len(y) - 240
    actual = [distribution.log_score(row) for distribution, row in iterate_forecasts(y, start, 12)]
    static_fits = (pr.fit_student_t(None, y[row - 240 : row], shrinkage=0.1) for row in range(start, len(y), 12))
    expected = [fit.predict_dist(None).log_score(row) for fit, row in zip(static_fits, y[start::12], strict=True)]
    assert np.mean(actual) > np.mean(expected)
