"""Predictions after fits with relative weights, of which a few are far larger than the others."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import probreg as pr
from probreg._core.runtime.weight_histogram import build_histogram
from probreg._linalg.weighted_leverage import compute_weighted_fit_effects, merge_histograms

WEIGHT_SAMPLERS = {
    "lognormal": lambda rng, count: rng.lognormal(0, 1.5, count),
    "one_large": lambda rng, count: np.r_[count / 3 + 0.5, np.ones(count - 1)],
    "decay": lambda rng, count: pr.weights.exponential_decay(count, count / 10),
}
MODELS = {
    "normal": (pr.NormalRegressor, lambda rng, eta: eta + rng.normal(size=len(eta))),
    "student_t": (lambda: pr.StudentTRegressor(df=6), lambda rng, eta: eta + rng.standard_t(6, len(eta))),
    "gamma": (lambda: pr.GLMRegressor("gamma"), lambda rng, eta: rng.gamma(4, np.exp(eta) / 4)),
}


@pytest.mark.parametrize("feature_count", [12, 20])
@pytest.mark.parametrize("name", ["normal", "student_t"])
def test_predict_dist_two_weight_levels_is_calibrated(name, feature_count):
    rng, pit_values, weights = np.random.default_rng(0), [], np.repeat([0.96 / 16, 0.04 / 184], [16, 184])
    fit_function = {"normal": pr.fit_normal, "student_t": pr.fit_student_t}[name]
    for _ in range(60):
        X = rng.normal(size=(300, feature_count))
        y = MODELS[name][1](rng, X[:, 0])
        pit_values.append(fit_function(X[:200], y[:200], sample_weight=weights).predict_dist(X[200:]).cdf(y[200:]))
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize("weight_name", WEIGHT_SAMPLERS)
@pytest.mark.parametrize("coef_count", [10, 40])
def test_compute_weighted_fit_effects_approximates_all_weights(weight_name, coef_count):
    weights = WEIGHT_SAMPLERS[weight_name](np.random.default_rng(0), 200)
    weights /= weights.sum()
    offset = optimize.brentq(lambda value: special.expit(value + np.log(weights)).sum() - coef_count, 0, 50)
    leverages = special.expit(offset + np.log(weights))
    expected = weights @ (1 - leverages), coef_count / (leverages @ (1 - leverages))
    residual, mean_leverage = compute_weighted_fit_effects(coef_count, 200, build_histogram(weights))
    assert_allclose((residual, 1 + mean_leverage), expected, rtol=1e-3)


@pytest.mark.parametrize("log_deviation", [0.1, 2, 40])
def test_merge_histograms_equals_histogram_of_all_weights(log_deviation):
    weights = np.r_[np.random.default_rng(0).lognormal(0, log_deviation, 500), np.zeros(5)]
    histogram = merge_histograms(map(build_histogram, np.array_split(weights, 7)))
    assert_allclose(histogram, build_histogram(weights), rtol=1e-6)
    assert_allclose(
        [histogram[0] ** power @ histogram[1] for power in (0, 1, 2)], [500, weights.sum(), weights @ weights]
    )


@pytest.mark.parametrize("weight_name", WEIGHT_SAMPLERS)
@pytest.mark.parametrize("name", MODELS)
def test_predict_dist_unequal_weights_is_calibrated(name, weight_name):
    (create_estimator, sample_response), rng, pit_values = MODELS[name], np.random.default_rng(0), []
    for _ in range(30):
        X = rng.normal(size=(500, 16))
        y = sample_response(rng, X.mean(axis=1))
        model = create_estimator().fit(X[:200], y[:200], sample_weight=WEIGHT_SAMPLERS[weight_name](rng, 200))
        pit_values.append(model.predict_dist(X[200:]).cdf(y[200:]))
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize(
    "sample_weights", [lambda rng: rng.lognormal(0, 3, 100), lambda rng: pr.weights.exponential_decay(100, 3.5)]
)
def test_student_t_more_coefficients_than_effective_rows_is_calibrated(sample_weights):
    rng, pit_values = np.random.default_rng(0), []
    for _ in range(30):
        X, y = rng.normal(size=(300, 20)), rng.standard_t(5, 300)
        fit = pr.fit_student_t(X[:100], y[:100], sample_weight=sample_weights(rng))
        pit_values.append(fit.predict_dist(X[100:]).cdf(y[100:]))
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize(
    ("function", "options"),
    [(pr.fit_normal, {}), (pr.fit_student_t, {"df": 6}), (pr.fit_student_t, {}), (pr.fit_glm, {"family": "gamma"})],
)
def test_predict_dist_lognormal_weights_is_equal_in_batches_and_chunks(function, options):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(120, 6)), rng.gamma(9, size=120), rng.lognormal(0, 2, 120)
    expected = function(X, y, sample_weight=weights, **options).predict_dist(X).std()
    groups = np.repeat([0, 1], 120)
    fits = function(np.r_[X, X], np.r_[y, y], sample_weight=np.r_[weights * 1e-9, y], groups=groups, **options)
    assert_allclose(fits.predict_dist(X, groups=groups[:120]).std(), expected, rtol=1e-4)
    chunked_X, chunked_y, chunked_weights = (da.from_array(values, 50) for values in (X, y, weights))
    chunked_fit = function(chunked_X, chunked_y, sample_weight=chunked_weights, **options)
    assert_allclose(chunked_fit.predict_dist(X).std(), expected, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")
@pytest.mark.parametrize("weight_name", WEIGHT_SAMPLERS)
@pytest.mark.parametrize("name", ["normal", "gamma"])
def test_distributional_predict_dist_unequal_weights_is_calibrated(name, weight_name):
    sample_response, rng, pit_values = MODELS[name][1], np.random.default_rng(0), []
    for _ in range(20):
        X = rng.normal(size=(600, 5))
        y = sample_response(rng, X.mean(axis=1))
        weights = WEIGHT_SAMPLERS[weight_name](rng, 300)
        model = pr.DistributionalRegressor(name).fit(X[:300], y[:300], sample_weight=weights)
        pit_values.append(model.predict_dist(X[300:]).cdf(y[300:]))
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.035)


def test_predict_dist_lognormal_weights_is_equal_in_updated_fits():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(120, 6)), rng.normal(size=120), rng.lognormal(0, 2, 120)
    expected = pr.fit_normal(X[20:], y[20:], sample_weight=weights[20:]).predict_dist(X).std()
    model = pr.NormalRegressor().fit(X[20:70], y[20:70], sample_weight=weights[20:70])
    model.partial_fit(X[70:], y[70:], sample_weight=weights[70:])
    assert_allclose(model.predict_dist(X).std(), expected)
    *_, last_fit = pr.fit_rolling(pr.fit_normal, X, y, window=100, sample_weight=weights)
    assert_allclose(last_fit.predict_dist(X).std(), expected)
