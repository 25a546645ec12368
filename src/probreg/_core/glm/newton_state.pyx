"""The memory of a Newton minimization, and its passes."""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from probreg._core.glm.pass_source cimport PASS_GRADIENT, PASS_HESSIAN, TOTAL_LOSS, TOTAL_WEIGHT, count_sums
from probreg._core.glm.penalty cimport add_penalty_gradient, compute_lasso_value, compute_quadratic_value
from probreg._core.runtime.blocks cimport allocate_from_arena, free_aligned
from probreg._core.runtime.reduction cimport allocate_large
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK


cdef enum:
    VECTOR_COUNT = 13

# Relative rounding errors.
cdef double PREDICTOR_ROUNDING = 1e-15, OBJECTIVE_ROUNDING = 2e-14


cdef int create_newton(Newton* solver, Team* team, const LossSource* source, double* lower) noexcept nogil:
    cdef Py_ssize_t size = source.size, totals = count_totals(source.predictors)
    memset(solver, 0, sizeof(Newton))
    solver.team, solver.source, solver.size, solver.request.subsample_stride = team, source, size, 1
    solver.model.factor.lower = lower
    cdef double* arena = <double*>calloc(
        1, ((VECTOR_COUNT + 2 * MAX_PAIRS) * size + totals) * sizeof(double) + 2 * size
    )
    if arena == NULL:
        return STATUS_NO_MEMORY
    solver.iterate.coef = allocate_from_arena(&arena, size)
    solver.iterate.gradient = allocate_from_arena(&arena, size)
    solver.trial.coef = allocate_from_arena(&arena, size)
    solver.step.direction = allocate_from_arena(&arena, size)
    solver.penalty.ridge = allocate_from_arena(&arena, size)
    solver.penalty.lasso = allocate_from_arena(&arena, size)
    solver.model.factor.scale = allocate_from_arena(&arena, size)
    solver.model.working_set = <Py_ssize_t*>allocate_from_arena(&arena, size)
    solver.model.diagonal = allocate_from_arena(&arena, 2 * size)
    solver.work = allocate_from_arena(&arena, 3 * size)
    solver.model.pairs = allocate_from_arena(&arena, 2 * MAX_PAIRS * size)
    solver.iterate.totals = allocate_from_arena(&arena, totals)
    solver.iterate.fixed, solver.model.factor.aliased = <unsigned char*>arena, <unsigned char*>arena + size
    solver.penalty.size = solver.model.factor.size = size
    return STATUS_OK


cdef void free_newton(Newton* solver) noexcept nogil:
    free(solver.iterate.coef)
    free_aligned(solver.trial.sums)
    if solver.model.lower_capacity:
        free_aligned(solver.model.factor.lower)


cdef int reserve_lower(Newton* solver, Py_ssize_t order) noexcept nogil:
    if solver.model.factor.lower != NULL and (
        solver.model.lower_capacity == 0 or solver.model.lower_capacity > order * order
    ):
        return STATUS_OK
    free_aligned(solver.model.factor.lower)
    solver.model.lower_capacity = order * order + 1
    solver.model.factor.lower = <double*>allocate_large(solver.model.lower_capacity * sizeof(double))
    return STATUS_NO_MEMORY if solver.model.factor.lower == NULL else STATUS_OK


cdef void _finish_trial(Newton* solver) noexcept nogil:
    cdef double* gradient = get_trial_gradient(solver)
    cdef double weight = solver.trial.sums[<int>TOTAL_WEIGHT], gradient_sum = 0
    cdef Py_ssize_t j
    for j in range(count_totals(solver.source.predictors) + solver.size):
        solver.trial.sums[j] /= weight
    solver.trial.sums[<int>TOTAL_WEIGHT] = weight
    add_penalty_gradient(&solver.penalty, solver.trial.coef, gradient)
    for j in range(solver.size):
        gradient_sum += gradient[j]
    solver.trial.objective = (
        solver.trial.sums[<int>TOTAL_LOSS]
        + compute_quadratic_value(&solver.penalty, solver.trial.coef)
        + compute_lasso_value(&solver.penalty, solver.trial.coef)
    )
    if not isfinite(solver.trial.objective + gradient_sum):
        solver.trial.objective = INFINITY


cdef int run_trial(Newton* solver, int kind, bint expected, bint use_float32) noexcept nogil:
    cdef PassRequest* request = &solver.request
    request.kind, request.coef, request.expected, request.use_float32 = kind, solver.trial.coef, expected, use_float32
    request.working_set, request.order = NULL, solver.size
    if solver.penalty.has_lasso and kind == PASS_HESSIAN and solver.model.working_count < solver.size:
        request.working_set, request.order = solver.model.working_set, solver.model.working_count
    solver.trial.has_current_hessian = False
    if count_sums(solver.source, request) > solver.trial.sums_capacity:
        free_aligned(solver.trial.sums)
        solver.trial.sums_capacity = count_sums(solver.source, request)
        solver.trial.sums = <double*>allocate_large(solver.trial.sums_capacity * sizeof(double))
    if solver.trial.sums == NULL:
        return STATUS_NO_MEMORY
    cdef int status = solver.source.run(solver.source.context, solver.team, request, solver.trial.sums)
    if status == STATUS_OK:
        _finish_trial(solver)
    return status


cdef void accept_trial(Newton* solver) noexcept nogil:
    memcpy(solver.iterate.coef, solver.trial.coef, solver.size * sizeof(double))
    memcpy(solver.iterate.gradient, get_trial_gradient(solver), solver.size * sizeof(double))
    memcpy(solver.iterate.totals, solver.trial.sums, count_totals(solver.source.predictors) * sizeof(double))
    solver.iterate.objective = solver.trial.objective
    solver.trial.has_current_hessian = solver.request.kind != PASS_GRADIENT


cdef int run_at_iterate(Newton* solver, int kind, bint expected, bint use_float32) noexcept nogil:
    memcpy(solver.trial.coef, solver.iterate.coef, solver.size * sizeof(double))
    cdef int status = run_trial(solver, kind, expected, use_float32)
    if status != STATUS_OK:
        return status
    accept_trial(solver)
    return STATUS_OK if isfinite(solver.iterate.objective) else STATUS_BAD_INPUT


cdef inline double _estimate_predictor_rounding(const Newton* solver, Py_ssize_t predictor) noexcept nogil:
    cdef Py_ssize_t j
    cdef double total = solver.traits.is_unit_free, root = sqrt(fabs(get_mean_information(solver,
                                                                                          predictor))), magnitude
    for j in range(solver.source.starts[predictor], solver.source.starts[predictor + 1]):
        magnitude = solver.source.max_abs[j]
        if solver.model.kind == MODEL_FACTOR and magnitude * solver.model.factor.scale[j] * root > 1:
            magnitude = 1 / (solver.model.factor.scale[j] * root)
        if solver.iterate.fixed[j] == FREE:
            total += (solver.iterate.coef[j] * magnitude) ** 2
    return PREDICTOR_ROUNDING * sqrt(total)


cdef double estimate_noise_variance(const Newton* solver) noexcept nogil:
    cdef double variance = 2 * solver.iterate.totals[<int>TOTAL_LOSS] if solver.traits.deviance else 1, information = 0
    cdef double min_variance = 1e-300
    cdef Py_ssize_t k
    for k in range(solver.source.predictors):
        information += fabs(get_mean_information(solver, k))
        min_variance += (
            fabs(get_mean_information(solver, k))
            * (_estimate_predictor_rounding(solver, k) / solver.options.step_tolerance) ** 2
        )
    if solver.iterate.is_separated:
        min_variance += solver.iterate.min_row_loss
    return max(min(variance, information) if solver.traits.is_unit_free else variance, min_variance)


cdef double compute_predictor_unit(const Newton* solver, Py_ssize_t predictor, double variance) noexcept nogil:
    cdef double unit = sqrt(variance / max(fabs(get_mean_information(solver, predictor)), 1e-300))
    return min(unit, 1) if solver.traits.is_unit_free else unit


cdef double estimate_objective_rounding(const Newton* solver) noexcept nogil:
    cdef double error = OBJECTIVE_ROUNDING * (fabs(solver.iterate.objective) + (not solver.traits.deviance))
    cdef Py_ssize_t k
    for k in range(solver.source.predictors):
        error += 4 * _estimate_predictor_rounding(solver, k) * sqrt(
            solver.iterate.totals[FIRST_PREDICTOR_TOTAL + 2 * k + 1] / solver.iterate.totals[<int>TOTAL_WEIGHT])
    return error
