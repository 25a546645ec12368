"""Scorers and predict_dist inside scikit-learn's pipelines and searches."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import probreg as pr
from probreg import scoring

RNG = np.random.default_rng(0)
X, EXPOSURE, WEIGHTS = RNG.normal(size=(150, 2)), RNG.uniform(0.2, 3, 150), RNG.uniform(0.5, 2, 150)
Y, COUNTS = X[:, 0] ** 2 + 0.3 * RNG.normal(size=150), RNG.poisson(EXPOSURE * np.exp(0.5 * X[:, 0]))


def test_predict_dist_unwraps_nested_estimators():
    inner = Pipeline([("skip", "passthrough"), ("basis", PolynomialFeatures(include_bias=False))])
    inner.steps.append(("model", pr.NormalRegressor()))
    search = GridSearchCV(inner, {"basis__degree": [1, 2]}, scoring=scoring.scorer("crps"), cv=3)
    model = make_pipeline(StandardScaler(), search).fit(X, Y)
    assert search.best_params_ == {"basis__degree": 2}
    squares = PolynomialFeatures(include_bias=False).fit_transform(X)
    expected = pr.fit_normal(squares, Y).predict_dist(squares).log_score(Y)
    for outer in (model, FrozenEstimator(model)):
        assert_allclose(pr.predict_dist(outer, X).log_score(Y), expected)
    selector = RFE(pr.NormalRegressor(), n_features_to_select=1).fit(squares, Y)
    assert_allclose(pr.predict_dist(selector, squares).mean(), selector.predict(squares))


def test_scorer_negates_losses():
    for model in (pr.fit_normal(X, Y), pr.NormalRegressor().fit(X, Y)):
        for name in scoring.scorers.METRICS:
            sign = 1 if name in ("log_score", "interval_coverage") else -1
            expected = sign * getattr(scoring, name)(Y, model.predict_dist(X), sample_weight=WEIGHTS)
            assert pickle.loads(pickle.dumps(scoring.scorer(name)))(model, X, Y, WEIGHTS) == pytest.approx(expected)


def test_scorer_receives_routed_weights_and_exposure():
    def compute_expected_score(train, test, weighted):
        fit = pr.fit_glm(X[train], COUNTS[train], family="poisson", exposure=EXPOSURE[train])
        distribution = fit.predict_dist(X[test], exposure=EXPOSURE[test])
        return -np.average(distribution.crps(COUNTS[test]), weights=WEIGHTS[test] if weighted else None)

    with sklearn.config_context(enable_metadata_routing=True):
        glm = pr.GLMRegressor(family="poisson").set_fit_request(exposure=True, sample_weight=False)
        model = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), glm)
        scorers = {"on": scoring.scorer("crps"), "off": scoring.scorer("crps").set_score_request(sample_weight=False)}
        params = {"exposure": EXPOSURE, "sample_weight": WEIGHTS}
        actual = cross_validate(model, X, COUNTS, scoring=scorers, params=params, cv=3, error_score="raise")
        single = cross_val_score(model, X, COUNTS, scoring=scorers["on"], params=params, cv=3, error_score="raise")
    assert_allclose(actual["test_on"], [compute_expected_score(*fold, True) for fold in KFold(3).split(X)])
    assert_allclose(actual["test_off"], [compute_expected_score(*fold, False) for fold in KFold(3).split(X)])
    assert_allclose(single, actual["test_on"])


def test_search_passes_weights_without_routing():
    scorers = {"log": scoring.scorer(), "crps": scoring.scorer("crps")}
    search = GridSearchCV(pr.NormalRegressor(), {"alpha": [0.1]}, scoring=scorers, refit="log", cv=3)
    default = GridSearchCV(pr.NormalRegressor(), {"alpha": [0.1]}, cv=3)
    assert search.fit(X, Y, sample_weight=WEIGHTS).best_score_ == pytest.approx(
        default.fit(X, Y, sample_weight=WEIGHTS).best_score_
    )


def test_scorer_matches_estimator_score():
    rng = np.random.default_rng(1)
    trials = rng.integers(1, 9, 150)
    proportions = rng.binomial(trials, 0.3) / trials
    model = pr.GLMRegressor(family="binomial").fit(X, proportions, trials=trials)
    assert scoring.scorer()(model, X, proportions, trials=trials) == pytest.approx(
        model.score(X, proportions, trials=trials)
    )
    for labels in (np.where(Y > 0.5, "high", "low"), np.digitize(Y, [0.2, 1]) + 1):
        classifier = pr.GLMClassifier().fit(X, labels)
        assert scoring.scorer()(classifier, X, labels) == pytest.approx(classifier.score(X, labels))


def test_predict_dist_rejects_model_without_distribution():
    with pytest.raises(ValueError, match="A Ridge predicts no distribution"):
        pr.predict_dist(make_pipeline(StandardScaler(), Ridge()).fit(X, Y), X)
    with pytest.raises(ValueError, match="Fit it first"):
        pr.predict_dist(GridSearchCV(pr.NormalRegressor(), {}), X)


def test_scorer_rejects_unknown_input():
    with pytest.raises(TypeError, match="'groups'"):
        scoring.scorer()(pr.fit_normal(X, Y), X, Y, groups=COUNTS)
