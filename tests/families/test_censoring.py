"""The likelihood of censored and truncated rows, against SciPy's distributions and finite differences."""

import numpy as np
import pytest
from scipy import stats

from probreg._core.families.censoring import TailKernel
from probreg._core.families.family_arrays import FamilyRows
from probreg._data.observations import ObservationData
from probreg._data.responses import read_responses
from probreg.families import Ordinal, get_distributional
from probreg.families.censoring import compute_log_probability
from tests.families.derivative_checks import assert_derivatives_match_differences

ROW_COUNT = 37
# The options of each family, and its SciPy distribution at the predictors (a, b) and the exposure e.
FAMILIES = {
    "normal": ({}, lambda a, b, e: stats.norm(a, np.exp(b))),
    "student_t": ({"df": 4}, lambda a, b, e: stats.t(4, a, np.exp(b))),
    "lognormal": ({}, lambda a, b, e: stats.lognorm(np.exp(b), scale=np.exp(a))),
    "weibull": ({}, lambda a, b, e: stats.weibull_min(np.exp(-b), scale=np.exp(a))),
    "loglogistic": ({}, lambda a, b, e: stats.fisk(np.exp(-b), scale=np.exp(a))),
    "gamma": ({}, lambda a, b, e: stats.gamma(e * np.exp(-b), scale=np.exp(a + b))),
    "inverse_gaussian": ({}, lambda a, b, e: stats.invgauss(np.exp(a + b) / e, scale=e**2 * np.exp(-b))),
    "poisson": ({}, lambda a, b, e: stats.poisson(e * np.exp(a))),
    "negative_binomial": ({}, lambda a, b, e: stats.nbinom(np.exp(-b), 1 / (1 + e * np.exp(a + b)))),
}
EXPOSURE_FAMILIES = ("gamma", "inverse_gaussian", "poisson", "negative_binomial")


def simulate_case(name, is_truncated):
    """Return the data, the predictors and the loss of each row from SciPy."""
    rng = np.random.default_rng(3)
    options, create_reference = FAMILIES[name]
    predictors = rng.normal([2, -0.7], 0.2, (ROW_COUNT, 2))
    exposure = rng.uniform(0.5, 2, ROW_COUNT) if name in EXPOSURE_FAMILIES else None
    reference, step = create_reference(*predictors.T, exposure), int(name in ("poisson", "negative_binomial"))
    y = reference.ppf(rng.uniform(0.2, 0.7, ROW_COUNT))
    kind = np.arange(ROW_COUNT) % 4
    y_upper = np.where(kind == 3, reference.ppf(0.8) + step, np.nan)
    below, above = np.full(ROW_COUNT, -np.inf), np.full(ROW_COUNT, np.inf)
    inputs = {"right_censored": kind == 1, "left_censored": kind == 2, "y_upper": y_upper, "exposure": exposure}
    if is_truncated:
        below[::3], above[::5] = (reference.ppf(0.1) - step)[::3], (reference.ppf(0.95) + step)[::5]
        inputs |= {"truncated_below": below, "truncated_above": above}
    weights = rng.integers(0, 4, ROW_COUNT).astype(float)
    data = read_responses(ObservationData(y=y, sample_weight=weights, **inputs), name, **options)
    lower = np.where(kind == 2, below, y - step)
    upper = np.select([kind == 1, kind == 3], [above, y_upper], y)
    with np.errstate(divide="ignore"):
        log_interval = np.log(reference.cdf(upper) - reference.cdf(lower))
    loglik = np.where(kind == 0, reference.logpmf(y) if step else reference.logpdf(y), log_interval)
    loglik -= np.log(reference.cdf(above) - reference.cdf(below))
    return data, predictors[:, : data.family.n_predictors], -weights * loglik


@pytest.mark.parametrize("is_truncated", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_censored_kernel_mixed_rows_matches_scipy_and_differences(name, is_truncated):
    data, predictors, expected = simulate_case(name, is_truncated)
    rows = data.create_family_rows()
    np.testing.assert_allclose(rows.derivatives(predictors)[0], expected, rtol=1e-9, atol=1e-12)
    assert rows.loss(predictors) == pytest.approx(expected.sum(), rel=1e-10)
    assert_derivatives_match_differences(rows, predictors, tolerance=2e-4)
    assert (rows.derivatives(predictors, True, True)[2] >= 0).all()


@pytest.mark.parametrize("name", ["normal", "student_t"])
def test_censored_kernel_far_tails_stay_accurate(name, instruction_set):
    y, y_upper = np.array([0.0, 60.0, -60.0, 60.0, -60.5]), np.array([0, np.inf, -60.0, 60.5, -60.0])
    options, create_reference = FAMILIES[name]
    inputs = ObservationData(y=y, y_upper=y_upper, left_censored=np.arange(5) == 2)
    loss, score, _ = read_responses(inputs, name, **options).create_family_rows().derivatives(np.zeros((5, 2)))
    near, far = create_reference(0, 0, None).logsf([60, 60.5])
    expected = -np.array([near, near, *[near + np.log(-np.expm1(far - near))] * 2])
    np.testing.assert_allclose(loss[1:], expected, rtol=1e-11)
    np.testing.assert_allclose(score[[1, 3]], score[[2, 4]] * [-1, 1], rtol=1e-6)


# The family, its options, and for each predictor a usual range and then one that includes its limits.
TAIL_CASES = {
    "normal_log": ("normal", {"link": "log"}, [(0, 2), (-2, 1)], [(-5, 5), (-10, 10)]),
    "t_fixed_df": ("student_t", {"df": 2}, [(-1, 1), (-1, 1)], [(-9, 9), (-9, 9)]),
    "t": ("student_t", {"df": "varying"}, [(-1, 1), (-1, 1), (0, 4)], [(-9, 9), (-9, 9), (-1, 26)]),
    "gamma": ("gamma", {}, [(-1, 2), (-3, 1)], [(-9, 9), (-14, 2)]),
    "gamma_inverse": ("gamma", {"link": "inverse"}, [(0.5, 2), (-3, 1)], [(0.01, 99), (-9, 2)]),
    "inverse_gaussian": ("inverse_gaussian", {}, [(-1, 1), (-3, 1)], [(-3, 3), (-12, 3)]),
    "poisson": ("poisson", {}, [(-1, 4)], [(-9, 16)]),
    "poisson_sqrt": ("poisson", {"link": "sqrt"}, [(1, 4)], [(0.1, 99)]),
    "binomial": ("binomial", {}, [(-2, 2)], [(-12, 12)]),
    "binomial_cloglog": ("binomial", {"link": "cloglog"}, [(-2, 1)], [(-12, 2)]),
    "negative_binomial": ("negative_binomial", {}, [(-1, 4), (-3, 1)], [(-5, 12), (-28, 16)]),
    "zero_inflated": ("zero_inflated_poisson", {}, [(0, 3), (-2, 1)], [(-5, 9), (-30, 5)]),
    "hurdle": ("hurdle_negative_binomial", {}, [(0, 3), (-2, 1), (-2, 1)], [(-5, 5), (-25, 16), (-30, 5)]),
    "beta": ("beta", {}, [(-1, 1), (1, 4)], [(-1, 1), (2, 16)]),
    "generalized_pareto": ("generalized_pareto", {}, [(-1, 1), (-0.2, 1)], [(-9, 9), (-0.3, 3)]),
    "gb2": ("gb2", {}, [(-1, 1), (-1, 0), (-1, 2), (-1, 2)], [(-9, 9), (-5, 1), (-4.5, 18), (-4.5, 18)]),
    "skew_t": ("skew_t", {}, [(-1, 1), (-1, 1), (-1, 1), (0, 3)], [(-9, 9), (-3, 3), (-3, 3), (-1, 18)]),
    "box_cox_t": ("box_cox_t", {}, [(0, 1), (-2, -1), (-1, 2), (1, 3)], [(-9, 9), (-5, 0), (-1, 1), (1, 18)]),
}


def simulate_intervals(case, is_extreme):
    """Return the likelihood of intervals of all three kinds, their predictors, and their log probabilities."""
    name, options, *ranges = TAIL_CASES[case]
    rng, row_count = np.random.default_rng(0), 301
    family = get_distributional(
        name, [0, 1] if name == "binomial" else [0.2, 0.5] if name == "beta" else [1, 2], **options
    )
    predictors = rng.uniform(*np.transpose(ranges[is_extreme]), (row_count, family.n_predictors))
    has_size = family.accepts_trials or family.accepts_exposure
    size = rng.integers(1, 40 if family.accepts_trials else 4, row_count).astype(float) if has_size else None
    distribution = family.distribution(predictors, size)
    levels = 1 / (1 + np.exp(np.sort(rng.normal(0, 5 if is_extreme else 2, (2, row_count)), axis=0)))
    upper, lower = distribution.ppf(levels).astype(float)
    lower -= family.is_discrete
    lower[::3], upper[1::3] = -np.inf, np.inf
    rows = FamilyRows(None, TailKernel(family.kernel()), np.column_stack([lower, upper]), None, size)
    return rows, predictors, compute_log_probability(distribution, lower, upper)


@pytest.mark.parametrize("is_extreme", [False, True])
@pytest.mark.parametrize("case", TAIL_CASES)
def test_tail_kernel_intervals_match_distribution_and_differences(case, is_extreme, instruction_set):
    rows, predictors, expected = simulate_intervals(case, is_extreme)
    loss, score, information = rows.derivatives(predictors)
    np.testing.assert_allclose(-loss, expected, rtol=1e-7 if is_extreme else 1e-10, atol=1e-12)
    assert np.isfinite(score).all()
    assert np.isfinite(information).all()
    if not is_extreme:
        assert_derivatives_match_differences(rows, predictors, tolerance=1e-5, step=1e-5)


@pytest.mark.parametrize("name", ["gamma", "negative_binomial"])
def test_tail_kernel_vanishing_shape_matches_scipy_and_differences(name):
    log_dispersion, lower = np.linspace(4, 25, 22), np.tile([1.0, 3.0], 11)
    predictors, shape = np.column_stack([2 - log_dispersion, log_dispersion]), np.exp(-log_dispersion)
    reference = stats.gamma(shape, scale=np.exp(2)) if name == "gamma" else stats.nbinom(shape, 1 / (1 + np.exp(2)))
    kernel = TailKernel(get_distributional(name, [1, 2]).kernel())
    rows = FamilyRows(None, kernel, np.column_stack([lower, np.full(22, np.inf)]), None, None)
    np.testing.assert_allclose(-rows.derivatives(predictors)[0], reference.logsf(lower), rtol=1e-11)
    assert_derivatives_match_differences(rows, predictors)


def test_tail_kernel_bound_at_location_matches_scipy_and_differences():
    lower, kernel = (
        np.array([0, 1e-300, -1e-12, 1e-9, -1e-7, 1e-5]),
        get_distributional("student_t", [1, 2], df=3).kernel(),
    )
    rows = FamilyRows(None, TailKernel(kernel), np.column_stack([lower, np.full(6, np.inf)]), None, None)
    np.testing.assert_allclose(-rows.derivatives(np.zeros((6, 2)))[0], stats.t(3).logsf(lower), rtol=1e-14)
    assert_derivatives_match_differences(rows, np.zeros((6, 2)))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_censored_kernel_ordinal_ranges_match_class_probabilities(link):
    classes = np.array([-1, 2, 3, 7, 9])
    y, y_upper, below = np.array(
        [[-1, 2, 3, 7, 2, 9, 3], [3, 8, np.inf, 7, 9, np.inf, 3], [-5, 0, 2, 3, -1, 3, np.nan]]
    )
    observations = ObservationData(y=y.astype(int), y_upper=y_upper, truncated_below=below)
    data = read_responses(observations, Ordinal(link=link, classes=tuple(classes.tolist())))
    predictors, steps = np.random.default_rng(0).normal(-0.5, 0.3, (7, 4)), 1e-5 * np.eye(4)
    rows, probabilities = data.create_family_rows(), data.family.distribution(predictors).probabilities
    loss, score, information = rows.derivatives(predictors)
    is_inside, is_recorded = (y[:, None] <= classes) & (classes <= y_upper[:, None]), ~(classes <= below[:, None])
    np.testing.assert_allclose(
        np.exp(-loss), np.vecdot(probabilities, is_inside) / np.vecdot(probabilities, is_recorded)
    )
    pairs = [(rows.derivatives(predictors - step), rows.derivatives(predictors + step)) for step in steps]
    slopes, hessians = (np.stack([(low[k] - high[k]) / 2e-5 for low, high in pairs], axis=-1) for k in (0, 1))
    np.testing.assert_allclose(score, slopes, atol=1e-7)
    np.testing.assert_allclose(information, hessians[:, *np.tril_indices(4)], atol=1e-7)
