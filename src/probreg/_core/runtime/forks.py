"""Detect forked processes. Load this module before `thread_team`.

GNU OpenMP keeps a thread pool for each thread that starts a parallel region. A forked child inherits the forking
thread's pool without its threads, so the next parallel region on that thread deadlocks. New threads are unaffected.
"""

import os
import sys

# Linux sets this among a process's flags when it is forked, and clears it at exec.
_FORKED_WITHOUT_EXEC = 0x40
_forked_after_import = False


def _record_fork() -> None:
    global _forked_after_import
    _forked_after_import = True


def _read_fork_flag() -> bool:
    try:
        with open("/proc/self/stat", "rb") as stat:
            return bool(int(stat.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except OSError:
        return False


def _list_openmp_runtimes() -> set[bytes]:
    with open("/proc/self/maps", "rb") as maps:
        return {line.split()[-1] for line in maps if b"libgomp" in line}


def is_fork() -> bool:
    """Return whether this process is a fork, in which any library's OpenMP runtime may hold an inherited pool."""
    return _forked_after_import or _forked_before_import


def is_unsafe_fork() -> bool:
    """Return whether the OpenMP runtime that `thread_team` has just loaded may hold an inherited pool."""
    return _forked_after_import or (bool(_earlier_runtimes) and _list_openmp_runtimes() == _earlier_runtimes)


def is_forked_worker() -> bool:
    """Return whether this process is a fork whose siblings probably occupy the other cores."""
    if _forked_before_import and "multiprocessing" in sys.modules:
        return _forked_after_import or sys.modules["multiprocessing"].parent_process() is not None
    return _forked_after_import


_forked_before_import = _read_fork_flag()
_earlier_runtimes = _list_openmp_runtimes() if _forked_before_import else set()
os.register_at_fork(after_in_child=_record_fork)
