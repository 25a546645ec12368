"""Score one-day-ahead joint forecasts: python -m benchmarks.dynamic.protocol [probreg|dcc ...].

The last 1,500 rows are scored. A model starts from at most the 1,250 rows before them, and sees each row only after
it has forecast it. Columns with 30 or more missing values are dropped, and other missing values become 0, since the
DCC baseline needs complete data.
"""

import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import probreg as pr
from benchmarks.dynamic.dcc import TAIL_PROBABILITIES, Array, forecast_dcc
from benchmarks.harness import DATA

TEST_ROW_COUNT, TRAINING_ROW_COUNT = 1500, 1250


@dataclass
class ProbregForecast:
    """Adapts a probreg distribution to the interface of `score_forecasts`."""

    distribution: Any

    @cached_property
    def covariance(self) -> Array:
        return np.asarray(self.distribution.cov())

    def compute_log_density(self, row: Array) -> float:
        return float(self.distribution.log_score(row))

    def compute_value_at_risk(self, weights: Array) -> Array:
        return np.column_stack([pr.risk.value_at_risk(self.distribution, weights, 1 - p) for p in TAIL_PROBABILITIES])


def forecast_with_probreg(returns: pd.DataFrame, start: int) -> Iterator[ProbregForecast]:
    fit = pr.fit_dynamic(None, returns.iloc[:start])
    for index in range(start, len(returns)):
        yield ProbregForecast(fit.predict_dist(None, date=returns.index[index])[0])
        fit = fit.update(None, returns.iloc[index : index + 1])


FORECASTERS = {
    "probreg": forecast_with_probreg,
    "dcc": lambda returns, start: forecast_dcc(returns.to_numpy(), start),
}


def compute_christoffersen_p_value(breaches: Array, probability: float) -> float:
    """Return the p-value of the conditional coverage test (Christoffersen 1998; chi-squared, 2 degrees of freedom)."""
    counts = np.bincount(2 * breaches[:-1] + breaches[1:], minlength=4).reshape(2, 2)
    alternative = special.xlogy(counts, counts / counts.sum(axis=1, keepdims=True).clip(1)).sum()
    return float(stats.chi2.sf(2 * (alternative - counts.sum(axis=0) @ np.log([1 - probability, probability])), 2))


def score_forecasts(forecasts: Iterable[Any], outcomes: Array) -> dict[str, Array]:
    """Score one forecast per row. Portfolios: equal-weight, 20 fixed long-short, daily minimum-variance (GMV)."""
    asset_count = outcomes.shape[1]
    long_short = np.random.default_rng(0).normal(size=(20, asset_count))
    fixed = np.vstack([np.ones(asset_count), long_short - long_short.mean(axis=1, keepdims=True)]) / asset_count
    records = []
    for forecast, row in zip(forecasts, outcomes, strict=True):
        direction = linalg.cho_solve(linalg.cho_factor(forecast.covariance), np.ones(asset_count))
        weights = np.vstack([fixed, direction / direction.sum()])
        breached = -(weights @ row)[:, None] > forecast.compute_value_at_risk(weights)
        records.append((forecast.compute_log_density(row), weights[-1] @ row, 1 / direction.sum(), breached))
    log_scores, gmv_returns, gmv_variances, breaches = map(np.array, zip(*records, strict=True))
    p_values = [
        [*map(compute_christoffersen_p_value, x.T, TAIL_PROBABILITIES, strict=True)]
        for x in breaches.transpose(1, 0, 2)
    ]
    return {
        "log_scores": log_scores,
        "gmv_returns": gmv_returns,
        "gmv_volatility": gmv_returns.std() * 252**0.5,
        "gmv_ratio": np.sqrt(np.mean(gmv_returns**2 / gmv_variances)),  # Realized over predicted; 1 is calibrated.
        "breach_rates": breaches.mean(axis=0),  # Shape (22 portfolios, tail probabilities).
        "christoffersen_p_values": np.array(p_values),
    }


def read_panel(name: str) -> pd.DataFrame:
    returns = pd.read_csv(DATA / name / "stock_returns.csv.gz", index_col=0, parse_dates=True)
    return returns.loc[:, returns.count() > len(returns) - 30].fillna(0)


def score_model(name: str, returns: pd.DataFrame) -> dict[str, float]:
    returns = returns.iloc[-TEST_ROW_COUNT - TRAINING_ROW_COUNT :]
    start, start_time = len(returns) - TEST_ROW_COUNT, time.perf_counter()
    scores = score_forecasts(FORECASTERS[name](returns, start), returns.to_numpy()[start:])
    breach_rates = 100 * scores["breach_rates"][:, 0]
    return {
        "log_score": scores["log_scores"].mean(),
        "gmv_volatility_percent": 100 * scores["gmv_volatility"],
        "gmv_ratio": scores["gmv_ratio"],
        "equal_weight_breach_percent": breach_rates[0],
        "equal_weight_christoffersen_p": scores["christoffersen_p_values"][0, 0],
        "equal_weight_christoffersen_p_97.5": scores["christoffersen_p_values"][0, 1],
        "long_short_breach_percent": breach_rates[1:-1].mean(),
        "gmv_breach_percent": breach_rates[-1],
        "seconds": time.perf_counter() - start_time,
    }


if __name__ == "__main__":
    for panel_name in ("sp500_daily", "ftse_daily"):
        panel = read_panel(panel_name)
        for model_name in sys.argv[1:] or FORECASTERS:
            results = score_model(model_name, panel)
            print(panel_name, model_name, *(f"{key}={value:.3f}" for key, value in results.items()), flush=True)
