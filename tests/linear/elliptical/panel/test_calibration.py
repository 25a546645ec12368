"""Regularized fits keep the market's risk, and are not misled by outlying elements or dependent rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import probreg as pr
from tests.linear.elliptical.panel.samples import compute_log_likelihood, simulate_panel

OPTIONS = {
    "auto": {"shrinkage": "auto"},
    "numeric": {"shrinkage": 0.3},
    "factor": {"structure": "factor", "n_factors": 1, "df": 5},
    "diagonal": {"structure": "diagonal", "df": 5},
    "missing": {"shrinkage": 0.3, "df": 5, "missing": "marginalize"},
}


@pytest.mark.parametrize("fit_function", [pr.fit_normal, pr.fit_student_t])
@pytest.mark.parametrize(("output_count", "structure"), [(2, "full"), (40, "full"), (40, "factor")])
@pytest.mark.parametrize("shrinkage", [0.5, 1])
def test_numeric_shrinkage_keeps_equal_weight_variance(fit_function, output_count, structure, shrinkage):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(250, 1)) + rng.normal(size=(250, output_count))
    fit = fit_function(None, y, shrinkage=shrinkage, structure=structure)
    assert_allclose(fit.covariance.mean(), y.mean(axis=1).var(), rtol=0.06)


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize(("value", "rows"), [(80, [7]), (-1e30, [7]), (9999, [3, 20, 41, 42, 77])])
def test_outlying_elements_do_not_inflate_variance(name, value, rows):
    X, y, _ = simulate_panel(90, 120, df=8)
    if name == "missing":
        y[:30, 5:9] = np.nan
    expected = pr.fit_student_t(X, y, **OPTIONS[name])
    y[rows, 0] = y[50, 6] = value
    original = y.copy()
    actual = pr.fit_student_t(X, y, **OPTIONS[name])
    assert_allclose(actual.scatter.diagonal(), expected.scatter.diagonal(), rtol=0.2)
    assert_allclose(actual.coef, expected.coef, atol=0.15)
    assert_allclose(
        actual.loglik, compute_log_likelihood(X, y, actual.intercept, actual.coef, actual.scatter, actual.df)
    )
    np.testing.assert_array_equal(y, original)


@pytest.mark.parametrize("fit_function", [pr.fit_normal, pr.fit_student_t])
@pytest.mark.parametrize("options", [{}, {"n_factors": 1}], ids=["closed_form", "folds"])
@pytest.mark.parametrize("dependence", ["overlapping", "resampled", "frequencies", "sorted"])
def test_auto_shrinkage_is_calibrated_on_dependent_rows(fit_function, options, dependence):
    rng = np.random.default_rng(0)
    y = simulate_panel(700, 60, features=0)[1]
    if dependence == "overlapping":
        y = signal.lfilter(np.ones(5), 1, y, axis=0)[5:]
    rows = {"resampled": rng.integers(0, 120, 150), "sorted": np.argsort(y[:150, 0])}.get(dependence, np.arange(150))
    weights = rng.integers(1, 6, 150) if dependence == "frequencies" else None
    fit = fit_function(None, y[rows], shrinkage="auto", sample_weight=weights, **options)
    variances = fit.predict_dist(None)[0].cov()
    residuals = y[160:] - fit.intercept
    assert_allclose(np.vecdot(residuals, np.linalg.solve(variances, residuals.T).T).mean() / 60, 1, atol=0.15)


@pytest.mark.parametrize("noise_scale", [1e-2, 1e-4, 1e-9])
def test_predictive_scatter_preserves_near_dependency(noise_scale):
    """The smaller scales need the QR factor of the shrunk root, since its square has lost the dependency."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(2000, 6))
    y[:, 5] = y[:, 0] + y[:, 1] + noise_scale * y[:, 5]
    actual = pr.fit_normal(None, y).predict_dist().mahalanobis(y)
    expected = pr.fit_normal(None, y, parameter_uncertainty=False).predict_dist().mahalanobis(y)
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.02)
