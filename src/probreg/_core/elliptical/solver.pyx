"""The driver of a normal or t fit: the start, the choice of iteration, and the estimate."""

from libc.math cimport INFINITY, expm1, fabs, sqrt

from probreg._core.elliptical.df_grid cimport (
    GRID_MAX_ITER, LIGHT_TAIL_DF, DfGrid, advance_df_grid, create_df_grid, needs_df_grid,
)
from probreg._core.elliptical.df_penalty cimport (
    DfPenalty, compute_large_sample_size, compute_penalty, create_df_penalty, create_zero_penalty,
)
from probreg._core.elliptical.df_search cimport compute_log_density_from_sums
from probreg._core.elliptical.estimates cimport solve_normal, write_information, write_solution
from probreg._core.elliptical.least_squares cimport (
    STATUS_SINGULAR, STATUS_STALE, STATUS_UNBOUNDED, Workspace, assign_basis_buffers, close_workspace,
    compute_basis_log_det, count_basis_elements, needs_feature_whitening, open_workspace, reset_basis,
    solve_with_refinement, update_basis,
)
from probreg._core.elliptical.moment_pass cimport (
    FIRST_MOMENT, SUM_LOG, SUM_OUTLIER_COUNT, SUM_WEIGHT, WEIGHTING_DAMPED, WEIGHTING_SAMPLE, WEIGHTING_STUDENT, Basis,
    MomentRequest, create_request,
)
from probreg._core.elliptical.row_gram_cache cimport advance_window, has_high_leverage_row
from probreg._core.elliptical.row_sample cimport RowSample, check_sample_fit, close_sample, open_sample
from probreg._core.elliptical.t_iteration cimport IterationState
from probreg._core.elliptical.t_parameters cimport iterate_parameters
from probreg._core.elliptical.t_weights cimport iterate_weights
from probreg._core.linalg.factorization cimport count_aliased, invert_lower
from probreg._core.runtime.blocks cimport allocate_aligned, free_aligned
from probreg._core.runtime.reduction cimport allocate_large
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_NOT_CONVERGED, STATUS_OK, STATUS_STOPPED
from probreg._core.runtime.weight_sums cimport WeightSummary, compute_weight_summary


cdef enum:
    # With more rows than this for each output, no single row influences its own weight.
    ROWS_PER_OUTPUT = 200
    MAX_SAMPLE_ITER = 30

cdef double INITIAL_DF = 4
cdef double SAMPLE_TOLERANCE = 0.5  # in standard errors
cdef double MIN_SAMPLE_DF = 1  # below this, the likelihood has many maxima, and least squares leads to higher ones
# Past this error, the last step changes the log-likelihood enough to need a pass of its own. With a ridge
# penalty, the likelihood is not stationary, and any step does.
cdef double LOGLIK_PASS_ERROR = 5e-5


cdef inline bint _is_interrupted(int status) noexcept nogil:
    return status == STATUS_NO_MEMORY or status == STATUS_STOPPED


cdef bint _has_influential_rows(const Workspace* work) noexcept nogil:
    cdef const MomentSource* source = work.source
    cdef Py_ssize_t outputs = work.basis.outputs, i
    cdef double total = 0, squares = 0, weight
    if not source.in_memory or outputs < 8:
        return False
    if source.row_count < ROWS_PER_OUTPUT * outputs:
        return True
    # Below 24 outputs, the per-row state would be larger than the data.
    for i in range(source.row_count if source.rows.weights != NULL and outputs >= 24 else 0):
        weight = source.rows.weights[i] * work.basis.weight_scale
        total, squares = total + weight, squares + weight * weight
    return total * total < ROWS_PER_OUTPUT * outputs * squares


cdef int _rank_features(Workspace* work, EllipticalEstimate* estimate) noexcept nogil:
    """Solve for the features alone, with the sample weights."""
    cdef MomentRequest request = create_request(NULL, WEIGHTING_SAMPLE, INFINITY, sums_moments=True)
    cdef Py_ssize_t outputs = work.basis.outputs
    reset_basis(work)
    work.basis.outputs = 0
    cdef int status = solve_with_refinement(work, &request)
    if status == STATUS_OK:
        write_information(work, estimate)
    work.basis.outputs = outputs
    return status


cdef void _load_warm_start(Workspace* work, const EllipticalEstimate* start, Basis* basis) noexcept nogil:
    """Make `basis` whiten the residuals of an earlier fit."""
    cdef Py_ssize_t width = basis.width, outputs = basis.outputs, features = width - basis.intercept, i, j, column
    cdef double level, slope, scale
    for i in range(outputs):
        level, scale = start.level[i] - basis.shift[width + i], basis.scale[width + i]
        for j in range(features):
            column, slope = basis.intercept + j, start.coef[i * features + j]
            level += slope * (basis.shift[column] - start.centre[j])
            basis.negative_coef[i * width + column] = (
                0 if work.dropped[column] else -slope * scale / basis.scale[column])
        if basis.intercept:
            basis.negative_coef[i * width] = -level * scale
        for j in range(outputs):
            basis.scatter.root[i * outputs + j] = start.root[i * outputs + j] * scale if j <= i else 0
    invert_lower(work.team, outputs, basis.scatter.root, basis.scatter.inverse)
    basis.has_coef = basis.scatter.is_active = True


cdef int _run_iteration(Workspace* work, const EllipticalEstimate* start, Basis* row_basis, bint from_equal_weights,
                        IterationState* state) noexcept nogil:
    """Iterate from an earlier fit or, without one, from the solution in the workspace."""
    cdef int status
    if row_basis != NULL:
        update_basis(work, row_basis, True, start == NULL)
        if start != NULL and not state.starts_from_cache:
            _load_warm_start(work, start, row_basis)
        status = iterate_weights(work, row_basis, from_equal_weights, state)
        if status != STATUS_STALE:
            return status
    state.gram_cache = NULL
    if start == NULL:
        update_basis(work, &work.basis, needs_feature_whitening(work), True)
    else:
        _load_warm_start(work, start, &work.basis)
    return iterate_parameters(work, state)


cdef int _finish_estimate(Workspace* work, IterationState* state, EllipticalEstimate* estimate) noexcept nogil:
    cdef Basis basis = work.basis
    cdef MomentRequest request = create_request(&basis, WEIGHTING_STUDENT, state.df, sums_moments=False)
    cdef double sums[FIRST_MOMENT]
    cdef double weight_sum = estimate.weight_sum
    cdef double mean_loglik = state.objective - compute_penalty(&state.penalty, state.df)
    cdef double* memory
    cdef int status = STATUS_OK
    if state.error > LOGLIK_PASS_ERROR or work.alpha:
        memory = <double*>allocate_aligned(count_basis_elements(&basis) * sizeof(double))
        if memory == NULL:
            return STATUS_NO_MEMORY
        assign_basis_buffers(&basis, memory)
        update_basis(work, &basis, True, True)
        status = work.source.run(work.source, work.team, &request, sums)
        mean_loglik = compute_log_density_from_sums(state.df, basis.outputs, compute_basis_log_det(&basis),
                                                    sums + SUM_LOG, sums[SUM_WEIGHT])
        free_aligned(memory)
    write_solution(work, estimate)
    estimate.df, estimate.n_iter = state.df, state.count
    estimate.weight_sum, estimate.loglik = weight_sum, weight_sum * mean_loglik
    return status


cdef inline double _count_coefficients(const Workspace* work) noexcept nogil:
    """Return the rank of the features, which must be final."""
    cdef Py_ssize_t rank = work.basis.width, j
    for j in range(work.basis.width):
        rank -= work.dropped[j]
    return rank


cdef int _subtract_ridge(const Workspace* work, const EllipticalEstimate* estimate,
                         double* coefficient_count) noexcept nogil:
    """Reduce the rank to the trace of the ridge's hat matrix."""
    cdef Py_ssize_t width = work.basis.width, i, j
    cdef double total = 0
    cdef double* inverse = <double*>allocate_aligned((width * width + 1) * sizeof(double))
    if inverse == NULL:
        return STATUS_NO_MEMORY
    invert_lower(work.team, width, estimate.information, inverse)
    for i in range(width):
        for j in range(work.basis.intercept, 0 if work.dropped[i] else i + 1):
            total += (inverse[i * width + j] * estimate.information_scale[j]) ** 2
    free_aligned(inverse)
    coefficient_count[0] = max(coefficient_count[0] - work.alpha * total, <double>work.basis.intercept)
    return STATUS_OK


cdef DfPenalty _create_penalty(const Workspace* work, const EllipticalOptions* options,
                               double coefficient_count) noexcept nogil:
    cdef double outputs = work.basis.outputs
    if options.df or not options.adjusts_df:
        return create_zero_penalty()
    cdef DfPenalty penalty = create_df_penalty(options.observation_count, outputs, coefficient_count,
                                               outputs * (outputs + 1) / 2)
    # The coefficients can interpolate the rows with the largest weights. Unless df far exceeds the ratio of their
    # weight to that of the other rows, the fit treats those as outliers and its scale vanishes. Fitted to simulation.
    cdef double exponent = 10 * options.concentration * (coefficient_count * penalty.weight) ** 1.5
    penalty.pole = max(penalty.pole, expm1(min(exponent, 8)))
    return penalty


cdef inline bint _may_be_normal(const Workspace* work, const EllipticalOptions* options, double df) noexcept nogil:
    """Return True if `df` is so large that the kurtosis may give inf, which the iteration cannot reach."""
    if options.df or not options.adjusts_df:
        return False
    cdef DfPenalty penalty = _create_penalty(work, options, 0)
    return penalty.allows_normal and df > penalty.mesokurtic_df / 2


cdef inline double _compute_objective(const DfPenalty* penalty, const EllipticalEstimate* estimate) noexcept nogil:
    return estimate.loglik / estimate.weight_sum + compute_penalty(penalty, estimate.df)


cdef inline IterationState _create_state(double df, bint free_df, double tol, int max_iter) noexcept nogil:
    return IterationState(df=df, free_df=free_df, penalty=create_zero_penalty(), tol=tol, max_iter=max_iter, count=0,
                          objective=-INFINITY, error=INFINITY, log_det=0, halfway_log_det=-INFINITY, gram_cache=NULL,
                          starts_from_cache=False)


cdef int _fit_from_start(Workspace* work, const EllipticalOptions* options, const EllipticalEstimate* start,
                         Basis* row_basis, double df, bint from_equal_weights,
                         EllipticalEstimate* estimate) noexcept nogil:
    cdef IterationState state = _create_state(options.df or df, options.df == 0, options.tol, options.max_iter)
    cdef double coefficient_count = _count_coefficients(work)
    if state.free_df and options.adjusts_df:
        if work.alpha and _subtract_ridge(work, estimate, &coefficient_count) != STATUS_OK:
            return STATUS_NO_MEMORY
        state.penalty = _create_penalty(work, options, coefficient_count)
        if state.df <= state.penalty.pole:
            state.df = 2 * state.penalty.pole
    state.gram_cache = estimate.gram_cache
    if state.gram_cache != NULL and row_basis != NULL and start != NULL and start != estimate:
        state.starts_from_cache = advance_window(state.gram_cache, work.team, &work.source.rows, state.df)
    cdef int status = _run_iteration(work, start, row_basis, from_equal_weights, &state), finish_status
    estimate.df = state.df
    if status != STATUS_OK and status != STATUS_NOT_CONVERGED:
        return status
    estimate.gram_cache = NULL if state.df == INFINITY else state.gram_cache
    if state.df == INFINITY:
        reset_basis(work)
        return solve_normal(work, estimate)
    finish_status = _finish_estimate(work, &state, estimate)
    return status if finish_status == STATUS_OK else finish_status


cdef int _fit_from_least_squares(Workspace* work, const EllipticalOptions* options, Basis* row_basis,
                                 EllipticalEstimate* estimate) noexcept nogil:
    """Start from least squares, in which only extreme outliers are down-weighted."""
    cdef MomentRequest request = create_request(NULL, WEIGHTING_DAMPED, INFINITY, sums_moments=True)
    request.use_float32 = row_basis != NULL
    reset_basis(work)
    cdef int status = solve_with_refinement(work, &request)
    if status != STATUS_OK:
        return status
    cdef bint damped = work.sums[SUM_OUTLIER_COUNT] > 0, singular = count_aliased(&work.scatter) > 0
    write_information(work, estimate)
    if not (singular or damped or request.use_float32):
        return _fit_from_start(work, options, NULL, row_basis, INFINITY, True, estimate)
    write_solution(work, estimate)
    if singular:
        return STATUS_SINGULAR
    status = _rank_features(work, estimate)
    if status != STATUS_OK:
        return status
    status = _fit_from_start(work, options, estimate, row_basis, INITIAL_DF if damped else INFINITY, not damped,
                             estimate)
    if status == STATUS_OK and damped and _may_be_normal(work, options, estimate.df):
        # The damped start's kurtosis is not valid, so test that of this fit.
        return _rank_features(work, estimate) or _fit_from_start(work, options, estimate, row_basis, INFINITY, False,
                                                                 estimate)
    return status


cdef int _restart_from_cauchy(Workspace* work, const EllipticalOptions* options,
                              EllipticalEstimate* estimate) noexcept nogil:
    """Replace the estimate if a Cauchy fit leads to a higher maximum. Each stage may end the search early."""
    cdef DfPenalty penalty = _create_penalty(work, options, _count_coefficients(work))
    cdef double best_objective = _compute_objective(&penalty, estimate), max_step = 0
    cdef IterationState state = _create_state(1, False, 0, 1)
    cdef Py_ssize_t i
    _load_warm_start(work, estimate, &work.basis)
    cdef int status = iterate_parameters(work, &state)
    for i in range(work.basis.outputs * work.basis.width):
        max_step = max(max_step, fabs(work.whitened_step[i]))
    if status != STATUS_NOT_CONVERGED or max_step < 0.05:
        return status
    update_basis(work, &work.basis, False, True)
    state = _create_state(1, False, 0.01, 30)
    status = iterate_parameters(work, &state)
    if ((status != STATUS_OK and status != STATUS_NOT_CONVERGED)
            or state.objective < estimate.loglik / estimate.weight_sum - 0.05):
        return status
    update_basis(work, &work.basis, False, True)
    state = _create_state(max(2 * penalty.pole, 1), True, options.tol, options.max_iter)
    state.penalty = penalty
    status = iterate_parameters(work, &state)
    if status != STATUS_OK or state.df > LIGHT_TAIL_DF or state.objective <= best_objective:
        return status
    estimate.gram_cache = NULL
    return _finish_estimate(work, &state, estimate)


cdef int _try_heavier_tails(Workspace* work, const EllipticalOptions* options,
                            EllipticalEstimate* estimate) noexcept nogil:
    """Guard against masking: a large cluster of outliers shifts the normal fit, so that df is overestimated."""
    cdef Py_ssize_t outputs = work.basis.outputs
    # With few rows, such a maximum is only the boundary of the unbounded region.
    if work.source.row_count < 5 * work.basis.width * (1 + outputs):
        return STATUS_OK
    cdef double* memory = <double*>allocate_aligned(2 * outputs * outputs * sizeof(double))
    if memory == NULL:
        return STATUS_NO_MEMORY
    work.scatter.lower, work.residual_moments = memory, memory + outputs * outputs
    cdef int status = _restart_from_cauchy(work, options, estimate)
    free_aligned(memory)
    return status if _is_interrupted(status) else STATUS_OK


cdef bint _is_small_sample(const Workspace* work) noexcept nogil:
    """Return True if the fit adapts to each row, so that its distances misstate the tails."""
    cdef const MomentSource* source = work.source
    cdef double outputs = work.basis.outputs
    cdef double large_size = compute_large_sample_size(outputs, work.basis.width, outputs * (outputs + 1) / 2)
    cdef Py_ssize_t count = 0, i
    if not source.in_memory or source.rows.weights == NULL:
        return source.row_count < large_size
    for i in range(source.row_count):
        count += source.rows.weights[i] > 0
        if count >= large_size:
            return False
    return True


cdef int _search_df_grid(Workspace* work, const EllipticalOptions* options, const DfPenalty* penalty, Basis* row_basis,
                         double cold_objective, EllipticalEstimate* estimate) noexcept nogil:
    """Keep the best of the cold estimate, the fits on a grid of df, and the maximum nearest to the best of those.

    Where the objective rises until the fit degenerates there is no such maximum, and the grid's df is the estimate.
    """
    cdef EllipticalOptions fixed = options[0]
    cdef DfGrid grid = create_df_grid(work.basis.outputs, penalty.pole)
    cdef int status
    fixed.max_iter = min(options.max_iter, GRID_MAX_ITER)
    while grid.df:
        fixed.df = grid.df
        status = _fit_from_least_squares(work, &fixed, row_basis, estimate)
        if _is_interrupted(status):
            return status
        advance_df_grid(&grid, _compute_objective(penalty, estimate) if status == STATUS_OK else -INFINITY)
    if grid.best_df == 0:
        return _fit_from_least_squares(work, options, row_basis, estimate)
    fixed.df = grid.best_df
    status = _fit_from_least_squares(work, &fixed, row_basis, estimate)
    if status != STATUS_OK:
        return status
    status = _rank_features(work, estimate) or _fit_from_start(work, options, estimate, row_basis, fixed.df, False,
                                                               estimate)
    if _is_interrupted(status) or (
            status == STATUS_OK and _compute_objective(penalty, estimate) > max(grid.best_objective, cold_objective)):
        return status
    return _fit_from_least_squares(work, &fixed if grid.best_objective > cold_objective else options, row_basis,
                                   estimate)


cdef inline bint _needs_grid(const Workspace* work, const EllipticalOptions* options, int status,
                             const EllipticalEstimate* estimate) noexcept nogil:
    cdef bint has_failed = status == STATUS_UNBOUNDED or (
        status == STATUS_NOT_CONVERGED and options.max_iter >= GRID_MAX_ITER)
    if options.df or work.alpha or not (status == STATUS_OK or has_failed):
        return False
    return needs_df_grid(estimate.df, has_failed, options.adjusts_df, work.basis.outputs) and _is_small_sample(work)


cdef int _fit_sample(const Workspace* work, EllipticalOptions options, EllipticalEstimate* estimate) noexcept nogil:
    """Fit a sample of the rows, to less than its sampling error. Return STATUS_OK if the fit is a safe start."""
    cdef RowSample sample
    cdef int status = open_sample(work, &sample)
    if status == STATUS_OK:
        options.tol, options.max_iter = SAMPLE_TOLERANCE / sqrt(sample.source.row_count), MAX_SAMPLE_ITER
        count_observations(&sample.source.rows, True, &options)
        status = (_fit_source(work.team, &sample.source, &options, NULL, estimate, allows_sample=False)
                  or check_sample_fit(work, &sample, estimate))
    close_sample(&sample)
    return status


cdef int _fit_from_sample(Workspace* work, const EllipticalOptions* options, Basis* row_basis,
                          EllipticalEstimate* estimate) noexcept nogil:
    """Start from the fit to a sample. Return STATUS_UNBOUNDED if the fit has to start from least squares instead."""
    cdef int status = _fit_sample(work, options[0], estimate)
    if status == STATUS_OK and estimate.df >= MIN_SAMPLE_DF and (options.df or estimate.df <= LIGHT_TAIL_DF):
        status = _rank_features(work, estimate) or _fit_from_start(work, options, estimate, row_basis, estimate.df,
                                                                   False, estimate)
        if status == STATUS_OK or status == STATUS_NOT_CONVERGED:
            return status
    return status if _is_interrupted(status) else STATUS_UNBOUNDED


cdef int _fit_student(Workspace* work, const EllipticalOptions* options, const EllipticalEstimate* start,
                      Basis* row_basis, bint allows_sample, EllipticalEstimate* estimate) noexcept nogil:
    cdef int status = STATUS_UNBOUNDED
    cdef DfPenalty penalty
    if (start != NULL and (options.df or start.df < INFINITY) and not has_high_leverage_row(estimate.gram_cache)
            and not _may_be_normal(work, options, start.df)):
        status = _rank_features(work, estimate) or _fit_from_start(work, options, start, row_basis, start.df, False,
                                                                   estimate)
    elif allows_sample and estimate.gram_cache == NULL:
        status = _fit_from_sample(work, options, row_basis, estimate)
    # A degenerate fit or a local maximum may be due to the start, which a cold fit rules out.
    if (status == STATUS_UNBOUNDED or _needs_grid(work, options, status, estimate) or (status == STATUS_OK and (
            has_high_leverage_row(estimate.gram_cache) or _may_be_normal(work, options, estimate.df)))):
        status = _fit_from_least_squares(work, options, row_basis, estimate)
    if _needs_grid(work, options, status, estimate):
        penalty = _create_penalty(work, options, _count_coefficients(work))
        return _search_df_grid(work, options, &penalty, row_basis, _compute_objective(&penalty, estimate)
                               if status == STATUS_OK else -INFINITY, estimate)
    if status == STATUS_OK and options.df == 0 and estimate.df > LIGHT_TAIL_DF and not work.alpha:
        return _try_heavier_tails(work, options, estimate)
    return status


cdef void count_observations(const EllipticalRows* rows, bint has_relative_weights,
                             EllipticalOptions* options) noexcept nogil:
    options.observation_count, options.concentration = rows.outputs.rows, 0
    if rows.weights == NULL:
        return
    cdef WeightSummary summary = compute_weight_summary(rows.weights, rows.outputs.rows)
    options.observation_count = summary.effective_size if has_relative_weights else summary.total
    options.concentration = 1 - summary.effective_size / summary.positive_count if has_relative_weights else 0


cdef int fit_elliptical(Team* team, const MomentSource* source, const EllipticalOptions* options,
                        const EllipticalEstimate* start, EllipticalEstimate* estimate) noexcept nogil:
    return _fit_source(team, source, options, start, estimate, allows_sample=True)


cdef int _fit_source(Team* team, const MomentSource* source, const EllipticalOptions* options,
                     const EllipticalEstimate* start, EllipticalEstimate* estimate, bint allows_sample) noexcept nogil:
    cdef Workspace work
    cdef Basis row_basis
    cdef double* memory = NULL
    cdef int status = open_workspace(&work, team, source, options.intercept, options.alpha, estimate)
    if status == STATUS_OK and options.df == INFINITY:
        estimate.gram_cache = NULL
        status = solve_normal(&work, estimate)
    elif status == STATUS_OK and _has_influential_rows(&work):
        row_basis = work.basis
        memory = <double*>allocate_large(count_basis_elements(&row_basis) * sizeof(double))
        assign_basis_buffers(&row_basis, memory)
        status = STATUS_NO_MEMORY if memory == NULL else _fit_student(&work, options, start, &row_basis, allows_sample,
                                                                      estimate)
    elif status == STATUS_OK:
        status = _fit_student(&work, options, start, NULL, allows_sample, estimate)
    free_aligned(memory)
    close_workspace(&work)
    return status
