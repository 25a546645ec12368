"""The worm plot, the rootogram and centile curves."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr
from probreg.distributions import Normal, Poisson

_RNG = np.random.default_rng(0)
X = _RNG.uniform(1, 3, 200)
Y = _RNG.normal(X)
COUNTS = _RNG.poisson(X)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_worm_normal_prediction_draws_detrended_order_statistics(ax):
    points = pr.plots.worm(Y, {"a": Normal(X, 2)}, ax=ax).collections[1].get_offsets()
    expected = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    assert_allclose(points, np.c_[expected, np.sort(Y - X) / 2 - expected], atol=1e-9)


@pytest.mark.parametrize("weights", [None, np.arange(200) % 3])
def test_rootogram_bars_hang_from_expected_frequencies(ax, weights):
    bars = pr.plots.rootogram(COUNTS, Poisson(X), max_count=4, sample_weight=weights, ax=ax).containers[0]
    probabilities = np.vstack([stats.poisson.pmf(np.arange(4)[:, None], X), stats.poisson.sf(3, X)])
    assert_allclose([bar.get_y() ** 2 for bar in bars], probabilities @ (np.ones(200) if weights is None else weights))
    assert_allclose([bar.get_height() ** 2 for bar in bars], np.bincount(np.minimum(COUNTS, 4), weights))


def test_rootogram_truncated_counts_expect_no_zeros(ax):
    y = COUNTS[COUNTS > 0]
    bars = pr.plots.rootogram(y, pr.scoring.apply_censoring(y, Poisson(2.0), truncated_below=0), ax=ax).containers[0]
    assert_allclose([bar.get_y() ** 2 for bar in bars[:2]], [0, len(y) * 2 / np.expm1(2)])


@pytest.mark.parametrize(
    ("y", "distribution", "message"),
    [
        (Y, Normal(X, 1), "needs one count"),
        (X, Poisson(X), "whole counts"),
        (COUNTS - 1, Poisson(X), "0 or more"),
        (COUNTS + 10**9, Poisson(X), "counts up to 1,000"),
        (COUNTS, pr.scoring.apply_censoring(COUNTS, Poisson(X), right_censored=COUNTS > 3), "censored"),
    ],
)
def test_rootogram_invalid_input_raises(ax, y, distribution, message):
    with pytest.raises(ValueError, match=message):
        pr.plots.rootogram(y, distribution, ax=ax)


def test_centiles_draws_quantiles_and_observed_percentages(ax):
    pr.plots.centiles(X, Normal(X, 1), Y, percentiles=(10, 90), ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), np.sort(X) + stats.norm.ppf(0.9))
    assert ax.get_legend().get_texts()[1].get_text() == f"10% ({100 * np.mean(X + stats.norm.ppf(0.1) >= Y):.1f}%)"
    with pytest.raises(ValueError, match="percentiles"):
        pr.plots.centiles(X, Normal(X, 1), percentiles=(100,), ax=ax)
