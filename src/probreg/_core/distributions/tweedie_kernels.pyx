"""Quantiles and the CRPS of the Tweedie distribution. compound.pyx computes its tails."""

from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, atan, exp, expm1, log1p, pow, sin, sqrt

from probreg._core.distributions.compound cimport (
    SeriesCache, compute_compound_lower_mean, evaluate_compound_tail, evaluate_nearby_compound_tail,
)
from probreg._core.distributions.count_kernels cimport set_poisson
from probreg._core.distributions.crps cimport (
    CharacteristicIntegral, compute_positive_crps, compute_positive_partial_moment, integrate_characteristic_function,
)
from probreg._core.distributions.standard_form cimport (
    CrpsCache, DistributionKernels, set_point_mass, set_positive_support,
)
from probreg._core.distributions.tails cimport Tail, TailEvaluation, compute_probability, get_tail_kernels


cdef inline bint _needs_lower_mean(const StandardForm* form, double x) noexcept nogil:
    return x <= 0.01 * form.mean and x < 0.1


cdef TailEvaluation _evaluate_tail(const StandardForm* form, double x) noexcept nogil:
    cdef TailEvaluation evaluation
    cdef SeriesCache* cache = <SeriesCache*>form.series_cache
    # A cached series serves the rest of a search, and a lower mean needs one.
    cdef bint uses_cache = cache != NULL and (cache.x != 0 or _needs_lower_mean(form, x))
    if not uses_cache and get_tail_kernels().sum_central_compound_tail(
        form.rate, form.shape, x, form.compound_table, &evaluation
    ):
        return evaluation
    if cache:
        return evaluate_nearby_compound_tail(form.rate, form.shape, x, cache)
    return evaluate_compound_tail(form.rate, form.shape, x)


cdef TailEvaluation _evaluate_searched_tail(void* form, double x) noexcept nogil:
    return _evaluate_tail(<const StandardForm*>form, x)


cdef inline StandardForm _attach_cache(const StandardForm* form, SeriesCache* cache) noexcept nogil:
    cdef StandardForm cached_form = form[0]
    cache.x, cached_form.series_cache = 0, cache
    return cached_form


cdef double _estimate_from_moments(double mean, double variance, double q, bint is_upper) noexcept nogil:
    cdef double scale = variance / mean
    return scale * get_tail_kernels().estimate_gamma_quantile(mean / scale, min(q, 1 - q), is_upper != (q > 0.5))


cdef double _estimate_quantile(const StandardForm* form, double q, bint is_upper) noexcept nogil:
    """Match three moments with a shifted gamma distribution, or else two moments of the positive part."""
    cdef double variance = form.mean * (1 + form.shape), shift = form.mean / (2 + form.shape), x, mean
    cdef double zero_mass = exp(-form.rate), positive_mass = -expm1(-form.rate)
    if form.rate > 2 and (is_upper or q > 10 * zero_mass):
        x = _estimate_from_moments(variance / (1 + form.shape / 2), variance, q, is_upper) - shift * form.shape
        if x > 0.1 * form.mean:
            return x
    mean = form.mean / positive_mass
    variance = max(mean * (1 + form.shape - mean * zero_mass), mean)
    q = min((q if is_upper else q - zero_mass) / positive_mass, 1 - DBL_EPSILON)
    return _estimate_from_moments(mean, variance, q, is_upper)


cdef double _compute_quantile(const StandardForm* form, double q, bint is_upper) noexcept nogil:
    cdef SeriesCache cache
    cdef double tail_at_zero = compute_probability(Tail(-form.rate, False, 0), is_upper)
    if (q >= tail_at_zero if is_upper else q <= tail_at_zero):
        return 0
    if q > 0.5:
        q, is_upper = 1 - q, not is_upper
    cdef StandardForm cached_form = _attach_cache(form, &cache)
    cdef double estimate = _estimate_quantile(form, q, is_upper)
    return get_tail_kernels().invert_tail(_evaluate_searched_tail, &cached_form, q, is_upper, estimate)


cdef double _compute_lower_mean(const StandardForm* form, double x) noexcept nogil:
    return compute_compound_lower_mean(<SeriesCache*>form.series_cache) if _needs_lower_mean(form, x) else NAN


cdef double _compute_partial_moment(const StandardForm* form, double x, bint is_upper) noexcept nogil:
    cdef SeriesCache cache
    cdef StandardForm cached_form = _attach_cache(form, &cache)
    return compute_positive_partial_moment(&cached_form, x, is_upper, _compute_lower_mean)


cdef double _compute_exponent(double shape, double t) noexcept nogil:
    cdef double log_modulus = -0.5 * shape * log1p(t * t)
    return 2 * exp(log_modulus) * sin(0.5 * shape * atan(t)) ** 2 - expm1(log_modulus)


cdef double _compute_crps(const StandardForm* form, double x, CrpsCache* cache) noexcept nogil:
    cdef double shape = min(form.shape, 1e8)
    cdef CharacteristicIntegral integral = CharacteristicIntegral(
        compute_exponent=_compute_exponent, shape=shape, rate=form.rate, log_start=36 / (1 + shape),
        step=min(0.14, 0.2 / sqrt(shape)), unit=form.shape / shape, end_weight=1e5 * (1 + shape), first_chunk=0,
        subtracts_linear_term=form.rate < 1,
    )
    return compute_positive_crps(form, x, integrate_characteristic_function(&integral, form.mean, cache))


# The series has many terms when the power is close to 1.
cdef DistributionKernels _KERNELS = DistributionKernels(
    evaluate_tail=_evaluate_tail, compute_quantile=_compute_quantile, compute_partial_moment=_compute_partial_moment,
    compute_crps=_compute_crps, is_count=False, is_slow_at_large_shape=True,
)


cdef void set_tweedie(StandardForm* form, const double* parameters) noexcept nogil:
    cdef double mean = parameters[0], dispersion = parameters[1], power = parameters[2], rate, variance_ratio
    # The power 2 is left to the gamma kernel.
    if mean == 0 or power == 2:
        set_point_mass(form, 0)
    elif power == 1:
        rate = mean / dispersion
        set_poisson(form, &rate)
        form.scale = dispersion
    else:
        set_positive_support(form, &_KERNELS)
        variance_ratio = dispersion * pow(mean, power - 1)
        form.scale, form.shape = variance_ratio * (power - 1), (2 - power) / (power - 1)
        form.rate = mean / (variance_ratio * (2 - power))
        form.mean, form.moment_factor, form.series_cache = form.rate * form.shape, 0, NULL
