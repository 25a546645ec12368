"""Confidence intervals for the predicted mean, against statsmodels and direct computations."""

import functools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.exceptions import NotFittedError
from statsmodels.tools.numdiff import approx_fprime

import probreg as pr
from probreg.inference import infer, predict_mean_interval

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(300, 2)), RNG.normal(size=(12, 2))
Y = X @ RNG.normal(size=(2, 3)) + RNG.standard_t(5, (300, 3))
DATA = pd.DataFrame({"x": X[:, 0], "area": RNG.choice(list("abc"), 300), "firm": np.arange(300) % 75, "y": Y[:, 0]})
DATA["years"], DATA["shift"] = RNG.uniform(0.5, 2, 300), RNG.uniform(0, 0.1, 300)
DATA["claims"], DATA["cost"] = RNG.poisson(4 + 0.5 * X[:, 0]), RNG.gamma(5, 1 + 0.1 * X[:, 0])
DATA["flag"] = 1.0 * (RNG.random(300) < 0.4)
FIT_NORMAL_GLM = functools.partial(pr.fit_glm, family="normal")


def compute_ols_bounds(y, features=X, new=NEW, **options):
    reference = sm.OLS(y, sm.add_constant(features)).fit(use_t=True, **options)
    return reference.get_prediction(sm.add_constant(new, has_constant="add")).conf_int(alpha=0.05).T


def test_mean_interval_at_center_of_four_rows_equals_closed_form():
    # The residual sum of squares is 194, with 2 degrees of freedom.
    lower, upper = predict_mean_interval(pr.fit_normal([[4], [4], [7], [7]], [2, 10, 4, 22]), [[5.5]])
    assert_allclose([lower[0], upper[0]], 9.5 + np.array([-1, 1]) * stats.t.ppf(0.975, 2) * np.sqrt(97 / 4))


@pytest.mark.parametrize(
    "model",
    [pr.NormalRegressor(), pr.GLMRegressor(), pr.JointNormal(), pr.DistributionalRegressor(columns={"scale": []})],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("shift", [0, 1e7])
def test_mean_interval_of_normal_models_equals_ols(model, shift):
    actual = model.fit(X + shift, Y[:, 0]).predict_mean_interval(NEW + shift)
    assert_allclose(actual, compute_ols_bounds(Y[:, 0]), atol=1e-6)


@pytest.mark.parametrize("cov_type", ["model", "HC3"])
@pytest.mark.parametrize("is_joint", [True, False])
def test_mean_interval_of_several_outputs_equals_ols(cov_type, is_joint):
    model = pr.StudentTRegressor(np.inf, joint=is_joint, cov_type=cov_type).fit(X, Y)
    expected = [compute_ols_bounds(y, cov_type="nonrobust" if cov_type == "model" else cov_type) for y in Y.T]
    assert_allclose(model.predict_mean_interval(NEW), np.stack(expected, axis=-1))


@pytest.mark.parametrize("formula", ["y ~ x + area", "y ~ x + C(firm)", "y ~ x + area - 1"])
@pytest.mark.parametrize("cov_type", ["model", "HC1"])
def test_mean_interval_with_levels_equals_statsmodels(formula, cov_type):
    model = pr.NormalRegressor(formula=formula, cov_type=cov_type).fit(DATA)
    reference = smf.ols(formula, DATA).fit(cov_type="nonrobust" if cov_type == "model" else cov_type, use_t=True)
    assert_allclose(model.predict_mean_interval(DATA, 0.8), reference.get_prediction(DATA).conf_int(alpha=0.2).T)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(
    ("family", "link", "output", "reference_family"),
    [
        ("poisson", "log", "claims", sm.families.Poisson()),
        ("poisson", "sqrt", "claims", sm.families.Poisson(sm.families.links.Sqrt())),
        ("poisson", "identity", "claims", sm.families.Poisson(sm.families.links.Identity())),
        ("binomial", "probit", "flag", sm.families.Binomial(sm.families.links.Probit())),
        ("gamma", "inverse", "cost", sm.families.Gamma()),
    ],
)
@pytest.mark.parametrize("is_clustered", [False, True])
def test_mean_interval_of_glm_equals_statsmodels(family, link, output, reference_family, is_clustered):
    formula = f"{output} ~ x + area"
    model = pr.GLMRegressor(family, link=link, formula=formula, offset="shift")
    model.fit(DATA, clusters="firm" if is_clustered else None)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA["firm"]}} if is_clustered else {}
    reference = smf.glm(formula, DATA, family=reference_family, offset=DATA["shift"]).fit(tol=1e-12)
    reference = reference.model.fit(reference.params, method="newton", **options) if is_clustered else reference
    linear = reference.get_prediction(DATA, offset=DATA["shift"], which="linear")
    quantile = stats.t.ppf(0.975, 74 if is_clustered else 296 if family == "gamma" else np.inf)
    expected = [reference_family.link.inverse(linear.predicted + sign * quantile * linear.se) for sign in (-1, 1)]
    assert_allclose(model.predict_mean_interval(DATA), np.sort(expected, axis=0), rtol=1e-6)


@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_mean_interval_with_exposure_equals_statsmodels(estimator):
    model = estimator("poisson", formula="claims ~ x + area", exposure="years").fit(DATA)
    reference = smf.glm("claims ~ x + area", DATA, family=sm.families.Poisson(), exposure=DATA["years"]).fit(tol=1e-12)
    expected = reference.get_prediction(DATA, exposure=DATA["years"]).conf_int().T
    assert_allclose(predict_mean_interval(model, DATA), expected, rtol=1e-6)


def test_mean_interval_under_extrapolation_stays_within_valid_means():
    identity = pr.fit_glm(X, DATA["claims"], family="poisson", link="identity")
    assert predict_mean_interval(identity, [[0, 1e3 * np.sign(identity.coef[1])]], 0.9999)[0][0] == 0
    inverse = pr.fit_glm(X, DATA["cost"], family="gamma", link="inverse")
    lower, upper = predict_mean_interval(inverse, [[0, 1e3 * np.sign(inverse.coef[1])]], 0.9999)
    assert 0 < lower[0] < upper[0] == np.inf


def test_mean_interval_of_binary_classifier_is_shaped_like_predict_proba():
    expected = sm.GLM(DATA["flag"], sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-12)
    lower, upper = expected.get_prediction(sm.add_constant(NEW)).conf_int().T
    actual = pr.GLMClassifier().fit(X, DATA["flag"]).predict_mean_interval(NEW)
    assert_allclose(actual, [np.c_[1 - upper, lower], np.c_[1 - lower, upper]], rtol=1e-6)


@pytest.mark.parametrize("model", [pr.GLMClassifier(), pr.DistributionalRegressor("multinomial")])
def test_mean_interval_of_multinomial_equals_delta_method(model):
    reference = sm.MNLogit(DATA["area"].map({"a": 1, "b": 2, "c": 0}), sm.add_constant(X)).fit(disp=0)

    def compute_log_odds(parameters):
        probabilities = reference.model.predict(parameters.reshape(2, 3).T, sm.add_constant(NEW))
        return special.logit(probabilities[:, [1, 2, 0]]).ravel()

    parameters = np.ravel(reference.params.T)
    gradient = approx_fprime(parameters, compute_log_odds, centered=True)
    margin = stats.norm.ppf(0.975) * np.sqrt(np.vecdot(gradient @ np.asarray(reference.cov_params()), gradient))
    expected = special.expit(compute_log_odds(parameters) + np.outer([-1, 1], margin)).reshape(2, 12, 3)
    assert_allclose(predict_mean_interval(model.fit(X, DATA["area"]), NEW), expected, rtol=1e-5)


@pytest.mark.parametrize("order", [["b", "a"], ["c", "a", "b"]])
def test_mean_interval_of_classifier_with_declared_order_follows_predict_proba(order):
    labels = DATA["area"].where(DATA["area"].isin(order), "a")
    declared = pr.GLMClassifier().fit(X, pd.Categorical(labels, order, ordered=True))
    expected = pr.GLMClassifier().fit(X, labels).predict_mean_interval(NEW)
    assert_allclose(declared.predict_mean_interval(NEW), expected, rtol=1e-6)


def test_mean_interval_of_bayesian_fit_equals_posterior_quantiles():
    model = pr.BayesianRegressor(prior_variance=0.3).fit(X[:12], Y[:12, :2])
    intercepts, slopes = model.sample_posterior(40_000, rng=0)
    means = intercepts[:, None] + NEW @ slopes.mT
    lower, upper = model.predict_mean_interval(NEW, 0.9)
    assert_allclose([(means < lower).mean(axis=0), (means > upper).mean(axis=0)], 0.05, atol=0.005)


def test_mean_interval_of_joint_fit_with_missing_input_uses_observed_inputs():
    fit = pr.fit_joint(X, Y[:, :2], df=np.inf, missing="marginalize")
    expected = [compute_ols_bounds(y, X[:, :1], NEW[:, :1]) for y in Y.T[:2]]
    assert_allclose(predict_mean_interval(fit, NEW * [1, np.nan]), np.stack(expected, axis=-1), rtol=1e-6)


@pytest.mark.parametrize("function", [pr.fit_student_t, pr.fit_joint])
def test_mean_interval_of_t_fit_has_nominal_coverage(function):
    rng, is_covered = np.random.default_rng(1), []
    for _ in range(200):
        values = stats.multivariate_t(np.zeros(9), df=5).rvs(90, random_state=rng)
        errors = values[:60, 0] if function is pr.fit_joint else rng.standard_t(5, 60)
        lower, upper = predict_mean_interval(function(values[:60, 1:], errors, df=5), values[60:, 1:], 0.9)
        is_covered.append((lower < 0) & (upper > 0))
    assert_allclose(np.mean(is_covered), 0.9, atol=0.025)


def test_mean_interval_with_estimated_scale_slopes_has_nominal_coverage():
    rng, is_covered = np.random.default_rng(2), []
    for _ in range(80):
        features = rng.normal(size=(200, 10))
        model = pr.DistributionalRegressor().fit(features[:150], rng.normal(0, np.exp(0.3 * features[:150, 0])))
        lower, upper = predict_mean_interval(model, features[150:])
        is_covered.append((lower < 0) & (upper > 0))
    assert_allclose(np.mean(is_covered), 0.95, atol=0.025)


@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one output", "three outputs"])
@pytest.mark.parametrize("function", [pr.fit_normal, FIT_NORMAL_GLM])
def test_mean_interval_of_batch_equals_each_groups_ols(function, y):
    groups, new_groups = DATA["area"].to_numpy(), np.array(list("cac") * 4)
    actual = np.reshape(predict_mean_interval(function(X, y, groups=groups), NEW, groups=new_groups), (2, 12, -1))
    for label in "ac":
        rows, new_rows = groups == label, new_groups == label
        expected = [compute_ols_bounds(column[rows], X[rows], NEW[new_rows]) for column in y.reshape(300, -1).T]
        assert_allclose(actual[:, new_rows], np.stack(expected, axis=-1), rtol=1e-6)


def test_mean_interval_of_batch_with_exposure_and_failed_group_is_nan_there():
    groups, claims = np.arange(300) % 2, np.where(np.arange(300) == 1, -1, DATA["claims"])
    years = DATA["years"].to_numpy()
    with pytest.warns(pr.FitWarning):
        fits = pr.fit_glm(X, np.c_[claims, DATA["claims"]], family="poisson", exposure=years, groups=groups)
    actual = np.array(predict_mean_interval(fits, X, groups=groups, exposure=years))
    assert np.isnan(actual[:, 1::2, 0]).all()
    single = pr.fit_glm(X[1::2], DATA["claims"].to_numpy()[1::2], family="poisson", exposure=years[1::2])
    assert_allclose(actual[:, 1::2, 1], predict_mean_interval(single, X[1::2], exposure=years[1::2]), rtol=1e-6)


def test_mean_interval_with_missing_outputs_uses_joint_information():
    y = np.where((np.arange(300) < 200)[:, None] & (np.arange(3) == 2), np.nan, Y)
    fit = pr.fit_normal(X, y, missing="marginalize")
    inference = infer(fit, X, y)
    actual = predict_mean_interval(fit, np.zeros((1, 2)), inference=inference)
    assert_allclose(np.concatenate(actual), inference.conf_int()[::3].T)


@pytest.mark.parametrize("level", ["A", "z"])
@pytest.mark.parametrize("model", [pr.NormalRegressor(), pr.StudentTRegressor(np.inf, joint=False)])
def test_mean_interval_at_unit_leverage_is_nan_in_that_level_only(model, level):
    data = DATA.assign(area=[level, *DATA["area"][1:]])
    model.set_params(formula="y + cost ~ x + area", cov_type="HC0").fit(data)
    actual = np.array(model.predict_mean_interval(data))
    assert np.isnan(actual[:, 0]).all()
    assert_allclose(actual[:, 1:], model.fit(data[1:]).predict_mean_interval(data[1:]))


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_mean_interval_of_separated_level_is_nan(estimator, level):
    is_other = DATA["area"] != level
    model = estimator("poisson", formula="claims ~ x + area")
    with pytest.warns(pr.SeparationWarning):
        actual = np.array(predict_mean_interval(model.fit(DATA.assign(claims=DATA["claims"] * is_other)), DATA))
    assert np.isnan(actual[:, ~is_other]).all()
    assert_allclose(actual[:, is_other], predict_mean_interval(model.fit(DATA[is_other]), DATA[is_other]), rtol=1e-5)


def test_mean_interval_outside_span_of_aliased_columns_is_nan():
    with pytest.warns(pr.RankWarning):
        fit = pr.fit_normal(np.c_[X, X.sum(axis=1) + 1, np.zeros(300)], Y[:, 0])
    new = np.c_[NEW, NEW.sum(axis=1) + 1 + np.eye(12)[0], np.eye(12)[1]]
    actual = np.array(predict_mean_interval(fit, new))
    assert np.isnan(actual[:, :2]).all()
    assert_allclose(actual[:, 2:], compute_ols_bounds(Y[:, 0])[:, 2:])


def test_mean_interval_without_features_equals_t_interval():
    expected = stats.ttest_1samp(Y[:, 0], 0).confidence_interval()
    for function in pr.fit_normal, FIT_NORMAL_GLM:
        assert_allclose(np.ravel(predict_mean_interval(function(None, Y[:, 0]))), expected)


@pytest.mark.parametrize("model", [pr.NormalRegressor(cov_type="HC1"), pr.GLMClassifier(), pr.BayesianRegressor()])
def test_mean_interval_of_dask_rows_equals_in_memory(model):
    lower, upper = model.fit(X, DATA["flag"]).predict_mean_interval(da.from_array(NEW, (5, 2)))
    assert_array_equal(np.round([lower.compute(), upper.compute()], 12), np.round(model.predict_mean_interval(NEW), 12))


def test_mean_interval_with_bad_input_raises():
    fit = pr.fit_normal(X, Y[:, 0])
    for call, message in [
        (lambda: predict_mean_interval(fit, NEW, 95), "coverage"),
        (lambda: predict_mean_interval(fit, NEW, exposure=1), "takes no exposure"),
        (lambda: predict_mean_interval(fit, NEW * [1, np.nan]), "NaN in row 0"),
        (lambda: predict_mean_interval(fit, NEW, inference=infer(pr.fit_normal(X, Y[:, 1]))), "other estimates"),
        (lambda: predict_mean_interval(FIT_NORMAL_GLM(X, Y[:, 0], alpha=0.1, l1_ratio=1), NEW), "lasso"),
        (lambda: predict_mean_interval(pr.TreeRegressor().fit(X, Y[:, 0]), NEW), "TreeFit has no confidence"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError):
        pr.NormalRegressor().predict_mean_interval(NEW)
