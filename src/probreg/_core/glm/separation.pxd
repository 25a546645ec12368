from probreg._core.glm.newton_state cimport Newton


# Whether the Newton step is still long though the objective has almost stopped decreasing. It runs no pass.
cdef bint suspects_separation(const Newton* solver, double previous_norm) noexcept nogil

# If the objective decreases without end along the step, moves to the limit and fixes the diverging parameters.
# In either case the model is then the Hessian at the iterate.
cdef int probe_separation(Newton* solver) noexcept nogil

# Marks as separated the free parameters that the factor has no information about.
cdef void fix_dropped_parameters(Newton* solver) noexcept nogil

# Whether all rows are separated, so that the objective tends to 0.
cdef bint has_vanishing_objective(const Newton* solver) noexcept nogil
