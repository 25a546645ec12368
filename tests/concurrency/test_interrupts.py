"""Ctrl-C stops a long fit. The latency is measured in processor time, which is independent of the load."""

import math
import os
import signal
import threading
import time

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_info

import probreg as pr
from probreg._core.runtime.python_tasks import run_python_tasks
from probreg._runtime.threads import WORKER_THREAD_NAME, create_thread_team, run_interruptible_call
from tests.concurrency.fits import hash_fit

THREADS = 2
SECONDS_BEFORE_SIGNAL = 0.3

rng = np.random.default_rng(0)
NOISE, OTHER = rng.standard_t(4, size=(2, 1_010_000))
COUNTS = rng.poisson(2, len(NOISE)).astype(float)


def create_matrix(rows, columns, values=NOISE):
    """Return a large matrix whose rows overlap in memory."""
    return sliding_window_view(values, columns)[:rows]


def add_missing_values(values):
    return np.where(np.random.default_rng(0).random(values.shape) < 0.1, np.nan, values)


def create_long_fit(name, X, y, **options):
    if name.startswith("fit_"):
        return lambda: getattr(pr, name)(X, y() if callable(y) else y, n_threads=THREADS, **options)
    return lambda: getattr(pr, name)(n_threads=THREADS, **options).fit(X, y)


MILLION = 10**6
WIDE, TALL, NARROW = create_matrix(MILLION, 1000), create_matrix(MILLION, 20), create_matrix(200_000, 20)
HALVES, SMALL_GROUPS = np.arange(MILLION) // 500_000, np.arange(MILLION) // 5000
LONG_FITS = {
    "normal": create_long_fit("fit_normal", WIDE, OTHER[:MILLION]),
    "normal, two groups": create_long_fit("fit_normal", WIDE, OTHER[:MILLION], groups=HALVES),
    "t": create_long_fit("fit_student_t", None, WIDE),
    "t, wide": create_long_fit("fit_student_t", None, create_matrix(12_000, 3000)),
    "t, columns": create_long_fit("fit_student_t", TALL[:20_000], create_matrix(20_000, 5000, OTHER), joint=False),
    "t, groups": create_long_fit("fit_student_t", None, WIDE[:, :400], groups=SMALL_GROUPS),
    "t, shrinkage": create_long_fit("fit_student_t", None, create_matrix(5000, 2000), shrinkage="auto"),
    "t, factors": create_long_fit("fit_student_t", None, create_matrix(10_000, 2000), structure="factor", n_factors=20),
    "t, missing": create_long_fit(
        "fit_student_t", None, lambda: add_missing_values(create_matrix(5000, 500)), missing="marginalize"
    ),
    "glm": create_long_fit("fit_glm", WIDE, COUNTS[:MILLION], family="poisson"),
    "glm, lasso": create_long_fit("fit_glm", WIDE, COUNTS[:MILLION], family="poisson", alpha=1e-4, l1_ratio=1),
    "glm, columns": create_long_fit("fit_glm", TALL[:20_000], create_matrix(20_000, 5000, COUNTS), family="poisson"),
    "glm, wide columns": create_long_fit(
        "fit_glm", create_matrix(150_000, 2000), create_matrix(150_000, 4, COUNTS), family="poisson"
    ),
    "glm, path": create_long_fit("fit_glm_path", WIDE[:100_000], COUNTS[:100_000], family="poisson"),
    "bayes": create_long_fit("fit_bayes", WIDE, OTHER[:MILLION]),
    "joint": create_long_fit("fit_joint", WIDE[:20_000], create_matrix(20_000, 500, OTHER), df="auto"),
    "rolling": lambda: [
        fit.df
        for fit in pr.fit_rolling(pr.fit_student_t, None, create_matrix(10_000, 300), window=2000, n_threads=THREADS)
    ],
    "distributional": create_long_fit("DistributionalRegressor", WIDE, OTHER[:MILLION]),
    "tree": create_long_fit(
        "TreeRegressor", TALL, np.sin(9 * TALL[:, 0]) * TALL[:, 1] + OTHER[:MILLION], random_state=0
    ),
    "boosted": create_long_fit(
        "BoostedRegressor", NARROW, np.sin(9 * NARROW[:, 0]) + OTHER[: len(NARROW)], random_state=0
    ),
    "neural": create_long_fit("NeuralRegressor", NARROW, OTHER[: len(NARROW)], random_state=0),
}


def join_worker_threads():
    for thread in threading.enumerate():
        if thread.name == WORKER_THREAD_NAME:
            thread.join()


@pytest.fixture
def schedule_interrupt():
    """Return a function that has SIGINT sent once the process has worked for a given time."""
    handler, cancelled, threads = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Event(), []

    def send_signal(signal_time):
        while not cancelled.wait(0.01):
            if time.process_time() >= signal_time:
                os.kill(os.getpid(), signal.SIGINT)
                return

    def schedule(signal_time):
        threads.append(threading.Thread(target=send_signal, args=[signal_time]))
        threads[-1].start()

    yield schedule
    cancelled.set()
    for thread in threads:
        thread.join()
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(scope="module")
def reference_hashes():
    # These also load every library, so that no signal lands in an import.
    return {
        name: hash_fit(name) for name in ("t", "t, missing", "poisson", "distributional", "tree", "boosted", "neural")
    }


@pytest.mark.parametrize("name", LONG_FITS)
def test_interrupt_stops_long_fit_within_one_second(name, schedule_interrupt, reference_hashes):
    pools, signal_time = threadpool_info(), time.process_time() + SECONDS_BEFORE_SIGNAL
    with pytest.raises(KeyboardInterrupt):
        schedule_interrupt(signal_time)
        while time.process_time() < signal_time + 10:
            LONG_FITS[name]()
    join_worker_threads()
    assert time.process_time() - signal_time < THREADS * 1.0
    assert all(pool in threadpool_info() for pool in pools)
    assert hash_fit("t") == reference_hashes["t"]


def test_interrupt_returns_before_library_call_ends(schedule_interrupt):
    released, ended = threading.Event(), threading.Event()

    def call():
        schedule_interrupt(0)
        released.wait(60)
        ended.set()

    with pytest.raises(KeyboardInterrupt):
        run_interruptible_call(call, work=math.inf)
    assert not ended.is_set()
    released.set()
    assert run_interruptible_call(lambda: 7, work=math.inf) == 7


def test_interrupt_is_handled_while_waiting_for_workers(schedule_interrupt):
    barrier, seen = threading.Barrier(2), threading.Event()

    def task(index):
        barrier.wait(60)
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.05)
            schedule_interrupt(0)
            is_signal_seen.append(seen.wait(20))

    def on_signal(*_):
        seen.set()
        raise KeyboardInterrupt

    is_signal_seen, team = [], create_thread_team(2)
    if team.size == 1:
        pytest.skip("This build has no threads.")
    signal.signal(signal.SIGINT, on_signal)
    with pytest.raises(KeyboardInterrupt), team:
        run_python_tasks(team, task, 2)
    assert is_signal_seen == [True]
