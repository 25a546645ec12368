"""The steps from a GLM's estimates to its calibrated predictions, which one fit and a batch of fits share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from probreg._data.batch_variance import InformationBatch
from probreg._linalg.information import Information
from probreg._typing import BoolArray, DataLike, FloatArray, IndexArray
from probreg._validation import as_numbers, as_row_values, require_finite, require_rows
from probreg.families import Family
from probreg.families.class_totals import LabelSampleHolder, solve_shrinkage_center
from probreg.families.links import invert_link
from probreg.families.null_shrinkage import (
    PRIOR_EVENT_COUNT,
    LabelFitStatistics,
    apply_calibration_slope,
    compute_calibration_slope,
)
from probreg.families.predictive import Uncertainty
from probreg.linear.glm.labels import compute_label_statistics, find_label_fits, may_overfit
from probreg.linear.glm.uncertainty import GLMFields, PerFit, compute_uncertainty
from probreg.linear.separation import move_off_boundary, replace_limits

_NO_UNCERTAINTY = Uncertainty(np.zeros(()), np.zeros(()), np.ones(()), np.full((), np.inf))


class GLMResult(GLMFields, LabelSampleHolder):
    """The base of `GLMFit` and `GLMFits`. Each cached value is computed in the first call of `predict_dist`."""

    power: PerFit
    boundary_parameters: PerFit
    finite_dispersion: PerFit
    has_no_events: PerFit

    @property
    def _predictive_dispersion(self) -> PerFit:
        return self.dispersion if self.finite_dispersion is None else self.finite_dispersion

    @property
    def _has_terms(self) -> bool:
        """Whether the design has smooths or grouped effects, which their estimated priors have already shrunk."""
        return False

    @property
    def _information(self) -> Information | InformationBatch | None:
        raise NotImplementedError

    def _count_parameters(self) -> FloatArray:
        """Return each fit's effective number of parameters."""
        raise NotImplementedError

    @functools.cached_property
    def _effective_parameter_count(self) -> FloatArray:
        return self._count_parameters()

    @functools.cached_property
    def _is_label_fit(self) -> BoolArray:
        return find_label_fits(self) & (not self._has_terms) & np.logical_not(self.has_no_events)

    @functools.cached_property
    def _label_statistics(self) -> LabelFitStatistics:
        return compute_label_statistics(self, self._effective_parameter_count, self._information)

    @functools.cached_property
    def _calibration_slope(self) -> FloatArray:
        if not self._is_label_fit.any():
            return np.ones(self._is_label_fit.shape)
        return np.where(self._is_label_fit, compute_calibration_slope(self._label_statistics), 1.0)

    @functools.cached_property
    def _null_predictors(self) -> FloatArray:
        """The predictors about which `_calibration_slope` shrinks, in the shape of `intercept`."""
        nulls = np.asarray(self.null_intercept if self.null_logits is None else self.null_logits)
        if self.label_sample is None:
            return nulls * self.fit_intercept
        slope, statistics = self._calibration_slope, self._label_statistics
        return solve_shrinkage_center(self.family.link, self.label_sample, nulls, slope, statistics)

    @functools.cached_property
    def _uncertainty(self) -> Uncertainty:
        uncertainty = compute_uncertainty(
            self,
            self._effective_parameter_count,
            # A fit to labels has a calibration slope instead.
            is_shrinkable=not self._has_terms and ~self._is_label_fit,
            calibration_slope=self._calibration_slope,
        )
        if not np.any(self.has_no_events):
            return uncertainty
        # The limit of such a fit has no information from which to estimate an error.
        fields = zip(_NO_UNCERTAINTY, uncertainty, strict=True)
        return Uncertainty(*(np.where(self.has_no_events, neutral, values) for neutral, values in fields))

    @functools.cached_property
    def _finite_fit(self) -> Self:
        return dataclasses.replace(self, coef=self.finite_coef, intercept=self.finite_intercept)  # type: ignore[type-var]

    @functools.cached_property
    def _boundary_margin(self) -> FloatArray:
        """For a fit on the boundary, the mean at which all its rows would expect half an event, and otherwise 0."""
        with np.errstate(all="ignore"):
            mean, exponent = invert_link(self.family.link, np.asarray(self.null_intercept)), 1.0
            event_count = self.outcome_sum * (1 if self.weight_type == "precision" else self.n_obs / self.weight_sum)
            if self.power is not None:
                exponent = 2 - self.power
                event_count = event_count / (exponent * self.dispersion * mean ** (self.power - 1))
            margin = mean * (PRIOR_EVENT_COUNT / np.maximum(event_count, 1)) ** (1 / exponent)
        has_margin = self.family.has_mass_at_zero & self.boundary_parameters.any(axis=-1) & (self.outcome_sum > 0)
        return np.where(has_margin, margin, 0.0)

    def _includes_uncertainty(self, size: FloatArray | None, weights: FloatArray | None) -> bool:
        """Return whether a prediction needs `_uncertainty`."""
        if not self.parameter_uncertainty or can_widen(self.family, size, weights):
            return self.parameter_uncertainty
        # A fit to several trials shrinks an overfitted mean for a single trial too.
        is_shrinkable = self.family.accepts_trials and not self._has_terms
        return is_shrinkable and bool((may_overfit(self) & ~self._is_label_fit).any())

    def _calibrate_predictors(
        self,
        compute_predictors: Callable[[Self], FloatArray],
        offset: DataLike | None,
        group_indices: IndexArray | None = None,
    ) -> FloatArray:
        """Return the predictors of `predict_dist`, which are finite if separated, and shrunk if they overfit labels."""
        predictors = compute_predictors(self)
        if not self.parameter_uncertainty:
            return predictors
        if self.finite_coef is not None:
            predictors = replace_limits(self.family, predictors, compute_predictors(self._finite_fit))
        if self.boundary_parameters is not None and self._boundary_margin.any():
            margin = self._boundary_margin if group_indices is None else self._boundary_margin[group_indices]
            predictors = move_off_boundary(self.family, predictors, margin)
        if not (self._calibration_slope < 1).any():
            return predictors
        nulls, slopes = (
            values if group_indices is None else values[group_indices]
            for values in (self._null_predictors, self._calibration_slope)
        )
        null_predictors = add_offset(np.full(predictors.shape, nulls), offset, False)
        slopes = slopes[..., None] if self.family.is_categorical else slopes
        return apply_calibration_slope(predictors, null_predictors, slopes)


def can_widen(family: Family, size: np.ndarray | None, weights: np.ndarray | None) -> bool:
    """The mean alone determines the distribution of one trial."""
    is_single_trial = family.accepts_trials and size is None and weights is None
    return family.n_predictors == 1 and not family.is_categorical and not is_single_trial


def as_offset(offset: DataLike | None, rows: int, predictors: int) -> np.ndarray:
    """Return the offset as a vector, or with a column for each of several predictors."""
    if predictors == 1:
        return as_row_values(offset, "offset", rows)
    values = as_numbers(offset, "offset")
    if values.ndim != 2 or values.shape[1] != predictors:
        raise ValueError(f"offset needs a column for each of {predictors} predictors, but its shape is {values.shape}.")
    require_rows("offset", len(values), rows)
    return values


def add_offset(predictors: np.ndarray, offset: Any, is_required: bool) -> np.ndarray:
    if offset is None:
        if is_required:
            raise ValueError("The model was fitted with an offset. Pass offset=, or offset=0 to omit it.")
        return predictors
    if predictors.ndim == 1 or np.ndim(offset) == 2:
        values = as_offset(offset, len(predictors), 1 if predictors.ndim == 1 else predictors.shape[1])
    else:
        values = as_row_values(offset, "offset", len(predictors))
    require_finite(values, "offset")
    predictors += values if values.ndim == predictors.ndim else values[:, None]
    return predictors


def add_null_offset(uncertainty: Uncertainty, predictors: FloatArray, offset: DataLike | None) -> Uncertainty:
    """Return the uncertainty whose `null_predictor` includes the offset that `predictors` have."""
    if offset is None or not np.any(uncertainty.null_weight):
        return uncertainty
    null_predictors = np.full(predictors.shape, uncertainty.null_predictor)
    return uncertainty._replace(null_predictor=add_offset(null_predictors, offset, False))
