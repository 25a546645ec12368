import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def evaluate_function(
    team: ThreadTeam, name: str, function: str, arguments: list[np.ndarray], out: np.ndarray
) -> None: ...
