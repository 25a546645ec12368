"""A single float matrix is read without copying. Split in two it is packed, which must give the same fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from tests.linear.glm.problems import assert_matches_statsmodels, assert_same_fit, simulate_glm


def embed_in_nan_array(X, order, margin):
    padded = np.full((len(X) + 2, X.shape[1] + 2 * margin), np.nan, X.dtype, order)
    padded[1:-1, margin:-margin] = X
    return padded[1:-1, margin:-margin]


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "C view": lambda X: embed_in_nan_array(X, "C", 1),
    "C view of long rows": lambda X: embed_in_nan_array(X, "C", 40),
    "Fortran view": lambda X: embed_in_nan_array(X, "F", 1)[:, ::-1],
}


def assert_same_as_packed(X, y, **options):
    actual, expected = (pr.fit_glm(design, y, **options) for design in (X, pr.Design([X[:, :3], X[:, 3:]])))
    assert_same_fit(actual, expected)
    assert_allclose(actual.information.std_errors(), expected.information.std_errors(), rtol=2e-6)
    return actual


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("columns", "intercept"), [(4, False), (14, True), (17, False), (31, True), (32, False), (48, True), (57, True)]
)
def test_zero_copy_layouts_match_packed_fit(layout, dtype, columns, intercept):
    X, y = simulate_glm("poisson", 2050, columns)
    assert_same_as_packed(LAYOUTS[layout](X.astype(dtype)), y, family="poisson", fit_intercept=intercept)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("columns", [1, 2, 7, 10, 21])
def test_zero_copy_narrow_matrix_matches_statsmodels(order, columns):
    X, y = simulate_glm("poisson", 16_390, columns)
    assert_matches_statsmodels(pr.fit_glm(np.asarray(X, order=order), y, family="poisson"), X, y)


@pytest.mark.parametrize("leverage", [100, 300, 1000, 3000])
def test_zero_copy_narrow_matrix_with_outlier_has_accurate_errors(leverage):
    X, y = simulate_glm("gamma", 20_000, 9)
    X[12_345] *= leverage
    fit, design = pr.fit_glm(X, y, family="gamma"), np.column_stack([np.ones(len(y)), X])
    ratios = fit.information.std_errors() / np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    assert_allclose(ratios, ratios[0], rtol=2e-6)


@pytest.mark.parametrize("order", "CF")
def test_zero_copy_wide_matrix_matches_statsmodels(order):
    X, y = simulate_glm("binomial", 4096, 127)
    assert_matches_statsmodels(assert_same_as_packed(np.asarray(X, order=order), y, family="binomial"), X, y)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("order", "CF")
def test_zero_copy_at_maximum_width_matches_packed_fit(order):
    X, y = simulate_glm("gamma", 2600, 511)
    assert_same_as_packed(np.asarray(X, order=order), y, family="gamma")


@pytest.mark.parametrize("order", "CF")
def test_zero_copy_with_negative_information_matches_statsmodels(order):
    X, y = simulate_glm("gamma", 3000, 30)
    assert_matches_statsmodels(pr.fit_glm(np.asarray(X, order=order), y, family="gamma", link="identity"), X, y)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e308, 1e100])
@pytest.mark.parametrize("scale", [1, 1e-3])
def test_zero_copy_ignores_invalid_values_in_zero_weight_rows(order, invalid_value, scale):
    X, y = simulate_glm("poisson", 3000, 30)
    X *= scale
    weights = np.ones(len(y))
    weights[[255, 512, 1000]] = 0
    expected = pr.fit_glm(X[weights > 0], y[weights > 0], family="poisson")
    X[weights == 0] = invalid_value
    assert_same_fit(pr.fit_glm(np.asarray(X, order=order), y, family="poisson", sample_weight=weights), expected)


@pytest.mark.parametrize("order", "CF")
def test_zero_copy_with_large_shift_is_accurate_and_thread_independent(order):
    X, y = simulate_glm("poisson", 30_000, 30)
    shifted = np.asarray(X + 1e10, order=order)
    serial, parallel = (pr.fit_glm(shifted, y, family="poisson", n_threads=threads) for threads in (1, 2))
    assert_array_equal(serial.coef, parallel.coef)
    assert_allclose(serial.coef, pr.fit_glm(shifted - 1e10, y, family="poisson").coef, atol=1e-8)


@pytest.mark.parametrize("family", ["binomial", "gamma"])
def test_sample_hessian_with_rare_level_matches_statsmodels(family):
    X, y = simulate_glm(family, 130_000, 2)
    X[:, 1] = np.arange(len(y)) % 5000 == 0
    assert_matches_statsmodels(pr.fit_glm(X, y, family=family), X, y)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_subsample_start_with_sorted_rows_and_rare_level_matches_statsmodels(family):
    X, y = simulate_glm(family, 33_000, 50)
    order = np.argsort(y)
    X, y = X[order], y[order]
    X[:, 7] = np.isin(np.arange(len(y)), [300, 20_000, 32_000])
    assert_matches_statsmodels(pr.fit_glm(X, y, family=family), X, y)
