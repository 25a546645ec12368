"""Accelerated, parameter-expanded EM on the parameters of a t fit."""

from libc.math cimport INFINITY, exp, isfinite, log, sqrt
from libc.string cimport memcpy, memset

from probreg._core.elliptical.df_penalty cimport compute_penalty
from probreg._core.elliptical.df_search cimport (
    MAX_DF, StudentTShape, compute_log_density_from_sums, compute_shape_step, estimate_df_from_kurtosis,
    measure_df_change,
)
from probreg._core.elliptical.least_squares cimport (
    STATUS_STALE, STATUS_UNBOUNDED, compute_basis_log_det, estimate_rounding_error, needs_feature_whitening,
    solve_moments, update_basis,
)
from probreg._core.elliptical.moment_pass cimport (
    SUM_LOG, SUM_OUTLIER_COUNT, SUM_WEIGHT, WEIGHTING_STUDENT, Basis, MomentRequest, create_request,
)
from probreg._core.elliptical.t_iteration cimport (
    UNFINISHED, accept_point, benefits_from_float32, find_max_abs, is_step_accepted, restart_if_noisy,
    restart_if_nonlinear,
)
from probreg._core.linalg.factorization cimport count_aliased, invert_lower
from probreg._core.optimize.anderson cimport (
    AndersonAccelerator, close_accelerator, extrapolate_iterate, open_accelerator,
)
from probreg._core.runtime.blocks cimport allocate_aligned, free_aligned
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK


cdef double MAX_DF_RATIO = 3
# With this many rows for each column, EM's rate is close to its expectation.
cdef double LARGE_SAMPLE_ROWS = 100
cdef double MAX_SCORING_ERROR = 0.35, MAX_SCORING_FACTOR = 2
# Scoring alone is faster than extrapolation from a point with a larger error, or while it converges at this rate.
cdef double MAX_HISTORY_ERROR = 0.1, FAST_RATE = 0.03
# The last step is assumed to leave at least this fraction of the error, and the second over the root of the rows.
cdef double MIN_FINAL_RATE = 0.02, SAMPLING_RATE = 6
cdef double MIN_FLOAT32_ERROR = 5e-6, FLOAT32_NOISE = 2e-7
cdef int MAX_FLOAT32_PASSES = 12


# The parameters are the vector (negative_coef, the rows of the scatter's root, 1 / df).

cdef void _read_parameters(const Basis* basis, double df, double* vector) noexcept nogil:
    cdef Py_ssize_t outputs = basis.outputs, i
    memcpy(vector, basis.negative_coef, outputs * basis.width * sizeof(double))
    vector += outputs * basis.width
    for i in range(outputs):
        memcpy(vector, basis.scatter.root + i * outputs, (i + 1) * sizeof(double))
        vector += i + 1
    vector[0] = 1 / df


cdef bint _write_parameters(Workspace* work, IterationState* state, const double* vector) noexcept nogil:
    """Return False if the parameters are not valid."""
    cdef Basis* basis = &work.basis
    cdef Py_ssize_t outputs = basis.outputs, i
    memcpy(basis.negative_coef, vector, outputs * basis.width * sizeof(double))
    vector += outputs * basis.width
    for i in range(outputs):
        if not vector[i] > 0:
            return False
        memcpy(basis.scatter.root + i * outputs, vector, (i + 1) * sizeof(double))
        vector += i + 1
    invert_lower(work.team, outputs, basis.scatter.root, basis.scatter.inverse)
    if state.free_df:
        state.df = 1 / max(vector[0], 1.0 / MAX_DF)
    return vector[0] > 0 and state.df > state.penalty.pole


cdef double _compute_mean_variance(const Workspace* work) noexcept nogil:
    """Return the factor by which the EM step changes the overall scale of the scatter."""
    cdef Py_ssize_t outputs = work.basis.outputs, i
    cdef double trace = 0
    for i in range(outputs):
        trace += work.residual_moments[i * outputs + i]
    return trace / outputs


cdef double _measure_step(const Workspace* work, StudentTShape* shape, double df, double* residual) noexcept nogil:
    """Write the step in whitened coordinates, and return its size. `shape` keeps the scale step beyond EM's."""
    cdef Py_ssize_t outputs = work.basis.outputs, count = outputs * work.basis.width, i, j
    cdef double norm
    shape.log_scale = 0 if shape.df == df else shape.log_scale - log(_compute_mean_variance(work))
    memcpy(residual, work.whitened_step, count * sizeof(double))
    for i in range(outputs):
        norm = exp(shape.log_scale / 2) / work.scatter.scale[i]
        for j in range(i + 1):
            residual[count + j] = work.scatter.lower[i * outputs + j] * norm
        residual[count + i] -= 1
        count += i + 1
    residual[count] = measure_df_change(df, shape.df)
    return find_max_abs(residual, count + 1)


cdef inline bint _is_large_sample(const Workspace* work) noexcept nogil:
    return work.source.row_count >= LARGE_SAMPLE_ROWS * (work.basis.width + work.basis.outputs)


cdef void _scale_root(Basis* basis, double factor) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(basis.outputs * basis.outputs):
        basis.scatter.root[i] *= factor
        basis.scatter.inverse[i] /= factor


cdef int _initialize_df(Workspace* work, IterationState* state) noexcept nogil:
    cdef MomentRequest request = create_request(&work.basis, WEIGHTING_STUDENT, INFINITY, sums_moments=False)
    cdef int status = work.source.run(work.source, work.team, &request, work.sums)
    state.df = estimate_df_from_kurtosis(work.basis.outputs, work.sums + SUM_LOG, work.sums[SUM_WEIGHT], &state.penalty)
    if _is_large_sample(work) and 4 <= state.df < INFINITY:
        _scale_root(&work.basis, sqrt(1 - 2 / state.df))  # from the covariance to the scatter
    return status


cdef inline double _compute_expected_rate(const Workspace* work, double df) noexcept nogil:
    """Return the factor by which EM reduces the error of the location and the scatter, in a large t sample."""
    return 2 / (df + work.basis.outputs + 2)


cdef inline double _estimate_final_error(const Workspace* work, double error, double rate) noexcept nogil:
    """Return the error that one more scoring step leaves, if recent steps converged at `rate`."""
    return error * min(max(2 * rate, MIN_FINAL_RATE, SAMPLING_RATE / sqrt(work.source.row_count)), 1)


cdef void _clear_solution(Workspace* work) noexcept nogil:
    """Make the basis's own parameters the solution."""
    cdef Py_ssize_t outputs = work.basis.outputs, i
    memset(work.step, 0, outputs * work.basis.width * sizeof(double))
    memset(work.scatter.lower, 0, outputs * outputs * sizeof(double))
    for i in range(outputs):
        work.scatter.lower[i * (outputs + 1)] = work.scatter.scale[i] = 1


cdef void _extend_em_step(const Workspace* work, const IterationState* state, StudentTShape shape, double factor,
                          const double* em_point, Py_ssize_t size, double* point) noexcept nogil:
    """Move `point` by `factor` times its EM step. A Newton step in `shape` determines the overall scale."""
    cdef Py_ssize_t outputs = work.basis.outputs, coef_count = outputs * work.basis.width, i
    cdef double log_scale = shape.log_scale
    if shape.df != state.df:
        log_scale -= 2 * log((1 - factor) / sqrt(_compute_mean_variance(work)) + factor)
    cdef double root_factor = exp(log_scale / 2)
    for i in range(size - 1):
        point[i] = (em_point[i] + (factor - 1) * (em_point[i] - point[i])) * (1 if i < coef_count else root_factor)
    point[size - 1] = 1 / shape.df


cdef bint _allows_float32(Workspace* work, const IterationState* state) noexcept nogil:
    """Return True if float32 is accurate enough for the next pass, and that pass is not expected to be the last."""
    cdef Py_ssize_t j
    if (state.count + 1 >= min(state.max_iter, MAX_FLOAT32_PASSES) or work.basis.features.is_active
            or state.error <= max(MIN_FLOAT32_ERROR, 100 * state.tol) or not work.feature_amplification <= 100):
        return False
    for j in range(work.basis.width):
        if not (work.dropped[j] or 1e-6 < work.norms[j] < 1e6):
            return False
    return estimate_rounding_error(work, &work.basis, False) < 1e-12


cdef void _round_to_float32(Workspace* work) noexcept nogil:
    """Move to the parameters that a float32 pass represents exactly. Its other errors cancel over the rows."""
    cdef Basis* basis = &work.basis
    cdef Py_ssize_t i
    for i in range(basis.outputs * basis.width):
        basis.negative_coef[i] = <float>basis.negative_coef[i]
    for i in range(basis.outputs * basis.outputs):
        basis.scatter.inverse[i] = <float>basis.scatter.inverse[i]
    invert_lower(work.team, basis.outputs, basis.scatter.inverse, basis.scatter.root)


cdef int _run_em_pass(Workspace* work, MomentRequest* request) noexcept nogil:
    """Sum and solve the moments. Clear `request.use_float32` if a row is out of that type's range."""
    cdef int status = work.source.run(work.source, work.team, request, work.sums)
    if status == STATUS_OK and request.use_float32 and work.sums[SUM_OUTLIER_COUNT]:
        request.use_float32 = False
        status = work.source.run(work.source, work.team, request, work.sums)
    return solve_moments(work) if status == STATUS_OK else status


cdef int _iterate_parameters(Workspace* work, IterationState* state, AndersonAccelerator* accelerator,
                             double* fallback) noexcept nogil:
    cdef Basis* basis = &work.basis
    cdef MomentRequest request = create_request(basis, WEIGHTING_STUDENT, state.df, sums_moments=True)
    cdef double max_ratio = MAX_DF_RATIO if state.free_df else 1, error = 0, objective = 0, final_error, factor
    cdef double last_ratio = 0, rate = 1  # the last ratio of errors, and the larger of the last two
    cdef bint is_trial = False, used_float32 = False, valid
    cdef bint uses_scoring = _is_large_sample(work)
    cdef StudentTShape shape = StudentTShape(state.df, 0)
    cdef int status
    request.use_float32 = benefits_from_float32(work)
    while True:
        request.df, request.use_float32 = state.df, request.use_float32 and _allows_float32(work, state)
        if uses_scoring and _estimate_final_error(work, state.error * rate, rate) <= state.tol:
            request.use_float32 = False
        if request.use_float32 and state.count:
            _round_to_float32(work)
        status = _run_em_pass(work, &request)
        if status != STATUS_OK and status != STATUS_BAD_INPUT and status != STATUS_STALE:
            return status
        state.count += 1
        valid = status == STATUS_OK and not count_aliased(&work.scatter)
        if valid:
            objective = compute_log_density_from_sums(state.df, basis.outputs, compute_basis_log_det(basis),
                                                      work.sums + SUM_LOG,
                                                      work.sums[SUM_WEIGHT]) + compute_penalty(&state.penalty, state.df)
            shape = compute_shape_step(state.df, basis.outputs, work.sums + SUM_LOG, work.sums[SUM_WEIGHT], max_ratio,
                                       &state.penalty)
            error = _measure_step(work, &shape, state.df, accelerator.residual)
        if request.use_float32 and valid and state.count == 1 and error < MIN_FLOAT32_ERROR:
            # The start is stationary already, and float32 could only add error.
            request.use_float32, state.count = False, 0
            continue
        if is_trial and not (valid and is_step_accepted(work, basis, state, objective, error,
                                                        request.use_float32 or used_float32)):
            if state.free_df and accelerator.count <= 1:
                max_ratio = max(sqrt(max_ratio), 1.02)
            memset(work.dependent, 0, basis.outputs)
            _write_parameters(work, state, fallback)
            is_trial, uses_scoring, request.use_float32, accelerator.count = False, False, False, 0
            continue
        if not valid:
            return STATUS_UNBOUNDED
        restart_if_nonlinear(work, accelerator, state, error)
        if uses_scoring and (state.error > MAX_HISTORY_ERROR or error < FAST_RATE * state.error):
            accelerator.count = 0
        if state.error < INFINITY and not (used_float32 and error < FLOAT32_NOISE):
            last_ratio, rate = error / state.error, max(error / state.error, last_ratio)
        if used_float32 and not request.use_float32:
            restart_if_noisy(accelerator, state, error)
        used_float32 = request.use_float32
        final_error = _estimate_final_error(work, error, rate) if uses_scoring else error
        if used_float32 or not isfinite(work.feature_amplification):
            final_error = INFINITY
        status = accept_point(work, basis, state, objective, error, final_error)
        if status != UNFINISHED and not (final_error <= state.tol < error and state.df < INFINITY):
            return status
        if is_trial and state.free_df:
            max_ratio = min(max_ratio * max_ratio, MAX_DF_RATIO)
        factor = 1
        if uses_scoring and error < MAX_SCORING_ERROR:
            # This turns the EM step into that of Fisher scoring.
            factor = min(1 / (1 - _compute_expected_rate(work, state.df)), MAX_SCORING_FACTOR)
        _read_parameters(basis, state.df, accelerator.image)
        update_basis(work, basis, needs_feature_whitening(work), True)
        _read_parameters(basis, state.df, fallback)
        _extend_em_step(work, state, shape, factor, fallback, accelerator.size, accelerator.image)
        is_trial = extrapolate_iterate(accelerator) or shape.df != state.df or factor != 1
        if is_trial and not _write_parameters(work, state, accelerator.image):
            _write_parameters(work, state, fallback)
            is_trial, accelerator.count = False, 0
        if status == STATUS_OK:
            _clear_solution(work)
            return status


cdef int iterate_parameters(Workspace* work, IterationState* state) noexcept nogil:
    cdef Py_ssize_t outputs = work.basis.outputs, size = outputs * work.basis.width + outputs * (outputs + 1) // 2 + 1
    cdef AndersonAccelerator accelerator
    cdef int status = _initialize_df(work, state) if state.df == INFINITY else STATUS_OK
    if status != STATUS_OK or state.df == INFINITY:
        return status
    cdef double* fallback = <double*>allocate_aligned(size * sizeof(double))
    status = open_accelerator(&accelerator, size)
    if status == STATUS_OK:
        status = STATUS_NO_MEMORY if fallback == NULL else _iterate_parameters(work, state, &accelerator, fallback)
    close_accelerator(&accelerator)
    free_aligned(fallback)
    return status
