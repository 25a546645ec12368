"""The result of many independent generalized linear models."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from probreg._data.batch_variance import InformationBatch
from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._data.design import Design
from probreg._data.precision_weights import read_precision_weights
from probreg._linalg.information import Information
from probreg._results.batch import BatchResult, predict_grouped_location
from probreg._runtime.tasks import list_row_blocks
from probreg._typing import DataLike, FloatArray, IndexArray, LabelsLike
from probreg._validation.weight_types import ResolvedWeightType
from probreg.distributions.base import Distribution
from probreg.distributions.univariate import CompiledDistribution
from probreg.families.base import Family, replace_unchecked
from probreg.families.predictive import Uncertainty, build_distribution, require_binomial_response
from probreg.linear.glm.base_result import GLMResult, add_null_offset, add_offset
from probreg.linear.glm.result import (
    GLMFit,
    clip_to_boundary,
    compute_linear_predictors,
    read_exposure_or_trials,
    read_new_rows,
)
from probreg.linear.glm.uncertainty import count_parameters

__all__ = ["GLMFits"]

_MAX_DENSE_ELEMENTS = 1 << 22
_INFORMATION_FIELDS = ("information_lower", "information_scale", "information_aliased", "centre")
_OPTIONAL_FIELDS = (
    "boundary_parameters",
    "has_fractional_response",
    "row_count",
    "weight_histogram",
    "mean_information",
    "parameter_count",
    "ridge_ratios",
    "null_intercept",
    "outcome_sum",
    "null_logits",
    "label_sample",
    "finite_coef",
    "finite_intercept",
    "finite_deviance",
    "finite_dispersion",
    "has_no_events",
    "feature_variances",
)
_STATISTIC_FIELDS = ("dispersion", "power", "deviance", "null_deviance", "pearson", "n_obs", "weight_sum")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GLMFits(BatchResult, GLMResult):
    """Independent GLMs, from `groups=` or a 2-D `y`.

    Each array has a first axis over the groups, if there are any, and then one over the columns of a 2-D `y`.
    `fits[label]` is one group's result, and without groups `fits[j]` or `fits[name]` is one column's. A fit that failed
    holds NaN, `status` names the cause, and asking for that fit raises its error.

    Attributes
    ----------
    coef, intercept, logliks, n_iter, converged, dispersion, deviance, null_deviance, pearson : ndarray
        Each fit's, as in `GLMFit`.
    n_obs, weight_sum, aliased, separated, intercept_separated : ndarray
        These are as in `GLMFit`, with one entry for each fit.
    on_boundary : ndarray
        Whether each fit's optimum lies on the boundary of the valid means.
    power, boundary_parameters, has_fractional_response, row_count, weight_histogram : ndarray or None
        These are as in `GLMFit`, with one entry for each fit.
    mean_information, parameter_count, ridge_ratios, feature_variances : ndarray or None
        These are as in `GLMFit`, with one entry for each fit.
    null_intercept, outcome_sum, null_logits, label_sample : ndarray or None
        These are as in `GLMFit`, with one entry for each fit.
    finite_coef, finite_intercept, finite_deviance, finite_dispersion, has_no_events : ndarray or None
        As in `GLMFit`, if any fit is separated. The other fits have their own estimates here.
    information_lower, information_scale, information_aliased, centre : ndarray or None
        The parts of each fit's `information`.
    family : Family
        As it was passed, without the shape parameters that were estimated.
    fit_intercept, has_offset, has_exposure, has_repeated_trials, parameter_uncertainty : bool
        These are as in `GLMFit`, and apply to all fits.
    weight_type : str
        The meaning of the sample weights.
    alpha, l1_ratio : float
        The strength of the penalty, and the fraction of it that is a lasso.
    """

    dispersion: np.ndarray
    power: np.ndarray | None
    deviance: np.ndarray
    null_deviance: np.ndarray
    pearson: np.ndarray
    n_obs: np.ndarray
    weight_sum: np.ndarray
    aliased: np.ndarray
    separated: np.ndarray
    intercept_separated: np.ndarray
    family: Family
    fit_intercept: bool
    alpha: float
    l1_ratio: float
    has_offset: bool
    has_exposure: bool
    information_lower: np.ndarray | None = None
    information_scale: np.ndarray | None = None
    information_aliased: np.ndarray | None = None
    centre: np.ndarray | None = None
    weight_type: ResolvedWeightType = "frequency"
    parameter_uncertainty: bool = False
    boundary_parameters: NDArray[np.bool_] | None = None
    has_fractional_response: NDArray[np.bool_] | None = None
    row_count: NDArray[np.float64] | None = None
    weight_histogram: NDArray[np.float64] | None = None
    mean_information: NDArray[np.float64] | None = None
    parameter_count: NDArray[np.float64] | None = None
    ridge_ratios: NDArray[np.float64] | None = None
    null_intercept: NDArray[np.float64] | None = None
    outcome_sum: NDArray[np.float64] | None = None
    null_logits: NDArray[np.float64] | None = None
    label_sample: NDArray[np.float64] | None = None
    finite_coef: NDArray[np.float64] | None = None
    finite_intercept: NDArray[np.float64] | None = None
    finite_deviance: NDArray[np.float64] | None = None
    finite_dispersion: NDArray[np.float64] | None = None
    feature_variances: NDArray[np.float64] | None = None
    has_no_events: NDArray[np.bool_] | None = None
    has_repeated_trials: bool = False

    _stacked: ClassVar[tuple[str, ...]] = (
        *BatchResult._stacked,
        *_STATISTIC_FIELDS,
        *("aliased", "separated", "intercept_separated"),
        *_OPTIONAL_FIELDS,
        *_INFORMATION_FIELDS,
    )

    def _single(self, index: int, output_names: tuple[str, ...] | None) -> GLMFit:
        stacks = {name: getattr(self, name) for name in self._stacked if name not in _INFORMATION_FIELDS}
        fields: dict[str, Any] = {
            name: stack if stack is None else stack.item(index) if stack.ndim == 1 else stack[index]
            for name, stack in stacks.items()
        }
        if not np.any(fields["boundary_parameters"]):
            fields["boundary_parameters"] = None
        fields = {name: value for name, value in fields.items() if value is not None or name not in _OPTIONAL_FIELDS}
        return GLMFit(
            family=self.family.fitted(fields["dispersion"], fields["power"]),
            loglik=fields.pop("logliks"),
            fit_intercept=self.fit_intercept,
            feature_names=self.feature_names,
            output_names=output_names,
            classes=self.family.get_classes(),
            information=None if self.information_lower is None else self._get_information(index),
            alpha=self.alpha,
            l1_ratio=self.l1_ratio,
            dispersion_estimated=self.dispersion_estimated,
            power_estimated=self.power_estimated,
            has_offset=self.has_offset,
            has_exposure=self.has_exposure,
            has_repeated_trials=self.has_repeated_trials,
            weight_type=self.weight_type,
            parameter_uncertainty=self.parameter_uncertainty,
            **fields,
        )

    @dispatch_dask_inputs
    def linear_predictor(
        self,
        X: DataLike | None = None,
        *,
        groups: LabelsLike | None = None,
        offset: DataLike | None = None,
        n_threads: int | None = None,
    ) -> np.ndarray:
        """Return each row's linear predictor under its group's fit.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix or Design of shape (rows, features), optional
            None for a fit without features.
        groups : array_like of shape (rows,), or one label, optional
            Required if the fits had it.
        offset : array_like of shape (rows,), or a number, optional
            Required if the fit had it.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (rows,), (rows, responses) or (rows, predictors)
        """
        design = read_new_rows(self, X, groups=groups, offset=offset)
        return self._compute_predictors(design, self.group_positions(groups, len(design)), offset, n_threads)

    @dispatch_dask_inputs
    def predict(
        self,
        X: DataLike | None = None,
        *,
        groups: LabelsLike | None = None,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        n_threads: int | None = None,
    ) -> np.ndarray:
        """Return each row's mean under its group's fit.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix or Design of shape (rows, features), optional
            None for a fit without features.
        groups : array_like of shape (rows,), or one label, optional
            Required if the fits had it.
        offset, exposure : array_like of shape (rows,), or a number, optional
            Required if the fit had them.
        trials : array_like of shape (rows,), or a number, optional
            They do not change the binomial's mean, which is a probability.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (rows,), (rows, responses) or (rows, classes)
        """
        design = read_new_rows(self, X, groups=groups, offset=offset, exposure=exposure, trials=trials)
        group_indices = self.group_positions(groups, len(design))
        size = read_exposure_or_trials(self, exposure, trials, len(design))
        predictors = self._compute_mean_predictors(design, group_indices, offset, n_threads)
        if not self.separate:
            return self.family.mean(predictors, size)
        sizes = None if size is None else np.repeat(size, predictors.shape[1])
        return self.family.mean(predictors.ravel(), sizes).reshape(predictors.shape)

    @dispatch_dask_inputs
    def predict_dist(
        self,
        X: DataLike | None = None,
        *,
        groups: LabelsLike | None = None,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        sample_weight: DataLike | None = None,
        n_threads: int | None = None,
    ) -> Distribution:
        """Return the distribution of each row under its fit, as one batch.

        It includes the estimation error of the parameters, unless the fit had `parameter_uncertainty=False`.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix or Design of shape (rows, features), optional
            None for a fit without features.
        groups : array_like of shape (rows,), or one label, optional
            Required if the fits had it.
        offset, exposure : array_like of shape (rows,), or a number, optional
            Required if the fit had them.
        trials : array_like of shape (rows,), or a number, optional
            The binomial distribution is that of the number of successes in `trials`, which is 1 by default.
        sample_weight : array_like of shape (rows,), optional
            After a fit with precision weights, each row's precision, which is 1 by default.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        Distribution
        """
        require_binomial_response(self, trials)
        inputs = {"groups": groups, "offset": offset, "exposure": exposure, "trials": trials}
        design = read_new_rows(self, X, sample_weight=sample_weight, **inputs)
        group_indices = self.group_positions(groups, len(design))
        size = read_exposure_or_trials(self, exposure, trials, len(design))
        predictors = self._calibrate_predictors(
            lambda fits: fits._compute_mean_predictors(design, group_indices, offset, n_threads), offset, group_indices
        )
        weights = read_precision_weights(sample_weight, self.weight_type, len(design))
        # A family reads a single column as a vector.
        is_single_column = self.separate and predictors.shape[1] == 1

        def select_rows(values: Any) -> np.ndarray:
            values = values if group_indices is None else values[group_indices]
            return values[..., 0] if is_single_column else values

        if self.separate and not is_single_column:
            size, weights = (None if values is None else values[:, None] for values in (size, weights))
        family, uncertainty, variance = self.family, None, None
        if self.power is not None:
            family = replace_unchecked(family, power=select_rows(self.power))
        if self._includes_uncertainty(size, weights):
            fields = map(select_rows, np.broadcast_arrays(*self._uncertainty))
            uncertainty = add_null_offset(Uncertainty(*fields), predictors, offset)
            if self._information is not None:
                variance = self._information.compute_variance(design, group_indices, n_threads)
                variance = variance if self.separate and not is_single_column else variance[:, 0]
        distribution = build_distribution(
            family, predictors, size, weights, select_rows(self._predictive_dispersion), uncertainty, variance
        )
        distribution = distribution[:, None] if is_single_column else distribution
        return cast("CompiledDistribution", distribution).named(self.output_names) if self.separate else distribution

    @property
    def dispersion_estimated(self) -> bool:  # type: ignore[override]
        return self.family.get_shape().get("dispersion", 1) is None

    @property
    def power_estimated(self) -> bool:  # type: ignore[override]
        return self.family.get_shape().get("power", 1) is None

    @property
    def on_boundary(self) -> NDArray[np.bool_]:
        flags = self.boundary_parameters
        return np.zeros(self.logliks.shape, bool) if flags is None else np.asarray(flags.any(axis=-1))

    @functools.cached_property
    def _information(self) -> InformationBatch | None:
        if self.information_lower is None:
            return None
        shape = (1 if self.groups is None else len(self), self.logliks.shape[-1] if self.separate else 1)
        stacks = (getattr(self, name) for name in _INFORMATION_FIELDS)
        lower, scale, aliased, centre = (stack.reshape(shape + stack.shape[self.logliks.ndim :]) for stack in stacks)
        return InformationBatch(lower, scale, aliased, centre, self.fit_intercept)

    def _count_parameters(self) -> FloatArray:
        if self._information is None:
            return count_parameters(self, None)
        matrices = self._information.whitening_matrices
        return count_parameters(self, matrices.reshape(self.logliks.shape + matrices.shape[2:]))

    def _get_information(self, index: int) -> Information:
        parts = (getattr(self, name)[index] for name in _INFORMATION_FIELDS)
        return Information(*parts, self.fit_intercept)  # type: ignore[call-arg]

    def _compute_predictors(
        self, design: Design, group_indices: IndexArray | None, offset: DataLike | None, n_threads: int | None
    ) -> FloatArray:
        if group_indices is None:
            predictors = compute_linear_predictors(design, self.coef, self.intercept, n_threads)
        else:
            design.require_finite()
            predictors = compute_grouped_predictors(design, group_indices, self.coef, self.intercept)
        return add_offset(predictors, offset, self.has_offset)

    def _compute_mean_predictors(
        self, design: Design, group_indices: IndexArray | None, offset: DataLike | None, n_threads: int | None
    ) -> FloatArray:
        predictors = self._compute_predictors(design, group_indices, offset, n_threads)
        return clip_to_boundary(self.family, predictors, self.intercept, group_indices)


def compute_grouped_predictors(
    design: Design, group_indices: IndexArray, coef: FloatArray, intercept: FloatArray
) -> FloatArray:
    """Return each row's predictors under its group's coefficients."""
    intercepts = intercept.reshape(len(intercept), -1)
    coef = coef.reshape(*intercepts.shape, design.shape[1])
    parts = list_row_blocks(max(len(design), 1), _MAX_DENSE_ELEMENTS // (design.shape[1] + 1) + 1)
    predictors = np.concatenate(
        [predict_grouped_location(design[p].to_dense(), group_indices[p], coef, intercepts) for p in parts]
    )
    return predictors[:, 0] if intercept.ndim == 1 else predictors
