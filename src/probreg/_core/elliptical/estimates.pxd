from probreg._core.elliptical.least_squares cimport EllipticalEstimate, Workspace


# The first makes the rank final. The second overwrites the solution, and sets the normal log-likelihood.
cdef void write_information(Workspace* work, EllipticalEstimate* estimate) noexcept nogil
cdef void write_solution(Workspace* work, EllipticalEstimate* estimate) noexcept nogil

# The complete normal fit in an open workspace. STATUS_SINGULAR still leaves a full estimate.
cdef int solve_normal(Workspace* work, EllipticalEstimate* estimate) noexcept nogil
