"""Large t fits use Fisher scoring and float32 passes, and must reach the accuracy of small ones."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probreg as pr
from tests.linear.elliptical.simulated import compute_stationarity_error, simulate

# The first two iterate on the parameters, and the last on the rows' weights.
SHAPES = [(12_000, 19, 1), (9000, 9, 14), (1200, 3, 60)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("true_df", "df"), [(4, 4), (1, 0.7), (2.5, 30), (np.inf, 3), (5, "mle")])
def test_student_t_large_sample_is_stationary(shape, true_df, df):
    X, y = simulate(*shape, df=true_df, seed=3)
    fit = pr.fit_student_t(X, y, df=df)
    assert fit.converged
    assert compute_stationarity_error(fit, X, y) < 5e-8
    expected = stats.multivariate_t(shape=fit.scatter, df=fit.df).logpdf(y - fit.predict(X)).sum()
    assert_allclose(fit.loglik, expected, rtol=1e-11)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("alpha", [0.0, 0.1])
def test_student_t_large_sample_meets_small_tol(shape, alpha):
    X, y = simulate(*shape)
    weights = 0.999 ** np.arange(len(y)) * (np.arange(len(y)) % 7 > 0)
    fit = pr.fit_student_t(X, y, df=4, sample_weight=weights, alpha=alpha, tol=1e-12)
    assert compute_stationarity_error(fit, X, y, weights, alpha) < 1e-11


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("outlier", [1e6, 1e17, 1e30])
def test_student_t_large_sample_with_outlier_is_stationary(shape, outlier):
    X, y = simulate(*shape)
    y[5] *= outlier
    assert compute_stationarity_error(pr.fit_student_t(X, y, df=4), X, y) < 5e-8


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_student_t_rare_feature_outside_float32_range_keeps_fit(shape, unit):
    X, y = simulate(*shape)
    X[:, 0] = np.arange(len(y)) % 40 == 7
    expected = pr.fit_student_t(X, y, df=4)
    X[:, 0] *= unit
    fit = pr.fit_student_t(X, y, df=4)
    assert_allclose(fit.coef[:, 0] * unit, expected.coef[:, 0], atol=1e-7)
    assert_allclose(fit.scatter, expected.scatter, atol=5e-8)


def test_student_t_large_sample_from_solution_takes_one_iteration():
    X, y = simulate(*SHAPES[1])
    start = pr.fit_student_t(X, y, df=4, tol=1e-12)
    fit = pr.fit_student_t(X, y, df=4, start=start)
    assert fit.n_iter == 1
    assert_allclose(fit.scatter, start.scatter, atol=1e-11)


@pytest.mark.parametrize(
    ("shape", "options", "has_missing_values"),
    [
        ((700, 2, 270), {}, False),
        ((300, 2, 500), {"structure": "factor", "n_factors": 3}, False),
        ((800, 2, 100), {"shrinkage": 0.2}, True),
    ],
)
def test_student_t_wide_fit_is_bitwise_identical_on_16_threads(shape, options, has_missing_values):
    X, y = simulate(*shape)
    if has_missing_values:
        y[np.arange(800)[:, None] < 6 * np.arange(100)] = np.nan
        y[::9, 3] = np.nan
        options = options | {"missing": "marginalize"}
    serial, parallel = (pr.fit_student_t(X, y, df=4, n_threads=count, **options) for count in (1, 16))
    assert_array_equal(serial.coef, parallel.coef)
    assert_array_equal(serial.scatter, parallel.scatter)


def _scale_row(X, y):
    X[7, 0], y[7] = X[7, 0] * 1e6, y[7] + (1e6 - 1) * X[7, 0] * np.linalg.lstsq(X, y - 1)[0][0]


def _add_rare_level(X, y):
    X[:, 0] = np.isin(np.arange(len(y)), [1, 2, 3])


def _shrink_even_rows(X, y):
    y[::2] = 1 + (y[::2] - 1) / 5
    X[::2] /= 5


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("df", [4, "auto"])
@pytest.mark.parametrize("modify", [_scale_row, _add_rare_level, _shrink_even_rows])
def test_student_t_unrepresentative_sample_reaches_maximum_from_least_squares(shape, df, modify):
    X, y = simulate(*shape)
    modify(X, y)
    start = dataclasses.replace(pr.fit_normal(X, y), df=4.0)
    actual, expected = pr.fit_student_t(X, y, df=df), pr.fit_student_t(X, y, df=df, start=start, tol=1e-10)
    assert_allclose(actual.loglik, expected.loglik, rtol=1e-9)
    assert_allclose(actual.coef, expected.coef, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("is_base_level", [False, True])
@pytest.mark.parametrize("weight", [None, 1e-3])
def test_student_t_rare_level_with_sampled_outlier_fits_other_rows(shape, is_base_level, weight):
    X, y = simulate(*shape)
    X[:, 0] = (np.arange(len(y)) < 5) ^ is_base_level
    weights = None if weight is None else np.full(len(y), weight)
    expected = pr.fit_student_t(X, y, df=4, sample_weight=weights)
    y[0] += 500
    fit = pr.fit_student_t(X, y, df=4, sample_weight=weights)
    assert_allclose(fit.predict(X[1:5]), expected.predict(X[1:5]), atol=5)


@pytest.mark.parametrize("row", [0, 1])
def test_student_t_nan_inside_or_outside_sample_names_row(row):
    X, y = simulate(*SHAPES[0])
    y[row] = np.nan
    with pytest.raises(ValueError, match=f"row {row}"):
        pr.fit_student_t(X, y)


def test_student_t_strongly_correlated_outputs_take_few_iterations():
    X, y = simulate(2000, 4, 100, df=2)
    y += 7 * (y[:, :1] - 1)
    fit = pr.fit_student_t(X, y, df=4)
    assert fit.n_iter <= 7
    assert compute_stationarity_error(fit, X, y) < 5e-8
