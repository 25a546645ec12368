"""The eigendecomposition of a symmetric matrix, in which each task computes a strip of eigenvectors.

Bisection finds the eigenvalues of the tridiagonal form. A twisted factorization then gives each eigenvector in linear
time: Parlett and Dhillon (1997), Linear Algebra and its Applications 267.
"""

from libc.math cimport fabs, sqrt
from libc.string cimport memset

import numpy as np

from probreg._core.linalg.blas cimport raise_on_failure, stedc, syrk, trsm
from probreg._core.linalg.sweeps cimport get_sweep_kernels
from probreg._core.linalg.tridiagonal cimport TridiagonalForm, get_tridiagonal_kernels, reduce_to_tridiagonal
from probreg._core.runtime.blocks cimport free_aligned
from probreg._core.runtime.reduction cimport Reduction, allocate_large, reduce_rows
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport Team, ThreadTeam


cdef enum:
    STRIP_WIDTH = 24
    BLOCK_REFLECTIONS = 24

# Relative to a bound on the eigenvalues. Two vectors from twisted factorizations are orthogonal to about the
# machine precision over their separation, so closer eigenvalues take LAPACK's divide and conquer.
cdef double MIN_SEPARATION = 1e-7
cdef double MIN_PIVOT = 1e-30, MIN_SQUARED_COUPLING = 1e-34


cdef struct EigenContext:
    TridiagonalForm form
    double* updates  # size x BLOCK_REFLECTIONS for each block of reflections
    double* squared_couplings
    double* values  # of the tridiagonal matrix
    double* vectors  # one in each row
    bint is_separated  # if False, `vectors` holds those of the tridiagonal matrix


cdef int _prepare_reflections(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums,
                              void* scratch) noexcept nogil:
    """Complete a block's vectors V, and write the U for which the product of its reflections is I + U V."""
    cdef const EigenContext* context = <EigenContext*>argument
    cdef Py_ssize_t size = context.form.size, stride = context.form.stride, length = first + count, i, j
    cdef double* block = context.form.reflections + (first + 1) * stride
    cdef double* update = context.updates + first * size
    cdef double* triangle = <double*>scratch
    for i in range(count):
        memset(block + i * stride + first + i, 0, (count - i) * sizeof(double))
        block[i * stride + first + i] = context.form.factors[first + i] != 0
        for j in range(length):
            update[j * count + i] = block[i * stride + j]
    syrk(False, count, length, 1.0, <const double*>block, stride, 0.0, triangle, count)
    for i in range(count):
        triangle[i * (count + 1)] = 1 / context.form.factors[first + i] if context.form.factors[first + i] else 1
    trsm(True, False, length, count, -1.0, <const double*>triangle, count, update, count)
    return STATUS_OK


cdef inline double _bound_pivot(double pivot) noexcept nogil:
    return MIN_PIVOT if fabs(pivot) < MIN_PIVOT else pivot


cdef void _solve_twisted(const EigenContext* context, Py_ssize_t first, Py_ssize_t count, double* strip,
                         double* scratch) noexcept nogil:
    """Write eigenvectors of the tridiagonal matrix to the columns of `strip`."""
    cdef Py_ssize_t size = context.form.size, i, j
    cdef double* forward = scratch
    cdef double* backward = scratch + size * STRIP_WIDTH
    cdef double[STRIP_WIDTH] shifts, terms, residuals, twists, squares
    cdef double diagonal, coupling, residual, index, value
    for j in range(STRIP_WIDTH):
        shifts[j], terms[j] = context.values[first + min(j, count - 1)], 0
    for i in range(size):
        diagonal, coupling = context.form.diagonal[i], context.form.off_diagonal[i]
        for j in range(STRIP_WIDTH):
            strip[i * STRIP_WIDTH + j] = value = diagonal - shifts[j] + terms[j]
            forward[i * STRIP_WIDTH + j] = value = -coupling / _bound_pivot(value)
            terms[j] = coupling * value
    for j in range(STRIP_WIDTH):
        terms[j], residuals[j], twists[j], squares[j] = 0, 1e308, 0, 0
    # The two factorizations meet at the index with the smallest residual, where the vector is 1.
    for i in range(size - 1, -1, -1):
        diagonal, coupling, index = context.form.diagonal[i], context.form.off_diagonal[i - 1] if i else 0, i
        for j in range(STRIP_WIDTH):
            residual = fabs(strip[i * STRIP_WIDTH + j] + terms[j])
            twists[j] = index if residual < residuals[j] else twists[j]
            residuals[j] = residual if residual < residuals[j] else residuals[j]
            value = -coupling / _bound_pivot(diagonal - shifts[j] + terms[j])
            backward[i * STRIP_WIDTH + j], terms[j] = value, coupling * value
    for i in range(size - 1, -1, -1):
        index = i
        for j in range(STRIP_WIDTH):
            terms[j] = terms[j] * forward[i * STRIP_WIDTH + j] + (1.0 if index == twists[j] else 0.0)
            strip[i * STRIP_WIDTH + j] = terms[j]
    for i in range(size):
        index = i
        for j in range(STRIP_WIDTH):
            value = terms[j] * backward[i * STRIP_WIDTH + j]
            terms[j] = strip[i * STRIP_WIDTH + j] + (value if index > twists[j] else 0.0)
            strip[i * STRIP_WIDTH + j] = terms[j]
            squares[j] += terms[j] * terms[j]
    for j in range(STRIP_WIDTH):
        squares[j] = 1 / sqrt(squares[j])
    for i in range(size):
        for j in range(STRIP_WIDTH):
            # Products with smaller elements would be subnormal, and slow.
            value = strip[i * STRIP_WIDTH + j] * squares[j]
            strip[i * STRIP_WIDTH + j] = value if fabs(value) > 1e-100 else 0.0


cdef int _compute_strip(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums, void* scratch) noexcept nogil:
    cdef const EigenContext* context = <EigenContext*>argument
    cdef Py_ssize_t size = context.form.size, stride = context.form.stride, start = 0, rank, i, j
    cdef double* strip = <double*>scratch
    cdef double* products = strip + size * STRIP_WIDTH
    if context.is_separated:
        _solve_twisted(context, first, count, strip, products)
    else:
        for j in range(STRIP_WIDTH):
            for i in range(size):
                strip[i * STRIP_WIDTH + j] = context.vectors[(first + j) * size + i] if j < count else 0
    while start < size - 1:
        rank = min(<Py_ssize_t>BLOCK_REFLECTIONS, size - 1 - start)
        memset(products, 0, rank * STRIP_WIDTH * sizeof(double))
        get_sweep_kernels().add_product(rank, start + rank, count, context.form.reflections + (start + 1) * stride,
                                        stride, strip, STRIP_WIDTH, products, STRIP_WIDTH)
        get_sweep_kernels().add_product(start + rank, rank, count, context.updates + start * size, rank, products,
                                        STRIP_WIDTH, strip, STRIP_WIDTH)
        start += rank
    for j in range(count):
        for i in range(size):
            context.vectors[(first + j) * size + i] = strip[i * STRIP_WIDTH + j]
    return STATUS_OK


cdef int _find_eigenvalues(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums,
                           void* scratch) noexcept nogil:
    cdef const EigenContext* context = <EigenContext*>argument
    get_tridiagonal_kernels().bisect_eigenvalues(context.form.size, context.form.diagonal, context.squared_couplings,
                                                 first, count, context.values + first)
    return STATUS_OK


cdef int _decompose_tridiagonal(Team* team, EigenContext* context) noexcept nogil:
    cdef Py_ssize_t size = context.form.size, i
    for i in range(size):
        context.squared_couplings[i] = max(context.form.off_diagonal[i - 1] ** 2 if i else 0, MIN_SQUARED_COUPLING)
    cdef Reduction values = Reduction(_find_eigenvalues, context, size, STRIP_WIDTH, 0, 0)
    cdef int status = reduce_rows(team, &values, NULL)
    if status != STATUS_OK:
        return status
    context.is_separated = True
    for i in range(1, size):
        context.is_separated &= context.values[i] - context.values[i - 1] > MIN_SEPARATION
    if not context.is_separated:
        status = stedc(size, context.form.diagonal, context.form.off_diagonal, context.vectors)
    cdef Reduction blocks = Reduction(_prepare_reflections, context, size - 1, BLOCK_REFLECTIONS, 0,
                                      BLOCK_REFLECTIONS * BLOCK_REFLECTIONS * sizeof(double))
    cdef Reduction strips = Reduction(_compute_strip, context, size, STRIP_WIDTH, 0,
                                      3 * size * STRIP_WIDTH * sizeof(double))
    return status or reduce_rows(team, &blocks, NULL) or reduce_rows(team, &strips, NULL)


def decompose_symmetric(ThreadTeam thread_team not None, matrix):
    """Return the ascending eigenvalues, and the eigenvectors in columns. Only the lower triangle is read.

    The vectors are orthogonal to about 1e-12, or to 1e-9 if two eigenvalues are close.
    """
    cdef const double[:, ::1] elements = np.require(matrix, float, ("C", "A"))
    # Rows that are an odd number of cache lines apart do not compete for the same cache sets.
    cdef Py_ssize_t size = elements.shape[0], stride = (size + 7) // 8 * 8 | 8
    if not 0 < size == elements.shape[1]:
        raise ValueError(f"matrix has shape {np.shape(matrix)}, expected a non-empty square matrix.")
    values, vectors = np.empty(size), np.empty((size, size))
    cdef double[::1] values_view = values
    cdef double[:, ::1] vectors_view = vectors, work = np.empty((4 + size, size))
    cdef TridiagonalForm form = TridiagonalForm(
        size=size, stride=stride, reflections=<double*>allocate_large(size * stride * sizeof(double)),
        factors=&work[0, 0], diagonal=&work[1, 0], off_diagonal=&work[2, 0], unit=0,
    )
    cdef EigenContext context = EigenContext(form=form, updates=&work[4, 0], squared_couplings=&work[3, 0],
                                             values=&values_view[0], vectors=&vectors_view[0, 0], is_separated=False)
    cdef int status = STATUS_NO_MEMORY
    if form.reflections != NULL:
        with nogil:
            status = (reduce_to_tridiagonal(&thread_team.team, &elements[0, 0], &context.form)
                      or _decompose_tridiagonal(&thread_team.team, &context))
    free_aligned(form.reflections)
    thread_team.raise_if_stopped()
    raise_on_failure(status)
    return values * context.form.unit, vectors.T
