"""The compiled steps of a panel fit, each against the dense formula or a general optimizer."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import probreg as pr
from probreg._core.optimize.anderson import AndersonHistory
from probreg._core.panel.factor_posterior import InverseScatter, infer_factors
from probreg._core.panel.masked_sums import sum_selected_rows
from probreg._core.panel.principal_components import iterate_subspace
from probreg._core.panel.residuals import MomentOperator, compute_leverages
from probreg._core.panel.shape_estimation import DistanceSample, ShapeParameters
from probreg._runtime.threads import create_thread_team
from tests.linear.elliptical.panel.samples import assert_same_fit, simulate_panel

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.mark.parametrize("ridge", [0, 0.3])
@pytest.mark.parametrize(("rows", "columns"), [(5, 0), (9, 1), (700, 11), (300, 40)])
def test_compute_leverages_matches_pseudo_inverse(rows, columns, ridge):
    rng = np.random.default_rng(0)
    design, weights = rng.normal(size=(rows, columns + 3))[:, :columns], rng.random(rows)
    design[:, 5:6] = 0
    penalty = ridge * np.eye(columns)
    expected = np.vecdot(design @ np.linalg.pinv(design.T * weights @ design + penalty), design)
    with create_thread_team(2) as thread_team:
        assert_allclose(
            compute_leverages(thread_team, design, weights, penalty if ridge else None), expected, rtol=1e-11
        )


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("row_count", "width"), [(1, 1), (32, 3), (101, 7)])
def test_sum_selected_rows_ignores_huge_unselected_row(row_count, width, order):
    rng = np.random.default_rng(0)
    mask = np.asarray(rng.random((21, row_count)) < np.linspace(0, 1, 21)[:, None], order=order)
    values = rng.random((row_count, width))
    values[row_count // 2] *= 1e30
    with create_thread_team(2) as thread_team:
        assert_allclose(sum_selected_rows(thread_team, mask.view(np.uint8), values), mask @ values, rtol=1e-13)


@pytest.mark.parametrize("product_count", [0, 9])
@pytest.mark.parametrize("rank", [2, 6])
def test_iterate_subspace_low_rank_matches_eigendecomposition(rank, product_count):
    rng = np.random.default_rng(0)
    residuals = rng.normal(size=(50, rank)) @ rng.normal(size=(rank, 30)) * np.geomspace(1e-20, 1e20, 30)
    moments, start = residuals.T @ residuals, residuals.T @ rng.normal(size=(50, 6))
    with create_thread_team(2) as thread_team:
        operator = MomentOperator(thread_team, residuals, np.ones(50), 6, None, product_count)
        values, directions = iterate_subspace(operator, moments.diagonal().copy(), start, rank)
    scales = np.sqrt(moments.diagonal())
    assert_allclose(directions.T @ directions, np.eye(rank), atol=1e-10)
    assert_allclose(directions * values @ directions.T, moments / np.outer(scales, scales), atol=1e-10)


@pytest.mark.parametrize(("depth", "size"), [(1, 50), (3, 50), (12, 50), (2, 16_385)])
def test_anderson_extrapolation_matches_least_squares(depth, size):
    points, images = np.random.default_rng(0).normal(size=(2, 30, size))
    history, first = AndersonHistory(size, depth, 0.0, create_thread_team(2)), 0
    for step in range(30):
        if step == 20:
            history.clear()
            first = step
        window = slice(max(step - depth, first), step + 1)
        residuals = images[window] - points[window]
        coefficients = np.linalg.lstsq(np.diff(residuals, axis=0).T, residuals[-1])[0]
        expected = images[step] - coefficients @ np.diff(images[window], axis=0)
        assert_allclose(history.extrapolate(points[step], images[step]), expected, atol=1e-12)


@pytest.mark.parametrize("df", [0.7, 6, 60])
@pytest.mark.parametrize("first", [ShapeParameters(8.0), ShapeParameters(math.inf, 1e-9), ShapeParameters(0.1, 1e12)])
def test_fit_shape_maximizes_likelihood(df, first):
    rng = np.random.default_rng(0)
    dimensions, weights = rng.choice([1, 4, 30], 600), rng.random(600)
    squared_distances = 3 * dimensions * rng.f(dimensions, df)

    def compute_log_density(log_parameters):
        total = 0
        for size in (1, 4, 30):
            distribution = stats.multivariate_t(
                shape=np.exp(log_parameters[1]) * np.eye(size), df=np.exp(log_parameters[0])
            )
            total += weights[dimensions == size] @ distribution.logpdf(
                np.sqrt(squared_distances[dimensions == size])[:, None] * np.eye(size)[0]
            )
        return total / weights.sum()

    sample = DistanceSample(weights, dimensions)
    actual = sample.fit_shape(squared_distances, first, True)
    best = optimize.minimize(
        lambda log_parameters: -compute_log_density(log_parameters), np.log([df, 3]), method="Nelder-Mead", tol=1e-7
    )
    assert_allclose(np.log(actual), best.x, atol=1e-4)
    assert sample.compute_mean_log_density(squared_distances, 0.0, actual) == pytest.approx(
        compute_log_density(np.log(actual)), rel=1e-11
    )


@pytest.mark.parametrize(("outputs", "factors"), [(2, 1), (30, 4), (90, 40)])
def test_infer_factors_matches_dense_formulas(outputs, factors):
    rng = np.random.default_rng(0)
    loadings, variances = rng.normal(size=(outputs, factors)), rng.uniform(0.1, 2, outputs)
    rows, scatter = rng.normal(size=(7, outputs)), loadings @ loadings.T + np.diag(variances)
    inverse, precision = InverseScatter(loadings, variances), np.linalg.inv(scatter)
    squared_distances, means = rows**2 @ inverse.precisions, rows @ inverse.scaled_loadings
    infer_factors(squared_distances, means, inverse.root[None])
    assert_allclose(squared_distances, np.vecdot(rows @ precision, rows))
    assert_allclose(means, rows @ precision @ loadings, atol=1e-10)
    assert_allclose(inverse.posterior_mean_map, precision @ loadings, atol=1e-10)
    assert_allclose(inverse.covariance, np.eye(factors) - loadings.T @ precision @ loadings, atol=1e-10)
    assert_allclose(inverse.variance_ratios, variances * precision.diagonal())
    assert inverse.log_det == pytest.approx(np.linalg.slogdet(scatter)[1])


@pytest.mark.parametrize("options", [{}, {"shrinkage": 0.2}, {"alpha": 0.5}])
@pytest.mark.parametrize(("rows", "outputs"), [(300, 12), (600, 203), (200, 810)])
def test_moment_steps_match_row_steps(rows, outputs, options):
    """A t fit takes the rows one by one, and at this df it is the normal fit."""
    X, y, _ = simulate_panel(rows, outputs, factors=3)
    weights = np.random.default_rng(0).integers(0, 3, rows)
    options = {"structure": "factor", "n_factors": 3, "sample_weight": weights, **options}
    assert_same_fit(pr.fit_normal(X, y, **options), pr.fit_student_t(X, y, df=1e13, **options))


@pytest.mark.parametrize("complete_row_weight", [1, 1e-7])
def test_fit_staggered_histories_equals_sequential_regressions(complete_row_weight):
    X, y, _ = simulate_panel(160, 45)
    row_counts = np.minimum(160, 100 + 2 * np.arange(45)[::-1])
    y[np.arange(160)[:, None] >= row_counts] = np.nan
    weights = np.where(np.arange(160) < 100, complete_row_weight, 1)
    fit = pr.fit_normal(X, y, sample_weight=weights, missing="marginalize")
    lower = np.linalg.cholesky(fit.scatter)
    for output, row_count in enumerate(row_counts):
        roots = np.sqrt(weights[:row_count] / weights[:row_count].sum())
        design = np.column_stack([np.ones(160), X, y[:, :output]])[:row_count] * roots[:, None]
        coef, (variance,) = np.linalg.lstsq(design, y[:row_count, output] * roots)[:2]
        assert lower[output, output] ** 2 == pytest.approx(variance, rel=1e-6)
        slopes = np.linalg.solve(fit.scatter[:output, :output], fit.scatter[:output, output])
        np.testing.assert_allclose(slopes, coef[3:], rtol=1e-4, atol=1e-6)
