"""Sort the rows of several factors by the first, and merge neighbors that share all levels into cells."""

from libc.stdint cimport int32_t, uint32_t

import numpy as np

from probreg._core.effects.effect_columns cimport EffectColumns
from probreg._core.effects.search cimport find_lower_bound
from probreg._core.runtime.thread_team cimport ThreadTeam, get_team_size, run_tasks


cdef enum:
    TASK_ROWS = 16384
    # Later factors join the sort key while it keeps this many rows for each value, and its counts fit in the cache.
    MIN_ROWS_PER_KEY = 4
    MAX_KEYS = 1 << 16


cdef struct SortContext:
    const int32_t* indices  # factors x rows
    const int32_t* starts  # each factor's first effect, and then the number of effects
    Py_ssize_t row_count, factor_count, key_factor_count, key_count, part_count
    int32_t* cursors  # parts x keys
    bint has_invalid_index
    int32_t* order
    const int32_t* key_bounds  # of each key's rows in `order`
    const int32_t* row_bounds
    int32_t* cell_bounds
    int32_t* codes


cdef inline Py_ssize_t _compute_key(const SortContext* context, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t key = context.indices[row], factor
    for factor in range(1, context.key_factor_count):
        key *= context.starts[factor + 1] - context.starts[factor]
        key += context.indices[factor * context.row_count + row] - context.starts[factor]
    return key


cdef void _count_keys(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef SortContext context = (<SortContext*>argument)[0]
    cdef Py_ssize_t first = context.row_count * part // context.part_count, row, factor
    cdef Py_ssize_t end = context.row_count * (part + 1) // context.part_count
    cdef const int32_t* indices
    cdef uint32_t start, level_count
    cdef bint is_invalid = False
    for factor in range(context.factor_count):
        indices, start = context.indices + factor * context.row_count, context.starts[factor]
        level_count = context.starts[factor + 1] - start
        for row in range(first, end):
            is_invalid |= (context.indices[row] >= 0) & (<uint32_t>indices[row] - start >= level_count)
    if is_invalid:
        (<SortContext*>argument).has_invalid_index = True
        return
    for row in range(first, end):
        if context.indices[row] >= 0:
            context.cursors[part * context.key_count + _compute_key(&context, row)] += 1


cdef void _write_order(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef SortContext context = (<SortContext*>argument)[0]
    cdef Py_ssize_t first = context.row_count * part // context.part_count, row
    cdef int32_t* cursor
    for row in range(first, context.row_count * (part + 1) // context.part_count):
        if context.indices[row] >= 0:
            cursor = context.cursors + part * context.key_count + _compute_key(&context, row)
            context.order[cursor[0]] = row
            cursor[0] += 1


cdef inline Py_ssize_t _find_first_level(const SortContext* context, Py_ssize_t task) noexcept nogil:
    return find_lower_bound(context.row_bounds, 0, context.starts[1], task * TASK_ROWS)


cdef void _count_cells(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    """Complement each row in `order` that continues a cell."""
    cdef SortContext context = (<SortContext*>argument)[0]
    cdef Py_ssize_t level_keys = context.key_count // context.starts[1]
    cdef Py_ssize_t level, key, position, factor, row, previous, count
    cdef const int32_t* indices
    cdef bint is_new
    for level in range(_find_first_level(&context, task), _find_first_level(&context, task + 1)):
        count = 0
        for key in range(level * level_keys, (level + 1) * level_keys):
            previous = -1
            for position in range(context.key_bounds[key], context.key_bounds[key + 1]):
                row, is_new = context.order[position], previous < 0
                for factor in range(context.key_factor_count, context.factor_count):
                    indices = context.indices + factor * context.row_count
                    is_new |= indices[row] != indices[max(previous, 0)]
                context.order[position], count, previous = row if is_new else ~row, count + is_new, row
        context.cell_bounds[level + 1] = count


cdef void _write_codes(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef SortContext context = (<SortContext*>argument)[0]
    cdef Py_ssize_t first = _find_first_level(&context, task), end = _find_first_level(&context, task + 1)
    cdef Py_ssize_t position, factor
    cdef int32_t* codes = context.codes + context.cell_bounds[first] * (context.factor_count - 1)
    for position in range(context.row_bounds[first], context.row_bounds[end]):
        if context.order[position] >= 0:
            for factor in range(1, context.factor_count):
                codes[0] = context.indices[factor * context.row_count + context.order[position]] - context.starts[1]
                codes += 1


cdef object _sort_rows(ThreadTeam team, SortContext* context):
    """Fill `order` by a stable counting sort, and return the bounds of each key's rows."""
    context.part_count = max(min(get_team_size(&team.team), context.row_count // max(context.key_count, TASK_ROWS)), 1)
    cdef int32_t[:, ::1] cursors = np.zeros((context.part_count, context.key_count), np.int32)
    cdef int32_t[::1] bounds = np.empty(context.key_count + 1, np.int32)
    cdef Py_ssize_t key, part
    cdef int32_t total = 0
    context.cursors = &cursors[0, 0]
    with nogil:
        run_tasks(&team.team, _count_keys, context, context.part_count)
    team.raise_if_stopped()
    if context.has_invalid_index:
        raise ValueError("A row that has a level of the first factor has an index outside another factor's range.")
    for key in range(context.key_count):
        bounds[key] = total
        for part in range(context.part_count):
            cursors[part, key], total = total, total + cursors[part, key]
    bounds[context.key_count] = total
    with nogil:
        run_tasks(&team.team, _write_order, context, context.part_count)
    team.raise_if_stopped()
    return bounds.base


def sort_cells(ThreadTeam team not None, EffectColumns columns not None, level_counts):
    """Return the sorted rows, the bounds of each level of the first factor in them and in the cells, and the codes.

    A row that continues a cell is given as its bitwise complement, and one whose first index is negative is omitted.
    The codes are cells x other factors, and count from the second factor's first effect.
    """
    cdef const int32_t[::1] starts = np.cumsum([0, *level_counts], dtype=np.int32)
    cdef SortContext context
    context.indices, context.starts, context.has_invalid_index = columns.entries.indices, &starts[0], False
    context.row_count, context.factor_count = columns.entries.row_count, columns.entries.entry_count
    if len(level_counts) != context.factor_count or min(level_counts) < 1 or context.row_count >= 2**31:
        raise ValueError(f"level_counts={level_counts} does not match columns, or there are 2**31 rows.")
    context.key_factor_count, context.key_count = 1, level_counts[0]
    for level_count in level_counts[1:]:
        if context.key_count * level_count > min(context.row_count // MIN_ROWS_PER_KEY, <Py_ssize_t>MAX_KEYS):
            break
        context.key_factor_count, context.key_count = context.key_factor_count + 1, context.key_count * level_count
    cdef int32_t[::1] order = np.empty(context.row_count, np.int32), cell_bounds = np.zeros(starts[1] + 1, np.int32)
    context.order, context.cell_bounds = &order[0], &cell_bounds[0]
    cdef int32_t[::1] key_bounds = _sort_rows(team, &context)
    cdef int32_t[::1] row_bounds = np.ascontiguousarray(key_bounds.base[::context.key_count // starts[1]])
    cdef Py_ssize_t task_count = row_bounds[starts[1]] // TASK_ROWS + 1, level
    context.key_bounds, context.row_bounds = &key_bounds[0], &row_bounds[0]
    with nogil:
        run_tasks(&team.team, _count_cells, &context, task_count)
        for level in range(starts[1]):
            cell_bounds[level + 1] += cell_bounds[level]
    team.raise_if_stopped()
    cdef int32_t[:, ::1] codes = np.empty((cell_bounds[starts[1]], context.factor_count - 1), np.int32)
    context.codes = &codes[0, 0]
    with nogil:
        run_tasks(&team.team, _write_codes, &context, task_count)
    team.raise_if_stopped()
    return order.base, row_bounds.base, cell_bounds.base, codes.base
