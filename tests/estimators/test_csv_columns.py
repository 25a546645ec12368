"""Columns as CSV readers deliver them: numbers that stayed text, and levels that change type between files."""

import dataclasses
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest
from numpy.testing import assert_allclose

import probreg as pr

ROW_COUNT = 60
Y = np.random.default_rng(0).normal(size=ROW_COUNT)
READERS = {
    "pandas": lambda text: pd.read_csv(io.StringIO(text), sep=";"),
    "polars": lambda text: pl.read_csv(io.StringIO(text), separator=";"),
    "pyarrow": lambda text: pyarrow.csv.read_csv(
        io.BytesIO(text.encode()), parse_options=pyarrow.csv.ParseOptions(delimiter=";")
    ),
}
parametrize_readers = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


def write_column(cells):
    return "\n".join(["power", *np.resize(cells, ROW_COUNT)])


def compute_level_means(level_count):
    return np.array([Y[code::level_count].mean() for code in range(level_count)])


@parametrize_readers
@pytest.mark.parametrize(
    "cells",
    [
        ["?", *map(str, range(100, 150))],
        ["?", "4", "6", "8"],
        ["-", "0.5", "1.5"],
        ["#DIV/0!", "0.5", "1.5"],
        ["refused", *map(str, range(100, 150))],
        ["<0.5", *(f"{value}.25" for value in range(30))],
        ["1,5", "2", "-2,25"],
        ["1,200", "950", "12,500,000"],
        ["1.200,50", "950,00"],
        ["1\N{NO-BREAK SPACE}200", "950"],
        ["1'200", "950"],
        ["12%", "7.5%"],
        ["$1,200.50", "($30.00)", "-$5"],
        ["12,50 €", "7 €"],
        ["\N{MINUS SIGN}3", "4"],
    ],
    ids=lambda cells: cells[0],
)
def test_fit_numbers_as_text_raises_with_column_cell_and_hint(read, cells):
    frame = read(write_column(cells))
    with pytest.raises(ValueError, match=r"'power'.*row 0.*C\(power\)") as error:
        pr.GLMRegressor().fit(frame, Y)
    assert repr(cells[0]) in str(error.value)
    model = pr.GLMRegressor(formula="~ C(power)").fit(frame, Y)
    assert_allclose(model.predict(frame)[: len(cells)], compute_level_means(len(cells)), atol=1e-9)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3", "A"],
        ["1", "2", "3+", "?"],
        ["0-9", "10-19", "20-29"],
        ["2A", "2B", *(f"{code:02}" for code in range(1, 25))],
        [str(code) for code in range(1000, 1030)],
        ["0.5", "1.0", "2.0"],
        ["10.100.200.100", "10.100.200.101"],
        ["yes", "no", "?"],
    ],
    ids=lambda cells: cells[0],
)
def test_fit_codes_become_levels(cells):
    frame = pd.DataFrame({"code": np.resize(cells, ROW_COUNT)})
    actual = pr.GLMRegressor().fit(frame, Y).predict(frame)
    assert_allclose(actual[: len(cells)], compute_level_means(len(cells)), atol=1e-9)


@pytest.mark.parametrize("template", ["{}", "-{}", "{} cc", "{}.5km/l", "1.{}K", "<{}", "{}.1*"])
def test_fit_many_measurements_as_text_raises(template):
    cells = [template.format(46 + 2 * row) for row in range(ROW_COUNT)]
    frame = pd.read_csv(io.StringIO("\n".join(["power", *cells, "?"]))).query("power != '?'")
    with pytest.raises(ValueError, match=r"'power' holds numbers as text.*C\(power\)"):
        pr.GLMRegressor(alpha=1).fit(frame, Y)


@pytest.mark.parametrize(
    ("template", "step"), [("{}", 1), ("{:05}", 37), ("9{:04}", 37), ("shop {}", 37), ("{}th", 1), ("10.0.0.{}", 3)]
)
def test_fit_many_identifiers_become_levels(template, step):
    frame = pd.DataFrame({"code": [template.format(step * row) for row in range(ROW_COUNT)]})
    assert len(pr.GLMRegressor(alpha=1).fit(frame, Y).feature_names_) == ROW_COUNT


@pytest.mark.parametrize(
    "term", ["I(code == {0!r})", "I({0!r} != code)", "code.isin([{0!r}])", "code.map({{{0!r}: 1, {1!r}: 0}})"]
)
@pytest.mark.parametrize(
    ("levels", "new_levels"),
    [(["a", "b"], [" a", "b "]), ([1, 2], ["01", "2.0"]), (["1", "2"], [1, 2]), ([True, False], ["TRUE", "false"])],
)
def test_predict_constant_in_expression_matches_other_type(term, levels, new_levels):
    frame = pd.DataFrame({"code": np.resize(levels, ROW_COUNT)})
    model = pr.NormalRegressor(formula="~ " + term.format(*levels)).fit(frame, Y)
    assert_allclose(model.predict(pl.DataFrame({"code": new_levels})), compute_level_means(2))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pyarrow.table])
@pytest.mark.parametrize(
    ("time_zone", "cells"),
    [(None, ["2021-01-01", "2021-07-01"]), ("Europe/Paris", ["2020-12-31T23:00Z", "2021-07-01 00:00:00+02:00"])],
)
def test_predict_dates_in_expression_may_be_iso_text(make_frame, time_zone, cells):
    frame = pd.DataFrame({"day": DATES.tz_localize(time_zone).take(np.arange(ROW_COUNT) % 2)})
    model = pr.NormalRegressor(formula="~ I(day.dt.month)").fit(frame, Y)
    assert_allclose(model.predict(make_frame({"day": cells})), compute_level_means(2))
    with pytest.raises(ValueError, match="'01/07/2021' in row 1, which is not an ISO date"):
        model.predict(make_frame({"day": [cells[0], "01/07/2021"]}))


def test_fit_unicode_normal_forms_are_one_level():
    cells = ["Rio", "S\N{LATIN SMALL LETTER A WITH TILDE}o Paulo", "Rio", "Sa\N{COMBINING TILDE}o Paulo"]
    frame = pd.DataFrame({"city": np.resize(cells, ROW_COUNT)})
    assert_allclose(pr.GLMRegressor().fit(frame, Y).predict(frame)[:4], np.tile(compute_level_means(2), 2))


def test_fit_categorical_dtype_is_never_numbers():
    frame = pl.DataFrame({"price": np.resize(["$1", "$2"], ROW_COUNT)}).cast(pl.Categorical)
    assert pr.GLMRegressor().fit(frame, Y).feature_names_ == ["price[$2]"]


def test_predict_numbers_as_text_are_parsed_or_named():
    model = pr.NormalRegressor().fit(pd.DataFrame({"power": Y}), 2 * Y + np.resize([1e-9, -1e-9], ROW_COUNT))
    assert_allclose(model.predict(pl.DataFrame({"power": ["1.5", "2"]})), [3, 4])
    with pytest.raises(ValueError, match=r"'power' must hold numbers.*'\?' in row 1"):
        model.predict(pd.DataFrame({"power": ["1.5", "?"]}))


DATES = pd.to_datetime(["2021-01-01", "2021-07-01"])
PARIS_DATES = DATES.tz_localize("Europe/Paris")
HOURS = pd.date_range("2021-10-31", periods=5, freq="h", tz="Europe/Paris")  # 02:00 occurs twice
DATE_FORMS = [
    DATES,
    DATES.as_unit("ns"),
    DATES.date,
    DATES.strftime("%Y-%m-%d"),
    pd.Categorical(DATES),
    PARIS_DATES,
    pd.Categorical(PARIS_DATES),
    DATES.tz_localize("America/New_York"),
]
# The levels of the fit, and the first of them as they arrive later.
EQUIVALENT_LEVELS = [
    (["1", "2", "A"], [1, 2]),
    (["1", "2", "A"], [1.0, 2.0]),
    (["1", "2", "A"], ["1.0", "2.0"]),
    (["1", "A"], [1, "A"]),
    (["01", "02", "2A"], [1, 2]),
    (["1.50", "2.25", "A"], [1.5, 2.25]),
    (["north", "S\N{LATIN SMALL LETTER A WITH TILDE}o Paulo"], [" north", "Sa\N{COMBINING TILDE}o Paulo"]),
    (DATES, ["2021/01/01", "2021/07/01"]),
    ([1, 2, 3], ["1", "2"]),
    ([0.1, 0.2], np.float32([0.1, 0.2])),
    ([2**62, 2**62 + 1], [str(2**62), str(2**62 + 1)]),
    (["True", "False", "unsure"], [True, False]),
    ([True, False], ["TRUE", "false"]),
    ([True, False], ["1", "0"]),
    (PARIS_DATES, PARIS_DATES.tz_convert("UTC")),
    (PARIS_DATES, PARIS_DATES.tz_convert(None)),
    (HOURS, HOURS.tz_convert("Asia/Tokyo")),
    (pd.to_timedelta([1, 36], "h"), pd.Categorical(pd.to_timedelta([1, 36], "h").as_unit("ns"))),
    *((DATE_FORMS[first], second) for first in (0, 3, 4, 5) for second in DATE_FORMS),
]


def fit_levels(levels, **options):
    column = pd.Series(levels).take(np.arange(ROW_COUNT) % len(levels)).reset_index(drop=True)
    model = pr.NormalRegressor(formula="~ C(code)", **options).fit(column.to_frame("code"), Y)
    return model, pr.fit_normal(None, Y, groups=column)


@pytest.mark.parametrize(("levels", "new_levels"), EQUIVALENT_LEVELS)
def test_predict_level_in_another_type_matches(levels, new_levels, tmp_path):
    model, fits = fit_levels(levels, unseen="base")
    pr.save(model, tmp_path / "model")
    frame = pd.DataFrame({"code": new_levels})
    expected = compute_level_means(len(levels))[: len(frame)]
    assert_allclose(pr.load(tmp_path / "model").predict(frame), expected)
    assert_allclose(fits.predict(np.empty((len(frame), 0)), groups=frame["code"]), expected)
    assert_allclose(fits[frame["code"][1]].intercept, expected[1])


@parametrize_readers
def test_predict_file_without_text_code_matches(read):
    model = pr.GLMRegressor(unseen="base").fit(read(write_column(["1", "2", "A"])), Y)
    assert_allclose(model.predict(read("power\n2\n1")), compute_level_means(3)[[1, 0]])


@pytest.mark.parametrize(
    ("levels", "new_level", "message"),
    [
        (["01", "1", "A"], 1, "ambiguous: the fit saw '01', '1'"),
        (HOURS, pd.Timestamp("2021-10-31 01:00"), "ambiguous"),
        (["01", "02"], "1", "did not see|no fit"),
        (["1.1", "1.2"], "1.10", "did not see|no fit"),
        (HOURS, pd.Timestamp("2021-10-31 01:00", tz="America/New_York"), "did not see|no fit"),
    ],
)
def test_predict_ambiguous_or_different_level_raises(levels, new_level, message):
    model, fits = fit_levels(levels)
    with pytest.raises(ValueError, match=message):
        model.predict(pd.DataFrame({"code": [new_level]}))
    with pytest.raises(ValueError, match=message):
        fits.predict(np.empty((1, 0)), groups=[new_level])


@pytest.mark.parametrize(
    ("levels", "new_level"), [(DATES, "01/07/2021"), (DATES, 44378), (["01/01/2021", "01/07/2021"], DATES[1])]
)
def test_predict_date_in_unparsed_format_raises_under_unseen_base(levels, new_level):
    with pytest.raises(ValueError, match="Parse both columns as dates"):
        fit_levels(levels, unseen="base")[0].predict(pd.DataFrame({"code": [new_level]}))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pyarrow.table])
def test_feature_names_zoned_dates_are_local(make_frame):
    frame = make_frame(pd.DataFrame({"day": PARIS_DATES.repeat(ROW_COUNT // 2)}))
    assert pr.NormalRegressor(formula="~ C(day)").fit(frame, Y).feature_names_ == ["C(day)[2021-07-01]"]


def test_predict_format_1_times_are_utc():
    model, _ = fit_levels(HOURS.tz_convert(None))
    variable = dataclasses.replace(model.encoder_.variables[0], zoned_times=None)
    model.encoder_ = dataclasses.replace(model.encoder_, variables=(variable,))
    assert_allclose(model.predict(pd.DataFrame({"code": HOURS})), compute_level_means(len(HOURS)))


def test_partial_fit_level_in_another_type_adds_no_column():
    codes = np.resize(["1", "2", "A"], ROW_COUNT)
    model = pr.NormalRegressor().partial_fit(pd.DataFrame({"code": codes}), Y)
    model.partial_fit(pd.DataFrame({"code": [1, 2]}), compute_level_means(3)[:2])
    assert_allclose(model.predict(pd.DataFrame({"code": codes[:3]})), compute_level_means(3))


@pytest.mark.parametrize("unseen", ["error", "base"])
def test_partial_fit_new_level_under_contrasts_raises(unseen):
    model = pr.NormalRegressor(formula="~ C(code, contr.sum)", unseen=unseen)
    model.partial_fit(pd.DataFrame({"code": np.resize(["a", "b"], ROW_COUNT)}), Y)
    with pytest.raises(ValueError, match="first chunk lacks the levels 'c'"):
        model.partial_fit(pd.DataFrame({"code": ["a", "c"]}), Y[:2])
