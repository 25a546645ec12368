"""Dask inputs as chunks of rows, over which a function is mapped, with its results merged in a tree or left lazy."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg._data.dask import layout as chunk_layout
from probreg._data.dask.layout import BlockSlice, Graph, count_rows, create_task_name, join
from probreg._runtime.optional import import_extra
from probreg._runtime.threads import limit_task_threads
from probreg._validation import ChunkedInput, as_label_array, as_numbers, is_dask, require_rows, take_rows
from probreg._validation.row_errors import InvalidRowError

# The inputs of a call, each restricted to the same rows.
Chunk = dict[str, Any]

_FAN_IN = 16


class _UnequalChunksError(ValueError):
    """Chunks of unknown sizes, which were paired by position, have different lengths."""


@dataclass(frozen=True)
class _PartialResult:
    """The merged result of consecutive chunks. An error's message counts rows from the first of them."""

    rows: int
    value: Any = None
    error: ValueError | None = None


@dataclass(frozen=True)
class _ChunkReader:
    """Builds one chunk from the blocks that its task is given."""

    slices: dict[str, list[BlockSlice]]
    constants: Chunk

    @property
    def keys(self) -> list[Any]:
        return [key for slices in self.slices.values() for part in slices for key in part.keys]

    def read(self, blocks: Sequence[Any]) -> tuple[Chunk, int]:
        remaining_blocks = iter(blocks)

        def join_slice(part: BlockSlice) -> Any:
            inputs = itertools.islice(remaining_blocks, len(part.keys))
            return join([block if part.rows is None else take_rows(block, part.rows) for block in inputs], axis=1)

        chunk = {label: join([join_slice(part) for part in slices]) for label, slices in self.slices.items()}
        rows, *others = {count_rows(values) for values in chunk.values()}
        if others:
            raise _UnequalChunksError(
                f"The chunks of {' and '.join(chunk)} differ in length. Give them the same rows, and sizes that are "
                "known: call compute_chunk_sizes() on an array, or to_dask_array(lengths=True) on a frame."
            )
        return self.constants | chunk, rows


class Chunks(ChunkedInput):
    """The inputs of a call, of which one or more are Dask collections. The first of those decides the chunks.

    An input with rows that is in memory is split to match. None, numbers and strings are passed to every chunk.
    """

    def __init__(self, inputs: Chunk, n_threads: int | None = None) -> None:
        self.n_threads = n_threads
        self._lazy = {label: values for label, values in inputs.items() if is_dask(values)}
        others = {label: _as_sliceable(values, label) for label, values in inputs.items() if label not in self._lazy}
        self._in_memory = {label: values for label, values in others.items() if getattr(values, "shape", ())}
        self._constants = {label: values for label, values in others.items() if label not in self._in_memory}
        self._graph, self._blocks = chunk_layout.find_blocks(self._lazy)
        chunk_layout.require_same_shuffles(self._graph, self._blocks, self._in_memory)
        self._pending_inputs: Graph = {}
        self._last_results: list[Any] = []
        self._prepare: Callable[[Chunk], Chunk] | None = None
        counts = {len(blocks.keys) for blocks in self._blocks.values()}
        has_known_lengths = all(blocks.lengths for blocks in self._blocks.values())
        # Chunks of unknown sizes nearly always come from one frame, and pairing them by position saves reading it.
        self._slices = {label: [[BlockSlice(keys)] for keys in blocks.keys] for label, blocks in self._blocks.items()}
        self.lengths: tuple[int, ...] | None = None
        if has_known_lengths or self._in_memory or len(counts) > 1:
            self._align_blocks()

    @classmethod
    def of(cls, n_threads: int | None = None, **inputs: Any) -> Chunks:
        """Return the inputs as chunks. If X is a `Chunks` already, it contains all the inputs."""
        return inputs["X"] if isinstance(inputs.get("X"), cls) else cls(inputs, n_threads)

    def __len__(self) -> int:
        return len(next(iter(self._slices.values())))

    def _align_blocks(self) -> None:
        blocks = chunk_layout.compute_block_lengths(self._graph, self._blocks)
        lengths = self.lengths = next(iter(blocks.values())).lengths or ()
        for label, grid in blocks.items():
            require_rows(label, sum(grid.lengths or ()), sum(lengths))
        for label, values in self._in_memory.items():
            graph, blocks[label] = chunk_layout.split_in_memory(label, values, lengths)
            self._pending_inputs |= graph
        self._slices = {
            label: list(blocks[label].slice_into_chunks(lengths)) for label in self._slices | self._in_memory
        }

    def _create_readers(self) -> list[_ChunkReader]:
        by_chunk = zip(*self._slices.values(), strict=True)
        return [_ChunkReader(dict(zip(self._slices, slices, strict=True)), self._constants) for slices in by_chunk]

    def prepared(self, prepare: Callable[[Chunk], Chunk]) -> Chunks:
        """Return chunks that go through `prepare` before any function in `reduce` sees them."""
        other = copy.copy(self)
        other._prepare = prepare
        return other

    def split_preparation(self) -> tuple[Chunks, Callable[[Chunk], Chunk]]:
        """Return the chunks before their preparation, and the function that prepares one."""
        self._persist_inputs()
        other = copy.copy(self)
        other._prepare = None
        return other, self._prepare or dict

    def drop_features(self) -> Chunks:
        """Return chunks in which X is None and is never computed, unless the other inputs are prepared from it."""
        if self._prepare is not None or set(self._slices) == {"X"}:
            return self
        self._persist_inputs()
        other = copy.copy(self)
        other._slices = {label: slices for label, slices in self._slices.items() if label != "X"}
        other._constants = self._constants | {"X": None}
        return other

    def empty(self) -> Chunk:
        """Return a chunk without rows, for which nothing is computed."""
        lazy = {
            label: values._meta if hasattr(values._meta, "iloc") else np.empty((0, *values.shape[1:]), values.dtype)
            for label, values in self._lazy.items()
        }
        return (
            self._constants | lazy | {label: take_rows(values, slice(0)) for label, values in self._in_memory.items()}
        )

    def _persist_inputs(self) -> None:
        """Send the in-memory inputs to the workers once, instead of with every pass."""
        if self._pending_inputs:
            dask, lazy = import_extra("dask", "dask"), import_extra("dask.delayed", "dask")
            for persisted in dask.persist(
                *(lazy.Delayed(key, {key: part}) for key, part in self._pending_inputs.items())
            ):
                self._graph.update(persisted.__dask_graph__())
            self._pending_inputs = {}

    def reduce(self, function: Callable[[Chunk], Any], merge: Callable[[list[Any]], Any]) -> Any:
        """Return the merged results of the chunks that have a positive weight. This is one pass over the data.

        A ValueError from `function` is raised for the first chunk that has one, with its row counted from the start.
        """
        result = self._run_pass(function, merge)
        if isinstance(result.error, _UnequalChunksError) and self.lengths is None:
            self._align_blocks()
            result = self._run_pass(function, merge)
        if result.error is not None:
            raise result.error
        if result.rows == 0:
            raise ValueError("The Dask input has no rows. Check the filters that made it.")
        if result.value is None:
            raise ValueError("All sample weights are zero. Give at least one row a positive sample_weight.")
        return result.value

    def raise_invalid_row(self, diagnose: Callable[[Chunk], None]) -> None:
        """Raise the first error of `diagnose` that names a row, if there is one."""
        self.reduce(functools.partial(_diagnose_rows, diagnose), any)

    def _run_pass(self, function: Callable[[Chunk], Any], merge: Callable[[list[Any]], Any]) -> _PartialResult:
        self._persist_inputs()
        name, task = create_task_name("pass"), functools.partial(_run_chunk, function, self._prepare, self.n_threads)
        level: Graph = {
            (name, index): (functools.partial(task, reader), *reader.keys)
            for index, reader in enumerate(self._create_readers())
        }
        graph = self._graph | level
        # The shape of the tree depends only on the chunk count, so every scheduler gives bitwise equal results.
        merge_results = functools.partial(_merge_partial_results, merge, self.n_threads)
        while len(keys := list(level)) > _FAN_IN:
            name = create_task_name("merge")
            level = {
                (name, start): (merge_results, *keys[start : start + _FAN_IN]) for start in range(0, len(keys), _FAN_IN)
            }
            graph |= level
        return merge_results(*chunk_layout.compute_keys(graph, keys, self._last_results))

    def map(self, function: Callable[[Chunk, int], np.ndarray]) -> Any:
        """Return a Dask array of `function(chunk, its index)`, which gives an array with one axis for the rows."""
        template = np.asarray(function(self.empty(), 0))
        axis, name, function_key = template.shape.index(0), create_task_name("predict"), create_task_name("model")
        starts = [0, *itertools.accumulate(self.lengths[:-1])] if self.lengths else [None] * len(self)
        graph = self._graph | self._pending_inputs | {function_key: function}
        for index, (reader, start) in enumerate(zip(self._create_readers(), starts, strict=True)):
            key = (name, *(index * (dimension == axis) for dimension in range(template.ndim)))
            graph[key] = (
                functools.partial(_map_chunk, self.n_threads, reader, index, start),
                function_key,
                *reader.keys,
            )
        rows = self.lengths or (math.nan,) * len(self)
        sizes = tuple(rows if dimension == axis else (length,) for dimension, length in enumerate(template.shape))
        return import_extra("dask.array", "dask").Array(graph, name, sizes, meta=template)


def _as_sliceable(values: Any, label: str) -> Any:
    if not isinstance(values, (list, tuple, range)):
        return values if hasattr(values, "shape") or not hasattr(values, "__array__") else as_label_array(values, label)
    return as_label_array(values, label) if label == "y" else as_numbers(values, label)


def read_chunk_weights(chunk: Chunk) -> np.ndarray:
    """Return a chunk's weights, unchecked: one for each row, or one for all. A string names a column of X."""
    weights = chunk.get("sample_weight")
    if isinstance(weights, str):
        weights = chunk["X"][weights] if weights in getattr(chunk["X"], "columns", ()) else None
    return as_numbers(1.0 if weights is None else weights, "sample_weight")


def _run_chunk(
    function: Callable[[Chunk], Any],
    prepare: Callable[[Chunk], Chunk] | None,
    n_threads: int | None,
    reader: _ChunkReader,
    *blocks: Any,
) -> _PartialResult:
    rows = 0
    try:
        chunk, rows = reader.read(blocks)
        if rows == 0 or not read_chunk_weights(chunk).any():
            return _PartialResult(rows)
        with limit_task_threads(n_threads):
            return _PartialResult(rows, function(chunk if prepare is None else prepare(chunk)))
    except ValueError as error:
        return _PartialResult(rows, error=error)


def _merge_partial_results(
    merge: Callable[[list[Any]], Any], n_threads: int | None, *results: _PartialResult
) -> _PartialResult:
    rows = 0
    for result in results:
        if (error := result.error) is not None:
            return _PartialResult(rows, error=error.shift_row(rows) if isinstance(error, InvalidRowError) else error)
        rows += result.rows
    values = [result.value for result in results if result.value is not None]
    with limit_task_threads(n_threads):
        return _PartialResult(rows, merge(values) if values else None)


def _diagnose_rows(diagnose: Callable[[Chunk], None], chunk: Chunk) -> bool:
    try:
        diagnose(chunk)
    except ValueError as error:
        if isinstance(error, InvalidRowError):
            raise
    return True


def _map_chunk(
    n_threads: int | None, reader: _ChunkReader, index: int, start: int | None, function: Any, *blocks: Any
) -> np.ndarray:
    try:
        with limit_task_threads(n_threads):
            return np.asarray(function(reader.read(blocks)[0], index))
    except InvalidRowError as error:
        raise (error.shift_row(0, f" of chunk {index}") if start is None else error.shift_row(start)) from None
