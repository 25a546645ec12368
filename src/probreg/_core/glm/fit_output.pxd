from probreg._core.glm.fit_context cimport FitContext


# Takes the pending step, and writes all of the output but its summary and null deviance.
cdef void write_output(FitContext* fit) noexcept nogil
