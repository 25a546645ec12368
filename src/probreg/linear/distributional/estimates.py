"""The fields of a distributional regression's result, and the statistics that follow from them."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np

from probreg._linalg.information import Information, compute_centered_diagonal
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg._validation.weight_types import ResolvedWeightType
from probreg.families.class_totals import LabelSampleHolder, solve_shrinkage_center
from probreg.families.distributional import Distributional
from probreg.families.null_shrinkage import LabelFitStatistics, compute_calibration_slope, compute_slope_norm
from probreg.families.ordinal import Ordinal
from probreg.linear.mixed.result import AdditiveFit
lazy from probreg.linear.effects.result import EffectsFit


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DistributionalEstimates(LabelSampleHolder):
    """The base of `DistributionalFit`, which documents the fields."""

    family: Distributional
    coef: dict[str, FloatArray]
    intercept: dict[str, float]
    loglik: float
    n_iter: int
    converged: bool
    n_obs: float
    information: Information | None
    centre: FloatArray
    separated: BoolArray
    penalised: bool
    exact: bool
    row_inputs: tuple[str, ...]
    feature_names: dict[str, tuple[str, ...] | None]
    output_names: tuple[str, ...] | None
    weight_type: ResolvedWeightType = "frequency"
    parameter_uncertainty: bool = False
    weight_sum: float | None = None
    ridge: FloatArray | None = None
    has_fractional_response: bool = False
    pooled_predictors: FloatArray | None = None
    pooling_weight: float = 0.0
    null_model: dict[str, float] | None = None
    finite_coef: FloatArray | None = None
    has_no_events: bool = False
    location_unit: float = 1.0
    boundary_margin: float = 0.0
    label_statistics: dict[str, float] | None = None
    null_logits: FloatArray | None = None
    label_sample: FloatArray | None = None
    feature_variances: FloatArray | None = None
    has_shared_features: bool = False
    at_limit: tuple[str, ...] = ()
    additive: AdditiveFit | None = None
    effects: EffectsFit | None = None
    scale_information_fraction: float = 1.0
    pearson: float | None = None
    is_incomplete: bool = False
    is_truncated: bool = False
    observation_checksums: dict[str, FloatArray] | None = None
    row_count: float | None = None
    weight_histogram: FloatArray | None = None

    @functools.cached_property
    def _coefficient_bounds(self) -> IndexArray:
        return np.cumsum([0, *(len(coef) + 1 for coef in self.coef.values())])

    @property
    def exact_row_equivalent(self) -> float:
        """The number of exact outcomes that have as much information about the scale as the observations have."""
        return self.n_obs * self.scale_information_fraction

    def count_coefficients(self) -> FloatArray:
        """Return each parameter's effective number of coefficients, with its intercept. A penalty lowers it."""
        if self.additive is not None:
            return self.additive.edf.clip(min=1)
        if self.information is None:
            return np.array([np.count_nonzero(coef) + 1.0 for coef in self.coef.values()])
        counts = 1.0 - self.information.aliased
        if self.ridge is not None:
            counts -= self.n_obs * self.ridge * np.diag(self.information.centered_covariance)
        return np.add.reduceat(counts, self._coefficient_bounds[:-1]).clip(min=1)

    @functools.cached_property
    def _label_fit_statistics(self) -> LabelFitStatistics:
        assert self.label_statistics is not None
        class_count, norm = self.family.n_predictors + 1, math.nan
        if self.has_shared_features:
            slopes = np.array(list(self.coef.values()))
            if self.finite_coef is not None:
                slopes = self.finite_coef.reshape(len(slopes), -1)[:, 1:]
            norm = float(
                compute_slope_norm(
                    slopes, self._compute_feature_variances(), class_count=class_count, is_penalized=self.penalised
                )
            )
        return LabelFitStatistics(
            class_count=class_count,
            observation_count=self.n_obs,
            parameter_count=len(self.separated) if self.separated.any() else self.count_coefficients().sum(),
            slope_norm=norm,
            **self.label_statistics,
        )

    @functools.cached_property
    def _calibration_slope(self) -> float:
        """The factor on the predictors of class labels, about those of the null model."""
        return 1.0 if self.label_statistics is None else float(compute_calibration_slope(self._label_fit_statistics))

    @functools.cached_property
    def _null_predictors(self) -> FloatArray:
        """The predictors about which `_calibration_slope` shrinks."""
        assert self.null_logits is not None
        if self.label_sample is None:
            return self.null_logits
        slope, statistics = self._calibration_slope, self._label_fit_statistics
        nulls = self._label_sign * self.null_logits
        return self._label_sign * solve_shrinkage_center(self.family.link, self.label_sample, nulls, slope, statistics)

    @property
    def _label_sign(self) -> float:
        """The sign of the predictors in `label_sample`. The first ordinal class has minus the location as its own."""
        return -1.0 if isinstance(self.family, Ordinal) else 1.0

    def _compute_feature_variances(self) -> FloatArray:
        """Return the variances of the first predictor's features, under the weights of its information."""
        if self.feature_variances is not None:
            return self.feature_variances
        assert self.information is not None
        span = slice(1, self._coefficient_bounds[1])
        diagonal = compute_centered_diagonal(self.information.lower, self.information.scale, span)
        ridge = 0 if self.ridge is None else self.n_obs * self.ridge[span]
        return np.asarray(
            np.fmax(diagonal - ridge, 0) * (self.information.scale[0] / self.information.lower[0, 0]) ** 2
        )


def split_coefficients(values: FloatArray, family: Distributional, bounds: IndexArray) -> dict[str, Any]:
    """Return the fields `coef` and `intercept`. `bounds` has the index of each parameter's intercept in `values`."""
    spans = list(zip(family.parameter_names, itertools.pairwise(bounds.tolist()), strict=True))
    return {
        "coef": {name: values[first + 1 : end] for name, (first, end) in spans},
        "intercept": {name: values.item(first) for name, (first, _) in spans},
    }
