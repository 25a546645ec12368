import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from probreg.distributions.shocks.shocks import CommonShock, Shocks
from probreg.distributions.shocks.univariate import ShockSum
from probreg.errors import SingularScatterError
from tests.distributions.shocks.models import build_grid, create_distribution, draw_outputs

PROBABILITIES = np.array([1e-4, 1e-3, 0.01, 0.3, 0.5, 0.9, 0.999])


def create_sum(exposures, df, mixing_scale=0.1, skew=-0.8):
    shocks = Shocks(common=(CommonShock.from_noncentral_t(5, skew),), df=np.array(df, float), mixing_scale=mixing_scale)
    return ShockSum.unchecked(loc=0.5, exposures=exposures, shocks=shocks, names=None)


@pytest.mark.parametrize("exposure", [2.0, -0.3])
def test_shock_sum_of_one_common_shock_matches_normal_mixture(exposure):
    distribution = create_sum([exposure, 0], [5])
    (shock,), x = distribution.shocks.common, distribution.ppf(PROBABILITIES)
    components = stats.norm(0.5 + exposure * shock.means, abs(exposure) * shock.scales)
    assert_allclose(components.cdf(x[:, None]) @ shock.weights, PROBABILITIES, rtol=2e-3)
    assert_allclose(distribution.pdf(x), components.pdf(x[:, None]) @ shock.weights, rtol=2e-3)


@pytest.mark.parametrize("df", [2.5, 3.3, 7, 50])
@pytest.mark.parametrize("mixing_scale", [0.03, 0.07, 0.2])
def test_shock_sum_of_one_specific_shock_matches_scipy_t_mixture(df, mixing_scale):
    distribution, (logs, weights) = create_sum([0, 1.5], [df], mixing_scale), build_grid(mixing_scale, 101)
    weights, scales = weights * stats.logistic.pdf(logs, 0, mixing_scale), 1.5 * np.exp(logs)
    x = distribution.ppf(PROBABILITIES)[:, None] - 0.5
    errors = (stats.t.cdf(x / scales, df) @ weights - PROBABILITIES) / (
        stats.t.pdf(x / scales, df) @ (weights / scales)
    )
    assert (np.abs(errors) <= 4e-3 * np.abs(x[:, 0]) + 1e-6).all()
    partial_means = scales * stats.t.pdf(x / scales, df) * (df + (x / scales) ** 2) / (df - 1)
    shortfalls = distribution.expected_shortfall(1 - PROBABILITIES[1:3], tail="lower")
    assert_allclose(shortfalls + 0.5, (partial_means @ weights / PROBABILITIES)[1:3], rtol=5e-3)


@pytest.mark.parametrize("weights", [np.ones(12), np.tile([1, -1], 6), np.eye(12)[3]])
def test_portfolio_functions_match_independent_draws(weights):
    joint = create_distribution(12)
    portfolio, draws = joint.project(weights), draw_outputs(joint, 200_000) @ weights
    assert stats.kstest(draws[:20_000], portfolio.cdf).pvalue > 0.01
    assert stats.kstest(portfolio.sample(20_000, 0), portfolio.cdf).pvalue > 0.01
    assert_allclose(portfolio.std(), draws.std(), rtol=0.01)
    threshold = portfolio.value_at_risk(0.975, tail="lower")
    assert_allclose(threshold, -np.quantile(draws, 0.025), rtol=0.015)
    assert_allclose(portfolio.expected_shortfall(0.975, tail="lower"), -draws[draws < -threshold].mean(), rtol=0.015)
    assert_allclose(portfolio.crps(0.02), np.abs(draws - 0.02).mean() - np.abs(np.diff(draws)).mean() / 2, rtol=0.015)


def test_shock_sum_density_integrates_to_its_moments():
    distribution, (x, weights) = create_sum([0.7, 0.5, -1.0], [6, 9]), build_grid(1.5, 201)
    masses = weights * distribution.pdf(0.5 + x)
    assert_allclose([masses.sum(), masses @ x, masses @ x**2], [1, 0, distribution.var()], atol=2e-3)


def test_shock_sum_extreme_tails_are_monotone_and_invertible():
    distribution, probabilities = create_sum([0.7, 0.5, -1.0], [3, 9]), np.logspace(-30, -1, 59)
    assert_allclose(distribution.cdf(distribution.ppf(probabilities)), probabilities, rtol=1e-4)
    assert_allclose(distribution.sf(distribution.isf(probabilities)), probabilities, rtol=1e-4)
    assert (np.diff(distribution.logsf(np.geomspace(1, 1e12, 300))) < 0).all()
    assert distribution.support() == (-np.inf, np.inf)
    assert_allclose(distribution.cdf([-np.inf, np.nan, np.inf]), [0, np.nan, 1])


def test_shock_sum_without_exposure_is_an_atom():
    distribution = create_sum([0.0, 0.0], [5])
    assert distribution.ppf(0.01) == 0.5
    assert distribution.expected_shortfall(0.99, tail="lower") == -0.5
    assert distribution.cdf([0.4, 0.5]).tolist() == [0, 1]
    assert distribution.sf([0.4, 0.5]).tolist() == [1, 0]
    with pytest.raises(SingularScatterError):
        distribution.log_score(0.5)


def test_shock_sum_batch_matches_its_rows_after_pickling():
    marginals = pickle.loads(pickle.dumps(create_distribution(30).marginals()))
    expected = [[marginals[index].ppf(q) for index in range(30)] for q in (0.01, 0.7)]
    assert_allclose(marginals.ppf([[0.01], [0.7]]), expected, rtol=1e-9)
