#include "special.h"

#include "links_inline.h"

INLINE vector_double log_gamma_vector(vector_double x) {
    vector_double value = stirling_error_vector(x) + ((x - 0.5) * (log_vector(x) - 1) + (HALF_LOG_2PI - 0.5));
    return select_or((x != 1) & (x != 2), value, 0);
}

INLINE vector_double digamma_vector(vector_double x) {
    vector_double u = 1 / x;
    return log_vector(x) - u * (0.5 + u * compute_stirling_terms(u).slope);
}

INLINE vector_double trigamma_vector(vector_double x) {
    vector_double u = 1 / x;
    TaylorTerms stirling = compute_stirling_terms(u);
    return u * (1 + u * (0.5 + u * (2 * stirling.slope + u * stirling.curvature)));
}

INLINE vector_double log1pmx_vector(vector_double x) { return -create_ratio(1 + x, x).log_remainder; }

INLINE vector_double normal_log_cdf_vector(vector_double x) { return compute_probit_trial(x).success.log; }

DEFINE_ARRAY_FUNCTION(log_gamma)
DEFINE_ARRAY_FUNCTION(digamma)
DEFINE_ARRAY_FUNCTION(trigamma)
DEFINE_ARRAY_FUNCTION(stirling_error)
DEFINE_ARRAY_FUNCTION(log1pmx)
DEFINE_ARRAY_FUNCTION(normal_log_cdf)

#define DEFINE_PAIR_FUNCTION(name)                                                                              \
    static void name##_array(ptrdiff_t count, const double *x, const double *y, double *out) {                  \
        for (ptrdiff_t i = 0; i < count; i += LANES_double)                                                     \
            store_part(out + i, name##_vector(load_part(x + i, count - i), load_part(y + i, count - i)), count - i); \
    }

DEFINE_PAIR_FUNCTION(half_deviance)
DEFINE_PAIR_FUNCTION(log_gamma_ratio)

const SpecialKernels VARIANT(special_kernels) = {
    log_gamma_array, digamma_array, trigamma_array, stirling_error_array, log1pmx_array, normal_log_cdf_array,
    half_deviance_array, log_gamma_ratio_array,
};
