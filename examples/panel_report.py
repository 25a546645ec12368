"""What demo.py and stock_panel.py both print: Student t against normal errors, on rows that neither has seen."""

import time
from typing import Any

import pandas as pd

import probreg as pr


def compare_tails(factors: pd.DataFrame, returns: pd.DataFrame, held_out: int, **options: Any) -> None:
    """Fit both models to all but the last `held_out` rows, and score them on those."""
    past, future = slice(None, -held_out), slice(-held_out, None)
    print(
        f"{returns.shape[1]} assets on {factors.shape[1]} factors: fitted on {len(returns) - held_out} rows to "
        f"{returns.index[-held_out - 1]:%Y-%m-%d}, scored on the {held_out} that follow"
    )
    print(f"\n{'':10}{'df':>8}{'shrinkage':>11}{'fit time':>12}{'log score':>11}")
    scores = []
    for name, function in (("normal", pr.fit_normal), ("Student t", pr.fit_student_t)):
        start = time.perf_counter()
        fit = function(factors.iloc[past], returns.iloc[past], **options)
        milliseconds = 1e3 * (time.perf_counter() - start)
        scores.append(fit.predict_dist(factors.iloc[future]).log_score(returns.iloc[future]).mean())
        print(f"{name:10}{fit.df:8.2f}{fit.shrinkage:11.2f}{milliseconds:9.1f} ms{scores[-1]:11.2f}")
    print(
        f"\nOut of sample, Student t scores {scores[1] - scores[0]:+.2f} nats a row against normal (higher is better)."
    )
