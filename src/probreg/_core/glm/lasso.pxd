from probreg._core.glm.newton_state cimport Newton


# Whether the Hessian is so inexpensive that the working set always holds every parameter.
cdef bint uses_full_working_set(const Newton* solver) noexcept nogil

# Sets the step to the minimum of the quadratic model plus the lasso. It recomputes the model if there is none, or if
# a parameter outside the working set violates the KKT conditions.
cdef int compute_lasso_step(Newton* solver) noexcept nogil

# The trace of the hat matrix of the non-zero parameters, from the last model. It is NaN where that takes too long.
cdef double count_effective_parameters(Newton* solver) noexcept nogil
