"""The contract of every univariate distribution, and its agreement with SciPy."""

import copy
import dataclasses
import operator
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_limits

from probreg.distributions import (
    GB2,
    Beta,
    Binomial,
    BoxCoxT,
    Categorical,
    Compound,
    Gamma,
    GeneralizedPareto,
    Hurdle,
    InverseGaussian,
    LogLogistic,
    LogNormal,
    Mixture,
    NegativeBinomial,
    Normal,
    Ordinal,
    Poisson,
    SkewT,
    StudentT,
    Tweedie,
    Weibull,
    ZeroInflated,
)
from probreg.errors import SingularScatterError

MEAN, PHI = np.array([0.4, 3.0, 60.0]), np.array([1.5, 0.3, 0.05])
WITH_SCIPY = [
    (Normal(MEAN, PHI), stats.norm(MEAN, PHI)),
    (StudentT([5, 9, np.inf], MEAN, 2), stats.t([5, 9, np.inf], MEAN, 2)),
    (StudentT(6, MEAN, PHI), stats.t(6, MEAN, PHI)),
    (Poisson(mean=MEAN), stats.poisson(MEAN)),
    (Gamma(mean=MEAN, dispersion=PHI), stats.gamma(1 / PHI, scale=MEAN * PHI)),
    (Gamma(MEAN, 0.5), stats.gamma(2, scale=MEAN / 2)),
    (InverseGaussian(MEAN, PHI), stats.invgauss(MEAN * PHI, scale=1 / PHI)),
    (NegativeBinomial(MEAN, PHI), stats.nbinom(1 / PHI, 1 / (1 + MEAN * PHI))),
    (NegativeBinomial(MEAN, 0), stats.poisson(MEAN)),
    (Binomial([0.2, 0.61, 0.97], [1, 9, 400]), stats.binom([1, 9, 400], [0.2, 0.61, 0.97])),
    (LogNormal(np.log(MEAN), PHI / 3), stats.lognorm(PHI / 3, scale=MEAN)),
    (Weibull(np.log(MEAN), PHI), stats.weibull_min(1 / PHI, scale=MEAN)),
    (LogLogistic(np.log(MEAN), 0.1), stats.fisk(10, scale=MEAN)),
    (GB2(np.log(MEAN), 1, 1 / PHI, 9), stats.betaprime(1 / PHI, 9, scale=MEAN)),
    (GeneralizedPareto(MEAN, [0.1, 0, -0.4]), stats.genpareto([0.1, 0, -0.4], scale=MEAN)),
    (Beta(0.4, PHI), stats.beta(0.4 / PHI, 0.6 / PHI)),
]
DISTRIBUTIONS = [
    *(distribution for distribution, _ in WITH_SCIPY),
    Tweedie(MEAN, PHI, 1.4),
    Tweedie(MEAN, PHI, [1, 1.7, 2]),
    Categorical([[0.2, 0.8, 0], [0.1, 0.3, 0.6], [0, 0, 1]]),
    Mixture([Normal(MEAN, 1), Normal(0, PHI)], [[0.5, 0.5], [1, 0], [0.1, 0.9]]),
    Mixture([Poisson(MEAN), Poisson(7)]),
    SkewT([7, 9, np.inf], MEAN, 2, PHI),
    BoxCoxT(MEAN, PHI, [1.5, -6, 0], [8, 5, np.inf]),
    Ordinal(np.diff(1 / (1 + np.exp(PHI[:, None] - [-np.inf, -1, 0.5, 2, np.inf])))),
    ZeroInflated(Poisson(MEAN), [0.3, 0, 0.6]),
    Hurdle(NegativeBinomial(MEAN, PHI), 0.3),
    LogNormal(PHI, 1).layer(1, [2, 5, 20]),
    Compound(NegativeBinomial(MEAN, PHI), Gamma(2, PHI).layer(0.5, 3)),
    Mixture([Weibull(0, PHI), Weibull(1, 0.5)]),
    Mixture([Hurdle(Poisson(MEAN), 0.2), Hurdle(Poisson(3), 0.5)]),
    Mixture([Tweedie(MEAN, 2, 1.5), Tweedie(1, 1, 1.5)]),
]
METHODS = ("log_score", "cdf", "sf", "logcdf", "logsf", "crps", "ppf", "isf")
parametrize_distributions = pytest.mark.parametrize("distribution", DISTRIBUTIONS, ids=repr)


@pytest.mark.parametrize(
    ("distribution", "peer"), WITH_SCIPY, ids=[repr(distribution) for distribution, _ in WITH_SCIPY]
)
def test_univariate_methods_match_scipy(distribution, peer):
    q = np.linspace(0.013, 0.987, 20)[:, None]
    y = np.vstack([peer.ppf(q), np.tile([[-1.0], [0.5], [np.inf], [-np.inf], [np.nan]], 3)])
    for method in ("cdf", "sf"):
        assert_allclose(getattr(distribution, method)(y), getattr(peer, method)(y), rtol=1e-11)
    for method in ("logpmf", "pmf") if distribution.discrete else ("logpdf", "pdf"):
        assert_allclose(getattr(distribution, method)(y[:-3]), getattr(peer, method)(y[:-3]), rtol=1e-10)
    for method, arguments in [("ppf", [q]), ("isf", [q]), ("interval", [0.9]), ("support", [])]:
        assert_allclose(getattr(distribution, method)(*arguments), getattr(peer, method)(*arguments), rtol=1e-10)
    for method in ("mean", "var", "std", "median"):
        assert_allclose(getattr(distribution, method)(), getattr(peer, method)(), rtol=1e-10)
    assert distribution.rvs((5, 3), random_state=np.random.RandomState(0)).shape == (5, 3)


def test_student_t_undefined_moments_match_scipy():
    df = [0.5, 1, 1.5, 2, 3]
    for method in ("mean", "var", "std"):
        assert_allclose(getattr(StudentT(df, 1, 2), method)(), getattr(stats.t(df, 1, 2), method)())


@parametrize_distributions
def test_sample_matches_distribution(distribution):
    draws = distribution.sample(4000, rng=1)
    assert draws.shape == (4000, 3)
    assert_array_equal(draws, distribution.sample(4000, rng=np.random.default_rng(1)))
    uniform = distribution.pit(draws, rng=1)
    assert stats.kstest(uniform, "uniform").pvalue.min() > 1e-4
    assert_allclose(stats.norm.cdf(distribution.quantile_residuals(draws, rng=1)), uniform, atol=1e-12)
    if type(distribution) is not Categorical:
        assert (abs(draws.mean(axis=0) - distribution.mean()) < 4 * distribution.std() / np.sqrt(4000)).all()
        assert_allclose(draws.var(axis=0), distribution.var(), rtol=0.3)


@parametrize_distributions
def test_indexed_rows_match_batch_results(distribution):
    assert (
        len(distribution),
        distribution.shape,
        distribution[1].shape,
        distribution[1:].shape,
        distribution[:, None].shape,
    ) == (3, (3,), (), (2,), (3, 1))
    for method in METHODS:
        x = 0.7 if method in ("ppf", "isf") else 1.0
        batch_values = getattr(distribution, method)(x)
        assert_allclose([getattr(row, method)(x) for row in distribution], batch_values, rtol=1e-12)
        assert_allclose(getattr(distribution[[2, 0]], method)(x), batch_values[[2, 0]], rtol=1e-12)
        assert_allclose(
            getattr(distribution[np.array([True, False, True])], method)([[x]] * 4), [batch_values[::2]] * 4, rtol=1e-12
        )
        assert isinstance(getattr(distribution[0], method)(x), (float, np.integer))
        assert getattr(distribution[:0], method)(x).shape == (0,)
    with pytest.raises(IndexError):
        distribution[3]
    with pytest.raises(TypeError, match="single distribution"):
        len(distribution[0])


@parametrize_distributions
def test_copy_preserves_values_and_immutability(distribution):
    for clone in (pickle.loads(pickle.dumps(distribution)), copy.deepcopy(distribution), distribution[:]):
        assert_array_equal(clone.crps(1), distribution.crps(1))
        for field in dataclasses.fields(clone):
            with pytest.raises(dataclasses.FrozenInstanceError):
                setattr(clone, field.name, 1)
            value = getattr(clone, field.name)
            assert not isinstance(value, np.ndarray) or not value.flags.writeable


@parametrize_distributions
def test_methods_propagate_nan(distribution):
    for method in METHODS[: 6 if isinstance(distribution, Categorical) else None]:
        assert np.isnan(getattr(distribution, method)([np.nan, 1, 1])).tolist() == [True, False, False]


@pytest.mark.parametrize(
    "distribution",
    [
        Tweedie([2, 0, 2, 2, 2, 2, 2], 0.5, [1.5, 1.5, 2, 1, 2, 1.5, 1.2]),
        StudentT([4, np.inf, 4, 9, 4], 0, 2),
        Binomial([0.3, 1, 0.9, 0, 0.3], 6),
        NegativeBinomial([2, 0, 2, 2], [0.5, 0.5, 0, 0.5]),
    ],
    ids=repr,
)
def test_limiting_cases_do_not_affect_adjacent_rows(distribution):
    calls = [operator.methodcaller(method, 0.5) for method in METHODS]
    for call in (*calls, operator.methodcaller("expected_shortfall", 0.9, tail="lower")):
        assert_allclose(call(distribution), [call(row) for row in distribution], rtol=1e-13)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("cov", []), ("marginals", []), ("marginal", [0]), ("project", [[1]]), ("condition", [{}]), ("energy_score", [0])],
)
def test_joint_method_rejects_univariate_distribution(method, arguments):
    with pytest.raises(ValueError, match=f"{method} needs several outputs"):
        getattr(Normal(MEAN), method)(*arguments)


def test_constructor_copies_parameters():
    mean = np.ones(3)
    distribution = Poisson(mean)
    mean[0] = 5
    distribution.mean()[1] = 5
    assert distribution.mean().tolist() == [1, 1, 1]


def test_methods_accept_lists_frames_and_strided_arrays():
    distribution, y = Gamma(pd.Series([1, 2, 3]), np.float32(0.5)), np.array([1.0, 9, 2, 9, 3])
    for method in (distribution.log_score, distribution.crps):
        for outcomes in (y[::2], [1, 2, 3], y[::2].astype("f4"), pd.DataFrame({"y": [1, 2, 3]})):
            assert_array_equal(method(outcomes), method(y[::2].copy()))


@pytest.mark.parametrize(
    "distribution", [Poisson(0), NegativeBinomial(0, 2), Tweedie(0, 1, 1.5), Binomial(0, 4), Binomial(0.3, 0)], ids=repr
)
def test_zero_mean_gives_point_mass(distribution):
    assert_allclose(distribution.log_score([0, 1]), [0, -np.inf])
    assert (distribution.cdf([-1, 0]).tolist(), distribution.interval(0.9), distribution.crps(-2)) == (
        [0, 1],
        (0, 0),
        2,
    )
    assert not distribution.sample(5).any()


def test_log_score_rejects_zero_scale():
    distribution = Normal.unchecked(loc=np.array([1.0, 2.0]), scale=0.0)
    assert_array_equal([distribution.ppf(0.1), distribution.crps(0), distribution.cdf(1)], [[1, 2], [1, 2], [1, 0]])
    with pytest.raises(SingularScatterError, match="fitted exactly"):
        distribution.log_score(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Normal(0, [1, 0]), r"scale must lie in \(0, inf\), but it is 0.0 in row 1"),
        (lambda: Poisson(np.nan), "mean must lie in"),
        (lambda: StudentT(0), "df must lie in"),
        (lambda: Tweedie(1, 1, 0.5), r"power must lie in \[1, 2\]"),
        (lambda: Binomial(0.5, 2.5), "whole numbers"),
        (lambda: Binomial(0.5, complement=0.4), "sum to 1"),
        (lambda: Gamma([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: Normal("a"), "not a number"),
        (lambda: Normal(MEAN).ppf([0.05, 0.95]), r"a column \(q\[:, None\]\)"),
        (lambda: Normal().interval(90), "coverage must lie in"),
        (lambda: Normal(MEAN).sample(10**10), "limit"),
        (lambda: Normal(MEAN).rvs(5), "does not end in"),
        (lambda: Normal().sample(2, rng="a"), "rng must be"),
        (lambda: Poisson(np.ones(10**5)).cdf(np.ones((10**6, 1))), "limit"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_results_do_not_depend_on_thread_count():
    distribution = Tweedie(np.random.default_rng(0).gamma(2, 2, 8000), 1.3, 1.6)
    with threadpool_limits(1, user_api="openmp"):
        serial = distribution.ppf(0.9), distribution.crps(2)
    assert_array_equal((distribution.ppf(0.9), distribution.crps(2)), serial)


magnitudes = st.floats(-30, 30).map(lambda exponent: 10.0**exponent)


@given(magnitudes, magnitudes, magnitudes, st.floats(1.001, 1.999999))
def test_extreme_parameters_give_valid_results(mean, dispersion, y, power):
    for distribution in (
        *(family(mean, dispersion) for family in (Normal, Gamma, InverseGaussian, NegativeBinomial)),
        StudentT(mean, 0, dispersion),
        Poisson(mean),
        Tweedie(mean, dispersion, power),
    ):
        assert distribution.cdf(y) + distribution.sf(y) == pytest.approx(1, abs=1e-12), distribution
        assert -np.inf < min(distribution.logcdf(y), distribution.logsf(y)) <= np.log(0.5), distribution
        assert distribution.crps(y) >= -1e-13 * mean, distribution
        assert distribution.ppf(0.01) <= distribution.median() <= distribution.isf(1e-9), distribution


def test_import_loads_no_heavy_library():
    code = (
        "import sys, probreg.scoring; from probreg.distributions import Tweedie; Tweedie(1, 1, 1.5).ppf(0.9);"
        "print(*(name for name in ('scipy.stats', 'scipy.special', 'sklearn', 'pandas') if name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
