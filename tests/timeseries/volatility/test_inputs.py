import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import probreg as pr
from tests.timeseries.volatility.panels import simulate_panel

X, Y = simulate_panel(130, 6, 2)
PRICES = 50 * (1 + Y).cumprod()


@pytest.fixture(scope="module")
def fit():
    return pr.fit_dynamic(X.iloc[:120], Y.iloc[:120])


@pytest.mark.parametrize(
    ("factors", "y", "options", "message"),
    [
        (None, Y.iloc[:79], {}, "too short: y has 79 rows"),
        (None, 0 * Y, {}, "too short: y has 0 rows"),
        (None, PRICES, {}, "y looks like prices"),
        (None, PRICES["asset0"].to_numpy(), {}, "y looks like prices"),
        (None, Y.assign(asset2=PRICES["asset2"]), {}, "prices.*asset2"),
        (None, np.log(PRICES / 50), {}, "y looks like prices"),
        (None, 1 + Y, {}, "y looks like ratios of prices.*Subtract 1"),
        (1 + X, Y, {}, "X looks like ratios of prices"),
        (PRICES.iloc[:, :1], Y, {}, "X looks like prices"),
        (None, Y.iloc[::-1], {}, "not sorted.*row 1 is 2015-07-02"),
        (None, Y.iloc[[0, *range(130)]], {}, "2015-01-05 is repeated in rows 0 and 1"),
        (None, Y.to_numpy(), {"dates": Y.index[1:]}, "dates has 129 rows"),
        (None, Y.to_numpy(), {"dates": np.arange(130)}, "dates must be a date"),
        (None, Y.set_axis(Y.index.insert(3, pd.NaT)[:-1]), {}, "Row 3 has no date"),
        (None, Y.mask(Y.iloc[4, 1] == Y, np.inf), {}, "infinity in row 4, column 'asset1'"),
        (X.shift(), Y, {}, "X contains NaN in row 0"),
        (X.assign(intercept=1), Y, {}, "X is constant in column 'intercept'"),
        (X.shift(freq="B"), Y, {}, "indexes of y and X disagree"),
        (None, np.zeros((1, 10_001)), {}, "limit is 10,000"),
        (np.zeros((130, 101)), Y, {}, "limit is 100"),
        (None, Y, {"correlation_half_life": 5}, "correlation_half_life"),
        (None, Y, {"refit_interval": 0}, "refit_interval"),
        (None, Y, {"n_threads": 0}, "n_threads"),
    ],
)
def test_fit_dynamic_rejects_invalid_input(factors, y, options, message):
    with pytest.raises(ValueError, match=message):
        pr.fit_dynamic(factors, y, **options)


@pytest.mark.parametrize(
    ("factors", "y", "message"),
    [
        (X.iloc[119:], Y.iloc[119:], "2015-06-19, is not after the last date"),
        (X.iloc[[121, 120]], Y.iloc[[121, 120]], "not sorted"),
        (X.iloc[120:], Y.iloc[120:, 1:], "y lacks column 'asset0'"),
        (X.iloc[120:], Y.iloc[120:].assign(new=0.01), "columns 'new', which the fit did not have"),
        (X.iloc[120:], Y.to_numpy()[120:, 1:], "y has 5 columns, but the fit has 6"),
        (X.iloc[120:, :1], Y.iloc[120:], "X lacks column 'factor1'"),
        (X.iloc[121:], Y.iloc[120:], "X has 9 rows"),
        (None, Y.iloc[120:], "X is None, but the fit has 2 factors"),
        (X.iloc[120:121], PRICES.iloc[120:121], "looks like prices"),
        (X.iloc[120:], 1e4 * Y.iloc[120:], "other units"),
        (100 * X.iloc[120:], Y.iloc[120:], "of X .*other units"),
        (X.iloc[120:121] + 100, Y.iloc[120:121], "Row 0 of X .*looks like prices"),
        (X.iloc[120:], Y.iloc[120:].assign(asset2=PRICES["asset2"]), "column 'asset2'.*of y .*prices"),
    ],
)
def test_update_rejects_invalid_rows_and_leaves_fit_usable(fit, factors, y, message):
    with pytest.raises(ValueError, match=message):
        fit.update(factors, y)
    assert fit.update(X.iloc[120:], Y.iloc[120:]).n_obs == 130


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"date": Y.index[119]}, "not after the last date"),
        ({"date": "next week"}, "date must be a date"),
        ({"date": pd.NaT}, "date"),
        ({"date": Y.index[120:]}, "one date"),
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 10**6}, "limit is 10,000"),
        ({"horizon": 2, "X": X.iloc[:1]}, "X must be None"),
        ({"include_factors": True, "X": X.iloc[:1]}, "X must be None"),
        ({"X": [np.nan, 0]}, "X contains NaN"),
    ],
)
def test_predict_dist_rejects_invalid_options(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit.predict_dist(**options)


def test_horizon_of_percentages_requires_compound_false():
    fit = pr.fit_dynamic(None, 100 * Y["asset0"])
    with pytest.raises(ValueError, match="compound=False"):
        fit.predict_dist(None, horizon=2)
    assert fit.predict_dist(None, horizon=2, compound=False).std() > fit.predict_dist(None).std()


def test_fit_dynamic_accepts_interest_rate_among_returns():
    rate = pr.fit_dynamic(None, Y.assign(rate=PRICES["asset0"] * 2e-6)).predict_dist(None)[0].marginal("rate")
    assert rate.interval(0.98) == pytest.approx([PRICES["asset0"].iloc[-1] * 2e-6] * 2, rel=0.15)


def test_update_of_one_output_reads_a_number_as_one_row():
    model = pr.DynamicRegressor().fit(None, Y["asset0"])
    expected = model.result_.update(None, [0.01]).predict_dist(None).std()
    assert model.result_.update(None, 0.01).predict_dist(None).std() == expected
    assert model.partial_fit(None, 0.01).predict_dist(None).std() == expected


def test_update_reads_every_form_of_one_row(fit):
    factors, row, date = X.iloc[120], Y.iloc[120], Y.index[120]
    fits = [
        fit.update(X.iloc[120:121], Y.iloc[120:121, ::-1]),
        fit.update(factors, row),
        fit.update(factors.to_numpy(), row.to_numpy(), dates=date),
        fit.update([factors.tolist()], [row.tolist()], dates=["2015-06-22"]),
        fit.update(pl.from_pandas(X.iloc[120:121]), pl.from_pandas(Y.iloc[120:121]), dates=pl.Series([date.date()])),
    ]
    for updated in fits:
        assert updated.last_date == date
        assert_array_equal(updated.predict_dist(None).cov(), fits[0].predict_dist(None).cov())


@pytest.mark.parametrize(
    "date",
    [
        "2015-06-24",
        datetime.date(2015, 6, 24),
        np.datetime64("2015-06-24"),
        pd.Timestamp("2015-06-24", tz="Asia/Tokyo"),
        pd.Period("2015-06-24"),
        20150624,
    ],
)
def test_predict_dist_reads_every_form_of_date(fit, date):
    assert_array_equal(fit.predict_dist(date=date).cov(), fit.predict_dist(date=pd.Timestamp("2015-06-24")).cov())


@pytest.mark.parametrize(
    "index",
    [Y.index.strftime("%Y-%m-%d"), Y.index.to_period("D"), Y.index.tz_localize("Asia/Tokyo"), pd.Index(Y.index.date)],
)
def test_fit_dynamic_reads_every_form_of_index(index):
    assert pr.fit_dynamic(None, Y.set_axis(index)).last_date == Y.index[-1]


def test_fit_rolling_rejects_min_history():
    with pytest.raises(ValueError, match="min_history=20 is for static fits"):
        pr.fit_rolling(pr.fit_dynamic, None, Y, window=100, min_history=20)
