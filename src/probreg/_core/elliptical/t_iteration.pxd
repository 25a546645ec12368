# What t_parameters and t_weights share. Both start from a basis that whitens the outputs, and end with the solution
# in the workspace. They return STATUS_OK, STATUS_NOT_CONVERGED, STATUS_UNBOUNDED or a pass's failure.

from probreg._core.elliptical.df_penalty cimport DfPenalty
from probreg._core.elliptical.least_squares cimport Workspace
from probreg._core.elliptical.moment_pass cimport Basis
from probreg._core.elliptical.row_gram_cache cimport RowGramCache
from probreg._core.optimize.anderson cimport AndersonAccelerator


cdef enum:
    UNFINISHED = -1


cdef struct IterationState:
    double df  # inf on entry: the start is the normal fit. On return: the likelihood increases to the normal limit.
    bint free_df
    DfPenalty penalty  # zero unless `free_df`
    double tol
    int max_iter, count
    # At the last point that was accepted:
    double objective  # the mean log-likelihood plus the penalty
    double error, log_det
    double halfway_log_det
    # For `iterate_weights`: the cache that it updates, or NULL, and whether it starts from that instead of the basis.
    RowGramCache* gram_cache
    bint starts_from_cache


cdef bint is_step_accepted(Workspace* work, const Basis* basis, const IterationState* state, double objective,
                           double error, bint use_float32) noexcept nogil
cdef void restart_if_nonlinear(const Workspace* work, AndersonAccelerator* accelerator, const IterationState* state,
                               double error) noexcept nogil
cdef void restart_if_noisy(AndersonAccelerator* accelerator, const IterationState* state, double error) noexcept nogil
cdef int accept_point(Workspace* work, const Basis* basis, IterationState* state, double objective, double error,
                      double step_norm) noexcept nogil


cdef inline bint benefits_from_float32(const Workspace* work) noexcept nogil:
    """Return True if the rows are in memory, and products take most of the time of a pass."""
    cdef double column_count = work.basis.width + work.basis.outputs
    return work.source.in_memory and column_count >= 10 and work.source.row_count * column_count ** 2 >= 4e6


# Infinite if any value is not finite.
cdef double find_max_abs(const double* values, Py_ssize_t count) noexcept nogil
