"""Number integer labels consecutively, through a table with one entry for each value in their range."""

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t

import numpy as np

from probreg._core.runtime.thread_team cimport ThreadTeam, run_tasks


cdef enum:
    MAX_TASKS = 16
    MIN_TASK_ROWS = 8192


cdef struct LabelContext:
    const void* labels
    bint is_int32
    const double* weights
    Py_ssize_t row_count, task_count
    int64_t lows[<int>MAX_TASKS]
    int64_t highs[<int>MAX_TASKS]
    int64_t lowest
    uint8_t* is_present
    const int32_t* table
    int32_t* codes


cdef inline int64_t _get_label(const LabelContext* context, Py_ssize_t row) noexcept nogil:
    return (<const int32_t*>context.labels)[row] if context.is_int32 else (<const int64_t*>context.labels)[row]


cdef inline Py_ssize_t _get_first_row(const LabelContext* context, Py_ssize_t task) noexcept nogil:
    return context.row_count * task // context.task_count


cdef void _find_range(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef LabelContext* context = <LabelContext*>argument
    cdef int64_t low = INT64_MAX, high = INT64_MIN
    cdef Py_ssize_t row
    for row in range(_get_first_row(context, task), _get_first_row(context, task + 1)):
        low, high = min(low, _get_label(context, row)), max(high, _get_label(context, row))
    context.lows[task], context.highs[task] = low, high


cdef void _mark_present(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef LabelContext context = (<LabelContext*>argument)[0]
    cdef Py_ssize_t row
    cdef uint8_t* flag
    for row in range(_get_first_row(&context, task), _get_first_row(&context, task + 1)):
        flag = context.is_present + (_get_label(&context, row) - context.lowest)
        # Writing a flag that is set would take its cache line from the other threads.
        if not flag[0] and (context.weights == NULL or context.weights[row] != 0):
            flag[0] = True


cdef void _write_codes(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef LabelContext context = (<LabelContext*>argument)[0]
    cdef Py_ssize_t row
    for row in range(_get_first_row(&context, task), _get_first_row(&context, task + 1)):
        context.codes[row] = context.table[_get_label(&context, row) - context.lowest]


def renumber_integers(ThreadTeam team not None, labels, const double[::1] weights, Py_ssize_t max_range):
    """Return the sorted labels of the rows with nonzero weight, and each row's code. Other labels get the code 0.

    `labels` is contiguous, int32 or int64, and not empty. The result is None if they span more than `max_range`.
    """
    cdef const int32_t[::1] narrow_labels
    cdef const int64_t[::1] wide_labels
    cdef LabelContext context
    context.row_count, context.is_int32, context.weights = len(labels), labels.dtype == np.int32, NULL
    if context.row_count == 0 or (weights is not None and weights.shape[0] != context.row_count):
        raise ValueError(f"labels has {context.row_count} rows, expected at least one, and as many as weights.")
    if context.is_int32:
        narrow_labels = labels
        context.labels = &narrow_labels[0]
    else:
        wide_labels = labels
        context.labels = &wide_labels[0]
    if weights is not None:
        context.weights = &weights[0]
    context.task_count = min(context.row_count // MIN_TASK_ROWS + 1, <Py_ssize_t>MAX_TASKS)
    with nogil:
        run_tasks(&team.team, _find_range, &context, context.task_count)
    team.raise_if_stopped()
    cdef Py_ssize_t task
    lowest = min([context.lows[task] for task in range(context.task_count)])
    size = max([context.highs[task] for task in range(context.task_count)]) - lowest + 1
    if size > max_range:
        return None
    cdef uint8_t[::1] is_present = np.zeros(size, np.uint8)
    cdef int32_t[::1] table = np.zeros(size, np.int32), codes = np.empty(context.row_count, np.int32)
    context.lowest, context.is_present, context.table, context.codes = lowest, &is_present[0], &table[0], &codes[0]
    with nogil:
        run_tasks(&team.team, _mark_present, &context, context.task_count)
    team.raise_if_stopped()
    cdef Py_ssize_t[::1] offsets = is_present.base.view(bool).nonzero()[0]
    cdef Py_ssize_t code
    with nogil:
        for code in range(offsets.shape[0]):
            table[offsets[code]] = code
        run_tasks(&team.team, _write_codes, &context, context.task_count)
    team.raise_if_stopped()
    return offsets.base + lowest, codes.base
