"""The kernels of the continuous families, against SciPy and at extreme predictors."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from probreg._core.families.family_arrays import FamilyRows
from probreg.families.distributional import get_family_prototype
from tests.families.continuous_samples import CONTINUOUS_FAMILIES
from tests.families.derivative_checks import assert_derivatives_match_differences


def compute_gb2_density(y, loc, log_scale, log_p, log_q):
    p, q = np.exp([log_p, log_q])
    scale = np.exp(log_scale) / np.sqrt(1 / p + 1 / p**2 + 1 / q + 1 / q**2)
    odds = np.exp((np.log(y) - loc) / scale) * p / q
    return stats.betaprime.logpdf(odds, p, q) + np.log(odds / (scale * y))


def compute_skew_t_density(y, loc, log_scale, log_skew, log_df):
    side_scale = 2 * np.exp(log_scale) * special.expit(2 * log_skew * np.sign(y - loc))
    return stats.t.logpdf((y - loc) / side_scale, np.exp(log_df)) - log_scale


def compute_box_cox_t_density(y, log_median, log_scale, power, log_df):
    log_ratio, scale, t = np.log(y) - log_median, np.exp(log_scale), stats.t(np.exp(log_df))
    z = np.expm1(power * log_ratio) / (power * scale)
    return t.logpdf(z) + power * log_ratio - np.log(y * scale) - t.logcdf(1 / (scale * np.abs(power)))


LOG_DENSITIES = {
    "lognormal": lambda y, a, b: stats.lognorm.logpdf(y, np.exp(b), scale=np.exp(a)),
    "weibull": lambda y, a, b: stats.weibull_min.logpdf(y, np.exp(-b), scale=np.exp(a)),
    "loglogistic": lambda y, a, b: stats.fisk.logpdf(y, np.exp(-b), scale=np.exp(a)),
    "generalized_pareto": lambda y, a, b: stats.genpareto.logpdf(y, b, scale=np.exp(a)),
    "gb2": compute_gb2_density,
    "skew_t": compute_skew_t_density,
    "box_cox_t": compute_box_cox_t_density,
    "beta": lambda y, a, b: stats.beta.logpdf(y, special.expit(a) * np.exp(b), special.expit(-a) * np.exp(b)),
}
# Values of the predictors after the first, on both sides of every threshold at which a kernel changes its formula.
PREDICTOR_GRIDS = {
    "generalized_pareto": [(-0.4, -1e-3, 0, 1e-9, 0.015, 0.03, 3)],
    "gb2": [(-0.5,), (-1.5, 0, 0.1, 3, 7), (-1.5, 0.1, 4, 7)],
    "skew_t": [(-0.5,), (-1.5, 0, 1), (-0.5, 1, 3.1, 12)],
    "box_cox_t": [(-3, -1, 0.3), (-2, -0.3, -0.01, 0.1, 1.5), (1, 2, 4, 12)],
    "beta": [(0.5, 2, 4, 9)],
}


def create_grid(name):
    family = get_family_prototype(name)
    rows = np.array(list(itertools.product((0.05, 0.4, 0.95), (0.3,), *PREDICTOR_GRIDS.get(name, [(-2, 0, 1)]))))
    return family, family.distribution(rows[:, 1:]).ppf(rows[:, 0]), rows[:, 1:]


@pytest.mark.parametrize("name", CONTINUOUS_FAMILIES)
def test_loss_on_grid_matches_scipy(name, instruction_set):
    family, y, predictors = create_grid(name)
    assert_allclose(-family.derivatives(y, predictors)[0], LOG_DENSITIES[name](y, *predictors.T), 1e-9, 1e-9)


@pytest.mark.parametrize("name", CONTINUOUS_FAMILIES)
def test_derivatives_on_grid_match_finite_differences(name, instruction_set):
    family, y, predictors = create_grid(name)
    assert_derivatives_match_differences(FamilyRows(None, family.kernel(), y), predictors, 1e-5, 1e-6)


@pytest.mark.parametrize("name", CONTINUOUS_FAMILIES)
def test_expected_information_at_extreme_predictors_is_positive(name):
    family = get_family_prototype(name).with_unbounded_support()
    predictors = np.random.default_rng(0).uniform(-20, 20, (2000, family.n_predictors))
    information = family.compute_information_diagonal(predictors, None)
    assert ((information > 0) & (information < np.inf)).all()


def test_gb2_loss_at_limit_matches_generalized_gamma():
    y, p = np.geomspace(1e-3, 8, 21), 2.0
    predictors = np.tile([0, np.log(np.sqrt(1 / p + 1 / p**2)), np.log(p), 30], (len(y), 1))
    loss = get_family_prototype("gb2").derivatives(y, predictors)[0]
    assert_allclose(-loss, stats.gamma.logpdf(y, p, scale=1 / p), 1e-6, 1e-6)


def test_box_cox_t_loss_at_power_zero_matches_log_t():
    y = np.geomspace(1e-30, 1e30, 21)
    loss, score, information = get_family_prototype("box_cox_t").derivatives(y, np.tile([0, 0, 0, np.log(4)], (21, 1)))
    assert_allclose(-loss, stats.t.logpdf(np.log(y), 4) - np.log(y), 1e-13)
    assert np.isfinite(score).all()
    assert np.isfinite(information).all()


def test_fixed_predictor_has_zero_score_and_unit_information():
    family, y, predictors = create_grid("skew_t")
    kernel = family.kernel()
    kernel.fix_predictors([2])
    expected_score = family.derivatives(y, predictors)[1] * [1, 1, 0, 1]
    _, score, information = FamilyRows(None, kernel, y).derivatives(predictors)
    assert_allclose(score, expected_score)
    assert (information[:, [3, 4, 5, 8]] == [0, 0, 1, 0]).all()
