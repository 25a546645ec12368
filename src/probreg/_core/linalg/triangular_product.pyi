import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def multiply_lower(team: ThreadTeam, lower: np.ndarray, vectors: np.ndarray) -> np.ndarray: ...
