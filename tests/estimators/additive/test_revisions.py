"""Fits that are repeated with a larger basis, or with eliminated effects."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr


def create_frame(row_count=2000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((row_count, 2)), columns=["x", "z"])
    return frame.assign(mean=np.sin(40 * frame["x"]) + np.sin(4 * frame["z"]), noise=rng.normal(size=row_count))


@pytest.mark.parametrize("is_chunked", [False, True])
def test_default_smooth_of_fast_curve_equals_fit_with_larger_basis(is_chunked):
    frame = create_frame().eval("y = mean + 0.5 * noise")
    model = pr.GLMRegressor(formula="y ~ s(x) + s(z)").fit(dd.from_pandas(frame, 2) if is_chunked else frame)
    expected = pr.GLMRegressor(formula="y ~ s(x, k=40) + s(z, k=10)").fit(frame)
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert np.std(model.predict(frame) - frame["mean"]) < 0.1
    assert "_term_revisions" not in vars(model)


def test_smooth_with_explicit_size_keeps_its_basis():
    assert len(pr.GLMRegressor(formula="I(mean + noise) ~ s(x, k=10)").fit(create_frame()).coef_) == 9


def test_default_smooth_of_scale_grows_alone():
    frame = create_frame().eval("y = exp(sin(40 * x) / 2) * noise")
    model = pr.DistributionalRegressor(formula={"loc": "y ~ s(x)", "scale": "s(x)"}).fit(frame)
    assert {name: len(coef) for name, coef in model.coef_.items()} == {"loc": 9, "scale": 39}


@pytest.mark.parametrize("thresholds", [[0], [-0.7, 0.7]])
def test_default_smooth_of_classifier_grows(thresholds):
    frame = create_frame()
    labels = np.array(["low", "middle", "high"])[np.digitize(frame["mean"] + frame["noise"], thresholds)]
    assert pr.GLMClassifier(formula="s(x)").fit(frame, labels).coef_.shape[-1] == 39


def test_default_smooth_of_rare_events_keeps_its_basis():
    frame = create_frame(20_000)
    y = np.random.default_rng(1).poisson(np.exp(-9 + 7 * frame["x"]))
    assert len(pr.GLMRegressor("poisson", formula="s(x) + s(z)").fit(frame, y).coef_) == 18


@pytest.mark.parametrize("group_size", [20, 1000])
@pytest.mark.parametrize("deviation", [1e4, 1e6, 1e7, 1e9])
def test_huge_variance_of_few_groups_matches_analysis_of_variance(group_size, deviation):
    rng = np.random.default_rng(0)
    y = deviation * rng.normal(size=(8, 1)) + rng.normal(size=(8, group_size))
    frame = pd.DataFrame({"group": np.repeat(np.arange(8), group_size), "y": y.ravel()})
    model = pr.GLMRegressor(formula="y ~ re(group)").fit(frame)
    between, within = y.mean(axis=1).var(ddof=1), y.var(axis=1, ddof=1).mean()
    actual = [model.variance_components_["group"].item(), model.dispersion_, model.intercept_std_error_**2]
    assert_allclose(actual, [between, within, between / 8], rtol=1e-3)
    assert_allclose(model.predict_dist(frame[:1]).std(), np.sqrt(within), rtol=0.05)


def test_default_smooth_of_aggregated_rows_equals_that_of_single_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.integers(18, 100, 30_000), "years": 1.0})
    rows["claims"] = rng.poisson(np.exp(0.5 * np.sin(0.5 * rows["age"])))
    cells, counts = rows.groupby("age", as_index=False).sum(), rows.value_counts().reset_index()
    model = pr.GLMRegressor("poisson", formula="claims ~ s(age)", exposure="years")
    expected = model.fit(rows).predict(cells)
    assert len(model.coef_) == 39
    assert_allclose(model.fit(cells).predict(cells), expected, rtol=1e-3)
    assert_allclose(model.fit(counts, sample_weight=counts["count"]).predict(cells), expected, rtol=1e-3)


@pytest.mark.parametrize("family", ["weibull", "gamma", "student_t"])
@pytest.mark.parametrize("weight_type", ["frequency", "relative"])
def test_default_smooth_with_weights_and_censoring_equals_fit_with_larger_basis(family, weight_type):
    frame = create_frame(800).eval("y = exp(mean + noise / 4)").assign(weight=np.arange(800) % 3)
    frame = frame.assign(y=frame["y"].clip(upper=5), is_censored=frame["y"] > 5)
    actual, expected = (
        pr.DistributionalRegressor(family, formula=formula, right_censored="is_censored", weight_type=weight_type)
        .fit(frame, sample_weight=frame["weight"])
        .predict(frame)
        for formula in ("y ~ z + s(x)", "y ~ z + s(x, k=40)")
    )
    assert_allclose(actual, expected)


def test_basis_size_near_threshold_ignores_row_order_and_partitions(monkeypatch):
    frame = create_frame(30_000).eval("y = 0.13 * sin(50 * x) + noise")
    model = pr.GLMRegressor(formula="y ~ s(x)")
    inputs = [dd.from_pandas(frame, 3), *(frame.sample(frac=1, random_state=seed) for seed in range(8))]
    sizes = {len(model.fit(rows).coef_) for rows in inputs}
    monkeypatch.setattr("probreg.estimators.additive.encoded_rows._BATCH_SIZE", 7000)
    assert sizes == {len(model.fit(frame).coef_)}


@pytest.mark.parametrize("family", ["normal", "poisson"])
@pytest.mark.parametrize("row_count", [600, 3000])
def test_random_effect_spanned_by_finer_factor_raises(family, row_count):
    rng = np.random.default_rng(0)
    town = rng.integers(30, size=row_count)
    frame = pd.DataFrame({"town": town, "county": town // 5, "y": rng.poisson(rng.uniform(2, 9, 30)[town])})
    with pytest.raises(ValueError, match=r"variance of re\(county\) cannot be estimated"):
        pr.GLMRegressor(family, formula="y ~ C(town) + re(county)").fit(frame)
