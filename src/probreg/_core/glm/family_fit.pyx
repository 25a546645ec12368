"""Fit a family whose predictors are linear: find a start, run Newton's method, and estimate the dispersion."""

from libc.math cimport INFINITY, NAN, copysign, exp, fabs, isfinite, log, sqrt
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memset

from probreg._core.design.columns cimport MAX_BLOCK_ROWS
from probreg._core.families.family cimport LINK_SQRT, LossTerms, get_family_properties, get_loss_scale
from probreg._core.families.family_shape cimport FamilySummary, has_shape_dependent_coefficients
from probreg._core.families.traits cimport compute_loss_traits
from probreg._core.glm.boundary cimport is_on_boundary
from probreg._core.glm.fit_context cimport FitContext, has_result, run_newton, take_pending_step, update_shape
from probreg._core.glm.fit_output cimport write_output
from probreg._core.glm.fit_start cimport fit_coefficients, start_cold
from probreg._core.glm.newton_state cimport (
    MODEL_NONE, STATUS_AT_BOUNDARY, Newton, add_multiple, create_newton, free_newton, get_mean_information,
)
from probreg._core.glm.null_model cimport fit_null_model, initialize_constant
from probreg._core.glm.pass_source cimport TOTAL_LOSS, TOTAL_WEIGHT
from probreg._core.glm.penalty cimport rescale_penalty
from probreg._core.glm.sample_fit cimport fit_sample_shape
from probreg._core.glm.subsample cimport choose_stride
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_NOT_CONVERGED, STATUS_OK


cdef enum:
    MAX_ALTERNATIONS = 100
    BARRIER_STAGES = 8

cdef double MIN_STEP_TOLERANCE = 1e-14
# Below this multiple of the null model's information, no row is on a boundary at which the information diverges.
cdef double MAX_INTERIOR_INFORMATION = 100
# The factor on the smoothing at each stage of the barrier method, and on the tolerance of all stages but the last.
cdef double BARRIER_RATIO = 0.1, BARRIER_TOLERANCE = 0.2
# Aitken's extrapolation of the log dispersion: the smallest rate, the smallest 1 - rate, and the largest step.
cdef double MIN_AITKEN_RATE = 0.2, MIN_AITKEN_DENOMINATOR = 0.02, MAX_AITKEN_STEP = 0.5
# The summary of a source with a costlier pass reuses the last pass, if the pending step is negligible.
cdef double NEGLIGIBLE_STEP_NORM = 1e-6, MIN_CACHED_SUMMARY_CYCLES = 5e5


cdef int _run_barrier_method(FitContext* fit) noexcept nogil:
    """Approach a boundary optimum from the interior. Responses smoothed away from their bounds form a barrier."""
    cdef Newton* solver = &fit.newton
    cdef double step_tolerance = solver.options.step_tolerance, max_iterations = 0
    cdef double mean = fit.start_sums[0] / fit.start_sums[1]
    cdef int status = start_cold(fit), stage
    solver.request.smoothing_target = mean if mean > 0 else 1
    if get_family_properties(fit.family).has_trials:
        solver.request.smoothing_target = 0 if solver.traits.can_separate else 0.5
    for stage in range(1, BARRIER_STAGES + 1):
        solver.request.smoothing = BARRIER_RATIO ** stage
        solver.options.is_approximate, solver.iterate.iterations = 1 < stage < BARRIER_STAGES, 0
        solver.options.step_tolerance = step_tolerance
        if stage < BARRIER_STAGES:
            solver.options.step_tolerance = BARRIER_TOLERANCE * sqrt(solver.request.smoothing / solver.source.rows)
        solver.options.is_cold_start = stage == 1
        if has_result(status):
            solver.model.kind = MODEL_NONE
            status = run_newton(solver)
        max_iterations = max(max_iterations, solver.iterate.iterations)
    solver.iterate.iterations, solver.options.is_cold_start = max_iterations, False
    return status


cdef int _handle_boundary(FitContext* fit, int status) noexcept nogil:
    """Use the barrier method if Newton's steps kept leaving the domain, or if one ended on its boundary."""
    cdef Newton* solver = &fit.newton
    # Where the information diverges on the boundary, most fits need no pass to test for it.
    cdef bint is_interior = (
        get_family_properties(fit.family).has_infinite_boundary_information
        and fit.family.link != LINK_SQRT
        and get_mean_information(solver, 0) < MAX_INTERIOR_INFORMATION * fit.null_information
    )
    if has_result(status) and solver.traits.has_boundary and not (solver.request.smoothing or is_interior):
        if is_on_boundary(solver, fit.constant[0]):
            status = STATUS_AT_BOUNDARY
        else:
            # That test has shown the last step to be valid, so it needs no pass of its own.
            add_multiple(solver.size, 1, solver.step.direction, solver.iterate.coef)
            memset(solver.step.direction, 0, solver.size * sizeof(double))
    return _run_barrier_method(fit) if status == STATUS_AT_BOUNDARY else status


cdef bint _extrapolate_dispersion(Family* family, double first, double second) noexcept nogil:
    """Take Aitken's step from three successive dispersions. Under a penalty the alternation can converge slowly."""
    cdef double step = log(family.dispersion / second), rate = step / log(second / first)
    if not get_family_properties(family).has_shape_dispersion or not (
        MIN_AITKEN_RATE < rate < INFINITY and isfinite(step)
    ):
        return False
    family.dispersion *= exp(
        copysign(min(fabs(step) * rate / max(1 - rate, MIN_AITKEN_DENOMINATOR), MAX_AITKEN_STEP), step)
    )
    return True


cdef int _alternate_fits(FitContext* fit) noexcept nogil:
    """Fit the shape parameters and the coefficients alternately, until the coefficients converge."""
    cdef Newton* solver = &fit.newton
    cdef double previous = NAN, current
    cdef bint is_extrapolated
    cdef int status, _
    for _ in range(MAX_ALTERNATIONS):
        take_pending_step(solver)
        current = fit.family.dispersion
        status = update_shape(fit)
        if not has_result(status):
            return status
        is_extrapolated = _extrapolate_dispersion(fit.family, previous, current)
        previous = NAN if is_extrapolated else current
        solver.options.max_iter += 2
        status = _handle_boundary(fit, run_newton(solver))
        if status != STATUS_OK or (solver.step.initial_norm <= solver.options.step_tolerance and not is_extrapolated):
            return status
    return STATUS_NOT_CONVERGED


cdef int _start_dispersion(FitContext* fit) noexcept nogil:
    """Begin a lasso fit at the null model's dispersion, as a path does. The objective can have several minima."""
    cdef Newton* solver = &fit.newton
    if not solver.penalty.has_lasso or fit.options.start != NULL or not isfinite(fit.null_objective):
        return STATUS_OK
    cdef int status = start_cold(fit)
    if status == STATUS_OK:
        solver.request.subsample_stride = choose_stride(solver)
        status = fit_sample_shape(fit)
        solver.request.subsample_stride = 1
    return fit_null_model(fit, 1) if has_result(status) else status


cdef int _summarize_last_pass(FitContext* fit) noexcept nogil:
    """Summarize the fit at the last pass's coefficients, from that pass's totals if the summary has no other sums.

    A source with `sample_rows` fits its null model last, and its loss may include the penalty of eliminated effects.
    """
    cdef bint has_scalar_mean = fit.newton.traits.deviance and not get_family_properties(fit.family).is_categorical
    if has_scalar_mean or fit.newton.source.sample_rows:
        return update_shape(fit)
    cdef FamilySummary* summary = &fit.output.summary
    memset(summary, 0, sizeof(FamilySummary))
    summary.weight, summary.pearson = fit.newton.iterate.totals[<int>TOTAL_WEIGHT], NAN
    summary.deviance = 2 * fit.newton.iterate.totals[<int>TOTAL_LOSS] * summary.weight
    summary.loglik = -0.5 * summary.deviance / get_loss_scale(fit.family)
    return STATUS_OK


cdef int _run_fit(FitContext* fit) noexcept nogil:
    cdef Newton* solver = &fit.newton
    cdef bint is_alternating = has_shape_dependent_coefficients(fit.family, fit.options.estimate)
    # If every pass is expensive, the null model is first evaluated on the subsample, and later passes include it.
    cdef Py_ssize_t stride = choose_stride(solver) if solver.source.sample_rows and not solver.source.has_offset else 1
    cdef int status = initialize_constant(fit), last_status
    rescale_penalty(fit.options.penalty, solver.source.scale, &solver.penalty)
    fit.null_objective, fit.null_information = INFINITY, 0
    # A family of several parameters has no null deviance to report, and may supply its constants with the start.
    if status == STATUS_OK and not (fit.family.distributional and fit.family.start and fit.options.start):
        status = fit_null_model(fit, stride)
    if status == STATUS_OK and is_alternating and get_family_properties(fit.family).has_shape_dispersion:
        status = _start_dispersion(fit)
    if status == STATUS_OK:
        status = fit_coefficients(fit)
    status = _handle_boundary(fit, status)
    if status == STATUS_OK and is_alternating:
        status = _alternate_fits(fit)
    if not has_result(status):
        return status
    cdef bint reuses_last_pass = (
        solver.step.rms_norm <= NEGLIGIBLE_STEP_NORM
        and solver.source.rows * solver.source.gradient_cost >= MIN_CACHED_SUMMARY_CYCLES
    )
    if not reuses_last_pass:
        take_pending_step(solver)
    last_status = fit_null_model(fit, 1) if stride > 1 and not is_alternating else STATUS_OK
    if last_status == STATUS_OK:
        last_status = _summarize_last_pass(fit) if reuses_last_pass else update_shape(fit)
    if is_alternating and has_result(last_status):
        last_status = max(fit_null_model(fit, 1), last_status)
    write_output(fit)
    return status if last_status == STATUS_OK else last_status


cdef int fit_family(Team* team, const LossSource* source, Family* family, const FitOptions* options,
                    FitOutput* output) noexcept nogil:
    cdef FitContext fit
    cdef Newton* solver = &fit.newton
    cdef int status = create_newton(solver, team, source, output.lower)
    fit.family, fit.options, fit.output, fit.is_shape_known = family, options, output, False
    fit.constant = <double*>malloc((3 * source.predictors + 2) * sizeof(double))
    fit.start_sums, output.null_deviance = fit.constant + source.predictors, NAN
    if fit.constant == NULL:
        status = STATUS_NO_MEMORY
    if status == STATUS_OK:
        memset(fit.constant, 0, source.predictors * sizeof(double))
        solver.request.family = family
        if source.rows >= MAX_BLOCK_ROWS and not has_shape_dependent_coefficients(family, options.estimate):
            solver.request.loss_constants = <LossTerms*>calloc(source.rows // MAX_BLOCK_ROWS, sizeof(LossTerms))
        solver.traits, solver.options.needs_information = compute_loss_traits(family), output.lower != NULL
        solver.options.step_tolerance = max(min(100 * options.tol, sqrt(options.tol)), MIN_STEP_TOLERANCE)
        solver.options.max_iter = options.max_iter
        status = _run_fit(&fit)
    free(fit.constant)
    free(solver.request.loss_constants)
    free_newton(solver)
    return status
