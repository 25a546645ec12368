"""The values that each plot draws."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from probreg import plots
from probreg.distributions import (
    Binomial,
    Categorical,
    Mixture,
    MultivariateNormal,
    MultivariateStudentT,
    Normal,
    Poisson,
)

RNG = np.random.default_rng(0)
X = RNG.uniform(size=400)
Y = X + RNG.normal(size=400)
STUDENT_T = MultivariateStudentT(4, np.zeros(3), np.eye(3))
VECTORS = STUDENT_T.sample(400, rng=0)
LEVELS = (np.arange(400) + 0.5) / 400


@pytest.fixture
def ax():
    return Figure(figsize=(3, 2)).subplots()


def test_fan_draws_median_band_and_outcomes(ax):
    plots.fan(X, Normal(X, 2), Y, coverages=[0.5], ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), np.c_[np.sort(X), np.sort(X)])
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose(abs(band[:, 1] - band[:, 0]), 2 * stats.norm.ppf(0.75))
    assert_allclose(ax.collections[1].get_offsets()[:, 1], Y[np.argsort(X)])


def test_pit_histogram_matches_weighted_histogram(ax):
    weights = np.random.default_rng(1).integers(0, 3, 400)
    plots.pit_histogram(Y, Normal(X, 0.7), bins=5, sample_weight=weights, ax=ax)
    expected = np.histogram(stats.norm.cdf(Y, X, 0.7), 5, (0, 1), weights=weights, density=True)[0]
    assert_allclose([bar.get_height() for bar in ax.containers[0]], expected)


def test_calibration_curve_shows_observed_coverage(ax):
    plots.calibration_curve(Y, Normal(X, 0.7), ax=ax)
    assert_allclose(ax.lines[0].get_xydata()[90], [0.9, np.mean(abs(Y - X) < 0.7 * stats.norm.ppf(0.95))])


@pytest.mark.parametrize(
    ("y", "distribution"),
    [
        ([0, 1, 0, 0, 1, 1], Binomial([0.2] * 4 + [0.9] * 2)),
        (list("abaabb"), Categorical([[0.8, 0.2]] * 4 + [[0.1, 0.9]] * 2, ["a", "b"])),
    ],
)
def test_reliability_diagram_shows_observed_frequencies(ax, y, distribution):
    assert_allclose(plots.calibration_curve(y, distribution, ax=ax).lines[0].get_xydata(), [[0.2, 0.25], [0.9, 1]])


def test_qq_shows_outliers_and_outcomes_outside_support(ax):
    outcomes = np.r_[Y[:-1], 500]
    plots.qq(outcomes, Normal(X, 1), ax=ax)
    assert_allclose(ax.collections[1].get_offsets(), np.c_[stats.norm.ppf(LEVELS), np.sort(outcomes - X)], atol=1e-9)
    ax.clear()
    assert plots.qq([-1, 0, 2], Poisson(1), ax=ax).lines[0].get_marker() == "v"


def test_mahalanobis_matches_chi_and_f_quantiles(ax):
    plots.mahalanobis(VECTORS, {"normal": MultivariateNormal(np.zeros(3), np.eye(3)), "t": STUDENT_T}, ax=ax)
    observed = np.sort(np.linalg.norm(VECTORS, axis=1))
    assert_allclose(ax.collections[0].get_offsets(), np.c_[stats.chi.ppf(LEVELS, 3), observed])
    assert_allclose(ax.collections[1].get_offsets(), np.c_[np.sqrt(3 * stats.f.ppf(LEVELS, 3, 4)), observed])


def test_mahalanobis_rescales_incomplete_rows(ax):
    plots.mahalanobis([[1, np.nan, 2], [np.nan] * 3], STUDENT_T, ax=ax)
    assert_allclose(ax.collections[0].get_offsets()[:, 1] ** 2, [3 * stats.f.isf(stats.f.sf(2.5, 2, 4), 3, 4)])


@pytest.mark.parametrize("plot", [plots.pit_histogram, plots.calibration_curve, plots.qq, plots.mahalanobis])
def test_legend_does_not_parse_names(ax, plot):
    names = [r"$\nonsense{$", "_hidden"]
    plot(VECTORS, dict.fromkeys(names, STUDENT_T), ax=ax).figure.savefig(io.BytesIO(), format="svg")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names


def test_fan_accepts_dates_names_and_mixtures(ax):
    dates = pd.Series(pd.date_range("2020", periods=400), name=r"$\when{$")
    plots.fan(dates, Mixture([Normal(X, 1), Normal(0, 2)]), pd.Series(Y, name="$ per $"), ax=ax)
    ax.figure.savefig(io.BytesIO(), format="svg")
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"$\when{$", "$ per $")


def test_qq_subsamples_large_input(ax):
    draws = Normal().sample(100_000, rng=0)
    points = plots.qq(draws, Normal(), ax=ax).collections[1].get_offsets()
    assert len(points) <= 3000
    assert_allclose(points[[0, -1], 1], [draws.min(), draws.max()])


def test_invalid_input_raises_value_error(ax):
    with pytest.raises(ValueError, match="one output"):
        plots.fan(X, STUDENT_T, ax=ax)
    with pytest.raises(ValueError, match="Pick one column"):
        plots.fan(VECTORS, Normal(X, 1), ax=ax)
    with pytest.raises(ValueError, match="multivariate normal or t"):
        plots.mahalanobis(Y, Normal(X, 1), ax=ax)


def test_fan_date_labels_do_not_overlap():
    days = np.arange("1997-09", "2002-01", 7, dtype="datetime64[D]")
    ax = plots.fan(days, Normal(np.zeros(len(days)), 1))
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert all(boxes[index].x1 < boxes[index + 1].x0 for index in range(len(boxes) - 1))


@pytest.mark.parametrize("plot", [plots.qq, plots.pit_histogram, plots.calibration_curve])
def test_count_distribution_rejects_rates(ax, plot):
    with pytest.raises(ValueError, match="whole counts"):
        plot([1, 0.5], Poisson(1), ax=ax)
