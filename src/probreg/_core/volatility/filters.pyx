"""The recursions of the dynamic panel model. A trajectory holds the state before each row, and then the final one."""

from libc.math cimport NAN, copysign, fabs, isnan, log
from libc.string cimport memcpy

from probreg._core.linalg.blas cimport potrf, trsm
from probreg._core.runtime.reduction cimport BlockTask, Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam

import numpy as np


# A magnitude is clipped at this multiple of the reference level, once that level rests on enough values.
cdef double _MAX_RATIO = 4, _MIN_CLIPPED_COUNT = 10
# A soft clip is constant beyond this multiple, which exceeds that of the crash of 1987.
cdef double _MAX_SOFT_RATIO = 40
cdef Py_ssize_t _MAX_ZERO_RUN = 2


def mask_stale_values(double[:, ::1] values, Py_ssize_t[::1] run_lengths):
    """Replace by NaN each zero that follows two others in its column. Both arrays change in place."""
    cdef Py_ssize_t row, j
    with nogil:
        for row in range(values.shape[0]):
            for j in range(values.shape[1]):
                if values[row, j] == 0:
                    run_lengths[j] += 1
                    if run_lengths[j] > _MAX_ZERO_RUN:
                        values[row, j] = NAN
                elif not isnan(values[row, j]):
                    run_lengths[j] = 0


cdef struct FilterContext:
    const double* values
    double* trajectory
    Py_ssize_t step_count, path_count, channel_count, series_count  # a step is one row of one path
    const double* rates  # one for each channel that is an average
    Py_ssize_t level_count, reference
    bint has_soft_clip


cdef object _run_filter(ThreadTeam team, BlockTask task, FilterContext* context, const double[:, :, ::1] state,
                        Py_ssize_t row_count):
    """Return the trajectory. Each task takes a strip of series through all rows."""
    result = np.empty((row_count + 1, state.shape[0], state.shape[1], state.shape[2]))
    result[0] = state
    cdef double[:, :, :, ::1] trajectory = result
    context.trajectory, context.step_count = &trajectory[0, 0, 0, 0], row_count * state.shape[0]
    context.path_count, context.channel_count, context.series_count = state.shape[0], state.shape[1], state.shape[2]
    team = team or ThreadTeam(1)
    cdef Py_ssize_t width = max(state.shape[2] // team.team.size // 8 * 8, 8)
    cdef Reduction reduction = Reduction(task, context, state.shape[2], width, 0, 4 * width * sizeof(double))
    reduce_or_raise(team, &reduction, NULL)
    return result


cdef int _filter_magnitude_strip(void* pointer, Py_ssize_t first, Py_ssize_t count, double* sums,
                                 void* scratch) noexcept nogil:
    cdef FilterContext context = (<FilterContext*>pointer)[0]
    cdef Py_ssize_t stride = context.series_count, size = context.channel_count * stride, step, k, j
    cdef double* magnitudes = <double*>scratch
    cdef double* ratios = magnitudes + count
    cdef double* min_rates = ratios + count
    cdef double* is_observed = min_rates + count
    cdef const double* before
    cdef double* after
    cdef double value, level, value_count, rate, ratio
    for step in range(context.step_count):
        before = context.trajectory + step * size + first
        after = context.trajectory + (step + context.path_count) * size + first
        for j in range(count):
            value, level = context.values[step * stride + first + j], before[context.reference * stride + j]
            value_count, is_observed[j] = before[size - stride + j], not isnan(value)
            value = value if is_observed[j] else 0
            ratios[j], magnitudes[j] = 0, fabs(value)
            if value_count >= _MIN_CLIPPED_COUNT and level > 0:
                ratio = magnitudes[j] / level
                if ratio > _MAX_RATIO:
                    ratio = _MAX_RATIO * (1 + log(min(ratio, _MAX_SOFT_RATIO) / _MAX_RATIO) * context.has_soft_clip)
                    magnitudes[j] = ratio * level
                # The signed averages have negative slopes, and a larger gain must not predict a calmer row.
                ratios[j] = min(copysign(ratio, value), _MAX_RATIO)
            min_rates[j] = 1 / (value_count + 1)
            after[size - stride + j] = value_count + is_observed[j]
        for k in range(context.channel_count - 1):
            rate = context.rates[k]
            if k < context.level_count:
                for j in range(count):
                    value = is_observed[j] * max(rate, min_rates[j])
                    after[j] = (1 - value) * before[j] + value * magnitudes[j]
            else:
                for j in range(count):
                    after[j] = before[j] + is_observed[j] * rate * (ratios[j] - before[j])
            before, after = before + stride, after + stride
    return STATUS_OK


def filter_magnitudes(ThreadTeam team, const double[:, :, ::1] state, const double[:, :, ::1] values,
                      const double[::1] rates, Py_ssize_t level_count, Py_ssize_t reference, bint has_soft_clip):
    """Return the trajectory of a paths x channels x series state, for rows x paths x series values.

    The first `level_count` channels are exponential averages of clipped magnitudes. Those of the clipped values over
    the level `reference` follow, and last the number of values. NaN leaves a series unchanged. With `has_soft_clip`, a
    magnitude grows logarithmically beyond the threshold.
    """
    cdef FilterContext context
    context.values, context.rates = &values[0, 0, 0], &rates[0]
    context.level_count, context.reference, context.has_soft_clip = level_count, reference, has_soft_clip
    return _run_filter(team, _filter_magnitude_strip, &context, state, values.shape[0])


cdef int _filter_average_strip(void* pointer, Py_ssize_t first, Py_ssize_t count, double* sums,
                               void* scratch) noexcept nogil:
    cdef FilterContext context = (<FilterContext*>pointer)[0]
    cdef Py_ssize_t row_size = context.path_count * context.channel_count * context.series_count, step, k, j, start
    cdef double average, value, rate
    for step in range(context.step_count):
        for k in range(context.channel_count):
            start, rate = (step * context.channel_count + k) * context.series_count + first, context.rates[k]
            for j in range(start, start + count):
                average, value = context.trajectory[j], context.values[j]
                context.trajectory[j + row_size] = average + (rate * (value - average) if value == value else 0)
    return STATUS_OK


def filter_averages(ThreadTeam team, const double[:, :, ::1] state, const double[:, :, :, ::1] values,
                    const double[::1] rates):
    """Return the trajectory of exponential averages with one rate for each channel. NaN leaves an average unchanged."""
    cdef FilterContext context
    context.values, context.rates = &values[0, 0, 0, 0], &rates[0]
    return _run_filter(team, _filter_average_strip, &context, state, values.shape[0])


def sum_lagged_rows(const unsigned char[:, ::1] history, const Py_ssize_t[::1] positions, const Py_ssize_t[::1] lags,
                    const Py_ssize_t[::1] group_ends):
    """Return positions x groups x series sums of the rows of `history` at each group's lags. Other rows count as 0."""
    cdef Py_ssize_t row, group, k, j, source, count = history.shape[1]
    result = np.zeros((positions.shape[0], group_ends.shape[0], count), np.uint16)
    cdef unsigned short[:, :, ::1] sums = result
    cdef unsigned short* total
    cdef const unsigned char* lagged
    with nogil:
        for row in range(positions.shape[0]):
            for group in range(group_ends.shape[0]):
                for k in range(group_ends[group - 1] if group else 0, group_ends[group]):
                    source = positions[row] - lags[k]
                    if 0 <= source < history.shape[0]:
                        total, lagged = &sums[row, group, 0], &history[source, 0]
                        for j in range(count):
                            total[j] += lagged[j]
    return result


def filter_correlations(double[:, :, ::1] moments, const double[:, ::1] innovations, const double[:, ::1] gains,
                        const double[::1] decays, double[:, :, ::1] vectors):
    """Whiten each row's `vectors` by the covariance of the rows before it, and return the diagonals of the roots.

    The covariance is the identity plus the sum of `moments`, which are filters x leading coordinates x coordinates.
    Each row decays them, and adds the products of its `innovations` less the identity, times those of the filters x
    coordinates `gains`. `moments` and `vectors` change in place.
    """
    cdef Py_ssize_t row, h, a, b, j, order = moments.shape[1], width = moments.shape[2], count = vectors.shape[1]
    result = np.empty((vectors.shape[0], order))
    cdef double[:, ::1] diagonals = result, lower = np.empty((order, order)), slopes = np.empty((count, order))
    cdef double* moment
    cdef double* vector
    cdef const double* innovation
    cdef const double* gain
    cdef double factor, decay
    with nogil:
        for row in range(vectors.shape[0]):
            for a in range(order):
                for b in range(a + 1):
                    lower[a, b] = a == b
                    for h in range(moments.shape[0]):
                        lower[a, b] += moments[h, a, b]
            potrf(order, &lower[0, 0], order)
            trsm(True, True, count, order, 1.0, &lower[0, 0], order, &vectors[row, 0, 0], width)
            for b in range(count):
                memcpy(&slopes[b, 0], &vectors[row, b, 0], order * sizeof(double))
            trsm(True, False, count, order, 1.0, &lower[0, 0], order, &slopes[0, 0], order)
            for a in range(order):
                diagonals[row, a] = lower[a, a]
                for h in range(moments.shape[0]):
                    moment, innovation, gain, decay = &moments[h, a, 0], &innovations[row, 0], &gains[h, 0], decays[h]
                    for b in range(count):
                        vector, factor = &vectors[row, b, 0], slopes[b, a]
                        for j in range(order, width):
                            vector[j] -= factor * moment[j]
                    factor = gain[a] * innovation[a]
                    for j in range(width):
                        moment[j] = decay * moment[j] + factor * gain[j] * innovation[j]
                    moment[a] -= gain[a] * gain[a]
    return result
