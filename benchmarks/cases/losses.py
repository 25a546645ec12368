"""A portfolio's total loss against its simulation, and the distributions of claim sizes against scipy.stats."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.harness import Case, Comparison
from probreg import distributions

POLICY_COUNT = 500_000
SIMULATION_COUNT = 100

# From a size and a shape below 1: our distribution and SciPy's.
SEVERITIES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "gamma": (distributions.Gamma, lambda m, s: stats.gamma(1 / s, scale=m * s)),
    "lognormal": (lambda m, s: distributions.LogNormal(np.log(m), 2 * s), lambda m, s: stats.lognorm(2 * s, scale=m)),
    "weibull": (lambda m, s: distributions.Weibull(np.log(m), s), lambda m, s: stats.weibull_min(1 / s, scale=m)),
    "generalized pareto": (
        lambda m, s: distributions.GeneralizedPareto(m, 1.3 * s),
        lambda m, s: stats.genpareto(1.3 * s, scale=m),
    ),
    "gb2": (
        lambda m, s: distributions.GB2(np.log(m), 1, 1 / s, 1 + s),
        lambda m, s: stats.betaprime(1 / s, 1 + s, scale=m),
    ),
}


@functools.cache
def _simulate_policies(count: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    return rng.lognormal(-2.4, 0.5, count), rng.lognormal(7, 0.6, count), rng.uniform(0.4, 0.9, count)


def _compare_total(name: str, dispersion: float) -> Comparison:
    rates, sizes, shapes = _simulate_policies(POLICY_COUNT)
    build, build_peer = SEVERITIES[name]

    def compute_total() -> Any:
        frequency = distributions.NegativeBinomial(rates, dispersion)
        total = distributions.Compound(frequency, build(sizes, shapes)).sum()
        total.expected_shortfall(0.995, tail="upper")
        return total

    def simulate_totals() -> np.ndarray:
        rng, totals = np.random.default_rng(1), np.empty(SIMULATION_COUNT)
        for index in range(SIMULATION_COUNT):
            means = rng.gamma(1 / dispersion, rates * dispersion) if dispersion else rates
            rows = np.repeat(np.arange(POLICY_COUNT), rng.poisson(means))
            totals[index] = build_peer(sizes[rows], shapes[rows]).rvs(random_state=rng).sum()
        return totals

    return Comparison(
        compute_total,
        {f"{SIMULATION_COUNT} simulations": simulate_totals},
        lambda total, totals: bool(stats.kstest(totals, total.cdf).pvalue > 1e-3),
    )


def _compare_method(name: str, method: str) -> Comparison:
    levels, sizes, shapes = _simulate_policies(1_000_000)
    build, build_peer = SEVERITIES[name]
    x = np.minimum(levels, 0.99) if method == "isf" else sizes[::-1].copy()
    # Each side gets its own parametrization in advance. Each call checks the parameters, which we do when building.
    distribution, peer = build(sizes, shapes), build_peer(sizes, shapes)
    parameters = [getattr(distribution, field) for field in distribution._row_fields]
    return Comparison(
        lambda: getattr(type(distribution)(*parameters), method)(x),
        {"scipy.stats": lambda: getattr(peer, method)(x)},
        lambda result, expected: bool(np.allclose(result, expected, rtol=1e-7, atol=1e-10)),
    )


def _compare_mixture_crps() -> Comparison:
    """No peer has this score, so the baseline sums over the counts with SciPy."""
    means = np.random.default_rng(0).uniform(9_000, 10_000, 100) * (1 + 0.02 * np.arange(6))[:, None]
    y, counts = means.mean(axis=0).round(), np.arange(8_400, 11_700)[:, None, None]
    return Comparison(
        lambda: distributions.Mixture([distributions.Poisson(mean) for mean in means]).crps(y),
        {"scipy.stats": lambda: ((stats.poisson.cdf(counts, means).mean(axis=1) - (counts[:, 0] >= y)) ** 2).sum(0)},
        lambda result, expected: bool(np.allclose(result, expected, rtol=1e-7)),
    )


CASES = [
    *(
        Case(
            f"total of {POLICY_COUNT:,} {counts} policies, {name}", functools.partial(_compare_total, name, dispersion)
        )
        for name in SEVERITIES
        for counts, dispersion in (("poisson", 0), ("negative binomial", 1))
    ),
    *(
        Case(f"{method} {name}, 1,000,000 rows", functools.partial(_compare_method, name, method), 2)
        for name in SEVERITIES
        for method in ("logpdf", "sf", "isf")
        if name != "gamma"
    ),
    Case("crps of mixtures of six poissons, 100 rows", _compare_mixture_crps, 20),
]
