"""Units, collinearity and separation."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import probreg as pr
from tests.linear.glm.problems import (
    assert_matches_statsmodels,
    assert_same_fit,
    simulate_glm,
    simulate_response,
    stack_parameters,
)


def simulate_rare_level(family, rows, level, responses):
    """Return X, y and codes of three levels, of which `level` has only three rows, with the given responses."""
    X, y = simulate_glm(family, rows)
    codes = np.array([code for code in range(3) if code != level])[np.arange(rows) % 2]
    codes[5:8], y[5:8] = level, responses
    return X, y, codes


@pytest.mark.parametrize(("family", "link"), [("gamma", "log"), ("gamma", "inverse"), ("normal", "identity")])
@pytest.mark.parametrize("unit", [1e-18, 1e18])
@pytest.mark.parametrize("rows", [300, 10_000])
def test_results_are_equivariant_to_units(family, link, unit, rows):
    X, y = simulate_glm(family, rows, 30)
    other = (X + 1000) * np.geomspace(1e-100, 1e100, 30)
    unweighted_fit, scaled = (
        pr.fit_glm(X, y, family=family, link=link),
        pr.fit_glm(other, y * unit, family=family, link=link),
    )
    assert_allclose(scaled.predict(other), unit * unweighted_fit.predict(X), rtol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "gamma", "multinomial"])
@pytest.mark.parametrize("nearness", [1e-3, 1e-6, 1e-9])
def test_nearly_collinear_columns_are_not_aliased(family, nearness):
    X, y = simulate_glm(family)
    mixing = np.array([[1, 1, 0], [0, nearness, 0], [0, 0, 1]])
    unweighted_fit, near = pr.fit_glm(X, y, family=family), pr.fit_glm(X @ mixing, y, family=family)
    assert_allclose(near.predict(X @ mixing), unweighted_fit.predict(X), rtol=1e-5)
    assert_allclose(near.information.std_errors()[2] * nearness, unweighted_fit.information.std_errors()[2], rtol=1e-5)


@pytest.mark.parametrize("family", ["poisson", "gamma", "normal"])
@pytest.mark.parametrize("rows", [300, 20_000])
def test_later_aliased_columns_are_zero(family, rows):
    X, y = simulate_glm(family, rows)
    codes = np.arange(rows) % 3
    collinear_design = pr.Design([X, X[:, 0] - 2 * X[:, 2], pr.Factor(codes, 4, base=None), np.full(rows, 0.1)])
    with pytest.warns(pr.RankWarning, match="columns 3, 6, 7, 8"):
        fit = pr.fit_glm(collinear_design, y, family=family)
    expected_values = pr.fit_glm(pr.Design([X, pr.Factor(codes, 3, base=2)]), y, family=family)
    assert_array_equal(fit.coef[fit.aliased], np.zeros(4))
    assert_allclose(fit.coef[~fit.aliased], expected_values.coef, atol=1e-7)
    assert_allclose(
        fit.information.std_errors()[~fit.information.aliased], expected_values.information.std_errors(), rtol=2e-6
    )


@pytest.mark.parametrize(
    ("family", "link"),
    [*(("binomial", link) for link in ("logit", "probit", "cloglog")), ("poisson", "log"), ("tweedie", "log")],
)
@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("rows", [300, 20_000])
def test_separated_level_gives_fit_of_other_rows(family, link, level, rows):
    X, y, codes = simulate_rare_level(family, rows, level, 0)
    design, is_retained = pr.Design([X, pr.Factor(codes, 3)]), codes != level
    options = {"family": family, "link": link} | ({"power": 1.5} if family == "tweedie" else {})
    with pytest.warns(pr.SeparationWarning):
        fit = pr.fit_glm(design, y, **options)
    reduced_fit = pr.fit_glm(np.column_stack([X, codes == 1])[is_retained], y[is_retained], **options)
    assert fit.converged
    assert_array_equal([fit.intercept_separated, *fit.separated], [level == 0, 0, 0, 0, level == 0, 1])
    assert_allclose([*fit.coef[:3], fit.loglik], [*reduced_fit.coef[:3], reduced_fit.loglik], rtol=1e-6, atol=1e-8)
    assert_allclose(fit.information.std_errors()[1:4], reduced_fit.information.std_errors()[1:4], rtol=2e-6)
    assert fit.predict(design)[~is_retained].max() < 1e-9


@pytest.mark.parametrize("absent", [0, 2])
def test_multinomial_class_absent_from_level_is_separated(absent):
    X, y = simulate_glm("multinomial")
    X[:, 2] = (np.arange(len(y)) < 40) & (y != absent)
    with pytest.warns(pr.SeparationWarning, match="column 2 "):
        fit = pr.fit_glm(X, y, family="multinomial")
    assert_array_equal(fit.separated, [[0, 0, 1], [0, 0, absent == 2]])
    assert fit.predict(X)[X[:, 2] == 1, absent].max() < 1e-9


@pytest.mark.parametrize("options", [{}, {"alpha": 0.1}, {"alpha": 0.1, "l1_ratio": 1}])
def test_all_zero_responses_separate_intercept(options):
    X, _ = simulate_glm("poisson")
    with pytest.warns(pr.SeparationWarning, match="the intercept"):
        assert pr.fit_glm(X, np.zeros(len(X)), family="poisson", **options).predict(X).max() < 1e-9


@pytest.mark.parametrize("options", [{}, {"power": 1.9}, {"dispersion": 2}, {"fit_intercept": False}])
def test_tweedie_with_all_zero_responses_tends_to_point_mass(options):
    X, _ = simulate_glm("tweedie")
    y = np.zeros(len(X))
    with warnings.catch_warnings(action="ignore", category=pr.SeparationWarning):
        fit = pr.fit_glm(X, y, family="tweedie", parameter_uncertainty=False, **options)
    assert_allclose([fit.loglik, fit.predict_dist(X).log_score(y).sum()], 0, atol=1e-8)


@pytest.mark.parametrize("responses", [[0, 0, 0], [-1, -2, 0], [0.5, -2, 0.1], [-1e-3, 0, 0]])
@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize(("rows", "unit"), [(300, 1), (300, 1e-9), (20_000, 1e9)])
def test_normal_level_without_positive_mean_is_separated(responses, level, rows, unit):
    X, y, codes = simulate_rare_level("normal", rows, level, responses)
    design, is_retained = pr.Design([X, pr.Factor(codes, 3)]), codes != level
    with pytest.warns(pr.SeparationWarning):
        fit = pr.fit_glm(design, unit * y, family="normal", link="log")
    reduced_fit = pr.fit_glm(np.column_stack([X, codes == 1])[is_retained], y[is_retained], family="normal", link="log")
    assert_array_equal(fit.separated, [0, 0, 0, level == 0, 1])
    assert_allclose(fit.coef[:3], reduced_fit.coef[:3], atol=1e-8)
    assert fit.predict(design)[~is_retained].max() < 1e-6 * unit


@pytest.mark.parametrize("small", [1e-1, 1e-2, 1e-4])
@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("rows", [300, 20_000])
def test_small_normal_mean_is_not_separated(small, level, rows):
    _, y, codes = simulate_rare_level("normal", rows, level, [3 * small, 0, 0])
    fit = pr.fit_glm(pr.Factor(codes, 3), y, family="normal", link="log")
    assert_allclose(fit.predict(pr.Factor([level], 3)), small, rtol=1e-6)


def test_separation_warning_agrees_with_linear_program():
    is_separated = []
    for seed in range(80):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.standard_t(2, (25, 2)), rng.random(25) < 0.2])
        X[0, 2], y = 1, rng.random(25) < 1 / (1 + np.exp(-2 * X[:, 0]))
        margins = np.column_stack([np.ones(25), X]) * np.where(y, 1, -1)[:, None]
        is_separated.append(optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(25), bounds=(-1, 1)).fun < -1e-6)
        with warnings.catch_warnings(record=True, action="always") as caught:
            pr.fit_glm(X, y, family="binomial")
        assert [warning.category for warning in caught] == [pr.SeparationWarning] * int(is_separated[-1]), seed
    assert 10 < sum(is_separated) < 70


@pytest.mark.parametrize("extreme", [1e3, 1e9, 1e20])
def test_outlying_row_is_not_separated(extreme):
    X, y = simulate_glm("binomial")
    unweighted_fit = pr.fit_glm(X, y, family="binomial")
    fit = pr.fit_glm(np.vstack([X, [extreme * np.sign(unweighted_fit.coef[0]), 0, 0]]), [*y, 1], family="binomial")
    assert_allclose(stack_parameters(fit), stack_parameters(unweighted_fit), atol=1e-7)


@pytest.mark.parametrize("base", [0, 1])
def test_level_with_tiny_weights_is_not_separated(base):
    _, y = simulate_glm("poisson")
    level = np.arange(len(y)) < 30
    y[level] = np.arange(30) == 0
    fit = pr.fit_glm(pr.Factor(level, 2, base), y, family="poisson", sample_weight=np.where(level, 1e-6, 1))
    assert_allclose(fit.predict(pr.Factor([1, 0], 2, base)), [1 / 30, y[~level].mean()], rtol=1e-6)


@pytest.mark.parametrize("base", [0, 1])
def test_rare_level_with_rare_events_converges(base):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 2))
    y, codes = simulate_response("binomial", X[:, 0] - 5, rng), np.arange(30_000) < 3
    y[:3] = 1, 0, 0
    design = pr.Design([X, pr.Factor(codes, 2, base)])
    assert_matches_statsmodels(pr.fit_glm(design, y, family="binomial"), design.to_dense(), y)


@pytest.mark.parametrize("family", ["negative_binomial", "tweedie"])
def test_fit_glm_with_rare_events_outside_subsample_converges(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(34_000, 3))
    y = simulate_response("negative_binomial", 1.5 * X[:, 0] - 6.5, rng)
    y[y > 0] *= rng.integers(1, 9, np.count_nonzero(y))
    order = np.argsort(y)
    assert_same_fit(pr.fit_glm(X[order], y[order], family=family), pr.fit_glm(X, y, family=family), rtol=1e-5)


def test_separated_fit_with_weights_equals_repeated_rows():
    rng = np.random.default_rng(0)
    X, y, weights = rng.random((15, 30)), rng.integers(0, 3, 15), rng.integers(0, 5, 15)
    with pytest.warns(pr.SeparationWarning), pytest.warns(pr.RankWarning):
        weighted = pr.fit_glm(X, y, family="multinomial", sample_weight=weights)
        repeated = pr.fit_glm(X.repeat(weights, axis=0), y.repeat(weights), family="multinomial")
    assert_same_fit(weighted, repeated)


def test_float32_columns_are_aliased_at_float32_precision():
    X, y = simulate_glm("poisson")
    X = X.astype(np.float32)
    X[:, 2] = X[:, 0] + X[:, 1]
    with pytest.warns(pr.RankWarning, match="column 2"):
        assert_allclose(pr.fit_glm(X, y, family="poisson").coef[:2], pr.fit_glm(X[:, :2], y, family="poisson").coef)


@pytest.mark.parametrize("seed", [233, 759, 2663])
def test_fit_glm_with_overflowing_step_converges(seed):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, 1.5, (20, 4))
    y = rng.exponential(np.exp(np.clip(X @ rng.normal(0, 4, 4), -7, 7)))
    fit = pr.fit_glm(X, y, family="gamma")
    assert_allclose((y / fit.predict(X) - 1) @ np.column_stack([np.ones(20), X]), 0, atol=1e-7)
