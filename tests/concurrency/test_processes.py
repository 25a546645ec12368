"""Worker processes do not hang, default to their share of the cores, and honor `n_threads`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from probreg._core.runtime.thread_team import has_openmp

# Far more than any program needs, even on a busy machine.
TIMEOUT_SECONDS = 300
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
IMPORT_ORDERS = pytest.mark.parametrize("imports", ["import probreg", ""], ids=["import first", "fork first"])

PRELUDE = """
import multiprocessing, time

def run_fits(names, n_threads=None):
    from probreg._runtime.threads import count_threads
    from tests.concurrency.fits import hash_fit
    return [hash_fit(name, n_threads) for name in names], count_threads()

def call_in_worker(function, *arguments, start_method="fork"):
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        return pool.apply(function, arguments)

def measure_other_threads_fraction(name):
    from threadpoolctl import threadpool_limits
    from tests.concurrency.fits import hash_fit
    with threadpool_limits(1, "blas"):
        hash_fit(name, 2)
        process_start, thread_start = time.process_time(), time.thread_time()
        # On a loaded machine, a short fit can end before the scheduler runs its second thread.
        for _ in range(50):
            hash_fit(name, 2)
        return 1 - (time.thread_time() - thread_start) / (time.process_time() - process_start)

def start_lightgbm_threads():
    import lightgbm, numpy as np
    X = np.random.default_rng(0).random((5000, 5))
    lightgbm.train({"num_threads": 2, "verbose": -1}, lightgbm.Dataset(X, X[:, 0]), 2)

def fit_and_predict_boosted(n_folds, model=None):
    import numpy as np, probreg as pr
    X = np.random.default_rng(0).normal(size=(20_000, 5))
    if model is None:
        model = pr.BoostedRegressor(n_estimators=8, n_folds=n_folds, n_threads=2, random_state=0).fit(X, X[:, 0] ** 2)
    return model, model.predict(X).tolist()
"""


@pytest.fixture
def run_script(tmp_path):
    """Return a function that runs a program in a fresh interpreter, and kills its process group on a timeout."""

    def run(program, imports="", **variables):
        # Forkserver workers import their functions from the main script, so `python -c` would not do.
        script, root = tmp_path / "main.py", Path(__file__).parents[2]
        body = "".join(f"    {line}\n" for line in program.splitlines())
        script.write_text(
            f"import sys\nsys.path.insert(0, {str(root)!r})\n{imports}\n{PRELUDE}\nif __name__ == '__main__':\n{body}"
        )
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
        with subprocess.Popen(
            [sys.executable, script],
            env=environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,
        ) as process:
            try:
                output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        assert (process.returncode, output) == (0, b""), errors.decode()

    return run


@needs_fork
def test_fork_after_threaded_fits_gives_identical_results(run_script):
    program = """
from tests.concurrency.fits import FITS
expected, _ = run_fits(FITS)
assert call_in_worker(run_fits, list(FITS), 2) == (expected, 1)
"""
    run_script(program, OMP_NUM_THREADS="2")


@needs_fork
def test_fork_while_another_thread_holds_blas_guard_does_not_hang(run_script):
    program = """
import threading
from probreg._runtime.threads import blas_guard
expected, _ = run_fits(["t"])
thread = threading.Thread(target=lambda: (blas_guard.__enter__(), blas_guard._lock.acquire()))
thread.start()
thread.join()
assert call_in_worker(run_fits, ["t"]) == (expected, 1)
"""
    run_script(program, OMP_NUM_THREADS="2")


@needs_fork
@IMPORT_ORDERS
def test_fork_after_another_library_used_openmp_does_not_hang(run_script, imports):
    program = """
start_lightgbm_threads()
actual = call_in_worker(run_fits, ["t"], 2), call_in_worker(fit_and_predict_boosted, 1)[1]
assert actual == ((run_fits(["t"])[0], 1), fit_and_predict_boosted(1)[1])
"""
    run_script(program, imports, OMP_NUM_THREADS="2")


@needs_fork
def test_boosted_model_in_fork_fits_and_predicts_as_in_parent(run_script):
    program = """
for n_folds in (1, 2):
    model, expected = fit_and_predict_boosted(n_folds)
    assert call_in_worker(fit_and_predict_boosted, n_folds, model)[1] == expected
    assert call_in_worker(fit_and_predict_boosted, n_folds)[1] == expected
"""
    run_script(program, OMP_NUM_THREADS="2")


@needs_fork
@pytest.mark.skipif(not has_openmp(), reason="built without OpenMP")
@IMPORT_ORDERS
def test_forkserver_worker_with_n_threads_runs_on_other_threads(run_script, imports):
    program = 'assert call_in_worker(measure_other_threads_fraction, "t, groups", start_method="forkserver") > 0.02'
    run_script(program, imports)


@pytest.mark.parametrize("backend", ["loky", pytest.param("multiprocessing", marks=needs_fork)])
def test_joblib_workers_match_parent_and_divide_cores(run_script, backend):
    run_script(f"""
from joblib import Parallel, cpu_count, delayed
names = ["normal", "t", "poisson"]
expected, _ = run_fits(names)
for actual, thread_count in Parallel(2, backend={backend!r})(delayed(run_fits)(names) for _ in range(2)):
    assert actual == expected
    assert thread_count <= max(cpu_count() // 2, 1)
""")
