from probreg._core.glm.newton_state cimport Newton


# Whether the point after the pending step is on the boundary of the valid means. `null_predictor` sets the scale.
cdef bint is_on_boundary(Newton* solver, double null_predictor) noexcept nogil

# Sets `flag` for each parameter that enters the predictor of a row on the boundary. The barrier must be active.
cdef void flag_boundary_parameters(Newton* solver, unsigned char* flags, unsigned char flag) noexcept nogil
