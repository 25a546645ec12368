"""Measure Newton's steps, and decide when they have converged."""

from libc.math cimport INFINITY, fabs, sqrt

from probreg._core.glm.newton_state cimport (
    MODEL_DIAGONAL, MODEL_FACTOR, compute_predictor_unit, count_rows, estimate_noise_variance, get_mean_information,
)
from probreg._core.glm.penalty cimport get_penalty_diagonal


cdef enum:
    MAX_QUASI_NEWTON_STALLS = 5

MIN_RATE, MAX_INITIAL_RATE = 1e-12, 0.5
# A longer step could move a rare level so far that its information underflows.
INITIAL_TRUST_RADIUS = 8
# Factors on `step_tolerance` for steps that differ from Newton's: on an outdated or diagonal model, and by Fisher
# scoring, whose error falls with the root of the rows for each parameter.
cdef double INEXACT_TOLERANCE = 0.01, FISHER_TOLERANCE = 0.003, MIN_FISHER_TOLERANCE = 0.02
# A step stalls if its decrement exceeds this fraction of the smallest so far, at a norm that rounding explains.
cdef double STALL_RATIO = 0.7, STEP_ROUNDING = 1e-15
# A step is along collinear columns if the condition number and the ratio of its norms exceed these times sqrt(rows).
cdef double COLLINEAR_CONDITION = 2, COLLINEAR_NORM_RATIO = 10
# The ratio of a column's information to its bound from `max_abs` that indicates an outlier outside the sample.
cdef double MIN_OUTLIER_EXCESS = 4


cdef void measure_step(Newton* solver) noexcept nogil:
    cdef double variance = estimate_noise_variance(solver), largest
    cdef Py_ssize_t k, j
    solver.step.rms_norm, solver.step.max_norm = sqrt(fabs(solver.step.decrement) / variance), 0
    for k in range(solver.source.predictors):
        largest = 0
        for j in range(solver.source.starts[k], solver.source.starts[k + 1]):
            largest = max(largest, fabs(solver.step.direction[j]) * solver.source.max_abs[j])
        solver.step.max_norm = max(solver.step.max_norm, largest / compute_predictor_unit(solver, k, variance))


cdef double estimate_max_change(const Newton* solver) noexcept nogil:
    """The changes from collinear columns cancel."""
    cdef double max_change = 0, information = 1e-300, root_row_count = sqrt(count_rows(solver))
    cdef Py_ssize_t j
    for j in range(solver.size):
        max_change = max(max_change, fabs(solver.step.direction[j]) * solver.source.max_abs[j])
    for j in range(solver.source.predictors):
        information += fabs(get_mean_information(solver, j))
    if (
        max_change > INITIAL_TRUST_RADIUS
        and solver.model.condition > COLLINEAR_CONDITION * root_row_count
        and solver.step.max_norm > COLLINEAR_NORM_RATIO * root_row_count * solver.step.rms_norm
    ):
        return max(sqrt(fabs(solver.step.decrement) / information), max_change / solver.model.condition)
    return max_change


cdef void estimate_rate(Newton* solver, StepHistory* history) noexcept nogil:
    cdef double norm = get_step_norm(solver)
    cdef double change = estimate_max_change(solver) if solver.traits.is_unit_free else norm
    if solver.model.age == 0:
        history.model_norm = norm
    if solver.traits.quadratic and solver.model.is_current:
        solver.step.rate = MIN_RATE
    elif solver.model.is_current:
        solver.step.rate = min(0.5 * change, MAX_INITIAL_RATE)
        if solver.model.is_expected and not solver.traits.is_canonical:
            solver.step.rate = max(
                solver.step.rate, min(2 * sqrt(solver.size / <double>solver.source.rows), MAX_INITIAL_RATE)
            )
    elif solver.model.kind == MODEL_DIAGONAL and solver.model.age:
        solver.step.rate = (norm / history.model_norm) ** (1.0 / solver.model.age)
    elif history.norm < INFINITY:
        solver.step.rate = norm / history.norm * (2 if history.was_current else 1)


cdef double compute_tolerance(const Newton* solver) noexcept nogil:
    if solver.options.is_approximate or (solver.model.is_current and not solver.model.is_expected):
        return solver.options.step_tolerance
    if solver.model.kind == MODEL_DIAGONAL and not solver.options.needs_information:
        return INEXACT_TOLERANCE * solver.options.step_tolerance
    if solver.penalty.has_lasso and not solver.model.is_current:
        return solver.options.step_tolerance * min(max(INEXACT_TOLERANCE / solver.step.rate, INEXACT_TOLERANCE), 1)
    if solver.traits.is_canonical:
        return solver.options.step_tolerance
    cdef double factor = FISHER_TOLERANCE * sqrt(solver.source.rows / (solver.size + 1.0))
    return solver.options.step_tolerance * min(max(factor, MIN_FISHER_TOLERANCE), 1)


cdef bint _moves_unsampled_outlier(const Newton* solver) noexcept nogil:
    """Return True if the step may exceed the tolerance in a row far beyond `max_abs`, which comes from a sample.

    A column has such a row if its information exceeds what `max_abs` allows. At the optimum that row's score cancels
    the others' sum, of about sqrt(rows), which gives the row's magnitude.
    """
    cdef double information, excess, change
    cdef Py_ssize_t k, j
    if solver.options.is_approximate or not (
        solver.options.needs_information
        and solver.model.kind == MODEL_FACTOR
        and solver.model.is_current
        and solver.traits.is_unit_free
    ):
        return False
    for k in range(solver.source.predictors):
        for j in range(solver.source.starts[k], solver.source.starts[k + 1]):
            information = 1 / solver.model.factor.scale[j] ** 2 - get_penalty_diagonal(&solver.penalty, j)
            excess = information / (solver.source.max_abs[j] ** 2 * fabs(get_mean_information(solver, k)))
            change = fabs(solver.step.direction[j]) * solver.source.max_abs[j] * excess * sqrt(count_rows(solver))
            if MIN_OUTLIER_EXCESS < excess < INFINITY and change > solver.options.step_tolerance:
                return True
    return False


cdef void detect_stall(const Newton* solver, StepHistory* history) noexcept nogil:
    if (
        solver.step.decrement < STALL_RATIO * history.min_decrement
        or solver.step.rms_norm > solver.options.step_tolerance + STEP_ROUNDING * solver.model.condition
    ):
        history.min_decrement, history.stall_count = solver.step.decrement, 0
    elif solver.model.is_current or solver.penalty.has_lasso:
        history.stall_count += 1
        history.is_stalled |= history.stall_count > (
            MAX_QUASI_NEWTON_STALLS if not solver.model.is_current else 0 if solver.traits.is_canonical else 1
        )


cdef bint has_converged(const Newton* solver, const StepHistory* history) noexcept nogil:
    if solver.penalty.has_lasso and not solver.model.covers_violations:
        return False
    return history.is_stalled or (
        get_step_norm(solver) <= compute_tolerance(solver)
        and not (solver.iterate.iterations < solver.options.max_iter and _moves_unsampled_outlier(solver))
    )
