"""A regression in the basis of its features' principal axes, where every ridge penalty is diagonal."""

import math
from dataclasses import dataclass

import numpy as np

from probreg._core.elliptical.solver_calls import BAD_INPUT
from probreg._core.linalg.arrays import apply_affine_map, compute_gram
from probreg._core.linalg.eigen import decompose_symmetric
from probreg._core.linalg.lapack_nogil import compute_jacobi_svd, compute_pivoted_qr, eigh
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._validation import check_matrix_order, require_finite
from probreg.linear.elliptical.problem import EllipticalProblem
from probreg.linear.elliptical.solver import raise_invalid_input, run_solver

# Eigenvalues of a Gram matrix keep ten digits down to this fraction of the largest.
_MIN_GRAM_EIGENVALUE_RATIO = 1e-6
# Features whose scales differ by more than this need Jacobi's method, which is invariant to scaling.
_MAX_FEATURE_SCALE_RATIO = 1e4
_RELATIVE_ROUNDING = 1e-14
_MAX_COLUMN_SCALE = 1e120
_MIN_THREADED_ELEMENTS = 10_000


@dataclass(frozen=True)
class Spectrum:
    """Sums of squares are weighted, with weights that add up to the number of observations."""

    centre: np.ndarray  # features
    level: np.ndarray  # outputs
    axes: np.ndarray  # rank x features, orthonormal
    values: np.ndarray  # rank: the features' sum of squares along each axis
    explained: np.ndarray  # outputs x rank: the outputs' coordinates along each axis' scores
    unexplained: np.ndarray  # outputs x any: a root of the least-squares residuals' cross-products


def check_column_scales(name: str, root: np.ndarray) -> None:
    for size in np.abs(root).max(axis=1, initial=0).tolist():
        if size and not 1 / _MAX_COLUMN_SCALE < size < _MAX_COLUMN_SCALE:
            raise ValueError(f"A column of {name} varies by about {size:.0e}, too extreme for a variance. Rescale it.")


def _compute_svd(root: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the thin SVD of a tall matrix as (left, values, right), with vectors in columns."""
    sizes = np.linalg.norm(root, axis=1)
    if sizes.max() > _MAX_FEATURE_SCALE_RATIO * sizes[sizes > 0].min(initial=math.inf):
        # With sorted rows and pivoted columns, each feature's rounding is relative to its own size.
        order = np.argsort(-sizes)
        basis, upper, pivots = compute_pivoted_qr(root[order])
        if jacobi_result := compute_jacobi_svd(upper.T):
            right, values, left = jacobi_result
            return basis[np.argsort(order)] @ left, values, right[np.argsort(pivots)]
    left, values, right = np.linalg.svd(root, full_matrices=False)
    return left, values, right.T


def _rotate_to_principal_axes(
    thread_team: ThreadTeam, root: np.ndarray, outputs: np.ndarray, full_rank: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return axes, values, explained and unexplained. Features and outputs are rows, over a common basis."""
    check_column_scales("X", root)
    if root.size == 0:
        return np.empty((0, len(root))), np.empty(0), outputs[:, :0], outputs
    is_small, is_square = root.size < _MIN_THREADED_ELEMENTS, root.shape[0] == root.shape[1]
    # The eigenvectors of root @ root.T are the axes themselves, but only a square root gives it full rank.
    factor = root.T if is_square else root
    values, vectors = (
        eigh(factor.T @ factor) if is_small else decompose_symmetric(thread_team, compute_gram(thread_team, factor))
    )
    if values[0] > _MIN_GRAM_EIGENVALUE_RATIO * values[-1]:
        if is_square:
            return vectors.T, values, outputs @ root.T @ vectors / np.sqrt(values), outputs[:, :0]
        rotation = np.ascontiguousarray(vectors.T / np.sqrt(values)[:, None])
        axes = rotation @ root.T if is_small else apply_affine_map(thread_team, root, rotation).T
        return axes, values, outputs @ vectors, outputs[:, :0]
    left, singular_values, right = _compute_svd(root)
    # An axis is rounding error if it is small relative to the features that it combines.
    rounding_errors = (
        0
        if full_rank
        else _RELATIVE_ROUNDING * math.sqrt(len(singular_values)) * (np.linalg.norm(root, axis=1) @ np.abs(left))
    )
    is_retained, rotated = singular_values > rounding_errors, outputs @ right
    return left[:, is_retained].T, singular_values[is_retained] ** 2, rotated[:, is_retained], rotated[:, ~is_retained]


def _compute_tall_spectrum(problem: EllipticalProblem, thread_team: ThreadTeam) -> Spectrum:
    """Start from least squares, whose factors are accurate however collinear the features or small the noise."""
    solution, first = run_solver(problem, thread_team), int(problem.fit_intercept)
    if solution.status == BAD_INPUT:
        raise_invalid_input(problem, can_marginalize=False)
    lower = solution.information * (math.sqrt(problem.n_obs) / solution.information_scale)[:, None]
    # The factor's first column says how far the features' mean is from the solver's centre.
    offset = lower[1:, 0] / lower[0, 0] if first else np.zeros(len(lower))
    root = lower[first:, first:]
    if np.count_nonzero(solution.aliased):
        root = root[:, ~solution.aliased[first:]]
    axes, values, explained, _ = _rotate_to_principal_axes(thread_team, root, solution.coef @ root, full_rank=True)
    level, unexplained = solution.level + solution.coef @ offset, solution.root * math.sqrt(problem.n_obs)
    return Spectrum(solution.centre + offset, level, axes, values, explained, unexplained)


def _center_and_weight_rows(
    values: np.ndarray, weights: np.ndarray, should_center: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and rows with the weighted, centered cross-products. Centering removes one row."""
    root = np.sqrt(weights)
    if not should_center:
        return np.zeros(values.shape[1]), values * root[:, None]
    rows = np.subtract(values[1:], values[0], dtype=float)
    mean = weights[1:] @ rows / weights.sum()
    # This is the reflection that takes the intercept's column to the first row, which is then dropped.
    rows -= mean / (1 + root[0] / math.sqrt(weights.sum()))
    rows *= root[1:, None]
    return values[0] + mean, rows


def _compute_wide_spectrum(problem: EllipticalProblem, thread_team: ThreadTeam) -> Spectrum:
    X, y, weights = problem.features, problem.outputs, problem.weights
    require_finite(X, "X", weights, problem.feature_names)
    require_finite(y, "y", weights, problem.output_names)
    if weights is None:
        weights = np.ones(len(y))
    elif not weights.all():
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    weights = weights * (problem.n_obs / weights.sum())
    (centre, features), (level, outputs) = (
        _center_and_weight_rows(part, weights, problem.fit_intercept) for part in (X, y)
    )
    return Spectrum(centre, level, *_rotate_to_principal_axes(thread_team, features.T, outputs.T, full_rank=False))


def compute_spectrum(problem: EllipticalProblem, thread_team: ThreadTeam) -> Spectrum:
    """Decompose the data through the smaller of its two Gram matrices."""
    rows = len(problem.outputs) if problem.weights is None else int(np.count_nonzero(problem.weights))
    count, outputs = problem.features.shape[1], problem.outputs.shape[1]
    check_matrix_order(min(rows, count), "features and as many rows", "Use fewer of either.")
    check_matrix_order(outputs, "outputs", "Fit them in groups.")
    spectrum = (
        _compute_wide_spectrum(problem, thread_team) if count >= rows else _compute_tall_spectrum(problem, thread_team)
    )
    check_column_scales("y", np.concatenate([spectrum.explained, spectrum.unexplained], axis=1))
    return spectrum
