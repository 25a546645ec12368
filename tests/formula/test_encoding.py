"""The encoder on each library's frames, against pandas' own indicator columns."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from probreg._core.design.arrow_text import factorize_text
from probreg._core.design.levels import factorize_objects
from probreg._data.design import Factor
from probreg._formula.encoding import fit_encoder
from probreg._validation.columns import as_coded

FRAME = pd.DataFrame(
    {
        "age": [31.5, 44.0, 27.0, 58.0, 40.0, 36.0],
        "area": ["north", "east", "west", "east", "north", "west"],
        "doors": [3, 5, 5, 3, 4, 5],
        "diesel": [True, False, False, True, True, False],
    }
)
NAMES = ("age", "area[north]", "area[west]", "doors", "diesel[True]")
EXPECTED = pd.get_dummies(FRAME, drop_first=True)[["age", "area_north", "area_west", "doors", "diesel"]].to_numpy(float)


def make_chunked_table(frame):
    parts = [pa.table(part.reset_index(drop=True)) for part in (frame[:2], frame[2:])]
    return pa.concat_tables(part.set_column(1, "area", part["area"].dictionary_encode()) for part in parts)


FRAME_CONVERTERS = {
    "pandas": lambda frame: frame,
    "pandas category": lambda frame: frame.astype({"area": "category"}),
    "pandas nullable": lambda frame: frame.convert_dtypes(),
    "pandas arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "pandas arrow strings": lambda frame: frame.astype({"area": "string[pyarrow]"}),
    "pandas arrow dictionaries": lambda frame: make_chunked_table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": lambda frame: frame.astype(object),
    "pandas strided": lambda frame: frame.astype({"area": "category"}).loc[frame.index.repeat(2)][::2],
    "polars": pl.from_pandas,
    "polars categorical": lambda frame: pl.from_pandas(frame).cast({"area": pl.Categorical}),
    "polars enum": lambda frame: pl.from_pandas(frame).cast({"area": pl.Enum(["east", "north", "south", "west"])}),
    "pyarrow": pa.table,
    "pyarrow dictionaries in chunks": make_chunked_table,
}
parametrize_frame_types = pytest.mark.parametrize("convert_frame", FRAME_CONVERTERS.values(), ids=FRAME_CONVERTERS)


@parametrize_frame_types
def test_encoder_any_frame_type_gives_same_features(convert_frame):
    encoder, design = fit_encoder(convert_frame(FRAME), "design")
    assert design.names == NAMES
    assert [type(block) for block in design.blocks] == [np.ndarray, Factor, np.ndarray, Factor]
    assert_array_equal(design.to_dense(), EXPECTED)
    assert_array_equal(fit_encoder(convert_frame(FRAME), "dense")[1], EXPECTED)
    assert_array_equal(encoder.transform(FRAME).to_dense(), EXPECTED)


@parametrize_frame_types
def test_encoder_missing_level_raises_with_row(convert_frame):
    frame = FRAME.assign(area=FRAME["area"].where(FRAME.index != 4, None))
    with pytest.raises(ValueError, match=r"'area' is missing .* in row 4"):
        fit_encoder(convert_frame(frame), "design")
    encoder, codes = fit_encoder(convert_frame(frame), "codes")
    assert_array_equal(np.asarray(codes)[:, 1], [1, 0, 2, 0, np.nan, 2])
    assert encoder.levels == {1: ("east", "north", "west"), 3: (False, True)}


@pytest.mark.parametrize("convert_frame", [pd.DataFrame.convert_dtypes, pl.from_pandas, pa.table])
def test_encoder_null_numbers_and_booleans_become_nan(convert_frame):
    frame = pd.DataFrame({"count": pd.array([1, None, 3]), "flag": pd.array([True, False, None])})
    assert_array_equal(fit_encoder(convert_frame(frame), "codes")[1], [[1, 1], [np.nan, 0], [3, np.nan]])


def test_transform_matches_columns_and_levels_by_name():
    encoder, _ = fit_encoder(FRAME, "dense")
    new = FRAME[FRAME.columns[::-1]].assign(extra=datetime.date(2020, 1, 1))
    new["area"] = pd.Categorical(new["area"], ["west", "unused", "north", "east"])
    assert_array_equal(encoder.transform(new), EXPECTED)
    assert_array_equal(encoder.transform(new[2:3]), EXPECTED[2:3])
    assert_array_equal(encoder.transform(new[:0]), EXPECTED[:0])
    assert_array_equal(encoder.transform(new.astype({"diesel": int})), EXPECTED)
    with pytest.raises(ValueError, match="lacks column 'doors'"):
        encoder.transform(new.drop(columns="doors"))
    with pytest.raises(ValueError, match="Pass X as a frame"):
        encoder.transform(EXPECTED)
    with pytest.raises(ValueError, match="'age' must hold numbers"):
        encoder.transform(new.assign(age="old"))


@pytest.mark.parametrize(("keep_all_levels", "columns"), [(False, [0, 0]), (True, [0, 0, 0])])
def test_transform_unseen_level_raises_or_gets_no_coefficient(keep_all_levels, columns):
    encoder, _ = fit_encoder(FRAME[["area"]], "design", keep_all_levels=keep_all_levels)
    new = pd.DataFrame({"area": ["west", "south"]})
    with pytest.raises(ValueError, match=r"'area' has the level 'south'.*row 1.*unseen=\"base\""):
        encoder.transform(new)
    assert_array_equal(encoder.transform(new, unseen="base").to_dense()[1], columns)


def test_encoder_zero_weight_levels_get_no_column():
    frame = pd.DataFrame({"area": pd.Categorical(["b", "a", "c", None, "d"], ["unused", "d", "c", "b", "a"])})
    encoder, design = fit_encoder(frame, "design", weights=np.array([1.0, 2, 1, 0, 0]))
    assert design.names == ("area[b]", "area[a]")
    assert_array_equal(design.to_dense(), [[1, 0], [0, 1], [0, 0], [0, 0], [0, 0]])
    with pytest.raises(ValueError, match="level 'd'"):
        encoder.transform(frame[4:])


def test_encoder_without_intercept_keeps_all_levels_of_first_categorical():
    encoder, _ = fit_encoder(FRAME, "design", intercept=False)
    assert encoder.names == ("age", "area[east]", "area[north]", "area[west]", "doors", "diesel[True]")


def test_encoder_numeric_columns_are_not_copied():
    _, design = fit_encoder(FRAME, "design")
    assert np.shares_memory(design.blocks[0], FRAME["age"].to_numpy())
    array = np.arange(12.0).reshape(4, 3)
    assert np.shares_memory(np.asarray(fit_encoder(pd.DataFrame(array, copy=False), "dense")[1]), array)
    assert fit_encoder(array, "dense")[1] is array


def test_encoder_reads_intervals_and_decimals():
    frame = pd.DataFrame({"band": pd.cut([1, 5, 9], [0, 4, 10]), "sum": [decimal.Decimal(n) / 2 for n in (1, 2, 3)]})
    encoder, matrix = fit_encoder(frame, "dense")
    assert encoder.names == ("band[(4, 10]]", "sum")
    assert_array_equal(matrix, [[0, 0.5], [1, 1], [1, 1.5]])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"day": pd.date_range("2020", periods=2)}), "'day' has the type datetime"),
        (pd.DataFrame({"day": [datetime.date(2020, 1, 1)] * 2}), "'day' has the type date"),
        (pl.DataFrame({"day": [datetime.date(2020, 1, 1)] * 2}), "'day' has the type Date"),
        (pd.DataFrame({"age": [31, "n/a"]}), "'age' mixes numbers, such as 31, with 'n/a'"),
        (pd.DataFrame({"tags": [[1], [2]]}), "'tags' holds values that are neither"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column named 'a'"),
        (pd.DataFrame({"id": [f"p{i}" for i in range(20_002)]}), "'id' needs 20,001 coefficients"),
        (pl.LazyFrame({"a": [1]}), "collect"),
    ],
)
def test_encoder_unsupported_column_raises_with_name(frame, message):
    with pytest.raises(ValueError, match=message):
        fit_encoder(frame, "design")


def test_factorize_objects_cache_overflow_equals_pandas():
    words = np.array([f"w{number}" for number in np.random.default_rng(0).integers(9000, size=30_000)], object)
    words.setflags(write=False)
    codes, levels = factorize_objects(words)
    assert_array_equal(codes, pd.factorize(words)[0])
    assert_array_equal(np.array(levels)[codes], words)


@given(
    st.lists(st.integers(-128, 127), min_size=1, max_size=300), st.sampled_from(["i1", "i8", "f4", "f8"]), st.booleans()
)
def test_as_coded_numbers_keep_values(values, dtype, halve):
    column = np.array(values, dtype) / 2 if halve else np.array(values, dtype)
    coded = as_coded(column)
    assert_array_equal(np.array(coded.levels)[coded.codes], column)


# Long texts that differ only in the middle have the same length and ends.
TEXTS = st.one_of(
    st.none(),
    st.text("ab\0é", max_size=18),
    st.text("ab", max_size=2).map(lambda middle: f"beginning {middle} and ending"),
)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), "polars"], ids=str)
@given(st.lists(TEXTS, max_size=60), st.integers(0, 11))
def test_factorize_text_any_layout_and_offset_keeps_values(kind, texts, skipped):
    column = pa.chunked_array([texts, [], texts[::-1]], pa.string() if kind == "polars" else kind)
    column = pl.from_arrow(column, rechunk=False) if kind == "polars" else column
    codes, levels, has_null = factorize_text(column[skipped:])
    assert has_null == (codes < 0).any()
    assert [None if code < 0 else levels[code] for code in codes] == (texts + texts[::-1])[skipped:]
    assert len(set(levels)) == len(levels)


def test_factorize_text_cache_overflow_equals_pandas():
    words = [f"the policy {number:05} of the firm" for number in np.random.default_rng(0).integers(20_000, size=50_000)]
    assert_array_equal(factorize_text(pl.Series(words))[0], pd.factorize(np.array(words, object))[0])
    assert_array_equal(factorize_text(pl.Series(words).str.slice(11, 5))[0], factorize_text(pl.Series(words))[0])


def test_fit_encoder_equal_levels_of_other_types_keep_their_names():
    for levels in [0, 1], [0.0, 1.0], [False, True], ["0", "1"]:
        encoder, _ = fit_encoder(pd.DataFrame({"a": pd.Categorical(levels * 3)}), "design")
        assert encoder.names == (f"a[{levels[1]}]",)
