"""Gradient boosting of every parameter of a family, cross-fitted so that the scale is calibrated."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from probreg._data.observations import ObservationData
from probreg._data.responses import has_free_power
from probreg._typing import DataLike, FloatArray, FloatOrAuto, LabelsLike, Seed
from probreg._validation import as_count, as_number, is_auto, require_choice
from probreg.distributions.base import Distribution, as_generator
from probreg.errors import SingularScatterError
from probreg.families import Family
from probreg.nonlinear.boosting.boosters import BoostingConfig, Forest, boost_predictors, create_constant_forest
from probreg.nonlinear.training.calibration import (
    compute_coverage_correction,
    estimate_disagreement,
    fit_adjustment,
    fit_power,
    split_variance,
)
from probreg.nonlinear.training.dependence import is_block_index
from probreg.nonlinear.training.folds import Folds, Splits, assign_folds
from probreg.nonlinear.training.result import EnsembleFit
from probreg.nonlinear.training.sample import (
    MAX_FOLD_COUNT,
    Standardizer,
    TrainingSample,
    has_one_scale,
    prepare_training_data,
)

__all__ = ["BoostedFit", "fit_boosted"]

MAX_LEAVES = 131_072  # LightGBM's own limit
_SINGLE_MODEL_FOLD_COUNT = 5
_SMALL_SAMPLE_ROW_COUNT = 3000
_SHARED_OPTIONS = {"min_data_in_bin": 1, "min_data_per_group": 10}
# Squared residuals are noisy, so the auxiliary predictors get small, strongly penalized and mostly random trees.
_AUXILIARY_OPTIONS = {"learning_rate": 0.15, "num_leaves": 8, "lambda_l2": 30, "max_delta_step": 2}
_SCALE_BOOSTER_OPTIONS = _AUXILIARY_OPTIONS | {"learning_rate": 0.6, "min_data_in_leaf": 50}
_AUXILIARY_MAX_ROUNDS, _AUXILIARY_STOPPING_ROUNDS = 500, 20
_SINGLE_FOLD_RATE_MULTIPLIER = 2  # multiplies the auxiliary learning rate, and divides the stopping rounds
_MIN_AUXILIARY_ROW_COUNT = 32
_TREE_OPTIONS = (
    *("max_depth", "max_bin", "lambda_l1", "lambda_l2", "min_gain_to_split", "min_sum_hessian_in_leaf", "path_smooth"),
    *("feature_fraction", "feature_fraction_bynode", "bagging_fraction", "bagging_freq"),
    *("monotone_constraints", "interaction_constraints", "cat_l2", "cat_smooth", "min_data_per_group"),
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BoostedFit(EnsembleFit):
    """The result of `fit_boosted`.

    Attributes
    ----------
    units : Standardizer
        The family, and the scaling of the features and the outputs.
    location, spread : Forest
        The trees. Those of `spread` predict the other parameters, from the features and then the predicted locations.
    mixing : ndarray
        Maps the trees' locations to those of the outputs. Only joint outputs are mixed.
    adjustment : ndarray
        Added to the predictors. It holds the constants, and the calibration of the scale.
    limits : ndarray of shape (2, predictors)
        The predictors' lower and upper bounds.
    between_factor : float
        The variance between the folds' locations, times this, is added to that of a single output.
    held_out_score : float
        The mean log score of single folds on their held-out rows.
    n_threads : int or None
        The threads that predictions may use.
    """

    units: Standardizer
    location: Forest
    spread: Forest
    mixing: np.ndarray
    adjustment: np.ndarray
    limits: np.ndarray
    between_factor: float
    held_out_score: float
    n_threads: int | None = None

    _allows_nan = True

    def __repr__(self) -> str:
        return (
            f"BoostedFit({self.family.name}, rounds={self.location.rounds} + {self.spread.rounds}, "
            f"held_out_score={self.held_out_score:.5g})"
        )

    @property
    def n_rounds(self) -> dict[str, int]:
        """The number of trees in each fold, by parameter."""
        rounds = [forest.rounds for forest in (self.location, self.spread) for _ in forest.start]
        return dict(zip(self.family.parameter_names, rounds, strict=False))

    @property
    def parameter_importances(self) -> dict[str, FloatArray]:
        """Each feature's fraction of the decrease in the loss, by parameter. All are 0 for a parameter without trees.

        The gain from splits on a predicted location is attributed to the features of that location.
        """
        location, features = _normalize_gains(self.mixing**2 @ self.location.gains), self.location.gains.shape[1]
        auxiliary = _normalize_gains(self.spread.gains[:, :features] + self.spread.gains[:, features:] @ location)
        return dict(zip(self.family.parameter_names, [*location, *auxiliary], strict=False))

    @property
    def feature_importances(self) -> FloatArray:
        """Each feature's fraction of the decrease in the loss that is due to the location or mean."""
        return _normalize_gains(_normalize_gains(self.mixing**2 @ self.location.gains).sum(axis=0))

    def _predict_mean(self, features: np.ndarray, row_inputs: ObservationData) -> FloatArray:
        is_location_enough = self.family.n_mean_predictors == self.family.n_location
        predictors = self._predict_locations(features)[0] if is_location_enough else self._predict_parameters(features)
        return self.units.compute_mean(predictors, row_inputs)

    def _predict_distribution(self, features: np.ndarray, row_inputs: ObservationData) -> Distribution:
        return self.units.build_distribution(self._predict_parameters(features), row_inputs)

    def _predict_parameters(self, features: np.ndarray) -> FloatArray:
        """Return all predictors."""
        predictors, fold_variance = self._predict_locations(features)
        location_count = self.family.n_location
        auxiliary = self.spread.predict(
            _append_locations(features, predictors[:, :location_count]), self.n_threads
        ).mean(axis=0)
        predictors[:, location_count : location_count + auxiliary.shape[1]] = auxiliary
        predictors = (predictors + self.adjustment).clip(*self.limits)
        if has_one_scale(self.family):
            predictors[:, 1] = np.log(np.exp(2 * predictors[:, 1]) + self.between_factor * fold_variance[:, 0]) / 2
        return predictors

    def _predict_locations(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return predictors whose locations are set, and the variance of those across the folds."""
        folds, location_count = self.location.predict(features, self.n_threads), self.family.n_location
        folds = np.einsum("ij,...j->...i", self.mixing, folds)
        predictors = np.zeros((len(features), len(self.adjustment)))
        predictors[:, :location_count] = folds.mean(axis=0).clip(*self.limits[:, :location_count])
        return predictors, folds.var(axis=0)


def _normalize_gains(gains: np.ndarray) -> np.ndarray:
    totals = gains.sum(axis=-1, keepdims=True)
    return gains / np.where(totals > 0, totals, 1)


def _append_locations(features: np.ndarray, locations: np.ndarray) -> np.ndarray:
    return np.hstack([features, locations], dtype=np.float32)


def fit_boosted(
    X: DataLike | None,
    y: LabelsLike,
    *,
    family: str | Family = "normal",
    df: float | Literal["auto", "varying"] = "auto",
    power: FloatOrAuto = "auto",
    n_estimators: int | Literal["auto"] = "auto",
    learning_rate: FloatOrAuto = "auto",
    num_leaves: int = 31,
    min_samples_leaf: int | Literal["auto"] = "auto",
    n_folds: int | Literal["auto"] = "auto",
    cv: Splits | None = None,
    early_stopping_rounds: int | None = 30,
    tree_options: Mapping[str, Any] | None = None,
    categorical: Sequence[int] = (),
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
) -> BoostedFit:
    """Boost the location in several folds, and then the other parameters on the held-out residuals.

    `BoostedRegressor` describes the options. `categorical` lists the columns of X that hold codes from 0. `cv`
    yields pairs of training and validation indices.
    """
    if cv is not None and not is_auto(n_folds):
        raise ValueError(f"n_folds={n_folds!r} conflicts with cv, which defines the folds. Pass only one of them.")
    if not is_auto(n_folds) and as_count('n_folds, if not "auto",', n_folds) > MAX_FOLD_COUNT:
        raise ValueError(f"n_folds is {n_folds}, and the limit is {MAX_FOLD_COUNT}.")
    rounds, default_rate = (150, 0.25) if n_folds == 1 else (1000, 0.12)
    rounds = rounds if is_auto(n_estimators) else as_count('n_estimators, if not "auto",', n_estimators)
    if early_stopping_rounds is not None:
        early_stopping_rounds = as_count("early_stopping_rounds", early_stopping_rounds)
    if tree_options is not None and not isinstance(tree_options, Mapping):
        raise ValueError(f"tree_options must be a dict of LightGBM's options, not {tree_options!r}.")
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
        X, observations, family, df=df, power=power, allow_nan=True, categorical=categorical, cv=cv, n_threads=n_threads
    )
    features, sample, units = data.features, data.sample, data.units
    rate = default_rate if is_auto(learning_rate) else learning_rate
    options = _build_location_options(sample, rate, num_leaves, min_samples_leaf, tree_options or {})
    member_count = (6 if len(features) < _SMALL_SAMPLE_ROW_COUNT else 4) if is_auto(n_folds) else int(n_folds)
    fold_count = member_count if member_count > 1 else _SINGLE_MODEL_FOLD_COUNT
    folds = data.folds or assign_folds(len(features), member_count, fold_count, rng, data.blocks)
    validation_mask, has_scale = folds.validation_mask, has_one_scale(sample.family)
    # A single fold holds out 20% of the rows. A small sample needs them, so its last trees train on every row.
    final_rounds = rounds // 6 if n_folds == 1 and len(features) < _SMALL_SAMPLE_ROW_COUNT and has_scale else 0
    config = BoostingConfig(
        boosted_indices=range(sample.family.n_location),
        refitted_indices=[
            j for j in sample.auxiliary_indices if not sample.family.parameter_names[j].startswith("dependence")
        ],
        options=options,
        max_rounds=rounds - final_rounds,
        early_stopping_rounds=early_stopping_rounds,
        rounds_per_check=10,
        random_rounds=3,
        scale_booster_options=_SCALE_BOOSTER_OPTIONS if has_scale else None,
        final_rounds=final_rounds,
    )
    decorrelated, mixing = sample.decorrelate_outputs(whiten="monotone_constraints" not in options)
    base = decorrelated.build_constant_predictors()
    location, predictors, loss = boost_predictors(
        features, categorical, decorrelated, base, validation_mask, config, rng, n_threads, folds.excluded_mask
    )
    predictors[:, : len(mixing)] = np.einsum("ij,nj->ni", mixing, predictors[:, : len(mixing)])
    if has_free_power(family, power):
        sample = fit_power(sample, sample.select_rows(np.nonzero(validation_mask)[1]), predictors)
        units, predictors[:, 1] = dataclasses.replace(units, family=sample.family), sample.start[1]
    if sample.auxiliary_indices:
        auxiliary, adjustment, limits, between_factor, loss = _boost_auxiliary_predictors(
            features, categorical, data.exclude_duplicates(sample), predictors, folds, rng, n_threads
        )
    else:
        auxiliary = create_constant_forest(np.empty(0), features.shape[1] + len(location.start))
        adjustment, limits, between_factor = np.zeros(len(sample.start)), sample.limits, 1.0
    return BoostedFit(
        units=units,
        location=location,
        spread=auxiliary,
        mixing=mixing,
        adjustment=adjustment,
        limits=limits,
        between_factor=between_factor,
        held_out_score=units.convert_loss_to_score(loss, sample),
        n_threads=n_threads,
    )


def _build_location_options(
    sample: TrainingSample,
    learning_rate: float | str,
    num_leaves: int,
    min_samples_leaf: int | str,
    tree_options: Mapping[str, Any],
) -> dict[str, Any]:
    """Return LightGBM's options for the location's trees."""
    if as_count("num_leaves", num_leaves, 2) > MAX_LEAVES:
        raise ValueError(f"num_leaves is {num_leaves}, and the limit is {MAX_LEAVES:,}.")
    for name in tree_options:
        require_choice("Each key of tree_options", name, _TREE_OPTIONS)
    rows = len(sample.y)
    min_leaf_size = (
        min(max(rows // 5000, 3), 100) if is_auto(min_samples_leaf) else as_count("min_samples_leaf", min_samples_leaf)
    )
    rate = as_number("learning_rate", learning_rate, 0, 1, closed="right")
    options = _SHARED_OPTIONS | {
        "learning_rate": rate,
        "num_leaves": num_leaves,
        "min_data_in_leaf": min_leaf_size,
        "lambda_l2": 1,
    }
    if not sample.has_additive_location:
        # A leaf needs a few expected events, and Newton's step on a log scale needs a bound.
        options |= {"min_sum_hessian_in_leaf": min(3, rows / 100), "max_delta_step": 1}
    return options | dict(tree_options)


def _fit_constant_auxiliary(sample: TrainingSample, predictors: FloatArray) -> FloatArray:
    location_count = sample.family.n_location
    if sample.family.n_outputs > 1:
        # Coordinate-wise scoring converges slowly for strongly correlated outputs. Too few rows have no joint fit.
        with contextlib.suppress(SingularScatterError):
            residuals = sample.y - predictors[:, :location_count]
            constants = sample.family.fit_constant(residuals, sample.sample_weight)
            predictors[:, location_count:] = constants[location_count:]
    return fit_adjustment(sample, predictors, sample.auxiliary_indices).apply(predictors, sample.limits)


def _boost_auxiliary_predictors(
    features: np.ndarray,
    categorical: Sequence[int],
    sample: TrainingSample,
    validation_predictors: np.ndarray,
    folds: Folds,
    rng: np.random.Generator,
    n_threads: int | None,
) -> tuple[Forest, np.ndarray, np.ndarray, float, float]:
    """Return the auxiliary trees, the predictors' adjustment and limits, the factor between folds, and the loss.

    `validation_predictors` has the predictors for each true element of `folds.validation_mask`.
    """
    validation_mask = folds.validation_mask
    validation_rows, location_count = np.nonzero(validation_mask)[1], sample.family.n_location
    rows, first, position = np.unique(validation_rows, return_index=True, return_inverse=True)
    validation_sample, boosted_indices = sample.select_rows(rows), range(location_count, sample.n_varying)
    predictors = _fit_constant_auxiliary(validation_sample, validation_predictors[first])
    forest = create_constant_forest(predictors[0, boosted_indices], features.shape[1] + location_count)
    blocks = None if folds.blocks is None else folds.blocks[rows]
    # Residuals from a single block leave none to validate these trees on.
    if len(rows) >= _MIN_AUXILIARY_ROW_COUNT and (blocks is None or np.ptp(blocks) > 0):
        options = _SHARED_OPTIONS | _AUXILIARY_OPTIONS | {"min_data_in_leaf": min(len(rows) // 8, 20)}
        fold_count = max(len(validation_mask), 3)
        learning_rate_multiplier = _SINGLE_FOLD_RATE_MULTIPLIER if len(validation_mask) == 1 else 1
        options["learning_rate"] *= learning_rate_multiplier
        inner_mask = assign_folds(len(rows), fold_count, fold_count, rng, blocks, overlap=False).validation_mask
        inputs = _append_locations(features[rows], predictors[:, :location_count])
        if blocks is not None:
            # A block's errors are correlated, so neither one block nor its date is evidence about the scale.
            options["min_data_in_leaf"] = max(
                options["min_data_in_leaf"], 2 * len(rows) // max(len(np.unique(blocks)), 12)
            )
            inputs[:, np.flatnonzero(is_block_index(features[rows], blocks))] = 0
        config = BoostingConfig(
            boosted_indices=boosted_indices,
            refitted_indices=sample.constant_indices,
            options=options,
            max_rounds=_AUXILIARY_MAX_ROUNDS,
            early_stopping_rounds=_AUXILIARY_STOPPING_ROUNDS // learning_rate_multiplier,
            rounds_per_check=5,
            random_rounds=4,
        )
        forest, cross_fitted, _ = boost_predictors(
            inputs, categorical, validation_sample, predictors, inner_mask, config, rng, n_threads
        )
        predictors[np.nonzero(inner_mask)[1]] = cross_fitted
    # Early stopping biases the intercept of a strongly varying scale, so it is refitted.
    calibration = fit_adjustment(validation_sample, predictors, sample.auxiliary_indices)
    predictors = calibration.apply(predictors, sample.limits)
    validation_predictors[:, location_count:] = predictors[position, location_count:]
    adjustment, limits = calibration.intercept.copy(), sample.limits.copy()
    adjustment[sample.constant_indices] = predictors[0, sample.constant_indices]
    # A new row's auxiliary predictors are clipped to their range on the held-out rows.
    limits[:, location_count:] = predictors[:, location_count:].min(axis=0), predictors[:, location_count:].max(axis=0)
    disagreement = estimate_disagreement(
        sample.select_rows(validation_rows), validation_predictors, validation_rows, len(validation_mask)
    )
    within, between = split_variance(disagreement, len(rows))
    log_scale_shift = math.log(within) / 2 + compute_coverage_correction(validation_sample, predictors)
    adjustment[sample.scale_indices] += log_scale_shift
    limits[:, sample.scale_indices] += log_scale_shift
    return forest, adjustment, limits, between, calibration.loss
