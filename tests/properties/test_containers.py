"""Fits and predictions do not depend on the container or dtype of the data, and do not modify it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from tests.properties.models import (
    CALLS,
    MODELS,
    REPRESENTATIVE_MODELS,
    WEIGHTS,
    X,
    compute_log_scores,
    get_reference_fit,
)


def create_strided_view(array):
    view = np.zeros([2 * length for length in array.shape])[(slice(None, None, -2),) * array.ndim]
    view[...] = array
    return view


def create_unaligned_view(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


def name_columns(array, prefix="c"):
    return {f"{prefix}{index}": column for index, column in enumerate(array.T)}


def reverse_columns(columns):
    return dict(reversed(columns.items()))


CONVERTERS = {
    "list": np.ndarray.tolist,
    "objects": lambda array: array.astype(object),
    "float32": np.float32,
    "float16": np.float16,
    "long double": np.longdouble,
    "big-endian": lambda array: array.astype(">f8"),
    "Fortran": lambda array: array.copy("F"),
    "strided": create_strided_view,
    "unaligned and read-only": create_unaligned_view,
    "masked": lambda array: np.ma.array(np.nan_to_num(array, nan=99), mask=np.isnan(array)),
    "matrix": lambda array: array.view(np.matrix) if array.ndim == 2 else array,
    "pandas": lambda array: pd.DataFrame(name_columns(array)) if array.ndim == 2 else pd.Series(array),
    "nullable": lambda array: (pd.DataFrame(name_columns(array)) if array.ndim == 2 else pd.Series(array)).astype(
        "Float64"
    ),
    "polars": lambda array: pl.DataFrame(name_columns(array)) if array.ndim == 2 else pl.Series(array),
    "arrow": lambda array: pa.table(name_columns(array)) if array.ndim == 2 else pa.array(array),
}


@pytest.mark.parametrize("name", CALLS)
def test_fit_with_any_container_equals_ndarray_fit(name):
    fit, y = CALLS[name]
    expected = fit(X, y, WEIGHTS)
    for form, convert in CONVERTERS.items():
        actual = fit(convert(X), convert(y), convert(WEIGHTS))
        assert_allclose(actual.predict(convert(X)), expected.predict(X), atol=1e-6, err_msg=form)
        scores = compute_log_scores(actual, convert(X), convert(np.nan_to_num(y)))
        assert_allclose(scores, compute_log_scores(expected, X, y), atol=1e-6, err_msg=form)


@pytest.mark.parametrize("name", MODELS)
def test_fit_does_not_modify_inputs(name, tmp_path):
    model = MODELS[name]
    inputs = [X.copy("F"), model.y.copy("F"), WEIGHTS.copy()]
    compute_log_scores(model.fit(*inputs), *inputs[:2])
    for index, original in enumerate([X, model.y, WEIGHTS]):
        assert_array_equal(inputs[index], original)
        np.save(tmp_path / f"{index}.npy", original)
    # A kernel that wrote to a read-only map would crash.
    mapped = [np.load(tmp_path / f"{index}.npy", mmap_mode="r") for index in range(3)]
    assert_allclose(model.fit(*mapped).predict(mapped[0]), get_reference_fit(name, True).predict(X), atol=1e-6)


@pytest.mark.parametrize("name", CALLS)
def test_fit_with_integer_dtype_equals_float_fit(name):
    fit, y = CALLS[name]
    for dtype in ("bool", "int8", "uint8", "uint16", ">i4", "int64", "uint64"):
        features = np.maximum(16 * X, 0).astype(dtype)
        expected = fit(features.astype(float), y, WEIGHTS).predict(features.astype(float))
        assert_allclose(fit(features, y, WEIGHTS.astype(int)).predict(features), expected, atol=1e-6, err_msg=dtype)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_predict_matches_frame_columns_by_name(name, frame):
    fit, y = CALLS[name]
    features = name_columns(X) | {"c1": X[:, 1] > 0, "c2": (16 * X[:, 2]).astype(np.int16)}
    actual = fit(frame(features), frame(name_columns(y, "y")) if y.ndim == 2 else y)
    outputs = frame(reverse_columns(name_columns(np.nan_to_num(y), "y"))) if y.ndim == 2 else y
    matrix = np.column_stack(list(features.values()))
    expected = compute_log_scores(fit(matrix, y), matrix, y)
    assert_allclose(compute_log_scores(actual, frame(reverse_columns(features)), outputs), expected, atol=1e-6)
    with pytest.raises(ValueError, match="'c2'"):
        actual.predict(frame(name_columns(X[:, :2])))


def test_model_registry_covers_every_estimator_and_fit_function():
    # The dynamic model's rows are not exchangeable, so tests/timeseries checks its inputs instead.
    names = set(pr.__all__) - {"DynamicRegressor", "fit_dynamic"}
    estimators = {name for name in names if hasattr(getattr(pr, name), "get_params")}
    assert {MODELS[name].estimator for name in REPRESENTATIVE_MODELS} == estimators
    assert {name for name in names if name.startswith("fit_")} <= {name.split("-")[0] for name in CALLS}
