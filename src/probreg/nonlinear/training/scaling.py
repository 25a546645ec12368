"""Standardize features, with compressed tails, in float32."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.tasks import list_row_blocks, list_row_spans, map_tasks
from probreg._runtime.threads import MAX_THREADS
from probreg._validation import Names, require_finite

_MAX_SAMPLED_ROW_COUNT = 4096
_CHUNK_ELEMENT_COUNT = 1 << 15
# Beyond this many standard deviations a feature grows logarithmically, so that no outlier dominates a net.
_LINEAR_RANGE = 4.0


def list_row_chunks(row_count: int, column_count: int) -> list[slice]:
    """Return slices of rows that are small enough to stay in the cache."""
    return list_row_blocks(max(row_count, 1), max(_CHUNK_ELEMENT_COUNT // max(column_count, 1), 1))


def compute_column_ranges(team: ThreadTeam, features: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's minimum in the given rows and its range, which are 0 if it holds only NaN."""

    def find_extremes(span: slice) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.full((2, features.shape[1]), np.nan)
        for chunk in list_row_chunks(len(rows[span]), features.shape[1]):
            columns = np.ascontiguousarray(features[rows[span][chunk]].T)
            low, high = np.fmin(low, np.fmin.reduce(columns, axis=1)), np.fmax(high, np.fmax.reduce(columns, axis=1))
        return low, high

    spans = list_row_spans(len(rows), min(len(list_row_chunks(len(rows), features.shape[1])), MAX_THREADS))
    lows, highs = zip(*map_tasks(team, find_extremes, spans), strict=True)
    low = np.fmin.reduce(lows)
    return np.nan_to_num(low), np.nan_to_num(np.fmax.reduce(highs) - low)


@dataclass(frozen=True, eq=False)
class FeatureScaling:
    """An increasing map of each feature. A constant feature has the factor 0, and category codes are unchanged."""

    centre: np.ndarray
    factor: np.ndarray
    categorical: tuple[int, ...] = ()

    def transform(
        self, features: np.ndarray, rows: np.ndarray | None = None, team: ThreadTeam | None = None
    ) -> np.ndarray:
        """Return the scaled features of all rows, or of those given, as C-ordered float32."""
        scaled = np.empty((len(features if rows is None else rows), len(self.centre)), np.float32)
        limit = np.full(len(self.centre), _LINEAR_RANGE)
        limit[list(self.categorical)] = np.inf

        def transform_chunk(chunk: slice) -> None:
            with np.errstate(over="ignore"):
                part = (features[chunk if rows is None else rows[chunk]] - self.centre) * self.factor
            is_outlier = np.abs(part) > limit
            if is_outlier.any():
                values = np.nan_to_num(part[is_outlier])
                part[is_outlier] = np.copysign(_LINEAR_RANGE + np.log1p(np.abs(values) - _LINEAR_RANGE), values)
            scaled[chunk] = part

        map_tasks(team or ThreadTeam(1), transform_chunk, list_row_chunks(*scaled.shape))
        return scaled


def require_finite_features(
    team: ThreadTeam, features: np.ndarray, weights: np.ndarray | None, names: Names, *, allow_nan: bool
) -> None:
    """Run `require_finite` on X, with a task for each chunk of rows."""

    def check_chunk(chunk: slice) -> None:
        chunk_weights = None if weights is None else weights[chunk]
        require_finite(features[chunk], "X", chunk_weights, names, allow_nan=allow_nan, first_row=chunk.start)

    map_tasks(team, check_chunk, list_row_chunks(*features.shape))


def _summarize_columns(sample: np.ndarray) -> np.ndarray:
    """Return the winsorized mean and deviation of each row of `sample`. An indicator's deviation is half its range."""
    sample = np.sort(np.ascontiguousarray(sample, dtype=float))
    is_observed = ~np.isnan(sample)
    count = np.maximum(is_observed.sum(axis=1, keepdims=True), 1)
    bounds = np.take_along_axis(sample, np.hstack([count // 100, count - 1 - count // 100]), axis=1)
    lower, upper = np.where(np.isnan(bounds), 0, bounds).T[..., None]
    # Squares are taken in units of the range, where they neither overflow nor underflow.
    width = np.where(upper > lower, upper - lower, 1)
    fraction = np.where(is_observed, (sample.clip(lower, upper) - lower) / width, 0)
    mean = fraction.sum(axis=1, keepdims=True) / count
    deviation = width * np.sqrt((is_observed * (fraction - mean) ** 2).sum(axis=1, keepdims=True) / count)
    # The indicator of a rare level would otherwise be scaled up until it dominated the other features.
    is_indicator = ((fraction == 0) | (fraction == 1)).all(axis=1, keepdims=True)
    return np.hstack([lower + width * mean, np.where(is_indicator, (upper - lower) / 2, deviation)])


def fit_scaling(
    team: ThreadTeam, features: np.ndarray, rows: np.ndarray, categorical: Sequence[int] = ()
) -> FeatureScaling:
    """Return the scaling by the mean and deviation of the rows given, winsorized at 1% in each tail."""
    sampled_rows = rows[:: -(-len(rows) // _MAX_SAMPLED_ROW_COUNT)]
    chunks = list_row_chunks(features.shape[1], 2 * len(sampled_rows))
    summaries = map_tasks(team, lambda columns: _summarize_columns(features[sampled_rows, columns].T), chunks)
    centre, deviation = np.concatenate(summaries).T.copy()
    if not deviation.all():
        # A level may be too rare to survive the sampling and the winsorizing.
        deviation = np.where(deviation > 0, deviation, compute_column_ranges(team, features, rows)[1] / 2)
    factor = np.divide(1, deviation, out=np.zeros(len(centre)), where=deviation > 0)
    centre[list(categorical)], factor[list(categorical)] = 0, 1
    return FeatureScaling(centre, factor, tuple(categorical))
