"""Rolling Student t fits. Each takes its first row weights, and their Gram matrix, from the previous window."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from probreg._core.elliptical.solver_calls import RollingState
from probreg._runtime.threads import count_threads, create_thread_team
from probreg._typing import DataLike
from probreg._validation import is_auto
from probreg.linear.elliptical.problem import is_unregularized_full_fit, make_problem
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.solver import (
    SLOW_ITER_COUNT,
    estimate_shape_work,
    estimate_work,
    finalize_fit,
    run_solver,
)
from probreg.timeseries.parallel_windows import fit_windows_in_parallel
from probreg.timeseries.schedule import Schedule
from probreg.timeseries.window_fitters import LinearWindowFitter

# Below this df a cluster of outliers can have a local maximum, which the next window must not start from.
_MIN_START_DF = 2
# Operations. In this range, a fit with shrinkage="auto" has too many serial steps to keep two threads busy, and
# spends little time holding the GIL, so two windows are fitted at once. More threads do better on one window.
_MIN_PARALLEL_WORK, _MAX_PARALLEL_WORK = 2.7e8, 5e10


class StudentTWindowFitter(LinearWindowFitter):
    """Carries a `RollingState` between windows, if each is one unregularized fit with a full scatter."""

    def fit_windows(self, schedule: Schedule[Any]) -> Iterator[Any]:
        options = {"df": "auto", "weight_type": "auto"} | schedule.options
        if (
            schedule.warm_start
            and schedule.min_history is None
            and not schedule.has_row_inputs
            and options["weight_type"] != "precision"
            and options.pop("joint", True) is True
            and options.pop("groups", None) is None
            and is_unregularized_full_fit(
                options.pop("shrinkage", 0),
                options.pop("structure", "full"),
                options.pop("n_factors", None),
                options.pop("missing", "raise"),
            )
        ):
            return _fit_with_rolling_state(replace(schedule, options=options))
        if (work := _estimate_parallel_work(schedule)) is None:
            return super().fit_windows(schedule)
        # A warm start saves nothing here. Without one, the results do not depend on the thread count.
        if count_threads(schedule.options.get("n_threads")) == 2:
            return fit_windows_in_parallel(schedule, 2, work)
        return map(schedule.fit_window, schedule.windows)


def _estimate_parallel_work(schedule: Schedule[Any]) -> float | None:
    """Return the operations of one window's fit, or None unless concurrent windows are faster."""
    options, windows = schedule.options, schedule.windows
    if not is_auto(options.get("shrinkage")) or options.get("start") is not None or schedule.has_row_inputs:
        return None
    if (options.get("structure", "full"), options.get("missing", "raise")) != ("full", "raise"):
        return None
    column_count = sum(math.prod(values.shape[1:]) for values in (schedule.X, schedule.y) if values is not None)
    work = estimate_shape_work(windows.length or windows.ends[-1], column_count, is_normal=False)
    return work if options.get("joint", True) is True and _MIN_PARALLEL_WORK <= work <= _MAX_PARALLEL_WORK else None


def _fit_with_rolling_state(schedule: Schedule[EllipticalFit]) -> Iterator[EllipticalFit]:
    windows, start = schedule.windows, schedule.options.get("start")
    state = RollingState(0 if windows.length is None else windows.ends.step)
    schedule = replace(schedule, fit_function=functools.partial(_fit_next_window, state))
    for window in windows:
        fit = schedule.fit_window(window, start=start)
        start = fit if fit.df >= _MIN_START_DF and fit.n_iter < SLOW_ITER_COUNT else None
        yield fit


def _fit_next_window(state: RollingState, X: DataLike | None, y: DataLike, **options: Any) -> EllipticalFit:
    problem = make_problem(X, y, **options)
    with create_thread_team(problem.n_threads, estimate_work(problem)) as team:
        solution = run_solver(problem, team, rolling_state=state)
        if solution.n_iter >= SLOW_ITER_COUNT and problem.start is not None:
            # The previous window's maximum no longer exists, so the iteration may have reached any other.
            problem.start = None
            solution = run_solver(problem, team, rolling_state=state)
        return finalize_fit(problem, solution)
