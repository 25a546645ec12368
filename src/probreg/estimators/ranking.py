"""Rank candidate families by their cross-validated log score."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from probreg._data.design import Design, as_design, is_sparse
from probreg._data.observations import OBSERVATION_INPUT_NAMES, ObservationData
from probreg._runtime.progress import track_progress
from probreg._typing import BoolArray, DataLike, FloatArray, IndexArray, LabelsLike, Seed
from probreg._validation import as_label_array, list_items, take_rows
from probreg.distributions.base import Distribution, as_generator
from probreg.distributions.discrete.scaled_count import ScaledCount
from probreg.errors import FitWarning
from probreg.estimators.distributional import DistributionalRegressor
from probreg.estimators.folds import MAX_SPLIT_COUNT, create_folds
from probreg.estimators.inputs import Dataset
from probreg.estimators.learner import CrossValidation, generate_splits
from probreg.estimators.rates import compute_extended_log_mass, is_fractional
from probreg.families import Family
from probreg.families.distributional import get_family_prototype
from probreg.inference.tables import Table
from probreg.nonlinear.training.folds import encode_groups, read_splits
from probreg.scoring.censoring import CensoredOutcomes

type Candidate = str | Family | DistributionalRegressor
type Split = tuple[IndexArray, IndexArray]

# In a dict of formulas or columns, any of these keys serves every family.
_LOCATION_KEYS, _SPREAD_KEYS = ("loc", "mean", "median"), ("scale", "dispersion")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _HeldOutScores:
    """One candidate's scores, for the validation rows of all splits in turn."""

    values: FloatArray
    outcomes: np.ndarray
    is_probability: BoolArray  # False where the score is the log of a density
    note: str


def rank_families(
    families: Sequence[Candidate] | Mapping[str, Candidate],
    X: DataLike | None,
    y: LabelsLike | None = None,
    sample_weight: DataLike | None = None,
    *,
    cv: CrossValidation = None,
    groups: LabelsLike | None = None,
    rng: Seed = 0,
    **options: Any,
) -> Table:
    """Rank families by the log score of a `DistributionalRegressor` on held-out rows.

    Parameters
    ----------
    families : list, or dict by label
        Each is a family, its name, or a `DistributionalRegressor`, which keeps its own options.
    X : array_like or data frame of shape (rows, features)
        The features.
    y : array_like of shape (rows,) or (rows, outputs), or a column name, optional
        May be omitted if a formula has a left side.
    sample_weight : array_like of shape (rows,) or str, optional
        The weight of each row.
    cv : int, splitter or list of index pairs, optional
        By default 5 folds: random ones, or contiguous blocks if the rows are in order of time or of group. A number
        gives that many contiguous folds. All candidates get the same splits.
    groups : array_like of shape (rows,) or str, optional
        Rows with the same label are held out together, and are one cluster in the standard errors.
    rng : int or numpy.random.Generator, default 0
        The seed of random folds.
    **options
        Options of `DistributionalRegressor`, such as `formula`, and inputs of its `fit`, such as `exposure` and
        `right_censored`. In a dict by parameter, "loc", "mean" and "median" all name the first parameter, "scale" and
        "dispersion" name each other, and a family ignores the parameters that it lacks. `unseen` is "base" by default.

    Returns
    -------
    Table
        One row for each candidate, the best first. `log_score` is the weighted mean over the held-out rows,
        `difference` is that less the best one, and `std_error` is that of the paired difference. A candidate that
        cannot be fitted has NaN, and `note` gives the reason.

    Raises
    ------
    ValueError
        If no candidate can be fitted, or if one gives a probability to an outcome to which another gives a density.

    References
    ----------
    Gneiting, T. and Raftery, A. E. (2007). Strictly proper scoring rules, prediction, and estimation. Journal of the
    American Statistical Association 102, 359-378.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 1))
    >>> y = rng.lognormal(X[:, 0], 1.5)
    >>> pr.rank_families(["gamma", "lognormal", "weibull"], X, y)["family"]
    ['lognormal', 'weibull', 'gamma']
    """
    if "clusters" in options:
        raise ValueError("clusters does not affect a ranking. Pass groups= to hold out whole clusters.")
    inputs = ObservationData.from_arguments(options | {"y": y, "sample_weight": sample_weight, "groups": groups})
    options = {name: value for name, value in options.items() if name not in OBSERVATION_INPUT_NAMES}
    candidates = _create_candidates(families, {"unseen": "base"} | options)
    X = _as_row_indexable(X)
    first = clone(next(iter(candidates.values())))
    data = first._start_fit(X, inputs, first._find_response_formula())
    row_count = len(as_label_array(data.y, "y"))
    codes = None if data.groups is None else _number_groups(data.groups, row_count)
    splits = _split_rows(cv, first, X, inputs, data, codes, rng)
    scores, failures = {}, {}
    for index in track_progress(range(len(candidates)), "Families"):
        label = list(candidates)[index]
        try:
            scores[label] = _score_candidate(candidates[label], X, inputs, splits)
        except ValueError as error:
            failures[label] = str(error)
        else:
            _require_comparable(label, scores)
    if not scores:
        raise ValueError("No family could be fitted. " + " ".join(f"{name}: {text}" for name, text in failures.items()))
    rows = np.concatenate([validation for _, validation in splits])
    is_weighted = data.sample_weight is not None and first.weight_type != "precision"
    weights = data.sample_weight[rows] if data.sample_weight is not None and is_weighted else np.ones(len(rows))
    return _tabulate_scores(scores, failures, weights, rows if codes is None else codes[rows])


def _as_row_indexable(X: Any) -> DataLike | None:
    return np.asarray(X) if isinstance(X, (list, tuple)) else X.tocsr() if is_sparse(X) else X


def _create_candidates(
    families: Sequence[Candidate] | Mapping[str, Candidate], options: dict[str, Any]
) -> dict[str, DistributionalRegressor]:
    if isinstance(families, str) or not isinstance(families, (Sequence, Mapping)) or not families:
        raise ValueError(f"families must be a list or a dict of one or more families, not {families!r:.60}.")
    items = list(families.values() if isinstance(families, Mapping) else families)
    models = [item if isinstance(item, DistributionalRegressor) else None for item in items]
    names = [
        get_family_prototype(item if model is None else model.family).name
        for item, model in zip(items, models, strict=True)
    ]
    labels = list(map(str, families)) if isinstance(families, Mapping) else names
    if len(set(labels)) < len(labels):
        raise ValueError(f"families repeats a family: {list_items(labels)}. Pass a dict with a label for each.")
    shared = [
        DistributionalRegressor(item, **options) for item, model in zip(items, models, strict=True) if model is None
    ]
    if not shared and (unused := options.keys() - {"unseen"}):
        raise ValueError(f"{min(unused)} has no effect, because every candidate is an estimator. Set it on those.")
    for option in ("formula", "columns", "alpha"):
        if isinstance(options.get(option), Mapping):
            _translate_keys(shared, option, options[option])
    remaining = iter(shared)
    return {label: next(remaining) if model is None else model for label, model in zip(labels, models, strict=True)}


def _translate_keys(models: list[DistributionalRegressor], option: str, values: Mapping[str, Any]) -> None:
    """Set each model's option to the entries of `values` that apply to its family, under its parameters' names."""
    unused = set(values).difference(_LOCATION_KEYS, _SPREAD_KEYS)
    for model in models:
        location, *others = model._list_parameter_names(has_exposure=False)
        names = {name: name for name in others} | dict.fromkeys(_LOCATION_KEYS, location)
        names |= {key: name for name in others if name in _SPREAD_KEYS for key in _SPREAD_KEYS}
        model.set_params(**{option: {names[key]: value for key, value in values.items() if key in names}})
        unused -= names.keys()
    if unused:
        raise ValueError(f"{option} names {min(unused)!r}, which is no parameter of any of the families.")


def _number_groups(groups: ArrayLike, row_count: int) -> IndexArray:
    """Number the groups in order of appearance, so that the folds do not depend on the labels."""
    codes = encode_groups(groups, row_count)
    return np.argsort(np.argsort(np.unique(codes, return_index=True)[1]))[codes]


def _encode_designs(estimator: DistributionalRegressor, X: DataLike | None, inputs: ObservationData) -> list[Design]:
    """Return the features in which to look for dependent rows. Each candidate's own fit reports invalid input."""
    try:
        features = estimator._encode_training_data(X, inputs).X
        return [as_design(values) for values in features.values() if values is not None]
    except ValueError:
        return []


def _split_rows(
    cv: CrossValidation,
    estimator: DistributionalRegressor,
    X: DataLike | None,
    inputs: ObservationData,
    data: Dataset,
    codes: IndexArray | None,
    rng: Seed,
) -> list[Split]:
    """Return the training and validation rows of each split, without the rows of weight 0."""
    y = as_label_array(data.y, "y")
    if cv is None or isinstance(cv, Integral):
        response, has_class_labels = y.reshape(len(y), -1)[:, 0], y.dtype.kind not in "fiu"
        folds = create_folds(
            cv,
            _encode_designs(estimator, X, inputs) if cv is None and codes is None else [],
            np.unique(response.astype(str), return_inverse=True)[1] if has_class_labels else response.astype(float),
            weights=data.sample_weight,
            group_codes=codes,
            has_class_labels=has_class_labels,
            rng=as_generator(rng),
        )
    else:
        splits = generate_splits(cv, np.empty((len(y), 0)) if X is None else X, y, codes)
        folds = read_splits(splits, len(y), data.sample_weight, MAX_SPLIT_COUNT)
    is_training = ~folds.excluded_mask & (True if data.sample_weight is None else data.sample_weight > 0)
    return list(zip(map(np.flatnonzero, is_training), map(np.flatnonzero, folds.validation_mask), strict=True))


def _score_candidate(
    candidate: DistributionalRegressor, X: DataLike | None, inputs: ObservationData, splits: list[Split]
) -> _HeldOutScores:
    model, parts, warning_names = clone(candidate).set_params(cov_type="model", lags=None), [], []
    for index, (training, validation) in enumerate(splits):
        with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
            try:
                model._fit_observations(*_select_rows(X, inputs, training))
                parts.append(_score_rows(model, *_select_rows(X, inputs, validation), validation))
            except ValueError as error:
                # An invalid outcome fails on all rows too, and that error has the caller's row number.
                model._fit_observations(X, inputs)
                raise ValueError(f"In split {index}: {error}") from error
        warning_names += sorted({item.category.__name__ for item in caught})
    values, outcomes, is_probability = map(np.concatenate, zip(*parts, strict=True))
    notes = [f"{name} in {warning_names.count(name)} of {len(splits)} fits." for name in dict.fromkeys(warning_names)]
    if count := np.count_nonzero(np.isneginf(values)):
        notes.insert(0, f"Held-out outcomes outside the fitted support: {count:,}.")
    return _HeldOutScores(values=values, outcomes=outcomes, is_probability=is_probability, note=" ".join(notes))


def _select_rows(X: Any, inputs: ObservationData, rows: IndexArray) -> tuple[Any, ObservationData]:
    is_column_list = isinstance(inputs.y, (list, tuple)) and hasattr(X, "columns") and len(inputs.y) != X.shape[0]
    selected = dataclasses.replace(inputs, y=None).select_rows(rows) if is_column_list else inputs.select_rows(rows)
    return None if X is None else take_rows(X, rows), dataclasses.replace(
        selected, y=inputs.y
    ) if is_column_list else selected


def _score_rows(
    model: DistributionalRegressor, X: DataLike | None, inputs: ObservationData, rows: IndexArray
) -> tuple[FloatArray, np.ndarray, BoolArray]:
    """Return the rows' log scores, their outcomes, and whether each score is that of a probability."""
    y, distribution, _ = model.__probreg_scoring_data__(X, inputs)
    if isinstance(distribution, ScaledCount):
        values = compute_extended_log_mass(y, distribution)
    else:
        if is_fractional(y, distribution._get_first_component()):
            index = (y % 1 > 0).argmax()
            raise ValueError(f"y is {y[index]:g} in row {rows[index]}, but the family needs whole counts.")
        values = distribution.log_score(y)
    values = np.broadcast_to(values, len(rows))
    if np.isnan(values).any():
        raise ValueError(f"The log score is NaN in row {rows[np.isnan(values).argmax()]}.")
    return values, y, _find_probabilities(model.family_, y, distribution)


def _find_probabilities(family: Family, y: np.ndarray, distribution: Distribution) -> BoolArray:
    is_probability = np.full(len(y), family.is_discrete or family.is_categorical)
    if family.has_mass_at_zero and not family.is_categorical:
        is_probability |= y == 0
    if isinstance(distribution, CensoredOutcomes):
        is_probability |= distribution.bounds[:, 0] < distribution.bounds[:, 1]
    return is_probability


def _require_comparable(label: str, scores: dict[str, _HeldOutScores]) -> None:
    """Raise unless the scores of `label` are on the same scale as those of the first candidate."""
    first_label = next(iter(scores))
    first, other = scores[first_label], scores[label]
    if not np.array_equal(first.outcomes, other.outcomes):
        raise ValueError(
            f"{first_label} and {label} model different outcomes, so their log scores are not comparable. Give all "
            'formulas the same left side. For log(y), use a family such as "lognormal".'
        )
    if (differs := first.is_probability != other.is_probability).any():
        discrete, continuous = (first_label, label) if first.is_probability[differs.argmax()] else (label, first_label)
        raise ValueError(
            f"{discrete} gives the outcome {first.outcomes[differs.argmax()]} a probability and {continuous} gives it "
            "a density, so their log scores are not comparable. Rank the families of counts and the continuous "
            "families in separate calls."
        )


def _tabulate_scores(
    scores: dict[str, _HeldOutScores], failures: dict[str, str], weights: FloatArray, units: IndexArray
) -> Table:
    """`units` numbers the independent row or group of each score."""
    weights = weights / weights.sum()
    means = {label: float(weights @ score.values) for label, score in scores.items()}
    labels = sorted(means, key=lambda label: -means[label])
    unit_count, differences, errors = len(np.unique(units)), [], []
    with np.errstate(invalid="ignore"):
        for label in labels:
            differences.append(means[label] - means[labels[0]])
            deviations = scores[label].values - scores[labels[0]].values - differences[-1]
            variance = np.square(np.bincount(units, weights * deviations)).sum()
            errors.append(math.sqrt(variance * unit_count / (unit_count - 1)) if unit_count > 1 else math.nan)
    missing = [math.nan] * len(failures)
    return Table(
        family=[*labels, *failures],
        log_score=np.array([*map(means.get, labels), *missing]),
        difference=np.array(differences + missing),
        std_error=np.array(errors + missing),
        note=[*(scores[label].note for label in labels), *failures.values()],
    )
