"""A wide pass gives spare threads strips of the information matrix, which must not change any sum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import probreg as pr


@pytest.mark.parametrize(
    ("column_count", "options"),
    [
        (550, {"family": "poisson"}),
        (301, {"family": "poisson"}),
        (200, {"family": "poisson", "alpha": 0.001, "l1_ratio": 0.5}),
        (200, {"family": "normal", "link": "log"}),  # some rows have a negative observed information
        (40, {"family": "multinomial"}),
    ],
)
@pytest.mark.parametrize("has_factor", [False, True])
def test_fit_glm_wide_design_does_not_depend_on_threads(column_count, options, has_factor):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2100, column_count)), rng.integers(0, 4, 2100)
    design = pr.Design([X, pr.Factor(rng.integers(0, 5, len(y)), 5)] if has_factor else [X])
    serial, parallel = (pr.fit_glm(design, y, n_threads=count, **options) for count in (1, 16))
    assert serial.converged
    assert_array_equal(parallel.coef, serial.coef)
    assert parallel.loglik == serial.loglik
    if serial.information is not None:
        assert_array_equal(parallel.information.lower, serial.information.lower)


@pytest.mark.parametrize("dense_count", [0, 3, 45])
def test_fit_glm_sparse_design_does_not_depend_on_threads(dense_count):
    rng = np.random.default_rng(0)
    blocks = [rng.normal(size=(3000, dense_count)), sparse.random_array((3000, 300), density=0.03, rng=rng)]
    design, y = pr.Design(blocks[not dense_count :]), rng.integers(1, 4, 3000)
    serial, parallel = (pr.fit_glm(design, y, family="poisson", n_threads=count) for count in (1, 16))
    assert serial.converged
    assert_array_equal(parallel.coef, serial.coef)
    assert_array_equal(parallel.information.lower, serial.information.lower)


def test_fit_glm_chunked_lbfgs_is_stationary_and_does_not_depend_on_threads():
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((5000, 17_000), density=0.001, rng=rng).tocsr(), rng.integers(0, 2, 5000)
    serial, parallel = (pr.fit_glm(X, y, family="binomial", alpha=1e-3, n_threads=count) for count in (1, 16))
    assert_array_equal(parallel.coef, serial.coef)
    residuals = y - special.expit(serial.intercept + X @ serial.coef)
    assert_allclose(X.T @ residuals / len(y), 1e-3 * serial.coef, rtol=0, atol=1e-10)
