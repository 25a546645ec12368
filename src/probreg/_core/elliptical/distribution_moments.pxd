# One elliptical pass at a given distribution, in the data's own units. The fields are as in cython_api.pxd.

from probreg._core.elliptical.moment_pass cimport EllipticalRows


cdef struct EllipticalDistribution:
    const double* coef
    const double* centre
    const double* level
    const double* scatter
    double df


cdef struct WeightedMoments:
    double* products
    double* distances
    double weight_sum, loglik


# Returns STATUS_SINGULAR for a scatter that is not positive definite.
cdef int compute_weighted_moments(const EllipticalRows* rows, const EllipticalDistribution* distribution,
                                  WeightedMoments* moments) noexcept nogil
