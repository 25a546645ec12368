"""The option ``alpha="cv"`` of the GLM estimators: the folds, the search and its fitted attributes."""

import dataclasses
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from probreg._data.observations import ObservationData
from probreg._formula.terms import Layout
from probreg._typing import FloatArray
from probreg._validation import has_dask_input, reject_dask_option
from probreg.estimators.base import create_result_property
from probreg.estimators.inputs import Dataset
from probreg.estimators.linear import GLMEstimator
from probreg.families import Family
from probreg.linear.glm.problem import GLMProblem, make_problem
lazy from probreg.estimators.folds import MAX_SPLIT_COUNT, create_folds
lazy from probreg.estimators.learner import CrossValidation, Splitter, create_cv_error, generate_splits
lazy from probreg.linear.glm.cross_validation.fold_passes import FoldMasks
lazy from probreg.linear.glm.cross_validation.search import cross_validate_alpha
lazy from probreg.nonlinear.training.folds import Folds, encode_groups, read_splits


class PenalizedGLMEstimator(GLMEstimator):
    """A GLM estimator that can choose `alpha` by cross-validation."""

    cv: CrossValidation = None
    alpha_ = create_result_property("alpha", "The penalty of the fit: `alpha`, or the one that cross-validation chose.")
    cv_results_: dict[str, FloatArray]

    @property
    def _is_cross_validated(self) -> bool:
        return isinstance(self.alpha, str) and self.alpha == "cv"

    def _keeps_all_levels(self) -> bool:
        return self._is_cross_validated or super()._keeps_all_levels()

    def _encode_training_data(self, X: Any, observations: ObservationData, layout: Layout | None = None) -> Dataset:
        if isinstance(self.alpha, str) and not self._is_cross_validated:
            raise ValueError(f'alpha must be a number in [0, inf) or "cv", not {self.alpha!r}.')
        _require_split_source(self.cv)
        if observations.groups is not None and not self._is_cross_validated:
            raise ValueError(
                f'groups defines the folds of alpha="cv", but alpha is {self.alpha!r}. For clustered standard errors '
                "pass clusters=, and for one fit in each group call fit_glm(groups=...)."
            )
        if self._is_cross_validated and has_dask_input(X, *observations.get_arguments().values()):
            reject_dask_option('alpha="cv"', "Choose alpha on a sample of the rows")
        return super()._encode_training_data(X, observations, layout)

    def _resolve_alpha(self, data: Dataset, family: str | Family, **options: Any) -> tuple[Dataset, Any]:
        """Return the inputs of the final fit, and its penalty. `options` are those of `make_problem`."""
        if not self._is_cross_validated:
            return data, self.alpha
        groups, data = data.groups, dataclasses.replace(data, groups=None)
        problem = make_problem(
            data.X,
            data.y,
            family=family,
            alpha=1.0,
            fit_intercept=self.encoder_.intercept,
            **self._get_options("link", "l1_ratio", "weight_type", "tol", "max_iter"),
            **data.get_fit_arguments(),
            **options,
        )
        folds = _split_rows(self.cv, problem, groups, self._has_class_labels)
        masks = _build_masks(problem, folds, self._has_class_labels)
        curve = cross_validate_alpha(problem, masks, self.n_threads)
        self.cv_results_ = curve._asdict()
        return data, curve.best_alpha


def _require_split_source(cv: object) -> None:
    if cv is None or isinstance(cv, Integral):
        return
    is_flat = isinstance(cv, str) or (isinstance(cv, np.ndarray) and cv.ndim < 2 and cv.dtype != object)
    if is_flat or not isinstance(cv, Iterable | Splitter):
        raise create_cv_error(cv)


def _split_rows(cv: CrossValidation, problem: GLMProblem, groups: ArrayLike | None, has_class_labels: bool) -> Folds:
    y, weights, row_count = problem.observations.y, problem.observations.sample_weight, len(problem.design)
    codes = None if groups is None else encode_groups(groups, row_count)
    if cv is None or isinstance(cv, Integral):
        return create_folds(
            cv,
            [problem.design],
            y.reshape(row_count, -1)[:, 0],
            weights=weights,
            group_codes=codes,
            has_class_labels=has_class_labels,
            rng=np.random.default_rng(0),
        )
    splits = generate_splits(cv, np.empty((row_count, 0)), y, codes)
    return read_splits(splits, row_count, weights, MAX_SPLIT_COUNT)


def _build_masks(problem: GLMProblem, folds: Folds, has_class_labels: bool) -> FoldMasks:
    y, weights = problem.observations.y, problem.observations.sample_weight
    training, validation = ~folds.excluded_mask & (True if weights is None else weights > 0), folds.validation_mask
    if has_class_labels:
        # A class that the training rows lack has the probability 0 at every penalty.
        validation = validation & np.array([np.isin(y, y[mask]) for mask in training])
    if not (is_scored := validation.any(axis=1)).any():
        raise ValueError("In every split of cv, the training rows lack the classes of the validation rows.")
    return FoldMasks(training[is_scored], validation[is_scored])
