"""Fits of correlated, heavy-tailed and imbalanced data in further shapes, through the function and the estimator."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import probreg as pr
from benchmarks.cases import elliptical, glm
from benchmarks.harness import Case, Comparison

GLM_SHAPES = {"small": (730, 7), "medium": (37_000, 17), "large": (610_000, 27)}
PANEL_SHAPES = {"small": (310, 4, 9), "medium": (2_700, 6, 130), "large": (23_000, 13, 170)}


def simulate_features(kind: str, rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    X = rng.standard_t(3, (rows, columns)) if kind == "heavy-tailed" else rng.standard_normal((rows, columns))
    if kind == "correlated":
        X += 7 * rng.standard_normal((rows, 1))
    return X


def compare_glm(family: str, kind: str, rows: int, columns: int, estimator: bool) -> Comparison:
    rng = np.random.default_rng(7001 + rows)
    X = simulate_features(kind, rows, columns, rng)
    signal = X @ rng.standard_normal(columns)
    level = np.log(max(0.002, 60 / rows)) if kind == "rare events" else 0
    y = glm.sample_response(family, level + np.clip(0.5 * signal / signal.std(), -4, 4), rng)
    frame = pd.DataFrame(X).add_prefix("x")

    def run_probreg() -> Any:
        return pr.GLMRegressor(family=family).fit(frame, y).result_ if estimator else pr.fit_glm(X, y, family=family)

    return Comparison(run_probreg, glm.create_dense_peers(family, X, y), glm.is_equally_accurate)


def create_panel_loader(rows: int, columns: int, outputs: int) -> Callable[[], elliptical.Data]:
    """Return correlated features with an offset, and errors with Cauchy-like tails."""
    rng = np.random.default_rng(7002 + rows)
    X = 50 + simulate_features("correlated", rows, columns, rng)
    errors = simulate_features("correlated", rows, outputs, rng) / np.sqrt(rng.chisquare(2, (rows, 1)) / 2)
    y = X @ rng.standard_normal((columns, outputs)) + errors
    return lambda: (X, y)


def compare_panel(comparison: Callable[..., Comparison], shape: tuple[int, int, int]) -> Comparison:
    return comparison(create_panel_loader(*shape))


GLM_KINDS = [
    ("poisson", "correlated"),
    ("binomial", "rare events"),
    ("gamma", "heavy-tailed"),
    ("poisson", "heavy-tailed"),
]
CASES = [
    *(
        Case(
            f"{family}, {kind}, {size}{', estimator on a frame' * estimator}",
            partial(compare_glm, family, kind, *shape, estimator),
            5 if size == "large" else 2,
        )
        for family, kind in GLM_KINDS
        for size, shape in GLM_SHAPES.items()
        # The estimator's overhead shows in small fits, and its reading of a frame in any one large fit.
        for estimator in (False, True)
        if not estimator or size == "small" or (size, kind) == ("large", "correlated")
    ),
    *(
        Case(f"{name}, correlated and heavy-tailed, {size}", partial(compare_panel, comparison, shape), floor)
        for name, comparison, floor in [
            ("normal", elliptical.compare_normal, 1.5),
            ("Student t", elliptical.compare_student_t, 4),
        ]
        for size, shape in PANEL_SHAPES.items()
    ),
]
