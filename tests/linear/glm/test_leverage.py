"""Fits in which one row, outside the sample that scales the columns, determines a coefficient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import probreg as pr


@pytest.mark.parametrize(("shape", "seed"), [((6000, 100), 1), ((6000, 100), 7), ((20_000, 60), 2)])
@pytest.mark.parametrize("alpha", [0, 1e-4])
def test_std_errors_outlying_feature_match_information_at_estimates(shape, seed, alpha):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape)
    y = (rng.random(len(X)) < expit(X[:, 2])).astype(float)
    X[777, 1] = 1e6
    fit = pr.fit_glm(X, y, family="binomial", alpha=alpha)
    design, predictors = np.column_stack([np.ones(len(X)), X]), fit.linear_predictor(X)
    information = design.T * (expit(predictors) * expit(-predictors)) @ design
    information += np.diag(np.r_[0, np.full(shape[1], alpha * len(X))])
    assert fit.converged
    assert_allclose(fit.information.std_errors(), np.sqrt(np.linalg.inv(information).diagonal()), rtol=1e-5)
