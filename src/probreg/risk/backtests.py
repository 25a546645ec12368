"""The results of backtests."""

import dataclasses
import datetime
import itertools
import math
import zoneinfo
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas

from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg._validation import list_items
from probreg.inference.tables import Table
from probreg.risk.coverage_tests import (
    AcerbiSzekely,
    Christoffersen,
    Kupiec,
    acerbi_szekely_test,
    christoffersen_test,
    compute_kupiec_ratio,
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Backtest:
    """Out-of-sample scores and forecasts of one portfolio at one level, with one entry for each scored row.

    Attributes
    ----------
    rows : ndarray of int
        The rows' indices in `y`, oldest first.
    log_scores : ndarray
        The log density of all outputs, given the row's `X`.
    losses : ndarray
        The portfolio's realized loss. It is NaN where no holding was observed, or there is no forecast.
    value_at_risk, expected_shortfall : ndarray
        The forecasts. They are NaN if several outputs have no joint distribution.
    level : float
        The confidence level of the forecasts, such as 0.99.
    dates : ndarray of datetime64, or None
        The rows' dates, if the data had a pandas index of dates. They are in UTC if there is a `time_zone`.
    time_zone, period : str or None
        The time zone of that index, or the frequency of its periods.
    """

    rows: IndexArray
    log_scores: FloatArray
    losses: FloatArray
    value_at_risk: FloatArray
    expected_shortfall: FloatArray
    level: float
    dates: NDArray[np.datetime64] | None = None
    time_zone: str | None = None
    period: str | None = None

    @property
    def log_score(self) -> float:
        """The mean log score of a row. Higher is better."""
        return float(self.log_scores.mean())

    @property
    def breaches(self) -> BoolArray:
        """Whether each row's loss exceeded its value at risk."""
        return self.losses > self.value_at_risk

    @property
    def n_breaches(self) -> int:
        """The number of breaches."""
        return int(self.breaches.sum())

    @property
    def n_observed(self) -> int:
        """The number of rows that have a loss."""
        return int(np.count_nonzero(~np.isnan(self.losses)))

    @property
    def kupiec(self) -> Kupiec:
        """Kupiec's test of the rate of breaches."""
        return compute_kupiec_ratio(self.n_breaches, self.n_observed, self.level)

    @property
    def christoffersen(self) -> Christoffersen:
        """Christoffersen's test of the rate and the independence of breaches."""
        return christoffersen_test(self.breaches[~np.isnan(self.losses)], self.level)

    @property
    def acerbi_szekely(self) -> AcerbiSzekely:
        """Acerbi and Szekely's test of the expected shortfall."""
        return acerbi_szekely_test(self.losses, self.value_at_risk, self.expected_shortfall, self.level)

    def _build_index(self) -> pandas.Index:
        if self.dates is None:
            return pandas.Index(self.rows, name="row")
        index = pandas.Index(self.dates, name="date")
        if self.time_zone is not None:
            return index.tz_localize("UTC").tz_convert(self.time_zone)
        return index if self.period is None else index.to_period(self.period)

    def to_pandas(self) -> pandas.DataFrame:
        """Return each row's log score, loss, forecasts and breach, indexed by date, or by `rows` without dates."""
        columns = {
            "log_score": self.log_scores,
            "loss": self.losses,
            "value_at_risk": self.value_at_risk,
            "expected_shortfall": self.expected_shortfall,
            "breach": self.breaches,
        }
        return pandas.DataFrame(columns, self._build_index())

    def __repr__(self) -> str:
        return (
            f"Backtest(rows={len(self.rows)}, log_score={self.log_score:.6g}, breaches={self.n_breaches}, "
            f"expected={self.n_observed * (1 - self.level):.1f}, kupiec_p={self.kupiec.p_value:.3g})"
        )


def encode_dates(dates: pandas.Index | None) -> dict[str, Any]:
    """Return the fields of `Backtest` that store an index of dates."""
    if dates is None:
        return {}
    if isinstance(dates, pandas.PeriodIndex):
        return {"dates": dates.to_timestamp().to_numpy(), "period": dates.freqstr}
    if dates.dtype.kind == "m" or dates.inferred_type == "timedelta":
        return {"dates": pandas.TimedeltaIndex(dates).to_numpy()}
    zone = None if not isinstance(first := dates[0], datetime.datetime) else first.tzinfo
    fields: dict[str, Any] = {
        "dates": pandas.DatetimeIndex(pandas.to_datetime(dates, utc=True)).tz_convert(None).to_numpy()
    }
    if zone is not None:
        # Other classes of time zones have no name that pandas parses.
        fields["time_zone"] = str(zone) if isinstance(zone, zoneinfo.ZoneInfo | datetime.timezone) else "UTC"
    return fields


class BacktestSummary(Table):
    """One row for each portfolio and level, as a dict of columns that every data frame library's constructor takes."""

    def to_pandas(self) -> pandas.DataFrame:
        """Return a pandas frame indexed by portfolio and level."""
        return pandas.DataFrame(self).set_index(["portfolio", "level"])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BacktestGrid:
    """The backtests of several portfolios and levels, from the same forecasts.

    `grid[portfolio, level]` is a `Backtest`. With one portfolio the level alone selects it, and with one level the
    portfolio's name alone. Iteration yields the pairs of a name and a level.

    Attributes
    ----------
    portfolios : tuple of str
        The names. A backtest without `portfolios` has the one name "portfolio".
    levels : tuple of float
        The confidence levels of the forecasts.
    backtests : tuple of Backtest
        In the order of iteration: all levels of the first portfolio, then those of the next.
    """

    portfolios: tuple[str, ...]
    levels: tuple[float, ...]
    backtests: tuple[Backtest, ...]

    @property
    def log_score(self) -> float:
        """The mean log score of a row, which depends on neither the portfolio nor the level."""
        return self.backtests[0].log_score

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return itertools.product(self.portfolios, self.levels)

    def __len__(self) -> int:
        return len(self.backtests)

    def __getitem__(self, key: tuple[str, float] | str | float) -> Backtest:
        matches = [result for pair, result in zip(self, self.backtests, strict=True) if key == pair or key in pair]
        if len(matches) != 1:
            raise KeyError(
                f"{key!r} does not identify one backtest. Use [portfolio, level], with a portfolio in "
                f"{list_items(map(repr, self.portfolios))} and a level in {list_items(map(repr, self.levels))}."
            )
        return matches[0]

    def summary(self) -> BacktestSummary:
        """Return a table of the observed and expected breaches and the tests' p-values, by portfolio and level.

        The test of the expected shortfall is NaN for a portfolio whose expected shortfall is not always positive.
        """
        rows = [
            {
                "level": result.level,
                "breaches": result.n_breaches,
                "expected": result.n_observed * (1 - result.level),
                "kupiec_p": result.kupiec.p_value,
                "christoffersen_p": result.christoffersen.p_value,
                "acerbi_szekely_p": math.nan
                if (result.expected_shortfall[~np.isnan(result.losses)] <= 0).any()
                else result.acerbi_szekely.p_value,
            }
            for result in self.backtests
        ]
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        return BacktestSummary(portfolio=[name for name, _ in self], **columns)

    def to_pandas(self) -> pandas.DataFrame:
        """Return the frames of `Backtest.to_pandas` side by side, with the column levels portfolio and level."""
        frames = [result.to_pandas() for result in self.backtests]
        return pandas.concat(frames, axis=1, keys=list(self), names=["portfolio", "level", None])

    def __repr__(self) -> str:
        return f"BacktestGrid(rows={len(self.backtests[0].rows)}, log_score={self.log_score:.6g})\n{self.summary()!r}"
