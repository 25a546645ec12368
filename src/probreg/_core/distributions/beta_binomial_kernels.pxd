from probreg._core.distributions.standard_form cimport StandardForm


# The parameters are the probability, the trials, the dispersion and the complement of the probability.
cdef double compute_beta_binomial_log_mass(double count, const double* parameters) noexcept nogil
cdef void set_beta_binomial(StandardForm* form, const double* parameters) noexcept nogil
