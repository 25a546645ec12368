from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


# The threads of one call. A NULL team is valid everywhere: it runs on the caller's thread and never takes the GIL.
cdef struct Team:
    int size
    bint stopped
    double next_poll
    unsigned long caller
    void* owner


# `worker` is below get_team_size(team), and no two tasks that run at once share it.
ctypedef void (*Task)(void* context, Py_ssize_t index, int worker) noexcept nogil

cdef void run_tasks(Team* team, Task task, void* context, Py_ssize_t count) noexcept nogil

# Fast enough to call once for each block, from any thread. It polls for Ctrl-C.
cdef bint should_stop(Team* team) noexcept nogil

# Stops the team; its `with` block then raises the error.
cdef void stop_with_error(Team* team, object error) noexcept


cdef inline double read_monotonic_clock() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef inline int get_team_size(const Team* team) noexcept nogil:
    return 1 if team == NULL else team.size


cdef class ThreadTeam:
    cdef Team team
    cdef object error
    cdef object blas_guard
    cdef public object on_poll
