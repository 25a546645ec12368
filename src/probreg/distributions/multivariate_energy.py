"""The energy score of normal and t distributions, as a one-dimensional integral.

A length is |x| = integral over t > 0 of (1 - exp(-t |x|^2)) t^(-3/2) / (2 sqrt(pi)). For the normal, the mean of the
exponential is det(I + 2 t S)^(-1/2) exp(-q), with q = t r'(I + 2 t S)^(-1) r. The t's gamma mixture also integrates in
closed form. The trapezoidal rule in ln t then converges geometrically.
"""

import math

import numpy as np

from probreg._core.distributions.special import log_gamma_ratio
from probreg._linalg.row_scatter import RowScatter
from probreg._linalg.scatter import DiagonalScatter, FactorScatter, Scatter, group_missing_patterns
from probreg._runtime.tasks import list_row_blocks

_LOG_STEP = 0.4
# The integrand decays as exp(-|ln t| / 2) outside the range of the squared lengths.
_LOG_MARGIN = 50.0
_BLOCK_ROW_COUNT, _BLOCK_ELEMENT_COUNT = 2048, 1 << 20


def _build_nodes(min_square: float, max_square: float) -> np.ndarray:
    """Return values of t that cover squared lengths in the given range."""
    return np.exp(np.arange(-math.log(max_square) - _LOG_MARGIN, -math.log(min_square) + _LOG_MARGIN, _LOG_STEP))


def _compute_spectral_terms(
    eigenvalues: np.ndarray, rotated: np.ndarray, t: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ln det(I + 2 t S) and q, from the eigenvalues, shared or by row, and the residuals in their basis."""
    scaled_variances = 2 * np.maximum(eigenvalues, 0)[..., None] * t
    squares = np.square(rotated)
    damped = (
        squares @ (1 / (1 + scaled_variances))
        if eigenvalues.ndim == 1
        else np.einsum("rj,rjt->rt", squares, 1 / (1 + scaled_variances))
    )
    return np.log1p(scaled_variances).sum(axis=-2), t * damped


def _compute_factor_terms(
    scatter: FactorScatter, residuals: np.ndarray, t: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    log_det, q = np.empty(len(t)), np.empty((len(residuals), len(t)))
    for node, value in enumerate(t):
        scaled_variances = 2 * value * scatter.variances
        whitened = scatter.loadings * np.sqrt(2 * value / (1 + scaled_variances))[:, None]
        log_det[node] = (
            np.log1p(scaled_variances).sum() + np.log1p(np.maximum(np.linalg.eigvalsh(whitened.T @ whitened), 0)).sum()
        )
        q[:, node] = (
            FactorScatter(scatter.loadings, (1 + scaled_variances) / (2 * value)).compute_distances(residuals).squared
            / 2
        )
    return log_det, q


def _integrate_terms(log_det: np.ndarray, q: np.ndarray, t: np.ndarray, df: np.ndarray) -> np.ndarray:
    df = np.minimum(df, 1e30)
    node_weights = _LOG_STEP / np.sqrt(4 * math.pi * t)
    outcome_distance = -np.expm1(-log_det / 2 - (df[:, None] - 1) / 2 * np.log1p(2 * q / df[:, None])) @ node_weights
    normal_length = -np.expm1(-log_det / 2) @ node_weights
    # With w the t's mixing variance: the mean of sqrt(w), and of sqrt(w + w') for two draws.
    log_ratio = log_gamma_ratio(df / 2, 0.5)
    single_factor = df / (df - 1) * np.exp(log_ratio)
    pair_factor = df / (df - 1) * np.sqrt(2 / (1 - 0.5 / df)) * np.exp(2 * log_ratio - log_gamma_ratio(df - 0.5, 0.5))
    return single_factor * outcome_distance - pair_factor * normal_length / 2


def _score_complete_rows(scatter: Scatter | np.ndarray, residuals: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return the scores of finite residuals, with df > 1. An array holds a matrix for each row."""
    traces = np.trace(scatter, axis1=1, axis2=2) if isinstance(scatter, np.ndarray) else scatter.diagonal().sum()
    squared_lengths = np.square(residuals).sum(axis=1) + traces
    if not squared_lengths.any():
        return squared_lengths
    squared_scales = np.append(traces, squared_lengths)
    t = _build_nodes(squared_scales[squared_scales > 0].min(), squared_lengths.max())
    if isinstance(scatter, FactorScatter):
        return _integrate_terms(*_compute_factor_terms(scatter, residuals, t), t, df)
    if isinstance(scatter, DiagonalScatter):
        eigenvalues = scatter.variances
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(scatter if isinstance(scatter, np.ndarray) else scatter.to_dense())
        residuals = (
            residuals @ eigenvectors if eigenvalues.ndim == 1 else np.einsum("rj,rjk->rk", residuals, eigenvectors)
        )
    blocks = list_row_blocks(len(df), _BLOCK_ROW_COUNT)
    return np.concatenate(
        [
            _integrate_terms(
                *_compute_spectral_terms(
                    eigenvalues if eigenvalues.ndim == 1 else eigenvalues[block], residuals[block], t
                ),
                t,
                df[block],
            )
            for block in blocks
        ]
    )


def compute_energy_scores(
    base: Scatter, member: np.ndarray, scale: np.ndarray, residuals: np.ndarray, df: np.ndarray
) -> np.ndarray:
    """Return E|X - y| - E|X - X'| / 2 for each row, over the outputs whose residual is not NaN."""
    scores, missing, output_count = np.full(len(df), np.inf), np.isnan(residuals), base.size
    finite_rows = np.flatnonzero((df > 1) & ~np.isinf(residuals).any(axis=1))
    if scale.shape[1] > 1 or isinstance(base, RowScatter) or not scale.all():
        matrices = base.to_dense().reshape(-1, output_count, output_count)
        step = max(_BLOCK_ELEMENT_COUNT // (output_count * (output_count + 300)), 1)
        for rows in (finite_rows[start : start + step] for start in range(0, len(finite_rows), step)):
            row_scales = scale[rows] * ~missing[rows]
            stack = matrices[member[rows]] * row_scales[:, :, None] * row_scales[:, None, :]
            scores[rows] = _score_complete_rows(stack, np.nan_to_num(residuals[rows]), df[rows])
        return scores
    patterns, index = group_missing_patterns(missing[finite_rows])
    groups = np.split(finite_rows[np.argsort(index)], np.cumsum(np.bincount(index)))
    for pattern, rows in zip(patterns, groups, strict=False):
        observed = np.flatnonzero(~pattern)
        unit_scores = _score_complete_rows(
            base.marginal(observed), residuals[np.ix_(rows, observed)] / scale[rows], df[rows]
        )
        scores[rows] = scale[rows, 0] * unit_scores
    return scores
