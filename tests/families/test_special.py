"""Special functions and log-densities against mpmath."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from probreg._core.distributions import special
from probreg._runtime.threads import limit_task_threads
from probreg.distributions.univariate import run_kernel

POINTS = np.concatenate([10.0 ** np.arange(-18, 19, 3), np.arange(1, 13), np.linspace(0.05, 12.3, 20)])


@pytest.fixture(autouse=True)
def _use_high_precision():
    with mp.workdps(80):
        yield


def evaluate_exactly(function, *arguments):
    return np.array([float(function(*map(mp.mpf, row))) for row in zip(*arguments, strict=True)])


@pytest.mark.parametrize(
    ("name", "function", "atol"),
    [
        ("log_gamma", mp.loggamma, 5e-15),
        ("digamma", mp.digamma, 3e-15),
        ("trigamma", lambda x: mp.polygamma(1, x), 0),
        ("stirling_error", lambda x: mp.loggamma(x + 1) - (x + 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2, 5e-15),
    ],
)
def test_gamma_functions_match_mpmath(name, function, atol, instruction_set):
    assert_allclose(getattr(special, name)(POINTS), evaluate_exactly(function, POINTS), 2e-14, atol)


def test_cancelling_differences_match_mpmath(instruction_set):
    x = np.concatenate([POINTS, -POINTS[POINTS < 1]])
    assert_allclose(special.log1pmx(x), evaluate_exactly(lambda x: mp.log1p(x) - x, x), 4e-15)
    x, y = np.array(list(itertools.product([1e-300, 1e-9, 0.5, 3, 1e14, 1e14 + 1e7, 1e300], repeat=2))).T
    assert_allclose(special.half_deviance(x, y), evaluate_exactly(lambda x, y: x * mp.log(x / y) - x + y, x, y), 4e-15)
    ratio = evaluate_exactly(lambda x: mp.loggamma(x + 0.5) - mp.loggamma(x) - mp.log(x) / 2, POINTS)
    assert_allclose(special.log_gamma_ratio(POINTS, 0.5), ratio, 2e-14, 5e-15)
    assert special.log_gamma_ratio(np.inf, 3) == 0


def test_normal_log_cdf_matches_mpmath(instruction_set):
    x = np.concatenate([-POINTS[POINTS < 1e10], POINTS[POINTS < 9]])
    assert_allclose(special.normal_log_cdf(x), evaluate_exactly(lambda x: mp.log(mp.ncdf(x)), x), 2e-14)


def compute_student_log_density(y, df, loc, scale):
    z = (y - loc) / scale
    constant = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi * scale**2) / 2
    return constant - (df + 1) / 2 * mp.log1p(z * z / df)


def compute_negative_binomial_log_mass(y, mean, dispersion):
    r = 1 / dispersion
    log_coefficient = mp.loggamma(y + r) - mp.loggamma(r) - mp.loggamma(y + 1)
    return log_coefficient + r * mp.log(r / (r + mean)) + y * mp.log(mean / (r + mean))


def compute_gamma_log_density(y, mean, dispersion):
    k = 1 / dispersion
    return k * mp.log(k * y / mean) - k * y / mean - mp.log(y) - mp.loggamma(k)


COUNTS, MEANS = [0, 1, 7, 300, 1e14 + 3e6], [1e-18, 0.3, 280, 1e14]
POSITIVE_VALUES = [1e-18, 0.31, 5, 1e14 + 1e9]
DISTRIBUTIONS = {
    "student_t": (compute_student_log_density, [-1e200, -3, 0.1, 1e9], [1e-3, 1, 4.5, 1e7, 1e18], [0.2], [1e-18, 3]),
    "poisson": (lambda y, mean: y * mp.log(mean) - mean - mp.loggamma(y + 1), COUNTS, MEANS),
    "binomial": (
        lambda y, n, p: mp.log(mp.binomial(n, y)) + y * mp.log(p) + (n - y) * mp.log1p(-p),
        [0, 1, 7],
        [7, 20, 2.0**46],
        [1e-18, 2.0**-44, 0.25, 1 - 1e-12],
    ),
    "gamma": (compute_gamma_log_density, POSITIVE_VALUES, MEANS, [1e-10, 0.3, 1, 500]),
    "inverse_gaussian": (
        lambda y, mean, phi: -mp.log(2 * mp.pi * phi * y**3) / 2 - (y - mean) ** 2 / (2 * phi * mean**2 * y),
        POSITIVE_VALUES,
        MEANS,
        [1e-10, 2],
    ),
    "negative_binomial": (
        compute_negative_binomial_log_mass,
        COUNTS,
        MEANS,
        [1e-30, 1e-13, 0.01, 0.7, 1e4],
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_log_density_matches_mpmath(name, instruction_set):
    function, *grids = DISTRIBUTIONS[name]
    arguments = np.array(list(itertools.product(*grids))).T
    assert_allclose(run_kernel(name, "log_score", *arguments), evaluate_exactly(function, *arguments), 2e-13)


def compute_tweedie_log_density(y, mean, dispersion, power):
    rate, alpha = mean ** (2 - power) / ((2 - power) * dispersion), (2 - power) / (power - 1)
    scale, peak = dispersion * (power - 1) * mean ** (power - 1), y ** (2 - power) / ((2 - power) * dispersion)
    half_width = 12 * mp.sqrt(peak / (1 + alpha)) + 25
    logs = (
        j * (mp.log(rate) + alpha * mp.log(y / scale)) - mp.loggamma(j + 1) - mp.loggamma(j * alpha)
        for j in range(max(int(peak - half_width), 1), int(peak + half_width))
    )
    return mp.log(mp.fsum(map(mp.exp, logs))) - rate - y / scale - mp.log(y)


@pytest.mark.parametrize("power", [1.01, 1.06, 1.5, 1.9, 1.999])
def test_tweedie_series_matches_mpmath(power):
    rate = np.array([1e-9, 0.4, 1.5, 9, 29, 55, 99, 101, 700])
    y = np.geomspace(1e-3, 50, len(rate))
    arguments = y, 1.1 * y, y ** (2 - power) / ((2 - power) * rate), np.full(len(y), power)
    with mp.workdps(30):
        assert_allclose(
            run_kernel("tweedie", "log_score", *arguments),
            evaluate_exactly(compute_tweedie_log_density, *arguments),
            1e-12,
            1e-12,
        )


def test_tweedie_paths_agree(instruction_set):
    y = np.geomspace(1e-6, 1e18, 500)
    one_power = run_kernel("tweedie", "log_score", y, y, 0.7, 1.4)
    powers = np.r_[1.6, np.full(len(y) - 1, 1.4)]
    assert_allclose(run_kernel("tweedie", "log_score", y, y, 0.7, powers)[1:], one_power[1:], 1e-12, 1e-12)
    saddlepoint = -0.5 * np.log(2 * np.pi * 0.7 * y**1.4) - 1.4 * 1.6 * 0.7 / (24 * y**0.6)
    assert_allclose(one_power[y > 1e10], saddlepoint[y > 1e10], 0, 1e-12)
    assert_allclose(run_kernel("tweedie", "log_score", 0, 3.0, 0.7, 1.4), -(3**0.6) / (0.6 * 0.7), 1e-15)


def test_log_density_at_limits_and_outside_support_matches_scipy(instruction_set):
    y = np.array([-np.inf, -1, 0, 0.5, 3, np.nan])
    assert_allclose(run_kernel("student_t", "log_score", y, np.inf, 1, 2), stats.norm.logpdf(y, 1, 2), 1e-15)
    assert_allclose(run_kernel("normal", "log_score", y, 1, 2), stats.norm.logpdf(y, 1, 2), 1e-15)
    for mean in (0, 2):
        assert_allclose(run_kernel("poisson", "log_score", y, mean), stats.poisson.logpmf(y, mean), 1e-15)
        assert_allclose(
            run_kernel("negative_binomial", "log_score", y, mean, 0),
            stats.poisson.logpmf(y, mean),
            1e-15,
        )
    for p in (0, 1):
        assert_array_equal(run_kernel("binomial", "log_score", y, 3, p), stats.binom.logpmf(y, 3, p))
    assert_array_equal(run_kernel("gamma", "log_score", 0, 1, [0.5, 1, 2]), [-np.inf, 0, np.inf])
    assert_array_equal(run_kernel("tweedie", "log_score", [-1, np.inf, np.nan], 1, 1, 1.5), [-np.inf, -np.inf, np.nan])


def test_log_density_broadcasts_and_is_independent_of_thread_count():
    y, scale = np.linspace(-3, 3, 40_002)[::2, None], np.array([0.5, 2], np.float32)
    with limit_task_threads(2):
        threaded = run_kernel("student_t", "log_score", y, 4, 0, scale)
    with limit_task_threads(1):
        assert_array_equal(threaded, run_kernel("student_t", "log_score", y, 4, 0, scale))
    assert_allclose(threaded, stats.t.logpdf(y, 4, 0, scale.astype(float)), 1e-13)
    assert run_kernel("normal", "log_score", [], 0, 1).shape == (0,)
