"""The values that the lift and actual-against-expected plots draw."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import probreg as pr
from probreg.distributions import Poisson


def draw(function, *arguments, **options):
    return function(*arguments, ax=Figure().add_subplot(), **options)


def test_lift_groups_rows_by_equal_exposure():
    exposure, y = np.array([2, 0.3, 1.7, 0]), np.array([5, 1, 0, 0])
    ax = draw(pr.plots.lift, y, exposure * [3, 1, 2, 9], exposure=exposure, bins=2)
    assert_allclose(ax.lines[0].get_data(), [[0.25, 0.75], [1.85, 3]])
    assert_allclose(ax.lines[1].get_ydata(), [0.5, 2.5])


def test_lift_of_weighted_rates_matches_totals():
    rng = np.random.default_rng(0)
    exposure, rates = rng.uniform(0.1, 1, 500), rng.choice([0.3, 0.7, 1.1], 500)
    y = rng.poisson(exposure * rates)
    totals = draw(pr.plots.lift, y, exposure * rates, exposure=exposure)
    weighted = draw(pr.plots.lift, y / exposure, rates, sample_weight=exposure)
    assert_allclose(totals.lines[0].get_ydata(), [0.3, 0.7, 1.1])
    assert_allclose(totals.lines[1].get_data(), weighted.lines[1].get_data())
    assert_allclose(*(ax.collections[0].get_paths()[0].vertices for ax in (totals, weighted)))


@pytest.mark.parametrize("is_distribution", [True, False])
def test_actual_expected_band_has_nominal_coverage(is_distribution):
    rng = np.random.default_rng(0)
    means, levels = rng.uniform(0.1, 1, 40_000), np.arange(40_000) % 200
    prediction = Poisson(means) if is_distribution else means
    ax = draw(pr.plots.actual_expected, levels, rng.poisson(means), prediction, bins=200, coverage=0.8)
    lower, height = np.array([(bar.get_y(), bar.get_height()) for bar in ax.containers[0]]).T
    ratios = ax.lines[1].get_ydata()
    assert 0.72 < np.mean((lower < ratios) & (ratios < lower + height)) < 0.88


@pytest.mark.parametrize(
    ("x", "labels", "expected"),
    [
        (pd.Categorical(list("baab"), list("cba")), ["b", "a"], [2.5, 1]),
        (["b", "a", "a", "b"], ["a", "b"], [1, 2.5]),
        ([1.5, 20, 30, 2], ["1.5 to 2", "20 to 30"], [2.5, 1]),
    ],
)
def test_actual_expected_draws_ratio_of_totals(x, labels, expected):
    ax = draw(pr.plots.actual_expected, x, [1, 0, 2, 4], {"first": np.ones(4), "second": np.full(4, 2)}, bins=2)
    assert [label.get_text() for label in ax.get_xticklabels()] == labels
    assert_allclose(ax.lines[1].get_ydata(), expected)
    assert_allclose(ax.lines[2].get_ydata(), np.divide(expected, 2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": ["a", None]}, "missing in row 1"),
        ({"x": [1, 2, 3]}, "x has 3"),
        ({"y": [1, np.nan]}, "row 1"),
        ({"predictions": [1, 0]}, "positive expected"),
        ({"exposure": [1, 0]}, "exposure is 0 in row 1"),
        ({"bins": 0}, "bins"),
    ],
)
def test_actual_expected_invalid_input_raises(changes, message):
    with pytest.raises(ValueError, match=message):
        draw(pr.plots.actual_expected, **{"x": [1, 2], "y": [1, 2], "predictions": [1, 1]} | changes)
