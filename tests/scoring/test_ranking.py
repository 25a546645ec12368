"""Ranking families by cross-validated log score."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

import probreg as pr

_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(600, 1))
Y = np.exp(X[:, 0]) * _RNG.weibull(3, 600)
YEARS = _RNG.uniform(0.5, 2, 600)
COUNTS = _RNG.poisson(YEARS * np.exp(1 + 0.5 * X[:, 0])) * (_RNG.random(600) > 0.3)
GROUPS = np.arange(600) // 10


def test_rank_families_equal_folds_match_cross_val_score():
    table = pr.rank_families(["lognormal", "weibull", "gamma"], X, Y, cv=KFold(3))
    assert table["family"] == ["weibull", "gamma", "lognormal"]
    expected = [cross_val_score(pr.DistributionalRegressor(name), X, Y, cv=3).mean() for name in table["family"]]
    assert_allclose(table["log_score"], expected)
    assert_allclose(table.to_pandas().loc["gamma", "difference"], expected[1] - expected[0])


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_rank_families_std_error_is_that_of_paired_means(groups):
    splits, differences = list(GroupKFold(3).split(X, Y, GROUPS)), np.zeros(600)
    for training, validation in splits:
        for family, sign in (("weibull", 1), ("gamma", -1)):
            model = pr.DistributionalRegressor(family).fit(X[training], Y[training])
            differences[validation] += sign * model.predict_dist(X[validation]).log_score(Y[validation])
    means = differences if groups is None else differences.reshape(60, 10).mean(axis=1)
    table = pr.rank_families(["gamma", "weibull"], X, Y, cv=splits, groups=groups)
    assert_allclose(table["std_error"], [0, means.std(ddof=1) / np.sqrt(len(means))])


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_rank_families_named_columns_equal_arrays(frame_type):
    frame = frame_type({"x": X[:, 0], "y": np.minimum(Y, 2), "alive": Y > 2, "firm": GROUPS.astype(str)})
    families = ["gamma", "weibull"]
    expected = pr.rank_families(families, X, np.minimum(Y, 2), right_censored=Y > 2, groups=GROUPS.astype(str))
    for options in ({"y": "y"}, {"formula": {"loc": "y ~ x", "scale": "~ x"}}):
        actual = pr.rank_families(families, frame, right_censored="alive", groups="firm", **options)
        assert_allclose(actual["log_score"], expected["log_score"])


def test_rank_families_unsupported_outcome_reports_reason_with_callers_row():
    y = np.where(np.arange(600) == 500, -0.1, Y)
    table = pr.rank_families(["weibull", "normal", "poisson"], X, y)
    assert table["family"] == ["normal", "weibull", "poisson"]
    assert "row 500" in table["note"][1]
    assert np.isnan(table["log_score"][1:]).all()
    assert "whole counts" in pr.rank_families(["poisson", "gamma"], X, Y)["note"][1]
    assert pr.rank_families(["weibull", "normal"], X, y, y > 0)["family"] == ["weibull", "normal"]


def test_rank_families_counts_with_exposure_prefers_true_family():
    candidates = {
        "Poisson": "poisson",
        "inflated": pr.DistributionalRegressor("zero_inflated_poisson", columns={"zero": []}),
    }
    table = pr.rank_families(candidates, X, COUNTS, exposure=YEARS)
    assert table["family"][0] == "inflated"
    assert table["difference"][1] < -4 * table["std_error"][1]


@pytest.mark.parametrize(
    ("families", "options", "message"),
    [
        (["poisson", "normal"], {}, "a probability and normal gives it a density"),
        (["normal", "tweedie"], {"power": "auto"}, "tweedie gives the outcome 0"),
        (["gamma", "weibull"], {}, "No family could be fitted"),
        (["poisson", "poisson"], {}, "repeats a family"),
        ("poisson", {}, "must be a list"),
        (["poison"], {}, "poison"),
        (["poisson"], {"columns": {"zero": []}}, "no parameter of any"),
        (["poisson"], {"cv": "five"}, "cv must be"),
    ],
)
def test_rank_families_invalid_comparison_raises(families, options, message):
    with pytest.raises(ValueError, match=message):
        pr.rank_families(families, X, COUNTS, **options)


def test_rank_families_different_left_sides_raises():
    candidates = {text: pr.DistributionalRegressor(formula=text) for text in ("y ~ x", "log(y) ~ x")}
    with pytest.raises(ValueError, match="different outcomes"):
        pr.rank_families(candidates, pd.DataFrame({"x": X[:, 0], "y": Y}))


def test_rank_families_text_classes_are_scored():
    frame = pd.DataFrame({"x": X[:, 0], "grade": pd.cut(Y, [0, 0.5, 1, 2, np.inf], labels=list("dcba"))})
    table = pr.rank_families(["multinomial", "ordinal"], frame, formula="grade ~ x")
    assert (table["log_score"] > -np.log(4) + 0.3).all()
