"""The coverage of confidence intervals for a mean that depends on several predictors."""

import warnings

import numpy as np
import pytest

import probreg as pr
from probreg.families.distributional import get_distributional

INTERCEPTS = {
    "lognormal": [5, -0.3],
    "weibull": [5, -0.3],
    "beta": [0.5, 2],
    "skew_t": [0, 10, 0.4, 1.8],
    "ordinal": [1, 0, 0],
    "zero_inflated_poisson": [1, -0.5],
    "hurdle_negative_binomial": [1, -0.7, -0.5],
}


@pytest.mark.parametrize("name", INTERCEPTS)
def test_predict_mean_interval_covers_true_mean(name):
    rng, family = np.random.default_rng(0), get_distributional(name, [0.3, 0.5] if name == "beta" else [1, 2, 4, 7])
    is_covered = []
    for _ in range(80):
        X = rng.normal(size=(400, 1))
        predictors = INTERCEPTS[name] + 0.4 * X * np.eye(family.n_predictors)[0]
        with warnings.catch_warnings(action="ignore", category=pr.FitWarning):
            model = pr.DistributionalRegressor(name).fit(X, family.distribution(predictors).sample(rng=rng))
        lower, upper = model.predict_mean_interval(X[:20], 0.9)
        assert ((lower < model.predict(X[:20])) & (model.predict(X[:20]) < upper)).all()
        is_covered.append((lower < family.mean(predictors[:20])) & (family.mean(predictors[:20]) < upper))
    assert 0.83 <= np.mean(is_covered) <= 0.96
