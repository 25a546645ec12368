"""fit_dynamic against arch's fits of the margins alone, and against DCC with nonlinear shrinkage."""

from functools import partial
from typing import Any

import pandas as pd
from arch import arch_model

import probreg as pr
from benchmarks.dynamic.protocol import TEST_ROW_COUNT, TRAINING_ROW_COUNT, read_panel, score_model
from benchmarks.harness import Case, Comparison


def fit_margins(returns: pd.DataFrame) -> list[Any]:
    return [arch_model(100 * column, dist="t").fit(disp="off") for _, column in returns.items()]


def compare_first_fit() -> Comparison:
    returns = read_panel("sp500_daily").iloc[-TEST_ROW_COUNT - TRAINING_ROW_COUNT : -TEST_ROW_COUNT]
    return Comparison(partial(pr.fit_dynamic, None, returns), {"arch, GARCH-t margins": partial(fit_margins, returns)})


def compare_daily_forecasts(name: str) -> Comparison:
    returns = read_panel(name)
    return Comparison(
        partial(score_model, "probreg", returns),
        {"DCC-NL-t": partial(score_model, "dcc", returns)},
        lambda result, peer_result: result["log_score"] > peer_result["log_score"],
    )


CASES = [
    Case("first fit, 1250 x 392", compare_first_fit, 10),
    Case("1500 daily forecasts with scoring, S&P", partial(compare_daily_forecasts, "sp500_daily")),
]
