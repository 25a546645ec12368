import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import stats

import probreg as pr
from probreg import risk


def simulate_panel(rows, df=np.inf):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2))
    return X, X @ rng.uniform(0.5, 1, (2, 3)) + stats.multivariate_t(np.zeros(3), df=df, seed=rng).rvs(rows)


def test_backtest_scores_each_row_with_preceding_window():
    X, y = simulate_panel(67)
    result = risk.backtest(
        pr.fit_normal, X, y, window=40, step=10, weights=[1, 2, 0], level=0.9, parameter_uncertainty=False
    )
    assert_array_equal(result.rows, np.arange(40, 67))
    assert_allclose(result.losses, -y[40:] @ [1, 2, 0])
    for row in (40, 49, 50, 66):
        past = slice(row // 10 * 10 - 40, row // 10 * 10)
        fit = pr.fit_normal(X[past], y[past])
        mean = fit.predict(X[row])[0]
        assert_allclose(result.log_scores[row - 40], stats.multivariate_normal(mean, fit.scatter).logpdf(y[row]))
        standard_deviation = np.sqrt([1, 2, 0] @ fit.scatter @ [1, 2, 0])
        assert_allclose(result.value_at_risk[row - 40], -stats.norm(mean @ [1, 2, 0], standard_deviation).ppf(0.1))


def test_backtest_with_factor_model_has_no_lookahead():
    X, y = simulate_panel(60)
    options = {"window": 40, "factor_model": pr.fit_normal, "n_scenarios": 500, "half_life": 30}
    before = risk.backtest(pr.fit_normal, X, y, **options).value_at_risk
    X[50:], y[50:] = 5 * X[50:], -9 * y[50:]
    after = risk.backtest(pr.fit_normal, X, y, **options).value_at_risk
    assert_allclose(after[:11], before[:11], rtol=1e-10)
    assert not np.isclose(after[11], before[11])


def test_backtest_kupiec_accepts_true_model_and_rejects_thin_tails():
    X, y = simulate_panel(12_000, df=4)
    options = {"window": 2000, "step": 2000, "level": 0.998}
    student_result, normal_result = (risk.backtest(fit, X, y, **options) for fit in (pr.fit_student_t, pr.fit_normal))
    assert student_result.kupiec.p_value > 0.05
    assert normal_result.kupiec.p_value < 1e-4
    assert student_result.log_score > normal_result.log_score
    forecast = risk.backtest(pr.fit_student_t, X, y, window=2000, step=2000, level=0.95, factor_model=pr.fit_normal)
    assert forecast.kupiec.p_value > 0.01
    assert forecast.value_at_risk.mean() > 2


def test_backtest_missing_outputs_are_excluded_from_portfolio():
    X, y = simulate_panel(43)
    y[41, 0] = y[42] = np.nan
    frame = pd.DataFrame(y, columns=list("abc"))
    result = risk.backtest(pr.fit_normal, X, frame, window=40, step=5, weights={"b": 2, "a": 1})
    assert_allclose(result.losses[1:], [-2 * y[41, 1], np.nan])
    distribution = pr.fit_normal(X[:40], y[:40]).predict_dist(X[41])
    assert_allclose(result.value_at_risk[1], risk.value_at_risk(distribution, [0, 2, 0]))
    assert result.n_observed == 2


def test_backtest_with_exposure_predicts_counts():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, 50, 300)
    claims = rng.poisson(exposure)
    result = risk.backtest(
        pr.fit_glm,
        None,
        claims,
        window=200,
        step=100,
        tail="upper",
        family="poisson",
        exposure=exposure,
        parameter_uncertainty=False,
    )
    distribution = stats.poisson(claims[:200].sum() / exposure[:200].sum() * exposure[200:])
    assert_allclose(result.log_scores, distribution.logpmf(claims[200:]), rtol=1e-6)
    assert_array_equal(result.value_at_risk, distribution.ppf(0.99))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 50}, "leaves none"),
        ({"level": 99}, "level"),
        ({"weights": np.ones((7, 3))}, "7 rows"),
        ({"factor_model": "normal"}, 'fit function or "historical"'),
        ({"factor_options": {"half_life": 5}}, "without factor_model"),
        ({"factor_model": "historical", "factor_options": {"step": 5}}, "cannot change step"),
        ({"factor_model": "historical", "factor_options": 5}, "must be a dict"),
    ],
)
def test_backtest_invalid_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        risk.backtest(pr.fit_normal, *simulate_panel(50), **{"window": 30} | options)


@pytest.mark.parametrize(
    ("fit_function", "X", "options", "message"),
    [
        (pr.fit_normal, {"x": np.arange(50.0)}, {}, "X must have one row for each period, but it is a dict"),
        (pr.fit_normal, 3.0, {}, "X must have one row for each period, but it is a float"),
        (pr.NormalRegressor, None, {}, "fit_function must be a function"),
        (pr.fit_glm_path, np.arange(50.0)[:, None], {"family": "normal"}, "GLMPath, which has no predict_dist"),
    ],
)
def test_backtest_invalid_argument_is_named(fit_function, X, options, message):
    with pytest.raises(ValueError, match=message):
        risk.backtest(fit_function, X, np.sin(np.arange(50.0)), window=30, **options)


def test_backtest_with_trials_scores_counts():
    rng = np.random.default_rng(0)
    trials = rng.integers(5, 50, 120)
    counts = rng.binomial(trials, 0.3)
    result = risk.backtest(
        pr.fit_glm,
        None,
        counts / trials,
        window=100,
        step=20,
        family="binomial",
        trials=trials,
        tail="upper",
        parameter_uncertainty=False,
    )
    distribution = stats.binom(trials[100:], counts[:100].sum() / trials[:100].sum())
    assert_allclose(result.log_scores, distribution.logpmf(counts[100:]))
    assert_array_equal(result.losses, counts[100:])


@pytest.mark.parametrize("trials", [50, np.tile([20, 200], 80)])
def test_backtest_with_factor_model_uses_trials_of_each_row(trials):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(160, 1)), rng.binomial(trials, 0.3, 160) / trials
    options = {"family": "binomial", "trials": trials, "window": 150, "step": 5, "level": 0.9, "tail": "upper"}
    result = risk.backtest(pr.fit_glm, X, y, factor_model=pr.fit_normal, **options)
    assert_allclose(result.value_at_risk, stats.binom.ppf(0.9, np.broadcast_to(trials, 160)[150:], 0.3), rtol=0.15)


@pytest.mark.parametrize("factor_model", [None, pr.fit_normal])
def test_backtest_with_groups_uses_fit_of_each_group(factor_model):
    rng = np.random.default_rng(0)
    groups = np.tile([0, 1], 105)
    X, y = rng.normal(size=(210, 1)), 100 * groups + rng.normal(size=210)
    result = risk.backtest(pr.fit_normal, X, y, groups=groups, window=200, step=5, level=0.9, factor_model=factor_model)
    assert_allclose(result.value_at_risk, stats.norm.ppf(0.9) - 100 * groups[200:], atol=0.5)


@pytest.mark.parametrize(
    ("options", "first", "half_life"),
    [({}, 200, 50), ({"half_life": 10}, 200, 10), ({"expanding": True, "half_life": None}, 0, np.inf)],
)
def test_backtest_with_historical_factors_gives_weighted_quantile(options, first, half_life):
    rng = np.random.default_rng(0)
    X = 1 - rng.exponential(size=301) * np.linspace(3, 1, 301)
    y = 2 * X + 1e-6 * rng.normal(size=301)
    forecast = {"factor_model": "historical", "factor_options": options, "n_scenarios": 100_000}
    result = risk.backtest(pr.fit_normal, X, y, window=100, step=200, half_life=50, level=0.9, **forecast)
    weights = 0.5 ** (np.arange(300 - first)[::-1] / half_life)
    low, high = np.quantile(-y[first:300], [0.895, 0.905], weights=weights, method="inverted_cdf")
    assert low - 1e-4 < result.value_at_risk[-1] < high + 1e-4


def test_backtest_factor_options_override_shared_options():
    X, y = simulate_panel(201)
    X[150:], y[150:] = 3 * X[150:], 3 * y[150:]
    forecast = {"factor_model": pr.fit_student_t, "factor_options": {"half_life": 10, "df": np.inf}}
    result = risk.backtest(
        pr.fit_normal, X, y, window=200, parameter_uncertainty=False, n_scenarios=200_000, **forecast
    )
    design, portfolio, weights = np.c_[np.ones(200), X[:200]], y[:200].mean(axis=1), 0.5 ** (np.arange(200)[::-1] / 10)
    coef, squares = np.linalg.lstsq(design, portfolio)[:2]
    standard_deviation = np.sqrt(np.cov(design @ coef, aweights=weights, bias=True) + squares / 200)
    assert_allclose(
        result.value_at_risk,
        -stats.norm(np.average(design @ coef, weights=weights), standard_deviation).ppf(0.01),
        0.02,
    )


def test_kupiec_test_equals_binomial_likelihood_ratio():
    for breaches in (0, 3, 10, 250):
        ratio = 2 * (stats.binom.logpmf(breaches, 250, breaches / 250) - stats.binom.logpmf(breaches, 250, 0.01))
        assert_allclose(risk.kupiec_test(breaches, 250), [ratio, stats.chi2(1).sf(ratio)], rtol=1e-9)


def test_backtest_save_and_load_round_trip(tmp_path):
    result = risk.backtest(pr.fit_normal, *simulate_panel(50), window=30)
    pr.save(result, tmp_path / "test")
    assert_equal(vars(pr.load(tmp_path / "test")), vars(result))


def test_backtest_separate_fits_sum_log_scores_and_have_no_risk():
    X, y = simulate_panel(60, df=5)
    y[45, 1] = np.nan
    options = {"window": 40, "step": 20, "df": 5}
    result = risk.backtest(pr.fit_student_t, X, y, joint=False, missing="marginalize", **options)
    expected = [risk.backtest(pr.fit_student_t, X, np.nan_to_num(column), **options).log_scores for column in y.T]
    assert_allclose(result.log_scores, np.sum(expected, axis=0, where=~np.isnan(y[40:].T)), rtol=1e-6)
    assert np.isnan([result.losses, result.value_at_risk, result.expected_shortfall]).all()


def test_backtest_separate_fit_of_one_column_equals_univariate_backtest():
    X, y = simulate_panel(60, df=5)
    actual = risk.backtest(pr.fit_student_t, X, y[:, :1], window=40, step=10, df=5, joint=False)
    expected = risk.backtest(pr.fit_student_t, X, y[:, 0], window=40, step=10, df=5)
    assert_allclose(actual.value_at_risk, expected.value_at_risk, rtol=1e-6)
    assert_allclose(actual.log_scores, expected.log_scores, rtol=1e-6)


@pytest.mark.parametrize(("name", "value"), [("weights", [1, 2, 0]), ("factor_model", "historical")])
def test_backtest_separate_fits_with_portfolio_option_raise(name, value):
    with pytest.raises(ValueError, match=f"{name} needs a joint distribution.*joint=False"):
        risk.backtest(pr.fit_student_t, *simulate_panel(50), window=40, joint=False, **{name: value})
