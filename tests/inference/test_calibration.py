"""Intervals where the asymptotic ones fail, and residuals under parameter uncertainty."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg.inference import infer


@pytest.mark.parametrize(("true_df", "df"), [(5, "auto"), (5, 5), (3, 3), (20, "auto")])
def test_conf_int_t_fit_with_many_features_has_nominal_coverage(true_df, df):
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(80):
        fit = pr.fit_student_t(rng.normal(size=(100, 30)), rng.standard_t(true_df, 100), df=df, n_threads=1)
        lower, upper = infer(fit).conf_int().T
        is_covered.append((lower < 0) & (upper > 0))
    assert_allclose(np.mean(is_covered), 0.95, atol=0.025)


@pytest.mark.parametrize("cov_type", ["model", "HC0"])
@pytest.mark.parametrize(("family", "link", "boundary_value"), [("poisson", "identity", 0), ("binomial", "log", 1)])
def test_errors_at_boundary_optimum_are_nan_with_note(family, link, boundary_value, cov_type):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"area": list("abc") * 40, "y": rng.integers(2, size=120)})
    data.loc[data["area"] == "c", "y"] = boundary_value
    model = pr.GLMRegressor(family, link=link, formula="y ~ area", cov_type=cov_type).fit(data)
    assert_array_equal(np.isnan(model.coef_table()["p_value"][1:]), [False, True])
    assert "boundary of the valid means" in " ".join(model.summary().split())
    with pytest.raises(ValueError, match="boundary"):
        model.wald_test("area[c]")
    assert np.isnan(model.predict_mean_interval(data[2:3])).all()
    interior = pr.GLMRegressor(family, link=link, formula="y ~ area", cov_type=cov_type).fit(data[data["area"] != "c"])
    assert_allclose(model.std_errors_[0], interior.std_errors_[0], rtol=1e-3)


@pytest.mark.parametrize("estimator", [pr.NormalRegressor, pr.GLMRegressor])
def test_quantile_residuals_with_parameter_uncertainty_use_plug_in_distribution(estimator):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 10)), rng.normal(size=40)
    model = estimator().fit(X, y)
    residuals = y - model.predict(X)
    assert_allclose(model.quantile_residuals(X, y), residuals / residuals.std(), rtol=1e-6)
    assert model.result_.parameter_uncertainty
