"""The driver of every batch: independent fits for each group of rows, for each column of y, or for both."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from probreg import errors
from probreg._core.runtime.weight_histogram import build_histograms
from probreg._data.grouping import group_rows
from probreg._results.batch import BatchResult, FitDiagnostic
from probreg._typing import BoolArray, FloatArray, IndexArray, LabelsLike


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchLayout:
    """Group `i` has the rows `bounds[i]` to `bounds[i + 1]`, once the rows are taken in `order`."""

    labels: NDArray[Any] | None
    order: IndexArray | None  # None if the rows are in order already
    bounds: IndexArray
    column_count: int | None  # None unless each column of y has a fit of its own

    @classmethod
    def from_groups(cls, groups: LabelsLike | None, row_count: int, column_count: int | None) -> Self:
        if groups is None:
            return cls(labels=None, order=None, bounds=np.array([0, row_count], np.intp), column_count=column_count)
        labels, order, bounds = group_rows(groups, row_count)
        return cls(labels=labels, order=order, bounds=bounds, column_count=column_count)

    @property
    def group_count(self) -> int:
        return len(self.bounds) - 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes of the result's arrays."""
        return (self.group_count,) * (self.labels is not None) + ((self.column_count,) if self.column_count else ())

    @property
    def fit_count(self) -> int:
        return math.prod(self.shape)

    def arrange_rows(self, values: FloatArray) -> FloatArray:
        """Return the rows group by group. They are copied only if they must move."""
        return values if self.order is None else values.take(self.order, axis=0)

    def locate_fit(self, fit_index: int) -> tuple[slice, int | None]:
        """Return the span of a fit's arranged rows, and its column of y if it has one of its own."""
        group, column = divmod(fit_index, self.column_count or 1)
        return slice(*self.bounds[group : group + 2]), column if self.column_count else None

    def sum_by_fit(self, values: FloatArray | BoolArray) -> FloatArray:
        """Return each fit's sum of arranged values, which have one column, or one for each column of y."""
        sums = np.add.reduceat(values, self.bounds[:-1], dtype=float)
        return np.broadcast_to(sums, (self.group_count, self.column_count or 1)).flatten()

    def count_observations(
        self, weights: FloatArray | None, weight_type: str, weight_sums: FloatArray
    ) -> dict[str, FloatArray]:
        """Return each fit's `n_obs`, and the statistics of relative weights. `weights` is as in `sum_by_fit`."""
        if weights is None or weight_type == "frequency":
            return {"n_obs": weight_sums.copy()}
        if weight_type == "precision":
            return {"n_obs": self.sum_by_fit(weights > 0)}
        histograms = build_histograms(weights, self.bounds)
        histograms = histograms.reshape(self.group_count * weights.shape[1], 2, -1)
        if (repeat_count := (self.column_count or 1) // weights.shape[1]) > 1:
            histograms = np.repeat(histograms, repeat_count, axis=0)
        scaled, counts = histograms[:, 0] / histograms[:, 0, :1], histograms[:, 1]
        n_obs = np.vecdot(counts, scaled) ** 2 / np.vecdot(counts * scaled, scaled)
        return {"n_obs": n_obs, "row_count": np.rint(counts.sum(axis=1)), "weight_histogram": histograms}


class BatchSolution(NamedTuple):
    """Fields of the result, each with a first axis over the fits, and the fits that may warn or fail."""

    arrays: dict[str, NDArray[Any]]
    needs_diagnosis: BoolArray


class BatchSolver[Result: BatchResult](Protocol):
    """What a model supplies to `run_batch`."""

    def solve_fits(self) -> BatchSolution: ...

    def diagnose_fit(self, fit_index: int) -> list[errors.FitWarning]:
        """Return the warnings that the fit would emit on its own, or raise its ValueError."""

    def build_result(self, **fields: Any) -> Result:
        """Return the result, given its arrays in their final shape, and `groups`, `separate` and `notes`."""


def run_batch[Result: BatchResult](layout: BatchLayout, solver: BatchSolver[Result]) -> Result:
    """Return all the fits, with NaN for those that failed, and emit one warning for each category of diagnostic."""
    # Until it is overwritten below, the output of a failed fit is arbitrary.
    with np.errstate(all="ignore"):
        arrays, needs_diagnosis = solver.solve_fits()
    diagnostics: list[FitDiagnostic] = []
    failed_indices = []
    for index in np.flatnonzero(needs_diagnosis).tolist():
        try:
            diagnostics += [_create_diagnostic(index, warning) for warning in solver.diagnose_fit(index)]
        except ValueError as error:
            names_row = layout.labels is not None and " row" in str(error)
            diagnostics.append(_create_diagnostic(index, error, " Rows are counted within the group." * names_row))
            failed_indices.append(index)
    fields = {}
    for name, array in arrays.items():
        if failed_indices and array.dtype.kind in "fb":
            array[failed_indices] = np.nan if array.dtype.kind == "f" else False
        fields[name] = np.ascontiguousarray(array).reshape(layout.shape + array.shape[1:])
    is_separate = layout.column_count is not None
    result = solver.build_result(groups=layout.labels, separate=is_separate, notes=tuple(diagnostics), **fields)
    result.report()
    return result


def _create_diagnostic(fit_index: int, exception: Exception, suffix: str = "") -> FitDiagnostic:
    category = type(exception)
    return fit_index, category.__name__ if category in vars(errors).values() else "ValueError", f"{exception}{suffix}"
