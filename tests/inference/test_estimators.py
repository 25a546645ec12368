"""The functions of probreg.inference, given estimators and the frames that those were fitted to."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr
from probreg.inference import infer, likelihood_ratio_test, summarize

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"area": rng.choice(list("abc"), 300), "x": rng.uniform(1, 3, 300), "firm": np.arange(300) % 20})
DATA["years"], DATA["cost"] = rng.uniform(0.5, 2, 300), rng.gamma(4, DATA["x"])
DATA["claims"] = rng.poisson(DATA["years"] * DATA["x"])


def test_infer_estimator_applies_formula():
    model = pr.NormalRegressor(formula="log(cost) ~ area + I(x**2)").fit(DATA)
    reference = smf.ols("np.log(cost) ~ area + I(x**2)", DATA).fit()
    assert_allclose(infer(model, DATA, cov_type="HC3").std_errors, reference.HC3_se)
    with pytest.raises(ValueError, match="Leave y out"):
        infer(model, DATA, DATA["cost"], cov_type="HC3")


def test_infer_estimator_reads_named_columns():
    model = pr.GLMRegressor("poisson", formula="claims ~ area + x", exposure="years").fit(DATA)
    reference = smf.glm("claims ~ area + x", DATA, family=sm.families.Poisson(), exposure=DATA["years"])
    expected = reference.fit(cov_type="cluster", cov_kwds={"groups": DATA["firm"]}, tol=1e-12).bse
    assert_allclose(infer(model, DATA, clusters="firm").std_errors, expected, rtol=2e-6)


def test_infer_classifier_encodes_class_labels():
    labels = np.where(DATA["claims"] > 2, "many", "few")
    model = pr.GLMClassifier().fit(DATA[["area", "x"]], labels)
    expected = smf.logit("many ~ area + x", DATA.assign(many=1 * (labels == "many"))).fit(disp=0, cov_type="HC0").bse
    assert_allclose(infer(model, DATA, labels, cov_type="HC0").std_errors, expected, rtol=2e-6)


def test_summarize_estimator_uses_its_cov_type():
    assert "HC1" in summarize(pr.NormalRegressor(formula="cost ~ x", cov_type="robust").fit(DATA))


def create_glm(family, formula, **options):
    return pr.GLMRegressor(family, formula=formula, **options)


@pytest.mark.parametrize(
    ("smaller", "larger", "message"),
    [
        (
            create_glm("normal", "cost ~ x"),
            create_glm("normal", "log(cost) ~ x + area"),
            r"of cost and one of log\(cost\)",
        ),
        (create_glm("normal", "cost + claims ~ 1"), create_glm("normal", "cost ~ x * area"), "2 and 1 outputs"),
        (create_glm("inverse_gaussian", "cost ~ 1"), create_glm("gamma", "cost ~ x"), "gamma, does not contain"),
        (create_glm("tweedie", "cost ~ 1", power=1.2), create_glm("tweedie", "cost ~ x", power=1.8), "power=1.8"),
        (
            create_glm("poisson", "claims ~ 1"),
            create_glm("negative_binomial", "claims ~ x", dispersion=0.1),
            "dispersion=0.1",
        ),
        (pr.NormalRegressor(formula="cost ~ 1"), pr.StudentTRegressor(4, formula="cost ~ x"), "df=4"),
    ],
)
def test_likelihood_ratio_non_nested_models_raise(smaller, larger, message):
    with pytest.raises(ValueError, match=message):
        likelihood_ratio_test(smaller.fit(DATA), larger.fit(DATA))


@pytest.mark.parametrize(
    ("smaller", "larger", "p_value_factor"),
    [
        (create_glm("normal", "cost ~ x"), pr.StudentTRegressor(formula="cost ~ x"), 0.5),
        (pr.StudentTRegressor(2, formula="cost ~ x"), pr.StudentTRegressor(formula="cost ~ x"), 1),
        (create_glm("gamma", "cost ~ x", dispersion=0.3), create_glm("gamma", "cost ~ x"), 1),
    ],
)
def test_likelihood_ratio_halves_p_value_only_at_boundary_family(smaller, larger, p_value_factor):
    test = likelihood_ratio_test(smaller.fit(DATA), larger.fit(DATA))
    assert_allclose(test.p_value, p_value_factor * stats.chi2.sf(2 * (larger.loglik_ - smaller.loglik_), 1))
