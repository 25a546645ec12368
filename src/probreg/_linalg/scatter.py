"""Scatter matrices that all rows share: full, diagonal, and low rank plus diagonal."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probreg._core.distributions.mahalanobis import apply_scatter_root, compute_squared_distances
from probreg._core.linalg.arrays import apply_affine_map, compute_gram
from probreg._core.linalg.factorization import factorize
from probreg._core.linalg.inverse import compute_lower_inverse
from probreg._core.linalg.lapack_nogil import solve_lower
from probreg._core.linalg.subsets import solve_subsets
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._linalg.roots import compute_semidefinite_root, compute_triangular_root
from probreg._runtime.threads import create_thread_team, limit_blas_threads, run_interruptible_call
from probreg._validation import Names, as_contiguous, check_matrix_order, describe_columns
from probreg.errors import SingularScatterError

# Rows with missing values are copied in blocks of this size.
_MAX_BLOCK_ELEMENTS = 1 << 20
# Reading an element from memory costs about this many floating-point operations.
_ELEMENT_READ_WORK = 20


class Distances(NamedTuple):
    """Each row's values over its observed outputs. A value that is equal for all rows may be a scalar."""

    squared: np.ndarray
    log_det: np.ndarray | float
    observed: np.ndarray | int


def group_missing_patterns(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of a mask, and which of them each row is."""
    packed = np.ascontiguousarray(np.packbits(missing, axis=1))
    _, first, index = np.unique(packed.view(f"S{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return missing[first], index


class Scatter(ABC):
    """A positive semidefinite matrix, factorized at most once. `columns` arguments are arrays of indices."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of outputs."""

    @property
    @abstractmethod
    def log_det(self) -> np.ndarray | float:
        """The log-determinant, which is -inf for a singular matrix."""

    @property
    @abstractmethod
    def dependent(self) -> np.ndarray:
        """The outputs that are constant, or that the outputs before them determine."""

    @abstractmethod
    def to_dense(self) -> np.ndarray:
        """Return the dense matrix."""

    @abstractmethod
    def diagonal(self) -> np.ndarray:
        """Return the matrix's diagonal."""

    @abstractmethod
    def scale_by(self, factor: float) -> Scatter:
        """Return the matrix times a number."""

    @abstractmethod
    def marginal(self, columns: np.ndarray) -> Scatter:
        """Return the scatter of some outputs."""

    @abstractmethod
    def condition(self, columns: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, Scatter]:
        """Return the other outputs' expected residuals, given these columns' (rows x columns), and their scatter."""

    @abstractmethod
    def project(self, weights: np.ndarray) -> np.ndarray:
        """Return weights @ matrix @ weights', where the last two axes of `weights` are combinations x outputs."""

    @abstractmethod
    def apply_root(
        self,
        thread_team: ThreadTeam,
        noise: np.ndarray,
        factor_noise: np.ndarray,
        loc: np.ndarray,
        radius: np.ndarray | None,
    ) -> None:
        """Overwrite white noise (rows x outputs) with loc + radius * draws. `factor_noise` is rows x n_factors."""

    @abstractmethod
    def _compute_squared_distances(self, thread_team: ThreadTeam, y: np.ndarray, loc: np.ndarray | None) -> np.ndarray:
        """Return the squared distances, which are NaN for rows with missing values."""

    @abstractmethod
    def _compute_incomplete_distances(
        self, thread_team: ThreadTeam, residuals: np.ndarray, missing: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the squared distances and log-determinants of `rows`, whose missing residuals are 0."""

    @property
    def n_factors(self) -> int:
        """The rank of the low-rank part."""
        return 0

    @property
    def row_work(self) -> float:
        """The approximate floating-point operations for one row's distance, or for one draw."""
        return self.size * (4 * self.n_factors + _ELEMENT_READ_WORK)

    def check_nonsingular(self, names: Names = None) -> None:
        """Raise unless the matrix has an inverse."""
        if len(self.dependent):
            raise SingularScatterError(
                f"The scatter is singular, so there is no density: output {describe_columns(self.dependent, names)} "
                "cannot vary once the earlier outputs are known. Leave such outputs out, or fit with more rows or "
                "with shrinkage=. Sampling and projection work as it is."
            )

    def compute_distances(
        self, y: np.ndarray, loc: np.ndarray | None = None, n_threads: int | None = None
    ) -> Distances:
        """Return the squared Mahalanobis distances of the rows of y from `loc` (one row, or as many as y has).

        An output that is NaN is marginalized out, exactly.
        """
        self.check_nonsingular()
        with create_thread_team(n_threads, len(y) * self.row_work) as thread_team:
            squared = self._compute_squared_distances(thread_team, y, loc)
            # argmax finds NaN as max does, and costs a single row far less.
            if not len(y) or squared[squared.argmax()] < np.inf:
                return Distances(squared, self.log_det, self.size)
            log_dets, observed_counts = np.full(len(y), self.log_det), np.full(len(y), self.size)
            nonfinite_rows, step = np.flatnonzero(~np.isfinite(squared)), max(_MAX_BLOCK_ELEMENTS // self.size, 128)
            for start in range(0, len(nonfinite_rows), step):
                rows = nonfinite_rows[start : start + step]
                rows = rows[np.argsort(group_missing_patterns(np.isnan(y[rows]))[1], kind="stable")]
                squared[rows], log_dets[rows], observed_counts[rows] = self._evaluate_nonfinite_rows(
                    thread_team, y, loc, rows
                )
        return Distances(squared, log_dets, observed_counts)

    def sum_squared_distances(self, y: np.ndarray) -> float:
        """Return the sum of the squared distances from 0 of a few finite rows, for a matrix that is used once."""
        return float(self.compute_distances(y).squared.sum())

    def _evaluate_nonfinite_rows(
        self, thread_team: ThreadTeam, y: np.ndarray, loc: np.ndarray | None, rows: np.ndarray
    ) -> Distances:
        """Return the distances of `rows`, which contain NaN or infinity and are sorted by missing pattern."""
        residuals = np.ascontiguousarray(y[rows], dtype=float)
        missing = np.isnan(residuals)
        with np.errstate(over="ignore", invalid="ignore"):
            if loc is not None:
                residuals -= loc if loc.ndim == 1 else loc[rows]
            np.copyto(residuals, 0, where=missing)
            squared, log_dets = self._compute_incomplete_distances(thread_team, residuals, missing, rows)
        # With the missing values zeroed, NaN can only result from inf - inf.
        squared = np.where(np.isnan(squared), np.inf, squared)
        return Distances(squared, log_dets, self.size - np.count_nonzero(missing, axis=1))

    def get_other_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return the positions of the outputs that are not among `columns`."""
        return np.delete(np.arange(self.size), columns)

    def __repr__(self) -> str:
        factors = f", factors={self.n_factors}" if self.n_factors else ""
        return f"{type(self).__name__}(outputs={self.size}{factors})"


def _multiply_transposed(thread_team: ThreadTeam, rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return rows @ matrix'."""
    return apply_affine_map(thread_team, rows, as_contiguous(matrix))


def _sum_logs(diagonal: np.ndarray) -> float:
    return float(np.add.reduce(np.log(diagonal))) if np.count_nonzero(diagonal) == len(diagonal) else -np.inf


@dataclass(frozen=True, eq=False, repr=False)
class FullScatter(Scatter):
    """A dense matrix. A fit may give its Cholesky factor, in which a zero on the diagonal marks a dependent output."""

    matrix: np.ndarray
    lower: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.matrix)

    @property
    def row_work(self) -> float:
        return self.size * (self.size + _ELEMENT_READ_WORK)

    @functools.cached_property
    def cholesky(self) -> np.ndarray:
        """The Cholesky factor, with zeros in the columns of dependent outputs."""
        if self.lower is not None:
            return as_contiguous(self.lower)
        with create_thread_team(None, self.size**3 / 3) as thread_team:
            lower, scale, aliased, _ = run_interruptible_call(
                lambda: factorize(thread_team, self.matrix), self.size**3 / 3, thread_team
            )
        lower /= scale[:, None]
        if np.count_nonzero(aliased):
            lower[aliased, aliased] = 0
        return lower

    @functools.cached_property
    def root(self) -> np.ndarray:
        """A triangular root to draw with. Raises ValueError if the matrix is not positive semidefinite."""
        if not len(self.dependent):
            return self.cholesky
        return run_interruptible_call(lambda: compute_semidefinite_root(self.matrix), 10.0 * self.size**3)

    @functools.cached_property
    def dependent(self) -> np.ndarray:
        return (self.cholesky.diagonal() == 0).nonzero()[0]

    @functools.cached_property
    def log_det(self) -> float:
        return 2 * _sum_logs(np.abs(self.cholesky.diagonal()))

    @functools.cached_property
    def _whitening_matrix(self) -> np.ndarray:
        with create_thread_team(None, self.size**3 / 3) as thread_team:
            return compute_lower_inverse(thread_team, self.cholesky)

    @functools.cached_property
    def precision(self) -> np.ndarray:
        """The inverse of a regular matrix."""
        with create_thread_team(None, self.size**3) as thread_team:
            return run_interruptible_call(
                lambda: compute_gram(thread_team, self._whitening_matrix), self.size**3, thread_team
            )

    def to_dense(self) -> np.ndarray:
        return self.matrix

    def diagonal(self) -> np.ndarray:
        return self.matrix.diagonal()

    def scale_by(self, factor: float) -> FullScatter:
        return FullScatter(self.matrix * factor, None if self.lower is None else self.lower * np.sqrt(factor))

    def marginal(self, columns: np.ndarray) -> FullScatter:
        return FullScatter(self.matrix[np.ix_(columns, columns)])

    def condition(self, columns: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, FullScatter]:
        with create_thread_team(None, self.size**3 + len(columns) * self.size * len(residuals)) as thread_team:
            slopes, remaining = run_interruptible_call(
                lambda: self._regress_on_columns(columns), self.size**3, thread_team
            )
            return _multiply_transposed(thread_team, residuals, slopes), remaining

    def _regress_on_columns(self, columns: np.ndarray) -> tuple[np.ndarray, FullScatter]:
        given_count, order = len(columns), np.concatenate([columns, self.get_other_columns(columns)])
        if self.lower is not None and not len(self.dependent):
            # Rotating a fit's own factor keeps a small conditional variance, which a subtraction would lose.
            lower = compute_triangular_root(self.lower[order])
            matrix = lower[given_count:, given_count:] @ lower[given_count:, given_count:].T
        else:
            ordered = self.marginal(order)
            lower = ordered.cholesky
            matrix = (
                ordered.matrix[given_count:, given_count:]
                - lower[given_count:, :given_count] @ lower[given_count:, :given_count].T
            )
            is_determined = (lower.diagonal()[given_count:] == 0) & (
                matrix.diagonal() <= 1e-12 * ordered.diagonal()[given_count:]
            )
            matrix[is_determined] = matrix[:, is_determined] = 0
        slopes = solve_lower(lower[:given_count, :given_count], lower[given_count:, :given_count].T, transpose=True).T
        return slopes, FullScatter(matrix, lower[given_count:, given_count:].copy())

    def project(self, weights: np.ndarray) -> np.ndarray:
        return (weights.reshape(-1, self.size) @ self.matrix).reshape(weights.shape) @ weights.mT

    def apply_root(
        self,
        thread_team: ThreadTeam,
        noise: np.ndarray,
        factor_noise: np.ndarray,
        loc: np.ndarray,
        radius: np.ndarray | None,
    ) -> None:
        apply_scatter_root(thread_team, noise, loc, radius, self.root)

    def sum_squared_distances(self, y: np.ndarray) -> float:
        # Substitution is quadratic in the outputs, and the inverse that speeds up many rows is cubic.
        self.check_nonsingular()
        with limit_blas_threads(y.size * self.size):
            return float(np.square(solve_lower(self.cholesky, y.T)).sum())

    def _compute_squared_distances(self, thread_team: ThreadTeam, y: np.ndarray, loc: np.ndarray | None) -> np.ndarray:
        return compute_squared_distances(thread_team, y, loc, self._whitening_matrix)

    def _compute_incomplete_distances(
        self, thread_team: ThreadTeam, residuals: np.ndarray, missing: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # Each row factorizes the smaller block: the precision of its missing outputs, or the scatter of its observed
        # outputs.
        squared, log_det = np.empty(len(rows)), np.empty(len(rows))
        has_few_missing = 2 * np.count_nonzero(missing, axis=1) < self.size
        if has_few_missing.any():
            imputed = residuals[has_few_missing]
            step = _multiply_transposed(thread_team, imputed, self.precision)
            log_det[has_few_missing] = self.log_det + solve_subsets(
                thread_team, self.precision, missing[has_few_missing], step
            )
            # With missing values at their conditional means, the row's distance equals that of its observed part.
            imputed -= step
            squared[has_few_missing] = self._compute_squared_distances(thread_team, imputed, None)
        if not has_few_missing.all():
            solved = residuals[~has_few_missing]
            log_det[~has_few_missing] = solve_subsets(
                thread_team, as_contiguous(self.matrix), ~missing[~has_few_missing], solved
            )
            squared[~has_few_missing] = np.vecdot(solved, residuals[~has_few_missing])
        return squared, log_det


@dataclass(frozen=True, eq=False, repr=False)
class DiagonalScatter(Scatter):
    """Uncorrelated outputs."""

    variances: np.ndarray

    @property
    def size(self) -> int:
        return len(self.variances)

    @functools.cached_property
    def dependent(self) -> np.ndarray:
        return np.flatnonzero(self.variances <= 0)

    @functools.cached_property
    def log_det(self) -> float:
        return _sum_logs(self.variances)

    @functools.cached_property
    def _scale(self) -> np.ndarray:
        return 1 / np.sqrt(self.variances)

    def to_dense(self) -> np.ndarray:
        check_matrix_order(self.size, "outputs", "Ask for the diagonal, a marginal or a projection instead.")
        return np.diag(self.variances)

    def diagonal(self) -> np.ndarray:
        return self.variances

    def scale_by(self, factor: float) -> DiagonalScatter:
        return DiagonalScatter(self.variances * factor)

    def marginal(self, columns: np.ndarray) -> DiagonalScatter:
        return DiagonalScatter(self.variances[columns])

    def condition(self, columns: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, DiagonalScatter]:
        return np.zeros((len(residuals), self.size - len(columns))), self.marginal(self.get_other_columns(columns))

    def project(self, weights: np.ndarray) -> np.ndarray:
        return (weights * self.variances) @ weights.mT

    def apply_root(
        self,
        thread_team: ThreadTeam,
        noise: np.ndarray,
        factor_noise: np.ndarray,
        loc: np.ndarray,
        radius: np.ndarray | None,
    ) -> None:
        apply_scatter_root(thread_team, noise, loc, radius, None, np.sqrt(self.variances))

    def _compute_squared_distances(self, thread_team: ThreadTeam, y: np.ndarray, loc: np.ndarray | None) -> np.ndarray:
        return compute_squared_distances(thread_team, y, loc, None, self._scale)

    def _compute_incomplete_distances(
        self, thread_team: ThreadTeam, residuals: np.ndarray, missing: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_squared_distances(thread_team, residuals, None), _multiply_transposed(
            thread_team, ~missing, np.log(self.variances)[None]
        )[:, 0]


@dataclass(frozen=True, eq=False, repr=False)
class FactorScatter(Scatter):
    """loadings @ loadings' + diag(variances). Only `to_dense` takes more than linear memory in the outputs."""

    loadings: np.ndarray
    variances: np.ndarray

    @property
    def size(self) -> int:
        return len(self.variances)

    @property
    def n_factors(self) -> int:
        return self.loadings.shape[1]

    @functools.cached_property
    def _specific(self) -> DiagonalScatter:
        return DiagonalScatter(self.variances)

    @property
    def dependent(self) -> np.ndarray:
        return self._specific.dependent

    @functools.cached_property
    def _whitened_loadings(self) -> np.ndarray:
        return np.ascontiguousarray(self.loadings * self._specific._scale[:, None])

    @functools.cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        """The Cholesky factor of the factors' precision given a row, and the map from a whitened row to their mean."""
        with create_thread_team(1, 4 * self.size * self.n_factors**2):
            basis, upper = np.linalg.qr(np.vstack([self._whitened_loadings, np.eye(self.n_factors)]))
            return upper.T, basis[self.size :] @ basis[: self.size].T

    @functools.cached_property
    def log_det(self) -> float:
        if len(self.dependent):
            return -np.inf
        return self._specific.log_det + 2 * _sum_logs(np.abs(self._posterior[0].diagonal()))

    def to_dense(self) -> np.ndarray:
        matrix = self._specific.to_dense()
        with limit_blas_threads(2 * matrix.size * self.n_factors):
            matrix += self.loadings @ self.loadings.T
        return matrix

    def diagonal(self) -> np.ndarray:
        return self.variances + np.vecdot(self.loadings, self.loadings)

    def scale_by(self, factor: float) -> FactorScatter:
        return FactorScatter(self.loadings * np.sqrt(factor), self.variances * factor)

    def marginal(self, columns: np.ndarray) -> FactorScatter:
        return FactorScatter(self.loadings[columns], self.variances[columns])

    def condition(self, columns: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, FactorScatter]:
        given_count, remaining = self.marginal(columns), self.marginal(self.get_other_columns(columns))
        lower, posterior_mean_map = given_count._posterior
        with limit_blas_threads(2 * self.loadings.size * (len(residuals) + self.n_factors)):
            loadings = np.linalg.solve(lower, remaining.loadings.T).T
            factors = residuals @ (posterior_mean_map * given_count._specific._scale).T
            return factors @ remaining.loadings.T, FactorScatter(loadings, remaining.variances)

    def project(self, weights: np.ndarray) -> np.ndarray:
        exposures = weights @ self.loadings
        return self._specific.project(weights) + exposures @ exposures.mT

    def apply_root(
        self,
        thread_team: ThreadTeam,
        noise: np.ndarray,
        factor_noise: np.ndarray,
        loc: np.ndarray,
        radius: np.ndarray | None,
    ) -> None:
        apply_scatter_root(
            thread_team, noise, loc, radius, None, np.sqrt(self.variances), factor_noise, as_contiguous(self.loadings)
        )

    @functools.cached_property
    def _negative_loadings(self) -> np.ndarray:
        return -self._whitened_loadings

    def _compute_squared_distances(self, thread_team: ThreadTeam, y: np.ndarray, loc: np.ndarray | None) -> np.ndarray:
        return compute_squared_distances(
            thread_team, y, loc, None, self._specific._scale, self._posterior[1], self._negative_loadings
        )

    def _compute_incomplete_distances(
        self, thread_team: ThreadTeam, residuals: np.ndarray, missing: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        factors = _multiply_transposed(thread_team, residuals, self._whitened_loadings.T * self._specific._scale)
        factor_log_det = solve_subsets(thread_team, self._whitened_loadings, ~missing, factors, of_rows=True)
        np.subtract(residuals, _multiply_transposed(thread_team, factors, self.loadings), out=residuals, where=~missing)
        squared, log_det = self._specific._compute_incomplete_distances(thread_team, residuals, missing, rows)
        return squared + np.vecdot(factors, factors), log_det + factor_log_det
