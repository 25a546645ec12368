from probreg._core.linalg.gram cimport GRAM_COLUMN_MULTIPLE, Strip
from probreg._core.runtime.thread_team cimport Task, Team, ThreadTeam


cdef enum:
    BLOCK_ROWS = 256
    BLOCK_STRIDE = 272


cdef struct PatternData:
    Team* team
    double* values  # rows x (coefficients + outputs)
    Py_ssize_t row_count, coef_count, output_count, pattern_count
    const Py_ssize_t* lengths
    const Py_ssize_t* pattern_indices  # -1 without interior missing values
    const Py_ssize_t* pattern_lengths
    const Py_ssize_t* missing_starts
    const Py_ssize_t* missing_indices
    const Py_ssize_t* covariance_starts
    double* covariances
    double* scratch
    Py_ssize_t scratch_size  # of each worker
    # The cross-products are those of the last `regressor_count` design columns and the outputs: `order` columns in all.
    Py_ssize_t regressor_count, order
    const double* weights
    const double* sample_weights


cdef class MonotonePattern:
    cdef PatternData data
    cdef ThreadTeam thread_team
    cdef object owned_arrays, covariances
    cdef Py_ssize_t max_missing_count
    cdef readonly double covariance_size

    cdef int run_pass(self, Task task, void* context, Py_ssize_t count, Py_ssize_t scratch_size,
                      bint is_sequential=*) except -1

    # Overwrites each lower triangle of `grams` with the expected cross-products of the rows before the next bound, plus
    # the target of the `WeightedProblem`. Only the columns that the last of those rows observes are valid.
    cdef int sum_moments(self, subproblem, Py_ssize_t regressor_count, const Py_ssize_t[::1] bounds,
                         double* grams) except -1


# These two add the rows from `first` to `end` to a lower triangle, at the weights of the last `sum_moments`.
cdef void add_rows(const PatternData* data, Py_ssize_t first, Py_ssize_t end, double* gram, double* block,
                   Strip strip) noexcept nogil
cdef void add_missing_covariances(const PatternData* data, Py_ssize_t first, Py_ssize_t end,
                                  double* gram) noexcept nogil


cdef inline Py_ssize_t count_block_elements(const PatternData* data) noexcept nogil:
    """Return the size of the `block` of `add_rows`."""
    return BLOCK_STRIDE * (data.order + GRAM_COLUMN_MULTIPLE)


cdef inline Py_ssize_t count_missing(const PatternData* data, Py_ssize_t pattern) noexcept nogil:
    return data.missing_starts[pattern + 1] - data.missing_starts[pattern]


cdef inline bint is_pattern_end(const PatternData* data, Py_ssize_t row, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t pattern = data.pattern_indices[row]
    return pattern >= 0 and (row + 1 == end or data.pattern_indices[row + 1] != pattern)
