"""Robust errors where one row or one cluster determines a coefficient."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import probreg as pr
from probreg._data.design import Design, Factor
from probreg.inference import infer

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=240), "company": np.arange(240) // 8, "period": np.arange(240) % 8})
DATA["area"] = ["z", *RNG.choice(list("abc"), 239)]
DATA["treated"] = 1.0 * ((DATA["company"] == 3) & (DATA["period"] > 3))
DATA["y"], DATA["other"] = RNG.poisson(np.exp(2 + 0.2 * DATA["x"])) + 1.0, RNG.normal(size=240)
DATA["label"] = np.array(list("pqr"))[np.arange(240) % 3]
ESTIMATORS = {
    "normal": lambda **options: pr.NormalRegressor(**options),
    "t": lambda **options: pr.StudentTRegressor(5, **options),
    "poisson": lambda **options: pr.GLMRegressor("poisson", **options),
    "gamma": lambda **options: pr.GLMRegressor("gamma", **options),
}
ROW_TYPES = ["HC0", "HC1", "HC2", "HC3", "newey_west"]


def list_masked_terms(model):
    inference = model.inference_
    return [term for term, error in zip(inference.terms, inference.std_errors, strict=True) if np.isnan(error)]


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("cov_type", [*ROW_TYPES, "cluster"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_robust_errors_of_one_row_level_are_nan(name, cov_type, is_weighted):
    model = ESTIMATORS[name](formula="y ~ x + area", cov_type=cov_type)
    weights = np.linspace(0.5, 2, 240) if is_weighted else None
    model.fit(DATA, sample_weight=weights, clusters="company" if cov_type == "cluster" else None)
    assert list_masked_terms(model) == ["area[z]"]
    assert np.isnan(model.coef_table()["p_value"][-1])
    assert "leverage 1" in model.summary()
    with pytest.raises(ValueError, match=r"'area\[z\]' cannot be tested.*leverage 1"):
        model.wald_test("area")


@pytest.mark.parametrize("cov_type", ["HC0", "HC2", "HC3"])
def test_robust_errors_of_other_terms_ignore_unit_leverage_row(cov_type):
    model = pr.NormalRegressor(formula="y ~ x + area", cov_type=cov_type).fit(DATA)
    expected = smf.ols("y ~ x + area", DATA[1:]).fit(cov_type=cov_type).bse
    assert_allclose(model.std_errors_[:-1], expected[["x", "area[T.b]", "area[T.c]"]])


def test_robust_errors_with_one_row_base_level_are_finite_for_slope():
    model = pr.NormalRegressor(formula="y ~ x + area", cov_type="HC1").fit(DATA.replace({"area": {"z": "A"}}))
    assert list_masked_terms(model) == ["intercept", "area[a]", "area[b]", "area[c]"]


def test_robust_errors_of_one_row_with_integer_weight_are_nan():
    model = pr.NormalRegressor(formula="y ~ x + area", cov_type="HC3").fit(DATA, sample_weight=np.full(240, 3))
    assert list_masked_terms(model) == ["area[z]"]


def test_robust_errors_of_frequency_table_with_rare_events_are_finite():
    X, y, counts = np.c_[[0, 0, 1, 1]], [0, 1, 0, 1], np.array([99_990, 10, 9980, 20])
    model = pr.GLMClassifier(cov_type="HC2").fit(X, y, counts)
    assert_allclose(model.std_errors_, np.sqrt(np.sum(1 / counts)), rtol=1e-3)


@pytest.mark.parametrize(("cov_type", "expected"), [("HC1", ["x0"]), ("HC3", [])])
def test_robust_errors_near_unit_leverage_are_nan_unless_hc3(cov_type, expected):
    X = np.r_[500, DATA["x"][1:]][:, None]
    assert list_masked_terms(pr.NormalRegressor(cov_type=cov_type).fit(X, DATA["other"])) == expected


@pytest.mark.parametrize("name", ESTIMATORS)
def test_clustered_errors_of_one_treated_cluster_are_nan(name):
    model = ESTIMATORS[name](formula="y ~ x + treated + C(period)").fit(DATA, clusters="company")
    assert list_masked_terms(model) == ["treated"]
    assert "a single cluster has leverage 1" in " ".join(model.summary().split())


def test_clustered_errors_of_two_treated_clusters_are_finite():
    data = DATA.assign(treated=1.0 * (DATA["company"] < 2), block=DATA["company"] // 6)
    model = pr.NormalRegressor(formula="y ~ treated + x + C(period)").fit(data, clusters="company")
    assert list_masked_terms(model) == []
    # With fewer clusters than coefficients the meat is singular, although no leverage is 1.
    assert list_masked_terms(pr.NormalRegressor(formula="y ~ x + C(period)").fit(data, clusters="block")) == []


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("cluster_count", [2, 5])
def test_clustered_errors_of_cluster_means_are_all_nan(name, cluster_count):
    model = ESTIMATORS[name](formula="y ~ C(company)").fit(
        DATA.assign(company=DATA["company"] % cluster_count), clusters="company"
    )
    assert np.isnan(model.inference_.std_errors).all()


@pytest.mark.parametrize("clusters", [None, "company"])
def test_robust_errors_under_ridge_with_every_level_are_finite(clusters):
    model = pr.GLMRegressor(formula="y ~ x + label", alpha=0.01, cov_type="robust").fit(DATA, clusters=clusters)
    assert list_masked_terms(model) == []


def test_robust_errors_of_saturated_fit_are_all_nan():
    model = pr.GLMRegressor("binomial", cov_type="HC0").fit([[0], [1]], [0.3, 0.6], [50, 70])
    assert np.isnan(model.inference_.std_errors).all()


def test_clustered_errors_with_cluster_effects_are_finite_for_slope():
    model = pr.NormalRegressor(formula="y ~ x + C(company)").fit(DATA, clusters="company")
    expected = (
        smf.ols("y ~ x + C(company)", DATA).fit(cov_type="cluster", cov_kwds={"groups": DATA["company"]}).bse["x"]
    )
    assert_allclose(model.std_errors_, [expected] + [np.nan] * 29)


@pytest.mark.parametrize(
    "model",
    [
        pr.GLMClassifier(formula="label ~ x + I(company == 3)"),
        pr.NormalRegressor(formula="y + other ~ x + I(company == 3)"),
        pr.StudentTRegressor(5, formula="y + other ~ x + I(company == 3)", joint=False),
    ],
)
def test_clustered_errors_of_several_outputs_are_nan_for_each(model):
    assert_array_equal(np.isnan(model.fit(DATA, clusters="company").std_errors_), [[False, True]] * 2)


def test_robust_errors_with_missing_outputs_count_observed_rows():
    data = DATA.assign(other=DATA["other"].where((DATA["company"] != 3) | (DATA["period"] == 7)))
    model = pr.NormalRegressor(formula="y + other ~ x + treated", missing="marginalize", cov_type="HC1").fit(data)
    assert_array_equal(np.isnan(model.std_errors_), [[False, False], [False, True]])


@pytest.mark.parametrize("has_intercept", [True, False])
def test_clustered_errors_of_mixed_blocks_equal_statsmodels(has_intercept):
    matrix = sparse.random_array((240, 3), density=0.3, format="csr", rng=0)
    design = Design([DATA["x"].to_numpy() + 5, Factor(DATA["period"].to_numpy(), 8, base=2), matrix])
    fit = pr.fit_glm(design, DATA["y"], family="poisson", fit_intercept=has_intercept)
    dense = sm.add_constant(design.to_dense()) if has_intercept else design.to_dense()
    reference = sm.GLM(DATA["y"], dense, sm.families.Poisson())
    expected = reference.fit(cov_type="cluster", cov_kwds={"groups": DATA["company"]}, tol=1e-12).bse
    assert_allclose(infer(fit, design, DATA["y"], clusters=DATA["company"]).std_errors, expected, rtol=1e-6)
