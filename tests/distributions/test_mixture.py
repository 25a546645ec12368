"""Mixtures and categorical distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from probreg.distributions import (
    Categorical,
    Gamma,
    Mixture,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    Tweedie,
)

LEVELS = np.array([1e-200, 1e-9, 0.02, 0.3, 0.5, 0.81, 1 - 1e-9])[:, None]
LOCS = np.array([[[0.0, 1], [2, 2], [-1, 0]], [[1, -1], [2, 3], [3, 0]]])
COVARIANCES = np.array([[[1, 0.5], [0.5, 2]], [[0.3, -0.2], [-0.2, 1]]])
JOINT = Mixture([MultivariateNormal(*pair) for pair in zip(LOCS, COVARIANCES, strict=True)], [0.3, 0.7])


def test_log_functions_are_finite_in_extreme_tails():
    distribution, y = Mixture([Normal(0, 1), Normal(3, 2)], [0.25, 0.75]), np.array([-300, -9, 0.5, 25, 400])
    for method in ("logpdf", "logcdf", "logsf"):
        component_values = [getattr(stats.norm(*pair), method)(y) for pair in [(0, 1), (3, 2)]]
        assert_allclose(
            getattr(distribution, method)(y),
            special.logsumexp(component_values, axis=0, b=[[0.25], [0.75]]),
            atol=1e-15,
        )
    assert distribution.logcdf(25) == pytest.approx(-0.75 * stats.norm.sf(11), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "distribution",
    [
        Mixture([Normal([0, 1e6, 5], 1), Normal(40, [0.01, 3, 1e5])], [0.4, 0.6]),
        Mixture([StudentT(df, loc, 1) for df, loc in [(1, 0), (4, 2), (np.inf, -3)]]),
        Mixture([Gamma([1e-8, 1, 50], 1.2), Gamma(2, 0.01)], [0.4, 0.6]),
    ],
    ids=repr,
)
def test_quantiles_invert_tails(distribution):
    for quantiles, tail in ((distribution.ppf, distribution.cdf), (distribution.isf, distribution.sf)):
        assert_allclose(tail(quantiles(LEVELS)) / LEVELS, 1, rtol=1e-8)


def test_quantiles_at_atoms_are_exact():
    counts = Mixture([NegativeBinomial([0.1, 30, 1e5], 0.5), NegativeBinomial(4, 0)])
    k = counts.ppf(LEVELS)
    assert ((counts.cdf(k) >= LEVELS) & (counts.cdf(k - 1) < LEVELS) & (k == np.floor(k))).all()
    claims = Mixture([Tweedie(0.1, 5, 1.5), Tweedie(9, 1, 1.5)])
    assert claims.ppf(claims.cdf(0) - 0.01) == 0
    assert claims.cdf(claims.ppf(0.7)) == pytest.approx(0.7, abs=1e-12)
    assert claims.support() == (0, np.inf)


def test_joint_mixture_matches_scipy_and_simulation():
    y = np.array([[0.5, 0], [2, 2], [1, 1]])
    density = [[stats.multivariate_normal(LOCS[k, i], COVARIANCES[k]).pdf(y[i]) for k in (0, 1)] for i in range(3)]
    assert_allclose(JOINT.log_score(y), np.log(np.dot(density, [0.3, 0.7])))
    draws = JOINT.sample(40_000, rng=0)
    assert_allclose(draws.mean(axis=0), JOINT.mean(), atol=0.04)
    assert_allclose([np.cov(draws[:, row].T) for row in range(3)], JOINT.cov(), atol=0.1)
    assert_allclose(JOINT.var(), np.einsum("rii->ri", JOINT.cov()))
    assert_allclose(JOINT.ppf(0.9)[:, 1], JOINT.marginal(1).ppf(0.9))
    assert_allclose(JOINT.crps(y)[:, 0], JOINT.marginal(0).crps(y[:, 0]))
    assert_allclose(JOINT.project([1, -2]).var(), JOINT.cov() @ [1, -2] @ [1, -2])
    conditional = JOINT.condition({0: y[:, 0]})
    assert_allclose(conditional.log_score(y[:, 1:]), JOINT.log_score(y) - JOINT.marginal(0).log_score(y[:, 0]))
    outcome_distance, pair_distance = (
        np.linalg.norm(draws - other, axis=-1).mean(axis=0) for other in (y, draws[::-1])
    )
    assert_allclose(JOINT.energy_score(y), outcome_distance - pair_distance / 2, atol=0.03)
    assert_allclose(JOINT[1:].log_score(y[1:]), JOINT.log_score(y)[1:])


def test_categorical_methods_use_labels():
    distribution = Categorical([[0.2, 0.5, 0.3], [0.9, 0, 0.1]], ["low", "mid", "high"])
    assert_allclose(distribution.log_score(["mid", "high"]), np.log([0.5, 0.1]))
    assert_allclose(distribution.cdf("mid"), [0.7, 0.9])
    assert_allclose(distribution.crps("low"), [0.8**2 + 0.3**2, 0.02])
    assert distribution.mode().tolist() == distribution.median().tolist() == ["mid", "low"]
    assert set(distribution[1].sample(200, rng=0)) == {"low", "high"}
    assert_array_equal(distribution.mean(), distribution.probabilities)
    pooled = Mixture([distribution, distribution[::-1]])
    assert_allclose(pooled.log_score("low"), np.log([0.55, 0.55]))
    assert pooled.ppf(0.6).tolist() == ["mid", "mid"]
    assert Categorical([0.5, 0.5], [10, 30]).crps(10) == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Mixture([]), "list of distributions"),
        (lambda: Mixture([Normal(), Gamma(1, 1)]), "Component 1 differs"),
        (lambda: Mixture([Normal(), Normal()], [1.0]), "2 components but 1 weights"),
        (lambda: Mixture([Normal([1, 2]), Normal([1, 2, 3])]), "share their rows"),
        (lambda: Mixture([Normal()]).cov(), "several outputs"),
        (lambda: Categorical([[0.5, 0.5], [0.5, 0.6]]), "1.1 in row 1"),
        (lambda: Categorical([0.5, 0.5], ["a", "a"]), "different labels"),
        (lambda: Categorical([0.5, 0.5], ["a", "b"]).log_score("c"), "'c', which is none of the classes"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_median_between_distant_components_is_accurate():
    # Each has the same tail at the point that is equally many of its own scales from both.
    assert Mixture([Normal(0, 1), Normal(19, 2)]).median() == pytest.approx(19 / 3, abs=1e-5)


def test_pdf_ignores_zero_weight_component():
    assert Mixture([Gamma(1, 2), Gamma(2, 1)], [0, 1]).pdf(0) == pytest.approx(0.5)


@pytest.mark.parametrize("power", [1, 1.01])
def test_crps_of_stepped_tweedie_mixture_matches_integral(power):
    distribution, x = (
        Mixture([Tweedie([2, 0.5], 1, power), Tweedie(4, 1, power)]),
        (np.arange(6000) + 0.5)[:, None] / 200,
    )
    assert_allclose(distribution.crps(3), ((distribution.cdf(x) - (x > 3)) ** 2).sum(axis=0) / 200, rtol=3e-6)


def test_crps_of_lattice_tweedie_mixture_matches_poisson():
    counts = np.arange(500)
    expected = ((Mixture([Poisson(200), Poisson(230)]).cdf(counts) - (counts >= 210)) ** 2).sum() / 2
    assert Mixture([Tweedie(100, 0.5, 1), Tweedie(115, 0.5, 1)]).crps(105) == pytest.approx(expected, rel=1e-9)
