import dataclasses

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from tests.linear.elliptical.panel.samples import STRUCTURES, assert_same_fit, insert_missing_values, simulate_panel
from tests.memory import measure_peak_bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shrinkage": 1.5}, "shrinkage"),
        ({"shrinkage": "oas"}, "shrinkage"),
        ({"shrinkage": np.nan}, "shrinkage"),
        ({"structure": "factor", "n_factors": 0}, "n_factors"),
        ({"structure": "factor", "n_factors": 4}, "less than"),
        ({"n_factors": 2}, "no effect"),
        ({"shrinkage": "auto", "sample_weight": np.full(50, 0.02), "weight_type": "frequency"}, "weight_type"),
        ({"shrinkage": 0.5, "start": "earlier"}, "start"),
    ],
)
def test_fit_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        pr.fit_student_t(*simulate_panel(50, 4)[:2], **options)


def test_fit_invalid_element_error_names_position():
    X, y, _ = simulate_panel(50, 4)
    y[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"row 7, column 2.*marginalize"):
        pr.fit_normal(X, y, shrinkage=0.5)
    y[9, 1] = np.inf
    with pytest.raises(ValueError, match="infinity in row 9"):
        pr.fit_normal(X, y, missing="marginalize")
    X[3, 1] = np.nan
    with pytest.raises(ValueError, match="X contains NaN in row 3"):
        pr.fit_normal(X, y, missing="marginalize")


@pytest.mark.parametrize("rows", [0, 3])
def test_fit_short_history_error_names_output(rows):
    X, y, _ = simulate_panel(50, 4)
    y[rows:, 2] = np.nan
    with pytest.raises(ValueError, match="Too few rows observe output column 'c'"):
        pr.fit_normal(X, pd.DataFrame(y, columns=list("abcd")), missing="marginalize", shrinkage=0.5)


def test_fit_feature_constant_over_history_error_names_output():
    X, y, _ = simulate_panel(50, 4)
    X[20:, 0], y[:25, 3] = 0, np.nan
    with pytest.raises(ValueError, match="collinear on the rows that observe output column 3"):
        pr.fit_normal(X, y, missing="marginalize")
    assert pr.fit_normal(X, y, missing="marginalize", alpha=0.1).converged


@pytest.mark.parametrize("df", [np.inf, 4])
def test_full_scatter_short_history_error_names_shrinkage(df):
    X, y, _ = simulate_panel(200, 30)
    y[:180, 4] = np.nan
    with pytest.raises(pr.SingularScatterError, match=r"column 4.*shrinkage"):
        pr.fit_student_t(X, y, df=df, missing="marginalize")
    assert pr.fit_student_t(X, y, df=df, missing="marginalize", shrinkage="auto").converged


def test_fit_ignores_all_nan_rows():
    X, y, _ = simulate_panel(60, 3)
    y[:10] = np.nan
    fit = pr.fit_student_t(X, y, missing="marginalize")
    assert_same_fit(fit, pr.fit_student_t(X[10:], y[10:]))
    assert fit.n_obs == 50


@pytest.mark.parametrize("structure", STRUCTURES)
def test_fit_constant_output_reports_singular_scatter(structure):
    X, y, _ = simulate_panel(60, 5)
    y[:, 2], options = 0.1, {"shrinkage": 0.3, **STRUCTURES[structure]}
    with pytest.warns(pr.SingularScatterWarning, match="column 2"):
        fit = pr.fit_normal(X, y, **options)
    others = pr.fit_normal(X, np.delete(y, 2, axis=1), **options)
    np.testing.assert_allclose(np.delete(np.delete(fit.scatter, 2, 0), 2, 1), others.scatter, atol=1e-7)
    np.testing.assert_allclose(fit.predict(X)[:, 2], 0.1)
    with pytest.raises(pr.SingularScatterError, match="column 2"):
        pr.fit_student_t(X, y, **options)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_fit_collinear_features_warns(structure):
    X, y, _ = simulate_panel(80, 4)
    y, options = insert_missing_values(y, "mixed"), {"missing": "marginalize", **STRUCTURES[structure]}
    with pytest.warns(pr.RankWarning, match="columns 2, 3"):
        fit = pr.fit_normal(np.column_stack([X, X.sum(axis=1), np.full(80, 0.1)]), y, **options)
    np.testing.assert_allclose(fit.coef, np.pad(pr.fit_normal(X, y, **options).coef, ((0, 0), (0, 2))), atol=1e-7)


@pytest.mark.parametrize("structure", ["full", "diagonal", "factor"])
@pytest.mark.parametrize("shrinkage", [0, "auto"])
def test_fit_accepts_no_coefficients_and_one_output(structure, shrinkage):
    X, y, _ = simulate_panel(300, 3, features=0, df=5)
    options = {"structure": structure, "shrinkage": shrinkage, "missing": "marginalize"}
    centred = pr.fit_student_t(None, insert_missing_values(y - 1, "mixed"), fit_intercept=False, **options)
    np.testing.assert_array_equal(centred.intercept, 0)
    single, unregularized = pr.fit_student_t(X, y[:, 0], df=5, **options), pr.fit_student_t(X, y[:, 0], df=5)
    assert single.intercept == pytest.approx(unregularized.intercept, abs=1e-3)
    assert single.scatter == pytest.approx(unregularized.scatter, rel=0.03)


def test_information_depends_only_on_features():
    X, y, _ = simulate_panel(80, 4)
    options = {"sample_weight": np.linspace(0.1, 3, 80), "weight_type": "frequency", "alpha": 0.1}
    regularized, unregularized = pr.fit_normal(X + 50, y, shrinkage=0.5, **options), pr.fit_normal(X + 50, y, **options)
    np.testing.assert_allclose(regularized.information.std_errors(), unregularized.information.std_errors())
    design, weights = np.c_[np.ones(80), X + 50], options["sample_weight"]
    information = design.T * weights @ design + 0.1 * weights.sum() * np.diag([0, 1, 1])
    np.testing.assert_allclose(regularized.information.covariance(), np.linalg.inv(information))


def test_fit_at_max_iter_warns():
    X, y, _ = simulate_panel(80, 4)
    with pytest.warns(pr.ConvergenceWarning):
        assert not pr.fit_normal(X, insert_missing_values(y, "mixed"), missing="marginalize", max_iter=2).converged


@pytest.mark.parametrize("structure", ["diagonal", "factor"])
def test_fit_memory_is_linear_in_output_count(structure):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(60, 1)) * rng.normal(size=25_000) + rng.normal(size=(60, 25_000))

    def fit_score_and_sample():
        fit = pr.fit_normal(None, y, **STRUCTURES[structure])
        plug_in, distribution = (
            dataclasses.replace(fit, parameter_uncertainty=flag).predict_dist(None) for flag in (False, True)
        )
        assert plug_in.log_score(y).sum() == pytest.approx(fit.loglik)
        assert distribution.log_score(y).sum() == pytest.approx(fit.loglik, rel=0.01)
        assert distribution.sample(2, rng=0).shape[-1] == 25_000

    assert measure_peak_bytes(fit_score_and_sample) < 5 * y.nbytes


def test_full_scatter_rejects_too_many_outputs():
    with pytest.raises(ValueError, match='structure="factor"'):
        pr.fit_normal(None, np.zeros((3, 30_000)), shrinkage=0.5)


def test_estimator_with_all_options_can_be_stored(tmp_path):
    X, y, _ = simulate_panel(80, 12, df=5)
    y, options = (
        insert_missing_values(y, "mixed"),
        {"shrinkage": "auto", "missing": "marginalize", **STRUCTURES["factor"]},
    )
    pr.save(pr.StudentTRegressor(**options).fit(pd.DataFrame(X), pd.DataFrame(y)), tmp_path / "model")
    expected = pr.fit_student_t(X, y, **options).predict_dist(X).log_score(y).mean()
    assert pr.load(tmp_path / "model").score(pd.DataFrame(X), pd.DataFrame(y)) == pytest.approx(expected)


def test_fit_rejects_too_many_factors():
    with pytest.raises(ValueError, match="Lower n_factors"):
        pr.fit_normal(None, np.zeros((3, 40_000)), structure="factor", n_factors=33_000)
