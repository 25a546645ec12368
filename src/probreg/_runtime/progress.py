"""A progress bar that appears after a delay, and only in an interactive session."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from probreg._core.runtime.thread_team import ThreadTeam

DELAY_SECONDS = 3.0


class _LoopState(threading.local):
    depth = 0


_loop_state = _LoopState()


def _is_interactive_session() -> bool:
    """Return whether this is the main thread of a terminal or a notebook."""
    if threading.current_thread() is not threading.main_thread():
        return False
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())


class _DelayedProgressBar:
    """Imports tqdm and draws only after the delay, so that a short call costs one clock read for each step."""

    def __init__(self, description: str, total: int | None = None, **options: Any) -> None:
        self._options = {"desc": description, "total": total, "leave": False, **options}
        self._start_time = time.monotonic()
        self._is_delayed = True
        self._bar: Any = None

    def update_count(self, completed_count: int) -> None:
        if self._bar is not None:
            self._bar.update(completed_count - self._bar.n)
        elif self._is_delayed and (elapsed := time.monotonic() - self._start_time) >= DELAY_SECONDS:
            self._is_delayed = False
            if _is_interactive_session():
                self._create_bar(completed_count, elapsed)

    def _create_bar(self, completed_count: int, elapsed: float) -> None:
        try:
            from tqdm import tqdm
        except ModuleNotFoundError:
            return
        self._bar = tqdm(**self._options)
        self._bar.start_t -= elapsed
        self._bar.last_print_t -= elapsed
        self._bar.update(completed_count)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, with a progress bar after the delay. Exiting the loop early removes the bar."""
    bar = _DelayedProgressBar(description, len(items) if total is None and isinstance(items, Sized) else total)
    _loop_state.depth += 1
    try:
        for completed_count, item in enumerate(items, 1):
            yield item
            bar.update_count(completed_count)
    finally:
        _loop_state.depth = max(_loop_state.depth - 1, 0)
        bar.close()


class ProgressThreadTeam(ThreadTeam):
    """A thread team that shows the elapsed time, since a fit's pass count is not known in advance."""

    def __enter__(self) -> ProgressThreadTeam:
        bar = self._bar = _DelayedProgressBar("Working", bar_format="{desc}: {elapsed}", miniters=0)
        self.on_poll = lambda: None if _loop_state.depth else bar.update_count(0)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        try:
            super().__exit__(*exception)
        finally:
            self._bar.close()
