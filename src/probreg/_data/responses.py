"""The observations of a distributional regression, tree or ensemble, validated against their family."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import minimize_scalar

from probreg._core.families.constant_fits import fit_constants
from probreg._core.families.family import Kernel
from probreg._core.families.family_arrays import FamilyRows
from probreg._core.families.family_shape import POWER_RANGE
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.censoring import impute_outcomes, read_bounds, require_identifiable
from probreg._data.observations import CENSORING_INPUT_NAMES, PREDICTION_INPUT_NAMES, ObservationData
from probreg._typing import BoolArray, FloatArray, FloatOrAuto
from probreg._validation import (
    as_label_array,
    as_outputs,
    as_row_values,
    as_weights,
    is_auto,
    reject_dask_input,
    require_finite,
)
from probreg._validation.row_errors import InvalidRowError
from probreg._validation.weight_types import ResolvedWeightType, resolve_weight_type
from probreg.families import Family, Tweedie, get_family
from probreg.families.base import PowerVarianceFamily
from probreg.families.distributional import (
    Distributional,
    LocationScale,
    MeanDispersion,
    get_distributional,
    get_family_prototype,
)
lazy from probreg.families.censoring import build_kernel_response, compute_class_values, create_censored_kernel

_DF_RANGE = (0.5, 1e4)
# The prior precision that keeps a constant fit to censored rows away from a limit, where the gradient vanishes.
_LIMIT_PRECISION = 1.0
# A log scale or shape that is this far from its fit to complete outcomes gets that prior too.
_DIVERGENCE_DISTANCE = 5.0


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ResponseData(ObservationData):
    """Observations as validated arrays, with their family."""

    family: Distributional
    y: FloatArray
    sample_weight: FloatArray | None = None
    row_input_names: tuple[str, ...] = ()  # the prediction inputs that the caller passed
    weight_type: ResolvedWeightType = "frequency"
    log_mean_precision: float = 0.0  # precision weights are divided by their mean
    # From `read_bounds`. In a censored row, y is only a valid response for starting values.
    bounds: FloatArray | None = None
    n_threads: int | None = 1  # for `kernel_response`

    def get_row_arrays(self) -> dict[str, Any]:
        """Return the fields that have a value for each row."""
        return self.get_arguments() | ({} if self.bounds is None else {"bounds": self.bounds})

    def select_rows(self, rows: slice | NDArray[np.integer]) -> Self:
        return dataclasses.replace(self, **{name: values[rows] for name, values in self.get_row_arrays().items()})

    def transform_outcomes(self, function: Callable[[FloatArray], FloatArray], **changes: Any) -> Self:
        """Apply an increasing function to y and its bounds. It must broadcast over leading axes."""
        bounds = None if self.bounds is None else function(self.bounds.T).T
        return dataclasses.replace(self, y=function(self.y), bounds=bounds, **changes)

    @property
    def is_incomplete(self) -> bool:
        """Whether some outcomes are censored or truncated."""
        return self.bounds is not None

    @property
    def is_censored(self) -> BoolArray:
        """Whether each outcome is known only to lie in an interval."""
        return np.zeros(len(self.y), bool) if self.bounds is None else self.bounds[:, 0] < self.bounds[:, 1]

    @functools.cached_property
    def kernel_response(self) -> FloatArray:
        """What the kernel of `create_kernel` reads as y."""
        return (
            self.y if self.bounds is None else build_kernel_response(self.family, self.y, self.bounds, self.n_threads)
        )

    def replace_exposure_or_trials(self, values: FloatArray, **changes: Any) -> Self:
        changes["trials" if self.family.accepts_trials else "exposure"] = values
        return dataclasses.replace(self, **changes)

    @property
    def has_precisions(self) -> bool:
        """Whether the weights divide each row's dispersion, and every row counts once."""
        return self.weight_type == "precision" and _has_dispersion(self.family)

    @property
    def has_fractional_response(self) -> bool:
        """Whether y holds continuous proportions, which no number of trials explains."""
        if not self.family.accepts_trials or self.trials is not None:
            return False
        is_proportion = (self.y > 0) & (self.y < 1)
        successes = self.y[is_proportion]
        if self.sample_weight is not None:
            successes = successes * self.sample_weight[is_proportion]
        counts = np.rint(successes)
        return bool((np.abs(successes - counts) > 1e-6 * counts).any())

    def create_kernel(self, **options: Any) -> Kernel:
        kernel = self.family.kernel(**options)
        if self.has_precisions:
            kernel.enable_precision_weights()
        if self.bounds is None:
            return kernel
        has_size = self.exposure_or_trials is not None
        return create_censored_kernel(self.family, kernel, is_truncated=self.bounds.shape[1] > 2, has_size=has_size)

    def create_family_rows(self, team: ThreadTeam | None = None) -> FamilyRows:
        """Return the likelihood of these rows. It does not add the offset."""
        return FamilyRows(team, self.create_kernel(), self.kernel_response, self.sample_weight, self.exposure_or_trials)

    def with_unbounded_support(self) -> Self:
        """Return the data with the form of their family in which no predictors give a new y the density 0."""
        return dataclasses.replace(self, family=self.family.with_unbounded_support())

    def fit_constant(self, team: ThreadTeam | None = None) -> FloatArray:
        """Return the predictors of the model without features and offset, or a start if it has no maximum."""
        family, columns = self.family, (self.y, self.sample_weight, self.exposure_or_trials)
        if not self.is_incomplete:
            return family.fit_constant(*columns, team)
        # Treated as exact outcomes, tied censoring points would drive a shape to its limit.
        precisions = [_LIMIT_PRECISION * bool(parameter.limits) for parameter in family.parameters]
        start = family.estimate_start(*columns) if any(precisions) else family.fit_constant(*columns, team)
        fit = functools.partial(fit_constants, self.create_family_rows(team), [0, len(self.y)], start)
        best, has_maximum = fit(precisions)
        if (np.abs(best[0] - start)[family.n_location :] > _DIVERGENCE_DISTANCE).any():
            best, has_maximum = fit(_LIMIT_PRECISION * (np.arange(len(start)) >= family.n_location))
        return best[0] if has_maximum[0] else start

    def compute_predictor_shift(self) -> FloatArray:
        """Return the predictors of a row with precision 1 minus those of a row with the mean precision."""
        family = self.family
        shift = np.zeros(family.n_predictors)
        shift[family.n_location : family.n_location + family.n_outputs] = self.log_mean_precision
        return shift / 2 if family.location_scale else shift


def _has_dispersion(family: Distributional) -> bool:
    return family.n_predictors > family.n_location


def read_responses(
    observations: ObservationData,
    family: str | Family,
    weight_type: str = "relative",
    n_threads: int | None = 1,
    **family_options: Any,
) -> ResponseData:
    """Validate a fit's observations. `family_options` are passed to `get_distributional`."""
    data = _read_observations(observations, family, weight_type, family_options, n_threads)
    if data.bounds is not None:
        require_identifiable(data.bounds, data.sample_weight)
    return _apply_precisions(data) if data.weight_type == "precision" else data


class SharedResponseOptions(NamedTuple):
    """What all rows determine about the likelihood of some of them."""

    weight_type: ResolvedWeightType
    is_incomplete: bool = False
    mean_precision: float | None = None


def read_row_responses(
    observations: ObservationData, family: Distributional, shared: SharedResponseOptions
) -> ResponseData:
    """Validate a subset of a fit's observations, which need not have a maximum of the likelihood."""
    data = _read_observations(observations, family, shared.weight_type, {}, 1)
    if shared.is_incomplete and data.bounds is None:
        data = dataclasses.replace(data, bounds=np.column_stack([data.y, data.y]).astype(float, copy=False))
    return _apply_precisions(data, shared.mean_precision) if shared.weight_type == "precision" else data


def _read_observations(
    observations: ObservationData,
    family: str | Family,
    weight_type: str,
    family_options: dict[str, Any],
    n_threads: int | None,
) -> ResponseData:
    y, prototype = observations.y, get_family_prototype(family)
    reject_dask_input(y, "y")
    values = as_label_array(y, "y") if prototype.is_categorical else as_outputs(y)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    weights = as_weights(observations.sample_weight, len(values))
    row_inputs = _read_row_inputs(observations, prototype, len(values), weights)
    size = row_inputs.get("trials", row_inputs.get("exposure"))
    # The original labels may declare the order of the classes.
    outputs, bounds = y if prototype.is_categorical else values, None
    if observations.get_arguments(CENSORING_INPUT_NAMES) and not prototype.is_categorical:
        is_atom = prototype.is_discrete or (prototype.has_mass_at_zero and values == 0)
        trials = row_inputs.get("trials")
        bounds = read_bounds(observations, values, weights, is_atom=is_atom, trials=trials, n_threads=n_threads)
        if bounds is not None:
            outputs = impute_outcomes(prototype, values, bounds, weights, trials, n_threads)
    family = get_distributional(family, outputs, weights, size=size, n_threads=n_threads, **family_options)
    family, values = family.encode(outputs, weights)
    if observations.get_arguments(CENSORING_INPUT_NAMES) and prototype.is_categorical:
        bounds = _read_class_bounds(observations, family, values, weights)
    _check_offset_supported(family, observations)
    resolved_type = resolve_weight_type(weight_type, weights, has_fixed_dispersion=not _has_dispersion(family))
    return ResponseData(
        family=family,
        y=values,
        sample_weight=family.exclude_empty_rows(values, weights, size),
        row_input_names=tuple(row_inputs),
        weight_type=resolved_type,
        bounds=bounds,
        n_threads=n_threads,
        **row_inputs,
    )


def _read_class_bounds(
    observations: ObservationData, family: Distributional, codes: FloatArray, weights: FloatArray | None
) -> FloatArray | None:
    """Return bounds on the scale of `compute_class_values`."""
    if family.n_location == family.n_predictors > 1:
        raise ValueError(f'The {family.name} family has no order of classes to censor in. Pass family="ordinal".')
    return read_bounds(observations, compute_class_values(family)[codes.astype(np.intp)], weights, is_atom=True)


def _apply_precisions(data: ResponseData, mean_precision: float | None = None) -> ResponseData:
    """Return the data with weights that average 1, and with averages of counts converted to totals."""
    family, weights, size = data.family, data.sample_weight, data.exposure_or_trials
    if not family.accepts_precision_weights:
        raise ValueError(
            f'weight_type="precision" makes a row an average, which the {family.name} family has no distribution for. '
            'Pass weight_type="frequency" or "relative".'
        )
    if weights is None:
        return data
    if data.is_incomplete:
        raise ValueError(
            'weight_type="precision" makes a row an average of outcomes, which cannot be censored or truncated. Pass '
            'weight_type="frequency" or "relative".'
        )
    has_weight = weights > 0
    mean_precision = mean_precision or weights[has_weight].mean()
    if family.is_discrete:
        # The kernel of a count family with a dispersion applies the remaining factor of each weight.
        factors = np.where(has_weight, mean_precision if _has_dispersion(family) else weights, 1)
        totals = data.y if family.accepts_trials else data.y * factors
        data = data.replace_exposure_or_trials(factors if size is None else size * factors, y=totals)
    if not _has_dispersion(family):
        return dataclasses.replace(data, sample_weight=has_weight.astype(float))
    return dataclasses.replace(
        data, sample_weight=weights / mean_precision, log_mean_precision=math.log(mean_precision)
    )


def eliminate_offset(data: ResponseData) -> tuple[ResponseData, float]:
    """Return equivalent data without an offset, and the Jacobian term of the change in y, to add to their loss."""
    family, offset = data.family, data.offset
    if offset is None:
        return data, 0.0
    size = 1 if data.exposure_or_trials is None else data.exposure_or_trials
    if family.link == "identity" and family.has_additive_errors:
        return data.transform_outcomes(lambda y: y - offset * size, offset=None), 0.0
    if family.link != "log":
        raise ValueError(
            f"The {family.name} tree takes no offset under the {family.link} link. Omit offset, or use "
            "DistributionalRegressor."
        )
    counts = ~data.is_censored * (1 if data.has_precisions or data.sample_weight is None else data.sample_weight)
    if family.has_log_response:
        return data.transform_outcomes(lambda y: y * np.exp(-offset), offset=None), float((counts * offset).sum())
    if family.is_discrete:
        return data.replace_exposure_or_trials(size * np.exp(offset), offset=None), 0.0
    # An exposure also scales the dispersion, which an offset does not. Rescaling y as well cancels that.
    base = cast(MeanDispersion, family).base
    log_factor = (1 - (base.variance_power if isinstance(base, PowerVarianceFamily) else 1)) * offset
    has_density = data.y != 0 if family.has_mass_at_zero else 1
    rescaled = data.transform_outcomes(lambda y: y * np.exp(log_factor), offset=None)
    equivalent = rescaled.replace_exposure_or_trials(size * np.exp(offset + log_factor))
    return equivalent, -float((has_density * counts * log_factor).sum())


def _check_offset_supported(family: Distributional, observations: ObservationData) -> None:
    if observations.offset is not None and family.n_location > 1:
        raise ValueError(
            f"offset needs a model with one location, and this one has {family.n_location}. Omit it, or subtract it "
            "from y."
        )


def read_new_row_inputs(
    observations: ObservationData, family: Distributional, row_count: int, fitted_names: tuple[str, ...]
) -> ObservationData:
    """Return the prediction inputs of new rows as arrays. `fitted_names` lists those that the fit had."""
    row_inputs = _read_row_inputs(observations, family, row_count, None)
    for name in fitted_names:
        if name not in row_inputs and name != "trials":
            raise ValueError(f"The model was fitted with an {name}, so predictions need {name}= as well.")
    _check_offset_supported(family, observations)
    return ObservationData(**row_inputs) if row_inputs else observations


def _read_row_inputs(
    observations: ObservationData, family: Family, row_count: int, weights: FloatArray | None
) -> dict[str, Any]:
    arrays = {}
    for name, values in observations.get_arguments(PREDICTION_INPUT_NAMES).items():
        if not {"exposure": family.accepts_exposure, "trials": family.accepts_trials}.get(name, True):
            raise ValueError(f"This {family.name} model takes no {name}. Omit it.")
        arrays[name] = array = as_row_values(values, name, row_count)
        require_finite(array, name, weights)
        if name != "offset" and (is_negative := (array < 0) & (True if weights is None else weights > 0)).any():
            row = is_negative.argmax()
            raise InvalidRowError(f"{name} is {array[row]} in row ", row, ". It must not be negative.")
    return arrays


def has_free_df(family: str | Family, df: float | str) -> bool:
    """Return True if the options leave a constant df to be estimated. A family object fixes its own."""
    return is_auto(df) and isinstance(family, str) and "df" in get_family_prototype(family).shape_parameters


def has_free_power(family: str | Family, power: FloatOrAuto) -> bool:
    """Return True if the options leave the variance power to be estimated."""
    if isinstance(family, Distributional) or "power" not in get_family_prototype(family).shape_parameters:
        return False
    return cast(Tweedie, get_family(family, power=power)).power is None


def get_power(family: Distributional) -> float:
    """Return the variance power of a family that has "power" among its shape parameters."""
    return cast(float, cast(Tweedie, cast(MeanDispersion, family).base).power)


def fit_shape_parameter(
    family: Distributional, compute_loss: Callable[[Distributional], float], tolerance: float
) -> Distributional:
    """Return the family with the df, or the variance power, that minimizes `compute_loss`."""

    def build_family(value: float) -> Distributional:
        if isinstance(family, LocationScale):
            return dataclasses.replace(family, df=math.exp(value))
        return MeanDispersion(base=get_family(cast(MeanDispersion, family).base, power=value))

    bounds = np.log(_DF_RANGE) if isinstance(family, LocationScale) else POWER_RANGE
    result = minimize_scalar(
        lambda value: compute_loss(build_family(value)), bounds=bounds, method="bounded", options={"xatol": tolerance}
    )
    return build_family(float(result.x))
