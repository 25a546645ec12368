"""Run the peers that have no Python 3.15 build in a process of the peer environment.

That environment imports this package, so it must run on Python 3.13 and without probreg.
"""

import atexit
import os
import pickle
import subprocess
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.timing import Call, Timer, wait_until_idle

ROOT = Path(__file__).resolve().parents[2]


class PreparedCall(NamedTuple):
    call: Call
    # Converts the call's result to arrays that the main environment can unpickle. It is not timed.
    export: Callable[[Any], Any] = lambda result: result


class IsolatedPeer:
    """A function that returns a `PreparedCall`, with its arguments. Only that call is timed, in the peer's process."""

    def __init__(self, prepare: Callable[..., PreparedCall], *arguments: Any, **options: Any) -> None:
        self._prepare = partial(prepare, *arguments, **options)

    def measure(self, timer: Timer) -> tuple[float, Any]:
        """Return the seconds that `timer` reports, and the exported result."""
        return run_isolated(partial(_time_prepared_call, self._prepare, timer))


def _time_prepared_call(prepare: Callable[[], PreparedCall], timer: Timer) -> tuple[float, Any]:
    call, export = prepare()
    seconds, result = timer(call)
    return seconds, export(result)


@cache
def _start_peer_process() -> subprocess.Popen[bytes]:
    """Return the process that serves every call, so that the peers are imported once. It exits with its input."""
    python = Path(os.environ.get("PEER_VENV", ROOT / ".venv" / "peers")).absolute() / "bin" / "python"
    if not python.exists():
        raise RuntimeError(
            f"The peer environment has no {python}. Run `make peers`, or set PEER_VENV to its directory."
        )
    # -E keeps the main environment's PYTHONPATH out.
    process = subprocess.Popen(
        [python, "-E", "-m", "benchmarks.isolated"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT
    )
    atexit.register(process.__exit__, None, None, None)
    return process


def run_isolated[Result](function: Callable[[], Result]) -> Result:
    """Return the result of a picklable `function`, called in the process of the peer environment."""
    process = _start_peer_process()
    assert process.stdin is not None
    assert process.stdout is not None
    wait_until_idle()
    process.stdin.write(pickle.dumps(function))
    process.stdin.flush()
    try:
        return pickle.load(process.stdout)
    except EOFError:
        _start_peer_process.cache_clear()
        raise RuntimeError(f"The peer process exited with the status {process.wait()}.") from None
