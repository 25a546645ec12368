"""Frames whose features are all numbers, which are read as one matrix unless that would copy long columns."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg._formula.encoding import fit_encoder
from tests.memory import measure_peak_bytes

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}


def simulate_columns(row_count, column_count):
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.normal(size=row_count) for index in range(column_count)}
    return columns | {"age": rng.integers(18, 90, row_count).astype(np.int16)}, rng.poisson(3, row_count)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("row_count", "column_count"), [(90, 2), (90, 30), (5000, 2)])
@pytest.mark.parametrize("estimator_type", [pr.NormalRegressor, pr.GLMRegressor])
def test_estimator_on_numeric_frame_matches_least_squares(library, row_count, column_count, estimator_type):
    (columns, y), create_frame = simulate_columns(row_count, column_count), LIBRARIES[library]
    design = np.column_stack([np.ones(row_count), *columns.values()])
    expected = design @ np.linalg.lstsq(design, y)[0]
    reordered = create_frame({"unused": ["text"] * row_count} | dict(reversed(columns.items())))
    for model in (
        estimator_type().fit(create_frame(columns), y),
        estimator_type().fit(create_frame({"y": y} | columns), "y"),
    ):
        assert model.feature_names_ == list(columns)
        assert_allclose(model.predict(create_frame(columns)), expected, rtol=1e-9)
        assert_allclose(model.predict(reordered), expected, rtol=1e-9)


@pytest.mark.parametrize("library", LIBRARIES)
def test_numeric_frame_with_null_raises_with_row_and_column(library):
    frame = LIBRARIES[library]({"a": [1.0, 2.0, 4.0, 3.0], "b": [1, 5, None, 2]})
    with pytest.raises(ValueError, match="NaN in row 2, column 'b'"):
        pr.GLMRegressor("poisson").fit(frame, np.arange(4))


@pytest.mark.parametrize("library", LIBRARIES)
def test_fit_encoder_with_float32_and_float64_columns_keeps_dtypes(library):
    columns = {"narrow": np.arange(5, dtype=np.float32), "wide": np.arange(5.0)}
    _, design = fit_encoder(LIBRARIES[library](columns), "design")
    assert [block.dtype for block in design.blocks] == [np.float32, np.float64]


@pytest.mark.parametrize("is_consolidated", [False, True])
def test_predict_on_long_pandas_frame_does_not_copy_it(is_consolidated):
    X = np.random.default_rng(0).normal(size=(20, 20_000))
    frame = pd.DataFrame({f"x{index}": column.copy() for index, column in enumerate(X)}, copy=is_consolidated)
    model = pr.GLMRegressor().fit(frame, X[0] + X[1] ** 2)
    assert measure_peak_bytes(lambda: model.predict(frame)) < X.nbytes / 4


@pytest.mark.parametrize("row_count", [41, 500, 1003])
def test_spline_knots_of_repeated_values_are_quantiles_of_the_rows(row_count):
    ages = np.random.default_rng(row_count).poisson(3, row_count).clip(0, 8) / 7
    encoder, _ = fit_encoder(pd.DataFrame({"age": ages}), "design", formula="bs(age, df=8)")
    (state,) = encoder.variables[0].state.values()
    assert_array_equal(state["knots"][4:-4], np.quantile(ages, np.linspace(0, 1, 7)[1:-1]))
