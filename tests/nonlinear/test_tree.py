"""TreeRegressor: split selection, leaf distributions and calibration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.tree import DecisionTreeRegressor

import probreg as pr
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.tree.tree_splits import MISSING_RANK
from probreg.nonlinear.tree.growth import sort_features
from tests.real_data import read_table

X = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
NOISE = np.random.default_rng(1).normal(size=3000)
RIGHT = X[:, 1] > 0.3


def test_tree_scale_change_is_split():
    model = pr.TreeRegressor().fit(X, NOISE * np.where(RIGHT, 3, 1))
    assert model.n_leaves_ == 2
    assert model.result_.threshold[0] == pytest.approx(0.3, abs=0.02)
    assert_array_equal(model.feature_importances_, [0, 1, 0])
    assert model.export_text().splitlines()[1].startswith(f"  x1 <= {model.result_.threshold[0]}: loc=")


def test_tree_pruning_removes_noise_and_keeps_interaction():
    heavy = np.random.default_rng(2).standard_t(5, 3000)
    assert [pr.TreeRegressor().fit(X, y).n_leaves_ for y in (NOISE, heavy)] == [1, 1]
    signal = 3.0 * (X[:, 0] * X[:, 1] > 0)
    assert np.abs(pr.TreeRegressor().fit(X, signal + NOISE).predict(X) - signal).mean() < 0.3


def test_tree_one_parameter_equals_least_squares_tree():
    y = np.random.default_rng(3).poisson(np.exp(1 + X[:, 0] + X[:, 2]))
    actual = pr.TreeRegressor("poisson", max_depth=3, min_samples_leaf=20, significance=1).fit(X, y)
    assert_allclose(
        actual.predict(X), DecisionTreeRegressor(max_depth=3, min_samples_leaf=20).fit(X, y).predict(X), 1e-9
    )


@pytest.mark.parametrize("name", ["normal", "gamma", "inverse_gaussian", "negative_binomial", "tweedie", "poisson"])
def test_tree_leaves_equal_maximum_likelihood_fits(name):
    rng, exposure = np.random.default_rng(4), None if name == "normal" else 1.5 + X[:, 2]
    y = rng.gamma(np.where(RIGHT, 1, 4), np.where(X[:, 0] > 0, 3, 1)) * (1.5 + X[:, 2])
    y = rng.poisson(y) if name in ("negative_binomial", "poisson") else y * (name != "tweedie" or y > 0.5)
    options = {"power": 1.5} if name == "tweedie" else {}
    model = pr.TreeRegressor(name, max_depth=2, parameter_uncertainty=False, **options).fit(X, y, exposure=exposure)
    leaves, total = model.apply(X), 0
    for leaf in np.unique(leaves):
        rows = leaves == leaf
        total += pr.fit_glm(
            None, y[rows], family=name, exposure=None if exposure is None else exposure[rows], **options
        ).loglik
    assert model.n_leaves_ > 2
    assert_allclose([model.loglik_, len(y) * model.score(X, y, exposure=exposure)], total, 1e-10)


def test_tree_df_is_estimated_within_leaves():
    y = stats.t.rvs(5, size=3000, random_state=5) * np.where(RIGHT, 20, 1)
    assert pr.TreeRegressor("student_t").fit(X, y).family_.df == pytest.approx(5, rel=0.25)
    varying = pr.TreeRegressor("student_t", df="varying", max_depth=1).fit(X, y)
    rows = varying.apply(X) == 1
    assert_allclose(np.exp(varying.result_.predictors[1, 2]), pr.fit_student_t(None, y[rows], df="mle").df, 1e-5)


def test_tree_correlation_change_is_split():
    other = 0.8 * NOISE * np.where(RIGHT, -1, 1) + 0.6 * np.random.default_rng(6).normal(size=3000)
    y = np.column_stack([NOISE, other])
    model = pr.TreeRegressor(parameter_uncertainty=False).fit(X, y)
    assert model.n_leaves_ == 2
    assert_allclose(model.predict_dist(X[RIGHT][:1]).cov()[0], np.cov(y[model.apply(X) == 2].T, bias=True), 1e-8)


def test_tree_levels_and_missing_values_are_split():
    codes = np.random.default_rng(7).integers(6, size=3000)
    frame = pd.DataFrame({"x": np.where(X[:, 2] > 0.6, np.nan, X[:, 1]), "area": np.array(list("abcdef"))[codes]})
    signal = 9 * np.isin(codes, [1, 4]) + 3 * ((frame.x < -0.5) | frame.x.isna())
    model = pr.TreeRegressor().fit(frame, signal + NOISE)
    assert model.n_leaves_ == 4
    assert np.abs(model.predict(frame) - signal).mean() < 0.1
    assert "area in {b, e}" in model.export_text()
    assert "or missing" in model.export_text()
    assert_array_equal(np.bincount(model.apply(frame))[3:], model.result_.weight[3:])


@pytest.mark.parametrize("missing_mean", [-3, 3])
def test_tree_with_missing_values_is_identical_on_1_and_16_threads(missing_mean):
    rng = np.random.default_rng(2)
    features, weights = rng.normal(size=(40_000, 3)), rng.integers(0, 3, 40_000)
    y = features[:, 0] + rng.normal(size=40_000) * np.exp(0.5 * features[:, 1])
    features[rng.random(features.shape) < 0.1] = np.nan
    y[np.isnan(features[:, 0])] += missing_mean
    first, second = (pr.TreeRegressor(n_threads=count).fit(features, y, weights) for count in (1, 16))
    assert_array_equal(second.result_.predictors, first.result_.predictors)
    assert_array_equal(second.result_.threshold, first.result_.threshold)
    is_leaf = first.result_.feature < 0
    leaf_weights = np.bincount(first.apply(features), weights, len(is_leaf))
    assert_allclose(leaf_weights[is_leaf], first.result_.weight[is_leaf])


@pytest.mark.parametrize("feature_count", [1, 3])
def test_tree_features_divided_among_tasks_equal_least_squares_tree(feature_count):
    rng = np.random.default_rng(4)
    features = rng.normal(size=(40_000, feature_count)).round(2).astype(np.float32)
    features[:, 0] = features[:, 0].clip(0)
    y = rng.poisson(np.exp(np.sin(2 * features).sum(axis=1)))
    features[(y > 1) & (rng.random(len(y)) < 0.3), 0] = np.nan
    actual = pr.TreeRegressor("poisson", max_depth=3, min_samples_leaf=20, significance=1).fit(features, y)
    expected = DecisionTreeRegressor(max_depth=3, min_samples_leaf=20).fit(features, y)
    assert_allclose(actual.predict(features), expected.predict(features), 1e-9)


@pytest.mark.parametrize("missing_fraction", [0, 0.1, 0.9, 1])
@pytest.mark.parametrize(("row_count", "feature_count"), [(100, 2), (30_000, 2), (17_000, 16)])
def test_sort_features_ranks_distinguish_sorted_values(row_count, feature_count, missing_fraction):
    rng = np.random.default_rng(5)
    features = rng.normal(size=(row_count, feature_count)).round(1)
    features[:, 0] = features[:, 0] > 1
    features[rng.random(features.shape) < missing_fraction] = np.nan
    rows, columns = np.arange(1, row_count), np.arange(feature_count)[::-1]
    for column, entries in zip(columns, sort_features(ThreadTeam(2), features, rows, columns), strict=True):
        expected = np.sort(features[rows, column])
        assert_array_equal(np.sort(entries[:, 0]), np.arange(len(rows)))
        assert_array_equal(features[rows[entries[:, 0]], column], expected)
        assert_array_equal(np.diff(entries[:, 1]) > 0, np.diff(np.nan_to_num(expected, nan=99)) > 0)
        assert_array_equal(entries[:, 1] == MISSING_RANK, np.isnan(expected))


def test_tree_integer_weights_and_threads_equal_repeated_rows():
    y, counts = X[:, 0] + NOISE * np.exp(X[:, 1]), np.arange(3000) % 4
    weighted = pr.TreeRegressor(n_threads=2).fit(
        np.where(counts[:, None], X, np.inf), np.where(counts, y, np.nan), counts
    )
    repeated = pr.TreeRegressor(n_threads=1).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict_dist(X).log_score(y), repeated.predict_dist(X).log_score(y), 0, 1e-9)
    threaded = pr.TreeRegressor(n_threads=2).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_array_equal(threaded.result_.predictors, repeated.result_.predictors)
    with pytest.raises(ValueError, match="relative"):
        pr.TreeRegressor(weight_type="frequency").fit(X, y, counts / counts.sum())
    assert pr.TreeRegressor().fit(X, y, counts / counts.sum()).n_leaves_ > 3


@pytest.mark.parametrize("unit", [1e-18, 1e18])
def test_fit_rescaled_data_is_equivariant(unit):
    y = X[:, 0] + NOISE * np.exp(X[:, 1])
    scaled = pr.TreeRegressor().fit(X * unit, y * unit).predict_dist(X * unit)
    assert_allclose(scaled.std(), unit * pr.TreeRegressor().fit(X, y).predict_dist(X).std(), 1e-8)


@pytest.mark.parametrize(
    "name", ["normal", "student_t", "poisson", "negative_binomial", "tweedie", "binomial", "multinomial"]
)
def test_tree_leaf_of_zeros_is_not_degenerate(name):
    y = RIGHT * np.random.default_rng(8).integers(2 if name == "binomial" else 5, size=3000)
    distribution = pr.TreeRegressor(name).fit(X, y).predict_dist([[0, -0.5, 0]])
    assert distribution.log_score([0])[0] > -0.01
    assert np.isfinite(distribution.log_score([1])[0])


def test_tree_log_offset_equals_exposure():
    exposure = 1.5 + X[:, 2]
    y = np.random.default_rng(9).poisson(exposure * (1 + RIGHT))
    model = pr.TreeRegressor("poisson").fit(X, y, offset=np.log(exposure))
    expected = pr.TreeRegressor("poisson").fit(X, y, exposure=exposure).predict(X, exposure=exposure)
    assert_allclose(model.predict(X, offset=np.log(exposure)), expected)
    with pytest.raises(ValueError, match="offset="):
        model.predict(X)


@pytest.mark.parametrize("name", ["kin8nm", "naval", "power", "protein"])
def test_tree_real_data_intervals_are_calibrated(name):
    data, inside = read_table(f"uci/{name}.csv.gz").to_numpy(), []
    for rows in read_table(f"uci/{name}_test_rows.csv.gz").to_numpy().T[:3]:
        train = np.delete(data, rows, axis=0)
        low, high = pr.TreeRegressor().fit(train[:, :-1], train[:, -1]).predict_dist(data[rows, :-1]).interval(0.9)
        inside.append((low <= data[rows, -1]) & (data[rows, -1] <= high))
    assert 0.87 <= np.mean(inside) <= 0.93


def test_tree_large_integers_split_at_float64_resolution():
    times = (2**60 + np.arange(400))[:, None]
    y = 5 * (np.arange(400) >= 150) + np.random.default_rng(0).normal(size=400)
    fit = pr.TreeRegressor(parameter_uncertainty=False).fit(times, y).result_
    assert fit.predict_dist(times).log_score(y).sum() == pytest.approx(fit.loglik)
