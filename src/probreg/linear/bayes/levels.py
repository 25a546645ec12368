"""The posterior on a design with one large factor, whose levels are eliminated at each trial ratio of the variances."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import solve_triangular
lazy from scipy.optimize import minimize_scalar

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design, find_largest_factor
from probreg._typing import DataLike, FloatArray
from probreg._validation import as_outputs, require_finite
from probreg.linear.bayes.averaging import find_average_ratio
from probreg.linear.bayes.evidence import build_grid
from probreg.linear.bayes.spectrum import check_column_scales
from probreg.linear.elliptical.problem import EllipticalProblem

# With fewer levels, in all or for each other column, one eigendecomposition of the expanded design is faster.
_MIN_LEVEL_COUNT, _MIN_LEVELS_PER_COLUMN = 128, 8
_LOG_RATIO_TOLERANCE = 1e-8
# As in `refine_maxima`, so that rounding does not select the ratio where the evidence is constant.
_COST_TOLERANCE = 1e-11
_TINY = np.finfo(float).tiny


def has_large_factor(design: Design, y: DataLike) -> bool:
    """Return True if there is one output, and eliminating the largest factor is faster than expanding it."""
    width = find_largest_factor(design)[1]
    min_width = max(_MIN_LEVEL_COUNT, _MIN_LEVELS_PER_COLUMN * (design.shape[1] - width))
    return width >= min_width and as_outputs(y)[0].size == 1


class LevelPosterior(NamedTuple):
    """The slopes' covariance is the fitted noise variance times ``diag(independent_variances) + axes.T @ axes``."""

    coef: FloatArray
    axes: FloatArray
    independent_variances: FloatArray
    penalized_rss: float
    log_determinant: float  # of the outputs' marginal covariance over the noise variance
    residuals: FloatArray  # a root of the weighted sum of squares
    noise_variance_factor: float = 1.0  # the noise variance at the average ratio, over the fitted one


class RatioEstimate(NamedTuple):
    """The ratio of the prior to the noise variance."""

    mode: float  # of the evidence
    average: float  # from `find_average_ratio`
    n_iter: int


class LevelRegression:
    """The sums of a regression of one output: each level's count and means, and a root of the scatter within levels.

    The design must be finite. The columns of the last two are any intercept, the other features and the output.
    """

    def __init__(self, design: Design, problem: EllipticalProblem, thread_team: ThreadTeam) -> None:
        require_finite(problem.outputs, "y", problem.weights, problem.output_names)
        weights, outputs = np.ones(len(design)) if problem.weights is None else problem.weights, problem.outputs
        if not weights.all():
            design, outputs, weights = design[weights > 0], outputs[weights > 0], weights[weights > 0]
        weights = weights * (problem.n_obs / weights.sum())
        self._thread_team, self._first, self._observation_count = thread_team, int(problem.fit_intercept), problem.n_obs

        index, _ = find_largest_factor(design)
        factor, start = design.blocks[index], sum(block.shape[1] for block in design.blocks[:index])
        self._is_level = np.zeros(design.shape[1], bool)
        self._is_level[start : start + factor.shape[1]] = True
        self._has_column = np.arange(factor.n_levels) != factor.base
        ones = np.ones((len(design), self._first))
        columns = Design([ones, *design.blocks[:index], *design.blocks[index + 1 :], outputs]).to_dense().T.copy()
        # Subtracting the first row makes a constant column exactly 0.
        origin = columns[self._first :, 0] * self._first
        columns[self._first :] -= origin[:, None]
        means = columns[self._first :] @ weights / problem.n_obs * self._first
        columns[self._first :] -= means[:, None]
        check_column_scales("X", columns[self._first : -1])
        check_column_scales("y", columns[-1:])
        self._sums_of_squares = np.square(columns[self._first :]) @ weights

        self._counts = np.bincount(factor.codes, weights, factor.n_levels)
        totals = np.array([np.bincount(factor.codes, weights * column, factor.n_levels) for column in columns])
        self._means = (totals / np.maximum(self._counts, _TINY)).T
        columns -= self._means.T[:, factor.codes]
        columns *= np.sqrt(weights)
        self._within_root = np.linalg.qr(columns.T, mode="r")
        self.centre, self.level = np.empty(design.shape[1]), (origin + means)[-1:]
        self.centre[self._is_level] = self._counts[self._has_column] / problem.n_obs * self._first
        self.centre[~self._is_level] = (origin + means)[:-1]

    def _factorize(self, ratio: float) -> tuple[FloatArray, float]:
        """Return the triangular root of the penalized cross-products without the levels, and the log determinant."""
        self._thread_team.raise_if_stopped()
        signal_ratios, size = ratio * self._counts * self._has_column, self._means.shape[1]
        prior_root = np.eye(size)[self._first : -1] / math.sqrt(ratio)
        between_root = np.sqrt(self._counts / (1 + signal_ratios))[:, None] * self._means
        root = np.asarray(np.linalg.qr(np.vstack([self._within_root, between_root, prior_root]), mode="r"))
        log_determinant = np.log1p(signal_ratios).sum() + 2 * np.log(np.abs(root.diagonal()[:-1])).sum()
        log_determinant += len(prior_root) * math.log(ratio) - self._first * math.log(self._observation_count)
        return root, float(log_determinant)

    def estimate_ratio(self, prior: FloatArray | None, noise: FloatArray | None) -> RatioEstimate:
        if prior is not None and noise is not None:
            return RatioEstimate(float(prior[0] / noise[0]), float(prior[0] / noise[0]), 1)
        df, total = self._observation_count - self._first, self._sums_of_squares[-1] or 1.0
        prior, noise = (None if variance is None else variance / total for variance in (prior, noise))

        def compute_cost(log_ratio: float) -> float:
            root, log_determinant = self._factorize(math.exp(log_ratio))
            penalized_rss = root[-1, -1] ** 2 / total + _TINY
            if noise is not None:
                return log_determinant + penalized_rss / noise[0]
            if prior is not None:
                return log_determinant + penalized_rss * math.exp(log_ratio) / prior[0] - df * log_ratio
            return log_determinant + df * math.log(penalized_rss)

        values = np.concatenate([self._counts, self._sums_of_squares[:-1]])
        values = values[values > 0]
        grid = build_grid(values, df, prior, noise)
        costs = np.array(list(map(compute_cost, grid)))
        best = int(np.argmax(costs <= costs.min() + _COST_TOLERANCE * (abs(costs.min()) + df)))
        bounds = grid[[max(best - 1, 0), min(best + 1, len(grid) - 1)]] - grid[best]
        result = minimize_scalar(
            lambda step: compute_cost(grid[best] + step), bounds=bounds, options={"xatol": _LOG_RATIO_TOLERANCE}
        )
        return RatioEstimate(math.exp(grid[best] + result.x), find_average_ratio(grid, costs, values), int(result.nit))

    def compute_posterior(self, ratio: float) -> LevelPosterior:
        root, log_determinant = self._factorize(ratio)
        inverse = solve_triangular(root[:-1, :-1], np.eye(len(root) - 1))
        other_coef = inverse @ root[:-1, -1]
        contrast, signal_ratios = np.append(-other_coef, 1), ratio * self._counts * self._has_column
        level_residuals, fitted_fractions = self._means @ contrast, signal_ratios / (1 + signal_ratios)
        coef, axes = np.empty(len(self.centre)), np.empty((len(inverse), len(self.centre)))
        coef[self._is_level] = (fitted_fractions * level_residuals)[self._has_column]
        coef[~self._is_level] = other_coef[self._first :]
        axes[:, self._is_level] = -(fitted_fractions[:, None] * self._means[:, :-1] @ inverse)[self._has_column].T
        axes[:, ~self._is_level] = inverse[self._first :].T
        variances = np.zeros(len(coef))
        variances[self._is_level] = (ratio / (1 + signal_ratios))[self._has_column]
        residuals = np.r_[self._within_root @ contrast, np.sqrt(self._counts) * level_residuals / (1 + signal_ratios)]
        return LevelPosterior(coef, axes, variances, root[-1, -1] ** 2, log_determinant, residuals)

    def average_errors(self, posterior: LevelPosterior, ratio: float, noise: FloatArray | None) -> LevelPosterior:
        """Return `posterior` with the noise variance and the slopes' mean squared error at the average `ratio`."""
        average = self.compute_posterior(ratio)
        variance = posterior.penalized_rss / (self._observation_count - self._first) if noise is None else noise[0]
        bias = (posterior.coef - average.coef) / math.sqrt(max(variance, _TINY))
        factor = float(average.penalized_rss / posterior.penalized_rss) if noise is None and variance > 0 else 1.0
        return posterior._replace(
            axes=np.vstack([math.sqrt(factor) * average.axes, bias]),
            independent_variances=factor * average.independent_variances,
            noise_variance_factor=factor,
        )
