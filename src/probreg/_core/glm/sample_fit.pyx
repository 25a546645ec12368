"""Fit subsamples of the rows, as a start for the fit to all of them."""

from libc.math cimport fabs, sqrt

from probreg._core.design.columns cimport MAX_BLOCK_ROWS
from probreg._core.families.family cimport FamilyProperties, get_family_properties
from probreg._core.families.family_shape cimport has_shape_dependent_coefficients
from probreg._core.glm.curvature cimport estimate_hessian_cost, update_hessian
from probreg._core.glm.fit_context cimport FitContext, has_result, run_newton, take_pending_step, update_shape
from probreg._core.glm.newton_state cimport MODEL_NONE, Newton, get_mean_information
from probreg._core.glm.penalty cimport add_ridge, rescale_penalty
from probreg._core.glm.step_correction cimport is_sample_hessian_sufficient
from probreg._core.glm.subsample cimport MAX_STRIDE, MIN_STRIDE
from probreg._core.runtime.status cimport STATUS_OK


cdef enum:
    MIN_HESSIAN_BLOCKS = 4
    SAMPLE_MAX_ITER = 12

# A subsample's step tolerance is half its sampling error, up to this.
cdef double MAX_SAMPLE_TOLERANCE = 0.05
# The cost of a Hessian, in gradient passes, from which a second subsample saves time.
cdef double MIN_SECOND_SAMPLE_COST = 0.6
cdef double MAX_SAMPLE_DISPERSION = 1e6


cdef int fit_sample_shape(FitContext* fit) noexcept nogil:
    """A subsample without events has an infinite dispersion, from which the full fit could not recover."""
    cdef int status = update_shape(fit)
    if get_family_properties(fit.family).has_shape_dispersion and fit.family.dispersion > MAX_SAMPLE_DISPERSION:
        fit.family.dispersion = 1
    return status


cdef bint _should_fit_sample_shape(const FitContext* fit) noexcept nogil:
    """A search for the dispersion over rows takes several expensive passes, which one sample's estimate reduces."""
    cdef const FamilyProperties* properties = get_family_properties(fit.family)
    if has_shape_dependent_coefficients(fit.family, fit.options.estimate):
        return True
    # A chunked gamma fit keeps its dispersion, so that its prefetched passes stay valid.
    return not fit.is_shape_known and (
        properties.has_power or (properties.has_nonlinear_dispersion_terms and not fit.newton.source.sample_rows)
    )


cdef bint _should_fit_second_sample(const Newton* solver) noexcept nogil:
    """Return True if one Newton step on a quarter of the rows is likely to save a pass over all of them."""
    cdef double cost = estimate_hessian_cost(solver, solver.size)
    cdef bint has_smallest_sample = solver.request.subsample_stride == MAX_STRIDE and solver.source.predictors == 1
    return (
        cost > (MIN_SECOND_SAMPLE_COST if has_smallest_sample else MAX_COLD_HESSIAN_COST)
        and solver.source.is_dense
        and solver.options.needs_information
        and (solver.source.predictors == 1 or solver.traits.is_canonical)
        and not solver.source.sample_rows
        and not solver.traits.has_plateau
    )


cdef bint _should_renew_sample_hessian(const Newton* solver, double step_tolerance) noexcept nogil:
    """Return True if the subsample's Hessian at its optimum can replace the first one on all rows."""
    return (
        solver.source.predictors == 1
        and estimate_hessian_cost(solver, solver.size) < MIN_SECOND_SAMPLE_COST
        and is_sample_hessian_sufficient(solver, step_tolerance)
    )


cdef int _compute_constant_hessian(Newton* solver) noexcept nogil:
    """Compute the first Hessian of several predictors from a part of the subsample.

    At constant predictors its blocks are multiples of one Gram matrix, so it needs no more rows than one predictor.
    """
    cdef Py_ssize_t stride = solver.request.subsample_stride
    solver.request.subsample_stride = min(
        stride * solver.source.predictors, solver.source.rows // (<Py_ssize_t>MIN_HESSIAN_BLOCKS * MAX_BLOCK_ROWS)
    )
    solver.trial.has_current_hessian = False
    cdef int status = update_hessian(solver, False)
    solver.request.subsample_stride = stride
    return status


cdef int _fit_sample(FitContext* fit, double tolerance, bint has_constant_hessian) noexcept nogil:
    """Fit a subsample. A prior with the weight of a few rows keeps its rare levels near the constant."""
    cdef Newton* solver = &fit.newton
    cdef double rows = solver.source.rows / <double>solver.request.subsample_stride
    cdef double step_tolerance = solver.options.step_tolerance, prior
    cdef Py_ssize_t k, j
    solver.options.is_approximate = True
    solver.options.step_tolerance = tolerance * min(0.5 * sqrt(solver.size / rows), MAX_SAMPLE_TOLERANCE)
    solver.options.max_iter = SAMPLE_MAX_ITER
    for k in range(solver.source.predictors):
        prior = solver.iterate.row_loss if solver.traits.is_unit_free else fabs(get_mean_information(solver, k)) / rows
        for j in range(solver.source.starts[k] + solver.source.intercept, solver.source.starts[k + 1]):
            add_ridge(&solver.penalty, j, prior * solver.source.max_abs[j] ** 2)
    cdef int status = _compute_constant_hessian(solver) if has_constant_hessian else STATUS_OK
    if status == STATUS_OK:
        status = run_newton(solver)
    if has_result(status):
        take_pending_step(solver)
        solver.model.is_current = solver.trial.has_current_hessian = False
        if _should_renew_sample_hessian(solver, step_tolerance):
            status = update_hessian(solver, False)
    if has_result(status) and _should_fit_sample_shape(fit):
        status = fit_sample_shape(fit)
    rescale_penalty(fit.options.penalty, solver.source.scale, &solver.penalty)
    solver.options.is_approximate, solver.options.step_tolerance = False, step_tolerance
    solver.options.max_iter, solver.iterate.iterations = fit.options.max_iter, 0
    solver.step.rate, solver.request.subsample_stride = min(2 * sqrt(solver.size / rows), 0.5), 1
    return status


cdef int fit_samples(FitContext* fit) noexcept nogil:
    cdef Newton* solver = &fit.newton
    cdef bint has_second_sample = _should_fit_second_sample(solver)
    cdef Py_ssize_t stride = solver.request.subsample_stride
    cdef bint has_constant_hessian = (
        has_second_sample
        and solver.source.predictors > 1
        and not solver.penalty.has_lasso
        and estimate_hessian_cost(solver, solver.size) < MAX_COLD_HESSIAN_COST * solver.source.predictors
    )
    cdef int status = _fit_sample(fit, 2 if has_second_sample and stride > MIN_STRIDE else 1, has_constant_hessian)
    if has_second_sample and has_result(status):
        solver.request.subsample_stride, solver.model.kind = MIN_STRIDE, MODEL_NONE
        solver.iterate.row_loss *= MIN_STRIDE / <double>stride
        # This makes the first pass a Hessian, whatever its cost.
        solver.options.is_cold_start = True
        status = _fit_sample(fit, 8, False)
        solver.options.is_cold_start = False
    return status
