import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg._data.grouping import group_rows
from tests.linear.elliptical.simulated import simulate


def assert_same_fit(actual, expected):
    for name in ("coef", "intercept", "scatter", "df", "loglik", "n_obs", "weight_sum"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-6, strict=True)
    assert_allclose(actual.information.std_errors(), expected.information.std_errors(), rtol=1e-10)


@pytest.mark.parametrize("weight_type", ["frequency", "relative"])
def test_batch_columns_with_missing_values_match_single_fits(weight_type):
    X, y = simulate(300, 3, 5)
    y[:100, 1] = np.nan
    weights = np.linspace(0.5, 2, 300)
    fits = pr.fit_student_t(X, y, joint=False, missing="marginalize", sample_weight=weights, weight_type=weight_type)
    scores = fits.predict_dist(X[100:]).log_score(y[100:])
    for column in range(5):
        rows = ~np.isnan(y[:, column])
        single = pr.fit_student_t(X[rows], y[rows, column], sample_weight=weights[rows], weight_type=weight_type)
        assert_same_fit(fits[column], single)
        assert_allclose(scores[:, column], single.predict_dist(X[100:]).log_score(y[100:, column]), rtol=1e-6)
        assert_allclose(fits.covariance[column], np.eye(5)[column] * single.covariance[0], rtol=1e-6)
    assert (fits.coef.shape, fits.df.shape, fits.scatter.shape) == ((5, 3), (5,), (5, 5))
    assert fits.loglik == fits.logliks.sum()


def test_batch_failed_fit_leaves_other_fits_valid():
    X, y = simulate(100, 2, 5)
    y[:, 0], y[5:, 2], y[7, 3] = 3, 0, np.nan
    with pytest.warns(pr.FitWarning, match="1 of 5 fits failed"):
        fits = pr.fit_student_t(X, pd.DataFrame(y, columns=list("abcde")), joint=False)
    assert fits.status.tolist() == ["SingularScatterError", "ok", "UnboundedLikelihoodError", "ValueError", "ok"]
    assert_array_equal(fits.converged, fits.status == "ok")
    assert_array_equal(np.isfinite(fits.predict_dist(X).ppf(0.1)).all(0), fits.converged)
    assert_allclose(fits["e"].coef, pr.fit_student_t(X, y[:, 4]).coef)
    with pytest.raises(ValueError, match="NaN in row 7"):
        fits["d"]
    X[4, 1] = np.inf
    with pytest.raises(ValueError, match=r"Every fit failed.*row 4, column 1"):
        pr.fit_student_t(X, y, joint=False)


@pytest.mark.parametrize("function", [pr.fit_normal, pr.fit_student_t])
@pytest.mark.parametrize("options", [{}, {"shrinkage": 0.2}])
@pytest.mark.parametrize("columns", [0, slice(None)])
@pytest.mark.parametrize(
    "labels", [np.array([70_000, -2, 5]), np.array(["b", "a", "c"], object), np.arange(3).astype("datetime64[D]")]
)
def test_batch_groups_match_single_fits(function, options, columns, labels):
    X, y = simulate(400, 2, 3)
    y, groups = y[:, columns], labels[np.random.default_rng(0).integers(0, 3, 400)]
    fits = function(X, y, groups=groups, **options)
    scores = fits.predict_dist(X, groups=groups).log_score(y)
    assert list(fits) == sorted(labels)
    for position, label in enumerate(fits):
        rows = groups == label
        single = function(X[rows], y[rows], **options)
        assert_same_fit(fits[label], single)
        assert_allclose(fits.covariance[position], single.covariance)
        assert_allclose(fits.predict(X[rows], groups=label), single.predict(X[rows]), atol=1e-12)
        assert_allclose(scores[rows], single.predict_dist(X[rows]).log_score(y[rows]))


def test_batch_groups_and_columns_match_single_fits(tmp_path):
    X, y = simulate(300, 2, 4)
    groups = np.arange(300) % 3
    pr.save(pr.fit_student_t(X, y, df=4, groups=groups, joint=False), tmp_path / "fits")
    fits = pr.load(tmp_path / "fits")
    single = pr.fit_student_t(X[1::3], y[1::3, 2], df=4)
    assert (fits.coef.shape, fits.scatter.shape) == ((3, 4, 2), (3, 4, 4))
    assert_same_fit(fits[1][2], single)
    assert_allclose(fits.predict(X, groups=groups)[1::3, 2], single.predict(X[1::3]))


def test_batch_small_and_zero_weight_groups_are_reported():
    X, y = simulate(60, 2, 1)
    groups = np.repeat([0, 1, 2], [2, 28, 30])
    with pytest.warns(pr.FitWarning) as caught:
        fits = pr.fit_normal(X, y[:, 0], groups=groups, sample_weight=groups != 1)
    assert [warning.category for warning in caught] == [pr.RankWarning, pr.SingularScatterWarning, pr.FitWarning]
    assert_allclose(fits[0].predict(X[:2]), y[:2, 0])
    with pytest.raises(ValueError, match="No row has"):
        fits[1]


def test_batch_is_thread_independent_and_start_saves_passes():
    X, y = simulate(400, 3, 60)
    one, three = (pr.fit_student_t(X, y, joint=False, n_threads=count) for count in (1, 3))
    assert_array_equal(one.coef, three.coef)
    assert pr.fit_student_t(X, y, joint=False, start=one).n_iter.max() <= 2


def test_batch_rejects_invalid_groups():
    X, y = simulate(40, 1, 1)
    for groups in (np.r_[np.zeros(39), np.nan], ["a"] * 39 + [None], pd.Series(["a"] * 39 + [pd.NA], dtype="string")):
        with pytest.raises(ValueError, match="no label in row 39"):
            pr.fit_normal(X, y, groups=groups)
    fits = pr.fit_normal(X, y, groups=np.arange(40) // 20)
    for groups, message in ((None, "pass groups="), (7, "groups 7"), ("a", "groups a")):
        with pytest.raises(ValueError, match=message):
            fits.predict(X, groups=groups)
    with pytest.raises(KeyError, match="no fit for 5"):
        fits[5]


@pytest.mark.parametrize("count", [3, 20_000])
@pytest.mark.parametrize("dtype", ["int32", "int64", ">i8", "float64", "datetime64[s]", "U7", "object"])
def test_group_rows_matches_stable_sort(count, dtype):
    labels = np.random.default_rng(0).integers(-count, count, 60_000).astype(dtype)[::2]
    if dtype == "float64":
        labels[:2] = 0.0, -0.0
    grouping, (distinct, sizes) = group_rows(labels, len(labels)), np.unique(labels, return_counts=True)
    assert_array_equal(grouping.labels, distinct)
    assert_array_equal(np.diff(grouping.bounds), sizes)
    assert_array_equal(grouping.order, np.argsort(labels, kind="stable"))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "int16", "int8"])
def test_batch_interleaved_groups_match_sorted_groups(dtype):
    X, y = simulate(300, 3, 2)
    X, groups, weights = np.asfortranarray((9 * X).astype(dtype)), np.arange(300) % 7, np.linspace(0, 2, 300)
    order = np.argsort(groups, kind="stable")
    expected = pr.fit_normal(X[order], y[order], groups=groups[order], sample_weight=weights[order])
    assert_array_equal(pr.fit_normal(X, y, groups=groups, sample_weight=weights).coef, expected.coef)


def test_predict_rejects_groups_with_another_index():
    X, y = simulate(40, 2, 1)
    X, groups = pd.DataFrame(X), pd.Series(np.arange(40) % 2)
    with pytest.raises(ValueError, match="indexes of X and groups disagree"):
        pr.fit_normal(X, y, groups=groups).predict(X, groups=groups[::-1])
