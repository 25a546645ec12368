"""Calibration, and the options specific to boosting or to neural nets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg import distributions
from tests.real_data import read_table

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (1500, 4))
Y = 3 * X[:, 0] + np.exp(X[:, 1]) * RNG.normal(size=1500) / 2


@pytest.mark.parametrize("noise", [0.01, 3])
def test_predict_dist_any_noise_level_covers_new_rows(learner, noise):
    rng = np.random.default_rng(1)
    features = rng.uniform(-1, 1, (7000, 6))
    y = np.sin(3 * features[:, 0]) * features[:, 1] + features[:, 2] + noise * rng.normal(size=7000)
    levels = learner().fit(features[:3000], y[:3000]).predict_dist(features[3000:]).cdf(y[3000:])
    assert 0.87 < np.mean(np.abs(levels - 0.5) < 0.45) < 0.93


def test_boosting_fold_variance_above_noise_covers_new_rows():
    features = np.random.default_rng(1).uniform(-1, 1, (6000, 3))
    y = np.sin(3 * features[:, 0]) * features[:, 1] + features[:, 2]
    model = pr.BoostedRegressor(n_estimators=300, random_state=0).fit(features[:3000], y[:3000])
    assert 0.87 < np.mean(np.abs(model.predict_dist(features[3000:]).cdf(y[3000:]) - 0.5) < 0.45) < 0.93


@pytest.mark.parametrize(("name", "max_loss"), [("BoostedRegressor", 3.04), ("NeuralRegressor", 3.06)])
def test_score_first_concrete_split_is_within_bound(name, max_loss):
    """A regression bound for the default options. A comparison with published results needs all 20 splits."""
    data, test = read_table("uci/concrete.csv.gz").to_numpy(), read_table("uci/concrete_test_rows.csv.gz")["split0"]
    train = np.delete(data, test, axis=0)
    model = getattr(pr, name)(random_state=0).fit(train[:, :-1], train[:, -1])
    assert -model.score(data[test, :-1], data[test, -1]) < max_loss


@pytest.mark.parametrize("n_folds", [1, 5])
def test_importances_separate_features_identify_location_and_scale(n_folds):
    model = pr.BoostedRegressor(n_folds=n_folds, random_state=0).fit(X, Y)
    importances = model.parameter_importances_
    assert {name: fractions.argmax() for name, fractions in importances.items()} == {"loc": 0, "scale": 1}
    assert_allclose(importances["scale"].sum(), 1)
    assert_allclose(model.feature_importances_, importances["loc"])
    assert 0 < model.n_rounds_["loc"] < 200


def test_fit_nan_features_are_used_by_boosting_and_rejected_by_network():
    features = np.where(X > 0.5, np.nan, X)
    y = Y + 10 * np.isnan(features[:, 2])
    assert pr.BoostedRegressor(random_state=0).fit(features[:1000], y[:1000]).score(features[1000:], y[1000:]) > -1.2
    with pytest.raises(ValueError, match="X contains NaN in row"):
        pr.NeuralRegressor().fit(features, y)


def test_boosting_tree_options_are_passed_to_lightgbm():
    options = {"monotone_constraints": [0, 0, 1, 0]}
    model = pr.BoostedRegressor(n_estimators=25, early_stopping_rounds=None, tree_options=options).fit(X, Y)
    assert np.diff(model.predict(np.outer(np.linspace(-1, 1, 50), [0, 0, 1, 0]))).min() >= 0
    assert model.n_rounds_["loc"] == 25
    for invalid_options in ({"objective": "l1"}, {"monotone_constraints": [1]}, {"bagging_fraction": 7}):
        with pytest.raises(ValueError, match="tree_options"):
            pr.BoostedRegressor(tree_options=invalid_options).fit(X, Y)


def test_network_several_members_predict_mixture():
    model = pr.NeuralRegressor(n_members=4, hidden_layer_sizes=16, max_epochs=5, early_stopping=False).fit(X, Y)
    distribution = model.predict_dist(X)
    assert len(distribution.components) == 4
    assert_allclose(distribution.pdf(Y), np.mean([member.pdf(Y) for member in distribution.components], axis=0))
    assert model.n_epochs_ == pytest.approx(5, abs=0.1)
    assert isinstance(model.set_params(n_members=1).fit(X, Y).predict_dist(X), distributions.Normal)


def test_network_above_size_limit_raises():
    with pytest.raises(ValueError, match="Lower hidden_layer_sizes"):
        pr.NeuralRegressor(hidden_layer_sizes=(10**6, 10**6)).fit(X, Y)


def test_predict_rare_events_matches_total_count(learner):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(10_000, 3))
    counts = rng.negative_binomial(0.2, 1 / (1 + 0.1 * np.exp(features[:, 0])))
    assert_allclose(learner(family="poisson").fit(features, counts).predict(features).sum(), counts.sum(), rtol=0.05)


@pytest.mark.parametrize("family", ["normal", "student_t"])
def test_boosting_single_fold_small_sample_trains_on_all_rows(family, capfd):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(100, 3))
    y = 3 * features[:, 0] + rng.normal(size=100)
    options = {"n_folds": 1, "n_estimators": 300, "early_stopping_rounds": None, "min_samples_leaf": 1}
    model = pr.BoostedRegressor(family, df=30 if family == "student_t" else "auto", random_state=0, **options)
    assert model.fit(features, y).n_rounds_["loc"] == 300
    # Rows that stayed held out would keep their noise of 1.
    assert np.abs(model.predict(features) - y).max() < 0.5
    assert capfd.readouterr() == ("", "")
