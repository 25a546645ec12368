"""Update float64 moments for a small change of the weights, with a float32 pass over that change."""

from libc.math cimport INFINITY

from probreg._core.elliptical.least_squares cimport STATUS_STALE, solve_moments
from probreg._core.elliptical.moment_pass cimport (
    FIRST_MOMENT, WEIGHTING_SAMPLE, MomentRequest, count_sums, create_request,
)
from probreg._core.runtime.blocks cimport free_aligned
from probreg._core.runtime.reduction cimport allocate_large
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK


cdef double FLOAT32_ROUNDING = 6e-8


cdef double _find_max_change(Py_ssize_t row_count, const double* weights, const double* old_weights) noexcept nogil:
    """Return the largest relative change of a weight."""
    cdef Py_ssize_t i
    cdef double largest = 0
    for i in range(row_count):
        if weights[i] != old_weights[i]:
            largest = max(largest, abs(weights[i] / old_weights[i] - 1))
    return largest


cdef int _add_increments(Workspace* work, const double* increments, double change) noexcept nogil:
    """Each weight of `increments` is from 1 to 3 times `change` times the old one, and so must each square be."""
    cdef Py_ssize_t order = work.basis.width + work.basis.outputs, i, j
    cdef double* sums = work.sums
    cdef double factor = 1 - 2 * change
    for i in range(order):
        j = FIRST_MOMENT + i * (order + 1)
        if not 0.99 * change * sums[j] <= increments[j] <= 3.01 * change * sums[j]:
            return STATUS_STALE  # the column is out of float32's range
    for j in range(FIRST_MOMENT):
        sums[j] = factor * sums[j] + increments[j]
    for i in range(order):
        for j in range(FIRST_MOMENT + i * order, FIRST_MOMENT + i * (order + 1) + 1):
            sums[j] = factor * sums[j] + increments[j]
    return solve_moments(work)


cdef int update_moments(Workspace* work, const double* weights, double* old_weights, double max_error) noexcept nogil:
    cdef double change = _find_max_change(work.source.row_count, weights, old_weights)
    cdef double amplification = max(work.feature_amplification, work.cancellation * work.scatter_amplification)
    cdef Py_ssize_t i
    if (work.basis.features.is_active or work.basis.scatter.is_active or change > 0.01
            or not change * FLOAT32_ROUNDING * amplification ** 2 <= max_error):
        return STATUS_STALE
    # A pass needs positive weights, so the old moments are reduced by more than any weight decreases.
    for i in range(work.source.row_count):
        old_weights[i] = weights[i] - (1 - 2 * change) * old_weights[i]
    cdef MomentRequest request = create_request(&work.basis, WEIGHTING_SAMPLE, INFINITY, sums_moments=True)
    request.use_float32, request.row_weights = True, old_weights
    cdef double* increments = <double*>allocate_large(count_sums(&request) * sizeof(double))
    if increments == NULL:
        return STATUS_NO_MEMORY
    cdef int status = work.source.run(work.source, work.team, &request, increments)
    if status == STATUS_OK:
        status = _add_increments(work, increments, change)
    free_aligned(increments)
    return status
