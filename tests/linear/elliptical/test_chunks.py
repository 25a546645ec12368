"""Fits that read the rows chunk by chunk."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg._core.elliptical.chunk_pass import ChunkedRows, compute_chunk_sums
from probreg._runtime.threads import create_thread_team
from probreg.linear.elliptical.moments import Moments, fit_moments
from probreg.linear.elliptical.problem import make_problem
from probreg.linear.elliptical.solver import finalize_fit, run_solver
from tests.linear.elliptical.simulated import simulate


def fit_merged_moments(X, y, weights, cuts, **options):
    parts = zip(*(np.split(array, cuts) for array in (X, y, weights)), strict=True)
    problems = [make_problem(*part, **options) for part in parts]
    with create_thread_team() as team:
        moments = functools.reduce(Moments.merge, [Moments.from_problem(problem, team) for problem in problems])
    return fit_moments(moments, problems[-1])


@pytest.mark.parametrize("options", [{}, {"alpha": 0.5}, {"fit_intercept": False}])
@pytest.mark.parametrize("weight_type", ["frequency", "relative", "precision"])
@pytest.mark.parametrize("features", [0, 4])
def test_merged_moments_match_in_memory_fit(features, weight_type, options):
    options = options | {"weight_type": weight_type}
    X, y = simulate(120, features, 3)
    weights = np.random.default_rng(0).exponential(size=120)
    X = X + (1e9 if options.get("fit_intercept", True) else 3)
    fit = fit_merged_moments(X, y, weights, [1, 3, 60, 119], **options)
    reference_fit = pr.fit_normal(X, y, sample_weight=weights, **options)
    assert_allclose(fit.predict(X), reference_fit.predict(X), atol=1e-11)
    assert_allclose(fit.scatter, reference_fit.scatter, rtol=1e-11)
    assert_allclose(
        [fit.loglik, fit.n_obs, fit.weight_sum],
        [reference_fit.loglik, reference_fit.n_obs, reference_fit.weight_sum],
        rtol=1e-12,
    )
    assert_allclose(fit.information.std_errors(), reference_fit.information.std_errors(), rtol=1e-10)


def test_merged_moments_detect_collinearity_within_rounding():
    X, y = simulate(90, 3, 1)
    X[:, 0] += 1.7e9
    X[:, 1] = X[:, 0] + X[:, 2]
    with pytest.warns(pr.RankWarning, match="column 2"):
        fit = fit_merged_moments(X, y[:, 0], np.ones(90), [2, 30, 31])
    assert_allclose(fit.predict(X), pr.fit_normal(X[:, :2], y[:, 0]).predict(X[:, :2]), atol=1e-9)


@pytest.mark.parametrize("df", [np.inf, 4, "auto"])
@pytest.mark.parametrize("outputs", [2, 30])
def test_chunked_rows_match_in_memory_fit(outputs, df):
    X, y = simulate(500, 3, outputs)
    X[:, 2] = X[:, 1] + 1e-5 * X[:, 2]
    weights = np.random.default_rng(0).uniform(1, 2, 500)
    chunks = list(zip(*(np.split(array, [7, 7, 300]) for array in (X, y, weights)), strict=True))

    def run(request):
        request = pickle.loads(pickle.dumps(request))
        with create_thread_team(1) as team:
            return sum(compute_chunk_sums(team, request, *chunk) for chunk in chunks)

    problem = make_problem(X, y, weights, weight_type="auto", df=df)
    with create_thread_team() as team:
        fit = finalize_fit(
            problem, run_solver(problem, team, ChunkedRows(run, 500, X[::25], y[::25], weights[::25].copy()))
        )
    reference_fit = pr.fit_student_t(X, y, df=df, sample_weight=weights)
    assert_allclose(fit.predict(X), reference_fit.predict(X), atol=1e-6)
    assert_allclose(fit.scatter, reference_fit.scatter, atol=1e-6)
    assert_allclose(fit.loglik, reference_fit.loglik, rtol=1e-11)
    assert_array_equal(fit.information.aliased, False)


def test_chunked_pass_error_propagates():
    X, y = simulate(50, 1, 1)
    with pytest.raises(ZeroDivisionError), create_thread_team() as team:
        run_solver(make_problem(X, y), team, ChunkedRows(lambda request: 1 / 0, 50, X, y))
