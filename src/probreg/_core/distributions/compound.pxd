from probreg._core.distributions.tails cimport Tail, TailEvaluation


cdef enum:
    CACHED_TERM_COUNT = 128  # on each side of the largest term


cdef struct SeriesCache:
    # The last series that was summed, from which the tail at a nearby x follows. Initialize `x` to 0.
    double x
    Tail tail
    double center, spacing  # term k, for -lower_count <= k < upper_count, has the gamma shape center + k spacing
    int lower_count, upper_count
    double[2 * CACHED_TERM_COUNT] terms  # term k of x f(x) is proportional to terms[CACHED_TERM_COUNT + k]
    bint is_log_scale  # `terms` holds logs until it is first used


# The tails at x >= 0 of the sum of Poisson(rate) claims, each gamma with this shape and the scale 1.
cdef TailEvaluation evaluate_compound_tail(double rate, double shape, double x) noexcept nogil

# The same, for a search that evaluates one distribution at several x > 0. Only the first result has a moment.
cdef TailEvaluation evaluate_nearby_compound_tail(double rate, double shape, double x,
                                                  SeriesCache* cache) noexcept nogil

# E X [X <= x] at the cached x < 0.1. It is NaN if the terms exceeded the cache's capacity.
cdef double compute_compound_lower_mean(const SeriesCache* cache) noexcept nogil
