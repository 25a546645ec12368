"""A fitted model's training rows as the chunks of Dask inputs, and their simple statistics."""

import dataclasses
import functools
from typing import Any

import numpy as np

from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.dask.layout import count_rows
from probreg._data.dask.sample import WeightTotals
from probreg._data.observations import ObservationData
from probreg._validation import as_label_array, as_weights, is_dask
from probreg._validation.time_order import find_index_dates
from probreg.inference.adapters import FitAdapter
from probreg.inference.distributional_model import DistributionalModel
from probreg.inference.robust_errors.clusters import MAX_DIMENSIONS

UNSORTED_DATES_MESSAGE = (
    "The dates in the index of the Dask input are not strictly ascending, and Newey-West errors take its rows in their "
    "order. Sort it with set_index(). For a panel, pass its units as clusters=."
)
_CLUSTER_PREFIX = "clusters["


def list_cluster_dimensions(X: object, clusters: Any) -> list[Any]:
    """Return the column names or the vectors in a list, or else the one input. Nothing is computed."""
    if clusters is None:
        return []
    if isinstance(clusters, (list, tuple)) and 0 < len(clusters) <= MAX_DIMENSIONS:
        columns = getattr(X, "columns", ())
        if all(item in columns if isinstance(item, str) else is_dask(item) or np.ndim(item) == 1 for item in clusters):
            return list(clusters)
    return [clusters]


def create_training_chunks(adapter: FitAdapter, X: object, observations: ObservationData, is_serial: bool) -> Chunks:
    """Return the chunks that `ChunkedSums` reads."""
    dimensions = {
        f"{_CLUSTER_PREFIX}{index}]": as_label_array(labels, "clusters") if isinstance(labels, list) else labels
        for index, labels in enumerate(list_cluster_dimensions(X, observations.clusters))
    }
    inputs = {"X": X} | dataclasses.replace(observations, clusters=None).get_arguments() | dimensions
    return Chunks(inputs, adapter.n_threads).prepared(functools.partial(_encode_chunk, adapter, is_serial))


def _encode_chunk(adapter: FitAdapter, is_serial: bool, chunk: Chunk) -> Chunk:
    X, observations = adapter.encode_training_data(chunk["X"], ObservationData.from_arguments(chunk))
    if observations.y is None:
        raise ValueError("Robust errors are computed from the data. Pass the X and y that the fit was given.")
    dimensions = [labels for name, labels in chunk.items() if name.startswith(_CLUSTER_PREFIX)]
    return observations.get_arguments() | {
        "X": X,
        "cluster_labels": [_read_column(chunk["X"], item) if isinstance(item, str) else item for item in dimensions],
        "dates": _find_date_range(chunk) if is_serial else None,
    }


def _read_column(X: Any, name: str) -> object:
    if name not in getattr(X, "columns", ()):
        raise ValueError(f"clusters names {name!r}, which is not a column of X. Check the spelling, or pass values.")
    return X[name]


def _find_date_range(chunk: Chunk) -> tuple[object, object] | None:
    for label in ("X", "y", "sample_weight"):
        if (dates := find_index_dates(chunk.get(label), label)) is not None:
            if not dates.is_monotonic_increasing or dates.has_duplicates:
                raise ValueError(UNSORTED_DATES_MESSAGE)
            return dates[0], dates[-1]
    return None


def sum_chunk_weights(chunks: Chunks) -> WeightTotals:
    """Return the totals of `sample_weight` as the caller passed it."""
    return chunks.reduce(_sum_weights, WeightTotals.merge)


def _sum_weights(chunk: Chunk) -> WeightTotals:
    row_count = count_rows(as_label_array(chunk["y"], "y"))
    return WeightTotals.of(row_count, as_weights(chunk.get("sample_weight"), row_count), needs_log_sum=False)


def sum_chunk_pearson_residuals(
    model: DistributionalModel, chunks: Chunks, totals: WeightTotals | None
) -> float | None:
    """Return what `model.sum_pearson_residuals` does. `totals` is None without weights."""
    if not model.has_counts:
        return None
    if model.fit.pearson is not None:
        return model.fit.pearson * model.weight_scale
    model = model.allow_partial_data(None if totals is None else totals.total / totals.positive_count)
    parts = chunks.reduce(functools.partial(_sum_pearson_residuals, model), functools.partial(sum, start=[]))
    return None if None in parts else sum(parts)


def _sum_pearson_residuals(model: DistributionalModel, chunk: Chunk) -> list[float | None]:
    return [model.sum_pearson_residuals(chunk["X"], ObservationData.from_arguments(chunk))]
