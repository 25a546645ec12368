"""The weight types "auto" and "precision" in the normal, t, joint and Bayesian fits."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import probreg as pr
from probreg._core.runtime.weight_sums import summarize_weights
from probreg.linear.joint.api import fit_joint
from tests.linear.elliptical.simulated import simulate

X, Y = simulate(90, 2, 3)
WEIGHTS = np.random.default_rng(0).lognormal(3, 1, 90)
PRECISION = {"sample_weight": WEIGHTS, "weight_type": "precision"}
FUNCTIONS = [pr.fit_normal, pr.fit_student_t, pr.fit_bayes, fit_joint]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("weights", "expected_type"), [(WEIGHTS, "relative"), (np.ceil(WEIGHTS), "frequency")])
def test_auto_weight_type_follows_the_values(function, weights, expected_type):
    fit = function(X, Y, sample_weight=weights)
    assert fit.weight_type == expected_type
    expected = weights.sum() if expected_type == "frequency" else weights.sum() ** 2 / (weights @ weights)
    assert fit.n_obs == pytest.approx(expected)


@pytest.mark.parametrize("count", [1, 3, 4, 1025, 5003])
@pytest.mark.parametrize("unit", [1, 0.3, 1e-300, 1e-150, 1e150, 1e300])
def test_summarize_weights_equals_numpy(count, unit):
    counts = np.arange(1, count + 1) % 5
    expected = counts.sum() * unit, counts.sum() ** 2 / (counts @ counts), np.count_nonzero(counts), unit >= 1
    assert_allclose(summarize_weights(counts * float(unit)), expected, rtol=1e-13)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_normal_precision_weights_equal_wls(fit_intercept):
    design, y = sm.add_constant(X) if fit_intercept else X, Y[:, 0]
    expected = sm.WLS(y, design, WEIGHTS).fit()
    model = pr.NormalRegressor(weight_type="precision", fit_intercept=fit_intercept).fit(X, y, WEIGHTS)
    assert_allclose(model.loglik_, expected.llf)
    assert_allclose(model.std_errors_, expected.bse[fit_intercept:])
    interval = expected.get_prediction(design, weights=WEIGHTS[::-1]).conf_int(obs=True, alpha=0.1)
    assert_allclose(np.transpose(model.predict_dist(X, sample_weight=WEIGHTS[::-1]).interval(0.9)), interval)


def test_student_t_precision_weights_maximize_the_scaled_likelihood():
    y, design = Y[:, 0], sm.add_constant(X)

    def compute_cost(parameters):
        return -stats.t.logpdf(y, 4, design @ parameters[:3], np.exp(parameters[3]) / np.sqrt(WEIGHTS)).sum()

    expected = optimize.minimize(compute_cost, np.r_[np.linalg.lstsq(design, y)[0], 1])
    fit = pr.fit_student_t(X, y, df=4, **PRECISION)
    assert_allclose(np.r_[fit.intercept, fit.coef, np.log(fit.scatter[0]) / 2], expected.x, atol=1e-5)
    assert_allclose(fit.loglik, -expected.fun)
    assert_allclose(fit.information.covariance(), np.linalg.inv(design.T * WEIGHTS @ design) * WEIGHTS.mean())
    assert pr.fit_student_t(X, y, df=4, start=fit, **PRECISION).n_iter < fit.n_iter


@pytest.mark.parametrize("df", [math.inf, 5])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.3},
        {"shrinkage": 0.3},
        {"shrinkage": "auto"},
        {"structure": "diagonal"},
        {"missing": "marginalize"},
    ],
)
def test_precision_weights_give_each_row_its_own_scatter(df, options):
    y = Y.copy()
    if "missing" in options:
        y[:20, 0], y[-3:] = np.nan, np.nan
    fit = pr.fit_student_t(X, y, df=df, parameter_uncertainty=False, **PRECISION, **options)
    assert_allclose(fit.predict_dist(X, sample_weight=WEIGHTS).log_score(y).sum(), fit.loglik)
    constant = pr.fit_student_t(X, y, df=df, sample_weight=np.full(90, 7), weight_type="precision", **options)
    expected = pr.fit_student_t(X, y, df=df, **options).predict_dist(X).log_score(y)
    assert_allclose(constant.predict_dist(X, sample_weight=7).log_score(y), expected, rtol=1e-5)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_precision_weights_ignore_their_scale_and_zero_rows(function):
    fit = function(X, Y, **PRECISION)
    features, outputs = (np.vstack([values, np.full_like(values[:1], np.inf)]) for values in (X, Y))
    scaled = function(features, outputs, sample_weight=np.r_[WEIGHTS * 1e-6, 0], weight_type="precision")
    assert scaled.n_obs == 90
    assert_allclose(scaled.loglik, fit.loglik)
    expected = fit.predict_dist(X, sample_weight=WEIGHTS).log_score(Y)
    assert_allclose(scaled.predict_dist(X, sample_weight=WEIGHTS * 1e-6).log_score(Y), expected, rtol=1e-6)


def test_joint_precision_weights_scale_the_joint_scatter():
    fit = fit_joint(X, Y, df=5, parameter_uncertainty=False, **PRECISION)
    joint = pr.distributions.MultivariateStudentT(5, fit.joint.level, fit.scatter, scale=WEIGHTS**-0.5)
    expected = joint.log_score(np.c_[Y, X]) - joint.marginal([3, 4]).log_score(X)
    assert_allclose(fit.predict_dist(X, sample_weight=WEIGHTS).log_score(Y), expected)
    actual, expected = (
        function(X, Y, **PRECISION).predict_dist(X, sample_weight=WEIGHTS) for function in (fit_joint, pr.fit_normal)
    )
    assert_allclose(actual.log_score(Y), expected.log_score(Y))


def test_bayes_precision_weights_give_the_textbook_posterior():
    y, design = Y[:, 0], sm.add_constant(X)
    fit = pr.fit_bayes(X, y, prior_variance=2, noise_variance=30, **PRECISION)
    covariance = np.linalg.inv(design.T * WEIGHTS @ design / 30 + np.diag([0, 0.5, 0.5]))
    mean = design @ covariance @ design.T @ (WEIGHTS * y) / 30
    distribution = fit.predict_dist(X, sample_weight=WEIGHTS)
    assert_allclose(distribution.mean(), mean)
    assert_allclose(distribution.var(), 30 / WEIGHTS + np.vecdot(design @ covariance, design))
    assert_allclose(fit.loglik, stats.norm.logpdf(y, mean, np.sqrt(30 / WEIGHTS)).sum())
    origin_fit = pr.fit_bayes(X, y, prior_variance=2, noise_variance=30, fit_intercept=False, **PRECISION)
    assert_allclose(
        origin_fit.log_evidence, stats.multivariate_normal(cov=2 * X @ X.T + np.diag(30 / WEIGHTS)).logpdf(y)
    )


@pytest.mark.parametrize("function", [pr.fit_normal, pr.fit_student_t, pr.fit_bayes])
@pytest.mark.parametrize("weight_type", ["auto", "precision"])
def test_dask_weight_types_equal_the_fit_in_memory(function, weight_type):
    dask_array = pytest.importorskip("dask.array")
    # The first chunk alone would resolve to frequencies.
    weights = np.r_[np.arange(30) % 4, WEIGHTS[30:]]
    options = {"weight_type": weight_type} | ({"df": 5} if function is pr.fit_student_t else {})
    features, outputs, chunked_weights = (dask_array.from_array(values, 30) for values in (X, Y, weights))
    actual = function(features, outputs, sample_weight=chunked_weights, **options)
    expected = function(X, Y, sample_weight=weights, **options)
    assert actual.weight_type == expected.weight_type
    assert_allclose(actual.loglik, expected.loglik)
    assert_allclose(actual.predict_dist(features).log_score(outputs), expected.predict_dist(X).log_score(Y), rtol=1e-6)


@pytest.mark.parametrize("weight_type", ["auto", "relative", "precision"])
@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
def test_partial_fit_weight_types_equal_one_fit(weight_type, first_method):
    weights = np.r_[np.arange(30) % 2, WEIGHTS[30:]]
    actual = getattr(pr.NormalRegressor(weight_type=weight_type), first_method)(X[:30], Y[:30], weights[:30])
    actual.partial_fit(X[30:], Y[30:], weights[30:])
    expected = pr.NormalRegressor(weight_type=weight_type).fit(X, Y, weights)
    assert_allclose(actual.loglik_, expected.loglik_)
    assert_allclose(actual.predict_dist(X).log_score(Y), expected.predict_dist(X).log_score(Y))


@pytest.mark.parametrize("is_column_name", [False, True])
def test_partial_fit_later_chunk_with_zero_weights_is_skipped(is_column_name):
    weights = WEIGHTS * (np.arange(90) // 30 != 1)
    frame = pd.DataFrame({"x": X[:, 0], "y": Y[:, 0], "w": weights})
    actual = pr.NormalRegressor(formula="y ~ x")
    for start in (0, 30, 60):
        chunk = frame[start : start + 30]
        actual.partial_fit(chunk, sample_weight="w" if is_column_name else chunk["w"].to_numpy())
    expected = pr.NormalRegressor(formula="y ~ x").fit(frame, sample_weight=weights)
    assert_allclose(actual.predict_dist(frame).log_score(Y[:, 0]), expected.predict_dist(frame).log_score(Y[:, 0]))


def test_partial_fit_first_chunk_with_zero_weights_raises():
    with pytest.raises(ValueError, match="weights are zero"):
        pr.NormalRegressor().partial_fit(X, Y, np.zeros(90))


def test_precision_fit_messages_keep_the_column_indices():
    with pytest.warns(pr.RankWarning, match="column 2"):
        pr.fit_student_t(np.c_[X, X[:, 0]], Y, df=5, **PRECISION)
    features = X.copy()
    features[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7, column 1"):
        pr.fit_student_t(features, Y, df=5, **PRECISION)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_predict_dist_rejects_invalid_sample_weight(function):
    with pytest.raises(ValueError, match='weight_type="precision"'):
        function(X, Y).predict_dist(X, sample_weight=WEIGHTS)
    with pytest.raises(ValueError, match=r"sample_weight is 0\.0 in row 0"):
        function(X, Y, **PRECISION).predict_dist(X, sample_weight=np.arange(90))


def test_predict_dist_decaying_relative_weights_has_satterthwaite_df():
    rng, weights = np.random.default_rng(0), 0.5 ** (np.arange(300) / 20)
    X, y = rng.normal(size=(300, 40)), rng.normal(size=300)
    weighted = np.c_[np.ones(300), X] * np.sqrt(weights)[:, None]
    residual_weights = (np.eye(300) - weighted @ np.linalg.pinv(weighted)) * weights
    expected = np.trace(residual_weights) ** 2 / np.trace(residual_weights @ residual_weights)
    actual = pr.fit_normal(X, y, sample_weight=weights).predict_dist(X[:1]).df
    assert actual == pytest.approx(expected, rel=0.1)
