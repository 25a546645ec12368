"""Exactly fitted values, on which a t fit's scale would degenerate to zero."""

import numpy as np
import pytest

import probreg as pr
from tests.linear.elliptical.panel.samples import STRUCTURES, simulate_panel


def make_mostly_zero_data(rows, outputs, nonzero_count):
    """Return X and y whose first output is 0 in all but `nonzero_count` rows."""
    X, y, _ = simulate_panel(rows, outputs, df=5)
    y -= 1
    y[nonzero_count:, 0] = 0
    return X, y


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("shrinkage", [0.1, "auto"])
@pytest.mark.parametrize("df", [4, "auto"])
@pytest.mark.parametrize("nonzero_count", [3, 15])
def test_fit_stale_output_retains_scale(structure, shrinkage, df, nonzero_count):
    X, y = make_mostly_zero_data(200, 4, nonzero_count)
    fit = pr.fit_student_t(X, y, df=df, shrinkage=shrinkage, **STRUCTURES[structure])
    assert 0.02 < fit.scatter[0, 0] / y[:, 0].var() < 3
    assert fit.df > 1


@pytest.mark.parametrize("shrinkage", [0.1, 0.5, "auto"])
@pytest.mark.parametrize("zeros", [5, 6, 7])
def test_fit_eight_mostly_zero_rows_retains_scale(shrinkage, zeros):
    y = np.array([0.7, -1.2, 0.4] + [0.0] * 5)
    y[8 - zeros :] = 0
    assert np.squeeze(pr.fit_student_t(None, y, shrinkage=shrinkage).scatter) > 0.02 * y.var()


def test_fit_output_mostly_equal_to_feature_retains_scale():
    X, y = make_mostly_zero_data(200, 3, 8)
    errors = y[:, 0].copy()
    y[:, 0] += 100 + 2 * X[:, 0]
    assert pr.fit_student_t(X, y, shrinkage="auto").scatter[0, 0] > 0.02 * errors.var()


def test_fit_gross_outliers_do_not_set_scale():
    X, y, scatter = simulate_panel(400, 3, df=5)
    y[:12, 0] += 1e7
    assert pr.fit_student_t(X, y, df=4, shrinkage=0.1).scatter[0, 0] == pytest.approx(scatter[0, 0], rel=0.4)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_fit_stale_output_without_shrinkage_raises(structure):
    with pytest.raises(pr.UnboundedLikelihoodError, match="shrinkage"):
        pr.fit_student_t(*make_mostly_zero_data(200, 4, 5), df=4, **STRUCTURES[structure])


@pytest.mark.parametrize("rows", [30, 100, 250])
def test_fit_exact_rows_at_weight_limit_raises(rows):
    X, y = make_mostly_zero_data(rows, 1, rows // 5)
    with pytest.raises(pr.UnboundedLikelihoodError):
        pr.fit_student_t(X[:, :1], y, df=4)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("shrinkage", [0.1, "auto"])
def test_fit_mostly_zero_output_retains_scale(structure, shrinkage):
    X, y, _ = simulate_panel(200, 3, df=5)
    y[np.arange(200) % 5 > 0, 0] = 0
    fit = pr.fit_student_t(X, y, shrinkage=shrinkage, **STRUCTURES[structure])
    assert fit.scatter[0, 0] > 1e-4 * y[:, 0].var()


@pytest.mark.parametrize("structure", ["diagonal", "factor"])
def test_degenerate_structured_fit_error_names_shrinkage(structure):
    X, y, _ = simulate_panel(200, 60, df=4)
    X[::5] = y[::5] = 0
    with pytest.raises(pr.UnboundedLikelihoodError, match="shrinkage"):
        pr.fit_student_t(X, y, df=4, **STRUCTURES[structure])
    assert pr.fit_student_t(X, y, df=4, shrinkage="auto", **STRUCTURES[structure]).converged
