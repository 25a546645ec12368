"""A frame of a few rows is read by shorter code than a long one, and must give the same predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import probreg as pr

CONVERTERS = {
    "pandas": lambda frame: frame,
    "categories": lambda frame: frame.astype({"area": "category"}),
    "objects": lambda frame: frame.astype({"area": object}),
    "reordered": lambda frame: frame.iloc[:, ::-1],
    "polars": pl.from_pandas,
    "pyarrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
}


def simulate_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 80, 200), "size": rng.uniform(1, 9, 200)})
    return frame.assign(area=rng.choice(list("abcd"), 200)), rng.poisson(2, 200)


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize(
    "formula",
    [
        None,
        "bs(age, df=6) + log(size) * area",
        "bs(age, knots=[30, 30, 50], degree=2, include_intercept=True) - 1",
        "bs(age, knots=[30, 50], degree=0) + C(area, contr.sum)",
        "I(-age**2 / 1e3) + np.log1p(size * 2 - 1) + minimum(age, 40):sqrt(size) + bs(log(age), df=4)",
        "C(age > 40):area:size + bs(size, df=4):area - 1",
        "C(age > 40) * area + poly(size, 2)",
    ],
)
def test_predict_short_frame_equals_rows_of_long_frame(formula, convert):
    frame, y = simulate_frame()
    model = pr.GLMRegressor("poisson", formula=formula, unseen="base").fit(frame, y)
    frame.loc[:4, "age"], frame.loc[5, "area"] = [frame["age"].min(), frame["age"].max(), 30, 5, 99], "new"
    expected = model.predict(frame)
    for rows in [*(slice(row, row + 1) for row in range(7)), slice(6, 14)]:
        assert_allclose(model.predict(convert(frame.iloc[rows])), expected[rows], rtol=1e-12)


@pytest.mark.parametrize(("level", "message"), [("new", "did not see"), (None, "missing")])
def test_predict_one_row_with_invalid_level_raises(level, message):
    frame, y = simulate_frame()
    model = pr.GLMRegressor("poisson").fit(frame, y)
    frame.loc[0, "area"] = level
    with pytest.raises(ValueError, match=message):
        model.predict(frame.iloc[:1])


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")
@pytest.mark.parametrize(
    "model",
    [
        pr.GLMRegressor("poisson", formula="age + s(size) + re(area)"),
        pr.GLMRegressor("poisson", formula="age + size + fe(area)"),
        pr.GLMRegressor("poisson", formula="area:size", alpha=0.1, unseen="base"),
        pr.NormalRegressor(formula="age + area * size"),
        pr.StudentTRegressor(),
        pr.BayesianRegressor(),
        pr.DistributionalRegressor("normal", formula={"loc": "age + area", "scale": "log(size)"}),
        pr.TreeRegressor(),
    ],
    ids=repr,
)
def test_predict_dist_short_frame_equals_rows_of_long_frame(model):
    frame, y = simulate_frame()
    y = y + 3 * (frame["area"] == "b").to_numpy()
    expected = model.fit(frame, y).predict_dist(frame).log_score(y)
    for short_frame in (frame.iloc[:12], pl.from_pandas(frame.iloc[:12])):
        assert_allclose(model.predict_dist(short_frame).log_score(y[:12]), expected[:12], rtol=1e-10)


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("formula", [None, "age + area:size", "age + area + size:area + size", "maximum(size, 2)"])
def test_predict_one_row_with_missing_number_raises(formula, convert):
    frame, y = simulate_frame()
    model = pr.GLMRegressor("poisson", formula=formula).fit(frame, y)
    frame.loc[0, "size"], frame.loc[0, "area"] = np.nan, "a"
    with pytest.raises(ValueError, match=r"NaN in row 0.*size|size.*NaN in row 0"):
        model.predict(convert(frame.iloc[:1]))


@pytest.mark.parametrize("convert", [CONVERTERS[name] for name in ("pandas", "polars", "pyarrow")])
def test_predict_one_row_with_date_for_number_raises(convert):
    frame, y = simulate_frame()
    model = pr.GLMRegressor("poisson").fit(frame[["age", "size"]], y)
    with pytest.raises(ValueError, match="'age' has the type"):
        model.predict(convert(pd.DataFrame({"age": pd.to_datetime(["2020-01-01"]), "size": [1.0]})))
