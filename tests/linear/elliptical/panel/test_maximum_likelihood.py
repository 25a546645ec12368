"""Without shrinkage, every structure and every missing pattern reaches the maximum of the observed-data likelihood."""

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.decomposition import FactorAnalysis

import probreg as pr
from tests.linear.elliptical.panel.samples import (
    STRUCTURES,
    assert_same_fit,
    compute_log_likelihood,
    insert_missing_values,
    simulate_panel,
)

MISSING_PATTERNS = ["none", "late", "delisted", "scattered", "mixed"]


def perturb_parameters(fit, structure, direction, perturbs_df):
    """Return the parameters a step away, within the structure."""
    size, features = fit.coef.shape
    intercept, coef, scale, df = np.split(direction, [size, size * (1 + features), -1])
    scale = scale.reshape(size, size)
    if structure == "full":
        root = np.linalg.cholesky(fit.scatter) + scale
        scatter = root @ root.T
    else:
        scatter = np.diag(fit.scatter_model.variances * np.exp(scale[:, 0]))
        if structure == "factor":
            loadings = fit.scatter_model.loadings + scale[:, 1:2]
            scatter += loadings @ loadings.T
    df = fit.df * np.exp(df[0] * perturbs_df)
    return fit.intercept + intercept, fit.coef + coef.reshape(size, features), scatter, df


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("missing_pattern", MISSING_PATTERNS)
@pytest.mark.parametrize("df", [np.inf, 4, "auto", "mle"])
def test_fit_is_local_maximum(structure, missing_pattern, df):
    X, y, _ = simulate_panel(150, 4, df=5, seed=3)
    y, rng = insert_missing_values(y, missing_pattern), np.random.default_rng(0)
    weights = rng.uniform(0, 2, len(y))
    fit = pr.fit_student_t(X, y, df=df, sample_weight=weights, missing="marginalize", **STRUCTURES[structure])
    assert fit.loglik == pytest.approx(
        compute_log_likelihood(X, y, fit.intercept, fit.coef, fit.scatter, fit.df, weights)
    )
    for direction in 1e-5 * rng.normal(size=(2, 29)):
        points = (perturb_parameters(fit, structure, sign * direction, df == "mle") for sign in (1, -1))
        up, down = (compute_log_likelihood(X, y, *point, weights) for point in points)
        assert abs(up - down) < 1e-9
        assert max(up, down) < fit.loglik


def test_fit_matches_general_optimizer():
    X, y, _ = simulate_panel(60, 3, features=1, df=4)
    y = insert_missing_values(y, "mixed")
    lower = np.tril_indices(3)

    def unpack_parameters(vector):
        root = np.zeros((3, 3))
        root[lower] = vector[6:]
        return vector[:3], vector[3:6, None], root @ root.T

    start = np.r_[np.ones(3), np.zeros(3), np.eye(3)[lower]]
    best = minimize(
        lambda vector: -compute_log_likelihood(X, y, *unpack_parameters(vector), 4), start, options={"gtol": 1e-4}
    )
    fit = pr.fit_student_t(X, y, df=4, missing="marginalize")
    for actual, expected in zip((fit.intercept, fit.coef, fit.scatter), unpack_parameters(best.x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("latest", [90, 1200])
def test_fit_monotone_pattern_matches_sequential_regressions(latest, instruction_set):
    X, y, _ = simulate_panel(1500, 30)
    first_rows = np.random.default_rng(1).integers(0, latest, 30)
    y[np.arange(1500)[:, None] < first_rows] = np.nan
    fit = pr.fit_normal(X, y, missing="marginalize", parameter_uncertainty=False)
    order, expected = np.argsort(first_rows), 0
    for position, output in enumerate(order):
        design = np.column_stack([np.ones(1500), X, y[:, order[:position]]])[first_rows[output] :]
        squares = np.linalg.lstsq(design, y[first_rows[output] :, output])[1][0]
        expected -= len(design) / 2 * (1 + np.log(2 * np.pi * squares / len(design)))
    assert fit.n_iter == 1
    assert fit.loglik == pytest.approx(expected, rel=1e-11)
    assert fit.predict_dist(X).log_score(y).sum() == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("rows", "outputs", "factors"), [(300, 12, 3), (60, 900, 4)])
def test_factor_fit_likelihood_reaches_scikit_learn(rows, outputs, factors):
    _, y, _ = simulate_panel(rows, outputs, features=0, factors=factors)
    peer = FactorAnalysis(factors, tol=1e-6, svd_method="lapack").fit(y)
    fit = pr.fit_normal(None, y, structure="factor", n_factors=factors)
    assert fit.loglik >= peer.score(y) * rows - 1e-6
    np.testing.assert_allclose(fit.scatter, peer.get_covariance(), atol=5e-3)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("df", [np.inf, 5])
def test_heywood_cases_converge(seed, df):
    X, y, _ = simulate_panel(60, 6, factors=1, df=df, seed=seed)
    fit = pr.fit_student_t(X, y, df=df, structure="factor", n_factors=2 + seed % 2, parameter_uncertainty=False)
    assert fit.loglik > pr.fit_student_t(X, y, df=df, structure="factor", n_factors=1).loglik
    assert fit.loglik == pytest.approx(fit.predict_dist(X).log_score(y).sum(), rel=1e-8)


def test_factor_fit_repeated_output_is_nonsingular():
    X, y, _ = simulate_panel(200, 8)
    y[:, 1] = y[:, 0]
    fit = pr.fit_normal(X, y, structure="factor", n_factors=2)
    assert np.isfinite(fit.loglik)
    assert fit.scatter[0, 1] == pytest.approx(fit.scatter[0, 0], rel=1e-4)


@pytest.mark.parametrize("factors", [1, 3, 7])
def test_default_n_factors_recovers_true_count(factors):
    X, y, _ = simulate_panel(600, 120, factors=factors, df=6)
    assert pr.fit_student_t(X, y, structure="factor").scatter_model.n_factors == factors


@pytest.mark.parametrize("structure", STRUCTURES)
def test_fit_downweights_gross_outlier(structure):
    X, y, _ = simulate_panel(200, 5, df=4)
    y = insert_missing_values(y, "late")
    options = {"df": 4, "missing": "marginalize", **STRUCTURES[structure]}
    y[150] = 1e4
    moderate_fit = pr.fit_student_t(X, y, **options)
    y[150] = 1e10
    extreme_fit = pr.fit_student_t(X, y, **options)
    np.testing.assert_allclose(extreme_fit.coef, moderate_fit.coef, atol=1e-3)
    np.testing.assert_allclose(extreme_fit.scatter, moderate_fit.scatter, atol=1e-3)


@pytest.mark.parametrize("df", [np.inf, 4])
def test_ridge_matches_full_scatter_solver(df):
    X, y, _ = simulate_panel(120, 4, df=4)
    unregularized = pr.fit_student_t(X, y, df=df, alpha=0.5)
    assert_same_fit(pr.fit_student_t(X, y, df=df, alpha=0.5, shrinkage=1e-10), unregularized)
    # Three factors can give any scatter of four outputs.
    assert_same_fit(pr.fit_student_t(X, y, df=df, alpha=0.5, structure="factor", n_factors=3), unregularized, 1e-5)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_ridge_with_missing_values_is_stationary(structure):
    X, y, _ = simulate_panel(120, 4)
    y = insert_missing_values(y, "mixed")
    fit = pr.fit_normal(X, y, alpha=0.3, missing="marginalize", **STRUCTURES[structure])
    direction = 1e-5 * np.random.default_rng(0).normal(size=fit.coef.shape)
    up, down = (
        compute_log_likelihood(X, y, fit.intercept, fit.coef + s * direction, fit.scatter, np.inf) for s in (1, -1)
    )
    penalty_slope = 0.3 * fit.n_obs * np.sum(direction * np.linalg.solve(fit.scatter, fit.coef))
    assert (up - down) / 2 == pytest.approx(penalty_slope, rel=1e-5)


def test_fit_mixed_missing_pattern_solves_likelihood_equations():
    X, y, _ = simulate_panel(700, 40)
    rng, days = np.random.default_rng(0), np.arange(700)[:, None]
    y[:, :25][days < rng.permutation(50)[:25]] = y[:, 25:29][days > rng.integers(500, 700, 4)] = np.nan
    y[rng.random(y.shape) < 0.01] = np.nan
    fit = pr.fit_normal(X, y, missing="marginalize")
    slope = np.zeros((40, 40))
    for residual in y - fit.predict(X):
        is_observed = np.flatnonzero(~np.isnan(residual))
        precision = np.linalg.inv(fit.scatter[np.ix_(is_observed, is_observed)])
        slope[np.ix_(is_observed, is_observed)] += (
            np.outer(precision @ residual[is_observed], precision @ residual[is_observed]) - precision
        )
    np.testing.assert_allclose(slope / 700, 0, atol=1e-7)


def test_fit_rarely_overlapping_outputs_is_unbounded():
    X, y, _ = simulate_panel(120, 20)
    y[:55, :4] = y[65:, 4:8] = np.nan
    with pytest.raises(pr.UnboundedLikelihoodError, match=r"together.*shrinkage"):
        pr.fit_normal(X, y, missing="marginalize")
    assert pr.fit_normal(X, y, missing="marginalize", shrinkage="auto").converged
