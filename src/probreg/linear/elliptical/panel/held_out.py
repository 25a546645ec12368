"""Select the shrinkage, the overall scale and the degrees of freedom by cross-validated log-likelihood."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit

from probreg._core.panel.shape_estimation import DistanceSample, ShapeParameters
from probreg.errors import SingularScatterError
from probreg.linear.elliptical.panel.df_estimation import ModelSize, create_df_penalty
from probreg.linear.elliptical.panel.factor_target import fit_fold_target
from probreg.linear.elliptical.panel.initial_fit import InitialFit
from probreg.linear.elliptical.panel.iteration import maximize_likelihood
from probreg.linear.elliptical.panel.likelihood import Likelihood, ShrinkagePenalty
from probreg.linear.elliptical.panel.row_dependence import RowDependence
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, ScatterEstimator
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

FOLD_COUNT = 5
# Held-out distances are much smaller than in-sample ones only if the rows duplicate training rows.
MIN_HELD_OUT_SCALE = 0.5
# Held-out rows keep this fraction of their weight, so that a rare feature or a short history stays identified.
_HELD_OUT_WEIGHT_FRACTION = 1e-6
_MAX_TRIALS = 16
_FOLD_TOL, _FOLD_MAX_ITER = 3e-3, 25


class ShrinkageChoice(NamedTuple):
    shrinkage: float
    shape: ShapeParameters


class Validation(Protocol):
    sample: DistanceSample
    log_odds_range: tuple[float, float]
    log_odds_tolerance: float

    def evaluate_held_out(self, shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the held-out rows' squared distances and log-determinants."""


def select_shrinkage(
    validation: Validation,
    workspace: PanelWorkspace,
    initial_fit: InitialFit,
    shrinkage: float | None,
    shape: ShapeParameters,
) -> ShrinkageChoice:
    """Return the best scale and df at `shrinkage`, or at the best shrinkage if it is None.

    A degenerate fit predicts exactly fitted values best. So each output whose variance is at its
    lower bound adds 1 to the squared distances, and the shrinkage is then at least 0.5.
    """
    estimate_df, clamped_count = workspace.problem.df is None, int(initial_fit.is_variance_clamped.sum())
    # Held-out distances need no adjustment for the fitted parameters, only the prior.
    df_prior = create_df_penalty(
        workspace.problem, ModelSize(float(workspace.probabilities @ workspace.dimensions), 0, 0)
    )
    trials: dict[float, tuple[float, ShapeParameters]] = {}

    def compute_loss(trial: float) -> float:
        nonlocal shape
        squared_distances, log_dets = validation.evaluate_held_out(trial)
        squared_distances = squared_distances + clamped_count
        shape = validation.sample.fit_shape(squared_distances, shape, estimate_df, df_prior)
        trials[trial] = -validation.sample.compute_mean_log_density(squared_distances, log_dets, shape), shape
        return trials[trial][0]

    if shrinkage is not None:
        compute_loss(shrinkage)
        return ShrinkageChoice(shrinkage, shape)

    def compute_loss_at_log_odds(log_odds: float) -> float:
        try:
            return compute_loss(float(expit(log_odds)))
        except SingularScatterError:
            return 1e30 * (100 - log_odds)

    low, high = validation.log_odds_range
    _minimize_loss(compute_loss_at_log_odds, 0 if clamped_count else low, high, validation.log_odds_tolerance)
    best = min(trials, key=lambda trial: trials[trial][0])
    return ShrinkageChoice(best, trials[best][1])


def _minimize_loss(compute_loss: Callable[[float], float], low: float, high: float, tolerance: float) -> None:
    """Bracket the minimum, starting at high shrinkage where fits are fastest, then use parabolic interpolation."""
    losses = {point: compute_loss(point) for point in (2.0, 0.5)}
    for _ in range(_MAX_TRIALS):
        points = sorted(losses)
        index = min(range(len(points)), key=lambda point_index: losses[points[point_index]])
        best = points[index]
        if 0 < index < len(points) - 1:
            left, right = best - points[index - 1], points[index + 1] - best
            increases = losses[points[index - 1]] - losses[best], losses[points[index + 1]] - losses[best]
            trial = best + (increases[0] * right**2 - increases[1] * left**2) / (
                2 * (increases[0] * right + increases[1] * left) + 1e-300
            )
        else:
            trial = min(max(best + 1.3 * (best - points[index - 1 if index else 1]), low), high)
        if abs(trial - best) < tolerance:
            return
        losses[trial] = compute_loss(trial)


class KFoldValidation:
    """Cross-validation at fixed row weights, for the cases that have no closed-form leave-one-out distances."""

    log_odds_range, log_odds_tolerance = (-15.0, 4.0), 0.2

    def __init__(self, estimator: ScatterEstimator, initial_fit: InitialFit, dependence: RowDependence) -> None:
        workspace = estimator.workspace
        self._estimator, self._row_scales = estimator, initial_fit.row_scales
        fold_fractions = _assign_folds(workspace, dependence)
        fold_fractions = fold_fractions[fold_fractions.any(axis=1)]
        self._training_weights = workspace.probabilities * (1 - (1 - _HELD_OUT_WEIGHT_FRACTION) * fold_fractions)
        self._validation_mask = (fold_fractions > 0) & ~initial_fit.exact_fit_mask
        dimensions = np.broadcast_to(workspace.dimensions, fold_fractions.shape)
        self.sample = DistanceSample(
            (workspace.probabilities * fold_fractions)[self._validation_mask], dimensions[self._validation_mask]
        )
        self._targets = [
            fit_fold_target(workspace, initial_fit, training_weights) for training_weights in self._training_weights
        ]

    def set_weights(self, weights: np.ndarray) -> None:
        """Set the row weights of later evaluations. The folds' targets depend only on the initial fit."""
        self._weights = weights
        self._estimates: list[Estimate | None] = [None] * len(self._targets)

    def evaluate_held_out(self, shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
        # The penalty equals the same number of pseudo-observations in a fold's fit as in the full fit.
        shrinkage = min(shrinkage / (shrinkage + (1 - shrinkage) * (1 - 1 / FOLD_COUNT)), 1)
        squared_distances, log_dets = np.empty((2, *self._validation_mask.shape))
        for fold, (training_weights, target) in enumerate(zip(self._training_weights, self._targets, strict=True)):
            penalty = ShrinkagePenalty(shrinkage, target, self._row_scales)
            likelihood = Likelihood(
                training_weights,
                self._estimator.workspace.dimensions,
                penalty,
                ShapeParameters(math.inf),
                fixed_weights=self._weights,
            )
            evaluation = maximize_likelihood(
                self._estimator, likelihood, self._weights, self._estimates[fold], _FOLD_TOL, _FOLD_MAX_ITER
            ).evaluation
            squared_distances[fold], log_dets[fold] = evaluation.squared_distances, evaluation.log_dets
            self._estimates[fold] = None if self._estimator.is_direct else evaluation.estimate
        return squared_distances[self._validation_mask], log_dets[self._validation_mask]


def _assign_folds(workspace: PanelWorkspace, dependence: RowDependence) -> np.ndarray:
    """Return the fraction of each row in each fold, with shape (folds, rows).

    Serially dependent rows form contiguous folds of equal weight, and other rows are assigned round-robin. Identical
    rows share a fold. With few outputs they are assigned separately, as are the observations behind a frequency weight.
    """
    if (indices := dependence.group_indices) is not None:
        probabilities = np.bincount(indices, workspace.probabilities)
        midpoints = np.cumsum(probabilities) - probabilities / 2
        blocks = (FOLD_COUNT * midpoints + 1e-9).astype(np.intp).clip(max=FOLD_COUNT - 1)
        folds = blocks[indices] if dependence.is_serial else indices % FOLD_COUNT
        return (folds == np.arange(FOLD_COUNT)[:, None]).astype(float)
    order = np.argsort(workspace.row_indices)
    multiplicities = workspace.sample_weights[order]
    if (
        workspace.problem.weight_type != "frequency"
        or (multiplicities != np.rint(multiplicities)).any()
        or multiplicities.sum() > 2**52
    ):
        multiplicities = np.ones(len(order))
    cumulative_counts = (np.append(0, np.cumsum(multiplicities)) + np.arange(FOLD_COUNT)[:, None]) // FOLD_COUNT
    fold_fractions = np.empty((FOLD_COUNT, len(order)))
    fold_fractions[:, order] = np.diff(cumulative_counts, axis=1) / multiplicities
    return fold_fractions
