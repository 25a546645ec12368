"""Ridge fits with more features than rows, against the solver that reads the whole design."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import probreg as pr

ROW_COUNT, FEATURE_COUNT = 24, 2100


def simulate_data(family):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(1, 1, (ROW_COUNT, FEATURE_COUNT)), rng.poisson(3, ROW_COUNT)
    return X, {"binomial": counts % 2, "multinomial": counts % 3, "poisson": counts}.get(family, counts + 0.5)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("family", ["normal", "binomial", "poisson", "gamma", "multinomial"])
def test_fit_glm_wide_ridge_equals_sparse_fit(family, fit_intercept):
    X, y = simulate_data(family)
    X[5], weights = X[4], np.arange(ROW_COUNT) % 3
    options = {"family": family, "alpha": 20.0, "fit_intercept": fit_intercept, "sample_weight": weights}
    expected = pr.fit_glm(sparse.csr_array(X), y, tol=1e-11, **options)
    X[0] = np.nan
    fit = pr.fit_glm(pr.Design([X[:, :100], X[:, 100:]]), y, **options)
    assert fit.converged
    assert fit.information is None
    for name in ("coef", "intercept", "deviance", "null_deviance", "loglik", "dispersion"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-6, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("scale", [1, 1e4, 1e9])
def test_fit_glm_wide_ridge_with_one_large_column_has_zero_gradient(scale):
    X, y = simulate_data("poisson")
    X[:, 7] *= scale
    fit = pr.fit_glm(X, y, family="poisson", alpha=5.0, exposure=2.0)
    gradient = (fit.predict(X, exposure=2.0) - y) @ X / ROW_COUNT + 5.0 * fit.coef
    assert_allclose(gradient / X.std(axis=0), 0, atol=1e-6)


def test_fit_glm_wide_ridge_parameter_count_is_hat_trace():
    X, y = simulate_data("normal")
    values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    fit = pr.fit_glm(X, y, family="normal", alpha=50.0)
    assert_allclose(fit.parameter_count, 1 + np.sum(values / (values + 50.0 * ROW_COUNT)))


def test_fit_glm_wide_ridge_does_not_depend_on_threads():
    X, y = simulate_data("poisson")
    fits = [pr.fit_glm(np.tile(X, 4), y, family="poisson", alpha=1.0, n_threads=count) for count in (1, 3)]
    assert_array_equal(fits[0].coef, fits[1].coef)


def test_fit_glm_wide_ridge_nan_raises_with_row():
    X, y = simulate_data("poisson")
    X[3, 9] = np.nan
    with pytest.raises(ValueError, match="NaN in row 3"):
        pr.fit_glm(X, y, family="poisson", alpha=1.0)
