"""The minimum-variance portfolio of a panel fit, and its leave-one-out returns. Array shapes are not checked."""

import numpy as np

from probreg._core.linalg.blas cimport compute_dot_product, gemm, raise_on_failure
from probreg._core.linalg.factorization cimport TriangularFactor, factor_gram, solve_factored

cdef double MIN_RESIDUAL_FRACTION = 0.02
cdef double MAX_FACTOR_LEVERAGE = 0.5


def compute_portfolio_weights(const double[:, ::1] solved not None, const double[:, ::1] vectors not None):
    """Return two columns: the portfolio's weights, and the part of them that the factors explain.

    `vectors` is the budget constraint and then the loadings. `solved` is the scatter's inverse times `vectors`.
    """
    cdef Py_ssize_t size = solved.shape[0], width = solved.shape[1], rank = width - 1, i, j
    weights = np.empty((size, 2))
    cdef double[:, ::1] view = weights, work = np.zeros((2 * width + 2, width))
    cdef double* products = &work[0, 0]
    cdef double* exposures = products + 1
    cdef TriangularFactor factor = TriangularFactor(rank, &work[width, 0], &work[2 * width, 0],
                                                    <unsigned char*>&work[2 * width + 1, 0])
    gemm(True, False, width, width, size, 1.0, &solved[0, 0], width, &vectors[0, 0], width, 0.0, products, width)
    for i in range(rank):
        for j in range(rank):
            factor.lower[i * rank + j] = work[i + 1, j + 1]
    raise_on_failure(factor_gram(NULL, &factor))
    solve_factored(&factor, exposures, 1)
    for i in range(size):
        view[i, 0] = solved[i, 0] / products[0]
        view[i, 1] = compute_dot_product(rank, &solved[i, 0] + 1, exposures) / products[0]
    return weights


def leave_out_rows(const double[:, ::1] projections not None, const double[::1] row_weights not None,
                   const double[::1] leverages not None, const double[::1] squared_distances not None,
                   const double[:, ::1] weight_ratios, portfolio):
    """Return each row's return on the portfolio that is fitted without it.

    `projections` are the residuals times `portfolio.weights`, and `leverages` are per unit of weight. `weight_ratios`,
    unless it is None, multiplies each row's weight in the regressions and in the shrunk scatter.
    """
    cdef double factor_fraction = portfolio.factor_fraction, scale = portfolio.scale
    cdef double weight, scatter_weight, coef_fraction, distance, value
    cdef Py_ssize_t factor_count = portfolio.factor_count, i
    cdef bint includes_leverage = portfolio.includes_leverage
    returns = np.empty(projections.shape[0])
    cdef double[::1] view = returns
    for i in range(projections.shape[0]):
        weight = scatter_weight = row_weights[i]
        if weight_ratios is not None:
            weight, scatter_weight = weight * weight_ratios[i, 0], weight * weight_ratios[i, 1]
        coef_fraction = max(1 - weight * leverages[i], MIN_RESIDUAL_FRACTION)
        distance = squared_distances[i] / (scale * coef_fraction)
        # A factor model fits the scatter only along its factors, so a row's distance acts only on its factor return.
        value = projections[i, 0] + factor_fraction * weight * distance * projections[i, 1]
        value /= max(1 - (1 - factor_fraction) * scatter_weight * distance, MIN_RESIDUAL_FRACTION * factor_fraction)
        value /= 1 - min(factor_fraction * factor_count * weight, MAX_FACTOR_LEVERAGE)
        view[i] = value / coef_fraction if includes_leverage else value
    return returns
