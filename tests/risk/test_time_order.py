import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg._validation.time_order import find_time_order

ROW_COUNT = 90
DATES = pd.bdate_range("2020-01-01", periods=ROW_COUNT)
INDEXES = {
    "datetime": DATES,
    "zoned": DATES.tz_localize("Asia/Tokyo"),
    "period": DATES.to_period("D"),
    "date_objects": pd.Index(DATES.date),
    "arrow_date": pd.Index(DATES.date, dtype="date32[pyarrow]"),
    "iso_text": DATES.strftime("%Y-%m-%d"),
    "categorical": pd.CategoricalIndex(DATES),
    "multi_index": pd.MultiIndex.from_arrays([["fund"] * ROW_COUNT, DATES]),
}
PERMUTATIONS = {"reversed": np.arange(ROW_COUNT)[::-1], "shuffled": np.random.default_rng(0).permutation(ROW_COUNT)}


def create_returns(index):
    values = np.random.default_rng(1).normal(size=(ROW_COUNT, 3)) * np.linspace(1, 5, ROW_COUNT)[:, None]
    return pd.DataFrame(values, index, ["market", "a", "b"])


@pytest.mark.parametrize("permutation", PERMUTATIONS.values(), ids=PERMUTATIONS)
@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_backtest_sorts_by_date_index(index, permutation):
    rng = np.random.default_rng(2)
    returns, holdings, weights = create_returns(index), rng.random((ROW_COUNT, 2)), rng.random(ROW_COUNT)

    def run_backtest(rows):
        frame = returns.iloc[rows]
        options = {"weights": holdings[rows], "sample_weight": weights[rows].tolist(), "half_life": 30}
        return pr.risk.backtest(pr.fit_normal, frame[["market"]], frame[["a", "b"]], window=60, step=10, **options)

    expected, actual = run_backtest(np.arange(ROW_COUNT)), run_backtest(permutation)
    assert_array_equal(permutation[actual.rows], expected.rows)
    for name in "log_scores", "losses", "value_at_risk":
        assert_allclose(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_fit_rolling_rejects_unsorted_dates(index):
    returns = create_returns(index)
    assert len(list(pr.fit_rolling(pr.fit_normal, None, returns, window=89))) == 2
    for X, y in (None, returns[::-1]), (returns[::-1], np.ones(ROW_COUNT)):
        with pytest.raises(ValueError, match=r"not ascending.*sort_index"):
            pr.fit_rolling(pr.fit_normal, X, y, window=60)


def test_kernel_targets_latest_date():
    state = create_returns(DATES)["market"]
    assert_allclose(pr.weights.kernel(state[::-1])[::-1], pr.weights.kernel(state))


@pytest.mark.parametrize("index", [[3, 1, 2], ["c", "a", "b"], ["2021-13", "2020-01", "2020-02"]])
def test_find_time_order_ignores_index_without_dates(index):
    assert find_time_order(y=pd.Series(0.0, index)) is None


def test_find_time_order_rejects_missing_date():
    with pytest.raises(ValueError, match="index of y has no date in row 1"):
        find_time_order(y=pd.Series(0.0, pd.to_datetime(["2020-01-01", None])))
