"""Passes over an additive estimator's encoded training rows, which are in memory or in Dask chunks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.design import Design
from probreg._data.observations import ObservationData
from probreg._typing import IndexArray
from probreg.estimators.inputs import Dataset

# The key of the encoder of an estimator that has only one.
SINGLE_KEY = ""
# The rows of one call of `compute`, which bounds its memory.
_BATCH_SIZE = 1 << 18


class EncodedRows(NamedTuple):
    """Rows of positive weight. `features` is one design, or one for each key of the estimator's encoders."""

    features: Any  # as the fit function takes them
    data: Dataset  # without its X
    is_sample: bool = False  # whether other rows of the chunk were omitted

    def get_design(self, key: str) -> Design:
        return self.features[key] if isinstance(self.features, dict) else self.features


def reduce_rows[Result](
    data: Dataset,
    compute: Callable[[EncodedRows], Result],
    merge: Callable[[list[Result]], Result],
    max_row_count: int | None = None,
) -> Result:
    """Return the merged results of all chunks. Each contributes a fixed random sample of at most `max_row_count`."""
    function = functools.partial(_apply_to_chunk, compute, merge, max_row_count)
    return data.X.reduce(function, merge) if isinstance(data.X, Chunks) else function(vars(data))


def _apply_to_chunk[Result](
    compute: Callable[[EncodedRows], Result],
    merge: Callable[[list[Result]], Result],
    max_row_count: int | None,
    chunk: Chunk,
) -> Result:
    features = chunk["X"]
    observations = dataclasses.replace(ObservationData.from_arguments(chunk), groups=None, clusters=None)
    weights, row_count = observations.sample_weight, len(observations.y)
    indices = None if weights is None or weights.all() else np.flatnonzero(weights)
    if max_row_count is not None and (count := row_count if indices is None else len(indices)) > max_row_count:
        # One row from each of equal strata cannot follow a period of the rows.
        offsets = np.arange(max_row_count) + np.random.default_rng(0).random(max_row_count)
        sample = (offsets * (count / max_row_count)).astype(np.intp)
        indices = sample if indices is None else indices[sample]
        return compute(_select_rows(features, observations, indices)._replace(is_sample=True))
    if indices is None and row_count <= _BATCH_SIZE:
        return compute(EncodedRows(features, Dataset(X=None, **observations.get_arguments())))
    indices = np.arange(row_count) if indices is None else indices
    batches = np.array_split(indices, len(indices) // _BATCH_SIZE + 1)
    return merge([compute(_select_rows(features, observations, batch)) for batch in batches])


def _select_rows(features: Any, observations: ObservationData, indices: IndexArray) -> EncodedRows:
    is_keyed = isinstance(features, dict)
    features = {key: design[indices] for key, design in features.items()} if is_keyed else features[indices]
    return EncodedRows(features, Dataset(X=None, **observations.select_rows(indices).get_arguments()))
