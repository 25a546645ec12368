from collections.abc import Callable

from probreg._core.runtime.thread_team import ThreadTeam

def run_python_tasks(team: ThreadTeam, function: Callable[[int], object], count: int) -> None: ...
