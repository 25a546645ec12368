"""The posterior with a large factor eliminated, against the eigendecomposition of the expanded design."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr

ROW_COUNT, LEVEL_COUNT = 600, 140


def simulate_design(base, column_count=2):
    rng = np.random.default_rng(0)
    X, codes = rng.normal(3, 1, (ROW_COUNT, 2))[:, :column_count], rng.integers(0, LEVEL_COUNT, ROW_COUNT)
    y = 5 + X.sum(axis=1) + rng.normal(size=LEVEL_COUNT)[codes] + rng.normal(size=ROW_COUNT)
    return pr.Design([X[:, :1], pr.Factor(codes, LEVEL_COUNT, base), X[:, 1:]]), y


@pytest.mark.parametrize(("base", "column_count"), [(None, 2), (3, 2), (None, 0)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False},
        {"prior_variance": 0.5},
        {"noise_variance": 2.0},
        {"prior_variance": 0.5, "noise_variance": 2.0},
        *({"weight_type": weight_type} for weight_type in ("frequency", "relative", "precision")),
    ],
    ids=str,
)
def test_fit_bayes_large_factor_equals_expanded_fit(base, column_count, options):
    design, y = simulate_design(base, column_count)
    if "weight_type" in options:
        options = options | {"sample_weight": np.arange(ROW_COUNT) % 4}
    fit, expected = (pr.fit_bayes(X, y, parameter_uncertainty=False, **options) for X in (design, design.to_dense()))
    assert fit.independent_variances is not None
    for name in ("prior_variance", "noise_variance", "log_evidence", "loglik", "df", "intercept_std_error"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-5, atol=1e-7, err_msg=name)
    for name in ("coef", "intercept", "std_errors", "coef_covariance"):
        assert_allclose(getattr(fit, name), getattr(expected, name), atol=1e-5, err_msg=name)
    expected_scores = expected.predict_dist(design.to_dense()).logpdf(y)
    for X in (design, design.to_dense()):
        assert_allclose(fit.predict_dist(X).logpdf(y), expected_scores, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"noise_variance": 2.0}, {"sample_weight": np.arange(ROW_COUNT) % 4}])
def test_fit_bayes_large_factor_average_ratio_is_near_averaged_expanded_fit(options):
    design, y = simulate_design(3)
    fit, expected = (pr.fit_bayes(X, y, **options) for X in (design, design.to_dense()))
    assert_allclose(fit.std_errors, expected.std_errors, rtol=0.02)
    assert_allclose(fit.predict_dist(design).scale, expected.predict_dist(design).scale, rtol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_std_errors_large_factor_without_signal_are_near_those_of_expanded_fit(seed):
    design, y = simulate_design(None, 0)[0], np.random.default_rng(seed).normal(size=ROW_COUNT)
    # The expanded fit averages along its axes, so only the total error is comparable.
    actual, expected = (np.linalg.norm(pr.fit_bayes(X, y).std_errors) for X in (design, design.to_dense()))
    assert_allclose(actual, expected, rtol=0.1)


@pytest.mark.parametrize(("row_count", "column_count"), [(LEVEL_COUNT, 0), (LEVEL_COUNT, 1), (LEVEL_COUNT + 7, 1)])
@pytest.mark.parametrize("level_scale", [0, 3])
@pytest.mark.parametrize("weight", [1, 4])
def test_predict_dist_one_row_per_level_has_variance_of_expanded_fit(row_count, column_count, level_scale, weight):
    rng = np.random.default_rng(0)
    X, codes = rng.normal(size=(row_count, column_count)), np.arange(row_count) % LEVEL_COUNT
    y = 3 * X.sum(axis=1) + level_scale * rng.normal(size=LEVEL_COUNT)[codes] + rng.normal(size=row_count)
    design = pr.Design([X, pr.Factor(codes, LEVEL_COUNT, None)])
    options = {"sample_weight": np.full(row_count, weight), "weight_type": "precision"}
    actual, expected = (pr.fit_bayes(X, y, **options).predict_dist(X) for X in (design, design.to_dense()))
    assert_allclose(actual.loc, expected.loc, atol=1e-4)
    assert_allclose(actual.var().mean(), expected.var().mean(), rtol=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_std_errors_wide_rank_deficient_expanded_fit_are_near_those_of_large_factor(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, LEVEL_COUNT, LEVEL_COUNT)
    design = pr.Design([rng.normal(size=(LEVEL_COUNT, 2)), pr.Factor(codes, LEVEL_COUNT, None)])
    y = 2 * rng.normal(size=LEVEL_COUNT)[codes] + rng.normal(size=LEVEL_COUNT)
    assert_allclose(pr.fit_bayes(design.to_dense(), y).std_errors, pr.fit_bayes(design, y).std_errors, rtol=0.1)


def test_sample_posterior_large_factor_has_posterior_covariance():
    fit = pr.fit_bayes(*simulate_design(None), noise_variance=1.0)
    intercept, coef = fit.sample_posterior(10_000, rng=0)
    scales = np.outer(fit.std_errors, fit.std_errors)
    assert_allclose(np.cov(coef.T) / scales, fit.coef_covariance / scales, atol=0.07)
    assert_allclose(intercept.std(), fit.intercept_std_error, rtol=0.03)


def test_fit_bayes_large_factor_constant_output_warns():
    with pytest.warns(pr.SingularScatterWarning, match="constant"):
        fit = pr.fit_bayes(simulate_design(None)[0], np.full(ROW_COUNT, 0.1))
    assert (fit.noise_variance, fit.intercept) == (0, 0.1)


def test_bayesian_regressor_large_factor_predicts_as_expanded_fit(tmp_path):
    design, y = simulate_design(None)
    frame = pd.DataFrame({"x": design.blocks[0][:, 0], "level": pd.Categorical(design.blocks[1].codes)})
    pr.save(pr.BayesianRegressor(parameter_uncertainty=False).fit(frame, y), tmp_path / "model.probreg")
    model, X = pr.load(tmp_path / "model.probreg"), pd.get_dummies(frame, dtype=float).to_numpy()
    expected = pr.BayesianRegressor(parameter_uncertainty=False).fit(X, y)
    assert model.result_.independent_variances is not None
    assert_allclose(model.score(frame, y), expected.score(X, y), atol=1e-6)
    assert_allclose(model.predict_mean_interval(frame), expected.predict_mean_interval(X), atol=1e-5)
    assert_allclose(model.std_errors_, expected.std_errors_, atol=1e-5)
