import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, stats
from sklearn.linear_model import BayesianRidge, Ridge

import probreg as pr

SHAPES = [(60, 5), (20, 50), (20, 20), (20, 19)]


def make_data(rows, count, outputs=None, seed=0):
    rng, tail = np.random.default_rng(seed), () if outputs is None else (outputs,)
    X = rng.normal(size=(rows, count)) + 3
    return X, 2 + X @ rng.normal(size=(count, *tail)) + 3 * rng.normal(size=(rows, *tail))


def compute_dense_evidence(X, y, prior, noise):
    contrasts = linalg.null_space(np.ones((1, len(y)))).T
    covariance = contrasts @ (prior * X @ X.T + noise * np.eye(len(y))) @ contrasts.T
    return stats.multivariate_normal(cov=covariance).logpdf(contrasts @ y) - np.log(len(y)) / 2


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("collinear", [False, True])
def test_fit_bayes_given_variances_matches_ridge_posterior(shape, intercept, collinear):
    X, y = make_data(*shape)
    if collinear:
        X[:, 1], X[:, 2], X[5] = X[:, 0], 1, X[4]
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    fit = pr.fit_bayes(
        X,
        y,
        prior_variance=2,
        noise_variance=5,
        sample_weight=weights,
        weight_type="frequency",
        fit_intercept=intercept,
    )
    ridge = Ridge(alpha=5 / 2, fit_intercept=intercept).fit(X, y, weights)
    assert_allclose(fit.coef, ridge.coef_, atol=1e-10)
    assert_allclose(fit.intercept, ridge.intercept_, atol=1e-9)
    assert_allclose(fit.loglik, weights @ stats.norm(ridge.predict(X), np.sqrt(5)).logpdf(y))

    design, new = (np.c_[np.ones((len(rows), int(intercept))), rows] for rows in (X, X[:3] ** 2))
    covariance = np.linalg.inv(design.T * weights @ design / 5 + np.diag([0] * intercept + [1 / 2] * shape[1]))
    assert_allclose(fit.coef_covariance, covariance[intercept:, intercept:], atol=1e-10)
    assert_allclose(fit.std_errors**2, covariance.diagonal()[intercept:])
    assert_allclose(fit.intercept_std_error**2, intercept * covariance[0, 0])
    assert_allclose(fit.predict_dist(X[:3] ** 2).var(), 5 + (new @ covariance @ new.T).diagonal())


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("provided", [{}, {"prior_variance": 0.3}, {"noise_variance": 4}])
def test_fit_bayes_auto_variances_maximize_evidence(shape, provided):
    X, y = make_data(*shape)
    fit = pr.fit_bayes(X, y, **provided)
    best = {"prior_variance": fit.prior_variance, "noise_variance": fit.noise_variance}
    assert best | provided == best
    assert_allclose(fit.log_evidence, compute_dense_evidence(X, y, *best.values()))
    for name in best.keys() - provided.keys():
        for factor in (0.01, 0.999, 1.001, 100):
            assert (
                compute_dense_evidence(X, y, *(best | {name: best[name] * factor}).values()) < fit.log_evidence + 1e-9
            )


def test_fit_bayes_matches_bayesian_ridge():
    X, y = make_data(200, 8)
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    fit, peer = pr.fit_bayes(X, y, fit_intercept=False), BayesianRidge(tol=1e-12, fit_intercept=False, **flat).fit(X, y)
    assert_allclose([fit.noise_variance, fit.prior_variance], [1 / peer.alpha_, 1 / peer.lambda_], rtol=1e-9)
    assert_allclose(fit.coef, peer.coef_, rtol=1e-9)
    fit = pr.fit_bayes(X, y, fit_intercept=False, parameter_uncertainty=False)
    assert_allclose(fit.coef_covariance, peer.sigma_, rtol=1e-8)
    assert_allclose(fit.predict_dist(X).scale, peer.predict(X, return_std=True)[1], rtol=1e-9)


@pytest.mark.parametrize(("rows", "count"), [(12, 3), (40, 80), (9, 7), (18, 17), (12, 16)])
def test_predict_dist_intervals_have_nominal_coverage(rows, count):
    covered = []
    for seed in range(250):
        X, y = make_data(rows + 20, count, seed=seed)
        low, high = pr.fit_bayes(X[:rows], y[:rows]).predict_dist(X[rows:]).interval(0.9)
        covered.append(((low < y[rows:]) & (y[rows:] < high)).mean())
    assert abs(np.mean(covered) - 0.9) < 0.025


def test_conf_int_weak_signal_has_nominal_coverage():
    rng, slopes, covered = np.random.default_rng(0), np.array([0.2, -0.15, 0.1]), []
    for _ in range(60):
        X = rng.normal(size=(30, 3))
        lower, upper = np.transpose(
            pr.BayesianRegressor().fit(X, X @ slopes + rng.normal(size=30)).inference_.conf_int()
        )[:, 1:]
        covered.append((lower < slopes) & (slopes < upper))
    assert 0.88 < np.mean(covered) < 0.99


@pytest.mark.parametrize("shape", [(15, 6), (10, 14)])
@pytest.mark.parametrize("noise_variance", ["auto", 0.7])
def test_predict_dist_mean_squared_error_matches_integral_over_ratio(shape, noise_variance):
    X, y = make_data(*shape)
    row, gram, is_auto = X[0] + 1, X @ X.T, noise_variance == "auto"
    fit = pr.fit_bayes(X, y, noise_variance=noise_variance, fit_intercept=False)
    values, vectors = np.linalg.eigh(gram)
    values, terms = np.where(values > 1e-9, values, 0), []
    for ratio in np.exp(np.arange(-20, 18, 0.1)):
        inverse = vectors / (1 + ratio * values) @ vectors.T
        noise = y @ inverse @ y / len(y) if is_auto else noise_variance
        cost = len(y) * np.log(noise) + y @ inverse @ y / noise + np.log1p(ratio * values).sum()
        probability = np.exp(-cost / 2) * np.sum(ratio * values / (1 + ratio * values) ** 2)
        variance = noise * (1 + ratio * row @ row - ratio**2 * (X @ row) @ inverse @ (X @ row))
        axis_errors = (fit.axes @ row) * (fit.axes @ (ratio * X.T @ inverse @ y - fit.coef))
        terms.append((probability, variance + axis_errors @ axis_errors))
    probabilities, errors = np.transpose(terms)
    assert_allclose(fit.predict_dist(row[None]).scale ** 2, np.average(errors, weights=probabilities), rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("parameter_uncertainty", [True, False])
def test_std_errors_agree_with_table_covariance_and_mean_interval(shape, parameter_uncertainty):
    X, y = make_data(*shape)
    model = pr.BayesianRegressor(parameter_uncertainty=parameter_uncertainty).fit(X, y)
    fit, lower, upper = model.result_, *model.predict_mean_interval(np.zeros((1, shape[1])))
    assert_allclose(model.inference_.std_errors, np.r_[fit.intercept_std_error, fit.std_errors])
    assert_allclose(model.std_errors_**2, model.coef_covariance_.diagonal())
    assert_allclose(upper - lower, 2 * stats.t(fit.df).ppf(0.975) * fit.intercept_std_error)


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("parameter_uncertainty", [True, False])
def test_sample_posterior_matches_posterior_moments(shape, parameter_uncertainty):
    X, y = make_data(*shape, outputs=2)
    fit = pr.fit_bayes(X, y, parameter_uncertainty=parameter_uncertainty)
    intercept, coef = fit.sample_posterior(20_000, rng=0)
    inflation = np.sqrt(fit.df / (fit.df - 2))
    assert (np.abs(coef.mean(axis=0) - fit.coef) < 0.04 * fit.std_errors).all()
    assert_allclose(coef.std(axis=0), inflation * fit.std_errors, rtol=0.03)
    assert_allclose(intercept.std(axis=0), inflation * fit.intercept_std_error, rtol=0.03)
    variances = [(intercept + coef @ row).var(axis=0) for row in (X[0] + 1, fit.centre)]
    # At the center, the mean's variance is that of the noise divided by the rows.
    assert_allclose(variances[0] + len(X) * variances[1], fit.predict_dist(X[0] + 1).var()[0], rtol=0.05)


@given(st.sampled_from(SHAPES), st.integers(-100, 100), st.integers(-50, 50))
def test_fit_bayes_scaled_outputs_match_single_output_fits(shape, y_power, x_power):
    X, y = make_data(*shape, outputs=3)
    units = np.array([1, 10.0**y_power, 1e-5])
    joint_fit, single_output_fit = pr.fit_bayes(X * 10.0**x_power, y * units), pr.fit_bayes(X, y[:, 1])
    assert_allclose(joint_fit.coef[1] * 10.0 ** (x_power - y_power), single_output_fit.coef, rtol=1e-6, atol=1e-9)
    actual = joint_fit.predict_dist((X + 1) * 10.0**x_power).marginal(1).std() / units[1]
    assert_allclose(actual, single_output_fit.predict_dist(X + 1).std(), rtol=1e-6)


def test_predict_dist_projection_includes_noise_correlation():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2100, 2))
    y = X @ rng.normal(size=(2, 150)) + rng.normal(size=(2100, 1)) + rng.normal(size=(2100, 150))
    distribution, total = pr.fit_bayes(X[:100], y[:100]).predict_dist(X[100:]), y[100:].sum(axis=1)
    assert np.isfinite(distribution.log_score(y[100:])).all()
    assert 0.8 < np.std((total - distribution.mean().sum(axis=1)) / distribution.project(np.ones(150)).std()) < 1.25


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_fit_bayes_weights_equal_repeated_rows(shape):
    X, y = make_data(*shape)
    counts = np.random.default_rng(2).integers(0, 4, len(y))
    repeated = pr.fit_bayes(X.repeat(counts, axis=0), y.repeat(counts), noise_variance=3)
    X[counts == 0] = np.nan
    weighted = pr.fit_bayes(X, y, noise_variance=3, sample_weight=counts)
    for name in ("coef", "std_errors", "log_evidence", "loglik"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-7)
    relative = pr.fit_bayes(X, y, sample_weight=counts * 1e-9, weight_type="relative")
    effective = pr.fit_bayes(X, y, sample_weight=counts * counts.sum() / (counts @ counts), weight_type="frequency")
    assert_allclose(relative.std_errors, effective.std_errors, rtol=1e-6)


@pytest.mark.parametrize("rows", [30, 5])
@pytest.mark.parametrize("repeated", [False, True])
def test_fit_bayes_disparate_feature_scales_remains_accurate(rows, repeated):
    X, y = make_data(rows, 6)
    if repeated:
        X[:, 5], X[3] = 0, X[2] * [1, 1, 1, 1, 1, 0]
    X = X * [1e-7, 1, 1e9, 1e-3, 1e4, 1] + [0, 1.7e9, 0, 0, 0, 0]
    with mpmath.workdps(80):
        design = mpmath.matrix(np.c_[np.ones(rows), X])
        inverse = (design.T * design + mpmath.diag([0] + [mpmath.mpf(10) ** -12] * 6)) ** -1
        expected = np.array((inverse * design.T * mpmath.matrix(y)).tolist(), float)[1:, 0]
    assert_allclose(pr.fit_bayes(X, y, prior_variance=1e12, noise_variance=1).coef, expected, rtol=1e-7)


def test_fit_bayes_handles_tiny_noise_no_signal_and_no_features():
    X, y = make_data(200, 3)
    noise = y - pr.fit_normal(X, y).predict(X)
    assert_allclose(
        pr.fit_bayes(X, X @ [1, 2, 3] + 1e-9 * noise).noise_variance, 1e-18 * (noise @ noise) / 196, rtol=1e-4
    )
    assert_allclose(pr.fit_bayes(X, X @ [1, 2, 3]).coef, [1, 2, 3])
    assert_allclose(pr.fit_bayes(X, noise).coef, 0, atol=1e-15)
    distribution = pr.fit_bayes(None, y).predict_dist(None)
    assert_allclose(distribution.ppf(0.975), stats.t(199, y.mean(), y.std(ddof=1) * np.sqrt(1 + 1 / 200)).ppf(0.975))


def test_fit_bayes_constant_output_warns_and_has_no_density():
    X, y = make_data(30, 2, outputs=2)
    frame = pd.DataFrame({"a": y[:, 0], "b": 0.1})
    with pytest.warns(pr.SingularScatterWarning, match="column 'b'"):
        fit = pr.fit_bayes(X, frame)
    assert_allclose(fit.predict(X)[:, 1], 0.1)
    with pytest.raises(pr.SingularScatterError):
        fit.predict_dist(X).log_score(frame)


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_fit_bayes_invalid_input_error_names_cause(shape):
    X, y = make_data(*shape)
    for value in (0, -1, np.nan, np.inf, "best", None, [1, 2]):
        with pytest.raises(ValueError, match="prior_variance must be"):
            pr.fit_bayes(X, y, prior_variance=value)
    with pytest.raises(ValueError, match='weight_type="relative"'):
        pr.fit_bayes(X, y, sample_weight=np.full(len(y), 1 / len(y)), weight_type="frequency")
    X[3, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in row 3, column 2"):
        pr.fit_bayes(X, y)


def test_fit_bayes_tiny_noise_variance_matches_least_squares():
    X, y = make_data(60, 5)
    fit, slopes = pr.fit_bayes(X, y, noise_variance=1e-20), pr.fit_normal(X, y).coef
    assert_allclose(fit.coef, slopes)
    assert_allclose(fit.prior_variance, np.mean(slopes**2))


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_fit_bayes_rejects_variances_beyond_float64(shape, unit):
    X, y = make_data(*shape)
    for data in ((X * unit, y), (X, y * unit)):
        with pytest.raises(ValueError, match="Rescale"):
            pr.fit_bayes(*data)
