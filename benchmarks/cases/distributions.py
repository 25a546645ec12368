"""Univariate distributions against scipy.stats and scoringrules. Every call builds one, as a prediction does."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scoringrules
from scipy import stats

from benchmarks.harness import Case, Comparison
from probreg import distributions as distributions

MILLION = 1_000_000

# From the mean and a scale near 1: our distribution, SciPy's with its arguments, and scoringrules' CRPS.
DISTRIBUTIONS: dict[str, tuple[Callable[..., Any], Any, Callable[..., tuple], Callable[..., Any] | None]] = {
    "normal": (distributions.Normal, stats.norm, lambda m, s: (m, s), scoringrules.crps_normal),
    "t": (
        lambda m, s: distributions.StudentT(4.5, m, s),
        stats.t,
        lambda m, s: (4.5, m, s),
        lambda y, m, s: scoringrules.crps_t(y, 4.5, m, s),
    ),
    "t with a df for each row": (
        lambda m, s: distributions.StudentT(2 + 9 * s, m, s),
        stats.t,
        lambda m, s: (2 + 9 * s, m, s),
        lambda y, m, s: scoringrules.crps_t(y, 2 + 9 * s, m, s),
    ),
    "poisson": (
        lambda m, s: distributions.Poisson(m),
        stats.poisson,
        lambda m, s: (m,),
        lambda y, m, s: scoringrules.crps_poisson(y, m),
    ),
    "poisson of large counts": (
        lambda m, s: distributions.Poisson(20 + 4 * m),
        stats.poisson,
        lambda m, s: (20 + 4 * m,),
        None,
    ),
    "gamma": (
        lambda m, s: distributions.Gamma(m, s),
        stats.gamma,
        lambda m, s: (1 / s, 0, m * s),
        lambda y, m, s: scoringrules.crps_gamma(y, 1 / s, scale=m * s),
    ),
    "inverse gaussian": (distributions.InverseGaussian, stats.invgauss, lambda m, s: (m * s, 0, 1 / s), None),
    "negative binomial": (
        distributions.NegativeBinomial,
        stats.nbinom,
        lambda m, s: (1 / s, 1 / (1 + m * s)),
        lambda y, m, s: scoringrules.crps_negbinom(y, 1 / s, mu=m),
    ),
    "binomial": (
        lambda m, s: distributions.Binomial(m / (m + 4), 20),
        stats.binom,
        lambda m, s: (20, m / (m + 4)),
        None,
    ),
}


@functools.cache
def _simulate_data(name: str, rows: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    mean, scale = np.exp(rng.normal(1, 0.7, rows)), rng.uniform(0.2, 1.2, rows)
    return (
        mean,
        scale,
        DISTRIBUTIONS[name][0](mean, scale).sample(rng=rng).astype(float),
        rng.uniform(0.001, 0.999, rows),
    )


def _is_close(result: np.ndarray, peer_result: np.ndarray) -> bool:
    return bool(np.allclose(result, peer_result, rtol=1e-7, atol=1e-10))


def _compare_method(name: str, method: str, rows: int) -> Comparison:
    build, scipy_distribution, arguments, crps = DISTRIBUTIONS[name]
    mean, scale, y, q = _simulate_data(name, rows)
    x, density = q if method == "ppf" else y, "logpmf" if hasattr(scipy_distribution, "pmf") else "logpdf"
    if method == "crps":
        peers = {"scoringrules": lambda: crps(y, mean, scale)}
    else:
        call = getattr(scipy_distribution, density if method == "log_score" else method)
        peers = {"scipy.stats": lambda: call(x, *arguments(mean, scale))}
    return Comparison(lambda: getattr(build(mean, scale), method)(x), peers, _is_close)


def _compare_one_row() -> Comparison:
    """The peer only builds its frozen distribution."""
    loc, scale = np.array([0.3]), np.array([1.2])
    return Comparison(
        lambda: distributions.StudentT(4, loc, scale).log_score(0.1), {"scipy.stats": lambda: stats.t(4, loc, scale)}
    )


def _compare_tweedie_quantiles(dispersion: float) -> Comparison:
    """No peer has Tweedie quantiles, so the baseline is SciPy's gamma quantile on the same rows."""
    mean, _, _, q = _simulate_data("gamma", MILLION)
    return Comparison(
        lambda: distributions.Tweedie(mean, dispersion, 1.55).ppf(q),
        {"scipy.stats gamma": lambda: stats.gamma.ppf(q, 2.0, scale=mean)},
    )


def _create_case(name: str, method: str, rows: int = MILLION) -> Case:
    floor = 3 if method == "log_score" and rows == MILLION else 2
    return Case(f"{method} {name}, {rows:,} rows", functools.partial(_compare_method, name, method, rows), floor)


CASES = [
    *(_create_case(name, method) for method in ("log_score", "cdf") for name in DISTRIBUTIONS),
    # SciPy needs many seconds for a million of the other distributions' quantiles.
    *(_create_case(name, "ppf", MILLION if name in ("normal", "t", "gamma") else 100_000) for name in DISTRIBUTIONS),
    *(_create_case(name, "crps") for name in DISTRIBUTIONS if DISTRIBUTIONS[name][3]),
    *(_create_case("gamma", method, rows) for rows in (100, 10_000) for method in ("log_score", "cdf", "ppf", "crps")),
    Case("one row built and scored", _compare_one_row, 3),
    *(
        Case(
            f"tweedie quantiles, dispersion {phi}, 1,000,000 rows",
            functools.partial(_compare_tweedie_quantiles, phi),
            floor,
        )
        for phi, floor in [(10, 2), (1, 0.6), (0.02, 0.25)]
    ),
]
