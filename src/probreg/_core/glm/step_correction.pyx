"""Correct Newton's step for the third derivative of the loss, which causes most of the error that the step leaves."""

from libc.math cimport sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from probreg._core.design.columns cimport MAX_BLOCK_ROWS
from probreg._core.families.family cimport LINK_LOG
from probreg._core.glm.convergence cimport compute_tolerance, get_step_norm
from probreg._core.glm.newton_state cimport FREE, add_multiple, estimate_noise_variance, get_mean_information
from probreg._core.glm.pass_source cimport PASS_GRADIENT, TOTAL_WEIGHT, PassRequest, count_totals
from probreg._core.glm.penalty cimport has_quadratic_part
from probreg._core.glm.subsample cimport MAX_STRIDE, MIN_SAMPLE_BLOCKS, choose_stride
from probreg._core.linalg.blas cimport compute_dot_product
from probreg._core.linalg.factorization cimport solve_factored
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK


# The intercept's correction applies to short steps that no rare level dominates.
cdef double MAX_CORRECTED_MEAN_SQUARE = 0.1, MAX_CORRECTED_NORM_RATIO = 10
# Chebyshev's term needs a subsample that represents the rows which the step moves: its sampling error and the ratio of
# the step's norms are limited.
cdef double MAX_SAMPLING_ERROR = 0.07, MAX_SAMPLED_NORM_RATIO = 4
# The relative errors of that term, and of a step on the subsample's Hessian, in multiples of the sampling error.
cdef double TERM_ERROR_FACTOR = 2, FIRST_STEP_ERROR_FACTOR = 3
# The fraction of the tolerance that the next step should reach.
cdef double CONVERGENCE_MARGIN = 0.5
# A term that is longer than this fraction of the step shows that the cubic model does not hold.
cdef double MAX_TERM_RATIO = 0.2
# Under a non-canonical link the Hessian depends on the outcomes, so the subsample must be larger.
cdef double MAX_NONCANONICAL_SAMPLING_ERROR = 0.02


cdef inline double _estimate_sampling_error(const Newton* solver, Py_ssize_t stride) noexcept nogil:
    return sqrt(solver.size * <double>stride / solver.source.rows)


cdef void _correct_intercept_step(Newton* solver) noexcept nogil:
    """Cancel the second-order change of the total mean under a canonical log link.

    That change is half the mean square of the predictor's step. It is most of the error that Newton's step leaves.
    """
    cdef double mean_square = solver.step.decrement / get_mean_information(solver, 0)
    if (
        solver.request.family != NULL
        and solver.request.family.link == LINK_LOG
        and solver.traits.is_canonical
        and solver.source.intercept
        and solver.source.predictors == 1
        and solver.iterate.fixed[0] == FREE
        and not has_quadratic_part(&solver.penalty)
        and 0 < mean_square < MAX_CORRECTED_MEAN_SQUARE
        and solver.step.max_norm < MAX_CORRECTED_NORM_RATIO * solver.step.rms_norm
    ):
        solver.step.direction[0] -= 0.5 * mean_square
        solver.step.decrement += 0.5 * mean_square * solver.iterate.gradient[0]


cdef int _estimate_remainder(Newton* solver, Py_ssize_t stride, double* coef, double* sums,
                             double* remainder) noexcept nogil:
    """Write minus the gradient after the step, from a second difference of the subsample's gradients along it."""
    cdef PassRequest request = solver.request
    cdef Py_ssize_t point, j
    cdef int status
    request.kind, request.coef, request.subsample_stride, request.is_intermediate = PASS_GRADIENT, coef, stride, True
    memset(remainder, 0, solver.size * sizeof(double))
    # Centered at a third of the step, the difference also accounts for the fourth derivative.
    for point in range(3):
        for j in range(solver.size):
            coef[j] = solver.iterate.coef[j] + point / 3.0 * solver.step.direction[j]
        status = solver.source.run(solver.source.context, solver.team, &request, sums)
        if status != STATUS_OK:
            return status
        add_multiple(
            solver.size,
            (9 if point == 1 else -4.5) / sums[<int>TOTAL_WEIGHT],
            sums + count_totals(solver.source.predictors),
            remainder,
        )
    return STATUS_OK


cdef Py_ssize_t _choose_term_stride(const Newton* solver) noexcept nogil:
    """Use a smaller subsample than the start's if its term still lets the next pass converge."""
    cdef double excess = get_step_norm(solver) * solver.step.rate / compute_tolerance(solver)
    cdef double max_error = min(MAX_SAMPLING_ERROR, CONVERGENCE_MARGIN / (TERM_ERROR_FACTOR * excess))
    cdef Py_ssize_t stride = MAX_STRIDE
    while (
        _estimate_sampling_error(solver, 2 * stride) < max_error
        and solver.source.rows >= 2 * stride * MIN_SAMPLE_BLOCKS * MAX_BLOCK_ROWS
    ):
        stride *= 2
    return stride


cdef int _add_chebyshev_term(Newton* solver, double* error_fraction) noexcept nogil:
    """Add the Newton step that would follow this one, as the subsample predicts it (Chebyshev's method)."""
    cdef Py_ssize_t size = solver.size, stride = _choose_term_stride(solver)
    cdef double* sums = <double*>malloc((count_totals(solver.source.predictors) + size) * sizeof(double))
    cdef double* term = solver.work
    cdef double* remainder = solver.work + size
    cdef int status = STATUS_NO_MEMORY if sums == NULL else _estimate_remainder(solver, stride, term, sums, remainder)
    free(sums)
    if status != STATUS_OK:
        return status
    memcpy(term, remainder, size * sizeof(double))
    solve_factored(&solver.model.factor, term, 1)
    # This is False for the NaN of a point outside the domain.
    if compute_dot_product(size, term, remainder) < MAX_TERM_RATIO ** 2 * solver.step.decrement:
        add_multiple(size, 1, term, solver.step.direction)
        solver.step.decrement -= compute_dot_product(size, term, solver.iterate.gradient)
        error_fraction[0] = TERM_ERROR_FACTOR * _estimate_sampling_error(solver, stride)
    return STATUS_OK


cdef inline bint _has_accurate_subsample(const Newton* solver) noexcept nogil:
    # A subsample has too few rows of each level of a factor. A source with `sample_rows` has only one subsample.
    # Under heavy-tailed features a few rows dominate the step, and a subsample misses them.
    cdef double max_error = MAX_SAMPLING_ERROR if solver.traits.is_canonical else MAX_NONCANONICAL_SAMPLING_ERROR
    return (
        solver.source.is_dense
        and choose_stride(solver) == MAX_STRIDE
        and _estimate_sampling_error(solver, MAX_STRIDE) < max_error
        and not (solver.source.sample_rows or solver.penalty.has_lasso)
        and solver.step.max_norm < MAX_SAMPLED_NORM_RATIO * solver.step.rms_norm
    )


cdef int correct_step(Newton* solver, double* error_fraction) noexcept nogil:
    error_fraction[0] = 1
    if not solver.model.is_current or solver.options.is_approximate or solver.penalty.has_lasso:
        return STATUS_OK
    if (
        _has_accurate_subsample(solver)
        and (solver.traits.is_canonical or not solver.model.is_expected)
        and get_step_norm(solver) * solver.step.rate > compute_tolerance(solver)
    ):
        return _add_chebyshev_term(solver, error_fraction)
    _correct_intercept_step(solver)
    return STATUS_OK


cdef bint is_sample_hessian_sufficient(const Newton* solver, double step_tolerance) noexcept nogil:
    cdef double sampling_error = _estimate_sampling_error(solver, MAX_STRIDE)
    cdef double initial_norm = sqrt(solver.size * solver.iterate.row_loss / estimate_noise_variance(solver))
    cdef double norm = FIRST_STEP_ERROR_FACTOR * sampling_error * initial_norm
    # Newton's step leaves half the square of its norm.
    return _has_accurate_subsample(solver) and 0.5 * norm * norm * TERM_ERROR_FACTOR * sampling_error < step_tolerance
