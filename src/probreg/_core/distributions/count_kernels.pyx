"""Tails, quantiles and the CRPS of the Poisson, negative binomial and binomial distributions: Panjer's class."""

from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, M_PI, NAN, cosh, exp, expm1, fabs, floor, log, log1p, sinh, sqrt

from probreg._core.distributions.crps cimport compute_positive_crps, compute_positive_partial_moment
from probreg._core.distributions.standard_form cimport (
    NODE_CHUNK_SIZE, CrpsCache, DistributionKernels, PairMoments, evaluate_tail, set_point_mass, set_positive_support,
)
from probreg._core.distributions.tails cimport Tail, TailEvaluation, compute_probability, get_tail_kernels
from probreg._core.runtime.dispatch cimport get_elementary_kernels


cdef enum:
    MAX_SUMMED_COUNT = 40
    MAX_RECURSION_STEPS = 200
    NODE_COUNT = 2560

# Above this shape, the negative binomial equals the Poisson to rounding error, even in the extreme tails.
cdef double POISSON_SHAPE = 1e100
cdef double NODE_STEP = 0.14
cdef double[NODE_COUNT] _sinh, _cosh
cdef int _node
for _node in range(NODE_COUNT):
    _sinh[_node], _cosh[_node] = sinh((_node + 0.5) * NODE_STEP), cosh((_node + 0.5) * NODE_STEP)

cdef DistributionKernels _POISSON_KERNELS, _NEGATIVE_BINOMIAL_KERNELS, _BINOMIAL_KERNELS


cdef inline bint _sum_lower_tail(const StandardForm* form, double k, Tail* tail) noexcept nogil:
    """Sum the masses up to a small k, and return whether that gave an accurate tail."""
    cdef double term = 1, total = 1, j = 0
    if k == 0 and form.recursion_intercept < INFINITY:
        tail[0] = Tail(form.log_zero_mass, False, form.log_zero_mass + log(form.recursion_intercept))
        return True
    if k < MAX_SUMMED_COUNT and form.log_zero_mass > -500 and form.recursion_intercept < 500:
        while j < k:
            term *= compute_recursion_factor(form, j) / (j + 1)
            total += term
            j += 1
        tail.log, tail.is_upper = form.log_zero_mass + log(total), False
        if tail.log < -0.02:
            tail.log_prefactor = form.log_zero_mass + log(term * compute_recursion_factor(form, k))
            return True
    return False


cdef TailEvaluation _evaluate_poisson_tail(const StandardForm* form, double x) noexcept nogil:
    cdef double k = floor(x)
    cdef Tail tail
    if not _sum_lower_tail(form, k, &tail):
        tail = get_tail_kernels().compute_gamma_tail(k + 1, form.mean)
        tail.is_upper = not tail.is_upper
    return TailEvaluation(tail, 0, 0)


cdef TailEvaluation _evaluate_negative_binomial_tail(const StandardForm* form, double x) noexcept nogil:
    cdef double k = floor(x), a = form.shape
    cdef Tail tail
    if not _sum_lower_tail(form, k, &tail):
        tail = get_tail_kernels().compute_beta_tail(a, k + 1, form.success, form.failure)
    return TailEvaluation(tail, 0, 0)


cdef TailEvaluation _evaluate_binomial_tail(const StandardForm* form, double x) noexcept nogil:
    cdef double k = floor(x), b = form.shape - k
    cdef Tail tail = Tail(-INFINITY, True, -INFINITY)
    if not (k >= form.shape or _sum_lower_tail(form, k, &tail)):
        tail = get_tail_kernels().compute_beta_tail(k + 1, b, form.success, form.failure)
        tail.is_upper, tail.log_prefactor = not tail.is_upper, tail.log_prefactor - log(form.failure)
    return TailEvaluation(tail, 0, 0)


cdef inline bint _reaches_level(const StandardForm* form, double k, double q, bint is_upper) noexcept nogil:
    cdef double tail = compute_probability(evaluate_tail(form, k).tail, is_upper)
    return tail <= q if is_upper else tail >= q


cdef double _bisect_quantile(const StandardForm* form, double q, bint is_upper, double k) noexcept nogil:
    """Bisect on the values that cdf and sf return, so that the quantile inverts them exactly."""
    cdef double low = k, high = k, step = max(1.0, floor(k * DBL_EPSILON * 2))
    while high < INFINITY and not _reaches_level(form, high, q, is_upper):
        low, high, step = high, high + step, 4 * step
    while low >= 0 and _reaches_level(form, low, q, is_upper):
        low, high, step = max(low - step, -1.0), low, 4 * step
    while True:
        k = floor(low / 2 + high / 2)
        if not low < k < high:
            return high
        if _reaches_level(form, k, q, is_upper):
            high = k
        else:
            low = k


cdef inline double _estimate_normal_quantile(double q, bint is_upper) noexcept nogil:
    """Return three digits of it, for a tail q <= 1/2 (Abramowitz and Stegun 26.2.23)."""
    cdef double t = sqrt(-2 * log(q))
    cdef double z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    )
    return z if is_upper else -z


cdef inline double _estimate_quantile(const StandardForm* form, double q, bint is_upper) noexcept nogil:
    cdef double z = _estimate_normal_quantile(q, is_upper), k, deviation
    if form.overdispersion > 2:
        # Wilson and Hilferty's approximation of the gamma distribution with the same two moments.
        deviation = sqrt(form.overdispersion / form.mean) / 3
        k = form.mean * (1 + deviation * (z - deviation)) ** 3
    else:
        k = form.mean + z * sqrt(form.mean * form.overdispersion) + (2 * form.overdispersion - 1) * (z * z - 1) / 6
    k = floor(k + 0.5) if k > 0 else 0
    return min(k, min(form.upper_bound - 1, DBL_MAX))


cdef double compute_count_quantile(const StandardForm* form, double q, bint is_upper) noexcept nogil:
    """Apply the recursion from an estimate, and bisect if rounding error makes the result uncertain."""
    cdef bint is_smaller_upper = is_upper != (q > 0.5)
    cdef double smaller_tail = min(q, 1 - q), k = 0, mass, cdf_residual, error_bound, probability
    cdef Tail tail
    cdef int _step
    if form.mean < 20 and smaller_tail > 1e-6 and form.log_zero_mass > -100:
        mass = exp(form.log_zero_mass)
        cdf_residual, error_bound = mass - (1 - smaller_tail if is_smaller_upper else smaller_tail), 1e-12
    else:
        k = _estimate_quantile(form, smaller_tail, is_smaller_upper)
        tail = evaluate_tail(form, k).tail
        probability = compute_probability(tail, is_smaller_upper)
        mass = exp(tail.log_prefactor) / compute_recursion_factor(form, k)
        if not mass > 1e-290:
            return _bisect_quantile(form, q, is_upper, k)
        cdf_residual = smaller_tail - probability if is_smaller_upper else probability - smaller_tail
        error_bound = 1e-9 * max(probability, smaller_tail) + (DBL_EPSILON if q > 0.5 else DBL_MIN)
    for _step in range(MAX_RECURSION_STEPS):
        if cdf_residual < -error_bound:
            mass *= compute_recursion_factor(form, k) / (k + 1)
            cdf_residual += mass
            k += 1
        elif cdf_residual > error_bound and (k == 0 or cdf_residual - mass < -error_bound):
            return k
        elif cdf_residual - mass > error_bound:
            cdf_residual -= mass
            k -= 1
            mass *= (k + 1) / compute_recursion_factor(form, k)
        else:
            break
    return _bisect_quantile(form, q, is_upper, k)


cdef double _compute_lower_mean(const StandardForm* form, double x) noexcept nogil:
    """Only the negative binomial has enough mass far below its mean to need this."""
    cdef double a = form.shape + 1, k = floor(x)
    if form.kernels != &_NEGATIVE_BINOMIAL_KERNELS or x > 0.01 * form.mean:
        return NAN
    cdef Tail tail = get_tail_kernels().compute_beta_tail(a, k, form.success, form.failure)
    return form.mean * compute_probability(tail, False)


cdef double _compute_partial_moment(const StandardForm* form, double x, bint is_upper) noexcept nogil:
    if 0 < x <= 1 and not is_upper:
        return x * compute_probability(evaluate_tail(form, 0).tail, False)
    return compute_positive_partial_moment(form, x, is_upper, _compute_lower_mean)


cdef PairMoments _sum_pair_moments(const StandardForm* form) noexcept nogil:
    """Sum P(X > k)^2 until its terms are negligible."""
    cdef double mass = exp(form.log_zero_mass), tail = -expm1(form.log_zero_mass), mean_minimum = 0, k = 0
    cdef double tolerance = 1e-8 * tail
    while tail > tolerance and k < 2000:
        mean_minimum += tail * tail
        mass *= compute_recursion_factor(form, k) / (k + 1)
        tail -= mass
        k += 1
    return PairMoments(form.mean - mean_minimum, mean_minimum)


cdef PairMoments _integrate_pair_moments(const StandardForm* form, double c) noexcept nogil:
    """Integrate variance (4 / pi) cos^2 t (1 + 4 c sin^2 t)^(-variance / c - 1) to pi / 2, with tan t = width sinh u.

    c is 0 for the Poisson distribution, which is the limit, and negative for the binomial.
    """
    cdef double[NODE_CHUNK_SIZE] values, weights
    cdef double variance = form.mean * form.overdispersion, total = 0, chunk_sum, tangent, squared_cosine
    cdef int first = 0, i
    if fabs(c) < 1e-20 * variance:
        c = 1e-20 * variance
    cdef double width = 1 / sqrt(1 + 4 * variance + 4 * fabs(c)), power = -variance / c - 1
    while first < NODE_COUNT:
        for i in range(NODE_CHUNK_SIZE):
            tangent = width * _sinh[first + i]
            squared_cosine = 1 / (1 + tangent * tangent)
            values[i] = max(4 * c * (tangent * tangent * squared_cosine), -1.0)
            weights[i] = squared_cosine * squared_cosine * _cosh[first + i]
        get_elementary_kernels().log1p(NODE_CHUNK_SIZE, values, values)
        for i in range(NODE_CHUNK_SIZE):
            values[i] *= power
        get_elementary_kernels().exp(NODE_CHUNK_SIZE, values, values)
        chunk_sum = 0
        for i in range(NODE_CHUNK_SIZE):
            chunk_sum += values[i] * weights[i]
        total += chunk_sum
        first += NODE_CHUNK_SIZE
        if not values[NODE_CHUNK_SIZE - 1] * weights[NODE_CHUNK_SIZE - 1] > 1e-17 * total:
            break
    total *= variance * width * NODE_STEP * 4 / M_PI
    return PairMoments(total, form.mean - total)


cdef inline PairMoments _compute_pair_moments(const StandardForm* form, double c) noexcept nogil:
    if form.log_zero_mass > -100 and form.mean + 4 * form.overdispersion < 30:
        return _sum_pair_moments(form)
    return _integrate_pair_moments(form, c)


cdef double _compute_unbounded_crps(const StandardForm* form, double x, CrpsCache* cache) noexcept nogil:
    return compute_positive_crps(form, x, _compute_pair_moments(form, (form.overdispersion - 1) * form.overdispersion))


cdef double _compute_binomial_crps(const StandardForm* form, double x, CrpsCache* cache) noexcept nogil:
    cdef StandardForm failures
    cdef double[3] parameters = [form.failure, form.shape, form.success]
    if form.success > form.failure:
        set_binomial(&failures, parameters)
        return _compute_binomial_crps(&failures, form.shape - x, cache)
    return compute_positive_crps(form, x, _compute_pair_moments(form, -form.success * form.failure))


_POISSON_KERNELS = _NEGATIVE_BINOMIAL_KERNELS = _BINOMIAL_KERNELS = DistributionKernels(
    evaluate_tail=_evaluate_poisson_tail, compute_quantile=compute_count_quantile,
    compute_partial_moment=_compute_partial_moment, compute_crps=_compute_unbounded_crps,
    is_count=True, is_slow_at_large_shape=False,
)
_NEGATIVE_BINOMIAL_KERNELS.evaluate_tail = _evaluate_negative_binomial_tail
_BINOMIAL_KERNELS.evaluate_tail = _evaluate_binomial_tail
_BINOMIAL_KERNELS.compute_crps = _compute_binomial_crps


cdef inline void _set_moments(StandardForm* form, const DistributionKernels* kernels, double mean,
                              double overdispersion) noexcept nogil:
    set_positive_support(form, kernels)
    form.scale, form.mean, form.overdispersion, form.moment_factor = 1, mean, overdispersion, overdispersion
    form.trial_dispersion = 0


cdef void set_poisson(StandardForm* form, const double* parameters) noexcept nogil:
    cdef double mean = parameters[0]
    if mean == 0:
        set_point_mass(form, 0)
        return
    _set_moments(form, &_POISSON_KERNELS, mean, 1)
    form.recursion_intercept, form.recursion_slope, form.log_zero_mass = mean, 0, -mean


cdef void set_negative_binomial(StandardForm* form, const double* parameters) noexcept nogil:
    cdef double mean = parameters[0], dispersion = parameters[1], odds = mean * dispersion
    if mean == 0 or dispersion * POISSON_SHAPE < 1:
        set_poisson(form, parameters)
        return
    _set_moments(form, &_NEGATIVE_BINOMIAL_KERNELS, mean, 1 + odds)
    form.shape, form.success = 1 / dispersion, 1 / (1 + odds)
    form.failure = form.recursion_slope = odds * form.success
    form.recursion_intercept, form.log_zero_mass = mean * form.success, -form.shape * log1p(odds)


cdef void set_binomial(StandardForm* form, const double* parameters) noexcept nogil:
    cdef double success = parameters[0], trials = parameters[1], failure = parameters[2]
    if success == 0 or failure == 0 or trials == 0:
        set_point_mass(form, trials * success)
        return
    _set_moments(form, &_BINOMIAL_KERNELS, trials * success, failure)
    form.shape = form.upper_bound = trials
    form.success, form.failure, form.recursion_slope = success, failure, -success / failure
    form.recursion_intercept = -trials * form.recursion_slope
    form.log_zero_mass = trials * (log1p(-success) if success < 0.5 else log(failure))
