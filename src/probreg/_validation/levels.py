"""Name levels, and match them across the types in which readers deliver the same value."""

import collections
import dataclasses
import datetime
import functools
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from probreg._validation.columns import CodedColumn, Column, as_coded, list_present_codes, replace_levels
from probreg._validation.messages import list_items

_INTEGER = re.compile(r"[+-]?\d{1,100}(?:\.0*)?")
_FLOAT = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_ISO_TIME = re.compile(r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d.*)?")
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[-/. ]\w+[-/. ]\d{4}\b")
_DIGIT = re.compile(r"\d")
_ZERO_PADDED = re.compile(r"0\d")
_BOOLEANS = {"true": True, "false": False}
_BUILTIN_TYPES = (str, int, float, bool)


class _Time(NamedTuple):
    local: datetime.datetime  # the wall-clock time, without a time zone
    utc: datetime.datetime | None  # the same instant in UTC, if the time zone is known


def _as_time(level: object) -> _Time | None:
    if isinstance(level, str) and _ISO_TIME.fullmatch(level):
        try:
            level = datetime.datetime.fromisoformat(level.replace("/", "-"))
        except ValueError:
            return None
    if isinstance(level, np.datetime64):
        level = level.astype("datetime64[us]").item()
    if isinstance(level, datetime.datetime):
        local, offset = datetime.datetime.combine(level.date(), level.time()), level.utcoffset()
        return _Time(local, None if offset is None else local - offset)
    return _Time(datetime.datetime.combine(level, datetime.time()), None) if isinstance(level, datetime.date) else None


def as_plain_level(level: Any) -> str | int | float | bool:
    """Return a built-in value that can be saved and compared across libraries. Times and intervals become text."""
    if type(level) in _BUILTIN_TYPES:
        return level
    if time := _as_time(level):
        return str(level) if time.utc else _format_local_time(time)
    if isinstance(level, np.timedelta64):
        return str(level.astype("timedelta64[us]").item())
    if isinstance(level, datetime.timedelta):
        return datetime.timedelta.__str__(level)  # pandas has another format
    if isinstance(level, np.generic):
        return as_plain_level(level.item())
    if isinstance(level, tuple):
        return str(tuple(map(as_plain_level, level)))
    if hasattr(level, "is_finite") and level.is_finite():  # a decimal, which stays text if a float would round it
        if level == level.to_integral_value():
            return int(level)
        return float(level) if type(level)(repr(float(level))) == level else str(level)
    return str(level)


def _format_local_time(time: _Time) -> str:
    return str(np.datetime_as_string(np.datetime64(time.local), unit="auto"))


def as_plain_levels(coded: CodedColumn) -> CodedColumn:
    """Return the column with levels of built-in types. A time in a time zone is named by its local time."""
    types = set(map(type, coded.levels))
    if types <= {str} or types <= {int, float, bool}:
        return coded
    levels = [as_plain_level(level) for level in coded.levels]
    if any(isinstance(level, str) for level in levels):
        levels = [str(level) for level in levels]  # so 1 and "1" in one column are one level
    times = {code: time for code, level in enumerate(coded.levels) if (time := _as_time(level)) and time.utc}
    counts = collections.Counter(time.local for time in times.values())
    zoned_times = {}
    for code, time in times.items():
        # The hour that repeats when daylight saving time ends keeps its offset.
        name = _format_local_time(time) if counts[time.local] == 1 else str(levels[code])
        zoned_times[name], levels[code] = str(levels[code]), name
    return dataclasses.replace(replace_levels(coded, levels), zoned_times=zoned_times or None)


def drop_equivalent_text(levels: list[Any]) -> list[Any]:
    """Return the levels without those that equal another one in a different Unicode normal form."""
    present = set(levels)
    return [
        level
        for level in levels
        if not isinstance(level, str)
        or unicodedata.is_normalized("NFC", level)
        or unicodedata.normalize("NFC", level) not in present
    ]


def _get_value_key(level: Any) -> Hashable:
    """Return a key that 1, 1.0 and "1" share, as do True and "true", and "a" and " a"."""
    if isinstance(level, tuple):
        return tuple(time.local if (time := _as_time(part)) else _get_value_key(part) for part in level)
    level = as_plain_level(level)
    if isinstance(level, str):
        text = unicodedata.normalize("NFC", level).strip()
        if _INTEGER.fullmatch(text):
            return int(text.partition(".")[0])
        return float(text) if _FLOAT.fullmatch(text) else _BOOLEANS.get(text.lower(), text)
    if isinstance(level, float) and abs(level) < 2**23 and float(np.float32(level)) == level:
        return float(str(np.float32(level)))  # 0.1 that was stored as float32
    return level


def _are_distinct_codes(first: object, second: object, key: Hashable) -> bool:
    """As text, "01" is not "1", and "1.10" is not "1.1". Only a reader that parsed one of them loses the zeros."""
    if not (isinstance(first, str) and isinstance(second, str)):
        return False
    if isinstance(key, str) or first.strip() == second.strip():
        return False
    return isinstance(key, float) or any(_ZERO_PADDED.match(text) for text in (first, second))


class LevelIndex:
    """Finds the levels of new rows among those of a fit, whichever type they arrive in.

    With `naive_is_utc`, known times without an offset are in UTC, as format-1 files store times that had a time zone.
    """

    def __init__(self, levels: Sequence[Any], *, naive_is_utc: bool = False) -> None:
        self._levels, self._naive_is_utc = levels, naive_is_utc
        self._exact = {level: code for code, level in enumerate(levels)}

    def find_codes(self, levels: Iterable[Any], label: str) -> list[int]:
        """Return each level's index among the known ones, or -1. A level that matches several raises."""
        exact = self._exact
        return [exact[level] if level in exact else self._find_equivalent(level, label) for level in levels]

    def find_exact_codes(self, values: Iterable[Any]) -> list[int] | None:
        """Return each value's index, or None unless all are known levels of a built-in type."""
        exact = self._exact
        codes = [exact.get(value, -1) if type(value) in _BUILTIN_TYPES else -1 for value in values]
        return None if -1 in codes else codes

    def find_row_codes(self, column: Column, label: str) -> np.ndarray:
        """Return each row's index among the known levels, or -1. A missing value matches only the level None."""
        coded = as_coded(column)
        present = list_present_codes(coded)
        code_map = np.full(len(coded.levels) + 1, self._exact.get(None, -1), np.intp)
        code_map[present] = self.find_codes([coded.levels[code] for code in present], label)
        return code_map[coded.codes]

    def _find_equivalent(self, level: Any, label: str) -> int:
        time = _as_time(level)
        # A period, an interval, a long decimal or a tuple may have been stored as its text.
        is_object = not (time or isinstance(level, (*_BUILTIN_TYPES, np.generic)))
        if is_object and (text := str(as_plain_level(level))) in self._exact:
            return self._exact[text]
        if time:
            codes = self._find_times(time)
        else:
            key = _get_value_key(level)
            codes = self._codes_by_key.get(key, [])
            codes = [code for code in codes if not _are_distinct_codes(level, self._levels[code], key)]
        if len(codes) > 1:
            hint = "Give it the time zone that the fit had" if time else "Read the column as text"
            raise ValueError(
                f"{label} holds {as_plain_level(level)!r}, which is ambiguous: the fit saw "
                f"{list_items(repr(as_plain_level(self._levels[code])) for code in codes)}. {hint}."
            )
        if not codes and self._may_be_other_date_format(level, time):
            raise ValueError(
                f"{label} holds {as_plain_level(level)!r}, but the fit saw dates such as "
                f"{as_plain_level(self._levels[0])!r}, and the two formats cannot be compared. Parse both columns as "
                "dates, for example with pandas.to_datetime(format=...)."
            )
        return codes[0] if codes else -1

    def _may_be_other_date_format(self, level: object, time: _Time | None) -> bool:
        """01/02/2021 or a day number may be a known date, so it must not be treated as a new level."""
        if time:
            return all(_DAY_OR_MONTH_FIRST.match(str(known)) for known in self._levels) and len(self._levels) > 0
        return len(self._times) == len(self._levels) > 0 and _DIGIT.search(str(level)) is not None

    @functools.cached_property
    def _codes_by_key(self) -> dict[Hashable, list[int]]:
        """The codes for each value key, for each ("local", time), and for each ("utc", time)."""
        codes: dict[Hashable, list[int]] = collections.defaultdict(list)
        for code, level in enumerate(self._levels):
            if time := _as_time(level):
                codes["local", time.local].append(code)
                codes["utc", time.utc or time.local].append(code)
            else:
                codes[_get_value_key(level)].append(code)
        return dict(codes)

    @functools.cached_property
    def _times(self) -> list[_Time]:
        return [time for level in self._levels if (time := _as_time(level))]

    @functools.cached_property
    def _has_time_zone(self) -> bool:
        return any(time.utc for time in self._times)

    @functools.cached_property
    def _has_only_dates(self) -> bool:
        return all(time.local.time() == datetime.time() for time in self._times)

    def _find_times(self, time: _Time) -> list[int]:
        """Two zoned times match as instants, or as calendar dates. A naive time may be local or in UTC."""
        same_local = self._codes_by_key.get(("local", time.local), [])
        same_instant = self._codes_by_key.get(("utc", time.utc or time.local), [])
        if time.utc and (self._has_time_zone or self._naive_is_utc):
            return same_instant or (same_local if self._has_only_dates else [])
        return sorted({*same_local, *same_instant})


def is_number(level: object) -> bool:
    return isinstance(level, Number) and not isinstance(level, (bool, np.timedelta64))
