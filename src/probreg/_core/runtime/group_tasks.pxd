from probreg._core.runtime.thread_team cimport Team

# `team` is for the group's own passes over its rows. It is NULL if other groups run at the same time.
ctypedef void (*GroupTask)(void* context, Py_ssize_t group, int worker, Team* team) noexcept nogil

# Runs the task for each group of rows, from `first[group]` to `end[group]`. Groups that are too large or too few to
# balance the threads run in sequence, each with the whole team. Returns a status.
cdef int run_group_tasks(Team* team, GroupTask task, void* context, const Py_ssize_t* first, const Py_ssize_t* end,
                         Py_ssize_t count) noexcept nogil
