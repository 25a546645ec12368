"""Long frames are read without expanding or copying their columns, and predict as short ones do."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from tests.memory import measure_peak_bytes

ROW_COUNT = 12_000
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": 1e6 + RNG.normal(size=ROW_COUNT), "town": [f"town {code}" for code in RNG.integers(12, size=ROW_COUNT)]}
)
Y = RNG.normal(size=(ROW_COUNT, 2)) + (FRAME["x"].to_numpy() - 1e6)[:, None]


@pytest.mark.parametrize("estimator_type", [pr.NormalRegressor, pr.StudentTRegressor, pr.BayesianRegressor])
@pytest.mark.parametrize("formula", [None, "I(x - 1e6) * town"])
def test_predict_on_long_frame_equals_mean_of_distribution(estimator_type, formula):
    model = estimator_type(formula=formula).fit(FRAME[:600], Y[:600])
    assert_allclose(model.predict(FRAME), model.predict_dist(FRAME).mean(), rtol=0, atol=1e-12)


def test_predict_on_long_frame_does_not_expand_factor():
    model = pr.NormalRegressor().fit(FRAME, Y)
    assert measure_peak_bytes(lambda: model.predict(FRAME)) < 8 * ROW_COUNT * len(model.feature_names_) / 2


def test_predict_on_long_frame_with_nan_raises_with_row_and_column():
    model = pr.NormalRegressor().fit(FRAME, Y)
    with pytest.raises(ValueError, match="NaN in row 9000, column 'x'"):
        model.predict(FRAME.assign(x=FRAME["x"].mask(FRAME.index == 9000)))


@pytest.mark.parametrize("code_type", [pl.UInt8, pl.UInt16, pl.UInt32])
def test_fit_on_long_polars_categorical_equals_fit_on_text(code_type):
    dtype = pl.Categorical(pl.Categories.random(physical=code_type))
    # The first category belongs to the shared cache, but to no row of the frame.
    towns = pl.Series(["elsewhere", *FRAME["town"]], dtype=dtype)[1:]
    actual, expected = (pr.GLMRegressor().fit(X, Y[:, 0]) for X in (pl.DataFrame({"town": towns}), FRAME[["town"]]))
    assert actual.feature_names_ == expected.feature_names_
    assert_allclose(actual.coef_, expected.coef_, atol=1e-12)
