"""Cluster labels as 64-bit keys, which are the same in every chunk of a Dask input and uniformly distributed."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probreg._typing import IndexArray
from probreg._validation.columns import CodedColumn
from probreg.inference.robust_errors.clusters import read_cluster_labels

type ClusterKeys = NDArray[np.uint64]

MAX_KEY = 2**64 - 1
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def hash_integers(values: ClusterKeys) -> ClusterKeys:
    """Return a one-to-one function of the values whose bits look independent."""
    values = values + _HASH_MULTIPLIERS[0]
    for multiplier in _HASH_MULTIPLIERS:
        values = (values ^ values >> 32) * multiplier
    return values


def read_cluster_keys(clusters: Any, row_count: int, rows: slice | IndexArray) -> list[ClusterKeys]:
    """Return the keys of the selected rows, for each dimension of clustering."""
    result = []
    for labels, values in read_cluster_labels(clusters, row_count, rows):
        if isinstance(labels, CodedColumn):
            result.append(_convert_objects(labels.levels)[values])
        elif values.dtype.kind == "U":
            levels, codes = np.unique(values, return_inverse=True)
            result.append(_convert_objects(levels.tolist())[codes])
        else:
            result.append(_convert_numbers(values))
    return list(map(hash_integers, result))


def _convert_numbers(values: NDArray[Any]) -> ClusterKeys:
    """A whole number has the same key in a chunk of floats as in a chunk of integers."""
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[ns]").view(np.uint64)
    if values.dtype.kind != "f":
        return values.astype(np.uint64)
    is_whole = (values == np.rint(values)) & (np.abs(values) < 2.0**63)
    integers = np.where(is_whole, values, 0).astype(np.int64)
    return np.where(is_whole, integers, values.astype(float).view(np.int64)).view(np.uint64)


def _convert_objects(labels: Sequence[object]) -> ClusterKeys:
    def convert_label(label: object) -> int:
        if isinstance(label, float):
            return int(_convert_numbers(np.array([label]))[0])
        if isinstance(label, int) and -(2**63) <= label <= MAX_KEY:
            return label & MAX_KEY
        return int.from_bytes(hashlib.blake2b(repr(label).encode(), digest_size=8).digest())

    return np.fromiter(map(convert_label, labels), np.uint64, len(labels))


def intersect_keys(dimensions: Sequence[ClusterKeys]) -> ClusterKeys:
    """Return the key of each row's combination of clusters."""
    keys, *others = dimensions
    for other in others:
        keys = hash_integers(hash_integers(keys) + other)
    return keys
