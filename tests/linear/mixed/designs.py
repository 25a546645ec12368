"""Designs with smooths and random intercepts, built without formulas, and their dense equivalents."""

import functools

import numpy as np

import probreg as pr
from probreg._data.term_blocks import RandomEffect, Smooth, SplineColumns, SplineMargin


def create_smooth(*columns, name="s", knot_count=6, monotone=0, is_cyclic=False, **by):
    """Return a centered tensor product of B-splines on [0, 1] with second-difference penalties."""
    margins = tuple(SplineMargin(values, np.linspace(0, 1, knot_count) ** 1.2, is_cyclic) for values in columns)
    differences = np.diff(np.eye(knot_count + 2), 2, axis=0)
    null_space = np.linalg.qr(np.vander(np.arange(knot_count + 2.0), 2, increasing=True))[0]
    _, singular_values, rotation = np.linalg.svd(differences, full_matrices=False)
    transform = functools.reduce(np.kron, [np.hstack([null_space, rotation.T])] * len(columns))
    grids = np.meshgrid(*[np.r_[0, 0, singular_values**2]] * len(columns), indexing="ij")
    level_count = by.get("level_count", 1)
    return Smooth(
        name=name,
        splines=SplineColumns(margins=margins, **by),
        transform=(transform - transform.mean(axis=0))[:, 1:],
        penalties=np.reshape(grids, (len(columns), -1))[:, 1:],
        level_names=tuple(map(str, range(level_count))) if level_count > 1 else (),
        monotone=monotone,
    )


def create_random_intercept(codes, level_count, name="re"):
    return RandomEffect(name=name, codes=codes, levels=range(level_count))


def simulate_design(row_count=300, seed=0, decimals=15):
    """Return a design with a linear column, two smooths and a random intercept, and a linear predictor for it."""
    rng = np.random.default_rng(seed)
    x, z, w = rng.uniform(size=(3, row_count)).round(decimals)
    codes = rng.integers(8, size=row_count)
    blocks = [3 * w + 5, create_smooth(x, name="x"), create_random_intercept(codes, 8), create_smooth(z, name="z")]
    return pr.Design(blocks), 0.5 + np.sin(6 * x) + np.cos(4 * z) / 2 + w / 2 + rng.normal(0, 0.4, 8)[codes]


def add_intercept(design):
    return np.column_stack([np.ones(len(design)), design.to_dense()])
