"""Choose variances and correlations by their evidence: the likelihood with the coefficients integrated out."""

import math

import numpy as np

from probreg._core.distributions.special import log_gamma
from probreg._core.optimize.evidence_search import compute_costs, refine_maxima

GRID_STEP = 0.5
# The range of ln(ratio * eigenvalue). Below it the features have no effect, and above it the noise is below the
# outputs' rounding error.
_MIN_LOG_SIGNAL, _MAX_LOG_SIGNAL = -25.0, 70.0
_MAX_LOG = 700.0
_MIN_EIGENVALUE = 1e-11


def build_grid(values: np.ndarray, df: float, prior: np.ndarray | None, noise: np.ndarray | None) -> np.ndarray:
    """Return values of ln(ratio) that bracket every maximum."""
    low, high = _MIN_LOG_SIGNAL, _MAX_LOG_SIGNAL
    value_list = values.tolist()
    if value_list:
        low, high = low - math.log(max(value_list)), high - math.log(min(value_list))
    if prior is not None:
        low = min(low, math.log(prior.min() * df) - 1)
        high = max(high, math.log(prior.max() * df) + _MAX_LOG_SIGNAL)
    if noise is not None:
        high += max(-math.log(noise.min()) - _MAX_LOG_SIGNAL, 0)
    high = min(high, _MAX_LOG - math.log(max([1, *value_list])))
    return np.arange(low, high, GRID_STEP)


def normalize_squares(explained: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the squares of `explained` and `residual` as fractions of each output's total, and that total."""
    squares = np.square(explained, order="C")
    total = squares.sum(axis=1) + residual
    total[total == 0] = 1
    return squares / total[:, None], residual / total, total


def maximize_evidence(
    values: np.ndarray,
    explained: np.ndarray,
    residual: np.ndarray,
    df: float,
    prior: np.ndarray | None,
    noise: np.ndarray | None,
) -> tuple[np.ndarray, int]:
    """Return the ratio of prior to noise variance that maximizes each output's evidence, and the step count.

    Up to a constant, minus twice the log evidence is sum ln(1 + ratio values) + df ln(noise) + penalized_rss / noise,
    where penalized_rss = residual + sum explained^2 / (1 + ratio values). It has several minima when the features'
    scales differ, so a grid search precedes Newton's method.
    """
    if prior is not None and noise is not None:
        return prior / noise, 1
    squares, residual, total = normalize_squares(explained, residual)
    prior, noise = None if prior is None else prior / total, None if noise is None else noise / total
    grid = build_grid(values, df, prior, noise)
    cost = compute_costs(grid, values, squares, residual, df, prior, noise)
    return refine_maxima(grid, cost, values, squares, residual, df, prior, noise)


def _count_noise_eigenvalues(values: np.ndarray, df: float) -> int:
    """Return how many of the ascending eigenvalues lie under the Marchenko-Pastur edge that their own mean implies."""
    counts = np.arange(1, len(values) + 1)
    signal_counts = len(values) - counts
    residual_dfs = np.maximum(df - signal_counts, 1e-3)
    upper_bounds = np.cumsum(values) / counts * (1 + np.sqrt(counts / residual_dfs)) ** 2
    return int(counts[(values <= upper_bounds) | (2 * (signal_counts + 1) > df)].max())


def _select_prior_fraction(values: np.ndarray, df: float) -> float:
    """Return the weight of the inverse Wishart prior of maximum evidence, for eigenvalues whose mean is 1."""
    prior_weights = df * np.exp(np.arange(-20, 10, 0.125))[:, None]
    shapes = (prior_weights + 2 + np.arange(len(values))) / 2
    terms = log_gamma(shapes + df / 2) - log_gamma(shapes) - df / 2 * np.log(prior_weights)
    terms -= (prior_weights + len(values) + 1 + df) / 2 * np.log1p(df * values / prior_weights)
    best_weight = prior_weights[terms.sum(axis=1).argmax(), 0]
    return best_weight / (best_weight + df)


def estimate_correlation(products: np.ndarray, df: float) -> np.ndarray:
    """Return a correlation matrix that has an inverse, given cross-products with `df` degrees of freedom.

    Eigenvalues above the noise bound are unchanged, since shrinking them would understate a portfolio's risk.
    The others are shrunk toward their mean.
    """
    scales = np.sqrt(products.diagonal())
    scales = np.where(scales > 0, scales, 1.0)
    correlation = products / scales / scales[:, None]
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    values = np.maximum(values, _MIN_EIGENVALUE)
    noise = values[: _count_noise_eigenvalues(values, df)]
    noise += _select_prior_fraction(noise / noise.mean(), df - len(values) + len(noise)) * (noise.mean() - noise)
    root = vectors * np.sqrt(values)
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    return root @ root.T
