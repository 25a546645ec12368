"""Robust, clustered and Newey-West errors on Dask inputs, against those in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import probreg as pr
from probreg.inference import infer
from probreg.inference.robust_errors import chunked_sums
from tests.data.dask.samples import simulate_data, split_array

ROWS = 900
CHUNK_SIZES = (0, 1, 2, 297, 400, 200)
RNG = np.random.default_rng(7)
FIRMS, YEARS = np.sort(RNG.integers(150, size=ROWS)), RNG.integers(2000, 2012, ROWS)
COVARIANCES = {
    "HC1": {"cov_type": "HC1"},
    "HC3": {"cov_type": "HC3"},
    "one-way": {"clusters": FIRMS},
    "two-way": {"clusters": np.column_stack([FIRMS, YEARS])},
    "Newey-West": {"cov_type": "newey_west"},
}
MODELS = {
    "normal": lambda X, y, **inputs: pr.fit_normal(X, y, **inputs),
    "several": lambda X, y, **inputs: pr.fit_student_t(X, y, **inputs),
    "gamma": lambda X, y, **inputs: pr.fit_glm(X, y, family="gamma", **inputs),
    "multinomial": lambda X, y, **inputs: pr.fit_glm(X, y, family="multinomial", **inputs),
    "negative_binomial": lambda X, y, **inputs: pr.DistributionalRegressor("negative_binomial").fit(X, y, **inputs),
}


def split_rows(values):
    return split_array(values, CHUNK_SIZES) if isinstance(values, np.ndarray) else values


def assert_same_inference(actual, expected, tolerance=1e-9):
    assert_allclose(actual.std_errors, expected.std_errors, tolerance)
    assert_allclose(actual.df, expected.df, tolerance)
    assert (actual.method, actual.notes) == (expected.method, expected.notes)


def compare_inferences(fit, **inputs):
    actual = infer(fit, **{name: split_rows(values) for name, values in inputs.items()})
    assert_same_inference(actual, infer(fit, **inputs))
    return actual


@pytest.mark.parametrize(
    ("model", "covariance"),
    [(model, name) for model in MODELS for name in COVARIANCES if name != "HC3" or model != "multinomial"],
)
def test_infer_equals_result_in_memory(model, covariance):
    X, y = simulate_data(model, ROWS, 2)
    compare_inferences(MODELS[model](X, y), X=X, y=y, **COVARIANCES[covariance])


@pytest.mark.parametrize("covariance", ["HC3", "one-way"])
@pytest.mark.parametrize("weight_type", ["frequency", "relative", "precision"])
@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_infer_with_weights_equals_result_in_memory(estimator, weight_type, covariance):
    X, y = simulate_data("gamma", ROWS, 2)
    weights = np.r_[np.zeros(10), np.linspace(0.5, 3, ROWS - 10)]
    model = estimator("gamma", weight_type=weight_type).fit(X, y, weights)
    compare_inferences(model, X=X, y=y, sample_weight=weights, **COVARIANCES[covariance])


def test_infer_with_censoring_in_one_chunk_equals_result_in_memory():
    X, y = simulate_data("gamma", ROWS, 2)
    is_censored = np.arange(ROWS) >= 700
    model = pr.DistributionalRegressor("gamma").fit(X, y, right_censored=is_censored)
    compare_inferences(model, X=X, y=y, right_censored=is_censored, clusters=FIRMS)


@pytest.mark.parametrize("model", ["normal", "negative_binomial"])
def test_infer_with_more_clusters_than_a_pass_holds_equals_result_in_memory(monkeypatch, model):
    monkeypatch.setattr(chunked_sums, "_MAX_KEY_COUNT", 120)
    monkeypatch.setattr(chunked_sums, "_MAX_SCORE_ELEMENTS", 200)
    X, y = simulate_data(model, ROWS, 2)
    compare_inferences(MODELS[model](X, y), X=X, y=y, clusters=np.random.default_rng(1).integers(300, size=ROWS))


@pytest.mark.parametrize("covariance", ["HC1", "one-way"])
@pytest.mark.parametrize("model", ["normal", "several"])
def test_infer_with_unit_leverage_masks_the_same_errors(model, covariance):
    X, y = simulate_data(model, ROWS, 2)
    X = np.column_stack([X, np.arange(ROWS) == 500 if covariance == "HC1" else FIRMS[500] == FIRMS])
    inference = compare_inferences(MODELS[model](X, y), X=X, y=y, **COVARIANCES[covariance])
    assert np.isnan(inference.std_errors).any()


@pytest.mark.parametrize("lags", [0, 1, 350])
def test_infer_with_lags_equals_result_in_memory(lags):
    X, y = simulate_data("normal", ROWS, 2)
    compare_inferences(pr.fit_normal(X, y), X=X, y=y, cov_type="newey_west", lags=lags)


@pytest.fixture(scope="module")
def frame():
    X, y = simulate_data("poisson", ROWS, 1)
    columns = {"x": X[:, 0], "y": y, "firm": [f"firm {code}" for code in FIRMS], "year": YEARS}
    return pd.DataFrame(columns, pd.date_range("2020-01-01", periods=ROWS))


@pytest.mark.parametrize(
    ("estimator", "inputs"),
    [
        (pr.GLMRegressor("poisson"), {"y": "y", "clusters": ["firm", "year"]}),
        (pr.GLMRegressor("poisson", formula="y ~ s(x) + C(year)"), {"clusters": "firm"}),
        (pr.GLMRegressor("poisson", formula="y ~ s(x) + re(firm)"), {"clusters": "year"}),
        (pr.GLMRegressor("poisson", formula="y ~ s(x)", cov_type="HC3"), {}),
        (pr.GLMRegressor("poisson", formula="y ~ x", cov_type="quasi"), {}),
        (pr.GLMClassifier(formula="year ~ x"), {"clusters": "firm"}),
        (pr.NormalRegressor(formula="y ~ x + C(year)", cov_type="newey_west"), {}),
        (pr.DistributionalRegressor(formula="y ~ s(x, k=5)"), {"clusters": ["firm", "year"]}),
    ],
)
def test_estimator_on_frame_has_the_errors_of_fit_in_memory(frame, estimator, inputs):
    actual = clone(estimator).fit(dd.from_pandas(frame, npartitions=3).persist(), **inputs)
    assert_same_inference(actual.inference_, clone(estimator).fit(frame, **inputs).inference_, 1e-4)


def test_estimator_with_list_of_dask_vectors_clusters_two_ways():
    X, y = simulate_data("normal", ROWS, 2)
    actual = pr.NormalRegressor().fit(split_rows(X), y, clusters=[split_rows(FIRMS), YEARS / 2])
    assert_same_inference(actual.inference_, pr.NormalRegressor().fit(X, y, clusters=[FIRMS, YEARS]).inference_)


def test_missing_cluster_raises_with_its_row():
    X, y = simulate_data("normal", ROWS, 2)
    with pytest.raises(ValueError, match="clusters is missing in row 777"):
        pr.NormalRegressor().fit(split_rows(X), y, clusters=np.where(np.arange(ROWS) == 777, np.nan, FIRMS))


@pytest.mark.parametrize("order", [np.arange(ROWS)[::-1], np.roll(np.arange(ROWS), 300)])
def test_newey_west_with_unsorted_dates_raises(frame, order):
    rows = dd.from_pandas(frame.iloc[order], npartitions=3, sort=False)
    with pytest.raises(ValueError, match="not strictly ascending"):
        pr.NormalRegressor(formula="y ~ x", cov_type="newey_west").fit(rows)
