"""The training rows of boosting and of neural nets, standardized and in canonical order."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probreg._core.families.family_arrays import FamilyRows
from probreg._data.observations import ObservationData
from probreg._data.responses import ResponseData, eliminate_offset, has_free_df, read_responses
from probreg._runtime.threads import create_thread_team
from probreg._typing import BoolArray, DataLike, FloatArray, FloatOrAuto, IndexArray
from probreg._validation import (
    as_features,
    as_new_features,
    get_column_names,
    require_finite,
)
from probreg.distributions.base import Distribution
from probreg.families import Family
from probreg.families.distributional import Distributional
from probreg.nonlinear.training.dependence import find_blocks
from probreg.nonlinear.training.folds import Folds, Splits, encode_groups, read_splits
from probreg.nonlinear.training.row_order import canonicalize_rows
from probreg.nonlinear.training.scaling import FeatureScaling, fit_scaling, require_finite_features

# Bounds on the distance of a log-scale predictor from its constant fit.
_MAX_LOCATION_CHANGE = 25.0
_MAX_LOG_SCALE_CHANGE = 12.0
# Above df = 1 the t distribution has a mean, and at 1000 it is nearly normal.
_DF_LIMITS = math.log(1.1), math.log(1000)
_MAX_DEPENDENCE_CHANGE = 1e4
_MAX_RESPONSE = 1e100
MAX_FOLD_COUNT = 100
_WORK_PER_ELEMENT = 10.0


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingSample(ResponseData):
    """Observations whose weights average 1.

    For each predictor, `start` is its constant fit, `unit` its typical step size, and `limits` (2 x predictors)
    its lower and upper bound.
    """

    start: FloatArray
    unit: FloatArray
    limits: FloatArray
    n_varying: int  # the predictors that depend on the features; a last one beyond them is a constant df

    def build_constant_predictors(self) -> FloatArray:
        return np.repeat(self.start[:, None], len(self.y), axis=1).T

    def decorrelate_outputs(self, whiten: bool) -> tuple[TrainingSample, FloatArray]:
        """Return joint outputs as a sample that starts independent, and the matrix that maps its locations back.

        Trees make independent errors on each output. Without whitening, those exceed the small differences between
        strongly correlated outputs.
        """
        outputs, mixing = self.family.n_outputs, np.eye(self.family.n_location)
        if outputs == 1:
            return self, mixing
        if whiten:
            mixing = np.linalg.cholesky(np.cov(self.y.T, aweights=self.sample_weight, ddof=0))
        y, start, limits = np.linalg.solve(mixing, self.y.T).T, self.start.copy(), self.limits.copy()
        start[:outputs], start[outputs : outputs * (outputs + 3) // 2] = np.linalg.solve(mixing, start[:outputs]), 0
        limits[:, self.scale_indices] = [[-_MAX_LOG_SCALE_CHANGE], [_MAX_LOG_SCALE_CHANGE]]
        return dataclasses.replace(self, y=y.astype(float, copy=False), start=start, limits=limits), mixing

    def compute_derivatives(
        self, predictors: FloatArray, *, diagonal: bool = True
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each row's weighted loss, score and Fisher information: its diagonal, or its lower triangle."""
        return self._family_rows.derivatives(add_offset(predictors, self.offset), True, diagonal)

    @functools.cached_property
    def _family_rows(self) -> FamilyRows:
        return self.create_family_rows()

    @property
    def has_additive_location(self) -> bool:
        """Whether the location has the units of y or of its log, so that its steps are multiples of a scale."""
        return self.family.link == "identity" or has_one_scale(self.family)

    def compute_mean_loss(self, losses: FloatArray) -> float:
        return float(losses.sum() / (len(losses) if self.sample_weight is None else self.sample_weight.sum()))

    @property
    def auxiliary_indices(self) -> range:
        """The predictors that are not locations: scales, dependence terms and df."""
        return range(self.family.n_location, len(self.start))

    @property
    def scale_indices(self) -> range:
        """The log scales, or the log dispersion."""
        return self.auxiliary_indices[: self.family.n_outputs]

    @property
    def constant_indices(self) -> range:
        """The predictors that do not depend on the features."""
        return range(self.n_varying, len(self.start))


def has_one_scale(family: Distributional) -> bool:
    """Return True if one output, or its log, is the first predictor plus an error whose log scale is the second.

    Rescaling joint outputs would change their dependence.
    """
    return family.n_location == 1 < family.n_predictors and family.parameters[1].spread_exponent == 1


def add_offset(predictors: FloatArray, offset: FloatArray | None) -> FloatArray:
    if offset is None:
        return predictors
    shifted_indices = predictors.copy(order="F")
    shifted_indices[:, 0] += offset
    return shifted_indices


@dataclass(frozen=True, kw_only=True, eq=False)
class Standardizer:
    """Standardizes new features, and converts standardized predictors to the units of y."""

    family: Distributional
    features: FeatureScaling
    shift: FloatArray
    scale: FloatArray
    row_inputs: tuple[str, ...]  # which of offset, exposure and trials the fit had
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    has_fractional_response: bool = False  # y held continuous proportions, so a distribution needs trials

    def read_features(self, X: DataLike | None, allow_nan: bool) -> NDArray[np.float32]:
        features = as_new_features(X, len(self.features.centre), self.feature_names)
        require_finite(features, "X", names=self.feature_names, allow_nan=allow_nan)
        return self.features.transform(features)

    def build_distribution(self, predictors: FloatArray, row_inputs: ObservationData) -> Distribution:
        unscaled = self._unscale_predictors(predictors, row_inputs.offset)
        return self.family.with_names(
            self.family.distribution(unscaled, row_inputs.exposure_or_trials), self.output_names
        )

    def compute_mean(self, predictors: FloatArray, row_inputs: ObservationData) -> FloatArray:
        return self.family.mean(self._unscale_predictors(predictors, row_inputs.offset), row_inputs.exposure_or_trials)

    def convert_loss_to_score(self, loss: float, sample: TrainingSample) -> float:
        """Return the mean log score, in the units of y, for a mean loss on the standardized outputs of `sample`."""
        # The probability of a censored outcome has no units.
        exact_fraction = 1 - np.average(sample.is_censored, weights=sample.sample_weight)
        return -loss - float(exact_fraction * np.log(self.scale).sum())

    def _unscale_predictors(self, predictors: FloatArray, offset: FloatArray | None) -> FloatArray:
        if self.family.location_scale:
            predictors = self.family.rescale(predictors, self.shift, self.scale)
        return add_offset(predictors, offset)


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingData:
    """The scaled features and the responses of the rows with positive weight, in canonical order."""

    features: NDArray[np.float32]
    sample: TrainingSample
    units: Standardizer
    blocks: IndexArray | None  # labels of rows that belong in one fold; None for independent rows
    folds: Folds | None  # from the caller's `cv`
    is_duplicate: BoolArray | None = None

    def exclude_duplicates(self, sample: TrainingSample) -> TrainingSample:
        """Return `sample` with weight 0 on duplicated rows, whose held-out residuals are too small."""
        if self.is_duplicate is None:
            return sample
        weights = ~self.is_duplicate * (1.0 if sample.sample_weight is None else sample.sample_weight)
        return dataclasses.replace(sample, sample_weight=weights / weights.mean())


def prepare_training_data(
    X: DataLike | None,
    observations: ObservationData,
    family: str | Family,
    *,
    df: float | str,
    power: FloatOrAuto,
    allow_nan: bool,
    categorical: Sequence[int] = (),
    cv: Splits | None = None,
    n_threads: int | None = None,
) -> TrainingData:
    """Validate a fit's inputs, scale them, and find the rows that depend on each other."""
    observations.check_indexes(X)
    # A constant df is a predictor too, so that it can be refitted on held-out rows like any other.
    has_constant_df = has_free_df(family, df)
    data = read_responses(observations, family, df="varying" if has_constant_df else df, power=power)
    data = data.with_unbounded_support()
    family, weights = data.family, data.sample_weight
    features = as_features(X, len(data.y))
    _check_link(family)
    if not family.location_scale:
        _check_response_range(data.y, weights)

    columns = [part for part in (data.y, data.offset, data.exposure_or_trials) if part is not None]
    if data.bounds is not None:
        columns += [np.isinf(data.bounds), np.nan_to_num(data.bounds, posinf=0, neginf=0)]
    responses = np.column_stack(columns).astype(float, copy=False)
    folds = None if cv is None else read_splits(cv, len(features), weights, MAX_FOLD_COUNT)
    with create_thread_team(n_threads, _WORK_PER_ELEMENT * features.size) as team:
        require_finite_features(team, features, weights, get_column_names(X), allow_nan=allow_nan)
        rows, weights, is_duplicate = canonicalize_rows(
            team, features, responses, weights, None if folds is None else folds.compute_row_keys()
        )
        if len(rows) < 2:
            raise ValueError("X has 1 sample with positive weight, and none to hold out. Pass at least 2 rows.")
        scaling = fit_scaling(team, features, rows, categorical)
        scaled = scaling.transform(features, rows, team)
    weights = None if weights.min() == weights.max() else weights / weights.max() / (weights / weights.max()).mean()
    selected = data.select_rows(rows)
    selected = dataclasses.replace(selected, y=selected.y.astype(float, copy=False), sample_weight=weights)
    shift, scale = np.zeros(family.n_outputs), np.ones(family.n_outputs)
    if family.location_scale:
        selected = eliminate_offset(selected)[0]
        shift, scale = _estimate_output_scaling(selected.y)
        selected = selected.transform_outcomes(lambda y: (y - shift) / scale)
    units = Standardizer(
        family=family,
        features=scaling,
        shift=shift,
        scale=scale,
        row_inputs=data.row_input_names,
        feature_names=get_column_names(X),
        output_names=get_column_names(observations.y),
        has_fractional_response=data.has_fractional_response,
    )
    sample, blocks = _build_sample(selected, has_constant_df), None
    if folds is not None:
        folds = folds.select_rows(rows)
    elif observations.groups is None:
        blocks = find_blocks(scaled, _compute_response(sample), np.argsort(rows), categorical)
    else:
        blocks = encode_groups(observations.groups, len(features))[rows]
        if not np.ptp(blocks):
            raise ValueError("groups has 1 distinct label, so no group can be held out. Pass at least 2 groups.")
    return TrainingData(
        features=scaled, sample=sample, units=units, blocks=blocks, folds=folds, is_duplicate=is_duplicate
    )


def _compute_response(sample: TrainingSample) -> FloatArray:
    """Return the first output without the effect of exposure and offset."""
    response = sample.y.reshape(len(sample.y), -1)[:, 0]
    if sample.exposure is not None:
        response = response / np.where(sample.exposure > 0, sample.exposure, 1)
    if sample.offset is not None and sample.family.link == "log":
        response = response * np.exp((sample.offset.mean() - sample.offset).clip(max=_MAX_LOCATION_CHANGE))
    return response


def _check_response_range(outputs: FloatArray, weights: FloatArray | None) -> None:
    """These outputs are not standardized, and their powers must stay within float64."""
    is_extreme = (outputs > _MAX_RESPONSE) & (True if weights is None else weights > 0)
    if is_extreme.any():
        raise ValueError(
            f"y is {outputs[is_extreme][0]:g} in row {is_extreme.argmax()}, too large to fit. Drop it, or rescale y."
        )


def _check_link(family: Distributional) -> None:
    links = family.unconstrained_links
    if family.link not in links:
        raise ValueError(
            f"Under the {family.link} link, trees and nets could give the {family.name} family an invalid mean. "
            f"Use the {links[0]} link: these models learn a nonlinear mean under any link."
        )


def _estimate_output_scaling(y: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the median of y, and a quantile of its absolute deviations that resists ties and outliers."""
    shift = np.atleast_1d(np.median(y, axis=0))
    deviations = np.abs(y.reshape(len(y), -1) - shift).T
    fallback = np.where(shift == 0, 1, np.abs(shift))
    scale = np.array([np.quantile(d[d > 0], 0.7) if d.any() else f for d, f in zip(deviations, fallback, strict=True)])
    return shift, scale


def _build_sample(data: ResponseData, has_constant_df: bool) -> TrainingSample:
    family, offset, size, equivalent = data.family, data.offset, data.exposure_or_trials, data
    mean_offset = 0 if offset is None else offset.mean()
    if offset is not None and family.link == "log":
        equivalent, _ = eliminate_offset(dataclasses.replace(data, offset=offset - mean_offset))
    start = equivalent.fit_constant()
    start[0] -= mean_offset
    location_count, has_df = family.n_location, family.parameter_names[-1] == "df"
    scale_indices = slice(location_count, location_count + family.n_outputs)
    dependence = slice(scale_indices.stop, len(start) - has_df if family.n_outputs > 1 else 0)
    if family.location_scale and family.n_outputs == 1:
        start[scale_indices] = np.maximum(start[scale_indices], -1)  # ties can drive the scale of a t distribution to 0
    max_change, unit = np.full(len(start), _MAX_LOG_SCALE_CHANGE), np.ones(len(start))
    max_change[:location_count], max_change[dependence] = _MAX_LOCATION_CHANGE, _MAX_DEPENDENCE_CHANGE
    if family.link == "identity":
        max_change[:location_count] = np.inf
        unit[:location_count] = np.exp(
            np.maximum(start[scale_indices], 0) if family.location_scale else start[scale_indices] / 2
        )
        unit[:location_count] /= 1 if size is None else math.sqrt(size.mean())
    elif has_one_scale(family):
        unit[0] = math.exp(start[1])
    bounds = np.transpose([parameter.bounds for parameter in family.parameters])
    limits = np.clip([start - max_change, start + max_change], *bounds)
    if has_df:
        limits[:, -1] = _DF_LIMITS
    n_varying = len(start) - (has_df and has_constant_df)
    fields = {field.name: getattr(data, field.name) for field in dataclasses.fields(data)}
    return TrainingSample(**fields, start=start.clip(*limits), unit=unit, limits=limits, n_varying=n_varying)
