"""Predictions for new rows of known and of new levels are calibrated."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import probreg as pr
from tests.linear.effects.samples import draw_response

TEST_ROW_COUNT = 400


def simulate_table(rng, family, level_counts, row_count, slope_deviation):
    """Return the training rows, which have every level, then rows of known levels, then rows of new levels of a."""
    a, b = (
        np.r_[rng.permutation(row_count) % count, rng.integers(count, size=2 * TEST_ROW_COUNT)]
        for count in level_counts
    )
    a[-TEST_ROW_COUNT:] = level_counts[0] + np.arange(TEST_ROW_COUNT)
    x, (intercepts, slopes) = rng.normal(size=len(a)), rng.normal(size=(2, a[-1] + 1))[:, a]
    predictor = 1 + (0.3 + slope_deviation * slopes) * x + 0.5 * intercepts + 0.3 * rng.normal(size=level_counts[1])[b]
    table = pd.DataFrame({"a": a, "b": b, "x": x, "y": draw_response(rng, family, predictor)})
    return table[:row_count], table[row_count:-TEST_ROW_COUNT], table[-TEST_ROW_COUNT:]


def assert_calibrated(estimator, level_counts, row_count, *, replication_count=12, slope_deviation=0.0):
    rng, values = np.random.default_rng(row_count), []
    for _ in range(replication_count):
        train, *tests = simulate_table(rng, estimator.family, level_counts, row_count, slope_deviation)
        with warnings.catch_warnings(action="ignore", category=pr.SeparationWarning):
            model = clone(estimator).set_params(unseen="base").fit(train)
        values.append([model.predict_dist(rows).pit(rows["y"], rng=rng) for rows in tests])
    for pit_values in np.swapaxes(values, 0, 1)[: 1 if "fe(" in str(estimator.formula) else 2]:
        assert 0.865 <= np.mean(np.abs(pit_values - 0.5) < 0.45) <= 0.935
        assert np.mean(pit_values > 0.99) <= 0.03


@pytest.mark.parametrize("family", ["normal", "poisson", "gamma", "negative_binomial", "tweedie"])
def test_fixed_effects_are_calibrated(family):
    assert_calibrated(pr.GLMRegressor(family, formula="y ~ x + fe(a) + fe(b)"), (50, 10), 300)


@pytest.mark.parametrize(("level_counts", "row_count"), [((2000, 1500), 6000), ((700, 600), 14_000)])
def test_fixed_effects_with_approximate_covariance_are_calibrated(level_counts, row_count):
    assert_calibrated(pr.GLMRegressor(formula="y ~ x + fe(a) + fe(b)"), level_counts, row_count, replication_count=4)


@pytest.mark.parametrize("family", ["normal", "poisson", "gamma", "negative_binomial"])
def test_random_intercepts_are_calibrated(family):
    assert_calibrated(pr.GLMRegressor(family, formula="y ~ x + re(a) + re(b)"), (70, 8), 200, replication_count=8)


@pytest.mark.parametrize("family", ["normal", "poisson", "negative_binomial"])
def test_random_slopes_are_calibrated(family):
    assert_calibrated(pr.GLMRegressor(family, formula="y ~ x + re(a, x) + re(b)"), (20, 8), 200, slope_deviation=0.25)


@pytest.mark.parametrize(
    "formula",
    [{"loc": "y ~ x + re(a) + re(b)", "scale": "~ re(a)"}, {"loc": "y ~ x + fe(a) + fe(b)", "scale": "~ x"}],
)
def test_distributional_effects_are_calibrated(formula):
    assert_calibrated(pr.DistributionalRegressor(formula=formula), (60, 8), 240, replication_count=6)
