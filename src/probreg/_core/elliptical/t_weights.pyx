"""Accelerated EM on the rows' weights of a t fit."""

from libc.math cimport INFINITY, exp, fabs, sqrt
from libc.string cimport memcpy, memset

from probreg._core.elliptical.df_penalty cimport compute_penalty
from probreg._core.elliptical.df_search cimport (
    MAX_DF, Distances, StudentTShape, estimate_df_from_kurtosis, search_shape,
)
from probreg._core.elliptical.least_squares cimport (
    STATUS_STALE, STATUS_UNBOUNDED, compute_basis_log_det, estimate_rounding_error, solve_with_refinement, update_basis,
)
from probreg._core.elliptical.moment_pass cimport (
    FIRST_MOMENT, SUM_LOG, SUM_OUTLIER_COUNT, SUM_WEIGHT, WEIGHTING_SAMPLE, WEIGHTING_STUDENT, Basis, MomentRequest,
    RowGeometry, create_request, get_row_weight_kernels,
)
from probreg._core.elliptical.moment_updates cimport update_moments
from probreg._core.elliptical.row_gram_cache cimport (
    RowGramCache, cache_basis, extrapolate_distances, reserve_gram_cache,
)
from probreg._core.elliptical.t_iteration cimport (
    UNFINISHED, accept_point, benefits_from_float32, find_max_abs, is_step_accepted, restart_if_noisy,
    restart_if_nonlinear,
)
from probreg._core.linalg.factorization cimport count_aliased
from probreg._core.optimize.anderson cimport (
    AndersonAccelerator, close_accelerator, extrapolate_iterate, open_accelerator,
)
from probreg._core.runtime.blocks cimport allocate_aligned, allocate_from_arena, free_aligned, pad_row_count
from probreg._core.runtime.dispatch cimport get_elementary_kernels
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK


# The error below which float32 would be noticed.
cdef double MIN_FLOAT32_ERROR = 3e-5
# The error that float32 moments leave, for each unit of their condition number.
cdef double FLOAT32_NOISE = 3e-7
cdef double FAST_RATE = 0.2
# From least squares, an outlier's weight has far to decrease.
cdef double MAX_LOG_DECREASE = 12, MAX_LOG_INCREASE = 3
# The inner iteration runs below this error, until it has reduced the error to this fraction.
cdef double MAX_INNER_ERROR = 1, INNER_TOLERANCE = 0.005


cdef enum:
    MAX_INNER_STEPS = 10


cdef struct RowState:
    Py_ssize_t rows  # padded
    double* sample_weights  # normalized to sum to 1
    double* logs  # of the t weights, up to a constant
    double* t_weights
    double* weights  # `sample_weights` times `t_weights`
    double* distances
    double* leverages
    double* em_logs  # the logs after an EM step
    double* fallback
    double* origin  # the logs at the start of the inner iteration
    double* summed_weights  # those of the workspace's sums, if `has_float64_sums`
    bint has_float64_sums
    AndersonAccelerator inner_accelerator


cdef struct WeightIterationState:
    bint has_logs  # the fit came from `logs`, and not from an earlier fit's parameters
    bint is_trial  # those logs are an accelerated step, which may be rejected
    bint use_float32, used_float32
    bint used_cache  # whether the last step came from the inner iteration
    double step_norm, rate  # the last step's size, and the factor by which steps shrink


cdef int _open_rows(RowState* rows, const Workspace* work) noexcept nogil:
    cdef Py_ssize_t count = work.source.row_count, padded = pad_row_count(count), i
    cdef const double* sample_weights = work.source.rows.weights
    cdef double* memory = <double*>allocate_aligned(10 * padded * sizeof(double))
    rows.sample_weights = memory
    if memory == NULL:
        return STATUS_NO_MEMORY
    memset(memory, 0, 10 * padded * sizeof(double))
    rows.rows = padded
    rows.sample_weights = allocate_from_arena(&memory, padded)
    rows.logs = allocate_from_arena(&memory, padded)
    rows.t_weights = allocate_from_arena(&memory, padded)
    rows.weights = allocate_from_arena(&memory, padded)
    rows.distances = allocate_from_arena(&memory, padded)
    rows.leverages = allocate_from_arena(&memory, padded)
    rows.em_logs = allocate_from_arena(&memory, padded)
    rows.fallback = allocate_from_arena(&memory, padded)
    rows.origin = allocate_from_arena(&memory, padded)
    rows.summed_weights, rows.has_float64_sums = allocate_from_arena(&memory, padded), False
    for i in range(count):
        rows.sample_weights[i] = 1 if sample_weights == NULL else sample_weights[i] * work.basis.weight_scale
    cdef double total = get_row_weight_kernels().sum_values(padded, rows.sample_weights)
    for i in range(count):
        rows.sample_weights[i] /= total
    _set_weights(rows)
    return STATUS_OK


cdef void _set_weights(RowState* rows) noexcept nogil:
    """Turn the logs into t weights whose mean is 1."""
    cdef Py_ssize_t i
    get_elementary_kernels().exp(rows.rows, rows.logs, rows.t_weights)
    for i in range(rows.rows):
        rows.weights[i] = rows.sample_weights[i] * rows.t_weights[i]
    cdef double factor = 1 / get_row_weight_kernels().sum_values(rows.rows, rows.weights)
    for i in range(rows.rows):
        rows.weights[i] *= factor
        rows.t_weights[i] *= factor


cdef inline double _fit_shape(const RowState* rows, const IterationState* state, double outputs,
                              StudentTShape* shape) noexcept nogil:
    cdef Distances distances = Distances(rows.rows, rows.distances, rows.sample_weights, outputs, NULL)
    return search_shape(shape, state.free_df, &distances, &state.penalty)


cdef void _set_em_logs(RowState* rows, StudentTShape shape, double outputs) noexcept nogil:
    cdef Py_ssize_t i
    cdef double inverse_scale = exp(-shape.log_scale)
    for i in range(rows.rows):
        rows.em_logs[i] = (shape.df + outputs) / (shape.df
                                                  + rows.distances[i] * inverse_scale) if rows.sample_weights[i] else 1
    get_elementary_kernels().log(rows.rows, rows.em_logs, rows.em_logs)


cdef double _compute_weight_step(RowState* rows, StudentTShape shape, double outputs,
                                 AndersonAccelerator* accelerator) noexcept nogil:
    """Write the step that allows for each row's influence on its own distance. Return its size."""
    cdef Py_ssize_t i
    cdef double scale = exp(shape.log_scale), inverse_scale = 1 / scale, mean = 0
    cdef double* self_influences = rows.leverages
    cdef double* step = accelerator.residual
    for i in range(rows.rows):
        self_influences[i] = rows.weights[i] * (rows.distances[i] + 2 * rows.leverages[i])
        rows.distances[i] *= inverse_scale
        rows.t_weights[i] *= scale
    get_row_weight_kernels().compute_weight_factors(rows.rows, rows.distances, rows.t_weights, self_influences,
                                                    shape.df, outputs, step)
    get_elementary_kernels().log(rows.rows, step, step)
    for i in range(rows.rows):
        step[i] = min(max(step[i], -MAX_LOG_DECREASE), MAX_LOG_INCREASE) if rows.sample_weights[i] else 0
        mean += rows.sample_weights[i] * step[i]
    cdef double error = find_max_abs(step, rows.rows)
    for i in range(rows.rows):
        step[i] = step[i] - mean if rows.sample_weights[i] else 0
        accelerator.image[i] = rows.logs[i] + step[i]
    return error


cdef void _cache_iterate(RowGramCache* cache, const RowState* rows, Py_ssize_t count) noexcept nogil:
    cdef size_t size = rows.rows * sizeof(double)
    cache.rows, cache.first = count, 0
    memcpy(cache.weights, rows.weights, size)
    memcpy(cache.t_weights, rows.t_weights, size)
    memcpy(cache.distances, rows.distances, size)
    memcpy(cache.leverages, rows.leverages, size)


cdef bint _run_inner_iteration(RowState* rows, const IterationState* state, StudentTShape shape, double error,
                               AndersonAccelerator* accelerator) noexcept nogil:
    """Iterate on distances that are extrapolated from the cache, and make the result the accelerator's step.

    This is close to Newton's method, and reads no data.
    """
    cdef RowGramCache* cache = state.gram_cache
    cdef AndersonAccelerator* inner_accelerator = &rows.inner_accelerator
    cdef size_t size = rows.rows * sizeof(double)
    cdef double outputs = cache.basis.outputs, inner_error = INFINITY
    cdef Py_ssize_t i, _
    if not (cache.has_products and error < MAX_INNER_ERROR):
        return False
    memcpy(rows.origin, rows.logs, size)
    memcpy(inner_accelerator.residual, accelerator.residual, size)
    memcpy(inner_accelerator.image, accelerator.image, size)
    inner_accelerator.count = 0
    extrapolate_iterate(inner_accelerator)
    for _ in range(MAX_INNER_STEPS):
        memcpy(rows.logs, inner_accelerator.image, size)
        _set_weights(rows)
        if not extrapolate_distances(cache, rows.weights, rows.distances):
            break
        memcpy(rows.leverages, cache.leverages, size)
        _fit_shape(rows, state, outputs, &shape)
        inner_error = _compute_weight_step(rows, shape, outputs, inner_accelerator)
        extrapolate_iterate(inner_accelerator)
        if not inner_error > INNER_TOLERANCE * error:
            break
    memcpy(rows.logs, rows.origin, size)
    if not inner_error < error:
        return False
    for i in range(cache.rows):
        accelerator.image[i] = inner_accelerator.image[i]
        accelerator.residual[i] = inner_accelerator.image[i] - rows.logs[i]
    return True


cdef void _start_from_cache(RowState* rows, const IterationState* state, WeightIterationState* progress,
                            AndersonAccelerator* accelerator) noexcept nogil:
    """Initialize the log weights from the previous window's cache."""
    cdef const RowGramCache* cache = state.gram_cache
    cdef size_t size = rows.rows * sizeof(double)
    cdef StudentTShape shape = StudentTShape(state.df, 0)
    cdef double outputs = cache.basis.outputs
    get_elementary_kernels().log(cache.rows, cache.t_weights, rows.logs)
    _set_weights(rows)
    memcpy(rows.distances, cache.distances, size)
    memcpy(rows.leverages, cache.leverages, size)
    _fit_shape(rows, state, outputs, &shape)
    cdef double error = _compute_weight_step(rows, shape, outputs, accelerator)
    progress.has_logs, progress.used_cache = True, _run_inner_iteration(rows, state, shape, error, accelerator)
    if progress.used_cache:
        # The start is already about as accurate as float32 passes could make it.
        progress.step_norm, progress.use_float32 = _estimate_step_norm(rows, accelerator.residual, error), False
    if error < INFINITY:
        memcpy(rows.logs, accelerator.image, size)


cdef double _estimate_step_norm(const RowState* rows, const double* step, double largest) noexcept nogil:
    """Return about how far a step in the log weights moves the whitened parameters, where rows partly cancel."""
    cdef Py_ssize_t i
    cdef double squares = 0
    for i in range(rows.rows):
        squares += (rows.sample_weights[i] * step[i]) ** 2
    return max(4 * sqrt(squares), largest / 100)


cdef int _solve_at_weights(Workspace* work, RowState* rows, double tol, bint* use_float32) noexcept nogil:
    cdef MomentRequest request = create_request(NULL, WEIGHTING_SAMPLE, INFINITY, sums_moments=True)
    request.use_float32 = use_float32[0]
    request.row_weights = rows.weights
    _set_weights(rows)
    memset(work.dependent, 0, work.basis.outputs)
    cdef int status = STATUS_STALE
    if rows.has_float64_sums and benefits_from_float32(work):
        status = update_moments(work, rows.weights, rows.summed_weights, tol / 100)
    if status == STATUS_STALE:
        status = solve_with_refinement(work, &request)
    use_float32[0], rows.has_float64_sums = request.use_float32, status == STATUS_OK and not request.use_float32
    memcpy(rows.summed_weights, rows.weights, rows.rows * sizeof(double))
    if status == STATUS_BAD_INPUT or (status == STATUS_OK and count_aliased(&work.scatter)):
        return STATUS_UNBOUNDED
    return status


cdef void _restore_em_step(RowState* rows, WeightIterationState* progress,
                           AndersonAccelerator* accelerator) noexcept nogil:
    memcpy(rows.logs, rows.fallback, rows.rows * sizeof(double))
    progress.is_trial, progress.rate, accelerator.count = False, 1, 0


cdef int _refit_basis(Workspace* work, Basis* fitted, IterationState* state, RowState* rows,
                      WeightIterationState* progress, AndersonAccelerator* accelerator) noexcept nogil:
    """Write the least-squares fit at the current weights to `fitted`."""
    state.count += 1
    progress.use_float32 = progress.use_float32 and state.count < state.max_iter
    cdef int status = _solve_at_weights(work, rows, state.tol, &progress.use_float32)
    if status == STATUS_UNBOUNDED and progress.is_trial:
        _restore_em_step(rows, progress, accelerator)
        status = _solve_at_weights(work, rows, state.tol, &progress.use_float32)
    if status != STATUS_OK:
        return status
    update_basis(work, fitted, True, True)
    if progress.use_float32 and not work.basis.has_coef:
        # Residuals are less correlated than outputs, so float32 sums of their products round less.
        update_basis(work, &work.basis, False, False)
    return status


cdef int _measure_rows(Workspace* work, const Basis* fitted, IterationState* state, RowState* rows,
                       WeightIterationState* progress) noexcept nogil:
    """Find the distances, and a first df if the fit is the normal one."""
    cdef RowGeometry geometry = RowGeometry(rows.leverages, NULL, 0)
    cdef MomentRequest request = create_request(fitted, WEIGHTING_STUDENT, INFINITY, sums_moments=False)
    request.distances = rows.distances
    request.geometry = &geometry
    cdef double sums[FIRST_MOMENT]
    if state.gram_cache != NULL:
        geometry.coordinates, geometry.stride = state.gram_cache.coordinates, state.gram_cache.stride
    request.use_float32 = progress.use_float32 and (
        state.count > 0 or estimate_rounding_error(work, fitted, False) < 1e-12)
    cdef int status = work.source.run(work.source, work.team, &request, sums)
    if status == STATUS_OK and sums[SUM_OUTLIER_COUNT] and request.use_float32:
        # The row may be beyond float32's range only.
        request.use_float32 = progress.use_float32 = False
        status = work.source.run(work.source, work.team, &request, sums)
    if status == STATUS_OK and sums[SUM_OUTLIER_COUNT]:
        return STATUS_UNBOUNDED if state.count else STATUS_STALE
    if state.gram_cache != NULL:
        _cache_iterate(state.gram_cache, rows, work.source.row_count)
    if status == STATUS_OK and state.df == INFINITY:
        state.df = estimate_df_from_kurtosis(fitted.outputs, sums + SUM_LOG, sums[SUM_WEIGHT], &state.penalty)
    return status


cdef int _step_weights(Workspace* work, const Basis* fitted, IterationState* state, RowState* rows,
                       WeightIterationState* progress, AndersonAccelerator* accelerator) noexcept nogil:
    """Test the current weights by their distances, and move to the next. Return a status if the fit ends here."""
    cdef StudentTShape shape = StudentTShape(state.df, 0)
    cdef double outputs = fitted.outputs
    cdef double objective = _fit_shape(rows, state, outputs, &shape)
    objective += compute_penalty(&state.penalty, shape.df) - compute_basis_log_det(fitted) / 2
    _set_em_logs(rows, shape, outputs)
    cdef double error = _compute_weight_step(rows, shape, outputs, accelerator) if progress.has_logs else INFINITY
    if progress.is_trial and not is_step_accepted(work, fitted, state, objective, error, progress.use_float32
                                                  or progress.used_float32):
        _restore_em_step(rows, progress, accelerator)
        progress.use_float32 = progress.use_float32 and state.error > 1e-2
        return UNFINISHED
    cdef bint used_cache = state.starts_from_cache and _run_inner_iteration(rows, state, shape, error, accelerator)
    cdef double step_norm = _estimate_step_norm(rows, accelerator.residual, error)
    if used_cache and progress.used_cache:
        progress.rate = 2 * step_norm / progress.step_norm  # the next step may converge at half this rate
    # Near float32's precision, the last change does not indicate the rate.
    elif progress.is_trial and (error > MIN_FLOAT32_ERROR / 3 or not progress.used_float32):
        progress.rate = max(step_norm / progress.step_norm, progress.rate / 4)
    if progress.used_float32 and not progress.use_float32:
        restart_if_noisy(accelerator, state, error)
    progress.step_norm, progress.used_float32, progress.used_cache = step_norm, progress.use_float32, used_cache
    state.df = shape.df
    restart_if_nonlinear(work, accelerator, state, error)
    cdef int status = accept_point(work, fitted, state, objective, error, INFINITY if progress.use_float32
                                   else step_norm)
    if status != UNFINISHED:
        return status
    if progress.has_logs:
        extrapolate_iterate(accelerator)
    memcpy(rows.logs, accelerator.image if progress.has_logs else rows.em_logs, rows.rows * sizeof(double))
    rows.fallback, rows.em_logs = rows.em_logs, rows.fallback
    if (not progress.use_float32 and progress.rate < FAST_RATE and step_norm * progress.rate <= state.tol
            and shape.df < MAX_DF / 2):
        # This step is known to be small and to remove most of the error, so its result needs no distances.
        state.count += 1
        return _solve_at_weights(work, rows, state.tol, &progress.use_float32)
    if not progress.has_logs and fabs(shape.log_scale) < 1e-6:
        progress.use_float32 = False  # the start is stationary already, and float32 could only add error
    progress.is_trial, progress.has_logs = progress.has_logs, True
    cdef double noise = FLOAT32_NOISE * (work.cancellation * work.scatter_amplification) ** 2
    progress.use_float32 = (progress.use_float32 and error > MIN_FLOAT32_ERROR
                            and error * max(progress.rate, 0.05) > 2 * noise
                            and step_norm * max(progress.rate, 0.05) ** 2 > state.tol)
    return UNFINISHED


cdef int _iterate_weights(Workspace* work, Basis* fitted, bint from_equal_weights, IterationState* state,
                          RowState* rows, AndersonAccelerator* accelerator) noexcept nogil:
    cdef WeightIterationState progress = WeightIterationState(has_logs=from_equal_weights, is_trial=False,
                                                              use_float32=not work.basis.has_coef, used_float32=True,
                                                              used_cache=False, step_norm=INFINITY, rate=FAST_RATE)
    cdef int status = STATUS_OK
    if state.starts_from_cache:
        _start_from_cache(rows, state, &progress, accelerator)
    if state.gram_cache != NULL:
        state.gram_cache.has_products &= state.starts_from_cache
        status = reserve_gram_cache(state.gram_cache, fitted, work.source.row_count)
    if state.starts_from_cache and status == STATUS_OK:
        status = _refit_basis(work, fitted, state, rows, &progress, accelerator)
    while status == STATUS_OK:
        status = _measure_rows(work, fitted, state, rows, &progress)
        if status != STATUS_OK or state.df == INFINITY:
            break
        status = _step_weights(work, fitted, state, rows, &progress, accelerator)
        if status != UNFINISHED:
            break
        status = _refit_basis(work, fitted, state, rows, &progress, accelerator)
    if state.gram_cache != NULL and status != STATUS_NO_MEMORY:
        cache_basis(state.gram_cache, fitted)
    return status


cdef int iterate_weights(Workspace* work, Basis* start, bint from_equal_weights, IterationState* state) noexcept nogil:
    cdef RowState rows
    cdef AndersonAccelerator accelerator
    cdef int status = open_accelerator(&accelerator, work.source.row_count)
    status |= open_accelerator(&rows.inner_accelerator, work.source.row_count * state.starts_from_cache)
    status |= _open_rows(&rows, work)
    if status == STATUS_OK:
        status = _iterate_weights(work, start, from_equal_weights, state, &rows, &accelerator)
    close_accelerator(&accelerator)
    close_accelerator(&rows.inner_accelerator)
    free_aligned(rows.sample_weights)
    return status
