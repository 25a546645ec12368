"""An ensemble of multilayer perceptrons with one head for each parameter of a family."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from probreg import distributions
from probreg._core.neural import network
from probreg._core.neural.network_training import Trainer
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.observations import ObservationData
from probreg._data.responses import has_free_power
from probreg._runtime.progress import track_progress
from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike, FloatArray, FloatOrAuto, LabelsLike, Seed
from probreg._validation import as_count, as_flag, as_number, is_auto
from probreg.distributions.base import Distribution, as_generator
from probreg.families import Family
from probreg.nonlinear.training.calibration import (
    Adjustment,
    EarlyStopping,
    compute_coverage_correction,
    create_identity_adjustment,
    estimate_disagreement,
    fit_adjustment,
    fit_power,
    split_variance,
)
from probreg.nonlinear.training.folds import Folds, Splits, assign_folds
from probreg.nonlinear.training.result import EnsembleFit
from probreg.nonlinear.training.sample import Standardizer, TrainingData, TrainingSample, prepare_training_data

__all__ = ["NeuralFit", "fit_neural"]

# The weights of all members together. Training holds about 24 bytes for each.
MAX_WEIGHT_COUNT = 100_000_000
MAX_MEMBER_COUNT = 1000
# The rows held out by all members together: enough to stop and calibrate on, even when events are rare.
_VALIDATION_ROW_COUNT, _MIN_VALIDATION_FRACTION = 5000, 0.1
_WARM_UP_STEPS = 100
_AVERAGING_FRACTION = 0.15  # of the steps so far
_CHECKPOINT_COUNT = 40
_EARLY_STOPPING_FRACTION = 0.35  # of the planned steps
_MIN_IMPROVEMENT = 2e-4
_MAX_CHECKPOINT_INTERVAL = 100_000
_PAIRS_PER_CALL = 1 << 18


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NeuralFit(EnsembleFit):
    """The result of `fit_neural`.

    Attributes
    ----------
    units : Standardizer
        The family, and the scaling of the features and the outputs.
    layers : tuple of (ndarray, ndarray)
        Each layer's weights, members x units x inputs, and biases, members x units.
    intercept, slope : ndarray
        The affine map from the heads' outputs to the family's predictors.
    limits : ndarray of shape (2, predictors)
        The predictors' lower and upper bounds.
    between_factor : float
        The members' locations are shrunk toward their mean, which multiplies their variance by this.
    n_epochs : float
        The epochs at the checkpoint whose weights were retained.
    held_out_score : float
        The mean log score of single members on their held-out rows.
    n_threads : int or None
        The threads that predictions may use.
    """

    units: Standardizer
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]
    intercept: np.ndarray
    slope: np.ndarray
    limits: np.ndarray
    between_factor: float
    n_epochs: float
    held_out_score: float
    n_threads: int | None = None

    def __repr__(self) -> str:
        return (
            f"NeuralFit({self.family.name}, {len(self.layers[0][1])} x {self._sizes}, epochs={self.n_epochs:.4g}, "
            f"held_out_score={self.held_out_score:.5g})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_weights"}

    @property
    def _sizes(self) -> list[int]:
        return [self.layers[0][0].shape[2], *(bias.shape[1] for _, bias in self.layers)]

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        weights = network.allocate_aligned_zeros(len(self.layers[0][1]), network.count_weights(self._sizes))
        for (matrix, bias), layer in zip(network.get_layer_views(self._sizes, weights), self.layers, strict=True):
            matrix[:], bias[:] = layer
        return weights

    def _predict_mean(self, features: np.ndarray, row_inputs: ObservationData) -> FloatArray:
        return np.mean(
            [self.units.compute_mean(member, row_inputs) for member in self._predict_members(features)], axis=0
        )

    def _predict_distribution(self, features: np.ndarray, row_inputs: ObservationData) -> Distribution:
        components = [self.units.build_distribution(member, row_inputs) for member in self._predict_members(features)]
        return distributions.Mixture(components) if len(components) > 1 else components[0]

    def _predict_members(self, inputs: np.ndarray) -> FloatArray:
        """Return predictors of shape (members, rows, predictors)."""
        members = np.arange(len(self._weights))
        outputs, step = np.empty((len(self.slope), len(members), len(inputs))), _PAIRS_PER_CALL // len(members)
        with create_thread_team(self.n_threads, 0.1 * self._weights.size * len(inputs)) as thread_team:
            for first in range(0, len(inputs), step):
                rows = np.arange(first, min(first + step, len(inputs)))
                pairs = np.tile(rows, len(members)), members.repeat(len(rows))
                heads = network.compute_head_outputs(thread_team, self._sizes, self._weights, inputs, *pairs)
                outputs[:, :, first : first + step] = heads.reshape(len(heads), len(members), len(rows))
        center = outputs[0].mean(axis=0)
        outputs[0] = center + math.sqrt(self.between_factor) * (outputs[0] - center)
        return Adjustment(self.intercept, self.slope).apply(outputs.transpose(1, 2, 0), self.limits)


@dataclass(frozen=True, kw_only=True)
class _TrainingConfig:
    sizes: list[int]
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    early_stopping: bool


@dataclass(frozen=True)
class _Checkpoint:
    """The members after some steps, with their predictors for the rows that they held out."""

    steps: int
    weights: np.ndarray
    predictors: np.ndarray
    adjustment: Adjustment


def fit_neural(
    X: DataLike | None,
    y: LabelsLike,
    *,
    family: str | Family = "normal",
    df: float | Literal["auto", "varying"] = "auto",
    power: FloatOrAuto = "auto",
    hidden_layer_sizes: int | Sequence[int] = (64, 64, 64),
    n_members: int = 6,
    max_epochs: int | Literal["auto"] = "auto",
    batch_size: int = 64,
    learning_rate: float = 0.01,
    weight_decay: FloatOrAuto = "auto",
    early_stopping: bool = True,
    cv: Splits | None = None,
    sample_weight: DataLike | None = None,
    offset: DataLike | None = None,
    exposure: DataLike | None = None,
    trials: DataLike | None = None,
    right_censored: DataLike | None = None,
    left_censored: DataLike | None = None,
    y_upper: DataLike | None = None,
    truncated_below: DataLike | None = None,
    truncated_above: DataLike | None = None,
    groups: LabelsLike | None = None,
    random_state: Seed = None,
    n_threads: int | None = None,
) -> NeuralFit:
    """Train an ensemble of nets by Adam, and calibrate its scale on each member's held-out rows.

    `NeuralRegressor` describes the options. `cv` yields pairs of training and validation indices.
    """
    widths = [as_count("Each of hidden_layer_sizes", width) for width in np.ravel(hidden_layer_sizes).tolist()]
    n_members, batch_size = as_count("n_members", n_members), as_count("batch_size", batch_size)
    learning_rate = as_number("learning_rate", learning_rate, 0, 1, closed="right")
    rng = as_generator(random_state, "random_state")
    observations = ObservationData(
        y=y,
        sample_weight=sample_weight,
        offset=offset,
        exposure=exposure,
        trials=trials,
        right_censored=right_censored,
        left_censored=left_censored,
        y_upper=y_upper,
        truncated_below=truncated_below,
        truncated_above=truncated_above,
        groups=groups,
    )
    data = prepare_training_data(
        X, observations, family, df=df, power=power, allow_nan=False, cv=cv, n_threads=n_threads
    )
    inputs, sample, units = data.features, data.sample, data.units
    n_members = n_members if data.folds is None else max(n_members, len(data.folds.validation_mask))
    rows, sizes = len(inputs), [inputs.shape[1], *widths, len(sample.start)]
    _check_network_size(sizes, n_members)
    folds = _choose_folds(data, n_members, rng)
    training_row_count = rows - folds.excluded_mask.sum(axis=1).mean()
    batch_size = min(batch_size, math.ceil(training_row_count))
    if is_auto(max_epochs):
        steps = math.ceil(160 * math.sqrt(rows))
    else:
        steps = math.ceil(as_count('max_epochs, if not "auto",', max_epochs) * training_row_count / batch_size)
    decay = min(25 / rows, 0.1) if is_auto(weight_decay) else as_number('weight_decay, if not "auto",', weight_decay)
    config = _TrainingConfig(
        sizes=sizes,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        weight_decay=decay,
        early_stopping=as_flag("early_stopping", early_stopping),
    )
    validation_rows = np.nonzero(folds.validation_mask)[1]
    with create_thread_team(n_threads, 6.0 * network.count_weights(sizes) * batch_size * steps) as thread_team:
        if has_free_power(family, power):
            initial_fit = _train_ensemble(
                thread_team, inputs, sample, folds, dataclasses.replace(config, steps=steps // 8 + 1), rng
            )
            sample = fit_power(sample, sample.select_rows(validation_rows), initial_fit.predictors)
            units = dataclasses.replace(units, family=sample.family)
        best = _train_ensemble(thread_team, inputs, sample, folds, config, rng)
        if not sample.has_additive_location:
            best = _refit_intercept(thread_team, inputs, sample, sizes, best)
    validation_sample = data.exclude_duplicates(sample).select_rows(validation_rows)
    fit, limits, between = _calibrate_scale(validation_sample, best, validation_rows, n_members)
    layers = tuple((matrix.copy(), bias.copy()) for matrix, bias in network.get_layer_views(sizes, best.weights))
    slope = np.where(np.arange(len(fit.slope)) < sample.n_varying, fit.slope * sample.unit, 0)
    return NeuralFit(
        units=units,
        layers=layers,
        intercept=fit.intercept + fit.slope * sample.start,
        slope=slope,
        limits=limits,
        between_factor=between,
        n_epochs=float(best.steps * batch_size / training_row_count),
        held_out_score=units.convert_loss_to_score(fit.loss, validation_sample),
        n_threads=n_threads,
    )


def _choose_folds(data: TrainingData, member_count: int, rng: np.random.Generator) -> Folds:
    row_count, min_fold_count = len(data.features), max(member_count, 6)
    # A large sample needs to validate on only one row in this many.
    subsample_stride = min(row_count / _VALIDATION_ROW_COUNT, 1 / _MIN_VALIDATION_FRACTION)
    if data.folds is not None:
        split_indices = np.arange(member_count) % len(data.folds.validation_mask)
        return Folds(data.folds.validation_mask[split_indices], data.folds.excluded_mask[split_indices])
    if data.blocks is None:
        return assign_folds(
            row_count, member_count, max(min_fold_count, int(member_count * subsample_stride)), rng, None
        )
    # Blocks differ, so all of them are held out, and validation uses a sample of each.
    folds = assign_folds(row_count, member_count, min_fold_count, rng, data.blocks)
    validation_mask = folds.validation_mask & (rng.random(row_count) * subsample_stride < 1)
    return Folds(validation_mask if validation_mask.any() else folds.validation_mask, folds.excluded_mask)


def _check_network_size(sizes: list[int], members: int) -> None:
    count = members * sum((inputs + 1) * units for inputs, units in itertools.pairwise(sizes))
    if count > MAX_WEIGHT_COUNT or members > MAX_MEMBER_COUNT or len(sizes) - 2 > network.MAX_HIDDEN_LAYERS:
        raise ValueError(
            f"The ensemble has {count:,} weights in {members:,} members of {len(sizes) - 2} hidden layers. The limits "
            f"are {MAX_WEIGHT_COUNT:,}, {MAX_MEMBER_COUNT:,} and {network.MAX_HIDDEN_LAYERS}. "
            "Lower hidden_layer_sizes or n_members."
        )


def _initialize_weights(sizes: list[int], members: int, rng: np.random.Generator) -> np.ndarray:
    """Return He-initialized weights with the heads at zero, so that training starts from the constant fit."""
    weights = network.allocate_aligned_zeros(members, network.count_weights(sizes))
    for layer, (matrix, bias) in enumerate(network.get_layer_views(sizes, weights)[:-1]):
        matrix[:] = rng.standard_normal(matrix.shape, np.float32) * math.sqrt(2 / max(matrix.shape[2], 1))
        if layer == 0:
            bias[:] = rng.normal(0, 0.5, bias.shape)
    return weights


def _list_checkpoint_steps(steps: int) -> list[int]:
    """Return the steps at which to validate. They are dense at first, because noisy data overfit early."""
    points, max_interval = [0], min(max(steps // _CHECKPOINT_COUNT, 50), _MAX_CHECKPOINT_INTERVAL)
    while points[-1] < steps:
        points.append(min(points[-1] + min(max(points[-1] // 4, 20), max_interval), steps))
    return points


def _train_ensemble(
    thread_team: ThreadTeam,
    inputs: np.ndarray,
    sample: TrainingSample,
    folds: Folds,
    config: _TrainingConfig,
    rng: np.random.Generator,
) -> _Checkpoint:
    """Train the members together, and return the checkpoint with the lowest pooled held-out loss.

    That loss is computed after recalibration, so that a scale that overfits early does not stop training.
    """
    validation_mask = folds.validation_mask
    members, validation_rows = map(np.ascontiguousarray, np.nonzero(validation_mask))
    validation_sample, rescaled_indices = (
        sample.select_rows(validation_rows),
        range(sample.family.n_location, sample.n_varying),
    )
    heads = np.column_stack([sample.start, sample.unit, *sample.limits])
    heads[sample.constant_indices, 1] = 0
    weights, y = (
        _initialize_weights(config.sizes, len(validation_mask), rng),
        np.ascontiguousarray(sample.kernel_response).reshape(len(inputs), -1),
    )
    trainer = Trainer(
        sample.create_kernel(),
        config.sizes,
        weights,
        inputs=inputs,
        y=y,
        weight=sample.sample_weight,
        size=sample.exposure_or_trials,
        offset=sample.offset,
        head_parameters=heads,
        member_rows=[np.flatnonzero(~mask) for mask in folds.excluded_mask],
        seeds=rng.integers(2**63, size=len(validation_mask)).tolist(),
        batch_size=config.batch_size,
        weight_decay=config.weight_decay,
        averaging_fraction=_AVERAGING_FRACTION,
    )
    early_stopping_state, fit = (
        EarlyStopping(math.ceil(_EARLY_STOPPING_FRACTION * config.steps), _MIN_IMPROVEMENT),
        create_identity_adjustment(sample),
    )
    best = _Checkpoint(0, weights, validation_sample.build_constant_predictors(), fit)
    early_stopping_state.record_loss(
        0, fit_adjustment(validation_sample, best.predictors, sample.auxiliary_indices).loss
    )
    for first, done in track_progress(list(itertools.pairwise(_list_checkpoint_steps(config.steps))), "Training"):
        step_indices = np.arange(first, done)
        warm_up = np.minimum((step_indices + 1) / min(_WARM_UP_STEPS, config.steps / 4), 1)
        trainer.train(thread_team, config.learning_rate * warm_up * (1 - step_indices / config.steps))
        # Before the last step, validation only serves to stop early and to refit the constant predictors.
        if not (config.early_stopping or sample.constant_indices or done == config.steps):
            continue
        outputs = network.compute_head_outputs(
            thread_team, config.sizes, trainer.average, inputs, validation_rows, members
        )
        predictors = sample.start + heads[:, 1] * outputs.T
        fit = fit_adjustment(
            validation_sample, predictors, sample.auxiliary_indices, rescaled_indices, start=fit, max_iter=4
        )
        heads[sample.constant_indices, 0] = fit.apply(sample.start, sample.limits)[sample.constant_indices]
        if early_stopping_state.record_loss(done, fit.loss) or not config.early_stopping:
            best = _Checkpoint(done, trainer.average.copy(), predictors, fit)
        if config.early_stopping and early_stopping_state.should_stop(done):
            break
    return best


def _refit_intercept(
    thread_team: ThreadTeam, inputs: np.ndarray, sample: TrainingSample, sizes: list[int], best: _Checkpoint
) -> _Checkpoint:
    """Refit the mean's intercept on all rows. Clipped gradients bias the rate of rare events down."""
    rows, location_count, count = np.arange(len(inputs)), range(sample.family.n_location), len(best.weights)
    rows = np.concatenate([rows[member::count] for member in range(count)])
    outputs = network.compute_head_outputs(thread_team, sizes, best.weights, inputs, rows, rows % count)
    predictors = best.adjustment.apply(sample.start + sample.unit * outputs.T, sample.limits)
    intercept = (
        best.adjustment.intercept + fit_adjustment(sample.select_rows(rows), predictors, location_count).intercept
    )
    return dataclasses.replace(best, adjustment=dataclasses.replace(best.adjustment, intercept=intercept))


def _calibrate_scale(
    validation_sample: TrainingSample, best: _Checkpoint, validation_rows: np.ndarray, members: int
) -> tuple[Adjustment, np.ndarray, float]:
    """Return the final adjustment of the predictors, their limits, and the factor between members."""
    location_count = validation_sample.family.n_location
    fit = fit_adjustment(
        validation_sample,
        best.predictors,
        validation_sample.auxiliary_indices,
        range(location_count, validation_sample.n_varying),
        start=best.adjustment,
    )
    predictors, limits = fit.apply(best.predictors, validation_sample.limits), validation_sample.limits.copy()
    # A new row's scale is at least the minimum over the held-out rows.
    limits[0, validation_sample.scale_indices] = predictors[:, validation_sample.scale_indices].min(axis=0)
    within, between = split_variance(
        estimate_disagreement(validation_sample, predictors, validation_rows, members), len(validation_rows)
    )
    log_scale_shift = np.zeros(len(validation_sample.start))
    log_scale_shift[validation_sample.scale_indices] = math.log(within) / 2 + compute_coverage_correction(
        validation_sample, predictors
    )
    return dataclasses.replace(fit, intercept=fit.intercept + log_scale_shift), limits + log_scale_shift, between
