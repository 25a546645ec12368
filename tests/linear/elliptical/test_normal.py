import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import Ridge

import probreg as pr
from tests.linear.elliptical.simulated import simulate


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(30, 1, 1), (700, 5, 3), (400, 70, 2), (1300, 3, 150)])
def test_normal_matches_weighted_least_squares(shape, fit_intercept, instruction_set):
    X, y = simulate(*shape)
    weights = np.random.default_rng(1).exponential(size=len(y))
    fit = pr.fit_normal(X, y, sample_weight=weights, weight_type="frequency", fit_intercept=fit_intercept)
    design = np.c_[np.ones(len(y)), X] if fit_intercept else X
    root = np.sqrt(weights)[:, None]
    coef = np.linalg.lstsq(design * root, y * root)[0]
    residuals = y - design @ coef
    covariance = (residuals * root).T @ (residuals * root) / weights.sum()
    assert_allclose(fit.coef, coef[fit_intercept:].T, atol=1e-11)
    assert_allclose(fit.intercept, coef[0] * fit_intercept, atol=1e-11)
    assert_allclose(fit.covariance, covariance, rtol=1e-9, atol=1e-11)
    assert_allclose(fit.loglik, weights @ stats.multivariate_normal(cov=covariance).logpdf(residuals), rtol=1e-11)
    assert_allclose(fit.information.covariance(), np.linalg.inv((design * root).T @ (design * root)), atol=1e-12)


@pytest.mark.parametrize("shape", [(80, 4, 3), (20, 45, 2)])
@pytest.mark.parametrize("alpha", [1e-5, 0.3, 1e4])
def test_normal_ridge_penalizes_mean_squared_error(shape, alpha):
    X, y = simulate(*shape)
    X = X * np.geomspace(0.1, 30, X.shape[1]) + 5
    fit = pr.fit_normal(X, y, alpha=alpha)
    ridge = Ridge(alpha * len(y), solver="svd").fit(X, y)
    residuals = y - ridge.predict(X)
    assert_allclose(fit.coef, ridge.coef_, rtol=1e-7, atol=1e-10)
    assert_allclose(fit.scatter, residuals.T @ residuals / len(y), rtol=1e-5)


@given(st.integers(0, 10_000), st.integers(1, 4))
def test_normal_later_collinear_features_get_zero_coef(seed, copies):
    rng = np.random.default_rng(seed)
    X, y = simulate(60, 4, 2, seed=seed)
    X = X * 10.0 ** rng.integers(-2, 3, 4) + 10.0 ** rng.integers(0, 8, 4)
    wide = np.c_[X[:, :3], X[:, :3] @ rng.normal(size=(3, copies)), np.full(60, 0.1), np.zeros(60), X[:, 3]]
    with pytest.warns(pr.RankWarning, match="columns 3, "):
        fit = pr.fit_normal(wide, y)
    assert_array_equal(fit.coef[:, 3:-1], 0)
    assert_allclose(fit.coef[:, [0, 1, 2, -1]], pr.fit_normal(X, y).coef, rtol=1e-8)


def test_normal_combinations_of_two_columns_have_rank_two():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        mixtures, other = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 40)), rng.normal(size=(300, 1))
        with pytest.warns(pr.RankWarning):
            assert pr.fit_normal(mixtures, other).information.rank == 3
        with pytest.warns(pr.SingularScatterWarning):
            assert len(pr.fit_normal(other, mixtures).scatter_model.dependent) == 38


def test_normal_feature_constant_within_rounding_is_aliased():
    X, y = simulate(40, 2, 1)
    X[:, 0] = np.where(X[:, 0] > 0, 0.3, 0.1 + 0.2)
    with pytest.warns(pr.RankWarning, match="column 0"):
        assert pr.fit_normal(X, y).coef[0, 0] == 0


def test_normal_more_features_than_rows_interpolates():
    X, y = simulate(30, 80, 1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = pr.fit_normal(X, y)
    assert [warning.category for warning in caught] == [pr.RankWarning, pr.SingularScatterWarning]
    assert fit.information.rank == 30
    assert_allclose(fit.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("outputs", [47, 120])
def test_normal_more_outputs_than_rows_gives_valid_coef(outputs):
    X, y = simulate(50, 3, outputs)
    with pytest.warns(pr.SingularScatterWarning, match="too few"):
        fit = pr.fit_normal(X, y)
    residuals = y - fit.predict(X)
    assert_allclose(X.T @ residuals, 0, atol=1e-10)
    assert_allclose(fit.scatter, residuals.T @ residuals / 50, atol=1e-11)
    with pytest.raises(pr.SingularScatterError):
        fit.predict_dist(X).log_score(y)


@pytest.mark.parametrize("offset", [0, 1e10])
def test_normal_dependent_output_is_named_in_warning(offset):
    X, y = simulate(90, 2, 4)
    y[:, 0] += offset
    y[:, 2] = y[:, 0] + 3 * y[:, 1]
    with pytest.warns(pr.SingularScatterWarning, match="column 2 "):
        fit = pr.fit_normal(X, y)
    assert fit.loglik == np.inf
    assert_allclose(fit.scatter, np.cov((y - fit.predict(X)).T, bias=True), rtol=1e-4)


def test_normal_nearly_duplicate_output_has_accurate_loglik():
    X, y = simulate(90, 2, 2)
    y = np.round(y * 2**10) / 2**10
    close = np.c_[y[:, 0], y[:, 0] + y[:, 1] * 2.0**-30]
    assert_allclose(pr.fit_normal(X, close).loglik, pr.fit_normal(X, y).loglik + 90 * 30 * np.log(2), rtol=1e-7)


def test_normal_weight_on_distant_rows_preserves_accuracy():
    X, y = simulate(200, 2, 1)
    X[:190] += 1e14
    weights = np.r_[np.full(190, 1e-60), np.ones(10)]
    assert_allclose(pr.fit_normal(X, y, sample_weight=weights).coef, pr.fit_normal(X[190:], y[190:]).coef, rtol=1e-10)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_normal_sparse_feature_with_extreme_scale_is_accurate(unit):
    X, y = simulate(200, 2, 1)
    X[:, 0] = np.isin(np.arange(200), [3, 4, 5])
    assert_allclose(pr.fit_normal(X * [unit, 1], y).coef * [unit, 1], pr.fit_normal(X, y).coef, rtol=1e-10)
