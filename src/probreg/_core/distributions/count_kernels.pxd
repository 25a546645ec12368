from probreg._core.distributions.standard_form cimport StandardForm


cdef inline double compute_recursion_factor(const StandardForm* form, double k) noexcept nogil:
    # (k + 1) P(k + 1) / P(k)
    cdef double dispersion = form.trial_dispersion
    if dispersion:
        return (form.shape - k) * (form.success + k * dispersion) / (form.failure + (form.shape - k - 1) * dispersion)
    return form.recursion_intercept + form.recursion_slope * k


cdef double compute_count_quantile(const StandardForm* form, double q, bint is_upper) noexcept nogil

cdef void set_poisson(StandardForm* form, const double* parameters) noexcept nogil
cdef void set_negative_binomial(StandardForm* form, const double* parameters) noexcept nogil
cdef void set_binomial(StandardForm* form, const double* parameters) noexcept nogil
