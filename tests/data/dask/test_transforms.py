"""Transforms that learn from the rows of a Dask frame, against those fitted in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg._data.dask import order_statistics

ROWS = 600
EDGES = (0, 1, 1, 250, 600)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, age = np.sort(rng.normal(size=ROWS)), rng.poisson(8, ROWS)
    weights = rng.exponential(size=ROWS) * (rng.random(ROWS) < 0.9)
    y = np.sin(x) + 0.1 * age + rng.normal(size=ROWS)
    return pd.DataFrame({"x": x, "age": age, "car age": x**2, "weight": weights, "y": y})


def split_frame(frame):
    return dd.from_map(lambda start, stop: frame.iloc[start:stop], EDGES[:-1], EDGES[1:], meta=frame.iloc[:0])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ bs(x, df=6) + bs(age, df=5, degree=2)",
        "y ~ bs(x, df=6, lower_bound=-1, upper_bound=1)",
        "y ~ bs(x, knots=[0]) + bs(age, df=3)",
        "y ~ cr(x, df=4) + cc(age, df=3, constraints='center')",
        "y ~ cr(x, df=4, constraints='center', lower_bound=-1, extrapolation='zero')",
        "y ~ poly(x, 3) * center(age)",
        "scale(y) ~ scale(x, center=False) + standardize(`car age`) + scale(age, center=3)",
        "y ~ cut(x, quantiles=5) + cut(age, 3)",
        "y ~ bs(np.exp(scale(x)), df=5) + I(center(age) ** 2)",
        "y ~ scale(poly(x, 2))",
        "y ~ s(scale(x)) + re(cut(age, quantiles=4))",
    ],
)
def test_transform_equals_that_fitted_in_memory(frame, formula):
    actual, expected = (
        pr.GLMRegressor(formula=formula).fit(rows, sample_weight="weight") for rows in (split_frame(frame), frame)
    )
    assert actual.feature_names_ == expected.feature_names_
    assert_allclose(actual.coef_, expected.coef_, 1e-6, 1e-7)
    assert_allclose(actual.predict(frame[::50]), expected.predict(frame[::50]), 1e-6, 1e-7)


def test_distributional_model_with_learned_knots_saves_and_loads(frame, tmp_path):
    formula = {"loc": "y ~ bs(x, df=5) + poly(age, 2)", "scale": "~ scale(x) + cr(age, df=3, constraints='center')"}
    pr.save(pr.DistributionalRegressor(formula=formula).fit(split_frame(frame)), tmp_path / "model")
    expected = pr.DistributionalRegressor(formula=formula).fit(frame)
    assert_allclose(
        pr.load(tmp_path / "model").predict_dist(frame).ppf(0.9), expected.predict_dist(frame).ppf(0.9), 1e-5
    )


def test_transform_of_missing_value_raises_with_its_row(frame):
    with pytest.raises(ValueError, match="row 444"):
        pr.NormalRegressor(formula="y ~ bs(x, df=5)").fit(split_frame(frame.assign(x=frame.x.drop(444))))


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_with_several_refinements_equal_those_of_numpy(monkeypatch, seed):
    monkeypatch.setattr(order_statistics, "_MAX_BIN_COUNT", 64)
    rng = np.random.default_rng(seed)
    values = np.concatenate([rng.standard_cauchy(3000), np.zeros(500), -np.zeros(9), 1 + 1e-13 * rng.random(3000)])
    chunks, fractions = np.split(values, np.sort(rng.integers(len(values), size=6))), np.r_[0, rng.random(5), 1]
    actual = order_statistics.compute_quantiles(
        lambda function, merge: merge(list(map(function, chunks))), (-10, np.inf), fractions
    )
    assert_allclose(actual, np.quantile(values[values >= -10], fractions), 1e-14)
