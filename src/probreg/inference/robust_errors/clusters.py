"""Read the labels of one-way and multiway clusters."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probreg._core.design.integer_labels import renumber_integers
from probreg._core.effects.level_graph import count_level_rows, intersect_codes
from probreg._runtime.threads import create_thread_team
from probreg._typing import BoolArray, IndexArray
from probreg._validation import as_contiguous, read_labels, require_rows
from probreg._validation.columns import CodedColumn, Column
from probreg._validation.frames import as_frame_reader
from probreg._validation.row_errors import InvalidRowError

type ClusterCodes = NDArray[np.int32]  # consecutive, from 0

MAX_DIMENSIONS = 4
# Integer labels whose range is up to this multiple of the rows are renumbered through a table, without a sort.
_MAX_TABLE_RATIO = 8
CODE_WORK = 10  # of counting one code


def read_cluster_codes(clusters: Any, row_count: int, rows: slice | IndexArray) -> list[ClusterCodes]:
    """Return the codes of the selected rows, for each dimension of clustering."""
    return [_encode_labels(values) for _, values in read_cluster_labels(clusters, row_count, rows)]


def require_dimension_count(count: int) -> None:
    if count > MAX_DIMENSIONS:
        raise ValueError(f"clusters has {count} columns, and the limit is {MAX_DIMENSIONS}. Pass fewer.")


def read_cluster_labels(
    clusters: Any, row_count: int, rows: slice | IndexArray
) -> Iterator[tuple[Column, NDArray[Any]]]:
    """Yield each dimension's column, with the labels or the codes of the selected rows."""
    dimensions = _split_dimensions(clusters, row_count)
    require_dimension_count(len(dimensions))
    for dimension in dimensions:
        labels = read_labels(dimension, "clusters")
        values = labels.codes if isinstance(labels, CodedColumn) else labels
        require_rows("clusters", len(values), row_count)
        values = values[rows]
        is_missing = values < 0 if isinstance(labels, CodedColumn) else values != values
        if is_missing.any():
            row = np.arange(row_count)[rows][np.argmax(is_missing)]
            raise InvalidRowError("clusters is missing in row ", row, ". Give the row a cluster, or drop it.")
        yield labels, values


def _split_dimensions(clusters: Any, row_count: int) -> Sequence[Any]:
    """Return the columns of a frame or an array, or the vectors in a list. A list of tuples is one dimension."""
    if isinstance(clusters, (list, tuple)):
        is_list_of_vectors = 0 < len(clusters) != row_count and all(np.ndim(item) == 1 for item in clusters[:2])
        return clusters if is_list_of_vectors and len(clusters[0]) == row_count else [clusters]
    if len(getattr(clusters, "shape", ())) != 2 or clusters.shape[1] < 2:
        return [clusters]
    frame = as_frame_reader(clusters)
    return list(np.asarray(clusters).T) if frame is None else [frame.read_levels(name) for name in frame.names]


def _encode_labels(values: NDArray[Any]) -> ClusterCodes:
    if values.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            integers = as_contiguous(values, np.int32 if values.dtype == np.int32 else np.int64)
        if values.dtype.kind == "i" or np.array_equal(integers, values):
            with create_thread_team(None, CODE_WORK * len(values)) as team:
                if (result := renumber_integers(team, integers, None, _MAX_TABLE_RATIO * len(values))) is not None:
                    return result[1]
    return np.unique(values, return_inverse=True)[1].astype(np.int32)


def count_clusters(codes: ClusterCodes, is_counted: BoolArray | None = None) -> int:
    if is_counted is None or is_counted.all():
        return int(codes.max(initial=-1)) + 1
    with create_thread_team(None, CODE_WORK * len(codes)) as team:
        return int(np.count_nonzero(count_level_rows(team, codes[None], codes.max(initial=0) + 1, is_counted)))


def intersect_clusters(dimensions: Sequence[ClusterCodes]) -> ClusterCodes:
    """Return the code of each row's combination of clusters."""
    with create_thread_team(None, CODE_WORK * len(dimensions[0]) * (len(dimensions) - 1)) as team:
        return functools.reduce(functools.partial(intersect_codes, team), dimensions)
