import json
import warnings

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_triangular

import probreg as pr
from tests.linear.elliptical.simulated import compute_stationarity_error
from tests.real_data import get_data_path, read_stock_panel, read_table

NIST_SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]


def count_digits(actual, expected):
    return -np.log10(np.max(np.abs(actual / np.asarray(expected) - 1), initial=1e-15))


def read_nist(name):
    """Return X, y and the row of certified summary statistics."""
    table = read_table(f"nist_strd/{name}.csv")
    summary = read_table("nist_strd/certified_summary.csv").set_index("dataset").loc[name]
    y, X = table.pop("y").to_numpy(float), table.to_numpy(float)
    return X if name == "Longley" else X ** np.arange(1, int(summary.degree) + 1), y, summary


def solve_householder(design, y):
    basis, upper = np.linalg.qr(design)
    return solve_triangular(upper, basis.T @ y)


def solve_exactly(design, y):
    with mpmath.workdps(80):
        matrix = mpmath.matrix(design.tolist())
        return np.array(list(mpmath.lu_solve(matrix.T * matrix, matrix.T * mpmath.matrix(y.tolist()))), float)


@pytest.mark.parametrize("name", NIST_SETS)
def test_normal_nist_data_matches_householder_qr_accuracy(name, instruction_set):
    X, y, summary = read_nist(name)
    certified, intercept = read_table("nist_strd/certified_parameters.csv").query("dataset == @name"), summary.intercept
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = pr.fit_normal(X, y, fit_intercept=bool(intercept))
    assert [warning.category for warning in caught] == [pr.SingularScatterWarning] * int(summary.residual_sd == 0)
    design = np.c_[np.ones(len(y)), X] if intercept else X
    # NIST certifies the decimal data. Rounding Filip's to float64 leaves 7.6 digits, and QR exceeds that only when its
    # own rounding errors happen to cancel the data's.
    attainable = min(count_digits(solve(design, y), certified.estimate) for solve in (solve_householder, solve_exactly))
    assert count_digits(np.r_[fit.intercept, fit.coef][not intercept :], certified.estimate) > min(attainable - 1, 10)
    deviation = np.sqrt(fit.scatter[0, 0] * len(y) / summary.df_residual)
    assert_allclose(deviation * fit.information.std_errors(), certified.std_error, 1e-6 if name == "Filip" else 1e-10)


def test_normal_permuted_filip_data_matches_householder_qr_accuracy(instruction_set):
    X, y, _ = read_nist("Filip")
    design, rng = np.c_[np.ones(len(y)), X], np.random.default_rng(0)
    exact, orders = solve_exactly(design, y), [rng.permutation(len(y)) for _ in range(200)]
    fits = [pr.fit_normal(X[order], y[order]) for order in orders]
    actual = [count_digits(np.r_[fit.intercept, fit.coef], exact) for fit in fits]
    householder = [count_digits(solve_householder(design[order], y[order]), exact) for order in orders]
    assert min(actual) > max(min(householder), 7)
    assert np.median(actual) > np.median(householder)


def test_student_t_martin_marietta_matches_published_fit():
    table = read_table("student_t/martin_marietta.csv")
    published = json.loads(get_data_path("student_t/published.json").read_text())["martin_marietta"]
    fit = pr.fit_student_t(table[["CRSP"]], table["m.marietta"], df="mle")
    assert_allclose([fit.intercept, *fit.coef], published["coef"], rtol=1e-4)
    assert_allclose([fit.df, np.log(fit.scatter[0, 0])], [published["nu"], published["log_scale_squared"]], rtol=1e-4)
    assert_allclose(fit.loglik, published["loglik"], rtol=1e-7)
    errors = fit.information.std_errors() * np.sqrt(fit.scatter[0, 0] * (fit.df + 3) / (fit.df + 1))
    assert_allclose(errors, published["coef_se_expected_information"], rtol=1e-4)


@pytest.mark.parametrize("name", ["wind_speed", "psg"])
def test_student_t_location_fits_reach_published_loglik(name):
    published = json.loads(get_data_path("student_t/published.json").read_text())[name]
    y = read_table(f"student_t/{name}.csv")[published["y"]]
    assert_allclose(pr.fit_normal(None, y).loglik, published["normal"]["loglik"], rtol=1e-6)
    assert pr.fit_student_t(None, y, df="mle").loglik > published["t"]["loglik"] - 1e-3


def test_student_t_stack_loss_finds_interior_maximum():
    table = read_table("student_t/stackloss.csv")
    y, X = table.pop("stack.loss").to_numpy(), table.to_numpy()
    fit = pr.fit_student_t(X, y, df="mle")
    assert 1 < fit.df < 1.2
    assert compute_stationarity_error(fit, X, y) < 1e-7


def test_student_t_stock_panel_matches_reference():
    X, y = read_stock_panel()
    assert_allclose(pr.fit_normal(X, y).loglik, 4483034.743, atol=1e-3, rtol=0)
    fit = pr.fit_student_t(X, y, df=4)
    assert_allclose(fit.loglik, 4660490.647, atol=1e-3, rtol=0)
    assert_allclose(np.trace(fit.scatter), 0.05871206, atol=1e-8, rtol=0)


def test_student_t_unbounded_likelihood_finds_local_maximum():
    X, y = (array[-750:] for array in read_stock_panel())
    assert compute_stationarity_error(pr.fit_student_t(X, y, df=4), X, y) < 1e-7
