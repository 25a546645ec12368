import functools
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.covariance import LedoitWolf

import probreg as pr
from tests.linear.elliptical.panel.samples import assert_same_fit, insert_missing_values, simulate_panel
from tests.real_data import read_stock_panel


def compute_mean_score(fit, X, y):
    return fit.predict_dist(X).log_score(y).mean()


@pytest.mark.parametrize("shrinkage", [0.01, 0.4, 1])
def test_normal_shrinkage_averages_covariance_and_diagonal(shrinkage):
    X, y, _ = simulate_panel(30, 50)
    design = np.column_stack([np.ones(30), X])
    coef = np.linalg.lstsq(design, y)[0]
    sample = np.cov((y - design @ coef).T, bias=True)
    fit = pr.fit_normal(X, y, shrinkage=shrinkage, n_factors=0, parameter_uncertainty=False)
    np.testing.assert_allclose(fit.coef, coef[1:].T, atol=1e-10)
    np.testing.assert_allclose(fit.scatter, (1 - shrinkage) * sample + shrinkage * np.diag(np.diag(sample)), atol=1e-10)
    assert fit.shrinkage == shrinkage
    assert fit.loglik == pytest.approx(30 * compute_mean_score(fit, X, y))


@pytest.mark.parametrize("missing_pattern", ["none", "mixed"])
def test_shrinkage_limits_match_full_and_diagonal_fits(missing_pattern):
    X, y, _ = simulate_panel(400, 5, df=4)
    y, options = insert_missing_values(y, missing_pattern), {"df": 4, "missing": "marginalize"}
    assert_same_fit(pr.fit_student_t(X, y, shrinkage=1e-9, **options), pr.fit_student_t(X, y, **options))
    diagonal = pr.fit_student_t(X, y, structure="diagonal", **options)
    assert_same_fit(
        pr.fit_student_t(X, y, shrinkage=1, n_factors=0, **options),
        diagonal,
        1e-3 if missing_pattern == "none" else 0.05,
    )


@pytest.mark.parametrize("name", ["t-all-zero-rows", "t-few-rows-unbounded"])
@pytest.mark.parametrize("shrinkage", [0.1, "auto"])
@pytest.mark.parametrize("df", [4, "auto"])
def test_shrinkage_bounds_likelihood(name, shrinkage, df):
    case = json.loads((Path(__file__).parents[3] / "cases" / f"{name}.json").read_text())
    fit = pr.fit_student_t(case["X"], case["y"], shrinkage=shrinkage, **case["options"] | {"df": df})
    normal = pr.fit_normal(case["X"], case["y"], fit_intercept=fit.fit_intercept)
    assert 0.1 < np.trace(fit.scatter) / np.trace(normal.scatter) < 10


def test_fit_is_insensitive_to_all_zero_rows():
    X, y, _ = simulate_panel(1250, 300, df=6)
    X_fit, y_fit = X[:250].copy(), y[:250] - 1
    clean = pr.fit_student_t(X_fit, y_fit, shrinkage="auto")
    padded = pr.fit_student_t(np.pad(X_fit, ((0, 12), (0, 0))), np.pad(y_fit, ((0, 12), (0, 0))), shrinkage="auto")
    assert padded.df == pytest.approx(clean.df, rel=0.1)
    assert compute_mean_score(padded, X[250:], y[250:] - 1) > compute_mean_score(clean, X[250:], y[250:] - 1) - 0.5


@pytest.mark.parametrize("options", [{}, {"n_factors": 2}, {"structure": "factor", "n_factors": 2}])
@pytest.mark.parametrize("missing_pattern", ["none", "late"])
def test_df_and_scale_are_calibrated_out_of_sample(options, missing_pattern):
    X, y, _ = simulate_panel(2200, 100, factors=2, df=5, seed=1)
    fit = pr.fit_student_t(
        X[:200], insert_missing_values(y[:200], missing_pattern), shrinkage="auto", missing="marginalize", **options
    )
    assert 3.8 < fit.df < 6.5
    # The median of an F(100, 5) variable.
    assert np.median(fit.predict_dist(X[200:]).mahalanobis(y[200:])) / 100 == pytest.approx(1.14, rel=0.15)


def test_fit_wide_normal_data_estimates_large_df():
    X, y, _ = simulate_panel(100, 200)
    assert pr.fit_student_t(X, y, shrinkage="auto").df > 100


@pytest.mark.parametrize(("rows", "outputs"), [(40, 120), (100, 60), (1000, 10)])
def test_auto_shrinkage_matches_best_fixed_value(rows, outputs):
    X, y, _ = simulate_panel(rows + 3000, outputs, factors=3)
    train, test = (X[:rows], y[:rows]), (X[rows:], y[rows:])
    fit = functools.partial(pr.fit_normal, *train, parameter_uncertainty=False)
    fixed = max(compute_mean_score(fit(shrinkage=shrinkage), *test) for shrinkage in (0.003, 0.03, 0.1, 0.2, 0.4, 0.7))
    assert compute_mean_score(fit(shrinkage="auto"), *test) > fixed - 0.003 * outputs


def test_auto_shrinkage_nearly_dependent_outputs_is_small():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(500, 1)) + 1e-3 * rng.normal(size=(500, 4))
    assert pr.fit_normal(None, y, shrinkage="auto").loglik > pr.fit_normal(None, y).loglik - 2


def test_factor_target_improves_score_on_factor_data():
    X, y, _ = simulate_panel(1100, 150, factors=3)
    diagonal, factor = (pr.fit_normal(X[:100], y[:100], shrinkage="auto", n_factors=k) for k in (0, 3))
    assert factor.shrinkage > 0.8
    assert compute_mean_score(factor, X[100:], y[100:]) > compute_mean_score(diagonal, X[100:], y[100:]) + 5


@pytest.mark.parametrize("half_life", [None, 120])
def test_auto_shrinkage_stock_panel_outperforms_ledoit_wolf(half_life):
    X, y = read_stock_panel()
    design, past, future = np.column_stack([np.ones(len(X)), X]), slice(2750, 3000), slice(3000, 3120)
    residuals = y - design @ np.linalg.lstsq(design[past], y[past])[0]
    baseline = LedoitWolf(assume_centered=True).fit(residuals[past]).score(residuals[future])
    weights = None if half_life is None else pr.weights.exponential_decay(1000, half_life)
    rows = past if half_life is None else slice(2000, 3000)
    fit = pr.fit_student_t(X[rows], y[rows], shrinkage="auto", sample_weight=weights, weight_type="relative")
    assert compute_mean_score(fit, X[future], y[future]) > baseline + 35


@pytest.mark.parametrize("options", [{}, {"structure": "factor", "n_factors": 15}])
@pytest.mark.parametrize("df", [np.inf, 8])
def test_shrinkage_preserves_market_variance(options, df):
    _, y, scatter = simulate_panel(200, 250, features=0, factors=2, df=df)
    fit = pr.fit_student_t(None, y, df=df, shrinkage="auto", **options)
    assert np.sqrt(fit.scatter.mean() / scatter.mean()) == pytest.approx(1, abs=0.15)


def test_leave_one_out_matches_refitting():
    X, y, _ = simulate_panel(60, 40)
    fit = pr.fit_normal(X, y, shrinkage="auto", n_factors=0)
    options = {"shrinkage": fit.shrinkage, "n_factors": 0, "parameter_uncertainty": False}
    distances = [
        pr.fit_normal(X, y, sample_weight=np.arange(60) != row, **options).predict_dist(X).mahalanobis(y)[row]
        for row in range(60)
    ]
    unscaled = pr.fit_normal(X, y, **options)
    np.testing.assert_allclose(fit.scatter, np.mean(distances) / 40 * unscaled.scatter, rtol=0.01)


def test_fit_off_center_zero_rows_does_not_degenerate():
    X, y, _ = simulate_panel(800, 40, df=8)
    X[:300:6] = y[:300:6] = 0
    fit = pr.fit_student_t(X[:300], y[:300], shrinkage="auto")
    assert np.median(fit.predict_dist(X[300:]).mahalanobis(y[300:])) / 40 == pytest.approx(1.2, abs=0.4)


@pytest.mark.parametrize("missing_pattern", ["none", "late", "scattered"])
@pytest.mark.parametrize("df", [np.inf, 5])
def test_numeric_shrinkage_default_target_matches_converged_factors(missing_pattern, df):
    X, y, _ = simulate_panel(300, 40, factors=3, df=df)
    y, options = insert_missing_values(y, missing_pattern), {"df": df, "shrinkage": 0.5, "missing": "marginalize"}
    fit = pr.fit_student_t(X, y, **options)
    np.testing.assert_allclose(
        fit.scatter, pr.fit_student_t(X, y, n_factors=3, **options).scatter, atol=0.02, rtol=0.02
    )
    reversed_fit = pr.fit_student_t(X, y[:, ::-1], **options)
    np.testing.assert_allclose(reversed_fit.scatter[::-1, ::-1], fit.scatter, atol=1e-6)


def test_auto_shrinkage_high_variance_rows_scale_matches_refitting():
    X, y = (values[3450:3650, :count] for values, count in zip(read_stock_panel(), (3, 60), strict=True))
    fit = pr.fit_normal(X, y, shrinkage="auto")
    options = {"shrinkage": fit.shrinkage, "parameter_uncertainty": False}
    distances = [
        pr.fit_normal(X, y, sample_weight=np.arange(200) != row, **options).predict_dist(X[[row]]).mahalanobis(y[[row]])
        for row in range(200)
    ]
    scale = np.trace(fit.scatter) / np.trace(pr.fit_normal(X, y, **options).scatter)
    assert scale == pytest.approx(np.mean(distances) / 60, rel=0.08)


def test_target_variances_negligible_ridge_equal_those_without_ridge():
    X, y, _ = simulate_panel(100, 20, df=4)
    expected, actual = (pr.fit_student_t(X, y, df=4, shrinkage=0.3, alpha=alpha) for alpha in (0, 1e-9))
    np.testing.assert_allclose(actual.target_variances, expected.target_variances, rtol=1e-5)
