from probreg._core.runtime.thread_team cimport ThreadTeam


# The residuals' weighted second moments, for repeated products with `vector_count` vectors. The residuals must not
# change.
cdef class MomentOperator:
    cdef ThreadTeam thread_team
    cdef const double[:, :] residuals
    cdef const double[::1] weights
    cdef readonly const double[:, ::1] matrix  # None unless it is small
    cdef double[:, ::1] padded, scores, sums
    cdef Py_ssize_t vector_count, stride

    # `vectors` and `out` are columns x vector_count, and contiguous. Returns a status.
    cdef int multiply(self, const double* vectors, double* out) noexcept nogil
