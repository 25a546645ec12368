"""Each column type through each entry point: it gives the correct values, or an error that names the column."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg._validation import as_label_array, as_numbers

ROW_COUNT = 60
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=ROW_COUNT), RNG.normal(size=ROW_COUNT)
CODES = np.arange(ROW_COUNT) % 3
DAYS = np.datetime64("2021-01-01") + CODES.astype("timedelta64[D]")
TIMES = pd.Series(DAYS.astype("datetime64[us]"))


def make_pandas_frame(column):
    return pd.DataFrame({"x": X, "other": column})


def make_polars_frame(column):
    return pl.DataFrame({"x": X, "other": column})


def make_arrow_table(column):
    return pa.table({"x": X, "other": column})


NON_NUMERIC_FRAMES = {
    "pandas datetime": make_pandas_frame(TIMES),
    "pandas zoned": make_pandas_frame(TIMES.dt.tz_localize("Europe/Paris")),
    "pandas date objects": make_pandas_frame(TIMES.dt.date),
    "pandas duration": make_pandas_frame(TIMES - TIMES[0]),
    "pandas period": make_pandas_frame(TIMES.dt.to_period("D")),
    "pandas category": make_pandas_frame(pd.Categorical(CODES)),
    "pandas digits": make_pandas_frame(CODES.astype(str)),
    "pandas arrow date": make_arrow_table(DAYS).to_pandas(types_mapper=pd.ArrowDtype),
    "polars date": make_polars_frame(DAYS),
    "polars duration": make_polars_frame(pl.Series(DAYS) - pl.Series(DAYS).min()),
    "polars time": make_polars_frame([datetime.time(code) for code in CODES]),
    "polars enum": make_polars_frame(pl.Series(CODES.astype(str), dtype=pl.Enum(["0", "1", "2"]))),
    "arrow date64": make_arrow_table(pa.array(DAYS).cast(pa.date64())),
    "arrow dictionary": make_arrow_table(pa.array(CODES).dictionary_encode()),
    "arrow batch": make_arrow_table(DAYS).to_batches()[0],
}
FRAME_CALLS = {
    "fit_normal X": lambda frame: pr.fit_normal(frame, Y),
    "fit_student_t y": lambda frame: pr.fit_student_t(None, frame),
    "fit_glm": lambda frame: pr.fit_glm(frame, CODES, family="poisson"),
    "fit_bayes": lambda frame: pr.fit_bayes(frame, Y),
    "Design": lambda frame: pr.Design([frame]),
    "estimator y": lambda frame: pr.NormalRegressor().fit(None, frame),
    "value_at_risk": pr.risk.value_at_risk,
}


@pytest.mark.parametrize("call", FRAME_CALLS.values(), ids=FRAME_CALLS)
@pytest.mark.parametrize("frame", NON_NUMERIC_FRAMES.values(), ids=NON_NUMERIC_FRAMES)
def test_entry_point_non_numeric_column_raises_with_its_name(frame, call):
    with pytest.raises(ValueError, match="'other'"):
        call(frame)


DECIMALS = [decimal.Decimal(int(code)) for code in CODES]
NUMERIC_FRAMES = {
    "pandas nullable": make_pandas_frame(pd.array(CODES, "Int64")),
    "pandas sparse": make_pandas_frame(pd.arrays.SparseArray(CODES)),
    "pandas objects": make_pandas_frame(CODES).astype(object),
    "pandas decimals": make_pandas_frame(DECIMALS),
    "pandas float16": make_pandas_frame(CODES.astype(np.float16)),
    "pandas arrow": make_arrow_table(DECIMALS).to_pandas(types_mapper=pd.ArrowDtype),
    "polars Int128": make_polars_frame(pl.Series(CODES, dtype=pl.Int128)),
    "polars UInt64": make_polars_frame(pl.Series(CODES, dtype=pl.UInt64)),
    "polars decimal": make_polars_frame(DECIMALS),
    "arrow decimal32": make_arrow_table(pa.array(DECIMALS, pa.decimal32(5, 1))),
    "arrow decimal256": make_arrow_table(pa.array(DECIMALS, pa.decimal256(50, 1))),
    "arrow chunks": make_arrow_table(pa.chunked_array([CODES[:7], CODES[7:]])),
    "arrow batch": make_arrow_table(CODES).to_batches()[0],
}


@pytest.mark.parametrize("frame", NUMERIC_FRAMES.values(), ids=NUMERIC_FRAMES)
def test_fit_numeric_dtype_equals_least_squares(frame):
    design = np.column_stack([np.ones(ROW_COUNT), X, CODES])
    expected = design @ np.linalg.lstsq(design, Y)[0]
    assert_allclose(pr.fit_normal(frame, Y).predict(frame), expected, atol=1e-12)
    assert_allclose(pr.GLMRegressor().fit(frame, Y).predict(frame), expected, atol=1e-9)


@pytest.mark.parametrize(
    "series",
    [
        pd.array([1, None, 0], "Int8"),
        pd.array([True, None, False]),
        pd.Categorical([1, None, 0]),
        pd.Index([1.0, None, 0.0]),
        pl.Series([1, None, 0], dtype=pl.Int128),
        pl.Series([True, None, False]),
        pa.array([1, None, 0]),
        pa.array([1.0, None, 0.0]).dictionary_encode(),
        pa.array([1.0, None, 0.0]).dictionary_encode("encode"),
        pa.chunked_array([pa.array([1, None]).dictionary_encode(), pa.array([0]).dictionary_encode()]),
    ],
)
def test_as_numbers_null_becomes_nan(series):
    assert_array_equal(as_numbers(series, "y"), [1, np.nan, 0])
    assert pd.isna(as_label_array(series, "y")).tolist() == [False, True, False]


def test_as_numbers_masked_dates_raise():
    with pytest.raises(ValueError, match="Dates and durations"):
        as_numbers(np.ma.masked_array(DAYS), "y")


LONG_IDS = [10**30 + int(code) for code in CODES]
INT64_IDS = [2**62 + int(code) for code in CODES]
WORDS = np.array(["a", "b", "c"])[CODES].tolist()
# In each column, the sorted labels are in the order of CODES.
LABEL_COLUMNS = {
    "python integers": pd.Series(LONG_IDS),
    "python decimals": pd.Series(map(decimal.Decimal, LONG_IDS)),
    "long fractions": pd.Series([decimal.Decimal(f"0.{value}") for value in LONG_IDS]),
    "pandas Int64": pd.Series(INT64_IDS, dtype="Int64"),
    "pandas uint64": pd.Series(INT64_IDS, dtype="uint64") * 2,
    "pandas string_view": pd.Series(pd.arrays.ArrowExtensionArray(pa.array(WORDS, pa.string_view()))),
    "pandas zoned": TIMES.dt.tz_localize("Asia/Tokyo"),
    "pandas duration": TIMES - TIMES[0],
    "pandas period": TIMES.dt.to_period("D"),
    "pandas tuples": pd.Series([("north", int(code)) for code in CODES]),
    "polars Int128": pl.Series(LONG_IDS, dtype=pl.Int128),
    "polars decimal": pl.Series(LONG_IDS, dtype=pl.Int128).cast(pl.Decimal(38, 0)),
    "polars zoned": pl.Series(TIMES.dt.tz_localize("Asia/Tokyo")),
    "arrow decimal": pa.array(map(decimal.Decimal, LONG_IDS), pa.decimal128(38, 0)),
    "arrow dictionary": pa.chunked_array([INT64_IDS]).dictionary_encode(),
    "arrow string_view": pa.array(WORDS, pa.string_view()),
    "arrow date64": pa.array(DAYS).cast(pa.date64()),
    "arrow zoned": pa.array(TIMES.dt.tz_localize("Asia/Tokyo")),
}
GROUP_MEANS = np.array([Y[code == CODES].mean() for code in range(3)])
label_columns = pytest.mark.parametrize("labels", LABEL_COLUMNS.values(), ids=LABEL_COLUMNS)


@label_columns
def test_groups_any_label_type_stays_distinct_after_saving(labels, tmp_path):
    pr.save(pr.fit_normal(None, Y, groups=labels), tmp_path / "fits")
    fits = pr.load(tmp_path / "fits")
    assert_allclose([fits[key].intercept for key in fits], GROUP_MEANS)
    assert_allclose(fits.predict(np.empty((ROW_COUNT, 0)), groups=labels), GROUP_MEANS[CODES])


@label_columns
def test_formula_and_clusters_any_label_type_stays_distinct(labels):
    make_frame = {"pandas": make_pandas_frame, "polars": make_polars_frame, "pyarrow": make_arrow_table}
    frame = make_frame[type(labels).__module__.partition(".")[0]](labels)
    assert_allclose(pr.NormalRegressor(formula="~ C(other)").fit(frame, Y).predict(frame), GROUP_MEANS[CODES])
    expected = pr.NormalRegressor().fit(X[:, None], Y, clusters=CODES).std_errors_
    assert_allclose(pr.NormalRegressor().fit(X[:, None], Y, clusters=labels).std_errors_, expected)
    assert_allclose(pr.NormalRegressor().fit(frame, Y, clusters="other").std_errors_, expected)


@label_columns
def test_classifier_any_label_type_keeps_three_classes(labels):
    model = pr.GLMClassifier().fit(X[:, None], labels)
    expected = pr.GLMClassifier().fit(X[:, None], CODES)
    assert_allclose(model.predict_proba(X[:, None]), expected.predict_proba(X[:, None]))
    assert_allclose(model.score(X[:, None], labels), expected.score(X[:, None], CODES))
    assert_allclose(pr.scoring.log_score(labels, model.predict_dist(X[:, None])), expected.score(X[:, None], CODES))


@pytest.mark.parametrize("make_series", [lambda ids: pd.array(ids, "Int64"), pl.Series, pa.array])
def test_classifier_long_integers_with_null_stay_distinct(make_series):
    weights = np.arange(ROW_COUNT) > 0
    model = pr.GLMClassifier().fit(X[:, None], make_series([None, *INT64_IDS[1:]]), weights)
    assert model.classes_.tolist() == INT64_IDS[:3]


@pytest.mark.parametrize(
    "call",
    [
        lambda labels: pr.fit_glm(X, labels, family="multinomial"),
        lambda labels: pr.fit_normal(X, Y, groups=labels),
        lambda labels: pr.NormalRegressor().fit(X[:, None], Y, clusters=labels),
        lambda labels: pr.GLMClassifier().fit(X[:, None], labels),
        lambda labels: pr.fit_normal(X, Y, sample_weight=labels),
        lambda labels: pr.scoring.crps(labels, pr.distributions.Normal(0, 1)),
    ],
)
def test_entry_point_dictionary_null_raises_with_its_row(call):
    with pytest.raises(ValueError, match="row 4"):
        call(pa.chunked_array([pa.array(CODES, mask=np.arange(ROW_COUNT) == 4)]).dictionary_encode())


@pytest.mark.parametrize("make_labels", [list, pd.MultiIndex.from_tuples])
def test_groups_tuples_are_keys(make_labels):
    fits = pr.fit_normal(None, Y, groups=make_labels([("north", [2, 9, 10][code]) for code in CODES]))
    assert fits.keys() == [("north", 2), ("north", 9), ("north", 10)]
    assert_allclose(fits["north", np.int64(9)].intercept, GROUP_MEANS[1])
    assert_allclose(fits.predict(np.empty((2, 0)), groups=("north", "10")), GROUP_MEANS[[2, 2]])
    with pytest.raises(KeyError, match="south"):
        fits["south", 2]


def test_groups_tuple_with_missing_part_raises():
    labels = pd.MultiIndex.from_arrays([WORDS, np.where(np.arange(ROW_COUNT) == 4, np.nan, CODES)])
    with pytest.raises(ValueError, match="no label in row 4"):
        pr.fit_normal(X, Y, groups=labels)
