from probreg._core.glm.fit_context cimport FitContext


cdef int start_cold(FitContext* fit) noexcept nogil

# Minimizes from the caller's start or a subsample's fit, or from the constant predictors if that fails.
cdef int fit_coefficients(FitContext* fit) noexcept nogil
