"""Simulated panels, and a likelihood that is written out row by row."""

import numpy as np
from scipy import stats

STRUCTURES = {"full": {}, "diagonal": {"structure": "diagonal"}, "factor": {"structure": "factor", "n_factors": 1}}


def simulate_panel(rows, outputs, features=2, factors=1, df=np.inf, seed=0):
    """Return X, y and the true scatter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    loadings, specific = rng.normal(0.7, 0.5, (outputs, factors)), rng.uniform(0.5, 1.5, outputs)
    noise = rng.normal(size=(rows, factors)) @ loadings.T + rng.normal(size=(rows, outputs)) * np.sqrt(specific)
    if df < np.inf:
        noise /= np.sqrt(rng.chisquare(df, (rows, 1)) / df)
    return X, 1 + X @ rng.normal(size=(features, outputs)) + noise, loadings @ loadings.T + np.diag(specific)


def insert_missing_values(y, kind, seed=0):
    y, (rows, outputs) = y.copy(), y.shape
    if kind in ("late", "mixed"):
        y[: rows // 2, 0] = y[: rows // 4, outputs // 2] = np.nan
    if kind in ("delisted", "mixed"):
        y[2 * rows // 3 :, 1] = np.nan
    if kind in ("scattered", "mixed"):
        y[np.random.default_rng(seed).random(y.shape) < 0.12] = np.nan
    return y


def compute_log_likelihood(X, y, intercept, coef, scatter, df, weights=None):
    residuals, total = y - intercept - X @ coef.T, 0.0
    weights = np.ones(len(y)) if weights is None else weights
    patterns, index = np.unique(~np.isnan(y), axis=0, return_inverse=True)
    for number, is_observed in enumerate(patterns):
        if is_observed.any():
            part = scatter[np.ix_(is_observed, is_observed)]
            distribution = (
                stats.multivariate_normal(cov=part) if df == np.inf else stats.multivariate_t(shape=part, df=df)
            )
            total += np.sum(weights[index == number] * distribution.logpdf(residuals[index == number][:, is_observed]))
    return total


def assert_same_fit(first, second, tolerance=1e-6):
    scale = np.sqrt(np.diag(second.scatter))
    np.testing.assert_allclose((first.coef - second.coef).T / scale, 0, atol=tolerance)
    np.testing.assert_allclose((first.intercept - second.intercept) / scale, 0, atol=tolerance)
    np.testing.assert_allclose((first.scatter - second.scatter) / np.outer(scale, scale), 0, atol=tolerance)
    np.testing.assert_allclose(1 / first.df, 1 / second.df, atol=tolerance)
    np.testing.assert_allclose(first.loglik, second.loglik, rtol=tolerance)
