"""Sums over the observed rows or outputs of a panel with interior missing values. Array shapes are not checked."""

from libc.string cimport memchr, memcpy, memset

import numpy as np

from probreg._core.runtime.reduction cimport Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    BLOCK_ROWS = 32
    SUMS_PER_TASK = 8


cdef struct MaskContext:
    const unsigned char* mask
    Py_ssize_t sum_stride, row_stride  # of the mask
    Py_ssize_t row_count, width
    const double* values
    double* prefixes  # each row plus the earlier ones of its block
    double* suffixes  # each row plus the later ones of its block
    double* sums


cdef struct ProductContext:
    const double* regressors
    const double* weights
    const double* sample_weights
    const double* covariances
    Py_ssize_t order, factor_count
    double* products


cdef inline void _add_vector(Py_ssize_t width, const double* vector, double* total) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(width):
        total[j] += vector[j]


cdef int _accumulate_block(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums,
                           void* scratch) noexcept nogil:
    cdef const MaskContext* context = <MaskContext*>argument
    cdef Py_ssize_t width = context.width, i
    cdef double* prefixes = context.prefixes + first * width
    cdef double* suffixes = context.suffixes + first * width
    memcpy(prefixes, context.values + first * width, count * width * sizeof(double))
    memcpy(suffixes, prefixes, count * width * sizeof(double))
    for i in range(1, count):
        _add_vector(width, prefixes + (i - 1) * width, prefixes + i * width)
        _add_vector(width, suffixes + (count - i) * width, suffixes + (count - i - 1) * width)
    return STATUS_OK


cdef void _add_selected_rows(const MaskContext* context, Py_ssize_t first, Py_ssize_t count, const unsigned char* mask,
                             double* total) noexcept nogil:
    """Add a block's rows. Subtracting the few other rows from its sum instead could cancel."""
    cdef const unsigned char* first_zero = <const unsigned char*>memchr(mask, 0, count)
    cdef Py_ssize_t start = count if first_zero == NULL else first_zero - mask, end = count, width = context.width, i, j
    cdef const double* terms[BLOCK_ROWS + 1]
    while end > start and mask[end - 1]:
        end -= 1
    terms[0] = context.prefixes + (first + max(start - 1, 0)) * width
    cdef Py_ssize_t term_count = start > 0
    for i in range(start, end):
        terms[term_count] = context.values + (first + i) * width
        term_count += mask[i] != 0
    terms[term_count] = context.suffixes + (first + end) * width
    term_count += end < count
    for i in range(0, term_count - 3, 4):
        for j in range(width):
            total[j] += (terms[i][j] + terms[i + 1][j]) + (terms[i + 2][j] + terms[i + 3][j])
    for i in range(term_count // 4 * 4, term_count):
        _add_vector(width, terms[i], total)


cdef int _compute_sums(void* argument, Py_ssize_t first_sum, Py_ssize_t sum_count, double* sums,
                       void* scratch) noexcept nogil:
    cdef const MaskContext* context = <MaskContext*>argument
    cdef Py_ssize_t first = 0, count, index, i
    cdef unsigned char mask[BLOCK_ROWS]
    cdef const unsigned char* source
    memset(context.sums + first_sum * context.width, 0, sum_count * context.width * sizeof(double))
    while first < context.row_count:
        count = min(<Py_ssize_t>BLOCK_ROWS, context.row_count - first)
        for index in range(first_sum, first_sum + sum_count):
            source = context.mask + index * context.sum_stride + first * context.row_stride
            if context.row_stride != 1:
                for i in range(count):
                    mask[i] = source[i * context.row_stride]
                source = mask
            _add_selected_rows(context, first, count, source, context.sums + index * context.width)
        first += count
    return STATUS_OK


def sum_selected_rows(ThreadTeam thread_team not None, const unsigned char[:, :] mask not None,
                      const double[:, ::1] values not None):
    """Return mask @ values. The work grows with the zeros of the mask, if they are few or come in runs."""
    cdef Py_ssize_t row_count = values.shape[0], width = values.shape[1]
    sums = np.empty((mask.shape[0], width))
    cdef double[:, ::1] view = sums
    cdef double[:, :, ::1] partial_sums = np.empty((2, row_count, width))
    cdef MaskContext context = MaskContext(
        mask=&mask[0, 0], sum_stride=mask.strides[0], row_stride=mask.strides[1], row_count=row_count, width=width,
        values=&values[0, 0], prefixes=&partial_sums[0, 0, 0], suffixes=&partial_sums[1, 0, 0], sums=&view[0, 0],
    )
    cdef Reduction reduction = Reduction(_accumulate_block, &context, row_count, BLOCK_ROWS, 0, 0)
    reduce_or_raise(thread_team, &reduction, NULL)
    reduction = Reduction(_compute_sums, &context, mask.shape[0], SUMS_PER_TASK, 0, 0)
    reduce_or_raise(thread_team, &reduction, NULL)
    return sums


cdef int _pack_block(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums, void* scratch) noexcept nogil:
    cdef const ProductContext* context = <ProductContext*>argument
    cdef Py_ssize_t order = context.order, factor_count = context.factor_count, coef_count = order - factor_count
    cdef Py_ssize_t row, i, j
    cdef double* products = context.products + first * (order * (order + 1) // 2)
    cdef const double* regressors
    cdef const double* covariances
    cdef double weighted
    for row in range(first, first + count):
        regressors = context.regressors + row * order
        for i in range(order):
            weighted = context.weights[row] * regressors[i]
            for j in range(i + 1):
                products[j] = weighted * regressors[j]
            if i >= coef_count:
                covariances = context.covariances + (row * factor_count + i - coef_count) * factor_count
                for j in range(i - coef_count + 1):
                    products[coef_count + j] += context.sample_weights[row] * covariances[j]
            products += i + 1
    return STATUS_OK


def pack_row_products(ThreadTeam thread_team not None, const double[:, ::1] regressors not None,
                      const double[::1] weights not None, const double[::1] sample_weights not None,
                      const double[:, :, ::1] covariances):
    """Return the lower triangle of each row's expected outer product, row by row.

    `covariances`, unless it is None, holds those of each row's last regressors.
    """
    cdef Py_ssize_t order = regressors.shape[1]
    products = np.empty((regressors.shape[0], order * (order + 1) // 2))
    cdef double[:, ::1] view = products
    cdef ProductContext context = ProductContext(
        regressors=&regressors[0, 0], weights=&weights[0], sample_weights=&sample_weights[0],
        covariances=NULL, order=order, factor_count=0, products=&view[0, 0],
    )
    if covariances is not None:
        context.covariances, context.factor_count = &covariances[0, 0, 0], covariances.shape[1]
    cdef Reduction reduction = Reduction(_pack_block, &context, regressors.shape[0], BLOCK_ROWS, 0, 0)
    reduce_or_raise(thread_team, &reduction, NULL)
    return products


def count_trailing_missing(const unsigned char[:, ::1] observed not None, const Py_ssize_t[::1] order not None):
    """Return the number of missing values at the end of each row, with the columns in `order`."""
    counts = np.zeros(observed.shape[0], np.intp)
    cdef Py_ssize_t[::1] view = counts
    cdef Py_ssize_t size = order.shape[0], row
    for row in range(observed.shape[0]):
        while view[row] < size and not observed[row, order[size - 1 - view[row]]]:
            view[row] += 1
    return counts
