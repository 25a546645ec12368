"""Newton's method with a line search. A Hessian is computed only when it saves more passes than it costs."""

from libc.math cimport INFINITY, fabs, isfinite, log
from libc.string cimport memset

from probreg._core.families.family cimport Family
from probreg._core.glm.convergence cimport (
    INITIAL_TRUST_RADIUS, MAX_INITIAL_RATE, MIN_RATE, StepHistory, compute_tolerance, detect_stall, estimate_max_change,
    estimate_rate, get_step_norm, has_converged, measure_step,
)
from probreg._core.glm.curvature cimport (
    compute_lbfgs_step, estimate_hessian_cost, get_hessian_pass_kind, set_diagonal_model, should_use_float32,
    store_pair, update_hessian,
)
from probreg._core.glm.lasso cimport compute_lasso_step, uses_full_working_set
from probreg._core.glm.newton_state cimport (
    MODEL_DIAGONAL, MODEL_NONE, STATUS_AT_BOUNDARY, accept_trial, count_rows, estimate_objective_rounding,
    get_mean_information, get_trial_gradient, run_at_iterate, run_trial, set_trial,
)
from probreg._core.glm.pass_source cimport FIRST_PREDICTOR_TOTAL, PASS_DIAGONAL, PASS_GRADIENT, TOTAL_WEIGHT
from probreg._core.glm.separation cimport (
    fix_dropped_parameters, has_vanishing_objective, probe_separation, suspects_separation,
)
from probreg._core.glm.step_correction cimport correct_step
from probreg._core.linalg.blas cimport compute_dot_product
from probreg._core.runtime.status cimport STATUS_NOT_CONVERGED, STATUS_OK


# The purpose of the next pass.
cdef enum:
    REUSE_MODEL
    NEW_MODEL
    FINAL_MODEL  # expected to be the last, so it computes the precise expected information


cdef enum:
    MAX_TRIALS = 40
    MAX_GENTLE_BACKTRACKS = 6
    MAX_BOUNDARY_HITS = 2
    # Unless its information is needed, a model with more parameters never gets a Hessian.
    MAX_OPTIONAL_HESSIAN_ORDER = 8000
    # The diagonal is recomputed on this many first steps, and then with this period.
    DIAGONAL_PERIOD = 4

# Costs of a Hessian, in gradient passes: below the first it comes with every pass, and above the second the fit starts
# with its diagonal.
cdef double LOW_HESSIAN_COST = 0.4, HIGH_HESSIAN_COST = 12
# Above this cost, an extra gradient pass is better than the risk of a second final Hessian.
cdef double ERRATIC_RATE_COST = 4
# The cost of writing the weighted columns of a dense design, which `hessian_cost` omits.
cdef double WEIGHTED_COPY_COST = 0.5
# A model is recomputed at the latest after this many steps for each unit of its cost, plus a base.
cdef double MAX_AGE_PER_COST = 1.5, MAX_AGE_BASE = 6
# Bounds in the estimates of the remaining passes, with a new model and with the present one.
cdef double MAX_NEW_MODEL_RATE = 0.3, MAX_NEW_MODEL_PASSES = 5, MAX_REUSED_MODEL_RATE = 0.9
cdef double MIN_ITERATION_FRACTION = 0.02

# A failed line search counts as convergence within this multiple of `step_tolerance`.
cdef double STALLED_TOLERANCE = 100

# Below 2, a step still reduces the error in the directions in which the objective is quadratic.
cdef double LONG_STEP_LENGTH = 1.7
# The fraction of the slope that remains after a step on an exponential loss: about 1 / e after a Newton step, and less
# after a long one.
cdef double MIN_SLOPE_RATIO = 0.29, MIN_LONG_SLOPE_RATIO = 0.12, MAX_SLOPE_RATIO = 0.4
# A shorter step leaves the diagonal accurate.
cdef double MIN_DIAGONAL_UPDATE_NORM = 0.2

# The largest change of a clamped predictor in the last step. Such predictors have no units.
cdef double MAX_UNCHECKED_CHANGE = 0.1

# The pass after a longer step is not the last one.
cdef double MIN_INTERMEDIATE_NORM = 0.005

cdef double ARMIJO_FRACTION = 1e-4
# Factors on the length of a rejected step.
cdef double MIN_BACKTRACK = 0.1, MAX_BACKTRACK = 0.5, MAX_EXPONENTIAL_BACKTRACK = 0.8, GENTLE_BACKTRACK = 0.45
# The growth rate of the objective along a step above which it is modeled as exponential. A parabola's is 2.
cdef double MIN_EXPONENTIAL_RATE = 4
# The search ends when the predicted decrease is below this fraction of the objective's rounding error.
cdef double MIN_RESOLVED_DECREASE = 0.01


cdef double _estimate_row_loss(const Newton* solver) noexcept nogil:
    cdef double information = 1e-300, squares = 0
    cdef Py_ssize_t k
    for k in range(solver.source.predictors):
        information += fabs(get_mean_information(solver, k))
        squares += solver.iterate.totals[FIRST_PREDICTOR_TOTAL + 2 * k + 1]
    return squares / solver.iterate.totals[<int>TOTAL_WEIGHT] / information


cdef inline double _estimate_model_cost(const Newton* solver) noexcept nogil:
    return estimate_hessian_cost(solver, solver.model.working_count if solver.penalty.has_lasso else solver.size)


cdef double _compute_iteration_fraction(const Newton* solver) noexcept nogil:
    """Return the fraction of an iteration that a step on a reused model counts as. Many replace one Hessian."""
    if solver.model.kind == MODEL_DIAGONAL:
        return MIN_ITERATION_FRACTION
    return max(2 / max(_estimate_model_cost(solver), 2), MIN_ITERATION_FRACTION)


cdef inline bint _is_hessian_free(const Newton* solver) noexcept nogil:
    return solver.size > MAX_OPTIONAL_HESSIAN_ORDER and not solver.options.needs_information


cdef int _plan_next_pass(const Newton* solver, const StepHistory* history, double error_fraction) noexcept nogil:
    cdef double cost = _estimate_model_cost(solver), rate = max(solver.step.rate, MIN_RATE)
    cdef double next_norm = get_step_norm(solver) * min(rate, 1) * error_fraction
    cdef double log_margin = log(compute_tolerance(solver) / next_norm)
    cdef bint is_fisher_step = solver.model.is_current and solver.model.is_expected and not solver.traits.is_canonical
    if solver.traits.quadratic and solver.model.is_current:
        return REUSE_MODEL
    if _is_hessian_free(solver) and not solver.penalty.has_lasso:
        return REUSE_MODEL
    # The rate of L-BFGS is erratic, and a final pass that comes too early wastes a Hessian.
    cdef bint is_erratic = solver.model.kind == MODEL_DIAGONAL or (cost > ERRATIC_RATE_COST and solver.model.age > 0)
    if log_margin >= (1 if is_erratic and solver.options.needs_information else 0) or history.is_stalled:
        # Fisher scoring can diverge from the optimum, so after a failed final pass the next step is Newton's.
        if solver.options.needs_information and not solver.options.is_approximate:
            if is_fisher_step and (cost < LOW_HESSIAN_COST or history.final_pass_count > 1):
                return NEW_MODEL
            return FINAL_MODEL
        return NEW_MODEL if cost < LOW_HESSIAN_COST and not solver.options.is_approximate else REUSE_MODEL
    if cost < LOW_HESSIAN_COST or solver.model.age > MAX_AGE_PER_COST * cost + MAX_AGE_BASE:
        return NEW_MODEL
    if log_margin >= 0 or (solver.model.kind == MODEL_DIAGONAL and solver.model.age < 0.5 * cost):
        return REUSE_MODEL
    cdef double passes_if_new = min(log_margin / log(min(2 * next_norm, MAX_NEW_MODEL_RATE)), MAX_NEW_MODEL_PASSES)
    cdef double passes_if_reused = log_margin / log(min(rate, MAX_REUSED_MODEL_RATE))
    if solver.source.is_dense and not solver.penalty.has_lasso:
        cost += WEIGHTED_COPY_COST
    return NEW_MODEL if passes_if_reused > passes_if_new + cost else REUSE_MODEL


cdef inline bint _should_update_diagonal(const Newton* solver) noexcept nogil:
    cdef bint is_due = solver.model.age < DIAGONAL_PERIOD or solver.model.age % DIAGONAL_PERIOD == 0
    return solver.model.kind == MODEL_DIAGONAL and is_due and get_step_norm(solver) > MIN_DIAGONAL_UPDATE_NORM


cdef int _choose_pass_kind(const Newton* solver, int plan) noexcept nogil:
    if plan == REUSE_MODEL:
        return PASS_DIAGONAL if _should_update_diagonal(solver) else PASS_GRADIENT
    if solver.penalty.has_lasso and not uses_full_working_set(solver):
        return PASS_GRADIENT  # the working set is known only after the pass
    return get_hessian_pass_kind(solver)


cdef double compute_backtracking_factor(const Newton* solver, double decrease, double increase,
                                        double slope) noexcept nogil:
    # Under a log link a few outliers make the increase exponential, and a parabola would shorten the step too much.
    cdef double rate = (slope + decrease) / (increase + decrease)
    if solver.traits.has_exponential_loss and MIN_EXPONENTIAL_RATE < rate < INFINITY and increase > 0:
        return min(max(1 - log(1 + slope / decrease) / rate, MIN_BACKTRACK), MAX_EXPONENTIAL_BACKTRACK)
    return min(max(0.5 * decrease / (increase + decrease), MIN_BACKTRACK), MAX_BACKTRACK)


cdef int _search_line(Newton* solver, int plan, double step_length) noexcept nogil:
    """Backtrack until the trial satisfies Armijo's condition, or return STATUS_NOT_CONVERGED."""
    cdef double max_change = estimate_max_change(solver), rounding_error = estimate_objective_rounding(solver)
    cdef double increase, slope
    cdef bint is_overflow, is_capped = solver.traits.is_unit_free and max_change > solver.step.trust_radius
    cdef double length = step_length if step_length * max_change <= solver.step.trust_radius else 1
    if is_capped:
        length = solver.step.trust_radius / max_change
    cdef bint expected = (
        plan == FINAL_MODEL or solver.penalty.has_lasso or (solver.model.kind == MODEL_DIAGONAL and plan == REUSE_MODEL)
    )
    cdef int status, attempt
    solver.request.is_intermediate = get_step_norm(solver) > MIN_INTERMEDIATE_NORM or (
        plan == REUSE_MODEL and solver.options.needs_information
    )
    solver.request.is_intermediate &= not solver.traits.quadratic
    for attempt in range(MAX_TRIALS):
        set_trial(solver, length, solver.step.direction)
        status = run_trial(
            solver, _choose_pass_kind(solver, plan), expected, should_use_float32(solver, plan == FINAL_MODEL)
        )
        increase = solver.trial.objective - solver.iterate.objective
        if status != STATUS_OK or increase <= rounding_error - ARMIJO_FRACTION * length * solver.step.decrement:
            if attempt:
                solver.step.trust_radius = max(length * max_change, INITIAL_TRUST_RADIUS)
            elif is_capped:
                solver.step.trust_radius *= 0.5 * solver.step.trust_radius
            return status
        if isfinite(increase):
            slope = length * compute_dot_product(solver.size, get_trial_gradient(solver), solver.step.direction)
            length *= compute_backtracking_factor(solver, length * solver.step.decrement, increase, slope)
        else:
            is_overflow = solver.traits.is_unit_free and not solver.traits.has_boundary
            length *= MIN_BACKTRACK if attempt > MAX_GENTLE_BACKTRACKS or is_overflow else GENTLE_BACKTRACK
            solver.step.boundary_hits += attempt == 0
        if length * solver.step.decrement < MIN_RESOLVED_DECREASE * rounding_error:
            break
    return STATUS_NOT_CONVERGED


cdef double _choose_step_length(const Newton* solver, double step_length) noexcept nogil:
    """Lengthen the step on an exponential loss, where Newton's changes the predictor by only 1."""
    if (
        not (solver.model.is_current and solver.traits.has_exponential_loss)
        or solver.options.is_approximate
        or solver.penalty.has_lasso
    ):
        return 1
    cdef double slope_ratio = (
        -compute_dot_product(solver.size, get_trial_gradient(solver), solver.step.direction) / solver.step.decrement
    )
    cdef double min_slope_ratio = MIN_SLOPE_RATIO if step_length == 1 else MIN_LONG_SLOPE_RATIO
    return LONG_STEP_LENGTH if min_slope_ratio < slope_ratio < MAX_SLOPE_RATIO else 1


cdef int _renew_model(Newton* solver, bint is_precise) noexcept nogil:
    if not solver.penalty.has_lasso:
        return update_hessian(solver, is_precise)
    solver.model.kind = MODEL_NONE
    return STATUS_OK


cdef int _finish_with_newton_step(Newton* solver, StepHistory* history) noexcept nogil:
    """Find the last step from the observed information, before the expected one replaces it."""
    compute_lbfgs_step(solver)
    measure_step(solver)
    history.is_finished = get_step_norm(solver) <= solver.options.step_tolerance
    cdef int status = update_hessian(solver, True)
    history.is_finished &= not solver.model.dropped_count
    return status


cdef int _take_step(Newton* solver, StepHistory* history) noexcept nogil:
    cdef double error_fraction
    cdef int status = correct_step(solver, &error_fraction)
    if status != STATUS_OK:
        return status
    cdef int plan = _plan_next_pass(solver, history, error_fraction)
    status = _search_line(solver, plan, history.step_length if solver.model.is_current else 1)
    solver.request.is_intermediate = False
    # Later steps on this model converge at the rate of the uncorrected step.
    history.norm, history.max_norm = error_fraction * get_step_norm(solver), solver.step.max_norm
    history.was_current = solver.model.is_current
    history.was_expected = solver.model.is_expected
    history.final_pass_count += plan == FINAL_MODEL
    solver.iterate.iterations += _compute_iteration_fraction(solver) if plan == REUSE_MODEL else 1
    if solver.traits.has_boundary and solver.step.boundary_hits > MAX_BOUNDARY_HITS and not solver.request.smoothing:
        return STATUS_AT_BOUNDARY
    if status == STATUS_NOT_CONVERGED:
        if solver.model.is_current or (solver.model.kind == MODEL_DIAGONAL and _is_hessian_free(solver)):
            history.is_stalled = (
                solver.step.rms_norm < STALLED_TOLERANCE * solver.options.step_tolerance and not history.is_stalled
            )
            return STATUS_OK if history.is_stalled else STATUS_NOT_CONVERGED
        return _renew_model(solver, False)
    if status != STATUS_OK:
        return status
    history.step_length = _choose_step_length(solver, history.step_length)
    solver.model.is_current &= solver.traits.quadratic
    if not solver.model.is_current:
        store_pair(solver)
    accept_trial(solver)
    solver.model.age += 1
    solver.iterate.row_loss = max(min(solver.iterate.row_loss, _estimate_row_loss(solver)), solver.iterate.min_row_loss)
    if solver.request.kind == PASS_DIAGONAL:
        set_diagonal_model(solver)
    if plan == FINAL_MODEL and history.was_current and not history.was_expected:
        return _finish_with_newton_step(solver, history)
    return STATUS_OK if plan == REUSE_MODEL else _renew_model(solver, plan == FINAL_MODEL)


cdef int _run_iterations(Newton* solver) noexcept nogil:
    cdef StepHistory history = StepHistory(
        norm=INFINITY, max_norm=INFINITY, min_decrement=INFINITY, step_length=1, model_norm=INFINITY,
        was_current=False, was_expected=False, final_pass_count=0, stall_count=0, is_finished=False, is_stalled=False
    )
    cdef int status = STATUS_OK
    cdef bint is_converged
    while status == STATUS_OK and not history.is_finished:
        if solver.penalty.has_lasso:
            status = compute_lasso_step(solver)
        else:
            compute_lbfgs_step(solver)
        if status != STATUS_OK:
            break
        measure_step(solver)
        estimate_rate(solver, &history)
        if history.norm == INFINITY:
            solver.step.initial_norm = solver.step.rms_norm
        if not solver.penalty.has_lasso and suspects_separation(solver, history.max_norm):
            status, history.was_current, history.max_norm = probe_separation(solver), False, INFINITY
            history.min_decrement = INFINITY
            continue
        detect_stall(solver, &history)
        is_converged = has_converged(solver, &history)
        if is_converged and (
            solver.options.is_approximate
            or not solver.options.needs_information
            or (solver.model.is_current and solver.model.is_precise)
        ):
            return STATUS_OK
        if solver.penalty.has_lasso and has_vanishing_objective(solver):
            return STATUS_OK
        if is_converged and (
            history.is_stalled
            or (solver.model.is_current and solver.model.is_expected)
            or solver.iterate.iterations >= solver.options.max_iter
        ):
            status = update_hessian(solver, True)
        elif solver.iterate.iterations >= solver.options.max_iter or not isfinite(solver.step.decrement):
            return STATUS_NOT_CONVERGED
        else:
            status = _take_step(solver, &history)
    return status


cdef int start_newton(Newton* solver) noexcept nogil:
    cdef double cost = estimate_hessian_cost(solver, solver.size)
    cdef int kind = PASS_GRADIENT
    cdef Py_ssize_t k
    # Only a subsample's Hessian leaves the rank unknown.
    cdef bint has_sample_model = solver.model.is_current and not solver.model.is_rank_known
    if solver.penalty.has_lasso:
        if uses_full_working_set(solver):
            kind, solver.model.kind, solver.model.working_count = get_hessian_pass_kind(solver), MODEL_NONE, solver.size
            for k in range(solver.size):
                solver.model.working_set[k] = k
    elif solver.model.kind == MODEL_DIAGONAL or (
        solver.model.kind == MODEL_NONE and not solver.options.is_cold_start and cost > HIGH_HESSIAN_COST
    ):
        kind = PASS_DIAGONAL
    elif solver.model.kind == MODEL_NONE or solver.traits.quadratic or (
        cost < LOW_HESSIAN_COST and not has_sample_model
    ):
        kind = get_hessian_pass_kind(solver)
    solver.model.is_current, solver.model.pair_count, solver.model.age = False, 0, 0
    solver.step.boundary_hits, solver.step.trust_radius, solver.step.probe_decrement = 0, INITIAL_TRUST_RADIUS, INFINITY
    solver.request.is_intermediate = kind == PASS_GRADIENT and not solver.model.is_rank_known
    cdef int status = run_at_iterate(
        solver,
        kind,
        solver.penalty.has_lasso or solver.options.is_cold_start or kind == PASS_DIAGONAL,
        should_use_float32(solver, False),
    )
    solver.request.is_intermediate = False
    if status != STATUS_OK:
        return status
    solver.iterate.row_loss, solver.iterate.initial_objective = _estimate_row_loss(solver), solver.iterate.objective
    solver.iterate.min_row_loss = min(solver.iterate.row_loss, 1 / count_rows(solver))
    if kind == PASS_DIAGONAL:
        set_diagonal_model(solver)
        solver.step.rate = MAX_INITIAL_RATE
    return update_hessian(solver, False) if kind > PASS_DIAGONAL and not solver.penalty.has_lasso else STATUS_OK


cdef void _discard_long_final_steps(Newton* solver) noexcept nogil:
    """Keep the last step, which no pass checks, from moving a clamped predictor far.

    Beyond its bound a predictor has almost no information, so a step of any length there counts as converged.
    """
    cdef const Family* family = solver.request.family
    cdef Py_ssize_t k, j, first, end
    if family == NULL or family.bounds == NULL:
        return
    for k in range(solver.source.predictors):
        if not (isfinite(family.bounds[2 * k]) or isfinite(family.bounds[2 * k + 1])):
            continue
        first, end = solver.source.starts[k], solver.source.starts[k + 1]
        for j in range(first, end):
            if fabs(solver.step.direction[j]) * solver.source.max_abs[j] > MAX_UNCHECKED_CHANGE:
                memset(solver.step.direction + first, 0, (end - first) * sizeof(double))
                break


cdef int minimize_objective(Newton* solver) noexcept nogil:
    cdef int status = _run_iterations(solver), last_status = STATUS_OK
    if status == STATUS_OK:
        _discard_long_final_steps(solver)
    if status == STATUS_AT_BOUNDARY and solver.options.is_approximate:
        status = STATUS_NOT_CONVERGED
    if status == STATUS_NOT_CONVERGED:
        memset(solver.step.direction, 0, solver.size * sizeof(double))
        if solver.options.needs_information and not solver.options.is_approximate:
            last_status = update_hessian(solver, True)
    elif (
        status == STATUS_OK
        and solver.model.dropped_count
        and solver.model.is_current
        and not solver.options.is_approximate
    ):
        # These parameters lost their information between two tests for separation.
        if not solver.traits.can_separate:
            return STATUS_NOT_CONVERGED
        fix_dropped_parameters(solver)
    return status if last_status == STATUS_OK else last_status
