"""Proximal Newton steps: coordinate descent on the Hessian of a working set of parameters."""

from libc.math cimport INFINITY, NAN, copysign, fabs
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from probreg._core.glm.curvature cimport estimate_hessian_cost, get_pair, should_use_float32
from probreg._core.glm.newton_state cimport MODEL_MATRIX, add_multiple, get_trial_hessian, reserve_lower, run_at_iterate
from probreg._core.glm.pass_source cimport PASS_HESSIAN, TOTAL_WEIGHT
from probreg._core.glm.penalty cimport add_penalty_hessian, compute_hat_trace
from probreg._core.linalg.blas cimport compute_dot_product
from probreg._core.linalg.factorization cimport (
    TriangularFactor, estimate_condition_number, factor_gram, invert_lower, solve_factored,
)
from probreg._core.linalg.triangles cimport mirror_lower
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK, STATUS_STOPPED
from probreg._core.runtime.thread_team cimport should_stop


cdef enum:
    DEFAULT_ENTERING_COUNT = 128
    MAX_WORKING_COUNT = 20_000
    MAX_FULL_WORKING_COUNT = 256
    BISECTION_STEPS = 20
    MAX_SWEEPS = 2000
    MAX_SOLVES = 50
    # From this size on, repeated factorizations cost more than sweeps.
    LARGE_WORKING_COUNT = 1000
    MAX_TRACE_PARAMETERS = 2000

# A parameter enters the working set at this KKT ratio, before it violates the conditions, so that the set is stable.
cdef double ENTRY_KKT_RATIO = 0.7
# A BFGS update is skipped unless the ratio of actual to modeled curvature is in this range.
cdef double MIN_CURVATURE_RATIO = 0.05, MAX_CURVATURE_RATIO = 20
# Sweeps end below the first fraction of the total decrease, or below the second if they converge fast.
cdef double SWEEP_TOLERANCE = 1e-14, COARSE_SWEEP_TOLERANCE = 1e-6
# Relative increases of the diagonal.
cdef double FLOAT32_JITTER = 1e-6, FLOAT64_JITTER = 3e-13


# The model on the working set.
cdef struct LassoProblem:
    Py_ssize_t size
    const double* matrix
    double* coef
    double* gradient  # of the smooth part, at `coef`
    double* lasso
    double* direction
    Py_ssize_t* active


cdef bint uses_full_working_set(const Newton* solver) noexcept nogil:
    return solver.size <= MAX_FULL_WORKING_COUNT and estimate_hessian_cost(solver, solver.size) < 2


cdef inline double _compute_kkt_ratio(const Newton* solver, Py_ssize_t j) noexcept nogil:
    """Return |gradient| / lasso, which violates the KKT conditions above 1, or infinity for an active parameter."""
    return (
        INFINITY
        if solver.iterate.coef[j] != 0 or solver.penalty.lasso[j] == 0
        else fabs(solver.iterate.gradient[j]) / solver.penalty.lasso[j]
    )


cdef Py_ssize_t _count_above(const Newton* solver, double kkt_ratio) noexcept nogil:
    cdef Py_ssize_t j, count = 0
    for j in range(solver.size):
        count += _compute_kkt_ratio(solver, j) > kkt_ratio
    return count


cdef void _select_working_set(Newton* solver) noexcept nogil:
    cdef Py_ssize_t active = _count_above(solver, 1e300), j, _
    # With few rows, most of a large number of entering parameters would have to leave again, one by one.
    cdef Py_ssize_t entering_count = min(
        max(active, <Py_ssize_t>DEFAULT_ENTERING_COUNT), solver.source.rows // 4 + active // 2 + 8
    )
    cdef Py_ssize_t max_count = min(active + entering_count, <Py_ssize_t>MAX_WORKING_COUNT)
    cdef double low = -1 if uses_full_working_set(solver) else ENTRY_KKT_RATIO, high = 1
    if low > 0 and _count_above(solver, low) > max_count:
        while high < 1e300 and _count_above(solver, high) > max_count:
            low, high = high, high * 4
        for _ in range(BISECTION_STEPS):
            if _count_above(solver, 0.5 * (low + high)) > max_count:
                low = 0.5 * (low + high)
            else:
                high = 0.5 * (low + high)
    else:
        high = low
    # Those between the two bounds are effectively tied, and fill the remaining capacity.
    cdef Py_ssize_t capacity = max_count - _count_above(solver, high)
    solver.model.working_count = 0
    for j in range(solver.size):
        if _compute_kkt_ratio(solver, j) > high or (_compute_kkt_ratio(solver, j) > low and capacity > 0):
            capacity -= _compute_kkt_ratio(solver, j) <= high
            solver.model.working_set[solver.model.working_count] = j
            solver.model.working_count += 1


cdef Py_ssize_t _count_outside_violations(const Newton* solver) noexcept nogil:
    cdef Py_ssize_t count = _count_above(solver, 1), i
    for i in range(solver.model.working_count):
        count -= _compute_kkt_ratio(solver, solver.model.working_set[i]) > 1
    return count


cdef int _renew_model(Newton* solver) noexcept nogil:
    cdef int status = STATUS_OK
    cdef bint use_float32 = should_use_float32(solver, False)
    cdef Py_ssize_t order, i, j
    if not (
        solver.trial.has_current_hessian
        and solver.request.kind == PASS_HESSIAN
        and solver.model.working_count == solver.size
        and use_float32 >= solver.request.use_float32
    ):
        _select_working_set(solver)
        status = run_at_iterate(solver, PASS_HESSIAN, True, use_float32)
    order = solver.model.working_count
    if status == STATUS_OK:
        status = reserve_lower(solver, order)
    if status != STATUS_OK:
        return status
    cdef double* matrix = solver.model.factor.lower
    cdef const double* lower = get_trial_hessian(solver)
    cdef double reciprocal = 1 / solver.trial.sums[<int>TOTAL_WEIGHT]
    for i in range(order):
        for j in range(i + 1):
            matrix[i * order + j] = lower[i * order + j] * reciprocal
    add_penalty_hessian(&solver.penalty, 1, solver.model.working_set, order, matrix)
    mirror_lower(solver.team, order, matrix)
    solver.model.kind, solver.model.is_current, solver.model.is_expected = MODEL_MATRIX, True, True
    solver.model.is_float32, solver.model.age, solver.trial.has_current_hessian = solver.request.use_float32, 0, False
    if solver.traits.is_canonical or solver.model.working_count < solver.size:
        solver.model.pair_count = 0
    return STATUS_OK


cdef void _apply_bfgs_update(Newton* solver) noexcept nogil:
    """Make the model agree with the last step's change of gradient, by the BFGS formula."""
    cdef Py_ssize_t order = solver.model.working_count, i
    cdef const double* last = get_pair(solver, solver.model.pair_count - 1)
    cdef double* matrix = solver.model.factor.lower
    cdef double* step = solver.work
    cdef double* change = solver.work + order
    cdef double* modeled_change = solver.work + 2 * order
    for i in range(order):
        step[i], change[i] = last[solver.model.working_set[i]], last[solver.size + solver.model.working_set[i]]
    for i in range(order):
        modeled_change[i] = compute_dot_product(order, matrix + i * order, step)
    cdef double curvature = compute_dot_product(order, step, change)
    cdef double modeled_curvature = compute_dot_product(order, step, modeled_change)
    if MIN_CURVATURE_RATIO * modeled_curvature < curvature < MAX_CURVATURE_RATIO * modeled_curvature:
        for i in range(order):
            add_multiple(order, change[i] / curvature, change, matrix + i * order)
            add_multiple(order, -modeled_change[i] / modeled_curvature, modeled_change, matrix + i * order)
    solver.model.pair_count = 0


cdef inline void _set_coefficient(LassoProblem* problem, Py_ssize_t j, double value) noexcept nogil:
    add_multiple(problem.size, value - problem.coef[j], problem.matrix + j * problem.size, problem.gradient)
    problem.coef[j] = value


cdef double _run_sweep(LassoProblem* problem, Py_ssize_t* sign_changes) noexcept nogil:
    """Minimize over each parameter in turn. Return about twice the decrease, and count the changes of sign."""
    cdef Py_ssize_t j
    cdef double decrease = 0, curvature, correlation, value
    sign_changes[0] = 0
    for j in range(problem.size):
        curvature = problem.matrix[j * problem.size + j]
        correlation = curvature * problem.coef[j] - problem.gradient[j]
        value = (
            copysign(fabs(correlation) - problem.lasso[j], correlation) / curvature
            if fabs(correlation) > problem.lasso[j] and curvature > 0
            else 0
        )
        if value != problem.coef[j]:
            decrease += curvature * (value - problem.coef[j]) ** 2
            sign_changes[0] += value * problem.coef[j] <= 0
            _set_coefficient(problem, j, value)
    return decrease


cdef Py_ssize_t _list_active(LassoProblem* problem) noexcept nogil:
    cdef Py_ssize_t count = 0, j
    for j in range(problem.size):
        problem.active[count] = j
        count += problem.coef[j] != 0 or problem.lasso[j] == 0
    return count


cdef inline double _clip_change(const LassoProblem* problem, Py_ssize_t i, double length) noexcept nogil:
    cdef Py_ssize_t j = problem.active[i]
    cdef double change = length * problem.direction[i]
    return (
        -problem.coef[j]
        if problem.lasso[j] > 0 and (problem.coef[j] + change * (1 + 1e-12)) * problem.coef[j] <= 0
        else change
    )


cdef double _compute_objective_change(const LassoProblem* problem, Py_ssize_t count, double length,
                                      double* changes) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double change = 0
    memset(changes, 0, problem.size * sizeof(double))
    for i in range(count):
        changes[problem.active[i]] = _clip_change(problem, i, length)
    for i in range(count):
        j = problem.active[i]
        change += changes[j] * (
            problem.gradient[j]
            + copysign(problem.lasso[j], problem.coef[j])
            + 0.5 * compute_dot_product(problem.size, problem.matrix + j * problem.size, changes)
        )
    return change


cdef bint _step_active_set(LassoProblem* problem, Py_ssize_t count, double* changes) noexcept nogil:
    """Step along `direction`, stopping each parameter at 0. Return whether none had to stop."""
    cdef double max_length = 1, length = 1
    cdef Py_ssize_t i, j
    for i in range(count):
        j = problem.active[i]
        if problem.lasso[j] > 0 and problem.coef[j] * problem.direction[i] < 0:
            max_length = min(max_length, -problem.coef[j] / problem.direction[i])
    while length > max_length and not _compute_objective_change(problem, count, length, changes) < 0:
        length = max_length if length < 0.01 else max(0.25 * length, max_length)
    for i in range(count):
        _set_coefficient(problem, problem.active[i], problem.coef[problem.active[i]] + _clip_change(problem, i, length))
    return max_length == 1


cdef int _solve_active_set(Newton* solver, LassoProblem* problem, bint* is_exact) noexcept nogil:
    """Solve for the minimum at the present signs. Coordinate descent converges slowly on correlated columns."""
    cdef Py_ssize_t count = _list_active(problem), i, j
    cdef double* lower = <double*>malloc((count * (count + 2) + problem.size + 1) * sizeof(double))
    if lower == NULL:
        return STATUS_NO_MEMORY
    cdef TriangularFactor factor = TriangularFactor(
        size=count, lower=lower, scale=lower + count * count, aliased=<unsigned char*>(lower + count * (count + 1))
    )
    for i in range(count):
        for j in range(i + 1):
            lower[i * count + j] = problem.matrix[problem.active[i] * problem.size + problem.active[j]]
        # Where the matrix is singular, this makes the step long in the direction that only the lasso determines.
        lower[i * count + i] *= 1 + (FLOAT32_JITTER if solver.model.is_float32 else FLOAT64_JITTER)
        j, factor.aliased[i] = problem.active[i], False
        problem.direction[i] = -problem.gradient[j] - copysign(problem.lasso[j], problem.coef[j])
    cdef int status = factor_gram(solver.team, &factor)
    if status == STATUS_OK:
        solver.model.condition = max(solver.model.condition, estimate_condition_number(&factor, count))
        solve_factored(&factor, problem.direction, 1)
        is_exact[0] = _step_active_set(problem, count, lower + count * (count + 2))
    free(lower)
    return status


cdef int _run_coordinate_descent(Newton* solver, LassoProblem* problem) noexcept nogil:
    cdef double total = 0, decrease, previous = INFINITY
    cdef Py_ssize_t sign_changes, sweeps_since_solve = 0, _sweeps, _
    cdef bint is_exact = False
    cdef int status
    for _sweeps in range(MAX_SWEEPS):
        decrease = _run_sweep(problem, &sign_changes)
        total, sweeps_since_solve = total + decrease, sweeps_since_solve + 1
        if (
            decrease <= SWEEP_TOLERANCE * total
            or (decrease <= COARSE_SWEEP_TOLERANCE * total and (is_exact or decrease < 0.5 * previous))
            or (is_exact and not sign_changes)
        ):
            break
        previous, is_exact = decrease, False
        if sweeps_since_solve > (2 + problem.size // 100) * (3 if sign_changes else 1):
            # A sweep would bring back the parameters that have just left, so the solves go on until none leaves.
            for _ in range(MAX_SOLVES if problem.size < LARGE_WORKING_COUNT else 2):
                status = _solve_active_set(solver, problem, &is_exact)
                if status != STATUS_OK:
                    return status
                if is_exact:
                    break
            sweeps_since_solve, previous = (problem.size if is_exact and problem.size < LARGE_WORKING_COUNT else 0), 0
        if should_stop(solver.team):
            return STATUS_STOPPED
    return STATUS_OK


cdef int _minimize_model(Newton* solver) noexcept nogil:
    cdef Py_ssize_t order = solver.model.working_count, i, j
    cdef LassoProblem problem = LassoProblem(
        size=order,
        matrix=solver.model.factor.lower,
        coef=solver.work,
        gradient=solver.work + order,
        lasso=solver.work + 2 * order,
        direction=solver.model.diagonal,
        active=<Py_ssize_t*>(solver.model.diagonal + order),
    )
    for i in range(order):
        j = solver.model.working_set[i]
        problem.coef[i] = solver.iterate.coef[j]
        problem.gradient[i], problem.lasso[i] = solver.iterate.gradient[j], solver.penalty.lasso[j]
    cdef int status = _run_coordinate_descent(solver, &problem)
    memset(solver.step.direction, 0, solver.size * sizeof(double))
    solver.step.decrement = 0
    for i in range(order):
        j = solver.model.working_set[i]
        solver.step.direction[j] = problem.coef[i] - solver.iterate.coef[j]
        solver.step.decrement -= solver.iterate.gradient[j] * solver.step.direction[j] + solver.penalty.lasso[j] * (
            fabs(problem.coef[i]) - fabs(solver.iterate.coef[j])
        )
    return status


cdef int compute_lasso_step(Newton* solver) noexcept nogil:
    cdef int status = STATUS_OK
    if (
        solver.model.kind != MODEL_MATRIX
        or _count_outside_violations(solver)
        or (solver.model.is_float32 and not should_use_float32(solver, False))
    ):
        status = _renew_model(solver)
    if status != STATUS_OK:
        return status
    if solver.model.pair_count:
        _apply_bfgs_update(solver)
    solver.model.covers_violations = _count_outside_violations(solver) == 0
    return _minimize_model(solver)


cdef double count_effective_parameters(Newton* solver) noexcept nogil:
    cdef Py_ssize_t* active = <Py_ssize_t*>(solver.model.diagonal + solver.model.working_count)
    cdef Py_ssize_t count = 0, i, j
    cdef double trace = NAN
    if solver.model.kind != MODEL_MATRIX:
        return NAN
    for i in range(solver.model.working_count):
        if solver.iterate.coef[solver.model.working_set[i]] != 0:
            active[count], count = i, count + 1
    if count > MAX_TRACE_PARAMETERS:
        return NAN
    cdef double* lower = <double*>malloc((2 * count * (count + 1) + 1) * sizeof(double))
    if lower == NULL:
        return NAN
    cdef double* inverse = lower + count * count
    cdef double* scale = inverse + count * count
    cdef TriangularFactor factor = TriangularFactor(
        size=count, lower=lower, scale=scale, aliased=<unsigned char*>(scale + count)
    )
    for i in range(count):
        factor.aliased[i] = False
        for j in range(i + 1):
            lower[i * count + j] = solver.model.factor.lower[active[i] * solver.model.working_count + active[j]]
    if factor_gram(solver.team, &factor) == STATUS_OK:
        invert_lower(solver.team, count, lower, inverse)
        for i in range(count):
            active[i] = solver.model.working_set[active[i]]
        trace = compute_hat_trace(&solver.penalty, active, count, inverse, factor.aliased, scale)
    free(lower)
    return trace
