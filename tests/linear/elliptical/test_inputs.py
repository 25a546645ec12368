"""Input handling that normal and t fits share."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from tests.linear.elliptical.simulated import simulate

FITS = {"normal": pr.fit_normal, "t": functools.partial(pr.fit_student_t, df=4), "estimated df": pr.fit_student_t}


@pytest.fixture(params=FITS)
def fit_function(request):
    return FITS[request.param]


@pytest.fixture(params=[2, 10], ids=["narrow", "wide"])
def data(request):
    return simulate(300, 3, request.param)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e150, 1e150), (1e-150, 1e-150), (1e-250, 1), (1e150, 1e-150)])
def test_fit_is_scale_equivariant(fit_function, data, x_unit, y_unit):
    X, y = data
    fit, reference_fit = fit_function(X * x_unit, y * y_unit), fit_function(X, y)
    assert_allclose(fit.coef * x_unit / y_unit, reference_fit.coef, atol=1e-7)
    assert_allclose(fit.scatter / y_unit**2, reference_fit.scatter, atol=1e-7)
    assert_allclose(fit.loglik + y.size * np.log(y_unit), reference_fit.loglik, rtol=1e-9)
    assert_allclose(fit.information.std_errors()[1:] * x_unit, reference_fit.information.std_errors()[1:], rtol=1e-9)


def test_fit_large_offsets_preserve_accuracy(fit_function, data):
    X, y = np.round(data[0] * 64), data[1]
    assert_allclose(fit_function(X + 1e14, y).predict(X + 1e14), fit_function(X, y).predict(X), atol=1e-9)


def test_fit_tiny_residuals_give_accurate_scatter(fit_function, data):
    X, y = data
    fit = fit_function(X, X[:, :1] + 1e-10 * y)
    assert_allclose(fit.scatter * 1e20, fit_function(X, y).scatter, rtol=1e-4)


@pytest.mark.parametrize("unit", [1, 1e-300, 1e300])
def test_fit_weights_repeat_rows_and_zero_weights_mask_invalid_values(fit_function, data, unit):
    X, y = data
    if fit_function is pr.fit_student_t and unit != 1:
        # The default estimate of df depends on the number of observations.
        fit_function = functools.partial(fit_function, df="mle")
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    counts[:40] = 0
    expected = fit_function(np.repeat(X, counts, 0), np.repeat(y, counts, 0))
    X[counts == 0], y[counts == 0] = np.nan, np.inf
    fit = fit_function(X, y, sample_weight=counts * unit)
    assert_allclose(fit.coef, expected.coef, atol=1e-7)
    assert_allclose(fit.scatter, expected.scatter, atol=1e-7)
    assert_allclose(fit.loglik / unit, expected.loglik, rtol=1e-11)


def test_fit_collinear_and_constant_features_are_aliased(fit_function, data):
    X, y = data
    with pytest.warns(pr.RankWarning, match="columns 0, 4"):
        fit = fit_function(np.c_[np.full(300, 7), X, X[:, 0] - X[:, 1]], y)
    assert_array_equal(fit.coef[:, [0, 4]], 0)
    assert_allclose(fit.coef[:, 1:4], fit_function(X, y).coef, atol=1e-7)


def test_fit_raw_polynomials_match_orthogonal_polynomials(fit_function, data):
    x, y = np.linspace(3, 9, 300), data[1]
    raw, orthogonal = np.vander(x, 9, increasing=True)[:, 1:], np.polynomial.legendre.legvander(x / 3 - 2, 8)[:, 1:]
    assert_allclose(fit_function(raw, y).predict(raw), fit_function(orthogonal, y).predict(orthogonal), atol=1e-6)


def test_fit_is_bitwise_independent_of_layout_and_dtype(fit_function, data):
    X, y = (np.round(array * 100) for array in data)
    expected = fit_function(X, y).scatter
    for convert in (np.asfortranarray, np.float32, np.int64, np.ndarray.tolist, lambda a: np.repeat(a, 2, 1)[:, ::2]):
        assert_array_equal(fit_function(convert(X), convert(y)).scatter, expected)


@pytest.mark.parametrize("shape", [(20_000, 4, 2), (1500, 3, 200)])
def test_fit_is_bitwise_independent_of_thread_count(fit_function, shape):
    X, y = simulate(*shape)
    one, three = (fit_function(X, y, n_threads=count) for count in (1, 3))
    assert_array_equal(one.scatter, three.scatter)
    assert_array_equal(one.coef, three.coef)


def test_fit_one_output_or_no_features_has_expected_shapes(fit_function, data):
    X, y = data
    fit = fit_function(X, y[:, 0], parameter_uncertainty=False)
    assert (fit.coef.shape, np.shape(fit.intercept), fit.scatter.shape) == ((3,), (), (1, 1))
    assert_allclose(fit.predict_dist(X).log_score(y[:, 0]).sum(), fit.loglik, rtol=1e-11)
    for fit_intercept in (True, False):
        fit = fit_function(None, y, fit_intercept=fit_intercept, parameter_uncertainty=False)
        assert fit.coef.shape == (y.shape[1], 0)
        assert_allclose(fit.predict_dist(None).log_score(y).sum(), fit.loglik, rtol=1e-11)


def test_fit_data_frames_set_column_names(fit_function):
    X, y = simulate(100, 2, 2)
    X, y = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(y, columns=["u", "v"])
    fit = pickle.loads(pickle.dumps(fit_function(X, y)))
    assert (fit.feature_names, fit.output_names) == (("a", "b"), ("u", "v"))
    assert_array_equal(fit.predict(X[["b", "a"]]), fit.predict(X.to_numpy()))
    with pytest.raises(ValueError, match="indexes"):
        fit_function(X[::-1], y)


@pytest.mark.parametrize("row", [0, 77])
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
@pytest.mark.parametrize("label", ["X", "y"])
def test_fit_invalid_value_error_names_row_and_column(fit_function, data, label, invalid_value, row):
    start = fit_function(*data)
    data["Xy".index(label)][row, 1] = invalid_value
    for options in ({}, {"start": start}):
        with pytest.raises(ValueError, match=f"{label} contains .* in row {row}, column 1"):
            fit_function(*data, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"df": 0}, "df must"),
        ({"df": "best"}, "df must"),
        ({"df": np.nan}, "df must"),
        ({"alpha": -1}, "alpha must"),
        ({"max_iter": 0}, "max_iter must"),
        ({"structure": "banded"}, "structure must"),
        ({"sample_weight": np.r_[-1, np.ones(29)]}, "row 0"),
        ({"sample_weight": np.ones(5)}, "5 rows"),
        ({"start": [1, 2]}, "start must"),
    ],
)
def test_fit_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        pr.fit_student_t(*simulate(30, 2, 2), **options)


def test_fit_rejects_too_many_outputs_before_allocating(fit_function):
    with pytest.raises(ValueError, match="limit is 20,000"):
        fit_function(None, np.ones((2, 30_000)))


@pytest.mark.parametrize("df", [np.inf, 8])
@pytest.mark.parametrize("shape", [(600, 3, 157), (200, 150, 1)])
def test_fit_wide_moments_are_bitwise_independent_of_thread_count(shape, df, instruction_set):
    X, y = simulate(*shape)
    options = {"df": df, "sample_weight": np.linspace(1, 2, len(y))}
    serial, *teams = (pr.fit_student_t(X, y, n_threads=n_threads, **options) for n_threads in (1, 4, 7))
    for fit in teams:
        assert_array_equal(fit.coef, serial.coef)
        assert_array_equal(fit.scatter, serial.scatter)
        assert fit.loglik == serial.loglik
