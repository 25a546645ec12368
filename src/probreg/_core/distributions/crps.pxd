from probreg._core.distributions.standard_form cimport CrpsCache, PairMoments, StandardForm


# E X [X <= x] where x is so far below the mean that the general formula would cancel, and otherwise NaN.
ctypedef double (*LowerMean)(const StandardForm* form, double x) noexcept nogil

cdef struct CharacteristicIntegral:
    # -ln |characteristic function| is rate * compute_exponent(shape, t), on the grid t = exp(log_start - j step).
    double (*compute_exponent)(double shape, double t) noexcept nogil
    double shape, rate, log_start, step
    double unit  # multiplies the integral
    double end_weight  # the grid continues at least until 1 / t reaches this
    long first_chunk
    bint subtracts_linear_term  # whose integral is the mean, so that E min(X, X') is computed directly


cdef PairMoments integrate_characteristic_function(const CharacteristicIntegral* integral, double mean,
                                                   CrpsCache* cache) noexcept nogil
# E |X - X'| / 2 of an inverse Gaussian distribution with the mean 1.
cdef double compute_inverse_gaussian_half_difference(double dispersion, CrpsCache* cache) noexcept nogil
cdef double compute_positive_partial_moment(const StandardForm* form, double x, bint is_upper,
                                            LowerMean compute_lower_mean) noexcept nogil
cdef double compute_positive_crps(const StandardForm* form, double x, PairMoments moments) noexcept nogil
