"""Fit a tariff with smooths and clustered errors to Parquet files that do not fit in a Dask worker's memory.

The script simulates a portfolio, starts a local cluster, and kills one worker during the fit. By default it writes
1.4 GB to a temporary directory, for two workers of 400 MB each.
"""

import argparse
import logging
import os
import signal
import tempfile
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import probreg as pr

SCORE_COLUMNS = [f"driving_score_{index}" for index in range(20)]
FORMULA = f"claims ~ s(age) + s(vehicle_age, k=6) + region + {' + '.join(SCORE_COLUMNS)}"
REGIONS, REGION_EFFECTS = ["center", "east", "north", "west"], np.array([0.0, 0.1, -0.2, 0.3])
YEARS_PER_POLICY = 8
# The fit has read each file this many times when a worker is killed.
PASSES_BEFORE_FAILURE = 6
SETTINGS = {
    # The nanny restarts a worker that reaches its limit. The fit keeps no data on a worker, so there is none to spill.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
}


def simulate_policies(file_index: int, row_count: int) -> pd.DataFrame:
    """Return one row for each year of each policy. A policy's years share a risk that no column shows."""
    rng = np.random.default_rng(file_index)
    policy, year = np.divmod(np.arange(row_count), YEARS_PER_POLICY)
    policy_count = policy[-1] + 1
    age, vehicle_age = rng.integers(18, 80, policy_count)[policy] + year, rng.integers(20, size=row_count)
    region, scores = rng.integers(4, size=policy_count)[policy], rng.normal(size=(len(SCORE_COLUMNS), row_count))
    log_rate = -2 + np.exp((18 - age) / 8) - vehicle_age**2 / 1000 + REGION_EFFECTS[region] + 0.1 * scores[0]
    exposure = rng.uniform(0.2, 1, row_count)
    columns = {
        "policy": file_index * policy_count + policy,
        "age": age,
        "vehicle_age": vehicle_age,
        "region": pd.Categorical.from_codes(region, REGIONS),
        "exposure": exposure,
        "claims": rng.poisson(exposure * np.exp(log_rate) * rng.gamma(1, 1, policy_count)[policy]),
    }
    return pd.DataFrame(columns | dict(zip(SCORE_COLUMNS, scores, strict=True)))


def write_portfolio(directory: Path, file_count: int, rows_per_file: int) -> int:
    """Write the Parquet files, and return their total size in bytes."""
    directory.mkdir()
    for index in range(file_count):
        path = directory / f"{index:04}.parquet"
        simulate_policies(index, rows_per_file).to_parquet(path, compression=None, use_dictionary=["region"])
    return sum(path.stat().st_size for path in directory.iterdir())


def kill_worker_once(partition: pd.DataFrame, log_path: Path, read_count: int) -> pd.DataFrame:
    """Return the partition, but kill the worker that makes read number `read_count`."""
    with log_path.open("ab", buffering=0) as log:
        log.write(b".")
        if log.tell() == read_count:
            os.kill(os.getpid(), signal.SIGKILL)
    return partition


def fit_on_cluster(directory: Path, memory_limit: int) -> tuple[pr.GLMRegressor, int, int]:
    """Return the model, the number of workers that were replaced, and the number of passes over the files."""
    log_path = directory.with_name("reads.log")
    with (
        dask.config.set(SETTINGS),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        first_workers = set(client.run(os.getpid).values())
        frame = dd.read_parquet(directory)
        read_count = PASSES_BEFORE_FAILURE * frame.npartitions
        frame = frame.map_partitions(kill_worker_once, log_path, read_count, meta=frame)

        model = pr.GLMRegressor("poisson", formula=FORMULA, exposure="exposure").fit(frame, clusters="policy")

        client.wait_for_workers(2, timeout=300)
        replaced_count = len(first_workers - set(client.run(os.getpid).values()))
    return model, replaced_count, log_path.stat().st_size // frame.npartitions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=140)
    parser.add_argument("--rows-per-file", type=int, default=50_000)
    parser.add_argument("--memory-limit", type=int, default=400_000_000, help="of each worker, in bytes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) / "portfolio"
        size = write_portfolio(directory, options.files, options.rows_per_file)
        print(f"{size / 1e6:,.0f} MB of Parquet files, {size / options.memory_limit:.1f} times a worker's memory limit")
        model, replaced_count, pass_count = fit_on_cluster(directory, options.memory_limit)
    print(f"{pass_count} passes; workers killed and replaced: {replaced_count}")
    print(model.summary())


if __name__ == "__main__":
    main()
