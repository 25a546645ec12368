"""Run Python calls that release the GIL, such as NumPy's samplers, on a team's threads."""

from probreg._core.runtime.thread_team cimport Team, ThreadTeam, run_tasks, stop_with_error


cdef struct PythonTaskContext:
    Team* team
    void* function


cdef void _call_function(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef PythonTaskContext* task_context = <PythonTaskContext*>context
    with gil:
        try:
            (<object>task_context.function)(index)
        except BaseException as error:
            stop_with_error(task_context.team, error)


def run_python_tasks(ThreadTeam team not None, function, Py_ssize_t count):
    """Call function(index) for every index below count, in any order."""
    cdef PythonTaskContext task_context = PythonTaskContext(&team.team, <void*>function)
    with nogil:
        run_tasks(&team.team, _call_function, &task_context, count)
    team.raise_if_stopped()
