"""The dates of the rows, and the features that let a jump recur a quarter or a year later, as earnings news does."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from probreg._core.volatility.filters import sum_lagged_rows
from probreg._typing import FloatArray, IndexArray
from probreg.timeseries.volatility.magnitudes import Features

type Dates = NDArray[np.datetime64]

# In calendar days: 91 is 13 weeks, and 364 is 52 weeks.
_LAG_GROUPS = {
    "year": (364,),
    "year_next_day": (363, 365),
    "year_next_week": (357, 371),
    "year_nearby": (361, 362, 366, 367, 727, 729, 181, 183, 272, 274),
    "quarter": (91,),
    "quarter_nearby": (90, 92, 84, 98),
    "earlier_quarters": (182, 273),
    "earlier_years": (728, 735, 1092, 1099),
    "distant_quarters": (455, 546, 637, 819, 910, 1001),
}
_GROUP_WEIGHTS = np.array([1, 0.4, 0.4, 0, 0.7, 0.2, 0.4, 0.4, 0], np.float32)
_LAGS = np.concatenate(list(_LAG_GROUPS.values()), dtype=np.intp)
_GROUP_ENDS = np.cumsum([len(lags) for lags in _LAG_GROUPS.values()], dtype=np.intp)
_DAY_COUNT, _MAX_JUMP = int(_LAGS.max()), 255
CALENDAR_FEATURE_NAMES = (*_LAG_GROUPS, "year_and_quarter", "recurrence")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Calendar:
    """Each output's jumps on the days up to that of the last row. Only daily and weekly rows have a calendar."""

    last_day: int  # since 1970
    spacing: int  # the median number of days between rows
    weekmask: tuple[bool, ...]  # the days of the week that have rows, from Monday
    jumps: NDArray[np.uint8]  # days x outputs

    @classmethod
    def from_dates(cls, dates: Dates, output_count: int) -> Self | None:
        days = convert_to_days(dates)
        if not 1 <= (spacing := int(np.median(np.diff(days)))) <= 7:
            return None
        weekmask = tuple((np.bincount((days + 3) % 7, minlength=7) > len(days) / 50).tolist())
        jumps = np.zeros((_DAY_COUNT, output_count), np.uint8)
        return cls(last_day=int(days[0]) - 1, spacing=spacing, weekmask=weekmask, jumps=jumps)

    def find_next_days(self, count: int, first_day: int | None = None) -> IndexArray:
        """Return the expected days of `count` rows, which start at `first_day` or follow the last row."""
        if first_day is not None:
            return np.append(first_day, dataclasses.replace(self, last_day=first_day).find_next_days(count - 1))
        if self.spacing > 1:
            return self.last_day + self.spacing * np.arange(1, count + 1)
        days = np.busday_offset(np.datetime64(self.last_day + 1, "D"), np.arange(count), "forward", self.weekmask)
        return days.astype(np.intp)

    def compute_features(self, days: IndexArray) -> Features:
        """Return rows x features x outputs for these days."""
        sums = sum_lagged_rows(self.jumps, days - self.last_day + (len(self.jumps) - 1), _LAGS, _GROUP_ENDS)
        features = np.empty((len(days), len(CALENDAR_FEATURE_NAMES), sums.shape[2]), np.float32)
        groups = np.multiply(sums, np.float32(1 / _MAX_JUMP), out=features[:, :-2])
        features[:, -1] = np.sqrt(_GROUP_WEIGHTS @ groups)
        groups += 0.02
        np.sqrt(groups, out=groups)
        features[:, -2] = groups[:, 0] * groups[:, 4]
        return features

    def advance_days(self, days: IndexArray, jumps: NDArray[np.uint8]) -> tuple[Self, CalendarWindow]:
        """Return the calendar after rows with these encoded jumps, and the source of those rows' features."""
        # A gap that is longer than every lag is shortened, which changes no feature.
        offsets = np.cumsum(np.diff(days, prepend=self.last_day).clip(0, _DAY_COUNT + 1))
        history = np.concatenate([self.jumps[-_DAY_COUNT:], np.zeros((offsets[-1], jumps.shape[1]), np.uint8)])
        history[_DAY_COUNT - 1 + offsets] = jumps
        window = CalendarWindow(dataclasses.replace(self, last_day=int(offsets[-1]), jumps=history), offsets)
        return dataclasses.replace(self, last_day=int(days[-1]), jumps=history[-_DAY_COUNT:]), window


class CalendarWindow(NamedTuple):
    """Some rows' days, and a calendar that holds all the earlier days that their features read."""

    calendar: Calendar
    days: IndexArray

    def compute_features(self, rows: slice) -> Features:
        return self.calendar.compute_features(self.days[rows])


def encode_jumps(jumps: FloatArray) -> NDArray[np.uint8]:
    """Return values from 0 to 1 as the calendar stores them. NaN is no jump."""
    return np.rint(_MAX_JUMP * np.fmax(jumps, 0)).astype(np.uint8)


def convert_to_days(dates: Dates) -> IndexArray:
    return dates.astype("datetime64[D]").astype(np.intp)
