import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def factorize(
    team: ThreadTeam, matrix: np.ndarray, householder: bool = False, offset: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]: ...
