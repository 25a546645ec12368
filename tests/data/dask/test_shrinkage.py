"""Fits with shrinkage or a structured scatter on Dask inputs, against those in memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.linear.elliptical.panel.chunked import weighted_moments
from tests.data.dask.samples import split_array

OPTIONS = [
    {"shrinkage": "auto"},
    {"shrinkage": "auto", "alpha": 0.1, "fit_intercept": False},
    {"shrinkage": 0.3},
    {"shrinkage": 0.3, "n_factors": 1},
    {"shrinkage": 1.0},
    {"structure": "diagonal"},
    {"structure": "factor", "n_factors": 2},
    {"structure": "factor", "shrinkage": 0.1},
]


def simulate_panel(row_count, output_count):
    rng = np.random.default_rng(output_count)
    X = 5 + rng.normal(size=(row_count, 2))
    noise = rng.normal(size=(row_count, 2)) @ rng.normal(size=(2, output_count)) + rng.normal(
        size=(row_count, output_count)
    )
    return X, X @ rng.normal(size=(2, output_count)) + noise * np.geomspace(0.1, 10, output_count)


def compare_fits(X, y, weights, options, fit=pr.fit_normal, tolerance=1e-5):
    chunk_sizes = (0, 1, 20, len(y) - 21)
    actual = fit(split_array(X, chunk_sizes), split_array(y, chunk_sizes), sample_weight=weights, **options)
    expected = fit(X, y, sample_weight=weights, **options)
    for name in ("coef", "intercept", "scatter", "df", "shrinkage", "loglik", "n_obs", "weight_sum"):
        assert_allclose(getattr(actual, name), getattr(expected, name), 10 * tolerance, tolerance / 10, err_msg=name)
    assert (actual.minimum_variance or 0) == pytest.approx(expected.minimum_variance or 0, rel=tolerance)
    assert_allclose(
        actual.predict_dist(X[:5]).log_score(y[:5]), expected.predict_dist(X[:5]).log_score(y[:5]), tolerance
    )


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("shape", [(400, 20), (40, 50)], ids=["tall", "wide"])
def test_fit_equals_fit_in_memory(shape, options):
    compare_fits(*simulate_panel(*shape), None, options)


@pytest.mark.parametrize("is_frequency", [False, True])
@pytest.mark.parametrize("shrinkage", ["auto", 0.2])
def test_weighted_fit_equals_fit_in_memory(shrinkage, is_frequency):
    weights = np.random.default_rng(0).exponential(2, 300)
    compare_fits(*simulate_panel(300, 16), np.floor(weights) if is_frequency else weights, {"shrinkage": shrinkage})


def test_fit_with_adjacent_duplicates_equals_fit_in_memory():
    rows = np.r_[0, np.repeat(np.arange(1, 150), 2)]
    compare_fits(*(values[rows] for values in simulate_panel(150, 16)), None, {"shrinkage": "auto"})


def test_auto_shrinkage_of_overlapping_returns_raises():
    y = np.lib.stride_tricks.sliding_window_view(simulate_panel(400, 16)[1], 5, axis=0).sum(axis=2)
    with pytest.raises(ValueError, match="serially dependent rows cannot work on Dask"):
        pr.fit_normal(None, split_array(y, 200), shrinkage="auto")


def simulate_t_panel(row_count, output_count):
    X, y = simulate_panel(row_count, output_count)
    fitted = pr.fit_normal(X, y, structure="diagonal").predict(X)
    return X, fitted + (y - fitted) / np.sqrt(np.random.default_rng(0).chisquare(5, (row_count, 1)) / 5)


@pytest.mark.parametrize("shrinkage", ["auto", 0.2])
def test_t_fit_few_rows_equals_fit_in_memory(shrinkage):
    X, y = simulate_t_panel(40, 50)
    compare_fits(X, y, np.arange(40) % 3, {"shrinkage": shrinkage}, pr.fit_student_t)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"shrinkage": "auto"}, np.arange(600) % 4),
        ({"shrinkage": 0.3, "alpha": 0.01, "fit_intercept": False}, np.geomspace(0.2, 1, 600)),
        ({"shrinkage": 0.3, "df": 4}, None),
    ],
    ids=["auto", "ridge", "fixed df"],
)
def test_t_fit_by_passes_equals_fit_in_memory(options, weights, monkeypatch):
    monkeypatch.setattr(weighted_moments, "_MIN_SAMPLE_ROWS", 0)
    compare_fits(*simulate_t_panel(600, 16), weights, options | {"tol": 1e-6}, pr.fit_student_t, 1e-3)


@pytest.mark.parametrize(
    ("index", "value"),
    [(np.s_[::10], 0), (np.s_[7], 1e12), (np.s_[np.arange(600) % 5 > 0, 2], 0)],
    ids=["zero rows", "outlier", "stale output"],
)
def test_t_fit_by_passes_degenerate_values_equals_fit_in_memory(index, value, monkeypatch):
    monkeypatch.setattr(weighted_moments, "_MIN_SAMPLE_ROWS", 400)
    X, y = simulate_t_panel(600, 6)
    y[index] = value
    options = {"shrinkage": 0.3, "df": 5, "tol": 1e-4}
    actual, expected = (pr.fit_student_t(X, values, **options) for values in (split_array(y, 300), y))
    scales = np.sqrt(expected.scatter.diagonal())
    assert_allclose((actual.scatter - expected.scatter) / np.outer(scales, scales), 0, atol=0.02)


@pytest.mark.parametrize("value", [1e3, 1e6])
def test_t_fit_by_passes_outlying_feature_recovers_slopes(value, monkeypatch):
    monkeypatch.setattr(weighted_moments, "_MIN_SAMPLE_ROWS", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1))
    y = X + rng.normal(size=(600, 8)) / np.sqrt(rng.chisquare(5, (600, 1)) / 5)
    X[77] = value
    options = {"shrinkage": 0.1, "df": 5, "tol": 1e-4}
    actual, expected = (pr.fit_student_t(X, values, **options) for values in (split_array(y, 300), y))
    assert_allclose(actual.coef, 1, atol=0.2)
    assert_allclose(actual.coef, expected.coef, atol=1e-3)
