# The kernels of simd/tails/tails.h, which documents them. Tails are stored as logs, so that none underflows.

from libc.math cimport M_LN2, exp, expm1, log, log1p

from probreg._core.distributions.densities cimport Argument
from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "tails/tails.h" nogil:
    enum:
        CDF, SF, LOGCDF, LOGSF, LOGBELOW, LOGFROM, PPF, ISF, CRPS, EXCESS, DEFICIT, LOG_SCORE
        GAMMA_SHAPE_COUNT
    const double SMALL_SHAPE
    ctypedef struct Tail:
        double log
        bint is_upper
        double log_prefactor
    ctypedef struct TailEvaluation:
        Tail tail
        double elasticity, moment
    ctypedef struct CompoundTable:
        double shape
    ctypedef void (*ContinuousFunction)(int function, Py_ssize_t count, const Argument* arguments,
                                        double* out) noexcept nogil
    ctypedef TailEvaluation (*TailFunction)(void* context, double x) noexcept nogil
    ctypedef struct TailKernels:
        ContinuousFunction normal, student_t, gamma, inverse_gaussian, logit_beta
        Tail (*compute_gamma_tail)(double a, double x) noexcept nogil
        Tail (*compute_beta_tail)(double a, double b, double x, double complement) noexcept nogil
        void (*compute_gamma_tail_ratios)(const double* a, double x, const double* tolerances, double* ratios,
                                          bint* is_upper) noexcept nogil
        double (*estimate_gamma_quantile)(double a, double q, bint is_upper) noexcept nogil
        double (*invert_tail)(TailFunction evaluate, void* context, double q, bint is_upper,
                              double estimate) noexcept nogil
        bint (*sum_central_compound_tail)(double rate, double shape, double x, CompoundTable* table,
                                          TailEvaluation* out) noexcept nogil
    const TailKernels* tail_kernels_for(int variant)


cdef inline const TailKernels* get_tail_kernels() noexcept nogil:
    return tail_kernels_for(get_active_variant())


cdef inline double compute_log_complement(double value) noexcept nogil:
    return log(-expm1(value)) if value > -M_LN2 else log1p(-exp(value))


cdef inline double compute_log_probability(Tail tail, bint is_upper) noexcept nogil:
    return tail.log if tail.is_upper == is_upper else compute_log_complement(tail.log)


cdef inline double compute_probability(Tail tail, bint is_upper) noexcept nogil:
    return exp(tail.log) if tail.is_upper == is_upper else 0.0 - expm1(tail.log)
