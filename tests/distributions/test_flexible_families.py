"""The heavy-tailed, skewed, bounded and zero-modified distributions, against formulas evaluated with mpmath."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from probreg.distributions import (
    GB2,
    Beta,
    BoxCoxT,
    GeneralizedPareto,
    Hurdle,
    LogLogistic,
    LogNormal,
    Mixture,
    NegativeBinomial,
    Normal,
    Ordinal,
    Poisson,
    SkewT,
    Weibull,
    ZeroInflated,
)

CONTINUOUS = [
    LogNormal(1, 0.02),
    LogNormal(-2, 2.5),
    Weibull(1, 0.1),
    Weibull(0, 3),
    LogLogistic(1, 0.2),
    LogLogistic(1, 1),
    LogLogistic(0, 1.6),
    GB2(1, 0.5, 2, 3),
    GB2(0, 0.02, 0.05, 0.03),
    GB2(0, 2, 0.7, 1.5),
    GB2(-3, 3, 150, 60),
    GB2(0.5, 0.4, 1, 300),
    GB2(0, 2, 1, 1.5),
    GeneralizedPareto(2, 0.3),
    GeneralizedPareto(2, 0),
    GeneralizedPareto(2, 1.2),
    GeneralizedPareto(2, -0.2),
    SkewT(4, 1, 2, 1.7),
    SkewT(0.8, 0, 1, 0.4),
    SkewT(np.inf, 0, 1, 0.4),
    BoxCoxT(20, 0.1, 0.7, 6),
    BoxCoxT(20, 0.15, -1.4, 9),
    BoxCoxT(2, 0.8, 2, 3),
    BoxCoxT(2, 0.5, -0.8, np.inf),
    BoxCoxT(2, 0.5, 0, np.inf),
    Beta(0.3, 0.1),
    Beta(0.05, 0.2),
]


def compute_exact_t_cdf(t, df):
    if mp.isinf(df):
        return mp.ncdf(t)
    tail = mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
    return tail if t < 0 else 1 - tail


def compute_exact_cdf(distribution, y):
    fields = [mp.mpf(float(getattr(distribution, name))) for name in distribution._row_fields]
    match distribution, fields:
        case LogNormal(), [loc, scale]:
            return mp.ncdf(mp.log(y), loc, scale)
        case Weibull(), [loc, scale]:
            return -mp.expm1(-((y / mp.exp(loc)) ** (1 / scale)))
        case LogLogistic(), [loc, scale]:
            return 1 / (1 + (y / mp.exp(loc)) ** (-1 / scale))
        case GB2(), [loc, scale, p, q]:
            odds = (y / mp.exp(loc)) ** (1 / scale)
            if odds > 1:
                return 1 - mp.betainc(q, p, 0, 1 / (1 + odds), regularized=True)
            return mp.betainc(p, q, 0, odds / (1 + odds), regularized=True)
        case GeneralizedPareto(), [scale, xi]:
            return 1 - ((1 + xi * y / scale) ** (-1 / xi) if xi else mp.exp(-y / scale))
        case SkewT(), [df, loc, scale, skew]:
            if y < loc:
                return 2 / (1 + skew**2) * compute_exact_t_cdf((y - loc) * skew / scale, df)
            return 1 - 2 / (1 + skew**-2) * compute_exact_t_cdf((loc - y) / skew / scale, df)
        case BoxCoxT(), [loc, scale, power, df]:
            if not power:
                return compute_exact_t_cdf(mp.log(y / loc) / scale, df)
            truncated = compute_exact_t_cdf(-1 / (scale * abs(power)), df)
            cdf = compute_exact_t_cdf(((y / loc) ** power - 1) / (power * scale), df)
            return (cdf - truncated * (power > 0)) / (1 - truncated)
        case _, [mean, dispersion]:
            return mp.betainc(mean / dispersion, (1 - mean) / dispersion, 0, y, regularized=True)


def integrate_quantiles(distribution, function, low=0.0, high=1.0):
    """Integrate function(quantile, lower tail, upper tail) over the levels from `low` to `high`."""
    total, mode_level = 0.0, distribution.cdf(distribution.loc) if isinstance(distribution, SkewT) else 0.5
    for start, end in itertools.pairwise(np.unique(np.clip([0, 0.5, mode_level, 1], low, high))):
        if end <= 0.5:
            result = integrate.tanhsinh(lambda u: function(distribution.ppf(u), u, 1 - u), start, end, minlevel=5)
        else:
            result = integrate.tanhsinh(
                lambda u: function(distribution.isf(u), 1 - u, u), 1 - end, 1 - start, minlevel=5
            )
        total += result.integral
    return total


@pytest.mark.parametrize("distribution", CONTINUOUS, ids=repr)
def test_tails_and_density_match_mpmath(distribution):
    is_bounded = np.isfinite(distribution.support()[1])
    with mp.workdps(110):
        for level, is_upper in itertools.product([1e-60, 1e-9, 0.004, 0.3, 0.6], [False, True]):
            if is_bounded and is_upper and level < 1e-9:
                continue
            y = distribution.isf(level) if is_upper else distribution.ppf(level)
            cdf, step = compute_exact_cdf(distribution, mp.mpf(y)), mp.mpf(y) * mp.mpf(10) ** -20
            density = (compute_exact_cdf(distribution, y + step) - cdf) / step
            assert float(1 - cdf if is_upper else cdf) == pytest.approx(level, rel=1e-9, abs=0)
            actual = [distribution.logcdf(y), distribution.logsf(y), distribution.log_score(y)]
            assert_allclose(actual, [float(mp.log(value)) for value in (cdf, 1 - cdf, density)], rtol=1e-10)


@pytest.mark.parametrize("distribution", CONTINUOUS, ids=repr)
def test_moments_shortfall_and_crps_match_quantile_integrals(distribution):
    far, farther = distribution.isf([1e-40, 1e-50])
    tail_index = np.inf if farther < 2 * far else 10 / np.log10(farther / far)
    if tail_index > 1.01:
        mean = integrate_quantiles(distribution, lambda x, *_: x)
        assert distribution.mean() == pytest.approx(mean, rel=1e-8)
        for level in (0.5, 0.995):
            expected = integrate_quantiles(distribution, lambda x, *_: x, low=level) / (1 - level)
            assert distribution.expected_shortfall(level, tail="upper") == pytest.approx(expected, rel=1e-8)
    else:
        assert distribution.mean() == distribution.expected_shortfall(0.9, tail="upper") == np.inf
    expected = integrate_quantiles(distribution, lambda x, *_: (x - mean) ** 2) if tail_index > 2.01 else np.inf
    assert distribution.var() == pytest.approx(expected, rel=1e-8)
    for level in (0.001, 0.4, 0.99):
        y = distribution.ppf(level)
        below = integrate_quantiles(distribution, lambda x, lower, _, y=y: 2 * lower * (y - x), high=level)
        above = integrate_quantiles(distribution, lambda x, _, upper, y=y: 2 * upper * (x - y), low=level)
        assert distribution.crps(y) == pytest.approx(below + above, rel=1e-7)
        if level <= 0.5 and (tail_index > 1.01 or distribution.support()[0] == 0):
            expected = -integrate_quantiles(distribution, lambda x, *_: x, high=level) / level
            assert distribution.expected_shortfall(1 - level, tail="lower") == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("distribution", CONTINUOUS, ids=repr)
def test_methods_outside_support_give_limits(distribution):
    low, high = distribution.support()
    y = np.array([-np.inf, low - 1, high + 1, np.inf])
    assert_array_equal([distribution.cdf(y), distribution.sf(y)], [[0, 0, 1, 1], [1, 1, 0, 0]])
    assert_array_equal(distribution.log_score(y), -np.inf)
    assert_allclose(distribution.crps(y), distribution.crps([low, low, high, high]) + np.array([np.inf, 1, 1, np.inf]))


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (Weibull(np.log(2), [0.5, 1, 2]), [0, 0.5, np.inf]),
        (GB2(0, 2, [3, 2, 1], 1), [0, 1, np.inf]),
        (LogNormal(0, 5), 0),
        (Beta([0.5, 0.25, 0.125], 0.25), [0, 3, np.inf]),
        (BoxCoxT(1, 1, [2, 1, 0.5, 0], 1), [0, 2 / (3 * np.pi), np.inf, np.inf]),
    ],
    ids=repr,
)
def test_pdf_at_zero_is_limit(distribution, expected):
    assert_allclose(distribution.pdf(0), expected)


@pytest.mark.parametrize(
    "distribution",
    [LogLogistic(0, 2), GeneralizedPareto(1, 2), GB2(0, 1, 1, 0.5), SkewT(0.5), BoxCoxT(1, 0.1, [0, -0.5], 5)],
    ids=repr,
)
def test_crps_at_tail_index_one_half_is_infinite(distribution):
    for candidate in (distribution, Mixture([distribution, distribution])):
        assert_array_equal([candidate.crps(1), candidate.mean(), candidate.var()], np.inf)


def test_gb2_with_large_shapes_approaches_limits():
    y, q = np.array([0.1, 1, 4]), 1e12
    for actual, expected in [
        (GB2(0.7 * np.log(q), 0.7, 1, q), Weibull(0, 0.7)),
        (GB2(0, np.sqrt(q / 2), q, q), LogNormal(0, 1)),
        (GB2(np.sqrt(q / 3) * 2**0.5 * np.log(2), np.sqrt(q / 3) * 2**0.5, q, 2 * q), LogNormal(0, 1)),
    ]:
        for method in ("log_score", "logsf", "crps"):
            assert_allclose(getattr(actual, method)(y), getattr(expected, method)(y), rtol=2e-5)
        assert_allclose([actual.var(), actual.isf(1e-4)], [expected.var(), expected.isf(1e-4)], rtol=2e-5)


@pytest.mark.parametrize("wrapper", [ZeroInflated, Hurdle])
@pytest.mark.parametrize("zero", [0, 1e-12, 0.3, 1])
@pytest.mark.parametrize(("mean", "dispersion"), [(1e-7, 0), (2, 0), (90, 0), (5, 1.5)])
def test_zero_modified_counts_match_sums_of_masses(wrapper, zero, mean, dispersion):
    distribution, counts = wrapper(NegativeBinomial(mean, dispersion), zero), np.arange(900.0)
    masses = (stats.nbinom(1 / dispersion, 1 / (1 + mean * dispersion)) if dispersion else stats.poisson(mean)).pmf(
        counts
    )
    if wrapper is Hurdle:
        masses = np.append(0, masses[1:] / masses[1:].sum())
    masses = (1 - zero) * masses + zero * (counts == 0)
    cdf, sf, y = masses.cumsum(), np.append(masses[:0:-1].cumsum()[::-1], 0), counts[:200]
    for method, expected in [("pmf", masses), ("cdf", cdf), ("sf", sf)]:
        assert_allclose(getattr(distribution, method)(y), expected[:200], rtol=1e-10, atol=1e-290)
    mean = masses @ counts
    assert_allclose([distribution.mean(), distribution.var()], [mean, masses @ (counts - mean) ** 2], 1e-9, 1e-14)
    assert_allclose(distribution.crps(y), ((cdf - (counts >= y[:, None])) ** 2).sum(axis=1), 1e-9, 1e-12)
    y = y[((masses > 1e-9 * cdf) & (masses > 1e-9 * sf) & (masses > 1e-200))[:200]]
    assert_array_equal([distribution.ppf(distribution.cdf(y)), distribution.isf(distribution.sf(y))], [y, y])


def test_ordinal_with_labels_has_mean_of_positions():
    expected = np.array([[0.7, 0.1, 0.1, 0.1], [0.2, 0.2, 0.4, 0.2], [0, 1e-40, 0, 1]])
    distribution = Ordinal(expected, ["d", "c", "b", "a"])
    assert distribution.median().tolist() == ["d", "b", "a"]
    for candidate in (distribution, Mixture([distribution, distribution])):
        assert_allclose(candidate.mean(), expected @ np.arange(4))
        assert_allclose(candidate.log_score("c"), np.log(expected[:, 1]))


def test_large_batch_matches_its_rows():
    rng = np.random.default_rng(0)
    loc, y, rows = rng.normal(size=20_000), rng.poisson(2, (2, 20_000)), [0, 9_000, 19_999]
    for distribution in (GB2(loc, 0.5, 2, 3), Hurdle(Poisson(np.exp(loc)), 0.2)):
        assert_allclose(distribution.crps(y)[:, rows], distribution[rows].crps(y[:, rows]), rtol=1e-13)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Beta([0.5, 1], 1), r"mean must lie in \(0, 1\), but it is 1.0 in row 1"),
        (lambda: BoxCoxT(0, 1, 1, 5), "loc must lie in"),
        (lambda: ZeroInflated(Normal(), 0.5), "counts must be a distribution of counts"),
        (lambda: ZeroInflated(Poisson([1, 2]), [0.1, 0.2, 0.3]), "do not broadcast"),
        (lambda: Hurdle(Poisson([1, 0]), 0.5), "mean of counts.*row 1"),
    ],
)
def test_constructor_rejects_invalid_parameters(call, message):
    with pytest.raises(ValueError, match=message):
        call()


shapes = st.floats(-4, 8).map(lambda exponent: 10.0**exponent)


@settings(max_examples=40)
@given(st.floats(-3, 1.5), shapes, shapes, st.floats(-4, 4), st.floats(-30, 30))
def test_extreme_parameters_give_valid_results(log_scale, first, second, power, log_y):
    scale, y = 10.0**log_scale, 10.0**log_y
    for distribution in (
        *(family(power, scale) for family in (LogNormal, Weibull, LogLogistic)),
        GB2(-scale * np.log(first / second), scale, first, second),
        GeneralizedPareto(first, power),
        SkewT(first, 0, scale, 10.0**power),
        BoxCoxT(second, scale, power, first),
        Beta(first / (first + second), 1 / (first + second)),
    ):
        assert distribution.cdf(y) + distribution.sf(y) == pytest.approx(1, abs=1e-12), distribution
        assert distribution.ppf(0.01) <= distribution.median() <= distribution.isf(1e-9), distribution
        assert distribution.crps(y) >= 0, distribution
        assert distribution.var() >= 0, distribution
        values = [distribution.log_score(y), distribution.mean(), distribution.sample(rng=0)]
        assert not np.isnan([*values, distribution.expected_shortfall(0.9, tail="upper")]).any(), distribution
