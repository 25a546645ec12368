"""Select the sample of rows that starts a large t fit, and check that its fit is a safe start."""

from libc.math cimport INFINITY, sqrt

from probreg._core.elliptical.least_squares cimport STATUS_SINGULAR
from probreg._core.elliptical.moment_pass cimport (
    FIRST_MOMENT, WEIGHTING_DAMPED, Basis, EllipticalRows, MomentRequest, RowGeometry, create_memory_source,
    create_request,
)
from probreg._core.linalg.factorization cimport invert_lower
from probreg._core.runtime.blocks cimport allocate_aligned, free_aligned
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.weight_sums cimport compute_weight_summary


cdef enum:
    MIN_STRIDE = 6

# The rows of the sample, for each column or for the square root of all rows.
cdef double SAMPLE_FACTOR = 12
# In a pass of fewer operations, of which reading an element counts as the second, a sample costs more than it saves.
cdef double MIN_SAMPLED_WORK = 5e6, ELEMENT_WORK = 16
# A row of the sample may have this leverage, plus this multiple of the mean: about that of a level with 12 rows.
cdef double MAX_LEVERAGE = 0.08, MEAN_LEVERAGE_FACTOR = 1.5


cdef int open_sample(const Workspace* work, RowSample* sample) noexcept nogil:
    cdef Py_ssize_t row_count = work.source.row_count, i
    cdef double column_count = work.basis.width + work.basis.outputs
    cdef double target_size = SAMPLE_FACTOR * max(column_count, sqrt(row_count))
    cdef Py_ssize_t stride = <Py_ssize_t>(row_count / target_size)
    cdef EllipticalRows rows = work.source.rows
    cdef double* weights
    sample.source.rows.weights = NULL
    if (not work.source.in_memory or stride < MIN_STRIDE
            or row_count * column_count * (column_count + ELEMENT_WORK) < MIN_SAMPLED_WORK):
        return STATUS_SINGULAR
    cdef Py_ssize_t count = row_count // stride
    rows.features.rows = rows.outputs.rows = count
    rows.features.row_stride *= stride
    rows.outputs.row_stride *= stride
    sample.effective_size = count
    if rows.weights != NULL:
        weights = <double*>allocate_aligned(count * sizeof(double))
        if weights == NULL:
            return STATUS_NO_MEMORY
        for i in range(count):
            weights[i] = rows.weights[i * stride]
        rows.weights, sample.effective_size = weights, compute_weight_summary(weights, count).effective_size
    sample.source = create_memory_source(rows)
    return STATUS_OK if 3 * sample.effective_size >= target_size else STATUS_SINGULAR


cdef void close_sample(RowSample* sample) noexcept nogil:
    free_aligned(<void*>sample.source.rows.weights)


cdef int check_sample_fit(const Workspace* work, const RowSample* sample,
                          const EllipticalEstimate* estimate) noexcept nogil:
    cdef const MomentSource* source = &sample.source
    cdef Basis basis = work.basis
    cdef Py_ssize_t width = basis.width, i
    for i in range(width):
        if estimate.aliased[i]:
            return STATUS_SINGULAR
    cdef double* inverse = <double*>allocate_aligned((width * width + source.row_count) * sizeof(double))
    if inverse == NULL:
        return STATUS_NO_MEMORY
    invert_lower(work.team, width, estimate.information, inverse)
    basis.outputs, basis.has_coef, basis.scatter.is_active = 0, False, False
    basis.shift, basis.scale = estimate.centre - basis.intercept, estimate.information_scale
    basis.features.inverse, basis.features.is_active = inverse, True
    cdef RowGeometry geometry = RowGeometry(inverse + width * width, NULL, 0)
    cdef MomentRequest request = create_request(&basis, WEIGHTING_DAMPED, INFINITY, sums_moments=False)
    cdef double sums[FIRST_MOMENT]
    request.geometry = &geometry
    cdef int status = source.run(source, work.team, &request, sums)
    cdef double limit = (MAX_LEVERAGE + MEAN_LEVERAGE_FACTOR * width / sample.effective_size) * estimate.weight_sum
    for i in range(source.row_count if status == STATUS_OK else 0):
        if not geometry.leverages[i] * (1 if source.rows.weights == NULL else source.rows.weights[i]) <= limit:
            status = STATUS_SINGULAR
    free_aligned(inverse)
    return status
