"""Fits with smooths on Dask frames equal those in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import probreg as pr
from probreg.linear.mixed import solver
from tests.linear.mixed.test_reml import SAMPLERS, sample_response

FORMULA = "y ~ s(x) + ti(x, z, k=3) + z + re(group)"


def simulate_frame(family, row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(size=row_count).round(3), "z": rng.uniform(size=row_count).round(3)})
    frame["group"] = np.sort(rng.integers(4, size=row_count))
    return frame.assign(
        y=sample_response(family, (np.sin(6 * frame["x"]) + frame["z"] + frame["group"] / 3).to_numpy())
    )


def assert_equal_fits(family, frame, rtol):
    model = pr.GLMClassifier(formula=FORMULA) if family == "multinomial" else pr.GLMRegressor(family, formula=FORMULA)
    actual, expected = clone(model).fit(dd.from_pandas(frame, npartitions=2)), model.fit(frame)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=rtol * np.abs(expected.coef_).max())
    np.testing.assert_allclose(actual.std_errors_, expected.std_errors_, atol=100 * rtol * expected.std_errors_.max())
    assert actual.edf_ == pytest.approx(expected.edf_, rel=100 * rtol)


@pytest.mark.parametrize("family", SAMPLERS)
def test_chunked_fit_equals_the_fit_in_memory(family):
    assert_equal_fits(family, simulate_frame(family, 1500), 1e-6)


def test_chunked_fit_from_a_subsample_equals_the_fit_in_memory(monkeypatch):
    monkeypatch.setattr(solver, "_MIN_LARGE_ROWS", 0)
    assert_equal_fits("poisson", simulate_frame("poisson", 30_000), 1e-4)
