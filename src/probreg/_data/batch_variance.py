"""The sampling variance of a linear predictor at each row, for a batch of independent fits."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from probreg._data.design import Design
from probreg._data.predictor_variance import compute_predictor_variance
from probreg._linalg.information import Information
from probreg._runtime.tasks import list_row_blocks
from probreg._runtime.threads import create_thread_team
from probreg._typing import BoolArray, FloatArray, IndexArray

_GATHERED_ELEMENTS = 1 << 17
# Gathering this many elements takes about as long as one call of `compute_predictor_variance`.
_ELEMENTS_PER_CALL = 50_000


@dataclass(frozen=True, eq=False, repr=False)
class InformationBatch:
    """The fields of each fit's `Information`, with the leading axes (groups, columns). A failed fit holds NaN."""

    lower: FloatArray
    scale: FloatArray
    aliased: BoolArray
    centre: FloatArray
    fit_intercept: bool

    @functools.cached_property
    def whitening_matrices(self) -> FloatArray:
        """Each fit's `Information.whitening_matrix`."""
        with create_thread_team(1, self.lower.size * self.lower.shape[-1]):
            matrices = np.tril(np.linalg.inv(self.lower)) * self.scale[..., None, :]
        matrices[self.aliased] = 0
        return matrices

    @functools.cached_property
    def _distinct_column_count(self) -> int:
        """Columns that were fitted on the same rows and weights share their information."""
        parts = self.lower, self.scale, self.aliased, self.centre
        return 1 if all((block == block[:, :1]).all() for block in parts) else self.lower.shape[1]

    def compute_variance(
        self, design: Design, group_indices: IndexArray | None, n_threads: int | None = None
    ) -> FloatArray:
        """Return the unscaled variance of each row's predictor: rows x columns, or rows x 1 if all are equal."""
        variance = np.empty((len(design), self._distinct_column_count))
        batches: Iterable[tuple[int, slice | IndexArray]] = [(0, slice(None))]
        group_count = 1 if group_indices is None else min(len(self.lower), len(design))
        if len(design) * self.lower.shape[-1] ** 2 <= _ELEMENTS_PER_CALL * group_count:
            return self._gather_variance(design, np.zeros(len(design), int) if group_indices is None else group_indices)
        if group_indices is not None:
            batches = split_rows_by_group(group_indices)
        for group, rows in batches:
            block = design[rows]
            for column in range(variance.shape[1]):
                lower, scale, aliased, centre = (
                    stack[group, column] for stack in (self.lower, self.scale, self.aliased, self.centre)
                )
                information = Information(lower, scale, aliased, centre, self.fit_intercept)
                variance[rows, column] = compute_predictor_variance(information, block, n_threads)
        return variance

    def _gather_variance(self, design: Design, group_indices: IndexArray) -> FloatArray:
        """Compute the same for many small fits, where a call for each would take most of the time."""
        column_count, order = self._distinct_column_count, self.lower.shape[-1]
        variance, step = np.empty((len(design), column_count)), _GATHERED_ELEMENTS // (column_count * order**2 + 1) + 1
        for rows in list_row_blocks(len(design), step):
            groups = group_indices[rows]
            centered = np.ones((len(groups), column_count, order))
            centered[..., self.fit_intercept :] = design[rows].to_dense()[:, None] - self.centre[groups, :column_count]
            whitened = np.einsum("rcij,rcj->rci", self.whitening_matrices[groups, :column_count], centered)
            variance[rows] = np.einsum("rci,rci->rc", whitened, whitened)
        return variance


def split_rows_by_group(group_indices: IndexArray) -> Iterable[tuple[int, IndexArray]]:
    """Return each group that occurs, with the indices of its rows."""
    order = np.argsort(group_indices, kind="stable")
    groups, starts = np.unique(group_indices[order], return_index=True)
    return zip(groups.tolist(), np.split(order, starts[1:]), strict=False)
