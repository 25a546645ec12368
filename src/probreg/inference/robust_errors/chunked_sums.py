"""The sums of a robust covariance over the chunks of a Dask input, in memory that does not grow with the rows."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np

from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.dask.sample import WeightTotals
from probreg._data.observations import ObservationData
from probreg._runtime.threads import blas_guard
from probreg._typing import FloatArray, IndexArray
from probreg._validation import as_weights
from probreg.inference.chunked_rows import UNSORTED_DATES_MESSAGE, sum_chunk_weights
from probreg.inference.models import Model, RowSelection
from probreg.inference.robust_errors.cluster_keys import MAX_KEY, ClusterKeys, intersect_keys, read_cluster_keys
from probreg.inference.robust_errors.clusters import require_dimension_count
from probreg.inference.robust_errors.sandwich import RowScores, RowSums, Sandwich, sum_outer_products

# A task holds at most this many clusters' keys, and this many elements of clusters' scores. More take further passes.
_MAX_KEY_COUNT, _MAX_SCORE_ELEMENTS = 1 << 22, 1 << 22


def _read_keys(chunk: Chunk, row_count: int, rows: RowSelection) -> list[ClusterKeys]:
    return [keys for labels in chunk["cluster_labels"] for keys in read_cluster_keys(labels, row_count, rows)]


class _ChunkSums(RowSums):
    """The rows of one chunk."""

    def __init__(self, sandwich: Sandwich, chunk: Chunk, row_count: int, rows: RowSelection) -> None:
        super().__init__(sandwich, [])
        self.chunk, self._selection = chunk, (row_count, rows)

    @functools.cached_property
    def keys(self) -> list[ClusterKeys]:
        return _read_keys(self.chunk, *self._selection)

    @override
    def compute_multipliers(self, dimension: int) -> FloatArray:
        return self.keys[dimension] * 2.0**-63 - 1


@dataclass(frozen=True, kw_only=True)
class _ChunkReader:
    model: Model
    has_precisions: bool
    has_frequency_weights: bool = False

    def read_weights(self, chunk: Chunk) -> tuple[ObservationData, FloatArray | None, RowSelection]:
        observations = ObservationData.from_arguments(chunk)
        weights = self.model.read_weights(observations)
        precisions = as_weights(observations.sample_weight, len(observations.y)) if self.has_precisions else None
        rows = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
        return dataclasses.replace(observations, sample_weight=precisions), weights, rows

    def apply[Result](self, function: Callable[[_ChunkSums], Result], chunk: Chunk) -> list[Result]:
        observations, weights, rows = self.read_weights(chunk)
        weights = None if weights is None else weights[rows] * self.model.weight_scale
        scores = self.model.compute_row_scores(chunk["X"], observations, rows, weights)
        with blas_guard:
            sandwich = self.model.create_sandwich(scores, weights, self.has_frequency_weights)
            return [function(_ChunkSums(sandwich, chunk, len(observations.y), rows))]


def _merge_results[Result](merge: Callable[[list[Result]], Result], parts: list[list[Result]]) -> list[Result]:
    return [merge([result for (result,) in parts])]


class _Summary(NamedTuple):
    totals: WeightTotals
    has_unit_weights: bool
    dimension_count: int
    first_row: RowScores


def _summarize_chunk(reader: _ChunkReader, chunk: Chunk) -> _Summary:
    observations, weights, rows = reader.read_weights(chunk)
    row_count = len(observations.y)
    keys = _read_keys(chunk, row_count, rows)
    return _Summary(
        totals=WeightTotals.of(row_count, weights, needs_log_sum=False),
        has_unit_weights=weights is None or np.allclose(weights[rows] * reader.model.weight_scale, 1),
        dimension_count=len(keys),
        first_row=reader.model.compute_row_scores(chunk["X"], observations, np.arange(row_count)[rows][:1], None),
    )


def _merge_summaries(parts: list[_Summary]) -> _Summary:
    totals = WeightTotals.merge([part.totals for part in parts])
    return parts[0]._replace(totals=totals, has_unit_weights=all(part.has_unit_weights for part in parts))


class ChunkedSums(RowSums):
    """Its `sandwich` has one row. A chunk has encoded inputs, `cluster_labels` and the range of its index's `dates`."""

    def __init__(self, model: Model, chunks: Chunks, weight_type: str) -> None:
        resolved_type = model.weight_type if weight_type == "auto" else weight_type
        has_precisions, mean_weight = resolved_type == "precision", None
        if has_precisions:
            totals = sum_chunk_weights(chunks)
            mean_weight = totals.total / totals.positive_count
        reader = _ChunkReader(model=model.allow_partial_data(mean_weight), has_precisions=has_precisions)
        summary = chunks.reduce(functools.partial(_summarize_chunk, reader), _merge_summaries)
        model.require_observation_count(summary.totals.observations(resolved_type))
        require_dimension_count(summary.dimension_count)
        is_frequency = resolved_type == "frequency" and (weight_type != "auto" or summary.totals.has_integer_values)
        super().__init__(model.create_sandwich(summary.first_row, None, is_frequency), [])
        self.row_count, self.dimension_count = summary.totals.positive_count, summary.dimension_count
        self._chunks, self._reader = chunks, dataclasses.replace(reader, has_frequency_weights=is_frequency)
        self._has_unit_weights = summary.has_unit_weights
        self._cluster_sums: dict[tuple[int, ...], tuple[int, FloatArray]] = {}

    @override
    def reduce[Result](self, function: Callable[[Any], Result], merge: Callable[[list[Result]], Result]) -> Result:
        # In a list, a result of None is not taken for a chunk without weight.
        return self._chunks.reduce(
            functools.partial(self._reader.apply, function), functools.partial(_merge_results, merge)
        )[0]

    @override
    def has_unit_weights(self) -> bool:
        return self._has_unit_weights

    @override
    def count_clusters(self, dimension: int) -> int:
        return self._sum_clusters((dimension,))[0]

    @override
    def compute_clustered_meat(self, dimensions: tuple[int, ...]) -> FloatArray:
        return self._sum_clusters(dimensions)[1]

    def _sum_clusters(self, dimensions: tuple[int, ...]) -> tuple[int, FloatArray]:
        """Return the number of clusters and their meat. Only a cluster with rows in several chunks leaves its task."""
        if dimensions in self._cluster_sums:
            return self._cluster_sums[dimensions]
        count, meat, start = 0, np.zeros(1), 0
        batch_size = max(_MAX_SCORE_ELEMENTS // self.sandwich.create_zero_scores(1).size, 1)
        while start <= MAX_KEY:
            list_keys = functools.partial(_list_keys, self._reader, dimensions, start)
            keys, is_shared = self._chunks.reduce(list_keys, _merge_keys)
            stop = int(keys[-1]) + 1 if len(keys) == _MAX_KEY_COUNT else MAX_KEY + 1
            shared_keys = keys[is_shared]
            edges = [start, *shared_keys[batch_size::batch_size].tolist(), stop]
            for index, key_range in enumerate(itertools.pairwise(edges)):
                batch = shared_keys[index * batch_size : (index + 1) * batch_size]
                sums = self.reduce(functools.partial(_sum_chunk_clusters, dimensions, key_range, batch), _merge_sums)
                meat = meat + sums.meat + self.sandwich.whiten_meat(sum_outer_products(sums.scores))
            count, start = count + len(keys), stop
        return self._cluster_sums.setdefault(dimensions, (count, meat))

    @override
    def compute_newey_west_meat(self, lags: int, order: IndexArray | None) -> FloatArray:
        merge = functools.partial(functools.reduce, functools.partial(_join_segments, lags))
        segment = self.reduce(functools.partial(_sum_segment, lags), merge)
        return segment.meat + self.sandwich.whiten_meat(segment.cross_meat)


class _KeyTable(NamedTuple):
    keys: ClusterKeys  # the smallest ones, ascending
    is_shared: np.ndarray  # whether several chunks have the key


def _list_keys(reader: _ChunkReader, dimensions: tuple[int, ...], start: int, chunk: Chunk) -> _KeyTable:
    observations, _, rows = reader.read_weights(chunk)
    all_keys = _read_keys(chunk, len(observations.y), rows)
    keys = intersect_keys([all_keys[dimension] for dimension in dimensions])
    keys = np.unique(keys[keys >= start])[:_MAX_KEY_COUNT]
    return _KeyTable(keys, np.zeros(len(keys), bool))


def _merge_keys(parts: list[_KeyTable]) -> _KeyTable:
    def merge_pair(first: _KeyTable, second: _KeyTable) -> _KeyTable:
        repeated = [first.keys, second.keys, first.keys[first.is_shared], second.keys[second.is_shared]]
        keys, counts = np.unique(np.concatenate(repeated), return_counts=True)
        return _KeyTable(keys[:_MAX_KEY_COUNT], counts[:_MAX_KEY_COUNT] > 1)

    return functools.reduce(merge_pair, parts)


class _ClusterSums(NamedTuple):
    meat: FloatArray  # of the clusters that lie within one chunk
    indices: IndexArray  # of other clusters, among the shared keys
    scores: FloatArray  # their sums


def _sum_chunk_clusters(
    dimensions: tuple[int, ...], key_range: tuple[int, int], shared_keys: ClusterKeys, sums: _ChunkSums
) -> _ClusterSums:
    keys, codes = np.unique(intersect_keys([sums.keys[dimension] for dimension in dimensions]), return_inverse=True)
    is_shared, sandwich, meat = np.isin(keys, shared_keys, assume_unique=True), sums.sandwich, np.zeros(1)
    if (is_local := (keys >= key_range[0]) & (keys <= key_range[1] - 1) & ~is_shared).any():
        local = sandwich.mask_rows(is_local[codes])
        meat = local.compute_clustered_meat((np.cumsum(is_local, dtype=np.int32) - 1).clip(min=0)[codes])
    shared_codes = np.where(is_shared, np.cumsum(is_shared, dtype=np.int32) - 1, -1)[codes]
    return _ClusterSums(meat, np.searchsorted(shared_keys, keys[is_shared]), sandwich.sum_cluster_scores(shared_codes))


def _merge_sums(parts: list[_ClusterSums]) -> _ClusterSums:
    indices = np.unique(np.concatenate([part.indices for part in parts]))
    scores = np.zeros((len(indices), *parts[0].scores.shape[1:]))
    for part in parts:
        scores[np.searchsorted(indices, part.indices)] += part.scores
    return _ClusterSums(functools.reduce(np.add, [part.meat for part in parts]), indices, scores)


class _Segment(NamedTuple):
    """Consecutive rows of a series."""

    meat: FloatArray  # of the pairs of rows within a chunk
    cross_meat: FloatArray  # of the other pairs, before whitening
    head: FloatArray  # the first `lags` scores
    tail: FloatArray  # the last ones, in reverse order
    dates: tuple[Any, Any] | None


def _sum_segment(lags: int, sums: _ChunkSums) -> _Segment:
    sandwich, rows = sums.sandwich, np.arange(sums.row_count)
    # One row more, since no scores can be computed for an empty selection.
    head, tail = (sandwich.compute_scores(order[: lags + 1], sandwich.weights)[:lags] for order in (rows, rows[::-1]))
    meat = sandwich.compute_newey_west_meat(lags, None)
    return _Segment(meat, np.zeros_like(meat), head, tail, sums.chunk["dates"])


def _join_segments(lags: int, first: _Segment, second: _Segment) -> _Segment:
    dates = first.dates and second.dates and (first.dates[0], second.dates[1])
    if first.dates and second.dates and not first.dates[1] < second.dates[0]:
        raise ValueError(UNSORTED_DATES_MESSAGE)
    # A window of lags + 1 rows has the last i rows of the first segment and the first lags + 1 - i of the second.
    counts = np.arange(1, lags + 1)
    before = first.tail.cumsum(axis=0)[counts.clip(max=len(first.tail)) - 1]
    after = second.head.cumsum(axis=0)[counts[::-1].clip(max=len(second.head)) - 1]
    cross = before.transpose(1, 2, 0) @ after.transpose(1, 0, 2) / (lags + 1)
    return _Segment(
        meat=first.meat + second.meat,
        cross_meat=first.cross_meat + second.cross_meat + cross + cross.mT,
        head=np.concatenate([first.head, second.head])[:lags],
        tail=np.concatenate([second.tail, first.tail])[:lags],
        dates=dates,
    )
