"""The graph in which each row links its levels: components, singletons, nesting and intersections of factors.

Codes are int32 and count from 0. A row with a negative code is skipped.
"""

from libc.stdint cimport int32_t, uint8_t, uint32_t

import numpy as np

from probreg._core.effects.search cimport find_lower_bound
from probreg._core.runtime.thread_team cimport ThreadTeam, run_tasks


cdef extern from * nogil:
    """
    static inline void increment_below(unsigned char *counter, int limit) {
        if (__atomic_load_n(counter, __ATOMIC_RELAXED) < limit) __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED);
    }
    """
    void increment_below(uint8_t* counter, int limit)
    void __builtin_prefetch(const void* address)


cdef enum:
    TASK_ROWS = 16384
    PREFETCH_ROWS = 24


cdef struct CountContext:
    const int32_t* indices
    const uint8_t* is_selected
    Py_ssize_t factor_count, row_count, level_count
    int limit
    uint8_t* counts


cdef void _count_rows(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef CountContext context = (<CountContext*>argument)[0]
    cdef Py_ssize_t factor, row
    cdef uint32_t level
    for factor in range(context.factor_count):
        for row in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, context.row_count)):
            # A row that is not counted goes to the last counter, since a branch on it would be unpredictable.
            level = <uint32_t>context.indices[factor * context.row_count + row]
            level |= -<uint32_t>(context.is_selected != NULL and not context.is_selected[row])
            increment_below(context.counts + min(<Py_ssize_t>level, context.level_count), context.limit)


def count_level_rows(ThreadTeam team not None, const int32_t[:, ::1] indices not None, Py_ssize_t level_count,
                     const uint8_t[::1] is_selected=None, int limit=1):
    """Return each level's number of selected rows, up to `limit`, which is at most 100. `indices` is factors x rows."""
    if is_selected is not None and is_selected.shape[0] != indices.shape[1]:
        raise ValueError(f"is_selected has {is_selected.shape[0]} rows, expected {indices.shape[1]}.")
    cdef uint8_t[::1] counts = np.zeros(level_count + 1, np.uint8)
    cdef CountContext context = CountContext(
        &indices[0, 0], NULL, indices.shape[0], indices.shape[1], level_count, limit, &counts[0]
    )
    if is_selected is not None:
        context.is_selected = &is_selected[0]
    with nogil:
        run_tasks(&team.team, _count_rows, &context, (context.row_count + TASK_ROWS - 1) // TASK_ROWS)
    team.raise_if_stopped()
    # Threads that read a counter at the same time can each add to it.
    return np.minimum(counts.base[:level_count], limit)


cdef inline int32_t _find_root(int32_t* parents, int32_t node) noexcept nogil:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


cdef Py_ssize_t _count_codes(first, second) except -1:
    if len(first) != len(second):
        raise ValueError(f"first has {len(first)} rows and second has {len(second)}, expected equal numbers.")
    return max(np.max(first, initial=-1), np.max(second, initial=-1)) + 1


def count_added_rank(const int32_t[::1] first not None, const int32_t[::1] second not None, Py_ssize_t max_rank):
    """Return what the indicators of `second` add to the rank of those of `first`: its levels minus the components.

    The factors' codes must not overlap. The search ends at `max_rank`, which is early if the levels are well connected.
    """
    cdef int32_t[::1] parents = np.arange(_count_codes(first, second), dtype=np.int32)
    cdef Py_ssize_t row = 0, rank = 0
    cdef int32_t left, right
    with nogil:
        while row < first.shape[0] and rank < max_rank:
            if first[row] >= 0 and second[row] >= 0 and parents[first[row]] != second[row]:
                left, right = _find_root(&parents[0], first[row]), _find_root(&parents[0], second[row])
                # A level of `first` is a root only until its first row, and never becomes a parent.
                if left == first[row]:
                    parents[left] = second[row]
                elif left != right:
                    parents[min(left, right)] = max(left, right)
                    rank += 1
            row += 1
    return rank


def is_nested(const int32_t[::1] inner not None, const int32_t[::1] outer not None,
              const uint8_t[::1] is_selected not None):
    """Return True if the selected rows of each level of `inner` share one level of `outer`."""
    if is_selected.shape[0] != inner.shape[0]:
        raise ValueError(f"is_selected has {is_selected.shape[0]} rows, expected {inner.shape[0]}.")
    cdef int32_t[::1] parents = np.full(_count_codes(inner, outer), -1, np.int32)
    cdef Py_ssize_t row
    for row in range(inner.shape[0]):
        if is_selected[row] and inner[row] >= 0 and outer[row] >= 0:
            if parents[inner[row]] >= 0 and parents[inner[row]] != outer[row]:
                return False
            parents[inner[row]] = outer[row]
    return True


cdef struct PairContext:
    const int32_t* second
    const int32_t* order  # the rows by their first code
    const int32_t* bounds  # of each first code in `order`
    Py_ssize_t first_count, second_count
    int32_t* ends  # for each thread and second code, 1 + the position in `order` that began its last pair
    int32_t* first_rows


cdef void _find_first_rows(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    """Write the first row of the pair for each row that repeats one. A thread takes its tasks in ascending order."""
    cdef PairContext context = (<PairContext*>argument)[0]
    cdef int32_t* ends = context.ends + worker * context.second_count
    cdef Py_ssize_t first_code = find_lower_bound(context.bounds, 0, context.first_count, task * TASK_ROWS)
    cdef Py_ssize_t end_code = find_lower_bound(context.bounds, first_code, context.first_count, (task + 1) * TASK_ROWS)
    cdef Py_ssize_t last = context.bounds[end_code] - 1, code, position
    cdef int32_t* end
    for code in range(first_code, end_code):
        for position in range(context.bounds[code], context.bounds[code + 1]):
            __builtin_prefetch(context.second + context.order[min(position + PREFETCH_ROWS, last)])
            end = ends + context.second[context.order[position]]
            if end[0] > context.bounds[code]:
                context.first_rows[context.order[position]] = context.order[end[0] - 1]
            else:
                end[0] = position + 1


def intersect_codes(ThreadTeam team not None, const int32_t[::1] first not None, const int32_t[::1] second not None):
    """Return codes for the distinct pairs, in the order of their first rows. No code may be negative."""
    cdef Py_ssize_t row_count = first.shape[0], row
    if second.shape[0] != row_count or min(np.min(first, initial=0), np.min(second, initial=0)) < 0:
        raise ValueError(f"first and second must have {row_count} codes, none of them negative.")
    cdef Py_ssize_t first_count = np.max(first, initial=0) + 1, second_count = np.max(second, initial=0) + 1, code
    # Each thread has a table over the second dimension, so that is the smaller one.
    if second_count > first_count:
        first, second, first_count, second_count = second, first, second_count, first_count
    cdef int32_t[::1] bounds = np.zeros(first_count + 2, np.int32), order = np.empty(row_count, np.int32)
    cdef int32_t[::1] pairs = np.full(row_count, -1, np.int32)
    cdef int32_t[::1] ends = np.zeros(team.team.size * second_count, np.int32)
    cdef PairContext context = PairContext(
        &second[0], &order[0], &bounds[0], first_count, second_count, &ends[0], &pairs[0]
    )
    cdef int32_t pair_count = 0
    with nogil:
        for row in range(row_count):
            bounds[first[row] + 2] += 1
        for code in range(first_count):
            bounds[code + 2] += bounds[code + 1]
        for row in range(row_count):
            order[bounds[first[row] + 1]] = row
            bounds[first[row] + 1] += 1
        run_tasks(&team.team, _find_first_rows, &context, row_count // TASK_ROWS + 1)
        for row in range(row_count):
            code, pairs[row] = pairs[row], pair_count
            pairs[row] = pairs[row if code < 0 else code]
            pair_count += code < 0
    team.raise_if_stopped()
    return pairs.base


def find_singletons(const int32_t[:, ::1] indices not None, const unsigned char[::1] is_repeated=None):
    """Flag the rows that are alone in a level, also after other such rows are removed.

    `indices` is factors x rows, and the factors' codes must not overlap. A row that `is_repeated` is never flagged.
    """
    cdef Py_ssize_t level_count = np.max(indices, initial=-1) + 1, factor, row, level, pending_count = 0
    if is_repeated is not None and is_repeated.shape[0] != indices.shape[1]:
        raise ValueError(f"is_repeated has {is_repeated.shape[0]} rows, expected {indices.shape[1]}.")
    result = np.zeros(indices.shape[1], np.uint8)
    cdef unsigned char[::1] is_singleton = result
    # A level's row count, and the exclusive or of its rows, which is the row itself once one remains.
    cdef int32_t[:, ::1] levels = np.zeros((level_count, 2), np.int32)
    cdef int32_t[::1] pending = np.empty(level_count, np.int32)
    for factor in range(indices.shape[0]):
        for row in range(indices.shape[1]):
            if indices[factor, row] >= 0:
                levels[indices[factor, row], 0] += 1
                levels[indices[factor, row], 1] ^= row
    for level in range(level_count):
        if levels[level, 0] == 1:
            pending[pending_count] = level
            pending_count += 1
    while pending_count:
        pending_count -= 1
        row = levels[pending[pending_count], 1]
        if levels[pending[pending_count], 0] != 1 or (is_repeated is not None and is_repeated[row]):
            continue
        is_singleton[row] = True
        for factor in range(indices.shape[0]):
            level = indices[factor, row]
            if level >= 0:
                levels[level, 0] -= 1
                levels[level, 1] ^= row
                if levels[level, 0] == 1:
                    pending[pending_count] = level
                    pending_count += 1
    return result.view(bool)
