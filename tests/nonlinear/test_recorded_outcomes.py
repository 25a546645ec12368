"""Trees, boosting and nets under the families that have no GLM form, and under censoring and truncation."""

import numpy as np
import pytest

import probreg as pr
from probreg.families.distributional import get_distributional

TRAINING_ROW_COUNT, TEST_ROW_COUNT = 1200, 3000
LEARNERS = {
    "tree": (pr.TreeRegressor, {}),
    "boosted": (pr.BoostedRegressor, {"n_folds": 3, "num_leaves": 8}),
    "neural": (pr.NeuralRegressor, {"hidden_layer_sizes": (24, 24), "n_members": 4, "max_epochs": 50}),
}
# The predictors where the features are 0. The first two change with a feature each.
INTERCEPTS = {
    "lognormal": [5, -0.7],
    "weibull": [5, -0.7],
    "loglogistic": [5, -1.2],
    "generalized_pareto": [5, -1.5],
    "gb2": [5, -0.7, 0.5, 0],
    "skew_t": [5, -0.7, 0.4, 1.6],
    "box_cox_t": [5, -1.2, 0.5, 1.8],
    "beta": [0, 2.5],
    "ordinal": [1.5, 0, 0.3],
    "zero_inflated_poisson": [1.5, -1],
    "zero_inflated_negative_binomial": [1.5, -1, -1],
    "hurdle_poisson": [1.5, -1],
    "hurdle_negative_binomial": [1.5, -1, -1],
}
GLM_INTERCEPTS = {"normal": [500, -0.7], "gamma": [5, -1.5], "poisson": [1.5]}


def simulate_rows(name):
    """Return the features, the outcomes and their true distribution."""
    rng, intercepts = np.random.default_rng(0), (INTERCEPTS | GLM_INTERCEPTS)[name]
    X = rng.normal(size=(TRAINING_ROW_COUNT + TEST_ROW_COUNT, 3))
    predictors = np.tile(np.array(intercepts, float), (len(X), 1))
    predictors[:, :2] += (np.tanh(2 * X[:, :2]) * [0.8, 0.4])[:, : len(intercepts)]
    family = get_distributional(name, [0.3, 0.5] if name == "beta" else [1, 2, 3, 4]).with_unbounded_support()
    truth = family.distribution(predictors)
    return X, truth.sample(rng=rng).astype(float), truth


def create_learner(kind, family):
    estimator_type, options = LEARNERS[kind]
    return estimator_type(family, random_state=0, n_threads=1, **options)


def assert_calibrated_and_accurate(model, X, y, truth):
    rows = slice(TRAINING_ROW_COUNT, None)
    predicted = model.predict_dist(X[rows])
    pit = predicted.pit(y[rows], rng=0)
    assert 0.865 <= np.mean(np.abs(pit - 0.5) < 0.45) <= 0.935
    assert max(np.mean(pit < 0.01), np.mean(pit > 0.99)) <= 0.03
    assert np.mean(truth[rows].log_score(y[rows]) - predicted.log_score(y[rows])) < 0.1


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("name", INTERCEPTS)
def test_learner_each_family_is_calibrated_and_accurate(name, kind):
    X, y, truth = simulate_rows(name)
    model = create_learner(kind, name).fit(X[:TRAINING_ROW_COUNT], y[:TRAINING_ROW_COUNT])
    assert_calibrated_and_accurate(model, X, y, truth)
    if kind != "tree":
        np.testing.assert_allclose(model.predict(X[:20]), model.predict_dist(X[:20]).mean(), rtol=1e-9)


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("recording", ["censored", "truncated"])
@pytest.mark.parametrize("name", ["normal", "gamma", "poisson", "weibull"])
def test_learner_incomplete_outcomes_predicts_complete_ones(name, recording, kind):
    X, y, truth = simulate_rows(name)
    features, outcomes, rng = X[:TRAINING_ROW_COUNT], y[:TRAINING_ROW_COUNT], np.random.default_rng(1)
    model, limits = create_learner(kind, name), rng.choice(y, (2, TRAINING_ROW_COUNT))
    if recording == "censored":
        model.fit(features, np.minimum(outcomes, limits.max(axis=0)), right_censored=outcomes >= limits.max(axis=0))
    else:
        below = np.where(rng.random(TRAINING_ROW_COUNT) < 0.7, limits.min(axis=0), -np.inf)
        model.fit(features, outcomes, outcomes > below, truncated_below=below)
    assert_calibrated_and_accurate(model, X, y, truth)


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("name", ["normal", "weibull"])
def test_learner_censored_outcomes_does_not_depend_on_units(name, kind):
    X, y, _ = simulate_rows(name)
    X, recorded, is_censored = X[:400], np.minimum(y[:400], np.median(y)), y[:400] > np.median(y)
    fits = [create_learner(kind, name).fit(X, unit * recorded, right_censored=is_censored) for unit in (1, 1024)]
    np.testing.assert_allclose(fits[1].predict_dist(X).ppf(0.3), 1024 * fits[0].predict_dist(X).ppf(0.3), rtol=1e-3)


@pytest.mark.parametrize("name", ["normal", "gamma", "poisson", "weibull", "hurdle_poisson"])
def test_tree_without_splits_censored_with_offset_equals_linear_fit(name):
    X, y, _ = simulate_rows(name)
    limit = np.quantile(y, 0.7, method="lower")
    inputs = {"right_censored": y[:500] >= limit, "offset": 0.3 * X[:500, 0]}
    tree = pr.TreeRegressor(name, max_depth=0).fit(X[:500], np.minimum(y[:500], limit), **inputs)
    linear = pr.DistributionalRegressor(name).fit(None, np.minimum(y[:500], limit), **inputs)
    assert tree.result_.loglik == pytest.approx(linear.loglik_, abs=1e-6)


@pytest.mark.parametrize("name", ["normal", "weibull"])
def test_tree_fully_censored_leaf_has_finite_distribution(name):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(1000, 1))
    y = np.exp(3 * X[:, 0] + 0.2 * rng.normal(size=1000))
    model = pr.TreeRegressor(name).fit(X, np.minimum(y, 2), right_censored=y > 2)
    predicted = model.predict_dist([[0], [1]])
    assert predicted.sf(2)[0] < 0.01 < 0.95 < predicted.sf(2)[1] < 1 - 1e-6
    assert np.isfinite(predicted.log_score(1.0)).all()


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("name", ["student_t", "tweedie"])
def test_learner_censored_with_free_shape_recovers_upper_quantile(name, kind):
    rng = np.random.default_rng(0)
    truth = pr.distributions.StudentT(5, 0, 1) if name == "student_t" else pr.distributions.Tweedie(2, 1, 1.5)
    y, limits = truth.sample(600, rng), truth.sample(600, rng) + 1
    model = create_learner(kind, name).fit(rng.normal(size=(600, 1)), np.minimum(y, limits), right_censored=y > limits)
    assert truth.cdf(model.predict_dist([[0.0]]).ppf(0.85)) == pytest.approx(0.85, abs=0.04)
