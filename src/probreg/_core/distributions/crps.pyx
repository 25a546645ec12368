"""Partial moments and the CRPS, E |X - x| - E |X - X'| / 2, for distributions of non-negative outcomes.

Where the second term has no closed form, it is an integral of the characteristic function, which the trapezoidal rule
on a logarithmic grid computes to rounding error.
"""

from libc.math cimport M_PI, exp, expm1, fabs, isnan, log, sqrt

from probreg._core.distributions.standard_form cimport CACHED_CHUNK_COUNT, NODE_CHUNK_SIZE, evaluate_tail
from probreg._core.distributions.tails cimport TailEvaluation, compute_probability
from probreg._core.runtime.dispatch cimport get_elementary_kernels


cdef inline double _compute_moment(const StandardForm* form, const TailEvaluation* evaluation) noexcept nogil:
    """Return E (mean - X) [X <= x]."""
    return exp(evaluation.tail.log_prefactor) * form.moment_factor if form.moment_factor else evaluation.moment


cdef double compute_positive_partial_moment(const StandardForm* form, double x, bint is_upper,
                                            LowerMean compute_lower_mean) noexcept nogil:
    if x <= 0:
        return max(form.mean - x if is_upper else x, 0.0)
    cdef TailEvaluation evaluation = form.kernels.evaluate_tail(form, x)
    cdef double tail = compute_probability(evaluation.tail, is_upper)
    if is_upper:
        return max((form.mean - x) * tail + _compute_moment(form, &evaluation), 0.0)
    cdef double lower_mean = compute_lower_mean(form, x), deficit = x * tail - lower_mean
    if isnan(lower_mean):
        deficit = (x - form.mean) * tail + _compute_moment(form, &evaluation)
    return min(max(deficit, 0.0), x * tail)


cdef double compute_positive_crps(const StandardForm* form, double x, PairMoments moments) noexcept nogil:
    if 2 * moments.mean_minimum < moments.half_mean_difference:
        return max(moments.mean_minimum - x + 2 * form.kernels.compute_partial_moment(form, x, False), 0.0)
    cdef TailEvaluation evaluation = evaluate_tail(form, x)
    cdef double cdf = compute_probability(evaluation.tail, False)
    return (x - form.mean) * (2 * cdf - 1) + 2 * _compute_moment(form, &evaluation) - moments.half_mean_difference


cdef int _load_nodes(const CharacteristicIntegral* integral, long chunk, CrpsCache* cache) noexcept nogil:
    """Return the offset of a chunk of nodes in the cache. Chunks beyond its capacity share the last slot."""
    cdef int slot = <int>min(chunk, CACHED_CHUNK_COUNT - 1), offset = slot * NODE_CHUNK_SIZE, i
    cdef double t
    if slot == CACHED_CHUNK_COUNT - 1 or not cache.filled_chunks >> slot & 1:
        cache.filled_chunks |= 1UL << slot
        for i in range(NODE_CHUNK_SIZE):
            t = exp(integral.log_start - (chunk * NODE_CHUNK_SIZE + i) * integral.step)
            cache.exponents[offset + i], cache.weights[offset + i] = integral.compute_exponent(integral.shape, t), 1 / t
    return offset


cdef PairMoments integrate_characteristic_function(const CharacteristicIntegral* integral, double mean,
                                                   CrpsCache* cache) noexcept nogil:
    """Integrate (1 - |characteristic function|^2) / (pi t^2) downwards in ln t; both ends are geometric series."""
    cdef double[NODE_CHUNK_SIZE] log_squares, values
    cdef double total = 0, geometric_sum = 1 / expm1(integral.step), rate = integral.rate, u, last_weight
    cdef long chunk = integral.first_chunk
    cdef int offset, i
    if cache.shape != integral.shape:
        cache.shape, cache.filled_chunks = integral.shape, 0
    while True:
        offset = _load_nodes(integral, chunk, cache)
        for i in range(NODE_CHUNK_SIZE):
            log_squares[i] = -2 * rate * cache.exponents[offset + i]
        get_elementary_kernels().expm1(NODE_CHUNK_SIZE, log_squares, values)
        if integral.subtracts_linear_term:
            for i in range(NODE_CHUNK_SIZE):
                u = log_squares[i]
                values[i] = values[i] - u if u < -1e-4 else u * u * (12 + u * (4 + u)) / 24
        if chunk == integral.first_chunk:
            total = values[0] * cache.weights[offset] * geometric_sum
        for i in range(NODE_CHUNK_SIZE):
            total += values[i] * cache.weights[offset + i]
        last_weight = cache.weights[offset + NODE_CHUNK_SIZE - 1]
        if not log_squares[NODE_CHUNK_SIZE - 1] < -1e-9 and not last_weight < integral.end_weight:
            break
        chunk += 1
    total += values[NODE_CHUNK_SIZE - 1] * last_weight * geometric_sum
    total = fabs(total) * integral.step * integral.unit / M_PI
    return PairMoments(mean - total, total) if integral.subtracts_linear_term else PairMoments(total, mean - total)


cdef double _compute_inverse_gaussian_exponent(double shape, double t) noexcept nogil:
    cdef double excess = 2 * t * t / (1 + sqrt(1 + 4 * t * t))
    return excess / (1 + sqrt(1 + excess))


cdef double compute_inverse_gaussian_half_difference(double dispersion, CrpsCache* cache) noexcept nogil:
    cdef double shape = min(dispersion, 1e8), log_start = 72, step = 0.14
    if not dispersion > 0:
        return 0
    # Above this t, the characteristic function is below 1e-8.
    cdef double max_t = 400 * shape * shape + 30 * shape + 7 * sqrt(shape)
    cdef CharacteristicIntegral integral = CharacteristicIntegral(
        compute_exponent=_compute_inverse_gaussian_exponent, shape=0, rate=1 / shape, log_start=log_start, step=step,
        unit=shape, end_weight=1e5, first_chunk=<long>max((log_start - log(max_t)) / step, 0.0) // NODE_CHUNK_SIZE,
        subtracts_linear_term=False,
    )
    return integrate_characteristic_function(&integral, 1, cache).half_mean_difference
