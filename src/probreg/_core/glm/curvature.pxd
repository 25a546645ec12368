from probreg._core.glm.newton_state cimport MAX_PAIRS, Newton


# The cost of a Hessian of `order` parameters and its factor, in gradient passes.
cdef double estimate_hessian_cost(const Newton* solver, Py_ssize_t order) noexcept nogil

# The kind of pass that yields a full Hessian, and whether it may use float32.
cdef int get_hessian_pass_kind(const Newton* solver) noexcept nogil
cdef bint should_use_float32(const Newton* solver, bint is_precise) noexcept nogil

# Factors the last pass's curvature. Parameters that are flagged in `factor.aliased` are excluded.
cdef int factor_trial(Newton* solver) noexcept nogil

# Sets the model to the Hessian at the iterate, in as much precision as its condition requires, and finds the
# aliased parameters the first time. With `is_precise` it is the expected information, accurate for standard errors.
cdef int update_hessian(Newton* solver, bint is_precise) noexcept nogil

# Sets the model to the last pass's diagonal.
cdef void set_diagonal_model(Newton* solver) noexcept nogil

# Stores the step from the iterate to the trial. Call it before the trial is accepted.
cdef void store_pair(Newton* solver) noexcept nogil

# Sets the step by the L-BFGS two-loop recursion, with the model as the initial Hessian.
cdef void compute_lbfgs_step(Newton* solver) noexcept nogil

# Given a vector's values at the parameters that the factor dropped, fills in the rest so that no predictor changes.
cdef void complete_null_vector(const Newton* solver, double* vector) noexcept nogil


cdef inline double* get_pair(const Newton* solver, int index) noexcept nogil:
    # A step, followed by its change of gradient.
    return solver.model.pairs + (solver.model.first_pair + index) % MAX_PAIRS * 2 * solver.size
