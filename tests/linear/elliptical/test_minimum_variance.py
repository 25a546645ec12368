"""The predictive variance of the minimum-variance portfolio, where the budget constraint lines up with the factors."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr
from probreg._linalg.eigenvalue_shrinkage import correct_minimum_variance
from probreg._linalg.minimum_variance import estimate_held_out_variance
from probreg._linalg.scatter import FactorScatter, FullScatter


def create_sector_covariance(rng, output_count):
    """Return a covariance in which the sectors with low market betas also have low specific variances."""
    sectors = np.arange(output_count) % 8
    betas = np.linspace(0.5, 1.4, 8)[sectors]
    loadings = np.c_[betas + 0.1 * rng.normal(size=output_count), 0.7 * np.eye(8)[sectors]]
    return loadings @ loadings.T + np.diag(betas**2 * rng.uniform(0.7, 1.5, output_count))


def compute_minimum_variance(matrix):
    return 1 / np.linalg.solve(matrix, np.ones(len(matrix))).sum()


@pytest.mark.parametrize(
    ("row_count", "options"),
    [
        (120, {}),
        (120, {"df": 5}),
        (120, {"shrinkage": "auto"}),
        (120, {"shrinkage": "auto", "df": 5, "missing": "marginalize"}),
        (120, {"shrinkage": 0.3, "weight_type": "precision"}),
        (120, {"structure": "factor"}),
        (60, {"shrinkage": "auto"}),
        (60, {"shrinkage": 1e-4}),
        (60, {"shrinkage": 0.6}),
    ],
)
def test_value_at_risk_sector_covariance_is_calibrated(row_count, options):
    rng, options, probabilities = np.random.default_rng(0), {"df": math.inf} | options, []
    df, precision = options["df"], 9.0 if "weight_type" in options else None
    for _ in range(10):
        covariance, ones = create_sector_covariance(rng, 72), np.ones(72)
        returns = stats.multivariate_t(shape=covariance, df=df).rvs(row_count, random_state=rng)
        if "missing" in options:
            returns[:40, :10] = np.nan
        if precision:
            returns, options["sample_weight"] = returns / math.sqrt(precision), np.full(row_count, precision)
        distribution = pr.fit_student_t(None, returns, **options).predict_dist(None)[0]
        probabilities.append(
            [
                stats.t.sf(pr.risk.value_at_risk(distribution, w, 0.99) / np.sqrt(w @ covariance @ w), df)
                for w in (ones, np.eye(72)[-1], np.linalg.solve(distribution.cov(), ones))
            ]
        )
    assert_allclose(np.mean(probabilities, axis=0), 0.012, atol=0.008)


@pytest.mark.parametrize("options", [{"shrinkage": "auto"}, {"shrinkage": 0.4}, {"structure": "factor"}])
def test_value_at_risk_without_complete_rows_is_calibrated(options):
    rng, probabilities = np.random.default_rng(0), []
    for _ in range(8):
        covariance = create_sector_covariance(rng, 72)
        returns = rng.multivariate_normal(np.zeros(72), covariance, 100, method="cholesky")
        returns[rng.random(returns.shape) < 0.1] = returns[:40, :15] = np.nan
        distribution = pr.fit_normal(None, returns, missing="marginalize", **options).predict_dist(None)[0]
        weights = np.linalg.solve(distribution.cov(), np.ones(72))
        value_at_risk = pr.risk.value_at_risk(distribution, weights, 0.99)
        probabilities.append(stats.norm.sf(value_at_risk / np.sqrt(weights @ covariance @ weights)))
    assert np.mean(probabilities) == pytest.approx(0.012, abs=0.008)


@pytest.mark.parametrize("is_full", [True, False])
@pytest.mark.parametrize(("held_out_ratio", "expected_ratio"), [(0.5, 1), (1.15, 1), (1.3, 1.2), (1.6, 1.6)])
def test_correct_minimum_variance_changes_only_the_hedge(is_full, held_out_ratio, expected_ratio):
    rng = np.random.default_rng(0)
    scatter = FactorScatter(rng.uniform(0.3, 1.5, (30, 2)), rng.uniform(1, 2, 30))
    matrix = scatter.to_dense()
    predicted = compute_minimum_variance(matrix)
    corrected = correct_minimum_variance(FullScatter(matrix) if is_full else scatter, held_out_ratio * predicted)
    assert compute_minimum_variance(corrected.to_dense()) == pytest.approx(expected_ratio * predicted)
    portfolios = np.vstack([1 / np.sqrt(matrix.diagonal()), np.diff(np.eye(30), axis=0)])
    assert_allclose(np.diag(corrected.project(portfolios)), np.diag(scatter.project(portfolios)))


@pytest.mark.parametrize("offset", [0.0, 1.0])
def test_estimate_held_out_variance_equals_dense_cross_validation(offset):
    rng = np.random.default_rng(0)
    values = np.sort(rng.uniform(1.1, 6, 19))
    gram = np.diag(np.r_[30, values])
    gram[0, 1:] = gram[1:, 0] = 0.5 * rng.normal(size=19)
    root, budget = np.linalg.cholesky(gram).T, rng.uniform(0.5, 1, 20)
    matrix, expected = root @ root.T, []
    for ridge in np.geomspace(values[0] / 30, values[-1] * 30, 24):
        weights = np.linalg.solve(matrix + ridge * np.eye(20), budget)
        weights /= weights @ budget
        residual_fraction = 1 - np.sum((values - offset) / (values + ridge)) / 40
        expected.append((weights @ matrix @ weights - offset * weights @ weights) / residual_fraction**2)
    actual = estimate_held_out_variance(gram[0], values, np.linalg.solve(root, budget), np.array([40.0]), offset)
    assert_allclose(actual, min(expected))


@pytest.mark.parametrize("options", [{}, {"shrinkage": 0.3}, {"shrinkage": "auto"}, {"structure": "factor"}])
@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_predict_dist_common_unit_scales_the_covariance(options, unit):
    rng = np.random.default_rng(0)
    returns = rng.multivariate_normal(np.zeros(40), create_sector_covariance(rng, 40), 70)
    expected, actual = (pr.fit_normal(None, y, **options).predict_dist(None).cov() for y in (returns, returns * unit))
    assert_allclose(actual / unit**2, expected, atol=1e-5)


def test_group_predict_dist_many_outputs_equals_separate_fits():
    rng, groups = np.random.default_rng(0), np.arange(150) % 3
    returns = rng.multivariate_normal(np.zeros(24), create_sector_covariance(rng, 24), 150)
    actual = pr.fit_normal(None, returns, groups=groups).predict_dist(None, groups=np.arange(3)).cov()
    expected = [pr.fit_normal(None, returns[groups == group]).predict_dist(None)[0].cov() for group in range(3)]
    assert_allclose(actual, expected, atol=1e-9)
