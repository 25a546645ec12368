from probreg._core.elliptical.least_squares cimport Workspace


# Changes the workspace's float64 sums from `old_weights`, which it overwrites, to `weights`, and solves.
# Returns STATUS_STALE if the error in whitened units could exceed `max_error`. A full pass must then be run.
cdef int update_moments(Workspace* work, const double* weights, double* old_weights, double max_error) noexcept nogil
