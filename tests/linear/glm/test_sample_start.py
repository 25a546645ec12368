"""A fit that starts from a subsample must reach the optimum, and report the information there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from tests.linear.glm.problems import assert_matches_statsmodels, simulate_glm


@pytest.mark.parametrize("has_offset", [False, True])
def test_poisson_fit_with_corrected_intercept_step_matches_statsmodels(has_offset):
    X, y = simulate_glm("poisson", 20_000, 20)
    offset = np.random.default_rng(0).normal(0, 0.5, len(y)) if has_offset else None
    assert_matches_statsmodels(pr.fit_glm(X, y, family="poisson", offset=offset), X, y, offset=offset)


@pytest.mark.parametrize("condition", ["random", "sorted", "rare column", "mostly zero weights"])
def test_multinomial_fit_from_small_hessian_sample_solves_score_equations(condition):
    rng = np.random.default_rng(0)
    row_count, column_count, class_count = 26_000, 28, 9
    X = rng.normal(size=(row_count, column_count))
    utility = X @ rng.normal(0, 0.2, (column_count, class_count)) + rng.gumbel(size=(row_count, class_count))
    y, weights = utility.argmax(axis=1), np.ones(row_count)
    if condition == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif condition == "rare column":
        X[:, 0] = np.arange(row_count) % 300 == 0
    elif condition == "mostly zero weights":
        weights[:-2000] = 0
    fit, serial_fit = (
        pr.fit_glm(X, y, family="multinomial", sample_weight=weights, n_threads=thread_count) for thread_count in (2, 1)
    )
    scores = weights[:, None] * (np.eye(class_count)[y] - fit.predict(X))
    design = np.column_stack([np.ones(row_count), X])
    assert fit.converged
    assert_allclose(scores.T @ design / (np.abs(scores.T) @ np.abs(design)), 0, atol=1e-9)
    assert_array_equal(fit.coef, serial_fit.coef)


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma"])
@pytest.mark.parametrize("condition", ["random", "sorted", "skewed column", "mostly zero weights"])
def test_fit_with_chebyshev_steps_reports_optimum_and_its_information(family, condition):
    X, y = simulate_glm(family, 40_000, 4)
    weights = np.ones(len(y))
    if condition == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif condition == "skewed column":
        X[:, 0] = np.exp(X[:, 0] / X[:, 0].std())
    elif condition == "mostly zero weights":
        weights[:-1000] = 0
    fit, serial_fit = (pr.fit_glm(X, y, family=family, sample_weight=weights, n_threads=count) for count in (2, 1))
    design, mean = np.column_stack([np.ones(len(y)), X]), fit.predict(X)
    residuals = y / mean - 1 if family == "gamma" else y - mean
    variance = {"poisson": mean, "binomial": mean * (1 - mean), "gamma": np.ones(len(y))}[family]
    covariance = np.linalg.inv(design.T * (weights * variance) @ design)
    assert_allclose(covariance @ (weights * residuals @ design), 0, atol=1e-8)
    assert_allclose(fit.information.std_errors(), np.sqrt(np.diag(covariance)), rtol=2e-6)
    assert_array_equal(fit.coef, serial_fit.coef)
