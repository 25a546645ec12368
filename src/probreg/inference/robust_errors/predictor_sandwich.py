"""The sandwich of a model in which each linear predictor has its own design."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
lazy from scipy import linalg

from probreg._data.design import Design
from probreg._data.predictor_variance import compute_predictor_covariance
from probreg._typing import FloatArray, IndexArray
from probreg.inference.robust_errors import unit_leverage
from probreg.inference.robust_errors.clusters import ClusterCodes
from probreg.inference.robust_errors.sandwich import RowScores, RowSums, Sandwich
from probreg.inference.robust_errors.unit_leverage import LEVERAGE_TOLERANCE
from probreg.inference.robust_errors.whitened_design import compute_centered_gram, split_rows, uncenter_root
from probreg.linear.distributional.result import DistributionalFit
from probreg.linear.effects.rows import add_arrays


@dataclass(frozen=True, kw_only=True)
class PredictorScores(RowScores):
    """The information of a row is the lower triangle over its predictors, packed by rows."""

    designs: Sequence[Design]
    expected_information: FloatArray
    observed_information: FloatArray | None  # None if the fit's information is already the observed one


class PredictorSandwich(Sandwich):
    """Meats are summed in the centered coordinates, and whitened afterwards."""

    rows: PredictorScores
    has_whitened_scores = False

    def __init__(
        self, fit: DistributionalFit, rows: PredictorScores, weights: FloatArray | None, has_frequency_weights: bool
    ) -> None:
        assert fit.information is not None
        super().__init__(fit.information, rows, weights, has_frequency_weights)
        self.output_count, self.is_joint = 1, True
        effect_terms = () if fit.effects is None else fit.effects.terms
        self.has_absorbed_intercept = any(term.predictor == 0 and not term.is_random for term in effect_terms)
        self.spans = [slice(*ends) for ends in itertools.pairwise(fit._coefficient_bounds)]
        self.centers = [fit.centre[span][1:] for span in self.spans]
        self.penalty = np.zeros(self.parameter_count) if fit.ridge is None else fit.n_obs * fit.ridge

    @override
    def compute_heteroskedastic_meat(self, leverage_power: float) -> FloatArray:
        if self.rows.absorbed is not None:
            if leverage_power:
                raise ValueError(
                    "HC2 and HC3 are not computed for a distributional model with fixed effects or large random "
                    'effects. Use cov_type="HC1", or pass clusters=.'
                )
            return self.whiten_meat(self._sum_row_products(self._row_factors))
        scores = self._inflate_scores(leverage_power) if leverage_power else self.rows.scores
        scores = scores * self._row_factors[:, None]
        return self.whiten_meat(self._compute_gram(lambda j, k: scores[:, j] * scores[:, k])[None])

    @override
    def compute_clustered_meat(self, codes: ClusterCodes) -> FloatArray:
        return self.whiten_meat(self._sum_cluster_products(codes))

    @override
    def compute_newey_west_meat(self, lags: int, order: IndexArray | None) -> FloatArray:
        return self.whiten_meat(super().compute_newey_west_meat(lags, order))

    @functools.cached_property
    @override
    def model_root(self) -> FloatArray:
        root = self.design.whitener.copy(order="K")
        uncenter_root(root, self.centers)
        return root

    @override
    def _compute_observed_information(self, sums: RowSums) -> FloatArray | None:
        if self.rows.observed_information is None or self.rows.absorbed is not None:
            return None
        if (gram := sums.reduce(_sum_observed_information, _add_complete_arrays)) is None:
            return None
        whitened = self.whiten_meat(gram + np.diag(self.penalty)) + np.diag(self.information.aliased)
        # Away from a maximum it need not be positive definite, and the expected information remains.
        is_valid = np.isfinite(whitened).all() and not unit_leverage.has_eigenvalue_below(whitened, 0)
        return whitened if is_valid else None

    @override
    def find_unit_leverage(
        self, sums: RowSums, meat: FloatArray, dimension: int | None, leverage_power: float, is_penalized: bool
    ) -> FloatArray:
        free = np.flatnonzero(~self.information.aliased)
        first_meat = meat[0].take(free, axis=0).take(free, axis=1)
        threshold = self._compute_eigenvalue_threshold(sums, first_meat, is_clustered=dimension is not None)
        if not unit_leverage.has_eigenvalue_below(first_meat, threshold):
            return np.zeros((self.parameter_count, 0))
        blocks = [
            np.zeros((1 + len(center), 0))
            if self.penalty[span].any()
            else self._find_predictor_directions(sums, dimension, center, True, index)
            for index, (center, span) in enumerate(zip(self.centers, self.spans, strict=True))
        ]
        return unit_leverage.whiten_directions(self.information, linalg.block_diag(*blocks))

    @override
    def compute_scores(self, rows: slice | IndexArray, factor: FloatArray) -> FloatArray:
        scores = self.rows.scores[rows] * factor[rows, None]
        products = np.empty((len(scores), self.parameter_count))
        dense = {design: design[rows].to_dense() for design in dict.fromkeys(self.rows.designs)}
        for design, center, span, column in zip(self.rows.designs, self.centers, self.spans, scores.T, strict=True):
            products[:, span.start] = column
            np.multiply(dense[design] - center, column[:, None], out=products[:, span.start + 1 : span.stop])
        if self.rows.absorbed is not None:
            products -= np.einsum("rk,krp->rp", scores, self.rows.absorbed.project_rows(rows))
        return products[:, None]

    @override
    def select_predictor(self, index: int) -> tuple[Design, FloatArray]:
        return self.rows.designs[index], self.weights

    @override
    def whiten_meat(self, matrices: FloatArray) -> FloatArray:
        return self.design.whitener.T @ matrices @ self.design.whitener

    def _compute_gram(self, compute_weights: Callable[[int, int], FloatArray]) -> FloatArray:
        """Return the matrix whose block `j, k` sums the products of those predictors' columns with their weights."""
        gram = np.empty((self.parameter_count, self.parameter_count))
        for k, j in itertools.combinations_with_replacement(range(len(self.spans)), 2):
            block = self._compute_cross_gram(j, k, compute_weights(j, k))
            gram[self.spans[j], self.spans[k]], gram[self.spans[k], self.spans[j]] = block, block.T
        return gram

    def _compute_cross_gram(self, j: int, k: int, weights: FloatArray) -> FloatArray:
        first, second = self.rows.designs[j], self.rows.designs[k]
        if first.shape[1] < second.shape[1]:
            return self._compute_cross_gram(k, j, weights).T
        if not second.shape[1]:
            sums = first.transposed_product(weights) if first.shape[1] else 0.0
            return np.r_[weights.sum(), sums - weights.sum() * self.centers[j]][:, None]
        if first is second and np.array_equal(self.centers[j], self.centers[k]):
            return compute_centered_gram(first, weights, self.centers[j], True)
        joined, end = Design([*first.blocks, *second.blocks]), 1 + first.shape[1]
        gram = compute_centered_gram(joined, weights, np.r_[self.centers[j], self.centers[k]], True)
        return gram[:end, np.r_[0, end : len(gram)]]

    def _inflate_scores(self, leverage_power: float) -> FloatArray:
        """Return `(I - H) ** (-leverage_power / 2) @ score`, where `H` is the row's block of the hat matrix."""
        count, result = len(self.spans), self.rows.scores.copy()
        weights = self.weights if not self.has_frequency_weights else np.ones(self.row_count)
        first, second = np.tril_indices(count)
        for rows in split_rows(self.row_count, count**2):
            designs = [design[rows] for design in self.rows.designs]
            covariance = compute_predictor_covariance(self.information.centered_covariance, designs, self.centers, True)
            information = np.zeros(covariance.shape)
            information[:, first, second] = self.rows.expected_information[rows] * weights[rows, None]
            # Unit diagonals keep the eigenvalues of parameters with different units accurate.
            scale = np.sqrt(np.abs(np.diagonal(information, axis1=1, axis2=2)))
            scale = np.where(scale > 0, scale, 1)
            values, vectors = np.linalg.eigh(information / scale[:, None] / scale[:, :, None])
            root = scale[:, :, None] * vectors * np.sqrt(values.clip(min=0))[:, None]
            leverages, vectors = np.linalg.eigh(root.mT @ covariance @ root)
            leverages = leverages.clip(min=LEVERAGE_TOLERANCE)
            complement = np.where(leverages < 1 - LEVERAGE_TOLERANCE, 1 - leverages, np.inf)
            gains, root = (complement ** (-leverage_power / 2) - 1) / leverages, root @ vectors
            result[rows] += np.matvec(root, gains * np.matvec(root.mT, np.matvec(covariance, result[rows])))
        return result


def _sum_observed_information(sums: RowSums) -> FloatArray | None:
    sandwich = sums.sandwich
    assert isinstance(sandwich, PredictorSandwich)
    if (observed := sandwich.rows.observed_information) is None:
        return None
    return sandwich._compute_gram(lambda j, k: sandwich.weights * observed[:, j * (j + 1) // 2 + k])


def _add_complete_arrays(parts: list[FloatArray | None]) -> FloatArray | None:
    """If any chunk has a censored row, the fit's information is the observed one already."""
    present = [part for part in parts if part is not None]
    return add_arrays(present) if len(present) == len(parts) else None
