"""A local Dask cluster, and dask-glm's calls on one. dask-glm needs Numba, which holds NumPy below probreg's floor."""

import contextlib
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from benchmarks.timing import measure_best_time


@contextlib.contextmanager
def open_cluster(worker_count: int) -> Iterator[None]:
    cluster = LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster):
        yield


def time_dask_glm(
    family: str, data_directory: Path, worker_count: int, accuracy: float
) -> dict[str, tuple[float, np.ndarray]]:
    """Return the seconds and coefficients of its two quickest solvers, with tolerances that just reach `accuracy`."""
    from dask_glm import algorithms, families

    options = {
        "family": {"binomial": families.Logistic, "poisson": families.Poisson, "normal": families.Normal}[family]
    }
    with open_cluster(worker_count), warnings.catch_warnings(action="ignore"):
        X, y = dask.persist(*(da.from_npy_stack(data_directory / name, mmap_mode=None) for name in ("X", "y")))
        wait([X, y])
        return {
            "newton": measure_best_time(partial(algorithms.newton, X, y, tol=1e-3, **options)),
            "lbfgs": measure_best_time(
                partial(algorithms.lbfgs, X, y, regularizer=None, tol=accuracy * len(X) / 100, **options)
            ),
        }
