# The state of a family's fit, and the steps that its stages share.

from libc.math cimport isfinite
from libc.string cimport memset

from probreg._core.families.family cimport Family
from probreg._core.families.family_shape cimport fit_shape
from probreg._core.glm.fit_arguments cimport FitOptions, FitOutput
from probreg._core.glm.newton cimport minimize_objective, start_newton
from probreg._core.glm.newton_state cimport Newton, add_multiple, run_trial, set_trial
from probreg._core.glm.pass_source cimport PASS_GRADIENT, PASS_SUMMARY, PassRequest
from probreg._core.linalg.blas cimport compute_dot_product
from probreg._core.runtime.status cimport STATUS_NOT_CONVERGED, STATUS_OK


cdef struct FitContext:
    Newton newton
    Family* family
    const FitOptions* options
    FitOutput* output
    double* constant  # the best constant predictors
    double* start_sums
    double null_objective, null_information
    bint is_shape_known


cdef inline bint has_result(int status) noexcept nogil:
    return status == STATUS_OK or status == STATUS_NOT_CONVERGED


cdef inline int run_newton(Newton* solver) noexcept nogil:
    cdef int status = start_newton(solver)
    return minimize_objective(solver) if status == STATUS_OK else status


cdef inline void take_pending_step(Newton* solver) noexcept nogil:
    cdef bint is_valid = True
    cdef const double* direction = solver.step.direction
    if solver.traits.has_boundary and compute_dot_product(solver.size, direction, direction) > 0:
        set_trial(solver, 1, solver.step.direction)
        is_valid = run_trial(solver, PASS_GRADIENT, False, False) == STATUS_OK and isfinite(solver.trial.objective)
    if is_valid:
        add_multiple(solver.size, 1, solver.step.direction, solver.iterate.coef)
    memset(solver.step.direction, 0, solver.size * sizeof(double))


cdef inline int _run_summary_pass(void* context, const Family* family, int estimate, double* sums) noexcept nogil:
    cdef Newton* solver = <Newton*>context
    cdef PassRequest request = solver.request
    request.kind, request.family, request.coef, request.estimate = PASS_SUMMARY, family, solver.iterate.coef, estimate
    request.smoothing = 0
    return solver.source.run(solver.source.context, solver.team, &request, sums)


cdef inline int update_shape(FitContext* fit) noexcept nogil:
    cdef int status = fit_shape(
        fit.family, fit.options.estimate, fit.is_shape_known, _run_summary_pass, &fit.newton, &fit.output.summary
    )
    fit.is_shape_known = True
    return status
