"""Choose the start of a fit, and run Newton's method from it."""

from libc.math cimport INFINITY, fabs, isfinite
from libc.string cimport memcpy, memset

from probreg._core.families.family cimport LINK_INVERSE, Family
from probreg._core.families.family_shape cimport has_shape_dependent_coefficients
from probreg._core.families.traits cimport compute_loss_traits
from probreg._core.glm.curvature cimport estimate_hessian_cost
from probreg._core.glm.fit_context cimport FitContext, has_result, run_newton
from probreg._core.glm.newton cimport compute_backtracking_factor, minimize_objective, start_newton
from probreg._core.glm.newton_state cimport (
    MODEL_NONE, STATUS_COLD_START_NEEDED, Newton, add_multiple, create_newton, free_newton, run_at_iterate,
)
from probreg._core.glm.pass_source cimport PASS_GRADIENT, TOTAL_LOSS, LossSource, create_least_squares_family
from probreg._core.glm.sample_fit cimport MAX_COLD_HESSIAN_COST, fit_samples
from probreg._core.glm.subsample cimport choose_stride
from probreg._core.linalg.blas cimport compute_dot_product
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_OK


cdef enum:
    MAX_PROJECTED_PARAMETERS = 2000

cdef double PROJECTION_TOLERANCE = 1e-3
# Without an intercept, a unit-free predictor starts at 0 if the best constant is within this distance.
cdef double MAX_ZERO_START_DISTANCE = 3
# A start is rejected above this multiple of the null model's loss.
cdef double MAX_START_LOSS_RATIO = 1.5


cdef void _reset_model(Newton* solver) noexcept nogil:
    solver.model.kind, solver.model.is_rank_known = MODEL_NONE, False
    solver.model.use_householder, solver.model.condition, solver.model.dropped_count = False, 0, 0
    solver.iterate.is_separated = False
    memset(solver.iterate.fixed, 0, solver.size)


cdef int start_cold(FitContext* fit) noexcept nogil:
    """Set the coefficients that give the constant predictors, or without an intercept come closest to them."""
    cdef Newton* solver = &fit.newton
    cdef Py_ssize_t k
    memset(solver.iterate.coef, 0, solver.size * sizeof(double))
    _reset_model(solver)
    if solver.source.intercept:
        for k in range(solver.source.predictors):
            solver.iterate.coef[solver.source.starts[k]] = fit.constant[k]
        return STATUS_OK
    # The inverse link has a pole at 0, so a start there can end in a local minimum among the offsets.
    cdef bint is_lasso_start = solver.penalty.has_lasso and (
        fit.family.link != LINK_INVERSE or solver.size > MAX_PROJECTED_PARAMETERS
    )
    if (
        solver.source.predictors > 1
        or solver.traits.quadratic
        or fit.family.outputs > 1
        or (
            isfinite(fit.null_objective)
            and (is_lasso_start or (solver.traits.is_unit_free and fabs(fit.constant[0]) < MAX_ZERO_START_DISTANCE))
        )
    ):
        return STATUS_OK
    return _project_constant(fit)


cdef int _project_constant(FitContext* fit) noexcept nogil:
    cdef Family squares = create_least_squares_family()
    cdef const LossSource* source = fit.newton.source
    cdef Newton solver
    cdef int status = create_newton(&solver, fit.newton.team, source, NULL)
    if status == STATUS_OK:
        solver.request.family, solver.traits = &squares, compute_loss_traits(&squares)
        solver.request.smoothing = 1
        solver.request.smoothing_target = fit.constant[0] + fit.start_sums[3] / fit.start_sums[2]
        solver.options.is_approximate = True
        solver.options.step_tolerance, solver.options.max_iter = PROJECTION_TOLERANCE, 1
        status = run_newton(&solver)
    if has_result(status):
        memcpy(fit.newton.iterate.coef, solver.iterate.coef, solver.size * sizeof(double))
        status = run_at_iterate(&fit.newton, PASS_GRADIENT, False, False)
    if status == STATUS_BAD_INPUT or (status == STATUS_OK and fit.newton.iterate.objective > fit.null_objective):
        memset(fit.newton.iterate.coef, 0, solver.size * sizeof(double))
        status = STATUS_OK
    free_newton(&solver)
    return status


cdef void _start_warm(FitContext* fit) noexcept nogil:
    cdef Newton* solver = &fit.newton
    cdef const double* start = fit.options.start
    cdef Py_ssize_t k, j
    for k in range(solver.source.predictors):
        for j in range(solver.source.starts[k], solver.source.starts[k + 1]):
            solver.iterate.coef[j] = start[j] / solver.source.scale[j]
            solver.iterate.coef[solver.source.starts[k]] += start[j] * solver.source.shift[j]


cdef inline bint _is_poor_start(const FitContext* fit) noexcept nogil:
    return (
        fit.newton.traits.deviance
        and fit.newton.iterate.totals[<int>TOTAL_LOSS] > MAX_START_LOSS_RATIO * fit.null_objective
    )


cdef int _backtrack_start(FitContext* fit) noexcept nogil:
    """Backtrack from a subsample's fit, which missed some outliers, toward the null model."""
    cdef Newton* solver = &fit.newton
    cdef Py_ssize_t k
    memcpy(solver.step.direction, solver.iterate.coef, solver.size * sizeof(double))
    for k in range(solver.source.predictors):
        solver.step.direction[solver.source.starts[k]] -= fit.constant[k]
    cdef double increase = solver.iterate.objective - fit.null_objective
    cdef double fraction = compute_backtracking_factor(
        solver,
        0.5 * fit.null_objective,
        increase,
        compute_dot_product(solver.size, solver.iterate.gradient, solver.step.direction),
    )
    add_multiple(solver.size, fraction - 1, solver.step.direction, solver.iterate.coef)
    _reset_model(solver)
    return start_newton(solver)


cdef int _start_near_optimum(FitContext* fit) noexcept nogil:
    """Begin from the caller's start or a subsample's fit. Return STATUS_COLD_START_NEEDED if neither helps."""
    cdef Newton* solver = &fit.newton
    cdef int status = STATUS_OK
    if fit.options.start != NULL:
        _start_warm(fit)
    elif choose_stride(solver) > 1 or estimate_hessian_cost(solver, solver.size) > MAX_COLD_HESSIAN_COST:
        status = start_cold(fit)
        solver.request.subsample_stride = choose_stride(solver)
        if status == STATUS_OK and solver.request.subsample_stride > 1:
            status = fit_samples(fit)
        if (
            status == STATUS_OK
            and fit.is_shape_known
            and has_shape_dependent_coefficients(fit.family, fit.options.estimate)
        ):
            fit.null_objective = INFINITY
    else:
        return STATUS_COLD_START_NEEDED
    if has_result(status):
        status = start_newton(solver)
    cdef bint can_backtrack = (solver.traits.has_exponential_loss and solver.source.intercept
                               and fit.options.start == NULL)
    if status == STATUS_OK and _is_poor_start(fit) and can_backtrack:
        status = _backtrack_start(fit)
    if status == STATUS_BAD_INPUT or (status == STATUS_OK and _is_poor_start(fit)):
        return STATUS_COLD_START_NEEDED
    return status


cdef int _fit_from_null_model(FitContext* fit, bint finds_rank) noexcept nogil:
    cdef Newton* solver = &fit.newton
    cdef int status = start_cold(fit)
    solver.request.subsample_stride, solver.iterate.iterations, solver.options.is_cold_start = 1, 0, finds_rank
    if status == STATUS_OK:
        status = start_newton(solver)
    solver.options.is_cold_start = False
    return minimize_objective(solver) if status == STATUS_OK else status


cdef int fit_coefficients(FitContext* fit) noexcept nogil:
    cdef Newton* solver = &fit.newton
    cdef int status = _start_near_optimum(fit)
    if status == STATUS_OK:
        status = minimize_objective(solver)
    if status != STATUS_COLD_START_NEEDED:
        return status
    status = _fit_from_null_model(
        fit, solver.options.needs_information or estimate_hessian_cost(solver, solver.size) <= MAX_COLD_HESSIAN_COST
    )
    # A first Hessian far from the null model cannot tell collinear columns from separated ones.
    return _fit_from_null_model(fit, True) if status == STATUS_COLD_START_NEEDED else status
