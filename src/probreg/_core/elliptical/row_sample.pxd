# The sample of rows whose fit starts a large t fit.

from probreg._core.elliptical.least_squares cimport EllipticalEstimate, Workspace
from probreg._core.elliptical.moment_pass cimport MomentSource


cdef struct RowSample:
    MomentSource source  # owns its weights
    double effective_size


# Selects evenly spaced rows. Returns STATUS_SINGULAR if they would save no time, or have too few effective rows.
# Close the sample whatever the status.
cdef int open_sample(const Workspace* work, RowSample* sample) noexcept nogil
cdef void close_sample(RowSample* sample) noexcept nogil

# Returns STATUS_SINGULAR if a feature is aliased in the sample's `estimate`, or if a few rows determine a coefficient.
# Those rows may be outliers, and a fit that starts at them stays at that local maximum.
cdef int check_sample_fit(const Workspace* work, const RowSample* sample,
                          const EllipticalEstimate* estimate) noexcept nogil
