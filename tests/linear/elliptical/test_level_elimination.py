"""Least squares that eliminates a large factor, against fits on the expanded design."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.linear.fixed_effects.level_elimination import LevelInformation


def simulate_levels(row_count=600, level_count=100, output_count=1):
    rng = np.random.default_rng(0)
    codes = np.arange(row_count) % level_count
    frame = pd.DataFrame(
        {
            "time": 1e6 + rng.normal(size=row_count),
            "store": pd.Categorical(codes),
            "day": pd.Categorical(rng.integers(0, 3, row_count)),
        }
    )
    errors = rng.standard_t(4, (row_count, output_count))
    return frame, np.squeeze((frame["time"].to_numpy() - 1e6 + np.sin(codes))[:, None] + errors)


def fit_both(frame, y, sample_weight=None, **options):
    """Return the fit on the codes, the fit on the expanded design, and that design."""
    model = pr.NormalRegressor(**options).fit(frame, y, sample_weight)
    expanded = model.encoder_.transform(frame).to_dense()
    return model, pr.NormalRegressor(**options).fit(expanded, y, sample_weight), expanded


@pytest.mark.parametrize("output_count", [1, 2])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("weights", "options"),
    [
        (None, {}),
        (None, {"cov_type": "HC3"}),
        (np.arange(600) % 3, {}),
        (np.linspace(0.5, 3, 600), {"weight_type": "relative"}),
        (np.linspace(0.5, 3, 600), {"weight_type": "precision"}),
    ],
)
def test_fit_eliminated_factor_equals_expanded_design(output_count, fit_intercept, weights, options):
    frame, y = simulate_levels(output_count=output_count)
    frame["time"] -= 0 if fit_intercept else 1e6
    actual, expected, expanded = fit_both(frame, y, weights, fit_intercept=fit_intercept, **options)
    assert isinstance(actual.result_.information, LevelInformation)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-8)
    assert_allclose(actual.std_errors_, expected.std_errors_, rtol=1e-7)
    assert_allclose(actual.intercept_std_error_, expected.intercept_std_error_, rtol=1e-7)
    for rows in (slice(None), slice(3)):
        expected_scores = expected.predict_dist(expanded[rows]).log_score(y[rows])
        assert_allclose(actual.predict_dist(frame[rows]).log_score(y[rows]), expected_scores, atol=1e-7)


def test_fit_factor_alone_without_intercept_gives_level_means():
    frame, y = simulate_levels()
    model = pr.NormalRegressor(fit_intercept=False).fit(frame[["store"]], y)
    assert_allclose(model.coef_, y.reshape(6, 100).mean(axis=0))
    assert_allclose(model.std_errors_, np.sqrt(model.scatter_.item() * 600 / 500 / 6))


def test_partial_fit_after_eliminated_factor_equals_one_fit():
    frame, y = simulate_levels()
    actual = pr.NormalRegressor().fit(frame[:400], y[:400]).partial_fit(frame[400:], y[400:])
    assert_allclose(actual.coef_, pr.NormalRegressor().fit(frame, y).coef_, atol=1e-8)


def test_fit_nan_feature_names_row():
    frame, y = simulate_levels()
    frame.loc[11, "time"] = np.nan
    with pytest.raises(ValueError, match="row 11"):
        pr.NormalRegressor().fit(frame, y)


@pytest.mark.parametrize("estimator_class", [pr.NormalRegressor, pr.StudentTRegressor])
def test_fit_thousands_of_levels_allocates_no_square_matrix(estimator_class):
    frame, y = simulate_levels(20_000, 2500)
    estimator_class().fit(*simulate_levels(1000, 130)).predict_dist(frame[:100])
    tracemalloc.start()
    try:
        model = estimator_class().fit(frame, y)
        model.predict_dist(frame)
        pickle.dumps(model)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * 2500**2 / 3
