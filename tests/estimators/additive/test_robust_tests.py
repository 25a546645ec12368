"""The tests of smooths and random effects follow the covariance of the coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr


def test_term_table_with_quasi_errors_divides_statistics_by_dispersion():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(600), "g": np.arange(600) % 20, "y": rng.negative_binomial(2, 0.2, 600)})
    model, quasi = (
        pr.GLMRegressor("poisson", formula="y ~ s(x, k=10) + re(g)", cov_type=name).fit(frame)
        for name in ("model", "quasi")
    )
    dispersion = np.sum(np.square(frame["y"] - model.predict(frame)) / model.predict(frame)) / (600 - model.edf_)
    assert_allclose(quasi.term_table()["statistic"], model.term_table()["statistic"] / dispersion, rtol=1e-3)
    assert model.term_table()["p_value"][1] < 1e-4 < quasi.term_table()["p_value"][1]


@pytest.mark.parametrize("options", [{"cov_type": "HC1"}, {"cov_type": "newey_west"}, {"cov_type": "cluster"}])
def test_robust_test_of_linear_smooth_equals_that_of_linear_term(options):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": np.tile([-1.0, 0, 1], 200), "g": np.arange(600) // 10})
    noise = rng.normal(size=600) * (1 + 2 * frame["x"].abs())
    frame["y"] = 0.3 * frame["x"] + noise - noise.groupby(frame["x"]).transform("mean")
    clusters = "g" if options["cov_type"] == "cluster" else None
    actual, expected = (
        pr.GLMRegressor(formula=formula, **options).fit(frame, clusters=clusters).term_table()
        for formula in ("y ~ s(x)", "y ~ x")
    )
    assert_allclose([actual["statistic"], actual["p_value"]], [expected["statistic"], expected["p_value"]], rtol=1e-3)


def test_clustered_test_of_null_smooth_with_few_clusters_keeps_its_level():
    rng, clusters, p_values = np.random.default_rng(0), np.repeat(np.arange(40), 10), []
    for _ in range(40):
        y = rng.normal(size=40)[clusters] + rng.normal(size=400)
        frame = pd.DataFrame({"x": rng.random(40)[clusters], "y": y})
        model = pr.GLMRegressor(formula="y ~ s(x, k=10)").fit(frame, clusters=clusters)
        p_values.append([model.term_table()["p_value"][0], model.result_.additive.terms[0].p_value])
    clustered_rate, model_rate = np.mean(np.less(p_values, 0.05), axis=0)
    assert clustered_rate <= 0.125 < 0.4 < model_rate


def test_clustered_test_of_null_smooth_with_outlying_clusters_keeps_its_level():
    rng, clusters, p_values = np.random.default_rng(0), np.repeat(np.arange(100), 10), []
    for _ in range(40):
        y = rng.normal(size=100)[clusters] + rng.normal(size=1000)
        frame = pd.DataFrame({"x": rng.normal(size=100)[clusters], "y": y})
        p_values.append(pr.GLMRegressor(formula="y ~ s(x)").fit(frame, clusters=clusters).term_table()["p_value"][0])
    assert np.mean(np.less(p_values, 0.05)) <= 0.125


def test_clustered_test_of_curved_smooth_without_trend_rejects():
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(40), 10)
    frame = pd.DataFrame({"x": rng.random(400)})
    frame["y"] = np.cos(2 * np.pi * frame["x"]) + rng.normal(size=40)[clusters] + rng.normal(size=400)
    assert pr.GLMRegressor(formula="y ~ s(x)").fit(frame, clusters=clusters).term_table()["p_value"][0] < 1e-3


def test_term_table_with_sandwich_errors_has_no_test_of_random_effect():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(400), "g": np.arange(400) % 20, "y": rng.normal(size=400)})
    table = pr.DistributionalRegressor(formula="y ~ s(x) + re(g)").fit(frame, clusters="g").term_table()
    assert np.isnan(table["p_value"]).tolist() == [False, True] * 2
