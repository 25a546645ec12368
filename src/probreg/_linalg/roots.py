"""Triangular square roots of matrices that may be singular, one at a time or in stacks."""

import numpy as np

# On the scale of correlations. An eigenvalue this far below zero is not rounding, even in float32.
_MIN_EIGENVALUE = -1e-5
# Norms between this and its reciprocal can be squared without overflow or underflow.
_MAX_NORM = 1e140


def compute_triangular_root(root: np.ndarray) -> np.ndarray:
    """Return a square lower triangle L, with no negative diagonal element, such that L L' = root root'."""
    size, width = root.shape[-2:]
    if width < size:
        root = np.concatenate([root, np.zeros((*root.shape[:-1], size - width))], axis=-1)
    lower = np.asarray(np.linalg.qr(root.mT, mode="r")).mT
    signs = np.where(np.diagonal(lower, axis1=-2, axis2=-1) < 0, -1.0, 1.0)
    return np.ascontiguousarray(lower * signs[..., None, :])


def compute_semidefinite_root(matrix: np.ndarray) -> np.ndarray:
    """Return a lower triangular root that is accurate where Cholesky's method breaks down."""
    scales = np.sqrt(np.maximum(np.diagonal(matrix, axis1=-2, axis2=-1), 0))
    divisors = np.where(scales > 0, scales, 1.0)
    values, vectors = np.linalg.eigh(matrix / divisors[..., :, None] / divisors[..., None, :])
    if values.min() < _MIN_EIGENVALUE:
        location = f" of row {np.argwhere(values < _MIN_EIGENVALUE)[0, 0]}" if matrix.ndim > 2 else ""
        raise ValueError(
            f"The matrix{location} is not positive semidefinite: scaled to a unit diagonal, it has the eigenvalue "
            f"{values.min():.3g}. Estimate all of its elements from the same rows, or shrink it toward its diagonal."
        )
    values[values < 8 * np.finfo(float).eps * values[..., -1:]] = 0
    return scales[..., :, None] * compute_triangular_root(vectors * np.sqrt(values)[..., None, :])


def compute_row_norms(root: np.ndarray) -> np.ndarray:
    """Return the norms along the last axis. `hypot` is 50 times slower, so it takes only the rows that need it."""
    norms = np.sqrt(np.einsum("...i,...i->...", root, root))
    is_extreme = ~((norms > 1 / _MAX_NORM) & (norms < _MAX_NORM))
    if is_extreme.any():
        norms[is_extreme] = np.hypot.reduce(root[is_extreme], axis=-1, initial=0.0)
    return norms
