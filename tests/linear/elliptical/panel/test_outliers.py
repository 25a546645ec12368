"""A fill value such as 1e30 distorts least squares until its rounding error exceeds the other rows' residuals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from tests.linear.elliptical.panel.samples import STRUCTURES, assert_same_fit, insert_missing_values, simulate_panel

SIZES = [1e12, 1e20, 1e37, 1e140]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("elements", [slice(None), 1])
@pytest.mark.parametrize("features", [0, 2])
def test_tiny_shrinkage_matches_unregularized_fit(features, elements, size):
    X, y, _ = simulate_panel(300, 6, features, df=5)
    y[7, elements] *= size
    assert_same_fit(pr.fit_student_t(X, y, df=5, shrinkage=1e-9), pr.fit_student_t(X, y, df=5), 1e-5)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("shrinkage", [0, 0.3, "auto"])
@pytest.mark.parametrize("missing_pattern", ["none", "mixed"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_fit_is_independent_of_fill_value_magnitude(structure, missing_pattern, shrinkage, size):
    X, y, _ = simulate_panel(200, 5, df=4)
    y = insert_missing_values(y, missing_pattern)
    options = {"df": 4, "missing": "marginalize", "shrinkage": shrinkage, **STRUCTURES[structure]}
    y[120] = 1e6
    moderate_fit = pr.fit_student_t(X, y, **options)
    y[120] = size
    extreme_fit = pr.fit_student_t(X, y, **options)
    assert_allclose(extreme_fit.coef, moderate_fit.coef, atol=1e-3)
    assert_allclose(extreme_fit.scatter, moderate_fit.scatter, atol=1e-3)


def test_fit_few_rows_downweights_fill_value():
    """With few rows for the outputs, each iteration reduces the outlier's variance by only a quarter."""
    _, y, _ = simulate_panel(60, 40, 0, df=5)
    y[7, 1] = 1e6
    moderate_fit = pr.fit_student_t(None, y, df=5, shrinkage=0.3)
    y[7, 1] = 1e30
    assert_allclose(pr.fit_student_t(None, y, df=5, shrinkage=0.3).scatter, moderate_fit.scatter, atol=1e-2)


def test_leave_one_out_wide_panel_retains_outlier_distance():
    _, y, _ = simulate_panel(40, 60, 0, df=5)
    dfs = [
        pr.fit_student_t(None, y * np.where(np.arange(40) == 7, size, 1)[:, None], shrinkage=0.5).df for size in SIZES
    ]
    assert (np.diff(np.log(dfs)) < -0.1).all()


def test_fit_too_many_outliers_error_names_cause():
    _, y, _ = simulate_panel(100, 6, 0, df=5)
    y[:15] *= 1e6
    with pytest.raises(pr.errors.UnboundedLikelihoodError, match="the outliers"):
        pr.fit_student_t(None, y, df=1, shrinkage=0.3)
