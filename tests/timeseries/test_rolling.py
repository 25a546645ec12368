import itertools
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import probreg as pr
from tests.linear.elliptical.panel.samples import assert_same_fit, insert_missing_values, simulate_panel


def assert_matches_cold_fits(function, X, y, tolerance, every=1, **options):
    warm, cold = (pr.fit_rolling(function, X, y, warm_start=flag, **options) for flag in (True, False))
    for actual, expected in itertools.islice(zip(warm, cold, strict=True), 0, None, every):
        assert_same_fit(actual, expected, tolerance)
        assert actual.n_obs == pytest.approx(expected.n_obs, rel=1e-10)
        assert actual.weight_sum == pytest.approx(expected.weight_sum, rel=1e-10)
        if expected.information is not None:
            np.testing.assert_allclose(actual.information.std_errors(), expected.information.std_errors(), rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"window": 4}, [(0, 4), (1, 5), (2, 6), (3, 7)]),
        ({"window": 2, "step": 3}, [(0, 2), (3, 5)]),
        ({"window": 3, "step": 2, "expanding": True}, [(0, 3), (0, 5), (0, 7)]),
        ({"window": 7}, [(0, 7)]),
    ],
)
def test_rolling_windows_have_expected_bounds(options, expected):
    fits = pr.fit_rolling(lambda X, y: (y[0], y[-1] + 1), None, list(range(7)), **options)
    assert len(fits) == len(expected)
    assert [(window.start, window.stop) for window in fits.windows] == expected == list(fits)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"step": 5},
        {"expanding": True},
        {"half_life": 15},
        {"half_life": 0.9 * 7, "expanding": True, "step": 2, "weight_type": "frequency"},
        {"fit_intercept": False},
        {"sample_weight": np.arange(220) % 4, "half_life": 40},
    ],
)
def test_rolling_normal_updates_match_cold_fits(options):
    X, y, _ = simulate_panel(220, 4)
    assert_matches_cold_fits(pr.fit_normal, X, y, 1e-10, every=3, window=40, **options)


@pytest.mark.parametrize("X", [None, np.arange(90.0) ** 0.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_rolling_normal_one_output_matches_cold_fits(X, fit_intercept, instruction_set):
    y = simulate_panel(90, 1)[1][:, 0]
    assert_matches_cold_fits(pr.fit_normal, X, y, 1e-9, window=30, fit_intercept=fit_intercept)


@pytest.mark.parametrize("size", [1e3, 1e6, 1e12])
@pytest.mark.parametrize("input_name", ["X", "y", "weights"])
def test_rolling_normal_removed_outlier_has_no_effect(size, input_name):
    X, y, _ = simulate_panel(130, 3)
    weights = np.ones(130)
    {"X": X[:, 0], "y": y[:, 1], "weights": weights}[input_name][50] *= size
    fits = list(pr.fit_rolling(pr.fit_normal, X, y, window=30, sample_weight=weights))
    for first in range(51, 101, 7):
        assert_same_fit(fits[first], pr.fit_normal(X[first : first + 30], y[first : first + 30]), 1e-9)


def test_rolling_normal_decaying_scale_and_large_offset_preserve_accuracy():
    _, y, _ = simulate_panel(150, 2, features=0)
    assert_matches_cold_fits(pr.fit_normal, None, (y - 1) * 0.8 ** np.arange(150)[:, None], 1e-8, window=20)
    seconds = 1.7e9 + 60 * np.arange(150.0)
    for first, fit in enumerate(pr.fit_rolling(pr.fit_normal, seconds, y, window=20)):
        rows = slice(first, first + 20)
        np.testing.assert_allclose(
            fit.predict(seconds[rows]), pr.fit_normal(seconds[rows], y[rows]).predict(seconds[rows])
        )


def test_rolling_normal_feature_becoming_constant_warns():
    X, y, _ = simulate_panel(60, 2)
    X[20:, 1] = 0
    with pytest.warns(pr.RankWarning):
        fits = list(pr.fit_rolling(pr.fit_normal, X, y, window=30))
    assert fits[19].coef[:, 1].all()
    assert not fits[20].coef[:, 1].any()


def test_rolling_modified_result_does_not_affect_later_fits():
    X, y, _ = simulate_panel(60, 2)
    for fit in pr.fit_rolling(pr.fit_normal, X, y, window=30):
        last = fit.coef.copy()
        fit.coef[:] = 0
    np.testing.assert_allclose(last, pr.fit_normal(X[30:], y[30:]).coef)


def test_rolling_half_life_equals_relative_weights():
    X, y, _ = simulate_panel(60, 3)
    weights = 0.5 ** (np.arange(50)[::-1] / 20)
    expected = pr.fit_student_t(X[10:], y[10:], sample_weight=weights, weight_type="relative")
    for options in ({"half_life": 20}, {"sample_weight": weights, "weight_type": "relative"}):
        *_, last = pr.fit_rolling(pr.fit_student_t, X, y, window=50, step=5, **options)
        assert_same_fit(last, expected)
        assert last.n_obs == pytest.approx(expected.n_obs)


@pytest.mark.parametrize("options", [{}, {"shrinkage": "auto"}, {"structure": "factor", "n_factors": 1}])
def test_rolling_t_fits_match_cold_fits(options):
    X, y, _ = simulate_panel(153, 6, df=4)
    assert_matches_cold_fits(pr.fit_student_t, X, y, 1e-5, window=150, **options)


def test_rolling_missing_values_match_cold_fits():
    X, y, _ = simulate_panel(90, 3)
    y[45, 1] = np.nan
    assert_matches_cold_fits(pr.fit_normal, X, y, 1e-9, window=30, missing="marginalize")
    assert_matches_cold_fits(
        pr.fit_normal, X, insert_missing_values(y, "scattered"), 1e-6, window=85, missing="marginalize"
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_matrix, pd.DataFrame, pl.DataFrame])
def test_rolling_glm_slices_row_inputs(convert):
    rng = np.random.default_rng(0)
    X, exposure, weights = rng.normal(size=(80, 2)), rng.uniform(1, 3, 80), rng.integers(1, 4, 80)
    y = rng.poisson(exposure * np.exp(0.3 * X[:, 0]))
    *_, last = pr.fit_rolling(
        pr.fit_glm, convert(X), y, window=60, step=10, family="poisson", exposure=exposure, sample_weight=weights
    )
    expected = pr.fit_glm(X[20:], y[20:], family="poisson", exposure=exposure[20:], sample_weight=weights[20:])
    np.testing.assert_allclose(last.coef, expected.coef, atol=1e-7)


def test_rolling_normal_updates_keep_column_names():
    X, y, _ = simulate_panel(50, 2)
    frames = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(y, columns=["c", "d"])
    *_, last = pr.fit_rolling(pr.fit_normal, *frames, window=30)
    assert (last.feature_names, last.output_names) == (("a", "b"), ("c", "d"))


def test_rolling_rejects_invalid_arguments_before_fitting():
    X, y, _ = simulate_panel(50, 2)
    for options, message in [
        ({"window": 51}, "only 50 rows"),
        ({"window": 0}, "window"),
        ({"window": 9, "step": 0.5}, "step"),
        ({"window": 9, "half_life": 0}, "half_life"),
        ({"window": 9, "sample_weight": np.ones(20)}, "sample_weight has 20 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            pr.fit_rolling(pr.fit_normal, X, y, **options)
    with pytest.raises(TypeError, match="shrink"):
        pr.fit_rolling(pr.fit_normal, X, y, window=9, shrink=0.1)
    y[44, 1] = np.nan
    with pytest.raises(ValueError, match="row 44, column 1"):
        pr.fit_rolling(pr.fit_normal, X, y, window=9)


def test_rolling_error_names_window():
    X, y, _ = simulate_panel(60, 2)
    y[30:, 1] = 0
    with pytest.raises(pr.SingularScatterError, match="rows 30 to 59"):
        list(pr.fit_rolling(pr.fit_student_t, X, y, window=30, step=30))


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, pl.DataFrame, lambda y: pl.DataFrame(y).to_arrow()])
def test_rolling_min_history_selects_outputs(convert):
    X, y, _ = simulate_panel(200, 4)
    y[:100, 1] = y[90:, 3] = np.nan
    options = {"window": 60, "step": 35, "missing": "marginalize", "shrinkage": 0.2}
    with pytest.raises(ValueError, match="min_history"):
        next(pr.fit_rolling(pr.fit_normal, X, convert(y), **options))
    fits = pr.fit_rolling(pr.fit_normal, X, convert(y), min_history=20, **options)
    assert [fits.outputs(i).tolist() for i in range(5)] == [[0, 2, 3], [0, 2, 3], [0, 1, 2, 3], [0, 1, 2], [0, 1, 2]]
    assert_same_fit(list(fits)[3], pr.fit_normal(X[105:165], y[105:165, :3], shrinkage=0.2))
    test = pr.risk.backtest(pr.fit_normal, X, convert(y), min_history=20, **options)
    first = pr.fit_normal(X[:60], y[:60, [0, 2, 3]], shrinkage=0.2).predict_dist(X[60:95])
    np.testing.assert_allclose(test.log_scores[:35], first.log_score(y[60:95, [0, 2, 3]]))


def test_rolling_indexing_fits_one_window():
    y = np.random.default_rng(0).normal(size=(50, 2))
    fits = pr.fit_rolling(pr.fit_normal, None, y, window=20, step=10)
    np.testing.assert_allclose(fits[-1].intercept, y[30:].mean(axis=0))
    np.testing.assert_allclose(next(fits).intercept, y[:20].mean(axis=0))


@pytest.mark.parametrize("options", [{"df": 8}, {"shrinkage": 0.2, "df": 8}, {"shrinkage": "auto", "half_life": 300}])
def test_rolling_wide_t_fits_match_cold_fits(options):
    X, y, _ = simulate_panel(604, 130, df=8)
    assert_matches_cold_fits(pr.fit_student_t, X, y, 1e-6, window=600, **options)


def test_rolling_small_t_fits_match_cold_fits():
    X, y, _ = simulate_panel(284, 25, df=5)
    assert_matches_cold_fits(pr.fit_student_t, X, y, 1e-6, window=250, n_threads=2)


@pytest.mark.parametrize(("rows", "outputs", "options"), [(34, 25, {}), (4, 200, {"shrinkage": "auto"})])
def test_rolling_t_is_bitwise_independent_of_thread_count(rows, outputs, options):
    X, y, _ = simulate_panel(250 + rows, outputs, df=5)
    serial, parallel = (pr.fit_rolling(pr.fit_student_t, X, y, window=250, n_threads=n, **options) for n in (1, 2))
    for first, second in zip(serial, parallel, strict=True):
        np.testing.assert_array_equal(first.coef, second.coef)
        np.testing.assert_array_equal(first.scatter, second.scatter)


@pytest.mark.parametrize("valid_count", [2, 3])
def test_rolling_t_error_is_raised_at_its_window(valid_count):
    X, y, _ = simulate_panel(1500, 25, df=5)
    y[250 * valid_count : 250 * (valid_count + 1), 3] = 0
    fits = pr.fit_rolling(pr.fit_student_t, X, y, window=250, step=250, n_threads=2)
    for index in range(valid_count):
        assert_same_fit(next(fits), fits[index])
    with pytest.raises(pr.errors.SingularScatterError, match=f"window of rows {250 * valid_count} "):
        next(fits)


@pytest.mark.parametrize("options", [{"shrinkage": "auto"}, {"shrinkage": 0.6}])
@pytest.mark.parametrize("windows", [{}, {"expanding": True}, {"step": 3, "half_life": 200}])
def test_rolling_regularized_t_fits_match_cold_fits(options, windows):
    X, y, _ = simulate_panel(315, 80, factors=80, df=5)
    assert_matches_cold_fits(pr.fit_student_t, X, y, 1e-7, window=300, **options, **windows)


@pytest.mark.parametrize("step", [1, 7, 80])
def test_rolling_regularized_t_with_breaks_and_zero_weights_matches_cold_fits(step):
    X, y, _ = simulate_panel(240, 12, df=3)
    y[100:] *= 30
    y[70], y[150] = 1e9, 0
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    options = {"window": 70, "step": step, "sample_weight": weights, "shrinkage": "auto"}
    assert_matches_cold_fits(pr.fit_student_t, X, y, 1e-6, **options)


@pytest.mark.parametrize("options", [{"shrinkage": Fraction(0)}, {"n_factors": 0}, {"shrinkage": 1}])
def test_rolling_t_boundary_shrinkage_matches_cold_fits(options):
    X, y, _ = simulate_panel(104, 4, df=5)
    assert_matches_cold_fits(pr.fit_student_t, X, y, 1e-6, window=100, **options)
