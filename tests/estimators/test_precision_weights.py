"""Under precision weights, predictions and scores use each row's own dispersion."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.normal(size=80), "weight": RNG.uniform(0.2, 5, 80)})
FRAME["y"] = FRAME["x"] + RNG.normal(size=80) / np.sqrt(FRAME["weight"])
X, Y, WEIGHTS = FRAME[["x"]], FRAME["y"], FRAME["weight"].where(FRAME.index >= 5, 0.0)
estimators = pytest.mark.parametrize("estimator_type", [pr.GLMRegressor, pr.NormalRegressor])


def fit_model(estimator_type):
    return estimator_type(weight_type="precision", parameter_uncertainty=False).fit(X, Y, WEIGHTS)


@estimators
def test_predict_dist_precision_weight_divides_variance(estimator_type):
    model = fit_model(estimator_type)
    expected = model.predict_dist(X).var() / FRAME["weight"]
    assert_allclose(model.predict_dist(X, sample_weight=FRAME["weight"]).var(), expected)
    assert_allclose(model.predict_dist(FRAME, sample_weight="weight").var(), expected)


@estimators
def test_score_precision_weights_count_each_row_once(estimator_type):
    model = fit_model(estimator_type)
    reference = stats.norm(model.predict(X)[5:], model.predict_dist(X).std()[5:] / np.sqrt(WEIGHTS[5:]))
    assert_allclose(model.score(X, Y, WEIGHTS), reference.logpdf(Y[5:]).mean())
    coverage = np.mean(abs(reference.cdf(Y[5:]) - 0.5) < 0.45)
    for scored in (model, model.result_):
        assert_allclose(pr.scoring.scorer("interval_coverage")(scored, X, Y, WEIGHTS), coverage)


def test_predict_dist_weight_after_frequency_fit_raises():
    with pytest.raises(ValueError, match='weight_type="precision"'):
        pr.NormalRegressor().fit(X, Y).predict_dist(X, sample_weight=WEIGHTS)


def test_score_dask_precision_weights_equal_in_memory():
    chunks = pytest.importorskip("dask.dataframe").from_pandas(FRAME, npartitions=3)
    model = fit_model(pr.GLMRegressor)
    expected = model.score(X, Y, FRAME["weight"])
    assert_allclose(model.score(chunks[["x"]], chunks["y"], chunks["weight"]), expected)
    distribution = model.predict_dist(chunks[["x"]], sample_weight=chunks["weight"])
    assert_allclose(pr.scoring.log_score(chunks["y"], distribution), expected)
