"""The thread count of a call, and the guard that limits BLAS to one thread during it."""

import contextlib
import contextvars
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator
from numbers import Integral
from pathlib import Path
from typing import Any

from probreg._core.runtime.forks import is_forked_worker
from probreg._core.runtime.thread_team import ThreadTeam, count_callers, get_openmp_thread_limit, has_openmp
from probreg._runtime.progress import ProgressThreadTeam

MAX_THREADS = 64
# Floating-point operations. Below this, starting a thread costs more than it saves, and BLAS stays serial by itself.
MIN_THREADED_WORK = 1e6
# A step with fewer operations than this ends soon enough that Ctrl-C can wait for it.
MIN_INTERRUPTIBLE_WORK = 5e9
# BLAS's own threads spin for a tenth of a second after a product, and make a fit that follows several times slower.
# Only a product of more work than this gains enough from them.
_MIN_BLAS_THREADED_WORK = 2e9
WORKER_THREAD_NAME = "probreg fit"
_POLL_SECONDS = 0.1
_NO_LIMIT = contextlib.nullcontext()


def _set_thread_limit(library: Any, limit: int) -> None:
    # For OpenBLAS alone, threadpoolctl records the first thread that sets a limit, and ignores other threads.
    clear_controlling_thread = getattr(library, "clear_controlling_thread", lambda force: None)
    clear_controlling_thread(force=True)
    library.set_num_threads(limit)
    clear_controlling_thread(force=True)


class _BlasGuard:
    """Limits BLAS to one thread while any Python thread is inside, then restores the earlier limits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder_count = 0
        self._saved_limits: list[tuple[Any, int]] = []

    @functools.cached_property
    def controller(self) -> Any:
        import scipy.linalg  # noqa: F401 (threadpoolctl sees only the libraries that are loaded)
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if self._holder_count == 0:
                limits = [(library, library.num_threads) for library in self.controller.lib_controllers]
                self._saved_limits = [(library, limit) for library, limit in limits if limit != 1]
                for library, _ in self._saved_limits:
                    _set_thread_limit(library, 1)
            self._holder_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            # In a forked child, the holder count was reset to 0.
            for library, limit in self._saved_limits if self._holder_count == 1 else ():
                # A limit that another thread has set meanwhile stays.
                if library.num_threads == 1:
                    _set_thread_limit(library, limit)
            self._holder_count = max(self._holder_count - 1, 0)

    def reset_after_fork(self) -> None:
        self._lock, self._holder_count = threading.Lock(), 0


blas_guard = _BlasGuard()
os.register_at_fork(after_in_child=blas_guard.reset_after_fork)


@functools.cache
def _read_cgroup_cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the cores that a container may use, from cgroup version 2 or 1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(token) for name in names for token in (cgroup / name).read_text().split())
        except OSError, ValueError:
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return MAX_THREADS


class _TaskSettings(threading.local):
    thread_count = 0  # the meaning of n_threads=None in this thread, or 0 for all available cores


_task_settings = _TaskSettings()


@contextlib.contextmanager
def limit_task_threads(n_threads: int | None) -> Iterator[None]:
    """Make one thread, or `n_threads`, the default inside a task, since its scheduler fills the other cores."""
    thread_count = count_threads(1 if n_threads is None else n_threads)
    previous_count, _task_settings.thread_count = _task_settings.thread_count, thread_count
    try:
        yield
    finally:
        _task_settings.thread_count = previous_count


def limit_default_threads(n_threads: int | None) -> contextlib.AbstractContextManager[None]:
    """Return the context that applies a call's `n_threads` to those of its steps that take no thread count."""
    return _NO_LIMIT if n_threads is None else limit_task_threads(n_threads)


def count_threads(n_threads: int | None = None, work: float = math.inf) -> int:
    """Return the team size for `work` floating-point operations. None and -1 mean all available cores."""
    if n_threads is not None and (not isinstance(n_threads, (int, Integral)) or (n_threads < 1 and n_threads != -1)):
        raise ValueError(f"n_threads must be a positive integer, or None for all cores, not {n_threads!r}.")
    if work < MIN_THREADED_WORK or not has_openmp():
        return 1
    if n_threads is None or n_threads == -1:
        core_count = 1 if is_forked_worker() else min(get_openmp_thread_limit(), _read_cgroup_cpu_quota())
        n_threads = _task_settings.thread_count or max(core_count // count_callers(), 1)
    return min(int(n_threads), MAX_THREADS)


def create_thread_team(n_threads: int | None = None, work: float = math.inf) -> ThreadTeam:
    """Return the context in which a public call runs its kernels. Enter it once, around the whole call."""
    size = count_threads(n_threads, work)
    return ProgressThreadTeam(size, blas_guard) if work >= MIN_THREADED_WORK else ThreadTeam(size)


def limit_blas_threads(work: float) -> contextlib.AbstractContextManager[None]:
    """Return the context for NumPy products of `work` operations that users call between fits."""
    return blas_guard if MIN_THREADED_WORK / 4 <= work < _MIN_BLAS_THREADED_WORK else _NO_LIMIT


def run_interruptible_call[Result](call: Callable[[], Result], work: float, team: ThreadTeam | None = None) -> Result:
    """Return the result of a call whose longest step, of `work` operations, releases the GIL but ignores signals.

    A long call runs in a worker thread. Ctrl-C stops its `team` and is raised at once, and the worker discards its
    result when its step ends. The call must not warn, since its stack has no frame of the user's code.
    """
    if work < MIN_INTERRUPTIBLE_WORK:
        return call()
    if threading.current_thread() is threading.main_thread():
        return _run_in_worker_thread(call, team)
    with blas_guard:
        return call()


def _run_in_worker_thread[Result](call: Callable[[], Result], team: ThreadTeam | None) -> Result:
    results: list[Result] = []
    errors: list[BaseException] = []
    finished, is_caller_waiting = threading.Event(), True
    # OpenMP's limit and NumPy's error state belong to the calling thread.
    thread_count, context = count_threads(), contextvars.copy_context()

    def run() -> None:
        try:
            with limit_task_threads(thread_count), blas_guard:
                results.append(context.run(call))
        except BaseException as error:
            # After an interrupt, a stored error's frames would retain the fit's memory until garbage collection.
            if is_caller_waiting:
                errors.append(error)
        finished.set()

    try:
        # The interpreter joins this thread at exit. A daemon would fault when OpenBLAS unmaps its buffers.
        threading.Thread(target=run, name=WORKER_THREAD_NAME).start()
        while not finished.wait(_POLL_SECONDS):
            if team is not None and team.on_poll is not None:
                team.on_poll()
    except BaseException:
        is_caller_waiting = False
        if team is not None:
            team.stop()
        raise
    if errors:
        raise errors.pop()
    return results.pop()
