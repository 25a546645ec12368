import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def solve_subsets(
    team: ThreadTeam, matrix: np.ndarray, mask: np.ndarray, right: np.ndarray, of_rows: bool = False
) -> np.ndarray: ...
