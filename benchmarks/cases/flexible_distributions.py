"""The distributions of distributional regression against scipy.stats, and the CRPS of mixtures."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.harness import Case, Comparison
from probreg import distributions

ROW_COUNT = 100_000

# From a positive location and a scale below 1: our distribution, and SciPy's.
DISTRIBUTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "lognormal": (distributions.LogNormal, lambda m, s: stats.lognorm(s, scale=np.exp(m))),
    "weibull": (distributions.Weibull, lambda m, s: stats.weibull_min(1 / s, scale=np.exp(m))),
    "loglogistic": (distributions.LogLogistic, lambda m, s: stats.fisk(1 / s, scale=np.exp(m))),
    "generalized pareto": (distributions.GeneralizedPareto, lambda m, s: stats.genpareto(s, scale=m)),
    "beta": (lambda m, s: distributions.Beta(m / 4, s / 4), lambda m, s: stats.beta(m / s, (4 - m) / s)),
    "gb2 as beta prime": (lambda m, s: distributions.GB2(0, 1, m, 3 / s), lambda m, s: stats.betaprime(m, 3 / s)),
    "skew t as t": (lambda m, s: distributions.SkewT(3 / s, m, s), lambda m, s: stats.t(3 / s, m, s)),
    "beta-binomial": (
        lambda m, s: distributions.BetaBinomial(m / 4, 20, s / 4),
        lambda m, s: stats.betabinom(20, m / s, (4 - m) / s),
    ),
}


def compare_method(name: str, method: str, row_count: int) -> Comparison:
    rng, (build, build_peer) = np.random.default_rng(0), DISTRIBUTIONS[name]
    parameters = rng.uniform(1, 3, row_count), rng.uniform(0.2, 0.45, row_count)
    x = rng.uniform(0.001, 0.999, row_count) if method == "ppf" else build(*parameters).sample(rng=rng)
    peer_method = method if method != "log_score" else "logpmf" if build(*parameters).discrete else "logpdf"
    return Comparison(
        lambda: getattr(build(*parameters), method)(x),
        {"scipy.stats": lambda: getattr(build_peer(*parameters), peer_method)(x)},
        partial(np.allclose, rtol=1e-7, atol=1e-10),
    )


def compare_mixture_crps(build: Callable[[np.ndarray], distributions.Distribution], mean: float) -> Comparison:
    """No peer has this CRPS. The baseline is the cdf at the points that a plain quadrature would need."""
    rng = np.random.default_rng(0)
    means = mean * rng.uniform(0.5, 1.5, 500)
    components = [build(means * rng.lognormal(0, 0.02, len(means))) for _ in range(6)]
    y = distributions.Mixture(components).sample(rng=rng)
    points = np.linspace(0, 3, 300)[:, None] * means
    return Comparison(
        lambda: distributions.Mixture(components).crps(y),
        {"our cdf at 300 points": lambda: distributions.Mixture(components).cdf(points)},
    )


CASES = [
    *(
        # SciPy loops over the rows of a beta-binomial's cdf and quantiles in Python.
        Case(f"{method} {name}, {row_count:,} rows", partial(compare_method, name, method, row_count), 2)
        for name in DISTRIBUTIONS
        for method in ("log_score", "cdf", "ppf")
        for row_count in [300 if name == "beta-binomial" and method != "log_score" else ROW_COUNT]
    ),
    *(
        Case(f"crps of a {name} mixture, mean {mean:,}", partial(compare_mixture_crps, build, mean), floor)
        for name, build, mean, floor in [
            # Each floor is 20 times the speed of the first release.
            ("poisson", distributions.Poisson, 3, 40),
            ("poisson", distributions.Poisson, 10_000, 1.6),
            ("negative binomial", lambda mean: distributions.NegativeBinomial(mean, 0.5), 30, 6),
            ("binomial", lambda mean: distributions.Binomial(mean / 20, 20), 6, 70),
            ("tweedie", lambda mean: distributions.Tweedie(mean, 2, 1.5), 5, 5),
        ]
    ),
]
