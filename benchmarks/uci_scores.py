"""Scores, coverage and times on the standard UCI splits, beside the published scores.

Run `python -m benchmarks.uci_scores --help`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import probreg as pr
from benchmarks.harness import DATA, format_seconds
from benchmarks.isolated import IsolatedPeer
from benchmarks.isolated.learners import prepare_catboost, prepare_ngboost
from benchmarks.learner_peers import SETS, fit_xgboost, load_uci_split, read_uci
from benchmarks.results import ResultTable, create_parser
from benchmarks.timing import time_once
from probreg.distributions import Normal

LARGE_ROWS = 5000


def fit_probreg(name: str, X: np.ndarray, y: np.ndarray, **options: Any) -> Callable[[np.ndarray], Any]:
    return getattr(pr, name)(random_state=0, **options).fit(X, y).predict_dist


MODELS: dict[str, Callable[..., Callable[[np.ndarray], Any]]] = {
    "tree": functools.partial(fit_probreg, "TreeRegressor"),
    "boosted": functools.partial(fit_probreg, "BoostedRegressor"),
    "net": functools.partial(fit_probreg, "NeuralRegressor"),
    "single-fold": functools.partial(fit_probreg, "BoostedRegressor", n_folds=1),
    "xgboost": fit_xgboost,
}
ISOLATED_MODELS = {"ngboost": prepare_ngboost, "catboost": prepare_catboost}


def measure_model(model: str, name: str, split: int) -> tuple[float, float, float]:
    """Return the mean negative log-likelihood, the coverage of 90% intervals, and the seconds to fit."""
    X, y, new_X, new_y = load_uci_split(name, split)
    if model in ISOLATED_MODELS:
        seconds, parameters = IsolatedPeer(ISOLATED_MODELS[model], X, y, new_X).measure(time_once)
        distribution = Normal(*parameters)
    else:
        seconds, predict = time_once(lambda: MODELS[model](X, y))
        distribution = predict(new_X)
    low, high = distribution.interval(0.9)
    return -distribution.log_score(new_y).mean(), np.mean((low <= new_y) & (new_y <= high)), seconds


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--models", nargs="+", choices=[*MODELS, *ISOLATED_MODELS], default=["tree", "boosted", "net"])
    parser.add_argument(
        "--splits", type=int, help="by default all 20 for the small sets, 5 for the large, 2 for protein"
    )
    arguments = parser.parse_args()
    published = pd.read_csv(DATA / "uci" / "published_results.csv").query("metric == 'nll'")
    published = published.pivot(index="dataset", columns="method", values="mean")
    for model in MODELS.keys() & arguments.models:
        MODELS[model](*(part[:50] for part in load_uci_split("yacht", 0)[:2]))  # so that no import is timed

    scores = ResultTable(name="uci_scores", key_column_count=2, is_saved=arguments.save)
    references = ResultTable(name="uci_published", key_column_count=1, is_saved=arguments.save)
    for name in arguments.sets:
        rows, published_scores = len(read_uci(name)), published.loc[name]
        default_split_count = 2 if name == "protein" else 5 if rows > LARGE_ROWS else 20
        splits = range(min(arguments.splits or default_split_count, read_uci(f"{name}_test_rows").shape[1]))
        references.add_row(
            {
                "Set": name,
                "Rows": f"{rows:,}",
                "NGBoost": f"{published_scores['ngboost']:.2f}",
                "Deep ensemble": f"{published_scores['deep_ensemble']:.2f}",
                "Best published": f"{published_scores.min():.2f}",
            }
        )
        for model in arguments.models:
            losses, coverages, seconds = np.array([measure_model(model, name, split) for split in splits]).T
            scores.add_row(
                {
                    "Set": name,
                    "Model": model,
                    "Splits": str(len(splits)),
                    "Loss": f"{losses.mean():.2f}",
                    "Standard error": f"{losses.std(ddof=1) / np.sqrt(len(splits)):.2f}" if len(splits) > 1 else "",
                    "Coverage": f"{coverages.mean():.1%}",
                    "Time to fit": format_seconds(seconds.mean()),
                }
            )


if __name__ == "__main__":
    main()
