"""Pool the many small policies of a portfolio into a few compound distributions with the same mean and variance.

For Poisson counts a pool is exact. A policy whose counts matter individually is kept as it is.
"""

import dataclasses
import itertools
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.interpolate import CubicSpline

from probreg._typing import FloatArray, IndexArray
from probreg.distributions.base import Distribution
from probreg.distributions.binomial import Binomial
from probreg.distributions.losses.claims import MAX_RELATIVE_WIDTH, ExactClaims
from probreg.distributions.losses.cubature import build_cubature, split_severity
from probreg.distributions.losses.lattice import LossModel, Part
from probreg.distributions.negative_binomial import NegativeBinomial
from probreg.distributions.numerics.special import compute_panjer_log_pgf
from probreg.distributions.poisson import Poisson

_MIN_POINT_COUNT = 8192
_CUBATURE_POINT_COUNT = 4096
_MAX_UNPOOLED_COUNT = 64
# A policy is not pooled if the overdispersion of its counts adds this share of the total's variance, or if pooling
# would change the total's skewness by this much.
_MAX_VARIANCE_SHARE, _MAX_SKEWNESS_CHANGE = 1 / 200, 1e-4
# Integer claims up to this size stay atoms in a pool. Larger ones are smoothed.
_MAX_ATOM_COUNT = 2048
_POOL_COUNT = 6
_PART_ROW_COUNT = 8


class PooledModel(NamedTuple):
    model: LossModel
    # Bounds the error in a cdf from the third cumulant of the counts, which a pool does not match.
    skewness_error: float = 0.0
    # The mean total of the claims limited to `cap`, as the cubature gives it. The cap is 0 without a cubature.
    cap: float = 0.0
    limited_mean: float = 0.0


@dataclasses.dataclass(frozen=True)
class _PooledClaims:
    """Mixtures of many claim distributions: E min(X, x) at knots, without the atoms at the limits."""

    knots: FloatArray
    spline: CubicSpline  # in log x
    remainder: FloatArray  # E max(X - last knot, 0)
    positive_probability: FloatArray
    limits: FloatArray  # increasing
    limit_masses: FloatArray  # pools x limits

    def select(self, rows: np.ndarray) -> Self:
        return self

    def get_positive_probability(self) -> FloatArray:
        return self.positive_probability

    def _compute_limited_mean(self, x: FloatArray) -> FloatArray:
        # Beyond the last knot the result is constant, so the spline is skipped there.
        inside = x[: np.searchsorted(x, self.knots[-1]) + 1]
        values = self.spline(np.log(np.clip(inside, self.knots[0], self.knots[-1]))) * np.minimum(
            inside / self.knots[0], 1
        )
        values = np.pad(values, ((0, 0), (0, len(x) - len(inside))), "edge")
        if len(self.limits):
            counts = np.searchsorted(self.limits, x)
            below = np.pad((self.limit_masses * self.limits).cumsum(axis=1), ((0, 0), (1, 0)))
            above = np.pad(self.limit_masses[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
            values += below[:, counts] + above[:, counts] * x
        return values

    def integrate_survival(self, edges: FloatArray) -> FloatArray:
        return np.diff(self._compute_limited_mean(edges[0]))

    def compute_atoms(self, points: FloatArray) -> FloatArray:
        masses, positions = np.zeros((len(self.remainder), points.shape[1])), self.limits / points[0, 1]
        is_on_lattice = (abs(positions - np.rint(positions)) < 1e-9 * positions) & (positions < points.shape[1] - 1)
        np.add.at(masses.T, np.rint(positions[is_on_lattice]).astype(np.intp), self.limit_masses.T[is_on_lattice])
        masses[:, :1] += 1 - self.positive_probability
        return masses

    def compute_excess(self, x: FloatArray) -> FloatArray:
        return np.diff(self._compute_limited_mean(np.append(x, max(x.item(), self.knots[-1])))) + self.remainder


def _choose_knots(low: float, center: float, high: float, coarsening: int) -> FloatArray:
    """Return points from `low` to at least `high`, whose spacing in log x is finest near `center`."""
    logs = [np.log(low / center)]
    while logs[-1] < np.log(high / center) or len(logs) < 4:
        logs.append(logs[-1] + min(0.05 + 0.01 * abs(logs[-1]), 0.92 * MAX_RELATIVE_WIDTH))
    return center * np.exp([*logs, *(logs[-1] + 0.1 * np.arange(1, coarsening))])


def _tabulate_claims(
    claims: ExactClaims, weights: FloatArray, median: float, count: float, coarsening: int
) -> _PooledClaims:
    """Return the mixtures of the claims with the `weights`, pools x claims, given the expected `count` of all."""
    severity, positive, limits = claims.severity, claims.get_positive_probability(), claims.get_upper_bound()
    lowest = severity._evaluate_function("isf", positive * (1 - 1e-4)).min(where=positive > 0, initial=median)
    highest = severity._evaluate_function("isf", np.array(1e-13 / max(count, 1))).max(initial=median)
    knots = _choose_knots(max(lowest / 2, 1e-11 * median), median, min(2 * highest, 1e100 * median), coarsening)

    def mix(values: FloatArray) -> FloatArray:
        return np.einsum("pc,ck->pk", weights, values)

    if severity.discrete and positive.any() and (severity.classes or highest <= _MAX_ATOM_COUNT):
        atoms = np.array(severity.classes or range(int(highest) + 1), dtype=float)
        atoms, spline = atoms[atoms > 0], CubicSpline([0, 1], np.zeros((len(weights), 2)), axis=1)
        masses = mix(np.exp(severity._evaluate_function("log_score", atoms)))
        return _PooledClaims(atoms[-1:], spline, np.zeros((len(weights), 1)), mix(positive), atoms, masses)
    masses = np.where(limits > 0, np.exp(severity._evaluate_function("logfrom", limits)), 0)
    limited_means = claims.integrate_survival(np.append(0, knots)[None]).cumsum(axis=1)
    limited_means -= masses * np.minimum(knots, limits)
    knots, limited_means = knots[::coarsening], limited_means[:, ::coarsening]

    excess = claims.compute_excess(knots[-1:]) - masses * np.where(masses > 0, np.maximum(limits - knots[-1], 0), 0)
    remainder = np.where(weights > 0, weights * excess.T, 0).sum(axis=1, keepdims=True)
    order = np.flatnonzero(masses)[np.argsort(limits[masses > 0])]
    spline = CubicSpline(np.log(knots), mix(limited_means), axis=1)
    return _PooledClaims(knots, spline, remainder, mix(positive), limits[order, 0], (weights * masses.T)[:, order])


def _compute_weighted_median(values: FloatArray, weights: FloatArray, level: float = 0.5) -> float:
    order = np.argsort(values)
    cumulative = weights[order].cumsum()
    return float(values[order[np.searchsorted(cumulative, level * cumulative[-1])]])


def _summarize_claims(claims: ExactClaims, counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a typical claim and the lattice unit, given the expected count of each distribution."""
    counts = counts * claims.get_positive_probability()[:, 0]
    median, units = _compute_weighted_median(claims.compute_median()[:, 0], counts), claims.find_lattice_unit()[:, 0]
    # Round limits share a divisor. Otherwise only the most common one lies on the lattice.
    units, counts = units[~np.isnan(units)], counts[~np.isnan(units)]
    if len(units) == 0:
        return np.array([median]), np.array([np.nan])
    integers, unit = np.rint(units), _compute_weighted_median(units, counts)
    if np.allclose(units, integers, rtol=1e-11, atol=0) and units.max() < 2**53:
        divisor = float(np.gcd.reduce(integers.astype(np.int64)))
        unit = divisor if 1000 * divisor >= unit else float(np.rint(unit))
    return np.array([median]), np.array([unit])


def _split_exact_parts(frequency: Distribution, severity: Distribution, rows: IndexArray) -> list[Part]:
    blocks = (np.array(block)[:, None] for block in itertools.batched(rows, _PART_ROW_COUNT, strict=False))
    return [Part(frequency[block], ExactClaims(severity[block])) for block in blocks]


def _assign_pools(cluster_sizes: FloatArray, importance: FloatArray, pool_count: int) -> IndexArray:
    """Return pools of similar policies, each of which has about the same total importance."""
    sample = slice(None, None, len(importance) // 8192 | 1)
    levels = np.arange(1, pool_count) / pool_count
    thresholds = [_compute_weighted_median(cluster_sizes[sample], importance[sample], level) for level in levels]
    return np.searchsorted(np.unique(thresholds), cluster_sizes)


def _compute_cumulant_errors(frequency: Distribution, mean: FloatArray, variance: FloatArray) -> FloatArray:
    """Return the counts' third cumulants, minus those of negative binomial or binomial counts with their moments."""
    if isinstance(frequency, (Poisson, NegativeBinomial, Binomial)):
        return np.zeros(len(mean))
    ratio = np.where(mean > 0, variance / mean - 1, 0)
    w = -0.01 / (1 + mean + abs(ratio)) + 0j
    difference = frequency._compute_log_pgf(w) - compute_panjer_log_pgf(mean, np.where(mean > 0, ratio / mean, 0), w)
    return 6 * difference.real / w.real**3


def pool_policies(frequency: Distribution, severity: Distribution, coarsening: int) -> PooledModel:
    """Return the model of the total of a vector of policies. `coarsening` 2 halves every resolution."""
    means, policy_count = frequency.mean(), len(frequency)
    if policy_count <= _MAX_UNPOOLED_COUNT:
        parts = _split_exact_parts(frequency, severity, np.arange(policy_count))
        median, unit = _summarize_claims(ExactClaims(severity[:, None]), means)
        return PooledModel(LossModel(tuple(parts), True, median, unit, _MIN_POINT_COUNT, coarsening))
    shares, components = split_severity(severity)
    points, cells = build_cubature(components, shares * means, _CUBATURE_POINT_COUNT, coarsening)
    (cell_count, cell_size), claims = points.shape, ExactClaims(points._flatten_rows(points.shape)[:, None])
    point_counts = np.repeat(np.bincount(cells.ravel(), (shares * means).ravel()), cell_size) / cell_size
    median, unit = _summarize_claims(claims, point_counts)

    # The size of a policy's claims is their mean below a cap that few portfolios exceed, which is finite.
    levels = np.array([np.full(len(point_counts), 0.1 / max(means.sum(), 1)), np.minimum(1e-3 / point_counts, 1)])
    caps = claims.severity._evaluate_function("isf", levels.T)
    cap = max(_compute_weighted_median(caps[:, 0], point_counts), caps[:, 1].max(where=levels[1] < 1, initial=0))
    cap = np.array(np.clip(cap, median[0], 1e9 * median[0]))
    point_sizes = np.maximum(cap - points._evaluate_function("deficit", cap), 0) / median[0]
    sizes = (shares * point_sizes.mean(axis=1)[cells]).sum(axis=0)
    variances, limited_mean = frequency.var(), float(median[0] * (means * sizes).sum())
    added_variances = (variances - means) * sizes**2
    total_variance = (np.maximum(means, variances) * sizes**2).sum() + 1e-100
    skewness_changes = _compute_cumulant_errors(frequency, means, variances) * sizes**2 * sizes / total_variance**1.5
    is_pooled = abs(added_variances) <= _MAX_VARIANCE_SHARE * total_variance
    is_pooled &= abs(skewness_changes) <= _MAX_SKEWNESS_CHANGE
    # Twice the largest value of the Edgeworth expansion's term.
    skewness_error = float(2 * abs(skewness_changes.sum(where=is_pooled)) / (6 * np.sqrt(2 * np.pi)))
    parts = _split_exact_parts(frequency, severity, np.flatnonzero(~is_pooled))
    means, added_variances = means * is_pooled, added_variances * is_pooled
    pools = np.zeros(policy_count, dtype=np.intp)
    if abs(added_variances).sum() > 1e-4 * total_variance:
        cluster_sizes = np.nan_to_num(added_variances / (means * sizes))
        pools = _assign_pools(cluster_sizes, abs(added_variances), _POOL_COUNT // coarsening)

    counts = np.bincount(pools, means)
    if (is_used := counts > 0).any():
        cell_counts = np.bincount(
            (pools * cell_count + cells).ravel(), (shares * means).ravel(), len(counts) * cell_count
        )
        weights = np.repeat(cell_counts.reshape(-1, cell_count)[is_used], cell_size, axis=1) / (
            cell_size * counts[is_used, None]
        )
        dispersions = np.nan_to_num(np.bincount(pools, added_variances) / np.bincount(pools, means * sizes) ** 2)
        # A negative dispersion gives binomial counts, whose probability is at most 1.
        dispersions = np.maximum(dispersions, -1 / counts)
        pooled_counts = NegativeBinomial.unchecked(mu=counts[is_used, None], dispersion=dispersions[is_used, None])
        parts.append(Part(pooled_counts, _tabulate_claims(claims, weights, median[0], counts.sum(), coarsening)))
    parts = parts or _split_exact_parts(frequency, severity, np.arange(1))
    model = LossModel(tuple(parts), True, median, unit, _MIN_POINT_COUNT, coarsening)
    return PooledModel(model, skewness_error, float(cap), limited_mean)
