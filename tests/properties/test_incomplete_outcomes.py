"""Censoring follows its rows, and linear fits of incomplete, zero-modified and ordered outcomes are calibrated."""

import warnings

import numpy as np
import pytest

import probreg as pr
from probreg.families.distributional import get_distributional
from tests.properties.models import MODELS, OUTPUTS, ROWS, WEIGHTS, X

# The predictors where the features are 0.
INTERCEPTS = {
    "normal": [0, -0.7],
    "gamma": [1, -1.2],
    "lognormal": [0, -0.7],
    "ordinal": [1.5, 0, 0, 0],
    "zero_inflated_poisson": [1.2, -1],
    "zero_inflated_negative_binomial": [1.2, -1.2, -1],
    "hurdle_poisson": [1.2, -1],
    "hurdle_negative_binomial": [1.2, -1.2, -1],
}


@pytest.mark.parametrize(("row_count", "feature_count"), [(100, 4), (300, 15)])
@pytest.mark.parametrize("name", INTERCEPTS)
def test_default_prediction_is_calibrated(name, row_count, feature_count):
    """Half of the outcomes of a continuous family are censored."""
    rng, family, pit_values = np.random.default_rng(row_count), get_distributional(name, [1, 2, 3, 4, 5]), []
    for _ in range(3000 // row_count):
        features = rng.normal(size=(row_count + 300, feature_count))
        predictors = np.tile(np.array(INTERCEPTS[name], float), (len(features), 1))
        predictors[:, 0] += 0.5 * features.sum(axis=1) / np.sqrt(feature_count)
        y = family.distribution(predictors).sample(rng=rng)
        limits = np.inf if family.is_discrete or family.is_categorical else rng.choice(y, row_count)
        with warnings.catch_warnings(action="ignore", category=pr.FitWarning):
            model = pr.DistributionalRegressor(name).fit(
                features[:row_count], np.minimum(y[:row_count], limits), right_censored=y[:row_count] > limits
            )
        pit_values.append(model.predict_dist(features[row_count:]).pit(y[row_count:], rng=rng))
    pit = np.concatenate(pit_values)
    assert 0.865 <= np.mean(np.abs(pit - 0.5) < 0.45) <= 0.935
    assert np.mean(pit > 0.99) <= 0.03


def simulate_durations(name, rng):
    features = rng.normal(size=(3000, 2))
    predictors = np.column_stack([0.3 * features[:, 0], np.zeros(3000)])
    return features, get_distributional(name, [1, 2]).distribution(predictors).sample(rng=rng)


@pytest.mark.parametrize("name", ["weibull", "lognormal", "gamma"])
def test_default_prediction_rare_events_approximates_event_rate(name):
    features, y = simulate_durations(name, np.random.default_rng(0))
    limit = np.quantile(y, 0.03)
    model = pr.DistributionalRegressor(name).fit(features, np.minimum(y, limit), right_censored=y > limit)
    assert model.predict_dist(features).cdf(limit).mean() == pytest.approx(0.03, rel=0.05)


def test_default_prediction_rare_events_covers_complete_outcomes():
    rng, pit_values = np.random.default_rng(0), []
    for _ in range(30):
        features, y = simulate_durations("weibull", rng)
        model = pr.DistributionalRegressor("weibull")
        model.fit(features[:1500], y[:1500].clip(max=0.05), right_censored=y[:1500] > 0.05)
        pit_values.append(model.predict_dist(features[1500:]).cdf(y[1500:]))
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("name", ["weibull", "lognormal", "gamma"])
def test_default_prediction_high_deductible_scores_near_likelihood(name):
    features, y = simulate_durations(name, np.random.default_rng(0))
    deductible = np.quantile(y, 0.8)
    features, y = features[y > deductible], y[y > deductible]
    model = pr.DistributionalRegressor(name).fit(features, y, truncated_below=deductible)
    assert model.score(features, y, truncated_below=deductible) * len(y) == pytest.approx(model.result_.loglik, abs=2)


@pytest.mark.parametrize("name", ["distributional", "tree", "boosted", "neural"])
def test_fit_with_shuffled_repeats_equals_weighted_fit_with_invalid_zero_weight_rows(name):
    y, kind = OUTPUTS["counts"] + 1, np.arange(ROWS) % 5
    inputs = {
        "right_censored": kind == 0,
        "left_censored": kind == 1,
        "y_upper": y + (kind == 2),
        "truncated_below": np.where(kind == 3, 0, np.nan),
        "truncated_above": y + 5,
    }
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(ROWS), WEIGHTS.astype(int)))
    repeated, weighted = (MODELS[name].create_estimator(family="poisson") for _ in range(2))
    repeated_inputs = {label: values[rows].tolist() for label, values in inputs.items()}
    invalid_inputs = {label: np.where(WEIGHTS > 0, values, -7) for label, values in inputs.items()}
    repeated.fit(X[rows], y[rows], **repeated_inputs)
    weighted.fit(X, y, WEIGHTS, **invalid_inputs)
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), rtol=1e-5)
    expected = weighted.score(X[rows], y[rows], **repeated_inputs)
    assert weighted.score(X, y, WEIGHTS, **invalid_inputs) == pytest.approx(expected, rel=1e-10)
