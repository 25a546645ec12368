"""fit_glm against statsmodels and SciPy."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import probreg as pr
from tests.linear.glm.problems import (
    assert_matches_statsmodels,
    assert_same_fit,
    simulate_glm,
    simulate_response,
    stack_parameters,
)
from tests.real_data import read_table

MODELS = [
    *(("normal", link) for link in ("identity", "log", "inverse")),
    *(("binomial", link) for link in ("logit", "probit", "cloglog", "log")),
    *(("poisson", link) for link in ("log", "identity", "sqrt")),
    *(("gamma", link) for link in ("log", "inverse", "identity")),
    *((family, "log") for family in ("inverse_gaussian", "tweedie", "negative_binomial")),
]


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_fit_glm_for_each_family_and_link_matches_statsmodels(family, link):
    X, y = simulate_glm(family)
    fit = pr.fit_glm(X, y, family=family, link=link, parameter_uncertainty=False)
    reference = assert_matches_statsmodels(fit, X, y)
    assert_allclose(fit.null_deviance, reference.null_deviance, rtol=1e-7)
    assert_allclose(fit.predict(X), reference.fittedvalues, rtol=1e-6)
    assert_allclose(fit.predict_dist(X).log_score(y).sum(), fit.loglik, rtol=1e-9)


@pytest.mark.parametrize("family", ["poisson", "gamma", "binomial", "negative_binomial"])
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_fit_glm_started_from_subsample_matches_statsmodels(family, order):
    X, y = simulate_glm(family, 12_000, 26)
    rare = np.random.default_rng(1).choice(np.flatnonzero(y > 0), 3)
    rare[0] = y.argmin()
    X[:, -1] = np.isin(np.arange(len(y)), rare)
    rows = np.argsort(y) if order == "sorted" else slice(None)
    assert_matches_statsmodels(pr.fit_glm(X[rows], y[rows], family=family), X, y)


@pytest.mark.parametrize(("family", "link"), [("poisson", "log"), ("gamma", "inverse"), ("binomial", "probit")])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_fit_glm_with_weights_and_offset_matches_statsmodels(family, link, fit_intercept):
    X, y = simulate_glm(family)
    rng = np.random.default_rng(1)
    X[:, 0] = rng.uniform(1, 2, len(y))
    weights, offset = rng.uniform(0.5, 3, len(y)), rng.uniform(0, 0.1, len(y))
    options = {"sample_weight": weights, "weight_type": "frequency", "offset": offset, "fit_intercept": fit_intercept}
    fit = pr.fit_glm(X, y, family=family, link=link, **options)
    reference = assert_matches_statsmodels(fit, X, y, freq_weights=weights, offset=offset)
    if fit_intercept:
        assert_allclose(fit.null_deviance, reference.null_deviance, rtol=1e-7)


@pytest.mark.parametrize("family", ["normal", "gamma", "tweedie", "negative_binomial", "multinomial"])
def test_fit_glm_with_frequency_weights_equals_repeated_rows(family):
    X, y = simulate_glm(family, 200)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    repeated = pr.fit_glm(X.repeat(weights, axis=0), y.repeat(weights), family=family)
    X[weights == 0], y[weights == 0] = [np.nan, np.inf, 1e308], -np.inf
    weighted = pr.fit_glm(X, y, family=family, sample_weight=weights)
    assert_same_fit(weighted, repeated, rtol=1e-6)
    assert_allclose(weighted.information.std_errors(), repeated.information.std_errors(), rtol=1e-5)


def test_fit_glm_with_relative_weights_counts_effective_size():
    X, y = simulate_glm("poisson")
    unweighted_fit = pr.fit_glm(X, y, family="poisson")
    relative = pr.fit_glm(X, y, family="poisson", sample_weight=1e-7, weight_type="relative")
    assert relative.n_obs == pytest.approx(len(y))
    assert_allclose(relative.information.std_errors(), unweighted_fit.information.std_errors(), rtol=1e-6)


def test_fit_glm_with_trials_gives_binomial_distribution():
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(100, 2)), rng.integers(1, 20, 100)
    successes = rng.binomial(trials, 1 / (1 + np.exp(-X[:, 0])))
    fit = pr.fit_glm(X, successes / trials, family="binomial", trials=trials)
    assert_matches_statsmodels(fit, X, successes / trials, var_weights=trials)
    assert_allclose(fit.loglik, stats.binom.logpmf(successes, trials, fit.predict(X)).sum())
    assert_allclose(fit.predict_dist(X, trials=trials).mean(), trials * fit.predict(X))


def test_negative_binomial_dispersion_maximizes_joint_likelihood():
    X, y = simulate_glm("negative_binomial")
    fit = pr.fit_glm(X, y, family="negative_binomial")
    reference = sm.NegativeBinomial(y, sm.add_constant(X)).fit(method="newton", tol=1e-12, disp=0)
    assert_allclose(np.r_[stack_parameters(fit), fit.dispersion], reference.params, rtol=1e-6)


def test_fit_glm_multinomial_matches_statsmodels():
    X, y = simulate_glm("multinomial")
    fit = pr.fit_glm(X, np.array(["a", "b", "c"])[y.astype(int)], family="multinomial")
    # statsmodels takes the first class as the reference.
    reference = sm.MNLogit((y + 1) % 3, sm.add_constant(X)).fit(tol=1e-12, disp=0)
    assert fit.classes == ("a", "b", "c")
    assert_allclose(np.column_stack([fit.intercept, fit.coef]), reference.params.T, rtol=1e-7)
    assert_allclose(fit.information.std_errors(), reference.bse.T.ravel(), rtol=1e-6)
    assert_allclose(fit.predict(X), reference.predict()[:, [1, 2, 0]], rtol=1e-7)


@pytest.mark.parametrize(("family", "link"), [("binomial", "log"), ("poisson", "identity")])
def test_fit_glm_finds_optimum_on_boundary(family, link):
    rng = np.random.default_rng(3)
    x = np.linspace(0, 1, 60)
    y = rng.random(60) < x**0.5 if family == "binomial" else rng.poisson(8 * x**3)
    fit = pr.fit_glm(x, y, family=family, link=link)

    def loss(slope):
        if family == "binomial":
            return -stats.bernoulli.logpmf(y, np.exp(slope * (x - 1))).sum()
        return -stats.poisson.logpmf(y, slope * x).sum()

    boundary_optimum = optimize.minimize_scalar(loss, bounds=(0.01, 20), options={"xatol": 1e-10})
    assert fit.converged
    assert_allclose([fit.coef[0], fit.loglik], [boundary_optimum.x, -boundary_optimum.fun], rtol=1e-6)


@pytest.mark.parametrize("many", [None, "groups", "columns"])
@pytest.mark.parametrize(("family", "link"), [("binomial", "log"), ("binomial", "identity"), ("poisson", "identity")])
def test_predict_on_boundary_tolerates_rounding_error(family, link, many):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.uniform(size=(80, 2))
        rate = np.clip(1.6 * X[:, :1] - 0.3, 0, 1)
        y = rng.random((80, 2)) < rate if family == "binomial" else rng.poisson(5 * rate, (80, 2))
        X, y = 1e5 + X / 1000, y if many == "columns" else y[:, 0]
        groups = {"groups": np.arange(80) % 2} if many == "groups" else {}
        fit = pr.fit_glm(X, y, family=family, link=link, parameter_uncertainty=False, **groups)
        assert_allclose(fit.predict_dist(X, **groups).log_score(y).sum(), fit.loglik, rtol=1e-5)
    with pytest.raises(ValueError, match="link gives the mean"):
        fit.predict_dist(X + np.array([1 if family == "binomial" else -1, 0]), **groups)


def test_fit_glm_without_features_fits_mean():
    y = np.array([1.0, 2, 6])
    assert pr.fit_glm(None, y, family="poisson").predict() == pytest.approx([3])
    empty = pr.fit_glm(None, y, family="poisson", exposure=2, fit_intercept=False)
    assert empty.loglik == pytest.approx(stats.poisson.logpmf(y, 2).sum())


def test_warm_start_changes_only_iteration_count():
    X, y = simulate_glm("poisson")
    cold_fit = pr.fit_glm(X, y, family="poisson")
    extreme = pr.fit_glm(
        X * 0.001, simulate_response("poisson", 2 * X[:, 0], np.random.default_rng(0)), family="poisson"
    )
    assert pr.fit_glm(X, y, family="poisson", start=cold_fit).n_iter == 1 < cold_fit.n_iter
    assert_same_fit(pr.fit_glm(X, y, family="poisson", start=extreme), cold_fit)


def test_fit_glm_on_claim_frequency_matches_reference():
    table = read_table("insurance/freMTPL2freq.csv.gz")[::20]
    levels = [table[name].astype("category").array for name in ("Area", "VehBrand", "VehGas")]
    design = pr.Design([table[["DrivAge", "BonusMalus"]], *(pr.Factor(c.codes, c.categories) for c in levels)])
    y, exposure = table.ClaimNb.to_numpy(), table.Exposure.to_numpy()
    fit = pr.fit_glm(design, y, family="poisson", exposure=exposure)
    reference = assert_matches_statsmodels(fit, design.to_dense(), y, exposure=exposure)
    assert fit.loglik == pytest.approx(reference.llf, rel=1e-10)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
@pytest.mark.parametrize("seed", range(3))
def test_fit_glm_with_outliers_outside_subsample_converges(family, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (40_000, 6))
    X[rng.integers(len(X), size=3), :3] *= 40
    y = simulate_response(family, np.clip(X @ rng.normal(0, 0.2, 6), -4, 4), rng)
    fit = pr.fit_glm(X, y, family=family)
    mean = fit.predict(X)
    scores = (y - mean) / (mean if family == "gamma" else 1)
    design = np.column_stack([np.ones(len(X)), X])
    assert fit.converged
    assert_allclose(scores @ design / (np.abs(scores) @ np.abs(design)), 0, atol=1e-9)


def test_tweedie_dispersion_is_independent_of_subsample_start():
    X, y = simulate_glm("tweedie", 40_000, 3)
    fit = pr.fit_glm(X, y, family="tweedie", power=1.5)
    assert_same_fit(fit, pr.fit_glm(X, y, family="tweedie", power=1.5, start=fit))
