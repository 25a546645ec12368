"""Simulated GLMs, and statsmodels' answers to them."""

import warnings

import numpy as np
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special

import probreg as pr
from probreg._runtime.threads import blas_guard

LINKS = sm.families.links
LINK_CLASSES = {
    "identity": LINKS.Identity,
    "log": LINKS.Log,
    "logit": LINKS.Logit,
    "probit": LINKS.Probit,
    "cloglog": LINKS.CLogLog,
    "inverse": LINKS.InversePower,
    "sqrt": LINKS.Sqrt,
}


def simulate_response(family, predictor, rng):
    mean = np.exp(predictor)
    draws = {
        "normal": lambda: mean + 0.3 * rng.normal(size=mean.shape),
        "binomial": lambda: rng.random(mean.shape) < special.expit(predictor - 1.5),
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(4, mean / 4),
        "inverse_gaussian": lambda: rng.wald(mean, 20),
        "tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, mean / 2)),
        "multinomial": lambda: (np.outer(predictor - 1, [2, -1, 0]) + rng.gumbel(size=(len(mean), 3))).argmax(axis=1),
    }
    return draws[family]().astype(float)


def simulate_glm(family, rows=400, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, simulate_response(family, 1 + X @ rng.normal(0, 0.2 / columns**0.5, columns), rng)


def create_mixed_design(rows, seed=0):
    rng = np.random.default_rng(seed)
    return pr.Design(
        [
            pr.Factor(rng.integers(0, 4, rows).astype(np.int8), 4, base=2),
            rng.normal(size=rows).astype(np.float32),
            sparse.random_array((rows, 5), density=0.3, rng=rng),
            rng.integers(0, 9, (rows, 2)),
            pr.Factor(rng.integers(0, 3, rows), ["a", "b", "c"], base=0),
        ]
    )


def fit_statsmodels(fit, X, y, **options):
    """Return statsmodels' fit of the same family and link, at the same power or negative binomial dispersion."""
    link, name = LINK_CLASSES[fit.family.link](), fit.family.name
    design = np.column_stack([np.ones(len(y)), X]) if fit.fit_intercept else X
    with warnings.catch_warnings(action="ignore"), blas_guard:
        family = {
            "normal": lambda: sm.families.Gaussian(link),
            "binomial": lambda: sm.families.Binomial(link),
            "poisson": lambda: sm.families.Poisson(link),
            "gamma": lambda: sm.families.Gamma(link),
            "inverse_gaussian": lambda: sm.families.InverseGaussian(link),
            "tweedie": lambda: sm.families.Tweedie(link, var_power=fit.power),
            "negative_binomial": lambda: sm.families.NegativeBinomial(link, alpha=fit.dispersion),
        }[name]()
        return sm.GLM(y, design, family, **options).fit(scale=1.0, tol=1e-11, tol_criterion="params")


def stack_parameters(fit):
    return np.r_[fit.intercept, fit.coef] if fit.fit_intercept else fit.coef


def assert_matches_statsmodels(fit, X, y, **options):
    reference = fit_statsmodels(fit, X, y, **options)
    assert fit.converged
    assert_allclose(stack_parameters(fit), reference.params, rtol=1e-6, atol=1e-8)
    assert_allclose(fit.information.std_errors(), reference.bse, rtol=2e-6)
    assert_allclose([fit.deviance, fit.pearson], [reference.deviance, reference.pearson_chi2], rtol=1e-6)
    return reference


def assert_same_fit(actual_values, expected_values, rtol=1e-7):
    for name in ("coef", "intercept", "loglik", "deviance", "null_deviance", "dispersion"):
        assert_allclose(
            getattr(actual_values, name), getattr(expected_values, name), rtol=rtol, atol=rtol / 10, err_msg=name
        )
