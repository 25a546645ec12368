"""The point mass, which is a limiting case of every distribution."""


cdef TailEvaluation _evaluate_tail(const StandardForm* form, double x) noexcept nogil:
    return TailEvaluation(Tail(-INFINITY, x >= 0, -INFINITY), 0, 0)


cdef double _compute_quantile(const StandardForm* form, double q, bint is_upper) noexcept nogil:
    return 0


cdef double _compute_partial_moment(const StandardForm* form, double x, bint is_upper) noexcept nogil:
    return max(0 - x if is_upper else x, 0.0)


cdef double _compute_crps(const StandardForm* form, double x, CrpsCache* cache) noexcept nogil:
    return fabs(x)


cdef DistributionKernels _KERNELS = DistributionKernels(
    evaluate_tail=_evaluate_tail, compute_quantile=_compute_quantile, compute_partial_moment=_compute_partial_moment,
    compute_crps=_compute_crps, is_count=False, is_slow_at_large_shape=False,
)


cdef void set_point_mass(StandardForm* form, double loc) noexcept nogil:
    form.kernels, form.loc, form.scale = &_KERNELS, loc, 1
    form.mean = form.lower_bound = form.upper_bound = 0
