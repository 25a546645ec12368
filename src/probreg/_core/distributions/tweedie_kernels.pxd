from probreg._core.distributions.standard_form cimport StandardForm


cdef void set_tweedie(StandardForm* form, const double* parameters) noexcept nogil
