import threading

import pytest
from threadpoolctl import threadpool_limits

from probreg._core.runtime.thread_team import has_openmp
from probreg._runtime.threads import MAX_THREADS, _read_cgroup_cpu_quota, blas_guard, count_threads, create_thread_team


def get_blas_thread_counts():
    return [library.num_threads for library in blas_guard.controller.lib_controllers]


@pytest.fixture
def three_blas_threads():
    with threadpool_limits(3, user_api="blas"):
        yield


def test_interleaved_guards_restore_blas(three_blas_threads):
    """The first thread to enter is the first to exit, and stays alive while the other restores the limits."""
    before = get_blas_thread_counts()
    assert set(before) == {3}
    steps = [threading.Event() for _ in range(4)]

    def enter_first():
        with create_thread_team():
            steps[0].set()
            steps[1].wait(10)
        steps[2].set()
        steps[3].wait(10)

    thread = threading.Thread(target=enter_first)
    thread.start()
    steps[0].wait(10)
    with create_thread_team():
        steps[1].set()
        steps[2].wait(10)
        during = get_blas_thread_counts()
    after = get_blas_thread_counts()
    steps[3].set()
    thread.join()
    assert during == [1] * len(before)
    assert after == before


def test_blas_guard_restores_caller_limit_after_error():
    before = get_blas_thread_counts()
    with threadpool_limits(3, user_api="blas"):
        with pytest.raises(ZeroDivisionError), create_thread_team():
            raise ZeroDivisionError
        assert get_blas_thread_counts() == [3] * len(before)
    assert get_blas_thread_counts() == before


@pytest.mark.skipif(not has_openmp(), reason="built without OpenMP")
def test_count_threads_respects_limits():
    assert count_threads(3) == 3
    assert count_threads(1000) == MAX_THREADS
    assert count_threads(3, work=10) == 1
    with threadpool_limits(1, user_api="openmp"):
        assert count_threads() == 1


@pytest.mark.parametrize("n_threads", [0, -2, 1.5, "2"])
def test_count_threads_rejects_invalid_value(n_threads):
    with pytest.raises(ValueError, match="n_threads must be"):
        count_threads(n_threads)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, MAX_THREADS),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, MAX_THREADS),
        ({}, MAX_THREADS),
    ],
)
def test_cgroup_quota_gives_core_count(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert _read_cgroup_cpu_quota(tmp_path) == cores
