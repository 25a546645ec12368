"""Fit independent windows concurrently, each on one thread."""

import itertools
from collections.abc import Iterator, Sequence

from probreg._core.runtime.python_tasks import run_python_tasks
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg.timeseries.schedule import Schedule

# Threads wait for each other only between batches, whose results are all in memory at once.
_WINDOWS_PER_THREAD = 4


def fit_windows_in_parallel[Fit](schedule: Schedule[Fit], thread_count: int, window_work: float) -> Iterator[Fit]:
    """Yield each window's fit, oldest first. An error is raised when the iteration reaches its window."""
    for windows in itertools.batched(schedule.windows, thread_count * _WINDOWS_PER_THREAD, strict=False):
        for result in _fit_batch(schedule, windows, thread_count, window_work):
            if isinstance(result, Exception):
                raise result
            yield result


def _fit_batch[Fit](
    schedule: Schedule[Fit], windows: Sequence[slice], thread_count: int, window_work: float
) -> list[Fit | Exception]:
    if len(windows) == 1:
        return [schedule.fit_window(windows[0])]
    results: dict[int, Fit | Exception] = {}

    def fit_window(index: int) -> None:
        try:
            results[index] = schedule.fit_window(windows[index], n_threads=1)
        except Exception as error:
            results[index] = error

    with create_thread_team(thread_count) as team:
        # Only the main thread's own fit would see Ctrl-C, and it would then wait for the others.
        run_interruptible_call(lambda: run_python_tasks(team, fit_window, len(windows)), window_work, team)
    return [results[index] for index in range(len(windows))]
