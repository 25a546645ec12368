# The log-density, or log-mass, of every univariate distribution. It is -inf outside the support and NaN at a NaN.

from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "densities.h" nogil:
    enum:
        DISTRIBUTION_NORMAL  # loc, scale
        DISTRIBUTION_STUDENT_T  # df, loc, scale
        DISTRIBUTION_POISSON  # mean
        DISTRIBUTION_BINOMIAL  # trials, probability; y counts the successes
        DISTRIBUTION_GAMMA  # mean, dispersion
        DISTRIBUTION_INVERSE_GAUSSIAN  # mean, dispersion
        DISTRIBUTION_NEGATIVE_BINOMIAL  # mean, dispersion
        DISTRIBUTION_TWEEDIE  # mean, dispersion, power; the log-mass at 0
        DISTRIBUTION_COUNT
    ctypedef struct Argument:
        const double* values
        Py_ssize_t stride  # 1, or 0 for one value that all rows share
    ctypedef void (*Density)(Py_ssize_t count, const Argument* arguments, double* out) noexcept nogil
    ctypedef struct DensityKernels:
        Density by_distribution[8]
    const DensityKernels* density_kernels_for(int variant)


cdef inline void compute_log_densities(int distribution, Py_ssize_t count, const Argument* arguments,
                                       double* out) noexcept nogil:
    # The arguments are y and then the parameters.
    density_kernels_for(get_active_variant()).by_distribution[distribution](count, arguments, out)
