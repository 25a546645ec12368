from probreg._core.elliptical.least_squares cimport Workspace
from probreg._core.elliptical.moment_pass cimport Basis
from probreg._core.elliptical.t_iteration cimport IterationState


# Iterates on the rows' weights, which takes far fewer passes when single rows have leverage. For rows in memory.
# Returns STATUS_STALE, with `start` untouched, if some row is too extreme an outlier for it.
cdef int iterate_weights(Workspace* work, Basis* start, bint from_equal_weights, IterationState* state) noexcept nogil
