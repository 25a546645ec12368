"""The finite effects of a level in which some class has no rows. Its other classes still inform the fit."""

import itertools

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.families.null_shrinkage import PRIOR_EVENT_COUNT
from probreg.linear.effects.rows import EffectRows, ModelLayout, Point, get_pair_index
from probreg.linear.effects.terms import list_entry_spans

# No effect has reached a limit unless one is this large. A level has if its information is below the second value.
_MIN_LIMIT_EFFECT, _MAX_LIMIT_INFORMATION = 3.0, 1e-3
_MAX_STEPS, _MAX_LOG_CHANGE, _LOG_EVENT_TOLERANCE = 30, 10.0, 0.01
# A smaller sum of scores, for each unit of weight, is rounding error.
_MIN_SCORE = 1e-14


def compute_finite_shifts(
    team: ThreadTeam, layout: ModelLayout, rows: EffectRows, point: Point, predictors: range, event_weight: float
) -> FloatArray | None:
    """Return the changes of the effects with which each level expects about half a row of a class that it lacks.

    `predictors` are those of the classes. The effects of one of them diverge if its class is missing, and those of all
    together if the base class is. Return None if no level lacks a class.
    """
    pairs = zip(layout.terms, list_entry_spans(layout.terms), strict=True)
    entries = {term: entry.start for term, entry in pairs if not term.is_random and term.predictor in predictors}
    if not any(np.abs(point.effects[term.span]).max() > _MIN_LIMIT_EFFECT for term in entries):
        return None
    directions = [[term] for term in entries]
    for name in dict.fromkeys(term.name for term in entries if len(predictors) > 1):
        directions.append([term for term in entries if term.name == name])
    effects, family_rows = point.effects.copy(), rows.create_family_rows(point.shape, team)

    def differentiate() -> tuple[FloatArray, ...]:
        return family_rows.derivatives(rows.compute_predictors(team, layout, point._replace(effects=effects)).T, True)

    _, scores, information = differentiate()
    for terms in directions:
        # The rows without a level, which have the weight 0, go to the bin that is dropped.
        bins = np.maximum(rows.get_columns(layout.terms).indices[entries[terms[0]]] - terms[0].start + 1, 0)
        columns, bin_count = [term.predictor for term in terms], terms[0].level_count + 1
        pair_columns = list(itertools.starmap(get_pair_index, itertools.product(columns, repeat=2)))
        weights, signs = np.bincount(bins, rows.weights, bin_count)[1:], None
        targets = PRIOR_EVENT_COUNT * event_weight * weights / (weights + event_weight)
        for _ in range(_MAX_STEPS):
            slopes = np.bincount(bins, scores[:, columns].sum(axis=1), bin_count)[1:]
            curvatures = np.bincount(bins, information[:, pair_columns].sum(axis=1), bin_count)[1:]
            if signs is None:
                sides = np.where(np.abs(slopes) > _MIN_SCORE * weights, slopes, sum(effects[t.span] for t in terms))
                signs = np.sign(sides) * (curvatures < _MAX_LIMIT_INFORMATION * targets)
            slopes = np.abs(slopes).clip(min=1e-300)
            errors = np.log(targets.clip(min=1e-300) / slopes).clip(max=_MAX_LOG_CHANGE) * np.abs(signs)
            if np.abs(errors).max() < _LOG_EVENT_TOLERANCE:
                break
            for term in terms:
                effects[term.span] -= signs * errors * np.clip(slopes / np.maximum(curvatures, slopes), 0.02, 1)
            _, scores, information = differentiate()
    return None if np.array_equal(effects, point.effects) else effects - point.effects
