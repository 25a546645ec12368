"""GLM errors and statistics, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr
from probreg.distributions import Normal, Poisson, Tweedie
from probreg.inference import fit_statistics, likelihood_ratio_test, quantile_residuals

rng = np.random.default_rng(1)
FRAME = pd.DataFrame({"x": rng.normal(size=400), "area": rng.choice(list("abc"), 400), "z": rng.uniform(3, 4, 400)})
DENSE = sm.add_constant(pd.get_dummies(FRAME, drop_first=True)[["x", "area_b", "area_c", "z"]].to_numpy(float))
MEAN = np.exp(0.3 * FRAME["x"] + 0.2 * (FRAME["area"] == "b")).to_numpy()
OFFSET, GROUPS = rng.uniform(0, 0.3, 400), rng.integers(30, size=400)
COUNTS, AMOUNTS, FLAGS = rng.poisson(MEAN * rng.gamma(2, 1, 400)), rng.gamma(5, MEAN / 5), rng.random(400) < MEAN / 3
families, links = sm.families, sm.families.links
MODELS = {
    "normal log": ({"family": "normal", "link": "log"}, families.Gaussian(links.Log()), AMOUNTS),
    "logit": ({"family": "binomial"}, families.Binomial(), FLAGS * 1.0),
    "probit": ({"family": "binomial", "link": "probit"}, families.Binomial(links.Probit()), FLAGS * 1.0),
    "poisson": ({"family": "poisson"}, families.Poisson(), COUNTS),
    "gamma": ({"family": "gamma"}, families.Gamma(links.Log()), AMOUNTS),
    "inverse gaussian": ({"family": "inverse_gaussian"}, families.InverseGaussian(links.Log()), AMOUNTS),
    "tweedie": ({"family": "tweedie", "power": 1.5}, families.Tweedie(var_power=1.5), AMOUNTS * COUNTS),
    "negative binomial": (
        {"family": "negative_binomial", "dispersion": 0.5},
        families.NegativeBinomial(alpha=0.5),
        COUNTS,
    ),
}
models = pytest.mark.parametrize(("options", "family", "y"), MODELS.values(), ids=MODELS)


@models
def test_model_based_errors_and_deviances_equal_statsmodels(options, family, y):
    weights = np.arange(400) % 3 + 1
    reference = sm.GLM(y, DENSE, family, offset=OFFSET, freq_weights=weights).fit(tol=1e-12)
    null = sm.GLM(y, DENSE[:, :1], family, offset=OFFSET, freq_weights=weights).fit(tol=1e-12)
    model = pr.GLMRegressor(**options).fit(FRAME, y, weights, offset=OFFSET)
    assert_allclose(model.inference_.std_errors, reference.bse, rtol=2e-6)
    assert_allclose([model.deviance_, model.null_deviance_], [reference.deviance, null.deviance], rtol=1e-8)


@models
@pytest.mark.parametrize(
    ("options_under_test", "clusters", "reference_options"),
    [
        ({"cov_type": "HC0"}, None, {"cov_type": "HC0"}),
        ({}, GROUPS, {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}),
        ({"cov_type": "newey_west", "lags": 3}, None, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
    ],
    ids=["HC0", "cluster", "newey_west"],
)
def test_robust_errors_equal_statsmodels(options, family, y, options_under_test, clusters, reference_options):
    reference = sm.GLM(y, DENSE, family, offset=OFFSET).fit(method="newton", tol=1e-12, **reference_options)
    for X in FRAME, DENSE[:, 1:]:
        model = pr.GLMRegressor(**options, **options_under_test).fit(X, y, offset=OFFSET, clusters=clusters)
        assert_allclose(model.inference_.std_errors, reference.bse, rtol=2e-6)


def test_hc3_errors_use_weighted_leverage():
    reference = sm.GLM(COUNTS, DENSE, families.Poisson(), exposure=1 + OFFSET).fit(tol=1e-12)
    scores = reference.model.score_obs(reference.params) / (1 - reference.get_hat_matrix_diag())[:, None]
    model = pr.GLMRegressor("poisson", cov_type="HC3").fit(FRAME, COUNTS, exposure=1 + OFFSET)
    assert_allclose(model.inference_.std_errors, np.linalg.norm(scores @ reference.cov_params(), axis=0), rtol=2e-6)


@pytest.mark.parametrize("cov_type", ["model", "HC0"])
def test_errors_with_trials_equal_statsmodels(cov_type):
    trials = np.arange(400) % 7 + 1
    successes = np.random.default_rng(0).binomial(trials, MEAN / 4)
    reference = sm.GLM(np.c_[successes, trials - successes], DENSE, families.Binomial()).fit(tol=1e-12)
    scores = DENSE * (successes - trials * reference.fittedvalues)[:, None]
    expected = reference.bse if cov_type == "model" else np.linalg.norm(scores @ reference.cov_params(), axis=0)
    model = pr.GLMRegressor("binomial", trials="n", cov_type=cov_type, parameter_uncertainty=False).fit(
        FRAME.assign(n=trials), successes / trials
    )
    assert_allclose(model.inference_.std_errors, expected, rtol=2e-6)
    assert_allclose(model.score(FRAME.assign(n=trials), successes / trials), reference.llf / 400)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_errors_of_multinomial_equal_statsmodels(cov_type):
    labels = np.array(["low", "mid", "top"])[np.minimum(COUNTS, 2)]
    reference = sm.MNLogit((np.minimum(COUNTS, 2) + 1) % 3, DENSE).fit(disp=0, cov_type=cov_type)
    model = pr.GLMClassifier(cov_type="model" if cov_type == "nonrobust" else cov_type).fit(FRAME, labels)
    assert_allclose(model.std_errors_, reference.bse[1:].T, rtol=2e-6)
    assert_allclose(model.aic(), reference.aic)
    assert model.coef_table()["output"] == ["low"] * 5 + ["mid"] * 5


def test_wald_test_criteria_and_likelihood_ratio_equal_statsmodels():
    reference = sm.GLM(COUNTS, DENSE, families.Poisson()).fit(tol=1e-12)
    model = pr.GLMRegressor("poisson").fit(FRAME, COUNTS)
    expected, test = reference.wald_test(np.eye(5)[2:4], scalar=True), model.wald_test("area")
    assert_allclose([test.statistic, test.p_value, test.df], [expected.statistic, expected.pvalue, 2], rtol=1e-5)
    assert_allclose([model.aic(), model.bic()], [reference.aic, reference.bic_llf])
    ratio = likelihood_ratio_test(pr.fit_glm(None, COUNTS, family="poisson"), model)
    assert_allclose(ratio.p_value, stats.chi2.sf(reference.null_deviance - reference.deviance, 4), rtol=1e-6)
    overdispersion = likelihood_ratio_test(model, pr.GLMRegressor("negative_binomial").fit(FRAME, COUNTS))
    assert_allclose(overdispersion.p_value, stats.chi2.sf(overdispersion.statistic, 1) / 2)
    with pytest.raises(ValueError, match="smaller model first"):
        likelihood_ratio_test(model, model)
    with pytest.raises(ValueError, match="same rows"):
        likelihood_ratio_test(pr.fit_glm(None, COUNTS[1:], family="poisson"), model)


@pytest.mark.parametrize("cov_type", ["model", "HC0"])
@pytest.mark.parametrize(("level", "infinite"), [("c", [3]), ("a", [0, 2, 3])])
def test_error_of_separated_level_is_infinite(cov_type, level, infinite):
    is_retained = (FRAME["area"] != level).to_numpy()
    with pytest.warns(pr.SeparationWarning, match=r"area\[c\]"):
        model = pr.GLMRegressor("poisson", cov_type=cov_type).fit(FRAME, COUNTS * is_retained)
    rest = pr.GLMRegressor("poisson", cov_type=cov_type).fit(FRAME[is_retained], COUNTS[is_retained])
    assert np.flatnonzero(np.isinf(model.inference_.std_errors)).tolist() == infinite
    assert_allclose(model.std_errors_[[0, -1]], rest.std_errors_[[0, -1]], rtol=1e-5)
    assert np.isnan(model.coef_table()["p_value"][infinite]).all()
    assert "the data are separated" in model.summary()


def test_lasso_fit_has_nan_errors_and_counts_nonzero_coefficients():
    model = pr.GLMRegressor("poisson", alpha=0.1, l1_ratio=1).fit(FRAME, COUNTS)
    assert np.isnan(model.std_errors_).all()
    assert fit_statistics(model).n_parameters == 1 + np.count_nonzero(model.coef_) < 5
    assert "no standard error is valid" in model.summary()


def test_intervals_of_normal_glm_equal_normal_regression():
    for alpha in 0, 0.3:
        glm, normal = (
            estimator(alpha=alpha).fit(FRAME, AMOUNTS) for estimator in (pr.GLMRegressor, pr.NormalRegressor)
        )
        assert_allclose(glm.inference_.conf_int(), normal.inference_.conf_int(), rtol=1e-6)
        assert_allclose(glm.aic(), normal.aic())


@pytest.mark.parametrize("distribution", [Poisson(np.full(4000, 0.7)), Tweedie(np.full(4000, 1.0), 2.0, 1.4)], ids=repr)
def test_quantile_residuals_with_point_masses_are_normal(distribution):
    assert (
        stats.kstest(quantile_residuals(distribution, distribution.sample(1, rng=0).ravel(), rng=1), "norm").pvalue
        > 0.01
    )


def test_quantile_residuals_in_extreme_tails_are_accurate():
    assert_allclose(quantile_residuals(Normal(0.0, 1.0), [-60.0, 0.3, 60.0]), [-60, 0.3, 60])
    residual = quantile_residuals(Poisson(1.0), [100], rng=0)
    assert stats.norm.isf(stats.poisson.sf(99, 1)) < residual < stats.norm.isf(stats.poisson.sf(100, 1))


def test_errors_of_penalized_multinomial_refer_to_centered_intercepts():
    model = pr.GLMClassifier(alpha=0.05).fit(DENSE[:, 1:], np.minimum(COUNTS, 2))
    probabilities = model.predict_proba(DENSE[:, 1:])
    curvature = probabilities[:, :, None] * (np.eye(3) - probabilities[:, None])
    information = np.einsum("tkl,ti,tj->kilj", curvature, DENSE, DENSE).reshape(15, 15)
    penalty = np.diag(np.tile([0, 1, 1, 1, 1], 3) * 0.05 * 400)
    expected = np.sqrt(np.diag(np.linalg.pinv(information + penalty, 1e-12)))
    assert_allclose(model.inference_.std_errors, expected, rtol=1e-5)
    assert "Aliased" not in model.summary()
