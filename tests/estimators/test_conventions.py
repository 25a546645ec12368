"""Every exported estimator against scikit-learn's own checks and tools."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import probreg as pr

NAMES = [
    name
    for name in pr.__all__
    if name.endswith(("Regressor", "Classifier")) or name in ("JointNormal", "JointStudentT")
]
# It needs a longer history than scikit-learn's checks provide, and takes no categorical columns.
NAMES.remove("DynamicRegressor")
# The same code paths as the defaults, with less work.
LOW_COST_OPTIONS = {
    "BoostedRegressor": {"n_estimators": 20},
    "NeuralRegressor": {"n_members": 2, "hidden_layer_sizes": 8},
}


def make_estimator(name):
    model = getattr(pr, name)(**LOW_COST_OPTIONS.get(name, {}))
    return model.set_params(random_state=0) if "random_state" in model.get_params() else model


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in NAMES]
    + [("GLMRegressor", {"family": family}) for family in ("poisson", "gamma", "tweedie")],
    ids=str,
)
def test_check_estimator(name, options):
    results = check_estimator(make_estimator(name).set_params(**options), on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator_dynamic_regressor_fails_only_on_invalid_histories():
    results = check_estimator(pr.DynamicRegressor(), on_fail=None)
    errors = [result["exception"] for result in results if result["status"] == "failed"]
    expected_causes = re.compile("history is too short|looks like prices")
    assert [error for error in errors if not expected_causes.search(f"{error} {error.__cause__}")] == []
    assert any(result["status"] == "passed" for result in results)


def test_dynamic_regressor_supports_pipeline_search_and_pickle():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"index": rng.normal(size=150) / 100})
    y = X.to_numpy() + rng.normal(size=(150, 2)) / 100
    pipeline = make_pipeline(FunctionTransformer(), pr.DynamicRegressor())
    splitter = TimeSeriesSplit(2, test_size=10)
    search = GridSearchCV(pipeline, {"dynamicregressor__refit_interval": [20]}, cv=splitter, error_score="raise")
    restored = pickle.loads(pickle.dumps(search.fit(X, y)))
    expected = pr.fit_dynamic(X, y, refit_interval=20).predict_dist(X[:3]).log_score(y[:3])
    assert_allclose(pr.predict_dist(restored, X[:3]).log_score(y[:3]), expected)


@pytest.mark.parametrize("name", NAMES)
def test_estimator_frame_supports_pipeline_search_and_pickle(name):
    rng, model = np.random.default_rng(0), make_estimator(name)
    frame = pd.DataFrame({"x": rng.normal(size=200), "area": rng.choice(["a", "b"], 200)})
    y = frame["x"] + (frame["area"] == "a") + rng.normal(size=200)
    y = y > 0 if is_classifier(model) else y
    grid = {f"{name.lower()}__unseen": ["base"]}
    search = GridSearchCV(make_pipeline(FunctionTransformer(), model), grid, cv=2, error_score="raise").fit(frame, y)
    restored = pickle.loads(pickle.dumps(search))
    assert_allclose(
        restored.score(frame[["area", "x"]], y), pr.predict_dist(search, frame).log_score(y).mean(), rtol=1e-6
    )
    assert_allclose(clone(model).fit(frame, y).score(frame, y), search.score(frame, y))
    assert name in search.best_estimator_[-1]._repr_html_()
