"""Split rows by their `groups` label, and find the group of new rows."""

import dataclasses
import datetime
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probreg._core.design.groups import sort_by_label
from probreg._core.design.levels import is_missing
from probreg._validation import read_labels, reject_dask_input, require_rows
from probreg._validation.columns import CodedColumn, Column, as_object_vector, replace_levels
from probreg._validation.levels import LevelIndex, as_plain_level


class Grouping(NamedTuple):
    """Group `i` is `labels[i]`, and has the rows `bounds[i]` to `bounds[i + 1]` of what `sort_rows` returns."""

    labels: np.ndarray
    order: np.ndarray | None  # None if the rows are already in order
    bounds: np.ndarray

    def sort_rows(self, values: Any) -> Any:
        """Return the rows group by group. They are copied only if they are not already in this order."""
        return values if values is None or self.order is None else values.take(self.order, axis=0)


def read_groups(groups: Any, row_count: int) -> Column:
    """Return one label for each row, or raise if a row has none."""
    reject_dask_input(groups, "groups")
    labels = read_labels(groups, "groups")
    if isinstance(labels, CodedColumn):
        if any(isinstance(level, tuple) for level in labels.levels):
            labels = replace_levels(labels, [None if _has_missing_part(level) else level for level in labels.levels])
        require_rows("groups", len(labels.codes), row_count)
        _require_labels(labels.codes < 0)
    else:
        require_rows("groups", len(labels), row_count)
        if labels.dtype.kind in "fmM":
            _require_labels(np.isnan(labels))
    return labels


def _has_missing_part(level: object) -> bool:
    return isinstance(level, tuple) and any(map(is_missing, level))


def _require_labels(is_missing_label: np.ndarray) -> None:
    if is_missing_label.any():
        raise ValueError(f"groups has no label in row {is_missing_label.argmax()}. Give it one, or drop the row.")


def group_rows(groups: Any, row_count: int) -> Grouping:
    """Return the sorted labels and their rows, which keep their order within a group."""
    labels = read_groups(groups, row_count)
    if not isinstance(labels, CodedColumn):
        return _group_vector(labels)
    distinct, ranks = _sort_levels(labels.levels)
    grouping = _group_vector(ranks[labels.codes])
    return grouping._replace(labels=distinct[grouping.labels])


def _group_vector(labels: np.ndarray) -> Grouping:
    # A subsample detects most unsorted labels at low cost.
    if all((block[1:] >= block[:-1]).all() for block in (labels[:: len(labels) // 64 + 1], labels)):
        starts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))
        return Grouping(labels[starts], None, np.append(starts, len(labels)))
    return Grouping(*sort_by_label(labels))


def _sort_levels(levels: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted labels as an array that can be saved, and each level's index in it."""
    if not all(isinstance(level, tuple) for level in levels):
        return np.unique(_as_label_vector(levels), return_inverse=True)
    tuples = [tuple(map(as_plain_level, level)) for level in levels]
    distinct = sorted(set(tuples), key=lambda parts: [(isinstance(block, str), block) for block in parts])
    ranks = {parts: rank for rank, parts in enumerate(distinct)}
    return as_object_vector(distinct), np.array([ranks[parts] for parts in tuples])


def _as_label_vector(levels: Sequence[Any]) -> np.ndarray:
    if all(isinstance(x, (datetime.date, np.datetime64)) and getattr(x, "tzinfo", None) is None for x in levels):
        return np.array([getattr(level, "asm8", level) for level in levels], "datetime64")  # asm8 keeps nanoseconds
    if all(isinstance(level, (datetime.timedelta, np.timedelta64)) for level in levels):
        return np.array([getattr(level, "asm8", level) for level in levels], "timedelta64")
    builtin_levels = [as_plain_level(level) for level in levels]
    if any(isinstance(level, str) for level in builtin_levels):
        return np.array([str(level) for level in builtin_levels])
    numbers = np.array(builtin_levels)
    return numbers if numbers.tolist() == builtin_levels else as_object_vector(builtin_levels)


@dataclasses.dataclass(frozen=True, eq=False)
class GroupIndex:
    """Finds new rows' labels among the sorted labels of a fit."""

    labels: np.ndarray
    naive_is_utc: bool = False

    def list_labels(self) -> list[Any]:
        return list(self.labels) if self.labels.dtype.kind in "mM" else self.labels.tolist()

    @functools.cached_property
    def _level_index(self) -> LevelIndex:
        return LevelIndex(self.list_labels(), naive_is_utc=self.naive_is_utc)

    def is_single_label(self, groups: Any) -> bool:
        if isinstance(groups, tuple):
            return isinstance(self.labels[0], tuple) and not any(isinstance(block, tuple) for block in groups)
        return isinstance(groups, (str, bytes)) or not hasattr(groups, "__len__") or getattr(groups, "ndim", 1) == 0

    def find_indices(self, labels: Column) -> np.ndarray:
        """Return each row's index among the fit's labels, or -1."""
        if not isinstance(labels, CodedColumn) and labels.dtype.kind == self.labels.dtype.kind:
            indices = np.minimum(np.searchsorted(self.labels, labels), len(self.labels) - 1)
            if (self.labels[indices] == labels).all():
                return indices
        return self._level_index.find_row_codes(labels, "groups")
