"""Inputs that a shuffle may have put in different orders are paired correctly, or rejected."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr

SHUFFLES = {
    "merge": lambda frame: frame.merge(frame[["key"]].drop_duplicates(split_out=2), on="key", broadcast=False),
    "set_index": lambda frame: frame.set_index("key"),
    "sort_values": lambda frame: frame.sort_values("key"),
    "between_workers": lambda frame: frame.shuffle("key", shuffle_method="p2p"),
}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"key": rng.integers(0, 20, 400), "x": rng.normal(size=400)})
    return dd.from_pandas(rows.assign(y=2 * rows["x"] + 1e-3 * rng.normal(size=400)), npartitions=4)


@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
def test_fit_rejects_inputs_from_different_shuffle_runs(frame, shuffle):
    shuffled = shuffle(frame)
    X, fit = shuffled[["x"]].to_dask_array(), pr.fit_normal([0, 1, 2], [0, 1, 3])
    for y in shuffled["y"].to_dask_array(), shuffled["y"], np.zeros(400):
        for call in pr.fit_normal, pr.GLMRegressor().fit, lambda X, y: fit.predict_dist(X).log_score(y):
            with pytest.raises(ValueError, match="cannot be paired"):
                call(X, y)


@pytest.mark.parametrize("name", ["merge", "set_index", "sort_values"])
def test_fit_pairs_inputs_from_one_shuffle_run(frame, name):
    shuffled = SHUFFLES[name](frame)
    persisted, matrix = shuffled.persist(), shuffled[["x", "y"]].to_dask_array()
    for X, y in (
        (shuffled[["x"]], shuffled["y"]),
        (persisted[["x"]].to_dask_array(), persisted["y"].to_dask_array()),
        (matrix[:, :1], matrix[:, 1]),
    ):
        assert_allclose(pr.fit_normal(X, y).coef, 2, atol=1e-3)


def test_fit_pairs_arrays_after_ordered_shuffle(frame):
    shuffled = frame.shuffle("key", shuffle_method="tasks")
    assert_allclose(pr.fit_normal(shuffled[["x"]].to_dask_array(), shuffled["y"].to_dask_array()).coef, 2, atol=1e-3)
