"""Divide groups of rows of any sizes among a team's threads."""

from libc.stdlib cimport free, malloc

from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport get_team_size, run_tasks, should_stop


cdef enum:
    MAX_UNDIVIDED_ROWS = 8192  # a pass over fewer rows is too short to synchronize threads for


cdef struct GroupQueue:
    GroupTask task
    void* context
    Py_ssize_t* groups


cdef void _run_undivided_group(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const GroupQueue* queue = <GroupQueue*>context
    queue.task(queue.context, queue.groups[index], worker, NULL)


cdef Py_ssize_t _choose_row_limit(int thread_count, const Py_ssize_t* first, const Py_ssize_t* end,
                                  Py_ssize_t count) noexcept nogil:
    """Return the row count above which a group is divided: one thread's share, if enough groups are below that."""
    cdef Py_ssize_t row_count = 0, small_count = 0, group
    if count == 1:
        return 0  # its rows may be wide, and the other threads have nothing else to do
    for group in range(count):
        row_count += end[group] - first[group]
    for group in range(count):
        small_count += end[group] - first[group] <= row_count // thread_count
    return max(row_count // thread_count if small_count >= thread_count else 0, <Py_ssize_t>MAX_UNDIVIDED_ROWS)


cdef int run_group_tasks(Team* team, GroupTask task, void* context, const Py_ssize_t* first, const Py_ssize_t* end,
                         Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t row_limit = _choose_row_limit(get_team_size(team), first, end, count), queued_count = 0, group
    cdef GroupQueue queue = GroupQueue(task, context, <Py_ssize_t*>malloc((count + 1) * sizeof(Py_ssize_t)))
    if queue.groups == NULL:
        return STATUS_NO_MEMORY
    for group in range(count):
        if end[group] - first[group] <= row_limit:
            queue.groups[queued_count] = group
            queued_count += 1
        elif not should_stop(team):
            task(context, group, 0, team)
    run_tasks(team, _run_undivided_group, &queue, queued_count)
    free(queue.groups)
    return STATUS_OK
