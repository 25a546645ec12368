from probreg._core.glm.newton_state cimport Newton


# Corrects Newton's step for the loss's third derivative, and returns a status. `error_fraction` gets the expected
# ratio of the next step's norm to what `step.rate` predicts.
cdef int correct_step(Newton* solver, double* error_fraction) noexcept nogil

# Returns True if, after a fit to the request's subsample, a step on its Hessian and one corrected Newton step converge.
cdef bint is_sample_hessian_sufficient(const Newton* solver, double step_tolerance) noexcept nogil
