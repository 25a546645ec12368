"""The product of a lower triangular matrix with another matrix, in which each task computes a strip of columns."""

from libc.string cimport memset

import numpy as np

from probreg._core.linalg.sweeps cimport get_sweep_kernels
from probreg._core.runtime.reduction cimport Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    STRIP_WIDTH = 24
    TILE_ROWS = 24


cdef struct ProductContext:
    Py_ssize_t size
    const double* lower
    const double* vectors
    double* products


cdef int _multiply_strip(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums,
                         void* scratch) noexcept nogil:
    cdef const ProductContext* context = <ProductContext*>argument
    cdef Py_ssize_t size = context.size, start = 0, rows, i, j
    cdef double* strip = <double*>scratch
    cdef double* tile = strip + size * STRIP_WIDTH
    for i in range(size):
        for j in range(STRIP_WIDTH):
            strip[i * STRIP_WIDTH + j] = context.vectors[(first + j) * size + i] if j < count else 0
    while start < size:
        rows = min(<Py_ssize_t>TILE_ROWS, size - start)
        memset(tile, 0, rows * STRIP_WIDTH * sizeof(double))
        get_sweep_kernels().add_product(rows, start + rows, count, context.lower + start * size, size, strip,
                                        STRIP_WIDTH, tile, STRIP_WIDTH)
        for i in range(rows):
            for j in range(count):
                context.products[(start + i) * size + first + j] = tile[i * STRIP_WIDTH + j]
        start += rows
    return STATUS_OK


def multiply_lower(ThreadTeam team not None, const double[:, ::1] lower not None,
                   const double[:, ::1] vectors not None):
    """Return lower @ vectors.T for square matrices. `lower` has zeros above its diagonal."""
    cdef Py_ssize_t size = lower.shape[0]
    if not 0 < size == lower.shape[1] == vectors.shape[0] == vectors.shape[1]:
        raise ValueError(f"lower has shape {np.shape(lower)} and vectors {np.shape(vectors)}, expected (n, n).")
    result = np.empty((size, size))
    cdef double[:, ::1] products = result
    cdef ProductContext context = ProductContext(size, &lower[0, 0], &vectors[0, 0], &products[0, 0])
    cdef Reduction strips = Reduction(_multiply_strip, &context, size, STRIP_WIDTH, 0,
                                      (size + TILE_ROWS) * STRIP_WIDTH * sizeof(double))
    reduce_or_raise(team, &strips, NULL)
    return result
