"""Weights that sum to at most 1 are relative by default, also where the dispersion is fixed."""

import numpy as np
import pytest

import probreg as pr

ROW_COUNT = 200
PROBABILITIES = pr.weights.exponential_decay(ROW_COUNT, 60)


def simulate_counts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROW_COUNT, 2))
    return X, rng.poisson(np.exp(1 + 0.3 * X[:, 0]))


@pytest.mark.parametrize("total", [1, 0.4])
@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor, pr.TreeRegressor])
def test_poisson_estimator_probability_weights_equal_relative_weights(estimator, total):
    X, y = simulate_counts()
    actual = estimator("poisson").fit(X, y, sample_weight=total * PROBABILITIES)
    expected = estimator("poisson", weight_type="relative").fit(X, y, sample_weight=1000 * PROBABILITIES)
    np.testing.assert_allclose(actual.predict_dist(X).var(), expected.predict_dist(X).var(), rtol=1e-5)


@pytest.mark.parametrize(("total", "expected"), [(1, "relative"), (50, "frequency")])
def test_fit_glm_fractional_weights_resolve_by_total_in_memory_and_dask(total, expected):
    da = pytest.importorskip("dask.array")
    X, y = simulate_counts()
    for features in (X, da.from_array(X, chunks=(70, 2))):
        assert pr.fit_glm(features, y, family="poisson", sample_weight=total * PROBABILITIES).weight_type == expected
