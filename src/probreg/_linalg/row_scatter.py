"""A scatter matrix that differs between rows."""

import functools
from dataclasses import dataclass

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._linalg.roots import compute_semidefinite_root, compute_triangular_root
from probreg._linalg.scatter import Scatter
from probreg._validation import check_element_count

# The maximum size of a stack of matrices: 3.2 GB.
MAX_STACK_ELEMENTS = 400_000_000
# The relative rounding error of an output's residual scale, in a Cholesky factor and in a rotated root.
_CHOLESKY_ROUNDING, _ROOT_ROUNDING = 2e-7, 1e-14


def check_stack_size(count: int, size: int, hint: str) -> None:
    """Raise before allocation if `count` square matrices of order `size` would exceed the size limit."""
    check_element_count(count * size * size, MAX_STACK_ELEMENTS, f"{count:,} matrices of {size:,} x {size:,}", hint)


def _get_diagonals(stack: np.ndarray) -> np.ndarray:
    return np.diagonal(stack, axis1=-2, axis2=-1)


@dataclass(frozen=True, eq=False, repr=False)
class RowScatter(Scatter):
    """A stack of Cholesky factors. Row i has `lower[index[i]]`, or `lower[i]` when there is no index.

    Every result has a first axis for the rows.
    """

    lower: np.ndarray
    index: np.ndarray | None = None

    @classmethod
    def from_matrices(cls, matrices: np.ndarray, index: np.ndarray | None = None) -> RowScatter:
        """Factorize a stack of positive semidefinite matrices."""
        try:
            lower = np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            lower = compute_semidefinite_root(matrices)
        matrix_index, output = np.nonzero(
            np.square(_get_diagonals(lower)) <= _CHOLESKY_ROUNDING**2 * _get_diagonals(matrices)
        )
        lower[matrix_index, output, output] = 0
        return cls(lower, index)

    @property
    def _row_index(self) -> np.ndarray | slice:
        return slice(None) if self.index is None else self.index

    @property
    def size(self) -> int:
        return self.lower.shape[-1]

    @functools.cached_property
    def dependent(self) -> np.ndarray:
        # Nothing is squared, since an outlier's scales may be huge or tiny.
        is_dependent = np.abs(_get_diagonals(self.lower)) <= _ROOT_ROUNDING * np.abs(self.lower).max(axis=-1)
        return np.flatnonzero(is_dependent[self._row_index].any(axis=0))

    @functools.cached_property
    def log_det(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return 2 * np.log(np.abs(_get_diagonals(self.lower))).sum(axis=1)[self._row_index]

    def to_dense(self) -> np.ndarray:
        if self.index is not None:
            check_stack_size(len(self.index), self.size, "Select fewer rows first.")
        return (self.lower @ self.lower.mT)[self._row_index]

    def diagonal(self) -> np.ndarray:
        return np.einsum("rij,rij->ri", self.lower, self.lower)[self._row_index]

    def scale_by(self, factor: float) -> RowScatter:
        return RowScatter(self.lower * np.sqrt(factor), self.index)

    def marginal(self, columns: np.ndarray) -> RowScatter:
        return RowScatter(compute_triangular_root(self.lower[:, columns]), self.index)

    def condition(self, columns: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, RowScatter]:
        given_count, lower = (
            len(columns),
            self.marginal(np.concatenate([columns, self.get_other_columns(columns)])).lower,
        )
        whitened = RowScatter(lower[:, :given_count, :given_count], self.index)._whiten_rows(residuals)
        shift = np.zeros((len(residuals), self.size - given_count))
        for column in range(given_count):
            shift += lower[self._row_index, given_count:, column] * whitened[:, column, None]
        return shift, RowScatter(lower[:, given_count:, given_count:].copy(), self.index)

    def project(self, weights: np.ndarray) -> np.ndarray:
        root = (weights @ self.lower)[self._row_index] if weights.ndim == 2 else weights @ self.lower[self._row_index]
        return root @ root.mT

    def apply_root(
        self,
        thread_team: ThreadTeam,
        noise: np.ndarray,
        factor_noise: np.ndarray,
        loc: np.ndarray,
        radius: np.ndarray | None,
    ) -> None:
        draws = noise.reshape(-1, len(self.lower if self.index is None else self.index), self.size)
        for output in reversed(range(self.size)):
            row = self.lower[self._row_index, output, : output + 1]
            draws[..., output] = np.einsum("nrj,rj->nr", draws[..., : output + 1], row)
        if radius is not None:
            noise *= radius[:, None]
        noise.reshape(-1, *loc.shape)[...] += loc

    def _whiten_rows(self, residuals: np.ndarray) -> np.ndarray:
        whitened = np.empty(residuals.shape)
        for output in range(self.size):
            row = self.lower[self._row_index, output, : output + 1]
            explained = np.einsum("rj,rj->r", row[:, :-1], whitened[:, :output])
            whitened[:, output] = (residuals[:, output] - explained) / row[:, -1]
        return whitened

    def _compute_squared_distances(self, thread_team: ThreadTeam, y: np.ndarray, loc: np.ndarray | None) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            whitened = self._whiten_rows(y if loc is None else y - loc)
            return np.einsum("rj,rj->r", whitened, whitened)

    def _compute_incomplete_distances(
        self, thread_team: ThreadTeam, residuals: np.ndarray, missing: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # A missing output becomes an independent standard normal at 0, which adds nothing to either result.
        observed_root = self.lower[rows if self.index is None else self.index[rows]] * ~missing[:, :, None]
        padded_scatter = RowScatter(
            compute_triangular_root(np.concatenate([observed_root, np.eye(self.size) * missing[:, None]], axis=2))
        )
        return padded_scatter._compute_squared_distances(thread_team, residuals, None), padded_scatter.log_det
