"""Normal and t errors, against statsmodels, NIST and a published fit."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.multivariate.manova import MANOVA
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import probreg as pr
from probreg.inference import fit_statistics, infer, likelihood_ratio_test
from probreg.inference.robust_errors import sandwich, whitened_design
from tests.real_data import get_data_path, read_table

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3)) + np.array([0, 5, -2])
Y = X @ rng.normal(size=(3, 4)) / 5 + rng.standard_t(4, (300, 4)) * (1 + X[:, :1] ** 2 / 3)
y = Y[:, 0]
GROUPS = rng.integers(25, size=300)
WEIGHTS = rng.integers(4, size=300).astype(float)
COVARIANCE_OPTIONS = {
    "model": ({}, {}),
    **{cov_type: ({"cov_type": cov_type}, {"cov_type": cov_type}) for cov_type in ("HC0", "HC1", "HC2", "HC3")},
    "cluster": ({"clusters": GROUPS}, {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}),
    "newey_west": ({"cov_type": "newey_west"}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}),
    "long lags": ({"cov_type": "newey_west", "lags": 90}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 90}}),
}
parametrize_covariances = pytest.mark.parametrize(
    ("options_under_test", "reference_options"), COVARIANCE_OPTIONS.values(), ids=COVARIANCE_OPTIONS
)


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(whitened_design, "_CHUNK_ELEMENTS", 1)


@parametrize_covariances
@pytest.mark.parametrize("intercept", [True, False])
def test_coef_table_normal_fit_equals_statsmodels(options_under_test, reference_options, intercept):
    reference = sm.OLS(y, sm.add_constant(X) if intercept else X).fit(use_t=True, **reference_options)
    inference = infer(pr.fit_normal(X, y, fit_intercept=intercept), X, y, **options_under_test)
    table = inference.coef_table(0.9)
    assert_allclose(inference.covariance(), reference.cov_params(), rtol=1e-8)
    assert_allclose(table["p_value"], reference.pvalues, rtol=1e-7)
    assert_allclose(np.c_[table["lower"], table["upper"]], reference.conf_int(0.1), rtol=1e-7)
    expected = reference.f_test((np.eye(3 + intercept)[-2:], [0.1, 0]))
    test = inference.wald_test(["x1", "x2"], [0.1, 0])
    assert_allclose([test.statistic, test.p_value], [expected.fvalue, expected.pvalue], rtol=1e-7)


@parametrize_covariances
@pytest.mark.parametrize("joint_limit", [500, 0])
def test_errors_of_several_outputs_equal_univariate_errors(
    options_under_test, reference_options, joint_limit, monkeypatch
):
    monkeypatch.setattr(sandwich, "MAX_JOINT_PARAMETERS", joint_limit)
    expected = [sm.OLS(column, sm.add_constant(X)).fit(**reference_options).bse for column in Y.T]
    assert_allclose(infer(pr.fit_normal(X, Y), X, Y, **options_under_test).std_errors, np.ravel(expected), rtol=1e-8)


def test_wald_test_across_outputs_equals_hotelling_test():
    expected = MANOVA(Y, sm.add_constant(X)).mv_test().results["x0"]["stat"].loc["Wilks' lambda"]
    test = pr.NormalRegressor().fit(X, Y).wald_test("intercept")
    assert_allclose([test.df, test.df_denominator, test.statistic, test.p_value], expected.to_numpy(float)[1:])


def test_wald_test_robust_output_contrast_equals_test_of_difference():
    test = pr.NormalRegressor(cov_type="HC1").fit(X, Y).wald_test({("y0", "x1"): 1, ("y2", "x1"): -1})
    assert_allclose(test.statistic, sm.OLS(y - Y[:, 2], sm.add_constant(X)).fit(cov_type="HC1").tvalues[2] ** 2)


@pytest.mark.parametrize("function", [pr.fit_normal, pr.fit_student_t])
@pytest.mark.parametrize("cov_type", ["model", "HC1", "HC3", "cluster"])
def test_errors_with_frequency_weights_equal_repeated_rows(function, cov_type):
    rows, invalid_values = np.repeat(np.arange(300), WEIGHTS.astype(int)), np.where(WEIGHTS[:, None] > 0, X, np.nan)
    groups = (np.where(WEIGHTS > 0, GROUPS, np.nan), GROUPS[rows]) if cov_type == "cluster" else (None, None)
    weighted, repeated = function(invalid_values, y, sample_weight=WEIGHTS), function(X[rows], y[rows])
    assert_allclose(
        infer(weighted, invalid_values, y, cov_type=cov_type, clusters=groups[0], sample_weight=WEIGHTS).std_errors,
        infer(repeated, X[rows], y[rows], cov_type=cov_type, clusters=groups[1]).std_errors,
        rtol=1e-6,
    )
    assert_allclose(fit_statistics(weighted).bic, fit_statistics(repeated).bic)


@pytest.mark.parametrize("cov_type", ["HC0", "HC3", "newey_west"])
def test_errors_with_relative_weights_ignore_weight_scale(cov_type):
    weights = 0.99 ** np.arange(300) * 1e-6
    model = pr.NormalRegressor(cov_type=COVARIANCE_OPTIONS[cov_type][0]["cov_type"], weight_type="relative").fit(
        X, y, weights
    )
    assert_allclose(
        model.std_errors_, sm.WLS(y, sm.add_constant(X), weights).fit(**COVARIANCE_OPTIONS[cov_type][1]).bse[1:]
    )
    effective = pr.NormalRegressor(weight_type="frequency").fit(X, y, weights * weights.sum() / (weights @ weights))
    assert_allclose(infer(model.result_).std_errors, effective.inference_.std_errors)
    assert_allclose(model.aic(), effective.aic())


@pytest.mark.parametrize("total", [1, 3])
def test_summary_with_probabilities_as_frequency_weights_names_weight_type(total):
    model = pr.NormalRegressor(weight_type="frequency").fit(X, y, np.full(300, total / 300))
    with pytest.raises(ValueError, match='weight_type="relative"'):
        model.summary()


def test_robust_errors_of_t_fit_equal_numerical_sandwich():
    fit = pr.fit_student_t(X, y, df=4)

    def log_density(coef):
        return stats.t.logpdf(y, 4, coef[0] + X @ coef[1:], np.sqrt(fit.scatter[0, 0]))

    optimum = np.r_[fit.intercept, fit.coef]
    influence = approx_fprime(optimum, log_density, centered=True) @ np.linalg.inv(
        approx_hess(optimum, lambda coef: log_density(coef).sum())
    )
    assert_allclose(infer(fit, X, y, cov_type="HC0").std_errors, np.linalg.norm(influence, axis=0), rtol=1e-4)


def test_robust_errors_on_multivariate_t_data_match_model_based_errors():
    features = np.random.default_rng(1).normal(size=(40_000, 1))
    outputs = stats.multivariate_t([0, 0, 0], np.eye(3) + 1, df=3).rvs(40_000, random_state=0)
    fit = pr.fit_student_t(features, outputs, df=3)
    assert_allclose(infer(fit, features, outputs, cov_type="HC0").std_errors, infer(fit).std_errors, rtol=0.02)


@pytest.mark.parametrize("cov_type", ["model", "HC1"])
def test_errors_with_extreme_units_and_offsets_keep_precision(cov_type):
    units = np.array([1e-9, 1.0, 1e12])
    transformed = pr.NormalRegressor(cov_type=cov_type).fit(X * units + [0, 1.7e9, 0], y * 1e-30)
    untransformed = pr.NormalRegressor(cov_type=cov_type).fit(X, y)
    assert_allclose(transformed.std_errors_ * units * 1e30, untransformed.std_errors_, rtol=1e-6)
    assert_allclose(
        transformed.wald_test(["x0", "x2"]).p_value, untransformed.wald_test(["x0", "x2"]).p_value, rtol=1e-5
    )


@pytest.mark.parametrize("cov_type", ["model", "HC1"])
def test_error_of_aliased_column_is_nan(cov_type):
    with pytest.warns(pr.RankWarning):
        model = pr.NormalRegressor(cov_type=cov_type).fit(np.c_[X[:, :2], X[:, 0] - X[:, 1], X[:, 2]], y)
    assert_allclose(
        model.std_errors_, np.insert(pr.NormalRegressor(cov_type=cov_type).fit(X, y).std_errors_, 2, np.nan)
    )
    assert "Aliased with earlier columns, and set to 0: x2" in model.summary()
    with pytest.raises(ValueError, match=r"'x2' cannot be tested.*Aliased"):
        model.wald_test("x2")


def test_ridge_fit_has_posterior_errors_and_effective_parameter_count():
    model = pr.NormalRegressor(alpha=0.5).fit(X, y)
    gram = 300 * np.cov(X.T, bias=True)
    inverse = np.linalg.inv(gram + 150 * np.eye(3))
    effective_count = 1 + np.trace(inverse @ gram)
    assert_allclose(fit_statistics(model).n_parameters, effective_count + 1)
    assert_allclose(
        model.std_errors_**2, np.diag(inverse) * np.sum((y - model.predict(X)) ** 2) / (300 - effective_count)
    )
    assert "p_value" not in model.coef_table()
    with pytest.raises(ValueError, match="penalized"):
        model.wald_test("x0")


def test_criteria_and_likelihood_ratio_equal_statsmodels():
    small, large = (sm.OLS(y, sm.add_constant(X[:, :k])).fit() for k in (1, 3))
    model = pr.NormalRegressor().fit(X, y)
    assert_allclose([model.aic(), model.bic()], [large.aic + 2, large.bic + np.log(300)])
    test = likelihood_ratio_test(pr.fit_normal(X[:, :1], y), model)
    assert_allclose([test.statistic, test.p_value, test.df], large.compare_lr_test(small))


def test_likelihood_ratio_normal_against_t_halves_p_value():
    fit = pr.fit_student_t(X, y)
    test = likelihood_ratio_test(pr.fit_normal(X, y), fit)
    loglik = stats.t.logpdf(y, fit.df, fit.predict(X), np.sqrt(fit.scatter[0, 0])).sum()
    assert_allclose(test.statistic, 2 * (loglik - sm.OLS(y, sm.add_constant(X)).fit().llf))
    assert_allclose(test.p_value, stats.chi2.sf(test.statistic, 1) / 2)
    uniform_y = np.random.default_rng(1).uniform(size=300)
    assert likelihood_ratio_test(pr.fit_normal(X, uniform_y), pr.fit_student_t(X, uniform_y)).p_value == 1


@pytest.mark.parametrize(
    ("name", "digits"),
    [("Norris", 11), ("Pontius", 10), ("NoInt1", 12), ("NoInt2", 12), ("Filip", 6), ("Longley", 10)]
    + [(f"Wampler{number}", 10) for number in (3, 4, 5)],
)
def test_errors_on_nist_data_match_certified_values(name, digits):
    data, certified = read_table(f"nist_strd/{name}.csv"), read_table("nist_strd/certified_parameters.csv")
    dataset_summary = read_table("nist_strd/certified_summary.csv").set_index("dataset").loc[name]
    features = data.drop(columns="y").to_numpy(float)
    features = features if name == "Longley" else features ** np.arange(1, int(dataset_summary["degree"]) + 1)
    errors = infer(pr.fit_normal(features, data["y"], fit_intercept=bool(dataset_summary["intercept"]))).std_errors
    assert_allclose(errors, certified[certified["dataset"] == name]["std_error"], rtol=10.0**-digits)


def test_errors_on_martin_marietta_data_match_published_values():
    published = json.loads(get_data_path("student_t/published.json").read_text())["martin_marietta"]
    model = pr.StudentTRegressor("mle", formula="`m.marietta` ~ CRSP").fit(read_table("student_t/martin_marietta.csv"))
    assert_allclose(pd.DataFrame(model.coef_table())["std_error"], published["coef_se_expected_information"], rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HC9"}, "cov_type must be one of"),
        ({"cov_type": "cluster"}, "Pass clusters="),
        ({"cov_type": "HC3", "clusters": GROUPS}, "cannot be combined"),
        ({"lags": 3}, "Newey-West errors only"),
        ({"cov_type": "newey_west", "lags": 300}, "less than the 300 rows"),
        ({"clusters": np.zeros(300)}, "two clusters or more"),
        ({"clusters": GROUPS[1:]}, "clusters has 299 rows"),
        ({"clusters": ["a", None] * 150}, "missing in row 1"),
        ({"cov_type": "HC0", "sample_weight": WEIGHTS}, "the fit had 300"),
    ],
)
def test_infer_invalid_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        infer(pr.fit_normal(X, y), X, y, **options)


@pytest.mark.parametrize("cov_type", ["model", "HC1"])
def test_errors_of_separate_fits_equal_individual_fits(cov_type):
    incomplete_y = np.where(np.arange(1200).reshape(300, 4) % 7 == 0, np.nan, Y)
    model = pr.StudentTRegressor(joint=False, missing="marginalize", cov_type=cov_type).fit(X, incomplete_y)
    individual_fits = [
        pr.StudentTRegressor(cov_type=cov_type).fit(X[column == column], column[column == column])
        for column in incomplete_y.T
    ]
    assert_allclose(model.std_errors_, [single.std_errors_ for single in individual_fits], rtol=1e-6)
    assert_allclose(model.aic(), sum(single.aic() for single in individual_fits))
    assert_allclose(model.wald_test(("y2", "x1")).statistic, individual_fits[2].wald_test("x1").statistic, rtol=1e-5)
    with pytest.raises(ValueError, match="between these outputs"):
        model.wald_test("x1")


def test_summary_with_failed_column_reports_other_columns():
    with pytest.warns(pr.FitWarning, match="1 of 2 fits failed"):
        model = pr.StudentTRegressor(joint=False).fit(X, np.c_[np.ones(300), y])
    assert_allclose(model.std_errors_, [[np.nan] * 3, pr.StudentTRegressor().fit(X, y).std_errors_], rtol=1e-6)
    assert "For y0: The fit failed" in model.summary()
