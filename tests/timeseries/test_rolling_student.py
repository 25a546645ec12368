"""Rolling t fits with a full scatter, which start from earlier windows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from tests.linear.elliptical.simulated import simulate
from tests.real_data import read_stock_panel


@pytest.mark.parametrize(
    "options", [{}, {"step": 3}, {"expanding": True}, {"half_life": 400}, {"fit_intercept": False}]
)
def test_rolling_t_warm_start_matches_cold_fits_in_fewer_iterations(options):
    X, y = simulate(412, 2, 104)
    weights = np.ones(412)
    weights[[1, 403]], y[[1, 403]] = 0, np.nan
    warm, cold = (
        list(pr.fit_rolling(pr.fit_student_t, X, y, window=400, sample_weight=weights, warm_start=start, **options))
        for start in (True, False)
    )
    assert_allclose([fit.scatter for fit in warm], [fit.scatter for fit in cold], atol=1e-7)
    saved = sum(fit.n_iter for fit in cold[1:]) - sum(fit.n_iter for fit in warm[1:])
    assert saved > 0


def test_rolling_t_two_threads_preserve_results_and_error_order():
    X, y = simulate(606, 2, 130)
    one, two = (list(pr.fit_rolling(pr.fit_student_t, X, y, window=600, df=4, n_threads=count)) for count in (1, 2))
    assert_array_equal([fit.scatter for fit in one], [fit.scatter for fit in two])
    assert_allclose(two[-1].scatter, pr.fit_student_t(X[6:], y[6:], df=4).scatter, atol=1e-7)
    y[1:, 0] = y[1:, 1]
    fits = pr.fit_rolling(pr.fit_student_t, X, y, window=600, df=np.inf, n_threads=2)
    with pytest.warns(pr.SingularScatterWarning):
        assert [np.isfinite(fit.loglik) for fit in fits] == [True] + [False] * 6
    y[0, 0] += 100
    fits = pr.fit_rolling(pr.fit_student_t, X, y, window=600, df=1e6, n_threads=2)
    assert next(fits).converged
    with pytest.raises(pr.SingularScatterError, match="rows 1 to 600"):
        next(fits)


def test_rolling_t_short_windows_avoid_local_maximum():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 2)), rng.standard_t(3, 80)
    warm, cold = (pr.fit_rolling(pr.fit_student_t, X, y, window=15, warm_start=flag) for flag in (True, False))
    assert_allclose([fit.loglik for fit in warm], [fit.loglik for fit in cold])


@pytest.mark.parametrize(
    "options", [{}, {"df": 4}, {"step": 2}, {"half_life": 600}, {"expanding": True}, {"fit_intercept": False}]
)
def test_rolling_t_gram_cache_halves_iterations(options, instruction_set):
    X, y = simulate(350, 2, 100)
    fits = pr.fit_rolling(pr.fit_student_t, X, y, window=270, **options)
    warm = list(fits)
    exact = list(pr.fit_rolling(pr.fit_student_t, X, y, window=270, warm_start=False, tol=1e-11, **options))
    assert_allclose([fit.scatter for fit in warm], [fit.scatter for fit in exact], atol=1e-7)
    assert_allclose([fit.df for fit in warm], [fit.df for fit in exact], rtol=1e-5)
    assert np.mean([fit.n_iter for fit in warm[2:]]) < fits[-1].n_iter / 2


@pytest.mark.parametrize("options", [{"df": 4}, {"df": 4, "alpha": 0.01}, {"df": 4, "step": 20}])
@pytest.mark.parametrize("size", [0, 1e3, 1e30])
def test_rolling_t_outlying_row_matches_cold_fits(size, options):
    X, y = simulate(250, 2, 20)
    y[120] *= size
    warm, cold = (pr.fit_rolling(pr.fit_student_t, X, y, window=110, warm_start=on, **options) for on in (True, False))
    assert_allclose([fit.scatter for fit in warm], [fit.scatter for fit in cold], atol=1e-6)


def test_rolling_t_nearly_degenerate_windows_match_cold_fits():
    X, y = (table[1003:1509] for table in read_stock_panel())
    warm, cold = (pr.fit_rolling(pr.fit_student_t, X, y, window=500, df=4, warm_start=on) for on in (True, False))
    assert_allclose([fit.loglik for fit in warm], [fit.loglik for fit in cold])


def test_rolling_t_entering_outlier_cluster_is_not_masked():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(size=200), 50 + rng.normal(size=200)])
    warm, cold = (pr.fit_rolling(pr.fit_student_t, None, y, window=200, step=5, warm_start=on) for on in (True, False))
    assert_allclose([fit.loglik for fit in warm], [fit.loglik for fit in cold])


@pytest.mark.parametrize("seed", [20, 35])
def test_rolling_t_slow_warm_start_is_refitted_cold(seed):
    y, X = np.random.default_rng(seed).standard_t(4, (90, 11)), np.random.default_rng(seed + 1).standard_t(4, (90, 3))
    y[45:] *= 30
    fits = (pr.fit_rolling(pr.fit_student_t, X, y, window=36, step=2, df=4, warm_start=on) for on in (True, False))
    assert_allclose(*([fit.loglik for fit in sequence] for sequence in fits))


@pytest.mark.parametrize("n_threads", [1, 2, 3])
def test_rolling_t_auto_shrinkage_equals_separate_fits(n_threads):
    X, y = simulate(258, 2, 240)
    fits = pr.fit_rolling(pr.fit_student_t, X, y, window=250, shrinkage="auto", n_threads=n_threads)
    for rows, fit in zip(fits.windows, fits, strict=True):
        assert_array_equal(fit.scatter, pr.fit_student_t(X[rows], y[rows], shrinkage="auto").scatter)


def test_rolling_t_auto_shrinkage_raises_at_failing_window():
    X, y = simulate(256, 2, 240)
    weights = np.where(np.arange(256) < 3, 1.0, 0.0)
    fits = pr.fit_rolling(pr.fit_student_t, X, y, window=250, shrinkage="auto", n_threads=2, sample_weight=weights)
    with pytest.raises(ValueError, match="In the window of rows 0 to 249"):
        next(fits)
