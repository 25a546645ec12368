"""Divide NumPy work into ranges of rows, and among the threads of a team. NumPy releases the GIL."""

import contextvars
import itertools
from collections.abc import Callable, Sequence

from probreg._core.runtime.python_tasks import run_python_tasks
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.threads import create_thread_team

# A span is long enough that its NumPy calls outweigh the interpreter, and at most this long so that it stays in cache.
_MIN_SPAN_ROWS, _MAX_SPAN_ROWS, _SPAN_COUNT = 16_384, 65_536, 16


def map_tasks[Item, Result](
    team: ThreadTeam, function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Return the function's results in order. If calls raise, the error is that of the first such item.

    Every call runs under the caller's `np.errstate`, on any thread.
    """
    if team.size == 1 or len(items) == 1:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}
    context = contextvars.copy_context()

    def run_task(index: int) -> None:
        try:
            results[index] = context.copy().run(function, items[index])
        except Exception as error:
            errors[index] = error

    run_python_tasks(team, run_task, len(items))
    if errors:
        raise errors.pop(min(errors))
    return [results[index] for index in range(len(items))]


def map_row_spans[Result](function: Callable[[slice], Result], row_count: int, n_threads: int | None) -> list[Result]:
    """Return the function's results on `list_row_spans`, for a caller that has no team."""
    if len(spans := list_row_spans(row_count)) == 1:
        return [function(spans[0])]
    with create_thread_team(n_threads) as team:
        return map_tasks(team, function, spans)


def list_row_spans(row_count: int, span_count: int | None = None) -> list[slice]:
    """Return at least one span. Their default number depends on `row_count` alone."""
    if span_count is None:
        span_count = max(min(row_count // _MIN_SPAN_ROWS, _SPAN_COUNT), row_count // _MAX_SPAN_ROWS)
    if span_count <= 1:
        return [slice(0, row_count)]
    bounds = (row_count * index // span_count for index in range(span_count + 1))
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))


def list_row_blocks(row_count: int, block_length: int, *, start: int = 0) -> list[slice]:
    """Return consecutive slices of `block_length` rows from `start`. The last may be shorter. Zero rows give none."""
    return [slice(first, min(first + block_length, row_count)) for first in range(start, row_count, block_length)]
