"""Align the blocks of Dask inputs, so that each chunk has the same rows of every input."""

import bisect
import itertools
import math
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from probreg._runtime.optional import import_extra
from probreg._validation import require_rows, take_rows

Graph = dict[Any, Any]


@dataclass(frozen=True)
class BlockSlice:
    """A range of rows in one row of an input's blocks."""

    keys: tuple[Any, ...]
    rows: slice | None = None  # None is all of them


@dataclass(frozen=True)
class BlockGrid:
    """The keys of an input's blocks, as rows x columns, and the rows' lengths if they are known."""

    keys: list[tuple[Any, ...]]
    lengths: tuple[int, ...] | None

    def slice_into_chunks(self, lengths: Sequence[int]) -> Iterator[list[BlockSlice]]:
        """Yield the block slices of each chunk, for chunks of the given lengths."""
        assert self.lengths is not None
        if tuple(lengths) == self.lengths:
            yield from ([BlockSlice(keys)] for keys in self.keys)
            return
        edges = [0, *itertools.accumulate(self.lengths)]
        for start, stop in itertools.pairwise([0, *itertools.accumulate(lengths)]):
            first = min(bisect.bisect_right(edges, start), len(self.keys)) - 1
            blocks = range(first, max(bisect.bisect_left(edges, stop), first + 1))
            yield [
                BlockSlice(self.keys[index], slice(max(start - edges[index], 0), stop - edges[index]))
                for index in blocks
            ]


def create_task_name(purpose: str) -> str:
    return f"probreg-{purpose}-{uuid.uuid4().hex}"


def compute_keys(graph: Graph, keys: list[Any], retained_futures: list[Any]) -> list[Any]:
    """Return the values of the keys, from whichever scheduler the user has chosen.

    On a cluster, `retained_futures` keeps them until the next call has been sent. A client sends at most one message
    in 10 ms, so releasing them first would delay that call.
    """
    get = import_extra("dask.base", "dask").get_scheduler() or import_extra("dask.threaded", "dask").get
    graph, client = import_extra("dask.optimization", "dask").cull(graph, keys)[0], getattr(get, "__self__", None)
    if client is None or not hasattr(client, "gather") or _is_in_task():
        return list(get(graph, keys))
    retained_futures[:] = get(graph, keys, sync=False)
    return list(client.gather(retained_futures))


def _is_in_task() -> bool:
    """A task that waits for others must release its worker's thread, which only a synchronous `get` does."""
    try:
        sys.modules["distributed"].get_worker()
    except ValueError:
        return False
    return True


def find_blocks(inputs: dict[str, Any]) -> tuple[Graph, dict[str, BlockGrid]]:
    """Return one graph that computes the Dask inputs, and where their blocks are in it."""
    base = import_extra("dask.base", "dask")
    for label, values in inputs.items():
        _require_rows_and_columns(label, values)
    graph: Graph = {}
    blocks = {}
    for is_array in (True, False):
        # Optimized separately, two selections from a shuffled frame would each get their own shuffle and row order.
        collections = {label: values for label, values in inputs.items() if _is_array(values) == is_array}
        if collections:
            expression = base.collections_to_expr(list(collections.values())).optimize()
            graph.update(expression.__dask_graph__())
            for (label, values), keys in zip(collections.items(), expression.__dask_keys__(), strict=True):
                blocks[label] = _find_array_blocks(values) if is_array else BlockGrid([(key,) for key in keys], None)
    if "distributed" in sys.modules:
        # Optimization drops the futures of persisted blocks, and the cluster keeps a block only while one refers to it.
        graph |= {future.key: future for future in sys.modules["distributed"].futures_of(list(inputs.values()))}
    return graph, {label: blocks[label] for label in inputs}


def require_same_shuffles(graph: Graph, blocks: dict[str, BlockGrid], in_memory_labels: Iterable[str]) -> None:
    """Raise unless all inputs pass through the same shuffles, since each run of a shuffle orders the rows anew."""
    if not (shuffle_keys := {key for key, task in graph.items() if _is_unordered_shuffle(key, task)}):
        return
    cull = import_extra("dask.optimization", "dask").cull
    shuffles = {
        label: shuffle_keys & cull(graph, list(itertools.chain(*grid.keys)))[0].keys() for label, grid in blocks.items()
    }
    shuffles |= {label: set() for label in in_memory_labels}
    (first_label, first_shuffles), *others = shuffles.items()
    for label, other_shuffles in others:
        if other_shuffles != first_shuffles:
            raise ValueError(
                f"The rows of {first_label} and {label} cannot be paired: they do not come from the same run of a "
                "shuffle (a merge, sort, set_index or groupby), and each run orders the rows differently. Pass "
                "columns of the one frame, such as frame[['x']] and frame['y'], or call persist() on the frame "
                "before you make arrays from it."
            )


def _is_unordered_shuffle(key: object, task: object) -> bool:
    """Return True for the task that identifies a frame's shuffle on disk or between workers. Others keep the order."""
    is_on_disk = str(key[0] if isinstance(key, tuple) else key).startswith("zpartd-")
    return is_on_disk or type(getattr(task, "spec", None)).__name__ == "DataFrameShuffleSpec"


def _is_array(values: Any) -> bool:
    return hasattr(type(values), "numblocks")


def _require_rows_and_columns(label: str, values: Any) -> None:
    if not (_is_array(values) or hasattr(type(values), "map_partitions")) or not hasattr(type(values), "ndim"):
        raise ValueError(f"{label} is a {type(values).__name__}. Pass a Dask array or data frame, or compute it.")
    if values.ndim not in (1, 2):
        raise ValueError(f"{label} must be a vector or a matrix, but it has {values.ndim} axes. Reshape or compute it.")
    if _is_array(values) and math.isnan(sum(values.shape[1:])):
        raise ValueError(f"{label} has an unknown number of columns. Call its compute_chunk_sizes() first.")


def _find_array_blocks(array: Any) -> BlockGrid:
    keys = [tuple(row) if array.ndim == 2 else (row,) for row in array.__dask_keys__()]
    return BlockGrid(keys, None if math.isnan(array.shape[0]) else tuple(map(int, array.chunks[0])))


def compute_block_lengths(graph: Graph, blocks: dict[str, BlockGrid]) -> dict[str, BlockGrid]:
    """Return the blocks with all their lengths, computing the blocks whose lengths are unknown."""
    name = create_task_name("length")
    first_keys = [keys[0] for grid in blocks.values() if grid.lengths is None for keys in grid.keys]
    if not first_keys:
        return blocks
    tasks = {(name, index): (count_rows, key) for index, key in enumerate(first_keys)}
    lengths = iter(compute_keys(graph | tasks, list(tasks), []))
    return {
        label: BlockGrid(grid.keys, grid.lengths or tuple(itertools.islice(lengths, len(grid.keys))))
        for label, grid in blocks.items()
    }


def split_in_memory(label: str, values: Any, lengths: Sequence[int]) -> tuple[Graph, BlockGrid]:
    """Return an input that is in memory as blocks of the given lengths, which are views of it."""
    require_rows(label, count_rows(values), sum(lengths))
    values, name = values.tocsr() if hasattr(values, "tocsr") else values, create_task_name("input")
    edges = itertools.pairwise([0, *itertools.accumulate(lengths)])
    graph = {f"{name}-{index}": take_rows(values, slice(*edge)) for index, edge in enumerate(edges)}
    return graph, BlockGrid([(key,) for key in graph], tuple(lengths))


def count_rows(values: Any) -> int:
    return values.shape[0] if hasattr(values, "shape") else len(values)


def join(parts: Sequence[Any], axis: int = 0) -> Any:
    """Return arrays, sparse matrices or frames as one."""
    if len(parts) == 1:
        return parts[0]
    if hasattr(parts[0], "iloc"):
        return import_extra("dask.dataframe.dispatch", "dask").concat(list(parts))
    concatenate = import_extra("dask.array.dispatch", "dask").concatenate_lookup
    return concatenate.dispatch(type(max(parts, key=lambda part: getattr(part, "__array_priority__", 0))))(parts, axis)
