"""Learn from all chunks of a Dask frame what a sample of its rows does not determine: smooths and base levels."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.observations import ObservationData
from probreg._formula.additive.groups import GroupTerm
from probreg._formula.additive.model_terms import refit_smooths, select_eliminated
from probreg._formula.additive.smooths import RowValues
from probreg._formula.base_levels import select_base_levels
from probreg._formula.encoding import Encoder
from probreg._formula.variables import Variable
from probreg._typing import FloatArray
from probreg._validation.frames import as_frame_reader
from probreg.estimators.additive.terms import AdditiveEstimator, compute_row_sizes
from probreg.estimators.inputs import Dataset

# Up to this many distinct values, the knots are those of a fit in memory.
_MAX_SAMPLE_SIZE = 100_000
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)


def refit_encoder(estimator: AdditiveEstimator, chunks: Chunks, encoder: Encoder) -> Encoder:
    """Return an encoder, which a sample gave, with the knots, constraints and base levels of all rows."""
    rows = _ChunkedRows(copy.copy(estimator), chunks)
    if estimator.base_level == "exposure" and not estimator._keeps_all_levels():
        totals = chunks.reduce(functools.partial(_sum_chunk_levels, rows.estimator, encoder), _add_level_totals)
        encoder = dataclasses.replace(encoder, variables=select_base_levels(encoder.variables, totals))
    smooths = refit_smooths(encoder.additive_terms, rows, encoder.linear_terms, encoder.intercept)
    groups = select_eliminated([term for term in encoder.additive_terms if isinstance(term, GroupTerm)], rows)
    return dataclasses.replace(encoder, additive_terms=(*smooths, *groups))


@dataclass(frozen=True)
class _ChunkedRows:
    """Implements `TrainingRows` with one pass over the chunks for each call."""

    estimator: AdditiveEstimator
    chunks: Chunks

    def find_distinct_values(self, variables: Sequence[tuple[Variable, str]]) -> list[FloatArray]:
        function = functools.partial(_apply_to_rows, self.estimator, functools.partial(_sample_variables, variables))
        return self.chunks.reduce(function, _merge_samples)

    def sum_rows(self, function: Callable[[RowValues], FloatArray]) -> FloatArray:
        return self.chunks.reduce(functools.partial(_apply_to_rows, self.estimator, function), sum)


def _read_chunk(estimator: AdditiveEstimator, chunk: Chunk) -> Dataset:
    return estimator._read_dataset(chunk["X"], ObservationData.from_arguments(chunk), as_frame_reader(chunk["X"]))


def _apply_to_rows[Result](
    estimator: AdditiveEstimator, function: Callable[[RowValues], Result], chunk: Chunk
) -> Result:
    data = _read_chunk(estimator, chunk)
    return function(RowValues(data.X, data.sample_weight))


def _sum_chunk_levels(estimator: AdditiveEstimator, encoder: Encoder, chunk: Chunk) -> list[FloatArray]:
    data = _read_chunk(estimator, chunk)
    return encoder.sum_level_weights(data.X, data.sample_weight, compute_row_sizes(data))


def _add_level_totals(parts: list[list[FloatArray]]) -> list[FloatArray]:
    return [np.sum(totals, axis=0) for totals in zip(*parts, strict=True)]


def _sample_variables(variables: Sequence[tuple[Variable, str]], rows: RowValues) -> list[FloatArray]:
    return [sample_distinct_values(rows.find_distinct_values(variable, term_name)) for variable, term_name in variables]


def _merge_samples(parts: list[list[FloatArray]]) -> list[FloatArray]:
    return [merge_distinct_values(samples) for samples in zip(*parts, strict=True)]


def merge_distinct_values(samples: Sequence[FloatArray]) -> FloatArray:
    return sample_distinct_values(np.unique(np.concatenate(samples)))


def sample_distinct_values(distinct_values: FloatArray) -> FloatArray:
    """Return the extremes and the values with the smallest hashes, which do not depend on the division into chunks."""
    if len(distinct_values) <= _MAX_SAMPLE_SIZE:
        return distinct_values
    hashes = (distinct_values + 0.0).view(np.uint64)
    for multiplier in _HASH_MULTIPLIERS:
        hashes = (hashes ^ hashes >> 32) * multiplier
    is_selected = hashes <= np.partition(hashes, _MAX_SAMPLE_SIZE)[_MAX_SAMPLE_SIZE]
    is_selected[[0, -1]] = True
    return distinct_values[is_selected]
