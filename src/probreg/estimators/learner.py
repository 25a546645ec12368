"""Base classes of the estimators in which every parameter of a family depends on X."""

import dataclasses
import functools
import inspect
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from sklearn.utils.validation import column_or_1d
lazy from sklearn.model_selection import GroupKFold, KFold

from probreg._data.observations import ObservationData
from probreg._typing import DataLike, IndexArray, LabelsLike
from probreg._validation import as_count, as_label_array, as_numbers
from probreg.estimators.base import NAMED_INPUTS, ObservedRows, create_result_property
from probreg.estimators.inputs import Dataset, select_weighted_rows
from probreg.estimators.regressor import ExposureRegressor
from probreg.families import Family
from probreg.families.distributional import get_family_prototype
from probreg.nonlinear.training.folds import Splits, encode_groups
from probreg.scoring.censoring import condition_on_bounds

_ENCODING_OPTIONS = ("formula", "unseen", *NAMED_INPUTS)


@runtime_checkable
class Splitter(Protocol):
    """A scikit-learn cross-validator."""

    def get_n_splits(self) -> int: ...
    def split(self, X: Any, y: Any, groups: Any) -> Splits: ...


type CrossValidation = int | Splitter | Splits | None


def create_cv_error(cv: object) -> ValueError:
    return ValueError(f"cv must be a splitter, a number of folds or a list of index pairs, not {cv!r}.")


def generate_splits(cv: CrossValidation, X: object, y: object, group_codes: IndexArray | None) -> Splits:
    """Return the index pairs of a splitter or of a list. The caller has resolved a number of folds already."""
    if isinstance(cv, Splitter):
        return cv.split(X, y, group_codes)
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        raise create_cv_error(cv)
    return cv


@functools.cache
def _list_fit_options(learner_type: type) -> tuple[str, ...]:
    """Return the constructor's options for the fit function. `get_params` inspects the signature on every call."""
    parameters = inspect.signature(learner_type).parameters
    return tuple(
        name
        for name, parameter in parameters.items()
        if name not in _ENCODING_OPTIONS and parameter.kind != parameter.VAR_KEYWORD
    )


class Learner(ExposureRegressor):
    """A regressor that passes its other constructor arguments to a fit function."""

    family: str | Family
    family_ = create_result_property("family")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_family_prototype(self.family).has_additive_errors
        tags.target_tags.positive_only = not tags.target_tags.multi_output
        return tags

    def _convert_outputs(self, y: Any) -> Any:
        is_categorical = get_family_prototype(self.family).is_categorical
        # A categorical series is passed unchanged, because it declares the order of the classes.
        outputs = y if is_categorical else super()._convert_outputs(y)
        values = as_label_array(y, "y") if is_categorical else as_numbers(outputs, "y")
        if values.shape[1:] == (1,) and not self.__sklearn_tags__().target_tags.multi_output:
            return column_or_1d(values, warn=True)
        return outputs

    def _predict_weighted_rows(self, data: Dataset) -> ObservedRows:
        if not get_family_prototype(self.family).is_categorical:
            return super()._predict_weighted_rows(data)
        labels = as_label_array(data.y, "y")
        data = select_weighted_rows(dataclasses.replace(data, y=np.arange(len(labels))))
        labels = labels[data.y.astype(np.intp)]
        return labels, condition_on_bounds(self._predict_distribution(data), labels, data), data.sample_weight

    def fit(
        self,
        X: DataLike | None,
        y: LabelsLike | None = None,
        sample_weight: DataLike | None = None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        right_censored: DataLike | None = None,
        left_censored: DataLike | None = None,
        y_upper: DataLike | None = None,
        truncated_below: DataLike | None = None,
        truncated_above: DataLike | None = None,
    ) -> Self:
        """Fit the model. Any argument after X may also be the name of a column of X.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs)
            Optional if a formula has a left side. With `trials` it is the proportion of successes.
        sample_weight : array_like of shape (rows,), optional
            The weight of each row.
        offset : float or array_like of shape (rows,), optional
            Added to the predictor of the location or mean.
        exposure, trials : float or array_like of shape (rows,), optional
            The factor on each row's mean, or its number of binomial trials.
        right_censored, left_censored : array_like of bool of shape (rows,), optional
            True where the outcome is known only to be at least y, or at most y.
        y_upper : array_like of shape (rows,), optional
            The outcome lies between y and this. It is exact where this equals y or is NaN.
        truncated_below, truncated_above : float or array_like of shape (rows,), optional
            A row was recorded only because its outcome exceeds the first, and does not exceed the second.

        Returns
        -------
        self
        """
        inputs = ObservationData(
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
        )
        return self._fit_observations(X, inputs)

    def _fit_observations(self, X: DataLike | None, inputs: ObservationData) -> Self:
        return self._fit_rows(self._encode_training_data(X, inputs))

    def _fit_rows(self, data: Dataset, **overrides: Any) -> Self:
        learner_type: type = type(self)
        options = {name: getattr(self, name) for name in _list_fit_options(learner_type)}
        self.result_ = self._fit(data, **data.get_fit_arguments(), **options | overrides)
        return self

    def _fit(self, data: Dataset, **options: Any) -> Any:
        raise NotImplementedError


class CrossFittedLearner(Learner):
    """A learner that stops early and calibrates on held-out rows, which `cv` and `groups` select."""

    cv: CrossValidation

    def fit(
        self,
        X: DataLike | None,
        y: LabelsLike | None = None,
        sample_weight: DataLike | None = None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        right_censored: DataLike | None = None,
        left_censored: DataLike | None = None,
        y_upper: DataLike | None = None,
        truncated_below: DataLike | None = None,
        truncated_above: DataLike | None = None,
        groups: LabelsLike | None = None,
    ) -> Self:
        """Fit the model. Any argument after X may also be the name of a column of X.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs)
            Optional if the formula has a left side. With `trials` it is the proportion of successes.
        sample_weight : array_like of shape (rows,), optional
            The weight of each row.
        offset : float or array_like of shape (rows,), optional
            Added to the predictor of the location or mean.
        exposure, trials : float or array_like of shape (rows,), optional
            The factor on each row's mean, or its number of binomial trials.
        right_censored, left_censored : array_like of bool of shape (rows,), optional
            True where the outcome is known only to be at least y, or at most y.
        y_upper : array_like of shape (rows,), optional
            The outcome lies between y and this. It is exact where this equals y or is NaN.
        truncated_below, truncated_above : float or array_like of shape (rows,), optional
            A row was recorded only because its outcome exceeds the first, and does not exceed the second.
        groups : array_like of shape (rows,), optional
            Rows with the same label are held out together, so the intervals are calibrated for new groups.

        Returns
        -------
        self
        """
        inputs = ObservationData(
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
        data = self._encode_training_data(X, inputs)
        return self._fit_rows(data, cv=None if self.cv is None else self._split_rows(data))

    def _split_rows(self, data: Dataset) -> Splits:
        groups, splitter = data.groups, self.cv
        if isinstance(splitter, Integral):
            splitter = (KFold if groups is None else GroupKFold)(as_count("cv", splitter, 2))
        codes = encode_groups(groups, len(data.X)) if groups is not None and isinstance(splitter, Splitter) else None
        return generate_splits(splitter, data.X, data.y, codes)
