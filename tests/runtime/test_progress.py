import io
import sys
import time

import numpy as np
import pytest

from probreg._core.runtime.python_tasks import run_python_tasks
from probreg._runtime import progress as _progress
from probreg._runtime.threads import create_thread_team


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr(_progress, "DELAY_SECONDS", 0)


def capture_stderr(monkeypatch, stream, work):
    monkeypatch.setattr(sys, "stderr", stream)
    work()
    return stream.getvalue()


def run_loop():
    assert list(_progress.track_progress(np.arange(3), "Counting")) == [0, 1, 2]


def run_compiled_call():
    # A team polls before a task, once its poll interval of 0.1 s has passed.
    with create_thread_team(1) as team:
        run_python_tasks(team, lambda index: time.sleep(0.11), 2)


def test_progress_on_terminal_is_shown(monkeypatch, no_delay):
    assert "Counting" in capture_stderr(monkeypatch, Terminal(), run_loop)
    assert "Working: 00:0" in capture_stderr(monkeypatch, Terminal(), run_compiled_call)


def test_progress_of_loop_hides_inner_bars(monkeypatch, no_delay):
    text = capture_stderr(
        monkeypatch, Terminal(), lambda: [run_compiled_call() for _ in _progress.track_progress(range(2), "Rolling")]
    )
    assert "Rolling" in text
    assert "Working" not in text


def test_progress_before_delay_is_hidden(monkeypatch):
    monkeypatch.setattr(_progress, "DELAY_SECONDS", 1e9)
    assert (
        capture_stderr(monkeypatch, Terminal(), run_loop)
        == capture_stderr(monkeypatch, Terminal(), run_compiled_call)
        == ""
    )


def test_progress_on_log_file_is_hidden(monkeypatch, no_delay):
    assert (
        capture_stderr(monkeypatch, io.StringIO(), run_loop)
        == capture_stderr(monkeypatch, io.StringIO(), run_compiled_call)
        == ""
    )


def test_progress_without_tqdm_is_hidden(monkeypatch, no_delay):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert capture_stderr(monkeypatch, Terminal(), run_loop) == ""
