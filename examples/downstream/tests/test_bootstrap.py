import numpy as np
import pytest
from downstream.bootstrap import bootstrap
from downstream.calls import Status
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr

FITS = {
    "normal": pr.fit_normal,
    "student_t": pr.fit_student_t,
    "poisson": lambda X, y, **options: pr.fit_glm(X, y, family="poisson", **options),
}


@pytest.mark.parametrize("features", [3, 40])
@pytest.mark.parametrize("model", FITS)
def test_parallel_fits_match_python(model, features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, features))
    y = rng.poisson(np.exp(1 + 0.4 * X[:, 0])).astype(float)
    weights = rng.exponential(size=(24, 600))
    weights[5, 0] = np.nan

    parameters, statuses = bootstrap(model, X, y, weights, n_threads=4)

    assert statuses.tolist() == [Status.BAD_DATA if draw == 5 else Status.OK for draw in range(24)]
    assert np.isnan(parameters[5]).all()
    assert_array_equal(parameters, bootstrap(model, X, y, weights, n_threads=1)[0])
    for draw in np.flatnonzero(statuses == Status.OK):
        fit = FITS[model](X, y, sample_weight=weights[draw])
        assert_allclose(parameters[draw], [fit.intercept, *fit.coef], rtol=1e-8, atol=1e-10)
