"""The moments of the predictive distribution where few rows determine the dispersion."""

import numpy as np
import pytest

import probreg as pr


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
@pytest.mark.parametrize("level_row_count", [1, 2, 3])
def test_predict_dist_normal_with_exposure_and_rare_level_has_finite_moments(level_row_count):
    rng = np.random.default_rng(0)
    X, y, exposure = (np.arange(60) < level_row_count)[:, None] * 1.0, rng.normal(size=60), rng.uniform(0.5, 1, 60)
    model = pr.DistributionalRegressor("normal").fit(X, y, exposure=exposure)
    distribution = model.predict_dist(X, exposure=exposure)
    np.testing.assert_allclose(distribution.mean(), model.predict(X, exposure=exposure))
    assert np.isfinite(distribution.var()).all()
