"""A histogram of relative weights that merges across chunks and windows, and the leverages that it implies.

A histogram has the shape (2, nodes): weights, and the number of rows at each. The weights between two consecutive
powers of 2 are replaced by the two nodes of their Gauss quadrature rule. Those keep four moments, so the histogram of
several histograms is that of all their rows.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

import numpy as np

cdef enum:
    # Smaller weights than 2 ** -MAX_EXPONENT_RANGE times the largest are lost to rounding in a fit, and share one node.
    MAX_EXPONENT_RANGE = 64
    MAX_NODE_COUNT = 2 * (MAX_EXPONENT_RANGE + 1) + 1
    EXPONENT_COUNT = 2048
    EXPONENT_BIAS = 1023
    MANTISSA_BITS = 52
    MAX_NEWTON_STEPS = 200

# A smaller count or variance in a bin is rounding error.
cdef double MIN_COUNT = 1e-6, MIN_VARIANCE = 1e-10
cdef double MAX_MANTISSA = 2 - 2.0**-52, NEWTON_TOLERANCE = 1e-13


cdef struct BinSums:
    double count, first, second, third  # of the powers of the mantissa less 1.5


cdef struct Bins:
    BinSums sums[EXPONENT_COUNT]  # initialized from `start` to `stop` only
    Py_ssize_t start, stop


cdef void _extend_bins(Bins* bins, Py_ssize_t exponent) noexcept nogil:
    if bins.start == bins.stop:
        bins.start = bins.stop = exponent
    while bins.start > exponent:
        bins.start -= 1
        bins.sums[bins.start] = BinSums(0, 0, 0, 0)
    while bins.stop <= exponent:
        bins.sums[bins.stop] = BinSums(0, 0, 0, 0)
        bins.stop += 1


cdef inline void _fill_bins(Bins* bins, const double* weights, Py_ssize_t weight_stride, const double* counts,
                            Py_ssize_t count_stride, Py_ssize_t row_count) noexcept nogil:
    """Replace the bins by those of the positive weights. Strides are in elements, and `counts` may be NULL."""
    cdef uint64_t bits, exponent, start = 0, bin_count = 0
    cdef double offset, count
    cdef BinSums sums
    cdef Py_ssize_t i
    bins.start = bins.stop = 0
    for i in range(row_count):
        memcpy(&bits, weights + i * weight_stride, sizeof(double))
        exponent = bits >> MANTISSA_BITS
        if exponent - start >= bin_count or bits == 0:
            if not weights[i * weight_stride] > 0:
                continue
            _extend_bins(bins, exponent)
            start, bin_count = bins.start, bins.stop - bins.start
        bits ^= (exponent ^ EXPONENT_BIAS) << MANTISSA_BITS
        memcpy(&offset, &bits, sizeof(double))
        offset -= 1.5
        count, sums = 1 if counts == NULL else counts[i * count_stride], bins.sums[exponent]
        bins.sums[exponent] = BinSums(sums.count + count, sums.first + count * offset,
                                      sums.second + count * offset * offset,
                                      sums.third + count * offset * offset * offset)


cdef inline double _restore_weight(double offset, Py_ssize_t exponent) noexcept nogil:
    cdef double weight = min(max(1.5 + offset, 1.0), MAX_MANTISSA)
    cdef uint64_t bits
    memcpy(&bits, &weight, sizeof(double))
    bits ^= <uint64_t>(exponent ^ EXPONENT_BIAS) << MANTISSA_BITS
    memcpy(&weight, &bits, sizeof(double))
    return weight


cdef Py_ssize_t _write_nodes(const Bins* bins, double* weights, double* counts) noexcept nogil:
    """Write the nodes by decreasing weight, and return their number."""
    cdef Py_ssize_t exponent, node_count = 0, lowest = max(bins.start, bins.stop - 1 - MAX_EXPONENT_RANGE)
    cdef double mean, variance, shift, radius, remaining_count = 0
    cdef BinSums sums
    for exponent in range(bins.stop - 1, lowest - 1, -1):
        sums = bins.sums[exponent]
        if sums.count < MIN_COUNT:
            continue
        mean = sums.first / sums.count
        variance = sums.second / sums.count - mean * mean
        weights[node_count], counts[node_count] = _restore_weight(mean, exponent), sums.count
        if variance > MIN_VARIANCE:
            shift = (sums.third / sums.count - mean * (mean * mean + 3 * variance)) / (2 * variance)
            radius = sqrt(shift * shift + variance)
            weights[node_count] = _restore_weight(mean + shift + radius, exponent)
            counts[node_count] = sums.count * (radius - shift) / (2 * radius)
            node_count += 1
            weights[node_count] = _restore_weight(mean + shift - radius, exponent)
            counts[node_count] = sums.count - counts[node_count - 1]
        node_count += 1
    for exponent in range(bins.start, lowest):
        remaining_count += bins.sums[exponent].count
    if remaining_count < MIN_COUNT:
        return node_count
    weights[node_count], counts[node_count] = _restore_weight(0, lowest - 1), remaining_count
    return node_count + 1


def build_histogram(const double[::1] weights not None, const double[::1] counts=None):
    """Return the histogram of the positive weights, of which each represents `counts` rows (negative to remove)."""
    cdef double[2][MAX_NODE_COUNT] nodes
    cdef Bins bins
    cdef Py_ssize_t i, node_count
    cdef const double* count_data = NULL if counts is None else &counts[0]
    with nogil:
        if count_data == NULL:  # a separate call lets the compiler remove the counts from the loop
            _fill_bins(&bins, &weights[0], 1, NULL, 0, weights.shape[0])
        else:
            _fill_bins(&bins, &weights[0], 1, count_data, 1, weights.shape[0])
        node_count = _write_nodes(&bins, nodes[0], nodes[1])
    result = np.empty((2, node_count))
    cdef double[:, ::1] histogram = result
    for i in range(node_count):
        histogram[0, i], histogram[1, i] = nodes[0][i], nodes[1][i]
    return result


def build_histograms(const double[:, :] weights not None, const Py_ssize_t[:] bounds not None,
                     const double[:, ::1] counts=None):
    """Return `build_histogram` of each range of rows between `bounds` and each column, padded with zeros."""
    cdef Py_ssize_t group, column, i, node_count = 0
    cdef Py_ssize_t capacity = min(np.diff(bounds).max(), MAX_NODE_COUNT)
    cdef double[2][MAX_NODE_COUNT] nodes
    cdef Py_ssize_t max_node_count = 0
    cdef Bins bins
    cdef bint has_counts = counts is not None
    # The nodes are the first axis, so that the pages of unused ones are never touched.
    result = np.zeros((capacity, bounds.shape[0] - 1, weights.shape[1], 2))
    cdef double[:, :, :, ::1] histograms = result
    with nogil:
        for group in range(bounds.shape[0] - 1):
            for column in range(weights.shape[1]):
                _fill_bins(&bins, &weights[bounds[group], column], weights.strides[0] // <Py_ssize_t>sizeof(double),
                           &counts[bounds[group], column] if has_counts else NULL, weights.shape[1],
                           bounds[group + 1] - bounds[group])
                node_count = min(_write_nodes(&bins, nodes[0], nodes[1]), capacity)
                max_node_count = max(max_node_count, node_count)
                for i in range(node_count):
                    histograms[i, group, column, 0], histograms[i, group, column, 1] = nodes[0][i], nodes[1][i]
    return np.moveaxis(result[:max_node_count], 0, -1).copy()


cdef (double, double) _solve_leverages(const double[:, :, :] histograms, Py_ssize_t index,
                                       double coef_fraction) noexcept nogil:
    cdef double[MAX_NODE_COUNT] weights
    cdef Py_ssize_t i, _, node_count = min(histograms.shape[2], MAX_NODE_COUNT)
    cdef double row_count = 0, weight_sum = 0, complement, leverage, total, square_sum = 0, slope = 0
    if coef_fraction >= 1:
        return 0, INFINITY
    if not coef_fraction > 0:
        return 1 - coef_fraction, coef_fraction
    for i in range(node_count):
        weights[i] = histograms[index, 0, i] / histograms[index, 0, 0]
        row_count += histograms[index, 1, i]
        weight_sum += histograms[index, 1, i] * weights[i]
    cdef double coef_count = coef_fraction * row_count, factor = coef_count / weight_sum
    # The sum of the leverages is concave in the factor, so Newton's method approaches the root from below.
    for _ in range(MAX_NEWTON_STEPS):
        total = square_sum = slope = 0
        for i in range(node_count):
            complement = 1 / (1 + factor * weights[i])
            leverage = factor * weights[i] * complement
            total += histograms[index, 1, i] * leverage
            square_sum += histograms[index, 1, i] * leverage * leverage
            slope += histograms[index, 1, i] * leverage * complement
        if not coef_count - total > NEWTON_TOLERANCE * coef_count:
            break
        factor *= 1 + (coef_count - total) / slope
    return coef_count / (factor * weight_sum), square_sum / slope


def solve_leverages(const double[:, :, :] histograms not None, const Py_ssize_t[:] indices not None,
                    const double[:] coef_fractions not None):
    """Return the residual fraction and a new row's mean leverage, for the histogram at each of `indices`."""
    result = np.empty((2, indices.shape[0]))
    cdef double[:, ::1] effects = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(indices.shape[0]):
            effects[0, i], effects[1, i] = _solve_leverages(histograms, indices[i], coef_fractions[i])
    return result
