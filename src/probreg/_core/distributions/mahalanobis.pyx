"""Squared Mahalanobis distances of rows, and the inverse map from standard normal noise to draws."""

from libc.math cimport INFINITY
from libc.string cimport memset

import numpy as np

from probreg._core.linalg.blas cimport gemm, trmm
from probreg._core.runtime.blocks cimport (
    PRODUCT_ADD, PRODUCT_LOWER, Matrix, compute_block_stride, multiply_block, pack_rows, pad_row_count, view_matrix,
)
from probreg._core.runtime.dispatch cimport get_elementary_kernels
from probreg._core.runtime.reduction cimport Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    BLOCK_ELEMENT_COUNT = 32768
    LOG_BLOCK_SIZE = 512


cdef struct DistanceContext:
    Matrix y, loc
    const double* shift
    const double* scale
    const double* whitener
    const double* posterior_mean_map
    const double* negative_loadings
    double* out
    Py_ssize_t factor_count, stride


cdef struct ScatterRootContext:
    double* draws
    const double* lower
    const double* scales
    const double* factor_draws
    const double* loadings
    const double* radius
    const double* loc
    Py_ssize_t order, factor_count, loc_row_count


cdef inline const double* _get_matrix_data(const double[:, ::1] matrix) noexcept:
    return NULL if matrix is None else &matrix[0, 0]


cdef inline const double* _get_vector_data(const double[::1] vector) noexcept:
    return NULL if vector is None else &vector[0]


cdef void _subtract_loc(const DistanceContext* context, Py_ssize_t first, Py_ssize_t rows, double* block,
                        double* loc_block) noexcept nogil:
    cdef Py_ssize_t i, j, stride = context.stride
    cdef double scale
    pack_rows(&context.y, first, rows, NULL, NULL, block, stride)
    pack_rows(&context.loc, first, rows, NULL, NULL, loc_block, stride)
    for j in range(context.y.columns):
        scale = context.scale[j] if context.scale else 1.0
        for i in range(j * stride, j * stride + pad_row_count(rows)):
            block[i] = (block[i] - loc_block[i]) * scale


cdef int _whiten_block(void* data, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const DistanceContext* context = <DistanceContext*>data
    cdef Py_ssize_t order = context.y.columns, factor_count = context.factor_count, stride = context.stride, i, j
    cdef double* block = <double*>scratch
    cdef double* extra_block = block + order * stride
    cdef double* out = context.out + first
    if context.loc.columns:
        _subtract_loc(context, first, rows, block, extra_block)
    else:
        pack_rows(&context.y, first, rows, context.shift, context.scale, block, stride)
    if context.whitener:
        multiply_block(rows, stride, <const double*>block, order, context.whitener, order, block, order, PRODUCT_LOWER)
    if factor_count:
        # Sum the squares of the factors and of the residuals. Woodbury's difference of squares would cancel.
        multiply_block(rows, stride, <const double*>block, order, context.posterior_mean_map, order,
                       extra_block, factor_count, 0)
        multiply_block(rows, stride, <const double*>extra_block, factor_count, context.negative_loadings,
                       factor_count, block, order, PRODUCT_ADD)
    memset(out, 0, rows * sizeof(double))
    for j in range(order + factor_count):
        for i in range(rows):
            out[i] += block[j * stride + i] * block[j * stride + i]
    return STATUS_OK


def compute_squared_distances(
    ThreadTeam team not None, y, loc=None, const double[:, ::1] whitener=None, const double[::1] scale=None,
    const double[:, ::1] posterior_mean_map=None, const double[:, ::1] negative_loadings=None,
):
    """Return |z + negative_loadings f|^2 + |f|^2 for each row.

    Here z = whitener (scale (y - loc)) and f = posterior_mean_map z, and `whitener` is lower triangular.
    `loc` is a contiguous float64 vector, or is shaped like y.
    """
    cdef DistanceContext context
    cdef bint has_row_loc = loc is not None and loc.ndim == 2
    context.y, context.loc = view_matrix(y), view_matrix(loc if has_row_loc else None)
    cdef Py_ssize_t order = context.y.columns, rows = context.y.rows
    context.factor_count = 0 if posterior_mean_map is None else posterior_mean_map.shape[0]
    if (
        (loc is not None and loc.shape != y.shape[not has_row_loc:])
        or (whitener is not None and (whitener.shape[0] != order or whitener.shape[1] != order))
        or (scale is not None and scale.shape[0] != order)
        or (context.factor_count and (negative_loadings is None or posterior_mean_map.shape[1] != order))
        or (context.factor_count and negative_loadings.shape[0] != order)
        or (context.factor_count and negative_loadings.shape[1] != context.factor_count)
    ):
        raise ValueError(f"The shapes of loc and the scatter do not match y, of the shape {y.shape}.")
    context.shift = NULL if has_row_loc else _get_vector_data(loc)
    context.scale, context.whitener = _get_vector_data(scale), _get_matrix_data(whitener)
    context.posterior_mean_map = _get_matrix_data(posterior_mean_map)
    context.negative_loadings = _get_matrix_data(negative_loadings)
    result = np.empty(rows)
    context.out = <double*>_get_vector_data(result)
    cdef Py_ssize_t block_rows = min(max(BLOCK_ELEMENT_COUNT // (order + 1) // 32 * 32, 32), 512, max(rows, 1))
    cdef Py_ssize_t columns = order + max(context.factor_count, context.loc.columns)
    context.stride = compute_block_stride(block_rows)
    cdef Reduction reduction = Reduction(_whiten_block, &context, rows, block_rows, 0,
                                         columns * context.stride * sizeof(double))
    reduce_or_raise(team, &reduction, NULL)
    return result


def convert_to_log_densities(double[::1] squared not None, const double[:] scale not None, double df,
                             double output_count, double constant):
    """Overwrite squared distances with the log-densities of a t, or a normal if `df` is infinite.

    `scale` has one element, or one for each distance. `constant` is the log-density at the center for the scale 1.
    Return True if every result is finite.
    """
    cdef Py_ssize_t row_count = squared.shape[0], first = 0, count, i
    cdef Py_ssize_t scale_stride = scale.shape[0] != 1
    cdef double[LOG_BLOCK_SIZE] log_scales
    cdef double divisor = 1 if df == INFINITY else df, factor = 0.5 if df == INFINITY else (df + output_count) / 2
    cdef double* values
    cdef bint is_finite = True
    if scale.shape[0] != 1 and scale.shape[0] != row_count:
        raise ValueError(f"scale has {scale.shape[0]} elements, expected 1 or {row_count}.")
    with nogil:
        while first < row_count:
            values, count = &squared[first], min(LOG_BLOCK_SIZE, row_count - first)
            for i in range(count):
                log_scales[i] = scale[(first + i) * scale_stride]
                values[i] = values[i] / (log_scales[i] * log_scales[i]) / divisor
            get_elementary_kernels().log(count if scale_stride else 1, log_scales, log_scales)
            if df < INFINITY:
                get_elementary_kernels().log1p(count, values, values)
            for i in range(count):
                values[i] = constant - output_count * log_scales[i * scale_stride] - factor * values[i]
                is_finite &= -INFINITY < values[i] < INFINITY
            first += count
    return is_finite


cdef int _transform_block(void* data, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const ScatterRootContext* context = <ScatterRootContext*>data
    cdef Py_ssize_t order = context.order, factor_count = context.factor_count, i, j
    cdef Py_ssize_t loc_row = first % context.loc_row_count
    cdef double* draws = context.draws + first * order
    cdef double radius
    if context.lower:
        trmm(True, True, rows, order, 1, context.lower, order, draws, order)
    if context.scales:
        for i in range(rows):
            for j in range(order):
                draws[i * order + j] *= context.scales[j]
    if factor_count:
        gemm(False, True, rows, order, factor_count, 1, context.factor_draws + first * factor_count, factor_count,
             context.loadings, factor_count, 1, draws, order)
    for i in range(rows):
        radius = context.radius[first + i] if context.radius else 1.0
        for j in range(order):
            draws[i * order + j] = context.loc[loc_row * order + j] + radius * draws[i * order + j]
        loc_row = loc_row + 1 if loc_row + 1 < context.loc_row_count else 0
    return STATUS_OK


def apply_scatter_root(
    ThreadTeam team not None, double[:, ::1] noise not None, const double[:, ::1] loc not None,
    const double[::1] radius=None, const double[:, ::1] lower=None, const double[::1] scales=None,
    const double[:, ::1] factor_draws=None, const double[:, ::1] loadings=None,
):
    """Overwrite each row z of noise with loc + radius (scales (lower z) + loadings factor_draws).

    The rows of `loc` repeat cyclically.
    """
    cdef Py_ssize_t rows = noise.shape[0], order = noise.shape[1]
    cdef Py_ssize_t factor_count = 0 if factor_draws is None else factor_draws.shape[1]
    if rows == 0:
        return
    if (
        loc.shape[0] == 0 or loc.shape[1] != order
        or (radius is not None and radius.shape[0] != rows)
        or (lower is not None and (lower.shape[0] != order or lower.shape[1] != order))
        or (scales is not None and scales.shape[0] != order)
        or (factor_count and (loadings is None or factor_draws.shape[0] != rows))
        or (factor_count and (loadings.shape[0] != order or loadings.shape[1] != factor_count))
    ):
        raise ValueError(f"loc, radius or the scatter does not match noise, of the shape ({rows}, {order}).")
    cdef ScatterRootContext context = ScatterRootContext(
        draws=&noise[0, 0], lower=_get_matrix_data(lower), scales=_get_vector_data(scales),
        factor_draws=_get_matrix_data(factor_draws), loadings=_get_matrix_data(loadings),
        radius=_get_vector_data(radius), loc=_get_matrix_data(loc),
        order=order, factor_count=factor_count, loc_row_count=loc.shape[0],
    )
    cdef Py_ssize_t block_rows = max(BLOCK_ELEMENT_COUNT // (order + 1), 256 if context.lower else 16)
    cdef Reduction reduction = Reduction(_transform_block, &context, rows, block_rows, 0, 0)
    reduce_or_raise(team, &reduction, NULL)
