"""The penalized spline bases of one column, as combinations of the cubic B-splines that the passes evaluate.

The bases are those of Wood (2017), Generalized Additive Models, sections 5.3.1 to 5.3.3.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from probreg._data.term_blocks import SPLINE_ORDER, SplineMargin, convert_to_bsplines
from probreg._typing import FloatArray

type BasisName = Literal["cr", "ps", "cc"]
type Bounds = tuple[float, float]

MIN_BASIS_SIZES: dict[str, int] = {"cr": 3, "ps": 4, "cc": 4}
# A P-spline's knots extend past the range by this fraction of it, as mgcv's do.
_RANGE_PADDING = 0.001


@dataclass(frozen=True)
class PenalizedBasis:
    """Basis functions with a diagonal penalty. The unpenalized ones come first, in order of their degree."""

    splines: FloatArray  # (B-splines, functions)
    penalty: FloatArray  # (functions,)
    degrees: tuple[int, ...]  # of the unpenalized functions: 0 for the constant, and 1 for the line


def select_knots(basis: BasisName, size: int, distinct_values: FloatArray, bounds: Bounds | None) -> FloatArray:
    """Return the knots of a basis of at most `size` functions, for a column with these sorted values."""
    lower, upper = bounds or distinct_values[[0, -1]]
    if basis == "ps":
        padding = _RANGE_PADDING * (upper - lower)
        return np.linspace(lower - padding, upper + padding, size - 2)
    if basis == "cc" and bounds is not None:
        return np.linspace(lower, upper, size)
    if bounds is not None:
        distinct_values = np.r_[lower, distinct_values[(distinct_values > lower) & (distinct_values < upper)], upper]
    # More knots than values would add no function that the data determine.
    positions = np.linspace(0, len(distinct_values) - 1, max(min(size, len(distinct_values)), 3))
    below = np.minimum(positions.astype(np.intp), len(distinct_values) - 2)
    knots = distinct_values[below] + (positions - below) * (distinct_values[below + 1] - distinct_values[below])
    return np.unique(knots)


def build_basis(
    basis: BasisName, knots: FloatArray, *, is_tensor_margin: bool, spline_means: FloatArray | None = None
) -> PenalizedBasis:
    """Return a basis in the eigenvectors of its penalty. With `spline_means`, every function has the mean 0.

    The rotation is orthogonal, so the penalties of a tensor product are those of the unrotated bases.
    """
    knots = (knots - knots[0]) / (knots[-1] - knots[0])
    if basis == "ps":
        splines, penalty_root, line = _build_p_spline(knots, is_tensor_margin)
    else:
        splines = _build_interpolating_splines(knots, basis == "cc")
        penalty_root, line = _compute_curvature_root(knots) @ splines, knots
    null_vectors = {0: np.ones(splines.shape[1])} | ({} if basis == "cc" else {1: line})
    constraints = []
    if spline_means is not None:
        constraints = [spline_means @ splines]
        null_vectors = {1: line - constraints[0] @ line} if 1 in null_vectors else {}
    leading = np.column_stack([*constraints, *null_vectors.values()])
    orthogonal = np.linalg.qr(leading, mode="complete")[0]
    unpenalized, penalized = np.split(orthogonal[:, len(constraints) :], [len(null_vectors)], axis=1)
    # Skewed columns give eigenvalues that span over 16 digits, which only the root's singular values resolve.
    _, singular_values, rotation = np.linalg.svd(penalty_root @ penalized, full_matrices=False)
    return PenalizedBasis(
        splines @ np.column_stack([unpenalized, penalized @ rotation[::-1].T]),
        np.r_[np.zeros(len(null_vectors)), np.square(singular_values[::-1] / singular_values[0])],
        tuple(null_vectors),
    )


def _evaluate_derivative(knots: FloatArray, order: int, position: float) -> FloatArray:
    """Return a derivative of the B-splines at a position from 0 to 1 in each interval, as intervals x B-splines."""
    factors = [math.perm(power, order) * position ** max(power - order, 0) for power in range(SPLINE_ORDER)]
    nonzero = factors @ SplineMargin(knots, knots).polynomials[1:-1] / np.diff(knots)[:, None] ** order
    result = np.zeros((len(nonzero), len(knots) + 2))
    np.put_along_axis(result, np.arange(len(nonzero))[:, None] + np.arange(SPLINE_ORDER), nonzero, axis=1)
    return result


def _build_interpolating_splines(knots: FloatArray, is_cyclic: bool) -> FloatArray:
    """Return the natural or periodic splines that are 1 at one knot and 0 at the others."""
    at_left = [_evaluate_derivative(knots, order, 0.0) for order in range(3)]
    at_end = [_evaluate_derivative(knots, order, 1.0)[-1] for order in range(3)]
    if is_cyclic:
        values, conditions = at_left[0], np.array([left[0] - end for left, end in zip(at_left, at_end, strict=True)])
    else:
        values, conditions = np.vstack([at_left[0], at_end[0]]), np.array([at_left[2][0], at_end[2]])
    system = np.vstack([values, conditions / np.abs(conditions).max(axis=1, keepdims=True)])
    return np.asarray(np.linalg.solve(system, np.eye(len(system), len(values))), float)


def _compute_curvature_root(knots: FloatArray) -> FloatArray:
    """Return R such that the squared norm of R @ coef integrates the squared second derivative, by Gauss's rule."""
    root_weights = np.sqrt(np.diff(knots) / 2)[:, None]
    nodes = 0.5 - 0.5 / math.sqrt(3), 0.5 + 0.5 / math.sqrt(3)
    return np.vstack([root_weights * _evaluate_derivative(knots, 2, node) for node in nodes])


def _build_p_spline(knots: FloatArray, is_tensor_margin: bool) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return uniform B-splines, the root of their second-difference penalty, and the coefficients of a line."""
    size, spacing = len(knots) + 2, knots[1]
    centers = (np.arange(size) - 1) * spacing

    def evaluate_uniform_splines(points: FloatArray) -> FloatArray:
        distances = np.abs(points[:, None] - centers) / spacing
        return (np.maximum(2 - distances, 0) ** 3 - 4 * np.maximum(1 - distances, 0) ** 3) / 6

    splines, differences = convert_to_bsplines(knots, evaluate_uniform_splines), np.diff(np.eye(size), 2, axis=0)
    if not is_tensor_margin:
        return splines, differences, centers
    # A tensor product penalizes each direction for every coefficient of the other, so these must be function values.
    padding = _RANGE_PADDING / (1 + 2 * _RANGE_PADDING)
    points = np.linspace(padding, 1 - padding, size)
    interpolation = np.linalg.inv(evaluate_uniform_splines(points))
    return splines @ interpolation, differences @ interpolation, points
