"""Fit the model that has only intercepts, which gives the start and the null deviance."""

from libc.math cimport INFINITY, copysign, fabs
from libc.stdlib cimport free
from libc.string cimport memcpy

from probreg._core.families.family cimport LINK_LOG, Family, compute_start_predictor, get_family_properties
from probreg._core.glm.fit_context cimport FitContext, has_result
from probreg._core.glm.newton cimport minimize_objective, start_newton
from probreg._core.glm.newton_state cimport Newton, create_newton, free_newton, get_mean_information
from probreg._core.glm.pass_source cimport (
    PASS_START, TOTAL_WEIGHT, LossSource, PassRequest, count_totals, describe_constant,
)
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_OK


cdef enum:
    NULL_MAX_ITER = 30
    MAX_START_ATTEMPTS = 24

cdef double NULL_TOLERANCE = 3e-4


cdef int initialize_constant(FitContext* fit) noexcept nogil:
    cdef const LossSource* source = fit.newton.source
    cdef PassRequest request = fit.newton.request
    cdef const double* sums = fit.start_sums
    cdef Py_ssize_t k
    request.kind, request.coef, request.is_constant = PASS_START, fit.constant, True
    cdef int status = source.run(source.context, fit.newton.team, &request, fit.start_sums)
    if status == STATUS_OK:
        compute_start_predictor(fit.family, sums, fit.constant)
        for k in range(source.predictors):
            fit.constant[k] -= sums[source.predictors + 2 + k] / sums[source.predictors + 1]
    return status


cdef int _start_in_domain(Newton* solver, const Family* family) noexcept nogil:
    """Move a single intercept until every mean is valid, which an offset or an exposure can prevent."""
    cdef int status = start_newton(solver), _
    if (
        solver.size != 1
        or solver.traits.quadratic
        or (family.link == LINK_LOG and not get_family_properties(family).has_trials)
    ):
        return status
    cdef double increment = (
        -fabs(solver.iterate.coef[0]) if family.link == LINK_LOG else copysign(solver.iterate.coef[0], 1)
    )
    for _ in range(MAX_START_ATTEMPTS if status == STATUS_BAD_INPUT and solver.source.has_offset else 0):
        solver.iterate.coef[0], increment = solver.iterate.coef[0] + increment, 2 * increment
        status = start_newton(solver)
        if status != STATUS_BAD_INPUT:
            break
    return status


cdef int fit_null_model(FitContext* fit, Py_ssize_t stride) noexcept nogil:
    """Fit the intercepts alone, from `constant`. That takes one pass unless there is an offset or an exposure."""
    cdef LossSource source
    cdef Newton solver
    cdef int status = describe_constant(fit.newton.source, &source)
    if status != STATUS_OK:
        return status
    status = create_newton(&solver, fit.newton.team, &source, NULL)
    if status == STATUS_OK:
        solver.request.family, solver.request.is_constant, solver.traits = fit.family, True, fit.newton.traits
        solver.request.loss_constants = fit.newton.request.loss_constants
        solver.options.is_approximate = True
        solver.options.step_tolerance, solver.request.subsample_stride = NULL_TOLERANCE, stride
        # A subsample is only evaluated. The fit to all rows follows later.
        solver.options.max_iter = NULL_MAX_ITER if stride == 1 else 0
        memcpy(solver.iterate.coef, fit.constant, solver.size * sizeof(double))
        status = _start_in_domain(&solver, fit.family)
    if status == STATUS_OK:
        status = minimize_objective(&solver)
    fit.null_objective = INFINITY
    if has_result(status):
        fit.null_objective = solver.iterate.objective - (0.5 * solver.step.decrement if status == STATUS_OK else 0)
        fit.output.null_deviance = 2 * fit.null_objective * solver.iterate.totals[<int>TOTAL_WEIGHT]
        # These set the scale of the subsample's prior.
        fit.null_information = get_mean_information(&solver, 0)
        fit.newton.iterate.row_loss = solver.iterate.row_loss / stride
        memcpy(fit.newton.iterate.totals, solver.iterate.totals, count_totals(source.predictors) * sizeof(double))
        if status == STATUS_OK:
            memcpy(fit.constant, solver.iterate.coef, solver.size * sizeof(double))
    free_newton(&solver)
    free(source.shift)
    # Without intercepts, the constant 0 need not be valid.
    return STATUS_OK if has_result(status) or (status == STATUS_BAD_INPUT and not source.intercept) else status
