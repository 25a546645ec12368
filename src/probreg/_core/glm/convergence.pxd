from probreg._core.glm.newton_state cimport Newton


cdef struct StepHistory:
    double norm, max_norm  # of the last step
    double min_decrement
    double step_length  # the length to try for the next step
    double model_norm  # of the first step on the present model
    bint was_current, was_expected  # the last step's model
    int final_pass_count, stall_count
    bint is_finished  # the pending step is the last one
    bint is_stalled  # rounding hides any further decrease


cdef double MIN_RATE, MAX_INITIAL_RATE, INITIAL_TRUST_RADIUS

# Sets the norms of the step.
cdef void measure_step(Newton* solver) noexcept nogil

# Estimates the step's largest change of a row's predictor.
cdef double estimate_max_change(const Newton* solver) noexcept nogil

# Sets `step.rate`.
cdef void estimate_rate(Newton* solver, StepHistory* history) noexcept nogil

# Returns the norm below which the last step needs no check, given how much it may differ from Newton's.
cdef double compute_tolerance(const Newton* solver) noexcept nogil

# Detects that steps have stopped shrinking, at a norm that rounding explains.
cdef void detect_stall(const Newton* solver, StepHistory* history) noexcept nogil
cdef bint has_converged(const Newton* solver, const StepHistory* history) noexcept nogil


cdef inline double get_step_norm(const Newton* solver) noexcept nogil:
    return solver.step.rms_norm if solver.options.is_approximate else max(solver.step.rms_norm, solver.step.max_norm)
