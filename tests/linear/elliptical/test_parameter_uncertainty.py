"""Predictive distributions with the estimation error of the parameters."""

import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probreg as pr
from probreg.linear.joint.api import fit_joint
from tests.linear.elliptical.simulated import simulate

DECAY_WEIGHTS = 0.5 ** (np.arange(120) / 15)


def fit_fixed_df(X, y, df=math.inf, **options):
    return pr.fit_normal(X, y, **options) if df == math.inf else pr.fit_student_t(X, y, df=df, **options)


def compute_plug_in(fit, X):
    return dataclasses.replace(fit, parameter_uncertainty=False).predict_dist(X)


def create_market_covariance(rng, output_count):
    loadings = rng.uniform(0.6, 1.4, output_count)
    return np.outer(loadings, loadings) + np.diag(rng.uniform(1, 3, output_count))


def sample_errors(rng, covariance, row_count, df):
    errors = rng.multivariate_normal(np.zeros(len(covariance)), covariance, row_count, method="cholesky")
    return errors if df == math.inf else errors / np.sqrt(rng.chisquare(df, (row_count, 1)) / df)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("function", [pr.fit_normal, fit_joint])
def test_predict_dist_one_normal_output_equals_ols_prediction_interval(function, fit_intercept):
    X, y = simulate(40, 4, 1)
    design = sm.add_constant(X) if fit_intercept else X
    expected = sm.OLS(y[:12, 0], design[:12]).fit().get_prediction(design[12:]).conf_int(obs=True, alpha=0.1)
    distribution = function(X[:12], y[:12, 0], fit_intercept=fit_intercept).predict_dist(X[12:])
    assert_allclose(np.transpose(distribution.interval(0.9)), expected, rtol=1e-10)


def test_predict_dist_location_only_equals_one_sample_interval():
    y = np.array([1.0, 4, 2, 8, 5])
    expected = stats.t(4, y.mean(), y.std(ddof=1) * math.sqrt(1 + 1 / 5)).interval(0.9)
    assert_allclose(np.ravel(pr.fit_normal(None, y).predict_dist(None).interval(0.9)), expected)


def test_predict_dist_collinear_features_count_the_rank():
    X, y = simulate(20, 2, 1)
    padded = np.c_[X, X.sum(axis=1)]
    with pytest.warns(pr.RankWarning):
        fit = pr.fit_normal(padded, y[:, 0])
    assert_allclose(fit.predict_dist(padded).std(), pr.fit_normal(X, y[:, 0]).predict_dist(X).std())


@pytest.mark.parametrize("df", [math.inf, 5])
def test_parameter_uncertainty_changes_only_predict_dist(df):
    X, y = simulate(40, 2, 3)
    fit, plug_in = (fit_fixed_df(X, y, df, parameter_uncertainty=flag) for flag in (True, False))
    for name in ("coef", "scatter", "loglik"):
        assert_array_equal(getattr(fit, name), getattr(plug_in, name))
    assert_array_equal(fit.predict_dist(X).loc, plug_in.predict(X))
    expected = stats.multivariate_t(shape=fit.scatter, df=df).logpdf(y - fit.predict(X))
    assert_allclose(plug_in.predict_dist(X).log_score(y), expected)


@pytest.mark.parametrize("function", [pr.fit_normal, fit_joint])
def test_predict_dist_without_residual_df_raises(function):
    X, y = simulate(3, 2, 1)
    with pytest.warns(pr.SingularScatterWarning):
        fit = function(X, y[:, 0])
    with pytest.raises(ValueError, match=r"n_obs=3 for 3 coefficients\. Add rows"):
        fit.predict_dist(X)


def test_predict_dist_probabilities_as_frequencies_raises():
    X, y = simulate(50, 2, 1)
    fit = pr.fit_normal(X, y, sample_weight=np.full(50, 0.02), weight_type="frequency")
    with pytest.raises(ValueError, match='weight_type="relative"'):
        fit.predict_dist(X)


@pytest.mark.parametrize("options", [{}, {"shrinkage": 0.2}])
def test_batch_predict_dist_group_without_residual_df_gives_nan(options):
    X, y = simulate(43, 2, 2)
    groups = np.repeat([0, 1], [40, 3])
    with pytest.warns(pr.errors.FitWarning):
        fits = pr.fit_normal(X, y, groups=groups, **options)
    assert_array_equal(
        np.isnan(fits.predict_dist(X, groups=groups).std()[:, 0] * fits.predict_dist(X, groups=groups).loc[:, 0]),
        groups == 1,
    )


@pytest.mark.parametrize(
    ("options", "feature_count"),
    [
        ({}, 12),
        ({"df": 3}, 12),
        ({"df": 10}, 30),
        ({"df": 5}, 80),
        ({"alpha": 0.5}, 200),
        ({"alpha": 1e-4}, 200),
        ({"df": 5, "alpha": 0.5}, 40),
        ({"sample_weight": DECAY_WEIGHTS}, 30),
        ({"sample_weight": DECAY_WEIGHTS}, 50),
    ],
)
def test_predict_dist_many_features_is_calibrated(options, feature_count):
    rng, pit_values, gains = np.random.default_rng(0), [], []
    for _ in range(40):
        X = rng.normal(size=(320, feature_count))
        y = X.sum(axis=1) / math.sqrt(feature_count) + sample_errors(rng, [[1]], 320, options.get("df", math.inf))[:, 0]
        fit = fit_fixed_df(X[:120], y[:120], **options)
        distribution = fit.predict_dist(X[120:])
        pit_values.append(distribution.cdf(y[120:]))
        gains.append(distribution.log_score(y[120:]) - compute_plug_in(fit, X[120:]).log_score(y[120:]))
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.025)
    assert np.mean(gains) > 0


@pytest.mark.parametrize("df", [math.inf, 5])
@pytest.mark.parametrize(("missing_rate", "shrinkage"), [(0, 0), (0.2, 0), (0, 0.1)])
def test_joint_predict_dist_many_features_is_calibrated(df, missing_rate, shrinkage):
    rng, pit_values = np.random.default_rng(0), []
    for _ in range(40):
        table = sample_errors(rng, create_market_covariance(rng, 16), 260, df)
        X, y = table[:, 1:], table[:, 0]
        X[60:][rng.random((200, 15)) < missing_rate] = np.nan
        pit_values.append(
            fit_joint(X[:60], y[:60], df=df, shrinkage=shrinkage, missing="marginalize")
            .predict_dist(X[60:])
            .cdf(y[60:])
        )
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize(
    ("row_count", "output_count", "options"),
    [
        (30, 2, {}),
        (120, 60, {}),
        (120, 60, {"df": 5}),
        (120, 30, {"sample_weight": DECAY_WEIGHTS**0.5}),
        (120, 60, {"structure": "factor"}),
        (120, 60, {"shrinkage": 0.1}),
        (100, 130, {"shrinkage": 0.1, "df": 5}),
        (120, 30, {"missing": "marginalize"}),
    ],
)
def test_value_at_risk_of_fixed_and_optimized_portfolios_is_calibrated(row_count, output_count, options):
    rng, df, probabilities, gains = np.random.default_rng(0), options.get("df", math.inf), [], []
    for _ in range(max(15, 200 // output_count)):
        covariance = create_market_covariance(rng, output_count)
        returns, new_returns = (sample_errors(rng, covariance, count, df) for count in (row_count, 200))
        if "missing" in options:
            returns[:60, :10] = np.nan
        fit = fit_fixed_df(None, returns, **options)
        distribution, ones = fit.predict_dist(None)[0], np.ones(output_count)
        portfolios = ones, rng.normal(size=output_count), np.linalg.solve(distribution.cov(), ones)
        probabilities.append(
            [
                stats.t.sf(pr.risk.value_at_risk(distribution, w, 0.99) / np.sqrt(w @ covariance @ w), df)
                for w in portfolios
            ]
        )
        gains.append(distribution.log_score(new_returns) - compute_plug_in(fit, None).log_score(new_returns))
    assert_allclose(np.mean(probabilities, axis=0), 0.013, atol=0.007)
    assert np.mean(gains) > 0


@pytest.mark.parametrize("structure", ["full", "diagonal", "factor"])
def test_predict_dist_keeps_the_structure_and_shares_the_scatter(structure):
    X, y = simulate(80, 2, 8)
    fit = pr.fit_normal(X, y, structure=structure)
    first, second = fit.predict_dist(X), fit.predict_dist(X[:3])
    assert first.base is second.base
    assert type(first.base) is type(fit.scatter_model)
    expected = stats.multivariate_t(first.loc[5], first.scatter[5], first.df).logpdf(y[5])
    assert_allclose(first.log_score(y)[5], expected)
    assert_allclose(first.covariance, first.cov())


def test_predict_dist_held_out_scale_is_not_widened_again():
    X, y = simulate(400, 6, 20)
    location_only = pr.fit_student_t(None, y[:100], shrinkage="auto")
    predictive, plug_in = location_only.predict_dist(None)[0].cov(), compute_plug_in(location_only, None)[0].cov()
    portfolios = np.vstack([1 / np.sqrt(plug_in.diagonal()), np.diff(np.eye(20), axis=0)])
    assert_allclose(*(np.vecdot(portfolios @ matrix, portfolios) for matrix in (predictive, plug_in)))
    fit = pr.fit_normal(X[:100], y[:100], shrinkage="auto")
    assert np.mean(fit.predict_dist(X[100:]).var() / fit.scatter.diagonal()) == pytest.approx(1, abs=0.02)
    assert (fit.predict_dist(X[:1] + 100).var() > 10 * fit.scatter.diagonal()).all()


@pytest.mark.parametrize("noise", [1e-3, 1e-10])
def test_predict_dist_nearly_dependent_outputs_stay_nearly_dependent(noise):
    rng = np.random.default_rng(0)
    stocks = sample_errors(rng, create_market_covariance(rng, 20), 100, math.inf)
    fit = pr.fit_normal(None, np.c_[stocks, stocks.sum(axis=1) + noise * rng.normal(size=100)])
    draws = fit.predict_dist(None)[0].sample(2000, rng=0)
    assert np.std(draws[:, -1] - draws[:, :-1].sum(axis=1)) == pytest.approx(noise, rel=0.3)


def test_predict_dist_dependent_outputs_stay_singular():
    _, y = simulate(60, 0, 10)
    with pytest.warns(pr.SingularScatterWarning):
        distribution = pr.fit_normal(None, np.c_[y, y[:, 0] - y[:, 1], np.ones(60)]).predict_dist(None)[0]
    assert_allclose(distribution.cov() @ np.r_[1, -1, np.zeros(8), -1, 0], 0, atol=1e-10)
    assert distribution.std()[-1] == 0
    with pytest.raises(pr.SingularScatterError):
        distribution.log_score(np.zeros(12))


@pytest.mark.parametrize("df", [math.inf, 6])
@pytest.mark.parametrize("weight_type", ["frequency", "relative", "precision"])
@pytest.mark.parametrize("options", [{}, {"alpha": 0.3}, {"fit_intercept": False}, {"shrinkage": 0.2}])
@pytest.mark.parametrize("columns", [0, slice(None)])
def test_group_predict_dist_equals_separate_fits(df, weight_type, options, columns):
    X, y = simulate(150, 2, 4)
    rng, y = np.random.default_rng(0), y[:, columns]
    groups, weights = rng.integers(3, size=150), rng.integers(4, size=150) * np.arange(1, 151)
    fits = fit_fixed_df(X, y, df, groups=groups, sample_weight=weights, weight_type=weight_type, **options)
    precision = {"sample_weight": 3} if weight_type == "precision" else {}
    actual, rows = fits.predict_dist(X, groups=groups, **precision).log_score(y), groups == 1
    fit = fit_fixed_df(X[rows], y[rows], df, sample_weight=weights[rows], weight_type=weight_type, **options)
    expected = fit.predict_dist(X[rows], **precision).log_score(y[rows])
    assert_allclose(actual[rows], expected, rtol=1e-6)
    assert_allclose(fits[1].predict_dist(X[rows], **precision).log_score(y[rows]), expected, rtol=1e-6)
    assert_allclose(fits.logliks[1], fit.loglik)


@pytest.mark.parametrize("weight_type", ["frequency", "relative", "precision"])
@pytest.mark.parametrize("missing", ["raise", "marginalize"])
@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("repeat_count", [1, 100])
def test_column_predict_dist_equals_separate_fits(weight_type, missing, has_groups, repeat_count):
    X, y = simulate(150, 2, 3)
    weights, groups = np.arange(150) % 4, np.arange(150) % 3 * has_groups
    training = np.where((np.arange(150) < 40)[:, None] & [False, missing == "marginalize", False], np.nan, y)
    options = {"df": 5, "weight_type": weight_type, "missing": missing}
    fits = pr.fit_student_t(
        X, training, joint=False, groups=groups if has_groups else None, sample_weight=weights, **options
    )
    rows = groups == 0
    fit = pr.fit_student_t(X[rows], training[rows, 1], sample_weight=weights[rows], **options)
    actual = fits.predict_dist(
        np.tile(X, (repeat_count, 1)), groups=np.tile(groups, repeat_count) if has_groups else None
    )
    assert_allclose(actual.std()[:150][rows, 1], fit.predict_dist(X[rows]).std(), rtol=1e-6)
    assert_allclose(fits.logliks.ravel()[1], fit.loglik)


@pytest.mark.parametrize(
    "options",
    [{}, {"half_life": 10}, {"half_life": 10, "expanding": True}, {"sample_weight": np.arange(90) % 5 / 3}],
)
def test_rolling_predict_dist_equals_refits(options):
    X, y = simulate(90, 2, 3)
    updated, refitted = (
        pr.fit_rolling(pr.fit_normal, X, y, window=40, warm_start=flag, **options) for flag in (True, False)
    )
    for actual, expected in zip(updated, refitted, strict=True):
        assert_allclose(actual.predict_dist(X[:3]).log_score(y[:3]), expected.predict_dist(X[:3]).log_score(y[:3]))


@pytest.mark.parametrize(("level_count", "alpha", "tolerance"), [(40, 0, 1e-7), (40, 0.01, 1e-7), (2100, 2e-4, 0.03)])
def test_levels_predict_dist_equals_expanded_design(level_count, alpha, tolerance):
    rng = np.random.default_rng(0)
    codes = np.r_[np.arange(level_count), rng.integers(level_count // 4, size=level_count // 2)]
    frame = pd.DataFrame({"x": rng.normal(size=len(codes)), "level": pd.Categorical(codes)})
    y = rng.normal(size=level_count)[codes] + rng.normal(size=len(codes))
    model = pr.NormalRegressor(alpha=alpha).fit(frame, y)
    expanded = np.c_[frame.x, np.eye(level_count)[codes][:, int(alpha == 0) :]]
    expected = pr.fit_normal(expanded, y, alpha=alpha).predict_dist(expanded[::20]).std()
    assert type(model.result_).__name__ == "LevelsFit"
    assert_allclose(model.predict_dist(frame[::20]).std(), expected, rtol=tolerance)
