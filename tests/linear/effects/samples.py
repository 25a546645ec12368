"""Simulated tables with grouped effects."""

import numpy as np
import pandas as pd
from scipy import special

FAMILY_LINKS = [
    ("normal", None),
    ("normal", "log"),
    ("poisson", None),
    ("binomial", None),
    ("binomial", "probit"),
    ("gamma", None),
    ("gamma", "inverse"),
    ("inverse_gaussian", None),
    ("negative_binomial", None),
    ("tweedie", None),
]


def draw_response(rng, family, predictor):
    """Draw from a family under its default link. Every mean is positive."""
    mean = np.exp(predictor)
    match family:
        case "normal":
            return 5 + predictor + 0.5 * rng.normal(size=len(mean))
        case "poisson":
            return rng.poisson(mean).astype(float)
        case "binomial":
            return rng.binomial(1, special.expit(predictor)).astype(float)
        case "gamma":
            return rng.gamma(4, mean / 4)
        case "inverse_gaussian":
            return rng.wald(mean, 8)
        case "negative_binomial":
            return rng.poisson(rng.gamma(2, mean / 2)).astype(float)
    return rng.gamma(1.5 * rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 3)


def simulate_panel(family="normal", row_count=600, level_counts=(20, 8, 3), seed=0, deviation=0.3, intercept=0.5):
    """Return the crossed factors a, b, c, the columns x, z and kind, a weight w, an exposure e, and y."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.integers(count, size=row_count) for name, count in zip("abc", level_counts)})  # noqa: B905
    effects = sum(deviation * rng.normal(size=count)[table[name]] for name, count in zip("abc", level_counts))  # noqa: B905
    table["x"], table["z"] = rng.normal(size=row_count) + effects, rng.uniform(size=row_count)
    table["kind"] = rng.choice(["p", "q", "r"], row_count)
    table["w"], table["e"] = rng.integers(0, 4, row_count), rng.uniform(0.5, 2, row_count)
    table["y"] = draw_response(rng, family, (intercept + 0.2 * table["x"] - 0.3 * table["z"] + effects).to_numpy())
    return table


def simulate_sparse_counts():
    """Return counts with singleton levels and levels of only zeros."""
    table = simulate_panel("poisson", 500, (150, 12, 4), seed=3, intercept=-0.3)
    table["region"] = table["a"] // 10
    return table
