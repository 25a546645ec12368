"""Detect separation: directions along which the likelihood increases without reaching a maximum.

Along such a direction each Newton step divides the loss of some rows by about e, and changes no other row. Far along it
those rows have no information, so the Hessian is singular in exactly the directions that the other rows leave
undetermined. Outliers leave no direction undetermined, and so are not reported.
"""

from libc.math cimport fabs, isfinite, log
from libc.string cimport memcpy

from probreg._core.glm.curvature cimport complete_null_vector, factor_trial, get_hessian_pass_kind, update_hessian
from probreg._core.glm.newton_state cimport (
    FREE, SEPARATED, accept_trial, estimate_objective_rounding, get_trial_gradient, get_trial_hessian, run_trial,
    set_trial,
)
from probreg._core.glm.pass_source cimport PASS_GRADIENT, PASS_ROOT, TOTAL_WEIGHT
from probreg._core.glm.penalty cimport get_penalty_diagonal
from probreg._core.linalg.blas cimport compute_dot_product
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_OK

cdef double PROBE_LENGTH = 200
# At the limit the separated rows' loss is this fraction of a typical row's.
cdef double LIMIT_LOSS = 1e-13
cdef int MAX_JUMP_COUNT = 8, MAX_SHORT_STEPS = 100
# The bounds on one jump toward the limit, in Newton steps.
cdef double MIN_JUMP = 15, MAX_JUMP = 30
# Separation is suspected above this step norm, if the decrement is below this fraction of a typical row's loss.
cdef double MIN_SUSPECT_NORM = 0.02, MAX_SUSPECT_DECREMENT = 0.01
# The next test waits until the decrement has fallen by this factor.
cdef double PROBE_RATIO = 0.05
# Fractions of a column's former information, and of the initial slope, that count as 0.
cdef double ZERO_INFORMATION = 1e-14, ZERO_SLOPE = 1e-7


cdef bint has_vanishing_objective(const Newton* solver) noexcept nogil:
    return solver.traits.can_separate and solver.iterate.objective < LIMIT_LOSS * solver.iterate.initial_objective


cdef bint suspects_separation(const Newton* solver, double previous_norm) noexcept nogil:
    cdef double max_decrement = MAX_SUSPECT_DECREMENT * solver.iterate.row_loss * min(solver.step.max_norm ** 2, 1)
    return (
        solver.traits.can_separate
        and solver.model.is_current
        and not solver.options.is_approximate
        and solver.step.max_norm > max(MIN_SUSPECT_NORM, 0.5 * previous_norm)
        and solver.step.decrement < min(solver.step.probe_decrement, max_decrement)
    )


cdef bint _has_zero_information(const Newton* solver, Py_ssize_t j) noexcept nogil:
    """Test a column's information and gradient directly, since the factorization scales the column to norm 1."""
    cdef const double* row = get_trial_hessian(solver) + j * solver.size
    cdef double information = compute_dot_product(j + 1, row, row) if solver.request.kind == PASS_ROOT else row[j]
    information = information / solver.trial.sums[<int>TOTAL_WEIGHT] + get_penalty_diagonal(&solver.penalty, j)
    return information * solver.model.factor.scale[j] ** 2 < ZERO_INFORMATION and (
        solver.traits.has_plateau
        or get_trial_gradient(solver)[j] ** 2 <= LIMIT_LOSS * solver.iterate.row_loss * information
    )


cdef int _factor_at_probe(Newton* solver) noexcept nogil:
    cdef Py_ssize_t j
    set_trial(solver, PROBE_LENGTH, solver.step.direction)
    cdef int status = run_trial(solver, get_hessian_pass_kind(solver), True, False)
    if status != STATUS_OK or not isfinite(solver.trial.objective):
        return STATUS_BAD_INPUT if status == STATUS_OK else status
    for j in range(solver.size):
        solver.model.factor.aliased[j] = solver.iterate.fixed[j] != FREE or _has_zero_information(solver, j)
    return factor_trial(solver)


cdef bint _is_still_decreasing(const Newton* solver, const double* direction, double slope) noexcept nogil:
    cdef double rounding_error = estimate_objective_rounding(solver)
    return (
        solver.trial.objective <= solver.iterate.objective + rounding_error
        and compute_dot_product(solver.size, get_trial_gradient(solver), direction)
        <= ZERO_SLOPE * fabs(slope) + rounding_error
    )


cdef void fix_dropped_parameters(Newton* solver) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(solver.size):
        if solver.model.factor.aliased[j] != 0 and solver.iterate.fixed[j] == FREE:
            solver.iterate.fixed[j], solver.iterate.is_separated = SEPARATED, True


cdef void _mark_separated(Newton* solver) noexcept nogil:
    fix_dropped_parameters(solver)
    solver.step.probe_decrement, solver.iterate.is_separated = solver.iterate.row_loss, True


cdef int _approach_limit(Newton* solver, const double* direction) noexcept nogil:
    """Take short steps, since a long one could skip a minimum and end on the plateau beyond it."""
    cdef double max_change = 1e-300, slope = -compute_dot_product(solver.size, solver.iterate.gradient, direction)
    cdef Py_ssize_t j
    cdef int status, _
    for j in range(solver.size):
        max_change = max(max_change, fabs(direction[j]) * solver.source.max_abs[j])
    for _ in range(MAX_SHORT_STEPS):
        set_trial(solver, 1 / max_change, direction)
        status = run_trial(solver, PASS_GRADIENT, False, False)
        if status != STATUS_OK or not _is_still_decreasing(solver, direction, slope):
            return status
        accept_trial(solver)
        slope = -compute_dot_product(solver.size, solver.iterate.gradient, direction)
        if slope < LIMIT_LOSS * solver.iterate.row_loss * max_change:
            _mark_separated(solver)
            break
    return STATUS_OK


cdef int _move_to_limit(Newton* solver) noexcept nogil:
    """Follow the part of the step that changes none of the other rows, if the objective keeps decreasing."""
    cdef double* direction = solver.work
    cdef double slope, length
    cdef int status, jump
    memcpy(direction, solver.step.direction, solver.size * sizeof(double))
    complete_null_vector(solver, direction)
    if solver.traits.has_plateau:
        return _approach_limit(solver, direction)
    for jump in range(MAX_JUMP_COUNT):
        slope = -compute_dot_product(solver.size, solver.iterate.gradient, direction)
        if jump and not slope > 100 * LIMIT_LOSS * solver.iterate.row_loss:
            break
        length = min(max(log(max(slope / (LIMIT_LOSS * solver.iterate.row_loss), 1)), MIN_JUMP), MAX_JUMP)
        set_trial(solver, length, direction)
        status = run_trial(solver, PASS_GRADIENT, False, False)
        if status != STATUS_OK or not _is_still_decreasing(solver, direction, slope):
            return status
        accept_trial(solver)
        _mark_separated(solver)
    return STATUS_OK


cdef int probe_separation(Newton* solver) noexcept nogil:
    solver.step.probe_decrement = PROBE_RATIO * solver.step.decrement
    cdef int status = _factor_at_probe(solver)
    if status == STATUS_OK and solver.model.dropped_count:
        status = _move_to_limit(solver)
    elif status == STATUS_OK and solver.trial.objective < solver.iterate.objective and not solver.traits.has_plateau:
        accept_trial(solver)
    return update_hessian(solver, False) if status == STATUS_OK or status == STATUS_BAD_INPUT else status
