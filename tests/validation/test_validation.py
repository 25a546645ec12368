import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from probreg import _validation as validation

COLUMNS = {"a": [1.0, 2.0], "b": [3, 4], "extra": ["x", "y"]}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_as_new_features_matches_columns_by_name(frame):
    assert_array_equal(validation.as_new_features(frame(COLUMNS), 2, ("b", "a")), [[3, 1], [4, 2]])
    with pytest.raises(ValueError, match="lacks column 'c'"):
        validation.as_new_features(frame(COLUMNS), 2, ("a", "c"))
    with pytest.raises(ValueError, match="'x' in row 0, column 'extra'"):
        validation.as_features(frame(COLUMNS))


def test_as_new_features_series_matches_columns_by_name():
    assert_array_equal(validation.as_new_features(pd.DataFrame(COLUMNS).iloc[1], 2, ("b", "a")), [[4, 2]])


def test_as_numbers_missing_values_become_nan():
    nullable = pd.DataFrame({"a": pd.array([1, None], dtype="Int64"), "b": [True, False]})
    assert_array_equal(validation.as_numbers(nullable, "X"), [[1, 1], [np.nan, 0]])
    assert_array_equal(validation.as_numbers(np.ma.array([1, 2], mask=[0, 1]), "X"), [1, np.nan])
    assert_array_equal(validation.as_numbers([1, None], "X"), [1, np.nan])


def test_require_finite_skips_zero_weight_rows_and_locates_value():
    values = np.ones((5, 3))
    values[1, 0], values[3, 2] = np.nan, np.inf
    with pytest.raises(ValueError, match="infinity in row 3, column 'c'"):
        validation.require_finite(values, "X", np.array([1, 0, 1, 1, 1]), ("a", "b", "c"))


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "-1.0 in row 1"), ([np.nan, 1], "nan in row 0"), ([0, 0], "are zero"), ([1, 1, 1], "has 3 rows")],
)
def test_as_weights_invalid_values_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        validation.as_weights(weights, 2)


def test_require_same_index_mismatch_raises():
    with pytest.raises(ValueError, match="indexes of X and y disagree: row 0"):
        validation.require_same_index(X=pd.DataFrame(COLUMNS), y=pd.Series([1, 2], index=[1, 0]), offset=None)
