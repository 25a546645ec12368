"""Detect an optimum on the boundary of a family's valid means, where standard errors do not apply."""

from libc.math cimport fabs, isfinite
from libc.string cimport memcpy

from probreg._core.families.family cimport LINK_SQRT, get_family_properties
from probreg._core.glm.newton_state cimport compute_generic_weight, get_trial_gradient, run_trial, set_trial
from probreg._core.glm.pass_source cimport PASS_GRADIENT
from probreg._core.runtime.status cimport STATUS_OK

# Relative distances that count as 0. The barrier stops at a mean of about 1e-8, which is a predictor of 1e-4 under the
# square-root link.
cdef double BOUNDARY_DISTANCE = 1e-5, SQRT_BOUNDARY_DISTANCE = 1e-3
# The rows away from the boundary contribute less than this fraction of the barrier's gradient.
cdef double MIN_GRADIENT_FRACTION = 1e-3


cdef bint is_on_boundary(Newton* solver, double null_predictor) noexcept nogil:
    cdef double length = SQRT_BOUNDARY_DISTANCE if solver.request.family.link == LINK_SQRT else BOUNDARY_DISTANCE
    cdef Py_ssize_t j
    cdef int _
    cdef bint has_trials = get_family_properties(solver.request.family).has_trials
    length *= -fabs(null_predictor) if null_predictor != 0 else -1
    # A lower intercept reaches every boundary but the probability 1. Without one, a generic step changes every row.
    for _ in range(1 if solver.source.intercept and not has_trials else 2):
        set_trial(solver, 1, solver.step.direction)
        for j in range(1 if solver.source.intercept else solver.size):
            if solver.source.max_abs[j] > 0:
                solver.trial.coef[j] += length * compute_generic_weight(j) / solver.source.max_abs[j]
        if run_trial(solver, PASS_GRADIENT, False, False) == STATUS_OK and not isfinite(solver.trial.objective):
            return True
        length = -length
    return False


cdef void flag_boundary_parameters(Newton* solver, unsigned char* flags, unsigned char flag) noexcept nogil:
    """The barrier's own gradient is a weighted sum of the rows on the boundary."""
    cdef Py_ssize_t size = solver.size
    cdef double* gradient = solver.work
    cdef double* magnitude = solver.work + size
    cdef double largest = 0
    cdef Py_ssize_t j
    set_trial(solver, 0, solver.step.direction)
    if run_trial(solver, PASS_GRADIENT, False, False) != STATUS_OK:
        return
    memcpy(gradient, get_trial_gradient(solver), size * sizeof(double))
    solver.request.smoothing = 0
    if run_trial(solver, PASS_GRADIENT, False, False) != STATUS_OK:
        return
    for j in range(size):
        gradient[j] -= get_trial_gradient(solver)[j]
        # Adding the center back gives the gradient in the original columns.
        magnitude[j] = fabs(gradient[j] + solver.source.shift[j] * solver.source.scale[j] * gradient[0])
        magnitude[j] = magnitude[j] / solver.source.max_abs[j] if solver.source.max_abs[j] > 0 else 0
        largest = max(largest, magnitude[j])
    for j in range(size):
        if magnitude[j] >= MIN_GRADIENT_FRACTION * largest:
            flags[j] |= flag
