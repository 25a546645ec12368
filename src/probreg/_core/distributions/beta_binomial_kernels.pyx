"""The beta-binomial distribution, whose tails are sums of its masses, outwards from the mean."""

from libc.math cimport INFINITY, exp, fabs, floor, log, rint

from probreg._core.distributions.count_kernels cimport compute_count_quantile, compute_recursion_factor, set_binomial
from probreg._core.distributions.densities cimport DISTRIBUTION_NEGATIVE_BINOMIAL, Argument, compute_log_densities
from probreg._core.distributions.standard_form cimport CrpsCache, DistributionKernels
from probreg._core.distributions.tails cimport Tail, TailEvaluation

cdef double NEGLIGIBLE_TERM = 1e-18
# Up to this many trials, a mass is faster as a product with one factor for each trial.
cdef double MAX_PRODUCT_TRIALS = 60


cdef struct TailSums:
    # Over the counts from a start outwards. With m the mass at the start, and D the distance beyond it:
    double log_mass
    double tail  # P(D >= 0) / m
    double moment  # E max(D, 0) / m
    double squares  # the sum of (P(D > k) / m)^2 over k >= 0


cdef double _compute_log_mass(double count, double success, double trials, double dispersion,
                              double failure) noexcept nogil:
    cdef double numerator = 1, denominator = 1, j = 0
    if not (0 <= count <= trials and count == floor(count)):
        return -INFINITY
    if trials <= MAX_PRODUCT_TRIALS and dispersion <= 10 and min(success, failure) > 1e-30:
        while j < count:
            numerator *= (success + j * dispersion) * (trials - j)
            denominator *= (1 + j * dispersion) * (j + 1)
            j += 1
        while j < trials:
            numerator *= failure + (j - count) * dispersion
            denominator *= 1 + j * dispersion
            j += 1
        if numerator > 1e-150 * max(denominator * 1e-100, 1.0):
            return min(log(numerator / denominator), 0.0)
    # Two negative binomial counts are beta-binomial given their sum. Their kernel is accurate at large counts.
    cdef double[3] terms, counts = [count, trials - count, trials], means = [trials * success, trials * failure, trials]
    cdef double[3] dispersions = [
        dispersion / success if success > 1e-290 else 0, dispersion / failure if failure > 1e-290 else 0, dispersion,
    ]
    cdef Argument[3] arguments = [Argument(&counts[0], 1), Argument(&means[0], 1), Argument(&dispersions[0], 1)]
    compute_log_densities(DISTRIBUTION_NEGATIVE_BINOMIAL, 3, arguments, terms)
    return min(terms[0] + terms[1] - terms[2], 0.0)


cdef double compute_beta_binomial_log_mass(double count, const double* parameters) noexcept nogil:
    return _compute_log_mass(count, parameters[0], parameters[1], parameters[2], parameters[3])


cdef TailSums _sum_tail(const StandardForm* form, double start, bint is_upper) noexcept nogil:
    """A lower tail is the upper tail of the failures. `start` must not be far on the other side of the mean."""
    cdef double trials = form.shape, dispersion = form.trial_dispersion, success = form.success, failure = form.failure
    cdef TailSums sums = TailSums(_compute_log_mass(start, success, trials, dispersion, failure), 1, 0, 0)
    if not is_upper:
        start, success, failure = trials - start, failure, success
    cdef double term = sums.log_mass > -INFINITY, count = start
    while count < trials and term > NEGLIGIBLE_TERM * sums.tail:
        term *= ((trials - count) * (success + count * dispersion)
                 / ((count + 1) * (failure + (trials - count - 1) * dispersion)))
        count += 1
        sums.squares += term * (2 * sums.moment + (count - start) * term)
        sums.tail += term
        sums.moment += (count - start) * term
    return sums


cdef TailEvaluation _evaluate_tail(const StandardForm* form, double x) noexcept nogil:
    cdef double k = floor(x)
    cdef bint is_upper = k + 0.5 > form.mean
    cdef TailSums sums = _sum_tail(form, k + is_upper, is_upper)
    cdef double log_prefactor = sums.log_mass + log(k + 1 if is_upper else compute_recursion_factor(form, k))
    return TailEvaluation(Tail(min(sums.log_mass + log(sums.tail), 0.0), is_upper, log_prefactor), 0, 0)


cdef double _compute_partial_moment(const StandardForm* form, double x, bint is_upper) noexcept nogil:
    cdef bint is_above = floor(x) + 0.5 > form.mean and (is_upper or x >= 1)
    cdef double start = floor(x) + is_above
    cdef TailSums sums = _sum_tail(form, start, is_above)
    cdef double outer = exp(sums.log_mass) * (sums.moment + fabs(start - x) * sums.tail)
    return outer if is_above == is_upper else outer + (form.mean - x if is_upper else x - form.mean)


cdef double _compute_crps(const StandardForm* form, double x, CrpsCache* cache) noexcept nogil:
    """At a count near the mean the CRPS is a sum of squared tails, and its derivative is 2 cdf - 1."""
    cdef double center = rint(form.mean)
    cdef TailSums lower = _sum_tail(form, center, False), upper = _sum_tail(form, center, True)
    cdef double mass = exp(lower.log_mass), crps = mass * mass * (lower.squares + upper.squares)
    if x == center:
        return crps
    cdef double outer_at_center = mass * (upper.moment if x > center else lower.moment)
    return crps + fabs(x - center) - 2 * (outer_at_center - _compute_partial_moment(form, x, x > center))


cdef DistributionKernels _KERNELS = DistributionKernels(
    evaluate_tail=_evaluate_tail, compute_quantile=compute_count_quantile,
    compute_partial_moment=_compute_partial_moment, compute_crps=_compute_crps,
    is_count=True, is_slow_at_large_shape=True,
)


cdef void set_beta_binomial(StandardForm* form, const double* parameters) noexcept nogil:
    cdef double success = parameters[0], trials = parameters[1], dispersion = parameters[2], failure = parameters[3]
    cdef double[3] binomial = [success, trials, failure]
    set_binomial(form, binomial)
    if dispersion and form.kernels.is_count:
        form.kernels, form.trial_dispersion = &_KERNELS, dispersion
        form.overdispersion *= (1 + trials * dispersion) / (1 + dispersion)
        form.log_zero_mass = _compute_log_mass(0, success, trials, dispersion, failure)
