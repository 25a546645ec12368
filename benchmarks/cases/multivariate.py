"""The joint distributions against SciPy's. Each call builds its distribution, which includes a factorization."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import probreg as pr
from benchmarks.harness import Case, Comparison
from probreg.distributions import MultivariateStudentT

DF = 4


def simulate_distribution(rows: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(size, 10))
    return rng.normal(size=size), loadings @ loadings.T + np.eye(size), rng.normal(size=(rows, size))


def compare_log_score(rows: int, size: int, convert: Callable[[np.ndarray], Any] = np.asarray) -> Comparison:
    loc, scatter, y = simulate_distribution(rows, size)
    y = convert(y)
    return Comparison(
        lambda: MultivariateStudentT(DF, loc, scatter).log_score(y),
        {"scipy": lambda: stats.multivariate_t(loc, scatter, DF).logpdf(y)},
        np.allclose,
    )


def compare_prebuilt_log_score(rows: int, size: int) -> Comparison:
    loc, scatter, y = simulate_distribution(rows, size)
    distribution, peer = MultivariateStudentT(DF, loc, scatter), stats.multivariate_t(loc, scatter, DF)
    return Comparison(lambda: distribution.log_score(y), {"scipy": lambda: peer.logpdf(y)}, np.allclose)


def compare_predicted_log_score(rows: int, size: int) -> Comparison:
    _, scatter, y = simulate_distribution(rows, size)
    loc = y[::-1].copy()
    return Comparison(
        lambda: MultivariateStudentT(DF, loc, scatter).log_score(y),
        {"scipy": lambda: stats.multivariate_t(None, scatter, DF).logpdf(y - loc)},
        np.allclose,
    )


def compare_log_score_with_missing(rows: int, size: int) -> Comparison:
    loc, scatter, y = simulate_distribution(rows, size)
    y[np.random.default_rng(1).random(y.shape) < 0.05] = np.nan

    def score_each_row() -> list[float]:
        pairs = zip(y, ~np.isnan(y), strict=True)
        return [stats.multivariate_t(loc[s], scatter[np.ix_(s, s)], DF).logpdf(row[s]) for row, s in pairs]

    return Comparison(
        lambda: MultivariateStudentT(DF, loc, scatter).log_score(y), {"scipy": score_each_row}, np.allclose
    )


def compare_sampling(rows: int, size: int) -> Comparison:
    loc, scatter, _ = simulate_distribution(1, size)
    return Comparison(
        lambda: MultivariateStudentT(DF, loc, scatter).sample(rows, rng=0),
        {"scipy": lambda: stats.multivariate_t(loc, scatter, DF).rvs(rows, np.random.default_rng(0))},
    )


def compare_one_row(size: int, parameter_uncertainty: bool = False) -> Comparison:
    """The peer's parameters are fixed, so only the plug-in distribution does the same work."""
    loc, scatter, y = simulate_distribution(1000, size)
    X = np.random.default_rng(1).normal(size=(1000, 3))
    fit = pr.fit_student_t(X, y, parameter_uncertainty=parameter_uncertainty)
    return Comparison(
        lambda: fit.predict_dist(X[:1]).log_score(y[:1]),
        {"scipy, building only": lambda: stats.multivariate_t(loc, scatter, DF)},
    )


CASES = [
    *(Case(f"one row predicted and scored, {size} outputs", partial(compare_one_row, size), 3) for size in (5, 50)),
    Case("one row predicted and scored with parameter uncertainty, 5 outputs", partial(compare_one_row, 5, True), 2),
    Case("t log_score 4,000 x 392", partial(compare_log_score, 4000, 392), 3),
    Case(
        "t log_score 4,000 x 392, both distributions already built", partial(compare_prebuilt_log_score, 4000, 392), 3
    ),
    Case("t log_score 4,000 x 392, a center for each row", partial(compare_predicted_log_score, 4000, 392), 3),
    Case("t log_score 4,000 x 392, Fortran order", partial(compare_log_score, 4000, 392, np.asfortranarray), 3),
    Case("t log_score 4,000 x 392, float32", partial(compare_log_score, 4000, 392, np.float32), 3),
    Case("t log_score 4,000 x 392, data frame", partial(compare_log_score, 4000, 392, pd.DataFrame), 3),
    Case("t log_score 2,000 x 1,500", partial(compare_log_score, 2000, 1500), 3),
    Case("t log_score 1,000,000 x 5", partial(compare_log_score, 1_000_000, 5), 3),
    Case("t log_score 100 x 5", partial(compare_log_score, 100, 5), 2),
    Case("t log_score 300 x 100, 5% missing", partial(compare_log_score_with_missing, 300, 100), 3),
    Case("t sample 4,000 x 392", partial(compare_sampling, 4000, 392), 2),
    Case("t sample 1,000,000 x 5", partial(compare_sampling, 1_000_000, 5), 2),
    Case("t sample 100 x 5", partial(compare_sampling, 100, 5), 2),
]
