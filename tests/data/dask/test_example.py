"""A small form of the tariff example, with its own cluster and its killed worker."""

import importlib
from pathlib import Path

import dask
import pandas as pd
from numpy.testing import assert_allclose

import probreg as pr


def test_tariff_with_killed_worker_equals_fit_in_memory(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    example, directory = importlib.import_module("cluster_tariff"), tmp_path / "portfolio"
    example.write_portfolio(directory, file_count=4, rows_per_file=2000)
    with dask.config.set(scheduler=None):
        actual, replaced_count, _ = example.fit_on_cluster(directory, memory_limit=10**9)
    expected = pr.GLMRegressor("poisson", formula=example.FORMULA, exposure="exposure")
    expected.fit(pd.read_parquet(directory), clusters="policy")
    assert replaced_count == 1
    assert actual.inference_.method == "clustered (1,000 clusters)"
    assert_allclose(actual.coef_, expected.coef_, 1e-5, 1e-6)
    assert_allclose(actual.std_errors_, expected.std_errors_, 1e-5)
