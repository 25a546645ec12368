"""Distributional regressions on Dask inputs, against the same fits in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import probreg as pr
from probreg.linear.distributional import chunked
from tests.data.dask.samples import forbid_computation, simulate_data, split_array

ROWS = 1500
CHUNK_SIZES = (0, 1, 499, 700, 300)


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """By default the sample would hold all of these rows."""
    monkeypatch.setattr(chunked, "_SAMPLE_ROWS", 200)
    monkeypatch.setattr(chunked, "_SAMPLE_ROWS_PER_COLUMN", 10)


def split_rows(values):
    return split_array(values, CHUNK_SIZES) if np.ndim(values) else values


def simulate_outcomes(family):
    X, positive = simulate_data("gamma", ROWS, 2)
    rng = np.random.default_rng(5)
    if family in ("student_t", "skew_t", "normal"):
        return simulate_data("normal", ROWS, 2)
    if family.startswith(("zero_inflated", "hurdle")):
        return X, rng.poisson(2 * positive) * (rng.random(ROWS) < 0.7)
    heavy_tailed = positive / rng.gamma(4, 0.25, ROWS)
    outcomes = {"beta": positive / (1 + positive), "ordinal": np.digitize(positive, [0.5, 1, 2])}
    outcomes |= dict.fromkeys(("lognormal", "loglogistic", "weibull", "gb2"), heavy_tailed)
    outcomes["generalized_pareto"] = heavy_tailed * rng.exponential(size=ROWS)
    outcomes["box_cox_t"] = np.exp(0.2 * X[:, 0] + 0.1 * rng.standard_t(4, ROWS))
    return (X, outcomes[family]) if family in outcomes else simulate_data(family, ROWS, 2)


def assert_same_model(actual, expected, tolerance=1e-5):
    for name in ("estimates", "std_errors"):
        values = [getattr(model.inference_, name) for model in (actual, expected)]
        assert_allclose(*values, tolerance, tolerance, err_msg=name)
    assert actual.loglik_ == pytest.approx(expected.loglik_, rel=tolerance / 100)
    assert actual.result_.n_obs == pytest.approx(expected.result_.n_obs)
    assert actual.result_.weight_type == expected.result_.weight_type
    assert vars(actual).keys() == vars(expected).keys()
    for name in {"pearson_sums_", "weight_sum_"} & vars(expected).keys():
        assert_allclose(vars(actual)[name], vars(expected)[name], tolerance)


def compare_fits(options, X, y, **inputs):
    actual = pr.DistributionalRegressor(**options)
    actual.fit(split_rows(X), split_rows(y), **{name: split_rows(values) for name, values in inputs.items()})
    expected = pr.DistributionalRegressor(**options).fit(X, y, **inputs)
    assert_same_model(actual, expected)
    return actual, expected


@pytest.mark.parametrize("family", pr.families.distributional.selection.FAMILY_NAMES)
def test_fit_of_each_family_equals_fit_in_memory(family):
    X, y = simulate_outcomes(family)
    actual, expected = compare_fits({"family": family}, X, y)
    assert_allclose(actual.predict(split_rows(X)).compute(), expected.predict(X), 1e-4, 1e-5)
    assert actual.score(split_rows(X), split_rows(y)) == pytest.approx(expected.score(X, y), rel=1e-6)


@pytest.mark.parametrize("family", ["normal", "student_t"])
def test_fit_of_several_outputs_equals_fit_in_memory(family):
    compare_fits({"family": family, "columns": {"scale": [0], "dependence": []}}, *simulate_data("several", ROWS, 2))


@pytest.mark.parametrize("weight_type", ["auto", "frequency", "precision"])
@pytest.mark.parametrize("family", ["gamma", "poisson", "negative_binomial"])
def test_weighted_fit_equals_fit_in_memory(family, weight_type):
    X, y = simulate_outcomes(family)
    weights = np.random.default_rng(2).exponential(size=ROWS) * np.linspace(1, 3, ROWS)
    weights[:520] = 0
    options = {"family": family, "weight_type": weight_type}
    compare_fits(options, X, y, sample_weight=weights, exposure=np.linspace(0.5, 1, ROWS), offset=0.1 * X[:, 0] ** 2)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_penalized_fit_equals_fit_in_memory(l1_ratio):
    compare_fits({"alpha": 0.05, "l1_ratio": l1_ratio}, *simulate_outcomes("normal"))


@pytest.mark.parametrize("family", ["weibull", "poisson"])
@pytest.mark.parametrize("truncated_below", [None, 0.0])
def test_fit_with_uncensored_and_fully_censored_chunks_equals_fit_in_memory(family, truncated_below):
    X, y = simulate_outcomes(family)
    y = np.sort(y + 1.0)
    compare_fits({"family": family}, X, y, right_censored=np.arange(ROWS) >= 1200, truncated_below=truncated_below)


def test_fit_with_one_uncensored_row_is_not_rejected():
    X, y = simulate_outcomes("lognormal")
    compare_fits({"columns": {"loc": []}}, X, np.log(y), right_censored=np.arange(ROWS) != 777)


def test_fit_with_all_rows_censored_raises():
    X, y = simulate_outcomes("weibull")
    with pytest.raises(ValueError, match="All outcomes are right-censored"):
        pr.DistributionalRegressor("weibull").fit(split_rows(X), y, right_censored=np.ones(ROWS, bool))


@pytest.mark.parametrize("name", ["X", "y"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_fit_with_invalid_value_names_its_row(name, value):
    inputs = dict(zip(("X", "y"), simulate_outcomes("gamma"), strict=True))
    inputs[name][1234] = value
    with pytest.raises(ValueError, match="row 1234"):
        pr.DistributionalRegressor("gamma").fit(*map(split_rows, inputs.values()))


@pytest.mark.parametrize(
    ("family", "warning"),
    [("poisson", pr.SeparationWarning), ("skew_t", pr.SeparationWarning), ("gamma", pr.SingularScatterWarning)],
)
def test_degenerate_fit_warns_as_in_memory(family, warning):
    X, y = simulate_outcomes(family)
    X[:, 1] = np.arange(ROWS) >= 1490
    y = {"poisson": y * (1 - X[:, 1]), "skew_t": np.random.default_rng(0).exponential(size=ROWS)}.get(
        family, np.ones(ROWS)
    )
    with pytest.warns(warning) as actual_warnings:
        actual = pr.DistributionalRegressor(
            family,
        ).fit(split_rows(X), y)
    with pytest.warns(warning) as expected_warnings:
        expected = clone(actual).fit(X, y)
    assert [str(item.message) for item in actual_warnings] == [str(item.message) for item in expected_warnings]
    assert_allclose(actual.predict(X), expected.predict(X), 1e-3, 1e-6)


@pytest.mark.parametrize("family", ["hurdle_poisson", "zero_inflated_poisson", "tweedie", "ordinal", "binomial"])
def test_fit_with_one_outcome_in_each_chunk_equals_fit_in_memory(family):
    X, y = simulate_outcomes(family)
    order = np.argsort(y)
    compare_fits({"family": family, "power": 1.5 if family == "tweedie" else "auto"}, X[order], y[order])


def test_fit_without_features_equals_fit_in_memory():
    compare_fits({"family": "weibull"}, None, simulate_outcomes("weibull")[1])


def test_fit_on_sample_that_starts_the_solver_equals_fit_in_memory():
    X, y = simulate_data("normal", 24_000, 2)
    actual = pr.DistributionalRegressor("student_t").fit(split_array(X, 8000), y)
    assert_same_model(actual, pr.DistributionalRegressor("student_t").fit(X, y))


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(3)
    x, group = rng.uniform(-2, 2, ROWS), np.sort(rng.integers(30, size=ROWS))
    y = np.sin(2 * x) + rng.normal(0, 0.5, 30)[group] + np.exp(0.3 * x**2) * rng.normal(0, 0.3, ROWS)
    grade = pd.Categorical.from_codes(np.digitize(y, [-0.5, 0.5]), ["low", "mid", "high"], ordered=True)
    columns = {"x": x, "group": group, "area": np.array(["a", "b", "c"])[group // 10], "grade": grade}
    return pd.DataFrame(columns | {"y": y.clip(max=1.5), "capped": y > 1.5})


@pytest.mark.parametrize(
    "options",
    [
        {"formula": {"loc": "y ~ s(x) + area", "scale": "~ s(x, k=5)"}, "right_censored": "capped"},
        {"formula": {"loc": "y ~ s(x) + re(area)", "scale": "~ x"}},
        {"formula": {"loc": "y ~ s(x) + re(group)", "scale": "~ area"}},
        {"formula": "y ~ x", "columns": {"scale": ["area"]}, "base_level": "exposure"},
        {"formula": "grade ~ x + area", "family": "ordinal"},
    ],
)
def test_fit_of_frame_equals_fit_in_memory(frame, options):
    lazy_frame = dd.from_pandas(frame, npartitions=3).persist()
    actual, expected = (pr.DistributionalRegressor(**options).fit(rows) for rows in (lazy_frame, frame))
    assert_same_model(actual, expected, 1e-4)
    output = expected.responses_[0].name
    with forbid_computation():
        parameters, scores = (
            actual.predict_parameters(lazy_frame),
            actual.predict_dist(lazy_frame).log_score(lazy_frame[output]),
        )
    for name, values in expected.predict_parameters(frame).items():
        assert_allclose(parameters[name].compute(), values, 1e-4, 1e-4)
    assert_allclose(scores.compute(), expected.predict_dist(frame).log_score(frame[output]), 1e-4, 1e-4)
