"""The values that the calibration plots show."""

from typing import NamedTuple

import numpy as np
from scipy import special

from probreg._typing import FloatArray, IndexArray, Seed
from probreg._validation.weight_types import compute_effective_size
from probreg.distributions import Binomial, Categorical, Distribution
from probreg.distributions.multivariate_base import Elliptical
from probreg.scoring.outcomes import check_distribution, check_integer_counts, select_scored_rows

# More points than this slow the rendering and add no information.
MAX_POINT_COUNT = 3000


class SortedSample(NamedTuple):
    """Sorted values, with weights that sum to 1."""

    values: FloatArray
    weights: FloatArray
    effective_size: float


def _sort_sample(values: FloatArray, weights: FloatArray | None) -> SortedSample:
    """Pool the values of all outputs, without those that are NaN."""
    weights = np.ones(values.shape) if weights is None else np.broadcast_to(weights, values.T.shape).T
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        raise ValueError("Every outcome is NaN, so there is nothing to draw.")
    order = np.argsort(values[is_observed])
    weights = weights[is_observed][order] / weights[is_observed].max()
    return SortedSample(values[is_observed][order], weights / weights.sum(), compute_effective_size(weights))


def compute_residuals(y: object, distribution: Distribution, sample_weight: object, rng: Seed) -> SortedSample:
    """Return the pooled quantile residuals of all outputs."""
    rows = select_scored_rows(y, distribution, sample_weight)
    check_integer_counts(rows)
    return _sort_sample(rows.distribution.quantile_residuals(rows.y, rng), rows.weights)


def select_ranks(count: int) -> IndexArray:
    """Return the ranks to draw: all of the extreme ones, and geometrically spaced ones between them."""
    if count <= MAX_POINT_COUNT:
        return np.arange(count)
    lower_ranks = np.geomspace(1, count / 2, MAX_POINT_COUNT // 2).astype(int) - 1
    return np.union1d(lower_ranks, count - 1 - lower_ranks)


def compute_rank_band(count: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return levels, and the central 95% interval of the uniform order statistic at each."""
    levels = special.ndtr(np.linspace(-1, 1, 101) * special.ndtri(1 - 0.5 / count))
    rank = levels * count + 0.5
    return levels, special.betaincinv(rank, count + 1 - rank, 0.025), special.betaincinv(rank, count + 1 - rank, 0.975)


def is_classification(distribution: Distribution) -> bool:
    """Return True for categorical and Bernoulli distributions, and their mixtures."""
    check_distribution(distribution)
    component = distribution._get_first_component()
    if isinstance(component, Binomial):
        return bool((component.trials == 1).all())
    return isinstance(component, Categorical)


def compute_reliability(
    y: object, distribution: Distribution, sample_weight: object, bin_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the predicted probability and the observed frequency of the events, in bins of about equal weight."""
    y, distribution, weights, _ = select_scored_rows(y, distribution, sample_weight)
    predicted, observed = distribution.mean(), distribution._read_outcome(y)
    if isinstance(component := distribution._get_first_component(), Categorical):
        events = slice(1 if len(component._values) == 2 else 0, None)
        predicted = predicted[..., events]
        observed = np.where(np.isnan(observed[..., None]), np.nan, observed[..., None] == component._values[events])
    predicted = np.where(np.isnan(observed), np.nan, predicted)
    is_observed = ~np.isnan(predicted)
    probabilities, weights, _ = _sort_sample(predicted, weights)
    observed = observed[is_observed][np.argsort(predicted[is_observed])]
    # Equal predictions share a bin.
    bins = ((weights.cumsum() - weights)[np.searchsorted(probabilities, probabilities)] * bin_count).astype(int)
    totals = np.bincount(bins, weights)
    probability_sums, event_sums = (np.bincount(bins, weights * values) for values in (probabilities, observed))
    return probability_sums[totals > 0] / totals[totals > 0], event_sums[totals > 0] / totals[totals > 0]


def _compute_distance_quantile(tail: FloatArray, output_count: int, df: float) -> FloatArray:
    """Return the squared distance that is exceeded with the probability `tail`: chi-squared, or a multiple of F."""
    if df > 1e8:
        return special.chdtri(output_count, tail)
    a, b = output_count / 2, df / 2
    return df * special.betainccinv(a, b, tail) / special.betaincinv(b, a, tail)


def compute_distances(y: object, distribution: Distribution, sample_weight: object) -> tuple[FloatArray, FloatArray]:
    """Return expected and observed distances. Rows with missing outputs or another df are mapped to a common scale."""
    check_distribution(distribution)
    if not isinstance(distribution, Elliptical):
        raise ValueError(f"distributions must be multivariate normal or t, not {type(distribution).__name__}. Use qq.")
    y, joint, weights, _ = select_scored_rows(y, distribution, sample_weight)
    assert isinstance(joint, Elliptical)
    output_count, median_df = joint.event_shape[0], float(np.quantile(np.minimum(joint.df, 1e9), 0.5))
    squared, observed_counts = joint.mahalanobis(y), (~np.isnan(joint._read_joint_outcome(y))).sum(axis=-1)
    df = np.broadcast_to(np.minimum(joint.df, 1e9), squared.shape)
    if len(rows := np.flatnonzero((observed_counts > 0) & ((observed_counts < output_count) | (df != median_df)))):
        tail = special.fdtrc(observed_counts[rows], df[rows], squared[rows] / observed_counts[rows])
        squared[rows] = _compute_distance_quantile(np.maximum(tail, 1e-300), output_count, median_df)
    squared, weights, _ = _sort_sample(np.where(observed_counts > 0, squared, np.nan), weights)
    ranks = select_ranks(len(squared))
    tail = (weights[::-1].cumsum()[::-1] - weights / 2)[ranks]
    return np.sqrt(_compute_distance_quantile(tail, output_count, median_df)), np.sqrt(squared[ranks])
