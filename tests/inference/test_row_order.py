"""Newey-West errors on rows whose dates are not ascending, against statsmodels on the sorted rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import probreg as pr
from probreg.inference import infer

RNG = np.random.default_rng(0)
DATES = pd.bdate_range("2020-01-01", periods=200)
SORTED = pd.DataFrame(RNG.normal(size=(200, 3)), DATES, ["x", "y", "z"]).ewm(alpha=0.1).mean()
SORTED["weight"] = RNG.uniform(0.5, 2, 200) * (np.arange(200) % 7 > 0)
SHUFFLED = SORTED.sample(frac=1, random_state=0)
OPTIONS = {"cov_type": "newey_west", "lags": 6}


def compute_reference_errors(output="y", is_weighted=False):
    data = SORTED[SORTED["weight"] > 0] if is_weighted else SORTED
    model = smf.wls(f"{output} ~ x", data, weights=data["weight"] if is_weighted else 1.0)
    return model.fit(cov_type="HAC", cov_kwds={"maxlags": 6}).bse


@pytest.mark.parametrize("estimator", [pr.NormalRegressor, pr.GLMRegressor])
@pytest.mark.parametrize("data", [SHUFFLED, SHUFFLED.to_period("D"), SHUFFLED.set_index("z", append=True)])
@pytest.mark.parametrize("weights", [None, "weight"])
def test_newey_west_estimator_with_shuffled_dates_sorts_rows(estimator, data, weights):
    model = estimator(formula="y ~ x", weight_type="relative", **OPTIONS).fit(data, sample_weight=weights)
    expected = compute_reference_errors(is_weighted=weights is not None)
    assert_allclose(model.inference_.std_errors, expected, rtol=1e-7)
    assert_allclose(infer(model, data, sample_weight=weights, **OPTIONS).std_errors, expected, rtol=1e-7)


@pytest.mark.parametrize("is_joint", [True, False])
def test_infer_with_dates_in_y_only_sorts_rows(is_joint):
    X, y = SHUFFLED[["x"]].to_numpy(), SHUFFLED[["y", "z"]]
    actual = infer(pr.fit_student_t(X, y, df=np.inf, joint=is_joint), X, y, **OPTIONS).std_errors
    assert_allclose(actual, np.r_[compute_reference_errors("y"), compute_reference_errors("z")])


def test_newey_west_with_unsorted_repeated_dates_raises():
    with pytest.raises(ValueError, match="row 200 repeats 2020-01-01"):
        pr.NormalRegressor(formula="y ~ x", **OPTIONS).fit(pd.concat([SORTED, SORTED]))
