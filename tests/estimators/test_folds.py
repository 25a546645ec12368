"""The folds of `alpha="cv"` and `rank_families` keep dependent rows together."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from sklearn.model_selection import KFold, StratifiedKFold

import probreg as pr


def create_series(row_count, column_count):
    """Return features and a response that are persistent and unrelated."""
    series = signal.lfilter([1], [1, -0.98], np.random.default_rng(0).normal(size=(column_count + 1, row_count))).T
    return series[:, 1:], series[:, 0]


def test_penalty_search_with_fold_count_equals_contiguous_folds():
    X, y = create_series(203, 5)
    actual, expected = (pr.GLMRegressor(alpha="cv", cv=cv).fit(X, y).cv_results_ for cv in (4, KFold(4)))
    assert_allclose(actual["mean_score"], expected["mean_score"])


def test_penalty_search_with_sorted_classes_equals_stratified_folds():
    labels = np.repeat([0, 1, 2], [21, 30, 40])
    X = np.random.default_rng(0).normal(size=(91, 3)) + labels[:, None]
    actual, expected = (pr.GLMClassifier(alpha="cv", cv=cv).fit(X, labels) for cv in (4, StratifiedKFold(4)))
    assert_allclose(actual.cv_results_["mean_score"], expected.cv_results_["mean_score"])


def test_default_penalty_search_on_unrelated_series_shrinks_spurious_fit():
    X, y = create_series(400, 30)
    default, shuffled = (
        pr.GLMRegressor(alpha="cv", cv=cv).fit(X, y) for cv in (None, KFold(5, shuffle=True, random_state=0))
    )
    assert default.alpha_ > 10 * shuffled.alpha_


def test_rank_families_with_fold_count_equals_contiguous_folds():
    X, y = create_series(203, 2)
    actual, expected = (pr.rank_families(["normal"], X, y, cv=cv)["log_score"] for cv in (4, KFold(4)))
    assert actual == pytest.approx(expected)


def test_default_rank_families_on_unrelated_series_scores_below_shuffled_folds():
    X, y = create_series(400, 30)
    default, shuffled = (
        pr.rank_families(["normal"], X, y, cv=cv)["log_score"][0]
        for cv in (None, KFold(5, shuffle=True, random_state=0))
    )
    assert default < shuffled - 0.3
