"""Covariances that hold when the model's variance is wrong, or rows are dependent.

Everything is summed in whitened coordinates, where the model's information is the identity, so that ill-conditioned
features cost no more digits here than they did in the fit. A meat has the shape blocks x parameters x parameters.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy import linalg
lazy from scipy.linalg import blas

from probreg._data.design import Design
from probreg._linalg.information import Information
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg._validation import MAX_MATRIX_ORDER, check_element_count
from probreg._validation.time_order import find_index_dates, find_time_order
from probreg.inference.robust_errors import unit_leverage
from probreg.inference.robust_errors.absorbed_rows import AbsorbedRows
from probreg.inference.robust_errors.clusters import ClusterCodes, count_clusters, intersect_clusters
from probreg.inference.robust_errors.unit_leverage import LEVERAGE_TOLERANCE, MergeArrays, WeightedColumns
from probreg.inference.robust_errors.whitened_design import WhitenedDesign, split_rows, uncenter_root
from probreg.linear.effects.rows import add_arrays

# Up to this many parameters, outputs that share a design get one joint covariance. Above, each has its own.
MAX_JOINT_PARAMETERS = 500
# Above this leverage a row's residual holds less than 1% of its variance. Only HC3 compensates for that.
_MAX_LEVERAGE = 0.99
# Up to this many elements, all clusters' scores are summed at once, which saves sorting the rows.
_MAX_CLUSTER_SUMS = 1 << 23
_ROW_EIGENVALUE_FRACTION, _CLUSTER_EIGENVALUE_FRACTION = 0.1, 1e-4


@dataclass(frozen=True, kw_only=True)
class RowScores:
    """A fit's unweighted derivatives with respect to its linear predictors, at the rows with a positive weight."""

    design: Design
    scores: FloatArray  # rows x predictors, or rows x outputs where the outputs share the information
    expected_curvature: FloatArray | None = None  # what the information assumes; None with several predictors
    observed_curvature: FloatArray | None = None  # None if it equals the expected one
    is_observed: BoolArray | None = None  # rows x outputs, if y has missing values
    prior_variance: FloatArray | None = None  # of the gradient of the smooths' and random effects' penalties
    absorbed: AbsorbedRows | None = None  # if the fit has effects without columns


class Sandwich:
    """The parts of a robust covariance.

    `weights` are scaled as the information's are. With `has_frequency_weights` they count independent copies of a row.
    """

    has_whitened_scores = True

    def __init__(
        self, information: Information, rows: RowScores, weights: FloatArray | None, has_frequency_weights: bool
    ) -> None:
        self.information, self.rows, self.has_frequency_weights = information, rows, has_frequency_weights
        self.row_count, self.parameter_count = len(rows.scores), len(information.scale)
        self._sample_weights = weights
        self.output_count = rows.scores.shape[1] // information.n_predictors
        self._check_score_size(self.parameter_count, "Robust errors", "Fit fewer outputs in each call.")
        self.design = WhitenedDesign(information, rows.design, rows.absorbed)
        has_fixed_effects = rows.absorbed is not None and rows.absorbed.has_fixed_effects
        self.has_absorbed_intercept = has_fixed_effects and information.fit_intercept
        self.is_joint = self.output_count * self.parameter_count <= MAX_JOINT_PARAMETERS or self.output_count == 1

    @functools.cached_property
    def weights(self) -> FloatArray:
        return np.ones(self.row_count) if self._sample_weights is None else self._sample_weights

    def mask_rows(self, is_selected: BoolArray) -> Self:
        """Return a copy in which the other rows have the weight 0."""
        masked = copy.copy(self)
        masked.weights = masked._sample_weights = self.weights * is_selected
        return masked

    def compute_heteroskedastic_meat(self, leverage_power: float) -> FloatArray:
        """Return the meat of independent rows, whose squared scores are divided by (1 - leverage) to this power."""
        factor = self._row_factors
        if leverage_power and self.rows.absorbed is not None and not self.rows.absorbed.fit.covariance.is_exact:
            raise ValueError(
                "HC2 and HC3 need each row's leverage, which is not computed for several large fixed effects. "
                'Use cov_type="HC1", or pass clusters=.'
            )
        if leverage_power:
            complement = 1 - (self._leverages / self.weights if self.has_frequency_weights else self._leverages)
            factor = factor * np.where(complement > LEVERAGE_TOLERANCE, complement, np.inf) ** (-leverage_power / 2)
        if self.rows.scores.shape[1] == 1:
            return self.design.compute_gram(np.square(factor * self.rows.scores[:, 0]))[None]
        return self._sum_row_products(factor)

    @property
    def _row_factors(self) -> FloatArray:
        return np.sqrt(self.weights) if self.has_frequency_weights else self.weights

    @property
    def _weighted_scores(self) -> FloatArray:
        """The scores of the only output, times the weights."""
        scores, weights = self.rows.scores[:, 0], self._sample_weights
        return np.ascontiguousarray(scores, np.float64) if weights is None else scores * weights

    def _sum_row_products(self, factor: FloatArray) -> FloatArray:
        parts = (sum_outer_products(self.compute_scores(rows, factor)) for rows in self._split_rows())
        return functools.reduce(np.add, parts)

    def compute_clustered_meat(self, codes: ClusterCodes) -> FloatArray:
        """Return the meat of independent clusters."""
        if self.rows.scores.shape[1] == 1 and not (self.design.is_dense or self.rows.design.has_terms):
            return self.design.compute_cluster_gram(self._weighted_scores, codes)[None]
        cluster_count = int(codes.max()) + 1
        if self.rows.scores.shape[1] == 1 and cluster_count * self.parameter_count <= _MAX_CLUSTER_SUMS:
            return self.design.compute_dense_cluster_gram(self._weighted_scores, codes)[None]
        return self._sum_cluster_products(codes)

    def _sum_cluster_products(self, codes: ClusterCodes) -> FloatArray:
        # Rows are taken in order of cluster, so only one cluster's sum carries over between chunks.
        order = np.argsort(codes)
        is_first = np.diff(codes[order], prepend=-1) > 0
        meat, partial_sum = np.zeros(1), self.create_zero_scores(1)
        for span in self._split_rows():
            scores = np.concatenate([partial_sum, self.compute_scores(order[span], self.weights)])
            sums = np.add.reduceat(scores, np.r_[0, 1 + np.flatnonzero(is_first[span])])
            meat, partial_sum = meat + sum_outer_products(sums[:-1]), sums[-1:]
        return meat + sum_outer_products(partial_sum)

    def sum_cluster_scores(self, codes: ClusterCodes) -> FloatArray:
        """Return each cluster's sum of `compute_scores`. Rows with the code -1 are omitted."""
        if self.rows.scores.shape[1] == 1 and self.has_whitened_scores:
            return self.design.sum_clusters(self._weighted_scores, codes)[:, None]
        sums = self.create_zero_scores(int(codes.max()) + 1)
        order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
        for span in split_rows(len(order), self.output_count * self.parameter_count):
            labels, starts = np.unique(codes[order[span]], return_index=True)
            sums[labels] += np.add.reduceat(self.compute_scores(order[span], self.weights), starts)
        return sums

    def whiten_meat(self, matrices: FloatArray) -> FloatArray:
        """Return sums of products of `compute_scores` in whitened coordinates."""
        return matrices

    def compute_newey_west_meat(self, lags: int, order: IndexArray | None) -> FloatArray:
        """Return the meat of rows that `order` sorts by time. Moving sums of lags + 1 rows give Bartlett's kernel."""
        self._check_score_size(2 * lags, f"Newey-West errors with lags={lags}", "Use fewer lags or outputs.")
        meat, previous_scores = np.zeros(1), self.create_zero_scores(lags + 1)
        for span in self._split_rows(min_rows=lags):
            window = np.concatenate(
                [previous_scores, self.compute_scores(span if order is None else order[span], self.weights)]
            )
            cumulative_scores = np.cumsum(window, axis=0)
            meat, previous_scores = (
                meat + sum_outer_products(cumulative_scores[lags + 1 :] - cumulative_scores[: -lags - 1]),
                window[-lags - 1 :],
            )
        return (meat + sum_outer_products(np.cumsum(previous_scores[:0:-1], axis=0))) / (lags + 1)

    @functools.cached_property
    def model_root(self) -> FloatArray:
        """The root of the unscaled model-based covariance, which maps whitened coordinates to the parameters."""
        root = self.design.whitener.copy(order="K")
        if self.information.fit_intercept:
            uncenter_root(root, [self.information.centre] * self.information.n_predictors)
        return root

    def compute_roots(self, sums: RowSums, meat: FloatArray) -> FloatArray:
        """Return the roots of the covariance's blocks."""
        bread: np.ndarray = self.model_root
        if (observed := self._compute_observed_information(sums)) is not None:
            bread = np.linalg.solve(observed, bread.T).T
        if self.is_joint and self.output_count > 1:
            bread = np.kron(np.eye(self.output_count), bread)
        if self.rows.prior_variance is not None:
            # The terms' coefficients are random, and the residuals do not show their shrinkage.
            meat = meat + self.design.whitener.T * self.rows.prior_variance @ self.design.whitener
        if self.rows.absorbed is not None:
            meat = meat + self.design.whitener.T @ self.rows.absorbed.prior_variance @ self.design.whitener
        roots = _compute_matrix_roots(meat)
        if bread is self.model_root and len(roots) == 1 and roots.size:
            # This bread is upper triangular, which halves the product.
            return blas.dtrmm(1.0, bread, roots[0].T, side=1, trans_a=1, overwrite_b=1).T[None]
        return bread @ roots

    def _compute_observed_information(self, sums: RowSums) -> FloatArray | None:
        """Return the whitened observed information, or None if the fit's information is the bread."""
        # Absorbed effects were projected out under the expected information, which is also fixest's bread.
        if self.rows.expected_curvature is None or self.rows.absorbed is not None:
            return None
        difference = sums.reduce(_sum_curvature_difference, _add_present_arrays)
        # Adding the difference to the identity keeps whatever penalty the information holds.
        return None if difference is None else np.eye(self.parameter_count) + difference

    def find_unit_leverage(
        self, sums: RowSums, meat: FloatArray, dimension: int | None, leverage_power: float, is_penalized: bool
    ) -> FloatArray:
        """Return the whitened directions that one row determines, or one cluster of this `dimension`."""
        free, no_directions = np.flatnonzero(~self.information.aliased), np.zeros((self.parameter_count, 0))
        free = free[self.has_absorbed_intercept :]
        first_meat = meat[0].take(free, axis=0).take(free, axis=1)
        threshold = self._compute_eigenvalue_threshold(sums, first_meat, is_clustered=dimension is not None)
        is_saturated = sums.row_count * self.information.n_predictors <= len(free)
        if not (leverage_power or is_saturated or unit_leverage.has_eigenvalue_below(first_meat, threshold)):
            return no_directions
        if self.rows.expected_curvature is None:
            if is_penalized:
                return no_directions
            information = self.information
            find = functools.partial(
                self._find_predictor_directions, sums, dimension, information.centre, information.fit_intercept
            )
            count = information.n_predictors
            blocks = [find(0)] * count if self.rows.is_observed is None else list(map(find, range(count)))
            return unit_leverage.whiten_directions(information, linalg.block_diag(*blocks))
        if dimension is not None:
            values, vectors = np.linalg.eigh(first_meat)
            is_small = (values <= threshold) | is_saturated
            candidates = np.zeros((self.parameter_count, np.count_nonzero(is_small)))
            candidates[free] = vectors[:, is_small]
            return unit_leverage.find_cluster_directions(
                lambda power: sums.reduce(functools.partial(_sum_cluster_gram, dimension, power), add_arrays),
                candidates,
            )
        return sums.reduce(functools.partial(_find_row_directions, leverage_power), np.hstack)

    def _find_predictor_directions(
        self, sums: RowSums, dimension: int | None, center: FloatArray, has_intercept: bool, predictor: int
    ) -> FloatArray:
        """Return the directions of one predictor, which depend only on the rows that it has."""

        def reduce_rows(function: Callable[[WeightedColumns], FloatArray], merge: MergeArrays) -> FloatArray:
            return sums.reduce(functools.partial(_apply_to_predictor, function, predictor, dimension), merge)

        return unit_leverage.find_coefficient_directions(reduce_rows, center, has_intercept, dimension is not None)

    def select_predictor(self, index: int) -> tuple[Design, FloatArray]:
        """Return the columns of one predictor, and the weights of its rows."""
        is_observed = self.rows.is_observed
        return self.rows.design, self.weights if is_observed is None else self.weights * is_observed[:, index]

    def find_row_directions(self, leverage_power: float) -> FloatArray:
        """Return the whitened directions of the rows whose residuals hold almost none of their variance."""
        is_selected = self._leverages > 1 - LEVERAGE_TOLERANCE
        if leverage_power < 2:
            is_selected |= (
                self._leverages / self.weights if self.has_frequency_weights else self._leverages
            ) > _MAX_LEVERAGE
        return unit_leverage.compute_row_directions(self.design, is_selected)

    def _compute_eigenvalue_threshold(self, sums: RowSums, meat: FloatArray, is_clustered: bool) -> float:
        """Return the bound below which unit leverage puts an eigenvalue of the meat. Without one, no search is run."""
        mean_eigenvalue = meat.trace() / max(len(meat), 1)
        if not is_clustered:
            return _ROW_EIGENVALUE_FRACTION * mean_eigenvalue
        # If every direction lies within a cluster, the meat is all rounding error. The dispersion gives its scale then.
        dispersion = 1.0
        if self.rows.expected_curvature is not None:
            square_sum, curvature_sum = sums.dispersion_terms
            dispersion = square_sum / max(curvature_sum, np.finfo(float).tiny)
        return _CLUSTER_EIGENVALUE_FRACTION * max(mean_eigenvalue, dispersion)

    @functools.cached_property
    def _leverages(self) -> FloatArray:
        """The leverage of each row, with all its copies."""
        if self.rows.expected_curvature is None:
            raise ValueError('HC2 and HC3 need a model with one linear predictor. Use cov_type="HC1".')
        weights, absorbed = self.weights * self.rows.expected_curvature, self.rows.absorbed
        leverages = unit_leverage.compute_leverages(self.design, weights)
        if absorbed is None:
            return leverages
        if absorbed.fit.covariance.is_exact:
            leverages += weights * (absorbed.compute_variances() - self.has_absorbed_intercept / weights.sum())
        return leverages * absorbed.is_counted

    def _check_score_size(self, row_count: int, subject: str, hint: str) -> None:
        check_element_count(row_count * self.output_count * self.parameter_count, MAX_MATRIX_ORDER**2, subject, hint)

    def _split_rows(self, min_rows: int = 0) -> Iterator[slice]:
        return split_rows(self.row_count, self.output_count * self.parameter_count, min_rows)

    def compute_scores(self, rows: slice | IndexArray, factor: FloatArray) -> FloatArray:
        """Return the scores as rows x blocks x parameters in a block, in the coordinates in which meats are summed."""
        scores = self.rows.scores[rows] * factor[rows, None]
        if self.information.n_predictors > 1:
            products = scores[:, :, None] * self.design.center_rows(rows)[:, None]
            products = products.reshape(len(scores), -1)
            if self.rows.absorbed is not None:
                products -= np.einsum("rk,krp->rp", scores, self.rows.absorbed.project_rows(rows))
            return (products @ self.design.whitener)[:, None]
        whitened = scores[:, :, None] * self.design.whiten_rows(rows)[:, None]
        return whitened.reshape(len(whitened), 1, -1) if self.is_joint else whitened

    def create_zero_scores(self, row_count: int) -> FloatArray:
        return np.zeros((row_count, *self.compute_scores(slice(0, 1), self.weights).shape[1:]))


class RowSums:
    """The sums that a robust covariance needs, over rows in memory. `clusters` has the codes of each dimension."""

    def __init__(self, sandwich: Sandwich, clusters: Sequence[ClusterCodes]) -> None:
        self.sandwich, self.clusters = sandwich, clusters
        self.row_count, self.dimension_count = sandwich.row_count, len(clusters)

    def reduce[Result](self, function: Callable[[RowSums], Result], merge: Callable[[list[Result]], Result]) -> Result:
        """Return the merged results of a picklable `function` on each chunk of rows."""
        return function(self)

    @functools.cached_property
    def dispersion_terms(self) -> FloatArray:
        """The sums of the squared scores and of the expected curvature."""
        return self.reduce(_sum_dispersion_terms, add_arrays)

    def has_unit_weights(self) -> bool:
        return np.allclose(self.sandwich.weights, 1)

    def count_clusters(self, dimension: int) -> int:
        codes, absorbed = self.clusters[dimension], self.sandwich.rows.absorbed
        return count_clusters(codes, None if absorbed is None else absorbed.is_counted)

    def compute_multipliers(self, dimension: int) -> FloatArray:
        """Return a number between -1 and 1 for each row, which differs between clusters."""
        codes = self.clusters[dimension]
        # The fixed permutation keeps neighboring clusters' multipliers apart.
        return np.random.default_rng(0).permutation(np.linspace(-1, 1, codes.max() + 1))[codes]

    def compute_heteroskedastic_meat(self, leverage_power: float) -> FloatArray:
        return self.reduce(functools.partial(_sum_heteroskedastic_meat, leverage_power), add_arrays)

    def compute_clustered_meat(self, dimensions: tuple[int, ...]) -> FloatArray:
        """Return the meat of the intersections of the clusters of these dimensions."""
        sandwich, table = self.sandwich, self._score_table
        if table is None:
            return sandwich.compute_clustered_meat(intersect_clusters([self.clusters[index] for index in dimensions]))
        sums = table.sum(axis=tuple(axis for axis in range(self.dimension_count) if axis not in dimensions))
        return sandwich.whiten_meat(sum_outer_products(sums.reshape(-1, *table.shape[-2:])))

    @functools.cached_property
    def _score_table(self) -> FloatArray | None:
        """The scores' sums with an axis for each dimension, if that table is small. All meats then share one pass."""
        sandwich = self.sandwich
        if self.dimension_count < 2 or not sandwich.design.is_dense:
            return None
        shape = [int(codes.max()) + 1 for codes in self.clusters]
        size, cell_size = math.prod(shape), sandwich.output_count * sandwich.parameter_count
        if size > min(self.row_count, _MAX_CLUSTER_SUMS / cell_size):
            return None
        cells = self.clusters[0]
        for codes, count in zip(self.clusters[1:], shape[1:], strict=True):
            cells = cells * count + codes
        sums = sandwich.sum_cluster_scores(cells)
        return np.pad(sums, ((0, size - len(sums)), (0, 0), (0, 0))).reshape(*shape, *sums.shape[1:])

    def compute_newey_west_meat(self, lags: int, order: IndexArray | None) -> FloatArray:
        return self.sandwich.compute_newey_west_meat(lags, order)


def _sum_heteroskedastic_meat(leverage_power: float, sums: RowSums) -> FloatArray:
    return sums.sandwich.compute_heteroskedastic_meat(leverage_power)


def _sum_curvature_difference(sums: RowSums) -> FloatArray | None:
    sandwich, rows = sums.sandwich, sums.sandwich.rows
    if rows.observed_curvature is None or rows.expected_curvature is None:
        return None
    return sandwich.design.compute_gram(sandwich.weights * (rows.observed_curvature - rows.expected_curvature))


def _add_present_arrays(parts: list[FloatArray | None]) -> FloatArray | None:
    present = [part for part in parts if part is not None]
    return functools.reduce(np.add, present) if present else None


def _sum_dispersion_terms(sums: RowSums) -> FloatArray:
    rows = sums.sandwich.rows
    assert rows.expected_curvature is not None
    return np.array([np.einsum("i,i", rows.scores[:, 0], rows.scores[:, 0]), rows.expected_curvature.sum()])


def _sum_cluster_gram(dimension: int, power: int, sums: RowSums) -> FloatArray:
    sandwich = sums.sandwich
    assert sandwich.rows.expected_curvature is not None
    weights = sandwich.weights * sandwich.rows.expected_curvature
    return sandwich.design.compute_gram(weights * sums.compute_multipliers(dimension) ** power)


def _find_row_directions(leverage_power: float, sums: RowSums) -> FloatArray:
    return sums.sandwich.find_row_directions(leverage_power)


def _apply_to_predictor(
    function: Callable[[WeightedColumns], FloatArray], predictor: int, dimension: int | None, sums: RowSums
) -> FloatArray:
    multipliers = 1.0 if dimension is None else sums.compute_multipliers(dimension)
    return function(WeightedColumns(*sums.sandwich.select_predictor(predictor), multipliers))


def _compute_matrix_roots(matrices: FloatArray) -> FloatArray:
    """Return `R` such that `R @ R.T` is each positive semidefinite matrix."""
    scale = np.sqrt(np.abs(np.diagonal(matrices, axis1=1, axis2=2)))
    divisor = np.where(scale > 0, scale, 1)
    correlations = matrices / divisor[:, None]
    correlations /= divisor[:, :, None]
    diagonal = np.arange(matrices.shape[1])
    correlations[:, diagonal, diagonal] = 1
    try:
        roots = np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(correlations)
        roots = vectors * np.sqrt(np.maximum(values, 0))[:, None]
    roots *= scale[:, :, None]
    return roots


def sum_outer_products(scores: FloatArray) -> FloatArray:
    return scores.transpose(1, 2, 0) @ scores.transpose(1, 0, 2)


def find_serial_order(**inputs: object) -> IndexArray | None:
    """Return the permutation that sorts the rows for Newey-West errors, or None if they are taken as they are."""
    if (order := find_time_order(**inputs)) is None:
        return None
    for label, values in inputs.items():
        if (dates := find_index_dates(values, label)) is not None and dates.has_duplicates:
            row = dates.duplicated().argmax()
            raise ValueError(
                f"The dates in the index of {label} are not ascending, and row {row} repeats {dates[row]}, so the rows "
                "have no unique order for Newey-West errors. For a panel, pass its units as clusters=. To take the "
                "rows as they are, call reset_index(drop=True)."
            )
    return order


def compute_default_lags(row_count: int) -> int:
    """Return Newey and West's rule of thumb."""
    return min(math.floor(4 * (row_count / 100) ** (2 / 9)), row_count - 1)
