from probreg._core.runtime.thread_team cimport Task, Team


# As `run_tasks`, but each thread starts with its own range of indices. When calls repeat, a task's data then stay in
# one core's cache. Tasks start in no particular order.
cdef void run_local_tasks(Team* team, Task task, void* context, Py_ssize_t count) noexcept nogil
