"""Bayesian regression beside scikit-learn's BayesianRidge."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import BayesianRidge

import probreg as pr
from benchmarks.harness import Case, Comparison


def simulate_data(rows: int, count: int, outputs: tuple[int, ...] = ()) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, count)) + rng.normal(size=(rows, 1))
    return X, X @ rng.normal(size=(count, *outputs)) / np.sqrt(count) + rng.normal(size=(rows, *outputs))


def is_close(result: np.ndarray, peer_result: np.ndarray) -> bool:
    return bool(np.linalg.norm(result - peer_result) < 0.02 * np.linalg.norm(peer_result))


def compare_fit(
    rows: int, count: int, convert: Callable[[np.ndarray], Any] = np.asarray, weighted: bool = False
) -> Comparison:
    X, y = simulate_data(rows, count)
    X, weights = convert(X), np.random.default_rng(1).uniform(0.5, 1.5, rows) if weighted else None
    # With wide data, BayesianRidge's intercept takes its noise variance to zero, which is a different answer.
    intercept = rows > count
    return Comparison(
        lambda: pr.fit_bayes(X, y, sample_weight=weights, fit_intercept=intercept).coef,
        {"BayesianRidge": lambda: BayesianRidge(fit_intercept=intercept).fit(X, y, weights).coef_},
        is_close,
    )


def compare_many_outputs() -> Comparison:
    X, y = simulate_data(4000, 10, (100,))
    return Comparison(
        lambda: pr.fit_bayes(X, y).coef,
        {"BayesianRidge": lambda: np.array([BayesianRidge().fit(X, column).coef_ for column in y.T])},
        is_close,
    )


def compare_estimator() -> Comparison:
    X, y = simulate_data(100_000, 50)
    return Comparison(
        lambda: pr.BayesianRegressor().fit(X, y).predict_dist(X).std(),
        {"BayesianRidge": lambda: BayesianRidge().fit(X, y).predict(X, return_std=True)[1]},
        is_close,
    )


def compare_level_growth(
    create_estimator: Callable[[], pr.BayesianRegressor | pr.StudentTRegressor], max_level_count: int = 2000
) -> Comparison:
    """Time that is linear in the levels grows at most tenfold with ten times as many."""

    def prepare_fit(level_count: int) -> Callable[[], object]:
        X, y = simulate_data(10 * max_level_count, 5)
        rng = np.random.default_rng(1)
        codes = rng.integers(level_count, size=len(y))
        frame = pd.DataFrame(X).add_prefix("x").assign(level=pd.Categorical(codes))
        return partial(create_estimator().fit, frame, y + rng.normal(size=level_count)[codes])

    peer_count = max_level_count // 10
    return Comparison(
        prepare_fit(max_level_count), {f"the same fit with {peer_count:,} levels": prepare_fit(peer_count)}
    )


CASES = [
    Case("200 x 5", partial(compare_fit, 200, 5), 3),
    Case("10,000 x 20", partial(compare_fit, 10_000, 20), 3),
    Case("100,000 x 50", partial(compare_fit, 100_000, 50), 3),
    Case("1,000,000 x 10", partial(compare_fit, 1_000_000, 10), 3),
    Case("10,000 x 500", partial(compare_fit, 10_000, 500), 3),
    Case("wide 300 x 2,000", partial(compare_fit, 300, 2000), 3),
    Case("100,000 x 50, Fortran order", partial(compare_fit, 100_000, 50, np.asfortranarray), 3),
    Case("100,000 x 50, float32", partial(compare_fit, 100_000, 50, np.float32), 3),
    Case("100,000 x 50, data frame", partial(compare_fit, 100_000, 50, pd.DataFrame), 3),
    Case("100,000 x 50, weights", partial(compare_fit, 100_000, 50, weighted=True), 3),
    Case("20,000 rows, a factor of 2,000 levels", partial(compare_level_growth, pr.BayesianRegressor), 0.1),
    Case("Student t, 20,000 rows, a factor of 2,000 levels", partial(compare_level_growth, pr.StudentTRegressor), 0.1),
    Case(
        "Student t, 200,000 rows, a factor of 20,000 levels",
        partial(compare_level_growth, partial(pr.StudentTRegressor, df=4), 20_000),
        0.1,
    ),
    Case("4,000 x 10, 100 outputs", compare_many_outputs, 3),
    Case("estimator, fit and predictive standard deviation, 100,000 x 50", compare_estimator, 3),
]
