"""Families written in Python, in the same solver as the built-in ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probreg as pr
from probreg.families import ExponentialFamily
from probreg.families.differences import differentiate

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3))
COUNTS = RNG.poisson(np.exp(0.5 + 0.4 * X[:, 0]))
POISSON = (lambda y: y, np.exp, lambda y: -special.gammaln(y + 1))


@pytest.mark.parametrize("derivatives", [{}, {"gradient": np.exp}, {"gradient": np.exp, "hessian": np.exp}])
def test_exponential_family_poisson_matches_built_in_family(derivatives):
    weights = np.arange(600) % 3
    y = np.where(weights, COUNTS, np.nan)
    actual, expected_values = (
        pr.fit_glm(X, y, family=family, sample_weight=weights, parameter_uncertainty=False)
        for family in (ExponentialFamily(*POISSON, **derivatives), "poisson")
    )
    assert_allclose(actual.coef, expected_values.coef, 1e-8)
    assert_allclose(actual.loglik, expected_values.loglik, 1e-12)
    assert_allclose(actual.information.std_errors(), expected_values.information.std_errors(), 1e-6)
    assert_allclose(actual.predict(X), expected_values.predict(X), 1e-8)
    assert_allclose(
        actual.predict_dist(X)[:9].log_score(COUNTS[:9]), expected_values.predict_dist(X[:9]).log_score(COUNTS[:9])
    )


def test_multivariate_normal_of_known_covariance_gives_least_squares():
    covariance = np.array([[2.0, 0.6], [0.6, 0.5]])
    root, inverse = np.linalg.cholesky(covariance), np.linalg.inv(np.linalg.cholesky(covariance))
    y = 3 + X[:, :2] + RNG.normal(size=(600, 2)) @ root.T
    family = ExponentialFamily(
        lambda y: y @ inverse.T,
        lambda theta: np.square(theta).sum(axis=1) / 2,
        stats.multivariate_normal(cov=covariance).logpdf,
    )
    fit, design = pr.fit_glm(X, y, family=family, parameter_uncertainty=False), np.column_stack([np.ones(600), X])
    loadings = np.linalg.lstsq(design, y)[0]
    assert_allclose(root @ np.column_stack([fit.intercept, fit.coef]), loadings.T, 1e-9)
    scores = stats.multivariate_normal(cov=covariance).logpdf(y - design @ loadings)
    assert_allclose(fit.loglik, scores.sum(), 1e-12)
    assert_allclose(fit.predict_dist(X).log_score(y), scores, 1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_exponential_family_with_bounded_parameter_matches_gamma_in_any_units(unit):
    y = unit * np.random.default_rng(1).exponential(1 / (2 + 0.4 * X[:, 0]))
    fit = pr.fit_glm(X, y, family=ExponentialFamily(lambda y: y, lambda theta: -np.log(-theta)))
    assert_allclose(fit.coef, -pr.fit_glm(X, y, family="gamma", link="inverse").coef, 1e-6)


def test_exponential_family_with_two_statistics_fits_normal_distribution():
    y = np.random.default_rng(2).normal(3, 2, 600)
    family = ExponentialFamily(
        lambda y: np.column_stack([y, y * y]),
        lambda t: -(t[:, 0] ** 2) / (4 * t[:, 1]) - np.log(-t[:, 1] / np.pi) / 2,
        make_law=lambda t: pr.distributions.Normal(-t[:, 0] / (2 * t[:, 1]), (-2 * t[:, 1]) ** -0.5),
    )
    fit = pr.fit_glm(None, y, family=family, parameter_uncertainty=False)
    distribution = fit.predict_dist(None)
    assert_allclose([distribution.mean()[0], distribution.std()[0]], [y.mean(), y.std()], 1e-7)
    assert_allclose(fit.loglik, distribution.log_score(y).sum(), 1e-12)
    mixture = pr.fit_glm(None, y, family=family).predict_dist(None)
    assert isinstance(mixture, pr.distributions.Mixture)
    assert_allclose([mixture.mean()[0], mixture.std()[0]], [y.mean(), y.std()], 1e-7)


def test_predict_dist_of_python_family_adds_variance_at_same_mean():
    fit, counts = pr.fit_glm(X[:40], COUNTS[:40], family=ExponentialFamily(*POISSON)), np.arange(200)[:, None]
    distribution, mean = fit.predict_dist(X[:5]), fit.predict(X[:5])
    masses = distribution.pdf(counts)
    assert_allclose([masses.sum(axis=0), (counts * masses).sum(axis=0)], [np.ones(5), mean], 1e-7)
    design = np.c_[np.ones(40), X[:40]]
    covariance = np.linalg.inv(design.T * fit.predict(X[:40]) @ design)
    expected = mean**2 * np.expm1((design[:5] @ covariance * design[:5]).sum(axis=1))
    assert_allclose((masses * (counts - mean) ** 2).sum(axis=0) - mean, expected, 0.02)
    assert_allclose(distribution.var(), (masses * (counts - mean) ** 2).sum(axis=0), 1e-6)
    assert_allclose(distribution[2:].log_score(1), distribution.log_score(1)[2:])


def test_predict_dist_near_invalid_natural_parameters_is_finite():
    y = np.random.default_rng(1).exponential(1 / (2 + 0.4 * X[:20, 0]))
    fit = pr.fit_glm(X[:20, 0], y, family=ExponentialFamily(lambda y: y, lambda theta: -np.log(-theta)))
    rows = (-np.geomspace(1e-6, 1, 7) - fit.intercept) / fit.coef[0]
    assert np.isfinite(fit.predict_dist(rows).log_score(1.0)).all()


def test_differentiate_matches_exact_derivatives():
    theta = np.random.default_rng(3).normal(size=(50, 3))
    gradient, hessian = differentiate(lambda t: special.logsumexp(t, axis=1), theta, True)
    p = special.softmax(theta, axis=1)
    assert_allclose(gradient, p, 0, 1e-11)
    assert_allclose(hessian, p[:, :, None] * (np.eye(3) - p[:, None, :]), 0, 1e-9)


def test_exponential_family_callback_errors_propagate():
    def failing(theta):
        if np.ptp(theta) > 0.1:
            raise KeyError("mine")
        return np.exp(theta)

    with pytest.raises(KeyError, match="mine"):
        pr.fit_glm(X, COUNTS, family=ExponentialFamily(lambda y: y, failing))
    with pytest.raises(ValueError, match="in row 7"):
        pr.fit_glm(X, np.where(np.arange(600) == 7, -1, COUNTS), family=ExponentialFamily(*POISSON))
    with pytest.raises(ValueError, match="log_partition gave the shape"):
        pr.fit_glm(X, COUNTS, family=ExponentialFamily(lambda y: y, np.sum))
    with pytest.raises(ValueError, match="start="):
        pr.fit_glm(X, COUNTS, family=ExponentialFamily(lambda y: y, lambda theta: -np.log(theta - 5)))
