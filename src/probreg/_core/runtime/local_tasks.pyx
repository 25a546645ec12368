"""Assign tasks to the same threads in every call, with work stealing."""

from probreg._core.runtime.thread_team cimport get_team_size, run_tasks

cdef extern from * nogil:
    """
    #define increment(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    """
    Py_ssize_t increment(Py_ssize_t* counter)


cdef enum:
    MAX_RANGE_COUNT = 64


cdef struct IndexRange:
    char padding[112]  # so that no two ranges share a cache line
    Py_ssize_t next_index, end


cdef struct LocalQueue:
    Task task
    void* context
    int range_count
    IndexRange ranges[MAX_RANGE_COUNT]


cdef void _run_next_task(void* context, Py_ssize_t call_index, int worker) noexcept nogil:
    cdef LocalQueue* queue = <LocalQueue*>context
    cdef IndexRange* indices
    cdef Py_ssize_t index, offset
    for offset in range(queue.range_count):
        indices = &queue.ranges[(worker + offset) % queue.range_count]
        index = increment(&indices.next_index)
        if index < indices.end:
            queue.task(queue.context, index, worker)
            return


cdef void run_local_tasks(Team* team, Task task, void* context, Py_ssize_t count) noexcept nogil:
    if get_team_size(team) == 1:
        run_tasks(team, task, context, count)
        return
    cdef LocalQueue queue
    cdef int k
    queue.task, queue.context, queue.range_count = task, context, min(team.size, <int>MAX_RANGE_COUNT)
    for k in range(queue.range_count):
        queue.ranges[k].next_index = count * k // queue.range_count
        queue.ranges[k].end = count * (k + 1) // queue.range_count
    run_tasks(team, _run_next_task, &queue, count)
