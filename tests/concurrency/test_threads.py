"""Threads change no result, and leave the process's thread limits unchanged."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from probreg._core.runtime.thread_team import has_openmp
from probreg._runtime import threads as _threads
from tests.concurrency.fits import FITS, hash_fit


@pytest.mark.parametrize("name", FITS)
def test_fit_is_bitwise_identical_across_thread_counts(name, monkeypatch):
    sizes, team_type = [], _threads.ProgressThreadTeam
    monkeypatch.setattr(
        _threads, "ProgressThreadTeam", lambda size, guard: sizes.append(size) or team_type(size, guard)
    )
    with threadpool_limits(1):
        single_result = hash_fit(name, 1)
    assert [hash_fit(name, 2), hash_fit(name, 5)] == [single_result, single_result]
    if name != "boosted":  # which runs on LightGBM's threads
        assert max(sizes) == (5 if has_openmp() else 1)


def test_concurrent_fits_match_serial_and_restore_limits():
    expected = {name: hash_fit(name) for name in FITS}
    names = [name for name in FITS for _ in range(2)]
    with threadpool_limits(3, user_api="blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            actual = list(pool.map(hash_fit, names))
        assert threadpool_info() == before
    assert [name for name, digest in zip(names, actual, strict=True) if digest != expected[name]] == []


@pytest.mark.skipif(not has_openmp(), reason="built without OpenMP")
def test_concurrent_calls_divide_cores():
    entered, finished = threading.Event(), threading.Event()

    def enter_team():
        with _threads.create_thread_team():
            entered.set()
            finished.wait()

    with threadpool_limits(2, user_api="openmp"), ThreadPoolExecutor(1) as pool:
        single_result = _threads.count_threads()
        with _threads.create_thread_team():
            nested = _threads.count_threads()
        pool.submit(enter_team)
        entered.wait()
        shared, requested = _threads.count_threads(), _threads.count_threads(2)
        finished.set()
    assert (nested, shared, requested) == (single_result, 1, 2)


def test_blas_guard_keeps_limit_restored_during_fit():
    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(1) as pool:
        before = threadpool_info()
        with threadpool_limits(3, user_api="blas"):
            pool.submit(_threads.blas_guard.__enter__).result()
            inside = {library["num_threads"] for library in _threads.blas_guard.controller.info()}
        pool.submit(_threads.blas_guard.__exit__).result()
        assert inside <= {1}
        assert threadpool_info() == before


@pytest.mark.parametrize(("work", "threads"), [(1e3, 3), (1e7, 1), (1e12, 3)])
def test_limit_blas_threads_applies_to_medium_work_only(work, threads):
    with threadpool_limits(3, user_api="blas"), _threads.limit_blas_threads(work):
        assert {library["num_threads"] for library in _threads.blas_guard.controller.info()} == {threads}
