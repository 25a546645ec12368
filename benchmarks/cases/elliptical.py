"""Normal and Student t regression against the NumPy baselines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import probreg as pr
from benchmarks import baselines
from benchmarks.harness import DATA, Case, Comparison

Data = tuple[np.ndarray, np.ndarray]


def load_stocks() -> Data:
    X, y = (pd.read_csv(DATA / f"sp500_daily/{name}_returns.csv.gz", index_col="date") for name in ("sector", "stock"))
    return np.ascontiguousarray(X), np.ascontiguousarray(y)


def simulate_data(rows: int, outputs: int, features: int = 10, shared_tails: bool = True) -> Data:
    rng = np.random.default_rng(rows + outputs)
    X = rng.standard_normal((rows, features))
    errors = rng.standard_normal((rows, outputs)) + 0.7 * rng.standard_normal((rows, 1))
    errors /= np.sqrt(rng.chisquare(4, (rows, 1 if shared_tails else outputs)) / 4)
    return X, 1 + X @ rng.standard_normal((features, outputs)) + errors


def is_close(result: np.ndarray, peer_result: Any, tolerance: float = 1e-6) -> bool:
    return bool(np.abs(np.ravel(result) - np.ravel(peer_result)).max() <= tolerance * np.abs(result).max())


def is_equally_accurate(fit: Any, peer: Data, tolerance: float = 1e-6) -> bool:
    return is_close(fit.coef, peer[0], tolerance) and is_close(fit.scatter, peer[1], tolerance)


def count_work(X: Any, y: Any, fit: Any) -> tuple[float, float]:
    """Count a Gram matrix and a factor for each iteration and the start, and for t the distances and an inverse too."""
    rows, outputs = y.shape
    matrix_order = X.shape[1] + 1 + outputs
    moments, size = rows * matrix_order**2 + outputs**3 / 3, np.asarray(X).nbytes + np.asarray(y).nbytes
    if fit.df == np.inf:
        return moments, size
    return (fit.n_iter + 1) * moments + fit.n_iter * (moments - rows * X.shape[1] ** 2), (fit.n_iter + 1) * size


def compare_normal(load: Callable[[], Data], convert: Callable[[np.ndarray], Any] = np.asarray) -> Comparison:
    X, y = map(convert, load())
    # On float32 the baseline computes in float32, and is granted the lower accuracy.
    tolerance = 1e-3 if np.asarray(y).dtype == np.float32 else 1e-9
    peers = {"NumPy": lambda: baselines.normal(np.asarray(X), np.asarray(y))}
    return Comparison(
        lambda: pr.fit_normal(X, y), peers, partial(is_equally_accurate, tolerance=tolerance), partial(count_work, X, y)
    )


def compare_student_t(
    load: Callable[[], Data], convert: Callable[[np.ndarray], Any] = np.asarray, half_life: float | None = None
) -> Comparison:
    X, y = map(convert, load())
    weights = None if half_life is None else 0.5 ** (np.arange(len(y))[::-1] / half_life)
    peers = {"NumPy EM": lambda: baselines.student_t(np.asarray(X), np.asarray(y), 4, weights)}
    return Comparison(
        lambda: pr.fit_student_t(X, y, df=4, sample_weight=weights),
        peers,
        is_equally_accurate,
        partial(count_work, X, y),
    )


def compare_estimated_df(load: Callable[[], Data]) -> Comparison:
    X, y = load()
    return Comparison(lambda: pr.fit_student_t(X, y), {"our fit at df=4": lambda: pr.fit_student_t(X, y, df=4)})


def compare_estimator() -> Comparison:
    X, y = load_stocks()
    frames = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(y).add_prefix("y")
    peers = {"NumPy EM": lambda: baselines.student_t(X, y, 4)}
    return Comparison(lambda: pr.StudentTRegressor(df=4).fit(*frames).result_, peers, is_equally_accurate)


def compare_columns(df: float | str) -> Comparison:
    """The peer is given the true df even when we estimate it."""
    X, y = simulate_data(1000, 2000, features=5, shared_tails=False)
    peers = {"loop over NumPy EM": lambda: [baselines.student_t(X, column[:, None], 4)[0] for column in y.T]}
    check_accuracy = None if df == "auto" else lambda fits, peer: is_close(fits.coef, peer)
    return Comparison(lambda: pr.fit_student_t(X, y, df=df, joint=False), peers, check_accuracy)


def compare_groups(
    fit_function: Callable[..., Any], peer: Callable[..., Data], interleaved: bool = False
) -> Comparison:
    X, y = simulate_data(500_000, 1, features=5)
    labels = np.arange(len(y)) % 2000 if interleaved else np.arange(len(y)) // 250

    def fit_each_group() -> list[np.ndarray]:
        rows = (
            slice(group, None, 2000) if interleaved else slice(250 * group, 250 * (group + 1)) for group in range(2000)
        )
        return [peer(X[part], y[part])[0] for part in rows]

    return Comparison(
        lambda: fit_function(X, y, groups=labels), {"loop over NumPy": fit_each_group}, lambda a, b: is_close(a.coef, b)
    )


def compare_rolling(window: int, df: float | str = 4) -> Comparison:
    X, y = (array[1000 : 1000 + window + 29] for array in load_stocks())
    fits = partial(pr.fit_rolling, pr.fit_student_t, X, y, window=window, df=df)
    return Comparison(
        lambda: [fit.coef for fit in fits()],
        {"our cold fits": lambda: [fit.coef for fit in fits(warm_start=False)]},
        lambda result, peer_result: is_close(np.array(result), peer_result),
    )


SHAPES: dict[str, Callable[[], Data]] = {
    "stocks 3,850 x 392": load_stocks,
    "800 x 300": partial(simulate_data, 800, 300),
    "3,000 x 1,000": partial(simulate_data, 3000, 1000),
    "50,000 x 30": partial(simulate_data, 50_000, 30),
    "1,000,000 x 1": partial(simulate_data, 1_000_000, 1),
}
FORMS = {"Fortran order": np.asfortranarray, "float32": np.float32, "data frames": pd.DataFrame}
TINY = partial(simulate_data, 200, 1, features=5)

CASES = [
    *(Case(f"normal, {name}", partial(compare_normal, load), 1.5) for name, load in SHAPES.items()),
    *(Case(f"Student t, {name}", partial(compare_student_t, load), 8) for name, load in SHAPES.items()),
    *(Case(f"estimated df, {name}", partial(compare_estimated_df, load), 0.5) for name, load in SHAPES.items()),
    *(Case(f"normal, stocks, {name}", partial(compare_normal, load_stocks, form)) for name, form in FORMS.items()),
    *(
        Case(f"Student t, stocks, {name}", partial(compare_student_t, load_stocks, form), 8)
        for name, form in FORMS.items()
    ),
    Case("Student t, 20,000 x 60", partial(compare_student_t, partial(simulate_data, 20_000, 60, features=12)), 8),
    Case(
        "Student t, 100,000 rows, 100 features",
        partial(compare_student_t, partial(simulate_data, 100_000, 1, features=100)),
        8,
    ),
    Case("Student t, stocks, decay weights", partial(compare_student_t, load_stocks, half_life=1000), 8),
    Case("Student t, stocks, estimator", compare_estimator, 8),
    Case(
        "normal, 100,000 rows, 400 features",
        partial(compare_normal, partial(simulate_data, 100_000, 1, features=400)),
        1.5,
    ),
    Case("normal, 200 rows, 5 features", partial(compare_normal, TINY), 2),
    Case("Student t, 200 rows, 5 features", partial(compare_student_t, TINY), 2),
    Case("2,000 columns, df=4", partial(compare_columns, 4), 8),
    Case("2,000 columns, a df each", partial(compare_columns, "auto"), 8),
    Case("2,000 groups, normal", partial(compare_groups, pr.fit_normal, baselines.normal), 8),
    Case("2,000 interleaved groups, normal", partial(compare_groups, pr.fit_normal, baselines.normal, True), 8),
    Case(
        "2,000 groups, t",
        partial(compare_groups, partial(pr.fit_student_t, df=4), partial(baselines.student_t, df=4)),
        8,
    ),
    *(Case(f"rolling t, {window:,} days", partial(compare_rolling, window), 1.3) for window in (750, 1250, 2500)),
    Case("rolling t, 750 days, estimated df", partial(compare_rolling, 750, "auto"), 1.3),
]
