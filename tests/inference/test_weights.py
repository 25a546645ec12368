"""Standard errors and criteria under each weight type and with exposure, against statsmodels."""

import functools

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import probreg as pr
from probreg.inference import infer, likelihood_ratio_test, predict_mean_interval

RNG = np.random.default_rng(0)
X, WEIGHTS, CLUSTERS = RNG.normal(size=(200, 2)), RNG.uniform(2, 30, 200), np.arange(200) % 25
DESIGN, MEAN = sm.add_constant(X), np.exp(0.3 * X[:, 0])
Y = X[:, 0] + RNG.standard_t(5, 200) / np.sqrt(WEIGHTS)
AMOUNTS, RATES = RNG.gamma(WEIGHTS, MEAN / WEIGHTS), RNG.poisson(WEIGHTS * MEAN) / WEIGHTS
COV_TYPES = {
    "model": ({}, {}),
    **{name: ({"cov_type": name}, {"cov_type": name}) for name in ("HC0", "HC1", "HC2", "HC3")},
    "cluster": ({"clusters": CLUSTERS}, {"cov_type": "cluster", "cov_kwds": {"groups": CLUSTERS}}),
    "newey_west": ({"cov_type": "newey_west", "lags": 3}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
}
LOG = sm.families.links.Log()
FAMILIES = {
    "gamma": ({"family": "gamma"}, sm.families.Gamma(LOG), AMOUNTS),
    "inverse_gaussian": ({"family": "inverse_gaussian"}, sm.families.InverseGaussian(LOG), AMOUNTS),
    "tweedie": ({"family": "tweedie", "power": 1.5}, sm.families.Tweedie(var_power=1.5), RATES),
    "normal": ({"family": "normal", "link": "log"}, sm.families.Gaussian(LOG), AMOUNTS),
    "poisson": ({"family": "poisson"}, sm.families.Poisson(), RATES),
}
pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.SpecificationWarning")


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize("estimator", [pr.NormalRegressor, pr.GLMRegressor])
def test_errors_with_precision_weights_equal_wls(estimator, cov_type):
    options, reference_options = COV_TYPES[cov_type]
    reference = sm.WLS(Y, DESIGN, WEIGHTS).fit(use_t=True, **reference_options)
    fit = estimator(weight_type="precision").fit(X, Y, WEIGHTS).result_
    inference = infer(fit, X, Y, sample_weight=WEIGHTS, **options)
    assert_allclose(inference.conf_int(), reference.conf_int(), rtol=1e-7)
    prediction = reference.get_prediction(DESIGN[:5], weights=1)
    quantile = stats.t.ppf(0.975, 24 if cov_type == "cluster" else 197)
    expected = prediction.predicted_mean + np.outer([-quantile, quantile], prediction.se_mean)
    assert_allclose(predict_mean_interval(fit, X[:5], inference=inference), expected, rtol=1e-7)


@pytest.mark.parametrize("cov_type", list(COV_TYPES)[1:])
@pytest.mark.parametrize("weight_type", ["auto", "relative"])
def test_robust_errors_with_relative_weights_count_rows(weight_type, cov_type):
    options, reference_options = COV_TYPES[cov_type]
    fit = pr.fit_normal(X, Y, sample_weight=WEIGHTS**3, weight_type=weight_type)
    expected = sm.WLS(Y, DESIGN, WEIGHTS**3).fit(use_t=True, **reference_options).conf_int()
    assert_allclose(infer(fit, X, Y, sample_weight=WEIGHTS**3, **options).conf_int(), expected)


def test_errors_with_effective_size_below_rank_advise_options_that_work():
    weights = np.where(np.arange(200) < 2, 1e4, 1.5)
    with pytest.raises(ValueError, match=r'cov_type="robust".*weight_type="precision"') as error:
        pr.NormalRegressor().fit(X, Y, weights).summary()
    assert 'weight_type="relative"' not in str(error.value)
    for options in {"cov_type": "robust"}, {"weight_type": "precision"}:
        assert "x1" in pr.NormalRegressor(**options).fit(X, Y, weights).summary()


@pytest.mark.parametrize("estimator", [pr.NormalRegressor, pr.GLMRegressor])
def test_criteria_with_precision_weights_equal_wls(estimator):
    small, large = (estimator(weight_type="precision").fit(X[:, :count], Y, WEIGHTS) for count in (1, 2))
    small_reference, reference = (sm.WLS(Y, DESIGN[:, :count], WEIGHTS).fit() for count in (2, 3))
    assert_allclose([large.aic(), large.bic()], [reference.aic + 2, reference.bic + np.log(200)])
    assert_allclose(likelihood_ratio_test(small, large).p_value, reference.compare_lr_test(small_reference)[1])
    assert "precision" in large.summary()


@pytest.mark.parametrize("cov_type", ["model", "HC0", "cluster", "newey_west"])
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("is_exposure", [False, True])
def test_glm_errors_with_precision_weights_or_exposure_equal_var_weights(name, cov_type, is_exposure):
    (family_options, family, y), (options, reference_options) = FAMILIES[name], COV_TYPES[cov_type]
    reference = sm.GLM(y, DESIGN, family, var_weights=WEIGHTS)
    start = reference.fit(tol=1e-13)
    expected = reference.fit(start.params, method="newton", **reference_options) if options else start
    data = {"y": y * WEIGHTS, "exposure": WEIGHTS} if is_exposure else {"y": y, "sample_weight": WEIGHTS}
    fit = pr.fit_glm(X, **data, **family_options, weight_type="auto" if is_exposure else "precision")
    assert_allclose(infer(fit, X, **data, **options).std_errors, expected.bse, rtol=1e-5)


@pytest.mark.parametrize("cov_type", ["model", "HC1", "HC3"])
def test_errors_of_poisson_rate_with_fractional_weights_equal_errors_of_counts(cov_type):
    rates = pr.GLMRegressor("poisson", cov_type=cov_type).fit(X, RATES, WEIGHTS)
    counts = pr.GLMRegressor("poisson", cov_type=cov_type).fit(X, np.rint(RATES * WEIGHTS), exposure=WEIGHTS)
    assert_allclose(rates.std_errors_, counts.std_errors_, rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["model", "HC1"])
def test_errors_ignore_rows_without_exposure(cov_type):
    exposure = WEIGHTS * (np.arange(200) >= 20)
    model = pr.GLMRegressor("tweedie", power=1.5, cov_type=cov_type)
    expected = model.fit(X[20:], (RATES * exposure)[20:], exposure=exposure[20:]).std_errors_
    assert_allclose(model.fit(X, RATES * exposure, exposure=exposure).std_errors_, expected, rtol=1e-6)


def test_robust_t_errors_with_precision_weights_equal_numerical_sandwich():
    fit = pr.fit_student_t(X, Y, df=5, sample_weight=WEIGHTS, weight_type="precision")

    def compute_log_density(coef):
        return stats.t.logpdf(Y, 5, DESIGN @ coef, np.sqrt(fit.scatter[0, 0] / WEIGHTS))

    optimum = np.r_[fit.intercept, fit.coef]
    hessian = approx_hess(optimum, lambda coef: compute_log_density(coef).sum())
    influence = approx_fprime(optimum, compute_log_density, centered=True) @ np.linalg.inv(hessian)
    actual = infer(fit, X, Y, sample_weight=WEIGHTS, cov_type="HC0").std_errors
    assert_allclose(actual, np.linalg.norm(influence, axis=0), rtol=1e-4)
    assert_allclose(infer(fit).std_errors, actual, rtol=0.2)


@pytest.mark.parametrize("df", [5, np.inf])
@pytest.mark.parametrize("cov_type", ["model", "HC0"])
def test_errors_with_precision_weights_and_missing_outputs_equal_complete_case_errors(df, cov_type):
    # Under a diagonal scatter a normal output's errors are those of its own rows, and a t output's nearly so.
    y = np.c_[Y, np.where(np.arange(200) == 0, np.nan, RNG.standard_t(5, 200) / np.sqrt(WEIGHTS))]
    model = pr.StudentTRegressor(df, structure="diagonal", missing="marginalize", weight_type="precision")
    actual = model.set_params(cov_type=cov_type).fit(X, y, WEIGHTS).std_errors_
    assert_allclose(actual[1], model.fit(X[1:], y[1:], WEIGHTS[1:]).std_errors_[1], rtol=0.02)


@pytest.mark.parametrize(
    "estimator",
    [pr.JointNormal, pr.BayesianRegressor, functools.partial(pr.DistributionalRegressor, columns={"scale": []})],
)
def test_mean_interval_with_precision_weights_is_near_wls(estimator):
    model = estimator(weight_type="precision").fit(X, Y, WEIGHTS)
    expected = sm.WLS(Y, DESIGN, WEIGHTS).fit().get_prediction(DESIGN[:5], weights=1).conf_int().T
    assert_allclose(np.diff(predict_mean_interval(model, X[:5]), axis=0), np.diff(expected, axis=0), rtol=0.02)
