from probreg._core.runtime.dispatch cimport get_active_variant
from probreg._core.runtime.thread_team cimport Team


cdef extern from "tridiagonal.h" nogil:
    ctypedef struct TridiagonalKernels:
        void add_symmetric_product(Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, const double*,
                                   double*) noexcept nogil
        void bisect_eigenvalues(Py_ssize_t, const double*, const double*, Py_ssize_t, Py_ssize_t,
                                double*) noexcept nogil
    const TridiagonalKernels* tridiagonal_kernels_for(int variant)


cdef inline const TridiagonalKernels* get_tridiagonal_kernels() noexcept nogil:
    return tridiagonal_kernels_for(get_active_variant())


# A symmetric matrix as unit Q T Q', where T is tridiagonal with a norm of at most 1. Q is the product of size - 1
# reflections I - factors[i] v v', with the last on the left. The caller owns the memory.
cdef struct TridiagonalForm:
    Py_ssize_t size, stride  # the stride is a multiple of 8
    double* reflections  # size x stride. Vector i is the first i elements of row i + 1, and then a 1.
    double* factors
    double* diagonal
    double* off_diagonal  # size elements, of which the last is 0
    double unit


# Reads the lower triangle of the contiguous `matrix`. Returns STATUS_BAD_INPUT if it is not finite.
cdef int reduce_to_tridiagonal(Team* team, const double* matrix, TridiagonalForm* form) noexcept nogil
