"""Dates that a CSV reader leaves in the index as text or as integers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import probreg as pr

DATES = pd.date_range("2019-10-01", periods=60, freq="MS")
RETURNS = pd.Series(np.random.default_rng(0).normal(size=len(DATES)), DATES)
TEXT_FORMATS = ["%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m/%d/%y", "%Y/%m/%d", "%d-%b-%Y", "%b %d, %Y", "%b-%y"]
INDEXES = [*map(DATES.strftime, TEXT_FORMATS), *(DATES.strftime(name).astype(int) for name in ("%Y%m%d", "%Y%m"))]


def compute_backtest_score(y):
    return pr.risk.backtest(pr.fit_normal, None, y, window=20, step=20).log_score


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index[0]))
def test_backtest_unparsed_dates_newest_first_are_sorted(index):
    y = RETURNS.set_axis(index)
    assert compute_backtest_score(y[::-1]) == compute_backtest_score(y) == compute_backtest_score(RETURNS.to_numpy())
    with pytest.raises(ValueError, match="not ascending"):
        pr.fit_rolling(pr.fit_normal, None, y[::-1], window=20)


def test_backtest_shuffled_ambiguous_dates_raise():
    with pytest.raises(ValueError, match="day and month are ambiguous"):
        compute_backtest_score(RETURNS.set_axis(INDEXES[0]).sample(frac=1, random_state=0))


@pytest.mark.parametrize("index", [np.arange(200_060, 200_000, -1), [f"row {row}" for row in range(60, 0, -1)]])
def test_backtest_identifiers_keep_row_order(index):
    assert compute_backtest_score(RETURNS.set_axis(index)) == compute_backtest_score(RETURNS)


@pytest.mark.parametrize("create_frame", [pa.table, pa.record_batch])
def test_fit_rolling_arrow_date_column_is_named(create_frame):
    y = create_frame({"day": pa.array(DATES.date), "stock": RETURNS.to_numpy()})
    with pytest.raises(ValueError, match="Column 'day' of y has the type Date"):
        next(pr.fit_rolling(pr.fit_normal, None, y, window=20))
