"""Full scatters of staggered histories with scattered missing values, against EM that is written out row by row."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.linear.elliptical.panel import iteration, solver
from tests.linear.elliptical.panel.samples import assert_same_fit, compute_log_likelihood, simulate_panel


def simulate_staggered_panel(row_count, output_count, missing_fraction):
    X, y, _ = simulate_panel(row_count, output_count, features=5, df=3)
    rng = np.random.default_rng(0)
    start_rows = rng.integers(1, row_count // 2, output_count // 2)
    y[:, : len(start_rows)][np.arange(row_count)[:, None] < start_rows] = np.nan
    y[rng.random(y.shape) < missing_fraction] = np.nan
    return X, y


@pytest.mark.parametrize(
    ("row_count", "output_count", "missing_fraction", "shrinkage"),
    [(60, 70, 0.02, 0.4), (200, 45, 0.01, 0.05), (200, 45, 0.15, 0.3), (400, 45, 0.02, 0)],
)
def test_fit_staggered_histories_with_interior_missing_is_fixed_point_of_em(
    row_count, output_count, missing_fraction, shrinkage
):
    X, y = simulate_staggered_panel(row_count, output_count, missing_fraction)
    fit = pr.fit_normal(X, y, shrinkage=shrinkage, n_factors=0, missing="marginalize")
    residuals, precision = np.nan_to_num(y - fit.predict(X)), np.linalg.inv(fit.scatter)
    moments = np.zeros_like(precision)
    for row, is_missing in zip(residuals, np.isnan(y), strict=True):
        block = np.ix_(is_missing, is_missing)
        covariance = np.linalg.inv(precision[block])
        row[is_missing] = -covariance @ precision[is_missing] @ row
        moments[block] += covariance
    expected = (1 - shrinkage) * (moments + residuals.T @ residuals) / row_count
    expected += np.diag(fit.target_variances) if shrinkage else 0
    assert_allclose(fit.scatter, expected, atol=1e-6)
    assert_allclose(np.column_stack([np.ones(row_count), X]).T @ residuals / row_count, 0, atol=1e-7)


@pytest.mark.parametrize("df", [np.inf, 4])
def test_fit_with_over_relaxation_equals_plain_em_in_fewer_iterations(df, monkeypatch):
    X, y = simulate_staggered_panel(60, 70, 0.02)
    fit = pr.fit_student_t(X, y, df=df, shrinkage=0.5, missing="marginalize")
    monkeypatch.setattr(solver, "has_few_interior_missing", lambda workspace: False)
    plain_fit = pr.fit_student_t(X, y, df=df, shrinkage=0.5, missing="marginalize")
    assert_same_fit(fit, plain_fit)
    assert fit.n_iter < plain_fit.n_iter


@pytest.mark.parametrize("tol", [1e-5, 1e-8])
@pytest.mark.parametrize("df", [np.inf, 4])
def test_fit_with_predicted_last_step_equals_fit_that_computes_it(df, tol, monkeypatch):
    X, y = simulate_staggered_panel(60, 70, 0.02)
    options = {"df": df, "shrinkage": 0.5, "missing": "marginalize", "tol": tol}
    fit = pr.fit_student_t(X, y, **options)
    monkeypatch.setattr(iteration._ObjectiveHistory, "predict_step_norm", lambda history: np.inf)
    reference_fit = pr.fit_student_t(X, y, **options)
    assert fit.converged
    assert fit.n_iter == reference_fit.n_iter
    assert_same_fit(fit, reference_fit, 1e-12)
    assert_allclose(fit.loglik, compute_log_likelihood(X, y, fit.intercept, fit.coef, fit.scatter, df), rtol=1e-10)
