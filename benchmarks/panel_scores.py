"""Out-of-sample log scores on real panels, over many windows: `python -m benchmarks.panel_scores`."""

import sys
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.covariance import LedoitWolf

import probreg as pr
from benchmarks.cases.panels import AUTO_NORMAL, AUTO_T, load_stock_panel, mask_leading_rows, simulate_factor_data
from benchmarks.harness import DATA
from benchmarks.results import ResultTable, create_parser

# Given the features and outputs up to a window's end, returns the mean log score of later rows.
Method = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], float]


def create_ledoit_wolf_scorer(rows: int) -> Method:
    def score(X: np.ndarray, y: np.ndarray, next_X: np.ndarray, next_y: np.ndarray) -> float:
        past, future = (np.column_stack([np.ones(len(part)), part]) for part in (X[-rows:], next_X))
        coef = np.linalg.lstsq(past, y[-rows:])[0]
        return LedoitWolf(assume_centered=True).fit(y[-rows:] - past @ coef).score(next_y - future @ coef)

    return score


def create_probreg_scorer(fit: Callable[..., Any], rows: int, half_life: float | None = None) -> Method:
    def score(X: np.ndarray, y: np.ndarray, next_X: np.ndarray, next_y: np.ndarray) -> float:
        X, y = X[-rows:], y[-rows:]
        weights = None if half_life is None else pr.weights.exponential_decay(len(y), half_life)
        return fit(X, y, sample_weight=weights, weight_type="relative").predict_dist(next_X).log_score(next_y).mean()

    return score


def create_masked_fit(drop: bool, min_rows: int, **options: Any) -> Callable[..., Any]:
    def fit(X: np.ndarray, y: np.ndarray, **_: Any) -> Any:
        y = mask_leading_rows(y, min_rows)
        retained_rows = ~np.isnan(y).any(axis=1) if drop else slice(None)
        return pr.fit_student_t(X[retained_rows], y[retained_rows], missing="marginalize", **options)

    return fit


def compare_scores(
    table: ResultTable,
    title: str,
    data: tuple[np.ndarray, np.ndarray],
    ends: range,
    baseline: Method,
    methods: dict[str, Method],
) -> list[float]:
    """Print each method's gain over the baseline on the 120 rows after each end, and return the mean gains."""
    X, y = data
    splits = [(X[:end], y[:end], X[end : end + 120], y[end : end + 120]) for end in ends]
    base, means = np.array([baseline(*split) for split in splits]), []
    for name, method in methods.items():
        gains = np.array([method(*split) for split in splits]) - base
        statistics = {"Mean": gains.mean(), "Median": np.median(gains), "Minimum": gains.min()}
        row = {"Panel": title, "Fit": name, "Windows": str(len(ends))}
        table.add_row(row | {column: f"{value:.1f}" for column, value in statistics.items()})
        means.append(gains.mean())
    return means


def load_industries() -> tuple[np.ndarray, np.ndarray]:
    names = ("ff3_monthly", "industry49_monthly")
    factors, returns = (pd.read_csv(DATA / "fama_french" / f"{name}.csv.gz", index_col=0) for name in names)
    table = pd.concat([factors.drop(columns="RF"), returns], axis=1).dropna().to_numpy()
    return table[:, :3], table[:, 3:]


def measure_wide_peak_bytes() -> int:
    y = simulate_factor_data(2500, 10_000, 20)
    tracemalloc.start()
    for function in (pr.fit_normal, pr.fit_student_t):
        function(None, y, structure="factor", n_factors=20).predict_dist(None).log_score(y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    table = ResultTable(name="panel_scores", key_column_count=2, is_saved=create_parser(__doc__).parse_args().save)
    stocks, ends = load_stock_panel(), range(850, 3731, 120)
    methods = {
        "t, 250 days": create_probreg_scorer(AUTO_T, 250),
        "t, 120-day half-life": create_probreg_scorer(AUTO_T, 850, 120),
        "normal, 250 days": create_probreg_scorer(AUTO_NORMAL, 250),
    }
    gains = compare_scores(
        table, "392 stocks on 10 sectors, against Ledoit-Wolf", stocks, ends, create_ledoit_wolf_scorer(250), methods
    )
    has_met_targets = min(gains[:2]) >= 35
    without_factors = stocks[0][:, :0], stocks[1]
    compare_scores(
        table,
        "392 stocks alone, against Ledoit-Wolf",
        without_factors,
        ends,
        create_ledoit_wolf_scorer(250),
        {"t, 250 days": create_probreg_scorer(AUTO_T, 250)},
    )
    methods = {
        "t, 60 months": create_probreg_scorer(AUTO_T, 60),
        "normal, 60 months": create_probreg_scorer(AUTO_NORMAL, 60),
    }
    compare_scores(
        table,
        "49 industries on 3 factors, against Ledoit-Wolf",
        load_industries(),
        range(60, 500, 20),
        create_ledoit_wolf_scorer(60),
        methods,
    )

    # In time order, dropping the incomplete rows also keeps only the recent ones. Shuffled days remove that effect.
    order = np.random.default_rng(0).permutation(len(stocks[1]))
    for label, panel, rows, min_rows, options in (
        ("no shrinkage", stocks, 2000, 800, {}),
        ("no shrinkage, shuffled", (stocks[0][order], stocks[1][order]), 2000, 800, {}),
        ("auto", stocks, 750, 120, {"shrinkage": "auto"}),
    ):
        baseline, marginalized = (
            create_probreg_scorer(create_masked_fit(drop, min_rows, **options), rows) for drop in (True, False)
        )
        title, name = "A third listing late, against dropping rows", f"t, {label}, {rows} days"
        has_met_targets &= (
            compare_scores(table, title, panel, range(2000, 3731, 340), baseline, {name: marginalized})[0] > 0
        )

    peak = measure_wide_peak_bytes()
    print(f"\n2,500 x 10,000 with 20 factors, normal and t: {peak / 1e6:.0f} MB beyond the data")
    if not has_met_targets or peak > 1e9:
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
