"""Closed-form leave-one-out validation of a full scatter without missing values."""

import math

import numpy as np

from probreg._core.linalg.arrays import apply_affine_map, compute_gram
from probreg._core.linalg.eigen import decompose_symmetric
from probreg._core.linalg.lapack_nogil import eigh
from probreg._core.panel.left_out_rows import LeftOutRows, evaluate_left_out_rows, whiten_rows
from probreg._core.panel.residuals import compute_leverages, sweep_rows
from probreg._core.panel.shape_estimation import DistanceSample
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.threads import run_interruptible_call
from probreg.linear.elliptical.panel.initial_fit import InitialFit
from probreg.linear.elliptical.panel.row_dependence import RowDependence
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, Evaluation
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

# With fewer rows than outputs, the coordinates of a row with a lower probability are rounding error.
_MIN_PROBABILITY = 1e-30
# Without a row that dominates a factor, the other rows still determine much of that factor, unlike a feature's slope.
_MAX_FACTOR_LEVERAGE = 0.5
# Relative to the specific variances. A weaker factor has no effect, and its direction is rounding error.
_MIN_FACTOR_VARIANCE = 1e-10


class LeaveOneOutValidation:
    """One eigendecomposition serves every row and every shrinkage intensity.

    The row weights are fixed. A row's contribution to the target is removed to first order, which assumes that the
    target's factors are strong: their scores then count as features.
    """

    log_odds_range, log_odds_tolerance = (-23.0, 9.0), 0.01

    def __init__(
        self, workspace: PanelWorkspace, initial_fit: InitialFit, weights: np.ndarray, dependence: RowDependence
    ) -> None:
        total = workspace.probabilities @ weights
        normalized_weights = workspace.probabilities * weights / total
        weight_fractions = dependence.group_probabilities * weights / total
        scales = 1 / np.sqrt(initial_fit.target.variances)
        loadings = initial_fit.target.loadings.T * scales
        factor_variances, rotation = eigh(loadings @ loadings.T)
        factor_variances = np.maximum(factor_variances, _MIN_FACTOR_VARIANCE)
        directions = (rotation / np.sqrt(factor_variances)).T @ loadings
        scores = workspace.project_residuals((directions * scales).T)
        whitened_scores = scores / np.sqrt(1 + factor_variances)
        factor_leverages = compute_leverages(workspace.thread_team, whitened_scores, normalized_weights)
        residual_fractions = 1 - weight_fractions * workspace.compute_leverages(normalized_weights)
        residual_fractions -= np.minimum(weight_fractions * factor_leverages, _MAX_FACTOR_LEVERAGE * residual_fractions)
        is_retained = (residual_fractions > 1e-6) & (weight_fractions < 1) & ~initial_fit.exact_fit_mask
        if not is_retained.any():
            raise ValueError("No row can be predicted from the others, so nothing can be held out. Add rows.")
        self.sample = DistanceSample(workspace.probabilities[is_retained], workspace.dimensions[is_retained])
        self._output_count = workspace.output_count
        self._thread_team = workspace.thread_team
        self._coef = workspace.coef
        self._mean_row_scale = float(normalized_weights @ initial_fit.row_scales)
        variance_fractions = weight_fractions / np.maximum(residual_fractions, 1e-6) / self._mean_row_scale
        whitened, mean_decrease, typical_decrease, log_remaining = whiten_rows(
            self._thread_team, workspace.residuals, scales, directions, scores, whitened_scores, variance_fractions
        )
        self._eigenvalues, self._squared_coordinates = _compute_spectrum(
            self._thread_team, whitened, normalized_weights, _MIN_PROBABILITY * weights / total
        )
        self.retained_rows = slice(None) if is_retained.all() else is_retained
        self._rows = LeftOutRows(
            weight_fractions=weight_fractions[is_retained],
            residual_fractions=residual_fractions[is_retained],
            factor_leverages=factor_leverages[is_retained],
            norms=self._sum_coordinates(np.ones_like(self._eigenvalues))[is_retained, 0] + 1e-300,
            mean_decrease=mean_decrease[is_retained],
            typical_decrease=typical_decrease[is_retained],
            log_remaining=log_remaining[is_retained],
            log_rescale=-self._output_count * np.log1p(-weight_fractions[is_retained]),
        )

    def _sum_coordinates(self, *weights: np.ndarray) -> np.ndarray:
        """Return each row's sums of squared coordinates, with a column for each of `weights`."""
        return sweep_rows(self._thread_team, self._squared_coordinates, vectors=np.array(weights).T)[1]

    def _invert_scatter(self, shrinkage: float) -> tuple[np.ndarray, float, float]:
        """Return the scatter's inverse eigenvalues in the row space, its log-determinant, and its inverse's trace."""
        target_weight, null_count = shrinkage * self._mean_row_scale, self._output_count - len(self._eigenvalues)
        inverse = 1 / ((1 - shrinkage) * self._eigenvalues + target_weight)
        log_det = null_count * math.log(target_weight) - np.log(inverse).sum()
        return inverse, log_det, inverse.sum() + null_count / target_weight

    def evaluate_full_sample(self, shrinkage: float) -> Evaluation:
        """Evaluate the fit to all rows without forming its scatter. The log-determinant omits the target's."""
        inverse, log_det, trace = self._invert_scatter(shrinkage)
        return Evaluation(Estimate(self._coef, ()), self._sum_coordinates(inverse)[:, 0], log_det, log_det, trace)

    def evaluate_held_out(self, shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
        target_weight, (inverse, log_det, trace) = shrinkage * self._mean_row_scale, self._invert_scatter(shrinkage)
        return evaluate_left_out_rows(
            self._rows,
            self._sum_coordinates(inverse, inverse**2)[self.retained_rows],
            shrinkage,
            target_weight,
            log_det,
            target_weight * trace / self._output_count,
        )


def _compute_eigh(thread_team: ThreadTeam, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    work = 10.0 * len(matrix) ** 3
    return run_interruptible_call(lambda: decompose_symmetric(thread_team, matrix), work, thread_team)


def _compute_spectrum(
    thread_team: ThreadTeam, residuals: np.ndarray, normalized_weights: np.ndarray, min_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of the residuals' second moments, and each row's squared coordinates along them."""
    if len(residuals) < residuals.shape[1]:
        roots = np.sqrt(normalized_weights)
        values, vectors = _compute_eigh(thread_team, compute_gram(thread_team, residuals.T) * np.outer(roots, roots))
        values = np.maximum(values, 0)
        squares = np.square(vectors, order="C")
        squares *= values
        return values, np.divide(squares, np.maximum(normalized_weights, min_weights + 1e-308)[:, None], out=squares)
    values, vectors = _compute_eigh(thread_team, compute_gram(thread_team, residuals, normalized_weights))
    coordinates = apply_affine_map(thread_team, residuals, vectors.T)
    return np.maximum(values, 0), np.square(coordinates, out=coordinates)
