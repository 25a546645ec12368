"""Monotone smooths. A spline is monotone if its B-spline coefficients are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import optimize

from probreg._data.term_blocks import Smooth
from probreg._typing import FloatArray
from probreg.linear.mixed.terms import PenalizedTerm

# Constraints whose whitened normals differ by less than this are the same one.
_RANK_TOLERANCE = 1e-9


class Projection(NamedTuple):
    coef: FloatArray
    # The part of the covariance that the active constraints remove is this times its transpose.
    removed_root: FloatArray


def build_constraints(terms: Sequence[PenalizedTerm], coefficient_count: int) -> FloatArray:
    """Return the matrix `C` of the constraints `C @ coef >= 0`."""
    parts = [np.zeros((0, coefficient_count))]
    for term in terms:
        if isinstance(term.block, Smooth) and term.block.monotone:
            parts.append(np.zeros((len(term.block.transform) - 1, coefficient_count)))
            parts[-1][:, term.columns] = term.block.monotone * np.diff(term.block.transform, axis=0)
    return np.concatenate(parts)


def project_coefficients(coef: FloatArray, covariance_root: FloatArray, constraints: FloatArray) -> Projection:
    """Return the nearest point that satisfies the constraints, in the metric of the posterior precision.

    This least-distance problem is solved by nonnegative least squares (Lawson and Hanson 1974, chapter 23).
    """
    violations = -constraints @ coef
    if not (violations > 0).any():
        return Projection(coef, np.zeros((len(coef), 0)))
    normals = covariance_root @ constraints.T
    norms = np.linalg.norm(normals, axis=0)
    norms[norms == 0] = np.inf
    normals, violations = normals / norms, violations / norms
    unit = max(violations.max(), 1e-300)
    system, target = np.vstack([normals, violations / unit]), np.r_[np.zeros(len(coef)), 1]
    multipliers = optimize.nnls(system, target, maxiter=100 * len(constraints))[0]
    residual = system @ multipliers - target
    directions, sizes, _ = np.linalg.svd(normals[:, multipliers > 0], full_matrices=False)
    return Projection(
        coef - unit * residual[:-1] / residual[-1] @ covariance_root,
        covariance_root.T @ directions[:, sizes > _RANK_TOLERANCE],
    )
