"""The tails of the Tweedie distribution: gamma tails summed over the claim count, outwards from the largest term."""

from libc.math cimport INFINITY, M_LN2, M_PI, copysign, exp, fabs, floor, frexp, ldexp, log, log1p, sqrt

from probreg._core.distributions.special cimport evaluate_scalar, evaluate_scalar_pair, get_special_kernels
from probreg._core.distributions.tails cimport GAMMA_SHAPE_COUNT, SMALL_SHAPE, compute_probability, get_tail_kernels
from probreg._core.runtime.dispatch cimport get_elementary_kernels


cdef enum:
    CHUNK_SIZE = GAMMA_SHAPE_COUNT
    NODE_COUNT = 7

cdef double NEGLIGIBLE = 1e-16
# The Gauss-Legendre rule on [0, 1]. The end of the interval is an extra node of weight 0.
cdef double[NODE_COUNT + 1] _nodes = [
    0.0254460438286207, 0.12923440720030277, 0.2970774243113014, 0.5,
    0.7029225756886985, 0.8707655927996972, 0.9745539561713793, 1.0,
]
cdef double[NODE_COUNT + 1] _weights = [
    0.06474248308443487, 0.13985269574463843, 0.19091502525255935, 0.20897959183673465,
    0.19091502525255935, 0.13985269574463843, 0.06474248308443487, 0.0,
]


cdef struct Series:
    double rate, shape, x
    bint is_upper
    double log_unit  # the sums are scaled by this unit, which is the largest term so far
    double tail, prefactor, elasticity, moment
    SeriesCache* cache  # or NULL


cdef inline void _rescale_sums(Series* series, double log_unit) noexcept nogil:
    cdef double factor
    if log_unit > series.log_unit:
        factor = exp(series.log_unit - log_unit)
        series.log_unit = log_unit
        series.tail *= factor
        series.prefactor *= factor
        series.elasticity *= factor
        series.moment *= factor


cdef inline void _compute_logs(const Series* series, const double* counts, double* logs) noexcept nogil:
    """Write the log of each count's probability, and then the log of that times the gamma density's x f(x)."""
    cdef double[2 * CHUNK_SIZE] arguments, means, errors, roots
    cdef int i
    for i in range(CHUNK_SIZE):
        arguments[i], arguments[CHUNK_SIZE + i] = counts[i], counts[i] * series.shape
        means[i], means[CHUNK_SIZE + i] = series.rate, series.x
        roots[i], roots[CHUNK_SIZE + i] = 2 * M_PI * counts[i], arguments[CHUNK_SIZE + i] / (2 * M_PI)
    get_special_kernels().half_deviance(2 * CHUNK_SIZE, arguments, means, logs)
    get_special_kernels().stirling_error(2 * CHUNK_SIZE, arguments, errors)
    get_elementary_kernels().log(2 * CHUNK_SIZE, roots, roots)
    for i in range(CHUNK_SIZE):
        logs[i] = -logs[i] - errors[i] - 0.5 * roots[i]
        logs[CHUNK_SIZE + i] = logs[i] - logs[CHUNK_SIZE + i] - errors[CHUNK_SIZE + i] + 0.5 * roots[CHUNK_SIZE + i]


cdef inline void _compute_terms(const Series* series, const double* shapes, const double* weights,
                                const double* prefactors, int count, double* terms) noexcept nogil:
    """Write each weight times its gamma tail. The prefactors include the weights."""
    cdef double[CHUNK_SIZE] tolerances
    cdef bint[CHUNK_SIZE] is_upper
    cdef double a, ratio, x = series.x
    cdef int i
    for i in range(CHUNK_SIZE):
        tolerances[i] = 1
        if i < count and prefactors[i] > NEGLIGIBLE * series.tail * min(shapes[i], 1.0):
            ratio = series.tail * min(shapes[i], 1.0) / prefactors[i]
            tolerances[i] = 0.1 * NEGLIGIBLE * min(max(ratio, 1.0), 1e12)
    get_tail_kernels().compute_gamma_tail_ratios(shapes, x, tolerances, terms, is_upper)
    for i in range(count):
        a = shapes[i]
        if a < SMALL_SHAPE and series.is_upper and x <= a + 2:
            terms[i] = weights[i] * compute_probability(get_tail_kernels().compute_gamma_tail(a, x), True)
        elif tolerances[i] == 1:
            terms[i] = weights[i] if (x > a) != series.is_upper else 0
        elif is_upper[i] == series.is_upper:
            terms[i] *= prefactors[i]
        else:
            terms[i] = weights[i] - prefactors[i] * terms[i]


cdef inline void _cache_term(SeriesCache* cache, bint is_above, double log_prefactor) noexcept nogil:
    cdef int index
    cache.upper_count += is_above
    cache.lower_count += not is_above
    if max(cache.upper_count, cache.lower_count) <= CACHED_TERM_COUNT:
        index = cache.upper_count - 1 if is_above else -cache.lower_count
        cache.terms[CACHED_TERM_COUNT + index] = log_prefactor


cdef bint _add_chunk(Series* series, double first, double step) noexcept nogil:
    """Add the terms first, first + step, ..., and return whether later terms may be significant."""
    cdef double[CHUNK_SIZE] counts, shapes, terms
    cdef double[2 * CHUNK_SIZE] logs, values
    cdef double a, largest = -INFINITY
    cdef int i, count = 0
    cdef bint is_in_tail
    for i in range(CHUNK_SIZE):
        counts[i] = max(first + i * step, 1.0)
        shapes[i] = counts[i] * series.shape
        count += first + i * step >= 1
    _compute_logs(series, counts, logs)
    for i in range(CHUNK_SIZE):
        a = shapes[i]
        is_in_tail = series.x > a + 2 if series.is_upper else series.x < a
        largest = max(largest, logs[CHUNK_SIZE + i] if is_in_tail else logs[i])
    _rescale_sums(series, largest)
    for i in range(2 * CHUNK_SIZE):
        values[i] = min(logs[i] - series.log_unit, 700.0)
    get_elementary_kernels().exp(2 * CHUNK_SIZE, values, values)
    _compute_terms(series, shapes, values, &values[CHUNK_SIZE], count, terms)
    for i in range(count):
        series.tail += terms[i]
        series.prefactor += values[CHUNK_SIZE + i]
        series.elasticity += values[CHUNK_SIZE + i] * (shapes[i] - series.x)
        series.moment += terms[i] * (counts[i] - series.rate)
        if series.cache:
            _cache_term(series.cache, step > 0, logs[CHUNK_SIZE + i])
        if not terms[i] >= NEGLIGIBLE * series.tail and (i or step < 0):
            return False
    return count == CHUNK_SIZE and series.tail > 0


cdef inline double _choose_stride(double peak, double shape) noexcept nogil:
    """Return a stride so small relative to the width of the terms' peak that subsampling loses no accuracy."""
    cdef int exponent
    if peak < 45:
        return 1
    # Four significant bits keep every count exact, however large it is.
    cdef double fraction = frexp(sqrt(peak) / min(1.4 * sqrt(1 + shape), 1e5), &exponent)
    return max(floor(ldexp(floor(16 * fraction), exponent - 4)), 1.0)


cdef TailEvaluation _sum_series(double rate, double shape, double x, SeriesCache* cache) noexcept nogil:
    cdef Series series = Series(
        rate=rate, shape=shape, x=x, is_upper=x > rate * shape or rate < M_LN2, log_unit=-INFINITY,
        tail=0, prefactor=0, elasticity=0, moment=0, cache=cache,
    )
    cdef double deviance, peak = rate * exp((log(x) - log(rate * shape)) * shape / (1 + shape))
    if peak > 1e12 or x > 1e12 or rate > 1e12:
        deviance = evaluate_scalar_pair(get_special_kernels().half_deviance, peak, rate)
        deviance += evaluate_scalar_pair(get_special_kernels().half_deviance, peak * shape, x)
        if deviance > 1e14 or peak > 1e26:
            return _evaluate_saddlepoint_tail(rate, shape, x, deviance)
    cdef double step = _choose_stride(peak, shape), start = max(floor(peak), 1.0), count = start
    if cache:
        cache.center, cache.spacing = start * shape, step * shape
    if not series.is_upper:
        series.log_unit, series.tail, series.moment = -rate, 1, -rate
    if step > 1:
        series.tail = series.moment = 0
    while _add_chunk(&series, count, step):
        count += CHUNK_SIZE * step
    count = start - step
    while count >= 1 and _add_chunk(&series, count, -step):
        count -= CHUNK_SIZE * step
    series.log_unit += log(step)
    return TailEvaluation(
        Tail(min(series.log_unit + log(series.tail), 0.0), series.is_upper, series.log_unit + log(series.prefactor)),
        series.elasticity / series.prefactor,
        exp(series.log_unit) * (series.prefactor + (shape if series.is_upper else -shape) * series.moment),
    )


cdef TailEvaluation _evaluate_saddlepoint_tail(double rate, double shape, double x, double deviance) noexcept nogil:
    """Return the normal limit, for logs so large or distributions so narrow that the series has no accuracy."""
    cdef double z = copysign(sqrt(2 * deviance), x - rate * shape), deviation = sqrt(rate * shape * (1 + shape))
    cdef double density = exp(-deviance) / sqrt(2 * M_PI)
    cdef double log_tail = evaluate_scalar(get_special_kernels().normal_log_cdf, -fabs(z))
    cdef Tail tail = Tail(log_tail, z > 0, log(density * x / deviation))
    return TailEvaluation(tail, -z * x / deviation, density * deviation)


cdef TailEvaluation evaluate_compound_tail(double rate, double shape, double x) noexcept nogil:
    if x == 0:
        return TailEvaluation(Tail(-rate, False, -INFINITY), 0, rate * shape * exp(-rate))
    return _sum_series(rate, shape, x, NULL)


cdef bint _integrate_from_cache(SeriesCache* cache, double x, TailEvaluation* evaluation) noexcept nogil:
    """Add the density's integral from cache.x to x, and return whether they are close enough for full accuracy.

    Multiplying x by e^s multiplies each term of x f(x) by exp(shape s - x (e^s - 1)). The shapes are evenly spaced,
    so their sum is a polynomial in exp(spacing s).
    """
    cdef int count = cache.lower_count + cache.upper_count, i, k
    cdef double length = log1p((x - cache.x) / cache.x)
    cdef double min_shape = cache.center - cache.lower_count * cache.spacing
    cdef double max_distance = max(fabs(min_shape - cache.x), fabs(min_shape + count * cache.spacing - cache.x), 10.0)
    if not (count and max_distance * fabs(length) < 3 and cache.x * length * length < 0.1):
        return False
    cdef double* terms = &cache.terms[CACHED_TERM_COUNT - cache.lower_count]
    if cache.is_log_scale:
        for k in range(count):
            terms[k] -= cache.tail.log_prefactor
        get_elementary_kernels().exp(count, terms, terms)
        cache.is_log_scale = False
    cdef double[2 * (NODE_COUNT + 1)] factors
    cdef double[NODE_COUNT + 1] increments, sums
    cdef double area = 0, derivative = 0, total = 0, last
    for i in range(NODE_COUNT + 1):
        increments[i], sums[i] = length * _nodes[i], 0
    get_elementary_kernels().expm1(NODE_COUNT + 1, increments, increments)
    get_special_kernels().log1pmx(NODE_COUNT + 1, increments, &factors[NODE_COUNT + 1])
    for i in range(NODE_COUNT + 1):
        factors[i] = cache.spacing * length * _nodes[i]
        factors[NODE_COUNT + 1 + i] *= cache.x
        factors[NODE_COUNT + 1 + i] += (min_shape - cache.x) * length * _nodes[i]
    get_elementary_kernels().exp(2 * (NODE_COUNT + 1), factors, factors)
    for k in range(count - 1, -1, -1):
        derivative, total = derivative * factors[NODE_COUNT] + sums[NODE_COUNT], total + terms[k]
        for i in range(NODE_COUNT + 1):
            sums[i] = sums[i] * factors[i] + terms[k]
    for i in range(NODE_COUNT):
        area += _weights[i] * sums[i] * factors[NODE_COUNT + 1 + i]
    cdef Tail tail = cache.tail
    area *= (-length if tail.is_upper else length) * exp(tail.log_prefactor - tail.log) / total
    last = sums[NODE_COUNT] * factors[2 * NODE_COUNT + 1] / total
    evaluation.tail = Tail(min(tail.log + log1p(area), 0.0), tail.is_upper, tail.log_prefactor + log(last))
    evaluation.elasticity = min_shape - x + cache.spacing * factors[NODE_COUNT] * derivative / sums[NODE_COUNT]
    evaluation.moment = 0
    return -0.5 < area < 1


cdef TailEvaluation evaluate_nearby_compound_tail(double rate, double shape, double x,
                                                  SeriesCache* cache) noexcept nogil:
    cdef TailEvaluation evaluation
    if cache.x and _integrate_from_cache(cache, x, &evaluation):
        return evaluation
    cache.lower_count, cache.upper_count, cache.is_log_scale = 0, 0, True
    evaluation = _sum_series(rate, shape, x, cache)
    cache.x = x if max(cache.lower_count, cache.upper_count) <= CACHED_TERM_COUNT else 0
    cache.tail = evaluation.tail
    return evaluation


cdef double compute_compound_lower_mean(const SeriesCache* cache) noexcept nogil:
    cdef double total = 0, prefactor = 0, term, ratio
    cdef int k, n
    for k in range(-cache.lower_count, cache.upper_count if cache.x else -cache.lower_count):
        term, ratio = exp(cache.terms[CACHED_TERM_COUNT + k] - cache.tail.log_prefactor), 0
        for n in range(10, 0, -1):
            ratio = (1 + ratio) * cache.x / (cache.center + k * cache.spacing + n)
        total, prefactor = total + term * ratio, prefactor + term
    return exp(cache.tail.log_prefactor) * total / prefactor
