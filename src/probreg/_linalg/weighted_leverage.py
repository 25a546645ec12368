"""The effect of relative weights on a least-squares fit, from their histogram.

A row with the weight w has about the leverage t w / (1 + t w), where t makes the leverages sum to the rank.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probreg._core.runtime.weight_histogram import build_histogram, solve_leverages
from probreg._typing import FloatArray

type Values = float | NDArray[Any]


def merge_histograms(histograms: Iterable[FloatArray]) -> FloatArray:
    """Return the histogram of the weights of all the rows."""
    return build_histogram(*np.ascontiguousarray(np.hstack(list(histograms))))


def compute_weighted_fit_effects(
    coef_count: Values, row_count: Values, histogram: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the fraction of the error variance that stays in the residuals, and a new row's mean leverage.

    `histogram` has the shape (..., 2, nodes), and its counts are scaled to sum to `row_count`.
    """
    fit_shape = histogram.shape[:-2]
    fit_count = math.prod(fit_shape)
    indices, fractions = np.broadcast_arrays(np.arange(fit_count).reshape(fit_shape), np.divide(coef_count, row_count))
    effects = solve_leverages(histogram.reshape(fit_count, *histogram.shape[-2:]), indices.ravel(), fractions.ravel())
    residual, mean_leverage = effects.reshape(2, *indices.shape)
    return residual, mean_leverage


def compute_mixture_factor(
    coef_fraction: Values, residual_fraction: Values, histogram: FloatArray, saturation: Values
) -> FloatArray:
    """Return the factor by which a t's squared scale is too small because the residuals have unequal variances.

    A residual's variance is proportional to (1 - leverage) ** 2, so the rows of low weight resemble outliers. At x
    times the squared scale, a row adds about x / (1 + saturation * (x - 1)) to its estimate. That has the form of a
    leverage, so the same solver applies.
    """
    weights, counts = histogram[..., 0, :], histogram[..., 1, :]
    factor = np.divide(coef_fraction, residual_fraction) * counts.sum(axis=-1) / np.vecdot(weights, counts)
    variances = (1 + factor[..., None] * weights) ** -2.0
    mixture = np.stack(np.broadcast_arrays(variances, weights * counts), axis=-2)
    return np.subtract(1, saturation) / compute_weighted_fit_effects(saturation, 1.0, mixture)[0]
