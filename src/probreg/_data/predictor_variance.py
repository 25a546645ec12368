"""The sampling variance of fitted linear predictors at each row of a design."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from probreg._core.design.columns import Layout
from probreg._core.design.quadratic_forms import compute_bilinear_forms, compute_squared_norms
from probreg._data.column_map import ColumnMap
from probreg._data.design import Design
from probreg._linalg.information import Information
from probreg._linalg.roots import compute_triangular_root
from probreg._runtime.threads import create_thread_team
from probreg._validation import as_contiguous


def compute_predictor_variance(
    information: Information, design: Design, n_threads: int | None = None
) -> NDArray[np.float64]:
    """Return the unscaled variance of a model's single linear predictor, of shape (rows,)."""
    if not design._is_dense:
        covariance = compute_predictor_covariance(
            information.centered_covariance, [design], [information.centre], information.fit_intercept, n_threads
        )
        return covariance.reshape(len(design))
    # The triangular factor takes half the operations of the covariance, and does not square the condition number.
    whitening_matrix, shift = information.whitening_matrix, information.parameter_shift
    with create_thread_team(n_threads, _estimate_work(design)) as team:
        return compute_squared_norms(team, Layout(design, information.fit_intercept), whitening_matrix, shift)


def compute_dense_root_variance(root: NDArray[np.float64], design: Design, has_intercept: bool) -> NDArray[np.float64]:
    """Return the variance of one predictor whose parameters have the covariance `root @ root.T`, for a dense design."""
    with create_thread_team(None, _estimate_work(design)) as team:
        # The kernel takes a lower triangle L for which L.T @ L is the covariance.
        lower = as_contiguous(compute_triangular_root(root[::-1]).T[::-1, ::-1])
        return compute_squared_norms(team, Layout(design, has_intercept), lower, np.zeros(len(root)))


def compute_predictor_covariance(
    covariance: NDArray[np.float64],
    designs: Sequence[Design],
    centers: Sequence[NDArray[np.float64]],
    fit_intercept: bool | Sequence[bool],
    n_threads: int | None = None,
) -> NDArray[np.float64]:
    """Return the covariance of several linear predictors, of shape (rows, predictors, predictors).

    Predictor `i` has the features `designs[i] - centers[i]`. `covariance` is that of all parameters in these centered
    coordinates: predictor by predictor, each as its intercept, if it has one, and then its slopes.
    """
    has_intercepts = np.broadcast_to(fit_intercept, len(designs)).tolist()
    layouts = list(map(Layout, [design.expanded for design in designs], has_intercepts, strict=True))
    shifts = list(map(_build_shift, centers, has_intercepts, strict=True))
    maps = [
        ColumnMap([int(has_intercept), *design.column_map.blocks])
        for design, has_intercept in zip(designs, has_intercepts, strict=True)
    ]
    bounds = [0, *itertools.accumulate(map(len, shifts))]
    spans = list(itertools.starmap(slice, itertools.pairwise(bounds)))
    covariance = as_contiguous(covariance)
    for design, center, span in zip(designs, centers, spans, strict=True):
        covariance = _uncenter_indexed_columns(covariance, design, center, span)
    result = np.empty((len(designs[0]), len(designs), len(designs)))
    with create_thread_team(n_threads, len(designs) * sum(map(_estimate_work, designs))) as team:
        for i, j in itertools.combinations_with_replacement(range(len(designs)), 2):
            block = covariance[spans[i], spans[j]]
            if designs[i].has_terms or designs[j].has_terms:
                block = as_contiguous(maps[i].expand(maps[j].expand(block.T).T))
            left_shift, right_shift = maps[i].expand(shifts[i]), maps[j].expand(shifts[j])
            forms = compute_bilinear_forms(team, layouts[i], layouts[j], block, left_shift, right_shift)
            result[:, i, j] = result[:, j, i] = np.maximum(forms, 0) if i == j else forms
    return result


def _build_shift(center: NDArray[np.float64], has_intercept: bool) -> NDArray[np.float64]:
    return np.concatenate([np.zeros(int(has_intercept)), center])


def _estimate_work(design: Design) -> float:
    return 2 * design.cells * (8 + design.cells / (design.shape[0] or 1))


def _uncenter_indexed_columns(
    covariance: NDArray[np.float64], design: Design, center: NDArray[np.float64], span: slice
) -> NDArray[np.float64]:
    """Move the center of sparse and categorical columns into the intercept, since subtracting it would fill them."""
    is_indexed = [not isinstance(block, np.ndarray) for block in design.blocks]
    offsets = center * np.repeat(is_indexed, [block.shape[1] for block in design.blocks])
    if not offsets.any():
        return covariance
    covariance, slopes = covariance.copy(), slice(span.start + 1, span.stop)
    covariance[span.start] -= offsets @ covariance[slopes]
    covariance[:, span.start] -= covariance[:, slopes] @ offsets
    return covariance
