"""The predictive distribution of a lasso fit that has as many non-zero parameters as rows."""

import numpy as np
import pytest

import probreg as pr


@pytest.mark.parametrize("family", ["normal", "gamma"])
def test_predict_dist_interpolating_lasso_covers_new_rows(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(330, 100))
    y = X[:, 0] + rng.normal(size=330) if family == "normal" else rng.gamma(4, np.exp(X[:, 0] / 2))
    options = {"family": family, "alpha": 1e-4, "l1_ratio": 1}
    fit = pr.fit_glm(X[:30], y[:30], **options)
    assert np.count_nonzero(fit.coef) >= 29

    distribution = fit.predict_dist(X[30:])
    lower, upper = distribution.interval(0.9)
    assert np.mean((lower < y[30:]) & (y[30:] < upper)) > 0.85
    if family == "normal":  # an overfitted mean under the log link is shrunk
        np.testing.assert_allclose(distribution.mean(), fit.predict(X[30:]))
    assert np.isfinite(distribution.var()).all()

    batch = pr.fit_glm(X[:30], np.column_stack([y[:30], y[:30]]), **options)
    np.testing.assert_allclose(batch.predict_dist(X[30:]).var()[:, 1], distribution.var(), rtol=1e-3)
