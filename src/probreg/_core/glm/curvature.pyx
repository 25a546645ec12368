"""The Hessian model: a triangular factor or a diagonal, with L-BFGS corrections from the last steps."""

from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy

from probreg._core.glm.newton_state cimport (
    ALIASED, FREE, MODEL_DIAGONAL, MODEL_FACTOR, STATUS_COLD_START_NEEDED, add_multiple, compute_generic_weight,
    compute_predictor_unit, estimate_noise_variance, get_mean_information, get_trial_gradient, get_trial_hessian,
    reserve_lower, run_at_iterate, run_trial, set_trial,
)
from probreg._core.glm.pass_source cimport PASS_GRADIENT, PASS_HESSIAN, PASS_ROOT, TOTAL_WEIGHT
from probreg._core.glm.penalty cimport add_penalty_hessian, add_penalty_root, get_penalty_diagonal
from probreg._core.linalg.blas cimport compute_dot_product
from probreg._core.linalg.factorization cimport (
    estimate_condition_number, factor_gram, factor_householder, solve_backward, solve_factored,
)
from probreg._core.linalg.triangles cimport UPPER_ZERO, TriangleScaling, scale_lower
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_OK
from probreg._core.runtime.thread_team cimport run_tasks


cdef enum:
    # From this many parameters on, the vectors of the L-BFGS recursion divide into chunks.
    MIN_CHUNKED_SIZE = 16384
    CHUNK_COUNT = 16


# The condition numbers of the scaled design up to which a Hessian is accurate for steps, and for standard errors.
cdef double FLOAT32_STEP_CONDITION = 300, FLOAT32_ERROR_CONDITION = 8
# A high-leverage row's rounding errors do not average out. With fewer parameters than this, float64 costs little more,
# and so takes over at a lower condition number.
cdef double NARROW_SIZE = 24, NARROW_FLOAT32_ERROR_CONDITION = 3
cdef double FLOAT64_STEP_CONDITION = 1e6, FLOAT64_ERROR_CONDITION = 2e4
# Householder QR expands indexed columns, so for them it is used only up to this many operations.
cdef double MAX_EXPANDED_WORK = 3e10
cdef double NEGLIGIBLE_CYCLES = 1e5, PASS_OVERHEAD_CYCLES = 2e4
# Outside this range of the mean information, float32 products could overflow or underflow.
cdef double MIN_FLOAT32_INFORMATION = 1e-15, MAX_FLOAT32_INFORMATION = 1e15
# The length of the step that tests a null vector, in units of the predictor's noise, and the change of the objective
# that counts as none, in units of the noise variance.
cdef double NULL_STEP = 1e8, FLOAT32_NULL_STEP = 2e3, NULL_STEP_TOLERANCE = 1e-6
# Centering reduces a column's information to no less than this fraction.
cdef double MIN_CENTERED_FRACTION = 1e-8


cdef struct RecursionContext:
    Py_ssize_t size
    double* direction
    double factor
    const double* addend
    const double* vector
    const double* pair
    double projections[<int>CHUNK_COUNT]
    double curvatures[<int>CHUNK_COUNT]


cdef double estimate_hessian_cost(const Newton* solver, Py_ssize_t order) noexcept nogil:
    cdef double rows = solver.source.rows / <double>solver.request.subsample_stride
    cdef double fraction = order / <double>max(solver.size, 1)
    cdef double factorization_cycles = <double>order * order * (8 + order / 120.0)
    cdef double cycles = solver.source.hessian_cost * fraction * fraction * rows + factorization_cycles
    return 0 if cycles < NEGLIGIBLE_CYCLES else cycles / (solver.source.gradient_cost * rows + PASS_OVERHEAD_CYCLES)


cdef int get_hessian_pass_kind(const Newton* solver) noexcept nogil:
    return PASS_ROOT if solver.model.use_householder else PASS_HESSIAN


cdef inline double _get_float32_error_condition(const Newton* solver) noexcept nogil:
    return NARROW_FLOAT32_ERROR_CONDITION if solver.size < NARROW_SIZE else FLOAT32_ERROR_CONDITION


cdef bint should_use_float32(const Newton* solver, bint is_precise) noexcept nogil:
    cdef Py_ssize_t k
    cdef double information
    if not solver.source.prefers_float32 or solver.model.use_householder or solver.traits.quadratic:
        return False
    for k in range(solver.source.predictors):
        information = get_mean_information(solver, k)
        if information != 0 and not MIN_FLOAT32_INFORMATION < information < MAX_FLOAT32_INFORMATION:
            return False
    return solver.model.condition < (_get_float32_error_condition(solver) if is_precise else FLOAT32_STEP_CONDITION)


cdef bint _can_use_householder(const Newton* solver) noexcept nogil:
    cdef double work = 2.0 * solver.source.predictors * solver.source.rows * solver.size * solver.size
    return not solver.model.use_householder and (
        (solver.source.is_dense and solver.source.predictors <= 3) or work < MAX_EXPANDED_WORK
    )


cdef int _factor_root(Newton* solver, double weight) noexcept nogil:
    cdef Py_ssize_t size = solver.size, j, k
    cdef double root_information
    cdef double* offset = solver.work + 2 * size
    cdef int status = add_penalty_root(&solver.penalty, weight, solver.model.factor.lower)
    for k in range(solver.source.predictors):
        root_information = sqrt(weight * fabs(get_mean_information(solver, k)))
        for j in range(solver.source.starts[k], solver.source.starts[k + 1]):
            offset[j] = fabs(solver.source.shift[j] * solver.source.scale[j]) * root_information
    return factor_householder(&solver.model.factor, offset) if status == STATUS_OK else status


cdef int factor_trial(Newton* solver) noexcept nogil:
    cdef Py_ssize_t size = solver.size, j
    cdef double weight = solver.trial.sums[<int>TOTAL_WEIGHT]
    cdef int status = reserve_lower(solver, size)
    if status != STATUS_OK:
        return status
    cdef const double* curvature = get_trial_hessian(solver)
    cdef double* lower = solver.model.factor.lower
    if solver.request.kind == PASS_ROOT:
        memcpy(lower, curvature, size * size * sizeof(double))
        status = _factor_root(solver, weight)
    else:
        scale_lower(solver.team, TriangleScaling(size, curvature, size, 1, NULL, NULL, lower, UPPER_ZERO))
        add_penalty_hessian(&solver.penalty, weight, NULL, size, lower)
        status = factor_gram(solver.team, &solver.model.factor)
    solver.model.dropped_count = solver.model.pair_count = solver.model.age = 0
    for j in range(size):
        solver.model.factor.scale[j] *= sqrt(weight)
        solver.model.dropped_count += solver.model.factor.aliased[j] != 0 and solver.iterate.fixed[j] == FREE
    solver.model.kind = MODEL_FACTOR
    solver.model.is_float32, solver.model.is_precise = solver.request.use_float32, False
    solver.model.is_expected = solver.request.expected or solver.traits.is_canonical
    return status


cdef void complete_null_vector(const Newton* solver, double* vector) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(solver.size):
        vector[j] = vector[j] / solver.model.factor.scale[j] if solver.model.factor.aliased[j] else 0
    solve_backward(&solver.model.factor, vector, 1)


cdef int _confirm_aliasing(Newton* solver, bint* is_confirmed) noexcept nogil:
    """Take a long step along a null vector, since the Gram matrix cannot distinguish it from a nearly null one."""
    cdef double variance = estimate_noise_variance(solver)
    cdef double length = FLOAT32_NULL_STEP if solver.source.has_float32_columns else NULL_STEP, unit
    cdef double* direction = solver.work
    cdef Py_ssize_t k, j
    for k in range(solver.source.predictors):
        unit = compute_predictor_unit(solver, k, variance)
        for j in range(solver.source.starts[k], solver.source.starts[k + 1]):
            direction[j] = copysign(
                length * unit * compute_generic_weight(j) / solver.source.max_abs[j], -solver.iterate.coef[j]
            )
    complete_null_vector(solver, direction)
    set_trial(solver, 1, direction)
    cdef int status = run_trial(solver, PASS_GRADIENT, False, False)
    cdef double linear_change = compute_dot_product(solver.size, solver.iterate.gradient, direction)
    is_confirmed[0] = (
        fabs(solver.trial.objective - solver.iterate.objective - linear_change) < NULL_STEP_TOLERANCE * variance
    )
    return status


cdef int _fix_aliased(Newton* solver) noexcept nogil:
    """Fix the dropped parameters at 0, and move their effect to the earlier ones."""
    cdef Py_ssize_t j
    cdef bint has_changed = False
    memcpy(solver.work, solver.iterate.coef, solver.size * sizeof(double))
    complete_null_vector(solver, solver.work)
    for j in range(solver.size):
        has_changed |= solver.work[j] != 0
        solver.iterate.coef[j] = 0 if solver.model.factor.aliased[j] else solver.iterate.coef[j] - solver.work[j]
        solver.iterate.fixed[j] = ALIASED if solver.model.factor.aliased[j] else FREE
    solver.model.dropped_count = 0
    return run_at_iterate(solver, PASS_GRADIENT, False, False) if has_changed else STATUS_OK


cdef int _find_rank(Newton* solver) noexcept nogil:
    """Determine the rank, or else switch to Householder QR."""
    cdef bint is_confirmed = solver.options.is_cold_start and not _can_use_householder(solver)
    cdef int status = STATUS_OK if is_confirmed else _confirm_aliasing(solver, &is_confirmed)
    if status != STATUS_OK:
        return status
    if is_confirmed:
        solver.model.is_rank_known = True
        return _fix_aliased(solver)
    solver.model.use_householder = True
    return STATUS_OK if solver.options.is_cold_start else STATUS_COLD_START_NEEDED


cdef int _factor_at_iterate(Newton* solver, bint expected, bint use_float32) noexcept nogil:
    cdef int status = STATUS_OK
    cdef Py_ssize_t j
    if not (
        solver.trial.has_current_hessian
        and solver.request.kind == get_hessian_pass_kind(solver)
        and (use_float32 or not solver.request.use_float32)
        and (solver.request.expected or solver.traits.is_canonical or not expected)
    ):
        status = run_at_iterate(solver, get_hessian_pass_kind(solver), expected, use_float32)
    for j in range(solver.size):
        solver.model.factor.aliased[j] = solver.iterate.fixed[j] != FREE
    if status == STATUS_OK:
        status = factor_trial(solver)
    if status == STATUS_OK:
        solver.model.condition = estimate_condition_number(&solver.model.factor, solver.size)
    return status


cdef int update_hessian(Newton* solver, bint is_precise) noexcept nogil:
    cdef bint expected = is_precise, use_float32 = should_use_float32(solver, is_precise)
    cdef bint was_householder, is_inaccurate
    cdef double max_condition = FLOAT64_ERROR_CONDITION if is_precise else FLOAT64_STEP_CONDITION
    cdef int status
    while True:
        status, was_householder = _factor_at_iterate(solver, expected, use_float32), solver.model.use_householder
        is_inaccurate = status == STATUS_OK and solver.model.is_float32 and (
            solver.model.dropped_count != 0 or not should_use_float32(solver, is_precise)
        )
        if is_inaccurate or (status == STATUS_BAD_INPUT and use_float32):
            use_float32 = False
        elif status != STATUS_OK:
            return status
        elif solver.model.dropped_count and not solver.model.is_expected:
            # The observed information need not be positive away from the optimum.
            expected = True
        elif solver.options.is_approximate:
            break
        else:
            if solver.model.dropped_count and not solver.model.is_rank_known:
                status = _find_rank(solver)
            if status != STATUS_OK:
                return status
            if (solver.model.dropped_count or solver.model.condition > max_condition) and _can_use_householder(solver):
                solver.model.use_householder = True
            if solver.model.use_householder == was_householder:
                solver.model.is_rank_known = True
                break
            use_float32 = False
    solver.model.is_current = True
    max_condition = _get_float32_error_condition(solver) if solver.model.is_float32 else FLOAT64_ERROR_CONDITION
    solver.model.is_precise = is_precise or (solver.model.is_expected and solver.model.condition < max_condition)
    return STATUS_OK


cdef void set_diagonal_model(Newton* solver) noexcept nogil:
    """Store each column's weighted mean and its information about that mean, which centers it implicitly."""
    cdef const double* squares = get_trial_hessian(solver)
    cdef const double* totals = squares + solver.size
    cdef double* mean = solver.model.diagonal + solver.size
    cdef double weight = solver.trial.sums[<int>TOTAL_WEIGHT], curvature
    cdef Py_ssize_t k, j, first
    for k in range(solver.source.predictors):
        first = solver.source.starts[k]
        for j in range(first, solver.source.starts[k + 1]):
            mean[j] = totals[j] / squares[first] if solver.source.intercept and j > first and squares[first] > 0 else 0
            curvature = max(squares[j] - mean[j] * totals[j], MIN_CENTERED_FRACTION * squares[j]) / weight
            curvature += get_penalty_diagonal(&solver.penalty, j)
            solver.model.diagonal[j] = 1 / curvature if curvature > 1e-300 and solver.iterate.fixed[j] == FREE else 0
    solver.model.kind, solver.model.is_current = MODEL_DIAGONAL, False


cdef void _solve_diagonal(const Newton* solver, double* vector) noexcept nogil:
    cdef const double* mean = solver.model.diagonal + solver.size
    cdef Py_ssize_t k, j, first, end
    cdef double intercept_value
    for k in range(solver.source.predictors):
        first, end = solver.source.starts[k], solver.source.starts[k + 1]
        if first < end:
            intercept_value = vector[first]
            for j in range(first, end):
                vector[j] = (vector[j] - mean[j] * intercept_value) * solver.model.diagonal[j]
            vector[first] -= compute_dot_product(end - first, mean + first, vector + first)


cdef void store_pair(Newton* solver) noexcept nogil:
    cdef Py_ssize_t j
    if solver.model.pair_count == MAX_PAIRS:
        solver.model.first_pair = (solver.model.first_pair + 1) % MAX_PAIRS
        solver.model.pair_count -= 1
    cdef double* step = get_pair(solver, solver.model.pair_count)
    cdef double* change = step + solver.size
    for j in range(solver.size):
        step[j] = solver.trial.coef[j] - solver.iterate.coef[j]
        change[j] = get_trial_gradient(solver)[j] - solver.iterate.gradient[j]
    solver.model.pair_count += compute_dot_product(solver.size, step, change) > 0


cdef inline void _update_range(RecursionContext* context, Py_ssize_t first, Py_ssize_t end,
                               Py_ssize_t chunk) noexcept nogil:
    cdef const double* pair = context.pair
    if context.addend != NULL:
        add_multiple(end - first, context.factor, context.addend + first, context.direction + first)
    if context.vector != NULL:
        context.projections[chunk] = compute_dot_product(end - first, context.vector + first, context.direction + first)
    if pair != NULL:
        context.curvatures[chunk] = compute_dot_product(end - first, pair + first, pair + context.size + first)


cdef void _update_chunk(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef RecursionContext* context = <RecursionContext*>argument
    _update_range(context, context.size * chunk // CHUNK_COUNT, context.size * (chunk + 1) // CHUNK_COUNT, chunk)


cdef double _update_direction(Newton* solver, double factor, const double* addend, const double* vector,
                              double* curvature) noexcept nogil:
    """Add a multiple of `addend` to the direction, and return its product with `vector`. Either may be NULL.

    If `curvature` is not NULL, `vector` is a pair, and `curvature` gets the product of its step and its change.
    """
    cdef RecursionContext context
    cdef Py_ssize_t chunk_count = 1 if solver.size < MIN_CHUNKED_SIZE else <Py_ssize_t>CHUNK_COUNT, chunk
    cdef double projection = 0
    context.size, context.direction, context.factor = solver.size, solver.step.direction, factor
    context.addend, context.vector, context.pair = addend, vector, vector if curvature != NULL else NULL
    if chunk_count == 1:
        _update_range(&context, 0, solver.size, 0)
    else:
        # A stopped team skips its tasks.
        for chunk in range(chunk_count):
            context.projections[chunk] = context.curvatures[chunk] = 0
        run_tasks(solver.team, _update_chunk, &context, chunk_count)
    for chunk in range(chunk_count if vector != NULL else 0):
        projection += context.projections[chunk]
        if curvature != NULL:
            curvature[0] = context.curvatures[chunk] + (curvature[0] if chunk else 0)
    return projection


cdef void compute_lbfgs_step(Newton* solver) noexcept nogil:
    cdef double projections[<int>MAX_PAIRS]
    cdef double curvatures[<int>MAX_PAIRS]
    cdef Py_ssize_t size = solver.size, j
    cdef const double* pair
    cdef const double* addend = NULL
    cdef double factor = 0
    cdef int i
    for j in range(size):
        solver.step.direction[j] = -solver.iterate.gradient[j]
    # Each update of the direction waits for the next product with it, so that both read it once.
    for i in range(solver.model.pair_count - 1, -1, -1):
        pair = get_pair(solver, i)
        projections[i] = _update_direction(solver, factor, addend, pair, &curvatures[i])
        projections[i] /= curvatures[i]
        factor, addend = -projections[i], pair + size
    _update_direction(solver, factor, addend, NULL, NULL)
    if solver.model.kind == MODEL_FACTOR:
        solve_factored(&solver.model.factor, solver.step.direction, 1)
    else:
        _solve_diagonal(solver, solver.step.direction)
        if solver.model.pair_count:
            _rescale_by_last_pair(solver, curvatures[solver.model.pair_count - 1])
    addend = NULL
    for i in range(solver.model.pair_count):
        pair = get_pair(solver, i)
        factor = projections[i] - _update_direction(solver, factor, addend, pair + size, NULL) / curvatures[i]
        addend = pair
    solver.step.decrement = -_update_direction(solver, factor, addend, solver.iterate.gradient, NULL)


cdef void _rescale_by_last_pair(Newton* solver, double curvature) noexcept nogil:
    cdef const double* change = get_pair(solver, solver.model.pair_count - 1) + solver.size
    cdef Py_ssize_t j
    memcpy(solver.work, change, solver.size * sizeof(double))
    _solve_diagonal(solver, solver.work)
    cdef double modeled_curvature = compute_dot_product(solver.size, change, solver.work)
    for j in range(solver.size if modeled_curvature > 0 else 0):
        solver.step.direction[j] *= curvature / modeled_curvature
