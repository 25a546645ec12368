"""The combinations of coefficients that a single row or cluster determines.

The fit reproduces such a row, or such a cluster's total, so its residual says nothing about its variance, and every
sandwich estimate omits that variance. Each function returns an orthonormal basis of these combinations in whitened
coordinates, as parameters x directions.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probreg._core.linalg.factorization import factorize
from probreg._data.design import Design
from probreg._data.predictor_variance import compute_predictor_variance
from probreg._linalg.information import Information
from probreg._runtime.threads import create_thread_team
from probreg._typing import BoolArray, FloatArray
from probreg.inference.robust_errors.whitened_design import WhitenedDesign, compute_centered_gram, split_rows
from probreg.linear.effects.rows import add_arrays

# The distance from 1 below which a leverage equals 1, given the tolerance of an iterative fit.
LEVERAGE_TOLERANCE = 1e-7
# A standard error is NaN if it omits more than this fraction of the variance that the model implies.
MAX_OMITTED_VARIANCE = 0.01


type MergeArrays = Callable[[list[FloatArray]], FloatArray]


class WeightedColumns(NamedTuple):
    """One predictor's columns in a chunk of rows, with a multiplier for each row that differs between clusters."""

    columns: Design
    weights: FloatArray
    multipliers: FloatArray | float


def has_eigenvalue_below(matrix: FloatArray, threshold: float) -> bool:
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] -= threshold
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return True
    return False


def compute_leverages(design: WhitenedDesign, weights: FloatArray) -> FloatArray:
    """Return each row's leverage. `weights` are the rows' weights in the information."""
    if design.absorbed is not None:
        parts = (design.whiten_rows(span) for span in split_rows(len(weights), len(design.whitener)))
        return np.concatenate([np.vecdot(rows, rows) for rows in parts]) * weights
    return compute_predictor_variance(design.information, design.design) * weights


def compute_row_directions(design: WhitenedDesign, is_selected: BoolArray) -> FloatArray:
    """Return the directions of rows whose leverage is near 1, which are orthogonal to each other for that reason."""
    directions = design.whiten_rows(np.flatnonzero(is_selected)).T
    return directions / np.linalg.norm(directions, axis=0)


def find_cluster_directions(sum_gram: Callable[[int], FloatArray], candidates: FloatArray) -> FloatArray:
    """Return the directions, in the span of `candidates`, whose linear predictor is 0 outside one cluster.

    Multiply each cluster's rows by a different number. Exactly these predictors then stay in the span of the design,
    so they are the null space of the residual sum of squares. `sum_gram(k)` is the whitened Gram matrix whose weights
    are multiplied by those numbers to the power k.
    """
    projections = sum_gram(1) @ candidates
    squares = candidates.T @ sum_gram(2) @ candidates
    values, vectors = np.linalg.eigh(squares - projections.T @ projections)
    directions = candidates @ vectors[:, values < LEVERAGE_TOLERANCE]
    if not directions.size:
        return directions
    # A direction that only a ridge determines has the predictor 0 in every cluster, and no leverage.
    leverages, vectors = np.linalg.eigh(directions.T @ sum_gram(0) @ directions)
    return directions @ vectors[:, leverages > 0.5]


def whiten_directions(information: Information, centered: FloatArray) -> FloatArray:
    """Return the orthonormal basis, in whitened coordinates, of directions in the centered ones."""
    is_free = ~information.aliased
    directions = information.lower[is_free].T @ (centered[is_free] / information.scale[is_free, None])
    lengths = np.linalg.norm(directions, axis=0)
    return np.linalg.qr(directions[:, lengths > 0])[0]


def find_coefficient_directions(
    reduce_rows: Callable[[Callable[[WeightedColumns], FloatArray], MergeArrays], FloatArray],
    center: FloatArray,
    has_intercept: bool,
    is_clustered: bool,
) -> FloatArray:
    """Return the directions of a least-squares fit on the columns, in centered coordinates."""
    gram = reduce_rows(functools.partial(_sum_centered_gram, center, has_intercept), add_arrays)
    with create_thread_team(None, len(gram) ** 3 / 3) as thread_team:
        lower, scale, aliased, _ = factorize(thread_team, gram)
    information = Information(lower, scale, aliased, center, has_intercept)
    if is_clustered:
        directions = find_cluster_directions(
            lambda power: reduce_rows(functools.partial(_sum_whitened_gram, information, power), add_arrays),
            np.eye(len(gram))[:, ~aliased],
        )
    else:
        directions = reduce_rows(functools.partial(_find_row_directions, information), np.hstack)
    return information.whitening_matrix.T @ directions


def _sum_centered_gram(center: FloatArray, has_intercept: bool, rows: WeightedColumns) -> FloatArray:
    return compute_centered_gram(rows.columns, rows.weights, center, has_intercept)


def _sum_whitened_gram(information: Information, power: int, rows: WeightedColumns) -> FloatArray:
    return WhitenedDesign(information, rows.columns).compute_gram(rows.weights * rows.multipliers**power)


def _find_row_directions(information: Information, rows: WeightedColumns) -> FloatArray:
    design = WhitenedDesign(information, rows.columns)
    return compute_row_directions(design, compute_leverages(design, rows.weights) > 1 - LEVERAGE_TOLERANCE)
