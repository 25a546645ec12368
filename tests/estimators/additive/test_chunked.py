"""Smooths, random effects, bands and base levels on Dask frames equal those in memory."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg.estimators.dask import chunked_terms
from tests.estimators.additive.samples import simulate_frame

# Sorted rows give chunks with different ranges and levels.
FRAME = simulate_frame().sort_values(["kind", "x"], ignore_index=True).assign(weight=np.arange(400) % 3)


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize(
    ("formula", "weights"),
    [
        ("s(x) + ti(x, log(z), k=3) + re(group:kind) + cut(w, [0.2, 0.9])", None),
        ("kind + s(x, by=kind, basis='ps', k=6) + re(group, w)", "weight"),
    ],
)
def test_chunked_fit_equals_the_fit_in_memory(formula, weights):
    chunks = dd.from_pandas(FRAME, npartitions=3)
    expected, actual = (
        pr.GLMRegressor("poisson", formula=f"count ~ {formula}", base_level="exposure").fit(rows, sample_weight=weights)
        for rows in (FRAME, chunks)
    )
    assert actual.feature_names_ == expected.feature_names_
    assert_allclose(actual.predict(chunks).compute(), expected.predict(FRAME), rtol=2e-3)
    assert_allclose(actual.term_table()["edf"], expected.term_table()["edf"], atol=0.02)


def test_chunked_fit_eliminates_a_large_random_effect():
    frame, model = simulate_frame(1200, 300), pr.GLMRegressor(formula="y ~ s(x) + re(group)")
    expected = model.fit(frame).predict(frame)
    assert_allclose(model.fit(dd.from_pandas(frame, npartitions=3)).predict(frame), expected, atol=2e-3)


def test_sampled_knots_do_not_depend_on_the_chunks(monkeypatch):
    monkeypatch.setattr(chunked_terms, "_MAX_SAMPLE_SIZE", 150)
    models = (pr.GLMRegressor(formula="y ~ s(x)").fit(dd.from_pandas(FRAME, npartitions=count)) for count in (1, 2))
    first, second = (model.encoder_.additive_terms[0].margins[0].knots for model in models)
    assert_array_equal(first, second)
    assert_array_equal(first[[0, -1]], [FRAME["x"].min(), FRAME["x"].max()])
    assert_allclose(first, np.quantile(FRAME["x"], np.linspace(0, 1, 10)), atol=0.1)
