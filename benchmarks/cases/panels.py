"""Shrinkage, factor structure, missing values and rolling fits, against scikit-learn and our own basic fits."""

import collections
import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import FactorAnalysis
from sklearn.linear_model import LinearRegression

import probreg as pr
from benchmarks.harness import DATA, Case, Comparison


@functools.cache
def load_stock_panel() -> tuple[np.ndarray, np.ndarray]:
    tables = (pd.read_csv(DATA / "sp500_daily" / f"{name}_returns.csv.gz") for name in ("sector", "stock"))
    X, y = (np.ascontiguousarray(table.drop(columns="date")) for table in tables)
    return X, y


def mask_leading_rows(y: np.ndarray, min_rows: int) -> np.ndarray:
    """Return a copy in which a third of the outputs have leading missing values, each a different number."""
    rng, y = np.random.default_rng(0), y.copy()
    for stock in rng.permutation(y.shape[1])[: y.shape[1] // 3]:
        y[: rng.integers(1, len(y) - min_rows), stock] = np.nan
    return y


def simulate_factor_data(rows: int, outputs: int, factors: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    y = rng.normal(size=(rows, outputs))
    y *= rng.uniform(0.7, 1.4, outputs)
    y += rng.normal(size=(rows, factors)) @ rng.normal(0, 0.5, (factors, outputs))
    return y


def compare_factor_analysis(
    make: Callable[[], np.ndarray], factors: int, convert: Callable[..., Any] = np.asarray
) -> Comparison:
    y = convert(make())
    return Comparison(
        lambda: pr.fit_normal(None, y, structure="factor", n_factors=factors),
        {"FactorAnalysis": lambda: FactorAnalysis(factors).fit(y)},
        # The peer stops earlier, and its reported likelihood is approximate.
        is_equally_accurate=lambda result, peer_result: (
            result.loglik > peer_result.loglike_[-1] - 1e-4 * abs(result.loglik)
        ),
    )


def compare_leading_missing(function: Callable[..., Any], **options: Any) -> Comparison:
    X, y = load_stock_panel()
    incomplete_y = mask_leading_rows(y, 950)
    return Comparison(
        lambda: function(X, incomplete_y, missing="marginalize", **options),
        {"our complete fit": lambda: function(X, y, **options)},
    )


def compare_leading_and_scattered_missing() -> Comparison:
    rng = np.random.default_rng(0)
    y = simulate_factor_data(1250, 300, 3) / np.sqrt(rng.gamma(4, 0.25, (1250, 1)))
    incomplete_y = np.hstack([mask_leading_rows(y[:, :90], 500), y[:, 90:]])
    incomplete_y[rng.integers(1250, size=20), rng.integers(300, size=20)] = np.nan
    return Comparison(
        partial(AUTO_T, None, incomplete_y, missing="marginalize"), {"our complete fit": partial(AUTO_T, None, y)}
    )


def compare_late_and_scattered_missing(
    row_count: int, output_count: int, fit: Callable[..., Any], missing_fraction: float = 5e-4
) -> Comparison:
    X, y = (np.ascontiguousarray(table[-row_count:, :output_count]) for table in load_stock_panel())
    incomplete_y = mask_leading_rows(y, row_count // 4)
    incomplete_y[np.random.default_rng(0).random(y.shape) < missing_fraction] = np.nan
    return Comparison(lambda: fit(X, incomplete_y, missing="marginalize"), {"our complete fit": lambda: fit(X, y)})


def compare_random_missing() -> Comparison:
    X, y = load_stock_panel()
    incomplete_y = np.where(np.random.default_rng(0).random(y.shape) < 0.02, np.nan, y)
    return Comparison(
        lambda: pr.fit_student_t(X, incomplete_y, missing="marginalize"),
        {"our complete fit": lambda: pr.fit_student_t(X, y)},
    )


def compare_rolling_normal(window: int, outputs: int, **options: Any) -> Comparison:
    X, y = (np.ascontiguousarray(table[: window + 259, :outputs]) for table in load_stock_panel())

    def get_last_fit(warm_start: bool) -> Any:
        fits = pr.fit_rolling(pr.fit_normal, X, y, window=window, warm_start=warm_start, **options)
        return collections.deque(fits, maxlen=1)[0]

    return Comparison(
        partial(get_last_fit, True),
        {"our cold fits": partial(get_last_fit, False)},
        is_equally_accurate=lambda result, cold: np.allclose(result.scatter, cold.scatter, rtol=1e-9, atol=1e-15),
    )


def compare_rolling_t(window: int, outputs: int, count: int, **options: Any) -> Comparison:
    X, y = (table[1000 : 999 + window + count, :outputs] for table in load_stock_panel())

    def list_scatters(is_rolling: bool) -> list[np.ndarray]:
        fits = pr.fit_rolling(pr.fit_student_t, X, y, window=window, **options)
        # Indexing fits one window on its own, as a user's loop does.
        return [fit.scatter for fit in (fits if is_rolling else map(fits.__getitem__, range(len(fits))))]

    return Comparison(
        partial(list_scatters, True), {"our cold fits": partial(list_scatters, False)}, is_equally_accurate=np.allclose
    )


def compare_automatic_shrinkage(rows: int, fit: Callable[..., Any]) -> Comparison:
    """The peer's intensity has a closed form. Ours is cross-validated, which costs more and scores higher."""
    X, y = (table[-rows:] for table in load_stock_panel())
    return Comparison(
        lambda: fit(X, y), {"LedoitWolf": lambda: LedoitWolf().fit(y - LinearRegression().fit(X, y).predict(X))}
    )


AUTO_NORMAL, AUTO_T = (partial(function, shrinkage="auto") for function in (pr.fit_normal, pr.fit_student_t))
MEDIUM = partial(simulate_factor_data, 2000, 500, 10)
CASES = [
    Case(
        "20 factors, 2500 x 10000",
        partial(compare_factor_analysis, partial(simulate_factor_data, 2500, 10_000, 20), 20),
        3,
    ),
    Case("10 factors, 2000 x 500", partial(compare_factor_analysis, MEDIUM, 10), 3),
    Case("10 factors, 2000 x 500, Fortran", partial(compare_factor_analysis, MEDIUM, 10, np.asfortranarray), 3),
    Case("10 factors, 2000 x 500, float32", partial(compare_factor_analysis, MEDIUM, 10, np.float32), 3),
    Case("10 factors, 2000 x 500, data frame", partial(compare_factor_analysis, MEDIUM, 10, pd.DataFrame), 3),
    Case("3 factors, 200 x 20", partial(compare_factor_analysis, partial(simulate_factor_data, 200, 20, 3), 3)),
    Case("20 factors, real 3850 x 392", partial(compare_factor_analysis, lambda: load_stock_panel()[1], 20)),
    Case("late listings, normal", partial(compare_leading_missing, pr.fit_normal), 0.1),
    Case("late listings, t", partial(compare_leading_missing, pr.fit_student_t), 0.1),
    Case("late listings, t, auto", partial(compare_leading_missing, AUTO_T), 0.1),
    Case("late listings and 20 missing values, t, auto", compare_leading_and_scattered_missing, 0.2),
    Case(
        "late listings and gaps, t, auto, 1000 x 200",
        partial(compare_late_and_scattered_missing, 1000, 200, AUTO_T),
        0.2,
    ),
    Case(
        "late listings and gaps, normal, auto, 500 x 50",
        partial(compare_late_and_scattered_missing, 500, 50, AUTO_NORMAL),
        0.2,
    ),
    Case(
        "late listings and gaps, t, auto, 250 x 392", partial(compare_late_and_scattered_missing, 250, 392, AUTO_T), 0.2
    ),
    *(
        Case(
            f"late listings and 1% gaps, normal, auto, {rows} x {outputs}",
            partial(compare_late_and_scattered_missing, rows, outputs, AUTO_NORMAL, 0.01),
            0.2,
        )
        for rows, outputs in ((500, 50), (1000, 200), (250, 392))
    ),
    Case("2% missing at random, t", compare_random_missing, 0.05),
    Case("rolling normal, 500 x 392", partial(compare_rolling_normal, 500, 392), 10),
    Case("rolling normal, 1250 x 392", partial(compare_rolling_normal, 1250, 392), 10),
    Case("rolling normal, 1250 x 392, decay", partial(compare_rolling_normal, 1250, 392, half_life=250), 10),
    Case("rolling normal, 250 x 30", partial(compare_rolling_normal, 250, 30)),
    Case("rolling t with shrinkage, 250 x 392", partial(compare_rolling_t, 250, 392, 32, shrinkage="auto"), 1.3),
    Case(
        "rolling t with shrinkage, 750 x 392, decay",
        partial(compare_rolling_t, 750, 392, 32, shrinkage="auto", half_life=120),
        1.3,
    ),
    Case("rolling t, 250 x 30", partial(compare_rolling_t, 250, 30, 64), 1.3),
    Case("rolling t, 500 x 100", partial(compare_rolling_t, 500, 100, 32), 1.3),
    Case("auto, normal, 250 x 392", partial(compare_automatic_shrinkage, 250, AUTO_NORMAL), 0.5),
    Case("auto, t, 250 x 392", partial(compare_automatic_shrinkage, 250, AUTO_T), 0.2),
    Case("auto, t, 3850 x 392", partial(compare_automatic_shrinkage, 3850, AUTO_T), 0.1),
    Case(
        "auto, t, 250 x 392, estimator",
        partial(compare_automatic_shrinkage, 250, lambda X, y: pr.StudentTRegressor(shrinkage="auto").fit(X, y)),
        0.2,
    ),
]
