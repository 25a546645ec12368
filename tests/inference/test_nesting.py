"""Likelihood-ratio tests between nested families."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probreg as pr
from probreg.inference import likelihood_ratio_test

pytestmark = pytest.mark.filterwarnings("ignore::probreg.FitWarning")

DRAWS = {
    "normal": lambda rng, x: x + rng.normal(size=len(x)),
    "lognormal": lambda rng, x: rng.lognormal(x, 0.5),
    "weibull": lambda rng, x: np.exp(x) * rng.weibull(2, len(x)),
    "loglogistic": lambda rng, x: np.exp(x + 0.3 * rng.logistic(size=len(x))),
    "gamma": lambda rng, x: rng.gamma(3, np.exp(x)),
    "poisson": lambda rng, x: rng.poisson(np.exp(1 + 0.3 * x)),
    "negative_binomial": lambda rng, x: rng.poisson(np.exp(2 + 0.3 * x) * rng.gamma(4, 0.25, len(x))),
}


def fit_constant_shapes(family, x, y):
    model = pr.DistributionalRegressor(family)
    constants = [name for name in model._list_parameter_names(False)[1:] if name != "dependence"]
    return model.set_params(columns=dict.fromkeys(constants, ())).fit(x[:, None], y)


def run_test(null, full, rng, row_count=500):
    x = rng.normal(size=row_count)
    y = DRAWS[null](rng, x)
    return likelihood_ratio_test(fit_constant_shapes(null, x, y), fit_constant_shapes(full, x, y))


@pytest.mark.parametrize(
    ("null", "full", "df"),
    [
        ("poisson", "negative_binomial", 1),
        ("poisson", "zero_inflated_poisson", 1),
        ("poisson", "zero_inflated_negative_binomial", 2),
        ("negative_binomial", "zero_inflated_negative_binomial", 1),
        ("normal", "student_t", 1),
        ("normal", "skew_t", 2),
        ("lognormal", "box_cox_t", 2),
        ("lognormal", "gb2", 2),
        ("weibull", "gb2", 2),
        ("loglogistic", "gb2", 2),
        ("gamma", "gb2", 2),
    ],
)
def test_likelihood_ratio_true_smaller_family_rejects_at_nominal_rate(null, full, df):
    rng = np.random.default_rng(0)
    tests = [run_test(null, full, rng) for _ in range(25)]
    assert {test.df for test in tests} == {df}
    assert 1 <= sum(test.p_value < 0.25 for test in tests) <= 12


def test_likelihood_ratio_glm_against_zero_inflated_halves_chi_squared_tail():
    rng = np.random.default_rng(1)
    x = rng.normal(size=500)
    y = DRAWS["poisson"](rng, x) * (rng.random(500) > 0.05)
    smaller, larger = pr.fit_glm(x[:, None], y, family="poisson"), fit_constant_shapes("zero_inflated_poisson", x, y)
    test = likelihood_ratio_test(smaller, larger)
    assert test.statistic == pytest.approx(2 * (larger.loglik_ - smaller.loglik))
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)


@pytest.mark.parametrize(
    ("null", "full", "sample_index"),
    [("weibull", "gb2", 57), ("weibull", "gb2", 86), ("weibull", "gb2", 135), ("lognormal", "box_cox_t", 54)],
)
def test_fit_shape_beyond_its_bound_reaches_likelihood_of_nested_family(null, full, sample_index):
    rng = np.random.default_rng(5)
    for _ in range(sample_index + 1):
        x = rng.normal(size=500)
        y = DRAWS[null](rng, x)
    assert fit_constant_shapes(full, x, y).loglik_ > fit_constant_shapes(null, x, y).loglik_ - 1e-3


@pytest.mark.parametrize(("null", "full"), [("poisson", "hurdle_poisson"), ("weibull", "box_cox_t")])
def test_likelihood_ratio_families_not_nested_raises(null, full):
    with pytest.raises(ValueError, match="does not contain"):
        run_test(null, full, np.random.default_rng(0))


def simulate_recorded_losses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    return X, 1 + rng.gamma(3, np.exp(0.3 * X[:, 0])), rng


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({}, {"right_censored": np.arange(300) < 30}, "censoring"),
        ({"right_censored": np.arange(300) < 31}, {"right_censored": np.arange(300) < 30}, "censoring"),
        ({"right_censored": np.arange(300) >= 270}, {"right_censored": np.arange(300) < 30}, "censoring"),
        ({"left_censored": np.arange(300) < 30}, {"right_censored": np.arange(300) < 30}, "censoring"),
        (
            {"y_upper": np.where(np.arange(300) < 9, 50, np.nan)},
            {"y_upper": np.where(np.arange(300) < 9, 60, np.nan)},
            "censoring",
        ),
        ({}, {"truncated_below": 1}, "truncation"),
        ({"truncated_below": 0.5}, {"truncated_below": 1}, "truncation"),
        ({"truncated_above": 90}, {"truncated_above": 99}, "truncation"),
        ({"exposure": np.full(300, 2.0)}, {"exposure": np.linspace(1, 3, 300)}, "exposure"),
        ({"sample_weight": np.tile([1, 3], 150)}, {"sample_weight": np.tile([3, 1], 150)}, "y or in its weights"),
    ],
)
def test_likelihood_ratio_different_observations_raises_with_cause(first, second, cause):
    X, y, _ = simulate_recorded_losses()
    smaller = pr.DistributionalRegressor("gamma").fit(X[:, :1], y, **first)
    with pytest.raises(ValueError, match=f"differ in their {cause}"):
        likelihood_ratio_test(smaller, pr.DistributionalRegressor("gamma").fit(X, y, **second))


def fit_gamma_glm(X, y, **options):
    return pr.fit_glm(X, y, family="gamma", **options)


def fit_normal_distribution(X, y, **options):
    return pr.DistributionalRegressor().fit(X, y, **options)


@pytest.mark.parametrize(
    ("fit_smaller", "fit_larger"),
    [
        (pr.fit_normal, pr.fit_normal),
        (pr.fit_normal, pr.fit_student_t),
        (pr.fit_student_t, pr.fit_student_t),
        (fit_gamma_glm, fit_gamma_glm),
        (pr.fit_normal, fit_normal_distribution),
        (fit_normal_distribution, fit_normal_distribution),
    ],
)
def test_likelihood_ratio_accepts_reordered_rows_and_rejects_other_outcomes(fit_smaller, fit_larger):
    X, y, rng = simulate_recorded_losses()
    weights, order = rng.integers(0, 4, 300), rng.permutation(300)
    smaller, rows = fit_smaller(X[:, :1] + 1e3, y, sample_weight=weights), np.repeat(order, weights[order])
    assert likelihood_ratio_test(smaller, fit_larger(X[rows], y[rows].astype(np.float32))).df >= 1
    with pytest.raises(ValueError, match="differ in their y"):
        likelihood_ratio_test(smaller, fit_larger(X[rows], np.log1p(y[rows])))


def test_likelihood_ratio_poisson_glm_accepts_other_offset_and_rejects_other_counts():
    X, y, _ = simulate_recorded_losses()
    smaller = pr.fit_glm(X[:, 1:], y.round(), family="poisson", offset=0.3 * X[:, 0])
    assert likelihood_ratio_test(smaller, pr.fit_glm(X, y.round(), family="poisson")).df == 1
    with pytest.raises(ValueError, match="differ in their y"):
        likelihood_ratio_test(smaller, pr.fit_glm(X, y.round().clip(max=5), family="poisson"))


@pytest.mark.parametrize("exposure", [None, np.linspace(1, 2, 300)])
@pytest.mark.parametrize("family", ["negative_binomial", "zero_inflated_negative_binomial"])
@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
def test_likelihood_ratio_negative_binomial_glm_rejects_other_counts(family, exposure):
    X, y, _ = simulate_recorded_losses()
    counts = (y**2 / 4).round()
    smaller = pr.GLMRegressor("negative_binomial").fit(X[:, :1], counts, exposure=exposure)
    larger = pr.GLMRegressor(family) if family == "negative_binomial" else pr.DistributionalRegressor(family)
    assert likelihood_ratio_test(smaller, larger.fit(X, counts, exposure=exposure)).df >= 1
    with pytest.raises(ValueError, match="differ in their y"):
        likelihood_ratio_test(smaller, larger.fit(X, counts.clip(max=20), exposure=exposure))


LEVELS = np.arange(300) % 3
OFFSET = np.linspace(-0.2, 0.2, 300)


def chunk_rows(*arrays):
    return [da.from_array(array, (110, -1)[: array.ndim]) for array in arrays]


def stack_outputs(y):
    return np.column_stack([y, y[::-1]])


FIT_FUNCTIONS = {
    "t_groups": lambda X, y: pr.fit_student_t(X, y, df=5, groups=LEVELS)[1],
    "t_columns": lambda X, y: pr.fit_student_t(X, stack_outputs(y), df=5, joint=False),
    "t_outputs": lambda X, y: pr.fit_student_t(X, stack_outputs(y), df=5),
    "t_precision": lambda X, y: pr.fit_student_t(X, y, df=5, sample_weight=LEVELS, weight_type="precision"),
    "t_dask": lambda X, y: pr.fit_student_t(*chunk_rows(X, y), df=5),
    "gamma_offset": lambda X, y: pr.fit_glm(X, y, family="gamma", offset=OFFSET),
    "normal_offset": lambda X, y: pr.fit_glm(X, y, family="normal", offset=OFFSET),
    "binomial_offset": lambda X, y: pr.fit_glm(X, y / 100, family="binomial", trials=100, offset=OFFSET),
    "negative_binomial_groups": lambda X, y: pr.fit_glm(X, y, family="negative_binomial", groups=LEVELS)[1],
    "negative_binomial_dask": lambda X, y: pr.fit_glm(*chunk_rows(X, y), family="negative_binomial"),
}


@pytest.mark.parametrize("name", FIT_FUNCTIONS)
def test_likelihood_ratio_any_kind_of_fit_rejects_other_outcomes(name):
    X, y, _ = simulate_recorded_losses()
    y, fit_function = np.ceil(3 * y), FIT_FUNCTIONS[name]
    smaller = fit_function(X[:, :1], y)
    assert likelihood_ratio_test(smaller, fit_function(X, y)).df >= 1
    y[7] += 1
    with pytest.raises(ValueError, match="differ in their y"):
        likelihood_ratio_test(smaller, fit_function(X, y))


def test_likelihood_ratio_normal_against_t_accepts_same_centered_outputs():
    X, y, _ = simulate_recorded_losses()
    outputs = stack_outputs(y - y.mean())
    larger = pr.fit_student_t(X, outputs)
    assert likelihood_ratio_test(pr.fit_normal(X, outputs), larger).statistic > 0
    with pytest.raises(ValueError, match="differ in their y"):
        likelihood_ratio_test(pr.fit_student_t(None, 2 * outputs), larger)


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
def test_likelihood_ratio_separated_fixed_effect_is_accepted(family):
    X, y, _ = simulate_recorded_losses()
    y = (y > 2) | (LEVELS == 0) if family == "binomial" else y.round() * (LEVELS > 0)
    frame = pd.DataFrame({"x": X[:, 0], "level": LEVELS})
    smaller, larger = (pr.GLMRegressor(family, formula=formula).fit(frame, y) for formula in ("x", "x + fe(level)"))
    assert likelihood_ratio_test(smaller, larger).df == pytest.approx(2)


def test_likelihood_ratio_glm_against_censored_fit_raises():
    X, y, _ = simulate_recorded_losses()
    larger = pr.DistributionalRegressor("gamma").fit(X, y, right_censored=y > 6)
    with pytest.raises(ValueError, match="differ in their censoring"):
        likelihood_ratio_test(fit_gamma_glm(X, y), larger)


def test_likelihood_ratio_same_censoring_in_nested_families_is_accepted():
    X, y, _ = simulate_recorded_losses()
    inputs = {"right_censored": y > 6, "truncated_below": 0.5}
    smaller, larger = (pr.DistributionalRegressor(name).fit(X, y, **inputs) for name in ("loglogistic", "gb2"))
    assert likelihood_ratio_test(smaller, larger).statistic == pytest.approx(2 * (larger.loglik_ - smaller.loglik_))
