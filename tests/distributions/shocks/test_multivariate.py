import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from probreg.distributions.shocks import constraints
from probreg.distributions.shocks.multivariate import convert_to_simple_returns
from probreg.errors import SingularScatterError
from tests.distributions.shocks.models import build_grid, create_distribution, draw_outputs


@pytest.mark.parametrize(("output_count", "common_count"), [(2, 1), (2, 2), (40, 1)])
def test_density_of_two_outputs_integrates_to_their_marginals(output_count, common_count):
    distribution = create_distribution(output_count, common_count).marginal([0, 1])
    (x, weights), (other, other_weights) = build_grid(0.01, 19), build_grid(0.015, 71)
    marginal = distribution.pdf(np.stack(np.meshgrid(x, other, indexing="ij"), axis=-1)) @ other_weights
    assert_allclose(marginal @ weights, 1, rtol=5e-3)
    assert_allclose(marginal[5:14], distribution.marginal(0).pdf(x[5:14]), rtol=0.02)


def test_log_score_with_missing_output_integrates_it_out():
    distribution = create_distribution(25)
    (row,), (x, weights) = draw_outputs(distribution, 1), build_grid(0.01)
    completions = np.where(np.arange(25) == 7, x[:, None], row)
    row[7] = np.nan
    assert_allclose(distribution.log_score(row), logsumexp(distribution.log_score(completions), b=weights), atol=0.02)
    assert distribution.log_score(np.full(25, np.nan)) == 0
    assert distribution.log_score(np.full(25, np.inf)) == -np.inf


def test_annealing_matches_importance_sampling(monkeypatch):
    distribution = create_distribution(40, 2)
    row = np.where(np.arange(40) % 2, np.nan, draw_outputs(distribution, 1)[0])
    expected = distribution.log_score(row)
    monkeypatch.setattr(constraints, "_MIN_EFFECTIVE_COUNT", np.inf)
    assert 0 < abs(distribution.log_score(row) - expected) < 0.3


def test_sample_and_covariance_match_independent_draws():
    distribution = create_distribution(5, 2)
    expected, actual = draw_outputs(distribution, 200_000), distribution.sample(200_000, 0)
    assert_allclose(np.cov(expected.T), distribution.cov(), rtol=0.03)
    assert_allclose(np.cov(actual.T), distribution.cov(), rtol=0.03)
    assert stats.ks_2samp(expected.min(axis=1), actual.min(axis=1)).pvalue > 0.01
    distances = (
        np.linalg.norm(expected - 0.01, axis=1).mean() - np.linalg.norm(np.diff(expected, axis=0), axis=1).mean() / 2
    )
    assert_allclose(distribution.energy_score(np.full(5, 0.01), n_samples=20_000), distances, rtol=0.02)


@pytest.mark.parametrize("value", [-0.01, -0.15])
def test_conditional_distribution_matches_ratio_of_densities(value):
    distribution, (x, weights) = create_distribution(2), build_grid(0.04, 601)
    conditional = distribution.condition({"y0": value})
    masses = weights * conditional.pdf(x[:, None])
    assert_allclose(masses.sum(), 1, rtol=0.01)
    masses /= masses.sum()
    deviation = np.sqrt(masses @ x**2 - (masses @ x) ** 2)
    assert_allclose(conditional.mean(), masses @ x, atol=0.01 * deviation)
    # After an outlier, a distant mode of low probability holds much of the variance.
    assert_allclose(conditional.std(), deviation, rtol=0.04)
    expected = np.interp([0.025, 0.5], np.cumsum(masses) - masses / 2, x)
    assert_allclose(conditional.marginal("y1").ppf([0.025, 0.5]), expected, atol=0.03 * deviation)
    assert_allclose(np.quantile(conditional.sample(5000, 0), 0.5), expected[1], atol=0.08 * deviation)


def test_condition_on_many_outputs_gives_same_portfolio_by_both_samplers(monkeypatch):
    distribution, shocks = create_distribution(200).marginal(range(0, 200, 10)), dict.fromkeys(range(12), -0.05)
    portfolios = []
    for threshold in (0, np.inf):
        monkeypatch.setattr(constraints, "_MIN_EFFECTIVE_BLOCK_DRAWS", threshold)
        monkeypatch.setattr(constraints, "_BLOCK_DRAW_COUNT", 512)
        portfolios.append(distribution.condition(shocks).project(np.full(8, 1 / 8)))
    assert portfolios[0].mean() < -0.03
    assert_allclose(*(portfolio.ppf([0.05, 0.5, 0.95]) for portfolio in portfolios), rtol=0.015)


def test_condition_on_index_matches_conditional_means():
    distribution, weights = create_distribution(6), np.full(6, 1 / 6)
    conditional = distribution.project(np.vstack([weights, np.eye(6)])).condition({0: -0.05})
    assert_allclose(conditional.mean(), distribution.compute_conditional_means(weights, -0.05), rtol=0.01)
    assert_allclose(conditional.sample(5, 0) @ weights, -0.05)


def test_condition_with_several_rows_matches_single_rows():
    distribution, weights = create_distribution(4), np.array([[1.0, 0, 1], [0, 1, -1]])
    batch, second = distribution.condition({"y1": [-0.02, 0.03]}), distribution.condition({"y1": 0.03})
    assert batch.shape == (2,)
    assert batch.sample(3, 0).shape == (3, 2, 3)
    assert_allclose(batch.log_score([0.01, 0, np.nan])[1], second.log_score([0.01, 0, np.nan]))
    assert_allclose(batch.project(weights, by_row=True).ppf(0.1)[1], second.project(weights[1]).ppf(0.1))
    assert_allclose(np.diagonal(second.cov()), second.var())


@pytest.mark.parametrize("is_compounded", [False, True])
def test_conditional_means_match_independent_draws(is_compounded):
    distribution, weights = create_distribution(3, compounded=is_compounded), np.array([1, -0.5, 0.3])
    draws, value = draw_outputs(distribution, 1_500_000), float(distribution.project(weights).ppf(0.05))
    draws = convert_to_simple_returns(draws) if is_compounded else draws
    differences = draws @ weights - value
    for side, is_selected in {
        "equal": abs(differences) < 1e-3,
        "above": differences >= 0,
        "below": differences <= 0,
    }.items():
        actual = distribution.compute_conditional_means(weights, value, side)
        assert_allclose(actual, draws[is_selected].mean(axis=0), atol=4e-4)
    assert_allclose(-actual @ weights, distribution.project(weights).expected_shortfall(0.95, tail="lower"))


def test_compounded_distribution_is_the_exponential_of_the_linear_one():
    linear = create_distribution(2)
    linear = linear._replace(loadings=15 * linear.loadings)
    compounded, row = linear._replace(compounded=True), np.array([-0.3, 0.5])
    assert_allclose(compounded.log_score(row), linear.log_score(np.log1p(row)) - np.log1p(row).sum())
    assert compounded.log_score([-1.5, 0]) == -np.inf
    assert_allclose(compounded.ppf([[0.01], [0.99]]), np.expm1(linear.ppf([[0.01], [0.99]])), rtol=0.01)
    assert_array_equal(compounded.mean(), compounded._replace().mean())
    assert compounded.sample(1000, 0).min() > -1
    with pytest.raises(ValueError, match="above -1"):
        compounded.condition({0: -1})
    with pytest.raises(ValueError, match="several portfolios"):
        compounded.project(np.eye(2)).log_score(row)


def test_dependent_outputs_have_no_density():
    repeated = create_distribution(3).project([[1, 0, 1], [2, 0, 2], [0, 1, 0]])
    with pytest.raises(SingularScatterError, match="determined by the others"):
        repeated.log_score(np.zeros(3))
    with pytest.raises(SingularScatterError, match="determined by the others"):
        repeated.condition({0: 0.01, 1: 0.02})
