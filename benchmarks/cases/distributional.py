"""Distributional regression against a GLM of the same size, and the tree against scikit-learn's."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

import probreg as pr
from benchmarks.harness import DATA, Case, Comparison

# The target is to cost at most five GLMs.
FIVE_GLMS = 1 / 5


def _simulate(family: str, rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features))
    mean, scale = np.exp(X @ rng.normal(size=(features, 2)) * 0.3 / np.sqrt(features)).T
    if family == "gamma":
        return X, rng.gamma(2 / scale, mean * scale / 2)
    return X, np.log(mean) + scale * (rng.standard_t(5, rows) if family == "student_t" else rng.normal(size=rows))


def _compare_regression(family: str, rows: int, features: int, layout: str = "") -> Comparison:
    X, y = _simulate(family, rows, features)
    positive = _simulate("gamma", rows, features)[1]
    weights = np.linspace(0.5, 2, rows) if layout == "weights" else None
    convert = {"Fortran": np.asfortranarray, "float32": np.float32, "frame": pd.DataFrame}.get(layout, np.asarray)
    X = convert(X)
    return Comparison(
        lambda: pr.DistributionalRegressor(family).fit(X, y, weights),
        {"our gamma GLM": lambda: pr.GLMRegressor("gamma").fit(X, positive, weights)},
    )


def _compare_tree(X: np.ndarray, y: np.ndarray) -> Comparison:
    leaf = int(min(1.25 * np.sqrt(len(y)), 250))
    return Comparison(
        lambda: pr.TreeRegressor().fit(X, y),
        {"scikit-learn, means only": lambda: DecisionTreeRegressor(min_samples_leaf=leaf).fit(X, y)},
    )


def _compare_tree_on_protein() -> Comparison:
    data = pd.read_csv(DATA / "uci" / "protein.csv.gz").to_numpy()
    return _compare_tree(data[:, :-1], data[:, -1])


CASES = [
    *(
        Case(
            f"{family} {rows:,} x {features} {layout}".strip(),
            partial(_compare_regression, family, rows, features, layout),
            floor,
        )
        for family, rows, features, layout, floor in [
            *(
                ("normal", 1_000_000, 10, layout, FIVE_GLMS)
                for layout in ("", "Fortran", "float32", "weights", "frame")
            ),
            ("normal", 1_000_000, 50, "", FIVE_GLMS),
            ("student_t", 1_000_000, 10, "", FIVE_GLMS),
            ("gamma", 1_000_000, 10, "", FIVE_GLMS),
            ("normal", 30_000, 10, "", 0.1),
            ("normal", 500, 5, "", 0.1),
        ]
    ),
    Case("tree protein", _compare_tree_on_protein),
    Case("tree 2,000 x 10", lambda: _compare_tree(*_simulate("normal", 2_000, 10))),
    Case("tree 200,000 x 10", lambda: _compare_tree(*_simulate("normal", 200_000, 10))),
]
