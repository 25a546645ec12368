from probreg._core.glm.newton_state cimport Newton


# Runs the first pass, at the iterate. A Hessian model from a similar problem is reused, with its `rate`.
# Returns STATUS_BAD_INPUT if the objective is not finite there.
cdef int start_newton(Newton* solver) noexcept nogil

# Iterates until the step is within `step_tolerance`, and leaves that last step pending. With `needs_information`,
# the model's factor is then the expected information at the iterate, even if the status is STATUS_NOT_CONVERGED.
cdef int minimize_objective(Newton* solver) noexcept nogil

# Returns the fraction of a rejected step to try next. The objective's derivative along the step is minus `decrease`
# at its start and `slope` at its end, where the objective is higher by `increase`.
cdef double compute_backtracking_factor(const Newton* solver, double decrease, double increase,
                                        double slope) noexcept nogil
