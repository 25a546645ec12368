import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def decompose_symmetric(thread_team: ThreadTeam, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
