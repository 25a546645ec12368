"""Predictions for a new level of a random effect, against a fine quadrature of the fitted conditional model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.families.distributional.selection import get_distributional

# The family, with the predictors after the first from which its responses are drawn.
FAMILY_CASES = {
    "normal": [-1.0],
    "student_t": [-1.0, 1.5],
    "skew_t": [-1.0, 0.3, 1.5],
    "gamma": [-2.0],
    "lognormal": [-1.0],
    "weibull": [-1.0],
    "loglogistic": [-1.7],
    "generalized_pareto": [0.1],
    "box_cox_t": [-1.5, 1.0, 3.0],
    "zero_inflated_poisson": [-1.0],
    "hurdle_poisson": [-1.0],
}
NEW_ROW = pd.DataFrame({"group": [-1]})
GRID = np.linspace(-6, 6, 241)
GRID_WEIGHTS = np.exp(-np.square(GRID) / 2) / np.exp(-np.square(GRID) / 2).sum()


def generate_groups(level_count=100):
    rng = np.random.default_rng(0)
    codes = np.arange(10 * level_count) % level_count
    return pd.DataFrame({"group": codes}), rng.normal(0.5, 0.8, level_count)[codes], rng


def build_conditional_distributions(model, predictor_index=0):
    """Return one distribution for each effect on the grid."""
    predictors = np.tile(list(model.intercept_.values()), (len(GRID), 1))
    predictors[:, predictor_index] += GRID * np.sqrt(model.variance_components_["group"][0, 0])
    return model.result_.family.distribution(predictors)


def fit_location_effect(name, **options):
    frame, effects, rng = generate_groups()
    family = get_distributional(name, np.arange(1.0, 11.0))
    predictors = np.column_stack([effects, np.tile(FAMILY_CASES[name], (len(effects), 1))])
    y = family.distribution(predictors).ppf(rng.uniform(size=len(effects)))
    formula = dict.fromkeys(family.parameter_names, "1") | {family.parameter_names[0]: "re(group)"}
    return pr.DistributionalRegressor(name, formula=formula, **options).fit(frame, y)


@pytest.mark.parametrize("parameter_uncertainty", [True, False])
@pytest.mark.parametrize("name", FAMILY_CASES)
def test_new_level_in_location_has_population_distribution(name, parameter_uncertainty):
    model = fit_location_effect(name, parameter_uncertainty=parameter_uncertainty)
    conditional, predictive = build_conditional_distributions(model), model.predict_dist(NEW_ROW)

    mean = GRID_WEIGHTS @ conditional.mean()
    assert_allclose(model.predict(NEW_ROW), mean, rtol=0.01)
    assert_allclose(predictive.mean(), mean, rtol=0.02)
    for level in (0.01, 0.3, 0.5, 0.9, 0.99):
        quantile = predictive.ppf(level)
        expected = GRID_WEIGHTS @ conditional.cdf(quantile[0])
        assert_allclose(predictive.cdf(quantile), expected, atol=0.25 * expected * (1 - expected))


def test_new_level_in_zero_probability_has_population_mean():
    frame, effects, rng = generate_groups()
    y = (1 + rng.poisson(3, len(frame))) * (rng.logistic(size=len(frame)) > 2 * effects)
    model = pr.DistributionalRegressor("hurdle_poisson", formula={"mean": "1", "zero": "re(group)"}).fit(frame, y)

    conditional = build_conditional_distributions(model, 1)
    assert_allclose(model.predict(NEW_ROW), GRID_WEIGHTS @ conditional.mean(), rtol=1e-4)
    assert_allclose(model.predict_dist(NEW_ROW).cdf(0), GRID_WEIGHTS @ conditional.cdf(0), rtol=1e-4)


@pytest.mark.parametrize("thresholds", [[-1.0], [-3.0, -1.0, 0.0]])
def test_new_level_of_ordinal_model_has_population_probabilities(thresholds):
    frame, effects, rng = generate_groups()
    y = np.digitize(2 * effects + rng.logistic(size=len(frame)), thresholds)
    model = pr.DistributionalRegressor("ordinal", formula="re(group)").fit(frame, y)

    predictive = model.predict_dist(NEW_ROW)
    expected = GRID_WEIGHTS @ build_conditional_distributions(model).probabilities
    assert_allclose(predictive.probabilities[0], expected, atol=0.012)
    assert_allclose(model.predict(NEW_ROW), predictive.mean(), rtol=1e-6)


def test_known_level_in_batch_with_new_level_keeps_its_distribution():
    model = fit_location_effect("weibull")
    alone, in_batch = (model.predict_dist(pd.DataFrame({"group": levels})) for levels in ([3], [3, -1]))
    assert_allclose(in_batch.ppf(0.9)[0], alone.ppf(0.9)[0], rtol=1e-8)


def test_glm_without_parameter_uncertainty_adds_group_variance_to_dispersion():
    frame, effects, rng = generate_groups()
    model = pr.GLMRegressor(formula="re(group)", parameter_uncertainty=False).fit(frame, rng.normal(effects, 0.5))

    expected = model.dispersion_ + np.array([0, model.variance_components_["group"][0, 0]])
    assert_allclose(model.predict_dist(pd.DataFrame({"group": [3, -1]})).var(), expected)
