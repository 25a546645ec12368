"""Run tasks on a team of threads. This is the only module that uses OpenMP."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport parallel, threadid
from libc.stdlib cimport free, malloc
from posix.time cimport CLOCK_THREAD_CPUTIME_ID, nanosleep, timespec

import os

from probreg._core.runtime.forks import is_unsafe_fork

cdef extern from * nogil:
    """
    #include <sched.h>
    #define fetch_add(counter, step) __atomic_fetch_add(counter, step, __ATOMIC_RELAXED)
    #define read_counter(counter) __atomic_load_n(counter, __ATOMIC_RELAXED)
    #ifdef _OPENMP
    #include <omp.h>
    #define OPENMP_VERSION _OPENMP
    #else
    #define OPENMP_VERSION 0
    #define omp_get_max_threads() 1
    #endif
    """
    int OPENMP_VERSION
    int omp_get_max_threads()
    unsigned long PyThread_get_thread_ident()
    int sched_yield()
    Py_ssize_t fetch_add(Py_ssize_t* counter, Py_ssize_t step)
    Py_ssize_t read_counter(Py_ssize_t* counter)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    int pthread_create(pthread_t* thread, const void* attributes, void* (*start)(void*) noexcept nogil, void* argument)
    int pthread_join(pthread_t thread, void** result)


cdef struct Queue:
    Task task
    void* context
    Py_ssize_t count, next_index, finished


cdef struct Worker:
    pthread_t thread
    Team* team
    Queue* queue
    int index


cdef double POLL_SECONDS = 0.1
# A thread that waits for the others spins at first. Then it sleeps, each time for a fraction of the elapsed time.
cdef double SPIN_SECONDS = 0.002, SLEEP_FRACTION = 0.02
cdef bint _is_forked = is_unsafe_fork()
# The thread of each large call that is running.
cdef list _callers = []
cdef list _region_log = None
cdef bint _is_logging = False


def _record_fork():
    global _is_forked
    _is_forked = True


os.register_at_fork(after_in_child=_record_fork)


def get_openmp_version():
    """Return the date of the OpenMP standard in this build, or 0 without OpenMP."""
    return OPENMP_VERSION


def has_openmp():
    """Return False in a build without OpenMP."""
    return OPENMP_VERSION != 0


def get_openmp_thread_limit():
    """Return the team size that OMP_NUM_THREADS, threadpoolctl and the CPU affinity allow."""
    return omp_get_max_threads()


def count_callers():
    """Return how many Python threads are in a large call, counting this one."""
    return len({*_callers, PyThread_get_thread_ident()})


def set_region_log(list log):
    """Make teams run their tasks in order on the caller's thread, and append each region's task times to `log`.

    This is for benchmarks, and supports one call at a time. None restores parallel execution.
    """
    global _region_log, _is_logging
    _region_log, _is_logging = log, log is not None


cdef double _read_cpu_clock() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef void _log_region(Task task, void* context, Py_ssize_t count) noexcept with gil:
    cdef Py_ssize_t index, region_count = len(_region_log)
    cdef double start, end = _read_cpu_clock()
    cdef list task_seconds = []
    for index in range(count):
        with nogil:
            task(context, index, 0)
        start, end = end, _read_cpu_clock()
        task_seconds.append(end - start)
    # This replaces any nested regions, which OpenMP runs on one thread.
    _region_log[region_count:] = [task_seconds]


cdef void _wait_for_workers(Team* team, Queue* queue) noexcept nogil:
    """Wait for the tasks of other threads. In OpenMP's own barrier, no thread would poll for Ctrl-C."""
    cdef double start = read_monotonic_clock(), elapsed
    cdef timespec sleep_interval
    while read_counter(&queue.finished) < queue.count and not should_stop(team):
        elapsed = read_monotonic_clock() - start
        if elapsed < SPIN_SECONDS:
            sched_yield()
        else:
            sleep_interval.tv_sec, sleep_interval.tv_nsec = 0, <long>(1e9 * min(SLEEP_FRACTION * elapsed, POLL_SECONDS))
            nanosleep(&sleep_interval, NULL)


cdef void _drain_queue(Team* team, Queue* queue, int worker) noexcept nogil:
    cdef Task task = queue.task
    cdef void* context = queue.context
    cdef Py_ssize_t count = queue.count, index = fetch_add(&queue.next_index, 1), finished = 0
    while index < count and not should_stop(team):
        task(context, index, worker)
        index, finished = fetch_add(&queue.next_index, 1), finished + 1
    if fetch_add(&queue.finished, finished) + finished < count and PyThread_get_thread_ident() == team.caller:
        _wait_for_workers(team, queue)


cdef void* _run_worker(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    _drain_queue(worker.team, worker.queue, worker.index)
    return NULL


cdef void _run_on_new_threads(Team* team, Queue* queue) noexcept nogil:
    """Drain the queue without OpenMP, which can deadlock in a fork. Tasks go to whichever threads could be started."""
    cdef int index, started = 0, worker_count = min(team.size, queue.count) - 1
    cdef Worker* workers = <Worker*>malloc(worker_count * sizeof(Worker))
    while workers != NULL and started < worker_count:
        workers[started].team, workers[started].queue, workers[started].index = team, queue, started + 1
        if pthread_create(&workers[started].thread, NULL, _run_worker, &workers[started]) != 0:
            break
        started += 1
    _drain_queue(team, queue, 0)
    for index in range(started):
        pthread_join(workers[index].thread, NULL)
    free(workers)


cdef void run_tasks(Team* team, Task task, void* context, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t index
    if get_team_size(team) == 1 or count <= 1:
        for index in range(count):
            if should_stop(team):
                return
            task(context, index, 0)
        return
    if _is_logging:
        _log_region(task, context, count)
        return
    cdef Queue queue = Queue(task, context, count, 0, 0)
    if _is_forked:
        _run_on_new_threads(team, &queue)
        return
    with parallel(num_threads=team.size):
        _drain_queue(team, &queue, threadid())


cdef bint should_stop(Team* team) noexcept nogil:
    cdef double now
    if team == NULL:
        return False
    if not team.stopped and PyThread_get_thread_ident() == team.caller:
        now = read_monotonic_clock()
        if now >= team.next_poll:
            team.next_poll = now + POLL_SECONDS
            _poll_signals(team)
    return team.stopped


cdef void _poll_signals(Team* team) noexcept with gil:
    cdef ThreadTeam owner = <ThreadTeam>team.owner
    try:
        PyErr_CheckSignals()
        if owner.on_poll is not None:
            owner.on_poll()
    except BaseException as error:
        stop_with_error(team, error)


cdef void stop_with_error(Team* team, object error) noexcept:
    if team != NULL and not team.stopped:
        team.stopped = True
        (<ThreadTeam>team.owner).error = error


cdef class ThreadTeam:
    """A context that holds the BLAS guard, if given one, and raises on exit whatever stopped the team."""

    def __init__(self, int size, blas_guard=None):
        self.team = Team(size, False, read_monotonic_clock() + POLL_SECONDS, PyThread_get_thread_ident(), <void*>self)
        self.blas_guard = blas_guard

    @property
    def size(self):
        return self.team.size

    def __enter__(self):
        if self.blas_guard is not None:
            self.blas_guard.__enter__()
            _callers.append(self.team.caller)
        return self

    def __exit__(self, exception_type, value, traceback):
        if self.blas_guard is not None:
            _callers.remove(self.team.caller)
            self.blas_guard.__exit__(exception_type, value, traceback)
        error, self.error = self.error, None
        if error is not None:
            raise error from None

    def stop(self):
        """Stop the team, which another thread is running, at its next check."""
        self.team.stopped = True

    def raise_if_stopped(self):
        """Raise the exception that stopped the team, so that a Python loop exits after a compiled call."""
        error, self.error = self.error, None
        if error is not None:
            raise error
        if self.team.stopped:
            raise KeyboardInterrupt
