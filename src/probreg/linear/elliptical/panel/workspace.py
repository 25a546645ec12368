"""The working copy of a panel: the whitened design and the outputs' residuals."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probreg._core.linalg.factorization import factorize
from probreg._core.linalg.inverse import compute_lower_inverse
from probreg._core.linalg.lapack_nogil import update_triangular_root
from probreg._core.panel.masked_sums import count_trailing_missing, sum_selected_rows
from probreg._core.panel.residuals import MomentOperator, compute_leverages, gather_submatrix, sweep_columns, sweep_rows
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._linalg.information import Information
from probreg._validation import describe_columns, find_weighted_rows, require_finite
from probreg.linear.elliptical.problem import EllipticalProblem

# A variance may decrease by this factor before the residuals lose significant digits.
_MAX_VARIANCE_DECREASE = 1e8
# Trailing missing values are imputed too if no output has more than this multiple of the mean interior count. EM is
# then as fast, and needs one factorization for each step.
_MAX_TRAILING_RATIO = 2
# The relative rounding error of normalized weights.
_WEIGHT_TOLERANCE = 1e-14


class ElementValues(NamedTuple):
    """Values, in the caller's units, for some elements of the residuals."""

    rows: NDArray[np.intp]
    outputs: NDArray[np.intp]
    values: NDArray[np.float64]


class Regressions(NamedTuple):
    """The locations level + (X - centre) slopes', in the caller's units and in a workspace's order of outputs."""

    centre: NDArray[np.float64]
    level: NDArray[np.float64]
    slopes: NDArray[np.float64]


class _MomentCache(NamedTuple):
    matrix: NDArray[np.float64]  # the residuals' Gram matrix under the weights `probabilities` * `total_weight`
    probabilities: NDArray[np.float64]
    total_weight: float


class PanelWorkspace:
    """The mutable state of a panel fit. Methods named read, restore, update and rescale overwrite `residuals`.

    Rows with weight 0 are omitted. Outputs are sorted so that missing values come last, and rows by descending length.

    Attributes
    ----------
    row_indices, column_indices : the positions in the caller's data
    matrix : the columns of `design`, then those of `residuals`. Missing values are 0.
    coef : outputs x coefficients; the coefficients that `residuals` belong to
    output_scales : the divisor of each output
    observed : a mask, or None without missing values. The first `complete_output_count` outputs have none.
    observation_counts : the number of rows that observe each output
    dimensions : the number of outputs that each row observes
    row_lengths : the index after each row's last observed or imputed output
    has_interior_missing : whether any row has a missing value within its length
    probabilities : the row weights, which sum to 1
    observation_probabilities : the probability of one observation in each row, which may represent several
    replacements : values that are read instead of the caller's, or None
    """

    def __init__(
        self, problem: EllipticalProblem, thread_team: ThreadTeam, observed: np.ndarray | None, columns: np.ndarray
    ) -> None:
        self.problem, self.thread_team, self.column_indices = problem, thread_team, columns
        weights = problem.weights
        self.row_indices = find_weighted_rows(weights, len(problem.outputs))
        self.output_count = self.complete_output_count = len(columns)
        self.dimensions = self.row_lengths = np.full(len(self.row_indices), self.output_count)
        self.observation_counts = np.full(self.output_count, len(self.row_indices))
        self.observed = None if observed is None else self._sort_by_missing_pattern(observed)
        self.has_interior_missing = observed is not None and bool((self.dimensions < self.row_lengths).any())
        self.sample_weights = np.ones(len(self.row_indices)) if weights is None else weights[self.row_indices]
        max_weight = self.sample_weights.max()
        total = (self.sample_weights / max_weight).sum()
        self.probabilities = self.observation_probabilities = self.sample_weights / max_weight / total
        if problem.row_passes is not None:
            self.observation_probabilities = np.full(len(self.row_indices), 1 / problem.n_obs)
        elif problem.weight_type == "frequency":
            self.observation_probabilities = np.minimum(self.sample_weights, 1) / max_weight / total
        design = self._whiten_design()
        self.coef_count = design.shape[1]
        self.matrix = np.empty((len(self.row_indices), self.coef_count + self.output_count))
        self.design, self.residuals = self.matrix[:, : self.coef_count], self.matrix[:, self.coef_count :]
        # The threads that read the outputs also share the page faults.
        self.read_outputs(None)
        self.design[:] = design

    def read_outputs(self, replacements: ElementValues | None) -> None:
        """Read the outputs with some elements replaced, and reset `coef` to 0 and `output_scales` to 1."""
        self.replacements = replacements
        self._precisions_at_read: np.ndarray | None = None
        self._copy_outputs()

    def restore_outputs(self) -> None:
        """Undo the replacements, at the current coefficients and output scales."""
        coef, output_scales = self.coef, self.output_scales
        self.read_outputs(None)
        self.rescale_residuals(coef * output_scales[:, None], output_scales)

    def _copy_outputs(self) -> None:
        gather_submatrix(
            self.thread_team,
            self.problem.outputs,
            self.row_indices,
            self.column_indices,
            self.observed is not None,
            self.residuals,
        )
        if self.replacements is not None:
            self.residuals[self.replacements.rows, self.replacements.outputs] = self.replacements.values
        self.coef, self.output_scales = np.zeros((self.output_count, self.coef_count)), np.ones(self.output_count)
        self._moment_cache: _MomentCache | None = None

    def _sort_by_missing_pattern(self, observed: np.ndarray) -> np.ndarray:
        if len(self.row_indices) < len(observed):
            observed = observed[self.row_indices]
        counts = observed.sum(axis=0, dtype=np.int32)[self.column_indices]
        is_complete = counts == len(observed)
        self.complete_output_count = int(np.count_nonzero(is_complete))
        incomplete = observed.take(self.column_indices[~is_complete], axis=1)
        dimensions = self.complete_output_count + incomplete.sum(axis=1, dtype=np.int32).astype(np.intp)
        weights = self.problem.weights if self.problem.weight_type == "frequency" else None
        multiplicities = (
            np.ones(len(incomplete)) if weights is None else np.ceil(weights[self.row_indices]).clip(max=2**30)
        )
        order, trailing_counts = _order_outputs(incomplete, self.output_count - dimensions, multiplicities)
        incomplete = incomplete.take(order, axis=1)
        interior_count = (self.output_count - dimensions - trailing_counts) @ multiplicities
        if (trailing_counts > 0) @ multiplicities * self.output_count <= _MAX_TRAILING_RATIO * interior_count:
            trailing_counts[:] = 0
        order = np.concatenate([is_complete.nonzero()[0], (~is_complete).nonzero()[0][order]])
        self.column_indices, self.observation_counts = self.column_indices[order], counts[order]
        if (dimensions + trailing_counts == self.output_count).all():
            order = np.argsort(trailing_counts, kind="stable")
        else:
            keys = np.column_stack(
                [trailing_counts.astype(">u4")[:, None].view(np.uint8), np.packbits(incomplete, axis=1)]
            )
            order = np.argsort(np.ascontiguousarray(keys).view(f"S{keys.shape[1]}")[:, 0], kind="stable")
        self.row_indices = self.row_indices[order]
        self.dimensions = dimensions[order]
        self.row_lengths = self.output_count - trailing_counts[order]
        sorted_mask = np.ones((len(order), self.output_count), bool)
        sorted_mask[:, self.complete_output_count :] = incomplete[order]
        return sorted_mask

    def _whiten_design(self) -> np.ndarray:
        problem, intercept = self.problem, int(self.problem.fit_intercept)
        feature_count = problem.features.shape[1]
        column_count = intercept + feature_count
        # A row for each column gives NumPy long inner loops when there are few features.
        columns, self.centre = np.ones((column_count, len(self.row_indices))), np.zeros(feature_count)
        root, offset, features = np.zeros((column_count, column_count)), np.zeros(column_count), columns[intercept:]
        if feature_count:
            features[:] = problem.features[self.row_indices].T
            if not np.isfinite(features).all():
                require_finite(problem.features, "X", problem.weights, problem.feature_names)
            if intercept:
                # Relative to a row of the data, so that a constant feature is centered at exactly 0.
                origin = features[:, self.probabilities.argmax()]
                self.centre = origin + (features - origin[:, None]) @ self.probabilities
                features -= self.centre[:, None]
                offset[1:] = np.abs(self.centre)
        if problem.alpha:
            np.fill_diagonal(root[intercept:, intercept:], math.sqrt(problem.alpha))
        update_triangular_root(root, columns * np.sqrt(self.probabilities))
        lower, scale, aliased, _ = factorize(self.thread_team, root, True, offset)
        self.information = Information(lower, scale / math.sqrt(problem.n_obs), aliased, self.centre, bool(intercept))
        self.whitening_matrix = compute_lower_inverse(self.thread_team, lower).T * scale[:, None]
        if np.count_nonzero(aliased):
            self.whitening_matrix = self.whitening_matrix[:, ~aliased]
            self.whitening_matrix[aliased] = 0
        self.ridge = problem.alpha * self.whitening_matrix[intercept:].T @ self.whitening_matrix[intercept:]
        return columns.T @ self.whitening_matrix

    def export_regressions(self) -> Regressions:
        """Return the regressions that the residuals belong to."""
        coef, intercept = self.coef @ self.whitening_matrix.T * self.output_scales[:, None], self.problem.fit_intercept
        return Regressions(self.centre, coef[:, 0] if intercept else np.zeros(len(coef)), coef[:, int(intercept) :])

    def import_regressions(self, regressions: Regressions) -> np.ndarray:
        """Return the regressions as a value of `coef`."""
        centre, level, coef = regressions
        if self.problem.fit_intercept:
            coef = np.column_stack([level + coef @ (self.centre - centre), coef])
        information = self.information
        unwhitening_matrix = information.lower / (information.scale * np.sqrt(self.problem.n_obs))[:, None]
        return coef @ unwhitening_matrix[:, ~information.aliased] / self.output_scales[:, None]

    def update_residuals(
        self, coef: np.ndarray, precisions: np.ndarray | None = None, vectors: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Update the residuals in place to `coef`. Return residuals**2 @ precisions and residuals @ vectors."""
        if precisions is not None:
            self._recompute_inexact_residuals(coef, precisions)
        return self._sweep_rows(coef, precisions, vectors, None)

    def project_residuals(self, vectors: np.ndarray) -> np.ndarray:
        """Return residuals @ vectors. Imputed values are reset to 0 first."""
        return self._sweep_rows(self.coef, None, vectors, None)[1]

    def _recompute_inexact_residuals(self, coef: np.ndarray, precisions: np.ndarray) -> None:
        """Read y again if the residuals have decreased to the rounding error of an earlier, distorted fit."""
        if self._precisions_at_read is None:
            self._precisions_at_read = precisions
        elif (precisions > _MAX_VARIANCE_DECREASE * self._precisions_at_read).any():
            output_scales, self._precisions_at_read = self.output_scales, precisions
            self._copy_outputs()
            self._sweep_rows(coef * output_scales[:, None], None, None, 1 / output_scales)
            self.coef, self.output_scales = coef, output_scales

    def rescale_residuals(self, coef: np.ndarray, output_scales: np.ndarray) -> None:
        """Update the residuals in place to `coef`, and divide each output by its scale."""
        self._sweep_rows(coef, None, None, 1 / output_scales)
        self.coef, self.output_scales = coef / output_scales[:, None], self.output_scales * output_scales
        if self._precisions_at_read is not None:
            self._precisions_at_read = self._precisions_at_read * output_scales**2

    def _sweep_rows(
        self, coef: np.ndarray, precisions: np.ndarray | None, vectors: np.ndarray | None, factors: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        step = None if coef is self.coef else coef - self.coef
        if step is not None or factors is not None:
            self._moment_cache = None
        mask = None if self.observed is None else self.observed.view(np.uint8)
        self.coef = coef
        return sweep_rows(self.thread_team, self.residuals, self.design, step, mask, precisions, vectors, factors)

    def create_moment_operator(self, weights: np.ndarray, vector_count: int, product_count: int) -> MomentOperator:
        """Return the residuals' moments. Their Gram matrix is reused for proportional weights until they change."""
        matrix, total = None, weights.sum()
        probabilities, cache = weights / total, self._moment_cache
        if cache and (np.abs(probabilities - cache.probabilities) <= _WEIGHT_TOLERANCE * probabilities).all():
            matrix = cache.matrix * (total / cache.total_weight)
        operator = MomentOperator(self.thread_team, self.residuals, weights, vector_count, matrix, product_count)
        if operator.matrix is not None:
            self._moment_cache = _MomentCache(np.asarray(operator.matrix), probabilities, total)
        return operator

    def sum_incomplete_outputs(
        self, values: np.ndarray, rows: slice = slice(None), outputs: slice | None = None
    ) -> np.ndarray:
        """Return, for incomplete outputs, the sums of `values` (rows x any) over the rows that observe them."""
        assert self.observed is not None
        mask = self.observed[rows, outputs or slice(self.complete_output_count, None)]
        return sum_selected_rows(self.thread_team, mask.T.view(np.uint8), np.ascontiguousarray(values))

    def sum_observed_rows(self, values: np.ndarray) -> np.ndarray | float:
        """Return the sum of `values` (rows,) over the rows that observe each output: a scalar if none is missing."""
        if self.observed is None:
            return values.sum()
        totals = np.full(self.output_count, values.sum())
        if self.has_interior_missing:
            totals[self.complete_output_count :] = self.sum_incomplete_outputs(values[:, None])[:, 0]
        else:
            counts = self.observation_counts[self.complete_output_count :]
            totals[self.complete_output_count :] = compute_prefix_sums(values)[counts]
        return totals

    def sum_observed_outputs(self, values: np.ndarray) -> np.ndarray:
        """Return, for each row, the sum of the values (outputs x any) of the outputs that it observes."""
        assert self.observed is not None
        if self.has_interior_missing:
            return sum_selected_rows(self.thread_team, self.observed.view(np.uint8), np.ascontiguousarray(values))
        return compute_prefix_sums(values).take(self.row_lengths, axis=0)

    def compute_log_dets(self, log_variances: np.ndarray) -> np.ndarray | float:
        """Return each row's log-determinant under a diagonal scatter: a scalar if no value is missing."""
        if self.observed is None:
            return log_variances.sum()
        return self.sum_observed_outputs(log_variances[:, None])[:, 0]

    def compute_design_gram(self, weights: np.ndarray) -> np.ndarray:
        return sweep_columns(self.thread_team, self.design, weights, self.design)[1] + weights.sum() * self.ridge

    def compute_leverages(self, weights: np.ndarray) -> np.ndarray:
        """Return each row's leverage per unit of its weight."""
        return compute_leverages(
            self.thread_team, self.design, weights, weights.sum() * self.ridge if self.problem.alpha else None
        )

    def describe_outputs(self, outputs: np.ndarray) -> str:
        return f"output {describe_columns(np.sort(self.column_indices[outputs]), self.problem.output_names)}"


def compute_prefix_sums(values: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0, 1, ..., len(values) rows of `values`."""
    sums = np.zeros((len(values) + 1, *values.shape[1:]))
    np.add.accumulate(values, out=sums[1:])
    return sums


def _order_outputs(
    observed: np.ndarray, missing_counts: np.ndarray, multiplicities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return an output order with few interior missing values, and each row's count of trailing missing values."""
    observation_counts, candidates = np.einsum("i,ij->j", multiplicities, observed), []
    # Sort by the observation count alone, or first by the leading or the trailing missing values.
    for key in (lambda: observation_counts * 0, lambda: observed.argmax(axis=0), lambda: observed[::-1].argmax(axis=0)):
        order = np.lexsort((-observation_counts, key()))
        trailing_counts = count_trailing_missing(observed.view(np.uint8), order)
        candidates.append((multiplicities @ np.square(missing_counts - trailing_counts), order, trailing_counts))
        if candidates[0][0] == 0:
            break
    return min(candidates, key=lambda candidate: candidate[0])[1:]
