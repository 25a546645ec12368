"""Robust errors with categorical columns against glum, and the growth of tests and summaries with the outputs."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import probreg as pr
from benchmarks.harness import Case, Comparison
from benchmarks.isolated import IsolatedPeer
from benchmarks.isolated.robust_errors import prepare_glum_errors


def compare_robust_errors(cov_type: str, row_count: int, level_counts: tuple[int, ...]) -> Comparison:
    """Both sides fit and compute errors. For HC3 the peer computes HC1, which needs no leverages."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 3))).add_prefix("x")
    for index, level_count in enumerate(level_counts):
        X[f"group{index}"] = pd.Categorical(rng.integers(level_count, size=row_count))
    y = rng.poisson(np.exp(1 + 0.2 * X["x0"]))
    clusters = rng.permutation(row_count) // 6 if cov_type == "cluster" else None
    return Comparison(
        lambda: pr.GLMRegressor("poisson", cov_type=cov_type).fit(X, y, clusters=clusters).inference_.std_errors,
        {"glum": IsolatedPeer(prepare_glum_errors, X, y, clusters)},
        partial(np.allclose, rtol=0.05 if cov_type == "HC3" else 1e-3, atol=0),
    )


def compare_output_growth(call: Callable[[pr.NormalRegressor], object]) -> Comparison:
    """Time that is linear in the outputs grows at most tenfold from 100 to 1,000 of them."""

    def prepare_call(output_count: int) -> Callable[[], object]:
        rng = np.random.default_rng(0)
        X = pd.DataFrame(rng.normal(size=(2500, 5))).add_prefix("x")
        return partial(call, pr.NormalRegressor().fit(X, rng.normal(size=(len(X), output_count))))

    return Comparison(prepare_call(1000), {"the same call with 100 outputs": prepare_call(100)})


CASES = [
    *(
        Case(
            f"{cov_type} errors, 100,000 rows, {' + '.join(f'{count:,}' for count in level_counts)} levels",
            partial(compare_robust_errors, cov_type, 100_000, level_counts),
            3,
        )
        for level_counts in [(30,), (340,), (340, 40, 12), (2000,)]
        # HC3 does the work of HC1 and more, against the same call of the peer.
        for cov_type in ("cluster", "HC3")
    ),
    Case("summary, 1,000 outputs", partial(compare_output_growth, lambda model: str(model.summary())), 0.1),
    Case("wald_test, 1,000 outputs", partial(compare_output_growth, lambda model: model.wald_test("x0")), 0.1),
]
