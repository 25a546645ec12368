# Special functions in forms that do not cancel. The array forms are many times faster than the scalar ones.

from probreg._core.runtime.dispatch cimport ArrayFunction, get_active_variant


cdef extern from "special.h" nogil:
    ctypedef void (*PairFunction)(Py_ssize_t count, const double* x, const double* y, double* out) noexcept nogil
    ctypedef struct SpecialKernels:
        ArrayFunction log_gamma, digamma, trigamma  # of x > 0
        ArrayFunction stirling_error  # ln x! - ln(sqrt(2 pi x) (x / e)^x)
        ArrayFunction log1pmx  # ln(1 + x) - x
        ArrayFunction normal_log_cdf
        PairFunction half_deviance  # x ln(x / y) - x + y
        PairFunction log_gamma_ratio  # ln Gamma(x + y) - ln Gamma(x) - y ln x, which is 0 at x = inf
    const SpecialKernels* special_kernels_for(int variant)


cdef inline const SpecialKernels* get_special_kernels() noexcept nogil:
    return special_kernels_for(get_active_variant())


cdef inline double evaluate_scalar(ArrayFunction function, double x) noexcept nogil:
    function(1, &x, &x)
    return x


cdef inline double evaluate_scalar_pair(PairFunction function, double x, double y) noexcept nogil:
    function(1, &x, &y, &x)
    return x
