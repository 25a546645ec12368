"""The metrics, against SciPy and their definitions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.metrics import log_loss

from probreg import scoring
from probreg.distributions import Categorical, Mixture, MultivariateNormal, Normal, Poisson

RNG = np.random.default_rng(0)
LOC, Y, WEIGHTS = RNG.normal(size=40), 2 * RNG.normal(size=40), RNG.integers(0, 4, 40)
DISTRIBUTION = Normal(LOC, 1.5)
COVARIANCE = np.array([[1, 0.6], [0.6, 3]])
JOINT, PAIRS = MultivariateNormal(np.c_[LOC, -LOC], COVARIANCE, ["a", "b"]), np.c_[Y, Y[::-1]]
METRICS = [getattr(scoring, name) for name in scoring.scorers.METRICS]


def compute_normal_crps(y, loc, scale):
    z = (y - loc) / scale
    return np.mean(scale * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5))


def test_metrics_match_definitions():
    peer = stats.norm(LOC, 1.5)
    low, high = peer.interval(0.8)
    inside = np.mean((low <= Y) & (high >= Y))
    assert (
        scoring.log_score(Y, DISTRIBUTION)
        == -scoring.cross_entropy(Y, DISTRIBUTION)
        == pytest.approx(peer.logpdf(Y).mean())
    )
    assert (
        scoring.crps(Y, DISTRIBUTION)
        == scoring.energy_score(Y, DISTRIBUTION)
        == pytest.approx(compute_normal_crps(Y, LOC, 1.5))
    )
    assert scoring.interval_coverage(Y, DISTRIBUTION, 0.8) == pytest.approx(inside)
    assert scoring.coverage_error(Y, DISTRIBUTION, 0.8) == pytest.approx(abs(inside - 0.8))
    winkler = high - low + 10 * abs(Y - Y.clip(low, high))
    assert scoring.interval_score(Y, DISTRIBUTION, 0.8) == pytest.approx(winkler.mean())


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("y", "distribution"), [(Y, DISTRIBUTION), (PAIRS, JOINT)], ids=["one", "joint"])
def test_integer_weights_equal_repeated_rows(metric, y, distribution):
    rows, invalid_y = np.repeat(np.arange(40), WEIGHTS), y.copy()
    invalid_y[WEIGHTS == 0] = np.inf
    assert metric(invalid_y, distribution, sample_weight=WEIGHTS) == pytest.approx(metric(y[rows], distribution[rows]))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("metric", METRICS)
def test_frames_are_matched_by_name(metric, frame):
    shuffled = frame({"b": PAIRS[:, 1], "a": PAIRS[:, 0]})
    assert metric(shuffled, JOINT, sample_weight=WEIGHTS) == pytest.approx(metric(PAIRS, JOINT, sample_weight=WEIGHTS))
    assert metric(frame({"y": Y}), DISTRIBUTION) == metric(Y.tolist(), DISTRIBUTION)


def test_metrics_of_several_outputs_match_scipy():
    joint = stats.multivariate_normal(cov=COVARIANCE).logpdf(PAIRS - JOINT.loc).mean()
    assert scoring.log_score(PAIRS, JOINT) == scoring.log_score(PAIRS, Mixture([JOINT])) == pytest.approx(joint)
    marginals = JOINT.marginals()
    scales = np.sqrt(np.diag(COVARIANCE))
    assert scoring.log_score(PAIRS, marginals) == pytest.approx(stats.norm.logpdf(PAIRS, JOINT.loc, scales).sum() / 40)
    assert scoring.crps(PAIRS, JOINT) == pytest.approx(compute_normal_crps(PAIRS, JOINT.loc, scales))
    assert scoring.energy_score(PAIRS, JOINT) == pytest.approx(JOINT.energy_score(PAIRS).mean())
    with pytest.raises(ValueError, match="needs a joint distribution"):
        scoring.energy_score(PAIRS, marginals)


def test_metrics_exclude_missing_outputs():
    incomplete_y = np.c_[Y, np.full(40, np.nan)]
    for metric in METRICS:
        assert metric(incomplete_y, JOINT) == pytest.approx(metric(Y, JOINT.marginal("a")))


def test_metrics_accept_classes_and_counts():
    probabilities, labels = [[0.2, 0.8], [0.7, 0.3], [0.5, 0.5]], ["yes", "no", "no"]
    distribution = Categorical(probabilities, ["no", "yes"])
    assert scoring.cross_entropy(pd.Series(labels), distribution) == pytest.approx(log_loss(labels, probabilities))
    assert scoring.interval_coverage([0, 1, 3, 4], Poisson(1)) == 0.75
    assert scoring.log_score([0, -1], Poisson(1)) == -np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scoring.crps(DISTRIBUTION, Y), "outcomes first"),
        (lambda: scoring.crps(Y[1:], DISTRIBUTION), "39 rows"),
        (lambda: scoring.crps(PAIRS, DISTRIBUTION), "must have the shape"),
        (lambda: scoring.crps([], Normal()), "empty"),
        (lambda: scoring.interval_coverage([0, 1, np.nan], Normal(), sample_weight=[0, 1, 1]), "NaN in row 2"),
        (lambda: scoring.interval_coverage(Y, DISTRIBUTION, 90), "coverage must be"),
        (lambda: scoring.crps(pd.Series(Y), DISTRIBUTION, sample_weight=pd.Series(WEIGHTS)[::-1]), "indexes"),
        (lambda: scoring.scorer("r2"), "metric must be one of"),
        (lambda: scoring.scorer("crps", coverage=0.5), "no option 'coverage'"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_series_outcome_is_matched_by_name():
    distribution = MultivariateNormal([0, 10], COVARIANCE, ["a", "b"])
    expected = stats.multivariate_normal([0, 10], COVARIANCE).logpdf([1, 9])
    for predicted in (distribution, Mixture([distribution, distribution])):
        assert scoring.log_score(pd.Series({"b": 9, "a": 1}), predicted) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["crps", "energy_score", "interval_coverage", "coverage_error", "interval_score"])
def test_count_distribution_rejects_rates(name):
    metric, rates = getattr(scoring, name), [0.5, 2, 1.25]
    for distribution in (Poisson([1, 2, 3]), Mixture([Poisson(1), Poisson(2)])):
        with pytest.raises(ValueError, match=r"y is 1\.25 in row 2.*exposure="):
            metric(rates, distribution, sample_weight=[0, 1, 1])
        assert metric(rates, distribution, sample_weight=[0, 1, 0]) == metric(
            [0, 2, 0], distribution, sample_weight=[0, 1, 0]
        )
    assert np.isfinite(metric([0.5, 1.5], Categorical([0.4, 0.6], [0.5, 1.5])))
