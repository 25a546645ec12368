"""The statistics of `sample_weight` that the weight types need, in one pass."""

from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "weight_sums.h" nogil:
    ctypedef struct WeightSums:
        double total, squares, positive_count, fractional_count
    ctypedef struct WeightSumKernels:
        WeightSums sum_block(const double*, Py_ssize_t, double) noexcept nogil
    const WeightSumKernels* weight_sum_kernels_for(int variant)


cdef enum:
    BLOCK_SIZE = 1024

cdef double MIN_SQUARE_SUM = 1e-280, MAX_SQUARE_SUM = 1e280


cdef WeightSums sum_all(const double* weights, Py_ssize_t count, double scale) noexcept nogil:
    """Sum pairwise, so that rounding errors grow with the logarithm of `count`."""
    if count <= BLOCK_SIZE:
        return weight_sum_kernels_for(get_active_variant()).sum_block(weights, count, scale)
    cdef Py_ssize_t half = count // 2
    cdef WeightSums first = sum_all(weights, half, scale), second = sum_all(weights + half, count - half, scale)
    return WeightSums(
        first.total + second.total,
        first.squares + second.squares,
        first.positive_count + second.positive_count,
        first.fractional_count + second.fractional_count,
    )


cdef WeightSummary compute_weight_summary(const double* weights, Py_ssize_t count) noexcept nogil:
    cdef double scale = 1
    cdef WeightSums sums = sum_all(weights, count, scale)
    if not MIN_SQUARE_SUM < sums.squares < MAX_SQUARE_SUM:
        scale = 1e-200 if sums.squares > 1 else 1e200
        sums = sum_all(weights, count, scale)
    cdef double scaled_total = sums.total * scale
    cdef double effective_size = scaled_total / sums.squares * scaled_total
    return WeightSummary(sums.total, effective_size, sums.positive_count, sums.fractional_count == 0)


def summarize_weights(const double[::1] weights):
    """Return the sum, Kish's effective size, the number of positive weights, and whether all are integers.

    The sum is NaN if a weight is negative or NaN.
    """
    cdef WeightSummary summary
    with nogil:
        summary = compute_weight_summary(&weights[0], weights.shape[0])
    return summary.total, summary.effective_size, int(summary.positive_count), summary.is_integer
