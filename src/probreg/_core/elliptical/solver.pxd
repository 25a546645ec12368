from probreg._core.elliptical.least_squares cimport EllipticalEstimate
from probreg._core.elliptical.moment_pass cimport EllipticalRows, MomentSource
from probreg._core.runtime.thread_team cimport Team


cdef struct EllipticalOptions:
    bint intercept
    double alpha
    double df  # inf for the normal model, 0 to estimate it
    double tol
    int max_iter
    bint adjusts_df  # False: an estimated df is the plain maximum of the likelihood
    # Only that adjustment reads these. `concentration` is 1 - effective size / rows under relative weights, or else 0.
    double observation_count, concentration


# Sets `concentration`, and `observation_count` to the weights' sum, or to Kish's effective size if they are relative.
cdef void count_observations(const EllipticalRows* rows, bint has_relative_weights,
                             EllipticalOptions* options) noexcept nogil


# Fits a normal or t regression. `start` may be NULL; its coef, centre, level, root and df are read.
# The estimate is filled for STATUS_OK and STATUS_NOT_CONVERGED. For STATUS_SINGULAR it is the least-squares fit, and
# for STATUS_UNBOUNDED its df and `aliased` are set.
cdef int fit_elliptical(Team* team, const MomentSource* source, const EllipticalOptions* options,
                        const EllipticalEstimate* start, EllipticalEstimate* estimate) noexcept nogil
