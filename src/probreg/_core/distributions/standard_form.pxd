# One row's distribution of counts or of a compound sum in standard form, and the table of its functions.
# The outcome is loc + scale * x.

from libc.math cimport INFINITY, fabs

from probreg._core.distributions.tails cimport CompoundTable, Tail, TailEvaluation


cdef enum:
    NODE_CHUNK_SIZE = 32
    CACHED_CHUNK_COUNT = 32


cdef struct DistributionKernels


cdef struct StandardForm:
    const DistributionKernels* kernels
    double loc, scale
    double mean, lower_bound, upper_bound  # of x
    double shape  # 1 / dispersion; trials; a Tweedie claim's shape
    double moment_factor  # E (mean - X) [X <= x] over the tail's prefactor, or 0 if that is not constant
    double rate  # of a Tweedie distribution's claims
    void* series_cache  # Tweedie's SeriesCache, or NULL
    CompoundTable* compound_table  # which the rows of a block share
    double success, failure  # the probabilities of a binomial or negative binomial distribution
    # Panjer's recursion for counts: (k + 1) P(k + 1) = (recursion_intercept + recursion_slope k) P(k).
    double recursion_intercept, recursion_slope, log_zero_mass
    double overdispersion  # variance / mean
    double trial_dispersion  # of a beta-binomial distribution, and 0 for the other counts


cdef struct PairMoments:
    # For two independent draws X and X'. The two sum to the mean, and the smaller is computed directly.
    double half_mean_difference  # E |X - X'| / 2
    double mean_minimum  # E min(X, X')


cdef struct CrpsCache:
    # Quadrature nodes that consecutive rows share if they have this shape. Initialize `shape` to NaN.
    double shape
    unsigned long filled_chunks  # a bit mask
    double[NODE_CHUNK_SIZE * CACHED_CHUNK_COUNT] exponents, weights


cdef struct DistributionKernels:
    # At a finite x >= lower_bound. For counts, the tail's prefactor is (k + 1) P(k + 1).
    TailEvaluation (*evaluate_tail)(const StandardForm* form, double x) noexcept nogil
    # The smallest x with P(X <= x) >= q, or if `is_upper` with P(X > x) <= q, for 0 < q < 1.
    double (*compute_quantile)(const StandardForm* form, double q, bint is_upper) noexcept nogil
    # E max(X - x, 0) if `is_upper`, and otherwise E max(x - X, 0), at a finite x.
    double (*compute_partial_moment)(const StandardForm* form, double x, bint is_upper) noexcept nogil
    double (*compute_crps)(const StandardForm* form, double x, CrpsCache* cache) noexcept nogil
    bint is_count
    bint is_slow_at_large_shape  # so that the caller polls for cancellation after each row


# Converts one row's parameters, of which unused ones are 0. A limiting case gets the kernels of its limit.
ctypedef void (*ParameterSetter)(StandardForm* form, const double* parameters) noexcept nogil

cdef void set_point_mass(StandardForm* form, double loc) noexcept nogil


cdef inline void set_positive_support(StandardForm* form, const DistributionKernels* kernels) noexcept nogil:
    form.kernels, form.loc, form.lower_bound, form.upper_bound = kernels, 0, 0, INFINITY


cdef inline TailEvaluation evaluate_tail(const StandardForm* form, double x) noexcept nogil:
    if fabs(x) == INFINITY or x < form.lower_bound:
        return TailEvaluation(Tail(-INFINITY, x >= 0, -INFINITY), 0, 0)
    return form.kernels.evaluate_tail(form, x)
