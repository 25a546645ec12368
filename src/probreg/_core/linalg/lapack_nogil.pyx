"""LAPACK's routines without the GIL. SciPy's wrappers hold it, and then no thread can handle Ctrl-C."""

import numpy as np

from probreg._core.linalg.blas cimport gejsv, geqp3, raise_on_failure, syevd, tpqrt, trsm
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK


def eigh(matrix):
    """As NumPy's, whose checks take several times as long as LAPACK on a matrix of a few rows."""
    vectors, values = np.array(matrix, float, order="C"), np.empty(len(matrix))
    cdef double[:, ::1] vectors_view = vectors
    cdef double[::1] values_view = values
    if vectors_view.shape[0] != vectors_view.shape[1]:
        raise ValueError(f"matrix has shape {vectors.shape}, expected a square matrix.")
    cdef int status
    with nogil:
        status = syevd(values_view.shape[0], &vectors_view[0, 0], &values_view[0])
    raise_on_failure(status)
    return values, vectors.T


def solve_lower(lower, right, bint transpose=False):
    """Return x such that lower @ x, or lower' @ x, is `right`, a vector or a matrix. The diagonal has no zeros."""
    solution = np.array(right, float, order="F")
    cdef const double[:, ::1] triangle = np.require(lower, float, ("C", "A"))
    cdef double[::1] elements = solution.reshape(-1, order="F")
    cdef Py_ssize_t size = len(solution)
    if triangle.shape[0] != size or triangle.shape[1] != size:
        raise ValueError(f"lower has shape {np.shape(lower)}, expected ({size}, {size}).")
    if solution.size:
        with nogil:
            trsm(True, not transpose, elements.shape[0] // size, size, 1.0, &triangle[0, 0], size, &elements[0], size)
    return solution


def update_triangular_root(double[:, ::1] lower not None, double[:, ::1] block not None):
    """Update `lower` in place, so that lower lower' grows by block block'. Destroys `block`."""
    cdef Py_ssize_t size = block.shape[0]
    if lower.shape[0] != size or lower.shape[1] != size:
        raise ValueError(f"lower has shape {np.shape(lower)}, expected ({size}, {size}).")
    cdef int status
    with nogil:
        status = tpqrt(size, &lower[0, 0], size, &block[0, 0], block.shape[1], block.shape[1], False)
    raise_on_failure(status)


def compute_pivoted_qr(matrix):
    """Return (basis, upper, pivots) of a matrix that is not wide, where basis @ upper is matrix[:, pivots]."""
    basis = np.array(matrix, float, order="F")
    cdef Py_ssize_t rows = basis.shape[0], columns = basis.shape[1]
    if not 0 < columns <= rows:
        raise ValueError(f"matrix has shape {basis.shape}, expected 0 < columns <= rows.")
    upper, pivots = np.zeros((columns, columns), order="F"), np.empty(columns, np.intp)
    cdef double[::1, :] basis_view = basis, upper_view = upper
    cdef Py_ssize_t[::1] pivots_view = pivots
    cdef int status
    with nogil:
        status = geqp3(rows, columns, &basis_view[0, 0], &upper_view[0, 0], &pivots_view[0])
    raise_on_failure(status)
    return basis, upper, pivots


def compute_jacobi_svd(matrix):
    """Return (left, values, right) of a square matrix, with vectors in columns, or None if the method fails."""
    cdef double[::1, :] elements = np.array(matrix, float, order="F")
    cdef Py_ssize_t size = elements.shape[0]
    if not 0 < size == elements.shape[1]:
        raise ValueError(f"matrix has shape {np.shape(matrix)}, expected a non-empty square matrix.")
    left, values, right = np.empty((size, size), order="F"), np.empty(size), np.empty((size, size), order="F")
    cdef double[::1, :] left_view = left, right_view = right
    cdef double[::1] values_view = values
    cdef int status
    with nogil:
        status = gejsv(size, &elements[0, 0], &left_view[0, 0], &values_view[0], &right_view[0, 0])
    if status == STATUS_NO_MEMORY:
        raise MemoryError
    return (left, values, right) if status == STATUS_OK else None
