"""Fits on a cluster of worker processes."""

import contextlib
import logging
import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

import probreg as pr
from probreg._data.dask.chunks import Chunks
from probreg._runtime.threads import count_threads
from tests.data.dask.samples import assert_same_fit, create_weights_with_zeros, every_fit, simulate_data, split_array

WORKER_BYTES = 400_000_000
SETTINGS = {
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
    "distributed.scheduler.worker-ttl": None,
    "distributed.admin.tick.limit": "1h",
    # Reusing freed memory saves a page fault for every page of every chunk.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 1 << 26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 1 << 25,
    "distributed.worker.profile.enabled": False,
    # The nanny still ends a worker that reaches its limit.
    "distributed.worker.memory.pause": False,
}


@contextlib.contextmanager
def local_client(**options):
    # Without a dashboard the scheduler still serves a few pages, by default on every interface.
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        dask.config.set(SETTINGS),
        LocalCluster(
            threads_per_worker=2, dashboard_address=None, silence_logs=logging.CRITICAL, **options, **loopback
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with local_client(n_workers=2, memory_limit=None) as client:
        yield client


@pytest.fixture(autouse=True)
def scheduler(client):
    client.wait_for_workers(2, timeout=600)


def list_worker_processes(client):
    return set(client.run(os.getpid).values())


@every_fit
def test_fit_on_cluster_is_bitwise_identical(fit):
    X, y, weights = *simulate_data("gamma"), create_weights_with_zeros()
    actual = fit(split_array(X).persist(), y, sample_weight=split_array(weights, 1000))
    assert_same_fit(actual, fit(X, y, sample_weight=weights))
    with dask.config.set(scheduler="synchronous"):
        assert_array_equal(actual.coef, fit(split_array(X), y, sample_weight=weights).coef)


def test_estimator_on_parquet_matches_in_memory(tmp_path):
    X, y = simulate_data("poisson")
    frame = pd.DataFrame({"age": X[:, 0], "area": np.where(X[:, 1] > 0, "north", "south"), "claims": y})
    dd.from_pandas(frame, npartitions=3).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    actual, expected = (pr.GLMRegressor("poisson").fit(data, "claims") for data in (lazy, frame))
    assert_same_fit(actual.result_, expected.result_)
    assert_array_equal(actual.predict_dist(lazy).ppf(0.9).compute(), expected.predict_dist(frame).ppf(0.9))
    assert pr.scoring.crps(lazy["claims"], actual.predict_dist(lazy)) == pytest.approx(
        pr.scoring.crps(y, expected.predict_dist(frame))
    )


@pytest.mark.parametrize(
    ("estimator", "inputs"),
    [
        (
            pr.DistributionalRegressor(formula={"loc": "y ~ re(firm) + x", "scale": "~ bs(x, df=4)"}),
            {"clusters": "firm"},
        ),
        (pr.DistributionalRegressor(formula="y ~ x", cov_type="newey_west"), {"right_censored": "capped"}),
        (pr.NormalRegressor(formula="y + z ~ x", shrinkage="auto"), {}),
    ],
    ids=["random effects", "censoring", "shrinkage"],
)
def test_estimator_with_further_passes_on_cluster_matches_in_memory(estimator, inputs):
    X, y = simulate_data("normal", 600, 2)
    frame = pd.DataFrame(
        {"x": X[:, 0], "z": X[:, 1], "y": y, "capped": y > 2, "firm": np.digitize(X[:, 1], np.linspace(-2, 2, 9))}
    )
    actual, expected = (clone(estimator).fit(data, **inputs) for data in (dd.from_pandas(frame, npartitions=2), frame))
    assert_allclose(actual.inference_.std_errors, expected.inference_.std_errors, 1e-4)


def test_t_fit_with_shrinkage_on_cluster_matches_in_memory(client):
    y = np.random.default_rng(0).standard_t(5, (5000, 4))
    options = {"shrinkage": 0.3, "df": 5, "tol": 1e-3}
    actual, expected = (pr.fit_student_t(None, values, **options) for values in (da.from_array(y, (2500, 4)), y))
    assert_allclose(actual.scatter, expected.scatter, atol=2e-3)


def test_fit_inside_task_does_not_deadlock(client):
    X, y = simulate_data("gamma")
    threads = sum(client.nthreads().values())
    fits = client.map(lambda _: pr.fit_normal(split_array(X), split_array(y)), range(threads))
    assert_same_fit(fits[-1].result(timeout=120), pr.fit_normal(X, y))
    client.gather(fits)


def test_invalid_value_on_worker_raises_in_caller():
    X, y = simulate_data("poisson")
    X[2600, 3] = np.nan
    with pytest.raises(ValueError, match="row 2600, column 3"):
        pr.fit_glm(split_array(X), y, family="poisson")


def test_tasks_use_one_thread_and_restore_blas(client):
    def get_blas_thread_counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    X, y = simulate_data("poisson", 40_000, 20)
    pr.fit_normal(split_array(X[:800], 100), y[:800])
    client.run(lambda: threadpool_limits(2) and None)
    before = client.run(get_blas_thread_counts)
    pr.fit_glm(split_array(X, 5000).persist(), y, family="poisson")
    assert client.run(get_blas_thread_counts) == before
    assert Chunks({"X": split_array(X[:800], 100)}).reduce(lambda chunk: count_threads(), max) == 1
    client.run(lambda: threadpool_limits(1) and None)


def test_fit_exceeding_worker_memory_completes():
    X, y = simulate_data("poisson", 2500, 50)
    tiles, chunks = 10, 160

    def repeat_array(values):
        shape = ((tiles * len(values),) * chunks, *values.shape[1:])
        counts = (tiles, 1)[: values.ndim]
        return da.map_blocks(np.tile, dask.delayed(values), counts, chunks=shape, meta=values[:0])

    lazy_X, lazy_y = repeat_array(X), repeat_array(y)
    assert lazy_X.nbytes >= 4 * WORKER_BYTES
    with local_client(n_workers=1, memory_limit=WORKER_BYTES) as client:
        before = list_worker_processes(client)
        actual = pr.fit_glm(lazy_X, lazy_y, family="poisson")
        assert list_worker_processes(client) == before
    assert_same_fit(actual, pr.fit_glm(X, y, family="poisson", sample_weight=tiles * chunks))


@pytest.mark.parametrize("fit", [pr.fit_student_t, lambda X, y: pr.fit_glm(X, y, family="gamma")], ids=["t", "glm"])
def test_fit_survives_worker_failure(client, fit, tmp_path):
    visits, caller = tmp_path / "visits", os.getpid()

    def exit_in_third_pass(block, block_id):
        if block_id[0] == 2 and os.getpid() != caller:
            with visits.open("a") as file:
                file.write(".")
            if visits.read_text() == "...":
                os._exit(1)
        return block

    X, y = simulate_data("gamma")
    # The worker takes with it its share of X, and of the y that the fit had sent.
    lazy, before = (
        split_array(X, 500).persist().map_blocks(exit_in_third_pass, meta=X[:0]),
        list_worker_processes(client),
    )
    actual = fit(lazy, y)
    assert len(before - list_worker_processes(client)) == 1
    assert_same_fit(actual, fit(X, y))
