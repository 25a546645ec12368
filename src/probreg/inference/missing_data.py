"""Standard errors of a joint normal or t fit with missing values in y.

In the rows where an output is missing, the other outputs inform its coefficients, so the outputs no longer share one
information matrix. The joint one is the sum over rows of the observed outputs' precision, Kronecker the features' outer
product.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from probreg._core.linalg.factorization import factorize
from probreg._data.design import Design
from probreg._data.observations import ObservationData
from probreg._linalg.information import Information
from probreg._linalg.scatter import group_missing_patterns
from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike, FloatArray, IndexArray
from probreg._validation import as_outputs, check_matrix_order, require_finite
from probreg.inference.elliptical_model import EllipticalModel, has_missing_outputs
from probreg.inference.models import RowSelection
from probreg.inference.robust_errors.sandwich import RowScores
from probreg.linear.elliptical.result import EllipticalFit

_BATCH_ELEMENTS = 1 << 21
# In floating-point operations: about a tenth of a second.
_MAX_LOW_COST_WORK = 3e9
_PATTERN_OVERHEAD = 5e5


def has_low_cost_missing_data(fit: object, y: DataLike) -> bool:
    """Return True if the errors need the data, and are inexpensive enough to compute during every fit."""
    if not (isinstance(fit, EllipticalFit) and has_missing_outputs(fit)) or len(fit.scatter_model.dependent):
        return False
    output_count, term_count = len(fit.level), len(fit.centre) + fit.fit_intercept
    work = 4.0 * (output_count * term_count) ** 3
    if work > _MAX_LOW_COST_WORK or fit.n_obs <= term_count + 1:
        return False
    pattern_count = len(group_missing_patterns(np.isnan(as_outputs(y)))[0])
    pattern_work = 4 * output_count**3 + 2 * (output_count * term_count) ** 2 + _PATTERN_OVERHEAD
    return work + pattern_count * pattern_work <= _MAX_LOW_COST_WORK


class MissingDataModel(EllipticalModel):
    """A fit with the joint information about all of its coefficients, computed from the training rows.

    `weights` sum to the fit's `n_obs`. A sandwich covariance needs `use_observed_curvature`.
    """

    def __init__(
        self,
        fit: EllipticalFit,
        X: DataLike | None,
        y: DataLike,
        rows: RowSelection,
        weights: FloatArray | None,
        use_observed_curvature: bool,
    ) -> None:
        super().__init__(fit)
        fit.scatter_model.check_nonsingular(fit.output_names)
        check_matrix_order(self.estimates.size, "coefficients", "For standard errors, fit fewer outputs jointly.")
        self.design, self.residuals = self.read_residuals(X, y, rows)
        require_finite(self.residuals, "y", names=fit.output_names, allow_nan=True)
        self.missing = np.isnan(self.residuals)
        weights = np.ones(len(self.missing)) if weights is None else weights
        has_precision = self.weight_type == "precision"
        self.observation_counts = np.count_nonzero(~self.missing, axis=0) if has_precision else weights @ ~self.missing
        observed_counts, self.t_weights = np.count_nonzero(~self.missing, axis=1), np.ones(len(weights))
        if fit.df < math.inf:
            squared_distances = fit.scatter_model.compute_distances(self.residuals).squared
            self.t_weights, curvature = self.compute_t_weights(
                squared_distances * weights / self.weight_scale if has_precision else squared_distances, observed_counts
            )
            weights = weights * (
                curvature if use_observed_curvature else (fit.df + observed_counts) / (fit.df + observed_counts + 2)
            )
        self.fit = dataclasses.replace(
            fit, information=self._build_information(self.design, weights / self.dispersion_factor)
        )

    @property
    def rank(self) -> float:
        return self.fit.information.rank / len(self.estimates)

    @property
    def output_df(self) -> FloatArray:
        """The residual degrees of freedom that each output has in its own rows, or NaN if it has none."""
        return np.where(self.observation_counts > self.rank, self.observation_counts - self.rank, np.nan)

    def compute_row_scores(
        self, X: DataLike | None, observations: ObservationData, rows: RowSelection, weights: FloatArray | None
    ) -> RowScores:
        scores = np.where(self.missing, 0, self.residuals) * self.t_weights[:, None]
        for rows_by_pattern, precisions in self._iterate_patterns():
            for pattern_rows, precision in zip(rows_by_pattern, precisions, strict=True):
                scores[pattern_rows] = scores[pattern_rows] @ precision
        return RowScores(design=self.design, scores=scores / self.dispersion_factor, is_observed=~self.missing)

    def _iterate_patterns(self) -> Iterator[tuple[list[IndexArray], FloatArray]]:
        """Yield, for a batch of missing-value patterns, each one's rows and precision, which is 0 where missing."""
        patterns, index = group_missing_patterns(self.missing)
        rows_by_pattern = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
        scales = np.sqrt(self.fit.scatter_model.diagonal())
        correlation = self.fit.scatter_model.to_dense() / scales / scales[:, None]
        step = max(_BATCH_ELEMENTS // max(self.estimates.shape) ** 2, 1)
        for first in range(0, len(patterns), step):
            is_observed = ~patterns[first : first + step]
            is_pair_observed = is_observed[:, None] & is_observed[:, :, None]
            inverses = np.linalg.inv(np.where(is_pair_observed, correlation, np.eye(len(scales))))
            yield rows_by_pattern[first : first + step], inverses * is_pair_observed / scales / scales[:, None]

    def _build_information(self, design: Design, weights: FloatArray) -> Information:
        fit, (output_count, term_count) = self.fit, self.estimates.shape
        center = fit.centre * fit.fit_intercept
        features = np.column_stack([np.ones((len(design), int(fit.fit_intercept))), design.to_dense() - center])
        total = np.zeros((output_count * output_count, term_count * term_count))
        for rows_by_pattern, precisions in self._iterate_patterns():
            grams = np.array(
                [
                    (features[pattern_rows].T * weights[pattern_rows]) @ features[pattern_rows]
                    for pattern_rows in rows_by_pattern
                ]
            )
            total += precisions.reshape(len(grams), -1).T @ grams.reshape(len(grams), term_count * term_count)
        matrix = (
            total.reshape(output_count, output_count, term_count, term_count)
            .transpose(0, 2, 1, 3)
            .reshape(output_count * term_count, output_count * term_count)
        )
        with create_thread_team(None, len(matrix) ** 3 / 3) as thread_team:
            lower, scale, aliased, _ = factorize(thread_team, matrix)
        return Information(lower, scale, aliased, center, fit.fit_intercept)
