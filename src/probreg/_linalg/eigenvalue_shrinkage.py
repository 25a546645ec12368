"""Replace a sample scatter's eigenvalues by the variances that new rows have along its eigenvectors.

A sample scatter is unbiased for a fixed combination of the outputs, and far too small for one that was optimized on
it. Moving the eigenvalues together at a constant trace corrects both.

References
----------
Ledoit and Wolf (2022), Quadratic shrinkage for large covariance matrices. Bernoulli 28(3).
Goldberg, Papanicolaou and Shkolnik (2022), The dispersion bias. SIAM Journal on Financial Mathematics 13(2).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import lapack

from probreg._core.linalg.arrays import compute_gram
from probreg._core.linalg.eigen import decompose_symmetric
from probreg._core.linalg.lapack_nogil import solve_lower
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._linalg.minimum_variance import (
    MIN_OUTPUT_COUNT,
    compute_root_update,
    correct_factor_loadings,
    estimate_held_out_variance,
)
from probreg._linalg.roots import compute_triangular_root
from probreg._linalg.scatter import DiagonalScatter, FactorScatter, FullScatter, Scatter
from probreg._runtime.tasks import list_row_blocks
from probreg._runtime.threads import create_thread_team, run_interruptible_call

type Array = NDArray[np.float64]

# Relative to the largest eigenvalue. Smaller ones are rounding error.
_MIN_EIGENVALUE = 1e-15
_BANDWIDTH_EXPONENT = 0.35
_MIN_RESIDUAL_FRACTION = 0.05
_MAX_BLOCK_ELEMENTS = 1 << 15
# Of a standardized root. Below it, a Cholesky factorization of the root's square would lose over half of the digits.
_MIN_RECIPROCAL_CONDITION = 1e-4
# Relative to the largest eigenvalue. Above it, a scatter's matrix determines its eigenvalues to 10 digits.
_MIN_MATRIX_EIGENVALUE = 1e-6
# In simulations, the shrunk scatter's portfolio has this multiple of the best ridge's cross-validated variance.
_RIDGE_VARIANCE_RATIO = 1.09


class LinearShrinkage(NamedTuple):
    """The scatter is `1 - intensity` times a sample scatter, plus a target whose diagonal term is `variances`."""

    intensity: float
    variances: Array
    minimum_variance: float | None = None  # of its minimum-variance portfolio, on held-out rows


class _Decomposition(NamedTuple):
    """A root of standardized scatters. Its first column gives the outputs' average, and the others are orthogonal."""

    scales: Array  # (..., outputs, 1)
    root: Array  # (..., outputs, rank)
    values: Array  # the squared norms of the other columns, ascending
    coordinates: Array | None  # solve root x = 1 / scales; None if no minimum variance is corrected


def _compute_smoothed_transform(values: Array, bandwidth: Array) -> tuple[Array, Array]:
    """Return the real part and the squared modulus of the smoothed Stieltjes transform of the inverse eigenvalues."""
    inverses, real, imaginary = 1 / values, np.empty(values.shape), np.empty(values.shape)
    step = max(_MAX_BLOCK_ELEMENTS // max(inverses.size, 1), 1)
    for block in list_row_blocks(inverses.shape[-1], step):
        differences = 1 - inverses[..., block, None] * values[..., None, :]
        kernel = 1 / (differences * differences + bandwidth[..., None] ** 2)
        real[..., block] = np.vecdot(differences, kernel)
        imaginary[..., block] = kernel.sum(axis=-1)
    real /= values.shape[-1]
    imaginary *= bandwidth / values.shape[-1]
    return real, real**2 + imaginary**2


def shrink_eigenvalues(values: Array, sample_df: Array) -> Array:
    """Return the quadratic-inverse shrinkage of positive, ascending eigenvalues, up to a common factor.

    `sample_df` has a last axis of length 1. It may be below the number of eigenvalues only for a single matrix.
    """
    count = values.shape[-1]
    if count == 1:
        return values.copy()
    ratio = count / sample_df
    bandwidth = (np.minimum(ratio, 1 / ratio) ** 2 / count) ** _BANDWIDTH_EXPONENT
    if sample_df.min() >= count:
        real, squared_modulus = _compute_smoothed_transform(values, bandwidth)
        return values / ((1 - ratio) ** 2 + 2 * ratio * (1 - ratio) * real + ratio**2 * squared_modulus)
    rank = max(int(sample_df.item() + 1e-6), 1)
    nonzero = values[-rank:]
    null_variance = rank / max(count - rank, 1) / np.mean(1 / nonzero)
    shrunk = nonzero / _compute_smoothed_transform(nonzero, bandwidth)[1]
    return np.concatenate([np.full(count - rank, min(null_variance, shrunk.mean())), shrunk])


def _rotate_to_first_column(matrix: Array, direction: Array) -> Array:
    """Return `matrix` times the Householder reflection whose first column is parallel to `direction`."""
    norm = np.sqrt(np.vecdot(direction, direction))
    normal = direction.copy()
    normal[..., 0] += np.copysign(np.where(norm > 0, norm, 1.0), direction[..., 0])
    coefficients = np.matvec(matrix, normal) * (2 / np.vecdot(normal, normal))[..., None]
    return matrix - coefficients[..., None] * normal[..., None, :]


def _compute_scales(variances: Array) -> Array:
    return np.sqrt(np.where(variances > 0, variances, 1.0))[..., None]


def _decompose_root(root: Array, shrinkage: LinearShrinkage | None = None) -> _Decomposition:
    """Rotate roots of full column rank, which preserves exact and approximate dependencies among the outputs."""
    scales = _compute_scales(np.vecdot(root, root) if shrinkage is None else shrinkage.variances)
    standardized = root / scales
    rotated = _rotate_to_first_column(standardized, standardized.sum(axis=-2))
    values, vectors = np.linalg.eigh(rotated[..., 1:].mT @ rotated[..., 1:])
    rotated[..., 1:] = rotated[..., 1:] @ vectors
    is_corrected = root.shape[-2] == root.shape[-1] >= MIN_OUTPUT_COUNT
    coordinates = np.linalg.solve(rotated, 1 / scales)[..., 0].astype(float) if is_corrected else None
    return _Decomposition(scales, rotated, values, coordinates)


def _decompose_matrix(
    thread_team: ThreadTeam, matrix: Array, shrinkage: LinearShrinkage | None
) -> _Decomposition | None:
    """As `_decompose_root` in about half the time, or None unless the scatter is well conditioned."""
    scales = _compute_scales(matrix.diagonal() if shrinkage is None else shrinkage.variances)
    budget = 1 / scales[:, 0]
    remainder = matrix * budget
    remainder /= scales
    sums = remainder.sum(axis=0)
    if not sums.sum() > _MIN_MATRIX_EIGENVALUE * len(sums) * remainder.trace():
        return None
    average = sums / np.sqrt(sums.sum())
    remainder -= average[:, None] * average
    # The first eigenvector is constant, and has the eigenvalue 0.
    values, root = decompose_symmetric(thread_team, remainder)
    if not values[1] > _MIN_MATRIX_EIGENVALUE * max(values[-1], average @ average):
        return None
    values[0], head = 1, budget.sum() / average.sum()
    coordinates = (budget - head * average) @ root / np.sqrt(values)
    root *= np.sqrt(values)
    root[:, 0], coordinates[0] = average, head
    return _Decomposition(scales, root, values[1:], coordinates if len(root) >= MIN_OUTPUT_COUNT else None)


def _shrink_root(
    decomposition: _Decomposition, sample_df: ArrayLike, shrinkage: LinearShrinkage | None = None
) -> Array:
    """Return a root of the scatter that predicts new rows. Overwrites the decomposition of a sample scatter.

    The average of the standardized outputs keeps its variance. The outputs' slopes on that average are shrunk toward
    their mean (James-Stein), since an optimizer would otherwise hedge with their noise. The eigenvalues of the
    remaining scatter are shrunk. The result is its root times a well-conditioned matrix, so linear dependencies among
    the outputs are preserved, whether exact or approximate. Last, the minimum variance of a regular scatter is
    raised to its cross-validated value.

    Parameters
    ----------
    decomposition : _Decomposition
        Of rank 2 or more.
    sample_df : array_like of shape (...)
        The degrees of freedom of each sample scatter.
    shrinkage : LinearShrinkage, optional
        What the scatter has undergone already. Without it, `sample_df` counts as at least the rank.
    """
    scales, rotated, values, coordinates = decomposition
    rank, offset = rotated.shape[-1], float(shrinkage is not None)
    residual_df = np.maximum(np.asarray(sample_df, dtype=float)[..., None] - 1, 1 if offset else rank - 1)
    first_row = np.vecmat(rotated[..., 0], rotated)
    min_value = _MIN_EIGENVALUE * (first_row[..., :1] + values.sum(axis=-1, keepdims=True))
    values = np.maximum(values, min_value)
    sample_values = np.maximum(values - offset, min_value)
    shrunk = shrink_eigenvalues(sample_values, residual_df)
    shrunk *= sample_values.sum(axis=-1, keepdims=True) / shrunk.sum(axis=-1, keepdims=True)
    if shrinkage is not None:
        # An eigenvalue that the linear shrinkage has moved far enough stays where it is.
        shrunk = np.median([values, shrunk + offset, shrunk / max(1 - shrinkage.intensity, _MIN_EIGENVALUE)], axis=0)
        shrunk *= values.sum() / shrunk.sum()

    slopes = first_row[..., 1:] / values
    squares = slopes**2 * values
    chi_square = residual_df * (squares / shrunk).sum(axis=-1, keepdims=True)
    removed = (rank - 1) / np.maximum(chi_square, rank - 1)
    # The variance that the slopes lose goes to the remaining scatter, which keeps the trace.
    shrunk *= 1 + removed * (2 - removed) * squares.sum(axis=-1, keepdims=True) / shrunk.sum(axis=-1, keepdims=True)
    max_variance = np.inf if shrinkage is None else shrinkage.minimum_variance
    coordinates = None if max_variance is None else coordinates
    if coordinates is not None:
        unit = scales.min(axis=-2, keepdims=True)
        budget, coordinates = unit / scales, coordinates * unit[..., 0]
        held_out_variance = estimate_held_out_variance(first_row, values, coordinates, residual_df + 1 - offset, offset)
        held_out_variance *= _RIDGE_VARIANCE_RATIO
        if shrinkage is not None and max_variance is not None:
            # The ridges overstate the risk under a strong shrinkage, and the fit's own portfolio under a weak one.
            sample_fraction = max(1 - shrinkage.intensity, _MIN_EIGENVALUE)
            held_out_variance = np.minimum(held_out_variance / sample_fraction, max_variance / scales.min() ** 2)
    multipliers = np.sqrt(shrunk / values)
    rotated[..., 0] -= np.matvec(rotated[..., 1:], removed * slopes)
    rotated[..., 1:] *= multipliers[..., None, :]
    if coordinates is not None:
        coordinates[..., 1:] = (coordinates[..., 1:] + removed * slopes * coordinates[..., :1]) / multipliers
        average = rotated.sum(axis=-2) / budget.sum(axis=-2)
        rotated += budget * compute_root_update(average, coordinates, held_out_variance)[..., None, :]
    rotated *= scales
    return rotated


def shrink_factor_scatter(loadings: Array, variances: Array, sample_df: float) -> tuple[Array, Array]:
    """Return the loadings and specific variances that predict new rows.

    The factor of the outputs' average is shrunk as in `_shrink_root`. Each other factor keeps the variance that
    lies along its estimated direction in the spiked covariance model. The specific variances gain the difference.
    """
    factor_count, output_count = loadings.shape[1], np.count_nonzero(variances)
    if factor_count == 0 or output_count <= factor_count:
        return loadings, variances
    scales = np.sqrt(np.where(variances > 0, variances, 1.0))
    total_scales = np.sqrt(variances + np.vecdot(loadings, loadings))
    average = (loadings / np.where(total_scales > 0, total_scales, 1.0)[:, None]).sum(axis=0)
    whitened = _rotate_to_first_column(loadings / scales[:, None], average)
    noise = max(sample_df / max(sample_df - factor_count, 1.0), 1.0)

    constant = total_scales / scales
    deviations = whitened[:, 0] - constant * (constant @ whitened[:, 0]) / (constant @ constant)
    square_sum, expected_sum = deviations @ deviations, noise * (output_count - 1) / sample_df
    removed = expected_sum / max(square_sum, expected_sum)

    directions, singular_values, _ = np.linalg.svd(whitened[:, 1:], full_matrices=False)
    totals, ratio = singular_values**2 + 1, output_count / sample_df
    # A spike of size `signal` has the sample eigenvalue (1 + signal) (1 + ratio / signal), in units of the noise.
    half_sum = np.maximum((totals / noise - 1 - ratio) / 2, np.sqrt(ratio))
    signals = half_sum + np.sqrt(np.maximum(half_sum**2 - ratio, 0))
    shrunk = np.minimum(noise * (1 + (signals**2 - ratio) / (signals + ratio)), totals)
    bulk = 1 + ((totals - shrunk).sum() + removed * (2 - removed) * square_sum) / (output_count - factor_count)
    columns = [whitened[:, 0] - removed * deviations, directions * np.sqrt(np.maximum(shrunk - bulk, 0))]
    return np.column_stack(columns) * scales[:, None], variances * bulk


def shrink_cholesky_factors(lower: Array, sample_df: ArrayLike) -> Array:
    """Return the predictive Cholesky factors for a stack of sample scatters. Singular ones are returned unchanged."""
    is_regular = (np.diagonal(lower, axis1=-2, axis2=-1) > 0).all(axis=-1) & np.isfinite(sample_df)
    work, result = 20.0 * len(lower) * lower.shape[-1] ** 3, lower.copy()
    if is_regular.any() and lower.shape[-1] > 1:
        roots, dfs = lower[is_regular], np.broadcast_to(sample_df, len(lower))[is_regular]
        with create_thread_team(1, work):
            result[is_regular] = run_interruptible_call(
                lambda: compute_triangular_root(_shrink_root(_decompose_root(roots), dfs)), work
            )
    return result


def _shrink_short_histories(lower: Array, output_dfs: Array, sample_df: float) -> Array:
    """Return a root in which no output's regression on the earlier ones is overfitted more than at `sample_df`.

    `lower` is the Cholesky factor in descending order of `output_dfs`. Variance moves from an output's slopes, except
    that on the average of the earlier outputs, to its residual. Linear dependencies are preserved.
    """
    regressor_counts, diagonal = np.arange(len(lower)), np.diagonal(lower)
    complete_fraction, own_fraction = (
        np.maximum(1 - regressor_counts / df, _MIN_RESIDUAL_FRACTION) for df in (sample_df, output_dfs)
    )
    # The residual variance is too small by this fraction, and the slopes' error adds the same factor again.
    deficits = (np.maximum(complete_fraction / own_fraction, 1) ** 2 - 1) * diagonal**2
    standardized = _normalize_rows(lower)
    averages = _normalize_rows(np.tril(np.cumsum(standardized, axis=0) - standardized, -1))
    slopes = np.tril(lower, -1) - averages * np.vecdot(averages, lower)[:, None]
    squares = np.vecdot(slopes, slopes)
    moved = np.minimum(deficits, squares)
    removed = 1 - np.sqrt(1 - moved / np.where(squares > 0, squares, 1.0))
    divisors = np.where(diagonal > 0, diagonal, 1.0)
    transform = np.eye(len(lower)) + slopes * (removed / divisors)[:, None]
    return np.linalg.solve(transform.T, lower.T).T * np.sqrt(1 + moved / divisors**2)


def _normalize_rows(matrix: Array) -> Array:
    norms = np.hypot.reduce(matrix, axis=1, keepdims=True)
    return matrix / np.where(norms > 0, norms, 1.0)


def _is_ill_conditioned(scatter: FullScatter) -> bool:
    standardized = scatter.cholesky / np.sqrt(scatter.diagonal())[:, None]
    return not lapack.dtrcon(standardized.T)[0] > _MIN_RECIPROCAL_CONDITION


def shrink_scatter(
    scatter: Scatter,
    sample_df: float,
    inflation: Array | None = None,
    shrinkage: LinearShrinkage | None = None,
    output_dfs: Array | None = None,
) -> Scatter:
    """Return the scatter, in the same structure, that is calibrated for fixed and for optimized combinations.

    `inflation` multiplies the variance that is specific to each output. Scaling whole outputs would break the
    dependencies among them. `output_dfs`, in descending order, are the degrees of freedom of the outputs' own rows.
    """
    specific_factors = 1.0 if inflation is None else inflation
    if isinstance(scatter, DiagonalScatter):
        return DiagonalScatter(scatter.variances * specific_factors)
    if isinstance(scatter, FactorScatter):
        with create_thread_team(1, 20.0 * scatter.size * scatter.n_factors**2):
            loadings, variances = shrink_factor_scatter(scatter.loadings, scatter.variances, sample_df)
        return FactorScatter(loadings, variances * specific_factors)
    assert isinstance(scatter, FullScatter)
    work = 20.0 * scatter.size**3
    with create_thread_team(None, work) as thread_team:
        return run_interruptible_call(
            lambda: _shrink_full_scatter(thread_team, scatter, sample_df, inflation, shrinkage, output_dfs),
            work,
            thread_team,
        )


def _shrink_full_scatter(
    thread_team: ThreadTeam,
    scatter: FullScatter,
    sample_df: float,
    inflation: Array | None,
    shrinkage: LinearShrinkage | None,
    output_dfs: Array | None,
) -> FullScatter:
    may_be_regular = inflation is None and scatter.size > 1 and (shrinkage is not None or scatter.size <= sample_df)
    if may_be_regular and (decomposition := _decompose_matrix(thread_team, scatter.matrix, shrinkage)):
        return FullScatter(compute_gram(thread_team, _shrink_root(decomposition, sample_df, shrinkage).T))
    rank = scatter.size - len(scatter.dependent)
    if shrinkage is None and scatter.size > rank > sample_df - 1:
        # The rows are too few to tell a dependency among the outputs from a lack of data.
        return scatter
    order = None if inflation is None else np.argsort(inflation, kind="stable")
    ordered = scatter if order is None else scatter.marginal(order)
    root = ordered.cholesky if inflation is None else ordered.cholesky * np.sqrt(inflation[order])
    if output_dfs is not None and shrinkage is None:
        root = _shrink_short_histories(root, output_dfs, sample_df)
    if len(ordered.dependent):
        root = np.delete(root, ordered.dependent, axis=1)
    if order is not None:
        root = root[np.argsort(order)]
    if root.shape[1] > 1:
        root = _shrink_root(_decompose_root(root, shrinkage), sample_df, shrinkage)
    needs_qr = not len(ordered.dependent) and _is_ill_conditioned(ordered)
    return FullScatter(root @ root.T, compute_triangular_root(root) if needs_qr else None)


def correct_minimum_variance(scatter: Scatter, held_out_variance: float) -> Scatter:
    """Return the scatter, in the same structure, whose minimum-variance portfolio has about `held_out_variance`."""
    if isinstance(scatter, DiagonalScatter) or len(scatter.dependent):
        return scatter
    if isinstance(scatter, FactorScatter):
        with create_thread_team(1, 20.0 * scatter.size * scatter.n_factors**2):
            loadings = correct_factor_loadings(scatter.loadings, scatter.variances, held_out_variance)
        return FactorScatter(loadings, scatter.variances)
    assert isinstance(scatter, FullScatter)
    lower, weights = scatter.cholesky, 1 / np.sqrt(scatter.diagonal())
    with create_thread_team(1, 2.0 * scatter.size**2):
        average, coordinates = weights @ lower / weights.sum(), solve_lower(lower, np.ones((scatter.size, 1)))[:, 0]
        update = compute_root_update(average, coordinates, np.asarray(held_out_variance))
        if not update.any():
            return scatter
        shift = lower @ update + update @ update / 2
    return FullScatter(scatter.matrix + np.add.outer(shift, shift))
