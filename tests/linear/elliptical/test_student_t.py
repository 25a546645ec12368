import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import probreg as pr
from benchmarks import baselines
from tests.linear.elliptical.simulated import compute_stationarity_error, simulate
from tests.real_data import read_stock_panel

# The first three iterate on the parameters, and the rest on the rows' weights.
SHAPES = [(60, 2, 1), (900, 4, 3), (2000, 2, 9), (150, 3, 12), (260, 2, 70)]


def compute_loglik(fit, X, y, df):
    return stats.multivariate_t(shape=fit.scatter, df=df).logpdf(y - fit.predict(X)).sum()


@pytest.mark.parametrize("shape", SHAPES)
def test_student_t_matches_converged_em(shape, instruction_set):
    X, y = simulate(*shape)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    fit = pr.fit_student_t(X, y, df=4, sample_weight=weights, weight_type="frequency")
    coef, scatter = baselines.student_t(X, y, 4, weights, tol=1e-12)
    assert fit.converged
    assert fit.n_iter < 20
    assert_allclose(fit.coef, coef, atol=1e-8)
    assert_allclose(fit.scatter, scatter, atol=5e-8)
    assert_allclose(fit.covariance, 2 * scatter, atol=1e-7)
    assert_allclose(fit.loglik, weights @ stats.multivariate_t(shape=scatter, df=4).logpdf(y - fit.predict(X)), 1e-11)
    design = np.c_[np.ones(len(y)), X]
    assert_allclose(fit.information.covariance(), np.linalg.inv(design.T * weights @ design), atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "df"),
    [(shape, 5.0) for shape in SHAPES] + [((3000, 2, 1), 0.3), ((1500, 1, 8), 0.5), ((4000, 1, 6), 60.0)],
)
def test_estimated_df_maximizes_likelihood(shape, df):
    X, y = simulate(*shape, df=df, seed=2)
    fit = pr.fit_student_t(X, y, df="mle")
    best = optimize.minimize_scalar(lambda nu: -compute_loglik(fit, X, y, nu), (0.9 * fit.df, fit.df, 1.1 * fit.df))
    assert compute_stationarity_error(fit, X, y) < 1e-7
    assert_allclose(fit.df, best.x, rtol=1e-4)
    assert_allclose(fit.loglik, -best.fun, rtol=1e-11)


@pytest.mark.parametrize("outputs", [1, 10])
@pytest.mark.parametrize("leverage", [0, 1e7])
@pytest.mark.parametrize("df", ["auto", "mle"])
def test_student_t_light_tails_give_normal_fit(outputs, leverage, df):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1))
    X[7] += leverage
    y = X + rng.uniform(size=(300, outputs))
    fit, normal = pr.fit_student_t(X, y, df=df), pr.fit_normal(X, y)
    assert fit.df == np.inf
    assert_allclose(fit.scatter, normal.scatter, atol=1e-9)
    assert_allclose(fit.loglik, normal.loglik, rtol=1e-9)


@pytest.mark.parametrize("outputs", [1, 2])
def test_student_t_outlier_cluster_is_not_masked(outputs):
    X, y = simulate(400, 2, outputs, df=np.inf)
    y[:100] += 30
    fit = pr.fit_student_t(X, y)
    assert fit.loglik > max(pr.fit_normal(X, y).loglik, pr.fit_student_t(X, y, df=1).loglik)
    assert_allclose(fit.intercept, 1, atol=0.3)
    assert compute_stationarity_error(fit, X, y) < 1e-7


@pytest.mark.parametrize(("seed", "shape", "true_df", "df"), [(32, (61, 1, 1), 3, 0.5), (230, (25, 1, 7), 1, 0.5)])
def test_student_t_acceleration_avoids_saddle_point(seed, shape, true_df, df):
    X, y = simulate(*shape, true_df, seed)
    weights = np.random.default_rng(seed).exponential(size=len(y)) if shape[2] == 1 else None
    scatter = baselines.student_t(X, y, df, weights, tol=1e-11)[1]
    assert_allclose(pr.fit_student_t(X, y, df=df, sample_weight=weights).scatter, scatter, atol=1e-6)


def test_student_t_large_df_approaches_normal_fit():
    X, y = simulate(100, 2, 3)
    normal = pr.fit_normal(X, y)
    assert_array_equal(pr.fit_student_t(X, y, df=np.inf).scatter, normal.scatter)
    assert_allclose(pr.fit_student_t(X, y, df=1e13).loglik, normal.loglik, rtol=1e-11)


@pytest.mark.parametrize("df", [3, "auto", "mle"])
@pytest.mark.parametrize("shape", SHAPES[::3])
@pytest.mark.parametrize("alpha", [0.02, 5])
def test_student_t_ridge_is_stationary(shape, alpha, df):
    X, y = simulate(*shape)
    fit = pr.fit_student_t(X, y, df=df, alpha=alpha)
    if fit.df < np.inf:
        assert compute_stationarity_error(fit, X, y, alpha=alpha) < 1e-7
        assert_allclose(fit.loglik, compute_loglik(fit, X, y, fit.df), rtol=1e-8)
    else:
        assert_allclose(fit.coef, pr.fit_normal(X, y, alpha=alpha).coef)


@pytest.mark.parametrize("shape", SHAPES[1::2])
@pytest.mark.parametrize("size", [1e9, 1e30, 1e150, 1e300])
def test_student_t_is_invariant_to_outlier_magnitude(shape, size):
    X, y = simulate(*shape)
    direction = np.random.default_rng(0).normal(size=shape[2])
    y[0] = 1e10 * direction
    expected = pr.fit_student_t(X, y, df=3)
    y[0] = size * direction
    fit = pr.fit_student_t(X, y, df=3)
    assert_allclose(fit.coef, expected.coef, atol=1e-6)
    assert_allclose(fit.scatter, expected.scatter, atol=1e-6)
    assert_allclose(fit.loglik, expected.loglik - (3 + shape[2]) * np.log(size / 1e10), rtol=1e-8)


@pytest.mark.parametrize("shape", SHAPES[1::2])
def test_student_t_nearly_duplicate_output_is_affine_equivariant(shape):
    X, y = simulate(*shape)
    expected = pr.fit_student_t(X, y)
    y[:, 1] = y[:, 0] + 1e-8 * y[:, 1]
    fit = pr.fit_student_t(X, y)
    assert_allclose(fit.df, expected.df, rtol=1e-6)
    assert_allclose(fit.coef[0], expected.coef[0], rtol=1e-6)


@pytest.mark.parametrize("df", [4, "auto", "mle"])
@pytest.mark.parametrize("shape", [(900, 4, 3), (500, 2, 200)])
def test_student_t_warm_start_gives_same_fit_in_fewer_iterations(shape, df):
    X, y = simulate(*shape)
    cold = pr.fit_student_t(X[1:], y[1:], df=df)
    warm = pr.fit_student_t(X[1:], y[1:], df=df, start=pr.fit_student_t(X[:-1], y[:-1], df=df))
    assert warm.n_iter <= cold.n_iter
    assert pr.fit_student_t(X[1:], y[1:], df=df, start=cold).n_iter == 1
    assert_allclose(warm.scatter, cold.scatter, atol=1e-7)
    for useless in (pr.fit_normal(X, y), pr.fit_student_t(X * 1e4, y * 1e-9, df=df)):
        assert_allclose(pr.fit_student_t(X[1:], y[1:], df=df, start=useless).scatter, cold.scatter, atol=1e-7)


@pytest.mark.parametrize("shape", SHAPES[1::2])
def test_student_t_max_iter_warns_and_reports_consistent_loglik(shape):
    X, y = simulate(*shape)
    with pytest.warns(pr.ConvergenceWarning):
        fit = pr.fit_student_t(X, y, df=4, max_iter=2)
    assert (fit.converged, fit.n_iter) == (False, 2)
    assert_allclose(fit.loglik, compute_loglik(fit, X, y, 4), rtol=1e-11)


@pytest.mark.parametrize("df", [4, "auto", "mle"])
@pytest.mark.parametrize(("outputs", "tied"), [(1, 180), (3, 130), (40, 30)])
def test_student_t_tied_rows_are_named_in_error(outputs, tied, df):
    X, y = simulate(200, 2, outputs)
    y[10 : 10 + tied] = 0
    with pytest.raises(pr.UnboundedLikelihoodError, match=r"rows 10, 11, .*shrinkage="):
        pr.fit_student_t(X, y, df=df)


def test_student_t_too_few_rows_error_names_count():
    with pytest.raises(pr.SingularScatterError, match="10 rows"):
        pr.fit_student_t(*simulate(10, 2, 12))


def compute_converged_logliks(X, y, dfs):
    for df in dfs:
        with contextlib.suppress(pr.UnboundedLikelihoodError, pr.ConvergenceWarning):
            yield pr.fit_student_t(X, y, df=df).loglik


@pytest.mark.parametrize("shape", [(6, 1, 1), (10, 3, 1), (20, 4, 1), (15, 1, 3), (25, 0, 20), (40, 2, 30)])
@pytest.mark.parametrize("true_df", [2, 100])
def test_estimated_df_small_sample_is_no_worse_than_fixed_df(shape, true_df):
    rows, features, outputs = shape
    rng = np.random.default_rng(rows)
    for _ in range(8):
        X = rng.normal(size=(rows, features))
        y = rng.normal(size=(rows, outputs)) / np.sqrt(rng.chisquare(true_df, (rows, 1)))
        assert (
            pr.fit_student_t(X, y, df="mle").loglik
            >= max(compute_converged_logliks(X, y, [1, 2, 3, 4, 10, 30, np.inf])) - 1e-6
        )


@pytest.mark.parametrize("with_features", [False, True])
def test_estimated_df_short_panel_detects_heavy_tails(with_features):
    X, y = (array[:430] for array in read_stock_panel())
    X = X if with_features else None
    assert pr.fit_student_t(X, y, df="mle").loglik >= max(compute_converged_logliks(X, y, [10, 12, np.inf])) - 1e-6


@pytest.mark.parametrize("size", [1e20, 1e30, 1e45])
def test_student_t_outlier_beyond_float32_range_has_bounded_influence(size):
    X, y = simulate(150, 2, 20)
    for row in range(0, 150, 10):
        fits = [
            pr.fit_student_t(X, y * np.where(np.arange(150) == row, factor, 1)[:, None], df=4)
            for factor in (1e12, size)
        ]
        assert_allclose(fits[1].scatter, fits[0].scatter, atol=1e-6)
