"""A step that is still running after Ctrl-C does not delay the caller, and the process exits cleanly."""

import math
import subprocess
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from probreg._runtime import threads as _threads
from probreg._runtime.threads import count_threads, run_interruptible_call
from tests.concurrency.fits import FUNCTIONS, hash_fit

PRELUDE = """
import math, os, signal, sys, threading, time
import numpy as np

signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)

def schedule_interrupt():
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
"""

PRODUCTS = """
from probreg._runtime.threads import run_interruptible_call

interrupted = threading.Event()

def multiply(matrix=rng.random((1000, 1000))):
    schedule_interrupt()
    while not interrupted.is_set():
        matrix @ matrix
    for _ in range(5):
        matrix @ matrix

try:
    run_interruptible_call(multiply, math.inf)
except KeyboardInterrupt:
    interrupted.set()
    sys.exit(3)
"""

MIXED_UNITS = """
import probreg as pr
from probreg.linear.bayes import spectrum as bayes_spectrum

decompose, ended = bayes_spectrum.compute_jacobi_svd, threading.Event()

def decompose_with_interrupt(matrix):
    schedule_interrupt()
    result = decompose(matrix)
    ended.set()
    return result

bayes_spectrum.compute_jacobi_svd = decompose_with_interrupt
try:
    pr.fit_bayes(rng.normal(size=(1200, 1000)) * np.geomspace(1, 1e6, 1000), rng.normal(size=1200))
except KeyboardInterrupt:
    sys.exit(3 + ended.is_set())
"""


@pytest.mark.parametrize("program", [PRODUCTS, MIXED_UNITS], ids=["products", "bayes"])
def test_process_interrupted_during_step_exits_cleanly(program):
    ended = subprocess.run([sys.executable, "-c", PRELUDE + program], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout, ended.stderr) == (3, "", "")


def test_worker_thread_inherits_caller_settings():
    def get_settings():
        return threading.current_thread() is threading.main_thread(), count_threads(), np.geterr()["divide"]

    with threadpool_limits(1, "openmp"), np.errstate(divide="raise"):
        assert run_interruptible_call(get_settings, math.inf) == (False, 1, "raise")


def test_worker_thread_error_propagates():
    with pytest.raises(np.linalg.LinAlgError):
        run_interruptible_call(lambda: np.linalg.cholesky(-np.eye(2)), math.inf)


@pytest.mark.parametrize("name", [*FUNCTIONS, "distributional"])
def test_fit_in_worker_thread_is_bitwise_identical(name, monkeypatch):
    expected, run_in_worker, calls = hash_fit(name), _threads._run_in_worker_thread, []
    monkeypatch.setattr(_threads, "MIN_INTERRUPTIBLE_WORK", 0)
    monkeypatch.setattr(
        _threads, "_run_in_worker_thread", lambda call, team: calls.append(team) or run_in_worker(call, team)
    )
    assert hash_fit(name) == expected
    assert any(calls)
