"""Convert the solver's final state to coefficients in the original units, with their flags."""

from libc.math cimport INFINITY, NAN, fabs
from libc.string cimport memcpy, memset

from probreg._core.glm.boundary cimport flag_boundary_parameters, is_on_boundary
from probreg._core.glm.curvature cimport complete_null_vector
from probreg._core.glm.fit_arguments cimport IS_ALIASED, IS_DROPPED, IS_ON_BOUNDARY, IS_SEPARATED, FitOutput
from probreg._core.glm.fit_context cimport FitContext, take_pending_step
from probreg._core.glm.lasso cimport count_effective_parameters
from probreg._core.glm.newton_state cimport (
    ALIASED, MODEL_DIAGONAL, MODEL_FACTOR, MODEL_MATRIX, SEPARATED, Newton, compute_generic_weight,
    get_mean_information,
)
from probreg._core.glm.pass_source cimport LossSource
from probreg._core.glm.penalty cimport get_penalty_diagonal, has_quadratic_part
from probreg._core.glm.separation cimport has_vanishing_objective


cdef enum:
    # With more, the approximation from the ridge ratios changes no prediction visibly.
    MAX_TRACE_ROWS_PER_PARAMETER = 8

# A smaller component of a null vector is rounding error.
cdef double MIN_SEPARATED_COMPONENT = 1e-6


cdef void _restore_units(const LossSource* source, double* coef) noexcept nogil:
    cdef Py_ssize_t k, j
    for k in range(source.predictors):
        for j in range(source.starts[k] + source.intercept, source.starts[k + 1]):
            coef[j] *= source.scale[j]
            coef[source.starts[k]] -= coef[j] * source.shift[j]


cdef void _flag_separated(Newton* solver, unsigned char* flags) noexcept nogil:
    """Flag every coefficient that has a component in a direction that the rows leave undetermined."""
    cdef const LossSource* source = solver.source
    cdef double* direction = solver.work
    cdef double terms
    cdef Py_ssize_t k, j, first
    for j in range(solver.size):
        direction[j] = compute_generic_weight(j) / source.max_abs[j] if solver.iterate.fixed[j] == SEPARATED else 0
    complete_null_vector(solver, direction)
    for k in range(source.predictors):
        first, terms = source.starts[k], 0
        for j in range(source.starts[k + 1] - 1, first - 1, -1):
            if fabs(direction[j]) * source.max_abs[j] > MIN_SEPARATED_COMPONENT * (1 + terms * (j == first)):
                flags[j] |= IS_SEPARATED
                terms += fabs(direction[j] * source.scale[j] * source.shift[j])
                direction[first] -= direction[j] * source.scale[j] * source.shift[j]


cdef void _write_ridge_ratios(const Newton* solver, double* ratios) noexcept nogil:
    """Divide each ridge, or 1 if there is none, by the information's diagonal, taken from the last Hessian model."""
    cdef double curvature = INFINITY, ridge
    cdef bint has_ridge = has_quadratic_part(&solver.penalty)
    cdef Py_ssize_t i, j
    memset(ratios, 0, solver.size * sizeof(double))
    for i in range(solver.model.working_count if solver.model.kind == MODEL_MATRIX else solver.size):
        j = solver.model.working_set[i] if solver.model.kind == MODEL_MATRIX else i
        if solver.model.kind == MODEL_MATRIX:
            curvature = solver.model.factor.lower[i * (solver.model.working_count + 1)]
        elif solver.model.kind == MODEL_FACTOR:
            curvature = 1 / (solver.model.factor.scale[j] * solver.model.factor.scale[j])
        elif solver.model.kind == MODEL_DIAGONAL:
            curvature = 1 / solver.model.diagonal[j]
        ridge = get_penalty_diagonal(&solver.penalty, j)
        if ridge > 0:
            ratios[j] = ridge / max(curvature - ridge, 1e-16 * ridge)
        elif curvature > 0 and not has_ridge:
            ratios[j] = solver.source.scale[j] * solver.source.scale[j] / curvature


cdef void write_output(FitContext* fit) noexcept nogil:
    cdef Newton* solver = &fit.newton
    cdef FitOutput* output = fit.output
    cdef Py_ssize_t j
    take_pending_step(solver)
    memcpy(output.coef, solver.iterate.coef, solver.size * sizeof(double))
    _restore_units(solver.source, output.coef)
    output.n_iter = min(max(<int>(solver.iterate.iterations + 0.99), 1), fit.options.max_iter)
    for j in range(solver.size):
        output.flags[j] = IS_ALIASED * (solver.iterate.fixed[j] == ALIASED)
        if solver.options.needs_information:
            output.flags[j] |= IS_DROPPED * (solver.model.factor.aliased[j] != 0)
            output.scale[j] = solver.model.factor.scale[j] * solver.source.scale[j]
    output.null_intercept, output.outcome_sum = fit.constant[0], fit.start_sums[0]
    output.mean_information, output.parameter_count = get_mean_information(solver, 0), NAN
    if (
        solver.penalty.has_lasso
        and solver.source.predictors == 1
        and solver.source.rows < MAX_TRACE_ROWS_PER_PARAMETER * solver.model.working_count
        and has_quadratic_part(&solver.penalty)
    ):
        output.parameter_count = count_effective_parameters(solver)
    if not solver.options.needs_information and output.scale != NULL:
        _write_ridge_ratios(solver, output.scale)
    if solver.request.smoothing and is_on_boundary(solver, fit.constant[0]):
        flag_boundary_parameters(solver, output.flags, IS_ON_BOUNDARY)
    if solver.iterate.is_separated:
        _flag_separated(solver, output.flags)
    elif solver.penalty.has_lasso and solver.source.intercept and has_vanishing_objective(solver):
        output.flags[0] |= IS_SEPARATED
