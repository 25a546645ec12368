"""Regressions of the continuous families against R's betareg and gamlss."""

import math
from functools import partial

import numpy as np
from scipy import special

import probreg as pr
from benchmarks.cases.censoring import create_peer, has_equal_loglik, simulate_predictor
from benchmarks.cases.glm import simulate_features
from benchmarks.harness import Case, Comparison

# gamlss stops when its deviance changes by 0.001, which can be farther than that from the maximum.
GAMLSS_TOLERANCE = 0.5
# These get its default of 20 cycles, which end below the maximum. Its time is then a lower bound.
SLOW_FAMILIES = ("GB2", "GP")
GAMLSS_FAMILIES = {"box_cox_t": "BCTo", "skew_t": "ST3", "gb2": "GB2", "generalized_pareto": "GP", "lognormal": "LOGNO"}


def prepare_beta(row_count: int, column_count: int) -> Comparison:
    rng = np.random.default_rng(0)
    X = simulate_features(row_count, column_count, rng)
    mean, precision = special.expit(simulate_predictor(X, rng)), np.exp(2.5 + simulate_predictor(X, rng))
    y = rng.beta(mean * precision, (1 - mean) * precision).clip(1e-9, 1 - 1e-9)
    peers = create_peer("betareg", "betareg(y ~ . | ., data)", X, y=y)
    return Comparison(partial(pr.DistributionalRegressor("beta").fit, X, y), peers, has_equal_loglik)


def prepare_gamlss(family: str, r_family: str, row_count: int, column_count: int) -> Comparison:
    rng = np.random.default_rng(0)
    X = simulate_features(row_count, column_count, rng)
    loc, scale = 1 + simulate_predictor(X, rng), 0.15 * np.exp(simulate_predictor(X, rng) / 2)
    distribution = {
        "box_cox_t": pr.distributions.BoxCoxT(np.exp(loc), scale, 0.5, 8),
        "skew_t": pr.distributions.SkewT(8, loc, scale, 1.5),
        "gb2": pr.distributions.GB2(loc, scale, 1.5, 1.2),
        "generalized_pareto": pr.distributions.GeneralizedPareto(scale=np.exp(loc), xi=0.25),
        "lognormal": pr.distributions.LogNormal(loc, scale),
    }[family]
    y = distribution.sample(1, rng=rng)[0]
    terms = " + ".join(f"x{index}" for index in range(column_count))
    # The second parameter of gamlss's GP is its shape, which is constant here.
    formulas = f"y ~ {terms}, ~ {1 if r_family == 'GP' else terms}"
    cycle_count, tolerance = (20, math.inf) if r_family in SLOW_FAMILIES else (500, GAMLSS_TOLERANCE)
    call = f"gamlss({formulas}, family = {r_family}, data = data, n.cyc = {cycle_count}, trace = FALSE)"
    return Comparison(
        partial(pr.DistributionalRegressor(family).fit, X, y),
        create_peer("gamlss", call, X, y=y),
        lambda model, peer_loglik: bool(-1e-4 < model.loglik_ - peer_loglik < tolerance),
    )


CASES = [
    Case("beta 100,000 x 10", partial(prepare_beta, 100_000, 10), floor=10),
    *(
        Case(f"{family} 100,000 x 10", partial(prepare_gamlss, family, r_family, 100_000, 10), floor=10)
        for family, r_family in GAMLSS_FAMILIES.items()
    ),
]
