"""Estimators encode Dask frames as they encode frames in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import probreg as pr
from tests.data.dask.samples import (
    ROWS,
    ReadCounter,
    assert_same_fit,
    create_weights_with_zeros,
    forbid_computation,
    simulate_data,
    split_array,
)

ESTIMATORS = [
    pr.NormalRegressor(),
    pr.StudentTRegressor(),
    pr.BayesianRegressor(),
    pr.GLMRegressor("poisson"),
    pr.GLMRegressor("poisson", alpha=0.01),
]


@pytest.fixture
def frame():
    """The first level of `area` occurs in the last partition alone, and "none" only in rows without weight."""
    X, y = simulate_data("poisson")
    area = np.repeat(["none", "south", "north", "east"], [20, 1480, 1400, 100])
    size = pd.Categorical(np.array(["small", "large"])[np.arange(ROWS) % 2], ["unused", "small", "large"])
    columns = {"age": X[:, 0], "area": area, "size": size, "new": X[:, 1] > 0}
    return pd.DataFrame(columns).assign(claims=y, weight=create_weights_with_zeros())


def partition_frame(frame):
    return dd.from_pandas(frame, npartitions=10)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_estimator_on_arrays_matches_in_memory(estimator):
    X, y = simulate_data("poisson")
    actual, expected = clone(estimator).fit(split_array(X), y), clone(estimator).fit(X, y)
    assert actual.n_features_in_ == 4
    assert_allclose(actual.std_errors_, expected.std_errors_, rtol=1e-4)
    assert actual.score(split_array(X), split_array(y)) == pytest.approx(expected.score(X, y))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_estimator_on_categorical_frame_matches_in_memory(estimator, frame):
    actual = clone(estimator).fit(partition_frame(frame), "claims", "weight")
    expected = clone(estimator).fit(frame, "claims", "weight")
    assert_same_fit(actual.result_, expected.result_)
    assert actual.score(partition_frame(frame), None, "weight") == pytest.approx(expected.score(frame, None, "weight"))
    with forbid_computation():
        mean = actual.predict(partition_frame(frame[20:]))
    assert_allclose(mean.compute(), expected.predict(frame[20:]), rtol=1e-5)


def test_numeric_frame_needs_no_encoding_pass():
    X, _ = simulate_data()
    reads = ReadCounter(X, 1000)
    fitted = pr.NormalRegressor().fit(dd.from_dask_array(reads.array, list("abcd")), "d")
    assert reads.passes == 1
    assert fitted.feature_names_ == list("abc")
    assert_allclose(fitted.coef_, pr.fit_normal(X[:, :3], X[:, 3]).coef)


def test_formula_matches_in_memory(frame, tmp_path):
    spline = "bs(age, knots=[-1, 1], lower_bound=-4, upper_bound=4)"
    model = pr.GLMRegressor("poisson", formula=f"claims ~ {spline} + C(area, contr.sum) + size * new", exposure="years")
    frame = frame.assign(years=np.linspace(0.5, 1, ROWS))
    actual, expected = clone(model).fit(partition_frame(frame)), clone(model).fit(frame)
    assert_same_fit(actual.result_, expected.result_)
    pr.save(actual, tmp_path / "model")
    assert_allclose(
        pr.load(tmp_path / "model").predict(partition_frame(frame)).compute(), expected.predict(frame), 1e-5
    )


def test_formula_rejects_option_computed_from_column(frame):
    with pytest.raises(ValueError, match="cannot work on Dask inputs"):
        pr.NormalRegressor(formula="claims ~ bs(age, df=5, lower_bound=age.min())").fit(partition_frame(frame))


def test_missing_level_error_names_row(frame):
    frame.loc[2700, "area"] = None
    with pytest.raises(ValueError, match=r"'area' is missing .* in row 2700"):
        pr.GLMRegressor("poisson").fit(partition_frame(frame), "claims")


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize("as_frame", [False, True])
def test_classifier_matches_in_memory(family, as_frame):
    X, y = simulate_data(family)
    X, y = X[np.argsort(y)], np.sort(y)
    if as_frame:
        X, y = pd.DataFrame(X, columns=list("abcd")).assign(label=y), "label"
    lazy = partition_frame(X) if as_frame else split_array(X)
    actual, expected = pr.GLMClassifier().fit(lazy, y), pr.GLMClassifier().fit(X, y)
    assert_array_equal(actual.classes_, expected.classes_)
    assert_allclose(actual.predict_proba(lazy).compute(), expected.predict_proba(X), atol=1e-6)
    assert_array_equal(actual.predict(lazy).compute(), expected.predict(X))
    assert actual.score(lazy, y) == pytest.approx(expected.score(X, y))


def test_lazy_prediction_is_unchanged_by_refit():
    X, y = simulate_data()
    model = pr.NormalRegressor().fit(X, y)
    lazy, expected = model.predict(split_array(X)), model.predict(X)
    model.fit(X, -y)
    assert_allclose(lazy.compute(), expected)
