"""Time calls. The peer environment imports this module, so it must run on Python 3.13 and without probreg."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any

from threadpoolctl import threadpool_limits

# A BLAS or OpenMP pool spins for a while after its last call, and would slow whatever is timed next.
_MAX_SPIN_SECONDS, _POLL_SECONDS = 0.3, 0.02
# A call that takes longer than this is not dominated by imports and other work of a first call.
_MAX_WARM_UP_SECONDS = 1.0
# Below this ratio of CPU time to wall time, a call has used one thread, and a limit of one thread changes nothing.
MIN_PARALLEL_CPU_RATIO = 1.05

Call = Callable[[], Any]
Timer = Callable[[Call], tuple[float, Any]]


def time_once(call: Call) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def wait_until_idle() -> None:
    """Return when no thread of this process uses the processor, or after a timeout."""
    for _ in range(round(_MAX_SPIN_SECONDS / _POLL_SECONDS)):
        start = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - start < _POLL_SECONDS / 10:
            return


def measure_best_time(call: Call, budget: float = 0.3, cutoff_seconds: float = math.inf) -> tuple[float, Any]:
    """Return the shortest time of as many calls as fit the budget, and the result. Only a slow call runs once.

    A call that still exceeds `cutoff_seconds` after its warm-up is not repeated.
    """
    wait_until_idle()
    times: list[float] = []
    while sum(times) < budget or (len(times) < 4 and sum(times) < 2):
        seconds, result = time_once(call)
        times.append(seconds)
        if seconds > cutoff_seconds and min(times) > cutoff_seconds + _MAX_WARM_UP_SECONDS * (len(times) == 1):
            break
    return min(times), result


def time_peer(call: Call, thread_count: int, cutoff_seconds: float) -> tuple[float, Any]:
    """Return the better time on `thread_count` BLAS threads and on one, which is skipped past `cutoff_seconds`."""
    times = []
    for threads in sorted({1, thread_count}, reverse=True):
        with threadpool_limits(threads, user_api="blas"), warnings.catch_warnings(action="ignore"):
            wait_until_idle()
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            seconds, result = measure_best_time(call, cutoff_seconds=cutoff_seconds)
            wall_seconds = time.perf_counter() - wall_start - _POLL_SECONDS
            is_serial = time.process_time() - cpu_start < MIN_PARALLEL_CPU_RATIO * wall_seconds
        times.append(seconds)
        if is_serial or seconds > cutoff_seconds:
            break
    return min(times), result
