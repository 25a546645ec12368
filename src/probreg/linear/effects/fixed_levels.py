"""The levels of fixed effects: those whose effect is infinite, and the number that the rows determine."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import csgraph

from probreg._core.effects.level_graph import count_added_rank, count_level_rows
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg._validation import list_items
from probreg.families import Family
from probreg.families.distributional import Distributional
from probreg.families.null_shrinkage import PRIOR_EVENT_COUNT
from probreg.linear.effects.rows import EffectRows, ModelLayout, Point
from probreg.linear.effects.terms import (
    EffectTerm,
    count_effects,
    encode_level_pairs,
    list_entry_spans,
    list_fixed_entries,
)

# Newton's method on the log of a level's expected events.
_MAX_STEPS, _LOG_EVENT_TOLERANCE = 30, 1e-4
# In a normal tail, a step that aims at a larger change of that log would overshoot.
_MAX_CENSORED_LOG_CHANGE = 2.0
# Pairs of levels are searched if the second factor has this many levels, and this fraction of the rows.
_MIN_PAIR_LEVELS, _MIN_PAIR_FRACTION = 500, 0.025


class Separation(NamedTuple):
    """The levels whose responses are all at one bound, so that their effects are infinite."""

    # For each effect 0, or the sign of its limit times a weight. A level outweighs those that were found after it.
    limits: FloatArray
    rows: IndexArray  # of those levels and of `pairs`
    # The sorted `encode_level_pairs` of the rows that only a combination of levels separates, and each one's sign.
    pairs: np.ndarray | None


class OpposingRows(NamedTuple):
    """The rows that keep one predictor finite. The outcomes of the others become certain at its limit."""

    predictor: int
    flags: BoolArray  # (2, rows), against the limits at minus and at plus infinity


def find_opposing_rows(
    family: Family, terms: tuple[EffectTerm, ...], y: np.ndarray, bounds: FloatArray | None
) -> OpposingRows | None:
    """Return None if no fixed effect can make outcomes certain. `bounds` are those of censored outcomes."""
    predictors = {term.predictor for term in terms if not term.is_random}
    if family.is_categorical or not (family.has_mass_at_zero or bounds is not None):
        return None
    is_any = np.ones(len(y), bool)
    if bounds is None:
        y = y.reshape(len(y))
        flags = np.array([y != 0, y != 1 if family.accepts_trials else is_any])
    else:
        flags = np.array([bounds[:, 0] > family.mean_range[0], bounds[:, 1] < np.inf])
    if isinstance(family, Distributional) and family.has_zero_predictor:
        if family.n_predictors - 1 in predictors:
            is_positive = flags[0] if bounds is None else flags[0] | (bounds[:, 1] > 0)
            return OpposingRows(family.n_predictors - 1, np.array([is_any, is_positive]))
        if has_hurdle(family):
            return None
    return OpposingRows(0, flags) if 0 in predictors and family.link != "inverse" else None


def has_hurdle(family: Family) -> bool:
    """Return whether the last predictor alone determines the probability of 0."""
    return isinstance(family, Distributional) and any(limit.excludes_outcome for limit in family.parameters[-1].limits)


def find_separation(
    team: ThreadTeam, terms: tuple[EffectTerm, ...], rows: EffectRows, opposing: OpposingRows
) -> Separation | None:
    """Find the levels with only zeros, or only ones. Without their rows, other levels may be separated in turn."""
    columns, limits, flags = rows.get_columns(terms, team.size), np.zeros(count_effects(terms)), opposing.flags.copy()
    is_fixed = np.repeat(
        [not term.is_random and term.predictor == opposing.predictor for term in terms],
        [term.level_count * term.width for term in terms],
    )
    is_excluded, weight = np.zeros(len(rows.y), bool), 1.0
    while True:
        has_above, has_below = (count_level_rows(team, columns.indices, len(limits), side) for side in flags)
        signs = np.subtract(has_above, has_below, dtype=float) * is_fixed
        if not signs.any():
            break
        limits += weight * signs
        is_excluded |= np.append(signs != 0, False)[columns.indices].any(axis=0)
        flags[:, is_excluded], weight = False, max(weight / (len(terms) + 1), 1e-300)
    pairs = _find_separated_pairs(terms, columns.indices, flags, is_excluded) if len(rows.designs) == 1 else None
    if not is_excluded.any():
        return None
    if not (~is_excluded & (columns.indices[0] >= 0)).any():
        raise ValueError(
            f"In every level of {list_items(dict.fromkeys(term.name for term in terms if not term.is_random))} the "
            "responses are all 0, all 1 or all censored, so no row informs the coefficients. Use re() in place of fe()."
        )
    return Separation(limits, np.flatnonzero(is_excluded), pairs)


def _find_separated_pairs(
    terms: Sequence[EffectTerm], indices: np.ndarray, flags: BoolArray, is_excluded: BoolArray
) -> np.ndarray | None:
    """Flag in `is_excluded` the rows that two large factors separate together, and return them as 2 x pairs.

    A row above the lower bound is an edge from its first level to its second, and one below the upper bound is an edge
    back. A row's predictor is infinite exactly if it joins two strongly connected components. Newton's method reaches
    the same limit, but with many levels it takes twenty ill-conditioned steps.
    """
    level_counts = [term.level_count for term in terms if not term.is_random]
    if len(level_counts) < 2 or level_counts[1] < max(_MIN_PAIR_LEVELS, _MIN_PAIR_FRACTION * len(is_excluded)):
        return None
    first, second = indices[list_fixed_entries(terms)[:2]]
    is_above, is_below = flags & (first >= 0)
    edges = np.r_[first[is_above], second[is_below]], np.r_[second[is_above], first[is_below]]
    graph = sparse.csr_array((np.ones(len(edges[0])), edges), shape=(count_effects(terms),) * 2)
    labels = csgraph.connected_components(graph, connection="strong")[1]
    rows = np.flatnonzero((labels[first] != labels[second]) & (is_above | is_below))
    is_excluded[rows] = True
    keys, positions = np.unique(encode_level_pairs(terms, indices[:, rows]), return_index=True)
    return np.array([keys, np.where(is_above[rows[positions]], 1, -1)]) if len(rows) else None


def exclude_rows(rows: EffectRows, separation: Separation) -> EffectRows:
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights.copy()
    weights[separation.rows] = 0
    return dataclasses.replace(rows, weights=weights)


def estimate_separated_effects(
    team: ThreadTeam,
    layout: ModelLayout,
    rows: EffectRows,
    separation: Separation,
    point: Point,
    *,
    event_weight: float,
    family: Family,
) -> FloatArray:
    """Return the effects with finite values for the separated levels, which `point` has at the average level.

    Such a level moves toward its limit until half an event is expected in its rows, as under Jeffreys' prior.
    """
    rows = rows.select(separation.rows)
    signs, effects, targets = (
        np.sign(separation.limits),
        point.effects.copy(),
        np.full(len(point.effects), event_weight * PRIOR_EVENT_COUNT),
    )
    if family.accepts_trials:
        trials, counts = np.ones((1, len(rows.y))), np.zeros((len(effects), 1))
        for values in (rows.weights, rows.size):
            trials *= 1 if values is None else values
        rows.get_columns(layout.terms).add_sums(team, trials, [0], counts)
        targets *= counts[:, 0] / (counts[:, 0] + event_weight)
    family_rows, indices = rows.create_family_rows(point.shape, team), rows.get_columns(layout.terms).indices
    max_change = np.inf if family.has_mass_at_zero else _MAX_CENSORED_LOG_CHANGE
    entries = [
        pair for pair in zip(layout.terms, list_entry_spans(layout.terms), strict=True) if signs[pair[0].span].any()
    ]
    for _ in range(_MAX_STEPS):
        previous = effects.copy()
        for term, entry in entries:
            levels = term.start + np.flatnonzero(signs[term.span])
            predictors = rows.compute_predictors(team, layout, point._replace(effects=effects))
            losses, scores, _ = family_rows.derivatives(predictors.T, True, True)
            # Near its limit, a row's loss is its expected number of events.
            events, slopes = (
                np.abs(np.bincount(indices[entry.start], values, len(effects))[levels]).clip(min=1e-300)
                for values in (losses, scores[:, term.predictor])
            )
            change = np.log(events / targets[levels]).clip(-max_change, max_change) * events / slopes
            distance = signs[levels] * (effects[levels] - point.effects[levels]) + change
            effects[levels] = point.effects[levels] + signs[levels] * distance.clip(min=0)
        if (np.abs(effects - previous) <= _LOG_EVENT_TOLERANCE * np.abs(effects - point.effects)).all():
            break
    return effects


def count_fixed_ranks(team: ThreadTeam, terms: Sequence[EffectTerm], indices: np.ndarray) -> list[int]:
    """Return the effects of each term that the earlier fixed effects of its predictor leave free; 0 if it is random.

    Two factors share one effect for each connected component of their levels. That is exact for the second factor, and
    an upper bound for later ones.
    """
    if all(term.is_random for term in terms):
        return [0] * len(terms)
    ranks, is_used = [], count_level_rows(team, indices, count_effects(terms))
    earlier: list[tuple[int, np.ndarray]] = []
    for term, span in zip(terms, list_entry_spans(terms), strict=True):
        if term.is_random:
            ranks.append(0)
            continue
        codes, rank = indices[span.start], int(np.count_nonzero(is_used[term.span]))
        others = [other for predictor, other in earlier if predictor == term.predictor]
        ranks.append(min((count_added_rank(other, codes, rank - 1) for other in others), default=rank))
        earlier.append((term.predictor, codes))
    return ranks
