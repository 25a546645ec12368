"""Boost some of a family's predictors with LightGBM's trees, in several folds at once."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg._core.runtime.forks import is_fork
from probreg._runtime.optional import import_extra
from probreg._runtime.progress import track_progress
from probreg._runtime.tasks import list_row_blocks
from probreg._runtime.threads import count_threads
from probreg.nonlinear.boosting.model_text import is_valid_model_text, strip_metadata
from probreg.nonlinear.training.calibration import Adjustment, EarlyStopping, fit_adjustment
from probreg.nonlinear.training.sample import TrainingSample

# With these, LightGBM grows the same trees on any number of threads.
_FIXED_OPTIONS: dict[str, Any] = {"deterministic": True, "force_col_wise": True}
_FIXED_OPTIONS |= {"objective": "none", "metric": "none", "verbosity": -1, "feature_pre_filter": False}
# Below this many elements, LightGBM is faster on one thread.
_MIN_THREADED_ELEMENT_COUNT = 100_000
_TREE_VISITS_PER_CALL = 20_000_000
_MAX_GRADIENT = 1e15
# The in-sample scale is damped: in full it would give too little weight to rows whose location is not yet fitted.
_SCALE_DAMPING = 0.6
# Early stopping ignores a smaller decrease in the mean held-out loss.
_MIN_IMPROVEMENT = 2e-4
_INVALID_MODEL_MESSAGE = (
    "The text of the boosted trees is truncated or damaged. Use the file as it was saved, or fit again."
)


@contextlib.contextmanager
def _open_lightgbm_map(worker_count: int = 1) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yield the `map` through which to call LightGBM.

    In a fork it always runs on new threads. LightGBM's OpenMP regions can deadlock on the forking thread, and some
    of them, such as the one that parses a model, take no `num_threads`.
    """
    if worker_count == 1 and not is_fork():
        yield map
    else:
        with ThreadPoolExecutor(worker_count) as pool:
            yield pool.map


@dataclass(frozen=True, kw_only=True, eq=False)
class Forest:
    """For each of some predictors, a LightGBM model from every fold, as text."""

    models: tuple[tuple[str, ...], ...]
    start: np.ndarray
    unit: np.ndarray
    rounds: int
    gains: np.ndarray  # predictors x features: the decrease in the loss that is due to splits on each

    def __repr__(self) -> str:
        return f"Forest({len(self.start)} predictors, {self.rounds} rounds)"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_boosters"}

    def _check_storable(self) -> None:
        if not all(is_valid_model_text(text, self.gains.shape[1]) for texts in self.models for text in texts):
            raise ValueError(_INVALID_MODEL_MESSAGE)

    @functools.cached_property
    def _boosters(self) -> list[list[Any]]:
        lightgbm = import_extra("lightgbm", "boost")
        try:
            with _open_lightgbm_map() as run:
                return [
                    list(run(lambda text: lightgbm.Booster(model_str=strip_metadata(text)), texts))
                    for texts in self.models
                ]
        except lightgbm.basic.LightGBMError as error:
            raise ValueError(f"{_INVALID_MODEL_MESSAGE} LightGBM's message: {error}") from error

    def predict(self, features: np.ndarray, n_threads: int | None) -> np.ndarray:
        """Return folds x rows x predictors."""
        sums = np.zeros((len(self.models[0]) if self.rounds else 1, len(features), len(self.start)))
        threads = count_threads(n_threads, 100.0 * len(features) * self.rounds)
        step = _TREE_VISITS_PER_CALL // max(self.rounds, 1) + 1  # Ctrl-C is handled between calls
        batches = list_row_blocks(len(features), step)

        def predict_batch(booster: Any, rows: slice) -> np.ndarray:
            return booster.predict(features[rows], raw_score=True, num_threads=threads)

        with _open_lightgbm_map() as run:
            for j, boosters in enumerate(self._boosters if self.rounds else ()):
                for fold, booster in enumerate(boosters):
                    for rows in batches:
                        [sums[fold, rows, j]] = run(predict_batch, [booster], [rows])
        return self.start + self.unit * sums


def create_constant_forest(start: np.ndarray, features: int) -> Forest:
    return Forest(models=(), start=start, unit=np.ones(len(start)), rounds=0, gains=np.zeros((len(start), features)))


@dataclass(frozen=True, kw_only=True)
class BoostingConfig:
    """How to boost: which predictors get trees, which are refitted as constants, and when to stop."""

    boosted_indices: Sequence[int]
    refitted_indices: Sequence[int]
    options: dict[str, Any]  # LightGBM's
    max_rounds: int
    early_stopping_rounds: int | None
    rounds_per_check: int
    random_rounds: int  # how many of those draw their thresholds at random, which smooths the fit
    scale_booster_options: dict[str, Any] | None = None  # for an in-sample log scale that weights the rows
    final_rounds: int = 0  # the limit on the rounds that a single fold adds on all rows after it stops


class _FoldTrainer:
    """One LightGBM booster for each predictor, on the rows that this fold trains on."""

    def __init__(
        self,
        bins: Any,
        sample: TrainingSample,
        base: np.ndarray,
        validation_mask: np.ndarray,
        config: BoostingConfig,
        options: Any,
    ) -> None:
        lightgbm = import_extra("lightgbm", "boost")
        self._training_rows, self._validation_rows = training_rows, validation_rows = (
            np.flatnonzero(~validation_mask),
            np.flatnonzero(validation_mask),
        )
        self._sample, self._base, self._plan = (
            sample.select_rows(training_rows),
            np.asfortranarray(base[training_rows]),
            config,
        )
        self._bins = bins
        training_bins, validation_bins = bins.subset(training_rows.tolist()), bins.subset(validation_rows.tolist())
        self.boosters = [lightgbm.Booster(options, training_bins) for _ in config.boosted_indices]
        for booster in self.boosters:
            booster.add_valid(validation_bins, "held")
        self._scale_booster: Any = (
            lightgbm.Booster(options | config.scale_booster_options, training_bins)
            if config.scale_booster_options
            else None
        )
        self._in_sample_scale = np.zeros(len(training_rows))

    def run_rounds(self, rounds: int, constants: Adjustment) -> np.ndarray:
        """Grow more trees. Return their sums on every row, rows x grown predictors."""
        self._grow_trees(rounds, constants)
        sums = np.empty((len(self._training_rows) + len(self._validation_rows), len(self.boosters)), order="F")
        for column, booster in zip(sums.T, self.boosters, strict=True):
            column[self._training_rows], column[self._validation_rows] = (
                _read_sums(booster.eval_train),
                _read_sums(booster.eval_valid),
            )
        return sums

    def refit_on_all_rows(
        self, best_round: int, rounds: int, constants: Adjustment, sample: TrainingSample, base: np.ndarray
    ) -> None:
        """Keep the first trees, and add more that are grown on all rows."""
        for booster in self.boosters:
            while booster.current_iteration() > best_round:
                booster.rollback_one_iter()
            # LightGBM takes new rows only with an update. A zero gradient grows no tree.
            booster.update(self._bins, lambda sums, _: (np.zeros(len(sums)), np.ones(len(sums))))
        self._sample, self._base, self._scale_booster = sample, base, None
        self._grow_trees(rounds, constants)

    def _grow_trees(self, rounds: int, constants: Adjustment) -> None:
        predictors = np.asfortranarray(constants.apply(self._base, self._sample.limits))
        if self._scale_booster:
            predictors[:, 1] += _SCALE_DAMPING * (self._in_sample_scale - self._in_sample_scale.mean())
        first_random = self._plan.rounds_per_check - self._plan.random_rounds
        for done in (count % self._plan.rounds_per_check for count in range(rounds)):
            for booster in self.boosters if done in (0, first_random) else ():
                # LightGBM keeps its verbosity by thread, and this may be a new one.
                booster.reset_parameter({"extra_trees": done == first_random, "verbosity": -1})
            self._grow_round(predictors)
        if self._scale_booster:
            self._grow_scale_tree(predictors)

    def _grow_scale_tree(self, predictors: np.ndarray) -> None:
        """Add a tree to a scale that is learned in sample, and so is used only to down-weight noisy rows."""
        predictors[:, 1] = self._in_sample_scale
        predictors = fit_adjustment(self._sample, predictors, [1], max_iter=4).apply(predictors, self._sample.limits)
        _, score, information = self._sample.compute_derivatives(predictors)
        self._scale_booster.update(fobj=lambda *_: (-score[:, 1].clip(max=_MAX_GRADIENT), information[:, 1]))
        self._in_sample_scale = _read_sums(self._scale_booster.eval_train).clip(-2, 2)

    def _grow_round(self, predictors: np.ndarray) -> None:
        sample = self._sample
        for j, booster in zip(self._plan.boosted_indices, self.boosters, strict=True):
            sums = _read_sums(booster.eval_train)
            predictors[:, j] = (self._base[:, j] + sample.unit[j] * sums).clip(*sample.limits[:, j])
        _, score, information = sample.compute_derivatives(predictors)
        for j, booster in zip(self._plan.boosted_indices, self.boosters, strict=True):
            # Rows count for at most one unit of information on average, so that penalties suit any noise level.
            mean = information[:, j].mean() * sample.unit[j] ** 2
            is_additive = j < sample.family.n_location and sample.has_additive_location
            factor = sample.unit[j] / (mean if is_additive else max(mean, 1))
            gradient = (score[:, j] * -factor).clip(-_MAX_GRADIENT, _MAX_GRADIENT)
            booster.update(fobj=lambda *_, pair=(gradient, information[:, j] * (factor * sample.unit[j])): pair)


def _read_sums(evaluate: Callable[..., Any]) -> np.ndarray:
    """Return the running sums of the trees, which LightGBM exposes only to a metric."""
    captured = []

    def capture_sums(sums: np.ndarray, _: Any) -> list[Any]:
        captured.append(sums)
        return []

    evaluate(capture_sums)
    return captured[0]


def boost_predictors(
    features: np.ndarray,
    categorical: Sequence[int],
    sample: TrainingSample,
    base: np.ndarray,
    validation_mask: np.ndarray,
    config: BoostingConfig,
    rng: np.random.Generator,
    n_threads: int | None,
    excluded_mask: np.ndarray | None = None,
) -> tuple[Forest, np.ndarray, float]:
    """Add trees to the predictors `base`, whose grown columns are constant.

    All folds stop at the round that minimizes their pooled held-out loss. Returns the trees, the predictors for each
    true element of `validation_mask` (folds x rows), and their mean loss. `excluded_mask` marks the rows that a fold
    does not train on. It includes `validation_mask`, which is its default.
    """
    validation_rows, boosted_indices = np.nonzero(validation_mask)[1], list(config.boosted_indices)
    validation_sample, predictors = sample.select_rows(validation_rows), np.asfortranarray(base[validation_rows])
    start, unit = base[0, boosted_indices], sample.unit[boosted_indices]
    constants = fit_adjustment(validation_sample, predictors, config.refitted_indices)
    best, best_round, loss = constants.apply(predictors, sample.limits), 0, constants.loss
    early_stopping_state = EarlyStopping(config.early_stopping_rounds or config.max_rounds, _MIN_IMPROVEMENT)
    early_stopping_state.record_loss(0, loss)
    threads = count_threads(n_threads, 1e4 * features.size)
    excluded_mask = validation_mask if excluded_mask is None else excluded_mask
    open_folds = functools.partial(
        _create_fold_trainers, features, categorical, sample, base, excluded_mask, config, rng
    )
    with _open_lightgbm_map() as run:
        [folds] = run(open_folds, [threads])
    with _open_lightgbm_map(min(threads, len(validation_mask))) as run:
        for first in track_progress(range(0, config.max_rounds if folds else 0, config.rounds_per_check), "Boosting"):
            done = min(first + config.rounds_per_check, config.max_rounds)
            sums = list(
                run(functools.partial(_FoldTrainer.run_rounds, rounds=done - first, constants=constants), folds)
            )
            predictors[:, boosted_indices] = start + unit * np.concatenate(
                [part[mask] for part, mask in zip(sums, validation_mask, strict=True)]
            )
            constants = fit_adjustment(
                validation_sample, predictors, config.refitted_indices, start=constants, max_iter=3
            )
            if early_stopping_state.record_loss(done, constants.loss) or config.early_stopping_rounds is None:
                best, best_round, loss = constants.apply(predictors, sample.limits), done, constants.loss
                best_sums, best_constants = sums, constants
            if early_stopping_state.should_stop(done):
                break
        if not best_round:
            return create_constant_forest(start, features.shape[1]), best, loss
        # 25% more rows justify 25% more rounds, so noisy data, which stopped early, get few.
        if extra_rounds := min(math.ceil(best_round / 4), config.final_rounds):
            list(
                run(
                    lambda fold: fold.refit_on_all_rows(best_round, extra_rounds, best_constants, sample, base),
                    folds[:1],
                )
            )
            best_round += extra_rounds
        boosters = list(zip(*(fold.boosters for fold in folds), strict=True))
        models = tuple(tuple(run(lambda booster: booster.model_to_string(best_round), group)) for group in boosters)
    gains = np.array([np.mean([b.feature_importance("gain", best_round) for b in group], axis=0) for group in boosters])
    if boosted_indices[0] == 0 and not sample.has_additive_location:
        # Averaging the folds on a log scale biases the mean down, so its intercept is refitted.
        fitted = best_constants.apply(base, sample.limits)
        fitted[:, boosted_indices] = start + unit * sum(best_sums) / len(folds)
        start = start + fit_adjustment(sample, fitted, boosted_indices).intercept[boosted_indices]
    return Forest(models=models, start=start, unit=unit, rounds=best_round, gains=gains), best, loss


def _create_fold_trainers(
    features: np.ndarray,
    categorical: Sequence[int],
    sample: TrainingSample,
    base: np.ndarray,
    validation_mask: np.ndarray,
    config: BoostingConfig,
    rng: np.random.Generator,
    threads: int,
) -> list[_FoldTrainer]:
    """Return the folds, which share one set of bins, or none if there is nothing to split on."""
    lightgbm = import_extra("lightgbm", "boost")
    if not features.size:
        return []
    threads = threads if features.size >= _MIN_THREADED_ELEMENT_COUNT else 1
    options = config.options | _FIXED_OPTIONS | {"num_threads": threads}
    try:
        bins = lightgbm.Dataset(features, categorical_feature=list(categorical), params=options).construct()
        if not any(bins.feature_num_bin(j) > 1 for j in range(features.shape[1])):
            return []
        options = bins.params | {"num_threads": max(threads // len(validation_mask), 1)}
        return [
            _FoldTrainer(bins, sample, base, mask, config, options | {"seed": int(rng.integers(2**31))})
            for mask in validation_mask
        ]
    except lightgbm.basic.LightGBMError as error:
        raise ValueError(f"LightGBM rejected its options. Check tree_options. Its message: {error}") from error
