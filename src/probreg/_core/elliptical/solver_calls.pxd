from probreg._core.elliptical.least_squares cimport EllipticalEstimate
from probreg._core.elliptical.solver cimport EllipticalOptions


cdef class Solution:
    cdef readonly object coef, centre, level, scatter, root, information, information_scale, aliased
    cdef readonly int status
    cdef EllipticalEstimate estimate


cdef class SolverOptions:
    cdef EllipticalOptions options
    cdef bint has_relative_weights


cdef EllipticalEstimate view_start(start, Py_ssize_t features, Py_ssize_t outputs, Py_ssize_t count) except *
