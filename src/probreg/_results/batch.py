"""A batch of independent fits: one for each column of y, for each group of rows, or for both."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from probreg import errors
from probreg._data.grouping import GroupIndex, read_groups
from probreg._typing import IndexArray, LabelsLike
from probreg._validation import as_label_array, check_element_count, list_items, require_finite

# The limit on the stacked results of one call: 8 GB.
MAX_RESULT_ELEMENTS = 1_000_000_000
_MAX_GATHERED_ELEMENTS = 1 << 20

# A fit's flat index, the name of an error or warning class in `probreg.errors` (or "ValueError"), and its message.
FitDiagnostic = tuple[int, str, str]


def check_result_size(fit_count: int, values_per_fit: int) -> None:
    """Raise, before they are allocated, if the results exceed the size limit."""
    hint = "Fit fewer groups, columns or penalties in each call."
    check_element_count(fit_count * values_per_fit, MAX_RESULT_ELEMENTS, f"The results of {fit_count:,} fits", hint)


def _get_diagnostic_category(name: str) -> Any:
    return getattr(errors, name, ValueError)


@dataclass(frozen=True, eq=False, repr=False)
class BatchResult(ABC):
    """Independent fits. Each array has a first axis over the groups, if any, and then one over separate columns.

    `fits[label]` is one group's result, and without groups `fits[j]` or `fits[name]` is one column's. A fit that failed
    holds NaN, and indexing it raises its error.

    Attributes
    ----------
    groups : ndarray or None
        The sorted labels.
    separate : bool
        Whether each column of `y` has a fit of its own.
    coef, intercept, logliks, n_iter, converged : ndarray
    notes : tuple
        For each error or warning, the fit's flat position, the class's name and the message.
    feature_names, output_names : tuple of str, or None
    groups_are_utc : bool
        Whether labels that are times are in UTC. Format-1 files store times that had a time zone in that way.
    """

    groups: np.ndarray | None
    separate: bool
    coef: np.ndarray
    intercept: np.ndarray
    logliks: np.ndarray
    n_iter: np.ndarray
    converged: np.ndarray
    notes: tuple[FitDiagnostic, ...]
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    groups_are_utc: bool = field(default=False, kw_only=True)

    # The fields with an entry for each fit. A subclass adds its own, which may be None.
    _stacked: ClassVar[tuple[str, ...]] = ("coef", "intercept", "logliks", "n_iter", "converged")

    @abstractmethod
    def _single(self, index: int, output_names: tuple[str, ...] | None) -> Any:
        """Return the single-fit result of a fit that did not fail. There is only one axis of fits."""

    @property
    def loglik(self) -> float:
        """The sum of all fits' log-likelihoods."""
        return float(self.logliks.sum())

    @functools.cached_property
    def status(self) -> np.ndarray:
        """For each fit, "ok", or the name of its error or last warning."""
        status = np.full(self.logliks.shape, "ok", dtype="U32")
        for fit_index, name, _ in self.notes:
            status.flat[fit_index] = name
        return status

    @functools.cached_property
    def _failures(self) -> dict[int, Exception]:
        notes = ((fit_index, _get_diagnostic_category(name)(message)) for fit_index, name, message in self.notes)
        return {fit_index: exception for fit_index, exception in notes if not isinstance(exception, Warning)}

    @functools.cached_property
    def _group_index(self) -> GroupIndex:
        assert self.groups is not None
        return GroupIndex(self.groups, naive_is_utc=self.groups_are_utc)

    def keys(self) -> list[Any]:
        """Return the groups' labels or, without groups, the columns' names or positions."""
        if self.groups is not None:
            return self._group_index.list_labels()
        return list(self.output_names or range(len(self)))

    def __len__(self) -> int:
        return len(self.logliks)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def __getitem__(self, key: Any) -> Any:
        index = self._find_fit_index(key)
        if self.logliks.ndim == 2:
            return self._select_group(index)
        if index in self._failures:
            raise type(self._failures[index])(*self._failures[index].args)
        names = self.output_names
        return self._single(index, (names[index],) if names and self.separate else names)

    def _find_fit_index(self, key: Any) -> int:
        if self.groups is not None:
            if (index := self._group_index.find_indices(read_groups([key], 1))[0]) >= 0:
                return int(index)
        elif isinstance(key, str) and key in (self.output_names or ()):
            return (self.output_names or ()).index(key)
        elif isinstance(key, (int, np.integer)) and -len(self) <= key < len(self):
            return int(key) % len(self)
        raise KeyError(f"There is no fit for {key!r}. There are fits for {list_items(self.keys())}.")

    def _select_group(self, group: int) -> BatchResult:
        columns = self.logliks.shape[1]
        notes = tuple(
            (fit_index % columns, name, text) for fit_index, name, text in self.notes if fit_index // columns == group
        )
        parts = {name: getattr(self, name)[group] for name in self._stacked if getattr(self, name) is not None}
        return replace(self, groups=None, notes=notes, **parts)

    def group_positions(self, groups: LabelsLike | Hashable, rows: int) -> IndexArray | None:
        """Return the index in `groups` of each new row's group.

        Parameters
        ----------
        groups : array-like of shape (rows,), a single label, or None
            The labels of the new rows. Pass None exactly if the fits have no groups.
        rows : int
            The number of new rows.

        Returns
        -------
        ndarray of shape (rows,), or None
            None if the fits have no groups.
        """
        if self.groups is None and groups is None:
            return None
        if self.groups is None or groups is None:
            description = (
                "without groups, so pass none" if groups is not None else "by group, so pass groups= for the new rows"
            )
            raise ValueError(f"These fits were made {description}.")
        is_single = self._group_index.is_single_label(groups)
        labels = read_groups([groups], 1) if is_single else read_groups(groups, rows)
        group_indices = self._group_index.find_indices(labels)
        if group_indices.min(initial=0) < 0:
            unseen = dict.fromkeys(as_label_array(labels, "groups")[group_indices < 0])
            raise ValueError(f"There is no fit for the groups {list_items(unseen)}. Drop their rows.")
        return group_indices.repeat(rows) if is_single else group_indices

    def report(self) -> None:
        """Warn once for each category of diagnostic. Raise if every fit failed."""
        if not self.notes:
            return
        if len(self._failures) == self.logliks.size:
            raise type(self._failures[0])(f"Every fit failed. For {self._describe_fit(0)}: {self._failures[0]}")
        for name in dict.fromkeys(note[1] for note in self.notes):
            notes, category = [note for note in self.notes if note[1] == name], _get_diagnostic_category(name)
            predicate = "need care" if issubclass(category, Warning) else "failed, and hold NaN"
            listed = list_items(self._describe_fit(note[0]) for note in notes)
            summary = f"{len(notes)} of {self.logliks.size} fits {predicate}: {listed}."
            errors.emit_warning(
                f"{summary} See .status. The first: {notes[0][2]}",
                category if issubclass(category, Warning) else errors.FitWarning,
            )

    def _describe_fit(self, fit_index: int) -> str:
        index = np.unravel_index(fit_index, self.logliks.shape)
        parts = [] if self.groups is None else [f"group {self.groups[index[0]]}"]
        if self.separate:
            parts.append(f"column {self.output_names[index[-1]]!r}" if self.output_names else f"column {index[-1]}")
        return " ".join(parts)

    def __repr__(self) -> str:
        groups = "" if self.groups is None else f"groups={len(self)}, "
        columns = f"columns={self.logliks.shape[-1]}, " if self.separate else ""
        return f"{type(self).__name__}({groups}{columns}converged={self.converged.sum()}, failed={len(self._failures)})"


def predict_grouped_location(
    features: np.ndarray,
    group_indices: np.ndarray,
    coef: np.ndarray,
    level: np.ndarray,
    centre: np.ndarray | None = None,
    names: tuple[str, ...] | None = None,
) -> np.ndarray:
    """Return level + (row - centre) coef' by each row's group, rows x outputs.

    `coef` is groups x outputs x features, `level` is groups x outputs, and `centre` broadcasts against `coef`.
    """
    require_finite(features, "X", names=names)
    location, step = level[group_indices], max(_MAX_GATHERED_ELEMENTS // max(coef[0].size, 1), 1)
    for first in range(0, len(features), step):
        rows, groups = features[first : first + step, None], group_indices[first : first + step]
        location[first : first + step] += np.vecdot(rows if centre is None else rows - centre[groups], coef[groups])
    return location
