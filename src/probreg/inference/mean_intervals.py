"""Confidence intervals for the predicted mean."""

import dataclasses
import functools
import inspect
import itertools
import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._data.design import as_design, as_new_design
from probreg._data.grouping import group_rows
from probreg._data.observations import NO_OBSERVATIONS, PREDICTION_INPUT_NAMES, ObservationData
from probreg._results.batch import BatchResult
from probreg._runtime.threads import limit_default_threads
from probreg._typing import DataLike, FloatArray, IndexArray, LabelsLike
from probreg._validation import as_number, as_numbers
from probreg._validation.weight_types import require_observations
from probreg.families import Family
from probreg.families.distributional import LocationScale, MeanDispersion
from probreg.inference.adapters import FitAdapter, SupportsPrediction, adapt_fit
from probreg.inference.coefficients import Inference
from probreg.inference.delta_method import compute_delta_method_bounds
from probreg.inference.linear import infer
from probreg.inference.linear_predictors import compute_fit_covariance, compute_null_root, compute_root_covariance
from probreg.inference.models import NamedCoefficients, RowSelection, build_model
from probreg.inference.robust_errors.unit_leverage import MAX_OMITTED_VARIANCE
from probreg.inference.robust_errors.whitened_design import uncenter_root
from probreg.linear.bayes.result import BayesFit
from probreg.linear.distributional.result import DistributionalFit, select_parameter_features
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.glm.result import GLMFit, read_exposure_or_trials, read_new_rows
from probreg.linear.joint.result import JointFit
lazy from probreg.linear.distributional.new_levels import average_predictors, compute_population_mean

type Interval = tuple[FloatArray, FloatArray]


def predict_mean_interval(
    fit: SupportsPrediction,
    X: DataLike | None = None,
    coverage: float = 0.95,
    *,
    inference: Inference | None = None,
    groups: LabelsLike | None = None,
    offset: DataLike | None = None,
    exposure: DataLike | None = None,
    trials: DataLike | None = None,
    n_threads: int | None = None,
) -> Interval:
    """Return a confidence interval for the mean that `predict` estimates, at each row of `X`.

    It reflects the error of the coefficients alone. For a new observation, use ``predict_dist(X).interval()``.

    Parameters
    ----------
    fit : result or fitted estimator
        Of a normal, t, generalized linear, joint, Bayesian or distributional model, or a batch of fits.
    X : array_like or data frame of shape (rows, features), optional
        The features.
    coverage : float, default 0.95
        The probability that each interval covers, between 0 and 1.
    inference : Inference, optional
        What `infer` returned for this fit. By default an estimator's own errors, and a result's model-based ones.
    groups, offset, exposure, trials : array_like of shape (rows,), optional
        As the fit's `predict` takes them.
    n_threads : int, optional
        The maximum number of threads.

    Returns
    -------
    lower, upper : ndarray
        Shaped like `predict`, or like a classifier's `predict_proba`. They are NaN in a row whose mean has no valid
        standard error.

    Examples
    --------
    >>> fit = pr.fit_normal([[0.0], [1.0], [2.0], [3.0]], [0.0, 1.0, 1.0, 3.0])
    >>> np.round(pr.inference.predict_mean_interval(fit, [[1.5]]), 3)
    array([[-0.023],
           [ 2.523]])
    """
    adapter = adapt_fit(fit)
    predictor = _IntervalPredictor(
        adapter=adapter,
        inference=inference or adapter.stored_inference,
        coverage=as_number("coverage", coverage, 0, 1, closed="neither"),
        n_threads=adapter.n_threads if n_threads is None else n_threads,
    )
    inputs = {"groups": groups, "offset": offset, "exposure": exposure, "trials": trials}
    bounds = predictor.predict_bounds(X, **{name: values for name, values in inputs.items() if values is not None})
    return bounds[0], bounds[1]


# The model-based errors of each fit that has been asked for intervals. They cost more than a few rows do.
_MODEL_INFERENCES: weakref.WeakKeyDictionary[object, Inference] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class _IntervalPredictor:
    """A fit with the options that all chunks of a Dask input share."""

    adapter: FitAdapter
    inference: Inference | None
    coverage: float
    n_threads: int | None

    @dispatch_dask_inputs
    def predict_bounds(self, X: DataLike | None, **inputs: object) -> FloatArray:
        X, observations = self.adapter.encode_new_data(X, ObservationData(**inputs) if inputs else NO_OBSERVATIONS)
        with limit_default_threads(self.n_threads):
            bounds = compute_mean_bounds(self.adapter.result, X, observations, self.inference, self.coverage)
        return self.adapter.arrange_mean_bounds(bounds)


@functools.singledispatch
def compute_mean_bounds(
    fit: object, X: DataLike | None, observations: ObservationData, inference: Inference | None, coverage: float
) -> FloatArray:
    """Return a result's lower and upper bounds, stacked on the first axis."""
    raise ValueError(
        f"A {type(fit).__name__} has no confidence intervals. They need one normal, t, generalized linear, joint, "
        "Bayesian or distributional fit, or a batch of fits."
    )


def _reject_unused_arguments(fit: Any, observations: ObservationData, unused_inference: Inference | None) -> None:
    for name in observations.get_arguments():
        if name not in inspect.signature(fit.predict).parameters:
            raise ValueError(f"A {type(fit).__name__} takes no {name}. Leave it out.")
    if unused_inference is not None:
        raise ValueError(f"This {type(fit).__name__} has model-based intervals only. Leave inference out.")


def _require_covariance(fit: object, inference: Inference) -> None:
    if inference.roots is None:
        raise ValueError(f"This fit has no confidence intervals. {' '.join(inference.notes)}")
    coefficients = build_model(fit) if isinstance(fit, DistributionalFit) else NamedCoefficients(fit)
    if not np.array_equal(inference.estimates, coefficients.estimates.ravel(), equal_nan=True):
        raise ValueError("inference has other estimates than the fit. Pass what infer returned for this fit.")


def _add_margins(center: ArrayLike, variance: ArrayLike, df: ArrayLike, coverage: float) -> FloatArray:
    margin = -special.stdtrit(df, (1 - coverage) / 2) * np.sqrt(variance)
    bounds = np.empty((2, *np.broadcast(center, margin).shape))
    np.subtract(center, margin, out=bounds[0, ...])
    np.add(center, margin, out=bounds[1, ...])
    return bounds


@compute_mean_bounds.register(EllipticalFit)
@compute_mean_bounds.register(GLMFit)
def _compute_single_fit_bounds(
    fit: EllipticalFit | GLMFit,
    X: DataLike | None,
    observations: ObservationData,
    inference: Inference | None,
    coverage: float,
) -> FloatArray:
    _reject_unused_arguments(fit, observations, None)
    if inference is not None:
        _require_covariance(fit, inference)
    elif (inference := _MODEL_INFERENCES.get(fit)) is None:
        _require_covariance(fit, inference := infer(fit))
        _MODEL_INFERENCES[fit] = inference
    return _compute_linear_bounds(fit, X, observations, inference, coverage)


def _compute_linear_bounds(
    fit: EllipticalFit | GLMFit,
    X: DataLike | None,
    observations: ObservationData,
    inference: Inference,
    coverage: float,
) -> FloatArray:
    df = inference.df
    if isinstance(df, np.ndarray) and df.ndim:
        df = df.reshape(np.size(fit.intercept), -1)[:, 0]
    if isinstance(fit, EllipticalFit):
        mean, design = fit.predict(X), read_new_rows(fit, X)
        return _add_margins(mean, compute_fit_covariance(fit, inference, design).reshape(mean.shape), df, coverage)
    design = read_new_rows(fit, X, **observations.get_arguments())
    exposure_or_trials = read_exposure_or_trials(fit, observations.exposure, observations.trials, len(design))
    predictors = fit._compute_mean_predictors(design, observations.offset, None)
    if fit.family.is_categorical:
        covariance = compute_fit_covariance(fit, inference, design)
        return _compute_probability_bounds(fit.family.mean(predictors), covariance, df, coverage)
    if fit.family.n_predictors > 1:
        raise ValueError(f"{fit.family!r} has {fit.family.n_predictors} predictors. Intervals for its mean need one.")
    variance = compute_fit_covariance(fit, inference, design).reshape(predictors.shape)
    return _transform_bounds(fit.family, _add_margins(predictors, variance, df, coverage), exposure_or_trials)


def _transform_bounds(family: Family, bounds: FloatArray, exposure_or_trials: FloatArray | None) -> FloatArray:
    """Return the range of the valid means over an interval of the predictor."""
    if family.link in ("inverse", "sqrt"):
        # These links are monotone on each side of 0, where the mean is infinite or 0.
        signs = np.copysign(1.0, bounds.sum(axis=0))
        bounds = np.copysign(np.maximum(signs * bounds, 0.0), signs)
    first, second = family.mean(bounds[0]), family.mean(bounds[1])
    # Both functions propagate NaN.
    means = np.empty((2, *first.shape))
    np.minimum(first, second, out=means[0])
    np.maximum(first, second, out=means[1])
    means.clip(*family.mean_range, out=means)
    # The binomial's mean is a probability, whatever the trials.
    if exposure_or_trials is None or family.accepts_trials:
        return means
    return np.multiply(means, exposure_or_trials, out=np.zeros(means.shape), where=exposure_or_trials > 0)


def _compute_probability_bounds(
    probabilities: FloatArray, covariance: FloatArray, df: ArrayLike, coverage: float
) -> FloatArray:
    """Apply the delta method to each class's log odds against all the others, which keeps the bounds within [0, 1]."""
    bounds = np.empty((2, *probabilities.shape))
    for index in range(probabilities.shape[1]):
        others = np.maximum(probabilities, np.finfo(float).tiny)
        others[:, index] = 0
        complement = others.sum(axis=1)
        gradient = -others / complement[:, None]
        gradient[:, index] = 1
        gradient = gradient[:, : covariance.shape[1]]
        variance = np.maximum(np.vecdot(gradient, np.matvec(covariance, gradient)), 0)
        with np.errstate(divide="ignore"):
            log_odds = np.log(probabilities[:, index]) - np.log(complement)
        bounds[:, :, index] = special.expit(_add_margins(log_odds, variance, df, coverage))
    return bounds


@compute_mean_bounds.register(BayesFit)
def _compute_posterior_bounds(
    fit: BayesFit, X: DataLike | None, observations: ObservationData, inference: Inference | None, coverage: float
) -> FloatArray:
    _reject_unused_arguments(fit, observations, inference)
    mean, features = fit.predict(X), fit._read_features(X)
    variance = fit._compute_mean_variance(features)
    return _add_margins(mean, variance.reshape(mean.shape), fit.df, coverage)


@compute_mean_bounds.register(JointFit)
def _compute_joint_bounds(
    fit: JointFit, X: DataLike | None, observations: ObservationData, inference: Inference | None, coverage: float
) -> FloatArray:
    _reject_unused_arguments(fit, observations, inference)
    mean, (variance, df) = fit.predict(X), _compute_joint_variance(fit, X)
    return _add_margins(mean, variance.reshape(mean.shape), df, coverage)


def _compute_joint_variance(fit: JointFit, X: DataLike | None) -> tuple[FloatArray, FloatArray]:
    """Return the variance and df of the regression on each row's known inputs, whose Gram matrix is their scatter."""
    features, missing = fit._read_features(X)
    joint, output_count = fit.joint, fit.residual_scatter.size
    scatter = fit.residual_scatter if missing is None else fit._build_pattern_scatter(missing, None)
    squared_distances = np.zeros(len(features))
    known_count: np.ndarray | int = 0
    if features.shape[1]:
        squared_distances, _, known_count = fit._input_scatter.compute_distances(features, joint.level[output_count:])
    df = np.broadcast_to(joint.n_obs - joint.fit_intercept - known_count, len(features))
    require_observations(joint.n_obs, joint.fit_intercept + features.shape[1], "confidence intervals", False)
    # Under precision weights the scatter is that of a row with weight 1, and the Gram matrix is n_obs times it.
    total_weight = joint.weight_sum if joint.weight_type == "precision" else joint.n_obs
    leverage = joint.fit_intercept / total_weight + squared_distances / joint.n_obs
    factor = leverage * joint.n_obs / df * (1 + 2 / (joint.df + len(joint.level)))
    variance = factor[:, None] * scatter.diagonal()
    if fit._observed_fractions is not None:
        variance /= fit._observed_fractions
    return variance, df if fit.coef.ndim == 1 else df[:, None]


@compute_mean_bounds.register(DistributionalFit)
def _compute_distributional_bounds(
    fit: DistributionalFit,
    X: DataLike | None,
    observations: ObservationData,
    inference: Inference | None,
    coverage: float,
) -> FloatArray:
    _reject_unused_arguments(fit, observations, None)
    if fit.covariance_root is None or fit.information is None:
        raise ValueError("This fit has no confidence intervals, because it keeps no information matrix.")
    root, factor, df = fit.covariance_root, 1.0, math.inf
    if inference is not None:
        _require_covariance(fit, inference)
        assert inference.roots is not None
        root, df = inference.roots[0], float(inference.df)
        factor = 1.0 if inference.scatter is None else float(inference.scatter.diagonal()[0])
    # Robust errors have their own small-sample factors.
    is_model_based = inference is None or inference.method == Inference.method
    family, location_count = fit.family, fit.family.n_mean_predictors
    row_inputs = dict.fromkeys(PREDICTION_INPUT_NAMES) | observations.get_arguments()
    predictors, mean_designs = fit._evaluate_predictors(X, location_count)
    group_variances = fit._prepare_level_average(predictors, mean_designs)
    predictors, exposure_or_trials = fit._apply_row_inputs(predictors, **row_inputs)
    designs = [
        as_new_design(features, len(coef), fit.feature_names[name]) if len(coef) else as_design(None, len(predictors))
        for features, (name, coef) in zip(
            select_parameter_features(X, family, ())[:location_count], fit.coef.items(), strict=False
        )
    ]
    parameter_count = sum(1 + design.shape[1] for design in designs)
    covariance = compute_root_covariance(root[:parameter_count], designs, True)
    centers = [fit.centre[start + 1 : end] for start, end in itertools.pairwise(fit._coefficient_bounds)]
    null_root = compute_null_root(fit.information, centers, True)[:parameter_count]
    if fit.effects is not None:
        widths, root = np.diff(fit._coefficient_bounds).tolist(), root.copy()
        uncenter_root(root, [-center for center in centers])
        all_designs = fit._evaluate_predictors(X)[1]
        covariance = fit.effects.compute_covariance(all_designs, widths, root, len(predictors))
        covariance[fit.effects.find_separated_rows(all_designs, len(predictors))] = np.nan
        covariance, null_root = covariance[:, :location_count, :location_count], null_root[:, :0]
    variances = np.diagonal(covariance, axis1=1, axis2=2)
    null_variances = np.diagonal(compute_root_covariance(null_root, designs, True), axis1=1, axis2=2)
    is_invalid = null_variances > variances
    if inference is not None and inference.unit_leverage_root is not None and fit.effects is None:
        omitted, total = (
            np.diagonal(compute_root_covariance(part[:parameter_count], designs, True), axis1=1, axis2=2)
            for part in (inference.unit_leverage_root, fit.covariance_root)
        )
        is_invalid |= omitted > MAX_OMITTED_VARIANCE * total
    covariance *= np.where(is_invalid.any(axis=1), np.nan, factor)[:, None, None]
    if not isinstance(family, (LocationScale, MeanDispersion)):
        # The maximum-likelihood scale ignores the location's coefficients.
        count = 0 if family.is_discrete or family.is_categorical or not is_model_based else designs[0].shape[1] + 1
        require_observations(fit.n_obs, count, "confidence intervals", False)
        covariance *= fit.n_obs / (fit.n_obs - count)
        compute_mean = functools.partial(family.mean, size=exposure_or_trials)
        if group_variances is not None:
            compute_mean = functools.partial(
                compute_population_mean, family, size=exposure_or_trials, group_variances=group_variances
            )
        return compute_delta_method_bounds(family, compute_mean, predictors, covariance, coverage, df)
    if group_variances is not None:
        predictors = average_predictors(family, predictors, group_variances)
    predictors = predictors[:, :location_count]
    if family.n_predictors > location_count and not (family.has_shape_dispersion or fit.penalised) and is_model_based:
        is_free, scale_predictor_count = ~fit.information.aliased, family.n_predictors - location_count
        rank = np.count_nonzero(is_free[:parameter_count]) / location_count
        scale_slope_count = (np.count_nonzero(is_free[parameter_count:]) - scale_predictor_count) / location_count
        require_observations(fit.n_obs, rank + scale_slope_count, "confidence intervals", False)
        df = fit.n_obs - rank - scale_slope_count
        # The maximum-likelihood scale ignores the location's coefficients. Each slope of the scale also adds noise to
        # the rows' weights, which raises the variance by 2 / n and lowers its estimate by as much.
        covariance *= fit.n_obs / (fit.n_obs - rank) * (1 + scale_slope_count / df) ** 4
    if family.is_categorical:
        return _compute_probability_bounds(family.mean(predictors), covariance, df, coverage)
    bounds = _add_margins(predictors, variances, df, coverage)
    if location_count > 1:
        return bounds
    if isinstance(family, MeanDispersion):
        return _transform_bounds(family.base, bounds[..., 0], exposure_or_trials)
    return bounds[..., 0]


@compute_mean_bounds.register(BatchResult)
def _compute_batch_bounds(
    fits: Any, X: DataLike | None, observations: ObservationData, inference: Inference | None, coverage: float
) -> FloatArray:
    """Return each row's bounds under its own fit. They are NaN where that fit failed or has no standard errors."""
    _reject_unused_arguments(fits, observations, None if fits.groups is None else inference)
    # This validates the inputs, so that errors name the caller's row numbers.
    bounds = np.full((2, *fits.predict(X, **observations.get_arguments()).shape), np.nan)
    if bounds.shape[1] == 0:
        return bounds
    design = as_design(None, bounds.shape[1]) if X is None else read_new_rows(fits, X)
    group_indices = fits.group_positions(observations.groups, len(design))
    row_inputs = {
        name: as_numbers(values, name) for name, values in observations.get_arguments(PREDICTION_INPUT_NAMES).items()
    }
    if inference is not None:
        _require_covariance(fits, inference)
    for fit, rows, column in _iterate_members(fits, group_indices):
        if inference is not None:
            member_inference = _select_output(inference, column)
        elif build_model(fit).has_residuals(fit.n_obs):
            member_inference = infer(fit)
        else:
            continue
        if member_inference.roots is not None:
            features = design[rows] if isinstance(fit, GLMFit) else design.blocks[0][rows]
            member_data = ObservationData(
                **{name: values.item() if values.size == 1 else values[rows] for name, values in row_inputs.items()}
            )
            member_bounds = _compute_linear_bounds(fit, features, member_data, member_inference, coverage)
            (bounds if column is None else bounds[:, :, column])[:, rows] = member_bounds
    return bounds


def _iterate_members(
    fits: BatchResult, group_indices: IndexArray | None
) -> Iterator[tuple[EllipticalFit | GLMFit, RowSelection, int | None]]:
    """Yield each fit that has new rows and did not fail, with those rows and its column of y, if it has one."""
    if group_indices is None:
        yield from ((fits[column], slice(None), column) for column in np.flatnonzero(~np.isnan(fits.logliks)).tolist())
        return
    grouping, labels = group_rows(group_indices, len(group_indices)), fits.keys()
    order = grouping.sort_rows(np.arange(len(group_indices)))
    for index, rows in zip(grouping.labels, np.split(order, grouping.bounds[1:-1]), strict=True):
        if fits.separate:
            yield from ((fit, rows, column) for fit, _, column in _iterate_members(fits[labels[index]], None))
        elif not np.isnan(fits.logliks[index]):
            yield fits[labels[index]], rows, None


def _select_output(inference: Inference, column: int | None) -> Inference:
    """Return the covariance of one of the separate fits that `inference` concatenates."""
    assert inference.roots is not None and column is not None
    span = slice(column * inference.roots.shape[1], (column + 1) * inference.roots.shape[1])
    omitted_root = None if inference.unit_leverage_root is None else inference.unit_leverage_root[span]
    root = inference.roots[column : column + 1]
    df = np.asarray(inference.df)[span.start]
    return dataclasses.replace(inference, roots=root, df=df, unit_leverage_root=omitted_root)
