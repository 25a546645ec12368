"""Collect a sample of the rows of all chunks in memory, with a size that does not grow with the data."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.dask.layout import count_rows, join
from probreg._data.dask.sample import select_spaced_rows
from probreg._typing import FloatArray, IndexArray
from probreg._validation import take_rows


@dataclass(frozen=True, kw_only=True)
class SamplePlan:
    """What a sample needs from one chunk."""

    size: int  # of the sample of all chunks
    row_count: int
    weights: FloatArray | None
    required_rows: IndexArray  # those of joined chunks must be among those of each


@dataclass(frozen=True)
class _PartialSample:
    chunk: Chunk  # before its preparation
    population: int  # the rows with a positive weight that it represents


def collect_sample(chunks: Chunks, plan_sample: Callable[[Chunk], SamplePlan]) -> Chunk:
    """Return one prepared chunk with evenly spaced rows of positive weight, and the required ones. This is one pass."""
    inputs, prepare = chunks.split_preparation()
    plan = functools.partial(_plan_prepared_chunk, plan_sample, prepare)
    return prepare(inputs.reduce(functools.partial(_sample_chunk, plan), functools.partial(_merge_samples, plan)).chunk)


def _plan_prepared_chunk(
    plan_sample: Callable[[Chunk], SamplePlan], prepare: Callable[[Chunk], Chunk], chunk: Chunk
) -> SamplePlan:
    return plan_sample(prepare(chunk))


def _has_rows(values: object) -> bool:
    return bool(getattr(values, "shape", ()))


def _select_rows(chunk: Chunk, rows: IndexArray) -> Chunk:
    return {name: take_rows(values, rows) if _has_rows(values) else values for name, values in chunk.items()}


def _sample_chunk(plan_sample: Callable[[Chunk], SamplePlan], chunk: Chunk) -> _PartialSample:
    plan = plan_sample(chunk)
    rows = np.union1d(select_spaced_rows(plan.row_count, plan.weights, plan.size), plan.required_rows)
    population = plan.row_count if plan.weights is None else int(np.count_nonzero(plan.weights))
    return _PartialSample(_select_rows(chunk, rows), population)


def _merge_samples(plan_sample: Callable[[Chunk], SamplePlan], parts: list[_PartialSample]) -> _PartialSample:
    joined = {
        name: join([part.chunk[name] for part in parts]) if _has_rows(values) else values
        for name, values in parts[0].chunk.items()
    }
    plan, population, start = plan_sample(joined), sum(part.population for part in parts), 0
    rows = [plan.required_rows]
    for part in parts:
        row_count = count_rows(next(filter(_has_rows, part.chunk.values())))
        rows.append(start + select_spaced_rows(row_count, None, math.ceil(plan.size * part.population / population)))
        start += row_count
    return _PartialSample(_select_rows(joined, np.unique(np.concatenate(rows))), population)
