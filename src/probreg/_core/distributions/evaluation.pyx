"""Evaluate the log-densities, tails, quantiles and CRPS of a batch of distributions."""

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, NAN, ceil, fabs, isfinite, isnan, rint

from probreg._core.distributions cimport densities
from probreg._core.distributions.beta_binomial_kernels cimport compute_beta_binomial_log_mass, set_beta_binomial
from probreg._core.distributions.count_kernels cimport set_binomial, set_negative_binomial, set_poisson
from probreg._core.distributions.crps cimport compute_inverse_gaussian_half_difference
from probreg._core.distributions.densities cimport Argument, compute_log_densities
from probreg._core.distributions.standard_form cimport CrpsCache, ParameterSetter, StandardForm, evaluate_tail
from probreg._core.distributions.tails cimport (
    CDF, CRPS, DEFICIT, EXCESS, ISF, LOG_SCORE, LOGBELOW, LOGCDF, LOGFROM, LOGSF, PPF, SF, CompoundTable,
    ContinuousFunction, compute_log_probability, compute_probability, get_tail_kernels,
)
from probreg._core.distributions.tweedie_kernels cimport set_tweedie
from probreg._core.runtime.thread_team cimport Team, ThreadTeam, run_tasks, should_stop


cdef enum:
    BLOCK_ROW_COUNT = 1024
    # The vector kernels are so fast that, with short tasks, the threads wait for each other's page faults.
    MAX_BLOCKS_PER_TASK = 32
    MIN_TASK_COUNT = 32
    MAX_ARGUMENT_COUNT = 5
    NO_DENSITY = -1

_FUNCTIONS = {
    "cdf": CDF, "sf": SF, "logcdf": LOGCDF, "logsf": LOGSF, "logbelow": LOGBELOW, "logfrom": LOGFROM,
    "ppf": PPF, "isf": ISF, "crps": CRPS, "excess": EXCESS, "deficit": DEFICIT, "log_score": LOG_SCORE,
}
_DENSITIES = {
    "normal": densities.DISTRIBUTION_NORMAL,
    "student_t": densities.DISTRIBUTION_STUDENT_T,
    "poisson": densities.DISTRIBUTION_POISSON,
    "binomial": densities.DISTRIBUTION_BINOMIAL,
    "gamma": densities.DISTRIBUTION_GAMMA,
    "inverse_gaussian": densities.DISTRIBUTION_INVERSE_GAUSSIAN,
    "negative_binomial": densities.DISTRIBUTION_NEGATIVE_BINOMIAL,
    "tweedie": densities.DISTRIBUTION_TWEEDIE,
}


cdef struct EvaluationContext:
    Team* team
    # A continuous distribution is evaluated on vectors. For the others, a setter selects each row's kernels.
    ContinuousFunction evaluate_continuous
    ParameterSetter set_parameters
    int function, density
    bint is_vectorized
    Py_ssize_t row_count, task_row_count
    Argument[MAX_ARGUMENT_COUNT] arguments
    double* out


cdef ContinuousFunction _get_continuous_function(str name) noexcept:
    if name == "normal":
        return get_tail_kernels().normal
    if name == "student_t":
        return get_tail_kernels().student_t
    if name == "gamma":
        return get_tail_kernels().gamma
    if name == "inverse_gaussian":
        return get_tail_kernels().inverse_gaussian
    return get_tail_kernels().logit_beta if name == "logit_beta" else NULL


cdef ParameterSetter _get_parameter_setter(str name) except NULL:
    if name == "poisson":
        return set_poisson
    if name == "binomial":
        return set_binomial
    if name == "negative_binomial":
        return set_negative_binomial
    if name == "beta_binomial":
        return set_beta_binomial
    if name == "tweedie":
        return set_tweedie
    raise ValueError(f"name is {name!r}, which has no kernels.")


cdef inline double _compute_quantile(const StandardForm* form, double q, bint is_upper) noexcept nogil:
    if q == 0 or q == 1:
        return form.lower_bound if is_upper == (q == 1) else form.upper_bound
    return form.kernels.compute_quantile(form, q, is_upper)


cdef inline double _evaluate_row(const StandardForm* form, int function, double y, CrpsCache* cache) noexcept nogil:
    if function == PPF or function == ISF:
        return form.loc + form.scale * _compute_quantile(form, y, function == ISF)
    cdef double x = (y - form.loc) / form.scale
    if function == CRPS:
        return form.scale * form.kernels.compute_crps(form, x, cache) if isfinite(x) else fabs(y - form.loc)
    if function == EXCESS or function == DEFICIT:
        if isfinite(x):
            return form.scale * form.kernels.compute_partial_moment(form, x, function == EXCESS)
        return fabs(y - form.loc) if (x < 0) == (function == EXCESS) else 0
    # The quotient underflows for the float just below an atom at 0, which is the open bound of a censored outcome.
    if x == 0 and y < form.loc:
        x = -DBL_MIN
    # At the Tweedie power 1, a multiple of the dispersion must not be rounded below its count.
    if form.kernels.is_count and form.scale != 1 and fabs(x - rint(x)) < 1e-15 * x:
        x = rint(x)
    if function == LOGBELOW or function == LOGFROM:
        if form.kernels.is_count:
            x = ceil(x) - 1
        elif x == form.lower_bound:
            x -= 1
    if function == CDF or function == SF:
        return compute_probability(evaluate_tail(form, x).tail, function == SF)
    return compute_log_probability(evaluate_tail(form, x).tail, function == LOGSF or function == LOGFROM)


cdef inline double _get_argument(const EvaluationContext* context, int index, Py_ssize_t row) noexcept nogil:
    return context.arguments[index].values[row * context.arguments[index].stride]


cdef void _evaluate_vectors(const EvaluationContext* context, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef Argument[4] arguments
    cdef double[BLOCK_ROW_COUNT] half_differences
    cdef CrpsCache cache
    cdef Py_ssize_t i
    for i in range(4):
        arguments[i] = context.arguments[i]
        arguments[i].values += first * arguments[i].stride
    if context.density != NO_DENSITY:
        compute_log_densities(context.density, end - first, arguments, context.out + first)
        return
    if context.function == CRPS and context.evaluate_continuous == get_tail_kernels().inverse_gaussian:
        cache.shape, arguments[3] = NAN, Argument(&half_differences[0], 1)
        for i in range(first, end):
            half_differences[i - first] = compute_inverse_gaussian_half_difference(
                _get_argument(context, 1, i) * _get_argument(context, 2, i), &cache
            )
    context.evaluate_continuous(context.function, end - first, arguments, context.out + first)


cdef void _evaluate_each_row(const EvaluationContext* context, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef StandardForm form
    cdef CrpsCache cache
    cdef CompoundTable table
    cdef double[MAX_ARGUMENT_COUNT] values
    cdef Py_ssize_t row
    cdef int i
    cache.shape = table.shape = NAN
    form.compound_table = &table
    for row in range(first, end):
        for i in range(MAX_ARGUMENT_COUNT):
            values[i] = _get_argument(context, i, row)
        context.out[row] = NAN
        if isnan(values[0]) or isnan(values[1] + values[2] + values[3] + values[4]):
            continue
        if context.function == LOG_SCORE:
            context.out[row] = compute_beta_binomial_log_mass(values[0], &values[1])
            continue
        context.set_parameters(&form, &values[1])
        if fabs(form.loc) < INFINITY and form.scale < INFINITY and form.mean < INFINITY:
            context.out[row] = _evaluate_row(&form, context.function, values[0], &cache)
        if form.kernels.is_slow_at_large_shape and form.shape > 1e3 and should_stop(context.team):
            return


cdef void _run_task(void* data, Py_ssize_t task, int worker) noexcept nogil:
    cdef const EvaluationContext* context = <EvaluationContext*>data
    cdef Py_ssize_t first = task * context.task_row_count, end = min(first + context.task_row_count, context.row_count)
    if not context.is_vectorized:
        _evaluate_each_row(context, first, end)
        return
    while first < end:
        _evaluate_vectors(context, first, min(first + BLOCK_ROW_COUNT, end))
        first += BLOCK_ROW_COUNT


def evaluate_function(ThreadTeam team not None, str name, str function, list arguments, double[::1] out not None):
    """Write a function of the named distribution. `arguments` are x and the parameters, of length 1 or len(out)."""
    cdef EvaluationContext context
    cdef const double[::1] values
    cdef double unused = 0
    cdef Py_ssize_t block_count
    cdef int i
    context.team, context.row_count, context.out = &team.team, out.shape[0], &out[0]
    context.function, context.evaluate_continuous = _FUNCTIONS[function], _get_continuous_function(name)
    context.density = _DENSITIES.get(name, NO_DENSITY) if context.function == LOG_SCORE else NO_DENSITY
    context.is_vectorized = context.density != NO_DENSITY or context.evaluate_continuous != NULL
    context.task_row_count = BLOCK_ROW_COUNT
    if context.is_vectorized:
        block_count = context.row_count // (MIN_TASK_COUNT * BLOCK_ROW_COUNT)
        context.task_row_count *= min(max(block_count, 1), MAX_BLOCKS_PER_TASK)
    else:
        context.set_parameters = _get_parameter_setter(name)
    for i in range(MAX_ARGUMENT_COUNT):
        context.arguments[i] = Argument(&unused, 0)
        if i < len(arguments):
            values = arguments[i]
            if values.shape[0] not in (1, context.row_count):
                raise ValueError(f"arguments[{i}] has {values.shape[0]} values, expected 1 or {context.row_count}.")
            context.arguments[i] = Argument(&values[0], values.shape[0] > 1)
    with nogil:
        run_tasks(context.team, _run_task, &context, (context.row_count - 1) // context.task_row_count + 1)
