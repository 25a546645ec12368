"""The first pass of a model with random effects: which levels share rows, and the moments of the slopes' columns."""

import dataclasses
import functools
import operator
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.linear.effects.rows import EffectRows, convert_to_sparse
from probreg.linear.effects.terms import EffectTerm, count_effects, list_entry_spans

# A column is constant if its standard deviation is below this fraction of its mean.
_MIN_RELATIVE_DEVIATION = 1e-13


class LevelSummary(NamedTuple):
    adjacency: sparse.csr_array  # the pattern of Z' Z; within one level it may be incomplete
    row_count: int  # of those with a positive weight
    means: FloatArray  # of each entry's values
    variances: FloatArray


def summarize_levels(rows: EffectRows, team: ThreadTeam, *, terms: tuple[EffectTerm, ...]) -> LevelSummary:
    columns, count, is_active = rows.get_columns(terms), count_effects(terms), rows.is_active
    adjacency = sparse.csr_array((count, count), dtype=bool)
    if len(terms) > 1:
        pattern = convert_to_sparse(columns, count, None)
        adjacency = pattern.T.tocsr() @ pattern
    row_count = len(rows.y) if is_active is None else int(np.count_nonzero(is_active))
    if columns.values is None:
        return LevelSummary(adjacency, row_count, np.ones(len(terms)), np.zeros(len(terms)))
    values = columns.values if is_active is None else columns.values[:, is_active]
    with np.errstate(invalid="ignore", over="ignore"):
        return LevelSummary(adjacency, row_count, values.mean(axis=1), values.var(axis=1))


def merge_summaries(parts: list[LevelSummary]) -> LevelSummary:
    adjacencies, counts, means, variances = zip(*parts, strict=True)
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(variances + np.square(means - mean), axis=0, weights=counts)
    return LevelSummary(functools.reduce(operator.add, adjacencies), sum(counts), mean, variance)


def standardize_slopes(terms: tuple[EffectTerm, ...], summary: LevelSummary) -> tuple[EffectTerm, ...]:
    """Return the terms with the centers and scales of their slopes, so that the fit does not depend on units."""
    if all(term.width == 1 for term in terms):
        return terms
    result = []
    for term, span in zip(terms, list_entry_spans(terms), strict=True):
        center, scale = summary.means[span][1:], np.sqrt(summary.variances[span][1:])
        if (scale <= _MIN_RELATIVE_DEVIATION * np.abs(center)).any():
            raise ValueError(f"A slope of {term.name} has a constant column, which repeats its intercept. Remove it.")
        result.append(dataclasses.replace(term, slope_center=center, slope_scale=scale))
    return tuple(result)
