"""The acceptance and stopping tests of accelerated EM for the t likelihood. A rejected step falls back to EM."""

from libc.math cimport INFINITY, fabs, isfinite

from probreg._core.elliptical.df_search cimport MAX_DF
from probreg._core.elliptical.least_squares cimport STATUS_UNBOUNDED, compute_basis_log_det, estimate_rounding_error
from probreg._core.runtime.status cimport STATUS_NOT_CONVERGED, STATUS_OK


# The error below which the iteration is nearly linear.
cdef double MAX_ACCELERATED_ERROR = 0.2
cdef double MIN_NOISY_RATE = 0.2
cdef int MAX_ACCELERATED_RIDGE_STEPS = 50


cdef inline double _bound_rounding_error(Workspace* work, const Basis* basis) noexcept nogil:
    """Return a bound on the rounding error of a whitened residual."""
    return estimate_rounding_error(work, basis,
                                   False) + 1e-15 * (10 + (work.cancellation * work.scatter_amplification) ** 2)


cdef inline bint _may_cycle(const Workspace* work, const IterationState* state) noexcept nogil:
    """A ridge fit does not maximize the objective of the acceptance test. If it is slow, it takes EM steps only."""
    return work.alpha > 0 and state.penalty.weight > 0 and state.count > MAX_ACCELERATED_RIDGE_STEPS


cdef bint is_step_accepted(Workspace* work, const Basis* basis, const IterationState* state, double objective,
                           double error, bint use_float32) noexcept nogil:
    """Steps also shorten near saddle points, so the objective must not decrease. A ridge fit has no such test."""
    if _may_cycle(work, state):
        return isfinite(error)
    if objective >= state.objective or not error < state.error:
        return objective >= state.objective
    cdef double rounding = (1e-6 if use_float32
                            else _bound_rounding_error(work, basis)) * basis.outputs + 1e-14 * fabs(objective)
    return work.alpha > 0 or objective >= state.objective - rounding


cdef void restart_if_nonlinear(const Workspace* work, AndersonAccelerator* accelerator, const IterationState* state,
                               double error) noexcept nogil:
    """Clear the history far from convergence, and while EM steps grow, when extrapolation would approach a saddle."""
    if error > MAX_ACCELERATED_ERROR or (accelerator.count == 1 and error > state.error) or _may_cycle(work, state):
        accelerator.count = 0


cdef void restart_if_noisy(AndersonAccelerator* accelerator, const IterationState* state, double error) noexcept nogil:
    """At the first float64 point, clear a history whose last float32 steps were mostly rounding error."""
    if error > MIN_NOISY_RATE * state.error:
        accelerator.count = 0


cdef int accept_point(Workspace* work, const Basis* basis, IterationState* state, double objective, double error,
                      double step_norm) noexcept nogil:
    """Record a point, and return the fit's status if it ends there. `step_norm` is in whitened units."""
    cdef double threshold = 0
    cdef bint stalled = error > 0.5 * state.error
    state.objective, state.error, state.log_det = objective, error, compute_basis_log_det(basis)
    if state.count <= state.max_iter // 2:
        state.halfway_log_det = state.log_det
    if stalled and error < 1e-2:
        threshold = _bound_rounding_error(work, basis)
    if step_norm <= max(state.tol, threshold):
        if state.free_df and state.df >= 0.99 * MAX_DF:
            state.df = INFINITY
        return STATUS_OK
    if state.count < state.max_iter:
        return UNFINISHED
    state.count = state.max_iter
    # A scatter that is still shrinking fast after so many steps tends to zero.
    if state.max_iter >= 200 and state.log_det < state.halfway_log_det - 1:
        return STATUS_UNBOUNDED
    return STATUS_NOT_CONVERGED


cdef double find_max_abs(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef double largest = 0, total = 0
    for i in range(count):
        largest = max(largest, fabs(values[i]))
        total += values[i]
    return largest if isfinite(total) else INFINITY
