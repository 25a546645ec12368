"""What each ingredient of `fit_dynamic` contributes: python -m benchmarks.dynamic.ablation [--validation] [WORD ...].

It scores every third of the last 1,500 rows, on every third S&P stock and on all complete FTSE stocks. With
--validation it scores the rows before those, on which the model's constants were chosen.
"""

import argparse
import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import probreg as pr
from benchmarks.dynamic.protocol import TEST_ROW_COUNT, TRAINING_ROW_COUNT, read_panel
from probreg.timeseries.volatility import advance, api, correlation, forecast, horizon, regressions, scatter, specific

_STRIDE = 3
type Patch = Callable[[], contextlib.AbstractContextManager[Any]]


def patch_value(owner: object, name: str, value: object) -> Patch:
    return functools.partial(mock.patch.object, owner, name, value)


def patch_result(owner: object, name: str, convert: Callable[[Any], Any]) -> Patch:
    original = getattr(owner, name)
    return patch_value(owner, name, lambda *arguments, **options: convert(original(*arguments, **options)))


def remove_features(*prefixes: str) -> list[Patch]:
    def clear_features(features: np.ndarray) -> np.ndarray:
        features[:, [name.startswith(prefixes) for name in specific.list_feature_names(True)]] = 0
        return features

    return [patch_result(module, "compute_specific_features", clear_features) for module in (advance, horizon)]


def replace_specific_regression(convert: Callable[[Any], dict[str, Any]]) -> list[Patch]:
    owner = regressions.SpecificRegression
    return [patch_result(owner, "from_records", lambda fit: dataclasses.replace(fit, **convert(fit)))]


def remove_slopes(name: str) -> list[Patch]:
    return replace_specific_regression(
        lambda fit: {name: dataclasses.replace(getattr(fit, name), slopes=0 * getattr(fit, name).slopes)}
    )


def list_variants() -> dict[str, list[Patch]]:
    constant_stretch = patch_value(regressions.SpecificRegression, "predict_stretch", lambda *_: 1.0)
    symmetric_bounds = regressions._SHAPE_BOUNDS * [1, 1, 1, 0]
    return {
        "cluster tree": [patch_value(scatter, "_CLUSTER_WEIGHT", 0.0)],
        "nonlinear shrinkage": [patch_value(scatter, "shrink_eigenvalues", lambda values, _: 0.75 + 0.25 * values)],
        "clipping and row scales": [
            patch_value(scatter, "_MAX_DEVIATION", 1e6),
            patch_value(scatter, "_ROW_PRIOR_COUNT", 1e9),
        ],
        "decay of the scatter": [patch_value(api, "as_number", lambda *_, **__: np.inf)],
        "short-term correlation": [patch_value(correlation, "_FILTERS", correlation._FILTERS * [1, 0, 0])],
        "calendar features": [patch_value(api.Calendar, "from_dates", lambda *_: None)],
        "peer features": remove_features("peer"),
        "jump features": remove_features("jumps", "last_shock", "recurrence_"),
        "pooled scale slopes": remove_slopes("log_scale"),
        "df slopes": remove_slopes("log_df"),
        "row-level slopes": [patch_value(regressions, "_ROW_PRECISION", 1e9)],
        "common log-scale": replace_specific_regression(lambda _: {"mixing_scale": 1e-3}),
        "market overlap": [patch_value(forecast, "_MAX_OVERLAP_FRACTION", 0.0)],
        "rare jumps": [patch_value(regressions, "_JUMP_PROBABILITIES", (0.0, 0.0))],
        "uniform corrections": [constant_stretch, patch_result(forecast, "compute_slope_shifts", np.zeros_like)],
        "market dynamics": [
            patch_value(regressions, "_COMMON_PRIOR_SLOPES", 0 * regressions._COMMON_PRIOR_SLOPES),
            patch_value(regressions, "_COMMON_PRIOR_DEVIATIONS", 1e-5),
        ],
        "market skew": [patch_value(regressions, "_SHAPE_BOUNDS", symmetric_bounds)],
    }


def score_variant(returns: pd.DataFrame, start: int, patches: list[Patch]) -> dict[str, float]:
    """Return the mean log score, the minimum-variance portfolio's risk, and mean 99% quantile losses and breaches."""
    values, dates, records = returns.to_numpy(), returns.index.to_numpy(), []
    long_short = np.random.default_rng(0).normal(size=(20, values.shape[1]))
    weights = np.vstack([np.ones(values.shape[1]), long_short - long_short.mean(axis=1, keepdims=True)])
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch())
        fit = pr.fit_dynamic(None, values[:start], dates=dates[:start])
        for row in range(start, len(values), _STRIDE):
            distribution, outcome = fit.predict_dist(None, date=dates[row])[0], values[row]
            direction = np.linalg.solve(distribution.cov(), np.ones(len(outcome)))
            is_breach = distribution.project(weights).cdf(weights @ outcome) < 0.01
            records.append(
                (
                    distribution.log_score(outcome),
                    direction @ outcome / direction.sum(),
                    direction.sum(),
                    is_breach[0],
                    is_breach[1:].mean(),
                )
            )
            fit = fit.update(None, values[row : row + _STRIDE], dates=dates[row : row + _STRIDE])
    scores, gmv_returns, precisions, equal_breaches, long_short_breaches = np.transpose(records)
    return {
        "log score": scores.mean(),
        "GMV volatility": 100 * gmv_returns.std() * 252**0.5,
        "GMV ratio": np.sqrt(np.mean(gmv_returns**2 * precisions)),
        "equal-weight breaches": 100 * equal_breaches.mean(),
        "long-short breaches": 100 * long_short_breaches.mean(),
    }


def print_ablation(variants: dict[str, list[Patch]], is_validation: bool) -> None:
    panels = [read_panel("sp500_daily").iloc[:, ::_STRIDE], read_panel("ftse_daily")]
    if is_validation:
        periods = [(panel.iloc[:-TEST_ROW_COUNT], min(len(panel) - TEST_ROW_COUNT - 600, 1000)) for panel in panels]
    else:
        panels = [panel.iloc[-TEST_ROW_COUNT - TRAINING_ROW_COUNT :] for panel in panels]
        periods = [(panel, len(panel) - TEST_ROW_COUNT) for panel in panels]
    for name, patches in variants.items():
        results = [score_variant(panel, start, patches) for panel, start in periods]
        print(
            name, *(f"{key} {results[0][key]:.2f}; {results[1][key]:.2f}" for key in results[0]), sep=" | ", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("words", nargs="*", help="run only the variants whose name has one of these")
    arguments = parser.parse_args()
    selected = {
        f"without {name}": patches
        for name, patches in list_variants().items()
        if not arguments.words or any(word in name for word in arguments.words)
    }
    print_ablation({"full model": []} | selected, arguments.validation)
