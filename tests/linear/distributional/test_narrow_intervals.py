"""Intervals so narrow that the fit must equal that of exact outcomes."""

import numpy as np
import pytest

import probreg as pr


def simulate_amounts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 1))
    return X, rng.gamma(4, np.exp(0.3 * X[:, 0]))


@pytest.mark.parametrize("relative_width", [1e-8, 1e-11])
@pytest.mark.parametrize("family", ["lognormal", "weibull", "loglogistic"])
def test_fit_narrow_intervals_match_exact_outcomes(family, relative_width):
    X, y = simulate_amounts()
    y_upper = y * (1 + relative_width)
    expected = pr.DistributionalRegressor(family).fit(X, y)
    actual = pr.DistributionalRegressor(family).fit(X, y, y_upper=y_upper)
    for name in ("loc", "scale"):
        np.testing.assert_allclose(actual.coef_[name], expected.coef_[name], atol=1e-6)
        np.testing.assert_allclose(actual.std_errors_[name], expected.std_errors_[name], rtol=1e-4)
    assert actual.result_.loglik == pytest.approx(expected.result_.loglik + np.log(y_upper - y).sum(), abs=1e-3)


@pytest.mark.parametrize("relative_width", [1e-5, 1e-9])
def test_fit_tweedie_narrow_intervals_match_midpoints(relative_width):
    X, y = simulate_amounts()
    model = pr.DistributionalRegressor("tweedie", power=1.5)
    expected = model.fit(X, y * (1 + relative_width / 2)).result_
    actual = model.fit(X, y, y_upper=y * (1 + relative_width)).result_
    np.testing.assert_allclose(actual.coef["mean"], expected.coef["mean"], atol=1e-6)
    assert actual.loglik == pytest.approx(expected.loglik + np.log(y * relative_width).sum(), abs=1e-4)


@pytest.mark.parametrize("direction", [-np.inf, np.inf])
def test_fit_interval_ends_differing_by_rounding_error_are_exact(direction):
    X, y = simulate_amounts()
    actual = pr.DistributionalRegressor("gamma").fit(X, y, y_upper=np.nextafter(y, direction))
    assert actual.result_.loglik == pr.DistributionalRegressor("gamma").fit(X, y).result_.loglik
