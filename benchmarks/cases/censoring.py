"""Censored, zero-inflated, hurdle and ordinal fits against R's survival, pscl and ordinal."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import probreg as pr
from benchmarks.cases.glm import simulate_features
from benchmarks.harness import Case, Comparison
from benchmarks.r_peer import RPeer

# The options of survreg and of the regressor, and a sampler of the errors of the log lifetime.
SURVREG_FAMILIES = {
    "weibull": ('dist = "weibull"', {}, lambda rng, count: np.log(rng.weibull(1.5, count))),
    "lognormal": ('dist = "lognormal"', {}, lambda rng, count: rng.normal(0, 0.7, count)),
    "loglogistic": ('dist = "loglogistic"', {}, lambda rng, count: rng.logistic(0, 0.4, count)),
    "normal": ('dist = "gaussian"', {}, lambda rng, count: rng.normal(0, 0.7, count)),
    "student_t": ('dist = "t", parms = 5', {"df": 5}, lambda rng, count: 0.6 * rng.standard_t(5, count)),
}


def simulate_predictor(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    signal = X @ rng.standard_normal(X.shape[1])
    return 0.5 * signal / signal.std()


def create_peer(package: str, call: str, X: np.ndarray, **columns: np.ndarray) -> dict[str, RPeer]:
    frame = pd.DataFrame(X).add_prefix("x").assign(**columns)
    peer = RPeer(frames={"data": frame}, setup=f"library({package})", call=call, result="as.numeric(logLik(fit))")
    return {call.partition("(")[0]: peer}


def has_equal_loglik(model: pr.DistributionalRegressor, peer_loglik: np.ndarray) -> bool:
    """R's default tolerances stop slightly below the maximum."""
    return bool(-1e-4 < model.loglik_ - peer_loglik < 1e-6 * abs(peer_loglik))


def prepare_censored(family: str, row_count: int, column_count: int) -> Comparison:
    rng = np.random.default_rng(0)
    X = simulate_features(row_count, column_count, rng)
    r_options, options, sample_errors = SURVREG_FAMILIES[family]
    lifetime = np.exp(2 + simulate_predictor(X, rng) + sample_errors(rng, row_count))
    follow_up = rng.exponential(12, row_count)
    y, is_censored = np.minimum(lifetime, follow_up), lifetime > follow_up
    y = np.log(y) if family in ("normal", "student_t") else y
    model = pr.DistributionalRegressor(family, columns={"scale": []}, **options)
    peers = create_peer("survival", f"survreg(Surv(y, event) ~ ., data, {r_options})", X, y=y, event=1 - is_censored)
    return Comparison(partial(model.fit, X, y, right_censored=is_censored), peers, has_equal_loglik)


def prepare_counts(family: str, row_count: int, column_count: int) -> Comparison:
    rng = np.random.default_rng(0)
    X = simulate_features(row_count, column_count, rng)
    mean, is_poisson = np.exp(1 + simulate_predictor(X, rng)), family.endswith("poisson")
    counts = rng.poisson(mean if is_poisson else rng.gamma(2, mean / 2))
    y = counts * (rng.random(row_count) > special.expit(simulate_predictor(X, rng) - 1))
    model = pr.DistributionalRegressor(family, columns={} if is_poisson else {"dispersion": []})
    function = "hurdle" if family.startswith("hurdle") else "zeroinfl"
    call = f'{function}(y ~ ., data, dist = "{"poisson" if is_poisson else "negbin"}")'
    return Comparison(partial(model.fit, X, y), create_peer("pscl", call, X, y=y), has_equal_loglik)


def prepare_ordinal(row_count: int, column_count: int) -> Comparison:
    rng = np.random.default_rng(0)
    X = simulate_features(row_count, column_count, rng)
    y = np.digitize(2 * simulate_predictor(X, rng) + rng.logistic(size=row_count), [-2, -0.5, 0.5, 2])
    peers = create_peer("ordinal", "clm(y ~ ., data = data)", X, y=np.array(list("abcde"))[y])
    return Comparison(partial(pr.DistributionalRegressor("ordinal").fit, X, y), peers, has_equal_loglik)


CASES = [
    *(
        Case(f"right-censored {family} 500,000 x 20", partial(prepare_censored, family, 500_000, 20), floor=15)
        for family in SURVREG_FAMILIES
    ),
    *(
        Case(f"{wrapper}_{base} 100,000 x 10", partial(prepare_counts, f"{wrapper}_{base}", 100_000, 10), floor=10)
        for wrapper in ("zero_inflated", "hurdle")
        for base in ("poisson", "negative_binomial")
    ),
    Case("ordinal 100,000 x 10, 5 classes", partial(prepare_ordinal, 100_000, 10), floor=10),
]
