"""The tests, robust errors and predictions of smooths and random intercepts."""

import numpy as np
import pytest
from scipy import integrate, stats

import probreg as pr
from probreg.families.links import invert_link
from probreg.linear.mixed.prediction import add_group_variance
from tests.linear.mixed.designs import add_intercept, create_random_intercept, create_smooth, simulate_design


def test_term_tests_keep_their_size_under_the_null():
    rng, p_values = np.random.default_rng(0), []
    design = pr.Design([create_smooth(rng.uniform(size=100)), create_random_intercept(np.arange(100) % 10, 10)])
    for _ in range(300):
        terms = pr.fit_glm(design, rng.normal(size=100), family="normal").additive.terms
        p_values.append([term.p_value for term in terms])
    np.testing.assert_allclose(np.mean(np.array(p_values) < 0.05, axis=0), 0.05, atol=0.035)
    np.testing.assert_allclose(np.mean(np.array(p_values) < 0.5, axis=0), 0.5, atol=0.12)


@pytest.mark.parametrize("has_clusters", [False, True])
def test_robust_covariance_adds_the_prior_to_the_scores(has_clusters):
    design, predictor = simulate_design()
    y, clusters = np.random.default_rng(1).poisson(np.exp(predictor)), np.arange(300) // (3 if has_clusters else 1)
    fit = pr.fit_glm(design, y, family="poisson")
    matrix, mean, prior = add_intercept(design), fit.predict(design), np.diag(fit.additive.prior_precision)
    bread = np.linalg.inv(matrix.T * mean @ matrix + prior)
    scores = np.equal.outer(np.unique(clusters), clusters) @ (matrix * (y - mean)[:, None])
    correction = len(scores) / (len(scores) - 1) * 299 / (300 - fit.additive.edf.sum())
    expected = np.diag(bread @ (correction * scores.T @ scores + prior) @ bread)
    actual = pr.inference.infer(fit, design, y, cov_type="robust", clusters=clusters if has_clusters else None)
    np.testing.assert_allclose(actual.std_errors**2, expected, rtol=1e-6)
    np.testing.assert_allclose(pr.inference.infer(fit).std_errors ** 2, np.diag(bread), rtol=1e-6)


@pytest.mark.parametrize("link", ["identity", "log", "sqrt", "logit", "probit", "cloglog"])
@pytest.mark.parametrize("predictor", [-6.0, 0.7])
def test_add_group_variance_gives_the_population_mean(link, predictor):
    def compute_integrand(effect):
        return invert_link(link, np.array([predictor + 1.2 * effect]))[0] * stats.norm.pdf(effect)

    actual = invert_link(link, add_group_variance(link, np.array([predictor]), np.array([1.44])))
    assert actual[0] == pytest.approx(integrate.quad(compute_integrand, -12, 12, epsabs=0)[0], rel=1e-5)


def test_new_level_of_a_gamma_model_has_the_tails_of_the_compound_distribution():
    rng, codes = np.random.default_rng(2), np.arange(6000) % 150
    y = rng.gamma(20, np.exp(rng.normal(0, 0.7, 150))[codes] / 20)
    fit = pr.fit_glm(pr.Design([create_random_intercept(codes, 150)]), y, family="gamma")
    new_rows = pr.Design([create_random_intercept(np.array([150, 0]), 150)])
    effects = rng.normal(fit.intercept, np.sqrt(fit.additive.terms[0].covariance.item()), 200_000)
    distribution, levels = fit.predict_dist(new_rows), np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    quantiles = np.quantile(rng.gamma(20, np.exp(effects) / 20), levels)
    actual = [distribution.cdf(quantile)[0] for quantile in quantiles]
    np.testing.assert_allclose(stats.norm.ppf(actual), stats.norm.ppf(levels), atol=0.1)
    np.testing.assert_allclose(distribution.mean(), fit.predict(new_rows))
