"""Held-out rows of boosting and nets: dependent rows, duplicates, `groups` and `cv`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import probreg as pr
from probreg._core.runtime.thread_team import ThreadTeam
from probreg.nonlinear.training.dependence import find_blocks
from probreg.nonlinear.training.row_order import canonicalize_rows

ROW_COUNT = 800


def simulate_groups(group_size):
    """Return X, y and group labels. Rows after ROW_COUNT each have a new group."""
    rng = np.random.default_rng(0)
    groups = np.r_[np.arange(ROW_COUNT) // group_size, ROW_COUNT + np.arange(2000)]
    X = np.c_[rng.normal(size=(len(groups), 3))[groups], rng.normal(size=len(groups))]
    return X, X[:, 0] + X[:, 3] + rng.normal(size=len(groups))[groups] + 0.4 * rng.normal(size=len(groups)), groups


def simulate_series(feature_correlation=0.97):
    innovations = np.random.default_rng(0).normal(size=(ROW_COUNT + 2200, 4))
    X = lfilter([0.25], [1, -feature_correlation], innovations[:, :3], axis=0)[200:]
    return X, 0.3 * X[:, 0] + lfilter([0.4], [1, -0.9], innovations[:, 3])[200:]


def simulate_independent(row_count=ROW_COUNT):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 3)) + rng.normal(size=(row_count, 1))
    X[:, 1] = X[:, 1].round()
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 4 + 0.3 * rng.normal(size=row_count)


def compute_coverage(model, X, y):
    return np.mean(np.abs(model.predict_dist(X[ROW_COUNT:]).cdf(y[ROW_COUNT:]) - 0.5) < 0.45)


@pytest.mark.parametrize("data", [simulate_groups(4)[:2], simulate_groups(16)[:2], simulate_series()])
def test_fit_ordered_dependent_rows_covers_new_rows(learner, data):
    X, y = data
    assert 0.82 < compute_coverage(learner().fit(X[:ROW_COUNT], y[:ROW_COUNT]), X, y) < 0.97


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(4)])
def test_fit_shuffled_groups_column_covers_new_groups(learner, cv):
    X, y, groups = simulate_groups(16)
    frame = pd.DataFrame(X, columns=list("abcd"))
    training = frame.assign(y=y, site=groups.astype(str))[:ROW_COUNT].sample(frac=1, random_state=0)
    model = learner(cv=cv, **({"n_folds": "auto"} if learner.func is pr.BoostedRegressor else {}))
    model.fit(training, "y", groups="site")
    assert model.feature_names_ == list("abcd")
    assert 0.82 < compute_coverage(model, frame, y) < 0.97


@pytest.mark.parametrize("key", ["y", "continuous", "discrete", "lexicographic"])
def test_fit_sorted_independent_rows_equals_unsorted_fit(learner, key):
    X, y = simulate_independent()
    order = np.lexsort({"y": [y], "continuous": [X[:, 0]], "discrete": [X[:, 1]], "lexicographic": X.T[:2]}[key])
    assert_array_equal(learner().fit(X[order], y[order]).predict(X), learner().fit(X, y).predict(X))


def test_find_blocks_daily_seasonal_features_returns_blocks_of_days():
    X, y = simulate_series()
    days = np.arange(len(y)) // 24
    blocks = find_blocks(np.c_[X, np.sin(days / 20), np.cos(days / 20)], y, np.arange(len(y)), ())
    assert blocks.max() == 11
    assert not ((np.flatnonzero(np.diff(blocks)) + 1) % 24).any()


def test_find_blocks_time_index_feature_returns_contiguous_blocks():
    X, y = simulate_series(feature_correlation=0)
    blocks = find_blocks(np.c_[X, np.linspace(-2, 2, len(y))], y, np.arange(len(y)), ())
    assert_array_equal(np.unique(np.diff(blocks)), [0, 1])


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_find_blocks_sorted_levels_holds_out_no_complete_level(is_one_hot):
    X, y = simulate_series()
    levels, order = np.arange(len(y)) * 20 // len(y), np.arange(len(y))
    encoded, categorical = (np.eye(20)[levels], ()) if is_one_hot else (levels, (3,))
    blocks = find_blocks(np.c_[X, encoded], y + levels % 3, order, categorical)
    assert all(len(np.unique(blocks[levels == level])) >= 6 for level in range(20))
    shuffled = np.random.default_rng(0).permutation(len(y))
    assert find_blocks(np.c_[X[shuffled], encoded], y[shuffled] + levels % 3, order, categorical) is None


@pytest.mark.parametrize("indices", [np.r_[:ROW_COUNT, :130], np.r_[:ROW_COUNT, :220], np.arange(300).repeat(25)])
def test_fit_duplicate_rows_covers_new_rows(learner, indices):
    X, y = simulate_independent(ROW_COUNT + 2000)
    assert 0.86 < compute_coverage(learner().fit(X[indices], y[indices]), X, y) < 0.95


@pytest.mark.parametrize("outcome", ["binary", "count", "rare", "deterministic"])
@pytest.mark.parametrize("level_count", [3, 12])
def test_canonical_rows_discrete_draws_stay_separate(outcome, level_count):
    rng = np.random.default_rng(0)
    X = rng.integers(level_count, size=(5000, 3)).astype(float)
    responses = {"binary": rng.random(5000) < 0.4, "count": rng.poisson(X[:, 0]), "rare": rng.poisson(0.03, 5000)}
    rows, _, is_duplicate = canonicalize_rows(
        ThreadTeam(1), X, responses.get(outcome, X @ [1, 20, 400])[:, None].astype(float), None
    )
    assert len(rows) == 5000
    assert is_duplicate is None


@pytest.mark.parametrize("estimator", [pr.BoostedRegressor, pr.NeuralRegressor])
def test_fit_cv_does_not_train_on_rows_outside_split(estimator):
    X, y = simulate_independent(300)
    cv, corrupted = [(np.arange(150), np.arange(150, 220))], np.r_[y[:220], y[220:][::-1] + 10]
    model = estimator(cv=cv, random_state=0).fit(X, corrupted)
    assert_allclose(np.mean(model.predict(X) - y), 0, atol=0.3)


@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(3, gap=20)])
def test_fit_cv_splitter_round_trips_through_save_and_load(cv, tmp_path):
    X, y = simulate_series()
    model = pr.BoostedRegressor(cv=cv, random_state=0).fit(X[:ROW_COUNT], y[:ROW_COUNT])
    assert 0.8 < compute_coverage(model, X, y) < 0.97
    pr.save(model, tmp_path / "model")
    assert pr.load(tmp_path / "model").score(X, y) == model.score(X, y)


@pytest.mark.parametrize("estimator", [pr.BoostedRegressor, pr.NeuralRegressor])
@pytest.mark.parametrize(
    ("cv", "groups", "expected"),
    [
        (None, np.zeros(200), "1 distinct label"),
        (None, np.arange(199), "groups has 199"),
        (None, np.r_[np.nan, np.arange(199)], "no label in row 0"),
        ([], None, "no splits"),
        ([([0, 1], [1, 2])], None, "row 1 in both"),
        ([([0, 1], [200])], None, "indices from 0 to 199"),
        ([([0, 1], [])], None, "needs training rows and validation rows"),
        (KFold(101), None, "more than 100 splits"),
    ],
)
def test_fit_invalid_folds_raises(estimator, cv, groups, expected):
    with pytest.raises(ValueError, match=expected):
        estimator(cv=cv).fit(*simulate_independent(200), groups=groups)


def test_fit_cv_with_n_folds_raises():
    with pytest.raises(ValueError, match="conflicts with cv"):
        pr.BoostedRegressor(cv=3, n_folds=4).fit(*simulate_independent(200))
