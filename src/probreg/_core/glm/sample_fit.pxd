from probreg._core.glm.fit_context cimport FitContext


cdef enum:
    # Above this cost of a Hessian, in gradient passes, a fit avoids the one at the intercept-only start.
    MAX_COLD_HESSIAN_COST = 4


cdef int fit_sample_shape(FitContext* fit) noexcept nogil

# Moves the iterate to the fit of the request's subsample, or of a larger one, and resets the request to all rows.
cdef int fit_samples(FitContext* fit) noexcept nogil
