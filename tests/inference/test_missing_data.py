import numpy as np
import pytest
import statsmodels.api as sm

import probreg as pr
from probreg.inference import infer

ROWS = 300


def simulate_panel(rng, df=np.inf):
    X = np.random.default_rng(0).normal(size=(ROWS, 2)) + np.array([0, 5])
    noise = rng.normal(size=(ROWS, 1)) + rng.normal(size=(ROWS, 3)) / 3
    if df < np.inf:
        noise /= np.sqrt(rng.chisquare(df, size=(ROWS, 1)) / df)
    y = (X @ np.ones((2, 3)) + noise) * [1, 1e4, 1e-3]
    y[:200, 1] = y[::4, 2] = y[7] = np.nan
    return X, y


def test_errors_with_diagonal_scatter_equal_complete_case_least_squares():
    X, y = simulate_panel(np.random.default_rng(1))
    model = pr.NormalRegressor(missing="marginalize", structure="diagonal").fit(X, y)
    individual_fits = [sm.OLS(column, sm.add_constant(X), missing="drop").fit() for column in y.T]
    np.testing.assert_allclose(
        model.inference_.std_errors, np.concatenate([fit.bse for fit in individual_fits]), rtol=1e-7
    )
    np.testing.assert_allclose(
        model.inference_.conf_int(), np.concatenate([f.conf_int() for f in individual_fits]), rtol=1e-6
    )
    robust = infer(model, X, y, cov_type="HC0").std_errors
    np.testing.assert_allclose(robust, np.concatenate([fit.HC0_se for fit in individual_fits]), rtol=1e-7)
    assert "nan" not in str(model.summary())


@pytest.mark.parametrize("df", [np.inf, 4])
def test_errors_match_simulated_standard_deviation(df):
    rng, estimates, errors = np.random.default_rng(2), [], []
    for _ in range(150):
        X, y = simulate_panel(rng, df)
        fit = pr.fit_student_t(X, y, df=df, missing="marginalize", tol=1e-4)
        actual = [infer(fit, X, y, cov_type=cov_type) for cov_type in ("model", "robust")]
        estimates.append(actual[0].estimates)
        errors.append([each.std_errors for each in actual])
    np.testing.assert_allclose(np.mean(errors, axis=0) / np.std(estimates, axis=0), 1, atol=0.2)


@pytest.mark.parametrize("cov_type", ["model", "robust"])
def test_errors_with_integer_weights_equal_repeated_rows(cov_type):
    X, y = simulate_panel(np.random.default_rng(3), 5)
    counts = np.random.default_rng(4).integers(0, 3, ROWS)
    model = pr.StudentTRegressor(df=5, missing="marginalize", cov_type=cov_type)
    weighted = model.fit(X, y, sample_weight=counts).std_errors_
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts, axis=0)).std_errors_
    np.testing.assert_allclose(weighted, repeated, rtol=1e-5)


def test_errors_with_aliased_feature_are_unchanged_for_other_features():
    X, y = simulate_panel(np.random.default_rng(5))
    model = pr.NormalRegressor(missing="marginalize")
    expected = model.fit(X, y).std_errors_
    with pytest.warns(pr.RankWarning):
        actual = model.fit(np.column_stack([X, X.sum(axis=1)]), y).std_errors_
    np.testing.assert_allclose(actual, np.column_stack([expected, np.full(3, np.nan)]), rtol=1e-6)


def test_infer_without_data_notes_that_data_are_required():
    X, y = simulate_panel(np.random.default_rng(6))
    fit = pr.fit_normal(None, y, missing="marginalize")
    assert "infer(fit, X, y)" in infer(fit).notes[0]
    assert np.isfinite(infer(fit, None, y).std_errors).all()
    assert pr.NormalRegressor(missing="marginalize").fit(X, y).wald_test("x0").p_value < 1e-9


def test_univariate_fit_with_missing_values_uses_observed_rows():
    X, y = simulate_panel(np.random.default_rng(7))
    model = pr.NormalRegressor(missing="marginalize", cov_type="robust", parameter_uncertainty=False).fit(X, y[:, 1])
    individual_fits = sm.OLS(y[:, 1], sm.add_constant(X), missing="drop").fit()
    np.testing.assert_allclose(model.std_errors_, individual_fits.HC1_se[1:], rtol=1e-8)
    assert model.score(X, y[:, 1]) == pytest.approx(individual_fits.llf / individual_fits.nobs)


def test_robust_errors_with_constant_output_name_its_column():
    X, y = simulate_panel(np.random.default_rng(8))
    y[:, 1] = 2 + 0 * y[:, 0]
    with pytest.warns(pr.SingularScatterWarning), pytest.raises(pr.SingularScatterError, match="column 1"):
        pr.NormalRegressor(missing="marginalize", cov_type="robust").fit(X, y)
