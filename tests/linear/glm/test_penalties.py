"""Ridge, lasso and elastic net."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import ElasticNet, LogisticRegression

import probreg as pr
from probreg._core.glm.linear_predictors import CONVERGED, solve_predictors
from probreg._core.glm.row_source import RowSource
from probreg._data.penalties import Lasso, Ridge, Term, compile_terms, create_elastic_net, select_terms
from probreg._runtime.threads import create_thread_team
from tests.linear.glm.problems import assert_same_fit, simulate_glm, simulate_response, stack_parameters

# From glum 3.4.1: GeneralizedLinearRegressor(family=family, alpha=0.02, l1_ratio=l1_ratio, gradient_tol=1e-10).
GLUM_COEFFICIENTS = Path(__file__).parent / "glum_coefficients.json"
TERMS = [Term(slice(1, 3), Ridge(0.5)), Term(slice(2, 4), Ridge(np.array([1.0, 2.0])))]


def assert_optimal(fit, X, y):
    """Check the KKT conditions under a canonical link."""
    residuals = (y - fit.predict(X)) / len(y)
    score, lasso = X.T @ residuals - fit.alpha * (1 - fit.l1_ratio) * fit.coef, fit.alpha * fit.l1_ratio
    expected = np.where(fit.coef == 0, np.clip(score, -lasso, lasso), lasso * np.sign(fit.coef))
    assert fit.converged
    assert_allclose(np.r_[residuals.sum(), score], np.r_[0, expected], atol=1e-8)


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalized_fit_matches_stored_glum_coefficients(family, l1_ratio):
    X, y = simulate_glm(family, 500, 8)
    X, weights = (X + 2) * np.geomspace(0.1, 10, 8), np.random.default_rng(1).uniform(1, 3, 500)
    fit = pr.fit_glm(X, y, family=family, alpha=0.02, l1_ratio=l1_ratio, sample_weight=weights)
    expected = np.array(json.loads(GLUM_COEFFICIENTS.read_text())[f"{family} {l1_ratio}"])
    assert_allclose(stack_parameters(fit), expected, atol=1e-7)
    assert_array_equal(stack_parameters(fit) == 0, expected == 0)


def test_normal_elastic_net_matches_sklearn():
    X, y = simulate_glm("normal", 60, 150)
    peer = ElasticNet(0.02, l1_ratio=0.9, tol=1e-13, max_iter=100_000).fit(X, y)
    assert_allclose(pr.fit_glm(X, y, family="normal", alpha=0.02, l1_ratio=0.9).coef, peer.coef_, atol=1e-8)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalized_multinomial_matches_symmetric_sklearn_fit(l1_ratio):
    X, y = simulate_glm("multinomial")
    fit = pr.fit_glm(X, y, family="multinomial", alpha=0.01, l1_ratio=l1_ratio)
    peer = LogisticRegression(alpha=4, l1_ratio=l1_ratio, solver="saga", tol=1e-11, max_iter=10_000, random_state=0)
    assert_allclose(fit.coef, peer.fit(X, y).coef_, atol=1e-7)
    assert_allclose(fit.intercept, peer.intercept_, atol=1e-7)


@pytest.mark.parametrize(("rows", "columns"), [(100, 600), (12_000, 60)])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.01, 1), (0.001, 0.5), (0.001, 0)])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_penalized_fit_with_correlated_columns_is_optimal(rows, columns, alpha, l1_ratio, family):
    X, y = simulate_glm(family, rows, columns)
    X += 3 * X[:, :1]
    X[:, 1] = X[:, 2]
    assert_optimal(pr.fit_glm(X, y, family=family, alpha=alpha, l1_ratio=l1_ratio), X, y)


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.002, 0.9), (0.001, 0)])
def test_penalized_fit_beyond_hessian_limit_is_optimal(alpha, l1_ratio):
    rng = np.random.default_rng(0)
    X = sparse.random_array((1000, 30_000), density=0.002, rng=rng, format="csr")
    y = simulate_response("poisson", X @ rng.normal(0, 0.1, 30_000), rng)
    fit = pr.fit_glm(X, y, family="poisson", alpha=alpha, l1_ratio=l1_ratio)
    assert fit.information is None and fit.coef.any()
    assert_optimal(fit, X, y)


@pytest.mark.parametrize("family", ["poisson", "gamma", "multinomial"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_path_starts_at_smallest_alpha_with_zero_coefficients(family, fit_intercept):
    X, y = simulate_glm(family, 300, 6)
    X, options = 5 * X + 3, {"family": family, "l1_ratio": 0.7, "fit_intercept": fit_intercept}
    path = pr.fit_glm_path(X, y, n_alphas=8, **options)
    assert not path.coef[0].any()
    assert pr.fit_glm(X, y, alpha=0.999 * path.alphas[0], **options).coef.any()
    assert (np.diff(path.deviance) < 0).all()
    for fit in path:
        assert_same_fit(fit, pr.fit_glm(X, y, alpha=fit.alpha, **options), rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "link"), [("negative_binomial", "log"), ("negative_binomial", "sqrt"), ("tweedie", "log")]
)
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_path_with_estimated_constants_starts_at_zero_and_converges(family, link, l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 5)) if link == "log" else rng.random((600, 5)) * 3
    y, options = simulate_response(family, 1 + X[:, 0], rng), {"family": family, "link": link, "l1_ratio": l1_ratio}
    path = pr.fit_glm_path(X, y, n_alphas=8, min_alpha_ratio=0.5, **options)
    assert not path.coef[0].any() and path.coef[1].any() and all(fit.converged for fit in path)
    for fit in path[1::3]:
        assert_same_fit(fit, pr.fit_glm(X, y, alpha=fit.alpha, **options), rtol=1e-4)


def test_path_preserves_alpha_order():
    path = pr.fit_glm_path(*simulate_glm("poisson"), family="poisson", alphas=[0.01, 1, 0.1], l1_ratio=0)
    assert path.alphas.tolist() == [0.01, 1, 0.1]
    assert np.argsort(np.linalg.norm(path.coef, axis=1)).tolist() == [1, 2, 0]


def solve_normal(X, y, penalty):
    kernel = pr.families.Normal().kernel()
    with create_thread_team() as team:
        source = RowSource(kernel, [pr.Design([X])], y)
        return solve_predictors(team, source, kernel, estimate=0, tol=1e-10, max_iter=50, penalty=penalty)


def test_solver_with_overlapping_ridges_matches_normal_equations():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 4)) * [1, 10, 0.1, 3], rng.normal(size=40)
    solutions = solve_normal(X, y, compile_terms(TERMS, 5))
    columns = np.c_[np.ones(40), X]
    expected = np.linalg.solve(columns.T @ columns / 40 + np.diag([0, 0.5, 1.5, 2, 0]), columns.T @ y / 40)
    statistics = solutions.get_statistics()
    assert_allclose(solutions.coef[0], expected, rtol=1e-9)
    assert_allclose(statistics.deviance, np.square(y - columns @ expected).sum())
    assert (statistics.status, statistics.weight_sum) == (CONVERGED, 40)


def test_solver_rejects_penalty_of_other_size():
    with pytest.raises(ValueError, match="penalty has 5 parameters, expected 3"):
        solve_normal(np.eye(4, 2), np.ones(4), compile_terms(TERMS, 5))


def test_select_terms_renumbers_and_scales():
    terms = select_terms([*TERMS, Term(slice(3, 4), Lasso(0.25))], slice(2, 4), 2.0)
    assert compile_terms(terms, 2).compute_value(np.array([1.0, -3.0])) == (2 * 1 + 4 * 9) / 2 + 0.5 * 3


def test_elastic_net_with_zero_alpha_has_no_penalty():
    assert compile_terms(create_elastic_net(slice(1, 3), 0.0, 0.5), 3) is None
