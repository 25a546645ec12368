from probreg._core.elliptical.least_squares cimport Workspace
from probreg._core.elliptical.t_iteration cimport IterationState


# Keeps nothing for each row, so it serves any source. The start is the workspace's own basis.
cdef int iterate_parameters(Workspace* work, IterationState* state) noexcept nogil
