from probreg._core.glm.fit_context cimport FitContext


# Sets `constant` from the mean response.
cdef int initialize_constant(FitContext* fit) noexcept nogil

# Refines `constant`, and sets the null objective and deviance. With a `stride` above 1 it only evaluates a subsample.
cdef int fit_null_model(FitContext* fit, Py_ssize_t stride) noexcept nogil
