"""Find the smooths whose default basis is too small, by a score test of B-splines on finer knots."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from probreg._data.design import Design
from probreg._data.observations import ObservationData
from probreg._data.term_blocks import Smooth
from probreg._formula.additive.options import DEFAULT_BASIS_SIZE
from probreg._formula.additive.smooths import SmoothTerm
from probreg._typing import FloatArray
from probreg.estimators.additive.encoded_rows import EncodedRows, reduce_rows
from probreg.estimators.inputs import Dataset
from probreg.inference.models import Model
from probreg.linear.effects.rows import add_arrays
from probreg.linear.mixed.result import TermFit

GROWTH_FACTOR = 4
_MAX_COLUMN_COUNT = 400  # of an enlarged term, with all levels of its `by`
# Each sample size, with the fraction of the threshold that a candidate must reach there to be tested on more rows.
_SCREENING_STAGES = ((10_000, 0.1), (60_000, 0.7), (None, 1.0))
# The statistic must exceed its mean by this many standard deviations, and promise this log score for each row.
_MIN_DEVIATIONS, _MIN_ROW_GAIN = 5.0, 0.003
# A basis grows a second time, which is slow, only if the fit uses this fraction of it and for this larger gain.
_MIN_EDF_FRACTION, _MIN_SECOND_ROW_GAIN = 0.5, 0.05
# Each row's variance has this fraction of the mean one, since a run of rows without events has tiny, equal scores.
_POOLED_VARIANCE_FRACTION = 0.25
# At least this fraction of the squared scores counts as noise, since a few rows of high leverage can hold all of them.
_MIN_NOISE_FRACTION = 0.5
_JITTER = 1e-9


class BasisCandidate(NamedTuple):
    """A smooth in one predictor, whose encoder has the key `key`."""

    key: str
    predictor: int
    term: SmoothTerm


def can_enlarge_basis(term: SmoothTerm, fits: Sequence[TermFit]) -> bool:
    """`fits` has those of the term's predictor."""
    margin = term.margins[0]
    if not term.has_default_size or GROWTH_FACTOR * margin.size * (len(term.by_levels) or 1) > _MAX_COLUMN_COUNT:
        return False
    # A cubic basis that has fewer knots has one at each distinct value.
    if margin.knots is None or (margin.basis != "ps" and len(margin.knots) < margin.size):
        return False
    edf = max((fit.edf for fit in fits if fit.name.startswith(term.name)), default=-math.inf)
    return edf >= _MIN_EDF_FRACTION * margin.size if margin.size > DEFAULT_BASIS_SIZE else edf > -math.inf


def find_small_bases(
    candidates: Sequence[BasisCandidate],
    model: Model,
    convert_observations: Callable[[Dataset], ObservationData],
    data: Dataset,
) -> list[BasisCandidate]:
    """Return the candidates for which the scores of the training rows have a pattern between the knots.

    Samples exclude those that clearly have none. All rows decide on the rest, so that their order does not matter.
    """
    model = model.allow_partial_data(1.0)
    for max_row_count, threshold_fraction in _SCREENING_STAGES:
        compute = functools.partial(_sum_scores, candidates, model, convert_observations)
        sums = reduce_rows(data, compute, _merge_sums, max_row_count)
        is_sample = sums[0].totals[2] > 0
        candidates = [
            item
            for item, item_sums in zip(candidates, sums, strict=True)
            if _lacks_fit(item.term, item_sums, threshold_fraction if is_sample else 1.0)
        ]
        if not (candidates and is_sample):
            break
    return list(candidates)


class _ScoreSums(NamedTuple):
    """Sums over the observations, for the B-splines on the finer knots."""

    totals: FloatArray  # the number of observations, the sum of their squared scores, and the number of sampled batches
    gradient: FloatArray
    score_gram: FloatArray  # weighted by the squared scores
    gram: FloatArray


def _sum_scores(
    candidates: Sequence[BasisCandidate],
    model: Model,
    convert_observations: Callable[[Dataset], ObservationData],
    rows: EncodedRows,
) -> list[_ScoreSums]:
    weights, counts, sums = rows.data.sample_weight, np.ones(len(rows.data.y)), []
    precisions = weights if model.weight_type == "precision" else None
    observations = dataclasses.replace(convert_observations(rows.data), sample_weight=precisions)
    with np.errstate(all="ignore"):
        scores = model.compute_row_scores(rows.features, observations, slice(None), weights).scores
    scores = np.where(np.isfinite(scores), scores, 0)
    if weights is not None and model.weight_type == "frequency":
        counts = weights
    elif weights is not None:
        scores *= weights[:, None]
    for key, predictor, term in candidates:
        blocks = (block for block in rows.get_design(key).blocks if isinstance(block, Smooth))
        splines = next(block.splines for block in blocks if block.name == term.name)
        (margin,), values = splines.margins, counts * scores[:, predictor]
        positions = np.arange(GROWTH_FACTOR * (len(margin.knots) - 1) + 1) / GROWTH_FACTOR
        knots = np.unique(np.interp(positions, np.arange(len(margin.knots)), margin.knots))
        design = Design([dataclasses.replace(splines, margins=(dataclasses.replace(margin, knots=knots),))])
        squares = values * scores[:, predictor]
        totals = np.array([counts.sum(), squares.sum(), rows.is_sample])
        sums.append(_ScoreSums(totals, design.transposed_product(values), design.gram(squares), design.gram(counts)))
    return sums


def _merge_sums(parts: list[list[_ScoreSums]]) -> list[_ScoreSums]:
    return [_ScoreSums(*map(add_arrays, zip(*sums, strict=True))) for sums in zip(*parts, strict=True)]


def _lacks_fit(term: SmoothTerm, sums: _ScoreSums, threshold_fraction: float) -> bool:
    (count, square_sum, _), gradient, df = sums.totals, sums.gradient, len(sums.gradient)
    if not (all(np.isfinite(values).all() for values in sums) and gradient.any()):
        return False
    covariance = sums.score_gram + _POOLED_VARIANCE_FRACTION * square_sum / count * sums.gram
    statistic = _compute_squared_norm(gradient, covariance)
    if count > df:
        # The squared scores include the lack of fit, which bounds the statistic by the number of rows.
        unexplained_fraction = 1 - _compute_squared_norm(gradient, sums.gram) / square_sum
        statistic /= np.clip(unexplained_fraction * count / (count - df), _MIN_NOISE_FRACTION, 1)
    min_gain = _MIN_SECOND_ROW_GAIN if term.margins[0].size > DEFAULT_BASIS_SIZE else _MIN_ROW_GAIN
    return bool(statistic - df > threshold_fraction * max(_MIN_DEVIATIONS * math.sqrt(2 * df), 2 * min_gain * count))


def _compute_squared_norm(gradient: FloatArray, covariance: FloatArray) -> float:
    jitter = _JITTER * covariance.diagonal().max() + 1e-300
    return float(gradient @ np.linalg.solve(covariance + jitter * np.eye(len(gradient)), gradient))
